//! The state in memory, as a checkpoint keeps it.

use std::sync::Arc;

use super::groups::Lease;
use super::producers::Producers;
use super::topics::Queue;
use crate::record::{GroupSet, Item, Started, Subscribed, Terms, TopicSet};
use crate::{Engine, Mode, Time};

/// Raise it when this file or the ledger changes layout: the next start then replays the log.
pub(crate) const STATE_VERSION: u32 = 1;

#[derive(prost::Message)]
pub(crate) struct Snapshot {
    #[prost(message, required, tag = "1")]
    run: Started,
    #[prost(message, repeated, tag = "2")]
    topics: Vec<TopicImage>,
    #[prost(message, repeated, tag = "3")]
    groups: Vec<GroupImage>,
    #[prost(message, repeated, tag = "4")]
    subscriptions: Vec<SubscriptionImage>,
    #[prost(message, required, tag = "5")]
    producers: Producers,
    #[prost(uint32, tag = "6")]
    next_id: u32,
    #[prost(uint32, repeated, tag = "7")]
    deleted: Vec<u32>,
}

#[derive(prost::Message)]
struct TopicImage {
    #[prost(message, required, tag = "1")]
    set: TopicSet,
    #[prost(message, repeated, tag = "2")]
    queues: Vec<Queue>,
    #[prost(bool, tag = "3")]
    was_read: bool,
}

#[derive(prost::Message)]
struct GroupImage {
    #[prost(message, required, tag = "1")]
    set: GroupSet,
    #[prost(enumeration = "Mode", tag = "2")]
    mode: i32,
}

#[derive(prost::Message)]
struct SubscriptionImage {
    #[prost(message, required, tag = "1")]
    subscribed: Subscribed,
    #[prost(uint64, tag = "2")]
    debts: u64,
    #[prost(uint64, tag = "3")]
    failed_debts: u64,
    #[prost(message, repeated, tag = "4")]
    leases: Vec<LeaseImage>,
    #[prost(uint64, tag = "5")]
    rewound_at: u64,
}

#[derive(prost::Message)]
struct LeaseImage {
    #[prost(uint32, tag = "1")]
    queue: u32,
    #[prost(uint64, tag = "2")]
    offset: u64,
    /// Absent where they are those of the lease before.
    #[prost(message, optional, tag = "3")]
    terms: Option<Terms>,
    #[prost(uint32, optional, tag = "4")]
    failures: Option<u32>,
    #[prost(bool, tag = "5")]
    acked: bool,
    #[prost(bool, tag = "6")]
    excused: bool,
}

impl Engine {
    pub(crate) fn snapshot(&self) -> Snapshot {
        let topics = self.topics.iter().map(|(id, topic)| TopicImage {
            set: topic.record(id),
            queues: topic.queues.iter().map(|queue| Queue { visible: queue.end, ..*queue }).collect(),
            was_read: topic.was_read,
        });
        let groups = self
            .groups
            .iter()
            .map(|(_, group)| GroupImage { set: group.settings.clone(), mode: group.mode.into() });
        let subscriptions = self.subscriptions.iter().map(|(id, subscription)| {
            let mut last_terms = None;
            let leases = subscription.leases.iter().map(|(&(queue, offset), lease)| {
                let same =
                    last_terms.replace(&lease.terms).is_some_and(|last| Arc::ptr_eq(last, &lease.terms));
                let Lease { failures, acked, excused, .. } = *lease;
                let terms = (!same).then(|| Terms::clone(&lease.terms));
                LeaseImage { queue, offset, terms, failures, acked, excused }
            });
            SubscriptionImage {
                subscribed: Subscribed {
                    id,
                    group: subscription.group,
                    topic: subscription.topic,
                    cursors: subscription.cursors.clone(),
                    filters: subscription.filters.clone(),
                },
                debts: subscription.debts,
                failed_debts: subscription.failed_debts,
                leases: leases.collect(),
                rewound_at: subscription.rewound_at.0,
            }
        });
        let deleted_topics = self.topics.iter().filter(|(_, topic)| topic.is_deleted).map(|(id, _)| id);
        let deleted_groups = self.groups.iter().filter(|(_, group)| group.is_deleted).map(|(id, _)| id);
        Snapshot {
            run: self.run,
            topics: topics.collect(),
            groups: groups.collect(),
            subscriptions: subscriptions.collect(),
            producers: self.producers.clone(),
            next_id: self.next_id,
            deleted: deleted_topics.chain(deleted_groups).collect(),
        }
    }

    pub(crate) fn restore(&mut self, snapshot: Snapshot) {
        (self.run, self.producers, self.next_id) = (snapshot.run, snapshot.producers, snapshot.next_id);
        for TopicImage { set, queues, was_read } in snapshot.topics {
            let id = set.id;
            self.apply_topic_set(set);
            (self.topics[id].queues, self.topics[id].was_read) = (queues, was_read);
        }
        for (id, topic) in self.topics.iter() {
            (0..)
                .zip(&topic.queues)
                .for_each(|(number, queue)| self.queues_by_serial[queue.serial as usize] = (id, number));
        }
        for image in snapshot.groups {
            let (id, mode) = (image.set.id, image.mode());
            self.apply_group_set(image.set);
            self.groups[id].mode = mode;
        }
        for SubscriptionImage { subscribed, debts, failed_debts, leases, rewound_at } in
            snapshot.subscriptions
        {
            let id = subscribed.id;
            self.apply_subscribed(subscribed);
            (self.subscriptions[id].debts, self.subscriptions[id].failed_debts) = (debts, failed_debts);
            self.subscriptions[id].rewound_at = Time(rewound_at);
            let mut shared = Arc::default();
            for LeaseImage { queue, offset, terms, failures, acked, excused } in leases {
                shared = terms.map_or(shared, Arc::new);
                let lease = Lease { terms: shared.clone(), failures, acked, excused };
                self.start_lease(Item { subscription: id, queue, offset }, lease);
            }
        }
        snapshot.deleted.into_iter().for_each(|id| self.forget(id));
    }
}
