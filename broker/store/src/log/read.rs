//! Finds a record, wherever it is on its way to the disk.

use bytes::Bytes;

use super::format::Frame;
use super::unchecked::{Source, Unchecked, Unwritten};
use super::{Location, Log, Segment};
use crate::{Error, Result};

enum Place<'a> {
    /// With its number there.
    OpenPack(usize),
    Entry(Unwritten<'a>),
    File(&'a Segment),
}

impl Log {
    pub fn read(&self, location: Location) -> Result<Bytes> {
        self.locate(location, usize::MAX).read()
    }

    /// Finds a record of at most `size` bytes. It touches no page of a segment.
    pub fn locate(&self, location: Location, size: usize) -> Unchecked {
        let source = match self.place_of(location) {
            Some(Place::OpenPack(number)) => {
                Source::Read(self.packer.record(number).map(Bytes::copy_from_slice))
            }
            Some(Place::Entry(entry)) => Source::Read(self.reading.record(&entry, location, size)),
            Some(Place::File(segment)) => Source::File(segment.clone(), size),
            None => Source::Read(None),
        };
        Unchecked { reading: self.reading.clone(), location, source }
    }

    pub fn later_in_pack(&self, location: Location, steps: usize) -> Option<Location> {
        let later = match self.place_of(location)? {
            Place::OpenPack(number) => self.packer.len().checked_sub(number + 1),
            Place::Entry(entry) => self.reading.count_later(&entry, location),
            Place::File(segment) => self.reading.count_later(segment, location),
        };
        (steps <= later?).then(|| location.after(steps))
    }

    pub fn damage(&self, location: Location, problem: &str) -> Error {
        self.reading.witness.damage(location, problem)
    }

    pub fn largest_batch(&self) -> usize {
        self.reading.unpacking.largest_batch()
    }

    #[inline]
    fn place_of(&self, location: Location) -> Option<Place<'_>> {
        let open_pack = self.end_of_open();
        if location >= open_pack {
            return location.position().checked_sub(open_pack.position() + Frame::SIZE).map(Place::OpenPack);
        }
        let open = (&self.head, self.open_position, &self.open);
        let sealed = self.unwritten.iter().rev().map(|entry| (&entry.segment, entry.position, &entry.bytes));
        let unwritten = std::iter::once(open)
            .chain(sealed)
            .find(|(segment, position, _)| Location::new(segment.number, *position) <= location);
        match unwritten {
            Some((_, position, bytes)) => Some(Place::Entry(Unwritten { position, bytes })),
            None => self.segments.get(&location.segment).map(Place::File),
        }
    }
}
