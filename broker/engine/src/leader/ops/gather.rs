//! Chooses the messages of one receive. As a rule, what is due again comes before what is new.
//!
//! It only reads. The leader logs the batch once that is whole.

use std::collections::BTreeMap;
use std::time::Duration;

use reentry_store::Slot;
use reentry_store::work::{self, Quota};

use super::order::Order;
use super::received::Delivery;
use crate::leader::parts::arrivals::Arrivals;
use crate::leader::parts::commits::Commits;
use crate::leader::parts::filters::MemberFilters;
use crate::model::limits::MAX_BODY;
use crate::model::record::{Kept, Leased, Offsets, TailGrowth};
use crate::model::{
    Address, Budget, Filter, Item, MemberId, Message, MessageType, Result, Role, SubscriptionId, Time,
    unless_fatal,
};
use crate::state::{ATTEMPTS_SHOWN, Due, Pending, ScheduleOwner, State, Subscription, Topic, Unopened};

/// A message that has seen this many consumers vanish is a *suspect*. It is handed out alone, so
/// that the next consumer that vanishes shows whether it is the cause.
const SUSPECT_VANISHES: u16 = 2;
/// How far a member may run ahead of those whose filters differ, leaving messages for them.
const MAX_LEFT_FOR_OTHERS: usize = 1024;
/// The most offsets without a message that one batch passes in a queue with skipped messages.
const MOST_LEAPT: u64 = 1024;
/// A row is written only when the batch is applied, so its work is counted ahead.
const WORK_OF_ROW: usize = 8;

/// What a message counts as against [`MAX_LEFT_FOR_OTHERS`], as each receive reads it again.
fn weight_of(found: &Unopened) -> usize {
    1 + found.body_size.min(MAX_BODY) / 4096
}

#[derive(Clone, Copy)]
pub(super) struct Request {
    pub subscription: SubscriptionId,
    pub member: MemberId,
    /// The token that the leases will have.
    pub token: u64,
    pub budget: Budget,
    pub quota: Quota,
    pub in_order: bool,
    /// A message that has not failed yet tells more about whether there is an outage.
    pub prefers_unread: bool,
    pub fifo_rows: usize,
    /// How many messages the disk has room to keep as pending, beside those that are delivered.
    pub spare_rows: usize,
    pub crashed_before: Option<Time>,
    pub now: Time,
}

/// What one receive has decided.
#[derive(Default)]
pub(super) struct Batch {
    pub deliveries: Vec<Delivery<Unopened>>,
    /// The record for each queue that was touched, without its terms.
    pub by_queue: BTreeMap<u32, Leased>,
    /// Pending messages that no filter wants any more.
    pub unwanted: Vec<Item>,
    /// Pending messages that only an absent member wants.
    pub to_park: Vec<Item>,
    pub undeliverable: Vec<Undeliverable>,
    /// When the first pending message that is not due yet will be.
    pub next_due: Option<Time>,
    pub lateness_of_retries: Vec<Duration>,
    /// Whether it has dealt with any pending message, which may clear the way for another member.
    pub has_taken_pending: bool,
    /// Whether it stopped at messages that another member must take first.
    pub is_blocked: bool,
    pub met_suspect: bool,
    pub took_suspect: bool,
    pub is_out_of_work: bool,
    /// Whether it stopped at a message that it could neither deliver nor keep.
    pub is_out_of_room: bool,
    /// Whether it stopped at a retry whose failure is not committed yet.
    pub met_hidden_retry: bool,
}

/// A message that no consumer can be given, so that it becomes a dead letter.
pub(super) struct Undeliverable {
    pub item: Item,
    pub failures: u32,
    pub reason: String,
}

/// Who wants a message.
enum Verdict {
    ThisMember(Unopened),
    /// Only a member with another filter.
    AnotherMember(Unopened),
    /// Only a member that has left.
    AnAbsentMember(Unopened),
    Nobody,
    Damaged(String),
}

pub(super) struct Gatherer<'a> {
    state: &'a State,
    commits: &'a Commits,
    subscription: &'a Subscription,
    topic: &'a Topic,
    filters: &'a MemberFilters,
    own_filter: &'a Filter,
    request: Request,
    /// Whether messages without a message group keep the order of their queue.
    keeps_queue_order: bool,
    /// Whether it has looked at any message. It does so once, however small its quota is.
    has_begun: bool,
    left_for_others: usize,
    order: Order<'a>,
    /// By queue and FIFO key.
    tail_growth: BTreeMap<(u32, u64), TailGrowth>,
    batch: Batch,
}

impl<'a> Gatherer<'a> {
    pub fn new(state: &'a State, commits: &'a Commits, filters: &'a MemberFilters, request: Request) -> Self {
        let subscription = state.subscription(request.subscription);
        let topic = state.topic(subscription.topic);
        Self {
            state,
            commits,
            subscription,
            topic,
            filters,
            own_filter: filters.of(request.member).expect("the member is subscribed"),
            order: Order::new(state, subscription, request.fifo_rows),
            tail_growth: BTreeMap::new(),
            request,
            keeps_queue_order: state.group(subscription.group).settings.fifo
                || topic.accepts == MessageType::Fifo
                || topic.role == Role::Lite,
            has_begun: false,
            left_for_others: 0,
            batch: Batch::default(),
        }
    }

    pub fn gather(mut self) -> Result<Batch> {
        if self.request.prefers_unread {
            self.gather_unread()?;
            if self.batch.deliveries.is_empty() {
                self.gather_pending()?;
            }
        } else {
            self.gather_pending()?;
            self.gather_unread()?;
        }
        for ((queue, _), growth) in std::mem::take(&mut self.tail_growth) {
            self.record_for(queue).tails.push(growth);
        }
        self.batch.is_blocked = self.batch.met_suspect || self.left_for_others >= MAX_LEFT_FOR_OTHERS;
        self.batch.is_out_of_work |= self.is_out_of_work();
        Ok(self.batch)
    }

    fn gather_pending(&mut self) -> Result<()> {
        if self.subscription.pending.all > 0 {
            self.gather_due()?;
        }
        let batch = &mut self.batch;
        batch.has_taken_pending = !(batch.deliveries.is_empty()
            && batch.unwanted.is_empty()
            && batch.to_park.is_empty()
            && batch.undeliverable.is_empty());
        Ok(())
    }

    fn gather_due(&mut self) -> Result<()> {
        let tables = self.state.tables();
        let mut from = Due::default();
        while self.is_open()
            && self.left_for_others < 2 * MAX_LEFT_FOR_OTHERS
            && let Some(due) = tables.scheduled_from(ScheduleOwner::Deliveries(self.subscription.id), from)?
        {
            if due.time > self.request.now {
                self.batch.next_due = Some(due.time);
                break;
            }
            if self.commits.hides_retry(due.item()) {
                self.batch.met_hidden_retry = true;
                break;
            }
            from = due.next();
            self.has_begun = true;
            let pending = tables.pending(due.item())?.expect("what is scheduled is pending");
            // After a commit that went back, an earlier message may have joined its FIFO queue.
            if tables.is_first_in_fifo(due.item(), pending.fifo_key)? && self.is_committed(due.item()) {
                self.consider_due(due.item(), pending)?;
            }
        }
        Ok(())
    }

    /// A message can be pending before it is committed: it may have expired at once, and been redriven.
    fn is_committed(&self, item: Item) -> bool {
        item.offset < self.commits.visible_end(self.topic, item.queue)
    }

    fn consider_due(&mut self, item: Item, pending: Pending) -> Result<()> {
        let failures = pending.failures;
        match self.judge_pending(item)? {
            Verdict::ThisMember(found) if pending.vanishes >= SUSPECT_VANISHES => {
                self.batch.met_suspect = true;
                if self.batch.deliveries.is_empty() && self.state.in_flight(self.request.member) == 0 {
                    self.batch.took_suspect = true;
                    self.take(item, found, Some(pending));
                }
            }
            Verdict::ThisMember(found) => {
                if self.has_room_for(&found) {
                    if pending.has_failed() {
                        self.batch.lateness_of_retries.push(self.request.now.since(pending.due));
                    }
                    self.take(item, found, Some(pending));
                    self.gather_followers(item, pending.fifo_key)?;
                }
            }
            Verdict::AnotherMember(found) => self.left_for_others += weight_of(&found),
            Verdict::AnAbsentMember(_) => self.batch.to_park.push(item),
            Verdict::Nobody if pending.is_retry() => {
                let reason = "it waited for a retry, but no member's filter matches it any more".into();
                self.batch.undeliverable.push(Undeliverable { item, failures, reason });
            }
            Verdict::Nobody => self.batch.unwanted.push(item),
            Verdict::Damaged(reason) => {
                self.batch.undeliverable.push(Undeliverable { item, failures, reason })
            }
        }
        Ok(())
    }

    /// Adds what stands behind `item` in its FIFO queue, for as long as nothing speaks against it.
    fn gather_followers(&mut self, mut item: Item, fifo_key: u64) -> Result<()> {
        if !self.request.in_order || fifo_key == 0 {
            return Ok(());
        }
        let tables = self.state.tables();
        while self.is_open()
            && let Some(follower) = tables.fifo_after(item, fifo_key)?
            && self.subscription.leases.get(follower).is_none()
            && let Some(pending) = tables.pending(follower)?
            && self.is_committed(follower)
            && !self.commits.hides_retry(follower)
            && pending.due <= self.request.now
            && pending.vanishes < SUSPECT_VANISHES
            && let Verdict::ThisMember(found) = self.judge_pending(follower)?
            && self.has_room_for(&found)
        {
            self.take(follower, found, Some(pending));
            item = follower;
        }
        Ok(())
    }

    fn gather_unread(&mut self) -> Result<()> {
        let mut arrivals = Arrivals::from_cursors(self.state, self.commits, self.subscription.id)?;
        while self.is_open()
            && let Some((address, slot)) = arrivals.peek()
        {
            self.has_begun = true;
            let item = address.owed_to(self.subscription.id);
            if self.would_leap(item) || !self.consider_unread(item, slot)? {
                break;
            }
            self.record_for(item.queue).cursor = item.offset + 1;
            arrivals.advance()?;
        }
        Ok(())
    }

    /// Whether the cursor would pass many skipped messages at once that have gone. It stops before
    /// them, and then passes them in steps.
    fn would_leap(&mut self, item: Item) -> bool {
        let skipped = self.subscription.skipped();
        let leaps = skipped > MOST_LEAPT
            && self.batch.by_queue.get(&item.queue).is_some_and(|leased| {
                leased.cursor > self.subscription.cursor(item.queue)
                    && item.offset - leased.cursor > MOST_LEAPT
            });
        self.batch.is_out_of_work |= leaps;
        leaps
    }

    /// Gives whether the cursor passes `item`. It stays owed then only if it is leased, kept or in a tail.
    fn consider_unread(&mut self, item: Item, slot: Slot) -> Result<bool> {
        let verdict = self.judge_unread(item.in_topic(self.topic.id), slot)?;
        if let Verdict::ThisMember(found) | Verdict::AnotherMember(found) | Verdict::AnAbsentMember(found) =
            &verdict
            && let Some(message) = found.message()
            && self.joins_tail(item, message)?
        {
            return Ok(true);
        }
        match verdict {
            Verdict::ThisMember(found) if !self.has_room_for(&found) => return Ok(false),
            Verdict::ThisMember(found) => match self.fifo_key_at(&found) {
                0 => self.take(item, found, None),
                fifo_key => {
                    let is_free = self.order.is_free(item, fifo_key)?;
                    if !is_free && !self.take_spare_row() {
                        return Ok(false);
                    }
                    self.keep(item, fifo_key, false);
                    self.order.note_row(item, fifo_key, is_free && self.request.in_order);
                    if is_free {
                        self.take(item, found, None);
                    }
                }
            },
            Verdict::AnotherMember(_) if self.left_for_others >= MAX_LEFT_FOR_OTHERS => return Ok(false),
            Verdict::AnotherMember(_) | Verdict::AnAbsentMember(_) if !self.take_spare_row() => {
                return Ok(false);
            }
            Verdict::AnotherMember(found) => {
                self.left_for_others += weight_of(&found);
                self.keep_for_another(item, &found, false);
            }
            Verdict::AnAbsentMember(found) => self.keep_for_another(item, &found, true),
            Verdict::Damaged(reason) => {
                self.batch.undeliverable.push(Undeliverable { item, failures: 0, reason });
                self.keep(item, 0, false);
            }
            Verdict::Nobody => {}
        }
        Ok(true)
    }

    /// Adds a wanted message to the tail of its FIFO queue, if that has one or is to have one.
    fn joins_tail(&mut self, item: Item, message: &Message) -> Result<bool> {
        let keeps_order = self.fifo_key_of(message) != 0;
        if !keeps_order && self.subscription.tails.open.is_empty() {
            return Ok(false);
        }
        let fifo_key = self.topic.fifo_key_of(message);
        let joins = self.order.has_tail(item, fifo_key)
            || keeps_order
                && !self.order.is_free(item, fifo_key)?
                && self.order.begin_tail(item, fifo_key, message)?;
        if joins {
            let first = TailGrowth { fifo_key, first: item.offset, count: 0 };
            self.tail_growth.entry((item.queue, fifo_key)).or_insert(first).count += 1;
        }
        Ok(joins)
    }

    /// Gives whether there was one.
    fn take_spare_row(&mut self) -> bool {
        match self.request.spare_rows.checked_sub(1) {
            Some(left) => self.request.spare_rows = left,
            None => self.batch.is_out_of_room = true,
        }
        !self.batch.is_out_of_room
    }

    fn keep_for_another(&mut self, item: Item, found: &Unopened, is_parked: bool) {
        let fifo_key = self.fifo_key_at(found);
        self.keep(item, fifo_key, is_parked);
        self.order.note_row(item, fifo_key, false);
    }

    fn keep(&mut self, item: Item, fifo_key: u64, is_parked: bool) {
        work::count(WORK_OF_ROW);
        self.record_for(item.queue).kept.push(Kept { offset: item.offset, fifo_key, is_parked });
    }

    /// An unread message that may have to keep an order has been read for its verdict.
    fn fifo_key_at(&self, found: &Unopened) -> u64 {
        found.message().map_or(0, |message| self.fifo_key_of(message))
    }

    /// Names the FIFO queue that a message must keep its order in. Zero is for none.
    fn fifo_key_of(&self, message: &Message) -> u64 {
        if message.message_group.is_empty() && !self.keeps_queue_order {
            return 0;
        }
        self.topic.fifo_key_of(message)
    }

    fn judge_pending(&self, item: Item) -> Result<Verdict> {
        let address = item.in_topic(self.topic.id);
        let slot = self.state.slot_at(address)?.expect("a pending message has a slot");
        // Its row has its FIFO key.
        self.judge(address, slot, |_| false)
    }

    fn judge_unread(&self, address: Address, slot: Slot) -> Result<Verdict> {
        let item = address.owed_to(self.subscription.id);
        let mut all_filters = self.filters.live().iter().chain(self.filters.absent());
        let is_passed_over = !all_filters.any(|filter| filter.may_match(slot.hint))
            // A message that was sent back in offset mode may lie ahead of the cursor. It comes when it is due.
            || self.subscription.pending.all > 0 && self.state.tables().pending(item)?.is_some()
            || self.subscription.skipped() > 0 && !self.state.is_unread(item)?;
        if is_passed_over {
            return Ok(Verdict::Nobody);
        }
        let has_any_order = self.keeps_queue_order || !self.subscription.tails.open.is_empty();
        self.judge(address, slot, |found| has_any_order || found.may_have_message_group())
    }

    /// It reads the message only for a filter, or if it `may_keep_order`.
    #[inline]
    fn judge(
        &self,
        address: Address,
        slot: Slot,
        may_keep_order: impl Fn(&Unopened) -> bool,
    ) -> Result<Verdict> {
        let mut found = match unless_fatal(self.state.locate(address, slot, ATTEMPTS_SHOWN))? {
            Ok(found) => found,
            Err(damage) => return Ok(Verdict::Damaged(damage.to_string())),
        };
        if self.own_filter.takes_all() && !may_keep_order(&found) {
            return Ok(Verdict::ThisMember(found));
        }
        let message = match found.read() {
            Ok(message) => message,
            Err(damage) => return Ok(Verdict::Damaged(damage.to_string())),
        };
        let mut other_filters = self.filters.live().iter().filter(|filter| *filter != self.own_filter);
        Ok(if self.own_filter.matches(message) {
            Verdict::ThisMember(found)
        } else if other_filters.any(|filter| filter.matches(message)) {
            Verdict::AnotherMember(found)
        } else if self.filters.absent().any(|filter| filter.matches(message)) {
            Verdict::AnAbsentMember(found)
        } else {
            Verdict::Nobody
        })
    }

    fn is_open(&self) -> bool {
        let has_stopped = self.batch.met_suspect || self.batch.met_hidden_retry;
        !self.request.budget.is_spent() && !has_stopped && !self.is_out_of_work()
    }

    fn is_out_of_work(&self) -> bool {
        self.has_begun && self.request.quota.is_spent()
    }

    fn has_room_for(&mut self, found: &Unopened) -> bool {
        self.batch.deliveries.is_empty() || self.request.budget.fits(found.body_size)
    }

    fn record_for(&mut self, queue: u32) -> &mut Leased {
        self.batch.by_queue.entry(queue).or_insert_with(|| Leased {
            items: Offsets::in_queue(self.subscription.id, queue),
            cursor: self.subscription.cursor(queue),
            ..Leased::default()
        })
    }

    fn take(&mut self, item: Item, found: Unopened, pending: Option<Pending>) {
        let is_from_before_a_crash = self.request.crashed_before.is_some_and(|crash| {
            self.topic.by_present_clock(found.address, found.stored_at, self.state.lost_time()) < crash
        });
        found.charge(&mut self.request.budget);
        self.record_for(item.queue).items.push(item.offset);
        self.batch.deliveries.push(Delivery {
            found,
            handle: self.state.seal().handle(item, self.request.token),
            reconsume_times: pending.map_or(0, |pending| pending.failures),
            is_redelivery: is_from_before_a_crash || pending.is_some_and(|pending| pending.was_delivered),
        });
    }
}
