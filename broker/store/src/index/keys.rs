//! From the hash of a key to the values filed under it.
//!
//! Hashes arrive in no order, and a tree would pay a page for each. So they are gathered and
//! written as sorted runs: adding one is cheap, and a search probes each run, newest first.

use super::{Index, Table};
use crate::Result;

/// (run and hash, value). Runs count down, so that the newest comes first.
const KEYS: Table<2, 0> = Table(1);
const HASH_BITS: u32 = 40;
const HASH_MASK: u64 = (1 << HASH_BITS) - 1;
const RUN_LENGTH: usize = 16 << 10;
const PROBES_PER_STEP: usize = 1024;

/// Where a search goes on. It begins with the default.
pub type KeyCursor = [u64; 2];

impl Index {
    /// Files `value` under `hash`. Only 40 bits are kept, so a search must confirm what it finds.
    pub fn add_key(&mut self, hash: u64, value: u64) -> Result<()> {
        self.unsorted_keys.push([hash & HASH_MASK, value]);
        if self.unsorted_keys.len() == RUN_LENGTH { self.write_key_run() } else { Ok(()) }
    }

    pub(super) fn write_key_run(&mut self) -> Result<()> {
        let newest = self.first_from(KEYS, [0; 2])?.map_or(!HASH_MASK, |(key, _)| key[0] & !HASH_MASK);
        let (run, mut keys) = (newest - (1 << HASH_BITS), std::mem::take(&mut self.unsorted_keys));
        keys.sort_unstable();
        keys.into_iter().try_for_each(|[hash, value]| self.insert(KEYS, [run | hash, value], []))
    }

    /// Does a bounded step of the search for `hash`. Gives values, and where to go on if there is more.
    pub fn find_key(&mut self, hash: u64, mut from: KeyCursor) -> Result<(Vec<u64>, Option<KeyCursor>)> {
        let hash = hash & HASH_MASK;
        let unsorted = self.unsorted_keys.iter().rev().filter(|key| key[0] == hash && from == [0; 2]);
        let mut values: Vec<u64> = unsorted.map(|key| key[1]).collect();
        for _ in 0..PROBES_PER_STEP {
            let Some(([key, value], [])) = self.first_from(KEYS, from)? else { return Ok((values, None)) };
            let wanted = key & !HASH_MASK | hash;
            from = match key.cmp(&wanted) {
                std::cmp::Ordering::Less => [wanted, 0],
                std::cmp::Ordering::Greater => [wanted + (1 << HASH_BITS), 0],
                std::cmp::Ordering::Equal => {
                    values.push(value);
                    [key, value + 1]
                }
            };
        }
        Ok((values, Some(from)))
    }
}
