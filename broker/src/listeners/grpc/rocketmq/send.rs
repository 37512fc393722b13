//! Sending, and ending what a send began: a transaction or a timer.

use reentry_engine::{self as engine, Codec, Outgoing, Ticket, Timing};
use reentry_proto::rocketmq::*;

use super::Listener;
use super::call::Call;
use super::convert::{duration, name, time};
use super::status::{Fault, Outcome, ok};

fn outgoing(message: Message) -> Outcome<Outgoing> {
    let system = message.system_properties.unwrap_or_default();
    if system.priority.is_some() || system.message_type() == MessageType::Priority {
        return Err(Fault::new(Code::NotImplemented, "priority messages are not served"));
    }
    if system.message_id.is_empty() {
        return Err(Fault::new(Code::IllegalMessageId, "the message has no id"));
    }
    let timing = match (system.message_type(), system.delivery_timestamp) {
        (MessageType::Transaction, Some(_)) => {
            return Err(Fault::new(
                Code::MessagePropertyConflictWithType,
                "a message in a transaction cannot be timed",
            ));
        }
        (MessageType::Transaction, None) => Timing::Transaction {
            first_check: duration(system.orphaned_transaction_recovery_duration),
            checker: None,
        },
        (_, Some(at)) => Timing::At(time(at)),
        (_, None) => Timing::Now,
    };
    let message = engine::Message {
        codec: if system.body_encoding() == Encoding::Gzip { Codec::Gzip } else { Codec::Identity },
        id: system.message_id,
        body: message.body,
        tag: system.tag.unwrap_or_default(),
        keys: system.keys.into_iter().filter(|key| !key.is_empty()).collect(),
        properties: message.user_properties,
        message_group: system.message_group.unwrap_or_default(),
        lite_topic: system.lite_topic.unwrap_or_default(),
        born_at: system.born_timestamp.map_or(0, |born| time(born).0),
        born_host: system.born_host,
        trace_context: system.trace_context.unwrap_or_default(),
        ..engine::Message::default()
    };
    Ok(Outgoing { message, timing, sequence: None })
}

impl Listener {
    /// A batch is stored whole or refused whole, since most clients read only the top status.
    pub(super) async fn send(
        &self,
        call: &Call,
        request: SendMessageRequest,
    ) -> Outcome<SendMessageResponse> {
        let topic = match &request.messages[..] {
            [first, rest @ ..] if rest.iter().all(|other| name(&other.topic) == name(&first.topic)) => {
                name(&first.topic).to_owned()
            }
            _ => {
                return Err(Fault::new(
                    Code::MessageCorrupted,
                    "a request has one or more messages, all for one topic",
                ));
            }
        };
        let producer = call.caller()?.producer(&topic)?.of_client(call.client_id());
        let batch = request.messages.into_iter().map(outgoing).collect::<Outcome<Vec<_>>>()?;
        let entries = producer.send(batch).await?.into_iter().map(|sent| {
            let mut entry = SendResultEntry {
                status: ok(),
                message_id: sent.id,
                offset: sent.address.offset as i64,
                ..Default::default()
            };
            let ticket = sent.ticket.map(|ticket| ticket.to_string()).unwrap_or_default();
            if sent.is_in_transaction {
                entry.transaction_id = ticket;
            } else {
                entry.recall_handle = ticket;
            }
            entry
        });
        Ok(SendMessageResponse { status: ok(), entries: entries.collect() })
    }

    pub(super) async fn resolve(
        &self,
        call: &Call,
        request: EndTransactionRequest,
    ) -> Outcome<EndTransactionResponse> {
        let producer = call.caller()?.producer(name(&request.topic))?;
        let ticket: Ticket = request.transaction_id.parse()?;
        // Go's client sends no resolution for "unknown", which leaves the transaction open.
        if request.resolution() != TransactionResolution::Unspecified {
            let commit = request.resolution() == TransactionResolution::Commit;
            producer.end_transaction(ticket, commit).await?;
        }
        Ok(EndTransactionResponse { status: ok() })
    }

    pub(super) async fn recall(
        &self,
        call: &Call,
        request: RecallMessageRequest,
    ) -> Outcome<RecallMessageResponse> {
        let producer = call.caller()?.producer(name(&request.topic))?;
        let recalled = request.recall_handle.parse().and_then(|ticket| producer.recall(ticket));
        let id = recalled.map_err(|error| match Fault::from(error) {
            Fault::Refused(Code::InvalidTransactionId, why) => Fault::new(Code::BadRequest, why),
            other => other,
        })?;
        self.service.wait_for_commit().await?;
        Ok(RecallMessageResponse { status: ok(), message_id: id.unwrap_or_default() })
    }
}
