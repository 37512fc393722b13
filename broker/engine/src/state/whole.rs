//! The state as a whole, and read-only access to its parts.

use foldhash::HashMap;
use reentry_store::{Index, Store};

use super::parts::catalog::Catalog;
use super::parts::clock::{LostTime, Skew};
use super::parts::exchanges::{AmqpQueue, Exchanges};
use super::parts::group::Group;
use super::parts::ids::FIRST_FREE_ID;
use super::parts::jobs::Jobs;
use super::parts::leases::Lease;
use super::parts::producers::Producers;
use super::parts::reworks::Reworks;
use super::parts::subscription::Subscription;
use super::parts::tables::Tables;
use super::parts::topic::Topic;
use crate::model::record::Started;
use crate::model::{Address, GroupId, Item, MemberId, RunTime, Seal, SubscriptionId, Time, TopicId};

/// All that follows from the log: topics, groups, leases, retries, timers, jobs and exchanges.
///
/// Once it is open, it changes only when it is given a record, by [`State::apply`]. What grows with the
/// number of messages is in tables on disk. The rest is in memory, and a checkpoint saves it.
pub struct State {
    pub(super) store: Store,
    /// The start of the latest leader.
    pub(super) started: Started,
    pub(super) seal: Seal,
    /// Whether the last record says that a leader ended its term in good order.
    pub(super) is_stopped: bool,
    /// The id for the next topic, group, subscription or job.
    pub(super) next_id: u32,
    pub(super) skew: Skew,
    pub(super) lost_time: LostTime,
    pub(super) last_record_at: Time,
    pub(super) catalog: Catalog,
    /// How many unacked leases each member has, if it has any.
    pub(super) in_flight: HashMap<MemberId, u32>,
    /// The sum of those.
    pub(super) all_in_flight: u64,
    pub(super) producers: Producers,
    pub(super) jobs: Jobs,
    pub(super) reworks: Reworks,
    pub(super) exchanges: Exchanges,
}

impl State {
    /// The state of an empty log.
    pub(super) fn empty(store: Store) -> Self {
        Self {
            store,
            started: Started::default(),
            seal: Seal::default(),
            is_stopped: false,
            next_id: FIRST_FREE_ID,
            skew: Skew::default(),
            lost_time: LostTime::default(),
            last_record_at: Time(0),
            catalog: Catalog::default(),
            in_flight: HashMap::default(),
            all_in_flight: 0,
            producers: Producers::default(),
            jobs: Jobs::default(),
            reworks: Reworks::default(),
            exchanges: Exchanges::default(),
        }
    }

    /// The store, to ask how much waits for the writer and whether a checkpoint is due.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// The log entry that holds the latest record.
    pub fn last_entry(&self) -> u64 {
        self.store.last_index()
    }

    /// A message from before this time may have been delivered with no lease to show it.
    pub(crate) fn crashed_before(&self) -> Option<Time> {
        (self.started.crashed_before != 0).then_some(Time(self.started.crashed_before))
    }

    pub(crate) fn started(&self) -> &Started {
        &self.started
    }

    pub(crate) fn seal(&self) -> &Seal {
        &self.seal
    }

    pub(crate) fn next_id(&self) -> u32 {
        self.next_id
    }

    pub(crate) fn last_record_at(&self) -> Time {
        self.last_record_at
    }

    /// The time on a clock that has taken none of the wall clock's steps.
    pub(crate) fn steady(&self, wall: Time) -> u64 {
        self.skew.steady(wall)
    }

    pub(crate) fn lost_time(&self) -> LostTime {
        self.lost_time
    }

    pub(crate) fn run_time(&self, wall: Time) -> RunTime {
        self.lost_time.run_time(wall)
    }

    /// When the wall clock will show `time`, if it takes no further step and there is no further pause.
    pub(crate) fn wall_time(&self, time: RunTime) -> Time {
        self.lost_time.wall_time(time)
    }

    pub(crate) fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    pub(crate) fn producers(&self) -> &Producers {
        &self.producers
    }

    pub(crate) fn exchanges(&self) -> &Exchanges {
        &self.exchanges
    }

    pub(crate) fn index(&self) -> &Index {
        self.store.index_view()
    }

    pub(crate) fn has_live_records(&self, segment: u32) -> bool {
        self.index().usage(segment).is_some_and(|usage| usage.records > 0)
    }

    pub(crate) fn tables(&self) -> Tables<'_> {
        Tables::new(self.index(), self.skew)
    }

    /// This and the next two panic if the id names nothing. An id that the state itself holds always
    /// names something. For one that a caller has kept, ask the [`Catalog`].
    pub(crate) fn topic(&self, id: TopicId) -> &Topic {
        self.catalog.topic(id).expect("the id names a topic")
    }

    pub(crate) fn group(&self, id: GroupId) -> &Group {
        self.catalog.group(id).expect("the id names a group")
    }

    pub(crate) fn subscription(&self, id: SubscriptionId) -> &Subscription {
        self.catalog.subscription(id).expect("the id names a subscription")
    }

    pub(crate) fn group_of(&self, id: SubscriptionId) -> &Group {
        self.group(self.subscription(id).group)
    }

    pub(crate) fn topic_of(&self, id: SubscriptionId) -> &Topic {
        self.topic(self.subscription(id).topic)
    }

    /// The AMQP queue that a subscription is, if it exists and is one.
    pub(crate) fn amqp_queue(&self, id: SubscriptionId) -> Option<&AmqpQueue> {
        self.catalog.subscription(id)?.amqp_queue.as_deref()
    }

    pub(crate) fn lease(&self, item: Item) -> Option<&Lease> {
        self.subscription(item.subscription).leases.get(item)
    }

    /// How many unacked messages a member has.
    pub(crate) fn in_flight(&self, member: MemberId) -> u32 {
        self.in_flight.get(&member).copied().unwrap_or(0)
    }

    /// How many all members have together.
    pub(crate) fn count_in_flight(&self) -> u64 {
        self.all_in_flight
    }

    pub(crate) fn address_of(&self, item: Item) -> Address {
        item.in_topic(self.subscription(item.subscription).topic)
    }

    /// The address that the next message of a queue will have.
    pub(crate) fn end_of(&self, topic: TopicId, queue: u32) -> Address {
        Address { topic, queue, offset: self.topic(topic).queues[queue as usize].end }
    }

    /// The number that the next entry of the history will have.
    pub(crate) fn end_of_history(&self) -> u64 {
        self.end_of(TopicId::HISTORY, 0).offset
    }
}
