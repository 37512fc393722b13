//! The memory of reading packed records: the packs that were read last, and the records that readers hold.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;

use super::location::Location;
use super::pack::Unpacked;

/// Enough for the consumers of all queues of a topic to share a pack, if they are about level.
const CACHE_SIZE: usize = 4 << 20;
/// As readers come to hold this much, their batches become small.
const MOST_HELD: usize = 64 << 20;
const SMALLEST_BATCH: usize = 16 << 10;

#[derive(Default)]
pub(crate) struct Unpacking {
    cache: Mutex<Cache>,
    held: Arc<AtomicUsize>,
}

#[derive(Default)]
struct Cache {
    /// By the location of their frames.
    packs: HashMap<u64, Arc<Unpacked>>,
    oldest_first: VecDeque<u64>,
    size: usize,
}

/// A copy, so that one small record does not keep its whole pack in memory.
struct HeldRecord {
    bytes: Box<[u8]>,
    held: Arc<AtomicUsize>,
}

impl AsRef<[u8]> for HeldRecord {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for HeldRecord {
    fn drop(&mut self) {
        self.held.fetch_sub(self.bytes.len(), Relaxed);
    }
}

impl Unpacking {
    /// The pack whose frame is at `frame`. Unless it has been read lately, `unpack` is to read it.
    pub(super) fn pack(
        &self,
        frame: Location,
        unpack: impl FnOnce() -> Option<Unpacked>,
    ) -> Option<Arc<Unpacked>> {
        let key = frame.to_word();
        if let Some(pack) = self.cache.lock().packs.get(&key) {
            return Some(pack.clone());
        }
        let pack = Arc::new(unpack()?);
        self.cache.lock().add(key, pack.clone());
        Some(pack)
    }

    pub(super) fn hand_out(&self, record: &[u8]) -> Bytes {
        self.held.fetch_add(record.len(), Relaxed);
        Bytes::from_owner(HeldRecord { bytes: record.into(), held: self.held.clone() })
    }

    pub fn largest_batch(&self) -> usize {
        (MOST_HELD.saturating_sub(self.held.load(Relaxed)) / 4).max(SMALLEST_BATCH)
    }
}

impl Cache {
    fn add(&mut self, key: u64, pack: Arc<Unpacked>) {
        // Another thread may have read it at the same time.
        if self.packs.contains_key(&key) {
            return;
        }
        self.size += pack.size();
        self.packs.insert(key, pack);
        self.oldest_first.push_back(key);
        while self.size > CACHE_SIZE {
            let oldest = self.oldest_first.pop_front().and_then(|key| self.packs.remove(&key));
            self.size -= oldest.expect("the size is that of the listed packs").size();
        }
    }
}
