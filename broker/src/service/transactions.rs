//! Ending transactions, and asking producers about those that stay open.

use reentry_engine::{Check, Result, Ticket};

use super::caller::Caller;
use super::clients::checker::Checker;
use super::send::Producer;

impl Producer<'_> {
    pub async fn end_transaction(&self, ticket: Ticket, commit: bool) -> Result<()> {
        self.caller.node().commit(|engine, now| engine.end_transaction(self.topic, ticket, commit, now)).await
    }

    /// Offers to answer for the open transactions of its topic.
    pub fn checker(&self) -> Result<Checker> {
        let topic = self.caller.node().run(|engine, now| engine.use_topic(self.topic, now))?;
        let checker = Checker::proven();
        checker.change_topics(|topics| _ = topics.insert(topic));
        Ok(checker)
    }
}

impl Caller {
    /// Waits for transactions that `checker` is to be asked about.
    pub async fn next_checks(&self, checker: &Checker) -> Result<Vec<Check>> {
        checker.next_checks(self.node()).await
    }
}
