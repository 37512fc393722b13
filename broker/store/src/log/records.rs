//! Goes through the records of frames that have passed their checksums.

use bytes::Bytes;

use super::format::{EntryHeader, Frame, SegmentHeader, kind};
use super::location::Location;
use super::pack::{self, Unpacked};

/// The records of an entry that has passed its checksums. Those of a pack that this release cannot read
/// are empty, which no record is.
pub struct Records {
    frames: Frames,
    pack: Option<OpenPack>,
}

/// How much there is to apply.
#[derive(Clone, Copy, Default)]
pub struct Extent {
    /// The number of records.
    pub records: usize,
    /// About their size before compression.
    pub plain_bytes: usize,
}

struct Frames {
    rest: Bytes,
    next: Location,
}

struct OpenPack {
    frame: Location,
    unpacked: Option<Unpacked>,
    numbers: std::ops::Range<usize>,
}

impl Iterator for Frames {
    type Item = (Location, Frame, Bytes);

    fn next(&mut self) -> Option<Self::Item> {
        let frame = Frame::decode(&self.rest)?;
        let location = self.next;
        self.next = location.after(Frame::SIZE + frame.size);
        let contents = self.rest.split_to(Frame::SIZE + frame.size).split_off(Frame::SIZE);
        Some((location, frame, contents))
    }
}

impl Records {
    pub(super) fn of(segment: &SegmentHeader, position: usize, header: &EntryHeader, payload: Bytes) -> Self {
        let frames = if header.kind == kind::RECORDS { payload } else { Bytes::new() };
        Self::of_frames(Location::new(segment.number, position + EntryHeader::SIZE), frames)
    }

    pub(crate) fn of_frames(first: Location, frames: Bytes) -> Self {
        Self { frames: Frames { rest: frames, next: first }, pack: None }
    }

    /// It decompresses nothing, and leaves out a pack that has been begun.
    pub(super) fn extent(self) -> Extent {
        let mut extent = Extent::default();
        for (_, frame, contents) in self.frames {
            if frame.is_pack {
                extent.records += pack::count_records(&contents);
                extent.plain_bytes += pack::plain_size(&contents).unwrap_or_default();
            } else {
                extent.records += 1;
                extent.plain_bytes += contents.len();
            }
        }
        extent
    }
}

impl Iterator for Records {
    type Item = (Location, Bytes);

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(pack) = &mut self.pack
                && let Some(number) = pack.numbers.next()
            {
                let record = pack.unpacked.as_ref().and_then(|unpacked| unpacked.shared_record(number));
                return Some((pack.frame.after(Frame::SIZE + number), record.unwrap_or_default()));
            }
            let (location, frame, contents) = self.frames.next()?;
            if !frame.is_pack {
                return Some((location, contents));
            }
            let numbers = 0..pack::count_records(&contents).max(1);
            self.pack = Some(OpenPack { frame: location, unpacked: Unpacked::decode(&contents), numbers });
        }
    }
}
