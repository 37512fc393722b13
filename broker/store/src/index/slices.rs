//! Divides the pages that must go to the disk into slices.
//!
//! The disk takes writes in the order in which they come. If it were given very many pages at
//! once, the next sync of the log would wait for them all.

use std::collections::BTreeMap;
use std::ops::Range;

use super::page::PAGE_BYTES;

const PAGES_PER_PART: u32 = 256;
const PAGES_PER_SLICE: u32 = 512;
/// So many pages are worth a write-back of their own.
const MANY_PAGES: u64 = 4096;

#[derive(Default)]
pub(super) struct NewPages {
    /// For each part of the file, about how many of its pages are new.
    by_part: BTreeMap<u32, u32>,
    all: u64,
}

impl NewPages {
    pub fn add(&mut self, number: u32) {
        let count = self.by_part.entry(number / PAGES_PER_PART).or_default();
        if *count < PAGES_PER_PART {
            *count += 1;
            self.all += 1;
        }
    }

    pub fn are_many(&self) -> bool {
        self.all >= MANY_PAGES
    }

    /// Ranges of the file that each have a slice's worth of new pages. The last may have fewer.
    pub fn into_slices(self) -> Vec<Range<u64>> {
        let start_of = |part: u32| u64::from(part) * u64::from(PAGES_PER_PART) * PAGE_BYTES as u64;
        let mut slices = Vec::<Range<u64>>::new();
        let mut pages = 0;
        for (part, count) in self.by_part {
            match slices.last_mut().filter(|_| pages < PAGES_PER_SLICE) {
                Some(slice) => slice.end = start_of(part + 1),
                None => {
                    slices.push(start_of(part)..start_of(part + 1));
                    pages = 0;
                }
            }
            pages += count;
        }
        slices
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_sync_gets_more_than_a_slice_and_a_part() {
        let mut random = fastrand::Rng::with_seed(1);
        let dense = 1000..9000;
        let scattered = std::iter::repeat_with(|| random.u32(..1_000_000)).take(5000);
        let pages = std::collections::BTreeSet::from_iter(dense.chain(scattered));
        let mut new_pages = NewPages::default();
        pages.iter().for_each(|&number| new_pages.add(number));

        let mut left = pages.len();
        for slice in new_pages.into_slices() {
            let [first, end] = [slice.start, slice.end].map(|position| (position / PAGE_BYTES as u64) as u32);
            let count = pages.range(first..end).count();
            assert!(count < (PAGES_PER_SLICE + PAGES_PER_PART) as usize);
            left -= count;
        }
        assert_eq!(left, 0);
    }
}
