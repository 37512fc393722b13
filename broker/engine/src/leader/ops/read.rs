//! Reading a topic by offset. That owes nothing, and changes no state.
//!
//! The leader only finds the messages that a reader may want. Their records are read, and its filter
//! is applied, when the result is opened.

use reentry_store::work::Quota;

use crate::leader::parts::arrivals::Arrivals;
use crate::leader::parts::breaker::Rank;
use crate::leader::whole::Leader;
use crate::model::{
    Address, Budget, Filter, Found, Result, SubscriptionId, Time, TopicId, require, unless_fatal,
};
use crate::state::{ATTEMPTS_SHOWN, Unopened};

/// Few messages may pass an SQL filter, so a reader with one gets more than it wants to look at. If all pass,
/// the rest has been found in vain.
fn candidates_for_sql(wanted: Budget) -> Budget {
    Budget { messages: wanted.messages.saturating_mul(4).clamp(128, 1024), bytes: 1 << 20 }
}

/// The messages that a reader may want, unopened.
#[derive(Debug)]
pub struct Candidates {
    unopened: Vec<Unopened>,
    filter: Filter,
    budget: Budget,
    work_per_call: u64,
}

/// What [`Leader::read`] found.
#[derive(Debug)]
pub struct Reading<M = Vec<Found>> {
    /// The messages, oldest first.
    pub messages: M,
    /// For each queue, where the next reading begins.
    pub positions: Vec<u64>,
    /// Whether there is more to look at already.
    pub more: bool,
}

/// What [`Leader::pull`] found.
#[derive(Debug)]
pub struct Pulled<M = Vec<Found>> {
    /// The messages that match, in order, without their attempts.
    pub messages: M,
    /// Where the next pull begins.
    pub next: u64,
    /// The offset of the queue's oldest message.
    pub first: u64,
    /// The offset that the queue's next message will have.
    pub end: u64,
    /// The subscription that pulls, and for how many messages its valve has been charged.
    charge: Option<(SubscriptionId, usize)>,
}

impl Candidates {
    /// Whether there is nothing to open.
    pub fn is_empty(&self) -> bool {
        self.unopened.is_empty()
    }

    /// Gives those that the reader gets, and the addresses of those that are left for its next call.
    fn open(self) -> (Vec<Found>, Vec<Address>) {
        let Self { unopened, filter, mut budget, work_per_call } = self;
        // Only a filter can make this take long, as a budget bounds the rest.
        let quota = Quota::of(if filter.source().sql { work_per_call } else { u64::MAX });
        let mut messages = Vec::with_capacity(unopened.len().min(budget.messages));
        let mut unopened = unopened.into_iter();
        while let Some(next) = unopened.as_slice().first()
            && (messages.is_empty() || budget.fits(next.body_size))
            && let Some(next) = unopened.next()
        {
            let mut budget_after = budget;
            next.charge(&mut budget_after);
            // Damage has been logged, and a reader must not stall on it.
            if let Ok(found) = next.open()
                && filter.matches(&found.message)
            {
                budget = budget_after;
                messages.push(found);
            }
            if quota.is_spent() {
                break;
            }
        }
        (messages, unopened.map(|left| left.address).collect())
    }
}

impl Reading<Candidates> {
    /// Reads the messages, which needs no engine. [`Leader::note_read`] is to learn how many there were.
    pub fn open(self) -> Reading {
        let Self { messages, mut positions, more } = self;
        let (messages, left) = messages.open();
        for address in left.iter().rev() {
            positions[address.queue as usize] = address.offset;
        }
        Reading { messages, positions, more: more || !left.is_empty() }
    }
}

impl Pulled<Candidates> {
    /// Reads the messages, which needs no engine. [`Leader::note_pulled`] and [`Leader::note_read`] are to
    /// learn of them.
    pub fn open(self) -> Pulled {
        let Self { messages, next, first, end, charge } = self;
        let (messages, left) = messages.open();
        Pulled { messages, next: left.first().map_or(next, |address| address.offset), first, end, charge }
    }
}

/// What a reader wants of the messages that it comes to.
struct Reader<'a> {
    filter: &'a Filter,
    budget: Budget,
    most_attempts: usize,
    /// What this subscription has finished in lease mode is left out.
    finished_by: Option<SubscriptionId>,
}

impl Leader {
    /// Reads on from `positions`, one for each queue. Those that are missing count as zero.
    pub fn read(
        &mut self,
        topic: TopicId,
        positions: &[u64],
        filter: &Filter,
        budget: Budget,
    ) -> Result<Reading<Candidates>> {
        let mut positions = positions.to_vec();
        positions.resize(self.state.require_topic(topic)?.queues.len(), 0);
        self.topic_use.get_or_default(topic).is_read_by_offset = true;
        let mut arrivals =
            Arrivals::new(&self.state, &self.commits, topic, (0..).zip(positions.iter().copied()))?;
        let reader = Reader { filter, budget, most_attempts: ATTEMPTS_SHOWN, finished_by: None };
        let pass = |passed: Address| positions[passed.queue as usize] = passed.offset + 1;
        let messages = self.find_candidates(reader, &mut arrivals, pass)?;
        Ok(Reading { messages, positions, more: arrivals.peek().is_some() })
    }

    /// Reads one queue from `offset` on. Past the end it finds nothing, and `next` is the end.
    /// For the subscription of a `reader`, it leaves out what the group finished in lease mode.
    pub fn pull(
        &mut self,
        topic: TopicId,
        reader: Option<SubscriptionId>,
        queue: u32,
        offset: u64,
        filter: &Filter,
        budget: Budget,
    ) -> Result<Pulled<Candidates>> {
        self.state.check_queue(topic, queue)?;
        require!(!self.state.topic(topic).is_deleted, TopicNotFound, "the topic has been deleted");
        self.topic_use.get_or_default(topic).is_read_by_offset = true;
        let finished_by = reader.filter(|&id| {
            let subscription = self.state.catalog().subscription(id);
            subscription.is_some_and(|it| it.topic == topic && offset < it.finished_below(queue))
        });
        let mut arrivals = Arrivals::new(&self.state, &self.commits, topic, [(queue, offset)])?;
        let mut next = offset;
        let wanted = Reader { filter, budget, most_attempts: 0, finished_by };
        let messages = self.find_candidates(wanted, &mut arrivals, |passed| next = passed.offset + 1)?;

        let end = self.commits.visible_end(self.state.topic(topic), queue);
        let oldest = self.state.slot_from(Address::start_of(topic, queue))?;
        Ok(Pulled {
            charge: reader.map(|id| (id, messages.unopened.len().min(budget.messages))),
            messages,
            next: if arrivals.peek().is_some() { next } else { end },
            first: oldest.map_or(end, |slot| slot.offset.min(end)),
            end,
        })
    }

    /// Charges a group's valve with what its member is about to get. It must follow the [`Leader::pull`]
    /// in the same hold of the lock, or other pulls would take the same [`Leader::allowance`].
    pub fn charge_pull(&mut self, pulled: &Pulled<Candidates>, now: Time) {
        if let Some((id, count)) = pulled.charge {
            self.pass_valve(id, count, now);
        }
    }

    /// Learns what such a pull has given in the end.
    pub fn note_pulled(&mut self, pulled: &Pulled, now: Time) {
        let run_time = self.state.run_time(now);
        let Some((id, charged)) = pulled.charge else { return };
        let batch = self.unique_number();
        if let Some(valve) = self.valve_of(id) {
            let delivered = pulled.messages.iter().map(|found| {
                let item = found.address.owed_to(id);
                (item, Rank::new(batch, found.stored_at, item))
            });
            valve.note_pulled(charged, delivered.collect(), run_time);
        }
    }

    /// Counts the messages that a reader has got.
    pub fn note_read(&mut self, count: usize) {
        self.traffic.delivered += count as u64;
    }

    /// It tells `pass` of each message that it is done with, wanted or not.
    fn find_candidates(
        &self,
        reader: Reader,
        arrivals: &mut Arrivals,
        mut pass: impl FnMut(Address),
    ) -> Result<Candidates> {
        let Reader { filter, budget, most_attempts, finished_by } = reader;
        let quota = self.quota();
        let wanted =
            if filter.source().sql && !budget.is_spent() { candidates_for_sql(budget) } else { budget };
        let mut room = self.state.affordable(wanted);
        let mut unopened = Vec::new();
        while !room.is_spent()
            && let Some((address, slot)) = arrivals.peek()
        {
            let is_finished = match finished_by {
                Some(subscription) => self.state.was_finished_in_lease_mode(address.owed_to(subscription))?,
                None => false,
            };
            if !is_finished && filter.may_match(slot.hint) {
                if !unopened.is_empty() && !room.fits(slot.weight as usize) {
                    break;
                }
                // Damage has been logged, and a reader must not stall on it.
                if let Ok(message) = unless_fatal(self.state.locate(address, slot, most_attempts))? {
                    message.charge(&mut room);
                    unopened.push(message);
                }
            }
            pass(address);
            arrivals.advance()?;
            if quota.is_spent() {
                break;
            }
        }
        Ok(Candidates { unopened, filter: filter.clone(), budget, work_per_call: self.config.work_per_call })
    }
}
