//! What each record needs of the disk.

use prost::Message as _;
use reentry_store::{MAX_UNWRITTEN, work};

use super::footprint::Footprint;
use super::tiers::{LEAST_WINDOW, Tier};
use crate::leader::whole::Leader;
use crate::model::record::{self, Action, Event, Forwarded, TopicSet};
use crate::model::{Item, Result, Role, SubscriptionId, Time, TopicId, require};
use crate::state::State;

/// What is added to the state is in the log, the checkpoint and the snapshot, and in the drafts of two of them.
const COPIES_OF_STATE: usize = 5;
const SIZE_OF_CURSOR: usize = 4;
const SHORT_SELECTION: usize = 1 << 10;
/// Filters of this size never keep a group from draining a full disk.
const SHORT_FILTERS: usize = 1 << 10;

enum Need {
    /// It frees space, or it leaves nothing behind that the sweep cannot remove.
    Nothing,
    /// Its operation has asked for the room, because it logs several records that belong together.
    AskedBefore,
    /// It is refused unless the tier has room. If it names a topic, the space counts as that topic's.
    Room(Tier, Option<TopicId>),
    /// The same for a record that may add very much: about so many bytes, to no topic in particular.
    Much(Tier, usize),
    /// The same for a message that goes to many queues. Each may hold little, but they get no more
    /// room together than one topic that holds much.
    Spreading(usize),
    /// A long list of filters, of so many bytes. Its sender is not held back as that of a message is.
    LongFilters(usize),
    /// A message stays owed, and takes more space than before. That was reserved with its delivery.
    Setback(SubscriptionId),
    /// A consumer that has no leases has finished some messages.
    Success(SubscriptionId),
}

/// Whether a topic has groups, and they have all caught up. What waits for room may always move on to
/// such a topic, or a backlog that alone fills the disk would never reach the consumers that can free it.
fn is_drained(topic: TopicId, state: &State) -> bool {
    let subscriptions = &state.topic(topic).subscriptions;
    work::count(subscriptions.len());
    !subscriptions.is_empty() && subscriptions.iter().all(|&id| state.count_ready(id) < LEAST_WINDOW)
}

impl Need {
    /// This `match` has no catch-all, so each new record has to be given its place.
    #[inline]
    fn of(event: &Event, state: &State) -> Self {
        match event {
            Event::Stored(_) | Event::Leased(_) | Event::Relocated(_) | Event::Locked(_) => Self::AskedBefore,

            Event::Failed(failed) => Self::Setback(Item::from(failed.item).subscription),
            Event::Released(released) => Self::Setback(released.items.start().subscription),
            Event::Forwarded(forwarded) => Self::of_forwarding(forwarded, state),
            Event::Committed(position) => Self::Success(Item::from(*position).subscription),

            Event::Moved(moved) if TopicId(moved.from.topic) == TopicId::HALF => {
                Self::Room(Tier::Returns, None)
            }
            Event::Moved(moved) if is_drained(TopicId(moved.to.topic), state) => {
                Self::Room(Tier::Consuming, None)
            }
            Event::Moved(_) | Event::ExchangeSet(_) | Event::Bound(_) => Self::Room(Tier::Growth, None),
            Event::TopicSet(set) => Self::of_topic(set, state),
            Event::Job(job) => Self::of_job(job, state),
            Event::Filtered(filtered) => match filtered.encoded_len() {
                ..=SHORT_FILTERS => Self::Nothing,
                bytes => Self::LongFilters(bytes),
            },
            Event::Requeued(_) => Self::Room(Tier::Returns, None),
            Event::Worked(worked) => match worked.action() {
                Action::Redrive | Action::Move | Action::RetryNow | Action::Commit => {
                    Self::Room(Tier::Returns, None)
                }
                Action::Purge | Action::CancelRetry | Action::CancelTimer | Action::Rollback => Self::Nothing,
            },
            // A new group may be what drains a topic.
            Event::GroupSet(set) if state.catalog().entity(set.id).is_some() => Self::Nothing,
            Event::GroupSet(_) | Event::Subscribed(_) => Self::Room(Tier::Last, None),

            Event::Acked(_)
            | Event::Expired(_)
            | Event::HistoryTrimmed(_)
            | Event::Dropped(_)
            | Event::OutcomesForgotten(_)
            | Event::DeadlinesPassed(_)
            | Event::Deleted(_)
            | Event::DeletionBegun(_)
            | Event::Reworked(_)
            | Event::Resets(_)
            | Event::ProducersForgotten(_)
            | Event::NameForgotten(_)
            | Event::LostTopicsForgotten(_)
            | Event::TailsRead(_)
            | Event::Purged(_)
            | Event::Reset(_)
            | Event::ExchangeDeleted(_)
            | Event::Unbound(_)
            | Event::BindingsCleared(_)
            | Event::QueueSet(_)
            | Event::Extended(_)
            | Event::Checked(_)
            | Event::Parked(_)
            | Event::Switched(_)
            | Event::HandoversEnded(_)
            | Event::ClockMoved(_)
            | Event::Started(_)
            | Event::Stopped(_) => Self::Nothing,
        }
    }

    fn of_forwarding(forwarded: &Forwarded, state: &State) -> Self {
        let item = Item::from(forwarded.item);
        let is_leased = state.lease(item).is_some();
        if is_leased && forwarded.to.len() == 1 {
            return Self::Setback(item.subscription);
        }
        let bytes = Footprint::of_addresses(forwarded.to.len() - 1);
        if !is_leased && forwarded.to.iter().all(|to| is_drained(TopicId(to.topic), state)) {
            return Self::Much(Tier::Consuming, bytes);
        }
        if bytes > 0 {
            return Self::Spreading(bytes);
        }
        Self::Room(Tier::Growth, Some(state.address_of(item).topic))
    }

    /// A job may be what frees space, so only one with a long selection can be refused. The store learns
    /// the size of a selection only at the next checkpoint, so those of all running jobs are counted.
    fn of_job(job: &record::Job, state: &State) -> Self {
        let size = job.selection.encoded_len();
        if size <= SHORT_SELECTION {
            return Self::Nothing;
        }
        Self::Much(Tier::Returns, COPIES_OF_STATE * (size + state.size_of_selections()))
    }

    /// A limit for a topic frees space. The broker's own topics are few, and failures need them.
    fn of_topic(set: &TopicSet, state: &State) -> Self {
        let is_made_for_users = matches!(Role::of(&set.name), Role::Plain | Role::Lite | Role::Internal)
            && TopicId(set.id) != TopicId::HISTORY;
        let topic = state.catalog().topic(TopicId(set.id));
        let added = set.queues.saturating_sub(topic.map_or(0, |topic| topic.queue_count())) as usize;
        if !is_made_for_users || added == 0 {
            return Self::Nothing;
        }
        let cursors = added * topic.map_or(0, |topic| topic.subscriptions.len());
        Self::Much(Tier::Growth, COPIES_OF_STATE * SIZE_OF_CURSOR * cursors)
    }
}

impl Leader {
    /// Refuses a record for which there is no room. Every record passes here before it is logged.
    #[inline]
    pub(in crate::leader) fn admit_record(&mut self, event: &Event, now: Time) -> Result<()> {
        match Need::of(event, &self.state) {
            Need::Nothing | Need::AskedBefore => {}
            Need::Room(tier, topic) => self.require_room(tier, topic, 0)?,
            Need::Much(tier, bytes) => self.require_room(tier, None, bytes)?,
            Need::Spreading(bytes) if self.room_of_any_topic(Tier::Growth) > bytes as u64 => {}
            Need::Spreading(_) => return Err(self.full_disk_error(None)),
            Need::LongFilters(bytes) => {
                self.require_room(Tier::Consuming, None, bytes)?;
                require!(
                    self.state.store().unwritten_bytes() <= 2 * MAX_UNWRITTEN,
                    TooMany,
                    "filters change faster than the disk can store them; try again"
                );
            }
            Need::Setback(id) => self.note_setback(id, now),
            Need::Success(id) => self.note_success(id),
        }
        self.sweeper.space.records += 1;
        Ok(())
    }

    /// Refuses unless the state has room for a subscription's filters, which are to grow to so many bytes.
    pub(in crate::leader) fn require_room_for_filters(&mut self, bytes: usize) -> Result<()> {
        if bytes <= SHORT_FILTERS {
            return Ok(());
        }
        self.require_room(Tier::Growth, None, COPIES_OF_STATE * bytes)
    }
}
