//! The classic clients that are connected.

use std::collections::HashSet;
use std::net::SocketAddr;

use reentry_engine::{GroupChange, Leader, Refusal, Result};

use super::messages::load_at;
use crate::service::access::{Need, Principal};
use crate::service::caller::Caller;
use crate::service::classic::located::Located;
use crate::service::clients::classic::{Client, Consumer};

/// A classic client, as tools list it.
pub(crate) struct ConnectedClient {
    pub id: String,
    pub address: SocketAddr,
    pub language: &'static str,
    pub version: i32,
}

fn describe(client: &Client) -> ConnectedClient {
    let &Client { language, version, .. } = client;
    ConnectedClient { id: client.id.clone(), address: client.connection.remote, language, version }
}

/// A client has a connection for each name in its route, but is listed once.
fn describe_each<'a>(clients: impl Iterator<Item = &'a Client>) -> Vec<ConnectedClient> {
    let mut listed = HashSet::new();
    clients.filter(|client| listed.insert(client.member_name())).map(describe).collect()
}

/// The one consumer that a tool has named.
struct NamedConsumer {
    connection_id: u64,
    principal: Principal,
    topics: Vec<String>,
}

impl Caller {
    /// The classic consumers of a group, with what the latest of them says of itself. That leaves out
    /// the topics that the caller may not see.
    pub fn classic_consumers(&self, group: &str) -> Result<Option<(Vec<ConnectedClient>, Consumer)>> {
        self.run(&[Need::Group(group)], |engine, _| {
            let clients = self.service().0.classic_clients.lock();
            let Some((_, latest)) = clients.consumers(group).last() else { return Ok(None) };
            let mut latest = latest.clone();
            latest.subscriptions.retain(|topic, _| self.principal.allows(engine, Need::Use(topic)));
            Ok(Some((describe_each(clients.consumers(group).map(|(client, _)| client)), latest)))
        })
    }

    pub fn classic_producers(&self, group: &str) -> Result<Vec<ConnectedClient>> {
        self.require(&[Need::AdminOfAll])?;
        let clients = self.service().0.classic_clients.lock();
        Ok(describe_each(clients.all().filter(|client| client.producer_groups.contains(group))))
    }

    /// Has a group's classic consumers pop, or pull. A group has one mode for all its topics, as it has
    /// one count for each message.
    pub fn set_popping(&self, group: &str, pops: bool) -> Result<()> {
        let change = GroupChange { pop: Some(pops), ..GroupChange::default() };
        self.run(&[Need::Admin(group)], |engine, now| engine.set_group(group, change, now))?;
        self.service().0.classic_clients.lock().rebalance(group);
        Ok(())
    }

    fn named_consumer(&self, engine: &Leader, group: &str, id: &str) -> Result<NamedConsumer> {
        self.principal.check(engine, &[Need::Admin(group)])?;
        let clients = self.service().0.classic_clients.lock();
        let mut named = clients.consumers(group).filter(|(client, _)| client.id == id);
        let Some((client, consumer)) = named.next() else {
            return Err(Refusal::NotAMember.because(format!("the consumer {id} of {group} is not connected")));
        };
        if named.any(|(other, _)| other.principal.name() != client.principal.name()) {
            return Err(Refusal::Forbidden.because(format!("consumers of two users have the id {id}")));
        }
        Ok(NamedConsumer {
            connection_id: client.connection.id,
            principal: client.principal.clone(),
            topics: consumer.subscriptions.keys().cloned().collect(),
        })
    }

    /// The connection of a consumer that is to report on itself. Its report names all of its topics.
    pub fn consumer_to_report(&self, group: &str, id: &str) -> Result<u64> {
        self.node().run(|engine, _| {
            let consumer = self.named_consumer(engine, group, id)?;
            if !consumer.topics.iter().all(|topic| self.principal.allows(engine, Need::Use(topic))) {
                let user = self.principal.name();
                let problem = format!("the user {user} may not see all topics of the consumer {id}");
                return Err(Refusal::Forbidden.because(problem));
            }
            Ok(consumer.connection_id)
        })
    }

    /// The connection of a consumer that is to be given one message, and that message. Both the caller
    /// and the consumer's user must be allowed to read it.
    pub fn consumer_to_feed(&self, group: &str, id: &str, physical_offset: u64) -> Result<(u64, Located)> {
        self.node().run(|engine, _| {
            self.principal.check_at(engine, physical_offset, |topic| Need::Consume(topic))?;
            let consumer = self.named_consumer(engine, group, id)?;
            Ok((consumer.connection_id, load_at(engine, &consumer.principal, physical_offset)?))
        })
    }
}
