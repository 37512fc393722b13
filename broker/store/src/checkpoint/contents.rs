//! What a checkpoint holds, and its bytes.

use bytes::{Buf, BufMut, Bytes};

use super::file::CHECKPOINT_FILE;
use crate::disk::Disk;
use crate::index::{Allocation, IndexState, PageId, Shape, TABLES};

const MAGIC: [u8; 8] = *b"REENTRYC";
/// The version of both this file and the pages of the index.
const LAYOUT_VERSION: u32 = 3;
/// That of a log of format 1. It differs only in having fewer tables.
const OLDER_LAYOUT: u32 = 2;
const OLDER_TABLES: usize = 24;

pub(crate) struct Contents {
    pub store_id: u64,
    pub term: u64,
    pub applied_index: u64,
    /// The segment that holds the entry `applied_index`.
    pub segment: u32,
    pub index: IndexState,
    pub state: Bytes,
}

impl Contents {
    pub(super) fn encode(&self) -> Vec<u8> {
        let IndexState { allocation, trees, file_size } = &self.index;
        let mut bytes = MAGIC.to_vec();
        bytes.put_u32_le(LAYOUT_VERSION);
        bytes.put_u32_le(self.segment);
        for word in [self.store_id, self.term, self.applied_index, *file_size, allocation.salt] {
            bytes.put_u64_le(word);
        }
        for (root, shape) in trees {
            bytes.put_u64_le(root.map_or(0, PageId::to_word));
            bytes.put_slice(&[shape.key_words, shape.value_words]);
        }
        let counts = [allocation.generation, allocation.page_count, allocation.free.len() as u32];
        counts.iter().chain(&allocation.free).for_each(|&number| bytes.put_u32_le(number));
        bytes.put_slice(&self.state);
        bytes.put_u32_le(crc32fast::hash(&bytes));
        bytes
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let (covered, checksum) = bytes.split_last_chunk()?;
        let mut fields = covered.strip_prefix(&MAGIC)?;
        if u32::from_le_bytes(*checksum) != crc32fast::hash(covered) {
            return None;
        }
        let tables = match fields.get_u32_le() {
            LAYOUT_VERSION => TABLES,
            OLDER_LAYOUT => OLDER_TABLES,
            _ => return None,
        };
        let segment = fields.get_u32_le();
        let [store_id, term, applied_index, file_size, salt] = std::array::from_fn(|_| fields.get_u64_le());
        let mut trees = [(None, Shape::default()); TABLES];
        for (root, shape) in &mut trees[..tables] {
            *root = PageId::from_word(fields.get_u64_le());
            *shape = Shape { key_words: fields.get_u8(), value_words: fields.get_u8() };
        }
        let [generation, page_count, free_count] = std::array::from_fn(|_| fields.get_u32_le());
        let free = (0..free_count).map(|_| fields.get_u32_le()).collect();
        let allocation = Allocation { salt, generation, page_count, free };
        let index = IndexState { allocation, trees, file_size };
        Some(Self { store_id, term, applied_index, segment, index, state: Bytes::copy_from_slice(fields) })
    }
}

pub(crate) fn load(disk: &dyn Disk) -> Option<Contents> {
    let file = disk.open(CHECKPOINT_FILE).ok()?;
    let mut bytes = vec![0; file.size().ok()? as usize];
    file.read_at(&mut bytes, 0).ok()?;
    Contents::decode(&bytes)
}
