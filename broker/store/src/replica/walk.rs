//! A walk through the entries of one segment.

use std::sync::Arc;

use bytes::Bytes;

use crate::Result;
use crate::disk::{Context, Disk, File};
use crate::log::{Entry, EntryHeader, FIRST_ENTRY, Segment, SegmentHeader, damage};

const READ_AHEAD: usize = 128 << 10;

#[derive(Clone, Copy)]
pub(super) struct Place {
    pub segment: u32,
    pub position: usize,
    pub index: u64,
}

impl Place {
    pub fn start_of(segment: &SegmentHeader) -> Self {
        Self { segment: segment.number, position: FIRST_ENTRY, index: segment.first_index }
    }

    pub fn after(entry: &Entry) -> Self {
        Self { segment: entry.segment.number, position: entry.end(), index: entry.id().index + 1 }
    }
}

/// It copies, as the end of a mapped file could be cut under its reader.
pub(super) struct Walk<'a> {
    disk: &'a dyn Disk,
    segment: SegmentHeader,
    file: Arc<dyn File>,
    pub at: Place,
    /// The bytes from there on, as far as they have been read.
    ahead: Bytes,
}

impl<'a> Walk<'a> {
    pub fn new(disk: &'a dyn Disk, segment: SegmentHeader, file: Arc<dyn File>, at: Place) -> Self {
        Self { disk, segment, file, at, ahead: Bytes::new() }
    }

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

    /// Passes the entries before `index`. It checks only their headers.
    pub fn skip_to(&mut self, index: u64) -> Result<()> {
        while self.at.index < index {
            let size = self.size_of_entry()?;
            self.pass(size);
        }
        Ok(())
    }

    pub fn take_entry(&mut self) -> Result<Entry> {
        let size = self.size_of_entry()?;
        self.read_ahead(size)?;
        let entry = Entry::checked(self.segment, self.at.position, self.ahead.slice(..size));
        let entry = entry.ok_or_else(|| self.lost_entry())?;
        self.pass(size);
        Ok(entry)
    }
}
