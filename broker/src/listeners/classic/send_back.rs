//! The request by which a consumer says RECONSUME_LATER of a message that it has pulled.

use reentry_engine::Retry;

use super::request::{Outcome, success};
use super::session::Session;
use super::wire::Command;

impl Session {
    pub(super) fn send_back(&self, request: &Command) -> Outcome {
        let group = request.text("group")?;
        let physical_offset = request.parsed("offset")?;
        let retry = match request.optional::<i32>("delayLevel")?.unwrap_or(0) {
            ..0 => Retry::DeadLetter,
            0 => Retry::Backoff,
            level => Retry::Level(level as u32),
        };
        self.classic.send_back(group, physical_offset, retry, request.optional("maxReconsumeTimes")?)?;
        Ok(success())
    }
}
