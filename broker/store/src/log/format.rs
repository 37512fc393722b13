//! The bytes of segment headers, entries and records. `docs/storage.md` has them as tables.

use bytes::{Buf, BufMut};

use super::location::Location;

/// The log format that this release writes, and the newest that it reads.
pub const FORMAT_VERSION: u32 = 2;

const SEGMENT_MAGIC: [u8; 8] = *b"REENTRYL";
/// The header has a block to itself, so that appending never rewrites it.
pub(crate) const FIRST_ENTRY: usize = 4096;
pub(crate) const ENTRY_ALIGNMENT: usize = 8;
/// A lone broker never holds an election, so its term does not change. Those of a cluster are higher.
pub(crate) const LONE_TERM: u64 = 1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct SegmentHeader {
    pub format: u32,
    pub number: u32,
    pub store_id: u64,
    pub first_index: u64,
    pub size: usize,
}

pub(crate) enum BadSegmentHeader {
    Damaged,
    Newer(u32),
}

impl SegmentHeader {
    pub const SIZE: usize = 44;

    /// The size of a segment that begins with an entry of `bytes`.
    pub fn size_for(bytes: usize, usual_size: usize) -> usize {
        usual_size.max((FIRST_ENTRY + bytes).next_multiple_of(ENTRY_ALIGNMENT))
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = SEGMENT_MAGIC.to_vec();
        bytes.put_u32_le(self.format);
        bytes.put_u32_le(self.number);
        bytes.put_u64_le(self.store_id);
        bytes.put_u64_le(self.first_index);
        bytes.put_u64_le(self.size as u64);
        bytes.put_u32_le(crc32fast::hash(&bytes));
        bytes
    }

    pub fn decode(bytes: &[u8; Self::SIZE]) -> Result<Self, BadSegmentHeader> {
        let (covered, mut checksum) = bytes.split_at(Self::SIZE - 4);
        let mut fields = covered.strip_prefix(&SEGMENT_MAGIC).ok_or(BadSegmentHeader::Damaged)?;
        if checksum.get_u32_le() != crc32fast::hash(covered) {
            return Err(BadSegmentHeader::Damaged);
        }
        match fields.get_u32_le() {
            version if version > FORMAT_VERSION => Err(BadSegmentHeader::Newer(version)),
            format => Ok(Self {
                format,
                number: fields.get_u32_le(),
                store_id: fields.get_u64_le(),
                first_index: fields.get_u64_le(),
                size: fields.get_u64_le() as usize,
            }),
        }
    }

    /// The checksum includes the entry's location. So old bytes on the disk, or bytes in a message's body,
    /// cannot be mistaken for an entry.
    fn entry_checksum(&self, position: usize, covered: &[u8]) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&self.store_id.to_le_bytes());
        hasher.update(&self.number.to_le_bytes());
        hasher.update(&(position as u32).to_le_bytes());
        hasher.update(covered);
        hasher.finalize()
    }
}

/// What an entry holds.
pub(crate) mod kind {
    pub const BLANK: u8 = 0;
    pub const RECORDS: u8 = 1;
    /// The members of a cluster, in one frame.
    pub const MEMBERSHIP: u8 = 2;
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct EntryHeader {
    pub payload_size: usize,
    /// The checksum of the records' frames. Each frame has the checksum of its record, so no byte is
    /// checksummed twice.
    pub frames_checksum: u32,
    pub version: u8,
    pub kind: u8,
    pub term: u64,
    pub index: u64,
    /// The last entry known to be on disk when this one was written.
    pub durable_index: u64,
}

impl EntryHeader {
    pub const SIZE: usize = 40;

    pub fn encode(&self, segment: &SegmentHeader, position: usize, bytes: &mut [u8]) {
        let (checksum, covered) = bytes[..Self::SIZE].split_at_mut(4);
        let mut fields = &mut *covered;
        fields.put_u32_le(self.payload_size as u32);
        fields.put_u32_le(self.frames_checksum);
        fields.put_slice(&[self.version, self.kind, 0, 0]);
        fields.put_u64_le(self.term);
        fields.put_u64_le(self.index);
        fields.put_u64_le(self.durable_index);
        checksum.copy_from_slice(&segment.entry_checksum(position, covered).to_le_bytes());
    }

    /// The header at the start of `bytes`, if an intact one is there.
    pub fn decode(segment: &SegmentHeader, position: usize, bytes: &[u8]) -> Option<Self> {
        let (mut checksum, covered) = bytes.get(..Self::SIZE)?.split_at(4);
        let mut fields = covered;
        let payload_size = fields.get_u32_le() as usize;
        let frames_checksum = fields.get_u32_le();
        let [version, kind, 0, 0] = fields.get_u32_le().to_le_bytes() else { return None };
        let term = fields.get_u64_le();
        let index = fields.get_u64_le();
        let durable_index = fields.get_u64_le();
        let intact = version > 0
            && durable_index < index
            && checksum.get_u32_le() == segment.entry_checksum(position, covered);
        intact.then_some(Self { payload_size, frames_checksum, version, kind, term, index, durable_index })
    }

    /// Whether this release can read the entry.
    pub fn is_known(&self) -> bool {
        u32::from(self.version) <= FORMAT_VERSION && self.kind <= kind::MEMBERSHIP
    }

    /// The whole entry's size, padding included.
    pub fn entry_size(&self) -> usize {
        (Self::SIZE + self.payload_size).next_multiple_of(ENTRY_ALIGNMENT)
    }

    pub fn matches(&self, segment: &SegmentHeader, position: usize, mut payload: &[u8]) -> bool {
        let mut frames = crc32fast::Hasher::new();
        let end = position + Self::SIZE + payload.len();
        while !payload.is_empty() {
            let Some(record) = Frame::record_at(Location::new(segment.number, end - payload.len()), payload)
            else {
                return false;
            };
            frames.update(&payload[..Frame::SIZE]);
            payload = &payload[Frame::SIZE + record.len()..];
        }
        frames.finalize() == self.frames_checksum
    }
}

/// A frame comes before each record, so that the record can be checked without the rest of its entry. The
/// checksum is valid only at the frame's own location. So a misdirected write, or a message's body, cannot
/// be mistaken for a record.
pub(crate) struct Frame {
    pub size: usize,
    /// Whether it holds a [pack](super::pack) of records, and not one plain record.
    pub is_pack: bool,
    checksum: u32,
}

impl Frame {
    pub const SIZE: usize = 8;
    /// It is set in the size of a pack, and is XORed with its checksum.
    const PACK: u32 = 1 << 31;

    fn checksum(location: Location, record: &[u8]) -> u32 {
        crc32fast::hash(record) ^ location.position ^ location.segment.reverse_bits()
    }

    pub fn encode(location: Location, record: &[u8]) -> [u8; Self::SIZE] {
        (u64::from(Self::checksum(location, record)) << 32 | record.len() as u64).to_le_bytes()
    }

    pub fn encode_pack(location: Location, pack: &[u8]) -> [u8; Self::SIZE] {
        let in_both_fields = u64::from(Self::PACK) << 32 | u64::from(Self::PACK);
        (u64::from_le_bytes(Self::encode(location, pack)) ^ in_both_fields).to_le_bytes()
    }

    /// A record is never empty, so zeroed bytes are not one.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut fields = bytes.get(..Self::SIZE)?;
        let size = fields.get_u32_le();
        let pack = size & Self::PACK;
        let frame =
            Self { size: (size ^ pack) as usize, is_pack: pack != 0, checksum: fields.get_u32_le() ^ pack };
        (frame.size > 0).then_some(frame)
    }

    /// The record whose frame is at the start of `bytes`, if an intact one is there.
    pub fn record_at(location: Location, bytes: &[u8]) -> Option<&[u8]> {
        let frame = Self::decode(bytes)?;
        bytes.get(Self::SIZE..Self::SIZE + frame.size).filter(|record| frame.matches(location, record))
    }

    pub fn matches(&self, location: Location, record: &[u8]) -> bool {
        Self::checksum(location, record) == self.checksum
    }
}
