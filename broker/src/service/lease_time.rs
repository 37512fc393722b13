//! How long a consumer may ask to hold a message.

use std::time::Duration;

use reentry_engine::limits::MAX_LEASE;
use reentry_engine::{Error, Refusal};

/// The shortest lease that RocketMQ 5 gives a simple consumer.
const SHORTEST_FOR_SIMPLE_CONSUMERS: Duration = Duration::from_secs(10);

/// A time that is within the limits of a lease.
#[derive(Clone, Copy)]
pub(crate) struct LeaseTime(Duration);

/// A time that is not. Each protocol has its own code and words for that.
pub(crate) struct LeaseOutOfRange {
    pub asked: Duration,
    /// The shortest or the longest time that is allowed, whichever `asked` is beyond.
    pub limit: Duration,
}

/// The words of Reentry's own APIs.
impl From<LeaseOutOfRange> for Error {
    fn from(LeaseOutOfRange { asked, .. }: LeaseOutOfRange) -> Self {
        Refusal::IllegalSetting.because(format!("a lease is over zero and 12 hours at most, not {asked:?}"))
    }
}

impl LeaseTime {
    /// Takes any time over zero, up to the longest lease.
    pub fn new(asked: Duration) -> Result<Self, LeaseOutOfRange> {
        Self::at_least(asked, Duration::from_nanos(1))
    }

    pub fn of_simple_consumer(asked: Duration) -> Result<Self, LeaseOutOfRange> {
        Self::at_least(asked, SHORTEST_FOR_SIMPLE_CONSUMERS)
    }

    /// For changing a lease, which may also be to end it at once.
    pub fn of_change(asked: Duration) -> Result<Self, LeaseOutOfRange> {
        Self::at_least(asked, Duration::ZERO)
    }

    fn at_least(asked: Duration, shortest: Duration) -> Result<Self, LeaseOutOfRange> {
        let limit = asked.clamp(shortest, MAX_LEASE);
        if limit == asked { Ok(Self(asked)) } else { Err(LeaseOutOfRange { asked, limit }) }
    }

    pub fn duration(self) -> Duration {
        self.0
    }
}
