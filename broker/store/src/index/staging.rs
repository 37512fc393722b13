//! When thousands of queues grow in turn, their last pages do not fit in the cache, and each new slot would cost
//! the reading and writing of a page. So their slots are *staged* in memory, and a queue's slots are merged into
//! its table together. The [journal](super::journal) does that.

use std::ops::Range;

use foldhash::HashMap;

use super::slot::Slot;

/// That many staged slots take about 20 MiB of memory.
const LONGEST_JOURNAL: usize = 512 << 10;
/// The journal has at most one row for so many bytes of a segment, so that it stays small on a small disk.
const SEGMENT_BYTES_PER_ROW: usize = 256;
/// Beyond this, a queue would seldom get a second slot before it is merged.
const LEAST_ROWS_PER_QUEUE: usize = 5;
/// A merge is one step, so it must be short.
const MOST_SLOTS_OF_QUEUE: usize = 32;
/// What a slot will take in its table.
const BYTES_OF_SLOT: usize = 40;

#[derive(Default)]
pub(super) struct Staging {
    queues: HashMap<u64, Staged>,
    slots: usize,
    /// The numbers of the journal's rows.
    journal: Range<u64>,
    longest_journal: usize,
    /// So many more slots are staged, unless many queues are seen to grow again.
    slots_to_stage: usize,
}

/// The newest slots of one queue.
struct Staged {
    first_row: u64,
    /// Each has its offset, and then the words of its row.
    slots: Vec<[u64; 4]>,
}

fn slot_of([offset, row @ ..]: [u64; 4]) -> Slot {
    Slot::from_row(offset, row)
}

impl Staging {
    /// With a journal that is to begin at the row `first`.
    pub fn from_row(first: u64) -> Self {
        Self { journal: first..first, ..Self::default() }
    }

    pub fn fit_to(&mut self, segment_size: usize) {
        self.longest_journal = LONGEST_JOURNAL.min(segment_size / SEGMENT_BYTES_PER_ROW);
    }

    /// Learns that this many queues have grown lately, which is more than the cache has pages for.
    pub fn note_crowd(&mut self, queues: usize) {
        self.slots_to_stage = 4 * queues;
    }

    /// The first staged slot at `offset` or later.
    #[inline]
    pub fn slot_from(&self, queue: u64, offset: u64) -> Option<Slot> {
        let slots = &self.queues.get(&queue)?.slots;
        slots.iter().find(|slot| slot[0] >= offset).copied().map(slot_of)
    }

    /// Those that have staged slots, in no order.
    pub fn queues(&self) -> impl Iterator<Item = u64> {
        self.queues.keys().copied()
    }

    /// What the staged slots will add to their tables.
    pub fn bytes(&self) -> usize {
        self.slots * BYTES_OF_SLOT
    }

    /// Learns of a new slot, and gives whether it is to be staged.
    #[inline]
    pub fn offer(&mut self, queue: u64) -> bool {
        let Some(left) = self.slots_to_stage.checked_sub(1) else { return false };
        self.slots_to_stage = left;
        match self.queues.get(&queue) {
            Some(staged) => staged.slots.len() < MOST_SLOTS_OF_QUEUE,
            None => self.queues.len() < self.longest_journal / LEAST_ROWS_PER_QUEUE,
        }
    }

    pub fn add(&mut self, queue: u64, row: u64, slot: [u64; 4]) {
        let first = || Staged { first_row: row, slots: Vec::new() };
        self.queues.entry(queue).or_insert_with(first).slots.push(slot);
        self.slots += 1;
    }

    /// Takes the slots of `queue`, oldest first.
    #[inline]
    pub fn take(&mut self, queue: u64) -> Option<impl Iterator<Item = Slot> + use<>> {
        if self.queues.is_empty() {
            return None;
        }
        let Staged { slots, .. } = self.queues.remove(&queue)?;
        self.slots -= slots.len();
        if self.queues.is_empty() {
            self.queues.shrink_to_fit();
        }
        Some(slots.into_iter().map(slot_of))
    }

    /// The row of the journal that has the oldest staged slot of `queue`.
    pub fn first_row_of(&self, queue: u64) -> Option<u64> {
        Some(self.queues.get(&queue)?.first_row)
    }

    /// Gives the number for a new row of the journal.
    pub fn next_row(&mut self) -> u64 {
        self.journal.end += 1;
        self.journal.end - 1
    }

    /// Gives its number, if the journal is too long. Once few queues grow again, it shrinks to nothing.
    #[inline]
    pub fn drop_oldest_row(&mut self) -> Option<u64> {
        let kept = if self.slots_to_stage > 0 { self.longest_journal as u64 } else { 0 };
        if self.journal.end - self.journal.start > kept { self.journal.next() } else { None }
    }

    /// The same, if no slot is staged.
    pub fn drop_spent_row(&mut self) -> Option<u64> {
        if self.queues.is_empty() { self.journal.next() } else { None }
    }
}
