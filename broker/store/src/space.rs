//! Frees the segments that no slot points into, and the pages that no table uses.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crate::disk::{Context, Disk};
use crate::log::Segment;
use crate::{Result, Store, Usage};

/// Unneeded pages are worth a checkpoint only if they take more than this, or than half of a segment.
const LEAST_BLOAT: u64 = 1 << 20;
const SLOW_REMOVAL: Duration = Duration::from_millis(5);
const REST_AFTER_SLOW_REMOVAL: Duration = Duration::from_millis(5);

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
    segments: Vec<(Segment, u64)>,
    retired_bytes: Arc<AtomicU64>,
    after_index: u64,
}

impl Removal {
    /// The highest number among its segments.
    pub fn last_segment(&self) -> u32 {
        self.segments.iter().map(|(segment, _)| segment.header.number).max().unwrap_or_default()
    }

    /// Removes them.
    ///
    /// # Panics
    /// If the records that emptied these segments come after `durable_index`.
    pub fn run(self, durable_index: u64) -> Result<()> {
        assert!(self.after_index <= durable_index, "a segment outlives what points into it");
        for (segment, bytes) in self.segments {
            let name = Segment::name(segment.header.number);
            drop(segment);
            let began = Instant::now();
            self.disk.remove_if_there(&name).context("remove", &*self.disk, &name)?;
            self.retired_bytes.fetch_sub(bytes, Relaxed);
            // A sync needs the disk several times. Without a rest, it could wait for another removal each time.
            if began.elapsed() > SLOW_REMOVAL {
                std::thread::sleep(REST_AFTER_SLOW_REMOVAL);
            }
        }
        Ok(())
    }
}

impl Store {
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

    /// About what the live records of a segment would take if they were appended again. It assumes that they
    /// shrink as much as the whole segment has.
    pub fn size_of_live_records(&self, segment: SegmentReport) -> u64 {
        let Usage { bytes, all_bytes, .. } = self.index.usage(segment.number).unwrap_or_default();
        if !self.options.compresses || all_bytes <= segment.bytes {
            return bytes;
        }
        (u128::from(bytes) * u128::from(segment.bytes) / u128::from(all_bytes)) as u64
    }

    /// Has the next record compressed, even if the last ones did not shrink.
    pub fn expect_to_shrink(&mut self) {
        self.log.expect_to_shrink();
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
        (self.index.bytes() - self.index.unneeded_bytes()) / 2 + self.state_bytes
    }

    /// Makes a checkpoint due if it would give back enough pages. Returns whether it would.
    pub fn want_pages_back(&mut self) -> bool {
        let is_worth_it = self.index.unneeded_bytes() > self.least_bloat();
        self.wants_checkpoint |= is_worth_it;
        is_worth_it
    }

    /// Whether that checkpoint has yet to be saved.
    pub fn awaits_pages(&self) -> bool {
        self.wants_checkpoint
    }

    fn least_bloat(&self) -> u64 {
        LEAST_BLOAT.min(self.options.segment_size as u64 / 2).max(64 << 10)
    }

    /// Whether a checkpoint is worth taking for the pages that it gives back.
    pub(crate) fn is_bloated(&self) -> bool {
        let unneeded = self.index.unneeded_bytes();
        let is_in_the_way = unneeded > self.least_bloat() && unneeded > self.room().left;
        // Scattered pages would be kept again, so they must not call for one checkpoint after another.
        let scattered = self.index.scattered_bytes();
        let most = (self.index.bytes() - scattered) / 4 * 3;
        self.wants_checkpoint || is_in_the_way || unneeded - scattered > self.least_bloat().max(most)
    }

    /// Whether a snapshot is wanted, or may be the one that is being saved.
    pub fn awaits_snapshot(&self) -> bool {
        self.wants_snapshot || self.saving.is_some()
    }

    /// Whether a checkpoint is due or being saved.
    pub fn awaits_checkpoint(&self) -> bool {
        self.saving.is_some() || self.checkpoint_is_due()
    }

    /// Stops using a segment. [`Store::take_removal`] then returns its file.
    ///
    /// # Panics
    /// If the snapshot does not cover the segment, or if a slot points into it.
    pub fn retire(&mut self, number: u32) {
        let is_empty = self.index.usage(number).is_none_or(|usage| usage.records == 0);
        assert!(is_empty, "segment {number} is still needed");
        self.retire_unread(number);
    }

    /// The same on a node that reads no record until it has applied the entries that empty the segment.
    ///
    /// # Panics
    /// If the snapshot does not cover the segment.
    pub fn retire_unread(&mut self, number: u32) {
        assert!(number < self.first_uncovered, "no snapshot stands for segment {number}");
        let (bytes, segment) = self.log.retire(number);
        // The file system gets the space back only when the file has been removed.
        if let Some(segment) = segment {
            self.retired_bytes.fetch_add(bytes, Relaxed);
            self.retired.push((segment, bytes));
        }
    }

    /// The size of the segments that are retired, but whose files are not gone yet.
    pub fn retired_bytes(&self) -> u64 {
        self.retired_bytes.load(Relaxed)
    }

    /// Whether [`Store::take_removal`] would give anything.
    pub fn has_removal(&self) -> bool {
        !self.retired.is_empty()
    }

    /// Takes the retired segments. They may be removed once the next batch is durable.
    pub fn take_removal(&mut self) -> Option<Removal> {
        self.has_removal().then(|| Removal {
            disk: Arc::new(self.disk.clone()),
            segments: std::mem::take(&mut self.retired),
            retired_bytes: self.retired_bytes.clone(),
            after_index: self.log.last_index(),
        })
    }

    /// Deletes up to `rows` index rows that nothing needs, such as those of deleted segments. Returns whether
    /// there is more to do.
    pub fn tidy(&mut self, rows: usize) -> Result<bool> {
        // A node of a cluster may lack a segment before it has applied the entries that empty it.
        let is_gone = |number, usage: Usage| usage.records == 0 && !self.log.has_segment(number);
        let gone = self.index.segments().find(|&(number, usage)| is_gone(number, usage));
        let Some((number, _)) = gone else { return self.index.drop_spent_journal(rows) };
        self.index.forget_segment(number, rows).map(|()| true)
    }
}
