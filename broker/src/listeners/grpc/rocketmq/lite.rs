//! Subscriptions to lite topics.

use reentry_engine::{Start, Time};
use reentry_proto::rocketmq::offset_option::{OffsetType, Policy};
use reentry_proto::rocketmq::*;

use super::Listener;
use super::call::Call;
use super::convert::name;
use super::status::{Fault, Outcome, ok};
use crate::service::{LITE_TOPIC_QUOTA, LiteChange, LiteStart, OverQuota};

/// Where the consumer asks to go on from, if not from where its group stands.
fn start(asked: Option<OffsetOption>) -> Option<LiteStart> {
    let count = |wire: i64| u64::try_from(wire).unwrap_or(0);
    Some(match asked?.offset_type? {
        OffsetType::Policy(policy) if policy == Policy::Min as i32 => LiteStart::At(Start::Oldest),
        OffsetType::Policy(policy) if policy == Policy::Max as i32 => LiteStart::At(Start::Newest),
        OffsetType::Policy(_) => return None,
        OffsetType::Offset(offset) => LiteStart::Offset(count(offset)),
        OffsetType::TailN(last) => LiteStart::Last(count(last)),
        OffsetType::Timestamp(millis) => LiteStart::At(Start::Time(Time::from_millis(millis))),
    })
}

impl Listener {
    pub(super) async fn sync_lite(
        &self,
        call: &Call,
        request: SyncLiteSubscriptionRequest,
    ) -> Outcome<SyncLiteSubscriptionResponse> {
        let consumer = call.caller()?.consumer(name(&request.group), name(&request.topic))?;
        let change = match request.action() {
            LiteSubscriptionAction::PartialAdd => LiteChange::Add(start(request.offset_option)),
            LiteSubscriptionAction::PartialRemove => LiteChange::Remove,
            LiteSubscriptionAction::CompleteAdd => LiteChange::Replace,
            LiteSubscriptionAction::CompleteRemove => LiteChange::RemoveAll,
        };
        match consumer.change_lite_topics(call.client_id(), &request.lite_topic_set, change).await? {
            Ok(()) => Ok(SyncLiteSubscriptionResponse { status: ok() }),
            Err(OverQuota) => Err(Fault::new(
                Code::LiteSubscriptionQuotaExceeded,
                format!("a consumer reads {LITE_TOPIC_QUOTA} lite topics at most"),
            )),
        }
    }
}
