//! What classic clients have said in their heartbeats: who is in which group, and what each wants.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use reentry_engine::{Filter, SubscriptionId, Time};

use super::checker::Checker;
use crate::service::access::Principal;

/// A group of up to this many consumers hears of each change of its members at once.
const SMALL_GROUP: usize = 32;
/// A larger one hears after this time for each consumer, and then of all changes since. So its notices
/// do not grow with the square of its size when its consumers come and go.
const DELAY_PER_NOTICE: Duration = Duration::from_micros(250);

/// A queue as one subscription reads it. A topic or a group that is made again has new ones.
type Cursor = (SubscriptionId, u32);

/// A machine, and a user on it.
type Origin = (IpAddr, String);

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

    fn seat(&self) -> Seat {
        let origin = (self.connection.remote.ip(), self.principal.name().into());
        Seat { origin, member_name: self.member_name() }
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

/// Who is behind one of a group's connections.
#[derive(Clone, PartialEq)]
struct Seat {
    origin: Origin,
    member_name: String,
}

/// A group for as long as it has a consumer connected.
#[derive(Default)]
struct Group {
    connections: BTreeMap<u64, Seat>,
    by_origin: BTreeSet<(Origin, u64)>,
    /// A client has a connection for each name in its route.
    by_member_name: BTreeSet<(String, u64)>,
    /// Its consumers are about to be told that its members have changed.
    is_notice_due: bool,
    /// Positions that an operator has set, of which the queue's owner has not been told yet.
    resets: HashMap<Cursor, u64>,
    /// Queues in which a new group's client is still to choose its start.
    undecided: HashSet<Cursor>,
}

impl Group {
    /// Without a seat, the connection leaves.
    fn set_member(&mut self, connection: u64, seat: Option<Seat>) {
        if let Some(old) = self.connections.remove(&connection) {
            self.by_origin.remove(&(old.origin, connection));
            self.by_member_name.remove(&(old.member_name, connection));
        }
        if let Some(seat) = seat {
            self.connections.insert(connection, seat.clone());
            self.by_origin.insert((seat.origin, connection));
            self.by_member_name.insert((seat.member_name, connection));
        }
    }

    fn has_member(&self, name: &str) -> bool {
        self.by_member_name.range((name.to_owned(), 0)..).next().is_some_and(|(first, _)| first == name)
    }
}

#[derive(Default)]
pub(in crate::service) struct Clients {
    connections_opened: u64,
    by_connection: HashMap<u64, Client>,
    groups: HashMap<String, Group>,
    /// The groups whose notices need a timer, each with its delay.
    postponed: Vec<(String, Duration)>,
}

impl Clients {
    pub fn new_connection_id(&mut self) -> u64 {
        self.connections_opened += 1;
        self.connections_opened
    }

    /// Replaces what is known of a connection. Gives the groups that its client has left, with the name
    /// that it had in them. A client that has another connection in a group stays in it.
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
        let seat = new.as_ref().map(Client::seat);
        let has_new_seat = seat != old.as_ref().map(Client::seat);
        self.by_connection.extend(new.map(|client| (connection, client)));
        let changed: BTreeSet<_> = before
            .keys()
            .chain(after.keys())
            .filter(|&group| has_new_seat || before.get(group) != after.get(group))
            .collect();
        for &group in &changed {
            self.set_membership(group, connection, seat.clone().filter(|_| after.contains_key(group)));
        }
        let Some(name) = old.map(|old| old.member_name()) else { return Vec::new() };
        let stays_in = |group: &String| {
            after.contains_key(group) || self.groups.get(group).is_some_and(|it| it.has_member(&name))
        };
        let left = changed.into_iter().filter(|&group| !stays_in(group));
        left.map(|group| (group.clone(), name.clone())).collect()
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
            self.set_membership(group, connection, None);
        }
    }

    fn set_membership(&mut self, name: &str, connection: u64, seat: Option<Seat>) {
        let group = self.groups.entry(name.into()).or_default();
        group.set_member(connection, seat);
        let size = group.connections.len();
        if size == 0 {
            self.groups.remove(name);
        } else if size <= SMALL_GROUP {
            self.rebalance(name);
        } else if !std::mem::replace(&mut group.is_notice_due, true) {
            self.postponed.push((name.into(), DELAY_PER_NOTICE * size as u32));
        }
    }

    /// Gives the groups for which [`Self::send_notice`] is to be called, each after its delay.
    pub fn take_postponed(&mut self) -> Vec<(String, Duration)> {
        std::mem::take(&mut self.postponed)
    }

    pub fn send_notice(&mut self, group: &str) {
        if self.groups.get_mut(group).is_some_and(|group| std::mem::take(&mut group.is_notice_due)) {
            self.rebalance(group);
        }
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

    pub fn at(&self, connection: u64) -> Option<&Client> {
        self.by_connection.get(&connection)
    }

    pub fn all(&self) -> impl Iterator<Item = &Client> {
        self.by_connection.values()
    }

    pub fn consumers<'a>(&'a self, group: &'a str) -> impl Iterator<Item = (&'a Client, &'a Consumer)> {
        let connections = self.groups.get(group).into_iter().flat_map(|group| group.connections.keys());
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
        let origin = (connection.remote.ip(), user.to_owned());
        let from_there = (origin.clone(), 0)..=(origin, u64::MAX);
        let (_, latest) = self.groups.get(group)?.by_origin.range(from_there).next_back()?;
        let client = &self.by_connection[latest];
        Some((client, &client.consumers[group]))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;
    use crate::service::access::Users;

    fn client(id: u64, notices: Arc<AtomicUsize>) -> Client {
        let connection = Connection {
            id,
            remote: ([127, 0, 0, 1], 1).into(),
            name: String::new(),
            is_vip: false,
            connected_at: Time(0),
            checker: Checker::proven(),
            producer: Mutex::default(),
            ask_to_rebalance: Box::new(move |_| _ = notices.fetch_add(1, Relaxed)),
        };
        let consumer = Consumer {
            reader: Reader::Push,
            start: FirstStart::Oldest,
            labels: Labels { consume_type: "", message_model: "", consume_from_where: "" },
            subscriptions: BTreeMap::new(),
        };
        Client {
            connection: Arc::new(connection),
            id: id.to_string(),
            principal: Users::new(&BTreeMap::new()).anyone().unwrap(),
            language: "",
            version: 0,
            producer_groups: BTreeSet::new(),
            consumers: [("g".into(), consumer)].into(),
        }
    }

    #[test]
    fn a_client_leaves_its_group_only_with_its_last_connection() {
        let mut clients = Clients::default();
        let same_client = |id| Client { id: "same".into(), ..client(id, Arc::default()) };
        clients.replace(1, Some(same_client(1)));
        clients.replace(2, Some(same_client(2)));
        clients.replace(3, Some(client(3, Arc::default())));
        assert_eq!(clients.replace(1, None), []);
        assert_eq!(clients.replace(2, None), [("g".into(), same_client(2).member_name())]);
    }

    #[test]
    fn a_large_group_gets_one_notice_for_many_changes_and_another_for_the_next() {
        let mut clients = Clients::default();
        let notices = Arc::new(AtomicUsize::new(0));
        for id in 0..2000 {
            clients.replace(id, Some(client(id, notices.clone())));
        }
        assert_eq!(notices.swap(0, Relaxed), (1..=SMALL_GROUP).sum::<usize>());
        assert_eq!(clients.take_postponed().len(), 1);
        clients.send_notice("g");
        assert_eq!(notices.swap(0, Relaxed), 2000);

        for id in 0..1000 {
            clients.replace(id, None);
        }
        assert_eq!(clients.take_postponed(), [("g".into(), DELAY_PER_NOTICE * 1999)]);
        clients.send_notice("g");
        assert_eq!(notices.swap(0, Relaxed), 1000);
    }
}
