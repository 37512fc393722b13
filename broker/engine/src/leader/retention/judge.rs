//! Whether a message may go.

use std::collections::BTreeMap;
use std::time::Duration;

use reentry_store::Slot;
use reentry_store::work::{self, Quota};

use crate::leader::parts::dispatch::Dispatches;
use crate::leader::whole::Leader;
use crate::model::{
    Address, Filter, Item, MessageType, Result, Role, SubscriptionId, Time, TopicId, unless_fatal,
};
use crate::state::State;

/// A message with a longer history loses that first, by records of this many rows.
pub(super) const HISTORY_ROWS_PER_RECORD: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verdict {
    /// It goes now, or as soon as its dead letters and retries have gone.
    Goes,
    /// Nobody needs it, but it is not old yet.
    Young,
    Needed,
}

/// When a message that may go does so.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Parting {
    Now,
    AfterTrimming,
    Stays,
}

/// Judges messages for one step. It only reads, and the leader then logs its [`Judgement`].
pub(super) struct Judge<'a> {
    state: &'a State,
    dispatches: &'a Dispatches,
    retention: Duration,
    /// Whether what has been consumed goes whatever its age.
    is_early: bool,
    quota: Quota,
    now: Time,
    /// For each queue that has been met, the offset below which no group owes anything.
    first_owed: BTreeMap<u64, u64>,
    /// For each subscription that has been met, all filters that keep messages.
    filters: BTreeMap<SubscriptionId, Vec<Filter>>,
    pub judgement: Judgement,
}

#[derive(Default)]
pub(super) struct Judgement {
    pub going: Vec<Address>,
    /// Spans of bare messages that go: the first address of each, and the offset at which it ends.
    pub going_together: Vec<(Address, u64)>,
    /// Timers and transactions whose topic has been deleted.
    pub stranded: Vec<Address>,
    /// Messages that could go, but for the length of their history.
    pub to_trim: Vec<Address>,
    /// Messages to judge again once this has been logged, each with whether it may go early.
    pub second_looks: Vec<(Address, bool)>,
}

impl<'a> Judge<'a> {
    pub fn new(leader: &'a Leader, is_early: bool, quota: Quota, now: Time) -> Self {
        Self {
            state: &leader.state,
            dispatches: &leader.dispatches,
            retention: leader.config.retention,
            is_early,
            quota,
            now,
            first_owed: BTreeMap::new(),
            filters: BTreeMap::new(),
            judgement: Judgement::default(),
        }
    }

    pub fn has_done_its_share(&self) -> bool {
        self.quota.is_spent()
    }

    /// Judges one address of a record. That takes no longer however many others the record has.
    pub fn judge(&mut self, address: Address, slot: Slot) -> Result<Verdict> {
        let verdict = self.judge_address(address, slot)?;
        if verdict == Verdict::Goes {
            self.let_go(address)?;
        }
        Ok(verdict)
    }

    /// Lets the bare messages from `first` up to `end` go, or as many as one judgement can, if they may. Gives
    /// the offset that it has come to. The messages from there on need a judgement of their own.
    pub fn judge_span(&mut self, first: Address, end: u64) -> Result<u64> {
        let Some(topic) = self.state.catalog().topic(first.topic) else { return Ok(first.offset) };
        if topic.role != Role::Plain || first.queue >= topic.queue_count() {
            return Ok(first.offset);
        }
        let end = self.state.end_of_bare(first, end.min(first.offset + self.quota.left()))?;
        if end == first.offset {
            return Ok(end);
        }
        // Those before the last have arrived no later, unless the clock was set back by a little.
        let is_old = |last: Slot| self.now.since(self.state.arrived_at(first, last)) >= self.retention;
        let may_go_early = self.is_early && !topic.subscriptions.is_empty();
        if !may_go_early && !self.state.slot_at(first.at(end - 1))?.is_some_and(is_old) {
            return Ok(first.offset);
        }
        work::count((end - first.offset) as usize);
        self.judgement.going_together.push((first, end));
        Ok(end)
    }

    /// Lets a message go though it is unread. It stays if a consumer has it, or if it is dead or is
    /// to be retried.
    pub fn shed(&mut self, address: Address) -> Result<Parting> {
        for item in self.items_of(address) {
            if self.state.lease(item).is_some()
                || self.state.tables().pending(item)?.is_some_and(|pending| pending.is_retry())
            {
                return Ok(Parting::Stays);
            }
        }
        self.let_go(address)
    }

    /// A dead letter or a retry keeps the address that it came from, and so its history.
    fn let_go(&mut self, address: Address) -> Result<Parting> {
        let tables = self.state.tables();
        if tables.first_derived(address)?.is_some() {
            return Ok(Parting::Stays);
        }
        if tables.has_more_history_than(address, HISTORY_ROWS_PER_RECORD)? {
            self.judgement.to_trim.push(address);
            self.judgement.second_looks.push((address, self.is_early));
            return Ok(Parting::AfterTrimming);
        }
        let topic = self.state.topic(address.topic);
        if topic.role != Role::Plain
            && let Some(cause) = tables.cause(address)?
        {
            self.judgement.second_looks.push((cause.origin, self.is_early));
        }
        // Removing it looks at each of these, and the judgement must end before that is too much.
        work::count(topic.subscriptions.len());
        self.judgement.going.push(address);
        Ok(Parting::Now)
    }

    fn judge_address(&mut self, address: Address, slot: Slot) -> Result<Verdict> {
        let topic = self.state.topic(address.topic);
        // An entry of the history goes with its message, and what waits goes when it is due.
        if topic.id == TopicId::HISTORY {
            return Ok(Verdict::Needed);
        }
        if topic.role == Role::Waiting {
            let withheld = self.state.tables().withheld(address)?;
            if withheld.is_some_and(|withheld| self.state.topic(withheld.topic).is_deleted) {
                self.judgement.stranded.push(address);
            }
            return Ok(Verdict::Needed);
        }
        if topic.is_deleted {
            return Ok(Verdict::Goes);
        }
        let has_readers = !topic.subscriptions.is_empty();
        let tables = self.state.tables();
        let is_courtesy =
            topic.role == Role::DeadLetters && tables.cause(address)?.is_some_and(|cause| cause.is_transient);
        let awaits_a_reader = match topic.role {
            role if role.awaits_handling() => !is_courtesy && !tables.is_handled(address)?,
            Role::Retries => !has_readers,
            _ => false,
        };
        if awaits_a_reader || self.is_owed(address, slot)? {
            return Ok(Verdict::Needed);
        }
        let is_old = self.now.since(self.state.arrived_at(address, slot)) >= self.retention;
        // For a lite message, the address in its lite topic is the one that counts.
        let may_go_early =
            self.is_early && (has_readers || is_courtesy || topic.accepts == MessageType::Lite);
        Ok(if is_old || may_go_early && self.was_passed(address)? { Verdict::Goes } else { Verdict::Young })
    }

    /// The message at `address` for each subscription to its topic.
    fn items_of(&self, address: Address) -> impl Iterator<Item = Item> + use<'a> {
        self.state.topic(address.topic).subscriptions.iter().map(move |&id| address.owed_to(id))
    }

    /// Whether every group is done with the message, and with all before it in its queue.
    fn is_below_all_that_is_owed(&mut self, address: Address) -> Result<bool> {
        if let Some(&first_owed) = self.first_owed.get(&address.queue_key()) {
            return Ok(address.offset < first_owed);
        }
        let mut first_owed = u64::MAX;
        for item in self.items_of(address) {
            first_owed = first_owed.min(self.state.first_owed(item.subscription, item.queue)?);
            work::count(1);
        }
        self.first_owed.insert(address.queue_key(), first_owed);
        Ok(address.offset < first_owed)
    }

    /// Whether some group is past it. None may be, if their filters are why it is not owed.
    fn was_passed(&mut self, address: Address) -> Result<bool> {
        if self.is_below_all_that_is_owed(address)? {
            return Ok(true);
        }
        for item in self.items_of(address) {
            if !self.state.is_unread(item)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn is_owed(&mut self, address: Address, slot: Slot) -> Result<bool> {
        if self.is_below_all_that_is_owed(address)? {
            return Ok(false);
        }
        for item in self.items_of(address) {
            work::count(1);
            if self.state.lease(item).is_some()
                || self.state.is_unread(item)? && self.is_wanted(item, slot)?
                || self.state.tables().pending(item)?.is_some()
                || self.state.is_in_tail(item)?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn is_wanted(&mut self, item: Item, slot: Slot) -> Result<bool> {
        let subscription = self.state.subscription(item.subscription);
        if subscription.amqp_queue.is_some() || self.state.topic(subscription.topic).role == Role::Retries {
            return Ok(true);
        }
        let filters = self.filters.entry(subscription.id).or_insert_with(|| {
            let of_members = &self.dispatches[subscription.id].filters;
            let logged = subscription.keeping_filters().into_iter();
            let logged = logged.map(|source| Filter::parse(source).unwrap_or(Filter::all()));
            logged.chain(of_members.live().iter().chain(of_members.absent()).cloned()).collect()
        });
        if filters.is_empty() || filters.iter().any(Filter::takes_all) {
            return Ok(true);
        }
        if !filters.iter().any(|filter| filter.may_match(slot.hint)) {
            return Ok(false);
        }
        let Ok(found) = unless_fatal(self.state.load(self.state.address_of(item), slot, 0))? else {
            return Ok(true);
        };
        Ok(filters.iter().any(|filter| filter.matches(&found.message)))
    }
}
