//! The two ways in which a record reaches the state, and the one function that both lead to.

use bytes::Bytes;
use reentry_store::{Location, Result};

use super::change::{Change, LoggedAt};
use crate::model::record::{Event, Started};
use crate::model::{GroupId, Seal, SubscriptionId, Time};
use crate::state::effect::Effect;
use crate::state::whole::State;

impl State {
    /// Applies a record that a leader has logged at `location`. This is how a replay and a replica
    /// feed a state. It adds nothing to the state's own log.
    pub fn apply(&mut self, location: Location, record: Bytes) -> Result<()> {
        let (logged_at, event) = self.decode(location, record)?;
        Change::new(self, logged_at, &mut Vec::new()).apply(&event)
    }

    /// Adds a record to the log and applies it, for the leader. Its effects are added to `effects`.
    pub(crate) fn append_and_apply(
        &mut self,
        now: Time,
        event: &Event,
        effects: &mut Vec<Effect>,
    ) -> Result<()> {
        let record = event.measure(now);
        self.store.note_time(now.0);
        let location = self.store.append(record.size, |buffer| record.write(buffer));
        Change::new(self, LoggedAt::new(location, record.size, now), effects).apply(event)
    }

    pub(in crate::state) fn decode(&self, location: Location, record: Bytes) -> Result<(LoggedAt, Event)> {
        let size = record.len();
        match Event::from_record(record) {
            Some((time, event)) => Ok((LoggedAt::new(location, size, time), event)),
            None => {
                Err(self.store.damage(location, "the record is of a kind that this release does not know"))
            }
        }
    }
}

impl Change<'_> {
    /// It cannot refuse, because the leader has decided already. It fails only if the disk does.
    pub(in crate::state) fn apply(mut self, event: &Event) -> Result<()> {
        self.state.last_record_at = self.now();
        self.state.is_stopped = matches!(event, Event::Stopped(_));
        match event {
            Event::Started(started) => self.apply_started(started)?,
            Event::Stopped(_) => {}
            Event::ClockMoved(moved) => self.apply_clock_moved(moved),

            Event::TopicSet(set) => self.apply_topic_set(set),
            Event::GroupSet(set) => self.apply_group_set(set),
            Event::Subscribed(subscribed) => self.apply_subscribed(subscribed)?,
            Event::Filtered(filtered) => self.apply_filtered(filtered)?,
            Event::Switched(switched) => self.apply_switched(switched)?,
            Event::Deleted(deleted) => self.apply_deleted(deleted)?,
            Event::NameForgotten(name) => self.state.catalog.past.forget(name),
            Event::LostTopicsForgotten(id) => self.state.catalog.forget_lost_topics(GroupId(*id)),
            Event::ProducersForgotten(forgotten) => self.apply_producers_forgotten(forgotten)?,
            Event::DeletionBegun(deleted) => self.apply_deletion_begun(deleted),
            Event::Reworked(owner) => self.apply_reworked(*owner)?,

            Event::Stored(stored) => self.apply_stored(stored)?,
            Event::Expired(addresses) => self.apply_expired(addresses)?,
            Event::HistoryTrimmed(trimmed) => self.apply_history_trimmed(trimmed)?,
            Event::Relocated(relocated) => self.apply_relocated(relocated)?,

            Event::Moved(moved) => self.stop_withholding(moved.from.into(), Some(moved.to.into()))?,
            Event::Dropped(address) => self.stop_withholding((*address).into(), None)?,
            Event::Checked(checked) => self.apply_checked(checked)?,
            Event::OutcomesForgotten(forgotten) => self.apply_outcomes_forgotten(forgotten)?,

            Event::Leased(leased) => self.apply_leased(leased)?,
            Event::Acked(items) => self.apply_acked(items)?,
            Event::Failed(failed) => self.apply_failed(failed)?,
            Event::Released(released) => self.apply_released(released)?,
            Event::Extended(extended) => self.apply_extended(extended),
            Event::TailsRead(read) => self.apply_tails_read(read)?,
            Event::Parked(parked) => self.apply_parked(parked)?,

            Event::Committed(position) => self.apply_committed((*position).into())?,
            Event::Locked(locked) => self.apply_locked(locked)?,
            Event::HandoversEnded(id) => self.apply_handovers_ended(SubscriptionId(*id)),
            Event::Requeued(requeued) => self.apply_requeued(requeued)?,
            Event::Reset(position) => self.apply_reset((*position).into())?,
            Event::Resets(positions) => {
                for &position in &positions.items {
                    self.apply_reset(position.into())?;
                }
            }

            Event::Job(job) => self.apply_job(job),
            Event::Worked(worked) => self.apply_worked(worked)?,

            Event::ExchangeSet(set) => self.change_exchanges(|exchanges| exchanges.add(set)),
            Event::ExchangeDeleted(name) => self.change_exchanges(|exchanges| exchanges.delete(name)),
            Event::Bound(binding) => self.apply_bound(binding),
            Event::Unbound(binding) => self.change_exchanges(|exchanges| exchanges.unbind(binding)),
            Event::BindingsCleared(most) => self.state.exchanges.clear_some(*most),
            Event::QueueSet(set) => self.apply_queue_set(set),
            Event::Purged(id) => self.apply_purged(SubscriptionId(*id))?,
            Event::Forwarded(forwarded) => self.apply_forwarded(forwarded)?,
            Event::DeadlinesPassed(items) => self.apply_deadlines_passed(items)?,
        }
        self.state.save_oldest_changes()
    }

    fn apply_started(&mut self, started: &Started) -> Result<()> {
        self.state.started = started.clone();
        self.state.seal = Seal::new(started);
        self.inherit_leases()
    }
}
