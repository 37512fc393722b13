//! How far the log is committed, and which messages readers therefore cannot see yet.
//!
//! The state has a message as soon as it is decided. A reader must not get it before it is
//! committed, because a crash could still take it back. In a cluster the same holds for a retry, until
//! its failure is committed. The next leader could otherwise deliver it with a lower count.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use foldhash::HashMap;

use crate::model::{Address, Item, SubscriptionId, TopicId};
use crate::state::Topic;

#[derive(Default)]
pub(crate) struct Commits {
    committed: u64,
    /// Oldest first: a log entry, and the last address that it gave in some queue.
    hidden: VecDeque<(u64, Address)>,
    /// The queues that have hidden messages, by their keys.
    queues: HashMap<u64, HiddenInQueue>,
    /// None on a lone broker.
    failures: Option<OpenFailures>,
}

/// The failures that are not committed yet.
#[derive(Default)]
struct OpenFailures {
    /// Oldest first, each with its log entry.
    in_order: VecDeque<(u64, Item)>,
    /// The entry of each item's last failure.
    last: BTreeMap<Item, u64>,
    /// The subscriptions in which a consumer waits for one of them.
    waiting: BTreeSet<SubscriptionId>,
}

struct HiddenInQueue {
    first_offset: u64,
    /// How many elements of [`Commits::hidden`] are of this queue.
    elements: usize,
}

impl Commits {
    pub fn committed(&self) -> u64 {
        self.committed
    }

    pub fn hides_any(&self) -> bool {
        !self.hidden.is_empty() || self.failures.as_ref().is_some_and(|open| !open.waiting.is_empty())
    }

    /// From now on, a retry is hidden until its failure is committed.
    pub fn hide_retries(&mut self) {
        self.failures = Some(OpenFailures::default());
    }

    pub fn note_failure(&mut self, item: Item, entry: u64) {
        if let Some(open) = &mut self.failures {
            open.in_order.push_back((entry, item));
            open.last.insert(item, entry);
        }
    }

    pub fn hides_retry(&self, item: Item) -> bool {
        self.failures.as_ref().is_some_and(|open| open.last.contains_key(&item))
    }

    /// A consumer has met a hidden retry.
    pub fn await_retries(&mut self, id: SubscriptionId) {
        if let Some(open) = &mut self.failures {
            open.waiting.insert(id);
        }
    }

    /// Gives the subscriptions that may have a retry to show since the last commit.
    pub fn reveal_retries(&mut self) -> BTreeSet<SubscriptionId> {
        let Some(open) = &mut self.failures else { return BTreeSet::new() };
        let mut has_revealed = false;
        while let Some((entry, item)) = open.in_order.pop_front_if(|(entry, _)| *entry <= self.committed) {
            has_revealed = true;
            if open.last.get(&item) == Some(&entry) {
                open.last.remove(&item);
            }
        }
        if has_revealed { std::mem::take(&mut open.waiting) } else { BTreeSet::new() }
    }

    /// The end of a queue as readers see it.
    pub fn visible_end(&self, topic: &Topic, queue: u32) -> u64 {
        match self.queues.get(&Address::start_of(topic.id, queue).queue_key()) {
            Some(hidden) => hidden.first_offset,
            None => topic.queues[queue as usize].end,
        }
    }

    /// Hides the newest message of a queue until `entry` is committed.
    pub fn hide(&mut self, address: Address, entry: u64) {
        if let Some((last_entry, last)) = self.hidden.back_mut()
            && *last_entry == entry
            && last.queue_key() == address.queue_key()
        {
            *last = address;
            return;
        }
        self.hidden.push_back((entry, address));
        let first = HiddenInQueue { first_offset: address.offset, elements: 0 };
        self.queues.entry(address.queue_key()).or_insert(first).elements += 1;
    }

    /// Commits all entries up to `entry`, and tells `revealed` of each queue that shows more now.
    pub fn commit(&mut self, entry: u64, mut revealed: impl FnMut(TopicId, u32)) {
        self.committed = entry;
        while let Some((_, last)) = self.hidden.pop_front_if(|(hidden_in, _)| *hidden_in <= entry) {
            let Entry::Occupied(mut queue) = self.queues.entry(last.queue_key()) else {
                panic!("a queue with a hidden message is listed");
            };
            let hidden = queue.get_mut();
            hidden.first_offset = last.offset + 1;
            hidden.elements -= 1;
            if hidden.elements == 0 {
                queue.remove();
            }
            revealed(last.topic, last.queue);
        }
    }
}
