//! A signed-in user, and the way in which every operation reaches the engine.

use reentry_engine::{Leader, Result, Time};

use super::access::{Need, Principal};
use super::handle::Service;
use crate::node::{Commit, Node};

/// A user who has signed in, or anyone on a broker without users. Its methods are the operations.
#[derive(Clone)]
pub(crate) struct Caller {
    service: Service,
    pub(super) principal: Principal,
}

impl Service {
    /// The caller of every request, if the broker has no users.
    pub fn anonymous_caller(&self) -> Option<Caller> {
        self.0.users.anyone().map(|principal| Caller { service: self.clone(), principal })
    }

    pub fn sign_in_with_password(&self, name: &str, password: &[u8]) -> Result<Caller> {
        let principal = self.0.users.by_password(name, password)?;
        Ok(Caller { service: self.clone(), principal })
    }

    /// `signature` is the HMAC-SHA1 of `signed` under the user's secret.
    pub fn sign_in_with_signature(&self, name: &str, signed: &[u8], signature: &[u8]) -> Result<Caller> {
        let principal = self.0.users.by_signature(name, signed, signature)?;
        Ok(Caller { service: self.clone(), principal })
    }
}

// Every operation checks its own rights. A listener calls one of the `check_` methods first only so
// that a user who lacks the right is told that, and not what else is wrong with the request.
impl Caller {
    pub fn check_reading(&self, topic: &str) -> Result<()> {
        self.require(&[Need::Consume(topic)])
    }

    pub fn check_reading_at(&self, physical_offset: u64) -> Result<()> {
        self.require_at(physical_offset, |topic| Need::Consume(topic))
    }

    pub fn check_using(&self, topic: &str) -> Result<()> {
        self.require(&[Need::Use(topic)])
    }

    pub fn check_joining(&self, group: &str) -> Result<()> {
        self.require(&[Need::Group(group)])
    }

    pub fn check_administering(&self, name: &str) -> Result<()> {
        self.require(&[Need::Admin(name)])
    }

    pub fn check_administering_all(&self) -> Result<()> {
        self.require(&[Need::AdminOfAll])
    }
}

impl Caller {
    pub fn service(&self) -> &Service {
        &self.service
    }

    pub(super) fn node(&self) -> &Node {
        self.service.node()
    }

    /// Checks rights in a hold of the lock of its own. A right that depends on the broker's state
    /// may have ended by the next hold, so the one that acts has to check it again.
    pub(super) fn require(&self, needs: &[Need]) -> Result<()> {
        if self.principal.is_anyone() { Ok(()) } else { self.run(needs, |_, _| Ok(())) }
    }

    /// The same for a right to the topic of the message at a physical offset.
    pub(super) fn require_at(&self, physical_offset: u64, need: fn(&str) -> Need) -> Result<()> {
        if self.principal.is_anyone() {
            return Ok(());
        }
        self.node().run(|engine, _| self.principal.check_at(engine, physical_offset, need))
    }

    /// Checks the rights and acts, in one hold of the lock. What it records is not on disk yet.
    pub(super) fn run<T>(
        &self,
        needs: &[Need],
        act: impl FnOnce(&mut Leader, Time) -> Result<T>,
    ) -> Result<T> {
        self.node().run(|engine, now| {
            self.principal.check(engine, needs)?;
            act(engine, now)
        })
    }

    /// The same, and it also gives the point at which the result may be acknowledged.
    pub(super) fn submit<T>(
        &self,
        needs: &[Need],
        act: impl FnOnce(&mut Leader, Time) -> Result<T>,
    ) -> Result<(T, Commit)> {
        self.node().submit(|engine, now| {
            self.principal.check(engine, needs)?;
            act(engine, now)
        })
    }

    /// The same, but it answers after the commit, so that a crash cannot take back what it shows.
    pub(super) async fn commit<T>(
        &self,
        needs: &[Need<'_>],
        act: impl FnOnce(&mut Leader, Time) -> Result<T>,
    ) -> Result<T> {
        let (value, commit) = self.submit(needs, act)?;
        commit.wait().await?;
        Ok(value)
    }
}
