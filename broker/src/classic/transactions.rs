//! Ending transactions, and asking their producers about those that stay open.

use std::time::Duration;

use super::Session;
use super::codes::{CHECK_TRANSACTION, SYSTEM_ERROR};
use super::record::{self, Record};
use super::request::{Fault, Outcome, success};
use super::wire::Command;
use crate::access::Need;

const COMMIT: i32 = 8;
const ROLLBACK: i32 = 12;

impl Session {
    /// One that has ended already is left as it is.
    pub(super) fn end_transaction(&self, request: &Command) -> Outcome {
        let (flat_id, resolution) = (request.parsed("commitLogOffset")?, request.parsed("commitOrRollback")?);
        let (group, ids) = (
            request.text("producerGroup")?,
            ["msgId", "transactionId"].map(|name| request.optional_text(name)),
        );
        let is_theirs = self.runtime().run(|engine, now| {
            let open = engine
                .address_of_flat_id(flat_id)
                .map(|address| engine.transaction_at(address))
                .transpose()?;
            let Some(open) = open.flatten() else { return Ok(true) };
            // The id tells it from a message that a crash lost at the same place.
            let message = &open.found.message;
            let is_theirs = ids.contains(&Some(&message.id))
                && message.reserved.get("PGROUP").is_none_or(|owner| owner == group);
            if is_theirs && matches!(resolution, COMMIT | ROLLBACK) {
                engine.end_transaction(&open.found.topic, open.ticket, resolution == COMMIT, now)?;
            }
            Ok(is_theirs)
        })?;
        is_theirs
            .then(success)
            .ok_or_else(|| Fault(SYSTEM_ERROR, "the transaction has another id or producer group".into()))
    }

    /// Runs for as long as the connection does, or until the broker stops.
    pub(super) async fn ask_about_transactions(&self) {
        let mut checkers = self.peer.checkers.subscribe();
        loop {
            let own = Vec::from_iter(checkers.borrow_and_update().iter().copied());
            let checks = tokio::select! {
                checks = self.runtime().next_checks(&own, Duration::from_millis(20)), if !own.is_empty() => checks,
                _ = checkers.changed() => continue,
            };
            let as_records = |checks: Vec<reentry_engine::Check>| {
                self.runtime().run(|engine, _| {
                    Ok(Vec::from_iter(checks.into_iter().map(|check| Record::new(engine, check.found))))
                })
            };
            let Ok(records) = checks.and_then(as_records) else { return };
            let producer = self.peer.producer.lock().clone();
            let may_see = |record: &Record| {
                producer.as_ref().is_some_and(|it| it.may(self.runtime(), Need::Publish(&record.found.topic)))
            };
            for mut record in records.into_iter().filter(may_see) {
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
