//! Direct reply-to: a reply goes straight to the channel that waits for it, and is not stored.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use reentry_engine::amqp::{Host, Publication, Routed};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

/// What a client consumes from, and names as `reply_to`.
pub(crate) const REPLY_QUEUE: &str = "amq.rabbitmq.reply-to";
/// With this much waiting for one client, further replies are refused.
const MAX_WAITING_BYTES: usize = 32 << 20;

pub(crate) struct Reply {
    pub address: String,
    pub message: Box<Publication>,
    /// The room that it takes while it waits.
    _room: OwnedSemaphorePermit,
}

/// Where the replies to one address go.
#[derive(Clone)]
struct Inbox {
    virtual_host: Arc<str>,
    sender: mpsc::UnboundedSender<Reply>,
    room: Arc<Semaphore>,
}

type Addresses = Arc<Mutex<HashMap<String, Inbox>>>;

#[derive(Default)]
pub(in crate::service) struct Replies(Addresses);

/// Where one channel gets its replies. Dropping it ends their stream.
pub(crate) struct ReplyAddress {
    address: String,
    addresses: Addresses,
}

pub(in crate::service) fn is_reply(routing_key: &str) -> bool {
    routing_key.strip_prefix(REPLY_QUEUE).is_some_and(|rest| rest.starts_with('.'))
}

impl Replies {
    pub fn listen(&self, host: &Host) -> (ReplyAddress, mpsc::UnboundedReceiver<Reply>) {
        let address = format!("{REPLY_QUEUE}.{}", crate::unguessable());
        let (sender, replies) = mpsc::unbounded_channel();
        let room = Semaphore::new(MAX_WAITING_BYTES).into();
        self.0.lock().insert(address.clone(), Inbox { virtual_host: host.name().into(), sender, room });
        (ReplyAddress { address, addresses: self.0.clone() }, replies)
    }

    /// Like any name, an address means nothing outside its virtual host.
    fn inbox(&self, host: &Host, address: &str) -> Option<Inbox> {
        self.0.lock().get(address).filter(|inbox| *inbox.virtual_host == *host.name()).cloned()
    }

    pub fn is_waiting(&self, host: &Host, address: &str) -> bool {
        self.inbox(host, address).is_some()
    }

    /// Sends a copy to each reply address among the message's routing keys. Gives none if it has
    /// no such address, or nobody waits at any.
    pub fn send(&self, host: &Host, message: &Publication) -> Option<Routed> {
        if !message.envelope().exchange.is_empty() {
            return None;
        }
        let mut addresses: Vec<_> = message.routing_keys().filter(|key| is_reply(key)).collect();
        addresses.sort_unstable();
        addresses.dedup();
        let mut routed = None;
        for address in addresses {
            let Some(inbox) = self.inbox(host, address) else { continue };
            // It may keep the whole buffer that it was read into.
            let size = message.body().len().max(4096) + message.envelope().properties.len();
            if let Ok(room) = inbox.room.try_acquire_many_owned(size as u32) {
                _ = inbox.sender.send(Reply {
                    address: address.into(),
                    message: message.clone().into(),
                    _room: room,
                });
                routed.get_or_insert(Routed::Stored);
            } else {
                routed = Some(Routed::Refused);
            }
        }
        routed
    }
}

impl ReplyAddress {
    pub fn as_str(&self) -> &str {
        &self.address
    }
}

impl Drop for ReplyAddress {
    fn drop(&mut self) {
        self.addresses.lock().remove(&self.address);
    }
}
