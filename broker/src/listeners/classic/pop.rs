//! Pop, which is lease mode, and the assignments that tell a client whether to pop or to pull.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::FutureExt;
use reentry_engine::limits::MAX_LEASE;
use reentry_engine::{Budget, Delivery, Failure, GroupChange, Handle, Hold, Mode, Role, Start, Want};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::clients::{BROADCASTING, MESSAGE_MODELS, Queue};
use super::codes::{BAD_PARAMETER, POLL_TIMEOUT};
use super::reading::{topic_to_look_at, topic_to_read};
use super::record::Record;
use super::request::{Fault, Outcome, filter, json, success};
use super::wire::Command;
use super::{Answer, Session, lenient, routes};
use crate::BROKER_NAME;
use crate::node::{now, receive_from};

const LONGEST_WAIT: Duration = Duration::from_secs(25);
/// A client acks its seventeenth delivery even if it fails, so its sixteenth failure must be the last.
const LAST_REPORTED_RETRY: u32 = 15;
const FROM_OLDEST: i32 = 0;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Assigning {
    topic: String,
    consumer_group: String,
    client_id: String,
    #[serde(default)]
    message_model: Value,
    #[serde(default, deserialize_with = "lenient::or_default")]
    strategy_name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RequestMode {
    consumer_group: String,
    mode: Value,
}

/// The handle that rides behind the eight fields of a receipt that the client reads.
pub(super) fn handle(request: &Command) -> Outcome<Handle> {
    Ok(request.text("extraInfo")?.rsplit(' ').next().unwrap_or_default().parse()?)
}

/// The queues of the `nth` of `members`, as the client's own strategies would deal them.
fn share(queues: u32, members: u32, nth: u32, in_turns: bool) -> impl Iterator<Item = u32> {
    let first_of = move |nth: u32| nth * (queues / members) + nth.min(queues % members);
    (0..queues).filter(move |queue| {
        if in_turns { queue % members == nth } else { (first_of(nth)..first_of(nth + 1)).contains(queue) }
    })
}

impl Session {
    /// A group has one mode for all its topics, as it has one count for each message.
    pub(super) fn set_request_mode(&self, request: &Command) -> Outcome {
        let RequestMode { consumer_group, mode } = request.json()?;
        let mode = lenient::variant(&mode, &["PULL", "POP"])
            .ok_or_else(|| Fault(BAD_PARAMETER, "the mode must be PULL or POP".into()))?;
        let change = GroupChange { pop: Some(mode == "POP"), ..GroupChange::default() };
        self.run(|engine, now| engine.set_group(&consumer_group, change, now))?;
        self.shared.clients.lock().rebalance(&consumer_group);
        Ok(success())
    }

    pub(super) fn assign(&self, request: &Command) -> Outcome {
        let Assigning { topic, consumer_group, client_id, message_model, strategy_name } = request.json()?;
        let ((queues, _), rules) =
            self.run(|engine, _| Ok((routes::shape(engine, &topic)?, engine.group_rules(&consumer_group))))?;
        let pulled = |queue| json!({ "messageQueue": Queue::new(&topic, queue), "mode": "PULL" });
        let members = self.member_ids(&consumer_group, request)?;
        let assignments: Vec<_> = match members.iter().position(|member| *member == client_id) {
            _ if lenient::variant(&message_model, &MESSAGE_MODELS) == Some(BROADCASTING) => {
                (0..queues).map(pulled).collect()
            }
            // Retries come with the pops, under their own topic.
            _ if rules.pop && Role::of(&topic) == Role::Retries => Vec::new(),
            _ if rules.pop => vec![
                json!({ "messageQueue": Queue { queue_id: -1, ..Queue::new(&topic, 0) }, "mode": "POP" }),
            ],
            Some(nth) => share(queues, members.len() as u32, nth as u32, strategy_name == "AVG_BY_CIRCLE")
                .map(pulled)
                .collect(),
            None => Vec::new(),
        };
        json(&json!({ "messageQueueAssignments": assignments }))
    }

    pub(super) fn pop(&self, request: &Command) -> Outcome<Answer> {
        let (group, name) = (request.text("consumerGroup")?, request.text("topic")?);
        let lease = Duration::from_millis(request.parsed("invisibleTime")?);
        if lease.is_zero() || lease > MAX_LEASE {
            return Err(Fault(
                BAD_PARAMETER,
                format!("invisibleTime is over zero and 12 hours at most, not {lease:?}"),
            ));
        }
        let filter =
            filter(request.optional_text("expType"), request.optional_text("exp").unwrap_or_default())?;
        let start =
            if request.optional("initMode")? == Some(FROM_OLDEST) { Start::Oldest } else { Start::Stock };
        let budget = Budget {
            messages: request.parsed::<i64>("maxMsgNums")?.clamp(1, 32) as usize,
            ..Budget::default()
        };
        let want = Want {
            budget,
            hold: Hold::Timed,
            lease: Some(lease),
            in_order: request.flag("order") == Some(true),
            attempt_id: None,
        };
        let until = Instant::now() + request.wait("pollTime")?.min(LONGEST_WAIT);
        let (member, source) = self.run(|engine, now| {
            // Neither the topic nor the group is made if the other is refused.
            topic_to_look_at(engine, name)?;
            let member = self.join(engine, group, Mode::Lease, now)?;
            let topic = topic_to_read(engine, name, now)?;
            Ok((member, (engine.subscribe(member, topic, filter, start, now)?, topic)))
        })?;

        let session = self.clone();
        let pop = async move {
            let deliveries = session.node().poll(Some(until), |engine, now| {
                session.caller.check(engine)?;
                receive_from(engine, member, vec![source], &want, now)
            });
            let deliveries = deliveries.await?.unwrap_or_default();
            let (popped_at, lease) = (now().as_millis(), lease.as_millis());
            let records: Vec<_> = session.node().run(|engine, _| {
                let record = |Delivery { found, handle, reconsume_times, .. }| {
                    let (queue, offset) = (found.address.queue, found.address.offset);
                    let mut record = Record::new(engine, found);
                    record.pop_receipt =
                        format!("{offset} {popped_at} {lease} 0 0 {BROKER_NAME} {queue} {offset} {handle}");
                    record.reconsume_times = reconsume_times;
                    record
                };
                Ok(deliveries.into_iter().map(record).collect())
            })?;
            let response = if records.is_empty() {
                Command::new(POLL_TIMEOUT)
            } else {
                with_offsets(success(), &records)
            };
            let response = response
                .with("popTime", popped_at)
                .with("invisibleTime", lease)
                .with("reviveQid", 0)
                .with("restNum", 0);
            Ok((response, records))
        };
        Ok(Answer::Later(pop.boxed()))
    }

    pub(super) fn ack(&self, request: &Command) -> Outcome {
        let (group, handle) = (request.text("consumerGroup")?, handle(request)?);
        self.run(|engine, now| engine.ack(group, &[handle], now)?.into_iter().collect::<Result<(), _>>())?;
        Ok(success())
    }

    /// A push consumer changes a message's invisible time only to say RECONSUME_LATER.
    pub(super) fn fail_popped(&self, request: &Command) -> Outcome {
        let (group, handle) = (request.text("consumerGroup")?, handle(request)?);
        let asked = Duration::from_millis(request.parsed("invisibleTime")?);
        let is_suspension = request.flag("suspend") == Some(true);
        let changed_at = self.run(|engine, now| {
            let limit = Some(engine.group_rules(group).max_reconsume_times.min(LAST_REPORTED_RETRY));
            let failure = Failure { reason: super::send_back::REASON.into(), limit, ..Failure::default() };
            if is_suspension {
                engine.release(group, &[handle], asked, now)
            } else {
                engine.fail(group, handle, &failure, now).map(drop)
            }?;
            Ok(now)
        })?;
        Ok(success()
            .with("popTime", changed_at.as_millis())
            .with("invisibleTime", asked.as_millis())
            .with("reviveQid", 0))
    }
}

/// Without these the client makes receipts of its own, and drops ours.
fn with_offsets(response: Command, records: &[Record]) -> Command {
    let mut by_queue = BTreeMap::<u32, Vec<String>>::new();
    records
        .iter()
        .map(|record| record.found.address)
        .for_each(|at| by_queue.entry(at.queue).or_default().push(at.offset.to_string()));
    let list = |count: usize| {
        let queues = by_queue
            .iter()
            .map(|(queue, offsets)| format!("0 {queue} {}", offsets[..count.min(offsets.len())].join(",")));
        queues.collect::<Vec<_>>().join(";")
    };
    response.with("startOffsetInfo", list(1)).with("msgOffsetInfo", list(usize::MAX))
}

#[cfg(test)]
mod tests {
    #[test]
    fn queues_are_dealt_in_blocks_or_in_turns() {
        let deal = |queues, in_turns| {
            [0, 1, 2].map(|nth| super::share(queues, 3, nth, in_turns).collect::<Vec<_>>())
        };
        assert_eq!(deal(8, false), [vec![0, 1, 2], vec![3, 4, 5], vec![6, 7]]);
        assert_eq!(deal(8, true), [vec![0, 3, 6], vec![1, 4, 7], vec![2, 5]]);
        assert_eq!(deal(1, false), [vec![0], vec![], vec![]]);
    }
}
