//! The life of one message, from its history and from each group that reads its topic.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::load::Original;
use crate::model::record::Event;
use crate::model::{
    Action, Attempt, EntryName, Filter, Found, Item, Result, SubscriptionId, Time, unless_fatal,
};
use crate::state::whole::State;

/// How many of the things that happened to it in one group are shown.
const MOST_STEPS: usize = 1024;

/// What has become of a message in one group.
#[derive(Clone, Debug, PartialEq)]
pub struct Trace {
    /// The group.
    pub group: Arc<str>,
    /// What has happened, oldest first.
    pub steps: Vec<(Time, Happening)>,
    /// Where that has left it.
    pub standing: Standing,
    /// Its name among the group's dead letters or waiting retries, if it is in one of those lists.
    pub entry: Option<EntryName>,
    /// Whether it is still to be delivered, and the group's breaker is tripped.
    pub is_held_by_breaker: bool,
}

/// Something that happened to a message.
#[derive(Clone, Debug, PartialEq)]
pub enum Happening {
    /// A delivery failed. The message was to come again at this time. Without a time, it was dead.
    Failed(Attempt, Option<Time>),
    /// An operator's job acted on it.
    Worked(Action),
    /// It was acked after it had failed.
    Acked,
}

/// Where a message stands with a group.
#[derive(Clone, Debug, PartialEq)]
pub enum Standing {
    /// It waits for its first delivery.
    Unread,
    /// This consumer has it.
    InFlight(String),
    /// It comes again at this time.
    Waiting(Time),
    /// It is among the dead letters.
    Dead,
    /// It was dead, and has been purged.
    Purged,
    /// It was dead, and has been redriven to another topic.
    Moved,
    /// The group's filter does not want it.
    Unwanted,
    /// The group passed it without consuming it: it began later or was reset, or an AMQP queue
    /// was purged, dropped it at a limit or sent it to its dead-letter exchange.
    Skipped,
    /// An operator cancelled its retry.
    Cancelled,
    /// A consumer acked it, or committed past it.
    Done,
}

impl State {
    /// The life of a message that a search has just found, in each group that has to do with it.
    pub fn trace(&self, found: &Found) -> Result<Vec<Trace>> {
        let address = found.address;
        let mut ids = BTreeSet::from_iter(self.topic(address.topic).subscriptions.iter().copied());
        // A subscription that is deleted by now still shows in the history.
        let mut from = SubscriptionId(1);
        while let Some(id) = self.tables().history_from(address, Some(from))?.and_then(|row| row.subscription)
        {
            ids.insert(id);
            from = SubscriptionId(id.0 + 1);
        }
        let mut traces = Vec::new();
        for id in ids {
            let item = address.owed_to(id);
            let steps = self.steps(item)?;
            let standing = self.standing(item, found, steps.last().map(|(_, happening)| happening))?;
            let group = self.group_of(id);
            let is_held_by_breaker = group.settings.breaker_opened_at.is_some()
                && matches!(standing, Standing::Unread | Standing::Waiting(_));
            let entry = self.entry_name_of(item)?;
            traces.push(Trace { group: group.name.clone(), standing, steps, entry, is_held_by_breaker });
        }
        Ok(traces)
    }

    fn steps(&self, item: Item) -> Result<Vec<(Time, Happening)>> {
        let mut steps = Vec::new();
        for number in self.tables().history(self.address_of(item), Some(item.subscription), u64::MAX) {
            let Ok(Original { time, event, .. }) = unless_fatal(self.read_history(number?))? else {
                continue;
            };
            let happening = match event {
                Event::Failed(failed) => {
                    let due = failed.due.map(Time);
                    Happening::Failed(failed.into_attempt(time), due)
                }
                Event::Worked(worked) => Happening::Worked(worked.action().into()),
                _ => Happening::Acked,
            };
            steps.push((time, happening));
            if steps.len() == MOST_STEPS {
                break;
            }
        }
        steps.reverse();
        Ok(steps)
    }

    fn standing(&self, item: Item, found: &Found, last_step: Option<&Happening>) -> Result<Standing> {
        if let Some(lease) = self.lease(item) {
            return Ok(if lease.acked {
                Standing::Done
            } else {
                Standing::InFlight(lease.terms.consumer.clone())
            });
        }
        if let Some(pending) = self.tables().pending(item)? {
            let comes_again = pending.is_retry() || pending.was_delivered;
            return Ok(if comes_again { Standing::Waiting(pending.due) } else { Standing::Unread });
        }
        let subscription = self.subscription(item.subscription);
        // If the group has gone back since, the history says nothing about where the message stands.
        let is_owed_anew =
            self.last_history_of(item)?.is_some_and(|number| subscription.rewinds.went_back_to(item, number));
        if let Some(death) = self.death_of(item)? {
            let is_purged = match death.shown_at {
                Some(letter) => self.slot_at(letter.into())?.is_none(),
                None => false,
            };
            if !is_purged {
                return Ok(Standing::Dead);
            }
            if !is_owed_anew {
                return Ok(Standing::Purged);
            }
        }
        if !self.is_unread(item)? && self.tail_with(item, &found.message).is_some() {
            return Ok(Standing::Unread);
        }
        let fifo_key = self.topic_of(item.subscription).fifo_key_of(&found.message);
        let is_passed_over =
            self.passed_run_of(item)?.is_some() || subscription.tails.was_passed(item, fifo_key);
        // What was kept for a member that never came back was dropped by later filters.
        let filters =
            if is_passed_over { subscription.keeping_filters() } else { subscription.filters_at(item) };
        let is_wanted =
            filters.into_iter().flat_map(Filter::parse).any(|filter| filter.matches(&found.message));
        if !subscription.is_deleted && self.is_unread(item)? {
            return Ok(if is_wanted { Standing::Unread } else { Standing::Unwanted });
        }
        let last_step = if is_owed_anew { None } else { last_step };
        Ok(match last_step {
            Some(Happening::Worked(Action::CancelRetry)) => Standing::Cancelled,
            Some(Happening::Worked(Action::Move)) => Standing::Moved,
            _ if !is_wanted && (last_step.is_none() || is_passed_over) => Standing::Unwanted,
            Some(Happening::Worked(Action::Redrive)) if !is_wanted => Standing::Unwanted,
            _ if is_passed_over => Standing::Skipped,
            Some(Happening::Acked) => Standing::Done,
            _ if subscription.is_deleted => Standing::Skipped,
            _ => Standing::Done,
        })
    }
}
