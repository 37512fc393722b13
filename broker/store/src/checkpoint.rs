//! The checkpoint file: the index's roots and the caller's state as of one log entry. It only
//! saves time, so one that is missing, damaged or of another version means a replay from the start.

use std::io;
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};

use crate::Result;
use crate::disk::{Context, Disk, File, create_atomically};
use crate::index::{Allocation, INDEX_FILE, IndexState, PageId};

const CHECKPOINT_FILE: &str = "checkpoint";
const MAGIC: [u8; 8] = *b"REENTRYC";
/// Covers this file and the pages of the index.
const LAYOUT_VERSION: u32 = 1;

pub(crate) struct Contents {
    pub store_id: u64,
    pub term: u64,
    pub applied_index: u64,
    pub state_version: u32,
    pub index: IndexState,
    pub state: Bytes,
}

/// A checkpoint that has been taken and waits to be saved, which any thread may do.
pub struct Checkpoint {
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) index_file: Arc<dyn File>,
    pub(crate) contents: Contents,
}

impl Checkpoint {
    /// Saves the checkpoint in place of the last one.
    ///
    /// # Panics
    /// Unless `durable_index` shows that the log is on disk as far as the checkpoint reaches.
    pub fn save(self, durable_index: u64) -> Result<()> {
        assert!(self.contents.applied_index <= durable_index, "a checkpoint never runs ahead of the log");
        self.index_file.sync().context("sync", &*self.disk, INDEX_FILE)?;
        let bytes = self.contents.encode();
        create_atomically(&*self.disk, CHECKPOINT_FILE, |file| file.write_at(&bytes, 0)).map(drop)
    }
}

impl Contents {
    fn encode(&self) -> Vec<u8> {
        let IndexState { allocation, roots, file_size } = &self.index;
        let mut bytes = MAGIC.to_vec();
        bytes.put_u32_le(LAYOUT_VERSION);
        bytes.put_u32_le(self.state_version);
        for word in [self.store_id, self.term, self.applied_index, *file_size, allocation.salt] {
            bytes.put_u64_le(word);
        }
        roots.iter().for_each(|root| bytes.put_u64_le(root.map_or(0, PageId::to_word)));
        let counts = [allocation.generation, allocation.page_count, allocation.free.len() as u32];
        counts.iter().chain(&allocation.free).for_each(|&number| bytes.put_u32_le(number));
        bytes.put_slice(&self.state);
        bytes.put_u32_le(crc32fast::hash(&bytes));
        bytes
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let (covered, checksum) = bytes.split_last_chunk()?;
        let mut fields = covered.strip_prefix(&MAGIC)?;
        if u32::from_le_bytes(*checksum) != crc32fast::hash(covered) || fields.get_u32_le() != LAYOUT_VERSION
        {
            return None;
        }
        let state_version = fields.get_u32_le();
        let [store_id, term, applied_index, file_size, salt] = std::array::from_fn(|_| fields.get_u64_le());
        let roots = std::array::from_fn(|_| PageId::from_word(fields.get_u64_le()));
        let [generation, page_count, free_count] = std::array::from_fn(|_| fields.get_u32_le());
        let free = (0..free_count).map(|_| fields.get_u32_le()).collect();
        let allocation = Allocation { salt, generation, page_count, free };
        let index = IndexState { allocation, roots, file_size };
        Some(Self {
            store_id,
            term,
            applied_index,
            state_version,
            index,
            state: Bytes::copy_from_slice(fields),
        })
    }
}

pub(crate) fn load(disk: &dyn Disk) -> Option<Contents> {
    let file = disk.open(CHECKPOINT_FILE).ok()?;
    let mut bytes = vec![0; file.size().ok()? as usize];
    file.read_at(&mut bytes, 0).ok()?;
    Contents::decode(&bytes)
}

pub(crate) fn discard(disk: &dyn Disk) -> Result<()> {
    match disk.remove(CHECKPOINT_FILE) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.and_then(|()| disk.sync()).context("remove", disk, CHECKPOINT_FILE),
    }
}
