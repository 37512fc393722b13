//! What classic clients have said in their heartbeats: who is in which group, and what each wants.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use reentry_engine::{Filter, SubscriptionId, Time};

use super::checker::Checker;
use super::queue_locks::QueueLocks;
use crate::service::access::Principal;

/// A queue as one subscription reads it. A topic or a group that is made again has new ones.
type Cursor = (SubscriptionId, u32);

/// A connection of a classic client.
pub(crate) struct Connection {
    pub id: u64,
    pub remote: SocketAddr,
    /// `remote` as text.
    pub name: String,
    /// Whether it came to another port than the broker's own, to which heartbeats go.
    pub(in crate::service) is_vip: bool,
    pub(in crate::service) connected_at: Time,
    pub(in crate::service) checker: Checker,
    /// The user whose rights decide which transactions it is asked about.
    pub(in crate::service) producer: Mutex<Option<Principal>>,
    pub(in crate::service) ask_to_rebalance: Box<dyn Fn(&str) + Send + Sync>,
}

impl Connection {
    /// What the engine knows its consumer by until that sends a heartbeat. No signed-in client can
    /// choose this name.
    pub(in crate::service) fn name_without_heartbeat(&self) -> String {
        reentry_engine::member_name("", &self.name)
    }
}

pub(in crate::service) struct Client {
    pub connection: Arc<Connection>,
    pub id: String,
    /// Who sent the heartbeat.
    pub principal: Principal,
    pub language: &'static str,
    pub version: i32,
    pub producer_groups: BTreeSet<String>,
    /// By group.
    pub consumers: BTreeMap<String, Consumer>,
}

impl Client {
    pub fn member_name(&self) -> String {
        self.principal.member_name(&self.id)
    }
}

/// What kind of program reads.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reader {
    /// One of RocketMQ's own tools. It never subscribes its group, even if it commits.
    Tool,
    /// It has sent no heartbeat.
    Unknown,
    /// It keeps its own offsets, so the broker keeps nothing for its group.
    Broadcast,
    /// It may only be looking, so its group subscribes with its first commit.
    Pull,
    Push,
}

/// Where a consumer wants its group to begin in a topic that is new to it.
#[derive(Clone, Copy, Default)]
pub(crate) enum FirstStart {
    Oldest,
    Newest,
    /// At a place that only the client knows, such as a time.
    #[default]
    ClientChooses,
}

/// What a heartbeat calls its consumer's settings, which tools are shown.
#[derive(Clone, Copy)]
pub(crate) struct Labels {
    pub consume_type: &'static str,
    pub message_model: &'static str,
    pub consume_from_where: &'static str,
}

#[derive(Clone)]
pub(crate) struct Consumer {
    pub reader: Reader,
    pub start: FirstStart,
    pub labels: Labels,
    /// By topic.
    pub subscriptions: BTreeMap<String, Subscription>,
}

impl Consumer {
    pub(in crate::service) fn shares_queues(&self) -> bool {
        self.reader != Reader::Broadcast
    }
}

#[derive(Clone)]
pub(crate) struct Subscription {
    /// The filter, or what is wrong with it.
    pub filter: Result<Filter, String>,
    pub version: i64,
}

/// A group for as long as it has a consumer connected.
#[derive(Default)]
struct Group {
    connections: BTreeSet<u64>,
    /// Positions that an operator has set, of which the queue's owner has not been told yet.
    resets: HashMap<Cursor, u64>,
    /// Queues in which a new group's client is still to choose its start.
    undecided: HashSet<Cursor>,
}

#[derive(Default)]
pub(in crate::service) struct Clients {
    connections_opened: u64,
    by_connection: HashMap<u64, Client>,
    groups: HashMap<String, Group>,
    pub locks: QueueLocks,
}

impl Clients {
    pub fn new_connection_id(&mut self) -> u64 {
        self.connections_opened += 1;
        self.connections_opened
    }

    /// Replaces what is known of a connection. Gives the groups that it has left, with the name
    /// that it had in them.
    pub fn replace(&mut self, connection: u64, new: Option<Client>) -> Vec<(String, String)> {
        let topics = |client: Option<&Client>| -> BTreeMap<String, Vec<String>> {
            let consumers = client.into_iter().flat_map(|client| &client.consumers);
            consumers
                .map(|(group, consumer)| (group.clone(), consumer.subscriptions.keys().cloned().collect()))
                .collect()
        };
        let old = self.by_connection.remove(&connection);
        let before = topics(old.as_ref());
        let after = topics(new.as_ref());
        self.by_connection.extend(new.map(|client| (connection, client)));
        let changed: BTreeSet<_> = before
            .keys()
            .chain(after.keys())
            .filter(|&group| before.get(group) != after.get(group))
            .collect();
        for &group in &changed {
            self.set_membership(group, connection, after.contains_key(group));
        }
        let left = changed.into_iter().filter(|&group| !after.contains_key(group));
        old.map(|old| left.map(|group| (group.clone(), old.member_name())).collect()).unwrap_or_default()
    }

    /// Takes a connection out of one of its groups, of either kind.
    pub fn unregister(&mut self, connection: u64, producers: Option<&str>, consumers: Option<&str>) {
        let Some(client) = self.by_connection.get_mut(&connection) else { return };
        if let Some(group) = producers {
            client.producer_groups.remove(group);
        }
        if let Some(group) = consumers
            && client.consumers.remove(group).is_some()
        {
            self.set_membership(group, connection, false);
        }
    }

    fn set_membership(&mut self, group: &str, connection: u64, is_member: bool) {
        let members = &mut self.groups.entry(group.into()).or_default().connections;
        _ = if is_member { members.insert(connection) } else { members.remove(&connection) };
        if members.is_empty() {
            self.groups.remove(group);
        }
        self.rebalance(group);
    }

    /// Has the group's consumers divide its queues anew.
    pub fn rebalance(&self, group: &str) {
        for (client, _) in self.consumers(group).filter(|(_, consumer)| consumer.shares_queues()) {
            (client.connection.ask_to_rebalance)(group);
        }
    }

    /// Has the owner of a queue told at its next pull to go on from `offset`, if the group is connected.
    pub fn reset(&mut self, group: &str, cursor: Cursor, offset: u64) {
        if let Some(group) = self.groups.get_mut(group) {
            group.undecided.remove(&cursor);
            group.resets.insert(cursor, offset);
        }
    }

    pub fn take_reset(&mut self, group: &str, cursor: Cursor) -> Option<u64> {
        self.groups.get_mut(group)?.resets.remove(&cursor)
    }

    /// Leaves the start in each queue to the client that first commits there.
    pub fn leave_undecided(&mut self, group: &str, subscription: SubscriptionId, queues: u32) {
        if let Some(group) = self.groups.get_mut(group) {
            group.undecided.extend((0..queues).map(|queue| (subscription, queue)));
        }
    }

    pub fn is_undecided(&self, group: &str, cursor: Cursor) -> bool {
        self.groups.get(group).is_some_and(|group| group.undecided.contains(&cursor))
    }

    /// Gives whether the commit counts, which it does not before its client has heard of a reset.
    pub fn note_commit(&mut self, group: &str, cursor: Cursor) -> bool {
        let Some(group) = self.groups.get_mut(group) else { return true };
        group.undecided.remove(&cursor);
        !group.resets.contains_key(&cursor)
    }

    pub fn all(&self) -> impl Iterator<Item = &Client> {
        self.by_connection.values()
    }

    pub fn consumers<'a>(&'a self, group: &'a str) -> impl Iterator<Item = (&'a Client, &'a Consumer)> {
        let connections = self.groups.get(group).into_iter().flat_map(|group| &group.connections);
        let clients = connections.map(|connection| &self.by_connection[connection]);
        clients.map(move |client| (client, &client.consumers[group]))
    }

    /// The consumer behind a request. Over the VIP port it comes on another connection than the
    /// heartbeats do, and is taken to be the group's latest consumer of that user on that machine.
    pub fn consumer_at<'a>(
        &'a self,
        connection: &Connection,
        user: &str,
        group: &'a str,
    ) -> Option<(&'a Client, &'a Consumer)> {
        if let Some(client) = self.by_connection.get(&connection.id)
            && let Some(consumer) = client.consumers.get(group)
        {
            return Some((client, consumer));
        }
        if !connection.is_vip {
            return None;
        }
        self.consumers(group)
            .filter(|(client, _)| client.connection.remote.ip() == connection.remote.ip())
            .filter(|(client, _)| client.principal.name() == user)
            .last()
    }
}
