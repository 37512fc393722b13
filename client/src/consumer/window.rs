//! Chooses how many messages a stream consumer may hold.

use std::time::Duration;

use tokio::time::Instant;

/// A consumer fetches ahead about as many messages as it handles in this time.
pub(super) const PREFETCH_TIME: Duration = Duration::from_millis(100);

/// A consumer may hold the messages that it can work on at once, and as many more as it has handled recently.
pub(super) struct Window {
    concurrency: usize,
    max_prefetch: usize,
    /// A count that decays exponentially, with [`PREFETCH_TIME`] as its time constant.
    recently_handled: f64,
    updated_at: Instant,
}

impl Window {
    pub fn new(concurrency: usize, max_prefetch: usize) -> Self {
        Self { concurrency, max_prefetch, recently_handled: 0.0, updated_at: Instant::now() }
    }

    /// Takes in how many messages were handled since the last update.
    pub fn update(&mut self, handled: usize) {
        let now = Instant::now();
        let decay = (-(now - self.updated_at).div_duration_f64(PREFETCH_TIME)).exp();
        self.recently_handled = self.recently_handled * decay + handled as f64;
        self.updated_at = now;
    }

    /// How many messages the consumer may hold.
    pub fn size(&self) -> u64 {
        self.concurrency.saturating_add(self.prefetch()) as u64
    }

    /// How many of those are fetched ahead.
    pub fn prefetch(&self) -> usize {
        (self.recently_handled as usize).min(self.max_prefetch)
    }
}
