//! Divides the pages that a checkpoint must sync into slices.
//!
//! The disk takes writes in the order in which they come. If a checkpoint gave it all of its pages at
//! once, the next sync of the log would wait for them all.

use std::collections::BTreeMap;
use std::ops::Range;

use super::page::PAGE_BYTES;

const PAGES_PER_PART: u32 = 256;
const PAGES_PER_SLICE: u32 = 512;

/// For each part of the file, about how many of its pages are new since the last checkpoint.
#[derive(Default)]
pub(super) struct NewPages(BTreeMap<u32, u32>);

impl NewPages {
    pub fn add(&mut self, number: u32) {
        let count = self.0.entry(number / PAGES_PER_PART).or_default();
        *count = PAGES_PER_PART.min(*count + 1);
    }

    /// Ranges of the file that each have a slice's worth of new pages. The last few pages are in none.
    pub fn into_slices(self) -> Vec<Range<u64>> {
        let start_of = |part: u32| u64::from(part) * u64::from(PAGES_PER_PART) * PAGE_BYTES as u64;
        let mut slices = Vec::new();
        let mut first = None;
        let mut pages = 0;
        for (part, count) in self.0 {
            let first_part = *first.get_or_insert(part);
            pages += count;
            if pages >= PAGES_PER_SLICE {
                slices.push(start_of(first_part)..start_of(part + 1));
                first = None;
                pages = 0;
            }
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
        assert!(left < PAGES_PER_SLICE as usize);
    }
}
