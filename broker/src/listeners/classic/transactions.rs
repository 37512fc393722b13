//! Ending transactions, and asking their producers about those that stay open.

use super::codes::CHECK_TRANSACTION;
use super::peer::Peer;
use super::record::{self, Record};
use super::request::{Outcome, success};
use super::session::Session;
use super::wire::Command;
use crate::service::Service;

const COMMIT: i32 = 8;
const ROLLBACK: i32 = 12;

impl Session {
    pub(super) fn end_transaction(&self, request: &Command) -> Outcome {
        let physical_offset = request.parsed("commitLogOffset")?;
        self.classic.check_ending(physical_offset)?;
        let commit = match request.parsed("commitOrRollback")? {
            COMMIT => Some(true),
            ROLLBACK => Some(false),
            _ => None,
        };
        let ids = ["msgId", "transactionId"].map(|name| request.optional_text(name));
        self.classic.end_transaction(physical_offset, request.text("producerGroup")?, &ids, commit)?;
        Ok(success())
    }
}

/// Runs for as long as the connection does, or until the broker stops.
pub(super) async fn ask_about_transactions(service: &Service, peer: &Peer) {
    while let Ok(checks) = service.next_classic_checks(&peer.connection).await {
        for check in checks {
            let question = Command::new(CHECK_TRANSACTION)
                .with("topic", &check.found.topic)
                .with("commitLogOffset", check.physical_offset)
                .with("tranStateTableOffset", check.found.address.offset)
                .with("offsetMsgId", record::offset_id(peer.store_host, check.physical_offset))
                .with("msgId", &check.found.message.id)
                .with("transactionId", &check.found.message.id);
            let record = Record { is_half: true, ..Record::from(check) };
            let body = record::encode_all([record], peer.store_host, &Command::default());
            peer.tell(question.with_body(body)).await;
        }
    }
}
