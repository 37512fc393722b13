//! The leases of one subscription.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use reentry_store::work;

use super::changed::LEASES_PER_BLOCK;
use super::clock::LostTime;
use crate::model::{Hold, Item, MemberId, RunTime, SubscriptionId, Time, record};

/// Looking at this many leases counts as one unit of work.
const LEASES_PER_UNIT: usize = 16;

/// The terms that the leases of one batch share.
#[derive(Clone, PartialEq)]
pub(crate) struct LeaseTerms {
    /// Is in each handle, and tells this lease from an earlier or later one of the same message.
    pub token: u64,
    pub hold: Hold,
    pub until: Option<RunTime>,
    pub member: MemberId,
    /// The member's name, as operators see it.
    pub consumer: String,
}

impl LeaseTerms {
    /// A record has its deadline by the wall clock.
    pub(in crate::state) fn from_record(terms: &record::Terms, lost_time: LostTime) -> Self {
        Self {
            token: terms.token,
            hold: terms.hold().into(),
            until: terms.until.map(|until| lost_time.run_time(Time(until))),
            member: MemberId(terms.member),
            consumer: terms.consumer.clone(),
        }
    }

    pub fn to_record(&self, lost_time: LostTime) -> record::Terms {
        record::Terms {
            token: self.token,
            hold: record::Hold::from(self.hold).into(),
            until: self.until.map(|until| lost_time.wall_time(until).0),
            member: self.member.0,
            consumer: self.consumer.clone(),
        }
    }
}

/// A message that a consumer has.
pub(crate) struct Lease {
    pub terms: Arc<LeaseTerms>,
    /// The failures in its pending row, if it has one. A first delivery that keeps no order has
    /// none, and touches no table.
    pub failures: Option<u32>,
    /// This is from its pending row too.
    pub was_forgiven: bool,
    /// It is acked, but an earlier message of its message group is not. So it may yet be repeated.
    pub acked: bool,
    /// A restart or a lost connection may be why it is never settled. So running out counts no failure.
    pub excused: bool,
}

impl Lease {
    pub fn is_of_pending(&self) -> bool {
        self.failures.is_some()
    }

    pub fn has_failed(&self) -> bool {
        self.was_forgiven || self.failures.is_some_and(|failures| failures > 0)
    }

    /// When it runs out. One that is acked does not.
    pub fn deadline(&self) -> Option<RunTime> {
        if self.acked { None } else { self.terms.until }
    }
}

pub(crate) struct Leases {
    subscription: SubscriptionId,
    /// By queue and offset.
    by_position: BTreeMap<(u32, u64), Lease>,
    deadlines: BTreeSet<(RunTime, u32, u64)>,
    of_pending: u64,
}

impl Leases {
    pub(super) fn new(subscription: SubscriptionId) -> Self {
        Self { subscription, by_position: BTreeMap::new(), deadlines: BTreeSet::new(), of_pending: 0 }
    }

    pub fn get(&self, item: Item) -> Option<&Lease> {
        self.by_position.get(&(item.queue, item.offset))
    }

    pub fn len(&self) -> usize {
        self.by_position.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_position.is_empty()
    }

    /// How many of the leased messages have a pending row.
    pub fn of_pending(&self) -> u64 {
        self.of_pending
    }

    /// By queue and offset.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (Item, &Lease)> {
        self.by_position.iter().map(|(&(queue, offset), lease)| (self.item(queue, offset), lease))
    }

    /// Those of the block that begins at `first`.
    pub(in crate::state) fn in_block(&self, first: Item) -> impl Iterator<Item = (Item, &Lease)> {
        self.among(first, first.offset..first.offset + LEASES_PER_BLOCK)
    }

    /// The items whose leases are `wanted`, by queue and offset.
    pub fn items(&self, wanted: impl Fn(&Lease) -> bool) -> Vec<Item> {
        work::count(self.len() / LEASES_PER_UNIT);
        self.iter().filter(|(_, lease)| wanted(lease)).map(|(item, _)| item).collect()
    }

    /// Those at these offsets in the queue of the item `queue`.
    pub fn among(&self, queue: Item, offsets: Range<u64>) -> impl Iterator<Item = (Item, &Lease)> {
        let most = usize::try_from(offsets.end - offsets.start).unwrap_or(usize::MAX);
        work::count(most.min(self.len()) / LEASES_PER_UNIT);
        let positions = (queue.queue, offsets.start)..(queue.queue, offsets.end);
        self.by_position.range(positions).map(move |(&(_, offset), lease)| (queue.at(offset), lease))
    }

    /// The leased offsets of a queue, from the lowest.
    pub fn offsets_in(&self, queue: u32) -> impl Iterator<Item = u64> {
        self.by_position.range((queue, 0)..=(queue, u64::MAX)).map(|(&(_, offset), _)| offset)
    }

    pub fn first_in(&self, queue: u32) -> Option<u64> {
        self.offsets_in(queue).next()
    }

    /// The lease that runs out first, and when.
    pub fn first_deadline(&self) -> Option<(RunTime, Item)> {
        let &(until, queue, offset) = self.deadlines.first()?;
        Some((until, self.item(queue, offset)))
    }

    fn item(&self, queue: u32, offset: u64) -> Item {
        Item { subscription: self.subscription, queue, offset }
    }

    pub(in crate::state) fn insert(&mut self, item: Item, lease: Lease) {
        work::count(1);
        self.of_pending += u64::from(lease.is_of_pending());
        if let Some(until) = lease.deadline() {
            self.deadlines.insert((until, item.queue, item.offset));
        }
        self.by_position.insert((item.queue, item.offset), lease);
    }

    pub(in crate::state) fn remove(&mut self, item: Item) -> Option<Lease> {
        work::count(1);
        let lease = self.by_position.remove(&(item.queue, item.offset))?;
        self.of_pending -= u64::from(lease.is_of_pending());
        if let Some(until) = lease.deadline() {
            self.deadlines.remove(&(until, item.queue, item.offset));
        }
        if self.by_position.is_empty() {
            // An emptied tree keeps its last node, which would double the size of an idle subscription.
            *self = Self::new(self.subscription);
        }
        Some(lease)
    }

    fn deadlines_of_leases(&self) -> BTreeSet<(RunTime, u32, u64)> {
        self.iter().filter_map(|(item, lease)| Some((lease.deadline()?, item.queue, item.offset))).collect()
    }

    /// Whether the counter and the list of deadlines agree with the leases.
    pub(in crate::state) fn is_consistent(&self) -> bool {
        let of_pending = self.by_position.values().filter(|lease| lease.is_of_pending()).count();
        self.of_pending == of_pending as u64 && self.deadlines == self.deadlines_of_leases()
    }
}
