//! Pop, which is how classic clients consume in lease mode.

use std::time::Duration;

use reentry_engine::{Delivery, Failure, Filter, Handle, Hold, Mode, Result, Start, Time, Want};
use tokio::time::Instant;

use super::caller::ClassicCaller;
use super::located::Located;
use super::send_back::REASON;
use super::topics::{topic_to_look_at, topic_to_read};
use crate::service::join::Consumer;
use crate::service::lease_time::LeaseTime;
use crate::service::receive::{Receiver, Sources, stock_budget};
use crate::service::settle::Lease;

/// A client acks its seventeenth delivery even if it fails, so its sixteenth failure must be the last.
const LAST_REPORTED_RETRY: u32 = 15;

/// What a pop asks for.
pub(crate) struct Pop {
    pub filter: Filter,
    /// Whether a group that is new to the topic reads all that it has.
    pub from_oldest: bool,
    pub max_messages: usize,
    pub lease: LeaseTime,
    pub in_order: bool,
    pub wait: Duration,
}

impl ClassicCaller {
    /// Joins at once, and gives the wait for messages.
    pub fn pop(
        &self,
        consumer: &Consumer,
        pop: Pop,
    ) -> Result<impl Future<Output = Result<Vec<(Located, Handle)>>> + use<>> {
        let until = Instant::now() + pop.wait;
        let start = if pop.from_oldest { Start::Oldest } else { Start::Stock };
        let want = Want {
            budget: stock_budget(pop.max_messages),
            hold: Hold::Timed,
            lease: Some(pop.lease.duration()),
            in_order: pop.in_order,
            attempt_id: None,
        };
        let (member, source) = self.caller.run(&consumer.needs(), |engine, now| {
            // Neither the topic nor the group is made if the other is refused.
            topic_to_look_at(engine, consumer.topic)?;
            let member = self.join(engine, consumer.group, Mode::Lease, now)?;
            let topic = topic_to_read(engine, consumer.topic, now)?;
            Ok((member, member.subscribe(engine, topic, pop.filter, start, now)?))
        })?;
        let receiver =
            Receiver { member, sources: Sources::Only(vec![source]), topics: vec![consumer.topic.into()] };
        let caller = self.caller.clone();
        Ok(async move {
            let deliveries = receiver.poll(&caller, &want, Some(until)).await?.unwrap_or_default();
            caller.node().run(|engine, _| {
                let locate = |Delivery { found, handle, reconsume_times, .. }| {
                    (Located { reconsume_times, ..Located::new(engine, found) }, handle)
                };
                Ok(deliveries.into_iter().map(locate).collect())
            })
        })
    }
}

impl Lease<'_> {
    pub fn ack_popped(&self) -> Result<()> {
        self.caller.run(&self.needs(), |engine, now| {
            engine.ack(self.group, &[self.handle], now)?.into_iter().collect()
        })
    }

    /// Gives a popped message back without counting a failure. Gives the time at which it did.
    pub fn suspend_popped(&self, delay: Duration) -> Result<Time> {
        self.caller.run(&self.needs(), |engine, now| {
            engine.release(self.group, &[self.handle], delay, now)?;
            Ok(now)
        })
    }

    /// Counts a failure of a popped message. Gives the time at which it did.
    pub fn fail_popped(&self) -> Result<Time> {
        self.caller.run(&self.needs(), |engine, now| {
            let limit = engine.group_rules(self.group).max_reconsume_times.min(LAST_REPORTED_RETRY);
            let failure = Failure { reason: REASON.into(), limit: Some(limit), ..Failure::default() };
            engine.fail(self.group, self.handle, &failure, now)?;
            Ok(now)
        })
    }
}
