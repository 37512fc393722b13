//! Pulls: offset mode.

use std::time::Duration;

use futures_util::FutureExt;
use reentry_engine::{
    Budget, Engine, Filter, Interest, Pulled, Result, Role, SubscriptionId, Time, TopicId, unless_fatal,
};
use tokio::time::{Instant, sleep};

use super::clients::Subscription;
use super::codes::*;
use super::reading::{Reader, Reading, topic_to_look_at, topic_to_read};
use super::record::Record;
use super::request::{Fault, Outcome, filter};
use super::wire::Command;
use super::{Answer, Session};
use crate::node::Polled;

const COMMITS: i32 = 1;
const MAY_WAIT: i32 = 2;
const HAS_FILTER: i32 = 4;
/// Java's client gives up at 30 s.
const LONGEST_WAIT: Duration = Duration::from_secs(25);
/// Nothing wakes a pull of a topic that has not been made yet, so its client is to ask again soon.
const WAIT_FOR_TOPIC: Duration = Duration::from_secs(1);
const MOST: Budget = Budget { messages: 1024, bytes: 256 << 10 };

/// What a pull asks for.
struct Pull {
    reading: Reading,
    filter: Filter,
    offset: i64,
    budget: Budget,
}

/// What is pulled from, and the subscription if the reader is a member of its group.
type Source = (TopicId, Option<SubscriptionId>);

/// How a pull went: its response code and the records for its body.
type Found = (i32, Pulled, Vec<Record>);

fn budget(request: &Command) -> Outcome<Budget> {
    let messages = request.parsed::<i64>("maxMsgNums")?.clamp(1, MOST.messages as i64) as usize;
    let bytes = match request.optional::<i64>("maxMsgBytes")? {
        Some(bytes @ 1..) => MOST.bytes.min(bytes as usize),
        _ => MOST.bytes,
    };
    Ok(Budget { messages, bytes })
}

fn response((code, pulled, records): Found) -> (Command, Vec<Record>) {
    let response = Command::new(code)
        .with("nextBeginOffset", pulled.next)
        .with("suggestWhichBrokerId", 0)
        .with("minOffset", pulled.first)
        .with("maxOffset", pulled.end);
    (response, records)
}

async fn pull_of_unmade_topic(offset: i64, wait: Duration) -> Outcome<(Command, Vec<Record>)> {
    let code = if offset == 0 { NOTHING_NEW } else { OFFSET_MOVED };
    if code == NOTHING_NEW && !wait.is_zero() {
        sleep(wait.min(WAIT_FOR_TOPIC)).await;
    }
    Ok(response((code, Pulled { messages: Vec::new(), next: 0, first: 0, end: 0 }, Vec::new())))
}

impl Session {
    /// What the reader's heartbeat says of the topic.
    pub(super) fn subscription_of(&self, reading: &Reading) -> Option<Subscription> {
        self.with_consumer(&reading.group, |_, consumer| consumer.subscriptions.get(&reading.topic).cloned())?
    }

    /// Each member's own filter applies, also where the group's members disagree.
    fn filter_for(&self, request: &Command, reading: &Reading, flags: i32) -> Outcome<Filter> {
        if flags & HAS_FILTER != 0 {
            return filter(
                request.optional_text("expressionType"),
                request.optional_text("subscription").unwrap_or_default(),
            );
        }
        let unknown =
            || Fault(NO_SUBSCRIPTION, "no heartbeat has brought the consumer's subscription yet".into());
        let subscription = self.subscription_of(reading).ok_or_else(unknown)?;
        match request.optional::<i64>("subVersion")?.is_some_and(|version| version > subscription.version) {
            true => Err(Fault(
                STALE_SUBSCRIPTION,
                "no heartbeat has brought the consumer's new subscription yet".into(),
            )),
            false => subscription.filter,
        }
    }

    pub(super) fn pull(&self, request: &Command) -> Outcome<Answer> {
        let reading = self.reading(request)?;
        let flags = request.parsed::<i32>("sysFlag")?;
        let pull = Pull {
            filter: self.filter_for(request, &reading, flags)?,
            offset: request.parsed("queueOffset")?,
            budget: budget(request)?,
            reading,
        };
        let commit = match request.optional::<i64>("commitOffset")? {
            Some(offset) if flags & COMMITS != 0 => u64::try_from(offset).ok(),
            _ => None,
        };
        let wait = match flags & MAY_WAIT {
            0 => Duration::ZERO,
            _ => request.wait("suspendTimeoutMillis")?.min(LONGEST_WAIT),
        };
        let until = Instant::now() + wait;
        let Some(source) = self.run(|engine, now| self.source(engine, &pull, commit, now))? else {
            return Ok(Answer::Later(pull_of_unmade_topic(pull.offset, wait).boxed()));
        };

        let session = self.clone();
        let polling = async move {
            let ready = session.node().poll(Some(until), |engine, now| {
                session.caller.check(engine)?;
                let found = session.look(engine, &pull, source, now)?;
                if found.0 != NOTHING_NEW {
                    return Ok(Polled::Ready(found));
                }
                let (topic, subscription) = source;
                let mut interests = vec![Interest::Topic(topic)];
                interests.extend(subscription.map(Interest::Subscription));
                Ok(Polled::Wait(interests))
            });
            Ok(response(match ready.await? {
                Some(found) => found,
                None => session.run(|engine, now| session.look(engine, &pull, source, now))?,
            }))
        };
        Ok(Answer::Later(polling.boxed()))
    }

    /// Subscribes and commits for a member. For any other reader no group comes to owe anything.
    fn source(
        &self,
        engine: &mut Engine,
        pull: &Pull,
        commit: Option<u64>,
        now: Time,
    ) -> Result<Option<Source>> {
        let reading = &pull.reading;
        let commits = commit.is_some() && reading.reader != Reader::Tool;
        let is_member = commits || reading.is_by_member(engine);
        if is_member && Role::of(&reading.topic) != Role::Waiting {
            let (topic, subscription) = self.subscribe(engine, reading, Some(pull.filter.clone()), now)?;
            if let Some(offset) = commit {
                // A position past the end is answered by the look, as the pull's own offset is past it too.
                _ = unless_fatal(self.commit(engine, reading, subscription, offset, now))?;
            }
            return Ok(Some((topic, Some(subscription))));
        }
        let topic = match reading.reader {
            Reader::Broadcast => Some(topic_to_read(engine, &reading.topic, now)?),
            _ => topic_to_look_at(engine, &reading.topic)?,
        };
        Ok(topic.map(|topic| (topic, None)))
    }

    fn look(&self, engine: &mut Engine, pull: &Pull, source: Source, now: Time) -> Result<Found> {
        let Pull { reading, filter, offset, budget } = pull;
        let (topic, subscription) = source;
        let budget = match subscription {
            Some(subscription) => engine.allowance(subscription, *budget, now),
            None if reading.reader == Reader::Pull && engine.group_rules(&reading.group).paused => {
                Budget { messages: 0, ..*budget }
            }
            None => *budget,
        };
        let from = u64::try_from(*offset).unwrap_or(0);
        let mut pulled = engine.pull(topic, subscription, reading.queue, from, filter, budget)?;
        let reset = subscription.and_then(|subscription| {
            self.shared.clients.lock().take_reset(&reading.group, (subscription, reading.queue))
        });
        // What retention has taken was not owed, so a pull from before it just goes on from there.
        let is_outside = *offset < 0 || from > pulled.end;
        if let Some(next) = reset.or(is_outside.then_some(from.min(pulled.end))) {
            return Ok((OFFSET_MOVED, Pulled { next, ..pulled }, Vec::new()));
        }
        let records: Vec<_> = pulled.messages.drain(..).map(|found| Record::new(engine, found)).collect();
        let code = match records.is_empty() {
            false => SUCCESS,
            true if pulled.next == from => NOTHING_NEW,
            true => PULL_AGAIN,
        };
        Ok((code, pulled, records))
    }
}
