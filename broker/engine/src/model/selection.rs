//! The lists of messages that wait for an operator or for their time, and choosing among their entries.

use std::fmt;
use std::str::FromStr;

use super::address::Address;
use super::error::{Error, Refusal, quoted};
use super::filter::Filter;
use super::ids::TopicId;
use super::limits::MAX_DELAY_LEVELS;

/// The kinds of list. The *owner* of a list is a group or a topic.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MessageList {
    /// A group's dead letters, oldest first.
    Dead,
    /// A group's messages that wait for a retry.
    Waiting,
    /// A topic's timed messages that are not due yet.
    Timers,
    /// A topic's open transactions, oldest first.
    Transactions,
}

impl MessageList {
    /// Whether its owner is a topic.
    pub fn is_of_topic(self) -> bool {
        matches!(self, Self::Timers | Self::Transactions)
    }
}

/// A position in one of those lists, which only the engine can read. A list begins at zeros.
pub type ListPosition = [u64; 2];

/// Which messages of a list are meant. What is empty or zero selects all.
#[derive(Clone, PartialEq, Debug, Default)]
pub struct Selection {
    /// The topic that they were sent to.
    pub topic: String,
    /// Their tag.
    pub tag: String,
    /// One of their keys.
    pub key: String,
    /// Their ids.
    pub ids: Vec<String>,
    /// They last failed at this time or later, in microseconds. Without a failure, it is when they were sent.
    pub since: u64,
    /// They last failed before this time.
    pub until: u64,
    /// Text in the reason for their last failure.
    pub reason: String,
    /// Text in their bodies.
    pub body: String,
    /// Their last reason as [`Reasons`](crate::Reasons) shows it. Empty is for those that have none.
    pub exact_reason: Option<String>,
    /// Only these entries. An empty set selects nothing.
    pub entries: Option<EntryNames>,
    /// Not these entries.
    pub except: Option<EntryNames>,
    /// Only entries that were there when this was the [end of the list](crate::State::end_of_list).
    pub as_of: Option<ListEnd>,
    /// A test of their properties.
    pub sql: Option<Filter>,
}

/// Where a list ended at one moment: the next address of each queue that holds its entries.
#[derive(Clone, PartialEq, Debug, Default)]
pub struct ListEnd(pub(crate) Vec<Address>);

impl ListEnd {
    /// Whether `address` had been given out by then.
    pub(crate) fn is_after(&self, address: Address) -> bool {
        let end = self.0.get(address.queue as usize);
        end.is_some_and(|end| end.topic == address.topic && address.offset < end.offset)
    }
}

impl fmt::Display for ListEnd {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:x}", self.0.first().map_or(0, |end| end.topic.0))?;
        self.0.iter().try_for_each(|end| write!(formatter, "-{:x}", end.offset))
    }
}

impl FromStr for ListEnd {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = || {
            let (topic, offsets) = text.split_once('-')?;
            let topic = TopicId(u32::from_str_radix(topic, 16).ok()?);
            let ends = (0..).zip(offsets.splitn(MAX_DELAY_LEVELS, '-')).map(|(queue, offset)| {
                Some(Address { topic, queue, offset: u64::from_str_radix(offset, 16).ok()? })
            });
            ends.collect::<Option<_>>().map(Self)
        };
        parse().ok_or_else(|| {
            Refusal::IllegalFilter.because(format!("{} is not the as_of of a count", quoted(text)))
        })
    }
}

/// Names one entry of a list, and never another.
///
/// It is the address of a dead letter or a withheld message, or of a retry's last failure in the history.
/// No address is used twice. The time tells it apart from one of another broker or a restored backup.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug, Default)]
pub struct EntryName {
    pub(crate) topic: TopicId,
    pub(crate) offset: u64,
    pub(crate) time: u64,
}

impl EntryName {
    /// Only timers are in a topic of several queues. Theirs goes into the bits that no offset reaches.
    pub(crate) fn new(address: Address, time: u64) -> Self {
        Self { topic: address.topic, offset: u64::from(address.queue) << 48 | address.offset, time }
    }
}

impl fmt::Display for EntryName {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:x}-{:x}-{:x}", self.topic.0, self.offset, self.time)
    }
}

impl FromStr for EntryName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = || {
            let (topic, rest) = text.split_once('-')?;
            let (offset, time) = rest.split_once('-')?;
            Some(Self {
                topic: TopicId(u32::from_str_radix(topic, 16).ok()?),
                offset: u64::from_str_radix(offset, 16).ok()?,
                time: u64::from_str_radix(time, 16).ok()?,
            })
        };
        parse().ok_or_else(|| {
            let problem = format!("{} is not an entry as lists show it", quoted(text));
            Refusal::IllegalFilter.because(problem)
        })
    }
}

/// A set of entries.
#[derive(Clone, PartialEq, Debug, Default)]
pub struct EntryNames {
    pub(super) sorted: Vec<EntryName>,
}

impl Selection {
    /// About how many bytes its lists take.
    pub(crate) fn size(&self) -> usize {
        let entries = self.entries.iter().chain(&self.except).map(|names| size_of_val(&names.sorted[..]));
        let sql = self.sql.iter().map(|filter| filter.source().expression.len());
        entries.chain(self.ids.iter().map(String::len)).chain(sql).sum()
    }
}

impl EntryNames {
    /// Whether it has no entry.
    pub fn is_empty(&self) -> bool {
        self.sorted.is_empty()
    }

    pub(crate) fn contains(&self, name: EntryName) -> bool {
        self.sorted.binary_search(&name).is_ok()
    }
}

impl FromIterator<EntryName> for EntryNames {
    fn from_iter<I: IntoIterator<Item = EntryName>>(names: I) -> Self {
        let mut sorted = Vec::from_iter(names);
        sorted.sort_unstable();
        Self { sorted }
    }
}
