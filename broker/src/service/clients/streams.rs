//! The streams that RocketMQ 5's clients keep open. A client may have several while it reconnects.

use std::collections::HashMap;

use parking_lot::Mutex;
use reentry_engine::TopicId;

use super::checker::Checker;

struct Client {
    open_streams: usize,
    checker: Checker,
}

/// The clients that have a stream open, by their member names.
#[derive(Default)]
pub(in crate::service) struct Streams(Mutex<HashMap<String, Client>>);

impl Streams {
    /// A topic that a producer takes up later reaches its settings only minutes after.
    pub fn note_transaction(&self, member_name: &str, topic: TopicId) {
        if let Some(client) = self.0.lock().get(member_name) {
            client.checker.note_transaction(topic);
        }
    }

    pub fn open(&self, member_name: &str) -> Checker {
        let mut clients = self.0.lock();
        let new = || Client { open_streams: 0, checker: Checker::unproven() };
        let client = clients.entry(member_name.into()).or_insert_with(new);
        client.open_streams += 1;
        client.checker.clone()
    }

    /// Gives whether that was the client's last stream.
    pub fn close(&self, member_name: &str) -> bool {
        let mut clients = self.0.lock();
        let Some(client) = clients.get_mut(member_name) else { return false };
        client.open_streams -= 1;
        let was_last = client.open_streams == 0;
        if was_last {
            clients.remove(member_name);
        }
        was_last
    }
}
