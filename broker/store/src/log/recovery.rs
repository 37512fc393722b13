//! Finds the end of the log. The steps are the same after a clean stop and after a crash.
//!
//! The walk stops at the first position that does not hold the next entry. This table says what that means:
//!
//! | Evidence that the entry was once on disk         | Verdict                              |
//! |--------------------------------------------------|--------------------------------------|
//! | the checkpoint covers it                         | damage: refuse, and change nothing   |
//! | the next segment starts after it                 | damage                               |
//! | a later entry has a durable index at or above it | damage                               |
//! | none                                             | the end, or a torn tail: zero it     |
//!
//! An intact later entry proves nothing by itself, because unsynced sectors reach the disk in any order.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;

use super::format::{ENTRY_ALIGNMENT, EntryHeader, FIRST_ENTRY, FORMAT_VERSION, SegmentHeader};
use super::records::Records;
use super::segment::{Segment, damage};
use super::{Location, Log, Writer};
use crate::disk::{Context, Disk, File};
use crate::{Error, Result};

/// The files of a log, opened but not yet read.
pub(crate) struct Segments {
    disk: Arc<dyn Disk>,
    all: BTreeMap<u32, Segment>,
    last_file: Arc<dyn File>,
}

/// The entry after which a replay begins, and its segment.
#[derive(Clone, Copy)]
pub(crate) struct Start {
    pub segment: u32,
    pub applied_index: u64,
}

impl Start {
    pub const FIRST: Self = Self { segment: 1, applied_index: 0 };
}

pub(crate) struct RecoveredLog {
    pub log: Log,
    pub writer: Writer,
    pub replay: Replay,
    pub torn_bytes: usize,
}

/// The end of the unbroken run of entries in a segment.
struct End {
    position: usize,
    next_index: u64,
    /// The position and index of each entry that neither a later entry nor the checkpoint proves durable.
    unproven: VecDeque<(usize, u64)>,
}

impl Segments {
    /// Opens every segment. Returns `None` if there is no log.
    pub fn open(disk: &Arc<dyn Disk>) -> Result<Option<Self>> {
        let mut all = BTreeMap::<u32, Segment>::new();
        let mut last_file = None;
        for number in Segment::numbers(&**disk)? {
            let (segment, file) = Segment::open(&**disk, number)?;
            if all.values().next().is_some_and(|first| first.header.store_id != segment.header.store_id) {
                return Err(damage(&**disk, number, 0, "the file belongs to another data directory"));
            }
            all.insert(number, segment);
            last_file = Some(file);
        }
        Ok(last_file.map(|last_file| Self { disk: disk.clone(), all, last_file }))
    }

    pub fn create(disk: &Arc<dyn Disk>, store_id: u64, size: usize) -> Result<Self> {
        let header = SegmentHeader { format: FORMAT_VERSION, number: 1, store_id, first_index: 1, size };
        let (segment, last_file) = Segment::create(&**disk, header)?;
        Ok(Self { disk: disk.clone(), all: [(1, segment)].into(), last_file })
    }

    pub fn missing(disk: &dyn Disk) -> Error {
        damage(disk, 1, 0, "the file is missing, though a checkpoint or snapshot shows that there was a log")
    }

    fn head(&self) -> &Segment {
        self.all.values().next_back().expect("a log has a segment")
    }

    pub fn store_id(&self) -> u64 {
        self.head().header.store_id
    }

    /// The first missing segment between `from` and the head.
    pub fn first_missing(&self, from: u32) -> Option<u32> {
        (from..=self.head().header.number.max(from)).find(|number| !self.all.contains_key(number))
    }

    fn require_all_from(&self, start: Start) -> Result<()> {
        let Some(number) = self.first_missing(start.segment) else { return Ok(()) };
        let advice = if start.applied_index == 0 { ", and no snapshot stands for it" } else { "" };
        Err(damage(&*self.disk, number, 0, format!("the file is missing{advice}")))
    }

    pub fn headers(&self) -> Vec<SegmentHeader> {
        self.all.values().map(|segment| segment.header).collect()
    }

    /// Checks only the last segment, and gives the writer that goes on there.
    pub fn recover_head(self, proven: u64) -> Result<Writer> {
        let SegmentHeader { number, size, .. } = self.head().header;
        Ok(self.recover(Start { segment: number, applied_index: 0 }, proven, size)?.writer)
    }

    /// A log that ends at `start`, and is told of each later entry.
    pub fn stop_at(mut self, start: Start, segment_size: usize) -> Result<Log> {
        self.require_all_from(start)?;
        self.all.split_off(&(start.segment + 1));
        // This is exact only if the segment is closed. Otherwise its owner corrects it, or the next entry does.
        let position = self.head().data_end;
        Ok(Log::new(self.disk, self.all, segment_size, position, start.applied_index))
    }

    /// Checks the log from the segment of `start` on, and prepares to replay what follows that
    /// entry. Entries up to `proven` are known to have been on disk.
    pub fn recover(self, start: Start, proven: u64, segment_size: usize) -> Result<RecoveredLog> {
        self.require_all_from(start)?;
        let mut spans = VecDeque::new();
        let mut end = End { position: FIRST_ENTRY, next_index: 1, unproven: VecDeque::new() };
        for (number, segment) in self.all.range(start.segment..) {
            let replay_from;
            (replay_from, end) = self.walk(segment, start.applied_index)?;
            if self.all.get(&(number + 1)).is_some_and(|next| next.header.first_index != end.next_index) {
                return Err(self.lost_entry(segment, &end));
            }
            spans.push_back(Span { segment: segment.clone(), position: replay_from, end: end.position });
        }
        if end.next_index <= proven {
            return Err(self.lost_entry(self.head(), &end));
        }
        let torn_bytes = self.cut_tail(self.head(), &end)?;
        let resumed = Some((end.position, end.next_index - 1));
        let (log, writer) = Log::resume(self.disk, self.all, self.last_file, segment_size, resumed);
        let replay = Replay { spans, records: None };
        Ok(RecoveredLog { log, writer, replay, torn_bytes })
    }

    /// Returns the position of the first entry after `applied`, and the end of the intact entries.
    fn walk(&self, segment: &Segment, applied: u64) -> Result<(usize, End)> {
        let mut end =
            End { position: FIRST_ENTRY, next_index: segment.header.first_index, unproven: VecDeque::new() };
        let mut replay_from = FIRST_ENTRY;
        while let Some((header, payload)) = segment.entry_at(end.position) {
            if !header.is_known() {
                let path = self.disk.path(&Segment::name(segment.header.number));
                return Err(Error::NewerFormat { path, version: header.version.into() });
            }
            if header.index != end.next_index || !header.matches(&segment.header, end.position, &payload) {
                break;
            }
            end.unproven.push_back((end.position, header.index));
            while end
                .unproven
                .pop_front_if(|(_, index)| *index <= header.durable_index.max(applied))
                .is_some()
            {}
            end.position += header.entry_size();
            end.next_index = header.index + 1;
            if header.index <= applied {
                replay_from = end.position;
            }
        }
        Ok((replay_from, end))
    }

    /// Overwrites what follows the end with zeros, so that it cannot be mistaken for an entry later. Then
    /// makes the log durable.
    ///
    /// Entries that may be only in the page cache are written again first. After a failed sync, Linux can
    /// mark pages as clean although it never wrote them.
    fn cut_tail(&self, head: &Segment, end: &End) -> Result<usize> {
        let disk = &*self.disk;
        let name = Segment::name(head.header.number);
        let tail = head.get(end.position..head.data_end).unwrap_or_default();
        let torn = without_trailing_zeros(&tail);
        let was_durable = (0..torn).step_by(ENTRY_ALIGNMENT).any(|skip| {
            EntryHeader::decode(&head.header, end.position + skip, &tail[skip..])
                .is_some_and(|later| later.durable_index >= end.next_index)
        });
        if was_durable {
            return Err(self.lost_entry(head, end));
        }
        drop(tail);
        let first_unproven = end.unproven.front().map_or(end.position, |&(position, _)| position);
        let mut rewritten = head.get(first_unproven..end.position).unwrap_or_default().to_vec();
        rewritten.resize(rewritten.len() + torn, 0);
        self.last_file.write_at(&rewritten, first_unproven as u64).context("write", disk, &name)?;
        self.last_file.sync().context("sync", disk, &name)?;
        disk.sync().context("sync", disk, "")?;
        Ok(torn)
    }

    fn lost_entry(&self, segment: &Segment, end: &End) -> Error {
        let problem = format!("entry {} was once on disk, but is now missing or altered", end.next_index);
        damage(&*self.disk, segment.header.number, end.position, problem)
    }
}

pub(super) fn without_trailing_zeros(bytes: &[u8]) -> usize {
    const ZEROS: [u8; 4096] = [0; 4096];
    let zero_blocks = bytes.rchunks_exact(ZEROS.len()).take_while(|block| **block == ZEROS).count();
    let rest = &bytes[..bytes.len() - zero_blocks * ZEROS.len()];
    rest.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)
}

/// The records that the checkpoint does not cover, in order and already checked.
pub struct Replay {
    spans: VecDeque<Span>,
    records: Option<Records>,
}

struct Span {
    segment: Segment,
    position: usize,
    end: usize,
}

impl Iterator for Replay {
    type Item = (Location, Bytes);

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(record) = self.records.as_mut().and_then(Iterator::next) {
                return Some(record);
            }
            let span = self.spans.front_mut()?;
            if span.position == span.end {
                self.spans.pop_front();
                continue;
            }
            let (header, payload) = span.segment.entry_at(span.position).expect("recovery checked it");
            self.records = Some(Records::of(&span.segment.header, span.position, &header, payload));
            span.position += header.entry_size();
        }
    }
}
