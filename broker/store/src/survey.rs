//! Looking at a data directory without changing it: to check it, copy it or salvage it.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use crate::checkpoint::{self, Contents};
use crate::disk::{Context, Disk, Reserved, create_atomically};
use crate::index::{Builder, INDEX_FILE, Index, read_frozen};
use crate::log::{FORMAT_VERSION, Log, Piece, Records, Segment, SegmentHeader, Start, damage, scan};
use crate::snapshot::{SNAPSHOT_FILE, Snapshot};
use crate::{Error, Location, Options, Result, Store, Writer};

/// What a [`Survey`] comes upon.
pub enum Finding {
    /// An intact record.
    Record(Location, Bytes),
    /// Something that was once on disk is wrong or missing.
    Damage(Error),
}

/// The files of a data directory as they were at one moment. A broker may be running there.
pub struct Survey {
    disk: Arc<dyn Disk>,
    segments: BTreeMap<u32, Segment>,
    snapshot: Option<Snapshot>,
    checkpoint: Option<Contents>,
    /// What is wrong with files as a whole.
    faults: Vec<Error>,
}

/// An empty store that can read the segments of another, and the state at which that one's replay begins.
pub struct Salvage {
    /// The new store. Once no slot points into an old segment, a snapshot makes it whole.
    pub store: Store,
    /// Its writer.
    pub writer: Writer,
    /// The owner's state.
    pub state: Option<Bytes>,
    /// The entry that this is the state of, for [`Survey::scan`].
    pub applied_index: u64,
}

fn unless_newer<T>(opened: Result<T>, faults: &mut Vec<Error>) -> Result<Option<T>> {
    match opened {
        Err(damage @ Error::LogDamaged { .. }) => faults.push(damage),
        other => return other.map(Some),
    }
    Ok(None)
}

impl Survey {
    /// Maps all files, again if segments came or went meanwhile.
    pub fn open(disk: Arc<dyn Disk>) -> Result<Self> {
        loop {
            let numbers = Segment::numbers(&*disk)?;
            let opened = Self::open_listed(disk.clone(), &numbers);
            if numbers == Segment::numbers(&*disk)? {
                return opened;
            }
        }
    }

    fn open_listed(disk: Arc<dyn Disk>, numbers: &[u32]) -> Result<Self> {
        let (mut faults, mut segments, mut unreadable) = (Vec::new(), BTreeMap::new(), Vec::new());
        // These two come first, so that the log as mapped reaches at least as far as they do.
        let checkpoint = checkpoint::load(&*disk);
        let snapshot = unless_newer(Snapshot::open(&*disk), &mut faults)?.flatten();
        for &number in numbers {
            match unless_newer(Segment::open(&*disk, number), &mut faults)? {
                Some((segment, _)) => _ = segments.insert(number, segment),
                None => unreadable.push(number),
            }
        }
        let store_id = segments.values().next_back().map(|segment| segment.header.store_id);
        let store_id = store_id.or(snapshot.as_ref().map(|snapshot| snapshot.head.store_id));
        let store_id = store_id.or(checkpoint.as_ref().map(|saved| saved.store_id)).unwrap_or_default();
        for number in unreadable {
            segments.insert(number, Segment::open_without_header(&*disk, number, store_id)?);
        }
        if segments.is_empty() {
            let cause = std::io::ErrorKind::NotFound.into();
            return Err(Error::Io { action: "find a log in", path: disk.path(""), cause });
        }
        segments.retain(|&number, segment| {
            let is_foreign = segment.header.store_id != store_id;
            faults.extend(
                is_foreign.then(|| damage(&*disk, number, 0, "the file belongs to another data directory")),
            );
            !is_foreign
        });
        let snapshot = snapshot.filter(|snapshot| snapshot.head.store_id == store_id);
        let checkpoint = checkpoint.filter(|saved| saved.store_id == store_id);
        Ok(Self { disk, segments, snapshot, checkpoint, faults })
    }

    fn base(&self) -> Start {
        Snapshot::start_of(self.snapshot.as_ref())
    }

    /// Reports all damage, and the intact records after the entry `applied_index`, in order. A
    /// torn tail was never acknowledged, so it is neither.
    pub fn scan<E>(
        &mut self,
        applied_index: u64,
        mut report: impl FnMut(Finding) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        self.faults.drain(..).try_for_each(|fault| report(Finding::Damage(fault)))?;
        let (disk, base) = (&*self.disk, self.base());
        let proven = self.checkpoint.as_ref().map_or(0, |saved| saved.applied_index).max(base.applied_index);
        let last = self.segments.keys().next_back().copied().unwrap_or_default();
        for number in (base.segment..last).filter(|number| !self.segments.contains_key(number)) {
            report(Finding::Damage(damage(disk, number, 0, "the file is missing")))?;
        }
        for (&number, segment) in &self.segments {
            let (pieces, end) = scan(segment);
            let marks =
                pieces.iter().map(|piece| if let Piece::Entry(it) = piece { it.durable_index } else { 0 });
            // Without its header, perhaps no entry can be checked, and only its records can.
            let known_durable = if number < last || segment.header.first_index == 0 {
                u64::MAX
            } else {
                marks.fold(proven, u64::max)
            };
            // The entry that is being read, as far as that can be told.
            let mut index = segment.header.first_index.saturating_sub(1);
            for piece in &pieces {
                match piece {
                    Piece::Entry(header) => index = header.index,
                    Piece::Frame(location, framed) if index > applied_index => {
                        for (location, record) in Records::of_frames(*location, framed.clone()) {
                            report(Finding::Record(location, record))?;
                        }
                    }
                    Piece::Frame(..) => {}
                    &Piece::Gap { position, size, is_header } => {
                        index += u64::from(is_header);
                        if index > known_durable {
                            break;
                        }
                        report(Finding::Damage(damage(
                            disk,
                            number,
                            position,
                            format!("{size} bytes fail their checksum"),
                        )))?;
                    }
                }
            }
            let next = self.segments.get(&(number + 1)).map(|next| next.header.first_index.saturating_sub(1));
            let expected = if number == last { proven } else { next.unwrap_or(0) };
            if index < expected {
                let problem =
                    format!("entries {} to {expected} were once on disk, but are missing", index + 1);
                report(Finding::Damage(damage(disk, number, end, problem)))?;
            }
        }
        Ok(())
    }

    /// Copies the log to an empty `target`, as far as it is written, and gives the bytes copied.
    /// The index is left out, as the first start there builds it. A log with damage is refused.
    pub fn copy_to(mut self, target: &dyn Disk) -> Result<u64> {
        self.scan(
            u64::MAX,
            |finding| if let Finding::Damage(damage) = finding { Err(damage) } else { Ok(()) },
        )?;
        let segments = self.segments.values().map(|segment| {
            (Segment::name(segment.header.number), segment.intact_start(), segment.header.size)
        });
        let snapshot =
            self.snapshot.iter().map(|it| (SNAPSHOT_FILE.into(), it.bytes.clone(), it.bytes.len()));
        let mut copied = 0;
        // Newest first: a copy that is cut off then lacks its start, and cannot pass for whole.
        for (name, bytes, size) in segments.rev().chain(snapshot) {
            create_atomically(target, &name, |file| {
                file.set_size(size as u64)
                    .and_then(|()| file.write_at(&bytes, 0))
                    .context("write", target, &name)
            })?;
            copied += bytes.len() as u64;
        }
        Ok(copied)
    }

    /// Begins a new store on an empty `target`, from the snapshot. If it `may_use_index`, which a
    /// running broker changes, it begins from the checkpoint instead where that is intact.
    pub fn salvage(&self, target: Arc<dyn Disk>, options: Options, may_use_index: bool) -> Result<Salvage> {
        let reserved = Reserved::new(target);
        let target: Arc<dyn Disk> = Arc::new(reserved.clone());
        let options = crate::open::fitted(&*target, options)?;
        let mut index = Builder::new(Index::create(&target, options.seed, options.index_cache_bytes)?);
        let checkpoint =
            self.checkpoint.as_ref().zip(self.disk.open(INDEX_FILE).ok()).filter(|(saved, file)| {
                may_use_index
                    && saved.applied_index >= self.base().applied_index
                    && read_frozen(&*self.disk, &**file, &saved.index, |_| Ok(())).is_ok()
            });
        let (state, applied_index) = match (checkpoint, &self.snapshot) {
            (Some((saved, file)), _) => {
                read_frozen(&*self.disk, &*file, &saved.index, |rows| index.add(rows))?;
                (Some(saved.state.clone()), saved.applied_index)
            }
            (None, Some(snapshot)) => {
                snapshot.read_rows(|rows| index.add(rows))?;
                (Some(snapshot.head.state.clone()), snapshot.head.applied_index)
            }
            (None, None) => (None, 0),
        };
        let index = index.finish()?;
        let last = self.segments.keys().copied().chain(index.segments().map(|(number, _)| number)).max();
        let (number, size) = (last.unwrap_or_default() + 1, options.segment_size);
        let header =
            SegmentHeader { format: FORMAT_VERSION, number, store_id: options.seed, first_index: 1, size };
        let (head, file) = Segment::create(&*target, header)?;
        let mut segments = self.segments.clone();
        segments.insert(number, head);
        let (mut log, writer) = Log::resume(target, segments, file, size, None);
        index.segments().for_each(|(number, _)| log.expect_segment(number));
        Ok(Salvage { store: Store::new(reserved, options, log, index), writer, state, applied_index })
    }
}
