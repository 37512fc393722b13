//! A *pack* is one frame that holds several records, compressed together.
//!
//! | Bytes    | 1 for each record | 3      | 1     | 4          | the rest                          |
//! |----------|-------------------|--------|-------|------------|-----------------------------------|
//! | Contents | 128 + its number  | `0xff` | codec | plain size | each record, after its varint size |
//!
//! The location of a packed record is that of its byte in the first field. So it is known before the pack is
//! compressed, and it leads back to the frame. No frame of a plain record has the top bit set in its fourth
//! byte, which tells the two kinds of location apart.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};

use super::format::Frame;

/// The numbers of records stay below that of [`END_OF_MARKS`].
pub(super) const MOST_RECORDS: usize = 127;
/// No pack holds more than this before it is compressed.
pub(super) const LARGEST_PLAIN: usize = 160 << 10;
const MARK: u8 = 0x80;
const END_OF_MARKS: [u8; 3] = [0xff; 3];
/// What a pack takes beside its marks and its records.
pub(super) const HEAD_SIZE: usize = Frame::SIZE + END_OF_MARKS.len() + 1 + 4;

const UNCOMPRESSED: u8 = 0;
const LZ4: u8 = 1;

/// How far before a location its pack begins, given the bytes there. It gives `None` for a plain record.
pub(super) fn distance_to_frame(at_location: [u8; Frame::SIZE]) -> Option<usize> {
    (at_location[3] >= MARK).then(|| Frame::SIZE + usize::from(at_location[0] & !MARK))
}

/// How many records a pack has.
pub(super) fn count_records(pack: &[u8]) -> usize {
    pack.iter().zip(0..MOST_RECORDS as u8).take_while(|&(&byte, number)| byte == MARK | number).count()
}

/// What its records take before compression.
pub(super) fn plain_size(pack: &[u8]) -> Option<usize> {
    let mut field = pack.get(count_records(pack) + END_OF_MARKS.len() + 1..)?;
    Some(field.try_get_u32_le().ok()? as usize)
}

/// Appends a pack without its frame. `plain` has its `count` records, and `compressed` is their LZ4 block.
pub(super) fn encode(buffer: &mut Vec<u8>, count: usize, plain: &[u8], compressed: Option<&[u8]>) {
    buffer.extend((0..count as u8).map(|number| MARK | number));
    buffer.extend(END_OF_MARKS);
    buffer.push(if compressed.is_some() { LZ4 } else { UNCOMPRESSED });
    buffer.put_u32_le(plain.len() as u32);
    buffer.extend_from_slice(compressed.unwrap_or(plain));
}

/// The records of a pack.
pub(super) struct Unpacked {
    plain: Bytes,
    records: Vec<Range<usize>>,
}

impl Unpacked {
    /// Gives `None` for bytes that are no pack of this release. It keeps no reference to them.
    pub fn decode(pack: &[u8]) -> Option<Self> {
        let count = count_records(pack);
        let mut fields = pack[count..].strip_prefix(&END_OF_MARKS)?;
        let codec = fields.try_get_u8().ok()?;
        let size = Some(fields.try_get_u32_le().ok()? as usize).filter(|&size| size <= LARGEST_PLAIN)?;
        let plain = match codec {
            UNCOMPRESSED => fields.to_vec(),
            LZ4 => lz4_flex::block::decompress(fields, size).ok()?,
            _ => return None,
        };
        let mut records = Vec::with_capacity(count);
        let mut rest = &plain[..];
        for _ in 0..count {
            let record_size = prost::decode_length_delimiter(&mut rest).ok()?;
            let start = plain.len() - rest.len();
            rest = rest.get(record_size..)?;
            records.push(start..start + record_size);
        }
        (rest.is_empty() && plain.len() == size).then(|| Self { plain: plain.into(), records })
    }

    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn record(&self, number: usize) -> Option<&[u8]> {
        Some(&self.plain[self.records.get(number)?.clone()])
    }

    /// Like [`Unpacked::record`], but it keeps all the others in memory too.
    pub fn shared_record(&self, number: usize) -> Option<Bytes> {
        self.record(number).map(|record| self.plain.slice_ref(record))
    }

    /// About what it takes in memory.
    pub fn size(&self) -> usize {
        const BOOKKEEPING: usize = 256;
        self.plain.len() + size_of_val(&*self.records) + BOOKKEEPING
    }
}
