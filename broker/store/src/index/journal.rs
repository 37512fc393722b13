//! Stages slots, and merges them into their tables.
//!
//! A journal has a row for each [staged](super::staging) slot. It grows at one end, so it needs few pages of the
//! cache, and it brings the staged slots into each checkpoint. A queue is merged when its first row falls out of
//! the journal.

use super::slot::Slot;
use super::staging::Staging;
use super::tables::{Index, Table};
use crate::Result;

/// Maps the number of a row to a queue, an offset and the rest of a slot.
const JOURNAL: Table<1, 5> = Table(7);
/// In place of an offset, it says that the earlier slots of the queue have been merged.
const MERGED: u64 = u64::MAX;
/// A slot adds one row to the journal, and one more when it is merged.
const ROWS_DROPPED_PER_SLOT: usize = 2;

impl Index {
    /// Stages a new slot if that is worth it, and gives whether it has.
    #[inline]
    pub(super) fn try_to_stage(&mut self, queue: u64, slot: Slot) -> Result<bool> {
        self.shorten_journal()?;
        if !self.staging.offer(queue) {
            return Ok(false);
        }
        let [record, packed, sizes] = slot.row();
        let number = self.add_to_journal([queue, slot.offset, record, packed, sizes])?;
        self.staging.add(queue, number, [slot.offset, record, packed, sizes]);
        Ok(true)
    }

    /// Passes the staged slots of `queue` on to its table.
    #[inline]
    pub(super) fn merge_staged(&mut self, queue: u64) -> Result<()> {
        let Some(mut slots) = self.staging.take(queue) else { return Ok(()) };
        self.add_to_journal([queue, MERGED, 0, 0, 0])?;
        slots.try_for_each(|slot| self.add_to_open_run(queue, slot))
    }

    fn add_to_journal(&mut self, row: [u64; 5]) -> Result<u64> {
        let number = self.staging.next_row();
        self.insert(JOURNAL, [number], row).map(|()| number)
    }

    #[inline]
    fn shorten_journal(&mut self) -> Result<()> {
        for _ in 0..ROWS_DROPPED_PER_SLOT {
            let Some(number) = self.staging.drop_oldest_row() else { break };
            let [queue, ..] = self.remove(JOURNAL, [number])?.expect("the journal has no gaps");
            if self.staging.first_row_of(queue) == Some(number) {
                self.merge_staged(queue)?;
            }
        }
        Ok(())
    }

    /// Drops up to `rows` of a journal whose slots have all been merged. Gives whether there are more.
    pub(crate) fn drop_spent_journal(&mut self, rows: usize) -> Result<bool> {
        for _ in 0..rows {
            let Some(number) = self.staging.drop_spent_row() else { return Ok(false) };
            self.remove(JOURNAL, [number])?;
        }
        Ok(true)
    }

    pub(super) fn read_journal(&mut self) -> Result<()> {
        let first = self.first_from(JOURNAL, [0])?.map_or(0, |([number], _)| number);
        let mut staging = Staging::from_row(first);
        for row in self.rows(JOURNAL) {
            let (_, [queue, slot @ ..]) = row?;
            let number = staging.next_row();
            if slot[0] == MERGED {
                staging.take(queue);
            } else {
                staging.add(queue, number, slot);
            }
        }
        self.staging = staging;
        Ok(())
    }
}
