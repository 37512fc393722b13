//! The log of a node in a cluster. It lasts as long as the process, and Raft decides what is in it.
//!
//! A [`Store`](crate::Store) on the same files follows its committed entries, and can be thrown away.
//!
//! Lock order: `writer`, then `contents`.

mod contents;
mod cut;
mod examination;
mod open;
mod outline;
mod reader;
mod seed;
mod store;
mod walk;

use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use contents::Contents;
pub use examination::{Copies, Examination, Look};
pub use open::Directory;
pub use outline::{Identity, Membership, Vote};
pub use reader::Reader;
pub use seed::{Seed, SeedFile, SeedPart, Sowing};

use crate::Result;
use crate::disk::{Disk, Reserved};
use crate::log::{Entry, EntryId, Segment, Suspects, Writer};
use crate::open::RAFT_FILE;

/// A handle to the log. Only the methods that say so wait for the disk.
#[derive(Clone)]
pub struct ReplicaLog(Arc<Shared>);

struct Shared {
    disk: Reserved,
    /// The size of a segment that begins with an entry which has come without a place.
    segment_size: usize,
    contents: Mutex<Contents>,
    /// Whoever holds it may change the files.
    writer: Mutex<Tail>,
    suspects: Arc<Suspects>,
}

enum Tail {
    /// The log has no segment.
    Empty,
    Open(Box<Writer>),
    /// After a failure it is not known what the disk has, so nothing more may be written.
    Stopped,
}

impl ReplicaLog {
    fn disk(&self) -> &dyn Disk {
        &self.0.disk
    }

    /// The cluster and the node that it belongs to.
    pub fn identity(&self) -> Identity {
        self.0.contents.lock().outline.identity
    }

    /// The damage that the readers of its stores have met.
    pub fn suspects(&self) -> &Suspects {
        &self.0.suspects
    }

    /// The numbers of its segments, in order.
    pub fn segment_numbers(&self) -> Vec<u32> {
        self.0.contents.lock().segments.iter().map(|segment| segment.number).collect()
    }

    /// The same for the files that are really there. It waits for the disk.
    pub fn segments_on_disk(&self) -> Result<Vec<u32>> {
        Segment::numbers(self.disk())
    }

    /// The last vote that was saved.
    pub fn vote(&self) -> Option<Vote> {
        self.0.contents.lock().outline.vote
    }

    /// The last entry that Raft no longer has. Its bytes may still be there.
    pub fn purged(&self) -> Option<EntryId> {
        self.0.contents.lock().outline.purged
    }

    /// The last entry that was appended, or else the purge point.
    pub fn last(&self) -> Option<EntryId> {
        self.0.contents.lock().last()
    }

    /// The id of an entry, from the purge point on.
    pub fn id_of(&self, index: u64) -> Option<EntryId> {
        self.0.contents.lock().id_of(index)
    }

    /// The ids of those entries from `first` to `last` that Raft has, each with its membership if it is one.
    pub fn outline_of(&self, first: u64, last: u64) -> Vec<(EntryId, Option<Bytes>)> {
        self.0.contents.lock().outline_of(first, last)
    }

    /// The membership that is in force at an entry, from the purge point on.
    pub fn membership_at(&self, index: u64) -> Option<Membership> {
        self.0.contents.lock().outline.membership_at(index).cloned()
    }

    /// The number of the segment that has, or had, an entry.
    pub fn segment_of(&self, index: u64) -> Option<u32> {
        self.0.contents.lock().segment_of(index).map(|segment| segment.number)
    }

    /// The last entry before the segments that follow the segment `number`.
    pub fn end_of_segment(&self, number: u32) -> Option<u64> {
        self.0.contents.lock().end_of_segment(number)
    }

    /// The last entry that is on the disk.
    pub fn durable_index(&self) -> u64 {
        self.0.contents.lock().durable_index
    }

    /// How much waits for [`ReplicaLog::flush`].
    pub fn unwritten_bytes(&self) -> usize {
        self.0.contents.lock().unwritten_bytes()
    }

    /// Adds an entry at its place, which must be the end of the log. It can be read at once.
    pub fn append(&self, entry: Entry) -> Result<()> {
        self.0.contents.lock().append(entry, self.disk())
    }

    /// Adds a blank entry or a membership, and gives it the place at the end of the log.
    pub fn append_without_place(&self, id: EntryId, membership: Option<&[u8]>) -> Result<()> {
        let mut contents = self.0.contents.lock();
        let entry = contents.place(id, membership, self.0.segment_size);
        contents.append(entry, self.disk())
    }

    /// Waits until all that has been appended is on the disk.
    pub fn flush(&self) -> Result<()> {
        self.change_files(|_| Ok(()))
    }

    /// Waits until the vote is on the disk.
    pub fn save_vote(&self, vote: Vote) -> Result<()> {
        self.change_files(|_| self.change_outline(|outline| outline.vote = Some(vote)))
    }

    /// Moves the purge point, and waits until that is on the disk. It removes no file.
    pub fn purge(&self, id: EntryId) -> Result<()> {
        self.change_files(|_| self.change_outline(|outline| outline.purge(id)))
    }

    /// Learns that the files of the segments which are no longer there have been removed.
    pub fn forget_removed_segments(&self) -> Result<()> {
        let _tail = self.0.writer.lock();
        let numbers = Segment::numbers(self.disk())?;
        let newest = numbers.last().copied().unwrap_or_default();
        let is_there = |number| number > newest || numbers.binary_search(&number).is_ok();
        self.0.contents.lock().segments.retain(|segment| is_there(segment.number));
        self.0.suspects.keep_segments(is_there);
        Ok(())
    }

    /// Writes what has been appended, and then lets `change` do its work. So all changes reach the disk in
    /// the order in which they were asked for.
    fn change_files<T>(&self, change: impl FnOnce(&mut Tail) -> Result<T>) -> Result<T> {
        let mut tail = self.0.writer.lock();
        let result = self.write_entries(&mut tail).and_then(|()| change(&mut tail));
        result.inspect_err(|_| *tail = Tail::Stopped)
    }

    fn change_outline(&self, change: impl FnOnce(&mut outline::Outline)) -> Result<()> {
        let outline = {
            let mut contents = self.0.contents.lock();
            change(&mut contents.outline);
            contents.outline.clone()
        };
        outline.save(self.disk())
    }

    /// Writes the file `raft` again if it is damaged, and then gives its path. It waits for the disk.
    pub fn repair_outline(&self) -> Result<Option<PathBuf>> {
        if outline::Outline::is_intact_on(self.disk()) {
            return Ok(None);
        }
        self.change_files(|_| self.change_outline(|_| {}))?;
        Ok(Some(self.disk().path(RAFT_FILE)))
    }

    fn write_entries(&self, tail: &mut Tail) -> Result<()> {
        if matches!(tail, Tail::Stopped) {
            return Err(crate::Error::Stopped);
        }
        let (outline, entries) = self.0.contents.lock().take_unsaved();
        // The outline comes first. What it says beyond the end of the log is dropped at the next start.
        if let Some(outline) = outline {
            outline.save(self.disk())?;
        }
        let Some(first) = entries.first() else { return Ok(()) };
        if matches!(tail, Tail::Empty) {
            *tail =
                Tail::Open(Box::new(Writer::in_new_segment(Arc::new(self.0.disk.clone()), first.segment)?));
        }
        let Tail::Open(writer) = tail else { unreachable!("it has just been opened") };
        writer.write_copies(&entries)?;
        writer.sync()?;
        self.0.contents.lock().note_durable(writer.progress().durable_index);
        Ok(())
    }
}
