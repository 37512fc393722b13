//! Walks through whole tables, for the check and the digest.

use std::hash::Hasher;
use std::ops::Range;

use reentry_store::{Result, Table};

use super::layout::*;
use super::read::Tables;
use crate::model::{Address, Item, SubscriptionId};
use crate::state::parts::rows::{Cause, Due, HistoryRow, Pending, ScheduleOwner, WaitingRetry, Withheld};

impl<'a> Tables<'a> {
    fn scan<const K: usize, const V: usize, T>(
        self,
        table: Table<K, V>,
        read: impl Fn([u64; K], [u64; V]) -> T,
    ) -> impl Iterator<Item = Result<T>> {
        self.index.rows(table).map(move |row| row.map(|(key, value)| read(key, value)))
    }

    pub fn all_scheduled(
        self,
        is_subscription: impl Fn(SubscriptionId) -> bool,
    ) -> impl Iterator<Item = Result<(ScheduleOwner, Due)>> {
        self.scan(SCHEDULE, move |[owner, time, queue, offset], []| {
            let owner = ScheduleOwner::from_number(owner as u32, &is_subscription);
            (owner, Due { time: owner.skew(self.skew).wall(time), key: [queue, offset] })
        })
    }

    pub fn all_pending(self) -> impl Iterator<Item = Result<(Item, Pending)>> {
        self.scan(PENDING, move |key, value| (Item::from_key(key), Pending::from_row(value, self.skew)))
    }

    /// Each item with its FIFO key.
    pub fn all_in_fifos(self) -> impl Iterator<Item = Result<(Item, u64)>> {
        self.scan(FIFOS, |[queue, fifo_key, offset], []| (Item::from_key([queue, offset]), fifo_key))
    }

    pub fn all_history(self) -> impl Iterator<Item = Result<HistoryRow>> {
        self.scan(HISTORY, |key, []| HistoryRow::from_key(key))
    }

    pub fn all_waiting_retries(self) -> impl Iterator<Item = Result<(Address, WaitingRetry)>> {
        self.scan(WAITING_RETRIES, |key, value| (Address::from_key(key), WaitingRetry::from_row(value)))
    }

    pub fn all_causes(self) -> impl Iterator<Item = Result<(Address, Cause)>> {
        self.scan(CAUSES, |key, value| (Address::from_key(key), Cause::from_row(value)))
    }

    /// Each origin with an address that was made of it.
    pub fn all_derived(self) -> impl Iterator<Item = Result<(Address, Address)>> {
        self.scan(DERIVED, |key, []| {
            (Address::from_key([key[0], key[1]]), Address::from_key([key[2], key[3]]))
        })
    }

    pub fn all_withheld(self) -> impl Iterator<Item = Result<(Address, Withheld)>> {
        self.scan(WITHHELD, move |key, value| (Address::from_key(key), Withheld::from_row(value, self.skew)))
    }

    pub fn all_with_outcome(self) -> impl Iterator<Item = Result<Address>> {
        self.scan(OUTCOMES, |key, _| Address::from_key(key))
    }

    pub fn all_skipped(self) -> impl Iterator<Item = Result<Item>> {
        self.scan(SKIPPED, |key, []| Item::from_key(key))
    }

    pub fn all_with_deadline(self) -> impl Iterator<Item = Result<Address>> {
        self.scan(DEADLINES, |key, _| Address::from_key(key))
    }

    pub fn all_handled(self) -> impl Iterator<Item = Result<Address>> {
        self.scan(HANDLED, |key, []| Address::from_key(key))
    }

    /// Each run with the lowest item of its queue.
    pub fn all_passed_runs(self) -> impl Iterator<Item = Result<(Item, Range<u64>)>> {
        self.scan(PASSED, |[queue, end], [start]| (Item::from_key([queue, 0]), start..end))
    }

    /// Adds every row of every table to `hasher`.
    pub fn hash_into(self, hasher: &mut impl Hasher) -> Result<()> {
        self.hash_table(SCHEDULE, hasher)?;
        self.hash_table(PENDING, hasher)?;
        self.hash_table(FIFOS, hasher)?;
        self.hash_table(HISTORY, hasher)?;
        self.hash_table(WAITING_RETRIES, hasher)?;
        self.hash_table(CAUSES, hasher)?;
        self.hash_table(DERIVED, hasher)?;
        self.hash_table(WITHHELD, hasher)?;
        self.hash_table(OUTCOMES, hasher)?;
        self.hash_table(SKIPPED, hasher)?;
        self.hash_table(DEADLINES, hasher)?;
        self.hash_table(HANDLED, hasher)?;
        self.hash_table(PRODUCERS, hasher)?;
        self.hash_table(SEND_RUNS, hasher)?;
        self.hash_table(QUEUE_LOCKS, hasher)?;
        self.hash_table(PASSED, hasher)
    }

    fn hash_table<const K: usize, const V: usize>(
        self,
        table: Table<K, V>,
        hasher: &mut impl Hasher,
    ) -> Result<()> {
        let mut rows = 0_u64;
        for row in self.index.rows(table) {
            let (key, value) = row?;
            for word in key.into_iter().chain(value) {
                hasher.write(&word.to_le_bytes());
            }
            rows += 1;
        }
        // The count marks the end, so that a row cannot pass for one of the next table.
        hasher.write(&rows.to_le_bytes());
        Ok(())
    }
}
