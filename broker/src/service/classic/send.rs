//! Classic sends, and the replies of request-reply.

use reentry_engine::limits::{LIGHT_QUEUES, check_body};
use reentry_engine::{Message, Outgoing, RETRY_PREFIX, Refusal, Result, Timing, namespace_of_reasons};

use super::caller::ClassicCaller;
use super::send_back::RetryClaim;
use super::stored::{Sent, Stored, store};
use super::topics::REPLY_TOPIC;
use crate::service::access::{Need, Principal};
use crate::service::reasons::Explanation;
use crate::service::send::{Producer, is_in_transaction};

/// What a send says beside its messages.
pub(crate) struct Sending<'a> {
    /// None leaves the choice to the broker.
    pub queue: Option<u32>,
    /// Whether the client has sent a batch, which may have just one message.
    pub is_batch: bool,
    /// The producer group that is asked about a transaction.
    pub producer_group: &'a str,
    /// It counts only in a send to a retry topic.
    pub retry: RetryClaim<'a>,
}

/// Where the reply goes that a client has asked for. A client chooses its own id, so the reply is to
/// reach this user's client, and no other that has taken the same id.
fn reply_address(user: &Principal, client_id: &str) -> String {
    match user.name() {
        "" => client_id.into(),
        user => format!("{user:?}:{client_id}"),
    }
}

/// Whether [`reply_address`] has put a user's name in front of this client id.
fn is_reply_address(text: &str) -> bool {
    text.starts_with('"') && text.contains("\":")
}

impl ClassicCaller {
    /// A request that a consumer sends on has its address already.
    fn address_reply(&self, request: &mut Message) {
        if let Some(asker) = request.reserved.get_mut("REPLY_TO_CLIENT")
            && !is_reply_address(asker)
        {
            *asker = reply_address(&self.caller.principal, asker);
        }
    }

    /// Stores all of `batch` or none of it.
    pub fn send(&self, producer: &Producer, sending: &Sending, mut batch: Vec<Outgoing>) -> Result<Sent> {
        for outgoing in &mut batch {
            check_body(&outgoing.message.body)?;
            self.address_reply(&mut outgoing.message);
        }
        if sending.is_batch && batch.iter().any(is_in_transaction) {
            return Err(Refusal::WrongMessageType.because("a batch cannot be in a transaction"));
        }
        if let Some(group) = producer.topic.strip_prefix(RETRY_PREFIX) {
            return match batch.pop() {
                Some(copy) if !sending.is_batch => self.send_as_retry(group, &sending.retry, copy),
                _ => Err(Refusal::WrongMessageType.because("a batch cannot go to a retry topic")),
            };
        }
        let principal = &self.caller.principal;
        if let Some(namespace) = namespace_of_reasons(producer.topic) {
            let explanation = Explanation::of_batch(namespace, batch)?;
            self.caller.node().run(|engine, now| explanation.give(engine, principal, now))?;
            return Ok(Sent::AsFailure { physical_offset: 0, offset: 0 });
        }
        self.caller.node().run(|engine, now| {
            let with_reserved = batch.iter().filter(|outgoing| !outgoing.message.reserved.is_empty());
            for light_queue in with_reserved.flat_map(|outgoing| outgoing.message.light_queues()) {
                principal.check(engine, &[Need::Publish(light_queue)])?;
            }
            let route = engine.route(producer.topic, sending.queue, now)?.for_any_type();
            if let Some(Outgoing { timing: Timing::Transaction { checker, .. }, .. }) = batch.first_mut() {
                let topic = engine.use_checker(principal.name(), sending.producer_group, now)?;
                *checker = Some(topic);
                *self.connection.producer.lock() = Some(principal.clone());
                self.connection.checker.note_transaction(topic);
            }
            store(engine, route, batch, now).map(Sent::Stored)
        })
    }

    /// The id of the latest connection of the client that waits for replies at `address`.
    pub fn asker_at(&self, address: &str) -> Option<u64> {
        let clients = self.clients();
        let askers = clients.all().filter(|client| reply_address(&client.principal, &client.id) == address);
        askers.map(|client| client.connection.id).max()
    }

    /// Keeps a copy of a reply that has reached its asker. It gives none if it keeps none.
    pub async fn keep_reply(&self, mut reply: Message) -> Result<Option<Stored>> {
        // Go's helper for making a reply leaves it empty. It is passed on, but is no message to keep.
        if check_body(&reply.body).is_err() {
            return Ok(None);
        }
        // Replying takes no right, so it must not reach any queue of its sender's choice.
        reply.reserved.remove(LIGHT_QUEUES);
        reply.lite_topic.clear();
        self.address_reply(&mut reply);
        let keeping = self.caller.node().commit(|engine, now| {
            // Any user may reply, but not fill the disk by that.
            if !self.caller.principal.allows(engine, Need::Publish(REPLY_TOPIC)) {
                return Ok(None);
            }
            if engine.find_topic(REPLY_TOPIC).is_err() {
                engine.set_topic(REPLY_TOPIC, Some(1), None, now)?;
            }
            let route = engine.route(REPLY_TOPIC, None, now)?.for_any_type();
            store(engine, route, vec![Outgoing::new(reply)], now).map(Some)
        });
        keeping.await
    }
}
