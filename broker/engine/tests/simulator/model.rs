//! What each group should have of each message. A change that is not acknowledged yet may or may
//! not survive a crash, so a claim keeps every version since its last acknowledged one.

use std::collections::BTreeMap;

use reentry_engine::*;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum State {
    /// The group never got the message.
    #[default]
    Void,
    /// It is in an open transaction.
    Half,
    Owed,
    Dead,
    Done,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Claim {
    pub state: State,
    pub failures: u32,
    pub not_before: Time,
    /// Whether it is owed apart from its place in its queue, as a retry or a redriven message is.
    pub is_retry: bool,
    pub is_redriven: bool,
    /// The job that is to take it from the dead letters.
    pub job: Option<(u32, Action)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Stream,
    /// With timed leases and a tag filter.
    Simple,
    Offsets,
    /// An AMQP queue, and the group that its dead letters go to.
    Queue(Option<usize>),
}

pub struct Group {
    pub name: String,
    pub topic: String,
    pub kind: Kind,
    /// The log entry of its deletion, or its topic's.
    pub deleted_in: Option<u64>,
    pub member: Option<(MemberId, Option<SubscriptionId>)>,
}

pub struct Sent {
    pub body: Vec<u8>,
    pub topic: String,
    pub lane: Option<u8>,
    pub at: Time,
    pub ticket: Option<Ticket>,
    /// When its TTL ends.
    pub deadline: Option<Time>,
}

/// A group and a message, by their numbers.
pub type Key = (usize, usize);

#[derive(Default)]
pub struct Model {
    pub groups: Vec<Group>,
    pub messages: Vec<Sent>,
    /// Each version with its log entry.
    pub claims: BTreeMap<Key, Vec<(u64, Claim)>>,
    /// The message that each place has been shown to have.
    places: BTreeMap<Address, usize>,
}

impl Model {
    pub fn claim(&self, key: Key) -> Claim {
        self.claims
            .get(&key)
            .and_then(|versions| versions.last())
            .map_or_else(Claim::default, |version| version.1)
    }

    pub fn change(&mut self, key: Key, engine: &Engine, change: impl FnOnce(&mut Claim)) {
        let mut claim = self.claim(key);
        change(&mut claim);
        self.claims.entry(key).or_insert(vec![(0, Claim::default())]).push((engine.last_entry(), claim));
    }

    /// The claims of groups that are not deleted.
    pub fn keys_where(&self, wanted: impl Fn(Key, Claim) -> bool) -> Vec<Key> {
        let live = self.claims.keys().filter(|key| self.groups[key.0].deleted_in.is_none());
        live.copied().filter(|&key| wanted(key, self.claim(key))).collect()
    }

    /// Checks that a message is unaltered, and gives its number.
    pub fn identify(&self, found: &Found) -> usize {
        let number: usize = found.message.id.parse().unwrap();
        assert!(found.message.body == self.messages[number].body, "message {number} was altered");
        number
    }

    /// The same for one that a consumer has got, whose place must then never be another's.
    pub fn note_delivery(&mut self, found: &Found) -> usize {
        let number = self.identify(found);
        assert_eq!(
            *self.places.entry(found.address).or_insert(number),
            number,
            "{:?} was given twice",
            found.address
        );
        number
    }
}
