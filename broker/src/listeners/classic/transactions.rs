//! Ending transactions, and asking their producers about those that stay open.

use std::time::Duration;

use reentry_engine::{Check, Engine, Result, TopicId};

use super::Session;
use super::codes::{CHECK_TRANSACTION, SYSTEM_ERROR};
use super::record::{self, Record};
use super::request::{Fault, Outcome, success};
use super::wire::Command;
use crate::access::Need;

const COMMIT: i32 = 8;
const ROLLBACK: i32 = 12;

impl Session {
    /// What the caller waits on for the checks of a producer group. Any client can name any producer
    /// group, so each user's transactions are kept apart.
    pub(super) fn checkers_of(&self, engine: &mut Engine, group: &str) -> Result<Vec<TopicId>> {
        let user = self.caller.user();
        let mut checkers = Vec::from_iter(engine.find_checker(user, group));
        // A transaction that is no user's is for whoever may publish to its topic.
        if !user.is_empty()
            && let Some(ownerless) = engine.find_checker("", group)
            && let Some(topic) = engine.topic_of_next_check(ownerless)?
            && self.caller.allows(engine, Need::Publish(&topic))
        {
            checkers.push(ownerless);
        }
        Ok(checkers)
    }

    /// One that has ended already is left as it is.
    pub(super) fn end_transaction(&self, request: &Command) -> Outcome {
        let (flat_id, resolution) = (request.parsed("commitLogOffset")?, request.parsed("commitOrRollback")?);
        let (group, ids) = (
            request.text("producerGroup")?,
            ["msgId", "transactionId"].map(|name| request.optional_text(name)),
        );
        let is_theirs = self.run(|engine, now| {
            let open = engine
                .address_of_flat_id(flat_id)
                .map(|address| engine.transaction_at(address))
                .transpose()?;
            let Some(open) = open.flatten() else { return Ok(true) };
            // The id tells it from a message that a crash lost at the same place.
            let has_id = ids.contains(&Some(&open.found.message.id));
            let checkers = [self.caller.user(), ""].map(|user| engine.find_checker(user, group));
            let is_theirs = has_id && checkers.contains(&engine.checker_at(open.found.address)?);
            if is_theirs && matches!(resolution, COMMIT | ROLLBACK) {
                engine.end_transaction(&open.found.topic, open.ticket, resolution == COMMIT, now)?;
            }
            Ok(is_theirs)
        })?;
        is_theirs.then(success).ok_or_else(|| {
            Fault(SYSTEM_ERROR, "the transaction has another id, producer group or user".into())
        })
    }

    /// Runs for as long as the connection does, or until the broker stops.
    pub(super) async fn ask_about_transactions(&self) {
        let mut checkers = self.peer.checkers.subscribe();
        loop {
            let own = Vec::from_iter(checkers.borrow_and_update().iter().copied());
            let checks = tokio::select! {
                checks = self.node().next_checks(&own, Duration::from_millis(20)), if !own.is_empty() => checks,
                _ = checkers.changed() => continue,
            };
            let producer = self.peer.producer.lock().clone();
            let as_records = |mut checks: Vec<Check>| {
                self.run(|engine, _| {
                    checks.retain(|check| producer.allows(engine, Need::Publish(&check.found.topic)));
                    Ok(Vec::from_iter(checks.into_iter().map(|check| Record::new(engine, check.found))))
                })
            };
            let Ok(records) = checks.and_then(as_records) else { return };
            for mut record in records {
                record.is_half = true;
                let (id, offset) = (record.found.message.id.clone(), record.found.address.offset);
                let question = Command::new(CHECK_TRANSACTION)
                    .with("topic", &record.found.topic)
                    .with("commitLogOffset", record.flat_id)
                    .with("tranStateTableOffset", offset)
                    .with("offsetMsgId", record::offset_id(self.store_host(), record.flat_id))
                    .with("msgId", &id)
                    .with("transactionId", &id);
                self.peer
                    .tell(question.with_body(record::encode_all(
                        [record],
                        self.store_host(),
                        &Command::default(),
                    )))
                    .await;
            }
        }
    }
}
