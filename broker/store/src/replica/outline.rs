//! The file `raft`: whose log this is, its vote, and where its terms and memberships begin.
//!
//! With it, Raft can learn all that it needs at a start without reading a segment. No other node can
//! repair it, so the file has two copies, each in blocks of its own.

use bytes::Bytes;
use prost::Message;

use crate::disk::{BLOCK, Context, Disk, create_atomically};
use crate::log::{EntryId, FORMAT_VERSION, Frame};
use crate::open::RAFT_FILE;
use crate::{Error, Location, Result};

const MAGIC: [u8; 8] = *b"REENTRYR";

/// Both numbers are drawn at random, and never change.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub struct Identity {
    /// The id of the cluster.
    #[prost(fixed64, tag = "1")]
    pub cluster: u64,
    /// The id of the node. A directory that is emptied gets a new one.
    #[prost(fixed64, tag = "2")]
    pub node: u64,
}

/// Whom a node has voted for.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub struct Vote {
    /// The term of the election.
    #[prost(uint64, tag = "1")]
    pub term: u64,
    /// The id of the candidate.
    #[prost(fixed64, tag = "2")]
    pub node: u64,
    /// Whether the candidate is known to have won.
    #[prost(bool, tag = "3")]
    pub has_won: bool,
}

/// The members of the cluster, from one entry on.
#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Membership {
    /// That entry.
    #[prost(message, required, tag = "1")]
    pub since: EntryId,
    /// The store does not know what they mean.
    #[prost(bytes = "bytes", tag = "2")]
    pub bytes: Bytes,
}

/// The segments that a seed leaves in the directory.
#[derive(Clone, Message)]
pub(super) struct Installing {
    #[prost(uint32, repeated, tag = "1")]
    pub segments: Vec<u32>,
}

#[derive(Clone, Message)]
pub(super) struct Outline {
    #[prost(uint32, tag = "1")]
    format: u32,
    #[prost(message, required, tag = "2")]
    pub identity: Identity,
    #[prost(message, optional, tag = "3")]
    pub vote: Option<Vote>,
    #[prost(message, optional, tag = "4")]
    pub purged: Option<EntryId>,
    /// The first entry of each term.
    #[prost(message, repeated, tag = "5")]
    pub terms: Vec<EntryId>,
    #[prost(message, repeated, tag = "6")]
    pub memberships: Vec<Membership>,
    /// While the log is being cut: the location of the first entry that goes.
    #[prost(fixed64, optional, tag = "7")]
    pub cutting_from: Option<u64>,
    /// While the files of a seed are being moved in.
    #[prost(message, optional, tag = "8")]
    pub installing: Option<Installing>,
}

impl Outline {
    pub fn new(identity: Identity) -> Self {
        Self { format: FORMAT_VERSION, identity, ..Self::default() }
    }

    /// Each is `None` if it is damaged.
    fn read_copies(disk: &dyn Disk) -> Result<[Option<Self>; 2]> {
        let file = disk.open(RAFT_FILE).context("open", disk, RAFT_FILE)?;
        let mut bytes = vec![0; file.size().context("read", disk, RAFT_FILE)? as usize];
        file.read_at(&mut bytes, 0).context("read", disk, RAFT_FILE)?;
        let (first, second) = bytes.split_at(bytes.len() / 2);
        Ok([first, second].map(Self::of_copy))
    }

    /// Whether both copies can be read.
    pub fn is_intact_on(disk: &dyn Disk) -> bool {
        matches!(Self::read_copies(disk), Ok([Some(_), Some(_)]))
    }

    pub fn load(disk: &dyn Disk) -> Result<Self> {
        let [first, second] = Self::read_copies(disk)?;
        let path = disk.path(RAFT_FILE);
        match first.or(second) {
            Some(outline) if outline.format > FORMAT_VERSION => {
                Err(Error::NewerFormat { path, version: outline.format })
            }
            Some(outline) => Ok(outline),
            None => {
                Err(Error::LogDamaged { path, position: 0, problem: "the file fails its checksum".into() })
            }
        }
    }

    fn of_copy(copy: &[u8]) -> Option<Self> {
        Self::decode(Frame::record_at(Location::from_word(0), copy.strip_prefix(&MAGIC)?)?).ok()
    }

    pub fn save(&self, disk: &dyn Disk) -> Result<()> {
        let record = self.encode_to_vec();
        let mut copy = [&MAGIC[..], &Frame::encode(Location::from_word(0), &record), &record].concat();
        copy.resize(copy.len().next_multiple_of(BLOCK as usize), 0);
        let bytes = copy.repeat(2);
        create_atomically(disk, RAFT_FILE, |file| file.write_at(&bytes, 0).context("write", disk, RAFT_FILE))
            .map(drop)
    }

    pub fn purged_index(&self) -> u64 {
        self.purged.map_or(0, |id| id.index)
    }

    pub fn term_of(&self, index: u64) -> Option<u64> {
        self.terms.iter().rfind(|first| first.index <= index).map(|first| first.term)
    }

    pub fn membership_at(&self, index: u64) -> Option<&Membership> {
        self.memberships.iter().rfind(|membership| membership.since.index <= index)
    }

    /// Keeps the term and the membership that are in force at the new purge point.
    pub fn purge(&mut self, id: EntryId) {
        if id.index <= self.purged_index() {
            return;
        }
        self.purged = Some(id);
        let begun = self.terms.partition_point(|first| first.index <= id.index);
        self.terms.drain(..begun.saturating_sub(1));
        let begun = self.memberships.partition_point(|membership| membership.since.index <= id.index);
        self.memberships.drain(..begun.saturating_sub(1));
    }

    pub fn forget_after(&mut self, index: u64) {
        self.terms.retain(|first| first.index <= index);
        self.memberships.retain(|membership| membership.since.index <= index);
    }

    /// Makes it the outline of a log that ends with `last`, and has been purged up to there.
    pub fn begin_after(&mut self, last: EntryId, membership: Membership) {
        self.purged = Some(last);
        self.terms.clear();
        self.memberships = vec![membership];
    }
}
