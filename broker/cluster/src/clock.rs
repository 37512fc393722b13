//! The time of the cluster, which does not jump when another node begins to lead.
//!
//! A follower keeps a lower bound of the leader's time. If it is elected, it goes on from that bound, and
//! drifts to its own clock as slowly as NTP would. So a retry is early by no more than that drift.

use std::time::Duration;

use reentry_engine::{ClockStep, Time};
use tokio::time::Instant;

/// Half a millisecond in each second.
const TIME_PER_DRIFT: u32 = 2000;

pub(crate) enum Clock {
    /// The leader's time was at least `time` at the instant `at`.
    Following { time: Time, at: Instant },
    /// At the instant `since`, the time was `offset` from this node's wall clock.
    Leading { offset: ClockStep, since: Instant },
}

impl Clock {
    pub fn new() -> Self {
        Self::Leading { offset: ClockStep(0), since: Instant::now() }
    }

    pub fn hear(&mut self, time: Time) {
        *self = Self::Following { time, at: Instant::now() };
    }

    /// The time for a node that leads.
    pub fn lead(&mut self, wall: Time, max_skew: Duration) -> Time {
        if let Self::Following { time, at } = *self {
            let mut offset = ClockStep::between(wall, time + at.elapsed());
            let skew = Duration::from_micros(offset.0.unsigned_abs());
            if skew > max_skew {
                tracing::warn!(
                    "this node's clock is {skew:.1?} from that of the last leader, which is over max_clock_skew; it goes by its own"
                );
                offset = ClockStep(0);
            }
            *self = Self::Leading { offset, since: Instant::now() };
        }
        let Self::Leading { offset, since } = *self else { unreachable!("it has just begun to lead") };
        let drift = (since.elapsed() / TIME_PER_DRIFT).as_micros() as i64;
        ClockStep(offset.0 - offset.0.clamp(-drift, drift)).apply(wall)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAX_SKEW: Duration = Duration::from_secs(2);

    #[tokio::test(start_paused = true)]
    async fn a_new_leader_goes_on_from_the_last_one_and_drifts_to_its_own_clock() {
        let at = Time::from_millis;
        let mut clock = Clock::new();
        clock.hear(at(100_000));
        tokio::time::advance(Duration::from_secs(1)).await;
        assert_eq!(clock.lead(at(102_000), MAX_SKEW), at(101_000));
        tokio::time::advance(Duration::from_secs(100)).await;
        assert_eq!(clock.lead(at(202_000), MAX_SKEW), at(201_050));
        tokio::time::advance(Duration::from_secs(10_000)).await;
        assert_eq!(clock.lead(at(10_202_000), MAX_SKEW), at(10_202_000));
    }

    #[tokio::test(start_paused = true)]
    async fn a_clock_that_is_too_far_off_is_not_followed() {
        let mut clock = Clock::new();
        clock.hear(Time::from_millis(100_000));
        assert_eq!(clock.lead(Time::from_millis(97_000), MAX_SKEW), Time::from_millis(97_000));
    }
}
