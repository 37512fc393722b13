//! What a failed delivery leads to: a retry after a delay, or a dead letter.
//!
//! The failures of every protocol, in either mode, are counted in [`Leader::fail_item`], and get their
//! delay in [`Leader::retry_delay`]. Only an AMQP queue that has not opted in to delays goes another way.

use std::time::Duration;

use super::valves::Blame;
use crate::leader::parts::breaker::Rank;
use crate::leader::room::Tier;
use crate::leader::whole::Leader;
use crate::model::record::{Event, Failed};
use crate::model::{
    Address, Handle, Item, Mode, Result, SubscriptionId, Time, TopicId, micros, names, shortened_reason,
};

/// On a full disk, only this many bytes of a reason are kept.
const REASON_ON_FULL_DISK: usize = 120;
/// When a message comes back whose failure the disk had no room for.
const RETRY_ON_FULL_DISK: Duration = Duration::from_mins(1);
/// The consumer that an attempt names if no consumer had the message.
pub(in crate::leader) const THE_BROKER: &str = "(the broker)";

/// When a failed message is to come back.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Retry {
    /// As the group's backoff says.
    #[default]
    Backoff,
    /// After a delay.
    After(Duration),
    /// After the delay of a level, counted from 1.
    Level(u32),
    /// Never: it is dead at once.
    DeadLetter,
}

/// A consumer's report that a delivery failed.
#[derive(Clone, Debug, Default)]
pub struct Failure {
    /// Why, for the operator.
    pub reason: String,
    /// When to try again, unless the limit is reached.
    pub retry: Retry,
    /// A limit of reconsumes that applies in place of the group's.
    pub limit: Option<u32>,
    /// How often the message has failed in all, from a consumer that retries in its own process.
    pub failures: Option<u32>,
}

/// What became of a failed message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    /// It comes back at this time.
    Retry(Time),
    /// It is in the group's dead-letter topic.
    Dead,
}

/// The delivery that has failed.
pub(super) struct FailedDelivery {
    pub item: Item,
    /// How often the message had failed before.
    pub earlier_failures: u32,
    pub consumer: String,
    /// Whether the consumer vanished, and gave no answer.
    pub vanished: bool,
    /// Its place among the deliveries, if it was pulled by a group with the outage breaker.
    pub pulled_as: Option<Rank>,
}

impl Failure {
    /// A failure that the broker has seen for itself.
    pub(in crate::leader) fn new(reason: impl Into<String>, retry: Retry) -> Self {
        Self { reason: reason.into(), retry, ..Self::default() }
    }
}

impl Leader {
    /// Counts a failure, and schedules the retry or makes the message a dead letter.
    pub fn fail(&mut self, group: &str, handle: Handle, failure: &Failure, now: Time) -> Result<Fate> {
        let (item, _) = self.state.require_lease(group, handle, now)?;
        self.fail_leased(item, failure, false, now)
    }

    /// Whether so many failures make a dead letter, under `limit` or else under the group's limit.
    pub fn is_over_limit(&self, group: &str, failures: u32, limit: Option<u32>) -> bool {
        let own =
            self.state.catalog().group_named(group).and_then(|group| group.settings.max_reconsume_times);
        failures > limit.or(own).unwrap_or(self.config.max_reconsume_times)
    }

    pub(in crate::leader) fn fail_leased(
        &mut self,
        item: Item,
        failure: &Failure,
        vanished: bool,
        now: Time,
    ) -> Result<Fate> {
        let lease = self.state.lease(item).expect("the caller found the lease");
        let earlier_failures = lease.failures.unwrap_or(0);
        let delivery = FailedDelivery {
            item,
            earlier_failures,
            consumer: lease.terms.consumer.clone(),
            vanished,
            pulled_as: None,
        };
        self.fail_item(delivery, failure, now)
    }

    pub(super) fn fail_item(
        &mut self,
        delivery: FailedDelivery,
        failure: &Failure,
        now: Time,
    ) -> Result<Fate> {
        let FailedDelivery { item, earlier_failures, consumer, vanished, pulled_as } = delivery;
        if let Some(due) = self.release_if_out_of_room(item, now)? {
            return Ok(Fate::Retry(due));
        }
        // A client that cannot send a message back tries it again by itself.
        if self.state.group_of(item.subscription).mode == Mode::Offset {
            self.require_room(Tier::Last, None, 0)?;
        }
        let failures = earlier_failures.saturating_add(1).max(failure.failures.unwrap_or(0));
        let mut delay = self.retry_delay(item.subscription, failures, failure)?;
        let is_forgiven = match self.blame_unless_verdict(item, pulled_as, failure, now)? {
            Blame::Message => false,
            Blame::Doubtful => delay.is_none(),
            Blame::Outage => true,
        };
        if is_forgiven {
            delay =
                delay.or_else(|| Some(self.backoff(item.subscription, earlier_failures.saturating_add(1))));
        }
        let mut failed = Failed {
            item: item.into(),
            failures: if is_forgiven { earlier_failures } else { failures },
            consumer,
            reason: shortened_reason(&failure.reason),
            vanished,
            is_forgiven,
            ..Failed::default()
        };
        let fate = match delay {
            Some(delay) => {
                let due = now + delay + self.jitter(item.subscription, delay, failure.retry);
                failed.due = Some(due.0);
                // While it waits, it shows in the schedule topic, as it does on RocketMQ.
                if !delay.is_zero() {
                    let queue = self.config.schedule_queue(delay);
                    failed.shown_at = Some(self.state.end_of(TopicId::SCHEDULE, queue).into());
                }
                Fate::Retry(due)
            }
            None => {
                failed.shown_at = self.address_for_dead_letter(item, now)?.map(Into::into);
                Fate::Dead
            }
        };
        self.traffic.failed += 1;
        self.record_failure(failed, now)?;
        Ok(fate)
    }

    /// How long a message waits after it has failed `failures` times. It gives `None` if the message
    /// is dead.
    fn retry_delay(&self, id: SubscriptionId, failures: u32, failure: &Failure) -> Result<Option<Duration>> {
        let group = &self.state.group_of(id).name;
        if self.is_over_limit(group, failures, failure.limit) {
            return Ok(None);
        }
        Ok(match failure.retry {
            Retry::DeadLetter => None,
            Retry::After(delay) => {
                self.config.check_delay(delay)?;
                Some(delay)
            }
            Retry::Level(level) => Some(self.config.level(level)),
            Retry::Backoff => Some(self.backoff(id, failures)),
        })
    }

    /// From the group's own list or else the delay levels, whose last entry repeats.
    fn backoff(&self, id: SubscriptionId, failures: u32) -> Duration {
        let backoff = self.group_rules(&self.state.group_of(id).name).backoff;
        backoff[(failures as usize).min(backoff.len()) - 1]
    }

    /// To ask for a dead letter is a verdict on the message, unless the consumer has merely used up the
    /// retries in its own process.
    fn blame_unless_verdict(
        &mut self,
        item: Item,
        pulled_as: Option<Rank>,
        failure: &Failure,
        now: Time,
    ) -> Result<Blame> {
        if failure.retry == Retry::DeadLetter && failure.failures.is_none() {
            return Ok(Blame::Message);
        }
        self.blame(item, pulled_as, now)
    }

    /// What is added to a delay at random, so that retries do not all come at once. A delay that the
    /// consumer has chosen gets nothing.
    fn jitter(&mut self, id: SubscriptionId, delay: Duration, retry: Retry) -> Duration {
        let percent =
            if retry == Retry::Backoff { self.state.group_of(id).settings.jitter_percent } else { 0 };
        Duration::from_micros(self.random.u64(..=micros(delay) / 100 * u64::from(percent)))
    }

    /// Counts a death, and gives the address for its letter. A group that fails its own dead letter
    /// leaves that where it is, or the letter would never come to rest.
    pub(in crate::leader) fn address_for_dead_letter(
        &mut self,
        item: Item,
        now: Time,
    ) -> Result<Option<Address>> {
        let group = self.state.group_of(item.subscription);
        let name = names::dead_letter_topic(&group.name);
        *self.deaths.entry(group.id).or_default() += 1;
        self.traffic.died += 1;
        let dead_letters = self.use_own_topic(&name, now)?;
        if self.state.address_of(item).topic == dead_letters {
            return Ok(None);
        }
        Ok(Some(self.state.end_of(dead_letters, 0)))
    }

    /// If failures have used all the room that they may, takes a leased message back and counts
    /// nothing. That takes no more space however often it is repeated. Gives when the message is due.
    pub(in crate::leader) fn release_if_out_of_room(
        &mut self,
        item: Item,
        now: Time,
    ) -> Result<Option<Time>> {
        if self.room_of_tier(Tier::Last) > 0 || self.state.lease(item).is_none() {
            return Ok(None);
        }
        self.release_for_lack_of_room(item, now).map(Some)
    }

    pub(in crate::leader) fn release_for_lack_of_room(&mut self, item: Item, now: Time) -> Result<Time> {
        let due = now + RETRY_ON_FULL_DISK;
        self.release_items(vec![item], Some(due), false, now)?;
        Ok(due)
    }

    /// Logs a failure, with the reason that its consumer has given beforehand if it has. On a full disk
    /// this shortens the reason.
    pub(in crate::leader) fn record_failure(&mut self, mut failed: Failed, now: Time) -> Result<()> {
        let item = Item::from(failed.item);
        if let Some(given) = self.take_given_reason(item) {
            failed.reason = given;
        }
        self.show_reason_at_breaker(item.subscription, &failed.reason);
        if failed.reason.len() > REASON_ON_FULL_DISK && self.is_full_for(item.subscription) {
            failed.reason.truncate(failed.reason.floor_char_boundary(REASON_ON_FULL_DISK));
        }
        self.record(now, Event::Failed(failed))?;
        self.commits.note_failure(item, self.state.last_entry());
        Ok(())
    }
}
