//! Checks every entry of one segment, and writes another node's copy over each that is damaged.
//!
//! All nodes have an entry at the same place, so the place is all that has to be asked for.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::ops::Range;
use std::sync::Arc;

use super::ReplicaLog;
use super::open::last_known_commit;
use super::outline::{Identity, Membership, Outline};
use super::walk::{Place, Walk};
use crate::disk::{Context, Disk, File};
use crate::log::{
    ENTRY_ALIGNMENT, Entry, EntryHeader, FIRST_ENTRY, PackedEntry, Piece, Segment, SegmentHeader, damage,
    scan,
};
use crate::snapshot::Snapshot;
use crate::{Error, Location, Result};

const BYTES_PER_STEP: usize = 1 << 20;

/// What a node has from some place on.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Copies {
    /// None if it lacks the place, or is damaged there too.
    #[prost(message, repeated, tag = "1")]
    entries: Vec<PackedEntry>,
    /// The last entry that it has, and knows to be committed.
    #[prost(uint64, tag = "2")]
    committed: u64,
}

/// What an [`Examination`] has come to.
#[derive(Clone, Copy)]
pub enum Look {
    /// It needs another step.
    GoesOn,
    /// There is no intact entry at this place, though there may have to be one.
    Lacks(Location),
    /// It has come to the end, and all that it has written is on the disk.
    Done,
}

/// The examination of one segment. Its methods that take `&mut self` wait for the disk.
pub struct Examination {
    disk: Arc<dyn Disk>,
    outline: Outline,
    is_head: bool,
    /// Both are `None` if the file is missing. The header is also `None` if it is damaged.
    file: Option<Arc<dyn File>>,
    header: Option<SegmentHeader>,
    /// Its index is zero while there is no header.
    at: Place,
    /// The last entry of the segment, if the next segment is there to show it.
    last_of_segment: Option<u64>,
    /// No later entry is looked at. At a start, it follows from what the file has.
    limit: Option<u64>,
    look: Look,
    copies: VecDeque<Entry>,
    repairs: u64,
    /// Of the entries that it has passed.
    checksum: crc32fast::Hasher,
    /// At a start, a repair after a gap could wipe out the proof that the gap was once on the disk.
    stops_at_gap: bool,
    gaps: Vec<Range<Location>>,
}

fn header_of(file: &dyn File, number: u32) -> Option<SegmentHeader> {
    let mut bytes = [0; SegmentHeader::SIZE];
    file.read_at(&mut bytes, 0).ok()?;
    SegmentHeader::decode(&bytes).ok().filter(|header| header.number == number)
}

impl Examination {
    /// For a directory that [`ReplicaLog::open`] has refused.
    pub fn at_start(disk: Arc<dyn Disk>, number: u32) -> Result<Self> {
        let outline = Outline::load(&*disk)?;
        Self::begin(disk, outline, number, None)
    }

    fn begin(disk: Arc<dyn Disk>, outline: Outline, number: u32, limit: Option<u64>) -> Result<Self> {
        let name = Segment::name(number);
        let file = match disk.open(&name) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            opened => Some(opened.context("open", &*disk, &name)?),
        };
        let next = disk.open(&Segment::name(number + 1)).ok().and_then(|file| header_of(&*file, number + 1));
        let header = file.as_ref().and_then(|file| header_of(&**file, number));
        let mut examination = Self {
            is_head: Segment::numbers(&*disk)?.last().is_none_or(|&last| last <= number),
            disk,
            outline,
            file,
            header: None,
            at: Place { segment: number, position: FIRST_ENTRY, index: 0 },
            last_of_segment: next.map(|next| next.first_index - 1),
            limit,
            look: Look::GoesOn,
            copies: VecDeque::new(),
            repairs: 0,
            checksum: crc32fast::Hasher::new(),
            stops_at_gap: limit.is_none(),
            gaps: Vec::new(),
        };
        if let Some(header) = header {
            examination.go_by(header)?;
        }
        examination.step()?;
        Ok(examination)
    }

    /// Whose log it is.
    pub fn identity(&self) -> Identity {
        self.outline.identity
    }

    /// The latest members that this node knows of.
    pub fn membership(&self) -> Option<&Membership> {
        self.outline.memberships.last()
    }

    /// The file, as errors name it.
    pub fn path(&self) -> std::path::PathBuf {
        self.disk.path(&self.name())
    }

    /// Whether the file is gone. To go on would bring it back.
    pub fn is_missing(&self) -> bool {
        self.file.is_none()
    }

    /// How many entries and headers it has written again.
    pub fn repairs(&self) -> u64 {
        self.repairs
    }

    /// A checksum of the entries so far, which is the same on every node that has the same ones.
    pub fn checksum(&self) -> u32 {
        self.checksum.clone().finalize()
    }

    /// The damage that it has had to leave.
    pub fn gaps(&self) -> &[Range<Location>] {
        &self.gaps
    }

    fn name(&self) -> String {
        Segment::name(self.at.segment)
    }

    /// Gives the file its full size, and begins the walk.
    fn go_by(&mut self, header: SegmentHeader) -> Result<()> {
        let (disk, name) = (&*self.disk, self.name());
        let size = self.file.as_ref().map_or(Ok(0), |file| file.size()).context("read", disk, &name)?;
        if size < header.size as u64 && self.is_head {
            // No other node can say which entries this one has acknowledged there.
            return Err(damage(disk, header.number, size as usize, "the last file of the log is cut short"));
        }
        match &self.file {
            None => self.file = Some(Segment::create(disk, header)?.1),
            Some(file) if size < header.size as u64 || header_of(&**file, header.number).is_none() => {
                let sized = file.set_size(size.max(header.size as u64));
                sized.and_then(|()| file.write_at(&header.encode(), 0)).context("write", disk, &name)?;
                self.repairs += 1;
            }
            Some(_) => {}
        }
        if self.limit.is_none() && self.is_head {
            self.limit = Some(self.last_entry_once_had()?);
        }
        self.header = Some(header);
        self.at = Place::start_of(&header);
        Ok(())
    }

    /// A later entry must not be copied, because the outline may not know of it.
    fn last_entry_once_had(&self) -> Result<u64> {
        let (pieces, _) = scan(&Segment::open(&*self.disk, self.at.segment)?.0);
        let last_seen = pieces.iter().rev().find_map(|piece| match piece {
            Piece::Entry(header) => Some(header.index),
            _ => None,
        });
        Ok(last_seen.unwrap_or_default().max(last_known_commit(&*self.disk, &self.outline)))
    }

    fn place(&self) -> Location {
        Location::new(self.at.segment, self.at.position)
    }

    fn is_at_end(&self) -> bool {
        [self.limit, self.last_of_segment].into_iter().flatten().any(|last| self.at.index > last)
    }

    /// What it needs next.
    pub fn look(&self) -> Look {
        self.look
    }

    /// Checks some more entries.
    pub fn step(&mut self) -> Result<()> {
        self.look = self.check_some()?;
        Ok(())
    }

    fn check_some(&mut self) -> Result<Look> {
        let (Some(header), Some(file)) = (self.header, self.file.clone()) else {
            return Ok(if self.gaps.is_empty() { Look::Lacks(self.place()) } else { Look::Done });
        };
        let disk = self.disk.clone();
        let mut walk = Walk::new(&*disk, header, file.clone(), self.at);
        let end_of_step = self.at.position + BYTES_PER_STEP;
        while !self.is_at_end() {
            if self.at.position >= end_of_step {
                return Ok(Look::GoesOn);
            }
            match walk.take_entry() {
                Ok(entry) => self.pass(&entry),
                Err(Error::LogDamaged { .. }) => return self.repair_entry(&*file),
                Err(failure) => return Err(failure),
            }
        }
        if self.repairs > 0 {
            file.sync().context("sync", &*disk, &self.name())?;
        }
        Ok(Look::Done)
    }

    fn repair_entry(&mut self, file: &dyn File) -> Result<Look> {
        let Place { position, index, .. } = self.at;
        self.copies.retain(|copy| copy.position >= position);
        let Some(copy) =
            self.copies.pop_front_if(|copy| copy.position == position && copy.id().index == index)
        else {
            return Ok(Look::Lacks(self.place()));
        };
        file.write_at(&copy.for_repair(), position as u64).context("write", &*self.disk, &self.name())?;
        self.repairs += 1;
        self.pass(&copy);
        Ok(Look::GoesOn)
    }

    fn pass(&mut self, entry: &Entry) {
        let EntryHeader { term, index, frames_checksum, .. } = entry.header;
        for word in [term, index, frames_checksum.into()] {
            self.checksum.update(&word.to_le_bytes());
        }
        self.at = Place::after(entry);
    }

    /// Whether the node that has sent `copies` is far enough to have what is lacking, if there is any.
    pub fn is_answered_by(&self, copies: &Copies) -> bool {
        let without_header = || self.last_of_segment.or(self.limit).unwrap_or(self.outline.purged_index());
        copies.committed >= if self.header.is_some() { self.at.index } else { without_header() }
    }

    /// Takes another node's copies, and gives whether they have what is lacking.
    pub fn offer(&mut self, Copies { entries, committed }: Copies) -> Result<bool> {
        let is_ours = |entry: &Entry| {
            let id = entry.id();
            let is_same_log = if id.index <= self.outline.purged_index() {
                id.index <= committed
            } else {
                self.outline.term_of(id.index) == Some(id.term)
            };
            is_same_log
                && self.header.map_or(entry.segment.number == self.at.segment, |own| own == entry.segment)
        };
        self.copies = entries.into_iter().map_while(PackedEntry::unpack).take_while(is_ours).collect();
        let Some(first) = self.copies.front().filter(|first| first.position == self.at.position) else {
            return Ok(false);
        };
        let (header, index) = (first.segment, first.id().index);
        if self.header.is_none() {
            self.go_by(header)?;
        }
        if index == self.at.index {
            self.look = Look::GoesOn;
        }
        Ok(index == self.at.index)
    }

    /// No node has what is lacking. So either the segment ends here, or the damage stays and is passed.
    pub fn give_up(&mut self) -> Result<()> {
        self.look = Look::GoesOn;
        let rest_of_segment = self.place()..Location::new(self.at.segment + 1, 0);
        let (Some(header), Some(file)) = (self.header, &self.file) else {
            self.gaps.push(rest_of_segment);
            return Ok(());
        };
        let start = self.at.position;
        let read_rest = || {
            let mut rest = vec![0; (file.data_end()? as usize).min(header.size).saturating_sub(start)];
            file.read_at(&mut rest, start as u64).map(|()| rest)
        };
        let rest = read_rest().context("read", &*self.disk, &self.name())?;
        let is_damage = self.is_head || self.last_of_segment.is_some() || rest.iter().any(|&byte| byte != 0);
        let next = (ENTRY_ALIGNMENT..rest.len()).step_by(ENTRY_ALIGNMENT).find_map(|skip| {
            let later = EntryHeader::decode(&header, start + skip, &rest[skip..])?;
            Some(Place { position: start + skip, index: later.index, ..self.at })
        });
        match next.filter(|_| !self.stops_at_gap) {
            Some(next) => {
                self.at = next;
                self.gaps.push(rest_of_segment.start..self.place());
            }
            None => {
                self.limit = Some(0);
                self.gaps.extend(is_damage.then_some(rest_of_segment));
            }
        }
        Ok(())
    }
}

/// Each of these waits for the disk.
impl ReplicaLog {
    /// Begins to examine a segment. It stops after the entry `committed`, as later ones may be cut.
    pub fn examine(&self, number: u32, committed: u64) -> Result<Examination> {
        let outline = self.0.contents.lock().outline.clone();
        Examination::begin(Arc::new(self.0.disk.clone()), outline, number, Some(committed))
    }

    /// Learns of a segment that was missing, and that an examination has brought back.
    pub fn note_restored(&self, examination: &Examination) {
        let segments = &mut self.0.contents.lock().segments;
        if let Some(header) = examination.header
            && let Err(place) = segments.binary_search_by_key(&header.number, |segment| segment.number)
        {
            segments.insert(place, header);
        }
    }

    /// The intact entries from a place on, for the examination on another node. It fails if it cannot tell.
    pub fn copies_from(&self, place: Location, committed: u64) -> Result<Copies> {
        let mut entries = Vec::new();
        if let Some(mut walk) = self.walk_from(place)? {
            while walk.at.position < place.position() + BYTES_PER_STEP
                && walk.at.index <= self.durable_index()
            {
                match walk.take_entry() {
                    Ok(entry) => entries.push(entry.pack()),
                    Err(Error::LogDamaged { .. }) => break,
                    Err(failure) => return Err(failure),
                }
            }
        }
        Ok(Copies { entries, committed })
    }

    /// Gives `None` unless an entry begins there.
    fn walk_from(&self, place: Location) -> Result<Option<Walk<'_>>> {
        let (number, position) = (place.segment(), place.position());
        let header = self.0.contents.lock().segments.iter().find(|segment| segment.number == number).copied();
        let Some(header) = header else { return Ok(None) };
        let name = Segment::name(number);
        let mut bytes = [0; EntryHeader::SIZE];
        let read =
            self.disk().open(&name).and_then(|file| file.read_at(&mut bytes, position as u64).map(|()| file));
        let file = match read {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::UnexpectedEof) => {
                return Ok(None);
            }
            read => read.context("read", self.disk(), &name)?,
        };
        let start = |entry: EntryHeader| Place { segment: number, position, index: entry.index };
        Ok(EntryHeader::decode(&header, position, &bytes)
            .map(|it| Walk::new(self.disk(), header, file, start(it))))
    }

    /// Reads the whole snapshot. If it is damaged, the store that is open writes a new one.
    pub fn check_snapshot(&self) -> Result<()> {
        let checked = Snapshot::open(self.disk()).map(drop);
        if let Err(Error::LogDamaged { .. }) = checked {
            self.0.suspects.note_damaged_snapshot();
        }
        checked
    }
}
