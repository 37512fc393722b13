//! The key index, which maps the hash of a key to the records that have that key.
//!
//! Hashes arrive in random order, so inserting each into a tree would change one page per hash. Instead
//! they are collected and written as sorted runs. Adding a hash is then cheap, and a search looks in each
//! run, newest first. A run belongs to one segment, and is deleted with it.

use super::tables::{Index, Table};
use crate::{Location, Result};

/// The key of a row is the segment (32 bits), the run (16), the hash (48) and the position (32). The first
/// two count down, so that the newest run comes first.
pub(super) const KEYS: Table<2, 0> = Table(1);
const RUN: u64 = 1 << 16;
const HASH_MASK: u64 = (1 << 48) - 1;
/// A run is written in one step. With a smaller cache it is shorter, so that it changes few of the pages.
const LONGEST_RUN: usize = 16 << 10;
const KEYS_PER_CACHED_PAGE: usize = 8;
const PROBES_PER_STEP: usize = 1024;

/// The point at which a search continues. A new search starts with the default value.
pub type KeyCursor = [u64; 2];

pub(super) fn first_word_of(segment: u32) -> u64 {
    u64::from(!segment) << 32
}

impl Index {
    /// Adds the most recently appended record under `hash`. Only 48 bits are kept, so the caller of a
    /// search must check each record that it finds.
    pub fn add_key(&mut self, hash: u64, record: Location) -> Result<()> {
        self.enter_segment(record.segment())?;
        if let Some(usage) = self.usage.get_mut(&record.segment()) {
            usage.keys += 1;
        }
        self.unsorted_keys.push([hash & HASH_MASK, record.to_word()]);
        let run_length = LONGEST_RUN.min(KEYS_PER_CACHED_PAGE * self.forest.get_mut().pager.capacity());
        if self.unsorted_keys.len() >= run_length { self.write_key_run() } else { Ok(()) }
    }

    /// The same for keys that count up, and share a `hash`. A record gets no row if it follows that of the
    /// number before in a pack. A search finds it by [`Store::later_in_pack`](crate::Store::later_in_pack).
    pub fn add_numbered_key(&mut self, hash: u64, number: u64, record: Location) -> Result<()> {
        let last = self.last_numbered.replace((hash, number, record));
        let expected = last.map(|(hash, number, record)| (hash, number + 1, record.after(1)));
        if expected == self.last_numbered { Ok(()) } else { self.add_key(hash, record) }
    }

    pub(super) fn write_key_run(&mut self) -> Result<()> {
        let segment = first_word_of(self.open_segment);
        let mut keys = std::mem::take(&mut self.unsorted_keys);
        let newest = self.first_from(KEYS, [segment, 0])?.filter(|(key, _)| key[0] >> 32 == segment >> 32);
        // If there are no more run numbers, the last run grows instead.
        let run = newest.map_or(u16::MAX, |(key, _)| ((key[0] / RUN) as u16).saturating_sub(1));
        let run = segment + u64::from(run) * RUN;
        // One wide number compares without a branch.
        keys.sort_unstable_by_key(|&[hash, record]| u128::from(hash) << 64 | u128::from(record));
        keys.into_iter().try_for_each(|[hash, record]| {
            self.insert(KEYS, [run | hash >> 32, hash << 32 | u64::from(record as u32)], [])
        })
    }

    /// Does a bounded step of the search for `hash`. Returns the records found, and a cursor if the search
    /// is not finished.
    pub fn find_key(&self, hash: u64, mut from: KeyCursor) -> Result<(Vec<Location>, Option<KeyCursor>)> {
        let hash = hash & HASH_MASK;
        let unsorted = self.unsorted_keys.iter().rev().filter(|key| key[0] == hash && from == [0; 2]);
        let mut records: Vec<_> = unsorted.map(|key| Location::from_word(key[1])).collect();
        for _ in 0..PROBES_PER_STEP {
            let Some((key, [])) = self.first_from(KEYS, from)? else { return Ok((records, None)) };
            let wanted = [key[0] & !(RUN - 1) | hash >> 32, hash << 32];
            from = match [key[0], key[1] >> 32 << 32].cmp(&wanted) {
                std::cmp::Ordering::Less => wanted,
                std::cmp::Ordering::Greater => [wanted[0] + RUN, wanted[1]],
                std::cmp::Ordering::Equal => {
                    records.push(Location::from_word(!key[0] >> 32 << 32 | u64::from(key[1] as u32)));
                    [key[0], key[1] + 1]
                }
            };
        }
        Ok((records, Some(from)))
    }
}
