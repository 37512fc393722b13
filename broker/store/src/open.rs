//! Opening a store: the state of the checkpoint, or else of the snapshot, and the log from there on.

use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::Bytes;

use crate::checkpoint::CHECKPOINT_FILE;
use crate::disk::Capacity;
use crate::disk::{Context, Disk, Reserved, remove_drafts};
use crate::index::{Builder, INDEX_FILE, Index};
use crate::log::{Log, RecoveredLog, Segment, Segments, Start};
use crate::snapshot::{SNAPSHOT_FILE, Snapshot};
use crate::{Error, Options, Replay, Result, Store, Writer, checkpoint};

/// Only the directory of a node in a cluster has this file.
pub(crate) const RAFT_FILE: &str = "raft";
/// The sizes that a segment may be given.
const SEGMENT_SIZES: RangeInclusive<usize> = 8 << 10..=2 << 30;
/// Space comes back a segment at a time, so there must be room for this many.
const FEWEST_SEGMENTS: u64 = 16;

/// A store just recovered. Its owner restores `state`, applies `replay` to it and the index, and
/// then calls [`Store::replayed`].
pub struct Opened {
    /// The side that appends and reads.
    pub store: Store,
    /// The side that writes and syncs.
    pub writer: Writer,
    /// What the owner gave to the last checkpoint or snapshot, if there is one that can be used.
    pub state: Option<Bytes>,
    /// The records since then.
    pub replay: Replay,
    /// How many bytes of an unfinished write were cut from the end of the log.
    pub torn_bytes: usize,
}

pub(crate) fn fitted(disk: &dyn Disk, mut options: Options) -> Result<Options> {
    assert!(SEGMENT_SIZES.contains(&options.segment_size), "the segment size is out of range");
    let total = disk.space().context("measure", disk, "")?.total.min(options.max_bytes.unwrap_or(u64::MAX));
    let fitting = usize::try_from(total / FEWEST_SEGMENTS).unwrap_or(usize::MAX).max(*SEGMENT_SIZES.start());
    options.segment_size = options.segment_size.min(fitting).next_multiple_of(4096);
    Ok(options)
}

/// The snapshot of the store `store_id`, or else what is wrong with the file, if there is one.
fn own_snapshot(
    disk: &dyn Disk,
    opened: Result<Option<Snapshot>>,
    store_id: u64,
) -> (Option<Snapshot>, Option<Error>) {
    match opened {
        Ok(Some(foreign)) if foreign.head.store_id != store_id => {
            let problem = "the file belongs to another data directory".into();
            (None, Some(Error::LogDamaged { path: disk.path(SNAPSHOT_FILE), position: 0, problem }))
        }
        Ok(snapshot) => (snapshot, None),
        Err(damage) => (None, Some(damage)),
    }
}

/// The checkpoint and the snapshot, as they were found.
pub(crate) struct SavedFiles {
    checkpoint: Option<checkpoint::Contents>,
    /// The error says how the file is damaged.
    snapshot: Result<Option<Snapshot>>,
}

/// What a store begins from: the checkpoint with its index, or else the snapshot, or else nothing.
pub(crate) struct Base {
    disk: Reserved,
    pub options: Options,
    pub start: Start,
    /// The last entry that is known to have been on disk.
    proven: u64,
    checkpoint: Option<(Index, Bytes)>,
    snapshot: Option<Snapshot>,
    wants_snapshot: bool,
    repairs: Vec<String>,
}

impl Base {
    pub fn read_files(disk: &dyn Disk) -> Result<SavedFiles> {
        let checkpoint = checkpoint::load(disk);
        match Snapshot::open(disk) {
            Err(error) if !matches!(error, Error::LogDamaged { .. }) => Err(error),
            snapshot => Ok(SavedFiles { checkpoint, snapshot }),
        }
    }

    pub fn choose(
        reserved: Reserved,
        options: Options,
        files: SavedFiles,
        segments: &Segments,
    ) -> Result<Self> {
        let disk: Arc<dyn Disk> = Arc::new(reserved.clone());
        let options = fitted(&*disk, options)?;
        let (snapshot, snapshot_fault) = own_snapshot(&*disk, files.snapshot, segments.store_id());
        let base = Snapshot::start_of(snapshot.as_ref());
        let saved = files.checkpoint.filter(|saved| saved.store_id == segments.store_id());
        let proven = saved.as_ref().map_or(0, |saved| saved.applied_index).max(base.applied_index);
        let saved = saved.filter(|saved| saved.applied_index == proven);
        let unsound_file = if saved.is_some() { INDEX_FILE } else { CHECKPOINT_FILE };
        let usable = saved.and_then(|saved| {
            let start = Start { segment: saved.segment, applied_index: saved.applied_index };
            Some((Index::open(&disk, saved.index, options.index_cache_bytes)?, saved.state, start))
        });
        let mut repairs = Vec::new();
        if usable.is_none() && disk.open(CHECKPOINT_FILE).is_ok() {
            let path = disk.path(unsound_file);
            repairs.push(format!("{} is damaged or out of date; the index is rebuilt", path.display()));
        }
        // With a checkpoint, or with the whole log, the store can go on and write the snapshot that it lacks.
        let gap = segments.first_missing(base.segment);
        let wants_snapshot = gap.is_some() || snapshot_fault.is_some();
        if let Some(damage) = snapshot_fault {
            if gap.is_some() && usable.is_none() {
                return Err(damage);
            }
            repairs.push(format!("{damage}; a new snapshot is written"));
        } else if let Some(number) = gap {
            let path = disk.path(SNAPSHOT_FILE);
            let missing = Segment::name(number);
            repairs.push(format!(
                "{} does not stand for the missing {missing}; a new snapshot is written",
                path.display()
            ));
        }
        let start = usable.as_ref().map_or(base, |&(_, _, start)| start);
        let checkpoint = usable.map(|(index, state, _)| (index, state));
        Ok(Self { disk: reserved, options, start, proven, checkpoint, snapshot, wants_snapshot, repairs })
    }

    /// Also gives the owner's state. Without a checkpoint, it builds the index.
    pub fn into_store(self, log: Log) -> Result<(Store, Option<Bytes>)> {
        let Self { disk: reserved, options, start, snapshot, wants_snapshot, repairs, .. } = self;
        let disk: Arc<dyn Disk> = Arc::new(reserved.clone());
        if options.max_bytes.is_some() {
            reserved.assume_at_limit();
        }
        let first_uncovered = Snapshot::start_of(snapshot.as_ref()).segment;
        let snapshot_bytes = snapshot.as_ref().map_or(0, |snapshot| snapshot.bytes.len() as u64);
        let (index, state) = match self.checkpoint {
            Some((index, state)) => (index, Some(state)),
            None => {
                checkpoint::discard(&*disk)?;
                let mut index = Builder::new(Index::create(&disk, options.seed, options.index_cache_bytes)?);
                snapshot.iter().try_for_each(|snapshot| snapshot.read_rows(|rows| index.add(rows)))?;
                (index.finish()?, snapshot.map(|snapshot| snapshot.head.state))
            }
        };
        // Whatever is replayed now need not be replayed again.
        let has_tail = log.last_index() > start.applied_index + 1;
        let store = Store {
            replay_cost: if has_tail { options.checkpoint_bytes } else { 0 },
            state_bytes: state.as_ref().map_or(0, |state| state.len() as u64),
            first_uncovered,
            snapshot_bytes,
            wants_snapshot,
            repairs,
            ..Store::new(reserved, options, log, index)
        };
        Ok((store, state))
    }
}

impl Store {
    /// Opens the store on `disk`, or makes one there. A damaged log is refused and left as it is.
    pub fn open(disk: Arc<dyn Disk>, options: Options) -> Result<Opened> {
        if disk.open(RAFT_FILE).is_ok() {
            return Err(Error::InCluster { path: disk.path("") });
        }
        let reserved = Reserved::new(disk);
        let disk: Arc<dyn Disk> = Arc::new(reserved.clone());
        let options = fitted(&*disk, options)?;
        let files = Base::read_files(&*disk)?;
        let segments = match Segments::open(&disk)? {
            Some(segments) => segments,
            None if files.checkpoint.is_some() || !matches!(files.snapshot, Ok(None)) => {
                return Err(Segments::missing(&*disk));
            }
            None => Segments::create(&disk, options.seed, options.segment_size)?,
        };
        let base = Base::choose(reserved, options, files, &segments)?;
        let RecoveredLog { log, writer, replay, torn_bytes } =
            segments.recover(base.start, base.proven, base.options.segment_size)?;
        remove_drafts(&*disk)?;
        let (store, state) = base.into_store(log)?;
        Ok(Opened { store, writer, state, replay, torn_bytes })
    }

    pub(crate) fn new(disk: Reserved, options: Options, mut log: Log, mut index: Index) -> Self {
        index.fit_to(options.segment_size);
        if options.compresses {
            log.compress();
        }
        Self {
            disk,
            options,
            log,
            index,
            replay_cost: 0,
            saving: None,
            wants_snapshot: false,
            wants_checkpoint: false,
            first_uncovered: 1,
            snapshot_bytes: 0,
            state_bytes: 0,
            capacity: Capacity::UNKNOWN,
            shared_limit: u64::MAX,
            retired: Vec::new(),
            retired_bytes: Arc::default(),
            repairs: Vec::new(),
        }
    }

    /// Ends the opening, once the owner has applied the replay.
    pub fn replayed(&mut self) -> Result<()> {
        self.require_all_segments()?;
        self.measure()
    }

    /// Refuses if a segment is missing that a slot points into, which shows only at the end of the log.
    pub fn require_all_segments(&self) -> Result<()> {
        let missing =
            self.index.segments().find(|&(number, usage)| usage.records > 0 && !self.log.has_segment(number));
        match missing {
            Some((number, _)) => Err(crate::log::damage(&self.disk, number, 0, "the file is missing")),
            None => Ok(()),
        }
    }
}
