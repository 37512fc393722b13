//! Classic transactions, which belong to a producer group and are named by their physical offsets.

use reentry_engine::{Leader, Refusal, Result, TopicId};

use super::caller::ClassicCaller;
use super::located::Located;
use crate::service::access::Need;
use crate::service::clients::classic::Connection;
use crate::service::handle::Service;

impl ClassicCaller {
    /// What the caller waits on for the checks of a producer group. Any client can name any producer
    /// group, so each user's transactions are kept apart.
    pub(super) fn checked_topics(&self, engine: &Leader, group: &str) -> Result<Vec<TopicId>> {
        let user = self.user();
        let mut topics = Vec::from_iter(engine.find_checker(user, group));
        // A transaction that is no user's is for whoever may publish to its topic.
        if !user.is_empty()
            && let Some(ownerless) = engine.find_checker("", group)
            && let Some(topic) = engine.topic_of_next_check(ownerless)?
            && self.caller.principal.allows(engine, Need::Publish(&topic))
        {
            topics.push(ownerless);
        }
        Ok(topics)
    }

    /// Refuses as [`Self::end_transaction`] would for a lack of rights.
    pub fn check_ending(&self, physical_offset: u64) -> Result<()> {
        self.caller.require_at(physical_offset, |topic| Need::Publish(topic))
    }

    /// Commits or rolls back the transaction whose message has one of `ids`. Without `commit` it stays
    /// open. One that has ended already is left as it is.
    pub fn end_transaction(
        &self,
        physical_offset: u64,
        producer_group: &str,
        ids: &[Option<&str>],
        commit: Option<bool>,
    ) -> Result<()> {
        self.caller.node().run(|engine, now| {
            self.caller.principal.check_at(engine, physical_offset, |topic| Need::Publish(topic))?;
            let Some(address) = engine.address_of_physical_offset(physical_offset) else { return Ok(()) };
            let Some(open) = engine.transaction_at(address)? else { return Ok(()) };
            // The id tells it from a message that a crash lost at the same place.
            let has_id = ids.contains(&Some(&open.found.message.id));
            let checkers = [self.user(), ""].map(|user| engine.find_checker(user, producer_group));
            if !has_id || !checkers.contains(&engine.checker_at(open.found.address)?) {
                let problem = "the transaction has another id, producer group or user";
                return Err(Refusal::InvalidTicket.because(problem));
            }
            match commit {
                Some(commit) => engine.end_transaction(&open.found.topic, open.ticket, commit, now),
                None => Ok(()),
            }
        })
    }
}

impl Service {
    /// Waits for transactions that the producer behind `connection` is to be asked about.
    pub async fn next_classic_checks(&self, connection: &Connection) -> Result<Vec<Located>> {
        let mut checks = connection.checker.next_checks(self.node()).await?;
        let Some(producer) = connection.producer.lock().clone() else { return Ok(Vec::new()) };
        self.node().run(|engine, _| {
            checks.retain(|check| producer.allows(engine, Need::Publish(&check.found.topic)));
            Ok(checks.into_iter().map(|check| Located::new(engine, check.found)).collect())
        })
    }
}
