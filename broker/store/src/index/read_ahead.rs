//! Notices that a job is passing through the index's file, so that its next pages can be read early.
//!
//! The system does that well for one reader. But a job reads many tables and queues, each at its own place
//! in the file, and these places drift apart as it goes on. The system then reads in ever smaller pieces.

use std::collections::VecDeque;
use std::ops::Range;

use super::page::PAGE_BYTES;

const PAGES_PER_STRETCH: u32 = 128;
const STRETCH_BYTES: u64 = PAGES_PER_STRETCH as u64 * PAGE_BYTES as u64;
/// Few enough that lookups all over a large file are forgotten before they add up.
const REMEMBERED_STRETCHES: usize = 64;
/// So many reads in one stretch are taken for a pass.
const READS_OF_A_PASS: u32 = 6;
/// The stretch that is being read, and the next two.
const STRETCHES_READ_EARLY: u64 = 3;

struct Stretch {
    number: u32,
    reads: u32,
}

#[derive(Default)]
pub(super) struct ReadAhead {
    /// The newest comes first.
    recent: VecDeque<Stretch>,
}

impl ReadAhead {
    /// Gives the bytes that are now worth reading early, if any.
    pub fn note_read(&mut self, page: u32) -> Option<Range<u64>> {
        let number = page / PAGES_PER_STRETCH;
        let Some(stretch) = self.recent.iter_mut().find(|stretch| stretch.number == number) else {
            self.recent.truncate(REMEMBERED_STRETCHES - 1);
            self.recent.push_front(Stretch { number, reads: 1 });
            return None;
        };
        stretch.reads = stretch.reads.saturating_add(1);
        let start = u64::from(number) * STRETCH_BYTES;
        (stretch.reads == READS_OF_A_PASS).then_some(start..start + STRETCHES_READ_EARLY * STRETCH_BYTES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passes_at_several_places_each_find_their_pages_read() {
        let mut read_ahead = ReadAhead::default();
        let mut asked: Vec<Range<u64>> = Vec::new();
        let mut misses = 0;
        for step in 0..1000 {
            for start in [0, 20_000, 41_000] {
                let page = start + 10 * step;
                let position = u64::from(page) * PAGE_BYTES as u64;
                misses += u32::from(!asked.iter().any(|range| range.contains(&position)));
                asked.extend(read_ahead.note_read(page));
            }
        }
        assert!(misses <= 3 * 2 * READS_OF_A_PASS, "{misses} pages were not read early");
        assert!(asked.len() <= 3 * 80, "it asked {} times for 240 stretches", asked.len());
    }

    #[test]
    fn lookups_all_over_a_large_file_read_next_to_nothing_else() {
        let mut read_ahead = ReadAhead::default();
        let mut random = fastrand::Rng::with_seed(1);
        let asked = (0..100_000).filter_map(|_| read_ahead.note_read(random.u32(..100_000))).count();
        assert!(asked < 5, "it asked {asked} times");
    }
}
