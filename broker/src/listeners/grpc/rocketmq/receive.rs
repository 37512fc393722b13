//! ReceiveMessage: one long poll, answered by a short stream.

use std::io::Read;
use std::time::Duration;

use flate2::read::GzEncoder;
use prost::Message as _;
use reentry_engine::Delivery;
use reentry_proto::rocketmq::receive_message_response::Content;
use reentry_proto::rocketmq::*;
use tokio::time::Instant;

use super::Listener;
use super::call::Call;
use super::convert::{self, duration, name, wire_duration, wire_time};
use super::status::{Fault, Outcome, ok};
use crate::listeners::grpc::calls::Responses;
use crate::listeners::portions::cut;
use crate::service::{ConsumerKind, LeaseBatch, LeaseTime, MAX_LEASE_BATCH, now};

pub(super) const LONGEST_POLL: Duration = Duration::from_secs(20);
/// What a response adds to the message in it.
const RESPONSE_OVERHEAD: usize = 16;

/// When to answer that there is nothing: after `wait`, but before the client gives up.
pub(super) fn poll_end(call: &Call, wait: Option<Duration>) -> Instant {
    let wait = wait.unwrap_or(LONGEST_POLL).min(LONGEST_POLL);
    let in_time = |timeout: Duration| timeout - (timeout / 5).min(Duration::from_secs(1));
    Instant::now() + call.timeout().map_or(wait, |timeout| wait.min(in_time(timeout)))
}

/// A client that gives no size takes as many as it may.
pub(super) fn max_messages(batch_size: i32) -> usize {
    if batch_size > 0 { batch_size as usize } else { MAX_LEASE_BATCH }
}

fn gzip(body: &[u8]) -> bytes::Bytes {
    let mut compressed = Vec::new();
    GzEncoder::new(body, flate2::Compression::fast())
        .read_to_end(&mut compressed)
        .expect("memory does not fail");
    compressed.into()
}

/// A message over the client's limit would fail its every poll, unseen. It goes compressed if that
/// helps. If not, this gives none.
fn fit(mut message: Message, call: &Call) -> Option<Message> {
    let fits = |message: &Message| message.encoded_len() + RESPONSE_OVERHEAD <= call.largest_response();
    if !fits(&message)
        && call.reads_gzip()
        && let Some(system) = &mut message.system_properties
        && system.body_encoding() == Encoding::Identity
    {
        message.body = gzip(&message.body);
        system.body_encoding = Encoding::Gzip.into();
        system.body_digest = convert::digest(&message.body);
    }
    fits(&message).then_some(message)
}

impl Listener {
    pub(super) async fn receive(
        &self,
        call: &Call,
        request: ReceiveMessageRequest,
    ) -> Outcome<Responses<ReceiveMessageResponse>> {
        let topic = request.message_queue.and_then(|queue| queue.topic).unwrap_or_default();
        let consumer = call.caller()?.consumer(name(&request.group), &topic.name)?;
        if request.auto_renew || call.reporter.link.is_relayed() {
            call.reporter.link.note_recipient(call.caller()?, call.client_id());
        }
        let kind = if request.auto_renew {
            ConsumerKind::Push
        } else {
            let asked = duration(request.invisible_duration).unwrap_or_default();
            ConsumerKind::Simple(LeaseTime::of_simple_consumer(asked)?)
        };
        // A push consumer that has missed its settings asks for no wait, and would spin.
        let wait =
            duration(request.long_polling_timeout).filter(|wait| !request.auto_renew || !wait.is_zero());
        let batch = LeaseBatch {
            client_id: call.client_id(),
            kind,
            filter: convert::filter(request.filter_expression)?,
            max_messages: max_messages(request.batch_size),
            attempt_id: request.attempt_id.as_deref().filter(|id| !id.is_empty()),
            until: poll_end(call, wait),
        };
        let mut deliveries = consumer.receive(batch).await?;
        let (size, rest) = cut(&mut deliveries, |delivery| call.size_of(&delivery.found));
        // These go back to the group, as do all if the call is cancelled while it waits for room.
        let mut waiting = consumer.unsent();
        deliveries.iter().for_each(|delivery| waiting.add(delivery.handle));
        if !rest.is_empty() {
            let mut left_over = consumer.unsent();
            rest.iter().for_each(|delivery| left_over.add(delivery.handle));
        }
        let claim = call.room_for(size, deliveries.iter().map(|delivery| &delivery.found)).await?;
        waiting.sent();

        let mut unsent = consumer.unsent();
        let mut contents = vec![Content::Status(ok().unwrap_or_default())];
        for Delivery { found, handle, reconsume_times, .. } in deliveries {
            let message = self.wire_message(found, &topic, call, |system| {
                system.receipt_handle = Some(handle.to_string());
                system.delivery_attempt =
                    Some(reconsume_times.saturating_add(1).try_into().unwrap_or(i32::MAX));
                system.invisible_duration = Some(wire_duration(kind.lease()));
            });
            if let Some(message) = fit(message, call) {
                unsent.add(handle);
                contents.push(Content::Message(message));
            } else {
                let most = call.largest_response();
                let reason =
                    format!("the message is too large for this client, which receives {most} bytes at most");
                unsent.fail(handle, reason)?;
            }
        }
        if unsent.is_empty() {
            return Err(Fault::new(Code::MessageNotFound, "no new message"));
        }
        // Python's push consumer drops a batch that lacks this.
        contents.extend(wire_time(now()).map(Content::DeliveryTimestamp));
        let responses =
            contents.into_iter().map(|content| Ok(ReceiveMessageResponse { content: Some(content) }));
        let end = std::iter::once_with(|| {
            unsent.sent();
            drop(claim);
        })
        .filter_map(|()| None);
        Ok(Box::pin(tokio_stream::iter(responses.chain(end))))
    }
}
