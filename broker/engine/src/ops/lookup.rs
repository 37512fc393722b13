//! Finding messages by id or key, and by the one number that the classic protocol knows them by.

use crate::message::key_hash;
use crate::record::{Event, Failed, Item};
use crate::{Address, DEAD_LETTER_PREFIX, Engine, Found, Result, Time, TopicId, unless_fatal};

/// A flat id is a queue's serial number and this many bits of an offset.
const OFFSET_BITS: u32 = 36;
const OFFSET_MASK: u64 = (1 << OFFSET_BITS) - 1;

/// A search for the messages that have an id or key, roughly newest first.
#[derive(Debug)]
pub struct Search {
    key: String,
    cursor: Option<reentry_store::KeyCursor>,
    candidates: std::vec::IntoIter<u64>,
}

impl Search {
    /// A search for `key`, in every topic.
    pub fn new(key: &str) -> Self {
        Self { key: key.into(), cursor: Some(Default::default()), candidates: Default::default() }
    }

    /// Whether there is nothing more to look at.
    pub fn is_over(&self) -> bool {
        self.cursor.is_none() && self.candidates.len() == 0
    }
}

impl Engine {
    /// The address as one number below 2^63, which survives restarts and names no other message.
    pub fn flat_id(&self, address: Address) -> u64 {
        let serial = self.topics[address.topic].queues[address.queue as usize].serial;
        u64::from(serial) << OFFSET_BITS | address.offset & OFFSET_MASK
    }

    /// The inverse of [`Engine::flat_id`]. In a queue that has had more than 2^36 messages, it
    /// means the latest offset that fits.
    pub fn address_of_flat_id(&self, id: u64) -> Option<Address> {
        let &(topic, queue) = self.queues_by_serial.get((id >> OFFSET_BITS) as usize)?;
        let last = self.end_of(topic, queue).offset.checked_sub(1)?;
        Some(Address { topic, queue, offset: last.checked_sub(last.wrapping_sub(id) & OFFSET_MASK)? })
    }

    /// The message that was stored at `address`: there, or where it went if it only waited there.
    pub fn load_where_it_went(&mut self, address: Address) -> Result<Found> {
        let went_to = self.ledger().outcome(address)?.flatten();
        self.load_at(went_to.unwrap_or(address))
    }

    /// Does a bounded step of a search, which may find a message.
    pub fn search(&mut self, search: &mut Search) -> Result<Option<Found>> {
        if let (0, Some(from)) = (search.candidates.len(), search.cursor) {
            let (candidates, next) = self.store.index().find_key(key_hash(&search.key), from)?;
            (search.candidates, search.cursor) = (candidates.into_iter(), next);
        }
        let Some(address) = search.candidates.next().and_then(|id| self.address_of_flat_id(id)) else {
            return Ok(None);
        };
        let found = unless_fatal(self.load_where_it_went(address))?.ok();
        let has_key =
            |found: &Found| found.message.id == search.key || found.message.keys.contains(&search.key);
        Ok(found.filter(|found| has_key(found) && !self.topics[found.address.topic].is_deleted))
    }

    /// The same, within one topic. Dead letters are found through the messages that they were made of.
    pub fn search_in(&mut self, topic: &str, search: &mut Search) -> Result<Option<Found>> {
        match (self.search(search)?, topic.strip_prefix(DEAD_LETTER_PREFIX)) {
            (Some(found), _) if *found.topic == *topic => Ok(Some(found)),
            (Some(found), Some(group)) => Ok(self
                .dead_letter_of(group, found.address)?
                .filter(|letter| !self.topics[letter.address.topic].is_deleted)),
            _ => Ok(None),
        }
    }

    fn dead_letter_of(&mut self, group: &str, address: Address) -> Result<Option<Found>> {
        let group = self.group_ids.get(group).map(|&id| &self.groups[id]);
        let Some(&subscription) = group.and_then(|group| group.subscriptions.get(&address.topic)) else {
            return Ok(None);
        };
        match self.death_of(Item { subscription, queue: address.queue, offset: address.offset })? {
            Some((_, Failed { shown_at: Some(letter), .. })) => Ok(unless_fatal(self.load_at(letter))?.ok()),
            _ => Ok(None),
        }
    }

    /// The record of the death of `item`, if that is the last that is known of it.
    pub(crate) fn death_of(&mut self, item: Item) -> Result<Option<(Time, Failed)>> {
        Ok(match self.ledger().attempt_before(item, None)?.map(|record| self.read_record(record)) {
            Some(Ok((time, Event::Failed(failed)))) if failed.due.is_none() => Some((time, failed)),
            _ => None,
        })
    }

    /// When the oldest message of any topic was stored.
    pub fn oldest_message_time(&mut self) -> Result<Option<Time>> {
        let queues = self.queues_by_serial.clone().into_iter();
        let times = queues
            .map(|(topic, queue)| self.stored_at(TopicId(topic), queue, 0))
            .collect::<Result<Vec<_>>>()?;
        Ok(times.into_iter().flatten().min())
    }

    /// When the first message at `offset` or later took its place in a queue.
    pub fn stored_at(&mut self, topic: TopicId, queue: u32, offset: u64) -> Result<Option<Time>> {
        let slot =
            self.store.index().slot_from(Address { topic: topic.0, queue, offset }.queue_key(), offset)?;
        Ok(slot.map(|slot| Time(slot.time)))
    }
}
