//! The time of the cluster, which does not jump when another node begins to lead.
//!
//! A follower keeps a lower bound of the leader's time. If it is elected, it goes on from that bound, and
//! drifts to its own clock as slowly as NTP would. So a retry is early by no more than that drift.

use std::time::Duration;

use reentry_engine::{ClockStep, Time};
use tokio::time::Instant;

/// Half a millisecond in each second.
const TIME_PER_DRIFT: u32 = 2000;
/// A leader's time that is further below the bound has been held up on its way.
const MOST_DELAY: Duration = Duration::from_millis(100);
/// If all its times are so low for this long, then its clock has been set back.
const LONGEST_HOLD_UP: Duration = Duration::from_secs(10);

pub(crate) enum Clock {
    /// The node has heard no time since its start.
    Unset,
    /// The leader's time was at least `time` at the instant `at`. There is no term if a voter said so.
    Following { term: Option<u64>, time: Time, at: Instant },
    /// At the instant `since`, the time was `offset` from this node's wall clock.
    Leading { offset: ClockStep, since: Instant },
}

impl Clock {
    pub fn new() -> Self {
        Self::Unset
    }

    /// A message that was held up must not lower the bound. If this node were elected, it would set the time
    /// back, and the next leader could find that too far off to follow.
    pub fn hear(&mut self, term: u64, time: Time) {
        if let Self::Following { term: known_term, time: known, at } = *self
            && known_term == Some(term)
            && at.elapsed() < LONGEST_HOLD_UP
            && time + MOST_DELAY < known + at.elapsed()
        {
            return;
        }
        *self = Self::Following { term: Some(term), time, at: Instant::now() };
    }

    /// A node may be elected before it has heard from any leader. It then goes on from the time of a voter.
    pub fn hear_from_voter(&mut self, time: Time) {
        if matches!(self, Self::Unset) {
            *self = Self::Following { term: None, time, at: Instant::now() };
        }
    }

    /// The time of the cluster, as far as this node knows it.
    pub fn known(&self, wall: Time) -> Option<Time> {
        match *self {
            Self::Unset => None,
            Self::Following { time, at, .. } => Some(time + at.elapsed()),
            Self::Leading { offset, since } => {
                let drift = (since.elapsed() / TIME_PER_DRIFT).as_micros() as i64;
                Some(ClockStep(offset.0 - offset.0.clamp(-drift, drift)).apply(wall))
            }
        }
    }

    /// The time for a node that leads.
    pub fn lead(&mut self, wall: Time, max_skew: Duration) -> Time {
        if !matches!(self, Self::Leading { .. }) {
            let mut offset = ClockStep::between(wall, self.known(wall).unwrap_or(wall));
            let skew = Duration::from_micros(offset.0.unsigned_abs());
            if skew > max_skew {
                tracing::warn!(
                    "this node's clock is {skew:.1?} from that of the last leader, which is over max_clock_skew; it goes by its own"
                );
                offset = ClockStep(0);
            }
            *self = Self::Leading { offset, since: Instant::now() };
        }
        self.known(wall).expect("it leads")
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
        clock.hear(1, at(100_000));
        tokio::time::advance(Duration::from_secs(1)).await;
        assert_eq!(clock.lead(at(102_000), MAX_SKEW), at(101_000));
        tokio::time::advance(Duration::from_secs(100)).await;
        assert_eq!(clock.lead(at(202_000), MAX_SKEW), at(201_050));
        tokio::time::advance(Duration::from_secs(10_000)).await;
        assert_eq!(clock.lead(at(10_202_000), MAX_SKEW), at(10_202_000));
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_node_that_has_heard_no_leader_takes_the_time_of_a_voter() {
        let at = Time::from_millis;
        let mut clock = Clock::new();
        assert_eq!(clock.known(at(101_000)), None);
        clock.hear_from_voter(at(100_000));
        clock.hear_from_voter(at(99_500));
        assert_eq!(clock.lead(at(101_000), MAX_SKEW), at(100_000));
    }

    #[tokio::test(start_paused = true)]
    async fn a_late_message_does_not_set_the_time_back() {
        let at = Time::from_millis;
        let mut clock = Clock::new();
        clock.hear(1, at(100_000));
        tokio::time::advance(Duration::from_secs(2)).await;
        clock.hear(1, at(100_100));
        assert_eq!(clock.known(at(0)), Some(at(102_000)));

        // A clock that has really been set back is followed, and so is a new leader.
        tokio::time::advance(Duration::from_secs(9)).await;
        clock.hear(1, at(109_100));
        assert_eq!(clock.known(at(0)), Some(at(109_100)));
        clock.hear(2, at(108_000));
        assert_eq!(clock.known(at(0)), Some(at(108_000)));
    }

    #[tokio::test(start_paused = true)]
    async fn a_clock_that_is_too_far_off_is_not_followed() {
        let mut clock = Clock::new();
        clock.hear(1, Time::from_millis(100_000));
        assert_eq!(clock.lead(Time::from_millis(97_000), MAX_SKEW), Time::from_millis(97_000));
    }
}
