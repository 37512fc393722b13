//! How long the engine's lock is held each time.

use std::time::Duration;

/// The upper bounds of the ranges. The last range has none.
const BOUNDS: [Duration; 8] = [
    Duration::from_micros(10),
    Duration::from_micros(100),
    Duration::from_millis(1),
    Duration::from_millis(3),
    Duration::from_millis(10),
    Duration::from_millis(30),
    Duration::from_millis(100),
    Duration::from_secs(1),
];

/// A histogram that lives under the lock which it measures, so that counting needs no lock of its own.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Holds {
    counts: [u64; BOUNDS.len() + 1],
    pub total: Duration,
}

impl Holds {
    pub(super) fn add(&mut self, length: Duration) {
        self.counts[BOUNDS.iter().take_while(|&&bound| bound < length).count()] += 1;
        self.total += length;
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// The upper bound of each range in seconds, and how many holds were in it.
    pub fn ranges(&self) -> Vec<(f64, u64)> {
        let bounds = BOUNDS.iter().map(Duration::as_secs_f64).chain([f64::INFINITY]);
        bounds.zip(self.counts).collect()
    }
}
