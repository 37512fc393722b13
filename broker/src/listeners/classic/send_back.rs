//! RECONSUME_LATER: the send-back request, and the plain send to a retry topic that clients use in
//! its place. Both are a failure of the one stored message, under the engine's rules.

use std::time::Instant;

use reentry_engine::{
    Address, DEAD_LETTER_PREFIX, Engine, Failure, Fate, Found, Message, Mode, Outgoing, Result, Retry,
    Search, Time, Timing,
};

use super::Session;
use super::record::address_at;
use super::request::{Outcome, success};
use super::send::Send;
use super::wire::Command;
use crate::access::Need;
use crate::node::SILENCE_LIMIT;

/// What clients send when the program has set no limit, so it yields to the group's.
const UNSET_LIMIT: u32 = 16;
pub(super) const REASON: &str = "the listener returned RECONSUME_LATER";

fn limit(asked: Option<i32>) -> Option<u32> {
    asked.and_then(|limit| u32::try_from(limit).ok()).filter(|&limit| limit != UNSET_LIMIT)
}

fn plain_body(mut message: Message) -> bytes::Bytes {
    message.decompress();
    message.body
}

impl Session {
    pub(super) fn send_back(&self, request: &Command) -> Outcome {
        let (group, flat_id) = (request.text("group")?, request.parsed("offset")?);
        let retry = match request.optional::<i32>("delayLevel")?.unwrap_or(0) {
            ..0 => Retry::DeadLetter,
            0 => Retry::Backoff,
            level => Retry::Level(level as u32),
        };
        let limit = limit(request.optional("maxReconsumeTimes")?);
        self.run(|engine, now| {
            let address = address_at(engine, flat_id)?;
            self.fail(
                engine,
                group,
                address,
                &Failure { reason: REASON.into(), retry, limit, failures: None },
                now,
            )
        })?;
        Ok(success())
    }

    fn fail(
        &self,
        engine: &mut Engine,
        group: &str,
        address: Address,
        failure: &Failure,
        now: Time,
    ) -> Result<Option<Fate>> {
        // A send to the retry topic takes only the right to publish there.
        self.caller.require(engine, Need::Group(group))?;
        engine.require_unused(group, Mode::Lease)?;
        let consumer = self.consumer_name(group);
        engine.join(group, &consumer, Mode::Offset, Some(SILENCE_LIMIT), now)?;
        engine.send_back(group, &consumer, address, failure, now)
    }

    /// A concurrent consumer sends this when its send-back has failed, and an orderly one when it has
    /// reached its limit in its own process.
    pub(super) fn send_as_retry(&self, group: &str, send: &Send, mut copy: Outgoing) -> Outcome {
        let limit = limit(send.max_reconsume_times);
        let mut failure = Failure {
            reason: REASON.into(),
            retry: Retry::Backoff,
            limit,
            failures: Some(send.reconsume_times.max(1)),
        };
        if self.shared.clients.lock().holds_locks(group, Instant::now()) {
            // RocketMQ 4 counts one fewer here than RocketMQ 5 does.
            let at_limit =
                send.max_reconsume_times.and_then(|limit| u32::try_from(limit).ok()?.checked_add(1));
            let (reason, failures) =
                ("the orderly listener reached its limit".into(), failure.failures.max(at_limit));
            failure = Failure { reason, retry: Retry::DeadLetter, limit, failures };
        }
        let first_topic = send.properties.get("RETRY_TOPIC").unwrap_or_default();
        let reports_failure = send.reconsume_times > 0 || failure.retry == Retry::DeadLetter;
        if reports_failure
            && let Some(response) = self.fail_original(group, first_topic, &copy.message, &failure)?
        {
            return Ok(response);
        }

        // It is from elsewhere, or a dead letter that someone sends in again. It is pulled like any retry.
        copy.message.lite_topic.clear();
        copy.message.reserved.insert("RECONSUME_TIME".into(), send.reconsume_times.to_string());
        copy.message
            .reserved
            .extend((!first_topic.is_empty()).then(|| ("RETRY_TOPIC".into(), first_topic.into())));
        Ok(self.run(|engine, now| {
            let is_dead = failure.retry == Retry::DeadLetter
                || engine.is_over_limit(group, send.reconsume_times, limit);
            let topic = if is_dead { &format!("{DEAD_LETTER_PREFIX}{group}") } else { send.topic };
            if is_dead {
                copy.timing = Timing::Now;
            }
            let route = engine.route_to_own(topic, now)?;
            self.store(engine, topic, route, vec![copy], now)
        })?)
    }

    /// Fails the stored message of which `copy` is one, if there is such. Programs reuse ids, so the
    /// body must match too, and of several the first that has not been sent back yet is meant.
    fn fail_original(
        &self,
        group: &str,
        topic: &str,
        copy: &Message,
        failure: &Failure,
    ) -> Outcome<Option<Command>> {
        let (mut search, body, mut response) = (Search::new(&copy.id), plain_body(copy.clone()), None);
        while !search.is_over() {
            let Some(Found { message, address, .. }) =
                self.run(|engine, _| engine.search_in(topic, &mut search))?
            else {
                continue;
            };
            if plain_body(message) == body {
                let failed = self.run(|engine, now| {
                    Ok((engine.flat_id(address), self.fail(engine, group, address, failure, now)?))
                });
                let (flat_id, fate) = failed?;
                response = Some(self.stored_as(flat_id, address.offset));
                if fate.is_some() {
                    break;
                }
            }
        }
        Ok(response)
    }
}
