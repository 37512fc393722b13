//! The operator's calls, in the types of `reentry.v1`. The gRPC and HTTP listeners both serve these.

mod catalog;
mod failed;
mod messages;
mod stored;

pub(crate) use messages::start;
use reentry_engine::amqp::{DEFAULT_HOST, full_name};
use reentry_engine::{Engine, Message, Result, Time};
pub(crate) use stored::stored;

use crate::access::{Need, Principal};
use crate::node::Node;

/// A caller, with the broker that it calls.
#[derive(Clone)]
pub(crate) struct Operator {
    pub node: Node,
    pub principal: Principal,
}

impl Operator {
    pub fn require(&self, needs: &[Need]) -> Result<()> {
        self.principal.require(&self.node, needs)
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

    /// Answers after a commit, so that nothing is shown which a crash could take back.
    async fn call<T>(
        &self,
        needs: &[Need<'_>],
        call: impl FnOnce(&mut Engine, Time) -> Result<T>,
    ) -> Result<T> {
        let checked_call = |engine: &mut Engine, now| {
            self.principal.check(engine, needs)?;
            call(engine, now)
        };
        self.node.commit(checked_call).await
    }
}
