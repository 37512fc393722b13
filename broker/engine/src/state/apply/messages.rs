//! Gives messages their addresses in queues, and takes those away again.

use reentry_store::{Result, Slot, work};

use super::change::Change;
use crate::model::record::{HistoryTrimmed, Offsets, Relocated, Stored};
use crate::model::{Address, Item, SubscriptionId, tag_hint};
use crate::state::effect::Effect;
use crate::state::parts::rows::HistoryRow;
use crate::state::query::bare::SHORTEST_BARE_SPAN;
use crate::state::query::unopened::flags_of;

impl Change<'_> {
    pub(super) fn apply_stored(&mut self, stored: &Stored) -> Result<()> {
        let address = Address::from(stored.address);
        let message = &stored.message;
        let slot = self.record.slot(address.offset, tag_hint(&message.tag), message.body.len());
        self.enqueue(address, Slot { flags: flags_of(stored), ..slot })?;
        for &copy in &stored.copies {
            self.add_address(address, copy.into())?;
        }
        self.file_under_keys(stored)?;
        if let Some(sequence) = stored.sequence {
            self.remember_send(sequence, address)?;
        }
        if let Some(lifetime) = stored.lifetime {
            self.begin_lifetime(address, lifetime)?;
            for &copy in &stored.copies {
                self.begin_lifetime(copy.into(), lifetime)?;
            }
        }
        if let Some(withheld) = &stored.withheld {
            self.withhold(address, withheld)?;
        }
        Ok(())
    }

    fn file_under_keys(&mut self, stored: &Stored) -> Result<()> {
        let (index, location) = (self.state.store.index(), self.record.location);
        for hash in stored.hashes_of_keys() {
            index.add_key(hash, location)?;
        }
        match stored.numbered_id() {
            Some(id) => index.add_numbered_key(id.hash_of_block(), id.number_in_block().into(), location),
            None => index.add_key(stored.hash_of_id(), location),
        }
    }

    /// Gives the record that is being applied its first address.
    fn enqueue(&mut self, address: Address, slot: Slot) -> Result<()> {
        self.state.store.index().add_slot(address.queue_key(), slot)?;
        self.count_arrival(address, slot.size)
    }

    /// Gives the record at `from` a further address, without writing it again.
    pub(super) fn add_address(&mut self, from: Address, to: Address) -> Result<()> {
        let slot = self.state.store.index().share_slot(from.key(), to.key(), self.record.time.0)?;
        self.count_arrival(to, slot.expect("a message that is pointed at has a slot").size)
    }

    pub(super) fn count_arrival(&mut self, address: Address, size: u32) -> Result<()> {
        let steps = self.state.lost_time.steps;
        let mut topic = self.topic_mut(address.topic);
        if topic.steps_seen != steps {
            self.remember_step(address.topic)?;
            topic = self.topic_mut(address.topic);
        }
        let queue = &mut topic.queues[address.queue as usize];
        queue.end = address.offset + 1;
        queue.count += 1;
        queue.bytes += u64::from(size);
        self.emit(Effect::Arrived(address));
        Ok(())
    }

    /// Takes an address away from its record. The caller has removed the rows that name it.
    pub(super) fn dequeue(&mut self, address: Address) -> Result<()> {
        if let Some(slot) = self.state.store.index().remove_slot(address.queue_key(), address.offset)? {
            self.count_departure(address, slot.size);
        }
        Ok(())
    }

    pub(super) fn count_departure(&mut self, address: Address, size: u32) {
        let queue = &mut self.topic_mut(address.topic).queues[address.queue as usize];
        queue.count -= 1;
        queue.bytes -= u64::from(size);
    }

    /// Files the record that is being applied in the history of an item, and gives the entry's number.
    pub(super) fn add_to_history_of(&mut self, item: Item) -> Result<u64> {
        self.add_to_history(self.state.address_of(item), Some(item.subscription))
    }

    /// The record gets one entry for each message that it is about, so it lasts as long as they do.
    pub(super) fn add_to_history(
        &mut self,
        address: Address,
        subscription: Option<SubscriptionId>,
    ) -> Result<u64> {
        let entry = Address::in_history(self.state.end_of_history());
        match self.first_history_entry {
            Some(first) => self.add_address(first, entry)?,
            None => {
                self.enqueue(entry, self.record.slot(entry.offset, 0, 0))?;
                self.first_history_entry = Some(entry);
            }
        }
        self.tables_mut().set_history(HistoryRow { address, subscription, number: entry.offset }, true)?;
        if let Some(id) = subscription {
            self.subscription_mut(id).history_rows += 1;
        }
        Ok(entry.offset)
    }

    /// Notes that a group has consumed `item`. A dead letter stays until some group has, because a
    /// cursor also passes what was filtered out, skipped or failed.
    pub(super) fn note_consumed(&mut self, item: Item) -> Result<()> {
        let address = self.state.address_of(item);
        if self.state.topic(address.topic).role.awaits_handling() && self.state.slot_at(address)?.is_some() {
            self.tables_mut().set_handled(address, true)?;
        }
        Ok(())
    }

    pub(super) fn apply_expired(&mut self, expired: &Offsets) -> Result<()> {
        for span in expired.spans() {
            let first = Address { topic: expired.topic(), queue: expired.queue, offset: span.start };
            if span.end - span.start >= SHORTEST_BARE_SPAN && self.state.are_bare(first, span.end)? {
                self.remove_bare_messages(first, span.end)?;
                continue;
            }
            for offset in span {
                self.remove_message(first.at(offset))?;
            }
        }
        Ok(())
    }

    fn remove_bare_messages(&mut self, first: Address, end: u64) -> Result<()> {
        let (mut count, mut bytes) = (0, 0);
        self.state.store.index().remove_slots(first.queue_key(), first.offset..end, |slot| {
            count += 1;
            bytes += u64::from(slot.size);
        })?;
        let queue = &mut self.topic_mut(first.topic).queues[first.queue as usize];
        queue.count -= count;
        queue.bytes -= bytes;
        self.drop_topic_if_unused(first.topic);
        Ok(())
    }

    /// Takes a message out of a topic, with its history and whatever a group still owed of it.
    pub(super) fn remove_message(&mut self, address: Address) -> Result<()> {
        if self.state.slot_at(address)?.is_none() {
            return Ok(());
        }
        work::count(self.state.topic(address.topic).subscriptions.len());
        // A loop over numbers spares a copy of the list for each message.
        for nth in 0..self.state.topic(address.topic).subscriptions.len() {
            let subscription = self.state.subscription(self.state.topic(address.topic).subscriptions[nth]);
            let may_owe_it = subscription.pending.all > 0
                || !subscription.leases.is_empty()
                || subscription.amqp_queue.is_some();
            if may_owe_it {
                self.finish(address.owed_to(subscription.id))?;
            }
        }
        if self.remove_history(address)? {
            // A dead letter that was made of it stays, as a plain message.
            while let Some(letter) = self.tables().first_derived(address)? {
                self.tables_mut().set_cause(letter, None)?;
            }
        }
        self.tables_mut().set_cause(address, None)?;
        self.tables_mut().set_handled(address, false)?;
        self.end_lifetime(address)?;
        self.dequeue(address)?;
        self.forget_emptied_runs(address)?;
        self.drop_topic_if_unused(address.topic);
        Ok(())
    }

    /// Gives whether the message had any history.
    fn remove_history(&mut self, address: Address) -> Result<bool> {
        let mut had_history = false;
        while let Some(row) = self.tables().history_from(address, None)? {
            had_history = true;
            self.remove_history_row(row)?;
        }
        Ok(had_history)
    }

    pub(super) fn apply_history_trimmed(&mut self, trimmed: &HistoryTrimmed) -> Result<()> {
        for _ in 0..trimmed.most {
            let Some(row) = self.tables().first_history_of_groups(trimmed.address.into())? else { break };
            self.remove_history_row(row)?;
        }
        Ok(())
    }

    fn remove_history_row(&mut self, row: HistoryRow) -> Result<()> {
        self.tables_mut().set_history(row, false)?;
        self.dequeue(Address::in_history(row.number))?;
        if let Some(id) = row.subscription {
            // A deleted subscription loses its rows in steps, and a retry must not outlast its message.
            let item = row.address.owed_to(id);
            if self.state.is_being_cleared(id)
                && let Some(pending) = self.tables().pending(item)?
            {
                self.drop_pending(item, pending)?;
            }
            self.subscription_mut(id).history_rows -= 1;
            self.drop_subscription_if_unused(id);
        }
        Ok(())
    }

    pub(super) fn apply_relocated(&mut self, relocated: &Relocated) -> Result<()> {
        let copy = self.record;
        let mut keys = Vec::new();
        for address in relocated.addresses.iter().map(|&address| Address::from(address)) {
            if let Some(original) = self.state.own_slot_at(address)? {
                let queue = &mut self.topic_mut(address.topic).queues[address.queue as usize];
                queue.bytes = queue.bytes + u64::from(copy.size) - u64::from(original.size);
            }
            keys.push(address.key());
        }
        let index = self.state.store.index();
        index.move_slots(&keys, copy.location, copy.size)?;
        for &hash in &relocated.keys {
            index.add_key(hash, copy.location)?;
        }
        Ok(())
    }
}
