use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::format::{BadSegmentHeader, FIRST_ENTRY, SegmentHeader};
use crate::disk::{Context, Disk, File, Mapping, create_atomically};
use crate::{Error, Result};

/// One mapped file of the log. It holds no file descriptor.
#[derive(Clone)]
pub(crate) struct Segment {
    pub header: SegmentHeader,
    mapping: Arc<dyn Mapping>,
}

impl Segment {
    pub fn name(number: u32) -> String {
        format!("{number:010}.log")
    }

    pub fn number_of(name: &str) -> Option<u32> {
        name.strip_suffix(".log")?.parse().ok().filter(|&number| Self::name(number) == name)
    }

    /// The file appears with its header and full size, so a bad header always means damage.
    pub fn create(disk: &dyn Disk, header: SegmentHeader) -> Result<(Self, Arc<dyn File>)> {
        let name = Self::name(header.number);
        let file = create_atomically(disk, &name, |file| {
            file.allocate(header.size as u64)?;
            file.write_at(&header.encode(), 0)
        })?;
        Ok((Self { header, mapping: file.map().context("map", disk, &name)? }, file))
    }

    pub fn open(disk: &dyn Disk, number: u32) -> Result<(Self, Arc<dyn File>)> {
        let name = Self::name(number);
        let file = disk.open(&name).context("open", disk, &name)?;
        let size = file.size().context("read", disk, &name)? as usize;
        if size < FIRST_ENTRY {
            return Err(damage(disk, number, size, "the file is cut short"));
        }
        let mut bytes = [0; SegmentHeader::SIZE];
        file.read_at(&mut bytes, 0).context("read", disk, &name)?;
        let header = SegmentHeader::decode(&bytes).map_err(|bad| match bad {
            BadSegmentHeader::Newer(version) => Error::NewerFormat { path: disk.path(&name), version },
            BadSegmentHeader::Damaged => damage(disk, number, 0, "the segment header fails its checksum"),
        })?;
        if header.number != number {
            return Err(damage(disk, number, 0, format!("the file holds segment {}", header.number)));
        }
        if size < header.size {
            return Err(damage(disk, number, size, format!("the file should have {} bytes", header.size)));
        }
        Ok((Self { header, mapping: file.map().context("map", disk, &name)? }, file))
    }

    /// The bytes of `range`, unless it reaches outside the segment.
    pub fn get(&self, range: Range<usize>) -> Option<Bytes> {
        (range.start <= range.end && range.end <= self.header.size).then(|| self.mapping.clone().slice(range))
    }
}

pub(crate) fn damage(disk: &dyn Disk, segment: u32, position: usize, problem: impl Into<String>) -> Error {
    let path = disk.path(&Segment::name(segment));
    Error::LogDamaged { path, position: position as u64, problem: problem.into() }
}
