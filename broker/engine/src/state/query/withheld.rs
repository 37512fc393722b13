//! Questions about timed messages and open transactions.

use std::sync::Arc;

use crate::model::limits::label;
use crate::model::{Address, Found, Result, Ticket, Time, TopicId, names};
use crate::state::parts::rows::{Due, ScheduleOwner, WaitsFor, Withheld};
use crate::state::whole::State;

/// A question for a producer: was this transaction committed or rolled back?
#[derive(Clone, Debug)]
pub struct Check {
    /// The transaction's id.
    pub ticket: Ticket,
    /// Its message, under the name of the topic that it was sent to.
    pub found: Found,
}

impl State {
    /// When the timed message that waits at `address` is due.
    pub fn timer_due(&self, address: Address) -> Result<Option<Time>> {
        if address.topic != TopicId::SCHEDULE {
            return Ok(None);
        }
        Ok(self.tables().withheld(address)?.map(|withheld| withheld.due))
    }

    /// The open transaction whose message is at `address`, as if it were being checked.
    pub fn transaction_at(&self, address: Address) -> Result<Option<Check>> {
        match self.tables().withheld(address)? {
            Some(withheld) if address.topic == TopicId::HALF => self.check_of(address, withheld).map(Some),
            _ => Ok(None),
        }
    }

    /// Who is asked about that transaction: the producers of its topic, or those of a
    /// [checker](crate::Leader::use_checker).
    pub fn checker_at(&self, address: Address) -> Result<Option<TopicId>> {
        Ok(match self.tables().withheld(address)? {
            Some(Withheld { waits_for: WaitsFor::Producer(checker), .. }) => Some(checker),
            _ => None,
        })
    }

    /// The [checker](crate::Leader::use_checker) of a producer group, if that has ever sent in a transaction.
    pub fn find_checker(&self, user: &str, producer_group: &str) -> Option<TopicId> {
        self.catalog.topic_id(&names::checker_topic(user, label(producer_group)))
    }

    /// The topic of the transaction that `checker` is to be asked about next, due or not.
    pub fn topic_of_next_check(&self, checker: TopicId) -> Result<Option<Arc<str>>> {
        match self.tables().first_scheduled(ScheduleOwner::Withheld(WaitsFor::Producer(checker)))? {
            Some(due) => self.topic_for_rights(due.address()),
            None => Ok(None),
        }
    }

    /// The topic whose rights apply at `address`. For a message that is or was withheld there, it is
    /// the topic that the message is bound for.
    pub fn topic_for_rights(&self, address: Address) -> Result<Option<Arc<str>>> {
        let topic = match self.tables().withheld(address)? {
            Some(withheld) => withheld.topic,
            None => {
                self.tables().outcome(address)?.and_then(|outcome| outcome.went_to).unwrap_or(address).topic
            }
        };
        Ok(self.catalog.topic(topic).map(|topic| topic.name_for_senders()))
    }

    pub(crate) fn check_of(&self, address: Address, withheld: Withheld) -> Result<Check> {
        let found =
            Found { topic: self.topic(withheld.topic).name.clone(), origin: None, ..self.load_at(address)? };
        Ok(Check { ticket: self.seal.ticket(address, withheld.topic, withheld.epoch), found })
    }

    /// The row of the oldest outcome, if that was decided before `time`.
    pub(crate) fn oldest_outcome_before(&self, time: Time) -> reentry_store::Result<Option<Due>> {
        Ok(self.tables().first_scheduled(ScheduleOwner::Outcomes)?.filter(|oldest| oldest.time < time))
    }
}
