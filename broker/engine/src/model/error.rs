//! Refusals, and the failures that end the engine.

/// Why the engine did not do what it was asked.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request was at fault. Nothing was lost, and the engine goes on.
    #[error("{message}")]
    Refused {
        /// The kind of fault, for a listener to turn into its protocol's code.
        reason: Refusal,
        /// The cause, in words for the user.
        message: String,
    },
    /// The store failed, perhaps in the middle of a step. The engine must be opened anew.
    #[error(transparent)]
    Store(#[from] reentry_store::Error),
}

/// The kinds of request that the engine refuses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    IllegalTopic,
    IllegalLiteTopic,
    IllegalGroup,
    TopicNotFound,
    GroupNotFound,
    MessageNotFound,
    BodyEmpty,
    BodyTooLarge,
    PropertiesTooLarge,
    IllegalProperty,
    IllegalTag,
    IllegalKey,
    IllegalMessageGroup,
    IllegalMessageId,
    IllegalDeliveryTime,
    WrongMessageType,
    IllegalFilter,
    IllegalQueue,
    IllegalOffset,
    IllegalSetting,
    /// A receipt handle that is forged, or whose lease is over.
    InvalidHandle,
    /// A transaction id or recall handle that is forged, or whose message has gone another way.
    InvalidTicket,
    /// Live members of the group consume in the other mode.
    ModeInUse,
    /// The member has left, or was silent for too long.
    NotAMember,
    /// A send that its producer had already given up.
    StaleResend,
    /// A stored record fails its checksum.
    Damaged,
    /// There is no space for more messages until some are consumed or purged.
    DiskFull,
    /// The topic is an AMQP queue that is at its length limit, and refuses more.
    QueueFull,
    /// There are as many topics, groups or the like as there may be.
    TooMany,
    /// The caller is not known, or its secret is wrong.
    Unauthenticated,
    /// The caller lacks the right.
    Forbidden,
    /// There is no such AMQP queue or exchange.
    Missing,
    /// The name, or the use of the thing, is the broker's or another consumer's.
    Reserved,
    /// The queue belongs to another connection.
    Locked,
    /// An AMQP argument or condition does not hold.
    Unmet,
    /// AMQP properties or a table cannot be read.
    Malformed,
}

/// The result of an engine operation.
pub type Result<T> = std::result::Result<T, Error>;

impl Refusal {
    /// The error for this refusal.
    pub fn because(self, message: impl Into<String>) -> Error {
        Error::Refused { reason: self, message: message.into() }
    }
}

impl Error {
    /// The kind of refusal, unless the store failed.
    pub fn refusal(&self) -> Option<Refusal> {
        match self {
            Self::Refused { reason, .. } => Some(*reason),
            Self::Store(_) => None,
        }
    }
}

/// Lets a store failure end the whole call, and leaves a refusal to the one item that caused it.
pub fn unless_fatal<T>(result: Result<T>) -> Result<Result<T>> {
    match result {
        Err(fatal @ Error::Store(_)) => Err(fatal),
        other => Ok(other),
    }
}

/// Gives `None` in place of a refusal for a full disk.
pub fn unless_full<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.refusal() == Some(Refusal::DiskFull) => Ok(None),
        other => other.map(Some),
    }
}

/// Returns a refusal unless the condition holds.
macro_rules! require {
    ($condition:expr, $reason:ident, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Refusal::$reason.because(format!($($message)+)));
        }
    };
}
pub(crate) use require;

/// User text as an error may quote it: escaped, and not at any length.
pub fn quoted(text: &str) -> String {
    let shown = &text[..text.floor_char_boundary(140)];
    format!("{shown:?}{}", if shown.len() < text.len() { "..." } else { "" })
}
