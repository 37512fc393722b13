//! Builds a state from a head and the table of pieces.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message as _;
use reentry_store::{Result, Store};

use crate::model::record::TopicSet;
use crate::model::snapshot::{self, Snapshot};
use crate::model::{
    Address, Entity, GroupId, Item, ProducerId, RunTime, Seal, SubscriptionId, Time, TopicId,
};
use crate::state::apply::{Change, LoggedAt};
use crate::state::parts::clock::{LostTime, Skew};
use crate::state::parts::leases::{Lease, LeaseTerms};
use crate::state::parts::producers::{Producer, Run};
use crate::state::parts::reworks::Reworks;
use crate::state::parts::subscription::{PendingCounts, filters_from_record};
use crate::state::parts::tables::TablesMut;
use crate::state::whole::State;

fn decode(bytes: Bytes) -> Snapshot {
    Snapshot::decode(bytes).expect("the store checked the sum and the version")
}

impl State {
    /// The state that was saved with the tables of `store`. Without a head it is empty.
    pub(in crate::state) fn restore(store: Store, head: Option<Bytes>) -> Result<Self> {
        let mut state = Self::empty(store);
        let Some(mut head) = head.map(decode) else { return Ok(state) };
        state.restore_head(&mut head)?;
        for changed in std::mem::take(&mut head.changed) {
            let key = [changed.key_high, changed.key_low];
            TablesMut::new(state.store.index(), state.skew).set_piece(key, &changed.piece)?;
        }

        let mut last_key = [0; 2];
        while let Some((key, piece)) = state.tables().piece_after(last_key)? {
            state.restore_pieces(decode(piece.into()));
            // The table has it as it is, so the marks that restoring it has left are not needed.
            for changed in state.changes_mut() {
                while changed.take_oldest().is_some() {}
            }
            last_key = key;
        }

        // The pieces of format 1 are in the head, and in no table yet.
        state.restore_pieces(head);
        state.upgrade_tables()?;
        state.save_oldest_changes()?;
        Ok(state)
    }

    fn restore_head(&mut self, head: &mut Snapshot) -> Result<()> {
        self.started = head.started.take().unwrap_or_default();
        self.seal = Seal::new(&self.started);
        self.is_stopped = head.is_stopped;
        self.next_id = head.next_id;
        self.catalog.next_serial = head.next_serial;
        self.skew = Skew(head.skew);
        self.lost_time = LostTime { steps: head.clock_steps, pauses: head.pauses };
        self.last_record_at = Time(head.last_record_at);
        self.reworks = Reworks::restore(std::mem::take(&mut head.reworks));
        for job in std::mem::take(&mut head.jobs) {
            self.jobs.set(job.into());
        }
        for &[user, producer, row @ ..] in head.recent_producers.as_chunks::<10>().0 {
            self.producers.recent.insert(ProducerId { user, producer }, Producer::from_row(row));
        }
        self.producers.count = head.producer_count;
        self.producers.anonymous = head.anonymous_producers;
        self.restore_producers_of_format_1(head.producers.take().unwrap_or_default())
    }

    fn restore_pieces(&mut self, saved: Snapshot) {
        let deleted = BTreeSet::from_iter(saved.deleted);
        let mark_if_deleted = |state: &mut Self, entity: Entity| {
            if deleted.contains(&entity.number()) {
                state.catalog.mark_deleted(entity);
            }
        };
        for topic in saved.topics {
            let id = TopicId(topic.set.id);
            self.restore_topic(topic);
            mark_if_deleted(self, Entity::Topic(id));
        }
        for group in saved.groups {
            let id = GroupId(group.set.id);
            self.restore_group(group);
            mark_if_deleted(self, Entity::Group(id));
        }
        for subscription in saved.subscriptions {
            let id = SubscriptionId(subscription.subscribed.id);
            self.restore_subscription(subscription);
            mark_if_deleted(self, Entity::Subscription(id));
        }
        for block in saved.lease_blocks {
            self.restore_leases(SubscriptionId(block.subscription), block.leases);
        }

        for name in saved.deleted_topic_names {
            self.catalog.past.remember(&name.into(), self.last_record_at.0).is_deleted = true;
        }
        for name in saved.past_names {
            let past = self.catalog.past.remember(&name.topic.into(), name.since);
            past.is_deleted = name.is_deleted;
            past.ends = name.ends;
        }
        for (bucket, end) in saved.floors {
            self.catalog.past.raise_floor(bucket as u16, end);
        }
        for set in saved.exchanges {
            self.exchanges.restore_exchange(set);
        }
        for id in saved.retired_queues {
            self.exchanges.restore_retired_queue(SubscriptionId(id));
        }
        for set in &saved.retired_exchanges {
            self.exchanges.restore_retired_exchange(set);
        }
        for binding in &saved.bindings {
            self.exchanges.restore_binding(binding);
        }
    }

    fn restore_topic(&mut self, saved: snapshot::Topic) {
        let id = TopicId(saved.set.id);
        self.catalog.set_topic(&TopicSet { queues: 0, ..saved.set });
        self.catalog.topic_mut(id).queues.reserve_exact(saved.queues.len());
        for queue in saved.queues {
            self.catalog.add_queue(id, queue);
        }
        let topic = self.catalog.topic_mut(id);
        topic.was_read = saved.was_read;
        topic.withheld = saved.withheld;
        topic.has_forwarded = saved.has_forwarded;
        topic.clock_steps = saved.clock_steps.into();
        topic.steps_seen = saved.steps_seen;
        if let Some(parent) = saved.parent {
            topic.parent = (parent != 0).then_some(TopicId(parent));
        }
    }

    fn restore_group(&mut self, saved: snapshot::Group) {
        self.catalog.set_group(&saved.set);
        let group = self.catalog.group_mut(GroupId(saved.set.id));
        group.mode = saved.mode().into();
        group.lost_topics = BTreeSet::from_iter(saved.lost_topics.into_iter().map(Arc::from)).into();
        group.has_forgotten_topics = saved.has_forgotten_topics;
    }

    fn restore_subscription(&mut self, saved: snapshot::Subscription) {
        let id = SubscriptionId(saved.subscribed.id);
        self.catalog.add_subscription(&saved.subscribed, RunTime(saved.active_at));

        if let Some(set) = &saved.queue {
            Change::new(self, LoggedAt::nowhere(), &mut Vec::new()).apply_queue_set(set);
        }
        self.restore_leases(id, saved.leases);

        // Format 1 knows only that there was a rewind, so all history until now counts as before it.
        let history_at_rewind =
            if saved.rewound_at > 0 { self.end_of_history() } else { saved.history_at_rewind };
        let subscription = self.catalog.subscription_mut(id);
        subscription.pending =
            PendingCounts { all: saved.pending, failed: saved.pending_failed, parked: saved.pending_parked };
        subscription.passed_runs = saved.passed_runs;
        subscription.history_rows = saved.history_rows;
        subscription.history_at_rewind = history_at_rewind;
        subscription.tails = saved.tails.into();
        subscription.rewinds = saved.rewinds.into();
        subscription.positions = saved.positions.into();
        subscription.caught_up = saved.caught_up.into();
        subscription.absent_filters = filters_from_record(&saved.absent_filters).into();
        subscription.past_filters = saved.past_filters.into();
        if let Some(queue) = &mut subscription.amqp_queue {
            queue.skipped = saved.skipped;
        }
    }

    /// Enters them as their records would.
    fn restore_leases(&mut self, id: SubscriptionId, leases: Vec<snapshot::Lease>) {
        let mut effects = Vec::new();
        let mut change = Change::new(self, LoggedAt::nowhere(), &mut effects);
        let mut terms = None;
        for lease in leases {
            let snapshot::Lease { queue, offset, terms: new_terms, failures, was_forgiven, acked, excused } =
                lease;
            if let Some(new_terms) = &new_terms {
                terms = Some(Arc::new(LeaseTerms::from_record(new_terms, LostTime::default())));
            }
            let terms = terms.clone().expect("the first lease has terms");
            change.start_lease(
                Item { subscription: id, queue, offset },
                Lease { terms, failures, was_forgiven, acked, excused },
            );
        }
    }

    fn restore_producers_of_format_1(&mut self, producers: snapshot::Producers) -> Result<()> {
        for (producer, saved) in producers.by_id {
            let id = ProducerId { user: 0, producer };
            // One with no run left still refuses the numbers that it has settled.
            let last_settled = saved.settled_below.checked_sub(1).filter(|_| saved.runs.is_empty());
            let settled = last_settled.map(|first| Run { first, address: Address::default(), count: 1 });
            let runs = saved.runs.iter().map(|(&first, run)| Run {
                first,
                address: run.first.into(),
                count: run.count,
            });
            for run in runs.chain(settled) {
                self.producers.add(self.store.index(), id, run, saved.settled_below, saved.last_heard)?;
            }
        }
        Ok(())
    }
}
