//! Sending messages.

use reentry_engine::amqp::{DEFAULT_HOST, full_name};
use reentry_engine::limits::check_message;
use reentry_engine::{Message, Outgoing, Receipt, Result};

use super::caller::Caller;
use crate::access::Need;

/// A caller who may send to one topic.
pub(crate) struct Producer<'a> {
    pub(super) caller: &'a Caller,
    pub(super) topic: &'a str,
}

impl Producer<'_> {
    /// Stores all of `batch` or none of it, and gives a receipt for each message.
    pub async fn send(&self, mut batch: Vec<Outgoing>) -> Result<Vec<Receipt>> {
        for outgoing in &batch {
            check_message(&outgoing.message)?;
        }
        self.caller.node().room().await?;
        let sending = self.caller.commit(&[], |engine, now| {
            let route = engine.route(self.topic, None, now)?;
            engine.check_batch(route, &mut batch, now)?;
            batch.into_iter().map(|outgoing| engine.send(route, outgoing, now)).collect()
        });
        sending.await
    }
}

impl Caller {
    pub fn producer<'a>(&'a self, topic: &'a str) -> Result<Producer<'a>> {
        self.require(&[Need::Publish(topic)])?;
        Ok(Producer { caller: self, topic })
    }

    /// A consumer may trust a message for the exchange that it came through. So an exported message
    /// keeps its exchange only if the caller may publish to that.
    pub fn drop_foreign_exchange(&self, topic: &str, message: &mut Message) {
        let Some(envelope) = message.envelope.as_mut().filter(|it| !it.exchange.is_empty()) else { return };
        // The name of a queue's topic begins with its virtual host, unless that is the default one.
        let host = topic.split_inclusive('/').next().filter(|part| part.ends_with('/')).unwrap_or_default();
        let exchange = format!("{host}{}", full_name(DEFAULT_HOST, &envelope.exchange));
        if self.require(&[Need::Publish(&exchange)]).is_err() {
            envelope.exchange.clear();
        }
    }
}
