//! Walking through dead letters, waiting retries, timers and open transactions, to list or count them.

use reentry_store::work::Quota;

use super::load::ATTEMPTS_SHOWN;
use crate::model::{
    Address, Budget, Codec, EntryName, Found, Item, ListEnd, ListPosition, MessageList, Reasons, Result,
    Selection, TopicId, names, require, unless_fatal,
};
use crate::state::parts::rows::Pending;
use crate::state::parts::topic::Topic;
use crate::state::whole::State;

/// A walk through a list stops after this much work. A state has no settings, and so no quota of its own.
const WORK_PER_PAGE: u64 = 20_000;

/// A part of a long list.
#[derive(Debug, Default)]
pub struct Page {
    /// The messages, each with its origin. A damaged one has no id or body.
    pub messages: Vec<Found>,
    /// The name of each of those messages in its list.
    pub entries: Vec<Option<EntryName>>,
    /// Where the next part begins, if there is one.
    pub next: Option<ListPosition>,
}

/// One of the messages that a walk through a list comes to.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    /// The key of its address, or of a retry's item.
    pub position: ListPosition,
    /// Where it can be read.
    pub address: Address,
    /// What failed, and the number of its latest history entry. A message that was sent straight to
    /// a dead-letter topic has none.
    pub failure: Option<(Item, u64)>,
    kind: EntryKind,
}

#[derive(Clone, Copy, PartialEq)]
enum EntryKind {
    Dead,
    Waiting,
    /// A retry that a consumer has. It waits again if the consumer releases it.
    InFlight,
    Withheld,
    /// A walk also passes the group's other pending messages, or what is withheld for other topics.
    Other,
}

impl Entry {
    pub fn is_listed(self) -> bool {
        matches!(self.kind, EntryKind::Dead | EntryKind::Waiting | EntryKind::Withheld)
    }

    pub(super) fn is_dead(self) -> bool {
        self.kind == EntryKind::Dead
    }

    /// A retry is read at the address of its message, which other entries may share.
    pub(super) fn has_own_address(self) -> bool {
        matches!(self.kind, EntryKind::Dead | EntryKind::Withheld)
    }

    pub fn next_position(self) -> ListPosition {
        let [queue, offset] = self.position;
        [queue, offset + 1]
    }
}

impl State {
    /// Gives a part of a list. A page may be empty and yet not be the last.
    pub fn list_messages(
        &self,
        owner: &str,
        list: MessageList,
        selection: &Selection,
        from: ListPosition,
        mut budget: Budget,
    ) -> Result<Page> {
        let mut messages = Vec::new();
        let mut entries = Vec::new();
        let next = self.walk(owner, list, selection, from, |entry, is_selected| {
            if !is_selected {
                return Ok(true);
            }
            let found = self.load_for_listing(entry)?;
            budget.spend(&found);
            // Only the caller, outside the lock, can find out how large such a body becomes.
            let is_compressed = found.message.codec != Codec::Identity;
            messages.push(found);
            entries.push(self.name_of(entry)?);
            Ok(!budget.is_spent() && !is_compressed)
        })?;
        Ok(Page { messages, entries, next })
    }

    /// Adds a part of a list to `reasons`, and gives where to go on.
    pub fn count_reasons(
        &self,
        owner: &str,
        list: MessageList,
        selection: &Selection,
        from: ListPosition,
        reasons: &mut Reasons,
    ) -> Result<Option<ListPosition>> {
        self.walk(owner, list, selection, from, |entry, is_selected| {
            if is_selected {
                let (_, reason) = self.time_and_reason(entry)?;
                reasons.add(&reason);
            } else if entry.kind == EntryKind::InFlight {
                reasons.in_flight.extend(self.name_of(entry)?);
            }
            Ok(true)
        })
    }

    /// Where the list ends now. Whatever joins it later, or fails once more, is beyond that.
    pub fn end_of_list(&self, owner: &str, list: MessageList) -> ListEnd {
        let topic = match list {
            MessageList::Dead => self.dead_letters_of(owner),
            MessageList::Waiting => Some(self.topic(TopicId::HISTORY)),
            MessageList::Timers => Some(self.topic(TopicId::SCHEDULE)),
            MessageList::Transactions => Some(self.topic(TopicId::HALF)),
        };
        let Some(topic) = topic else { return ListEnd(vec![Address::default()]) };
        ListEnd((0..topic.queue_count()).map(|queue| self.end_of(topic.id, queue)).collect())
    }

    /// How many dead letters there are of a group, which need not exist any more.
    pub fn count_dead_letters(&self, group: &str) -> u64 {
        self.dead_letters_of(group).map_or(0, |topic| topic.messages())
    }

    /// The dead-letter topic of a group, if it has one.
    pub(crate) fn dead_letters_of(&self, group: &str) -> Option<&Topic> {
        self.catalog.topic(self.catalog.topic_id(&names::dead_letter_topic(group))?)
    }

    /// Refuses unless the owner exists, or is a group whose dead letters have outlasted it. It also
    /// refuses a selection that makes no sense for the list.
    pub(crate) fn require_list(&self, owner: &str, list: MessageList, selection: &Selection) -> Result<()> {
        if list.is_of_topic() {
            require!(
                selection.topic.is_empty() && selection.reason.is_empty() && selection.exact_reason.is_none(),
                IllegalFilter,
                "timers and transactions cannot be chosen by reason or by topic"
            );
            return self.find_topic(owner).map(drop);
        }
        if list == MessageList::Dead && self.dead_letters_of(owner).is_some() {
            return Ok(());
        }
        self.find_group(owner).map(drop)
    }

    /// Gives `take` the entries from `from` on, each with whether it is selected. It stops after a
    /// bounded number of steps, or when `take` gives false. Gives where to go on.
    fn walk(
        &self,
        owner: &str,
        list: MessageList,
        selection: &Selection,
        mut from: ListPosition,
        mut take: impl FnMut(Entry, bool) -> Result<bool>,
    ) -> Result<Option<ListPosition>> {
        self.require_list(owner, list, selection)?;
        if selection.entries.as_ref().is_some_and(|names| names.is_empty()) {
            return Ok(None);
        }
        let quota = Quota::of(WORK_PER_PAGE);
        let mut wants_more = true;
        while let Some(entry) = self.entry_from(owner, list, from)? {
            if !wants_more {
                return Ok(Some(entry.position));
            }
            let is_selected = self.selects(selection, entry)?;
            wants_more = take(entry, is_selected)? && !quota.is_spent();
            from = entry.next_position();
        }
        Ok(None)
    }

    /// The first entry of a list that is at `from` or later.
    pub(crate) fn entry_from(
        &self,
        owner: &str,
        list: MessageList,
        from: ListPosition,
    ) -> Result<Option<Entry>> {
        let address = Address::from_key(from);
        match list {
            MessageList::Dead => self.dead_letter_from(owner, address.offset),
            MessageList::Waiting => self.pending_entry_from(owner, Item::from_key(from)),
            MessageList::Timers => {
                self.withheld_entry_from(owner, Address { topic: TopicId::SCHEDULE, ..address })
            }
            MessageList::Transactions => {
                self.withheld_entry_from(owner, Address { topic: TopicId::HALF, ..address })
            }
        }
    }

    fn withheld_entry_from(&self, topic: &str, from: Address) -> Result<Option<Entry>> {
        let Some(topic) = self.catalog.topic_id(topic).filter(|&id| self.topic(id).withheld > 0) else {
            return Ok(None);
        };
        Ok(self.tables().withheld_from(from)?.map(|(address, withheld)| {
            let kind = if withheld.topic == topic { EntryKind::Withheld } else { EntryKind::Other };
            Entry { position: address.key(), address, failure: None, kind }
        }))
    }

    /// The first dead letter of a group that is at `offset` or later.
    pub(crate) fn dead_letter_from(&self, group: &str, offset: u64) -> Result<Option<Entry>> {
        let Some(topic) = self.dead_letters_of(group) else { return Ok(None) };
        let from = Address { topic: topic.id, queue: 0, offset };
        let Some(slot) = self.slot_from(from)? else { return Ok(None) };
        let address = from.at(slot.offset);
        let failure = self.tables().cause(address)?.map(|cause| (cause.item(), cause.history));
        Ok(Some(Entry { position: address.key(), address, failure, kind: EntryKind::Dead }))
    }

    fn pending_entry_from(&self, group: &str, from: Item) -> Result<Option<Entry>> {
        let with_pending =
            self.subscriptions_of_group(group).filter(|subscription| subscription.pending.all > 0);
        let mut ids = Vec::from_iter(with_pending.map(|it| it.id).filter(|&id| id >= from.subscription));
        ids.sort_unstable();
        for id in ids {
            if let Some((item, pending)) = self.tables().pending_from(from.max(Item::start_of(id, 0)))? {
                return self.pending_entry(item, pending).map(Some);
            }
        }
        Ok(None)
    }

    pub(super) fn pending_entry(&self, item: Item, pending: Pending) -> Result<Entry> {
        let kind = match (pending.has_failed(), self.lease(item)) {
            (false, _) => EntryKind::Other,
            (_, Some(_)) => EntryKind::InFlight,
            (_, None) => EntryKind::Waiting,
        };
        let failure = self.last_history_of(item)?.map(|number| (item, number));
        Ok(Entry { position: item.key(), address: self.address_of(item), failure, kind })
    }

    /// An operator must see that a damaged message is there, though it cannot be read.
    fn load_for_listing(&self, entry: Entry) -> Result<Found> {
        let slot = self.slot_at(entry.address)?.expect("what is listed has a slot");
        let mut found = match unless_fatal(self.load(entry.address, slot, ATTEMPTS_SHOWN))? {
            Ok(found) => found,
            Err(_) => self.load_without_message(entry.address, slot)?,
        };
        if entry.kind == EntryKind::Waiting
            && let Some((item, latest)) = entry.failure
        {
            let pending = self.tables().pending(item)?.expect("a waiting retry is pending");
            let mut origin = self.origin_of(item, pending.failures, latest, ATTEMPTS_SHOWN)?;
            origin.due = Some(pending.due);
            found.origin = Some(origin.into());
        }
        Ok(found)
    }
}
