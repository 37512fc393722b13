//! The state that follows from the log, and the one function that changes it.
//!
//! [`Engine::apply`] runs on each record, when it is decided and again on replay. It reads no
//! record, setting or clock, so the same log always gives the same state. What grows with the
//! number of messages is in the [`ledger`] on disk; the rest is in memory, and in a [`snapshot`].

mod debts;
mod deletion;
pub(crate) mod groups;
mod held;
mod leases;
pub(crate) mod ledger;
mod modes;
pub(crate) mod producers;
pub(crate) mod snapshot;
pub(crate) mod topics;

use reentry_store::{Location, Slot};

use crate::message::{key_hash, stable_hash, tag_hint};
use crate::record::{Event, Stored};
use crate::{Address, Engine, Message, Result, Time};

impl Engine {
    pub(crate) fn apply(&mut self, event: Event, location: Location, time: Time) -> Result<()> {
        match event {
            Event::Stored(stored) => self.apply_stored(&stored, location, time)?,
            Event::Leased(leased) => self.apply_leased(leased, time)?,
            Event::Acked(items) => items.iter().try_for_each(|item| self.apply_acked(item, time))?,
            Event::Failed(failed) => self.apply_failed(&failed, location, time)?,
            Event::Released(released) => self.apply_released(&released, time)?,
            Event::Extended(extended) => self.apply_extended(extended),
            Event::Committed(position) => self.apply_committed(position, time)?,
            Event::Requeued(requeued) => self.apply_requeued(requeued, location, time)?,
            Event::Moved(moved) => self.apply_unheld(moved.from, Some(moved.to), time)?,
            Event::Dropped(address) => self.apply_unheld(address, None, time)?,
            Event::Checked(checked) => self.apply_checked(checked)?,
            Event::Started(started) => {
                self.run = started;
                self.producers.keep_all(time);
                self.inherit_leases(time)?;
            }
            Event::TopicSet(set) => self.apply_topic_set(set),
            Event::GroupSet(set) => self.apply_group_set(set),
            Event::Subscribed(subscribed) => self.apply_subscribed(subscribed),
            Event::Filtered(filtered) => self.subscriptions[filtered.subscription].filters = filtered.filters,
            Event::Reset(position) => self.move_cursor(position, position.offset, time)?,
            Event::Deleted(deleted) => self.apply_deleted(deleted.id, time)?,
            Event::Switched(switched) => self.apply_switched(switched, time)?,
        }
        Ok(())
    }

    fn apply_stored(&mut self, stored: &Stored, record: Location, time: Time) -> Result<()> {
        let slot = Slot { offset: 0, record, time: time.0, hint: tag_hint(&stored.message.tag) };
        for &address in std::iter::once(&stored.address).chain(&stored.copies) {
            self.enqueue(address, slot)?;
        }
        let (flat_id, Message { id, keys, .. }) = (self.flat_id(stored.address), &stored.message);
        let id_hash = stored
            .sequence
            .filter(|_| id.is_empty())
            .map_or_else(|| key_hash(id), |made| stable_hash(&made.id()));
        for hash in keys.iter().filter(|key| *key != id).map(|key| key_hash(key)).chain([id_hash]) {
            self.store.index().add_key(hash, flat_id)?;
        }
        if let Some(sequence) = stored.sequence {
            self.producers.note(sequence, stored.address, time);
        }
        stored.held.map_or(Ok(()), |held| self.hold(stored.address, held))
    }

    /// Gives the message at `from` a further place, without writing its body again.
    fn point(&mut self, from: Address, to: Address, time: Time) -> Result<()> {
        let slot = self.store.index().slot(from.queue_key(), from.offset)?;
        self.enqueue(to, Slot { time: time.0, ..slot.expect("a message that is pointed at has a slot") })
    }
}

/// Things by id. Topics, groups and subscriptions draw their ids from one counter, and an id that
/// the log or a live member holds always names something, so indexing does not fail.
pub(crate) struct ById<T>(std::collections::BTreeMap<u32, T>);

impl<T> Default for ById<T> {
    fn default() -> Self {
        Self(Default::default())
    }
}

impl<T> ById<T> {
    pub fn get(&self, id: u32) -> Option<&T> {
        self.0.get(&id)
    }

    pub fn entry(&mut self, id: u32) -> std::collections::btree_map::Entry<'_, u32, T> {
        self.0.entry(id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        self.0.iter().map(|(&id, value)| (id, value))
    }

    pub fn ids(&self) -> Vec<u32> {
        self.0.keys().copied().collect()
    }
}

impl<T> std::ops::Index<u32> for ById<T> {
    type Output = T;

    fn index(&self, id: u32) -> &T {
        &self.0[&id]
    }
}

impl<T> std::ops::IndexMut<u32> for ById<T> {
    fn index_mut(&mut self, id: u32) -> &mut T {
        self.0.get_mut(&id).expect("the id names something")
    }
}
