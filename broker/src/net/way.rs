//! The nodes that a connection passes, and whether its end is their doing.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::port::Relay;
use crate::Advertise;
use crate::service::Service;

/// The way by which a connection has come. Clones share what is known of it.
#[derive(Clone)]
pub(crate) struct Way(Option<Arc<Relayed>>);

struct Relayed {
    relay: Relay,
    is_broken: AtomicBool,
}

impl Way {
    pub(super) fn new(relay: Option<Relay>) -> Self {
        Self(relay.map(|relay| Arc::new(Relayed { relay, is_broken: AtomicBool::new(false) })))
    }

    /// If another node passes it on: where that node tells classic clients that the broker is.
    pub fn relay_address(&self) -> Option<&Advertise> {
        self.0.as_ref().map(|relayed| &relayed.relay.broker_address)
    }

    /// A relay closes its stream in good order when the client leaves. So a break means that its node has gone.
    pub(super) fn note_break(&self, error: io::Error) -> io::Error {
        if let Some(relayed) = &self.0 {
            relayed.is_broken.store(true, Ordering::Relaxed);
        }
        error
    }

    /// Whether a node on the way has gone, or has just been silent for so long that the client may have given
    /// it up. The client is then not to blame for the end of its connection.
    pub fn is_cut_off(&self, service: &Service) -> bool {
        let has_failed =
            |it: &Arc<Relayed>| it.is_broken.load(Ordering::Relaxed) || (it.relay.was_lately_away)();
        self.0.as_ref().is_some_and(has_failed) || service.was_lately_away()
    }
}
