//! Changes rows.

use std::ops::Range;

use reentry_store::{Index, Result, Table};

use super::layout::*;
use super::read::{derived_key, schedule_key};
use crate::model::{Address, Item, Time};
use crate::state::parts::clock::Skew;
use crate::state::parts::rows::{
    Cause, Due, HistoryRow, Outcome, Pending, ScheduleOwner, WaitingRetry, Withheld,
};

/// The tables, to change them. Each `set_` method removes the row if it is given `None` or `false`.
pub(in crate::state) struct TablesMut<'a> {
    pub(super) index: &'a mut Index,
    pub(super) skew: Skew,
}

impl<'a> TablesMut<'a> {
    pub fn new(index: &'a mut Index, skew: Skew) -> Self {
        Self { index, skew }
    }

    pub(super) fn set<const K: usize, const V: usize>(
        self,
        table: Table<K, V>,
        key: [u64; K],
        value: Option<[u64; V]>,
    ) -> Result<()> {
        match value {
            Some(value) => self.index.insert(table, key, value),
            None => self.index.remove(table, key).map(drop),
        }
    }

    pub fn schedule(self, owner: ScheduleOwner, due: Due) -> Result<()> {
        let key = schedule_key(owner, due, self.skew);
        self.set(SCHEDULE, key, Some([]))
    }

    pub fn unschedule(self, owner: ScheduleOwner, due: Due) -> Result<()> {
        let key = schedule_key(owner, due, self.skew);
        self.set(SCHEDULE, key, None)
    }

    pub fn set_pending(self, item: Item, pending: Option<Pending>) -> Result<()> {
        let row = pending.map(|pending| pending.to_row(self.skew));
        self.set(PENDING, item.key(), row)
    }

    pub fn set_in_fifo(self, item: Item, fifo_key: u64, is_in_it: bool) -> Result<()> {
        self.set(FIFOS, [item.queue_key(), fifo_key, item.offset], is_in_it.then_some([]))
    }

    pub fn set_history(self, row: HistoryRow, exists: bool) -> Result<()> {
        self.set(HISTORY, row.key(), exists.then_some([]))
    }

    pub fn set_cause(self, address: Address, cause: Option<Cause>) -> Result<()> {
        if let Some(cause) = cause {
            self.index.insert(DERIVED, derived_key(cause.origin, address), [])?;
            return self.index.insert(CAUSES, address.key(), cause.to_row());
        }
        let Some(row) = self.index.remove(CAUSES, address.key())? else { return Ok(()) };
        self.set(DERIVED, derived_key(Cause::from_row(row).origin, address), None)
    }

    pub fn add_waiting_retry(self, address: Address, retry: WaitingRetry) -> Result<()> {
        self.set(WAITING_RETRIES, address.key(), Some(retry.to_row()))
    }

    pub fn take_waiting_retry(self, address: Address) -> Result<Option<WaitingRetry>> {
        Ok(self.index.remove(WAITING_RETRIES, address.key())?.map(WaitingRetry::from_row))
    }

    pub fn set_handled(self, address: Address, is_handled: bool) -> Result<()> {
        self.set(HANDLED, address.key(), is_handled.then_some([]))
    }

    pub fn set_skipped(self, item: Item, is_skipped: bool) -> Result<()> {
        self.set(SKIPPED, item.key(), is_skipped.then_some([]))
    }

    pub fn set_deadline(self, address: Address, time: Option<Time>) -> Result<()> {
        let row = time.map(|time| [self.skew.steady(time)]);
        self.set(DEADLINES, address.key(), row)
    }

    pub fn set_withheld(self, address: Address, withheld: Option<Withheld>) -> Result<()> {
        let row = withheld.map(|withheld| withheld.to_row(self.skew));
        self.set(WITHHELD, address.key(), row)
    }

    pub fn set_outcome(self, address: Address, outcome: Option<Outcome>) -> Result<()> {
        self.set(OUTCOMES, address.key(), outcome.map(Outcome::to_row))
    }

    /// `queue` is any item of the subscription's queue.
    pub fn set_passed_run(self, queue: Item, run: &Range<u64>, exists: bool) -> Result<()> {
        self.set(PASSED, queue.at(run.end).key(), exists.then_some([run.start]))
    }
}
