//! A record that has been found, but not read yet.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::format::Frame;
use super::location::Location;
use super::pack::{self, Unpacked};
use super::segment::Segment;
use super::suspects::Witness;
use super::unpacking::Unpacking;
use crate::{Error, Result, work};

/// What all readers of a log share.
pub(crate) struct Reading {
    pub witness: Witness,
    pub unpacking: Unpacking,
}

/// A part of a segment, in its file or still in memory.
pub(super) trait Stretch {
    /// The bytes at `position`, where a frame may be.
    fn peek(&self, position: usize) -> Option<[u8; Frame::SIZE]>;
    fn get(&self, range: Range<usize>) -> Option<Bytes>;
}

impl Stretch for Segment {
    fn peek(&self, position: usize) -> Option<[u8; Frame::SIZE]> {
        Segment::peek(self, position)
    }

    fn get(&self, range: Range<usize>) -> Option<Bytes> {
        Segment::get(self, range)
    }
}

/// An entry that has not been written.
pub(super) struct Unwritten<'a> {
    pub position: usize,
    pub bytes: &'a [u8],
}

impl Stretch for Unwritten<'_> {
    fn peek(&self, position: usize) -> Option<[u8; Frame::SIZE]> {
        self.bytes.get(position.checked_sub(self.position)?..)?.first_chunk().copied()
    }

    fn get(&self, range: Range<usize>) -> Option<Bytes> {
        let start = range.start.checked_sub(self.position)?;
        self.bytes.get(start..start + range.len()).map(Bytes::copy_from_slice)
    }
}

/// The contents of the frame at `location`, if it is intact and has at most `most` bytes.
fn checked(stretch: &impl Stretch, location: Location, frame: &Frame, most: usize) -> Option<Bytes> {
    let start = location.position() + Frame::SIZE;
    let bytes = stretch.get(start..start + frame.size.min(most))?;
    work::count_bytes(bytes.len());
    (bytes.len() == frame.size && frame.matches(location, &bytes)).then_some(bytes)
}

impl Reading {
    pub fn new(witness: Witness) -> Arc<Self> {
        Arc::new(Self { witness, unpacking: Unpacking::default() })
    }

    /// The record at `location`, if it is intact. It reads no more than `most` bytes of a plain record.
    pub(super) fn record(&self, stretch: &impl Stretch, location: Location, most: usize) -> Option<Bytes> {
        let there = stretch.peek(location.position())?;
        let Some(distance) = pack::distance_to_frame(there) else {
            return checked(stretch, location, &Frame::decode(&there)?, most);
        };
        let pack = self.pack(stretch, location, distance)?;
        let record = pack.record(distance - Frame::SIZE)?;
        work::count_bytes(record.len());
        Some(self.unpacking.hand_out(record))
    }

    /// How many records follow the one at `location` in its pack.
    pub(super) fn count_later(&self, stretch: &impl Stretch, location: Location) -> Option<usize> {
        let distance = pack::distance_to_frame(stretch.peek(location.position())?)?;
        self.pack(stretch, location, distance)?.len().checked_sub(distance - Frame::SIZE + 1)
    }

    /// The pack whose frame is at `distance` before `location`.
    fn pack(&self, stretch: &impl Stretch, location: Location, distance: usize) -> Option<Arc<Unpacked>> {
        let start = Location::new(location.segment, location.position().checked_sub(distance)?);
        self.unpacking.pack(start, || {
            let frame = Frame::decode(&stretch.peek(start.position())?).filter(|frame| frame.is_pack)?;
            let pack = Unpacked::decode(&checked(stretch, start, &frame, 2 * pack::LARGEST_PLAIN)?)?;
            work::count_bytes(pack.size());
            Some(pack)
        })
    }
}

/// It needs no [`Store`](crate::Store), so its pages can be read without the lock around that. Its
/// bytes stay readable even if retention removes their segment.
#[derive(Clone)]
pub struct Unchecked {
    pub(super) reading: Arc<Reading>,
    pub(super) location: Location,
    pub(super) source: Source,
}

#[derive(Clone)]
pub(super) enum Source {
    /// With the size of the record.
    File(Segment, usize),
    /// It had not been written, or its segment is missing.
    Read(Option<Bytes>),
}

impl Unchecked {
    /// Reads the record and checks it.
    pub fn read(&self) -> Result<Bytes> {
        let record = match &self.source {
            Source::File(segment, size) => self.reading.record(segment, self.location, *size),
            Source::Read(record) => record.clone(),
        };
        record.ok_or_else(|| self.reading.witness.failed_checksum(self.location))
    }

    /// An error that names its file and position.
    pub fn damage(&self, problem: &str) -> Error {
        self.reading.witness.damage(self.location, problem)
    }
}
