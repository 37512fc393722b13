//! Gathers the records that come one after the other, and compresses them as a [pack](super::pack).

use std::ops::Range;

use super::pack;
use crate::work;

/// A reader of one record decompresses its whole pack. A larger pack would shrink only a little more.
const FULL_PACK: usize = 16 << 10;
/// Compression happens under the owner's lock, so it must be short.
const LARGEST_RECORD: usize = 132 << 10;
/// Less than this is not worth a try.
const LEAST_TO_COMPRESS: usize = 256;
/// The most bytes that the size of a record takes.
const SIZE_FIELD: usize = 3;
/// After packs that did not shrink, at most this many times their bytes pass before the next try.
const LONGEST_REST: usize = 64;

const _: () = assert!(FULL_PACK + SIZE_FIELD + LARGEST_RECORD <= pack::LARGEST_PLAIN);

#[derive(Default)]
pub(super) struct Packer {
    is_on: bool,
    /// The records of the open pack, each after its size.
    plain: Vec<u8>,
    records: Vec<Range<usize>>,
    compressed: Vec<u8>,
    /// So many bytes stay plain before it tries again.
    bytes_to_pass: usize,
    /// The last rest, as a multiple of the pack that did not shrink.
    rest: usize,
}

impl Packer {
    pub fn turn_on(&mut self) {
        self.is_on = true;
    }

    pub fn end_rest(&mut self) {
        self.bytes_to_pass = 0;
    }

    /// Learns of the next record, and gives whether it is to be packed.
    pub fn offer(&mut self, size: usize) -> bool {
        if self.bytes_to_pass > 0 {
            self.bytes_to_pass = self.bytes_to_pass.saturating_sub(size);
            return false;
        }
        self.is_on && size <= LARGEST_RECORD
    }

    /// Whether the open pack is to end before a record of `size`. A large record has a pack of its own, so
    /// that the readers of small ones need not decompress it.
    pub fn ends_before(&self, size: usize) -> bool {
        self.records.len() == pack::MOST_RECORDS || self.plain.len() >= FULL_PACK || size >= FULL_PACK
    }

    /// The most that a record adds to the log, if it begins a pack.
    pub fn most_bytes_for(size: usize) -> usize {
        pack::HEAD_SIZE + 1 + SIZE_FIELD + size
    }

    /// The most that the open pack will take in the log.
    pub fn most_bytes(&self) -> usize {
        if self.is_empty() { 0 } else { pack::HEAD_SIZE + self.records.len() + self.plain.len() }
    }

    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// Gives the number of the record within its pack.
    pub fn add(&mut self, size: usize, encode: impl FnOnce(&mut Vec<u8>)) -> usize {
        prost::encode_length_delimiter(size, &mut self.plain).expect("a vector grows");
        let start = self.plain.len();
        encode(&mut self.plain);
        assert_eq!(self.plain.len() - start, size, "a record has the size that was announced");
        self.records.push(start..self.plain.len());
        self.records.len() - 1
    }

    /// A record of the open pack.
    pub fn record(&self, number: usize) -> Option<&[u8]> {
        Some(&self.plain[self.records.get(number)?.clone()])
    }

    /// Appends the open pack to `buffer`, without its frame.
    pub fn finish(&mut self, buffer: &mut Vec<u8>) {
        let compressed = self.compress().map(|size| &self.compressed[..size]);
        pack::encode(buffer, self.records.len(), &self.plain, compressed);
        self.plain.clear();
        self.records.clear();
    }

    /// Gives the compressed size, if that saves an eighth.
    fn compress(&mut self) -> Option<usize> {
        let plain_size = self.plain.len();
        if plain_size < LEAST_TO_COMPRESS {
            return None;
        }
        work::count_scan(plain_size);
        let most = lz4_flex::block::get_maximum_output_size(plain_size);
        if self.compressed.len() < most {
            self.compressed.resize(most, 0);
        }
        let size = lz4_flex::block::compress_into(&self.plain, &mut self.compressed);
        let size = size.expect("the buffer has the largest size that is possible");
        let has_shrunk = size <= plain_size - plain_size / 8;
        // One failure alone may be one odd message among many that shrink.
        self.bytes_to_pass = if has_shrunk { 0 } else { plain_size * self.rest };
        self.rest = if has_shrunk { 0 } else { (self.rest * 2).clamp(1, LONGEST_REST) };
        has_shrunk.then_some(size)
    }
}
