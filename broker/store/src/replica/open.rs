//! Makes the log of a node, or recovers it.

use std::sync::Arc;

use parking_lot::Mutex;

use super::contents::{Contents, End};
use super::cut::cut_files;
use super::outline::{Identity, Membership, Outline, Vote};
use super::seed::move_seed_in;
use super::{ReplicaLog, Shared, Tail};
use crate::checkpoint::CHECKPOINT_FILE;
use crate::disk::{Context, Disk, RESERVE_FILE, Reserved, remove_drafts};
use crate::index::INDEX_FILE;
use crate::log::{FIRST_ENTRY, LONE_TERM, Segment, Segments};
use crate::open::{RAFT_FILE, fitted};
use crate::snapshot::{SNAPSHOT_FILE, Snapshot};
use crate::{Location, Options, Result, checkpoint};

/// What a data directory holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Directory {
    /// No log.
    Empty,
    /// The log of a lone broker.
    Lone,
    /// The log of a node in a cluster.
    Member,
    /// A log that a cluster has written, without the file that makes it a member. It is a backup, or
    /// has lost that file.
    Stray,
}

impl Directory {
    /// Looks at a directory, and changes nothing.
    pub fn of(disk: &dyn Disk) -> Result<Self> {
        if disk.list().context("list", disk, "")?.iter().any(|name| name == RAFT_FILE) {
            return Ok(Self::Member);
        }
        for number in Segment::numbers(disk)?.into_iter().rev() {
            if let Some(term) = Segment::open(disk, number)?.0.last_term() {
                return Ok(if term == LONE_TERM { Self::Lone } else { Self::Stray });
            }
        }
        Ok(Self::Empty)
    }
}

/// Finishes a cut or an install, and finds the end of the log.
fn recover(reserved: &Reserved, mut outline: Outline) -> Result<(Contents, Tail)> {
    let disk: Arc<dyn Disk> = Arc::new(reserved.clone());
    if let Some(installing) = outline.installing.take() {
        move_seed_in(&*disk, &installing.segments)?;
    }
    if let Some(from) = outline.cutting_from.take() {
        cut_files(&*disk, Location::from_word(from))?;
    }
    let proven = last_known_commit(&*disk, &outline);
    let (segments, end, tail) = loop {
        let Some(segments) = Segments::open(&disk)? else {
            if proven > 0 {
                return Err(Segments::missing(&*disk));
            }
            break (Vec::new(), None, Tail::Empty);
        };
        let headers = segments.headers();
        let writer = segments.recover_head(proven)?;
        let (number, position) = writer.end();
        if position > FIRST_ENTRY {
            let end = End { position, index: writer.durable_index() };
            break (headers, Some(end), Tail::Open(Box::new(writer)));
        }
        // The next leader may put that entry at the end of the segment before.
        cut_files(&*disk, Location::new(number, position))?;
    };
    outline.forget_after(end.map_or(0, |end| end.index));
    outline.save(&*disk)?;
    Ok((Contents::new(outline, segments, end), tail))
}

pub(super) fn last_known_commit(disk: &dyn Disk, outline: &Outline) -> u64 {
    let of_snapshot = || Snapshot::start_of(Snapshot::open(disk).ok().flatten().as_ref()).applied_index;
    checkpoint::load(disk).map_or_else(of_snapshot, |saved| saved.applied_index).max(outline.purged_index())
}

impl ReplicaLog {
    /// Recovers the log of a [`Directory::Member`]. A damaged one is refused.
    pub fn open(disk: Arc<dyn Disk>, options: Options) -> Result<Self> {
        let disk = Reserved::new(disk);
        let segment_size = fitted(&disk, options)?.segment_size;
        let outline = Outline::load(&disk)?;
        remove_drafts(&disk)?;
        let (contents, tail) = recover(&disk, outline)?;
        let (contents, writer) = (Mutex::new(contents), Mutex::new(tail));
        Ok(Self(Arc::new(Shared { disk, segment_size, contents, writer, suspects: Arc::default() })))
    }

    /// Makes a [`Directory::Empty`] a member that has no entries yet.
    pub fn enlist(disk: &dyn Disk, identity: Identity) -> Result<()> {
        cut_files(disk, Location::new(0, FIRST_ENTRY))?;
        Outline::new(identity).save(disk)
    }

    /// Makes a lone broker's directory the first member of a cluster. Its log must end with `membership`.
    pub fn found(disk: &dyn Disk, identity: Identity, membership: Membership) -> Result<()> {
        let mut outline = Outline::new(identity);
        // The first election must begin a term that no entry has.
        outline.vote = Some(Vote { term: membership.since.term, node: identity.node, has_won: false });
        outline.begin_after(membership.since, membership);
        outline.save(disk)
    }

    /// Makes the directory that of a lone broker, with every entry that it has, committed or not.
    pub fn secede(self) -> Result<()> {
        self.change_files(|tail| {
            *tail = Tail::Stopped;
            let disk = self.disk();
            disk.remove(RAFT_FILE).and_then(|()| disk.sync()).context("remove", disk, RAFT_FILE)
        })
    }

    /// Closes the log and moves it into `folder`, which leaves a [`Directory::Empty`]. No store may be open on it.
    pub fn set_aside(&self, folder: &str) -> Result<()> {
        self.close();
        let disk = self.disk();
        // The new node needs some space even if the disk is full.
        disk.remove_if_there(RESERVE_FILE).context("remove", disk, RESERVE_FILE)?;
        // This is moved first, so that a node which lacks a part of its log is no member, and never votes.
        disk.move_into(RAFT_FILE, folder).and_then(|()| disk.sync()).context("move", disk, RAFT_FILE)?;
        self.drop_seeds()?;
        let present = disk.list().context("list", disk, "")?;
        let others = [CHECKPOINT_FILE, INDEX_FILE, SNAPSHOT_FILE].map(String::from);
        // The newest segment goes last, as it shows that what is left is no lone broker's.
        let segments = Segment::numbers(disk)?.into_iter().map(Segment::name);
        for name in others.into_iter().filter(|name| present.contains(name)).chain(segments) {
            disk.move_into(&name, folder).context("move", disk, &name)?;
        }
        disk.sync().context("sync", disk, "")
    }

    /// Waits until no file is being changed, and lets none be changed from then on.
    pub fn close(&self) {
        *self.0.writer.lock() = Tail::Stopped;
    }

    /// The last entry that the files show to be committed. It waits for the disk.
    pub fn last_known_commit(&self) -> u64 {
        let outline = self.0.contents.lock().outline.clone();
        last_known_commit(self.disk(), &outline)
    }

    /// Does the cut or the install that the outline has, in the same way as a start after a crash would.
    pub(super) fn recover_again(&self, tail: &mut Tail) -> Result<()> {
        let outline = self.0.contents.lock().outline.clone();
        let contents;
        (contents, *tail) = recover(&self.0.disk, outline)?;
        *self.0.contents.lock() = contents;
        Ok(())
    }
}
