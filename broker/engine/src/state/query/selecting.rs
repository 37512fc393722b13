//! The names of the entries of a list, and whether a selection means them.

use reentry_store::work;

use super::lists::Entry;
use crate::model::{
    Address, Attempt, EntryName, Found, Item, ListEnd, Result, Selection, Time, carried_reason,
    is_counted_as, unless_fatal, without_numbers,
};
use crate::state::whole::State;

/// Comparing this many ids counts as one unit of work.
const IDS_PER_UNIT: usize = 16;

impl State {
    /// The address that names an entry. A retry has that of its last failure.
    fn naming_address(&self, entry: Entry) -> Result<Option<Address>> {
        if entry.has_own_address() {
            return Ok(Some(entry.address));
        }
        let Some((_, latest)) = entry.failure else { return Ok(None) };
        // A job that hurries a retry adds to its history, and must not rename it.
        let number = self.last_failure(entry)?.map_or(latest, |(number, _)| number);
        Ok(Some(Address::in_history(number)))
    }

    pub(super) fn name_of(&self, entry: Entry) -> Result<Option<EntryName>> {
        match self.naming_address(entry)? {
            Some(address) => self.name_at(address),
            None => Ok(None),
        }
    }

    fn name_at(&self, address: Address) -> Result<Option<EntryName>> {
        let slot = self.slot_at(address)?;
        Ok(slot.map(|slot| EntryName::new(address, slot.time)))
    }

    /// The name of `item` among its group's waiting retries or dead letters, if it is there.
    pub(super) fn entry_name_of(&self, item: Item) -> Result<Option<EntryName>> {
        if let Some(pending) = self.tables().pending(item)? {
            let entry = self.pending_entry(item, pending)?;
            return if entry.is_listed() { self.name_of(entry) } else { Ok(None) };
        }
        match self.death_of(item)?.and_then(|death| death.shown_at) {
            Some(letter) => self.name_at(letter.into()),
            None => Ok(None),
        }
    }

    /// Whether the entry was there when its list ended at `end`.
    pub(crate) fn came_before(&self, entry: Entry, end: &ListEnd) -> Result<bool> {
        let is_before = |address: Address| end.is_after(address);
        // If even its latest history entry is that old, its last failure need not be read.
        if !entry.has_own_address()
            && entry.failure.is_some_and(|(_, latest)| is_before(Address::in_history(latest)))
        {
            return Ok(true);
        }
        Ok(self.naming_address(entry)?.is_none_or(is_before))
    }

    /// The message's last failure, and the number of its history entry.
    fn last_failure(&self, entry: Entry) -> Result<Option<(u64, Attempt)>> {
        let Some((item, latest)) = entry.failure else { return Ok(None) };
        self.failures_of(item, latest).next().transpose()
    }

    /// When and why the message last failed. If that is not known, it gives when it was stored.
    pub(super) fn time_and_reason(&self, entry: Entry) -> Result<(Time, String)> {
        if let Some((_, attempt)) = self.last_failure(entry)? {
            return Ok((attempt.time, attempt.reason));
        }
        let stored_at = Time(self.slot_at(entry.address)?.map_or(0, |slot| slot.time));
        let reason = if entry.is_dead() { self.reason_carried_at(entry.address)? } else { None };
        Ok((stored_at, reason.unwrap_or_default()))
    }

    /// The reason for a failure that the message itself has.
    pub(crate) fn reason_carried_at(&self, address: Address) -> Result<Option<String>> {
        let Ok(Found { message, .. }) = unless_fatal(self.load_at(address))? else { return Ok(None) };
        let amqp_properties = message.envelope.as_ref().map(|envelope| &envelope.properties);
        Ok(carried_reason(&message.properties, amqp_properties))
    }

    /// Reads no more than the selection needs.
    pub(crate) fn selects(&self, selection: &Selection, entry: Entry) -> Result<bool> {
        let sent_to = entry.failure.map_or(entry.address, |(item, _)| self.address_of(item));
        let has_topic =
            selection.topic.is_empty() || *selection.topic == *self.topic(sent_to.topic).name_for_senders();
        Ok(entry.is_listed()
            && has_topic
            && self.selects_name(selection, entry)?
            && self.selects_failure(selection, entry)?
            && self.selects_message(selection, sent_to)?)
    }

    fn selects_name(&self, selection: &Selection, entry: Entry) -> Result<bool> {
        let Selection { entries, except, as_of, .. } = selection;
        if let Some(end) = as_of
            && !self.came_before(entry, end)?
        {
            return Ok(false);
        }
        if entries.is_none() && except.is_none() {
            return Ok(true);
        }
        let Some(name) = self.name_of(entry)? else { return Ok(entries.is_none()) };
        Ok(entries.as_ref().is_none_or(|names| names.contains(name))
            && except.as_ref().is_none_or(|names| !names.contains(name)))
    }

    fn selects_failure(&self, selection: &Selection, entry: Entry) -> Result<bool> {
        let Selection { since, until, reason: text, exact_reason, .. } = selection;
        if *since == 0 && *until == 0 && text.is_empty() && exact_reason.is_none() {
            return Ok(true);
        }
        let (Time(time), reason) = self.time_and_reason(entry)?;
        let is_in_time = time >= *since && (*until == 0 || time < *until);
        let has_text = reason.contains(text) || text.contains('#') && without_numbers(&reason).contains(text);
        Ok(is_in_time && has_text && exact_reason.as_ref().is_none_or(|shown| is_counted_as(&reason, shown)))
    }

    fn selects_message(&self, selection: &Selection, address: Address) -> Result<bool> {
        let Selection { tag, key, ids, body, sql, .. } = selection;
        if tag.is_empty() && key.is_empty() && ids.is_empty() && body.is_empty() && sql.is_none() {
            return Ok(true);
        }
        let Ok(mut found) = unless_fatal(self.load_at(address))? else { return Ok(false) };
        if !body.is_empty() {
            found.message.decompress();
            work::count_scan(found.message.body.len());
        }
        work::count(ids.len() / IDS_PER_UNIT);
        let message = &found.message;
        Ok((tag.is_empty() || *tag == message.tag)
            && (key.is_empty() || message.keys.contains(key))
            && (ids.is_empty() || ids.contains(&message.id))
            && sql.as_ref().is_none_or(|filter| filter.matches(message))
            && (body.is_empty() || String::from_utf8_lossy(&message.body).contains(body)))
    }
}
