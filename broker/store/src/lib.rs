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

use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::Bytes;

pub use checkpoint::Checkpoint;
pub use error::{Error, Result};
pub use index::{Index, KeyCursor, Slot, Table};
pub use log::{Batch, FORMAT_VERSION, Location, Progress, Replay, Writer};

use disk::Disk;
use log::{LONE_TERM, Log, Segments};

/// The sizes that a segment may be given.
pub const SEGMENT_SIZES: RangeInclusive<usize> = 1 << 20..=2 << 30;

/// What replaying a record costs beside its bytes, in bytes.
const REPLAY_COST_PER_RECORD: u64 = 256;

/// How a store is opened. Each may differ from one run to the next.
#[derive(Clone, Debug)]
pub struct Options {
    /// The size of new segments. A larger entry gets a segment to itself.
    pub segment_size: usize,
    /// The memory that the index may use.
    pub index_cache_bytes: usize,
    /// How much log may follow a checkpoint before the next is due. It bounds recovery time.
    pub checkpoint_bytes: u64,
    /// The layout of the caller's tables and state. A checkpoint of another one is not used.
    pub state_version: u32,
    /// A random number, from which a new log or index takes its identity.
    pub seed: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            segment_size: 128 << 20,
            index_cache_bytes: 8 << 20,
            checkpoint_bytes: 256 << 20,
            state_version: 0,
            seed: std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ()),
        }
    }
}

/// A store just recovered. Its owner restores `state`, then applies `replay` to it and the index.
pub struct Opened {
    /// The side that appends and reads.
    pub store: Store,
    /// The side that writes and syncs.
    pub writer: Writer,
    /// What the owner gave to the last checkpoint, if that can be used.
    pub state: Option<Bytes>,
    /// The records since then.
    pub replay: Replay,
    /// How many bytes of an unfinished write were cut from the end of the log.
    pub torn_bytes: usize,
}

/// The log and its index.
pub struct Store {
    disk: Arc<dyn Disk>,
    options: Options,
    log: Log,
    index: Index,
    replay_cost: u64,
    checkpoint_under_way: bool,
}

impl Store {
    /// Opens the store on `disk`, or makes one there. A damaged log is refused and left as it is.
    pub fn open(disk: Arc<dyn Disk>, mut options: Options) -> Result<Opened> {
        assert!(SEGMENT_SIZES.contains(&options.segment_size), "the segment size is out of range");
        options.segment_size = options.segment_size.next_multiple_of(4096);
        let saved = checkpoint::load(&*disk);
        let segments = match Segments::open(&disk)? {
            Some(segments) => segments,
            None if saved.is_some() => return Err(Segments::missing(&*disk)),
            None => Segments::create(&disk, options.seed, options.segment_size)?,
        };
        let saved = saved.filter(|saved| saved.store_id == segments.store_id());
        let proven = saved.as_ref().map_or(0, |saved| saved.applied_index);
        let usable = saved.filter(|saved| saved.state_version == options.state_version).and_then(|saved| {
            Some((Index::open(&disk, saved.index, options.index_cache_bytes)?, saved.state))
        });
        let applied = if usable.is_some() { proven } else { 0 };
        let recovered = segments.recover(applied, proven, options.segment_size)?;
        let (index, state) = match usable {
            Some((index, state)) => (index, Some(state)),
            None => {
                checkpoint::discard(&*disk)?;
                (Index::create(&disk, options.seed, options.index_cache_bytes)?, None)
            }
        };
        // Whatever is replayed now need not be replayed again.
        let replay_cost = if recovered.log.last_index() > applied + 1 { options.checkpoint_bytes } else { 0 };
        let store =
            Self { disk, options, log: recovered.log, index, replay_cost, checkpoint_under_way: false };
        let (writer, replay, torn_bytes) = (recovered.writer, recovered.replay, recovered.torn_bytes);
        Ok(Opened { store, writer, state, replay, torn_bytes })
    }

    /// Adds a record of `size` bytes, which `encode` appends to the buffer that it is given. A
    /// crash keeps a record whole or not at all, and never keeps it without those before it.
    pub fn append(&mut self, size: usize, encode: impl FnOnce(&mut Vec<u8>)) -> Location {
        self.replay_cost += size as u64 + REPLAY_COST_PER_RECORD;
        self.log.append(size, encode)
    }

    /// Reads a record, written or not, and checks it.
    pub fn read(&self, location: Location) -> Result<Bytes> {
        self.log.read(location)
    }

    /// An error that names the file and position of a record that makes no sense to its owner.
    pub fn damage(&self, location: Location, problem: &str) -> Error {
        self.log.damage(location, problem)
    }

    /// The tables.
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
    pub fn needs_vouching(&self) -> bool {
        self.log.needs_vouching()
    }

    /// Adds a blank entry if [`Store::needs_vouching`]. For when the log falls idle.
    pub fn vouch(&mut self) {
        self.log.vouch();
    }

    /// Whether enough has been appended for a new checkpoint, and none is under way.
    pub fn checkpoint_is_due(&self) -> bool {
        !self.checkpoint_under_way && self.replay_cost >= self.options.checkpoint_bytes
    }

    /// Takes a checkpoint of the index and the caller's `state`, which both reflect every record
    /// appended. [`Store::checkpoint_saved`] must follow before the next.
    pub fn checkpoint(&mut self, state: Vec<u8>) -> Result<Checkpoint> {
        assert!(!self.checkpoint_under_way, "one checkpoint at a time");
        self.log.seal();
        let (index, index_file) = self.index.freeze(&*self.disk)?;
        (self.checkpoint_under_way, self.replay_cost) = (true, 0);
        let contents = checkpoint::Contents {
            store_id: self.log.store_id(),
            term: LONE_TERM,
            applied_index: self.log.last_index(),
            state_version: self.options.state_version,
            index,
            state: state.into(),
        };
        Ok(Checkpoint { disk: self.disk.clone(), index_file, contents })
    }

    /// Learns that [`Checkpoint::save`] succeeded.
    pub fn checkpoint_saved(&mut self) {
        self.checkpoint_under_way = false;
        self.index.checkpoint_saved();
    }
}
