//! Looks up rows.

use std::ops::Range;

use reentry_store::{Index, Result};

use super::layout::*;
use crate::model::{Address, Item, SubscriptionId, Time};
use crate::state::parts::clock::Skew;
use crate::state::parts::rows::{
    Cause, Due, HistoryRow, Outcome, Pending, ScheduleOwner, WaitingRetry, Withheld,
};

/// The tables, to read them.
#[derive(Clone, Copy)]
pub(crate) struct Tables<'a> {
    pub(super) index: &'a Index,
    pub(super) skew: Skew,
}

pub(super) fn schedule_key(owner: ScheduleOwner, due: Due, skew: Skew) -> [u64; 4] {
    [owner.number().into(), owner.skew(skew).steady(due.time), due.key[0], due.key[1]]
}

pub(super) fn derived_key(origin: Address, address: Address) -> [u64; 4] {
    [origin.queue_key(), origin.offset, address.queue_key(), address.offset]
}

impl<'a> Tables<'a> {
    pub fn new(index: &'a Index, skew: Skew) -> Self {
        Self { index, skew }
    }

    /// The first row of `owner` in the schedule.
    pub fn first_scheduled(self, owner: ScheduleOwner) -> Result<Option<Due>> {
        self.scheduled_from(owner, Due::default())
    }

    /// The first row of `owner` that is `from` or later.
    pub fn scheduled_from(self, owner: ScheduleOwner, from: Due) -> Result<Option<Due>> {
        let from = schedule_key(owner, from, self.skew);
        let row = self.index.first_from(SCHEDULE, from)?.filter(|(key, _)| key[0] == from[0]);
        let skew = owner.skew(self.skew);
        Ok(row.map(|([_, time, queue, offset], _)| Due { time: skew.wall(time), key: [queue, offset] }))
    }

    pub fn is_scheduled(self, owner: ScheduleOwner, due: Due) -> Result<bool> {
        Ok(self.index.get(SCHEDULE, schedule_key(owner, due, self.skew))?.is_some())
    }

    pub fn pending(self, item: Item) -> Result<Option<Pending>> {
        Ok(self.index.get(PENDING, item.key())?.map(|row| Pending::from_row(row, self.skew)))
    }

    /// The first pending message of the same subscription that is at `from` or later, in any queue.
    pub fn pending_from(self, from: Item) -> Result<Option<(Item, Pending)>> {
        let row = self.index.first_from(PENDING, from.key())?;
        let found = row.map(|(key, value)| (Item::from_key(key), Pending::from_row(value, self.skew)));
        Ok(found.filter(|(item, _)| item.subscription == from.subscription))
    }

    /// The same, within the queue of `from`.
    pub fn pending_in_queue_from(self, from: Item) -> Result<Option<(Item, Pending)>> {
        Ok(self.pending_from(from)?.filter(|(item, _)| item.queue == from.queue))
    }

    /// The first message of the FIFO queue `fifo_key`, within the subscription and queue of `item`.
    pub fn fifo_head(self, item: Item, fifo_key: u64) -> Result<Option<Item>> {
        self.fifo_from(item.at(0), fifo_key)
    }

    /// The message that follows `item` in its FIFO queue.
    pub fn fifo_after(self, item: Item, fifo_key: u64) -> Result<Option<Item>> {
        self.fifo_from(item.next(), fifo_key)
    }

    /// The first message of a FIFO queue that is at `from` or later.
    pub fn fifo_from(self, from: Item, fifo_key: u64) -> Result<Option<Item>> {
        let first = [from.queue_key(), fifo_key, from.offset];
        let row = self.index.first_from(FIFOS, first)?.filter(|(key, _)| key[..2] == first[..2]);
        Ok(row.map(|([_, _, offset], _)| from.at(offset)))
    }

    /// How many rows a FIFO queue has, counted up to `most`.
    pub fn count_in_fifo(self, item: Item, fifo_key: u64, most: usize) -> Result<usize> {
        let mut from = item.at(0);
        for count in 0..most {
            let Some(row) = self.fifo_from(from, fifo_key)? else { return Ok(count) };
            from = row.next();
        }
        Ok(most)
    }

    /// Whether no message must be delivered before `item`.
    pub fn is_first_in_fifo(self, item: Item, fifo_key: u64) -> Result<bool> {
        Ok(fifo_key == 0 || self.fifo_head(item, fifo_key)? == Some(item))
    }

    /// The first history row of the message at `address`, of the subscription `from` or a later one.
    pub fn history_from(self, address: Address, from: Option<SubscriptionId>) -> Result<Option<HistoryRow>> {
        self.first_history_row(HistoryRow { address, subscription: from, number: u64::MAX })
    }

    /// The numbers of the history entries that a subscription has of a message, newest first. They
    /// begin with the number `latest`, or the next below it.
    pub fn history(
        self,
        address: Address,
        subscription: Option<SubscriptionId>,
        latest: u64,
    ) -> impl Iterator<Item = Result<u64>> {
        let mut next = Some(latest);
        std::iter::from_fn(move || {
            match self.first_history_row(HistoryRow { address, subscription, number: next.take()? }) {
                Ok(Some(row)) if row.subscription == subscription => {
                    next = row.number.checked_sub(1);
                    Some(Ok(row.number))
                }
                Ok(_) => None,
                Err(error) => Some(Err(error)),
            }
        })
    }

    /// The first of those numbers.
    pub fn last_history(self, address: Address, subscription: Option<SubscriptionId>) -> Result<Option<u64>> {
        self.history(address, subscription, u64::MAX).next().transpose()
    }

    /// The first row of the message at `address` that belongs to some subscription.
    pub fn first_history_of_groups(self, address: Address) -> Result<Option<HistoryRow>> {
        self.history_from(address, Some(SubscriptionId(1)))
    }

    /// Whether a message has more than `rows` of those.
    pub fn has_more_history_than(self, address: Address, rows: usize) -> Result<bool> {
        let mut next = self.first_history_of_groups(address)?;
        for _ in 0..rows {
            let Some(row) = next else { break };
            next = match row.number.checked_sub(1) {
                Some(number) => self.first_history_row(HistoryRow { number, ..row })?,
                None => self.history_from(address, row.subscription.map(|id| SubscriptionId(id.0 + 1)))?,
            };
        }
        Ok(next.is_some())
    }

    fn first_history_row(self, from: HistoryRow) -> Result<Option<HistoryRow>> {
        let row = self.index.first_from(HISTORY, from.key())?.map(|(key, _)| HistoryRow::from_key(key));
        Ok(row.filter(|row| row.address == from.address))
    }

    pub fn waiting_retry(self, address: Address) -> Result<Option<WaitingRetry>> {
        Ok(self.index.get(WAITING_RETRIES, address.key())?.map(WaitingRetry::from_row))
    }

    /// The first that is at `from` or later in its queue, with its offset.
    pub fn waiting_retry_from(self, from: Address) -> Result<Option<(u64, WaitingRetry)>> {
        let row = self.index.first_from(WAITING_RETRIES, from.key())?;
        let in_queue = row.filter(|(key, _)| key[0] == from.queue_key());
        Ok(in_queue.map(|([_, offset], value)| (offset, WaitingRetry::from_row(value))))
    }

    pub fn cause(self, address: Address) -> Result<Option<Cause>> {
        Ok(self.index.get(CAUSES, address.key())?.map(Cause::from_row))
    }

    /// The first address that has a cause and is `from` or later, in any topic.
    pub fn cause_from(self, from: Address) -> Result<Option<(Address, Cause)>> {
        let row = self.index.first_from(CAUSES, from.key())?;
        Ok(row.map(|(key, value)| (Address::from_key(key), Cause::from_row(value))))
    }

    /// The first dead letter or retry that was made of the message at `origin`.
    pub fn first_derived(self, origin: Address) -> Result<Option<Address>> {
        let row = self.index.first_from(DERIVED, derived_key(origin, Address::default()))?;
        Ok(row
            .filter(|(key, _)| key[..2] == origin.key())
            .map(|(key, _)| Address::from_key([key[2], key[3]])))
    }

    /// The first offset, at `from` or later in its queue, whose message has a history, a cause, a mark that
    /// it was handled, a TTL of its own, or a dead letter or a retry that was made of it.
    pub fn first_offset_with_rows(self, from: Address) -> Result<Option<u64>> {
        let [queue, offset] = from.key();
        let firsts = [
            self.index.first_from(HISTORY, [queue, offset, 0, 0])?.map(|(key, _)| [key[0], key[1]]),
            self.index.first_from(DERIVED, [queue, offset, 0, 0])?.map(|(key, _)| [key[0], key[1]]),
            self.index.first_from(CAUSES, [queue, offset])?.map(|(key, _)| key),
            self.index.first_from(HANDLED, [queue, offset])?.map(|(key, _)| key),
            self.index.first_from(DEADLINES, [queue, offset])?.map(|(key, _)| key),
        ];
        Ok(firsts.into_iter().flatten().filter(|key| key[0] == queue).map(|key| key[1]).min())
    }

    pub fn is_handled(self, address: Address) -> Result<bool> {
        Ok(self.index.get(HANDLED, address.key())?.is_some())
    }

    pub fn is_skipped(self, item: Item) -> Result<bool> {
        Ok(self.index.get(SKIPPED, item.key())?.is_some())
    }

    /// The first skipped item of the same subscription that is at `from` or later, in any queue.
    pub fn skipped_from(self, from: Item) -> Result<Option<Item>> {
        let item = self.index.first_from(SKIPPED, from.key())?.map(|(key, _)| Item::from_key(key));
        Ok(item.filter(|item| item.subscription == from.subscription))
    }

    /// When the own TTL of an AMQP message ends.
    pub fn deadline(self, address: Address) -> Result<Option<Time>> {
        Ok(self.index.get(DEADLINES, address.key())?.map(|[time]| self.skew.wall(time)))
    }

    pub fn withheld(self, address: Address) -> Result<Option<Withheld>> {
        Ok(self.index.get(WITHHELD, address.key())?.map(|row| Withheld::from_row(row, self.skew)))
    }

    /// The first withheld message that is at `from` or later, in any queue of that topic.
    pub fn withheld_from(self, from: Address) -> Result<Option<(Address, Withheld)>> {
        let row = self.index.first_from(WITHHELD, from.key())?;
        let found = row.map(|(key, value)| (Address::from_key(key), Withheld::from_row(value, self.skew)));
        Ok(found.filter(|(address, _)| address.topic == from.topic))
    }

    /// What became of the message that was withheld at `address`, if that is still known.
    pub fn outcome(self, address: Address) -> Result<Option<Outcome>> {
        Ok(self.index.get(OUTCOMES, address.key())?.map(Outcome::from_row))
    }

    /// The epoch of the message that is or was withheld at `address`.
    pub fn epoch_of_withheld(self, address: Address) -> Result<Option<u32>> {
        match self.withheld(address)? {
            Some(withheld) => Ok(Some(withheld.epoch)),
            None => Ok(self.outcome(address)?.map(|outcome| outcome.epoch)),
        }
    }

    /// The first run of passed offsets in any queue of a subscription, with the lowest item of that queue.
    pub fn first_passed_run(self, id: SubscriptionId) -> Result<Option<(Item, Range<u64>)>> {
        let row = self.index.first_from(PASSED, Item::start_of(id, 0).key())?;
        let run = row.map(|([queue, end], [start])| (Item::from_key([queue, 0]), start..end));
        Ok(run.filter(|(queue, _)| queue.subscription == id))
    }

    /// The first run of passed offsets, in the queue of `end`, that ends at its offset or later.
    pub fn passed_run_ending_from(self, end: Item) -> Result<Option<Range<u64>>> {
        let row = self.index.first_from(PASSED, end.key())?.filter(|(key, _)| key[0] == end.queue_key());
        Ok(row.map(|([_, end], [start])| start..end))
    }
}
