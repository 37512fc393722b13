//! Measures the store's space, and frees the segments that no slot points into.

use std::sync::Arc;

use crate::disk::{Context, Disk};
use crate::log::Segment;
use crate::{Result, Store};

/// The most bytes that can wait for the writer. There must be space for them even if the disk fills.
pub const MAX_UNWRITTEN: usize = 32 << 20;
/// The space that is reserved for acks and checkpoints, even if the log is small.
const LEAST_RESERVE: u64 = 4 << 20;
/// Unneeded pages are worth a checkpoint only if they take more than this.
const LEAST_BLOAT: u64 = 1 << 20;
/// How much of the index consumers may change, and so copy, between two checkpoints.
const PAGES_REWRITTEN: u64 = 64 << 20;

/// The space that the store takes and has, in bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Room {
    /// The space that the log, the snapshot and the index use.
    pub used: u64,
    /// The space that is reserved so that the store can clean up.
    pub reserve: u64,
    /// How much may still be appended without using the reserve.
    pub left: u64,
    /// Whether `left` is limited by `max_bytes`, and not by the file system.
    pub is_capped: bool,
}

/// What the store's caller can know about a segment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SegmentReport {
    /// Its number.
    pub number: u32,
    /// The bytes written to it.
    pub bytes: u64,
    /// Whether records are still appended to it.
    pub is_head: bool,
    /// Whether the snapshot covers it, so that it may be deleted.
    pub is_covered: bool,
}

/// Files that the store no longer uses. Any thread may remove them.
pub struct Removal {
    disk: Arc<dyn Disk>,
    /// The space is freed only when these are unmapped, and that takes as long as removing the files.
    segments: Vec<Segment>,
    after_index: u64,
}

impl Removal {
    /// Removes them.
    ///
    /// # Panics
    /// If the records that emptied these segments come after `durable_index`.
    pub fn run(self, durable_index: u64) -> Result<()> {
        assert!(self.after_index <= durable_index, "a segment outlives what points into it");
        for name in self.segments.into_iter().map(|segment| Segment::name(segment.header.number)) {
            self.disk.remove_if_there(&name).context("remove", &*self.disk, &name)?;
        }
        Ok(())
    }
}

impl Store {
    /// The space as of the last [`Store::measure`], minus what has been appended since.
    pub fn room(&self) -> Room {
        let log = self.log.bytes();
        let tables = self.index.bytes() + self.state_bytes;
        let used = log + tables + self.snapshot_bytes;
        // The reserve covers one segment of relocated records, and the data that waits for the writer. It
        // also covers the next checkpoint and snapshot, which are written before the old ones are deleted.
        let segment = self.options.segment_size as u64;
        let reserve = (segment + segment.min(MAX_UNWRITTEN as u64)).min(log)
            + tables.min(PAGES_REWRITTEN)
            + self.snapshot_cost();
        let reserve = reserve + LEAST_RESERVE.min(2 * segment);
        let capacity = if self.disk.was_drawn_on() { 0 } else { self.capacity };
        let is_capped = self.options.max_bytes.is_some_and(|most| most <= capacity);
        let most = self.options.max_bytes.unwrap_or(u64::MAX).min(capacity);
        Room { used, reserve, left: most.saturating_sub(used + reserve), is_capped }
    }

    /// Asks the file system how much is free, and adjusts the reserve.
    pub fn measure(&mut self) -> Result<()> {
        let Room { used, reserve, .. } = self.room();
        let allowed = self.options.max_bytes.map_or(u64::MAX, |most| most.saturating_sub(used));
        let measured =
            self.disk.resize(reserve.min(allowed)).and_then(|held| Ok(held + self.disk.space()?.free));
        let written = used - self.log.unwritten_bytes() as u64;
        self.capacity = written + measured.context("set space aside in", &self.disk, "")?;
        Ok(())
    }

    /// The size of new segments. On a small disk, it is less than the configured size.
    pub fn segment_size(&self) -> usize {
        self.options.segment_size
    }

    /// The first segment whose number is `number` or higher.
    pub fn segment_from(&self, number: u32) -> Option<SegmentReport> {
        let (number, bytes) = self.log.segment_from(number)?;
        let is_head = number == self.log.head_number();
        let is_covered = number < self.first_uncovered;
        Some(SegmentReport { number, bytes, is_head, is_covered })
    }

    /// Ends the current segment, so that it can be deleted.
    pub fn roll(&mut self) {
        self.log.roll();
    }

    /// Makes a checkpoint due, and has it write a snapshot too.
    pub fn want_snapshot(&mut self) {
        self.wants_snapshot = true;
    }

    /// About how many bytes writing a snapshot takes.
    pub fn snapshot_cost(&self) -> u64 {
        (self.index.bytes() - self.index.unneeded_bytes()) / 3 + self.state_bytes
    }

    /// The size of the snapshot that the next one replaces.
    pub fn snapshot_bytes(&self) -> u64 {
        self.snapshot_bytes
    }

    /// Whether a checkpoint is worth taking for the pages that it gives back.
    pub(crate) fn is_bloated(&self) -> bool {
        let unneeded = self.index.unneeded_bytes();
        unneeded > LEAST_BLOAT && unneeded > self.room().left.min(self.index.bytes() / 4 * 3)
    }

    /// Whether a checkpoint or snapshot is wanted or being saved.
    pub fn awaits_checkpoint(&self) -> bool {
        self.wants_snapshot || self.saving.is_some()
    }

    /// Stops using a segment, and returns its size. [`Store::take_removal`] then returns its file.
    ///
    /// # Panics
    /// If the snapshot does not cover the segment, or if a slot points into it.
    pub fn retire(&mut self, number: u32) -> u64 {
        let is_empty = self.index.usage(number).is_none_or(|usage| usage.records == 0);
        assert!(is_empty && number < self.first_uncovered, "segment {number} is still needed");
        let (bytes, segment) = self.log.retire(number);
        // The file system gets the space back only when the file has been removed.
        self.capacity = self.capacity.saturating_sub(bytes);
        self.retired.extend(segment);
        bytes
    }

    /// Whether [`Store::take_removal`] would give anything.
    pub fn has_removal(&self) -> bool {
        !self.retired.is_empty()
    }

    /// Takes the retired segments. They may be removed once the next batch is durable.
    pub fn take_removal(&mut self) -> Option<Removal> {
        let disk = Arc::new(self.disk.clone());
        let after_index = self.log.last_index();
        self.has_removal().then(|| Removal { disk, segments: std::mem::take(&mut self.retired), after_index })
    }

    /// Deletes up to `rows` index rows that belong to deleted segments. Returns whether there is more to
    /// do.
    pub fn tidy(&mut self, rows: usize) -> Result<bool> {
        let gone = self.index.segments().find(|&(number, _)| !self.log.has_segment(number));
        let Some((number, _)) = gone else { return Ok(false) };
        self.index.forget_segment(number, rows).map(|()| true)
    }
}
