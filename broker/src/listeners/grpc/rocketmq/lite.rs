//! Subscriptions to lite topics. To the engine each is a topic of its own.

use std::collections::BTreeSet;

use reentry_engine::{Engine, Filter, GroupChange, Mode, Result, Start, Time, TopicId};
use reentry_proto::rocketmq::offset_option::{OffsetType, Policy};
use reentry_proto::rocketmq::*;

use super::convert::name;
use super::status::{Fault, Outcome, ok};
use super::{Caller, Service};
use crate::listeners::grpc::SILENCE_LIMIT;

/// The most lite topics that one consumer reads.
pub(super) const SUBSCRIPTION_QUOTA: usize = 2000;

/// Where the consumer asks to go on from, if not from where its group stands.
fn position(engine: &mut Engine, topic: TopicId, asked: OffsetType, now: Time) -> Result<Option<u64>> {
    let mut offset_of = |start| engine.offset_of(topic, 0, start, now);
    let count = |wire: i64| u64::try_from(wire).unwrap_or(0);
    Ok(Some(match asked {
        OffsetType::Policy(policy) if policy == Policy::Min as i32 => offset_of(Start::Oldest)?,
        OffsetType::Policy(policy) if policy == Policy::Max as i32 => offset_of(Start::Newest)?,
        OffsetType::Policy(_) => return Ok(None),
        OffsetType::Offset(offset) => count(offset).min(offset_of(Start::Newest)?),
        OffsetType::TailN(last) => offset_of(Start::Newest)?.saturating_sub(count(last)),
        OffsetType::Timestamp(millis) => offset_of(Start::Time(Time::from_millis(millis)))?,
    }))
}

impl Service {
    pub(super) async fn sync_lite(
        &self,
        caller: &Caller,
        request: SyncLiteSubscriptionRequest,
    ) -> Outcome<SyncLiteSubscriptionResponse> {
        use LiteSubscriptionAction::{CompleteAdd, CompleteRemove, PartialAdd, PartialRemove};
        let (group, action) = (name(&request.group), request.action());
        let over_quota = || {
            Fault::new(
                Code::LiteSubscriptionQuotaExceeded,
                format!("a consumer reads {SUBSCRIPTION_QUOTA} lite topics at most"),
            )
        };
        if request.lite_topic_set.len() > SUBSCRIPTION_QUOTA {
            return Err(over_quota());
        }
        let member_name = caller.member_name()?;
        let within_quota = self.node.commit(|engine, now| {
            let parent = engine.use_topic(name(&request.topic), now)?;
            let listed = request.lite_topic_set.iter().map(|lite| engine.use_lite_topic(parent, lite, now));
            let listed = listed.collect::<Result<BTreeSet<_>>>()?;
            engine.set_group(group, GroupChange { lite: Some(true), ..GroupChange::default() }, now)?;
            let member = engine.join(group, &member_name, Mode::Lease, Some(SILENCE_LIMIT), now)?;
            let mut kept = 0;
            for (subscription, topic) in engine.subscriptions_of(member)? {
                match (action, listed.contains(&topic)) {
                    (PartialRemove, true) | (CompleteAdd, false) | (CompleteRemove, _) => {
                        engine.unsubscribe(member, subscription)
                    }
                    (_, is_listed) => kept += usize::from(!is_listed),
                }
            }
            if !matches!(action, PartialAdd | CompleteAdd) {
                return Ok(true);
            }
            if kept + listed.len() > SUBSCRIPTION_QUOTA {
                return Ok(false);
            }
            for topic in listed {
                let subscription = engine.subscribe(member, topic, Filter::all(), Start::Stock, now)?;
                if let Some(asked) = request
                    .offset_option
                    .and_then(|option| option.offset_type)
                    .filter(|_| action == PartialAdd)
                    && let Some(offset) = position(engine, topic, asked, now)?
                {
                    engine.reset(subscription, 0, offset, now)?;
                }
            }
            Ok(true)
        });
        if within_quota.await? {
            Ok(SyncLiteSubscriptionResponse { status: ok() })
        } else {
            Err(over_quota())
        }
    }
}
