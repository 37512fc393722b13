//! The publishes and acks of a connection, which gather so that many take effect together.

use reentry_engine::Handle;
use reentry_engine::amqp::{Answer, Intake, Publication};

use super::fault::Fault;

/// The most steps in one batch, during which no other connection is served.
pub(super) const STEPS_PER_BATCH: usize = 1024;

/// A message that the client has yet to answer for.
pub(super) struct Unacked {
    pub handle: Handle,
    /// Whether it went to a consumer, and not in answer to `basic.get`.
    pub is_prefetched: bool,
}

/// What a channel has asked for, and takes effect in its turn.
pub(super) enum Step {
    /// With whether it is mandatory.
    Publish(Box<Publication>, bool),
    /// Why a delivery fails, with its handle if the message has named it by its tag.
    Reason(Box<Publication>, Option<Handle>),
    /// Comes before a large body is read, with the message as far as it is known and the size. So a
    /// connection that is blocked by a full disk holds little memory.
    KeepRoom(Box<Publication>, usize),
    /// That body has come.
    GiveRoomBack(usize),
    /// Deliveries by their tags.
    Answer(Vec<(u64, Unacked)>, Answer),
    /// The start of a transaction's commit, which lets all of its publishes in or none.
    Admit(Intake),
    /// The end of a transaction.
    Committed,
    Close(Fault),
}
