//! What the broker knows of connected clients, all of it from their heartbeats and none of it
//! stored: who is in which group, what each wants, and who has locked which queue.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use reentry_engine::{Filter, SubscriptionId};
use serde::{Deserialize, Serialize};

use super::codes::NOTIFY_CONSUMERS_CHANGED;
use super::connection::Peer;
use super::lenient;
use super::reading::Reader;
use super::request::Outcome;
use super::rights::Caller;
use super::wire::Command;

const LOCK_LIFE: Duration = Duration::from_secs(60);

pub(super) const BROADCASTING: &str = "BROADCASTING";
pub(super) const LAST_OFFSET: &str = "CONSUME_FROM_LAST_OFFSET";
pub(super) const FIRST_OFFSET: &str = "CONSUME_FROM_FIRST_OFFSET";
const ACTIVELY: &str = "CONSUME_ACTIVELY";

// The values of RocketMQ's enums, in their order.
pub(super) const MESSAGE_MODELS: [&str; 2] = [BROADCASTING, "CLUSTERING"];
pub(super) const CONSUME_TYPES: [&str; 3] = [ACTIVELY, "CONSUME_PASSIVELY", "CONSUME_POP"];
pub(super) const STARTS: [&str; 6] = [
    LAST_OFFSET,
    "CONSUME_FROM_LAST_OFFSET_AND_FROM_MIN_WHEN_BOOT_FIRST",
    "CONSUME_FROM_MIN_OFFSET",
    "CONSUME_FROM_MAX_OFFSET",
    FIRST_OFFSET,
    "CONSUME_FROM_TIMESTAMP",
];

/// A queue as one subscription reads it. A topic or a group that is made again has new ones.
pub(super) type Cursor = (SubscriptionId, u32);

/// A queue of this broker, as bodies name it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Queue {
    pub broker_name: String,
    #[serde(default, deserialize_with = "lenient::number")]
    pub queue_id: i32,
    pub topic: String,
}

impl Queue {
    pub fn new(topic: &str, number: u32) -> Self {
        Self { broker_name: crate::BROKER_NAME.into(), queue_id: number as i32, topic: topic.into() }
    }
}

pub(super) struct Client {
    pub peer: Arc<Peer>,
    pub id: String,
    /// Who sent the heartbeat.
    pub caller: Caller,
    pub language: &'static str,
    pub version: i32,
    pub producer_groups: BTreeSet<String>,
    /// By group.
    pub consumers: BTreeMap<String, Consumer>,
}

pub(super) struct Consumer {
    pub consume_type: &'static str,
    pub message_model: &'static str,
    pub consume_from_where: &'static str,
    /// By topic.
    pub subscriptions: BTreeMap<String, Subscription>,
}

#[derive(Clone)]
pub(super) struct Subscription {
    pub filter: Outcome<Filter>,
    pub version: i64,
}

impl Consumer {
    /// A broadcast consumer keeps its own offsets, so its group owes nothing.
    pub fn shares_queues(&self) -> bool {
        self.message_model != BROADCASTING
    }

    pub fn reader(&self) -> Reader {
        match self.consume_type {
            _ if !self.shares_queues() => Reader::Broadcast,
            ACTIVELY => Reader::Pull,
            _ => Reader::Push,
        }
    }
}

impl Client {
    /// What the engine knows it by.
    pub fn name(&self) -> String {
        self.caller.member_name(&self.id)
    }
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
pub(super) struct Clients {
    by_connection: HashMap<u64, Client>,
    groups: HashMap<String, Group>,
    /// By group, then queue: who holds it, and until when.
    locks: HashMap<String, HashMap<Queue, (String, Instant)>>,
}

impl Clients {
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
        let (before, after) = (topics(old.as_ref()), topics(new.as_ref()));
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
        old.map(|old| left.map(|group| (group.clone(), old.name())).collect()).unwrap_or_default()
    }

    /// Takes a connection out of one of its groups, of either kind.
    pub fn unregister(&mut self, connection: u64, producers: Option<&str>, consumers: Option<&str>) {
        let Some(client) = self.by_connection.get_mut(&connection) else { return };
        producers.map(|group| client.producer_groups.remove(group));
        if let Some(group) = consumers.filter(|&group| client.consumers.remove(group).is_some()) {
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
            client.peer.hint(Command::new(NOTIFY_CONSUMERS_CHANGED).with("consumerGroup", group));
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
        peer: &Peer,
        user: &str,
        group: &'a str,
        is_vip: bool,
    ) -> Option<(&'a Client, &'a Consumer)> {
        let own =
            self.by_connection.get(&peer.id).and_then(|client| Some((client, client.consumers.get(group)?)));
        own.or_else(|| {
            self.consumers(group)
                .filter(|(client, _)| is_vip && client.peer.remote.ip() == peer.remote.ip())
                .filter(|(client, _)| client.caller.user() == user)
                .last()
        })
    }

    /// Locks or renews those of `queues` that no other client holds, and gives them.
    pub fn lock(&mut self, group: &str, client: &str, mut queues: Vec<Queue>, now: Instant) -> Vec<Queue> {
        let locks = self.locks.entry(group.into()).or_default();
        locks.retain(|_, (_, until)| *until > now);
        queues.retain(|queue| locks.get(queue).is_none_or(|(holder, _)| holder == client));
        locks.extend(queues.iter().map(|queue| (queue.clone(), (client.into(), now + LOCK_LIFE))));
        queues
    }

    pub fn unlock(&mut self, group: &str, client: &str, queues: &[Queue]) {
        let Some(locks) = self.locks.get_mut(group) else { return };
        locks.retain(|queue, (holder, _)| holder != client || !queues.contains(queue));
        if locks.is_empty() {
            self.locks.remove(group);
        }
    }

    /// Whether the group consumes in order, which only its locks tell.
    pub fn holds_locks(&self, group: &str, now: Instant) -> bool {
        self.locks.get(group).is_some_and(|locks| locks.values().any(|(_, until)| *until > now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_keeps_others_out_until_it_is_released_or_runs_out() {
        let (mut clients, start, queues) = (Clients::default(), Instant::now(), vec![Queue::new("t", 0)]);
        let mut gets = |client, seconds| {
            !clients.lock("g", client, queues.clone(), start + Duration::from_secs(seconds)).is_empty()
        };
        assert_eq!(
            [gets("a", 0), gets("b", 59), gets("a", 59), gets("b", 118), gets("b", 119)],
            [true, false, true, false, true]
        );
        clients.unlock("g", "a", &queues);
        assert!(clients.holds_locks("g", start));
        clients.unlock("g", "b", &queues);
        assert!(!clients.holds_locks("g", start));
    }
}
