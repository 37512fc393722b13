//! Keeps a complaint that may come many times a second from filling the log.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const LOG_EVERY: Duration = Duration::from_secs(10);

/// Its clones count together.
#[derive(Clone, Default)]
pub(crate) struct Seldom(Arc<Mutex<Option<Instant>>>);

impl Seldom {
    /// Whether the complaint is to be logged this time.
    pub fn is_time(&self) -> bool {
        let mut logged_at = self.0.lock();
        let is_time = logged_at.is_none_or(|at| at.elapsed() > LOG_EVERY);
        if is_time {
            *logged_at = Some(Instant::now());
        }
        is_time
    }
}
