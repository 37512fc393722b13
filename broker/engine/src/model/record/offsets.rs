//! Lists of addresses or items, which a record holds as runs of offsets.

use std::ops::Range;

use crate::model::address::{Address, Item};
use crate::model::ids::{SubscriptionId, TopicId};
use crate::model::schema::record::Offsets;

impl Offsets {
    /// An empty list of the items of one queue.
    pub(crate) fn in_queue(subscription: SubscriptionId, queue: u32) -> Self {
        Self { owner: subscription.0, queue, runs: Vec::new() }
    }

    /// Sorts items into one list for each queue.
    pub(crate) fn of_items(items: Vec<Item>) -> Vec<Self> {
        Self::of_keys(items.into_iter().map(Item::key).collect())
    }

    /// Sorts addresses into one list for each queue.
    pub(crate) fn of_addresses(addresses: Vec<Address>) -> Vec<Self> {
        Self::of_keys(addresses.into_iter().map(Address::key).collect())
    }

    /// The addresses from `first` up to the offset `end`.
    pub(crate) fn of_span(first: Address, end: u64) -> Self {
        Self { owner: first.topic.0, queue: first.queue, runs: vec![first.offset, end - first.offset] }
    }

    /// Sorts the keys of items or of addresses into one list for each queue.
    pub(crate) fn of_keys(mut keys: Vec<[u64; 2]>) -> Vec<Self> {
        keys.sort_unstable();
        keys.dedup();
        let mut lists = Vec::new();
        for of_one_queue in keys.chunk_by(|a, b| a[0] == b[0]) {
            let first = Item::from_key(of_one_queue[0]);
            let mut list = Self::in_queue(first.subscription, first.queue);
            for &[_, offset] in of_one_queue {
                list.push(offset);
            }
            lists.push(list);
        }
        lists
    }

    pub(crate) fn push(&mut self, offset: u64) {
        match &mut self.runs[..] {
            [.., first, count] if *first + *count == offset => *count += 1,
            _ => self.runs.extend([offset, 1]),
        }
    }

    /// For a list of items: the lowest item of their queue.
    pub(crate) fn start(&self) -> Item {
        Item::start_of(SubscriptionId(self.owner), self.queue)
    }

    /// For a list of addresses: their topic.
    pub(crate) fn topic(&self) -> TopicId {
        TopicId(self.owner)
    }

    pub(crate) fn items(&self) -> impl Iterator<Item = Item> {
        self.spans().flatten().map(|offset| self.start().at(offset))
    }

    pub(crate) fn addresses(&self) -> impl Iterator<Item = Address> {
        self.spans().flatten().map(|offset| Address { topic: self.topic(), queue: self.queue, offset })
    }

    /// From the lowest offset to the one after the highest, unless there is none.
    pub(crate) fn span(&self) -> Option<Range<u64>> {
        let (runs, _) = self.runs.as_chunks();
        let start = runs.iter().map(|&[first, _]| first).min()?;
        let end = runs.iter().map(|&[first, count]| first + count).max()?;
        Some(start..end)
    }

    /// Its runs of consecutive offsets.
    pub(crate) fn spans(&self) -> impl Iterator<Item = Range<u64>> {
        let (runs, _) = self.runs.as_chunks();
        runs.iter().map(|&[first, count]| first..first + count)
    }
}
