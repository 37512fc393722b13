//! Reentry's storage: a segmented, memory-mapped, checksummed commit log, sorted tables derived
//! from it, and checkpoints that spare replaying it. It knows nothing of what records mean.
//!
//! A [`Store`] never waits for a sync. Records gather in it until its owner takes them as one
//! [`Batch`] to the [`Writer`], and reports back:
//!
//! ```
//! use std::sync::Arc;
//! use reentry_store::{Opened, Options, Store, disk::MemoryDisk};
//!
//! let options = Options { segment_size: 1 << 20, ..Options::default() };
//! let Opened { mut store, mut writer, .. } = Store::open(Arc::new(MemoryDisk::default()), options)?;
//! let location = store.append(5, |record| record.extend(b"hello"));
//! writer.write(store.take_batch())?;
//! writer.sync()?;
//! store.advance(writer.progress());
//! assert_eq!(store.read(location)?, "hello");
//! # Ok::<(), reentry_store::Error>(())
//! ```

mod checkpoint;
pub mod disk;
mod error;
mod index;
mod log;
mod open;
mod replica;
mod room;
mod snapshot;
mod space;
mod survey;
pub mod work;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use bytes::Bytes;

pub use checkpoint::{Checkpoint, Saved};
pub use error::{Error, Result};
pub use index::{Index, KeyCursor, Slot, SlotKey, Table, Usage, Walk, WriteBack};
pub use log::{
    Batch, Entry, EntryId, Extent, FORMAT_VERSION, Location, PackedEntry, Progress, Records, Replay,
    Suspects, Unchecked, Writer,
};
pub use open::Opened;
pub use replica::{
    Copies, Directory, Examination, Identity, Look, Membership, Reader, ReplicaLog, Seed, SeedFile, SeedPart,
    Sowing, Vote,
};
pub use room::{Limit, MAX_UNWRITTEN, Room};
pub use space::{Removal, SegmentReport};
pub use survey::{Finding, Salvage, Survey};

use disk::{Capacity, Reserved};
use index::Need;
use log::{Log, Segment};

/// What a plain record takes in the log beside its own bytes.
pub const FRAME_SIZE: usize = log::Frame::SIZE;

/// What replaying a record costs beside its bytes, in bytes.
const REPLAY_COST_PER_RECORD: u64 = 256;

/// How a store is opened. Each may differ from one run to the next.
#[derive(Clone, Debug)]
pub struct Options {
    /// The size of new segments. A larger entry gets a segment to itself.
    pub segment_size: usize,
    /// Whether records are compressed if they shrink.
    pub compresses: bool,
    /// The memory that the index may use.
    pub index_cache_bytes: usize,
    /// How much log may follow a checkpoint before the next is due. It bounds recovery time.
    pub checkpoint_bytes: u64,
    /// How much of the owner's state may wait for a checkpoint. The owner puts the rest into tables.
    pub most_changed_bytes: usize,
    /// The most space to take, if less than the file system has.
    pub max_bytes: Option<u64>,
    /// A random number, from which a new log or index takes its identity.
    pub seed: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            segment_size: 128 << 20,
            compresses: true,
            index_cache_bytes: 8 << 20,
            checkpoint_bytes: 256 << 20,
            most_changed_bytes: 1 << 20,
            max_bytes: None,
            seed: std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ()),
        }
    }
}

/// The log and its index.
pub struct Store {
    disk: Reserved,
    options: Options,
    log: Log,
    index: Index,
    replay_cost: u64,
    /// The segment in which the checkpoint that is being saved was taken.
    saving: Option<u32>,
    wants_snapshot: bool,
    /// Whether the next checkpoint is wanted early, for the pages that it gives back.
    wants_checkpoint: bool,
    /// The first segment that the snapshot does not wholly stand for.
    first_uncovered: u32,
    snapshot_bytes: u64,
    state_bytes: u64,
    capacity: Capacity,
    /// See [`Store::share_limit`].
    shared_limit: u64,
    /// Each with its size.
    retired: Vec<(Segment, u64)>,
    retired_bytes: Arc<AtomicU64>,
    repairs: Vec<String>,
}

impl Store {
    /// Adds a record of `size` bytes, which `encode` appends to the buffer that it is given. A
    /// crash keeps a record whole or not at all, and never keeps it without those before it.
    pub fn append(&mut self, size: usize, encode: impl FnOnce(&mut Vec<u8>)) -> Location {
        work::count_bytes(size);
        self.replay_cost += size as u64 + REPLAY_COST_PER_RECORD;
        self.log.append(size, encode)
    }

    /// Learns the time, in microseconds. It limits how many large records are compressed in a second.
    pub fn note_time(&mut self, now: u64) {
        self.log.note_time(now);
    }

    /// Reads a record, written or not, and checks it.
    pub fn read(&self, location: Location) -> Result<Bytes> {
        self.log.read(location)
    }

    /// Finds the record of a slot, to be read later.
    pub fn locate(&self, slot: Slot) -> Unchecked {
        self.log.locate(slot.record, slot.size as usize)
    }

    /// The record that comes `steps` after the one at `location`, if the two are in one intact pack.
    pub fn later_in_pack(&self, location: Location, steps: usize) -> Option<Location> {
        self.log.later_in_pack(location, steps)
    }

    /// How many bytes of records one reader should take at a time now. A packed record takes memory for as
    /// long as its reader has it, and readers whose clients have stalled may have many.
    pub fn largest_batch(&self) -> usize {
        self.log.largest_batch()
    }

    /// An error that names the file and position of a record that makes no sense to its owner.
    pub fn damage(&self, location: Location, problem: &str) -> Error {
        self.log.damage(location, problem)
    }

    /// The files that were found damaged on opening and are made again, in words for the operator.
    pub fn repairs(&self) -> &[String] {
        &self.repairs
    }

    /// The tables, to read them.
    pub fn index_view(&self) -> &Index {
        &self.index
    }

    /// The tables, to change them.
    pub fn index(&mut self) -> &mut Index {
        &mut self.index
    }

    /// The entry that holds the latest record.
    pub fn last_index(&self) -> u64 {
        self.log.last_index()
    }

    /// How much waits for the writer, or is in its hands.
    pub fn unwritten_bytes(&self) -> usize {
        self.log.unwritten_bytes()
    }

    /// Whether [`Store::take_batch`] would give anything.
    pub fn has_batch(&self) -> bool {
        self.log.has_batch()
    }

    /// Takes all that has gathered, for the writer.
    pub fn take_batch(&mut self) -> Batch {
        self.log.take_batch()
    }

    /// Learns what the writer has done.
    pub fn advance(&mut self, progress: Progress) {
        self.log.advance(progress);
    }

    /// Whether the last records are on disk, but no later entry says so. Damage to them would
    /// then pass for a torn tail.
    pub fn needs_commit_marker(&self) -> bool {
        self.log.needs_commit_marker()
    }

    /// Adds a blank entry if [`Store::needs_commit_marker`]. For when the log falls idle.
    pub fn add_commit_marker(&mut self) {
        self.log.add_commit_marker();
    }

    /// See [`Options::most_changed_bytes`].
    #[inline]
    pub fn most_changed_bytes(&self) -> usize {
        self.options.most_changed_bytes
    }

    /// Whether enough has been appended for a new checkpoint, or a snapshot is wanted, and none is under way.
    pub fn checkpoint_is_due(&self) -> bool {
        let most = self.options.checkpoint_bytes;
        self.saving.is_none() && (self.wants_snapshot || self.replay_cost >= most || self.is_bloated())
    }

    /// Takes a checkpoint of the index and the caller's `state`, which both reflect every record
    /// appended. [`Store::checkpoint_saved`] must follow before the next.
    pub fn checkpoint(&mut self, state: Vec<u8>) -> Result<Checkpoint> {
        assert!(self.saving.is_none(), "one checkpoint at a time");
        let (applied_index, segment) = (self.log.seal(), self.log.head_number());
        let is_busy = self.replay_cost >= self.options.checkpoint_bytes;
        let has_ample_room = self.room().left > 4 * self.index.bytes();
        let need_for_space = if has_ample_room && !self.wants_checkpoint { Need::Low } else { Need::High };
        let (index, index_file, pages) = self.index.freeze(is_busy && has_ample_room)?;
        (self.saving, self.replay_cost, self.state_bytes) = (Some(segment), 0, state.len() as u64);
        let (store_id, state) = (self.log.store_id(), state.into());
        let contents =
            checkpoint::Contents { store_id, term: self.log.term(), applied_index, segment, index, state };
        let (disk, with_snapshot) = (Arc::new(self.disk.clone()), std::mem::take(&mut self.wants_snapshot));
        Ok(Checkpoint { disk, index_file, contents, pages, need_for_space, with_snapshot })
    }

    /// Takes the pages that the index has added to its file, if they are many.
    pub fn take_write_back(&mut self) -> Option<WriteBack> {
        self.index.take_write_back()
    }

    /// Learns that [`Checkpoint::save`] succeeded.
    pub fn checkpoint_saved(&mut self, Saved { snapshot_bytes, discarded }: Saved) {
        let segment = self.saving.take().expect("a checkpoint was under way");
        if let Some(bytes) = snapshot_bytes {
            (self.first_uncovered, self.snapshot_bytes) = (segment, bytes);
        }
        // The wish may be younger than a checkpoint that has kept pages.
        self.wants_checkpoint &= !discarded.scattered.is_empty();
        self.index.checkpoint_saved(discarded);
    }
}
