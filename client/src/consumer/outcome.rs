//! What a consumer reports about a message that it has handled.

use std::fmt::Display;
use std::time::Duration;

use bytes::Bytes;
use reentry_proto::v1::failure::Retry;
use reentry_proto::v1::{self, micros};

/// The result of handling a message.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// The message is acked, and this group does not get it again.
    Success,
    /// The message comes back later, or becomes a dead letter once the group's limit is reached.
    ReconsumeLater(Failure),
}

impl Outcome {
    /// Reconsume later, as the group's backoff says: by default after 10 s, 30 s, 1 m ...
    pub fn reconsume_later(reason: impl Display) -> Self {
        Failure::new(reason).into()
    }
}

impl From<Failure> for Outcome {
    fn from(failure: Failure) -> Self {
        Self::ReconsumeLater(failure)
    }
}

impl<E: Display> From<Result<(), E>> for Outcome {
    fn from(result: Result<(), E>) -> Self {
        match result {
            Ok(()) => Self::Success,
            // The alternate form has the whole chain of causes, for error types that keep one.
            Err(error) => Self::reconsume_later(format_args!("{error:#}")),
        }
    }
}

/// Why a delivery failed, and when to try again. The broker keeps the reason with the message.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    reason: String,
    retry: Option<Retry>,
}

impl Failure {
    /// A failure that is retried as the group's backoff says. The first 1,024 bytes of the reason are kept.
    pub fn new(reason: impl Display) -> Self {
        let mut reason = reason.to_string();
        reason.truncate(reason.floor_char_boundary(1024));
        Self { reason, retry: None }
    }

    /// Retries after `delay` instead.
    pub fn retry_after(self, delay: Duration) -> Self {
        Self { retry: Some(Retry::Delay(micros(delay))), ..self }
    }

    /// Retries after the delay of `level` instead.
    pub fn retry_at_level(self, level: u32) -> Self {
        Self { retry: Some(Retry::DelayLevel(level)), ..self }
    }

    /// Makes the message a dead letter at once, for a failure that no retry can mend.
    pub fn dead_letter(self) -> Self {
        Self { retry: Some(Retry::DeadLetter(v1::Empty {})), ..self }
    }

    pub(super) fn into_wire(self, handle: Bytes) -> v1::Failure {
        v1::Failure { handle, reason: self.reason, retry: self.retry }
    }
}
