//! A group's dead letters and waiting retries: walking them, selecting some, listing and counting.

use super::read::{HISTORY_SHOWN, steps_to_read};
use super::reasons::{Reasons, without_numbers};
use crate::engine::STEP_LIMIT;
use crate::record::{Event, Item};
use crate::{
    Address, Budget, DEAD_LETTER_PREFIX, Engine, Found, Message, Result, Selection, Time, unless_fatal,
};

/// Reasons that differ only after this many bytes are counted together.
const REASON_COUNTED: usize = 200;

/// The two lists of a group's failed messages.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failing {
    /// Its dead letters, oldest first.
    Dead,
    /// Those that wait for a retry.
    Waiting,
}

/// A part of a long list.
#[derive(Debug, Default)]
pub struct Page {
    /// The messages, each with its origin. A damaged one has no id or body.
    pub messages: Vec<Found>,
    /// Where the next part begins, if there is one. It starts as zeros.
    pub next: Option<[u64; 2]>,
}

/// One of the messages of a list.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    /// Its place in the list: among the dead letters, or the item's key.
    pub place: Address,
    /// Where it can be read.
    pub address: Address,
    /// What was failed, and the number of that failure in the history. None for what was sent to
    /// a dead-letter topic.
    pub failure: Option<(Item, u64)>,
    /// Whether it belongs in the list. A step past another debt gives an entry that does not.
    pub is_listed: bool,
}

impl Engine {
    pub(super) fn dead_letter_topic(&self, group: &str) -> Option<u32> {
        self.topic_ids.get(&*format!("{DEAD_LETTER_PREFIX}{group}")).copied()
    }

    /// Dead letters outlast their group.
    pub(super) fn require_list(&self, group: &str, list: Failing) -> Result<()> {
        if list == Failing::Dead && self.dead_letter_topic(group).is_some() {
            Ok(())
        } else {
            self.find_group(group).map(drop)
        }
    }

    pub(super) fn entry_from(&mut self, group: &str, list: Failing, from: Address) -> Result<Option<Entry>> {
        if list == Failing::Dead {
            let Some(topic) = self.dead_letter_topic(group) else { return Ok(None) };
            let first = Address { topic, queue: 0, offset: from.offset };
            let Some(slot) = self.store.index().slot_from(first.queue_key(), from.offset)? else {
                return Ok(None);
            };
            let place = Address { offset: slot.offset, ..first };
            let failure = self.ledger().cause(place)?.map(|cause| (cause.item(), cause.history));
            return Ok(Some(Entry { place, address: place, failure, is_listed: true }));
        }
        let ids =
            self.group_ids.get(group).into_iter().flat_map(|&id| self.groups[id].subscriptions.values());
        let mut ids: Vec<u32> =
            ids.copied().filter(|&id| id >= from.topic && self.subscriptions[id].debts > 0).collect();
        ids.sort_unstable();
        for subscription in ids {
            let first = Item::from_key(from.key()).max(Item { subscription, queue: 0, offset: 0 });
            if let Some((item, debt)) = self.ledger().debt_from(first)? {
                let (address, is_listed) =
                    (self.address_of(item), debt.failures > 0 && self.lease(item).is_none());
                let failure =
                    self.ledger().history(address, subscription, u64::MAX)?.map(|number| (item, number));
                return Ok(Some(Entry { place: Address::from_key(item.key()), address, failure, is_listed }));
            }
        }
        Ok(None)
    }

    /// When and why the message last failed.
    fn last_failure(&mut self, entry: Entry) -> Result<(Time, String)> {
        if let Some((item, mut until)) = entry.failure {
            let address = self.address_of(item);
            while let Some(number) = self.ledger().history(address, item.subscription, until)? {
                if let Ok((time, Event::Failed(failed))) = unless_fatal(self.read_history(number))? {
                    return Ok((time, failed.reason));
                }
                let Some(earlier) = number.checked_sub(1) else { break };
                until = earlier;
            }
        }
        Ok((Time(self.slot_at(entry.address)?.map_or(0, |slot| slot.time)), String::new()))
    }

    /// Reads no more than the selection needs, and adds what that cost to `steps`.
    pub(super) fn selects(&mut self, selection: &Selection, entry: Entry, steps: &mut usize) -> Result<bool> {
        let Selection { topic, tag, key, ids, since, until, reason, body } = selection;
        *steps += 1;
        let sent_to = entry.failure.map_or(entry.address, |(item, _)| self.address_of(item)).topic;
        if !entry.is_listed || !topic.is_empty() && **topic != *self.topics[sent_to].name_for_senders() {
            return Ok(false);
        }
        if since | until > 0 || !reason.is_empty() {
            let (Time(time), why) = self.last_failure(entry)?;
            if time < *since
                || *until > 0 && time >= *until
                || !(why.contains(reason) || reason.contains('#') && without_numbers(&why).contains(reason))
            {
                return Ok(false);
            }
        }
        if tag.is_empty() && key.is_empty() && ids.is_empty() && body.is_empty() {
            return Ok(true);
        }
        let address = entry.failure.map_or(entry.address, |(item, _)| self.address_of(item));
        let Ok(mut found) = unless_fatal(self.load_at(address))? else { return Ok(false) };
        if !body.is_empty() {
            found.message.decompress();
        }
        *steps += steps_to_read(&found);
        let message = &found.message;
        Ok((tag.is_empty() || *tag == message.tag)
            && (key.is_empty() || message.keys.contains(key))
            && (ids.is_empty() || ids.contains(&message.id))
            && (body.is_empty() || String::from_utf8_lossy(&message.body).contains(body)))
    }

    /// Gives `take` the selected entries from `from` on, for a bounded number of steps or until it
    /// says that it has had enough. Gives where to go on.
    fn select(
        &mut self,
        (group, list, selection): (&str, Failing, &Selection),
        from: [u64; 2],
        mut take: impl FnMut(&mut Self, Entry) -> Result<bool>,
    ) -> Result<Option<[u64; 2]>> {
        self.require_list(group, list)?;
        let (mut from, mut steps, mut wants_more) = (Address::from_key(from), 0, true);
        while let Some(entry) = self.entry_from(group, list, from)? {
            if !wants_more || steps >= STEP_LIMIT {
                return Ok(Some(entry.place.key()));
            }
            wants_more = !self.selects(selection, entry, &mut steps)? || take(self, entry)?;
            from = Address { offset: entry.place.offset + 1, ..entry.place };
        }
        Ok(None)
    }

    /// Lists some of a group's dead letters or retries. A page may be empty and yet not the last.
    pub fn list_failed(
        &mut self,
        group: &str,
        list: Failing,
        selection: &Selection,
        from: [u64; 2],
        mut budget: Budget,
    ) -> Result<Page> {
        let mut messages = Vec::new();
        let next = self.select((group, list, selection), from, |engine, entry| {
            let mut found = engine.load_for_listing(entry.address)?;
            if let (Failing::Waiting, Some((item, history))) = (list, entry.failure) {
                let debt = engine.ledger().debt(item)?.unwrap_or_default();
                found.origin =
                    Some(engine.origin(item, debt.failures, Some(debt.due), history, HISTORY_SHOWN)?.into());
            }
            budget.spend(&found);
            messages.push(found);
            Ok(!budget.is_spent())
        })?;
        Ok(Page { messages, next })
    }

    /// Adds some of a group's dead letters or retries to `reasons`, by the last line of the last
    /// reason, and gives where to go on.
    pub fn count_reasons(
        &mut self,
        group: &str,
        list: Failing,
        selection: &Selection,
        from: [u64; 2],
        reasons: &mut Reasons,
    ) -> Result<Option<[u64; 2]>> {
        self.select((group, list, selection), from, |engine, entry| {
            let (_, reason) = engine.last_failure(entry)?;
            let line = reason.lines().rfind(|line| !line.trim().is_empty()).unwrap_or_default();
            let line = &line[..line.floor_char_boundary(REASON_COUNTED)];
            reasons.add(line);
            Ok(true)
        })
    }

    /// An operator must see that a damaged message is there, though it cannot be read.
    fn load_for_listing(&mut self, address: Address) -> Result<Found> {
        let slot = self.slot_at(address)?.expect("what is listed has a slot");
        unless_fatal(self.load(address, slot))?
            .or_else(|_| self.found(Message::default(), address, slot, HISTORY_SHOWN))
    }
}
