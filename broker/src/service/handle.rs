//! What a listener holds of the broker before it knows who is calling.

use reentry_engine::{Result, Time};

use crate::node::{Node, Refusals};

/// A handle to the running broker.
#[derive(Clone)]
pub(crate) struct Service {
    node: Node,
}

/// The wall clock, for what is shown to clients. The engine is told the time by the node's clock.
pub(crate) fn now() -> Time {
    std::time::SystemTime::now().into()
}

impl Service {
    pub fn new(node: Node) -> Self {
        Self { node }
    }

    pub(super) fn node(&self) -> &Node {
        &self.node
    }

    /// Whether callers have to sign in.
    pub fn has_users(&self) -> bool {
        self.node.users().anyone().is_none()
    }

    pub fn refusals(&self) -> &Refusals {
        self.node.refusals()
    }

    /// Waits until all that has been done so far may be acknowledged.
    pub async fn wait_for_commit(&self) -> Result<()> {
        self.node.commit(|_, _| Ok(())).await
    }

    pub fn is_stopping(&self) -> bool {
        self.node.is_stopping()
    }

    /// Waits until the broker begins to stop.
    pub async fn stopping(&self) {
        self.node.stopping().await;
    }
}
