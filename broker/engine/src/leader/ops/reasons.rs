//! Reasons that come apart from their failures, as no stock client's failure call has room for one.

use std::sync::Arc;

use crate::leader::room::Tier;
use crate::leader::whole::Leader;
use crate::model::record::{Event, Relocated};
use crate::model::{Address, Handle, Item, Mode, Refusal, Result, Time, quoted, require, shortened_reason};
use crate::state::Search;

/// A group's attempts at a message. Programs reuse ids, so it may be several messages.
#[derive(Default)]
pub struct Attempts {
    /// Those that consumers may be working on.
    current: Vec<Item>,
    /// The latest failure, with its number in the history.
    latest: Option<(u64, Item)>,
}

impl Leader {
    /// Finds the current attempts of `group` at the message with this id, and its latest failed one.
    pub fn attempts_at(&self, group: &str, id: &str) -> Result<Attempts> {
        self.state.find_group(group)?;
        let quota = self.quota();
        let mut search = Search::new(id);
        let mut attempts = Attempts::default();
        while !search.is_over() && !quota.is_spent() {
            if let Some(found) = self.state.search_everywhere(&mut search)?
                && found.message.id == id
                && let Some(subscription) = self.state.subscription_to(group, found.address.topic)
                && !self.state.is_requeued_copy(found.address)?
            {
                let item = found.address.owed_to(subscription);
                if self.may_be_at_work_on(item)? {
                    attempts.current.push(item);
                } else if let Some(number) = self.state.last_failure_of(item)? {
                    attempts.latest = attempts.latest.max(Some((number, item)));
                }
            }
        }
        let has_any = !attempts.current.is_empty() || attempts.latest.is_some();
        require!(has_any || search.is_over(), TooMany, "too many messages have the id {}", quoted(id));
        require!(
            has_any,
            MessageNotFound,
            "the group {} neither holds nor has failed a message with the id {}",
            quoted(group),
            quoted(id)
        );
        Ok(attempts)
    }

    /// The attempt that a handle stands for.
    pub fn attempt_of(&self, handle: Handle, now: Time) -> Result<Attempts> {
        let item = self.state.leased_item(handle, now);
        let item = item.ok_or_else(|| Refusal::MessageNotFound.because("the delivery is over"))?;
        Ok(Attempts { current: vec![item], latest: None })
    }

    /// The topics that the messages of `attempts` are read from.
    pub fn topics_of_attempts(&self, attempts: &Attempts) -> Vec<Arc<str>> {
        let items = attempts.current.iter().copied().chain(attempts.latest.map(|(_, item)| item));
        items.map(|item| self.state.topic_of(item.subscription).name_for_senders()).collect()
    }

    /// In offset mode the broker knows only that the group has not committed past a message.
    fn may_be_at_work_on(&self, item: Item) -> Result<bool> {
        if self.state.group_of(item.subscription).mode == Mode::Lease {
            return Ok(self.state.lease(item).is_some());
        }
        if let Some(pending) = self.state.tables().pending(item)? {
            return Ok(pending.requeued_at().is_some() || !pending.is_retry());
        }
        let subscription = self.state.subscription(item.subscription);
        let has_new_history = self.state.last_history_of(item)? >= Some(subscription.history_at_rewind);
        Ok(item.offset >= subscription.position(item.queue) && !has_new_history)
    }

    /// Makes `reason` that of the current attempts, should they fail. If there are none, it becomes that
    /// of the latest. The attempts must have been found in the same hold of the lock.
    pub fn give_reason(&mut self, attempts: Attempts, reason: &str, now: Time) -> Result<()> {
        let reason = &shortened_reason(reason);
        require!(!reason.trim().is_empty(), BodyEmpty, "the reason is blank");
        if attempts.current.is_empty()
            && let Some((number, item)) = attempts.latest
        {
            return self.rewrite_reason(number, item, reason, now);
        }
        for item in attempts.current {
            self.given_reasons.add((item, self.token_of(item)), reason.to_string());
        }
        Ok(())
    }

    /// The reason that was given for the attempt at `item` which is about to fail.
    pub(super) fn take_given_reason(&mut self, item: Item) -> Option<String> {
        if self.given_reasons.is_empty() {
            return None;
        }
        self.given_reasons.take((item, self.token_of(item)))
    }

    pub(super) fn token_of(&self, item: Item) -> Option<u64> {
        self.state.lease(item).map(|lease| lease.terms.token)
    }

    fn rewrite_reason(&mut self, number: u64, item: Item, reason: &str, now: Time) -> Result<()> {
        self.require_room(Tier::Returns, None, reason.len())?;
        let original = self.state.read_history(number)?;
        let Event::Failed(mut failed) = original.event else {
            unreachable!("the entry was found as a failure")
        };
        failed.reason = reason.into();
        let mut record = Vec::new();
        Event::Failed(failed).measure(original.time).write(&mut record);
        let addresses = vec![Address::in_history(number).into()];
        self.record(now, Event::Relocated(Relocated { addresses, record: record.into(), keys: Vec::new() }))?;
        self.show_reason_at_breaker(item.subscription, reason);
        Ok(())
    }
}
