//! How far the walks have come that end what is no longer needed. `leader/ops/forget.rs` does the work.

use std::sync::Arc;
use std::time::Duration;

use crate::model::{ProducerId, micros};
use crate::state::LockKey;

/// The time between the end of a walk and the beginning of the next.
const REST: Duration = Duration::from_mins(10);

/// A walk through a sorted list, which is repeated without end. Its times are steady.
#[derive(Default)]
pub(crate) struct Walk<P> {
    /// `None` between two walks.
    position: Option<P>,
    ended_at: Option<u64>,
    is_wanted: bool,
}

impl<P: Clone + Default> Walk<P> {
    /// Where it goes on, unless it rests.
    pub fn position(&mut self, now: u64) -> Option<P> {
        let has_rested = self.ended_at.is_none_or(|ended_at| now >= ended_at.saturating_add(micros(REST)));
        if self.position.is_none() && (has_rested || self.is_wanted) {
            self.is_wanted = false;
            self.position = Some(P::default());
        }
        self.position.clone()
    }

    /// With `None` it has come to its end.
    pub fn go_to(&mut self, position: Option<P>, now: u64) {
        if position.is_none() {
            self.ended_at = Some(now);
        }
        self.position = position;
    }

    /// Lets the next walk begin without a rest.
    pub fn hurry(&mut self) {
        self.is_wanted = true;
    }
}

/// A walk through names is at the last one that it has seen. The others are at the next.
#[derive(Default)]
pub(crate) struct Forgetting {
    pub topics: Walk<Arc<str>>,
    pub past_names: Walk<Arc<str>>,
    pub groups: Walk<Arc<str>>,
    pub producers: Walk<ProducerId>,
    pub locks: Walk<LockKey>,
    /// In steady time.
    pub term_began: u64,
}
