//! RECONSUME_LATER: the send-back request, and the plain send to a retry topic that clients use in
//! its place. Both are a failure of the one stored message, under the engine's rules.

use reentry_engine::{
    Address, DEAD_LETTER_PREFIX, Failure, Fate, Found, Leader, Message, Mode, Outgoing, RETRY_PREFIX, Result,
    Retry, Search, Time, Timing,
};

use super::caller::ClassicCaller;
use super::located::address_at;
use super::stored::{Sent, store};
use crate::service::access::Need;
use crate::service::join::Membership;

/// What clients send when the program has set no limit, so it yields to the group's.
const UNSET_LIMIT: u32 = 16;
pub(super) const REASON: &str = "the listener returned RECONSUME_LATER";

/// What a send to a retry topic says of its message's past.
pub(crate) struct RetryClaim<'a> {
    /// The topic that the message was first sent to.
    pub first_topic: Option<&'a str>,
    pub reconsume_times: u32,
    pub max_reconsume_times: Option<i32>,
}

fn limit(asked: Option<i32>) -> Option<u32> {
    asked.and_then(|limit| u32::try_from(limit).ok()).filter(|&limit| limit != UNSET_LIMIT)
}

fn plain_body(mut message: Message) -> bytes::Bytes {
    message.decompress();
    message.body
}

impl ClassicCaller {
    /// Fails the message at a physical offset.
    pub fn send_back(
        &self,
        group: &str,
        physical_offset: u64,
        retry: Retry,
        max_reconsume_times: Option<i32>,
    ) -> Result<()> {
        let failure =
            Failure { reason: REASON.into(), retry, limit: limit(max_reconsume_times), failures: None };
        self.caller.node().run(|engine, now| {
            self.caller.principal.check_at(engine, physical_offset, |topic| Need::Consume(topic))?;
            self.caller.principal.check(engine, &[Need::Group(group)])?;
            let address = address_at(engine, physical_offset)?;
            self.fail(engine, group, address, &failure, now).map(drop)
        })
    }

    fn fail(
        &self,
        engine: &mut Leader,
        group: &str,
        address: Address,
        failure: &Failure,
        now: Time,
    ) -> Result<Option<Fate>> {
        engine.require_unused(group, Mode::Lease)?;
        let member_name = self.member_name(group);
        Membership::by_calls(group, &member_name, Mode::Offset).join(engine, now)?;
        engine.send_back(group, &member_name, address, failure, now)
    }

    /// A concurrent consumer sends to its retry topic when its send-back has failed, and an orderly
    /// one when it has reached its limit in its own process.
    fn failure_meant_by(&self, group: &str, claim: &RetryClaim) -> Result<Failure> {
        let limit = limit(claim.max_reconsume_times);
        let failures = Some(claim.reconsume_times.max(1));
        if !self.caller.run(&[], |engine, now| engine.holds_locks(group, now))? {
            return Ok(Failure { reason: REASON.into(), retry: Retry::Backoff, limit, failures });
        }
        // RocketMQ 4 counts one fewer here than RocketMQ 5 does.
        let at_limit = claim.max_reconsume_times.and_then(|limit| u32::try_from(limit).ok()?.checked_add(1));
        let reason = "the orderly listener reached its limit".into();
        Ok(Failure { reason, retry: Retry::DeadLetter, limit, failures: failures.max(at_limit) })
    }

    pub(super) fn send_as_retry(&self, group: &str, claim: &RetryClaim, mut copy: Outgoing) -> Result<Sent> {
        let failure = self.failure_meant_by(group, claim)?;
        let reports_failure = claim.reconsume_times > 0 || failure.retry == Retry::DeadLetter;
        if reports_failure && let Some(sent) = self.fail_original(group, claim, &copy.message, &failure)? {
            return Ok(sent);
        }

        // It is from elsewhere, or a dead letter that someone sends in again. It is pulled like any retry.
        copy.message.lite_topic.clear();
        copy.message.reserved.insert("RECONSUME_TIME".into(), claim.reconsume_times.to_string());
        if let Some(topic) = claim.first_topic {
            copy.message.reserved.insert("RETRY_TOPIC".into(), topic.into());
        }
        self.caller.run(claim.first_topic.map(Need::Consume).as_slice(), |engine, now| {
            let is_dead = failure.retry == Retry::DeadLetter
                || engine.is_over_limit(group, claim.reconsume_times, failure.limit);
            if is_dead {
                copy.timing = Timing::Now;
            }
            let prefix = if is_dead { DEAD_LETTER_PREFIX } else { RETRY_PREFIX };
            let route = engine.route_to_own(&format!("{prefix}{group}"), now)?;
            store(engine, route, vec![copy], now).map(Sent::Stored)
        })
    }

    /// Fails the stored message of which `copy` is one, if there is such. Programs reuse ids, so the
    /// body must match too, and of several the first that has not been sent back yet is meant.
    fn fail_original(
        &self,
        group: &str,
        claim: &RetryClaim,
        copy: &Message,
        failure: &Failure,
    ) -> Result<Option<Sent>> {
        let topic = claim.first_topic.unwrap_or_default();
        let may_read = claim.first_topic.map(Need::Consume);
        let body = plain_body(copy.clone());
        let mut search = Search::new(&copy.id);
        let mut sent = None;
        while !search.is_over() {
            let found =
                self.caller.run(may_read.as_slice(), |engine, _| engine.search_in(topic, &mut search))?;
            let Some(Found { message, address, .. }) = found else { continue };
            if plain_body(message) != body {
                continue;
            }
            let (physical_offset, fate) = self.caller.run(may_read.as_slice(), |engine, now| {
                // A send to the retry topic takes only the right to publish there.
                self.caller.principal.check(engine, &[Need::Group(group)])?;
                Ok((engine.physical_offset(address), self.fail(engine, group, address, failure, now)?))
            })?;
            sent = Some(Sent::AsFailure { physical_offset, offset: address.offset });
            if fate.is_some() {
                break;
            }
        }
        Ok(sent)
    }
}
