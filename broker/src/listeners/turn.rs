//! Lets other connections have a thread between the requests of a busy one.
//!
//! The runtime makes a task give way only after 128 operations. A batch is one operation, so that could take
//! over 50 ms.

use std::future::poll_fn;
use std::task::Poll;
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

    /// For a turn that has given another task about as much to do. The runtime would run the two on this thread,
    /// one after the other. But it offers a task that wakes itself to the idle threads.
    pub async fn end_and_go_on_elsewhere(self) {
        if self.0.elapsed() >= WORTH_GIVING_WAY {
            let mut has_woken_itself = false;
            poll_fn(|context| {
                if std::mem::replace(&mut has_woken_itself, true) {
                    return Poll::Ready(());
                }
                context.waker().wake_by_ref();
                Poll::Pending
            })
            .await;
        }
        self.end().await;
    }
}
