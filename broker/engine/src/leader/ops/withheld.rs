//! Timed messages and transactions, from the time that they are stored.

use std::time::Duration;

use reentry_store::work::Quota;

use crate::leader::parts::wakeups::Alarm;
use crate::leader::whole::Leader;
use crate::model::names::UNDECIDED_TOPIC;
use crate::model::record::{Checked, Event, Moved};
use crate::model::{
    Address, Budget, Refusal, Result, Ticket, Time, TopicId, quoted, require, unless_fatal, unless_full,
};
use crate::state::{Check, Due, ScheduleOwner, WaitsFor, Withheld};

const CHECK_INTERVAL: Duration = Duration::from_secs(30);
const MAX_CHECKS: u32 = 15;

impl Leader {
    /// Delivers some of the timed messages that are due, the earliest first.
    pub(in crate::leader) fn fire_due_timers(&mut self, quota: Quota, now: Time) -> Result<()> {
        loop {
            let dated = self.first_withheld_due(WaitsFor::Date, now)?;
            let delayed = self.first_withheld_due(WaitsFor::Delay, now)?;
            let Some(due) = dated.into_iter().chain(delayed).min() else { return Ok(()) };
            let withheld = self.withheld_of(due)?;
            self.deliver_withheld(due.address(), withheld.topic, withheld.queue, now)?;
            if quota.is_spent() {
                self.wakeups.arm(Alarm::Timers, now);
                return Ok(());
            }
        }
    }

    /// Takes back a timed message that is not due yet, and gives its id. Doing so again gives none.
    pub fn recall(&mut self, topic: &str, ticket: Ticket, now: Time) -> Result<Option<String>> {
        let (address, _) = self.open_ticket(topic, ticket, TopicId::SCHEDULE, "a recall handle")?;
        let tables = self.state.tables();
        if tables.withheld(address)?.is_none() {
            let was_recalled = tables.outcome(address)?.is_some_and(|outcome| outcome.went_to.is_none());
            require!(
                was_recalled,
                InvalidTicket,
                "it is too late to recall the message: it has been delivered"
            );
            return Ok(None);
        }
        let id = unless_fatal(self.state.load_at(address))?.ok().map(|found| found.message.id);
        self.record(now, Event::Dropped(address.into()))?;
        Ok(id)
    }

    /// Commits or rolls back a transaction. Saying the same again does nothing.
    pub fn end_transaction(&mut self, topic: &str, ticket: Ticket, commit: bool, now: Time) -> Result<()> {
        let (address, sent_to) = self.open_ticket(topic, ticket, TopicId::HALF, "a transaction")?;
        if let Some(open) = self.state.tables().withheld(address)? {
            return if commit {
                self.deliver_withheld(address, open.topic, open.queue, now)
            } else {
                self.record(now, Event::Dropped(address.into()))
            };
        }
        let refuse =
            |how: &str| Err(Refusal::InvalidTicket.because(format!("the transaction {ticket} {how}")));
        let Some(outcome) = self.state.tables().outcome(address)? else { return refuse("is not known") };
        match outcome.went_to {
            None if commit => refuse("was rolled back"),
            Some(went_to) if went_to.topic != sent_to => {
                refuse(&format!("stayed undecided through {MAX_CHECKS} checks, and is in {UNDECIDED_TOPIC}"))
            }
            Some(_) if !commit => refuse("was committed"),
            _ => Ok(()),
        }
    }

    /// Whether a transaction of `topic` is due for a check. If not, [`Interest::Checks`] will say when.
    ///
    /// [`Interest::Checks`]: crate::Interest::Checks
    pub fn has_check(&mut self, topic: TopicId, now: Time) -> Result<bool> {
        Ok(self.first_check_due(topic, now)?.is_some())
    }

    /// Takes transactions of `topic` that are due for a check, to put them to a producer. Only such
    /// checks count, so a transaction waits for as long as no producer is there to ask.
    pub fn take_checks(&mut self, topic: TopicId, mut budget: Budget, now: Time) -> Result<Vec<Check>> {
        let mut checks = Vec::new();
        while !budget.is_spent()
            && let Some(due) = self.first_check_due(topic, now)?
        {
            let address = due.address();
            let open = self.withheld_of(due)?;
            let next_due = (now + CHECK_INTERVAL).0;
            let checked = |checks| Event::Checked(Checked { address: address.into(), checks, next_due });
            match unless_fatal(self.state.check_of(address, open))? {
                Ok(check) if open.checks < MAX_CHECKS => {
                    self.record(now, checked(open.checks + 1))?;
                    budget.spend(&check.found);
                    checks.push(check);
                }
                _ => {
                    let undecided = self.use_own_topic(UNDECIDED_TOPIC, now)?;
                    if unless_full(self.deliver_withheld(address, undecided, 0, now))?.is_some() {
                        let name = &self.state.topic(open.topic).name;
                        tracing::warn!("no producer decided a transaction of {name}; see {UNDECIDED_TOPIC}");
                    } else {
                        self.record(now, checked(open.checks))?;
                    }
                    budget.messages -= 1;
                }
            }
        }
        Ok(checks)
    }

    fn first_check_due(&mut self, topic: TopicId, now: Time) -> Result<Option<Due>> {
        // A producer may name any topic, and the schedule has timers under the number of this one.
        if topic == TopicId::SCHEDULE {
            return Ok(None);
        }
        self.first_withheld_due(WaitsFor::Producer(topic), now)
    }

    fn first_withheld_due(&mut self, waits_for: WaitsFor, now: Time) -> Result<Option<Due>> {
        self.wakeups.first_due(&self.state, ScheduleOwner::Withheld(waits_for), now)
    }

    fn withheld_of(&self, due: Due) -> Result<Withheld> {
        Ok(self.state.tables().withheld(due.address())?.expect("a scheduled timer or check is withheld"))
    }

    fn deliver_withheld(&mut self, from: Address, topic: TopicId, queue: u32, now: Time) -> Result<()> {
        self.record(
            now,
            Event::Moved(Moved { from: from.into(), to: self.state.end_of(topic, queue).into() }),
        )
    }

    /// Gives where the message of a ticket is or was withheld, and the topic that it was sent to.
    /// It refuses unless that is `topic`, and the message waits in `withheld_in`.
    fn open_ticket(
        &self,
        topic: &str,
        ticket: Ticket,
        withheld_in: TopicId,
        kind: &str,
    ) -> Result<(Address, TopicId)> {
        let contents = self.state.seal().open_ticket(ticket)?;
        let address = contents.withheld_at;
        let tables = self.state.tables();
        let is_its_message = tables.epoch_of_withheld(address)?.is_none_or(|epoch| epoch == contents.epoch);
        require!(
            is_its_message,
            InvalidTicket,
            "the message of {ticket} was lost before it reached the disk"
        );
        let is_for_topic = self.state.catalog().topic_id(topic) == Some(contents.sent_to)
            && tables.withheld(address)?.is_none_or(|withheld| withheld.topic == contents.sent_to);
        require!(
            address.topic == withheld_in && is_for_topic,
            InvalidTicket,
            "{ticket} is not {kind} of the topic {}",
            quoted(topic)
        );
        Ok((address, contents.sent_to))
    }
}
