//! What is known of the log without asking the disk.

use std::collections::VecDeque;

use bytes::Bytes;

use super::outline::{Membership, Outline};
use crate::Result;
use crate::disk::Disk;
use crate::log::{Entry, EntryId, FIRST_ENTRY, FORMAT_VERSION, SegmentHeader, damage};

/// So much of what has been written stays in memory, for the peers and the store that follow closely.
const RECENT_BYTES: usize = 16 << 20;
/// What an entry takes in memory, beside its bytes.
const ENTRY_OVERHEAD: usize = 256;

/// Where the last entry ends, in the last segment.
#[derive(Clone, Copy)]
pub(super) struct End {
    pub position: usize,
    pub index: u64,
}

pub(super) struct Contents {
    pub outline: Outline,
    is_outline_saved: bool,
    /// In order. The last may have no file yet.
    pub segments: Vec<SegmentHeader>,
    end: Option<End>,
    pub durable_index: u64,
    /// The last entries: all that are not on the disk, and some that are.
    recent: VecDeque<Entry>,
    recent_bytes: usize,
}

impl Contents {
    pub fn new(outline: Outline, segments: Vec<SegmentHeader>, end: Option<End>) -> Self {
        let durable_index = end.map_or(0, |end| end.index);
        let recent = VecDeque::new();
        Self { outline, is_outline_saved: true, segments, end, durable_index, recent, recent_bytes: 0 }
    }

    fn last_index(&self) -> u64 {
        self.end.map_or(0, |end| end.index)
    }

    pub fn last(&self) -> Option<EntryId> {
        self.id_of(self.last_index().max(self.outline.purged_index()))
    }

    /// The last entry and the position after it, if that is the entry `index`.
    pub fn end_if_at(&self, index: u64) -> Option<(EntryId, usize)> {
        let end = self.end.filter(|end| end.index == index)?;
        Some((self.id_of(index)?, end.position))
    }

    pub fn id_of(&self, index: u64) -> Option<EntryId> {
        if index <= self.outline.purged_index() || index > self.last_index() {
            return self.outline.purged.filter(|purged| purged.index == index);
        }
        self.outline.term_of(index).map(|term| EntryId { term, index })
    }

    pub fn outline_of(&self, first: u64, last: u64) -> Vec<(EntryId, Option<Bytes>)> {
        let indexes = first.max(self.outline.purged_index() + 1)..=last.min(self.last_index());
        let with_membership = |id: EntryId| {
            let membership = self.outline.membership_at(id.index).filter(|membership| membership.since == id);
            (id, membership.map(|membership| membership.bytes.clone()))
        };
        indexes.filter_map(|index| self.id_of(index)).map(with_membership).collect()
    }

    pub fn segment_of(&self, index: u64) -> Option<SegmentHeader> {
        let begun = self.segments.partition_point(|segment| segment.first_index <= index);
        self.segments[..begun].last().copied()
    }

    pub fn end_of_segment(&self, number: u32) -> Option<u64> {
        let next = self.segments.get(self.segments.partition_point(|segment| segment.number <= number))?;
        Some(next.first_index - 1)
    }

    /// The entries in memory from `index` on. There are none if that one is not in memory.
    pub fn recent_from(&self, index: u64) -> impl Iterator<Item = &Entry> {
        let skipped = self.recent.front().and_then(|first| index.checked_sub(first.id().index));
        let all = self.recent.len();
        self.recent.range(skipped.map_or(all, |skipped| all.min(skipped as usize))..)
    }

    fn unwritten(&self) -> impl Iterator<Item = &Entry> {
        self.recent.range(self.recent.partition_point(|entry| entry.id().index <= self.durable_index)..)
    }

    pub fn unwritten_bytes(&self) -> usize {
        self.unwritten().map(Entry::size).sum()
    }

    pub fn place(&self, id: EntryId, membership: Option<&[u8]>, segment_size: usize) -> Entry {
        let size = Entry::size_without_records(membership);
        let last = self.segments.last().copied();
        if let Some((segment, end)) = last.zip(self.end)
            && end.position + size <= segment.size
        {
            return Entry::without_records(segment, end.position, id, membership);
        }
        let segment = SegmentHeader {
            format: FORMAT_VERSION,
            number: last.map_or(1, |last| last.number + 1),
            store_id: last.map_or(self.outline.identity.cluster, |last| last.store_id),
            first_index: id.index,
            size: SegmentHeader::size_for(size, segment_size),
        };
        Entry::without_records(segment, FIRST_ENTRY, id, membership)
    }

    fn fits(&self, entry: &Entry) -> bool {
        let begins_segment = entry.position == FIRST_ENTRY && entry.segment.first_index == entry.id().index;
        let Some((segment, end)) = self.segments.last().zip(self.end) else { return begins_segment };
        let is_at_end = entry.segment == *segment && entry.position == end.position;
        let is_in_next_segment =
            entry.segment.number == segment.number + 1 && entry.segment.store_id == segment.store_id;
        entry.id().index == end.index + 1 && (is_at_end || begins_segment && is_in_next_segment)
    }

    pub fn append(&mut self, entry: Entry, disk: &dyn Disk) -> Result<()> {
        let id = entry.id();
        if !self.fits(&entry) {
            let problem = format!("entry {} does not fit the end of the log", id.index);
            return Err(damage(disk, entry.segment.number, entry.position, problem));
        }
        if self.outline.terms.last().is_none_or(|first| first.term != id.term) {
            self.outline.terms.push(id);
            self.is_outline_saved = false;
        }
        if let Some(bytes) = entry.membership() {
            self.outline.memberships.push(Membership { since: id, bytes });
            self.is_outline_saved = false;
        }
        if entry.position == FIRST_ENTRY {
            self.segments.push(entry.segment);
        }
        self.end = Some(End { position: entry.end(), index: id.index });
        self.recent_bytes += entry.size() + ENTRY_OVERHEAD;
        self.recent.push_back(entry);
        Ok(())
    }

    /// What has to be written: the outline if an entry has changed it, and the entries.
    pub fn take_unsaved(&mut self) -> (Option<Outline>, Vec<Entry>) {
        let was_saved = std::mem::replace(&mut self.is_outline_saved, true);
        ((!was_saved).then(|| self.outline.clone()), self.unwritten().cloned().collect())
    }

    pub fn note_durable(&mut self, index: u64) {
        self.durable_index = index;
        while self.recent_bytes > RECENT_BYTES
            && let Some(entry) = self.recent.pop_front_if(|entry| entry.id().index <= index)
        {
            self.recent_bytes -= entry.size() + ENTRY_OVERHEAD;
        }
    }
}
