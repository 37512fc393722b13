//! The rights that each request takes.

use reentry_proto::rocketmq::*;

use super::convert::name;
use crate::access::Need;

pub(super) trait Guarded {
    fn needs(&self) -> Vec<Need<'_>>;
}

fn topic_of(queue: &Option<MessageQueue>) -> &str {
    queue.as_ref().map_or("", |queue| name(&queue.topic))
}

fn reading<'a>(group: &'a Option<Resource>, topic: &'a str) -> Vec<Need<'a>> {
    vec![Need::Group(name(group)), Need::Consume(topic)]
}

/// The topic in such a request is only the caller's word, so the handles' own topics count.
fn settling<'a>(group: &'a Option<Resource>, handles: impl IntoIterator<Item = &'a String>) -> Vec<Need<'a>> {
    let handles = handles.into_iter().filter_map(|handle| handle.parse().ok()).map(Need::Handle);
    handles.chain([Need::Group(name(group))]).collect()
}

macro_rules! needs {
    ($($request:ty => |$it:pat_param| $needs:expr;)*) => {$(
        impl Guarded for $request {
            fn needs(&self) -> Vec<Need<'_>> {
                let $it = self;
                $needs
            }
        }
    )*};
}

needs! {
    QueryRouteRequest => |it| vec![Need::Use(name(&it.topic))];
    QueryAssignmentRequest => |it| reading(&it.group, name(&it.topic));
    HeartbeatRequest => |_| Vec::new();
    NotifyClientTerminationRequest => |_| Vec::new();
    SendMessageRequest => |it| it.messages.iter().map(|message| Need::Publish(name(&message.topic))).collect();
    EndTransactionRequest => |it| vec![Need::Publish(name(&it.topic))];
    RecallMessageRequest => |it| vec![Need::Publish(name(&it.topic))];
    ReceiveMessageRequest => |it| reading(&it.group, topic_of(&it.message_queue));
    AckMessageRequest => |it| settling(&it.group, it.entries.iter().map(|entry| &entry.receipt_handle));
    ChangeInvisibleDurationRequest => |it| settling(&it.group, [&it.receipt_handle]);
    ForwardMessageToDeadLetterQueueRequest => |it| settling(&it.group, [&it.receipt_handle]);
    PullMessageRequest => |it| reading(&it.group, topic_of(&it.message_queue));
    UpdateOffsetRequest => |it| reading(&it.group, topic_of(&it.message_queue));
    GetOffsetRequest => |it| reading(&it.group, topic_of(&it.message_queue));
    QueryOffsetRequest => |it| vec![Need::Use(topic_of(&it.message_queue))];
    SyncLiteSubscriptionRequest => |it| reading(&it.group, name(&it.topic));
    Settings => |it| match &it.pub_sub {
        Some(settings::PubSub::Publishing(publishing)) => publishing.topics.iter().map(|topic| Need::Publish(&topic.name)).collect(),
        Some(settings::PubSub::Subscription(subscription)) => {
            let topics = subscription.subscriptions.iter().map(|entry| Need::Consume(name(&entry.topic)));
            topics.chain([Need::Group(name(&subscription.group))]).collect()
        }
        None => Vec::new(),
    };
}
