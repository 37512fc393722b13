//! Reads entries by their index.

use super::ReplicaLog;
use super::walk::{Place, Walk};
use crate::Result;
use crate::disk::Context;
use crate::log::{Entry, Segment, damage};

/// It remembers where it has stopped. So reading in order is quick, and a jump walks through one segment.
pub struct Reader {
    log: ReplicaLog,
    next: Option<Place>,
}

/// An entry that has shrunk much still takes as long to apply.
fn work_of(entry: &Entry) -> usize {
    entry.size().max(entry.extent().plain_bytes)
}

impl ReplicaLog {
    /// A reader that may begin anywhere.
    pub fn reader(&self) -> Reader {
        Reader { log: self.clone(), next: None }
    }
}

impl Reader {
    /// Some of the entries from `first` to `last`: at least one, and none beyond the one that reaches
    /// `most_bytes` before compression. It gives none if `first` is not in memory.
    pub fn read_recent(&mut self, first: u64, last: u64, most_bytes: usize) -> Vec<Entry> {
        let mut entries = Vec::new();
        let mut bytes = 0;
        for entry in self.log.0.contents.lock().recent_from(first) {
            if entry.id().index > last || bytes >= most_bytes {
                break;
            }
            bytes += work_of(entry);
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
            bytes += work_of(&entry);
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
        let at = self.next.filter(|next| next.segment == segment.number && next.index <= index);
        let mut walk = Walk::new(disk, segment, file, at.unwrap_or(Place::start_of(&segment)));
        walk.skip_to(index)?;
        Ok((walk, last_in_file))
    }

    /// One entry, which the log must have.
    pub(super) fn entry(&mut self, index: u64) -> Result<Entry> {
        Ok(self.read(index, index, 1)?.swap_remove(0))
    }
}
