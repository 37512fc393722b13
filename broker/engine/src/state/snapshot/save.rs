//! Encodes the head and the pieces. Equal states give equal bytes.

use prost::Message as _;
use reentry_store::work;

use crate::model::record::{self, Subscribed};
use crate::model::snapshot::{self, LeaseBlock, PastName, Snapshot};
use crate::model::{Item, Role};
use crate::state::parts::changed::Piece;
use crate::state::parts::clock::LostTime;
use crate::state::parts::group::Group;
use crate::state::parts::subscription::{Subscription, filters_for_record};
use crate::state::parts::topic::Topic;
use crate::state::whole::State;

/// The work of encoding a piece, beside that of its bytes.
const WORK_OF_PIECE: usize = 4;

fn save_topic(topic: &Topic) -> snapshot::Topic {
    snapshot::Topic {
        set: topic.settings(),
        queues: topic.queues.clone(),
        was_read: topic.was_read,
        withheld: topic.withheld,
        has_forwarded: topic.has_forwarded,
        clock_steps: topic.clock_steps.clone(),
        steps_seen: topic.steps_seen,
        parent: (topic.role == Role::Lite).then(|| topic.parent.map_or(0, |parent| parent.0)),
    }
}

fn save_group(group: &Group) -> snapshot::Group {
    snapshot::Group {
        set: group.record(),
        mode: record::Mode::from(group.mode).into(),
        lost_topics: group.lost_topics.iter().map(ToString::to_string).collect(),
        has_forgotten_topics: group.has_forgotten_topics,
    }
}

fn save_leases(subscription: &Subscription, first: Item) -> Vec<snapshot::Lease> {
    let mut saved = Vec::new();
    let mut last_terms = None;
    for (item, lease) in subscription.leases.in_block(first) {
        let has_new_terms = last_terms != Some(&lease.terms);
        last_terms = Some(&lease.terms);
        saved.push(snapshot::Lease {
            queue: item.queue,
            offset: item.offset,
            terms: has_new_terms.then(|| lease.terms.to_record(LostTime::default())),
            failures: lease.failures,
            was_forgiven: lease.was_forgiven,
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
        leases: Vec::new(),
        rewound_at: 0,
        history_at_rewind: subscription.history_at_rewind,
        tails: subscription.tails.clone(),
        rewinds: subscription.rewinds.clone(),
        positions: subscription.positions.clone(),
        caught_up: subscription.caught_up.clone(),
        passed_runs: subscription.passed_runs,
        absent_filters: filters_for_record(&subscription.absent_filters),
        past_filters: subscription.past_filters.clone(),
        history_rows: subscription.history_rows,
        active_at: subscription.active_at.0,
        queue: subscription.amqp_queue.as_ref().map(|queue| queue.set.record()),
        skipped: subscription.skipped(),
    }
}

impl State {
    /// All that is in no piece. Each checkpoint encodes it, so it must stay small.
    pub(in crate::state) fn save_head(&self) -> Snapshot {
        let mut recent_producers = Vec::new();
        for (id, producer) in &self.producers.recent {
            recent_producers.extend([id.user, id.producer]);
            recent_producers.extend(producer.to_row());
        }
        Snapshot {
            started: Some(self.started.clone()),
            next_id: self.next_id,
            next_serial: self.catalog.next_serial,
            jobs: self.jobs.iter().map(|job| job.clone().into()).collect(),
            reworks: self.reworks.all().collect(),
            is_stopped: self.is_stopped,
            skew: self.skew.0,
            clock_steps: self.lost_time.steps,
            pauses: self.lost_time.pauses,
            last_record_at: self.last_record_at.0,
            recent_producers,
            producer_count: self.producers.count,
            anonymous_producers: self.producers.anonymous,
            ..Snapshot::default()
        }
    }

    /// The bytes are empty if the state has no such piece.
    pub(in crate::state) fn encode_piece(&self, piece: &Piece) -> Vec<u8> {
        let bytes = self.save_piece(piece).map_or_else(Vec::new, |saved| saved.encode_to_vec());
        work::count(WORK_OF_PIECE);
        work::count_bytes(bytes.len());
        bytes
    }

    fn save_piece(&self, piece: &Piece) -> Option<Snapshot> {
        let mut saved = Snapshot::default();
        match piece {
            Piece::Topic(id) => {
                let topic = self.catalog.topic(*id)?;
                saved.topics = vec![save_topic(topic)];
                saved.deleted.extend(topic.is_deleted.then_some(id.0));
            }
            Piece::Group(id) => {
                let group = self.catalog.group(*id)?;
                saved.groups = vec![save_group(group)];
                saved.deleted.extend(group.is_deleted.then_some(id.0));
            }
            Piece::Subscription(id) => {
                let subscription = self.catalog.subscription(*id)?;
                saved.subscriptions = vec![save_subscription(subscription)];
                saved.deleted.extend(subscription.is_deleted.then_some(id.0));
            }
            Piece::Leases(first) => {
                let leases = save_leases(self.catalog.subscription(first.subscription)?, *first);
                if !leases.is_empty() {
                    saved.lease_blocks = vec![LeaseBlock { subscription: first.subscription.0, leases }];
                }
            }
            Piece::PastName(name) => {
                let past = self.catalog.past.get(name)?;
                saved.past_names = vec![PastName {
                    topic: name.to_string(),
                    ends: past.ends.clone(),
                    is_deleted: past.is_deleted,
                    since: past.since,
                }];
            }
            Piece::Floor(bucket) => {
                saved.floors.insert((*bucket).into(), *self.catalog.past.floors().get(bucket)?);
            }
            Piece::Exchange(name) => saved.exchanges = vec![self.exchanges.get(name)?.set.clone()],
            Piece::RetiredQueue(id) => {
                saved.retired_queues.extend(self.exchanges.is_retired_queue(*id).then_some(id.0));
            }
            Piece::RetiredExchange(name, number) => {
                saved.retired_exchanges = vec![self.exchanges.retired_exchange(name, *number)?];
            }
            Piece::Binding(binding) => {
                saved.bindings.extend(self.exchanges.has_saved_binding(binding).then(|| (**binding).clone()));
            }
        }
        Some(saved)
    }

    /// Every piece that the state has, for the check and the digest.
    pub(in crate::state) fn pieces(&self) -> impl Iterator<Item = Piece> {
        let catalog = &self.catalog;
        let lease_blocks = catalog.subscriptions().flat_map(|subscription| {
            let mut blocks =
                Vec::from_iter(subscription.leases.iter().map(|(item, _)| Piece::lease_of(item)));
            blocks.dedup_by_key(|block| block.key());
            blocks
        });
        (catalog.topics().map(|topic| Piece::Topic(topic.id)))
            .chain(catalog.groups().map(|group| Piece::Group(group.id)))
            .chain(catalog.subscriptions().map(|subscription| Piece::Subscription(subscription.id)))
            .chain(lease_blocks)
            .chain(catalog.past.after("").map(|(name, _)| Piece::PastName(name.clone())))
            .chain(catalog.past.floors().keys().map(|&bucket| Piece::Floor(bucket)))
            .chain(self.exchanges.pieces())
    }
}
