//! Gives the space of free pages back to the file system.
//!
//! A small hole costs almost as much to make as a large one. The file system lets nobody use the file
//! meanwhile, and it may pass each hole on to the disk. So free pages that are scattered among used ones
//! keep their space, unless that is needed.

use std::ops::Range;

use super::page::PAGE_BYTES;
use crate::disk::File;

/// So many free pages in a row are always worth a hole.
const LONG_RUN: usize = 32;
/// How many holes are made at one time for shorter runs, if space is ample.
const MOST_SMALL_HOLES: usize = 256;
/// A large hole is made in parts, so that others can use the file in between.
const PAGES_PER_DISCARD: usize = 256;

/// How much the store wants the space of its free pages.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Need {
    /// Only as far as it is cheap to get.
    Low,
    /// All of it.
    High,
}

/// What has become of some free pages.
#[derive(Default)]
pub(crate) struct Discarded {
    pub holes: Vec<u32>,
    /// These still have their space.
    pub scattered: Vec<u32>,
}

/// For the free pages of a checkpoint, which does not say which of them are holes. A crash may also have
/// left new pages in them.
pub(super) fn discard_after_opening(file: &dyn File, mut free: Vec<u32>) -> Discarded {
    free.sort_unstable();
    let mut holes = Vec::new();
    let mut with_space = Vec::new();
    for run in free.chunk_by(are_neighbours) {
        // A long run becomes a hole anyway. A short one may stay, so each of its pages must be counted rightly.
        for pages in run.chunks(if run.len() < LONG_RUN { 1 } else { run.len() }) {
            let has_data = file.has_data(bytes_of(pages)).unwrap_or(true);
            if has_data { with_space.extend(pages) } else { holes.extend(pages) }
        }
    }
    let mut discarded = discard_pages(file, with_space, &holes, Need::Low);
    discarded.holes.extend(holes);
    discarded
}

/// Makes holes of `unneeded` pages. The `earlier_holes` are not touched, as they may be in use again by now.
/// If the file system makes no hole, the pages are still reused later.
pub(crate) fn discard_pages(
    file: &dyn File,
    mut unneeded: Vec<u32>,
    earlier_holes: &[u32],
    need: Need,
) -> Discarded {
    unneeded.sort_unstable();
    let gaps = long_gaps([earlier_holes, &unneeded].concat());
    let mut discarded = Discarded::default();
    let mut small_holes = 0;
    for run in unneeded.chunk_by(are_neighbours) {
        let next_gap = gaps.get(gaps.partition_point(|gap| gap.end <= run[0]));
        let is_scattered = next_gap.is_none_or(|gap| !gap.contains(&run[0]));
        if need == Need::Low && is_scattered {
            if small_holes == MOST_SMALL_HOLES {
                discarded.scattered.extend(run);
                continue;
            }
            small_holes += 1;
        }
        for part in run.chunks(PAGES_PER_DISCARD) {
            _ = file.discard(bytes_of(part));
        }
        discarded.holes.extend(run);
    }
    discarded
}

/// The long runs among these pages, in order.
fn long_gaps(mut free: Vec<u32>) -> Vec<Range<u32>> {
    free.sort_unstable();
    let long_runs = free.chunk_by(are_neighbours).filter(|run| run.len() >= LONG_RUN);
    long_runs.map(|run| run[0]..run[0] + run.len() as u32).collect()
}

fn are_neighbours(page: &u32, next: &u32) -> bool {
    page + 1 == *next
}

fn bytes_of(run: &[u32]) -> Range<u64> {
    let start = u64::from(run[0]) * PAGE_BYTES as u64;
    start..start + (run.len() * PAGE_BYTES) as u64
}
