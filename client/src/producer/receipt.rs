//! The result of a send that has succeeded.

/// Proof that a message is stored.
#[derive(Clone, Debug, PartialEq)]
pub struct Receipt {
    /// The producer's id in the upper half, and the message's sequence number in the lower.
    pub(super) id: u128,
    /// Its queue; for a message with a ticket, the one in which it waits.
    pub queue: u32,
    /// Its offset in that queue.
    pub offset: u64,
    /// What [`Producer::recall`](crate::Producer::recall) needs, if the message is timed for later.
    pub ticket: Option<String>,
}

impl Receipt {
    /// The id under which consumers see the message.
    pub fn message_id(&self) -> String {
        format!("{:032X}", self.id)
    }
}
