//! ReceiveMessage: one long poll, answered by a short stream.

use std::io::Read;
use std::time::Duration;

use flate2::read::GzEncoder;
use prost::Message as _;
use reentry_engine::limits::MAX_LEASE;
use reentry_engine::{Budget, Delivery, Failure, Handle, Hold, Mode, Start, Want};
use reentry_proto::rocketmq::receive_message_response::Content;
use reentry_proto::rocketmq::*;
use tokio::time::Instant;

use super::convert::{self, duration, name, wire_duration, wire_time};
use super::status::{Fault, Outcome, ok};
use super::{Caller, Service};
use crate::access::Need;
use crate::listeners::grpc::{Responses, SILENCE_LIMIT};
use crate::node::{Node, now, receive_from};

pub(super) const MAX_BATCH: usize = 32;
pub(super) const LONGEST_POLL: Duration = Duration::from_secs(20);
const SHORTEST_LEASE: Duration = Duration::from_secs(10);
/// How long a push consumer that stays alive may sit on a message.
const RENEWAL_LIMIT: Duration = Duration::from_hours(3);
/// What a response adds to the message in it.
const RESPONSE_OVERHEAD: usize = 16;

/// When to answer that there is nothing: after `wait`, but before the client gives up.
pub(super) fn poll_end(caller: &Caller, wait: Option<Duration>) -> Instant {
    let wait = wait.unwrap_or(LONGEST_POLL).min(LONGEST_POLL);
    let in_time = |timeout: Duration| timeout - (timeout / 5).min(Duration::from_secs(1));
    Instant::now() + caller.timeout().map_or(wait, |timeout| wait.min(in_time(timeout)))
}

pub(super) fn budget(batch_size: i32) -> Budget {
    let messages = usize::try_from(batch_size).ok().filter(|&size| size > 0).unwrap_or(MAX_BATCH);
    Budget { messages: messages.min(MAX_BATCH), ..Budget::default() }
}

pub(super) fn check_lease(lease: Duration, shortest: Duration) -> Outcome<Duration> {
    let fault = |how, limit: Duration| {
        Fault::new(
            Code::IllegalInvisibleTime,
            format!("the invisibleTime is too {how}: {lease:?}, and the limit is {limit:?}"),
        )
    };
    match lease {
        _ if lease < shortest => Err(fault("small", shortest)),
        _ if lease > MAX_LEASE => Err(fault("large", MAX_LEASE)),
        _ => Ok(lease),
    }
}

fn gzip(body: &[u8]) -> bytes::Bytes {
    let mut compressed = Vec::new();
    GzEncoder::new(body, flate2::Compression::fast())
        .read_to_end(&mut compressed)
        .expect("memory does not fail");
    compressed.into()
}

/// Hands a batch back if its stream is dropped unsent, since the client can never have seen it.
struct Unsent {
    node: Node,
    group: String,
    handles: Vec<Handle>,
}

impl Unsent {
    fn sent(mut self) {
        self.handles.clear();
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        if !self.handles.is_empty() {
            _ = self.node.run(|engine, now| engine.release(&self.group, &self.handles, Duration::ZERO, now));
        }
    }
}

impl Service {
    pub(super) async fn receive(
        &self,
        caller: &Caller,
        request: ReceiveMessageRequest,
    ) -> Outcome<Responses<ReceiveMessageResponse>> {
        let (group, topic) =
            (name(&request.group), request.message_queue.and_then(|queue| queue.topic).unwrap_or_default());
        let (hold, lease) = match request.auto_renew {
            true => (Hold::Renewed, RENEWAL_LIMIT),
            false => (
                Hold::Timed,
                check_lease(duration(request.invisible_duration).unwrap_or_default(), SHORTEST_LEASE)?,
            ),
        };
        let attempt_id = request.attempt_id.as_deref().filter(|id| !id.is_empty());
        let mut want = Want {
            budget: budget(request.batch_size),
            hold,
            lease: Some(lease),
            in_order: !request.auto_renew,
            attempt_id,
        };
        let filter = convert::filter(request.filter_expression)?;
        let (principal, member_name) = (caller.principal()?, caller.member_name()?);
        let (member, source) = self.node.run(|engine, now| {
            let rules = engine.group_rules(group);
            if rules.fifo && request.auto_renew {
                // Such a client retries in its own process, where a failure holds up its whole batch.
                (want.budget.messages, want.lease) = (1, None);
            }
            let topic = engine.use_topic(&topic.name, now)?;
            let member = engine.join(group, &member_name, Mode::Lease, Some(SILENCE_LIMIT), now)?;
            let subscription =
                (!rules.lite).then(|| engine.subscribe(member, topic, filter, Start::Stock, now));
            Ok((member, subscription.transpose()?.map(|subscription| (subscription, topic))))
        })?;
        // A push consumer that has missed its settings asks for no wait, and would spin.
        let wait =
            duration(request.long_polling_timeout).filter(|wait| !request.auto_renew || !wait.is_zero());
        let deliveries = self.node.poll(Some(poll_end(caller, wait)), |engine, now| {
            principal.check(engine, &[Need::Consume(&topic.name)])?;
            let sources = source.map_or_else(
                || engine.lite_subscriptions_of(member, &topic.name),
                |source| Ok(vec![source]),
            )?;
            receive_from(engine, member, sources, &want, now)
        });
        let deliveries = deliveries.await?.unwrap_or_default();

        let mut unsent = Unsent { node: self.node.clone(), group: group.into(), handles: Vec::new() };
        let mut contents = vec![Content::Status(ok().unwrap_or_default())];
        for Delivery { found, handle, reconsume_times, .. } in deliveries {
            let message = self.wire_message(found, &topic, caller, |system| {
                system.receipt_handle = Some(handle.to_string());
                system.delivery_attempt =
                    Some(reconsume_times.saturating_add(1).try_into().unwrap_or(i32::MAX));
                system.invisible_duration = Some(wire_duration(lease));
            });
            if let Some(message) = self.fit(message, caller, group, handle)? {
                unsent.handles.push(handle);
                contents.push(Content::Message(message));
            }
        }
        if unsent.handles.is_empty() {
            return Err(Fault::new(Code::MessageNotFound, "no new message"));
        }
        // Python's push consumer drops a batch that lacks this.
        contents.extend(wire_time(now()).map(Content::DeliveryTimestamp));
        let responses =
            contents.into_iter().map(|content| Ok(ReceiveMessageResponse { content: Some(content) }));
        let end = std::iter::once_with(|| unsent.sent()).filter_map(|()| None);
        Ok(Box::pin(tokio_stream::iter(responses.chain(end))))
    }

    /// A message over the client's limit would fail its every poll, unseen. It goes compressed if
    /// that helps. If not, the delivery fails with that reason, and another member may get it.
    fn fit(
        &self,
        mut message: Message,
        caller: &Caller,
        group: &str,
        handle: Handle,
    ) -> Outcome<Option<Message>> {
        let fits = |message: &Message| message.encoded_len() + RESPONSE_OVERHEAD <= caller.largest_response();
        if !fits(&message)
            && caller.reads_gzip()
            && let Some(system) = &mut message.system_properties
            && system.body_encoding() == Encoding::Identity
        {
            message.body = gzip(&message.body);
            (system.body_encoding, system.body_digest) =
                (Encoding::Gzip.into(), convert::digest(&message.body));
        }
        if fits(&message) {
            return Ok(Some(message));
        }
        let reason = format!(
            "the message is too large for this client, which receives {} bytes at most",
            caller.largest_response()
        );
        self.node
            .run(|engine, now| engine.fail(group, handle, &Failure { reason, ..Failure::default() }, now))?;
        Ok(None)
    }
}
