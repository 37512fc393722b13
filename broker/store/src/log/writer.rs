use std::io;
use std::sync::Arc;

use super::batch::{Batch, SealedEntry};
use super::entry::Entry;
use super::format::{FIRST_ENTRY, SegmentHeader};
use super::segment::Segment;
use crate::disk::{BLOCK, Context, Disk, File};
use crate::{Error, Result};

/// The most space that is allocated ahead of the entries, because a sync is quicker over allocated space.
/// The writer also allocates no more than an eighth of the segment, and no more than it has filled.
const ALLOCATE_AHEAD: usize = 8 << 20;

/// The first write to an allocated block makes its sync commit the file system's journal too, which can take
/// longer than the rest. So while entries are small, this much is filled with zeros ahead, for one such commit.
const FILL_AHEAD: usize = 256 << 10;
/// For a larger entry, writing each block twice would cost more than it saves.
const SMALL_ENTRY: usize = 16 << 10;
const SMALL_ENTRIES_BEFORE_FILLING: usize = 8;
/// The system may cache a large write as one piece, and then handle all of it at each small change.
static ZEROS: [u8; BLOCK as usize] = [0; BLOCK as usize];

/// The most that is allocated ahead in a segment of this size.
pub(crate) fn most_allocated_ahead(segment_size: usize) -> usize {
    ALLOCATE_AHEAD.min(segment_size / 8)
}

/// The part of the log that waits for the disk. It appends with `pwrite`, so a full disk causes an error
/// and not a SIGBUS. After one failure it refuses all work, because a failed sync may have dropped pages
/// that a second sync would report as clean.
pub struct Writer {
    disk: Arc<dyn Disk>,
    file: Arc<dyn File>,
    segment: SegmentHeader,
    end: usize,
    allocated: usize,
    /// Up to here, each block has been written.
    filled: usize,
    small_entries_in_a_row: usize,
    written_index: u64,
    durable_index: u64,
    new_segments: Vec<Segment>,
    failed: bool,
}

/// What the [`Writer`] has done, for [`Store::advance`](crate::Store::advance).
pub struct Progress {
    /// The last entry that the operating system has. It survives the process.
    pub written_index: u64,
    /// The last entry that the disk has. It survives a power cut.
    pub durable_index: u64,
    pub(super) new_segments: Vec<Segment>,
}

impl Writer {
    pub(super) fn new(
        disk: Arc<dyn Disk>,
        file: Arc<dyn File>,
        segment: SegmentHeader,
        end: usize,
        index: u64,
    ) -> Self {
        let new_segments = Vec::new();
        Self {
            disk,
            file,
            segment,
            end,
            allocated: end,
            filled: end,
            small_entries_in_a_row: 0,
            written_index: index,
            durable_index: index,
            new_segments,
            failed: false,
        }
    }

    /// The writer of a log that has no file yet, and begins with `segment`.
    pub(crate) fn in_new_segment(disk: Arc<dyn Disk>, segment: SegmentHeader) -> Result<Self> {
        let (_, file) = Segment::create(&*disk, segment)?;
        Ok(Self::new(disk, file, segment, FIRST_ENTRY, segment.first_index - 1))
    }

    /// The segment and the position at which the last entry ends.
    pub(crate) fn end(&self) -> (u32, usize) {
        (self.segment.number, self.end)
    }

    /// Like [`Writer::write`], for entries that any node may have made.
    pub(crate) fn write_copies(&mut self, entries: &[Entry]) -> Result<()> {
        self.unless_failed(|writer| {
            entries
                .iter()
                .try_for_each(|entry| writer.write_entry(&entry.with_durable_mark(writer.durable_index)))
        })
    }

    /// Hands a batch to the operating system. Batches must come in the order they were taken.
    pub fn write(&mut self, batch: Batch) -> Result<()> {
        self.unless_failed(|writer| batch.0.iter().try_for_each(|entry| writer.write_entry(entry)))
    }

    /// Makes all that was written durable.
    pub fn sync(&mut self) -> Result<()> {
        self.unless_failed(Self::sync_segment)
    }

    /// The last entry that the disk has.
    pub fn durable_index(&self) -> u64 {
        self.durable_index
    }

    /// Whether all that was written is durable.
    pub fn is_synced(&self) -> bool {
        self.durable_index == self.written_index
    }

    /// Reports how far the log has come. Each report must reach the store.
    pub fn progress(&mut self) -> Progress {
        Progress {
            written_index: self.written_index,
            durable_index: self.durable_index,
            new_segments: std::mem::take(&mut self.new_segments),
        }
    }

    fn unless_failed(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if self.failed {
            return Err(Error::Stopped);
        }
        work(self).inspect_err(|_| self.failed = true)
    }

    fn write_entry(&mut self, entry: &SealedEntry) -> Result<()> {
        assert_eq!(entry.index, self.written_index + 1, "entries are written in order");
        if entry.segment.number != self.segment.number {
            // For recovery, the existence of a segment proves that the earlier segments are complete.
            self.sync_segment()?;
            _ = self.file.discard(
                self.end.next_multiple_of(4096) as u64..self.segment.size.next_multiple_of(4096) as u64,
            );
            let (segment, file) = Segment::create(&*self.disk, entry.segment)?;
            self.new_segments.push(segment);
            self.file = file;
            self.segment = entry.segment;
            self.allocated = 0;
            self.filled = 0;
        }
        self.end = entry.position + entry.bytes.len();
        if self.end > self.allocated {
            let ahead = most_allocated_ahead(self.segment.size).min(self.end);
            self.allocated = self.segment.size.min(self.end + ahead);
            // If this allocation fails for lack of space, the entry itself may still fit, but zeros are not to.
            if self.file.allocate(entry.position as u64..self.allocated as u64).is_err() {
                self.filled = self.allocated;
            }
        }
        let written = self.file.write_at(&entry.bytes, entry.position as u64);
        let written = written.and_then(|()| self.fill_ahead(entry.bytes.len()));
        written.context("write", &*self.disk, &Segment::name(self.segment.number))?;
        self.written_index = entry.index;
        Ok(())
    }

    fn fill_ahead(&mut self, last_entry_size: usize) -> io::Result<()> {
        self.small_entries_in_a_row =
            if last_entry_size <= SMALL_ENTRY { self.small_entries_in_a_row + 1 } else { 0 };
        if self.end <= self.filled || self.small_entries_in_a_row < SMALL_ENTRIES_BEFORE_FILLING {
            return Ok(());
        }
        let first_block = self.end.div_ceil(ZEROS.len());
        let end_block = self.allocated.min(self.end + FILL_AHEAD) / ZEROS.len();
        self.filled = first_block.max(end_block) * ZEROS.len();
        (first_block..end_block).try_for_each(|block| self.file.write_at(&ZEROS, block as u64 * BLOCK))
    }

    fn sync_segment(&mut self) -> Result<()> {
        if !self.is_synced() {
            self.file.sync().context("sync", &*self.disk, &Segment::name(self.segment.number))?;
            self.durable_index = self.written_index;
        }
        Ok(())
    }
}
