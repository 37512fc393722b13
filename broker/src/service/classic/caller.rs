//! A classic connection, and the user of one of its requests.

use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use reentry_engine::{Leader, Mode, Result, Time};

use crate::service::caller::Caller;
use crate::service::clients::checker::Checker;
use crate::service::clients::classic::{Client, Clients, Connection, Consumer};
use crate::service::handle::{Service, now};
use crate::service::join::{Member, Membership};

/// A user on a classic connection. Each request is signed, so a connection may have several.
#[derive(Clone)]
pub(crate) struct ClassicCaller {
    pub(super) caller: Caller,
    pub(super) connection: Arc<Connection>,
}

impl Service {
    /// `ask_to_rebalance` is to tell the client that a group's members have changed. It must not wait.
    pub fn open_classic_connection(
        &self,
        remote: SocketAddr,
        is_vip: bool,
        ask_to_rebalance: impl Fn(&str) + Send + Sync + 'static,
    ) -> Arc<Connection> {
        Arc::new(Connection {
            id: self.0.classic_clients.lock().new_connection_id(),
            remote,
            name: remote.to_string(),
            is_vip,
            connected_at: now(),
            checker: Checker::proven(),
            producer: Mutex::default(),
            ask_to_rebalance: Box::new(ask_to_rebalance),
        })
    }

    /// It `is_cut_off` if it has ended through the fault of a node.
    pub fn close_classic_connection(&self, connection: &Connection, is_cut_off: bool) {
        if is_cut_off {
            let name = self.0.classic_clients.lock().at(connection.id).map(Client::member_name);
            for name in name.into_iter().chain([connection.name_without_heartbeat()]) {
                self.excuse_timed_leases(&name);
            }
        }
        let left = self.change_classic_clients(|clients| clients.replace(connection.id, None));
        _ = self.leave_groups(left);
        _ = self.node().run(|engine, now| engine.leave_all_groups(&connection.name_without_heartbeat(), now));
    }

    /// For a change of who is in which group. It sees to the notices of large groups.
    pub(super) fn change_classic_clients<T>(&self, change: impl FnOnce(&mut Clients) -> T) -> T {
        let mut clients = self.0.classic_clients.lock();
        let changed = change(&mut clients);
        for (group, delay) in clients.take_postponed() {
            let service = Arc::downgrade(&self.0);
            tokio::spawn(async move {
                tokio::time::sleep(delay).await;
                if let Some(service) = service.upgrade() {
                    service.classic_clients.lock().send_notice(&group);
                }
            });
        }
        changed
    }

    /// A classic consumer holds nothing that ends with it, so every departure is clean.
    pub(super) fn leave_groups(&self, groups_and_names: Vec<(String, String)>) -> Result<()> {
        for (group, name) in groups_and_names {
            self.node().run(|engine, now| engine.leave_group(&group, &name, now))?;
        }
        Ok(())
    }
}

impl ClassicCaller {
    pub fn new(caller: Caller, connection: Arc<Connection>) -> Self {
        Self { caller, connection }
    }

    /// For the operations that all protocols share.
    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    pub(super) fn user(&self) -> &str {
        self.caller.principal.name()
    }

    pub(super) fn clients(&self) -> MutexGuard<'_, Clients> {
        self.caller.service().0.classic_clients.lock()
    }

    /// Looks at the consumer of `group` that is behind this connection, if one is known.
    pub(super) fn with_consumer<T>(
        &self,
        group: &str,
        look: impl FnOnce(&Client, &Consumer) -> T,
    ) -> Option<T> {
        let clients = self.clients();
        let (client, consumer) = clients.consumer_at(&self.connection, self.user(), group)?;
        Some(look(client, consumer))
    }

    /// What the engine knows this connection's consumer in `group` by.
    pub(super) fn member_name(&self, group: &str) -> String {
        let known = self.with_consumer(group, |client, _| client.member_name());
        known.unwrap_or_else(|| self.connection.name_without_heartbeat())
    }

    /// A heartbeat does not say whether its consumer pulls or pops, so it joins when it does either.
    pub(super) fn join(&self, engine: &mut Leader, group: &str, mode: Mode, now: Time) -> Result<Member> {
        Membership::by_calls(group, &self.member_name(group), mode).join(engine, now)
    }
}
