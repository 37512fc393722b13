//! The rows of the tables, as structs, and how each is packed into words.
//!
//! A snapshot holds the words as they are. So a change of layout needs a new
//! `reentry_store::FORMAT_VERSION`, and a migration.

use super::clock::Skew;
use super::ids::END_OF_IDS;
use crate::model::{Address, Item, SubscriptionId, Time, TopicId};

/// Whose row of the schedule it is. There is one schedule for all that waits for a time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ScheduleOwner {
    /// The pending messages of a subscription, by when each can be delivered.
    Deliveries(SubscriptionId),
    /// Withheld messages, by when each is delivered or checked.
    Withheld(WaitsFor),
    /// The messages of an AMQP queue, by when the own TTL of each ends.
    Deadlines(SubscriptionId),
    /// Outcomes, by when each was decided, so that the old ones can be forgotten.
    Outcomes,
}

/// What a withheld message waits for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum WaitsFor {
    /// A time of the wall clock. It stays that time when the clock is set.
    Date,
    /// The end of a delay. It keeps its length when the clock is set.
    Delay,
    /// The end of its transaction. The producers that are asked about it wait on this topic, which
    /// is its own topic or one that stands for a classic producer group.
    Producer(TopicId),
}

const DATE_OWNER: u32 = 1;
const OUTCOME_OWNER: u32 = 4;
const DELAY_OWNER: u32 = 5;

impl WaitsFor {
    pub fn number(self) -> u32 {
        match self {
            Self::Date => DATE_OWNER,
            Self::Delay => DELAY_OWNER,
            Self::Producer(topic) => topic.0,
        }
    }

    pub fn from_number(number: u32) -> Self {
        match number {
            DATE_OWNER => Self::Date,
            DELAY_OWNER => Self::Delay,
            topic => Self::Producer(TopicId(topic)),
        }
    }
}

impl ScheduleOwner {
    pub(super) fn number(self) -> u32 {
        match self {
            Self::Deliveries(id) => id.0,
            Self::Withheld(waits_for) => waits_for.number(),
            Self::Deadlines(id) => END_OF_IDS | id.0,
            Self::Outcomes => OUTCOME_OWNER,
        }
    }

    /// Topics and subscriptions share one range of numbers, so only the catalog can tell them apart.
    pub(super) fn from_number(number: u32, is_subscription: impl Fn(SubscriptionId) -> bool) -> Self {
        match number {
            OUTCOME_OWNER => Self::Outcomes,
            END_OF_IDS.. => Self::Deadlines(SubscriptionId(number - END_OF_IDS)),
            _ if is_subscription(SubscriptionId(number)) => Self::Deliveries(SubscriptionId(number)),
            _ => Self::Withheld(WaitsFor::from_number(number)),
        }
    }

    /// The skew of its rows. Those for a date keep to the wall clock.
    pub(super) fn skew(self, skew: Skew) -> Skew {
        if self == Self::Withheld(WaitsFor::Date) { Skew::default() } else { skew }
    }
}

/// A row of the schedule, within its owner.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Due {
    pub time: Time,
    /// That of an item or an address, as the owner implies.
    pub(super) key: [u64; 2],
}

impl Due {
    pub fn of_item(item: Item, time: Time) -> Self {
        Self { time, key: item.key() }
    }

    pub fn of_address(address: Address, time: Time) -> Self {
        Self { time, key: address.key() }
    }

    pub fn item(self) -> Item {
        Item::from_key(self.key)
    }

    pub fn address(self) -> Address {
        Address::from_key(self.key)
    }

    /// The first possible row after this one.
    pub fn next(self) -> Self {
        Self { key: [self.key[0], self.key[1] + 1], ..self }
    }
}

/// No topic has the id zero, so a row can use zeros for "no address".
fn address_or_none(key: [u64; 2]) -> Option<Address> {
    (key[0] != 0).then(|| Address::from_key(key))
}

fn key_or_zeros(address: Option<Address>) -> [u64; 2] {
    address.map_or([0; 2], Address::key)
}

fn pack(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

fn unpack(word: u64) -> (u32, u32) {
    ((word >> 32) as u32, word as u32)
}

/// A message that a subscription owes, though its cursor has passed it. A message on its first
/// delivery has no such row, unless it must keep an order.
///
/// It is in the schedule unless it is leased, parked, in a retry topic, or behind another message
/// of its FIFO queue.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Pending {
    pub failures: u32,
    /// How many consumers have vanished while they had it.
    pub vanishes: u16,
    /// Whether a consumer has had it.
    pub was_delivered: bool,
    pub is_redriven: bool,
    /// Whether it has had a failure that did not count.
    pub was_forgiven: bool,
    /// Whether it waits for a member that has left or, in offset mode, for a pull from its queue.
    pub is_parked: bool,
    pub due: Time,
    /// Names the FIFO queue of its message group; zero if it need not keep an order.
    pub fifo_key: u64,
    /// Its address in the schedule topic or a retry topic.
    pub shown_at: Option<Address>,
}

const WAS_DELIVERED: u64 = 1 << 48;
const IS_REDRIVEN: u64 = 1 << 49;
const IS_PARKED: u64 = 1 << 50;
const WAS_FORGIVEN: u64 = 1 << 51;

impl Pending {
    /// Whether it is owed apart from the cursor, which may then move without ending it.
    pub fn is_retry(&self) -> bool {
        self.has_failed() || self.is_redriven
    }

    pub fn has_failed(&self) -> bool {
        self.failures > 0 || self.was_forgiven
    }

    /// Its address in the schedule topic, where it shows while it waits for its retry.
    pub fn waiting_at(&self) -> Option<Address> {
        self.shown_at.filter(|address| address.topic == TopicId::SCHEDULE)
    }

    /// Its address in its group's retry topic, where it is once it is due in offset mode.
    pub fn requeued_at(&self) -> Option<Address> {
        self.shown_at.filter(|address| address.topic != TopicId::SCHEDULE)
    }

    pub(super) fn from_row([counts, due, fifo_key, queue, offset]: [u64; 5], skew: Skew) -> Self {
        Self {
            failures: counts as u32,
            vanishes: (counts >> 32) as u16,
            was_delivered: counts & WAS_DELIVERED != 0,
            is_redriven: counts & IS_REDRIVEN != 0,
            was_forgiven: counts & WAS_FORGIVEN != 0,
            is_parked: counts & IS_PARKED != 0,
            due: skew.wall(due),
            fifo_key,
            shown_at: address_or_none([queue, offset]),
        }
    }

    pub(super) fn to_row(self, skew: Skew) -> [u64; 5] {
        let flag = |is_set: bool, bit: u64| if is_set { bit } else { 0 };
        let counts = pack(self.vanishes.into(), self.failures)
            | flag(self.was_delivered, WAS_DELIVERED)
            | flag(self.is_redriven, IS_REDRIVEN)
            | flag(self.was_forgiven, WAS_FORGIVEN)
            | flag(self.is_parked, IS_PARKED);
        let [queue, offset] = key_or_zeros(self.shown_at);
        [counts, skew.steady(self.due), self.fifo_key, queue, offset]
    }
}

/// A retry as it shows in the schedule topic. It has no index slot there, and is read through that of its
/// message. So a failure leaves the rows of the message as they are.
#[derive(Clone, Copy)]
pub(crate) struct WaitingRetry {
    pub item: Item,
    pub failed_at: Time,
    /// What it counts as in the size of the schedule topic.
    pub body_size: u32,
}

impl WaitingRetry {
    pub(super) fn from_row([queue, offset, failed_at, body_size]: [u64; 4]) -> Self {
        Self {
            item: Item::from_key([queue, offset]),
            failed_at: Time(failed_at),
            body_size: body_size as u32,
        }
    }

    pub(super) fn to_row(self) -> [u64; 4] {
        [self.item.queue_key(), self.item.offset, self.failed_at.0, self.body_size.into()]
    }
}

/// Why a message shows in a retry topic or a dead-letter topic.
#[derive(Clone, Copy)]
pub(crate) struct Cause {
    /// Its address in the topic that it was sent to.
    pub origin: Address,
    /// The subscription that failed it.
    pub subscription: SubscriptionId,
    pub failures: u32,
    /// The number of the last history entry that led here.
    pub history: u64,
    /// Whether the dead letter goes at retention age, even if nobody has consumed it.
    pub is_transient: bool,
}

impl Cause {
    pub fn item(self) -> Item {
        self.origin.owed_to(self.subscription)
    }

    pub(super) fn from_row([queue, offset, counts, history, is_transient]: [u64; 5]) -> Self {
        let (subscription, failures) = unpack(counts);
        Self {
            origin: Address::from_key([queue, offset]),
            subscription: SubscriptionId(subscription),
            failures,
            history,
            is_transient: is_transient != 0,
        }
    }

    pub(super) fn to_row(self) -> [u64; 5] {
        let [queue, offset] = self.origin.key();
        [queue, offset, pack(self.subscription.0, self.failures), self.history, self.is_transient.into()]
    }
}

/// A timed message, or the message of an open transaction.
#[derive(Clone, Copy)]
pub(crate) struct Withheld {
    /// The topic and the queue that it is bound for.
    pub topic: TopicId,
    pub queue: u32,
    pub waits_for: WaitsFor,
    /// When it is delivered or next checked.
    pub due: Time,
    /// How often a producer has been asked about it.
    pub checks: u32,
    /// The epoch in which it was stored.
    pub epoch: u32,
}

impl Withheld {
    pub fn owner(&self) -> ScheduleOwner {
        ScheduleOwner::Withheld(self.waits_for)
    }

    pub(super) fn from_row([bound_for, due, counts, waits_for]: [u64; 4], skew: Skew) -> Self {
        let (topic, queue) = unpack(bound_for);
        let (epoch, checks) = unpack(counts);
        let waits_for = WaitsFor::from_number(waits_for as u32);
        let due = ScheduleOwner::Withheld(waits_for).skew(skew).wall(due);
        Self { topic: TopicId(topic), queue, waits_for, due, checks, epoch }
    }

    pub(super) fn to_row(self, skew: Skew) -> [u64; 4] {
        let due = self.owner().skew(skew).steady(self.due);
        [pack(self.topic.0, self.queue), due, pack(self.epoch, self.checks), self.waits_for.number().into()]
    }
}

/// What became of a message that was withheld.
#[derive(Clone, Copy)]
pub(crate) struct Outcome {
    /// `None` if it was recalled or rolled back.
    pub went_to: Option<Address>,
    /// The epoch in which it was stored.
    pub epoch: u32,
}

impl Outcome {
    pub(super) fn from_row([queue, offset, epoch]: [u64; 3]) -> Self {
        Self { went_to: address_or_none([queue, offset]), epoch: epoch as u32 }
    }

    pub(super) fn to_row(self) -> [u64; 3] {
        let [queue, offset] = key_or_zeros(self.went_to);
        [queue, offset, self.epoch.into()]
    }
}

/// Ties one entry of the history topic to the message that it is about.
#[derive(Clone, Copy)]
pub(crate) struct HistoryRow {
    pub address: Address,
    /// The subscription in which it happened. `None` if a dead-letter exchange sent the message here.
    pub subscription: Option<SubscriptionId>,
    /// The entry's offset in the history topic.
    pub number: u64,
}

impl HistoryRow {
    /// The number is inverted, so that the newest entry comes first.
    pub(super) fn key(self) -> [u64; 4] {
        let subscription = self.subscription.map_or(0, |id| id.0);
        [self.address.queue_key(), self.address.offset, subscription.into(), !self.number]
    }

    pub(super) fn from_key([queue, offset, subscription, inverted]: [u64; 4]) -> Self {
        Self {
            address: Address::from_key([queue, offset]),
            subscription: (subscription != 0).then_some(SubscriptionId(subscription as u32)),
            number: !inverted,
        }
    }
}
