//! The commit log: records gathered into entries, entries laid into segments.
//!
//! [`Log`] is the half that never blocks. It gives each record its place at once and keeps the
//! bytes until the [`Writer`], on another thread, reports them written.

mod allowance;
mod batch;
mod entry;
mod following;
mod format;
mod location;
mod pack;
mod packer;
mod prefetch;
mod read;
mod records;
mod recovery;
mod scan;
mod segment;
mod suspects;
mod unchecked;
mod unpacking;
mod writer;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

pub use batch::Batch;
pub use entry::{Entry, EntryId, PackedEntry};
pub use format::FORMAT_VERSION;
pub(crate) use format::{ENTRY_ALIGNMENT, EntryHeader, FIRST_ENTRY, Frame, LONE_TERM, SegmentHeader};
pub use location::Location;
pub use records::{Extent, Records};
pub use recovery::Replay;
pub(crate) use recovery::{RecoveredLog, Segments, Start};
pub(crate) use scan::{Piece, scan};
pub(crate) use segment::{Segment, damage};
pub use suspects::Suspects;
pub use unchecked::Unchecked;
pub(crate) use writer::most_allocated_ahead;
pub use writer::{Progress, Writer};

use crate::disk::{Disk, File};
use allowance::Allowance;
use batch::SealedEntry;
use format::kind;
use packer::Packer;
use prefetch::prefetch_room;
use suspects::Witness;
use unchecked::Reading;

/// An entry ends at this size before compression, unless it has one record. So a burst grows no buffer by
/// copying it, and a follower can apply an entry in one step.
const FULL_ENTRY: usize = 1 << 20;
/// Larger buffers are freed after a burst instead of being used again.
const MAX_SPARE_BUFFER: usize = 8 << 20;

pub(crate) struct Log {
    reading: Arc<Reading>,
    segment_size: usize,
    segments: BTreeMap<u32, Segment>,
    /// How much was written to each segment before the head, and to all of them.
    closed: BTreeMap<u32, u64>,
    closed_bytes: u64,
    /// The segment of the open entry, whose file the writer may not have made yet.
    head: SegmentHeader,
    open_position: usize,
    /// Room for a header, then framed records; or empty.
    open: Vec<u8>,
    /// The frames of its records. One pass over them all is quicker than a short one for each.
    open_frames: Vec<u8>,
    /// Its open pack follows the bytes of `open`.
    packer: Packer,
    allowance: Allowance,
    /// What compression has saved in the open entry.
    saved_bytes: usize,
    spare: Vec<u8>,
    unwritten: VecDeque<Arc<SealedEntry>>,
    unwritten_bytes: usize,
    term: u64,
    sealed_index: u64,
    taken_index: u64,
    durable_index: u64,
    /// The last entry that holds records, and the highest durable mark in any entry.
    filled_index: u64,
    marked_index: u64,
}

impl Log {
    /// Goes on in the last of `segments`: after `end`, a position and an index, or from its start.
    pub fn resume(
        disk: Arc<dyn Disk>,
        segments: BTreeMap<u32, Segment>,
        last_file: Arc<dyn File>,
        segment_size: usize,
        end: Option<(usize, u64)>,
    ) -> (Self, Writer) {
        let head = segments.values().next_back().expect("a log has a segment").header;
        let (position, index) = end.unwrap_or((FIRST_ENTRY, head.first_index - 1));
        let mut log = Self::new(disk.clone(), segments, segment_size, position, index);
        // A segment never mixes formats. An older release meets the new one's header before it
        // changes any file, and before it could pass over a field that it does not know.
        if head.format < FORMAT_VERSION {
            log.roll();
        }
        (log, Writer::new(disk, last_file, head, position, index))
    }

    /// A log whose last entry is `index`, and ends at `open_position` in the last of `segments`.
    fn new(
        disk: Arc<dyn Disk>,
        segments: BTreeMap<u32, Segment>,
        segment_size: usize,
        open_position: usize,
        index: u64,
    ) -> Self {
        let head = segments.values().next_back().expect("a log has a segment").header;
        let closed =
            segments.range(..head.number).map(|(&number, segment)| (number, segment.data_end as u64));
        let closed = BTreeMap::from_iter(closed);
        Self {
            reading: Reading::new(Witness { disk, suspects: None }),
            segment_size,
            segments,
            closed_bytes: closed.values().sum(),
            closed,
            head,
            open_position,
            open: Vec::new(),
            open_frames: Vec::new(),
            packer: Packer::default(),
            allowance: Allowance::default(),
            saved_bytes: 0,
            spare: Vec::new(),
            unwritten: VecDeque::new(),
            unwritten_bytes: 0,
            term: LONE_TERM,
            sealed_index: index,
            taken_index: index,
            durable_index: index,
            filled_index: index,
            marked_index: 0,
        }
    }

    pub fn term(&self) -> u64 {
        self.term
    }

    pub fn head_number(&self) -> u32 {
        self.head.number
    }

    fn head_bytes(&self) -> u64 {
        (self.open_position + self.open_bytes()) as u64
    }

    /// The most that the open entry will take.
    fn open_bytes(&self) -> usize {
        self.open.len() + self.packer.most_bytes()
    }

    pub fn expect_to_shrink(&mut self) {
        self.packer.end_rest();
        self.allowance.renew();
    }

    pub fn note_time(&mut self, now: u64) {
        self.allowance.note_time(now);
    }

    /// From now on, it compresses the records that shrink.
    pub fn compress(&mut self) {
        self.packer.turn_on();
    }

    pub fn bytes(&self) -> u64 {
        self.closed_bytes + self.head_bytes()
    }

    /// The number and bytes of the first segment from `number` on.
    pub fn segment_from(&self, number: u32) -> Option<(u32, u64)> {
        let closed = self.closed.range(number..).next().map(|(&number, &bytes)| (number, bytes));
        closed.or((number <= self.head.number).then(|| (self.head.number, self.head_bytes())))
    }

    pub fn has_segment(&self, number: u32) -> bool {
        number == self.head.number || self.closed.contains_key(&number)
    }

    /// Lists a segment whose file may be missing, so that what points into it is dealt with.
    pub fn expect_segment(&mut self, number: u32) {
        self.closed.entry(number).or_default();
    }

    pub fn retire(&mut self, number: u32) -> (u64, Option<Segment>) {
        let bytes = self.closed.remove(&number).unwrap_or_default();
        self.closed_bytes -= bytes;
        (bytes, self.segments.remove(&number))
    }

    pub fn store_id(&self) -> u64 {
        self.head.store_id
    }

    /// The entry that holds the latest record.
    pub fn last_index(&self) -> u64 {
        self.filled_index
    }

    pub fn unwritten_bytes(&self) -> usize {
        self.unwritten_bytes + self.open_bytes()
    }

    pub fn append(&mut self, size: usize, encode: impl FnOnce(&mut Vec<u8>)) -> Location {
        assert!(size > 0, "a record is never empty");
        if self.packer.ends_before(size) {
            self.close_pack();
        }
        if !self.packer.offer(size) || !self.allowance.admit(size, self.unwritten_bytes) {
            return self.append_plain(size, encode);
        }
        self.open_entry(Packer::most_bytes_for(size));
        self.filled_index = self.sealed_index + 1;
        self.end_of_open().after(Frame::SIZE + self.packer.add(size, encode))
    }

    fn append_plain(&mut self, size: usize, encode: impl FnOnce(&mut Vec<u8>)) -> Location {
        self.close_pack();
        self.open_entry(Frame::SIZE + size);
        let (location, start) = (self.end_of_open(), self.open.len());
        self.open.reserve(Frame::SIZE + size);
        self.open.extend([0; Frame::SIZE]);
        encode(&mut self.open);
        let record = &self.open[start + Frame::SIZE..];
        assert_eq!(record.len(), size, "a record has the size that was announced");
        self.put_frame(start, Frame::encode(location, record));
        self.filled_index = self.sealed_index + 1;
        // The next record is often as large as this one.
        prefetch_room(&mut self.open, size);
        location
    }

    fn close_pack(&mut self) {
        if self.packer.is_empty() {
            return;
        }
        let (location, start) = (self.end_of_open(), self.open.len());
        let end_if_plain = self.open_bytes();
        self.open.extend([0; Frame::SIZE]);
        self.packer.finish(&mut self.open);
        self.saved_bytes += end_if_plain - self.open.len();
        self.put_frame(start, Frame::encode_pack(location, &self.open[start + Frame::SIZE..]));
    }

    /// Where the next frame goes, or that of the open pack.
    fn end_of_open(&self) -> Location {
        Location::new(self.head.number, self.open_position + self.open.len())
    }

    fn put_frame(&mut self, start: usize, frame: [u8; Frame::SIZE]) {
        self.open[start..][..Frame::SIZE].copy_from_slice(&frame);
        self.open_frames.extend(frame);
    }

    /// Makes sure that there is an open entry which can take `bytes` more.
    fn open_entry(&mut self, bytes: usize) {
        if self.open_bytes() > EntryHeader::SIZE && self.open_bytes() + self.saved_bytes + bytes > FULL_ENTRY
        {
            self.seal();
            self.open.reserve(FULL_ENTRY);
        }
        if self.open_position + self.open_bytes().max(EntryHeader::SIZE) + bytes > self.head.size {
            self.begin_segment(bytes);
        }
        if self.open.is_empty() {
            self.open.extend([0; EntryHeader::SIZE]);
        }
    }

    fn close_head(&mut self) {
        // A file takes whole blocks.
        let closed_bytes = self.open_position.next_multiple_of(4096) as u64;
        self.closed.insert(self.head.number, closed_bytes);
        self.closed_bytes += closed_bytes;
    }

    fn begin_segment(&mut self, bytes: usize) {
        let first_index = self.seal() + 1;
        self.close_head();
        let number = self.head.number + 1;
        let size = SegmentHeader::size_for(EntryHeader::SIZE + bytes, self.segment_size);
        self.head = SegmentHeader { format: FORMAT_VERSION, number, first_index, size, ..self.head };
        self.open_position = FIRST_ENTRY;
    }

    /// Begins the next segment, with an entry so that the writer makes its file.
    pub fn roll(&mut self) {
        self.begin_segment(0);
        self.open_entry(0);
    }

    /// Closes the open entry, if there is one, and gives the index of the last.
    pub fn seal(&mut self) -> u64 {
        self.close_pack();
        self.seal_as(if self.open.len() > EntryHeader::SIZE { kind::RECORDS } else { kind::BLANK })
    }

    fn seal_as(&mut self, kind: u8) -> u64 {
        if self.open.is_empty() {
            return self.sealed_index;
        }
        let mut bytes = std::mem::replace(&mut self.open, std::mem::take(&mut self.spare));
        self.sealed_index += 1;
        self.marked_index = self.durable_index;
        let header = EntryHeader {
            payload_size: bytes.len() - EntryHeader::SIZE,
            frames_checksum: crc32fast::hash(&self.open_frames),
            version: FORMAT_VERSION as u8,
            kind,
            term: self.term,
            index: self.sealed_index,
            durable_index: self.durable_index,
        };
        self.open_frames.clear();
        self.saved_bytes = 0;
        let position = self.open_position;
        header.encode(&self.head, position, &mut bytes);
        bytes.resize(header.entry_size(), 0);
        self.open_position += bytes.len();
        self.unwritten_bytes += bytes.len();
        self.unwritten.push_back(Arc::new(SealedEntry {
            segment: self.head,
            position,
            index: header.index,
            bytes,
        }));
        self.sealed_index
    }

    pub fn needs_commit_marker(&self) -> bool {
        self.marked_index < self.filled_index && self.filled_index <= self.durable_index
    }

    pub fn add_commit_marker(&mut self) {
        if self.needs_commit_marker() {
            self.open_entry(0);
        }
    }

    pub fn has_batch(&self) -> bool {
        !self.open.is_empty() || self.taken_index < self.sealed_index
    }

    pub fn take_batch(&mut self) -> Batch {
        self.seal();
        let taken = std::mem::replace(&mut self.taken_index, self.sealed_index);
        Batch(self.unwritten.iter().filter(|entry| entry.index > taken).cloned().collect())
    }

    pub fn advance(&mut self, progress: Progress) {
        self.segments
            .extend(progress.new_segments.into_iter().map(|segment| (segment.header.number, segment)));
        self.durable_index = progress.durable_index;
        while let Some(entry) = self.unwritten.pop_front_if(|entry| entry.index <= progress.written_index) {
            self.unwritten_bytes -= entry.bytes.len();
            if let Some(entry) = Arc::into_inner(entry).filter(|e| e.bytes.capacity() <= MAX_SPARE_BUFFER) {
                self.spare = entry.bytes;
                self.spare.clear();
            }
        }
    }
}
