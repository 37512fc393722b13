//! Measures the space that the store takes, and the space that it has left.

use crate::disk::{BLOCK, Capacity, Context, Disk};
use crate::log::{Entry, Extent, most_allocated_ahead};
use crate::{Result, Store};

/// The most bytes that can wait for the writer. There must be space for them even if the disk fills.
pub const MAX_UNWRITTEN: usize = 32 << 20;
/// The spare space of a store whose log is still small, unless two segments are less.
const LEAST_SPARE: u64 = 4 << 20;
/// How much of the index consumers may change, and so copy, between two checkpoints.
const PAGES_REWRITTEN: u64 = 64 << 20;
/// Each file takes whole blocks. This many files may be shorter than a segment.
const SHORT_FILES: u64 = 16;
/// An index slot, and a row for a key.
const ROWS_OF_RECORD: usize = 56;

/// What keeps a store from growing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limit {
    /// The free space of its file system.
    FileSystem,
    /// [`Options::max_bytes`](crate::Options::max_bytes).
    MaxBytes,
    /// [`Store::share_limit`].
    OtherNodes,
}

/// The space that the store takes and has, in bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Room {
    /// The space that the log, the snapshot and the index use. It includes the copies of pages that
    /// the next checkpoint gives back.
    pub used: u64,
    /// The space that is reserved so that the store can clean up.
    pub reserve: u64,
    /// The part of the reserve that the store's caller may use for work that cannot be refused.
    pub spare: u64,
    /// The part of the reserve that only checkpoints and snapshots may use.
    pub for_saving: u64,
    /// How much may still be appended without using the reserve.
    pub left: u64,
    /// How much of the reserve is in use. It is zero unless `left` is.
    pub overdrawn: u64,
    /// The most that it could take with its reserve, if no other node had less.
    pub capacity: u64,
    /// What limits `left`.
    pub limit: Limit,
}

impl Room {
    /// How much may still be appended by a caller that may use `bytes` of the reserve.
    pub fn left_with(self, bytes: u64) -> u64 {
        (self.left + bytes).saturating_sub(self.overdrawn)
    }
}

impl Entry {
    /// What its index rows need beyond the reserve. That goes by the size of the log, so it is too small for
    /// records that have shrunk.
    pub fn room_for_rows(&self) -> u64 {
        let Extent { records, plain_bytes } = self.extent();
        plain_bytes.saturating_sub(self.size()).min(records * ROWS_OF_RECORD) as u64
    }
}

impl Store {
    /// The space as of the last [`Store::measure`], minus what has been appended since.
    pub fn room(&self) -> Room {
        let log = self.log.bytes();
        let tables = self.index.bytes() + self.state_bytes;
        let used = log + self.retired_bytes() + tables + self.snapshot_bytes;

        let segment = self.options.segment_size as u64;
        let for_relocating = segment.min(log);
        let spare =
            segment.min(log - for_relocating) + tables.min(PAGES_REWRITTEN) + LEAST_SPARE.min(2 * segment);
        // The first snapshot stays, and each later one is written before the old one is deleted.
        let snapshot = self.room_for_snapshot();
        let for_saving = snapshot + snapshot.saturating_sub(self.snapshot_bytes);
        let reserve = for_relocating + spare + for_saving;

        let on_disk = if self.disk.was_drawn_on() { self.capacity.certain } else { self.capacity.expected };
        let capacity = self.options.max_bytes.unwrap_or(u64::MAX).min(on_disk);
        let (most, limit) = if self.shared_limit < capacity {
            (self.shared_limit, Limit::OtherNodes)
        } else if self.options.max_bytes == Some(capacity) {
            (capacity, Limit::MaxBytes)
        } else {
            (capacity, Limit::FileSystem)
        };
        let left = most.saturating_sub(used + reserve);
        let overdrawn = (used + reserve).saturating_sub(most);
        Room { used, reserve, spare, for_saving, left, overdrawn, capacity, limit }
    }

    /// Leaves no more room than a store with the [capacity](Room::capacity) `bytes` would have.
    pub fn share_limit(&mut self, bytes: u64) {
        self.shared_limit = bytes;
    }

    /// Most rows shrink to a third in a snapshot, but keys and runs of slots only to two thirds.
    fn room_for_snapshot(&self) -> u64 {
        let rows = self.index.bytes() - self.index.unneeded_bytes();
        rows * 2 / 3 + self.state_bytes
    }

    /// Whether a write has found the file system full, so that [`Store::measure`] is worth a call at once.
    pub fn was_found_full(&self) -> bool {
        self.disk.was_drawn_on()
    }

    /// Asks the file system how much is free, and adjusts the reserve.
    pub fn measure(&mut self) -> Result<()> {
        let Room { used, reserve, for_saving, .. } = self.room();
        let index_taken = self.index.taken_bytes(&self.disk)?;
        // Pages that are only in the cache count as used, and their space must be held too.
        let only_cached = self.index.bytes().saturating_sub(index_taken);
        // Other threads may write at this moment, but only what is counted here.
        let allowed = self.options.max_bytes.map_or(u64::MAX, |most| {
            let ahead = most_allocated_ahead(self.options.segment_size) as u64;
            let drafts = if self.saving.is_some() { for_saving } else { 0 };
            let files = self.log.bytes() / self.options.segment_size as u64 + SHORT_FILES;
            let unused = files * BLOCK + index_taken.saturating_sub(self.index.bytes());
            most.saturating_sub(used + ahead + drafts + unused)
        });
        let held =
            self.disk.resize(reserve + only_cached, allowed).context("set space aside in", &self.disk, "")?;
        // Space that is taken after this and before the next question counts as gone, and never twice as free.
        let unwritten = self.log.unwritten_bytes() as u64 + only_cached;
        let free = self.disk.space().context("measure", &self.disk, "")?.free;
        let certain = used - unwritten + held;
        self.capacity = Capacity { expected: certain + free, certain };
        Ok(())
    }
}
