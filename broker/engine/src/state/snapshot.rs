//! Saves the part of the state that is in memory, and restores it. `proto/snapshot.proto` has the form.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message as _;
use reentry_store::{Checkpoint, Result, Store};

use super::apply::{Change, LoggedAt};
use super::parts::catalog::PastNames;
use super::parts::clock::Skew;
use super::parts::exchanges::Exchange;
use super::parts::group::Group;
use super::parts::leases::{Lease, LeaseTerms};
use super::parts::subscription::{PendingCounts, Subscription, filters_for_record, filters_from_record};
use super::parts::topic::Topic;
use super::whole::State;
use crate::model::record::{self, Subscribed, TopicSet};
use crate::model::snapshot::{self, PastEnds, Snapshot};
use crate::model::{GroupId, Item, Seal, SubscriptionId, Time, TopicId};

fn save_topic(topic: &Topic) -> snapshot::Topic {
    snapshot::Topic {
        set: topic.settings(),
        queues: topic.queues.clone(),
        was_read: topic.was_read,
        withheld: topic.withheld,
        has_forwarded: topic.has_forwarded,
        clock_steps: topic.clock_steps.clone(),
    }
}

fn save_group(group: &Group) -> snapshot::Group {
    snapshot::Group {
        set: group.settings.clone(),
        mode: record::Mode::from(group.mode).into(),
        lost_topics: group.lost_topics.iter().map(ToString::to_string).collect(),
    }
}

fn save_leases(subscription: &Subscription) -> Vec<snapshot::Lease> {
    let mut saved = Vec::new();
    let mut last_terms = None;
    for (item, lease) in subscription.leases.iter() {
        let has_new_terms = last_terms != Some(&lease.terms);
        last_terms = Some(&lease.terms);
        saved.push(snapshot::Lease {
            queue: item.queue,
            offset: item.offset,
            terms: has_new_terms.then(|| record::Terms::from(&*lease.terms)),
            failures: lease.failures,
            acked: lease.acked,
            excused: lease.excused,
        });
    }
    saved
}

fn save_subscription(subscription: &Subscription) -> snapshot::Subscription {
    snapshot::Subscription {
        subscribed: Subscribed {
            id: subscription.id.0,
            group: subscription.group.0,
            topic: subscription.topic.0,
            cursors: subscription.cursors.clone(),
            filters: filters_for_record(&subscription.filters),
        },
        pending: subscription.pending.all,
        pending_failed: subscription.pending.failed,
        pending_parked: subscription.pending.parked,
        leases: save_leases(subscription),
        rewound_at: 0,
        history_at_rewind: subscription.history_at_rewind,
        rewinds: subscription.rewinds.clone(),
        positions: subscription.positions.clone(),
        caught_up: subscription.caught_up.clone(),
        passed_runs: subscription.passed_runs,
        absent_filters: filters_for_record(&subscription.absent_filters),
        past_filters: subscription.past_filters.clone(),
        history_rows: subscription.history_rows,
        active_at: subscription.active_at.0,
        queue: subscription.amqp_queue.as_ref().map(|queue| queue.set.clone()),
        skipped: subscription.skipped(),
    }
}

impl State {
    /// Takes a checkpoint, which changes nothing that follows from the log.
    pub(crate) fn checkpoint(&mut self) -> Result<Checkpoint> {
        self.store.checkpoint(self.encode_snapshot())
    }

    /// Equal states give equal bytes.
    pub(super) fn encode_snapshot(&self) -> Vec<u8> {
        let catalog = &self.catalog;
        let mut deleted = Vec::new();
        deleted.extend(catalog.topics().filter(|topic| topic.is_deleted).map(|topic| topic.id.0));
        deleted.extend(catalog.groups().filter(|group| group.is_deleted).map(|group| group.id.0));
        deleted.extend(catalog.subscriptions().filter(|it| it.is_deleted).map(|it| it.id.0));
        let past_ends = catalog.past.ends.iter();
        let snapshot = Snapshot {
            started: self.started.clone(),
            topics: catalog.topics().map(save_topic).collect(),
            groups: catalog.groups().map(save_group).collect(),
            subscriptions: catalog.subscriptions().map(save_subscription).collect(),
            producers: self.producers.clone(),
            next_id: self.next_id,
            deleted,
            deleted_topic_names: catalog.past.deleted.iter().map(ToString::to_string).collect(),
            next_serial: catalog.next_serial,
            exchanges: self.exchanges.iter().map(|exchange| exchange.set.clone()).collect(),
            bindings: self.exchanges.iter().flat_map(Exchange::bindings).collect(),
            jobs: self.jobs.iter().map(|job| job.clone().into()).collect(),
            is_stopped: self.is_stopped,
            skew: self.skew.0,
            last_record_at: self.last_record_at.0,
            past_ends: past_ends
                .map(|(name, ends)| PastEnds { topic: name.to_string(), ends: ends.clone() })
                .collect(),
        };
        snapshot.encode_to_vec()
    }

    /// The state that was saved with the tables of `store`. Without a snapshot it is empty.
    pub(super) fn restore(store: Store, snapshot: Option<Bytes>) -> Self {
        let mut state = Self::empty(store);
        let Some(snapshot) = snapshot else { return state };
        let mut snapshot =
            Snapshot::decode(snapshot).expect("the store checked the snapshot's sum and version");

        // What is deleted comes first, so that what has taken its name since then keeps it.
        let deleted = BTreeSet::from_iter(snapshot.deleted);
        snapshot.topics.sort_by_key(|topic| !deleted.contains(&topic.set.id));
        snapshot.groups.sort_by_key(|group| !deleted.contains(&group.set.id));
        snapshot.subscriptions.sort_by_key(|subscription| !deleted.contains(&subscription.subscribed.id));
        for topic in snapshot.topics {
            state.restore_topic(topic);
        }
        for group in snapshot.groups {
            state.restore_group(group);
        }
        for subscription in snapshot.subscriptions {
            state.restore_subscription(subscription);
        }
        for id in deleted {
            let entity = state.catalog.entity(id).expect("the snapshot has what it lists as deleted");
            state.catalog.mark_deleted(entity);
        }
        state.catalog.next_serial = snapshot.next_serial;
        state.catalog.past = PastNames {
            deleted: snapshot.deleted_topic_names.into_iter().map(Arc::from).collect(),
            ends: snapshot.past_ends.into_iter().map(|past| (past.topic.into(), past.ends)).collect(),
        };

        for set in &snapshot.exchanges {
            state.exchanges.add(set);
        }
        for binding in &snapshot.bindings {
            state.exchanges.bind(binding);
        }
        for job in snapshot.jobs {
            state.jobs.set(job.into());
        }
        state.seal = Seal::new(&snapshot.started);
        state.started = snapshot.started;
        state.is_stopped = snapshot.is_stopped;
        state.producers = snapshot.producers;
        state.next_id = snapshot.next_id;
        state.skew = Skew(snapshot.skew);
        state.last_record_at = Time(snapshot.last_record_at);
        state
    }

    fn restore_topic(&mut self, saved: snapshot::Topic) {
        let id = TopicId(saved.set.id);
        self.catalog.set_topic(&TopicSet { queues: 0, ..saved.set });
        for queue in saved.queues {
            self.catalog.add_queue(id, queue);
        }
        let topic = self.catalog.topic_mut(id);
        topic.was_read = saved.was_read;
        topic.withheld = saved.withheld;
        topic.has_forwarded = saved.has_forwarded;
        topic.clock_steps = saved.clock_steps;
    }

    fn restore_group(&mut self, saved: snapshot::Group) {
        self.catalog.set_group(&saved.set);
        let group = self.catalog.group_mut(GroupId(saved.set.id));
        group.mode = saved.mode().into();
        group.lost_topics = saved.lost_topics.into_iter().map(Arc::from).collect();
    }

    fn restore_subscription(&mut self, saved: snapshot::Subscription) {
        let id = SubscriptionId(saved.subscribed.id);
        self.catalog.add_subscription(&saved.subscribed, Time(saved.active_at));

        // Queues and leases are entered as their records would enter them.
        let mut effects = Vec::new();
        let mut change = Change::new(self, LoggedAt::nowhere(), &mut effects);
        if let Some(set) = &saved.queue {
            change.apply_queue_set(set);
        }
        let mut terms = None;
        for snapshot::Lease { queue, offset, terms: new_terms, failures, acked, excused } in saved.leases {
            if let Some(new_terms) = &new_terms {
                terms = Some(Arc::new(LeaseTerms::from(new_terms)));
            }
            let terms = terms.clone().expect("the first lease has terms");
            change.start_lease(
                Item { subscription: id, queue, offset },
                Lease { terms, failures, acked, excused },
            );
        }

        // Format 1 knows only that there was a rewind, so all history until now counts as before it.
        let history_at_rewind =
            if saved.rewound_at > 0 { self.end_of_history() } else { saved.history_at_rewind };
        let subscription = self.catalog.subscription_mut(id);
        subscription.pending =
            PendingCounts { all: saved.pending, failed: saved.pending_failed, parked: saved.pending_parked };
        subscription.passed_runs = saved.passed_runs;
        subscription.history_rows = saved.history_rows;
        subscription.history_at_rewind = history_at_rewind;
        subscription.rewinds = saved.rewinds;
        subscription.positions = saved.positions;
        subscription.caught_up = saved.caught_up;
        subscription.absent_filters = filters_from_record(&saved.absent_filters);
        subscription.past_filters = saved.past_filters;
        if let Some(queue) = &mut subscription.amqp_queue {
            queue.skipped = saved.skipped;
        }
    }
}
