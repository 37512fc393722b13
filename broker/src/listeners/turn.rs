//! Lets other connections have a thread between the requests of a busy one.
//!
//! The runtime makes a task give way only after 128 operations. A batch is one operation, so that could take
//! over 50 ms.

use std::time::{Duration, Instant};

/// After less work than this, giving way would cost more than it is worth.
const WORTH_GIVING_WAY: Duration = Duration::from_micros(100);

/// Some work that a connection does in one go.
pub(super) struct Turn(Instant);

impl Turn {
    pub fn begin() -> Self {
        Self(Instant::now())
    }

    pub async fn end(self) {
        if self.0.elapsed() >= WORTH_GIVING_WAY {
            tokio::task::yield_now().await;
        }
    }
}
