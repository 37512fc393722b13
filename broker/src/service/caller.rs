//! A signed-in user, and the way in which every operation reaches the engine.

use reentry_engine::{Engine, Result, Time};

use super::handle::Service;
use crate::access::{Need, Principal};
use crate::node::Node;

/// A user who has signed in, or anyone on a broker without users. Its methods are the operations.
#[derive(Clone)]
pub(crate) struct Caller {
    pub node: Node,
    pub principal: Principal,
}

impl Service {
    pub fn sign_in_with_password(&self, name: &str, password: &[u8]) -> Result<Caller> {
        let principal = self.node().users().by_password(name, password)?;
        Ok(Caller { node: self.node().clone(), principal })
    }
}

impl Caller {
    pub(super) fn node(&self) -> &Node {
        &self.node
    }

    pub fn require(&self, needs: &[Need]) -> Result<()> {
        self.principal.require(&self.node, needs)
    }

    /// Checks the rights and acts, in one hold of the lock. What it records is not on disk yet.
    pub(super) fn run<T>(
        &self,
        needs: &[Need],
        act: impl FnOnce(&mut Engine, Time) -> Result<T>,
    ) -> Result<T> {
        self.node().run(|engine, now| {
            self.principal.check(engine, needs)?;
            act(engine, now)
        })
    }

    /// The same, but it answers after a commit, so that a crash cannot take back what it shows.
    pub(super) async fn commit<T>(
        &self,
        needs: &[Need<'_>],
        act: impl FnOnce(&mut Engine, Time) -> Result<T>,
    ) -> Result<T> {
        let check_and_act = |engine: &mut Engine, now| {
            self.principal.check(engine, needs)?;
            act(engine, now)
        };
        self.node().commit(check_and_act).await
    }
}
