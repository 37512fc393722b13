//! What a consumer's ack, nack or reject means for a message.

use crate::leader::ops::failures::{Failure, Retry, THE_BROKER};
use crate::leader::whole::Leader;
use crate::model::record::{DeathReason, Failed};
use crate::model::{Handle, Item, Result, SubscriptionId, Time, shortened_reason};

/// How often a quorum queue takes a message back, unless it was declared with a limit.
const QUORUM_DELIVERY_LIMIT: i64 = 20;

/// What a consumer says of a delivery.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Answer {
    /// It is done.
    Ack,
    /// `basic.nack`.
    Nack {
        /// Whether it is to come again.
        requeue: bool,
    },
    /// `basic.reject`.
    Reject {
        /// Whether it is to come again.
        requeue: bool,
    },
    /// It is released with no judgement, as by `basic.recover`.
    HandBack,
}

impl Answer {
    fn reason(self) -> &'static str {
        match self {
            Self::Nack { .. } => "the consumer nacked it",
            Self::Reject { .. } => "the consumer rejected it",
            Self::Ack | Self::HandBack => "the consumer gave it back",
        }
    }
}

impl Leader {
    /// Settles deliveries. One whose lease is over, as when its queue has been deleted, is passed by.
    pub fn answer(
        &mut self,
        handles: impl IntoIterator<Item = Handle>,
        answer: Answer,
        now: Time,
    ) -> Result<()> {
        let items =
            Vec::from_iter(handles.into_iter().filter_map(|handle| self.state.leased_item(handle, now)));
        if answer == Answer::Ack {
            self.credit_acks(&items, now)?;
            return self.record_acks(items, now);
        }
        let mut to_release = Vec::new();
        for item in items {
            if !self.count_against(item, answer, now)? {
                to_release.push(item);
            }
        }
        self.release_items(to_release, None, false, now)
    }

    /// Lets an answer other than an ack count against a message, if its queue's rules say that it
    /// does. It gives false if the message is merely to be released.
    pub(super) fn count_against(&mut self, item: Item, answer: Answer, now: Time) -> Result<bool> {
        let id = item.subscription;
        // The answer for an earlier message may have ended this lease too.
        if self.state.amqp_queue(id).is_none() || self.state.lease(item).is_none() {
            return Ok(true);
        }
        if self.release_if_out_of_room(item, now)?.is_some() {
            return Ok(true);
        }
        match answer {
            Answer::HandBack if self.state.backs_off(id) => return Ok(false),
            _ if self.state.backs_off(id) => self.back_off(item, answer, now)?,
            Answer::Nack { requeue: false } | Answer::Reject { requeue: false } => {
                self.dead_letter(item, DeathReason::Rejected, now)?;
            }
            _ if self.rules_of(id).quorum => self.requeue_counted(item, answer, now)?,
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// In a queue that has opted in to delays, a nack is a failure like that of any other protocol.
    fn back_off(&mut self, item: Item, answer: Answer, now: Time) -> Result<()> {
        let retry = match answer {
            Answer::Reject { requeue: false } => Retry::DeadLetter,
            _ => Retry::Backoff,
        };
        let reason = self.reason_carried_by(item)?.unwrap_or_else(|| answer.reason().into());
        let failure =
            Failure { limit: self.limit_of_queue(item.subscription), ..Failure::new(reason, retry) };
        self.fail_leased(item, &failure, false, now)?;
        Ok(())
    }

    /// The limit that a queue was declared with, if that applies. An operator's limit comes before it.
    pub(in crate::leader) fn limit_of_queue(&self, id: SubscriptionId) -> Option<u32> {
        let limit = self.state.amqp_queue(id)?.rules().delivery_limit?;
        let applies =
            self.state.backs_off(id) && self.state.group_of(id).settings.max_reconsume_times.is_none();
        applies.then(|| u32::try_from(limit).unwrap_or(u32::MAX))
    }

    pub(super) fn reason_carried_by(&self, item: Item) -> Result<Option<String>> {
        let reason = self.state.reason_carried_at(self.state.address_of(item))?;
        Ok(reason.as_deref().map(shortened_reason))
    }

    /// A quorum queue counts each return of a message, and dead-letters it at the delivery limit.
    fn requeue_counted(&mut self, item: Item, answer: Answer, now: Time) -> Result<()> {
        let limit = self.rules_of(item.subscription).delivery_limit.unwrap_or(QUORUM_DELIVERY_LIMIT);
        let (failures, consumer) = self.failures_and_consumer(item)?;
        if limit >= 0 && i64::from(failures) >= limit {
            return self.dead_letter(item, DeathReason::DeliveryLimit, now);
        }
        let failed = Failed {
            item: item.into(),
            failures: failures.saturating_add(1),
            consumer,
            reason: self.reason_carried_by(item)?.unwrap_or_else(|| answer.reason().into()),
            due: Some(self.state.due_at_once(item, now)?.0),
            ..Failed::default()
        };
        self.record_failure(failed, now)
    }

    /// How often `item` has failed, and who has it.
    pub(super) fn failures_and_consumer(&self, item: Item) -> Result<(u32, String)> {
        let failures = self.state.tables().pending(item)?.map_or(0, |pending| pending.failures);
        let consumer = self.state.lease(item).map_or(THE_BROKER, |lease| &lease.terms.consumer);
        Ok((failures, consumer.into()))
    }
}
