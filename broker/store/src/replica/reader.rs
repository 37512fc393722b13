//! Reads entries by their index.

use std::sync::Arc;

use bytes::Bytes;

use super::ReplicaLog;
use crate::Result;
use crate::disk::{Context, Disk, File};
use crate::log::{Entry, EntryHeader, FIRST_ENTRY, Segment, SegmentHeader, damage};

const READ_AHEAD: usize = 128 << 10;

/// It remembers where it has stopped. So reading in order is quick, and a jump walks through one segment.
pub struct Reader {
    log: ReplicaLog,
    next: Option<Place>,
}

#[derive(Clone, Copy)]
struct Place {
    segment: u32,
    position: usize,
    index: u64,
}

impl Place {
    fn after(entry: &Entry) -> Self {
        Self { segment: entry.segment.number, position: entry.end(), index: entry.id().index + 1 }
    }
}

/// A walk through a segment. It copies, as the end of a mapped file could be cut under its reader.
struct Walk<'a> {
    disk: &'a dyn Disk,
    segment: SegmentHeader,
    file: Arc<dyn File>,
    at: Place,
    /// The bytes from there on, as far as they have been read.
    ahead: Bytes,
}

impl Walk<'_> {
    fn read_ahead(&mut self, bytes: usize) -> Result<()> {
        if self.ahead.len() < bytes {
            let mut buffer = vec![0; bytes.max(READ_AHEAD).min(self.segment.size - self.at.position)];
            let read = self.file.read_at(&mut buffer, self.at.position as u64);
            read.context("read", self.disk, &Segment::name(self.segment.number))?;
            self.ahead = buffer.into();
        }
        Ok(())
    }

    fn lost_entry(&self) -> crate::Error {
        let problem = format!("entry {} was once on disk, but is now missing or altered", self.at.index);
        damage(self.disk, self.segment.number, self.at.position, problem)
    }

    fn size_of_entry(&mut self) -> Result<usize> {
        self.read_ahead(EntryHeader::SIZE)?;
        let header = EntryHeader::decode(&self.segment, self.at.position, &self.ahead);
        let size = header.filter(|header| header.index == self.at.index).map(|header| header.entry_size());
        size.filter(|size| self.at.position + size <= self.segment.size).ok_or_else(|| self.lost_entry())
    }

    fn pass(&mut self, size: usize) {
        self.ahead = self.ahead.slice(size.min(self.ahead.len())..);
        self.at.position += size;
        self.at.index += 1;
    }

    fn take_entry(&mut self) -> Result<Entry> {
        let size = self.size_of_entry()?;
        self.read_ahead(size)?;
        let entry = Entry::checked(self.segment, self.at.position, self.ahead.slice(..size));
        let entry = entry.ok_or_else(|| self.lost_entry())?;
        self.pass(size);
        Ok(entry)
    }
}

impl ReplicaLog {
    /// A reader that may begin anywhere.
    pub fn reader(&self) -> Reader {
        Reader { log: self.clone(), next: None }
    }
}

impl Reader {
    /// Some of the entries from `first` to `last`: at least one, and none beyond the one that reaches
    /// `most_bytes`. It gives none if `first` is not in memory.
    pub fn read_recent(&mut self, first: u64, last: u64, most_bytes: usize) -> Vec<Entry> {
        let mut entries = Vec::new();
        let mut bytes = 0;
        for entry in self.log.0.contents.lock().recent_from(first) {
            if entry.id().index > last || bytes >= most_bytes {
                break;
            }
            bytes += entry.size();
            self.next = Some(Place::after(entry));
            entries.push(entry.clone());
        }
        entries
    }

    /// The same, but it waits for the disk if it must. The log must have `first`.
    pub fn read(&mut self, first: u64, last: u64, most_bytes: usize) -> Result<Vec<Entry>> {
        let mut entries = self.read_recent(first, last, most_bytes);
        if !entries.is_empty() {
            return Ok(entries);
        }
        let (mut walk, last_in_file) = self.walk_to(first)?;
        let mut bytes = 0;
        while entries.is_empty() || walk.at.index <= last.min(last_in_file) && bytes < most_bytes {
            let entry = walk.take_entry()?;
            bytes += entry.size();
            entries.push(entry);
        }
        self.next = Some(walk.at);
        Ok(entries)
    }

    /// Also gives the last entry that the file is known to have.
    fn walk_to(&self, index: u64) -> Result<(Walk<'_>, u64)> {
        let disk = self.log.disk();
        let (segment, last_in_file) = {
            let contents = self.log.0.contents.lock();
            let segment = contents.segment_of(index);
            let segment = segment.ok_or_else(|| damage(disk, 0, 0, format!("no file has entry {index}")))?;
            (segment, contents.end_of_segment(segment.number).unwrap_or(u64::MAX).min(contents.durable_index))
        };
        let name = Segment::name(segment.number);
        let file = disk.open(&name).context("open", disk, &name)?;
        let start = Place { segment: segment.number, position: FIRST_ENTRY, index: segment.first_index };
        let at = self.next.filter(|next| next.segment == segment.number && next.index <= index);
        let mut walk = Walk { disk, segment, file, at: at.unwrap_or(start), ahead: Bytes::new() };
        while walk.at.index < index {
            let size = walk.size_of_entry()?;
            walk.pass(size);
        }
        Ok((walk, last_in_file))
    }

    /// One entry, which the log must have.
    pub(super) fn entry(&mut self, index: u64) -> Result<Entry> {
        Ok(self.read(index, index, 1)?.swap_remove(0))
    }
}
