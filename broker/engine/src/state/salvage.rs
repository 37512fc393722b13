//! Builds a state from a damaged log. Each intact record is applied as far as it still makes sense
//! without those that are lost. In doubt, a message is delivered again.
//!
//! This is the one place where a state is changed by more than its records, because some of them are
//! missing. Such a state is whole only once a snapshot stands for it.

use std::collections::BTreeSet;
use std::sync::Arc;

use reentry_store::disk::Disk;
use reentry_store::{Finding, Options, Result, Salvage, Survey, Walk, Writer};

use super::apply::{Change, LoggedAt};
use super::parts::ids::{END_OF_IDS, FIRST_FREE_ID};
use super::whole::State;
use crate::model::names::{HALF_TOPIC, HISTORY_TOPIC, SCHEDULE_TOPIC};
use crate::model::record::{
    Checked, Deleted, Event, Kept, Leased, Offsets, Relocated, Subscribed, TailsRead, TopicSet, Worked,
};
use crate::model::{Action, Address, GroupId, Item, MessageList, SubscriptionId, TopicId};

/// What is wrong with a data directory, in words for the operator.
#[derive(Debug, Default)]
pub struct Losses {
    /// Each damaged place in the files.
    pub damage: Vec<String>,
    /// Each message, or run of messages, that is known to be missing, and each topic that lost its name.
    pub lost: Vec<String>,
    /// How many intact records were of no use without a lost one.
    pub orphans: u64,
    /// How many messages are left.
    pub messages: u64,
}

struct Salvager {
    state: State,
    losses: Losses,
}

impl State {
    /// Finds what is damaged, and what a broker that had only the log and its snapshot would lack.
    /// It builds the tables for that on the empty `scratch`, and gives the state as well.
    pub fn examine(mut survey: Survey, scratch: Arc<dyn Disk>, options: Options) -> Result<(Self, Losses)> {
        let start = survey.salvage(scratch, options, false)?;
        let (state, _, losses) = Self::replay_what_is_left(&mut survey, start)?;
        Ok((state, losses))
    }

    pub(crate) fn replay_what_is_left(survey: &mut Survey, start: Salvage) -> Result<(Self, Writer, Losses)> {
        let Salvage { store, writer, state: snapshot, applied_index } = start;
        let mut salvager = Salvager { state: Self::restore(store, snapshot)?, losses: Losses::default() };
        salvager.make_own_topics();
        survey.scan(applied_index, |finding| salvager.take(finding))?;
        salvager.count_messages()?;
        Ok((salvager.state, writer, salvager.losses))
    }

    /// The numbers of the segments before the one that is appended to.
    pub(crate) fn closed_segments(&self) -> Vec<u32> {
        let mut numbers = Vec::new();
        let mut next = 0;
        while let Some(segment) = self.store.segment_from(next).filter(|segment| !segment.is_head) {
            numbers.push(segment.number);
            next = segment.number + 1;
        }
        numbers
    }
}

impl Salvager {
    /// Changes the state as a record that is lost would have.
    fn repair(&mut self, repair: impl FnOnce(&mut Change)) {
        repair(&mut Change::new(&mut self.state, LoggedAt::nowhere(), &mut Vec::new()));
    }

    fn make_own_topics(&mut self) {
        let own = [
            (TopicId::SCHEDULE, SCHEDULE_TOPIC),
            (TopicId::HALF, HALF_TOPIC),
            (TopicId::HISTORY, HISTORY_TOPIC),
        ];
        for (id, name) in own {
            if self.state.catalog.topic(id).is_none() {
                let set = TopicSet {
                    id: id.0,
                    name: name.into(),
                    queues: 1,
                    first_queues: 1,
                    ..TopicSet::default()
                };
                self.repair(|change| change.apply_topic_set(&set));
            }
        }
    }

    fn take(&mut self, finding: Finding) -> Result<()> {
        let decoded = match finding {
            Finding::Damage(damage) => Err(damage),
            Finding::Record(location, bytes) => self.state.decode(location, bytes),
        };
        let (logged_at, mut event) = match decoded {
            Ok(record) => record,
            Err(damage) => {
                self.losses.damage.push(damage.to_string());
                return Ok(());
            }
        };
        if !self.losses.damage.is_empty() {
            self.finish_reworks(logged_at)?;
        }
        if let Some(id) = self.replaced_by(&event) {
            let lost = Event::Deleted(Deleted { id, keeps_offsets: false });
            Change::new(&mut self.state, logged_at, &mut Vec::new()).apply(&lost)?;
        }
        if self.make_fit(&mut event)? {
            Change::new(&mut self.state, logged_at, &mut Vec::new()).apply(&event)
        } else {
            self.losses.orphans += 1;
            Ok(())
        }
    }

    /// After a loss, the records that took the steps of a rework may be missing. Later records rely on them.
    fn finish_reworks(&mut self, logged_at: LoggedAt) -> Result<()> {
        let mut from = 0;
        while let Some(owner) = self.state.reworks.next_owner(from).filter(|&owner| owner >= from) {
            let mut effects = Vec::new();
            let mut change = Change::new(&mut self.state, logged_at, &mut effects);
            change.rows_left = u64::MAX;
            change.apply(&Event::Reworked(owner))?;
            from = owner + 1;
        }
        Ok(())
    }

    /// The id of the topic, group or subscription whose place the event gives to a new one. The record
    /// that deleted it must be lost.
    fn replaced_by(&self, event: &Event) -> Option<u32> {
        let catalog = &self.state.catalog;
        let (holder, new) = match event {
            Event::TopicSet(set) => (catalog.topic_id(&set.name)?.0, set.id),
            Event::GroupSet(set) => (catalog.group_named(&set.name)?.id.0, set.id),
            Event::Subscribed(subscribed) => {
                let group = catalog.group(GroupId(subscribed.group))?;
                (group.subscriptions.get(&TopicId(subscribed.topic))?.0, subscribed.id)
            }
            _ => return None,
        };
        (holder != new).then_some(holder)
    }

    /// Counts the messages in users' topics, and names those whose records cannot be read.
    fn count_messages(&mut self) -> Result<()> {
        let is_counted = |state: &State, id: TopicId| id.0 >= FIRST_FREE_ID && !state.topic(id).is_deleted;
        let topics = self.state.catalog.topics().filter(|topic| is_counted(&self.state, topic.id));
        self.losses.messages = topics.map(|topic| topic.messages()).sum();
        let mut lost = Vec::new();
        for number in self.state.closed_segments() {
            let mut walk = Walk::through(number);
            while let Some(slots) = self.state.index().walk(&mut walk)? {
                let Some((_, first)) = slots.first() else { continue };
                if self.state.read_original(first.record).is_ok() {
                    continue;
                }
                // An intact record in its place is the mark that an earlier salvage has left.
                let is_news = self.state.store.read(first.record).is_err();
                for (queue, slot) in slots {
                    let address = Address::from_key([queue, slot.offset]);
                    self.losses.messages -= u64::from(is_counted(&self.state, address.topic));
                    if is_news {
                        lost.push(address);
                    }
                }
            }
        }
        lost.sort_unstable();
        for neighbours in lost.chunk_by(|address, next| address.at(address.offset + 1) == *next) {
            self.note_lost(neighbours[0], neighbours.len() as u64);
        }
        Ok(())
    }

    fn note_lost(&mut self, Address { topic, queue, offset }: Address, count: u64) {
        if topic == TopicId::HISTORY {
            return;
        }
        let offsets = match count {
            1 => format!("offset {offset}"),
            _ => format!("offsets {offset} to {}", offset + count - 1),
        };
        let name = &self.state.topic(topic).name;
        self.losses.lost.push(format!("{offsets} of queue {queue} of the topic {name}"));
    }

    /// Makes sure that the queue of `address` exists, and that it ends no earlier than there.
    fn reach(&mut self, address: impl Into<Address>) {
        let address = address.into();
        let id = address.topic;
        let set = match self.state.catalog.topic(id) {
            Some(topic) => topic.settings(),
            None => {
                let name = format!("salvaged-{}", id.0);
                self.losses.lost.push(format!("the name of the topic that is now called {name}"));
                TopicSet { id: id.0, name, first_queues: 1, ..TopicSet::default() }
            }
        };
        if set.queues <= address.queue {
            self.repair(|change| change.apply_topic_set(&TopicSet { queues: address.queue + 1, ..set }));
        }
        let end = self.state.end_of(id, address.queue);
        if end < address {
            self.note_lost(end, address.offset - end.offset);
            self.state.catalog.topic_mut(id).queues[address.queue as usize].end = address.offset;
        }
    }

    /// Whether the subscription of `item` is there, with its queue.
    fn knows(&self, item: impl Into<Item>) -> bool {
        let item = item.into();
        let subscription = self.state.catalog.subscription(item.subscription);
        subscription.is_some_and(|it| !it.is_deleted && (item.queue as usize) < it.cursors.len())
    }

    /// Whether its message is there too.
    fn has(&self, item: impl Into<Item>) -> Result<bool> {
        let item = item.into();
        Ok(self.knows(item) && self.state.slot_at(self.state.address_of(item))?.is_some())
    }

    /// Makes the queues reach the addresses that a record gives, if it `fits`. Gives `fits`.
    fn reach_if<A: Into<Address>>(&mut self, fits: bool, addresses: impl IntoIterator<Item = A>) -> bool {
        if fits {
            for address in addresses {
                self.reach(address);
            }
        }
        fits
    }

    /// Makes the queue reach a position, if its subscription is there. Gives whether it is.
    fn reach_position(&mut self, position: Item) -> bool {
        let fits = self.knows(position);
        if fits {
            self.reach(self.state.address_of(position));
        }
        fits
    }

    /// Mends the event and the state so that the one can be applied to the other. Gives whether it can.
    fn make_fit(&mut self, event: &mut Event) -> Result<bool> {
        let catalog = &self.state.catalog;
        Ok(match event {
            Event::Stored(stored) => {
                self.reach(stored.address);
                for &copy in &stored.copies {
                    self.reach(copy);
                }
                if let Some(withheld) = stored.withheld {
                    self.reach(Address::start_of(TopicId(withheld.topic), withheld.queue));
                }
                true
            }
            Event::Leased(leased) => {
                let fits = self.knows(leased.items.start());
                if fits {
                    self.mend_leased(leased)?;
                }
                fits
            }
            Event::Acked(items) => {
                self.keep_existing(items)?;
                !items.runs.is_empty()
            }
            Event::DeadlinesPassed(items) => self.knows(items.start()),
            Event::Released(released) => self.knows(released.items.start()),
            Event::TailsRead(read) => {
                let fits = self.knows(read.queue);
                if fits {
                    self.mend_tails_read(read)?;
                }
                fits
            }
            Event::Parked(parked) => self.knows(parked.items.start()),
            Event::Extended(extended) => self.knows(extended.item),
            Event::Failed(failed) => self.reach_if(self.has(failed.item)?, failed.shown_at),
            Event::Forwarded(forwarded) => {
                self.reach_if(self.has(forwarded.item)?, forwarded.to.iter().copied())
            }
            Event::Requeued(requeued) => {
                let fits =
                    self.has(requeued.item)? && self.state.tables().pending(requeued.item.into())?.is_some();
                self.reach_if(fits, [requeued.to])
            }
            Event::Committed(position) | Event::Reset(position) => self.reach_position((*position).into()),
            Event::Resets(positions) => {
                positions.items.retain(|&position| self.reach_position(position.into()));
                !positions.items.is_empty()
            }
            Event::Moved(moved) => {
                let fits = self.state.tables().withheld(moved.from.into())?.is_some();
                self.reach_if(fits, [moved.to])
            }
            Event::Dropped(address) | Event::Checked(Checked { address, .. }) => {
                self.state.tables().withheld((*address).into())?.is_some()
            }
            Event::Subscribed(subscribed) => self.mend_subscribed(subscribed),
            Event::Filtered(filtered) => {
                catalog.subscription(SubscriptionId(filtered.subscription)).is_some()
            }
            Event::HandoversEnded(id) => catalog.subscription(SubscriptionId(*id)).is_some(),
            Event::LostTopicsForgotten(id) => catalog.group(GroupId(*id)).is_some(),
            Event::Switched(switched) => catalog.group(GroupId(switched.group)).is_some(),
            Event::QueueSet(set) => self.knows(Item::start_of(SubscriptionId(set.subscription), 0)),
            Event::Purged(id) => self.state.amqp_queue(SubscriptionId(*id)).is_some(),
            Event::Deleted(deleted) | Event::DeletionBegun(deleted) => catalog.entity(deleted.id).is_some(),
            Event::Worked(worked) => {
                self.mend_worked(worked)?;
                true
            }
            Event::Relocated(relocated) => {
                for &address in &relocated.addresses {
                    if self.state.slot_at(address.into())?.is_some() {
                        return Ok(true);
                    }
                }
                let Some(stored) = self.adopt(relocated) else { return Ok(false) };
                *event = stored;
                true
            }
            Event::HistoryTrimmed(trimmed) => {
                self.state.tables().first_derived(trimmed.address.into())?.is_none()
            }
            Event::Expired(_)
            | Event::Reworked(_)
            | Event::Started(_)
            | Event::Stopped(_)
            | Event::ClockMoved(_)
            | Event::OutcomesForgotten(_)
            | Event::Locked(_)
            | Event::ProducersForgotten(_)
            | Event::NameForgotten(_)
            | Event::TopicSet(_)
            | Event::GroupSet(_)
            | Event::Job(_)
            | Event::ExchangeSet(_)
            | Event::ExchangeDeleted(_)
            | Event::BindingsCleared(_)
            | Event::Bound(_)
            | Event::Unbound(_) => true,
        })
    }

    /// Leaves out the messages that are lost.
    fn mend_worked(&mut self, worked: &mut Worked) -> Result<()> {
        let list = Action::from(worked.action()).list();
        if list == MessageList::Waiting {
            worked.targets.retain(|items| self.knows(items.start()));
        } else if list.is_of_topic() {
            let mut kept = Vec::new();
            for address in worked.targets.iter().flat_map(|targets| targets.addresses()) {
                if self.state.tables().withheld(address)?.is_some() {
                    kept.push(address.key());
                }
            }
            worked.targets = Offsets::of_keys(kept);
        }
        for moved in std::mem::take(&mut worked.moves) {
            if self.state.slot_at(moved.from.into())?.is_some() {
                if !worked.moves.iter().any(|earlier| earlier.to.queue == moved.to.queue) {
                    self.reach(moved.to);
                }
                worked.moves.push(moved);
            }
        }
        Ok(())
    }

    fn mend_subscribed(&mut self, subscribed: &mut Subscribed) -> bool {
        let topic = TopicId(subscribed.topic);
        for (queue, &offset) in (0..).zip(&subscribed.cursors) {
            self.reach(Address { topic, queue, offset });
        }
        let queues = self.state.catalog.topic(topic).map_or(0, |topic| topic.queues.len());
        subscribed.cursors.resize(queues, 0);
        queues > 0 && self.state.catalog.group(GroupId(subscribed.group)).is_some()
    }

    /// The event that stores a relocated message anew, when its first record and the snapshot are both lost.
    fn adopt(&mut self, relocated: &Relocated) -> Option<Event> {
        let (_, Event::Stored(mut stored)) = Event::from_record(relocated.record.clone())? else {
            return None;
        };
        let sent_to = stored.withheld.map_or(stored.address.topic, |withheld| withheld.topic);
        // Its own offset may lie behind the end of its queue by now, so it goes to a topic apart.
        let apart = TopicId(((u32::MAX / 4).wrapping_sub(sent_to) % END_OF_IDS).max(FIRST_FREE_ID));
        let next_id = self.state.next_id;
        self.reach(Address::start_of(apart, 0));
        self.state.next_id = next_id;
        stored.address = self.state.end_of(apart, 0).into();
        stored.withheld = None;
        stored.copies.clear();
        Some(Event::Stored(stored))
    }

    /// Drops the items whose messages are lost.
    fn keep_existing(&self, items: &mut Offsets) -> Result<()> {
        let all = items.clone();
        items.runs.clear();
        for item in all.items() {
            if self.has(item)? {
                items.push(item.offset);
            }
        }
        Ok(())
    }

    /// After a loss, an earlier reading may be missing. So the tails stay as long as they were.
    fn mend_tails_read(&self, read: &mut TailsRead) -> Result<()> {
        if self.losses.damage.is_empty() {
            return Ok(());
        }
        let queue = Item::from(read.queue);
        let tails = &self.state.subscription(queue.subscription).tails;
        read.moves.clear();
        for kept in std::mem::take(&mut read.kept) {
            let item = queue.at(kept.offset);
            let is_in_tail = tails.get(queue.queue, kept.fifo_key).is_some();
            if !is_in_tail && self.has(item)? && self.state.tables().pending(item)?.is_none() {
                read.kept.push(kept);
            }
        }
        Ok(())
    }

    /// After a loss, what the cursor passes may have been leased in a lost record, so it stays owed.
    fn mend_leased(&mut self, leased: &mut Leased) -> Result<()> {
        let queue = leased.items.start();
        let old_cursor = self.state.subscription(queue.subscription).cursor(queue.queue);
        self.reach(self.state.address_of(queue.at(leased.cursor)));

        let mut to_keep = Vec::new();
        if !self.losses.damage.is_empty() {
            // Their messages are among those that get a row here.
            leased.tails.clear();
            let mut named = BTreeSet::from_iter(leased.items.items().map(|item| item.offset));
            named.extend(leased.kept.iter().map(|kept| kept.offset));
            let unnamed = (old_cursor..leased.cursor).filter(|offset| !named.contains(offset));
            to_keep.extend(unnamed.map(|offset| Kept { offset, ..Kept::default() }));
        }
        to_keep.append(&mut leased.kept);
        for kept in to_keep {
            let item = queue.at(kept.offset);
            if self.has(item)? && self.state.is_unread(item)? && self.state.tables().pending(item)?.is_none()
            {
                leased.kept.push(kept);
            }
        }

        self.keep_existing(&mut leased.items)?;
        for item in leased.items.items() {
            self.repair(|change| drop(change.end_lease(item)));
        }
        Ok(())
    }
}
