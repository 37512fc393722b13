//! Finds messages by id or key.

use std::collections::BTreeSet;

use reentry_store::{KeyCursor, Location};

use crate::model::names::SCHEDULE_TOPIC;
use crate::model::record::Event;
use crate::model::{Address, Found, NumberedId, Result, Role, SubscriptionId, key_hash, unless_fatal};
use crate::state::whole::State;

/// A search for the messages that have an id or key, roughly newest first.
#[derive(Debug)]
pub struct Search {
    key: String,
    /// The key as an id, for as long as the search is under the hash of its block. The key's own comes after.
    in_block: Option<NumberedId>,
    /// The records that have been found through the block. Two rows may lead to the same.
    found_in_block: BTreeSet<Location>,
    /// Where to go on in the key index, unless its end has been reached.
    cursor: Option<KeyCursor>,
    /// The records that are filed under the hash, and are yet to be looked at.
    candidates: std::vec::IntoIter<Location>,
    /// The addresses of the record that is being looked at.
    addresses: Vec<Address>,
}

impl Search {
    /// A search for `key`, in every topic.
    pub fn new(key: &str) -> Self {
        Self {
            key: key.into(),
            in_block: NumberedId::parse(key),
            found_in_block: BTreeSet::new(),
            cursor: Some(KeyCursor::default()),
            candidates: Vec::new().into_iter(),
            addresses: Vec::new(),
        }
    }

    /// Whether there is nothing more to look at.
    pub fn is_over(&self) -> bool {
        self.is_through_with_hash() && self.in_block.is_none() && self.addresses.is_empty()
    }

    fn is_through_with_hash(&self) -> bool {
        self.cursor.is_none() && self.candidates.len() == 0
    }
}

impl State {
    /// Does a bounded step of a search. It finds a message in the topic that it was sent to, or
    /// where it is withheld.
    pub fn search(&self, search: &mut Search) -> Result<Option<Found>> {
        let is_copy = |found: &Found| {
            Role::of(&found.topic) == Role::Lite
                || found.origin.as_ref().is_some_and(|origin| origin.address.is_some())
        };
        Ok(self.search_everywhere(search)?.filter(|found| !is_copy(found)))
    }

    /// The same within one topic, which may be one of dead letters.
    pub fn search_in(&self, topic: &str, search: &mut Search) -> Result<Option<Found>> {
        let Some(found) = self.search_everywhere(search)? else { return Ok(None) };
        if topic == SCHEDULE_TOPIC {
            search.addresses.extend(self.waiting_retries_of(found.address)?);
        }
        let is_in_topic = *found.topic == *topic && !self.topic(found.address.topic).is_deleted;
        Ok(is_in_topic.then_some(found))
    }

    /// Their addresses in the schedule topic.
    fn waiting_retries_of(&self, address: Address) -> Result<Vec<Address>> {
        let mut addresses = Vec::new();
        let mut next = self.tables().first_history_of_groups(address)?;
        while let Some(id) = next.and_then(|row| row.subscription) {
            addresses.extend(self.tables().pending(address.owed_to(id))?.and_then(|it| it.waiting_at()));
            next = self.tables().history_from(address, Some(SubscriptionId(id.0 + 1)))?;
        }
        Ok(addresses)
    }

    pub(crate) fn search_everywhere(&self, search: &mut Search) -> Result<Option<Found>> {
        if search.addresses.is_empty()
            && let Some(record) = self.next_candidate(search)?
        {
            search.addresses = self.addresses_of_record(record)?;
        }
        let Some(address) = search.addresses.pop() else { return Ok(None) };
        let Ok(found) = unless_fatal(self.load_at(address))? else { return Ok(None) };
        let has_key = found.message.id == search.key || found.message.keys.contains(&search.key);
        // A dead letter outlasts its topic, and so must the way to its history.
        let is_there = !self.topic(address.topic).is_deleted || self.has_dead_letter(address)?;
        Ok((has_key && is_there).then_some(found))
    }

    fn has_dead_letter(&self, address: Address) -> Result<bool> {
        let mut next = self.tables().first_history_of_groups(address)?;
        while let Some(id) = next.and_then(|row| row.subscription) {
            if self.entry_name_of(address.owed_to(id))?.is_some() {
                return Ok(true);
            }
            next = self.tables().history_from(address, Some(SubscriptionId(id.0 + 1)))?;
        }
        Ok(false)
    }

    fn next_candidate(&self, search: &mut Search) -> Result<Option<Location>> {
        if search.is_through_with_hash() && search.in_block.take().is_some() {
            search.cursor = Some(KeyCursor::default());
        }
        if search.candidates.len() == 0
            && let Some(from) = search.cursor
        {
            let hash = search.in_block.map_or_else(|| key_hash(&search.key), NumberedId::hash_of_block);
            let (candidates, next) = self.index().find_key(hash, from)?;
            search.candidates = candidates.into_iter();
            search.cursor = next;
        }
        let Some(filed) = search.candidates.next() else { return Ok(None) };
        let Some(id) = search.in_block else { return Ok(Some(filed)) };
        Ok(self.record_with_id(id, filed).filter(|&record| search.found_in_block.insert(record)))
    }

    /// The record that would have `id`, if the ids had been counted up from that of the record `filed`.
    fn record_with_id(&self, id: NumberedId, filed: Location) -> Option<Location> {
        let Event::Stored(stored) = self.read_original(filed).ok()?.event else { return None };
        match id.number_in_block().checked_sub(stored.numbered_id()?.number_in_block())? {
            0 => Some(filed),
            steps => self.store.later_in_pack(filed, steps.into()),
        }
    }

    fn addresses_of_record(&self, record: Location) -> Result<Vec<Address>> {
        let listed = self.index().listed_slots(record)?;
        // A record that was never shared or relocated has only the address that it names itself.
        if listed.is_empty()
            && let Ok(original) = self.read_original(record)
            && let Event::Stored(stored) = original.event
        {
            let address = Address::from(stored.address);
            let is_there = self.slot_at(address)?.is_some_and(|slot| slot.record == record);
            return Ok(Vec::from_iter(is_there.then_some(address)));
        }
        Ok(listed.into_iter().map(Address::from_key).collect())
    }
}
