//! Bounds on what one call returns.

use super::message::{Codec, Found, Origin};

/// The size of a compressed body says nothing of what it becomes for a reader that lacks the codec.
const MOST_COMPRESSED: usize = 32;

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
        self.take(found.message.size(), found.origin.as_deref(), found.message.codec != Codec::Identity);
    }

    /// The same for a reader that gets the body decompressed. It takes as long as that does.
    pub fn spend_plain(&mut self, found: &Found) {
        let message = &found.message;
        self.take(message.size() - message.body.len() + message.plain_size(), found.origin.as_deref(), false);
    }

    pub(crate) fn take(&mut self, size: usize, origin: Option<&Origin>, is_compressed: bool) {
        let attempts = origin.iter().flat_map(|origin| &origin.attempts);
        let history: usize = attempts.map(|attempt| attempt.consumer.len() + attempt.reason.len()).sum();
        if is_compressed {
            self.messages = self.messages.min(MOST_COMPRESSED);
        }
        self.messages = self.messages.saturating_sub(1);
        self.bytes = self.bytes.saturating_sub(size + history);
    }

    /// Whether a body can follow others without going over. If not, the budget counts as spent.
    pub(crate) fn fits(&mut self, body_size: usize) -> bool {
        if body_size > self.bytes {
            self.bytes = 0;
        }
        !self.is_spent()
    }
}
