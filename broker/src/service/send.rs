//! Sending messages, and taking back one that is timed.

use reentry_engine::amqp::{DEFAULT_HOST, full_name};
use reentry_engine::limits::check_message;
use reentry_engine::{
    Address, Leader, Message, Outgoing, Receipt, Result, Route, Ticket, Time, Timing, namespace_of_reasons,
};

use super::access::{Need, Principal};
use super::caller::Caller;
use super::reasons::Explanation;

/// A caller who may send to one topic. That right does not depend on the broker's state.
pub(crate) struct Producer<'a> {
    pub(super) caller: &'a Caller,
    pub(super) topic: &'a str,
    client_id: Option<&'a str>,
}

/// A message that has been stored.
pub(crate) struct SentMessage {
    pub id: String,
    pub is_in_transaction: bool,
    pub address: Address,
    /// What ends its transaction, or recalls it if it is timed.
    pub ticket: Option<Ticket>,
}

/// Stores all of `batch` or none of it, and tells `stored` of each message.
#[inline]
pub(super) fn store_batch(
    engine: &mut Leader,
    route: Route,
    mut batch: Vec<Outgoing>,
    now: Time,
    mut stored: impl FnMut(&mut Leader, Receipt) -> Result<()>,
) -> Result<()> {
    engine.check_batch(route, &mut batch, now)?;
    for outgoing in batch {
        let receipt = engine.send(route, outgoing, now)?;
        stored(engine, receipt)?;
    }
    Ok(())
}

/// A consumer may trust a message for the exchange that it came through. So an exported message
/// keeps its exchange only if its sender may publish to that.
#[inline]
pub(super) fn drop_foreign_exchange(engine: &Leader, sender: &Principal, topic: &str, message: &mut Message) {
    let Some(envelope) = &mut message.envelope else { return };
    if envelope.exchange.is_empty() || sender.is_anyone() {
        return;
    }
    // The name of a queue's topic begins with its virtual host, unless that is the default one.
    let host = topic.split_inclusive('/').next().filter(|part| part.ends_with('/')).unwrap_or_default();
    let exchange = format!("{host}{}", full_name(DEFAULT_HOST, &envelope.exchange));
    if !sender.allows(engine, Need::Publish(&exchange)) {
        envelope.exchange.clear();
    }
}

pub(super) fn is_in_transaction(outgoing: &Outgoing) -> bool {
    matches!(outgoing.timing, Timing::Transaction { .. })
}

impl Caller {
    pub fn producer<'a>(&'a self, topic: &'a str) -> Result<Producer<'a>> {
        self.require(&[Need::Publish(topic)])?;
        Ok(Producer { caller: self, topic, client_id: None })
    }
}

impl<'a> Producer<'a> {
    /// Has the session of this client asked about the transactions that it sends.
    pub fn of_client(self, client_id: &'a str) -> Self {
        Self { client_id: Some(client_id), ..self }
    }

    /// Stores all of `batch` or none of it.
    pub async fn send(&self, batch: Vec<Outgoing>) -> Result<Vec<SentMessage>> {
        for outgoing in &batch {
            check_message(&outgoing.message)?;
        }
        let mut sent = Vec::from_iter(batch.iter().map(|outgoing| SentMessage {
            id: outgoing.message.id.clone(),
            is_in_transaction: is_in_transaction(outgoing),
            address: Address::default(),
            ticket: None,
        }));
        let node = self.caller.node();
        node.room().await?;
        if let Some(namespace) = namespace_of_reasons(self.topic) {
            let explanation = Explanation::of_batch(namespace, batch)?;
            node.commit(|engine, now| explanation.give(engine, &self.caller.principal, now)).await?;
            return Ok(sent);
        }
        let sending = node.commit(|engine, now| {
            let route = engine.route(self.topic, None, now)?;
            let mut unfilled = sent.iter_mut();
            store_batch(engine, route, batch, now, |_, Receipt { address, ticket }| {
                let message = unfilled.next().expect("each message has one receipt");
                message.address = address;
                message.ticket = ticket;
                Ok(())
            })?;
            Ok(route.topic)
        });
        let topic = sending.await?;
        if sent.iter().any(|message| message.is_in_transaction)
            && let Some(client_id) = self.client_id
        {
            let member_name = self.caller.principal.member_name(client_id);
            self.caller.service().0.streams.note_transaction(&member_name, topic);
        }
        Ok(sent)
    }

    /// Takes back a timed message. Gives its id, unless it has been taken back before.
    pub fn recall(&self, ticket: Ticket) -> Result<Option<String>> {
        self.caller.node().run(|engine, now| engine.recall(self.topic, ticket, now))
    }
}
