//! An index slot, and the words of its own row.

use crate::Location;

/// It is set in the last word of the row of a listed record.
pub(super) const IS_LISTED: u64 = 1 << 63;

/// The address of a slot: a queue, and an offset in it.
pub type SlotKey = [u64; 2];

/// The index's row for one offset of a queue. Slots of different queues sort in the order of arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot {
    /// When it was added, in microseconds since 1970. This must be below 2^52.
    pub time: u64,
    /// The record that it points to.
    pub record: Location,
    /// Its number in the queue.
    pub offset: u64,
    /// [`Slot::HINT_BITS`] bits that let a reader skip a record without reading it.
    pub hint: u16,
    /// The size of the record with a frame, before compression.
    pub size: u32,
    /// The part of that size which the store's caller counts. This must be below 2^29.
    pub weight: u32,
    /// Two bits of the caller's own.
    pub flags: u8,
}

impl Slot {
    /// How many bits of a hint are kept.
    pub const HINT_BITS: u32 = 12;
    const WEIGHT_BITS: u32 = 29;
    const HINT_MASK: u64 = (1 << Self::HINT_BITS) - 1;

    pub(super) fn from_row(offset: u64, [record, packed, sizes]: [u64; 3]) -> Self {
        let time = packed >> Self::HINT_BITS;
        let hint = (packed & Self::HINT_MASK) as u16;
        let size = sizes as u32;
        let weight = (sizes >> 32) as u32 & ((1 << Self::WEIGHT_BITS) - 1);
        let flags = ((sizes & !IS_LISTED) >> (32 + Self::WEIGHT_BITS)) as u8;
        Self { offset, record: Location::from_word(record), time, hint, size, weight, flags }
    }

    pub(super) fn row(self) -> [u64; 3] {
        let packed = self.time << Self::HINT_BITS | u64::from(self.hint) & Self::HINT_MASK;
        let weight_and_flags = u64::from(self.flags) << Self::WEIGHT_BITS | u64::from(self.weight);
        [self.record.to_word(), packed, weight_and_flags << 32 | u64::from(self.size)]
    }
}
