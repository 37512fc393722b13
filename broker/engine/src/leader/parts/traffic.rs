//! Counters for the metrics.

use std::time::Duration;

use crate::model::micros;

/// The upper bounds of the ranges in which [`Traffic`] counts how late retries are, in microseconds.
pub const LATENESS_BOUNDS: [u64; 7] = [1_000, 10_000, 100_000, 1_000_000, 10_000_000, 60_000_000, u64::MAX];

/// How many messages have passed since the leader began.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    /// Messages that were stored.
    pub stored: u64,
    /// Messages that went out to consumers and readers.
    pub delivered: u64,
    /// Deliveries that failed.
    pub failed: u64,
    /// Dead letters that were made.
    pub died: u64,
    /// Messages that retention has taken out of topics.
    pub expired: u64,
    /// Records that retention has copied out of old segments.
    pub relocated: u64,
    /// Retries by how long after their due time they were handed out, in the ranges of [`LATENESS_BOUNDS`].
    pub retries_by_lateness: [u64; LATENESS_BOUNDS.len()],
    /// The sum of that lateness.
    pub lateness: Duration,
}

impl Traffic {
    pub(crate) fn note_retry(&mut self, lateness: Duration) {
        let range = LATENESS_BOUNDS.partition_point(|&bound| bound < micros(lateness));
        self.retries_by_lateness[range] += 1;
        self.lateness = self.lateness.saturating_add(lateness);
    }
}
