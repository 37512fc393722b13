//! The index of every queue: from an offset to a record. Offsets may have gaps, and several slots
//! may point at one record.

use super::{Index, Table};
use crate::{Location, Result};

const SLOTS: Table<2, 2> = Table(0);

/// One place in a queue. Slots of different queues sort by arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot {
    /// When it was added, in microseconds since 1970; below 2^52.
    pub time: u64,
    /// The record that it stands for.
    pub record: Location,
    /// Its number in the queue.
    pub offset: u64,
    /// [`Slot::HINT_BITS`] bits by which a reader can pass over a record without reading it.
    pub hint: u16,
}

impl Slot {
    /// How many bits of a hint are kept.
    pub const HINT_BITS: u32 = 12;
    const HINT_MASK: u64 = (1 << Self::HINT_BITS) - 1;

    fn from_row(offset: u64, [record, packed]: [u64; 2]) -> Self {
        let (time, hint) = (packed >> Self::HINT_BITS, (packed & Self::HINT_MASK) as u16);
        Self { offset, record: Location::from_word(record), time, hint }
    }
}

impl Index {
    /// Adds a slot to `queue`, or replaces the one at its offset.
    pub fn put_slot(&mut self, queue: u64, slot: Slot) -> Result<()> {
        let packed = slot.time << Slot::HINT_BITS | u64::from(slot.hint) & Slot::HINT_MASK;
        self.insert(SLOTS, [queue, slot.offset], [slot.record.to_word(), packed])
    }

    /// The slot at `offset`.
    pub fn slot(&mut self, queue: u64, offset: u64) -> Result<Option<Slot>> {
        Ok(self.get(SLOTS, [queue, offset])?.map(|value| Slot::from_row(offset, value)))
    }

    /// The first slot at `offset` or later.
    pub fn slot_from(&mut self, queue: u64, offset: u64) -> Result<Option<Slot>> {
        let row = self.first_from(SLOTS, [queue, offset])?.filter(|(key, _)| key[0] == queue);
        Ok(row.map(|(key, value)| Slot::from_row(key[1], value)))
    }

    /// Removes the slot at `offset`, leaving a gap.
    pub fn remove_slot(&mut self, queue: u64, offset: u64) -> Result<Option<Slot>> {
        Ok(self.remove(SLOTS, [queue, offset])?.map(|value| Slot::from_row(offset, value)))
    }

    /// The lowest offset, up to `end`, from which on the queue was filled at `time` or later.
    pub fn offset_at(&mut self, queue: u64, time: u64, end: u64) -> Result<u64> {
        let (mut low, mut high) = (0, end);
        while low < high {
            let middle = low + (high - low) / 2;
            match self.slot_from(queue, middle)? {
                Some(slot) if slot.time < time => low = slot.offset + 1,
                _ => high = middle,
            }
        }
        Ok(low.min(end))
    }
}
