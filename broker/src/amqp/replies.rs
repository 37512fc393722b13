//! Direct reply-to: a reply goes straight to the channel that waits for it, and is not stored.

use std::collections::HashMap;
use std::sync::Arc;

use amq_protocol::types::ShortString;
use parking_lot::Mutex;
use reentry_engine::amqp::{Publication, Routed};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

/// What a client consumes from, and names as `reply_to`.
pub(super) const REPLY_QUEUE: &str = "amq.rabbitmq.reply-to";
/// With this much waiting for one client, further replies are refused.
const MAX_WAITING_BYTES: usize = 32 << 20;

/// A reply, and the room that it takes while it waits.
pub(super) type Reply = (Box<Publication>, OwnedSemaphorePermit);
type Addresses = Arc<Mutex<HashMap<String, (mpsc::UnboundedSender<Reply>, Arc<Semaphore>)>>>;

#[derive(Default)]
pub(super) struct Replies(Addresses);

/// A channel's consumer of replies. Dropping it ends their stream.
pub(super) struct ReplyConsumer {
    pub tag: ShortString,
    pub address: String,
    addresses: Addresses,
}

pub(super) fn is_reply(routing_key: &str) -> bool {
    routing_key.strip_prefix(REPLY_QUEUE).is_some_and(|rest| rest.starts_with('.'))
}

impl Replies {
    pub fn listen(&self, tag: ShortString) -> (ReplyConsumer, mpsc::UnboundedReceiver<Reply>) {
        let (address, (sender, replies)) =
            (format!("{REPLY_QUEUE}.{}", crate::unguessable()), mpsc::unbounded_channel());
        self.0.lock().insert(address.clone(), (sender, Semaphore::new(MAX_WAITING_BYTES).into()));
        (ReplyConsumer { tag, address, addresses: self.0.clone() }, replies)
    }

    pub fn is_waiting(&self, address: &str) -> bool {
        self.0.lock().contains_key(address)
    }

    pub fn send(&self, reply: Box<Publication>) -> Routed {
        let Some((sender, room)) = self.0.lock().get(&reply.envelope().routing_key).cloned() else {
            return Routed::Nowhere(reply);
        };
        // It may keep the whole buffer that it was read into.
        let size = reply.body().len().max(4096) + reply.envelope().properties.len();
        match room.try_acquire_many_owned(size as u32).map(|taken| sender.send((reply, taken))) {
            Ok(_) => Routed::Stored,
            Err(_) => Routed::Refused,
        }
    }
}

impl Drop for ReplyConsumer {
    fn drop(&mut self) {
        self.addresses.lock().remove(&self.address);
    }
}
