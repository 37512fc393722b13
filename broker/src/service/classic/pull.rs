//! Classic pulls, which consume in offset mode.

use std::time::Duration;

use reentry_engine::{
    Budget, Candidates, Filter, Leader, Pulled, Result, Role, SubscriptionId, Time, TopicId, unless_fatal,
};
use tokio::time::{Instant, sleep};

use super::caller::ClassicCaller;
use super::located::Located;
use super::reading::Reading;
use super::topics::{topic_to_look_at, topic_to_read};
use crate::node::Polled;
use crate::service::clients::classic::Reader;
use crate::service::pull::{allowance, interests_of_pull};

/// Nothing wakes a pull of a topic that has not been made yet, so its client is to ask again soon.
const WAIT_FOR_TOPIC: Duration = Duration::from_secs(1);
const LARGEST_BATCH: Budget = Budget { messages: 1024, bytes: 256 << 10 };

/// What a pull asks for.
pub(crate) struct Pull {
    pub reading: Reading,
    pub filter: PullFilter,
    pub offset: i64,
    pub budget: Budget,
    /// A position to commit first.
    pub commit: Option<u64>,
    pub wait: Duration,
}

/// The filter of the consumer that pulls.
pub(crate) enum PullFilter {
    Current(Filter),
    /// That of its last heartbeat, after which it may have chosen other tags. It then gets every message,
    /// as clients compare the tags themselves. A refusal could last 30 s: Java's client calls its
    /// subscription new after each rebalance, and drops the heartbeat if another is under way.
    Stale(Filter),
}

impl PullFilter {
    fn of_member(&self) -> Filter {
        let (Self::Current(filter) | Self::Stale(filter)) = self;
        filter.clone()
    }

    fn of_this_pull(&self) -> Filter {
        match self {
            Self::Current(filter) => filter.clone(),
            Self::Stale(_) => Filter::all(),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum PullStatus {
    Found,
    NothingNew,
    /// It has only passed over messages, and there may be more.
    PassedOver,
    /// The client is to go on from another offset than it asked for.
    OffsetMoved,
}

pub(crate) struct PullResult {
    pub status: PullStatus,
    pub messages: Vec<Located>,
    /// Where the next pull begins.
    pub next: u64,
    /// The queue's first offset, and the one after its last.
    pub first: u64,
    pub end: u64,
}

/// What is pulled from.
#[derive(Clone, Copy)]
struct Target {
    topic: TopicId,
    /// None unless the reader is a member of its group.
    subscription: Option<SubscriptionId>,
}

async fn pull_of_unmade_topic(pull: &Pull) -> PullResult {
    let status = if pull.offset == 0 { PullStatus::NothingNew } else { PullStatus::OffsetMoved };
    if status == PullStatus::NothingNew && !pull.wait.is_zero() {
        sleep(pull.wait.min(WAIT_FOR_TOPIC)).await;
    }
    PullResult { status, messages: Vec::new(), next: 0, first: 0, end: 0 }
}

impl ClassicCaller {
    /// Joins and commits at once, and gives the wait for messages.
    pub fn pull(&self, mut pull: Pull) -> Result<impl Future<Output = Result<PullResult>> + use<>> {
        pull.budget.messages = pull.budget.messages.clamp(1, LARGEST_BATCH.messages);
        pull.budget.bytes = pull.budget.bytes.min(LARGEST_BATCH.bytes);
        let until = Instant::now() + pull.wait;
        let target = self.caller.run(&pull.reading.needs(), |engine, now| self.target(engine, &pull, now))?;
        let this = self.clone();
        Ok(async move {
            match target {
                Some(target) => this.wait_for_messages(&pull, target, until).await,
                None => Ok(pull_of_unmade_topic(&pull).await),
            }
        })
    }

    /// Subscribes and commits for a member. Any other reader leaves its group as it is.
    fn target(&self, engine: &mut Leader, pull: &Pull, now: Time) -> Result<Option<Target>> {
        let reading = &pull.reading;
        let commits = pull.commit.is_some() && reading.reader != Reader::Tool;
        let is_member = commits || reading.is_by_member(engine);
        if is_member && Role::of(&reading.topic) != Role::Waiting {
            let (subscription, topic) =
                self.subscribe(engine, reading, Some(pull.filter.of_member()), now)?;
            if let Some(offset) = pull.commit {
                // A position past the end is answered by the look, as the pull's own offset is past it too.
                _ = unless_fatal(self.commit_unless_reset(engine, reading, subscription, offset, now))?;
            }
            return Ok(Some(Target { topic, subscription: Some(subscription) }));
        }
        let topic = match reading.reader {
            Reader::Broadcast => Some(topic_to_read(engine, &reading.topic, now)?),
            _ => topic_to_look_at(engine, &reading.topic)?,
        };
        Ok(topic.map(|topic| Target { topic, subscription: None }))
    }

    async fn wait_for_messages(&self, pull: &Pull, target: Target, until: Instant) -> Result<PullResult> {
        let node = self.caller.node();
        let ready = node.poll(Some(until), |engine, now| {
            let (status, pulled) = self.look(engine, pull, target, now)?;
            if status != PullStatus::NothingNew {
                return Ok(Polled::Ready((status, pulled)));
            }
            Ok(Polled::Wait(interests_of_pull(target.topic, pull.reading.queue, target.subscription)))
        });
        let (status, pulled) = match ready.await? {
            Some(found) => found,
            None => node.run(|engine, now| self.look(engine, pull, target, now))?,
        };
        if status != PullStatus::Found {
            let Pulled { next, first, end, .. } = pulled;
            return Ok(PullResult { status, messages: Vec::new(), next, first, end });
        }

        let pulled = pulled.open();
        let Pulled { next, first, end, .. } = pulled;
        let status = if pulled.messages.is_empty() { PullStatus::PassedOver } else { PullStatus::Found };
        let messages = node.run(|engine, now| {
            engine.note_read(pulled.messages.len());
            engine.note_pulled(&pulled, now);
            Ok(pulled.messages.into_iter().map(|found| Located::new(engine, found)).collect())
        })?;
        Ok(PullResult { status, messages, next, first, end })
    }

    fn look(
        &self,
        engine: &mut Leader,
        pull: &Pull,
        target: Target,
        now: Time,
    ) -> Result<(PullStatus, Pulled<Candidates>)> {
        let Pull { reading, filter, offset, .. } = pull;
        let Target { topic, subscription } = target;
        self.caller.principal.check(engine, &reading.needs())?;
        // A pause of the group does not hold back those who only look.
        let budget = if subscription.is_some() || reading.reader == Reader::Pull {
            allowance(engine, &reading.group, subscription, reading.queue, pull.budget, now)
        } else {
            pull.budget
        };
        let from = u64::try_from(*offset).unwrap_or(0);
        let mut pulled =
            engine.pull(topic, subscription, reading.queue, from, &filter.of_this_pull(), budget)?;
        let reset = subscription.and_then(|subscription| {
            self.clients().take_reset(&reading.group, (subscription, reading.queue))
        });
        // What retention has taken is not missed, so a pull from before it just goes on from there.
        let is_outside = *offset < 0 || from > pulled.end;
        if let Some(next) = reset.or(is_outside.then_some(from.min(pulled.end))) {
            pulled.next = next;
            return Ok((PullStatus::OffsetMoved, pulled));
        }
        engine.charge_pull(&pulled, now);
        let status = match pulled.messages.is_empty() {
            false => PullStatus::Found,
            true if pulled.next == from => PullStatus::NothingNew,
            true => PullStatus::PassedOver,
        };
        Ok((status, pulled))
    }
}
