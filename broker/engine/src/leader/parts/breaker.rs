//! Tells an outage from bad messages, by what becomes of a group's deliveries.
//!
//! Only the first failure of a message is evidence of an outage. A message that fails again says
//! nothing new, so bad messages can neither trip the breaker nor keep it open by their retries. And a
//! success speaks only against the failures of what was delivered before it, in whatever order they are reported.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::model::{Item, RunTime, Time};

/// A success outweighs so many failures. So the line between working and not is at four fifths.
const WEIGHT_OF_SUCCESS: u64 = 4;
/// So many more failures than that make an outage likely.
const DOUBT_TO_TRIP: usize = 5;
/// More failures than this are not remembered.
const MOST_DOUBT: usize = 1 << 16;
/// Consumers report a batch with its acks first. So a success also outweighs failures that follow so soon.
const ONE_MOMENT: Duration = Duration::from_millis(100);
/// For how long an outage must have been likely.
const LEAST_DOUBT: Duration = Duration::from_secs(1);
/// A classic consumer reports a failure at once, but may take ten seconds to commit its successes.
const LONGEST_DOUBT: Duration = Duration::from_secs(12);
/// A recovery is over when it has reached this many deliveries a second.
const FULL_RATE: u64 = 1024;
/// With little to deliver it never does. It is then over when it has gone well for this long.
const STEADY_RECOVERY: Duration = Duration::from_secs(30);
/// Below this rate, one new failure means that it has not gone well.
const STEADY_RATE: u64 = 16;

/// The place of a delivery in the order in which a group got its messages.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    batch: u64,
    /// A batch from several queues is in the order of arrival.
    arrived: Time,
    offset: u64,
    queue: u32,
}

impl Rank {
    /// A later `batch` has a higher number.
    pub fn new(batch: u64, arrived: Time, item: Item) -> Self {
        Self { batch, arrived, offset: item.offset, queue: item.queue }
    }
}

/// What speaks for an outage, while the breaker is closed.
#[derive(Default)]
pub(crate) struct Doubt {
    /// First failures that no success has outweighed.
    failures: BTreeSet<Rank>,
    /// When they became enough to make an outage likely.
    since: RunTime,
    /// How many more failures the latest successes outweigh, and when the first and the last of them came.
    credit: u64,
    credit_since: RunTime,
    last_success_at: RunTime,
    latest_success: Rank,
}

impl Doubt {
    pub fn note_success(&mut self, rank: Rank, now: RunTime) {
        if now.since(self.credit_since) >= ONE_MOMENT {
            self.credit = 0;
            self.credit_since = now;
        }
        self.last_success_at = now;
        self.latest_success = self.latest_success.max(rank);
        let outweighed = self.failures.extract_if(..rank, |_| true).take(WEIGHT_OF_SUCCESS as usize).count();
        self.credit += WEIGHT_OF_SUCCESS - outweighed as u64;
    }

    pub fn note_first_failure(&mut self, rank: Rank, now: RunTime) {
        if self.credit > 0 && rank < self.latest_success && now.since(self.last_success_at) < ONE_MOMENT {
            self.credit -= 1;
            return;
        }
        if !self.is_serious() {
            self.since = now;
        }
        if self.failures.len() < MOST_DOUBT {
            self.failures.insert(rank);
        }
    }

    pub fn exists(&self) -> bool {
        !self.failures.is_empty()
    }

    pub fn is_serious(&self) -> bool {
        self.failures.len() >= DOUBT_TO_TRIP
    }

    /// `unreported` deliveries may have succeeded.
    pub fn is_certain(&self, unreported: usize, now: RunTime) -> bool {
        let is_beyond_hope = self.failures.len() >= DOUBT_TO_TRIP + unreported * WEIGHT_OF_SUCCESS as usize;
        self.is_serious() && now.since(self.since) >= if is_beyond_hope { LEAST_DOUBT } else { LONGEST_DOUBT }
    }
}

/// How well deliveries go, while the breaker is tripped.
#[derive(Default)]
pub(crate) struct Trial {
    /// Successes by their weight, less first failures. At zero there are only probes.
    score: u64,
    steady_since: RunTime,
}

impl Trial {
    pub fn is_probing(&self) -> bool {
        self.score == 0
    }

    /// Deliveries a second. Each success adds one, so it doubles every second for as long as all succeed.
    pub fn rate(&self) -> u64 {
        1 + self.score / WEIGHT_OF_SUCCESS
    }

    pub fn note_successes(&mut self, count: u64, now: RunTime) {
        if self.is_probing() {
            self.steady_since = now;
        }
        self.score += count * WEIGHT_OF_SUCCESS;
    }

    pub fn note_first_failure(&mut self, now: RunTime) {
        self.score = self.score.saturating_sub(1);
        if self.rate() < STEADY_RATE {
            self.steady_since = now;
        }
    }

    pub fn has_passed(&self, now: RunTime) -> bool {
        self.rate() >= FULL_RATE || !self.is_probing() && now.since(self.steady_since) >= STEADY_RECOVERY
    }
}
