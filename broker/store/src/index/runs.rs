//! A *run* is one row for up to 16 index slots. Their messages arrived together, at consecutive offsets of
//! one queue, and their records follow each other in one pack.

use super::slot::Slot;
use crate::Location;

const LONGEST: usize = 16;
/// Each slot has a *lane* of 16 bits: its weight, and how much its overhead differs from that of the first.
/// The overhead is the size less the weight.
const WEIGHT_BITS: u32 = 12;
const SAME_OVERHEAD: u32 = 8;
/// The lane of a slot that has been removed.
const REMOVED: u16 = 0;

#[derive(Clone, Copy)]
pub(super) struct Run {
    pub queue: u64,
    /// It stays here after it has been removed, as the other slots are told by how they differ from it.
    first: Slot,
    length: usize,
    lanes: [u16; LONGEST],
}

impl Run {
    pub fn of(queue: u64, first: Slot) -> Self {
        let mut run = Self { queue, first, length: 1, lanes: [REMOVED; LONGEST] };
        run.lanes[0] = run.lane_of(first).unwrap_or(REMOVED);
        run
    }

    /// Its only slot, which needs no run.
    pub fn lone_slot(&self) -> Option<Slot> {
        (self.length == 1).then_some(self.first)
    }

    fn overhead(&self) -> u32 {
        self.first.size - self.first.weight
    }

    fn lane_of(&self, slot: Slot) -> Option<u16> {
        let difference = (slot.size + SAME_OVERHEAD).checked_sub(slot.weight + self.overhead())?;
        let fits = slot.weight < 1 << WEIGHT_BITS && (1..2 * SAME_OVERHEAD).contains(&difference);
        fits.then_some((difference << WEIGHT_BITS | slot.weight) as u16)
    }

    /// Adds a slot if it can, and gives whether it could.
    pub fn extend(&mut self, queue: u64, slot: Slot) -> bool {
        let Slot { time, hint, flags, record, offset, .. } = self.first;
        let follows = (queue, slot.offset, slot.record)
            == (self.queue, offset + self.length as u64, record.after(self.length))
            && (slot.time, slot.hint, slot.flags) == (time, hint, flags)
            && self.lanes[0] != REMOVED
            && self.length < LONGEST;
        let Some(lane) = follows.then(|| self.lane_of(slot)).flatten() else { return false };
        self.lanes[self.length] = lane;
        self.length += 1;
        true
    }

    /// Its first slot at `offset` or later.
    #[inline]
    pub fn slot_from(&self, offset: u64) -> Option<Slot> {
        if let Some(lone) = self.lone_slot() {
            return (lone.offset >= offset).then_some(lone);
        }
        let skipped = offset.saturating_sub(self.first.offset).min(LONGEST as u64) as usize;
        let nth = (skipped..self.length).find(|&nth| self.lanes[nth] != REMOVED)?;
        let lane = u32::from(self.lanes[nth]);
        let weight = lane % (1 << WEIGHT_BITS);
        Some(Slot {
            offset: self.first.offset + nth as u64,
            record: self.first.record.after(nth),
            size: weight + self.overhead() + (lane >> WEIGHT_BITS) - SAME_OVERHEAD,
            weight,
            ..self.first
        })
    }

    pub fn remove(&mut self, slot: Slot) {
        self.lanes[(slot.offset - self.first.offset) as usize] = REMOVED;
    }

    pub fn is_empty(&self) -> bool {
        self.lanes == [REMOVED; LONGEST]
    }

    pub fn key(&self) -> [u64; 2] {
        [self.queue, self.first.offset + self.length as u64 - 1]
    }

    pub fn row(&self) -> [u64; 7] {
        let Slot { record, time, hint, flags, .. } = self.first;
        let shape = u64::from(self.overhead()) << 16 | u64::from(flags) << 8 | self.length as u64;
        let mut row = [record.to_word(), time << Slot::HINT_BITS | u64::from(hint), shape, 0, 0, 0, 0];
        for (nth, &lane) in self.lanes.iter().enumerate() {
            row[3 + nth / 4] |= u64::from(lane) << (nth % 4 * 16);
        }
        row
    }

    #[inline]
    pub fn from_row([queue, last]: [u64; 2], [record, time_and_hint, shape, lanes @ ..]: [u64; 7]) -> Self {
        let length = usize::from(shape as u8);
        let first = Slot {
            offset: last + 1 - length as u64,
            record: Location::from_word(record),
            time: time_and_hint >> Slot::HINT_BITS,
            hint: (time_and_hint % (1 << Slot::HINT_BITS)) as u16,
            flags: (shape >> 8) as u8,
            size: (shape >> 16) as u32,
            weight: 0,
        };
        let lanes = std::array::from_fn(|nth| (lanes[nth / 4] >> (nth % 4 * 16)) as u16);
        Self { queue, first, length, lanes }
    }
}
