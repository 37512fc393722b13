//! The errors that calls return.

use std::time::Duration;

use prost::Message as _;
use reentry_proto::v1;
pub use reentry_proto::v1::Code;

use crate::message::Message;

/// Why a call failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The request is at fault, and trying it again would not help.
    #[error("{message}")]
    Refused {
        /// The kind of fault.
        code: Code,
        /// Its cause.
        message: String,
    },
    /// The broker could not be reached, or the connection broke.
    #[error("cannot reach the broker at {address}: {cause}")]
    Unavailable {
        /// The address that was tried.
        address: String,
        /// What the network or the broker said.
        cause: String,
    },
    /// The broker did not answer in time.
    #[error("the broker did not answer within {0:?}")]
    TimedOut(Duration),
    /// The tokio runtime in which the client ran has shut down.
    #[error("the client has shut down")]
    Closed,
}

/// The result of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// The kind of refusal, if this is one.
    pub fn code(&self) -> Option<Code> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }

    pub(crate) fn refused(refusal: v1::Refusal) -> Self {
        Self::Refused { code: refusal.code(), message: refusal.message }
    }

    pub(crate) fn invalid(message: String) -> Self {
        Self::Refused { code: Code::Invalid, message }
    }

    /// Uses the innermost cause, because it says most: "connection refused" rather than "transport error".
    pub(crate) fn unavailable(address: &str, error: &(dyn std::error::Error + 'static)) -> Self {
        let innermost = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
        let cause = match innermost.downcast_ref::<tonic::Status>() {
            Some(status) => status.message().into(),
            None => innermost.to_string(),
        };
        Self::Unavailable { address: address.into(), cause }
    }

    pub(crate) fn from_status(address: &str, status: &tonic::Status) -> Self {
        // The broker puts each of its own refusals into the details. Any other status comes from gRPC itself.
        if !status.details().is_empty() {
            return Self::refused(v1::Refusal::decode(status.details()).unwrap_or_default());
        }
        match status.code() {
            tonic::Code::OutOfRange => {
                Self::Refused { code: Code::TooLarge, message: status.message().into() }
            }
            tonic::Code::Unimplemented => {
                Self::invalid(format!("{address} is not a Reentry broker, or is too old"))
            }
            _ => Self::unavailable(address, status),
        }
    }
}

/// A send that failed, with its message handed back.
#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
pub struct SendError {
    /// The message as it was given.
    pub message: Box<Message>,
    /// Why it failed.
    pub reason: Error,
    /// Whether an attempt went unanswered, so that the broker may have stored the message after all.
    pub may_be_stored: bool,
}

/// What is known to have gone wrong with oneway messages since the last flush.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{lost} oneway messages were not stored and {unconfirmed} may not have been: {cause}")]
pub struct FlushError {
    /// How many the broker refused or never got.
    pub lost: u64,
    /// How many were on a connection that broke.
    pub unconfirmed: u64,
    /// The first thing that went wrong.
    pub cause: Error,
}
