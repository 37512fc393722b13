//! The other end of a connection, as the log of refusals names it.

use std::net::SocketAddr;

use super::fault::Fault;
use crate::service::{Client, Service};

pub(super) struct Peer {
    pub address: SocketAddr,
    /// Its product and platform, and its version. They are empty until the client has given them.
    pub software: String,
    pub version: String,
}

impl Peer {
    pub fn new(address: SocketAddr) -> Self {
        Self { address, software: String::new(), version: String::new() }
    }

    /// `kind` is a fixed word, as it becomes a label of a metric.
    pub fn note_refusal(&self, service: &Service, kind: &'static str, message: &str) {
        let client = Client {
            protocol: "amqp",
            address: self.address,
            language: &self.software,
            version: &self.version,
        };
        service.refusals().note(&client, kind, message);
    }

    pub fn note_fault(&self, service: &Service, fault: &Fault) {
        if !fault.is_shutdown() {
            self.note_refusal(service, fault.name(), &fault.text);
        }
    }
}
