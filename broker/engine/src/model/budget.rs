//! Bounds on what one call returns, and on how much work it does.

use super::limits::MAX_BODY;
use super::message::{Codec, Found, Message};

/// The most rows that one call looks at, so that no call keeps the others waiting for long.
pub(crate) const STEP_LIMIT: usize = 4096;

/// The size of a compressed body says nothing of what it becomes for a reader that lacks the codec.
const MOST_COMPRESSED: usize = 32;

/// What it costs to read a message, against [`STEP_LIMIT`].
pub(crate) fn steps_to_read(found: &Found) -> usize {
    1 + found.message.body.len().min(MAX_BODY) / 4096
}

/// How much one call may return. It returns one message even if that is over `bytes`.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// The most messages.
    pub messages: usize,
    /// The most bytes of bodies, properties and histories.
    pub bytes: usize,
}

impl Default for Budget {
    fn default() -> Self {
        Self { messages: 32, bytes: 1 << 20 }
    }
}

impl Budget {
    /// Whether there is room for nothing more.
    pub fn is_spent(&self) -> bool {
        self.messages == 0 || self.bytes == 0
    }

    /// Takes a message out of the budget.
    pub fn spend(&mut self, found: &Found) {
        let attempts = found.origin.iter().flat_map(|origin| &origin.attempts);
        let history: usize = attempts.map(|attempt| attempt.consumer.len() + attempt.reason.len()).sum();
        if found.message.codec != Codec::Identity {
            self.messages = self.messages.min(MOST_COMPRESSED);
        }
        self.messages = self.messages.saturating_sub(1);
        self.bytes = self.bytes.saturating_sub(found.message.size() + history);
    }

    /// Whether `message` can follow others without going over. If not, the budget counts as spent.
    pub(crate) fn fits(&mut self, message: &Message) -> bool {
        if message.body.len() > self.bytes {
            self.bytes = 0;
        }
        !self.is_spent()
    }
}
