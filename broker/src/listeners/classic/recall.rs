//! Taking back a timed message.
//!
//! Clients read a recall handle, which is the Base64 of `v1 topic broker time id`. They pass over
//! further words, so the engine's ticket comes last. It names one message, which an id does not.

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE;
use reentry_engine::{Refusal, Ticket, Time, quoted};

use super::codes::ILLEGAL_OPERATION;
use super::record::REGION;
use super::request::{Fault, Outcome, success};
use super::session::Session;
use super::wire::Command;
use crate::BROKER_NAME;

pub(super) fn handle(topic: &str, due: Time, id: &str, ticket: Ticket) -> String {
    URL_SAFE.encode(format!("v1 {topic} {BROKER_NAME} {} {id} {ticket}", due.as_millis()))
}

/// The message's id and its ticket.
fn parse_handle(handle: &str) -> Option<(String, Ticket)> {
    let text = String::from_utf8(URL_SAFE.decode(handle).ok()?).ok()?;
    let (id, ticket) = text.strip_prefix("v1 ")?.splitn(4, ' ').nth(3)?.rsplit_once(' ')?;
    Some((id.into(), ticket.parse().ok()?))
}

impl Session {
    pub(super) fn recall(&self, request: &Command) -> Outcome {
        let producer = self.caller().producer(request.text("topic")?)?;
        let handle = request.text("recallHandle")?;
        let (id, ticket) = parse_handle(handle).ok_or_else(|| {
            Fault(ILLEGAL_OPERATION, format!("{} is not a recall handle of this broker", quoted(handle)))
        })?;
        match producer.recall(ticket) {
            Ok(_) => Ok(success().with("msgId", id).with("MSG_REGION", REGION)),
            Err(error) if error.refusal() == Some(Refusal::InvalidTicket) => {
                Err(Fault(ILLEGAL_OPERATION, error.to_string()))
            }
            Err(error) => Err(error.into()),
        }
    }
}
