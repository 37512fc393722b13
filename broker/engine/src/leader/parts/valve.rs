//! How fast a group gets messages, by its rate and its outage breaker.

use std::collections::BTreeMap;
use std::time::Duration;

use super::breaker::{Doubt, Rank, Trial};
use super::pace::Pace;
use crate::model::record::GroupSet;
use crate::model::{Item, RunTime};

/// The time from the failure of a probe to the next probe.
const BETWEEN_PROBES: Duration = Duration::from_secs(1);
/// How long the next probe waits for one that gets no answer.
const PATIENCE_WITH_PROBE: Duration = Duration::from_secs(10);
/// With more pulled messages than this, they are all forgotten. Most will never be reported then.
const MOST_PULLED: usize = 1 << 16;

#[derive(Default)]
enum Breaker {
    #[default]
    Off,
    Closed(Doubt),
    Tripped(Trial),
}

/// Where an outage breaker stands.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BreakerState {
    /// Deliveries go on as usual.
    Closed,
    /// There are only single probes.
    Open,
    /// A probe has succeeded, and the deliveries speed up.
    Recovering,
}

/// A group has one only if it has a rate or a breaker. Whether that is tripped follows the log.
#[derive(Default)]
pub(crate) struct Valve {
    /// Zero is no limit.
    most_a_second: u32,
    pace: Pace,
    breaker: Breaker,
    /// In offset mode, what has been delivered and has neither been sent back nor committed.
    pulled: BTreeMap<Item, Rank>,
    pub last_reason: String,
}

impl Valve {
    pub fn follow(&mut self, settings: &GroupSet, now: RunTime) {
        self.most_a_second = settings.rate;
        match (settings.breaker, settings.breaker_opened_at, &self.breaker) {
            (false, ..) => {
                self.breaker = Breaker::Off;
                self.pulled.clear();
            }
            (true, None, Breaker::Closed(_)) | (true, Some(_), Breaker::Tripped(_)) => return,
            (true, None, _) => self.breaker = Breaker::Closed(Doubt::default()),
            (true, Some(_), _) => {
                let mut trial = Trial::default();
                // An earlier leader has seen a success. Perhaps only bad messages are left, and none will follow.
                trial.note_successes(settings.breaker_is_recovering.into(), now);
                self.breaker = Breaker::Tripped(trial);
            }
        }
        self.pace.wait_no_longer_than(now + BETWEEN_PROBES);
    }

    pub fn breaker_state(&self) -> Option<BreakerState> {
        match &self.breaker {
            Breaker::Off => None,
            Breaker::Closed(_) => Some(BreakerState::Closed),
            Breaker::Tripped(trial) if trial.is_probing() => Some(BreakerState::Open),
            Breaker::Tripped(_) => Some(BreakerState::Recovering),
        }
    }

    pub fn is_tripped(&self) -> bool {
        matches!(self.breaker, Breaker::Tripped(_))
    }

    pub fn is_probing(&self) -> bool {
        self.breaker_state() == Some(BreakerState::Open)
    }

    /// Whether an outage is likely, though the breaker has not tripped yet.
    pub fn is_in_doubt(&self) -> bool {
        matches!(&self.breaker, Breaker::Closed(doubt) if doubt.is_serious())
    }

    pub fn should_trip(&self, now: RunTime) -> bool {
        matches!(&self.breaker, Breaker::Closed(doubt) if doubt.is_certain(self.pulled.len(), now))
    }

    pub fn has_recovered(&self, now: RunTime) -> bool {
        matches!(&self.breaker, Breaker::Tripped(trial) if trial.has_passed(now))
    }

    /// Whether a message that has not failed yet would tell more than a retry.
    pub fn prefers_unread(&self) -> bool {
        match &self.breaker {
            Breaker::Off => false,
            Breaker::Closed(doubt) => doubt.exists(),
            Breaker::Tripped(_) => true,
        }
    }

    fn rate(&self) -> Option<u64> {
        let of_trial = match &self.breaker {
            Breaker::Tripped(trial) => Some(trial.rate()),
            _ => None,
        };
        let of_operator = (self.most_a_second > 0).then_some(self.most_a_second.into());
        of_trial.into_iter().chain(of_operator).min()
    }

    /// How many messages may be delivered now.
    pub fn allowed(&self, now: RunTime) -> usize {
        self.rate().map_or(usize::MAX, |rate| self.pace.allowed(rate, now))
    }

    /// When a poll that was allowed nothing is to look again. An answer may bring the next probe forward.
    pub fn next_look(&self, now: RunTime) -> RunTime {
        self.pace.next_batch().min(now + BETWEEN_PROBES)
    }

    pub fn take(&mut self, count: usize, now: RunTime) {
        let Some(rate) = self.rate().filter(|_| count > 0) else { return };
        if self.is_probing() {
            self.pace.wait_until(now + PATIENCE_WITH_PROBE);
        } else {
            self.pace.take(count, rate, now);
        }
    }

    /// Of the messages that a pull has taken, its filter has let these through.
    pub fn note_pulled(&mut self, taken: usize, delivered: Vec<(Item, Rank)>, now: RunTime) {
        if let Some(rate) = self.rate()
            && delivered.len() < taken
        {
            if self.is_probing() {
                self.pace.wait_no_longer_than(now);
            } else {
                self.pace.give_back(taken - delivered.len(), rate);
            }
        }
        if self.pulled.len() >= MOST_PULLED {
            self.forget_pulled();
        }
        if !matches!(self.breaker, Breaker::Off) {
            self.pulled.extend(delivered);
        }
    }

    pub fn note_sent_back(&mut self, pulled: Item) -> Option<Rank> {
        self.pulled.remove(&pulled)
    }

    /// Gives the deliveries that the commit shows to have succeeded.
    pub fn take_committed(&mut self, position: Item) -> Vec<Rank> {
        self.pulled.extract_if(position.at(0)..position, |_, _| true).map(|(_, rank)| rank).collect()
    }

    /// What was pulled before a reset will never be reported.
    pub fn forget_pulled(&mut self) {
        self.pulled.clear();
    }

    pub fn note_successes(&mut self, ranks: &[Rank], now: RunTime) {
        if self.is_probing() {
            self.pace.wait_no_longer_than(now);
        }
        match &mut self.breaker {
            Breaker::Off => {}
            Breaker::Closed(doubt) => ranks.iter().for_each(|&rank| doubt.note_success(rank, now)),
            Breaker::Tripped(trial) => trial.note_successes(ranks.len() as u64, now),
        }
    }

    pub fn note_failure(&mut self, rank: Rank, is_first: bool, now: RunTime) {
        match &mut self.breaker {
            Breaker::Closed(doubt) if is_first => doubt.note_first_failure(rank, now),
            Breaker::Tripped(trial) if is_first => trial.note_first_failure(now),
            _ => {}
        }
        if self.is_probing() {
            self.pace.wait_no_longer_than(now + BETWEEN_PROBES);
        }
    }
}
