//! What the broker should have. Messages, topics and groups are known by their index in the model.
//!
//! A message that was sent has a [`Place`] in each topic that got it. Each group that wants the
//! message at a place has a [`Claim`] on it, which says what the group has done with it so far.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::Bytes;
use reentry_engine::*;

use crate::machine::MAX_RECONSUME_TIMES;
use crate::rules::queues::{Binding, QueueRules};
use crate::users::amqp_visitor::TemporaryQueue;
use crate::users::producer::Resendable;
use crate::users::scheduler::Timer;
use crate::users::transactor::Transaction;
use crate::versions::Versions;

pub const TAGS: [&str; 3] = ["red", "green", "blue"];
pub const EVERYTHING: Budget = Budget { messages: usize::MAX, bytes: usize::MAX };

#[derive(Default)]
pub struct Model {
    pub messages: Vec<Sent>,
    pub topics: Vec<Topic>,
    pub groups: Vec<Group>,
    pub places: BTreeMap<Address, Place>,
    pub timers: Vec<Timer>,
    pub transactions: Vec<Transaction>,
    pub resendable: VecDeque<Resendable>,
    pub temporary_queues: Vec<TemporaryQueue>,
    pub bindings: BTreeMap<Binding, Versions<bool>>,
}

/// A message as its producer made it. Its id is its index.
pub struct Sent {
    pub body: Bytes,
    pub tag: &'static str,
    pub message_group: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Presence {
    NotYet,
    There,
    Gone,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TopicKind {
    Plain,
    /// It lies under the first topic.
    Lite,
    LightQueue,
    /// The broker's topic for transactions that nobody decided.
    Undecided,
    AmqpQueue,
}

pub struct Topic {
    pub name: String,
    pub kind: TopicKind,
    pub presence: Versions<Presence>,
    pub max_age: Option<Duration>,
    pub max_bytes: Option<u64>,
    /// Where its queues ended when it was deleted.
    pub final_ends: Vec<u64>,
}

pub struct Place {
    pub topic: usize,
    pub message: usize,
    pub presence: Versions<Presence>,
    pub arrived_at: Time,
    /// The log entries of the step that stored it. Consumers see it once its own entry is committed.
    pub entries: RangeInclusive<u64>,
    pub was_delivered: bool,
    /// The AMQP queues in which the message has died since a client last published or rejected it.
    pub died_in: Vec<String>,
}

/// How the members of a group consume.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GroupKind {
    /// They hold messages while they are connected, or they pull by offset. The group changes between the two.
    Stream,
    /// They hold ordered batches while they send heartbeats.
    Push,
    /// They hold ordered batches for a fixed time, and want one tag.
    Simple,
    /// Some of them want one tag, and some another.
    Mixed,
    Queue(QueueRules),
}

#[derive(Clone)]
pub struct RetryRules {
    pub max_reconsume_times: u32,
    pub backoff: Vec<Duration>,
    pub jitter_percent: u32,
}

pub struct Group {
    pub name: String,
    pub topic: usize,
    pub kind: GroupKind,
    pub presence: Versions<Presence>,
    pub mode: Versions<Mode>,
    pub retry_rules: RetryRules,
    pub is_fifo: bool,
    /// Whether its streams say that they handle messages in order.
    pub streams_in_order: bool,
    pub is_paused: bool,
    /// An operator has ended its subscription, though a crash may have undone that.
    pub has_unsubscribed: bool,
    pub members: Vec<Member>,
    /// The tags that it wants, unless it wants all. Each has the time for which no member has asked for it.
    pub tags: BTreeMap<&'static str, Duration>,
    pub claims: BTreeMap<Address, Versions<Claim>>,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub id: MemberId,
    pub name: String,
    pub tag: Option<&'static str>,
    /// When it counts as vanished, unless it sends a heartbeat.
    pub silent_at: Option<Time>,
    /// The prefetch limit of an AMQP consumer. A member that only gets messages has none.
    pub prefetch: Option<u16>,
    /// What its long poll waits for, if it is in one.
    pub waits_for: Vec<Interest>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Stage {
    /// The group has yet to consume the message.
    #[default]
    Pending,
    Dead,
    Consumed,
    /// The group is done with it, but no consumer acked it: a reset, a job or a limit took it.
    Dropped,
    /// Retention has removed its place.
    Removed,
}

#[derive(Clone, Copy, Debug)]
pub struct Lease {
    pub handle: Handle,
    pub member: MemberId,
    pub hold: Hold,
    pub until: Option<Time>,
    /// It has outlived a restart or a relay, so its end counts no failure.
    pub is_excused: bool,
    /// It was acked, but an earlier message of its ordered batch was not.
    pub is_acked: bool,
}

/// A job that has chosen a message, and has not acted on it yet.
#[derive(Clone, Copy, Debug)]
pub struct Appointment {
    pub job: JobId,
    pub action: Action,
    /// A job passes by a retry that a consumer holds.
    pub may_be_missed: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Claim {
    pub stage: Stage,
    pub lease: Option<Lease>,
    /// The handle of the last lease that ended without an ack.
    pub stale_handle: Option<Handle>,
    /// The count that the next delivery shows. A redrive or a reset clears it.
    pub failures: u32,
    /// How many failures its trace shows, and how many acts of jobs. Nothing clears these.
    pub traced_failures: usize,
    pub traced_jobs: usize,
    /// How many consumers have vanished while they held it.
    pub vanishes: u32,
    pub not_before: Time,
    pub was_delivered: bool,
    /// It has failed or was redriven, so the group keeps it apart from its position in the queue.
    pub is_retry: bool,
    /// It was redriven or sent back by offset, so it has left the order of its message group.
    pub is_unordered: bool,
    /// The filter that wanted it has ended, so the broker may drop it.
    pub is_optional: bool,
    /// When its TTL ends.
    pub expires_at: Option<Time>,
    /// When it died, if it is a dead letter that retention may take.
    pub transient_since: Option<Time>,
    pub appointment: Option<Appointment>,
}

/// A group, and a place in its topic.
pub type Key = (usize, Address);

impl Claim {
    /// Whether it is pending and no consumer holds it.
    pub fn is_ready(&self) -> bool {
        self.stage == Stage::Pending && self.lease.is_none()
    }

    /// Its lease, unless that was acked.
    pub fn open_lease(&self) -> Option<Lease> {
        self.lease.filter(|lease| !lease.is_acked)
    }

    pub fn is_held_by(&self, member: MemberId) -> bool {
        self.open_lease().is_some_and(|lease| lease.member == member)
    }
}

impl Topic {
    pub fn new(name: &str, kind: TopicKind) -> Self {
        Self {
            name: name.into(),
            kind,
            presence: Versions::new(Presence::There),
            max_age: None,
            max_bytes: None,
            final_ends: Vec::new(),
        }
    }

    pub fn is_there(&self) -> bool {
        *self.presence.latest() == Presence::There
    }
}

impl Group {
    /// A group with the broker's default rules.
    pub fn new(name: &str, topic: usize, kind: GroupKind) -> Self {
        let tags = match kind {
            GroupKind::Simple => &TAGS[..1],
            GroupKind::Mixed => &TAGS[..2],
            _ => &[],
        };
        Self {
            name: name.into(),
            topic,
            kind,
            presence: Versions::new(Presence::There),
            mode: Versions::new(Mode::Lease),
            retry_rules: RetryRules {
                max_reconsume_times: MAX_RECONSUME_TIMES,
                backoff: [10, 30, 60].map(Duration::from_secs).into(),
                jitter_percent: 0,
            },
            is_fifo: false,
            streams_in_order: false,
            is_paused: false,
            has_unsubscribed: false,
            members: Vec::new(),
            tags: tags.iter().map(|&tag| (tag, Duration::ZERO)).collect(),
            claims: BTreeMap::new(),
        }
    }

    pub fn is_there(&self) -> bool {
        *self.presence.latest() == Presence::There
    }

    pub fn wants(&self, tag: &str) -> bool {
        self.tags.is_empty() || self.tags.contains_key(tag)
    }

    pub fn queue_rules(&self) -> Option<QueueRules> {
        match self.kind {
            GroupKind::Queue(rules) => Some(rules),
            _ => None,
        }
    }

    pub fn is_queue(&self) -> bool {
        self.queue_rules().is_some()
    }

    pub fn pulls(&self) -> bool {
        *self.mode.latest() == Mode::Offset
    }

    /// Whether it is a RocketMQ group whose members ack each message.
    pub fn takes_leases(&self) -> bool {
        !self.is_queue() && !self.pulls()
    }

    pub fn takes_ordered_batches(&self) -> bool {
        matches!(self.kind, GroupKind::Push | GroupKind::Simple) || self.streams_in_order
    }
}

impl Model {
    /// The groups that are not deleted and are `wanted`.
    pub fn groups_where(&self, wanted: impl Fn(&Group) -> bool) -> Vec<usize> {
        let indexes = 0..self.groups.len();
        indexes.filter(|&index| self.groups[index].is_there() && wanted(&self.groups[index])).collect()
    }

    pub fn live_groups(&self) -> Vec<usize> {
        self.groups_where(|_| true)
    }

    pub fn topics_of_kind(&self, kind: TopicKind) -> Vec<usize> {
        let indexes = 0..self.topics.len();
        indexes.filter(|&index| self.topics[index].is_there() && self.topics[index].kind == kind).collect()
    }

    /// Forgets all of a deleted topic, as a new one takes its name.
    pub fn renew_topic(&mut self, topic: usize) {
        self.topics[topic] = Topic::new(&self.topics[topic].name, self.topics[topic].kind);
        self.places.retain(|_, place| place.topic != topic);
        self.timers.retain(|timer| timer.topic != topic);
        self.transactions.retain(|transaction| transaction.topic != topic);
        self.resendable.retain(|send| send.topic != topic);
    }

    /// The places that a topic has now, by queue and offset.
    pub fn places_in(&self, topic: usize) -> Vec<Address> {
        let is_in_it = |place: &Place| place.topic == topic && *place.presence.latest() == Presence::There;
        self.places.iter().filter(|(_, place)| is_in_it(place)).map(|(&address, _)| address).collect()
    }

    pub fn message_at(&self, address: Address) -> &Sent {
        &self.messages[self.places[&address].message]
    }

    pub fn claim(&self, key: Key) -> Claim {
        match self.groups[key.0].claims.get(&key.1) {
            Some(versions) => *versions.latest(),
            None => panic!("the group {} has no claim on {:?}", self.groups[key.0].name, key.1),
        }
    }

    /// A group's claims that are `wanted`, by queue and offset.
    pub fn claims_where(&self, group: usize, wanted: impl Fn(&Claim) -> bool) -> Vec<Key> {
        let claims = self.groups[group].claims.iter();
        claims.filter(|(_, claim)| wanted(claim.latest())).map(|(&address, _)| (group, address)).collect()
    }

    /// Checks that a message is unaltered, and gives its index.
    pub fn identify(&self, found: &Found) -> usize {
        let index: usize = found.message.id.parse().unwrap();
        assert!(found.message.body == self.messages[index].body, "message {index} was altered");
        index
    }

    /// Checks that `found` is the message of its place. For a retry or a dead letter, that is the
    /// place from which it came.
    pub fn place_of(&self, found: &Found) -> Address {
        let address = found.origin.as_ref().and_then(|origin| origin.address).unwrap_or(found.address);
        let expected = self.places.get(&address).map(|place| place.message);
        assert_eq!(Some(self.identify(found)), expected, "{address:?} has the wrong message");
        address
    }
}
