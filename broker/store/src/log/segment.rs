use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::format::{BadSegmentHeader, EntryHeader, FIRST_ENTRY, FORMAT_VERSION, Frame, SegmentHeader};
use crate::disk::{Context, Disk, File, Mapping, create_atomically};
use crate::{Error, Result};

/// One mapped file of the log. It holds no file descriptor.
#[derive(Clone)]
pub(crate) struct Segment {
    pub header: SegmentHeader,
    /// Where its data ended when it was opened. Reading a hole can allocate space, which causes a SIGBUS on
    /// a full disk.
    pub data_end: usize,
    mapping: Arc<dyn Mapping>,
}

impl Segment {
    pub fn name(number: u32) -> String {
        format!("{number:010}.log")
    }

    /// The numbers of the segments on `disk`, in order.
    pub fn numbers(disk: &dyn Disk) -> Result<Vec<u32>> {
        let names = disk.list().context("list", disk, "")?;
        let mut numbers: Vec<u32> = names.iter().filter_map(|name| Self::number_of(name)).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    pub fn number_of(name: &str) -> Option<u32> {
        name.strip_suffix(".log")?.parse().ok().filter(|&number| Self::name(number) == name)
    }

    /// The file is created atomically, with its header and its full size. So a bad header always means
    /// damage.
    pub fn create(disk: &dyn Disk, header: SegmentHeader) -> Result<(Self, Arc<dyn File>)> {
        let name = Self::name(header.number);
        let file = create_atomically(disk, &name, |file| {
            let sized = file.set_size(header.size as u64);
            sized.and_then(|()| file.write_at(&header.encode(), 0)).context("create", disk, &name)
        })?;
        Ok((Self::map(disk, header, &*file)?, file))
    }

    fn map(disk: &dyn Disk, header: SegmentHeader, file: &dyn File) -> Result<Self> {
        let mapped = file.map().and_then(|mapping| Ok((mapping, file.data_end()? as usize)));
        let (mapping, data_end) = mapped.context("map", disk, &Self::name(header.number))?;
        Ok(Self { header, data_end: data_end.min(header.size), mapping })
    }

    /// Opens a file whose header or size is wrong. Its first index is unknown, and is set to zero.
    pub fn open_without_header(disk: &dyn Disk, number: u32, store_id: u64) -> Result<Self> {
        let name = Self::name(number);
        let file = disk.open(&name).context("open", disk, &name)?;
        let size = file.size().context("read", disk, &name)? as usize;
        Self::map(
            disk,
            SegmentHeader { format: FORMAT_VERSION, number, store_id, first_index: 0, size },
            &*file,
        )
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
        Ok((Self::map(disk, header, &*file)?, file))
    }

    /// The entry at `position`, if its header is intact.
    pub fn entry_at(&self, position: usize) -> Option<(EntryHeader, Bytes)> {
        let payload = (position < self.data_end).then_some(position + EntryHeader::SIZE)?;
        let header = EntryHeader::decode(&self.header, position, &self.get_as_opened(position..payload)?)?;
        Some((header, self.get_as_opened(payload..payload + header.payload_size)?))
    }

    /// Like [`Segment::get`], but it reads no hole. It returns zeros for the bytes after `data_end`.
    pub fn get_as_opened(&self, range: Range<usize>) -> Option<Bytes> {
        let mapped = self.get(range.clone())?;
        if range.end <= self.data_end {
            return Some(mapped);
        }
        let mut padded = vec![0; range.len()];
        let data = self.data_end.saturating_sub(range.start);
        padded[..data].copy_from_slice(&mapped[..data]);
        Some(padded.into())
    }

    /// The segment's bytes, up to the first entry that is not intact.
    pub fn intact_start(&self) -> Bytes {
        let mut end = FIRST_ENTRY;
        while let Some((header, _)) =
            self.entry_at(end).filter(|(header, payload)| header.matches(&self.header, end, payload))
        {
            end += header.entry_size();
        }
        self.get_as_opened(0..end).unwrap_or_default()
    }

    /// The term of the last entry whose header can be reached.
    pub fn last_term(&self) -> Option<u64> {
        let mut position = FIRST_ENTRY;
        let mut term = None;
        while let Some((header, _)) = self.entry_at(position) {
            term = Some(header.term);
            position += header.entry_size();
        }
        term
    }

    /// The bytes at `position`, where a frame may be.
    pub fn peek(&self, position: usize) -> Option<[u8; Frame::SIZE]> {
        (position + Frame::SIZE <= self.header.size).then(|| {
            let mut bytes = [0; Frame::SIZE];
            self.mapping.copy(position, &mut bytes);
            bytes
        })
    }

    /// The bytes of `range`, unless it reaches outside the segment.
    pub fn get(&self, range: Range<usize>) -> Option<Bytes> {
        (range.start <= range.end && range.end <= self.header.size).then(|| self.mapping.clone().slice(range))
    }
}

impl Error {
    /// The number of the segment in which it has found damage, if that is what it says.
    pub fn damaged_segment(&self) -> Option<u32> {
        let Self::LogDamaged { path, .. } = self else { return None };
        Segment::number_of(path.file_name()?.to_str()?)
    }
}

pub(crate) fn damage(disk: &dyn Disk, segment: u32, position: usize, problem: impl Into<String>) -> Error {
    let path = disk.path(&Segment::name(segment));
    Error::LogDamaged { path, position: position as u64, problem: problem.into() }
}
