//! Connects to whichever node of a cluster answers. Any node serves any call.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::time::timeout;

/// A machine that is gone does not refuse a connection, so the next one is tried after this time.
const TIME_FOR_EACH: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct Nodes {
    addresses: Vec<String>,
    /// Each connection begins with the next node, as the last may have lost touch with the others.
    next: AtomicUsize,
}

impl Nodes {
    pub fn new(addresses: Vec<String>) -> Self {
        Self { addresses, next: AtomicUsize::new(0) }
    }

    /// Each node, as a list of its own.
    pub fn each(&self) -> impl Iterator<Item = Arc<Self>> {
        self.addresses.iter().map(|address| Arc::new(Self::new(vec![address.clone()])))
    }

    pub async fn connect(self: Arc<Self>) -> io::Result<TokioIo<TcpStream>> {
        let mut failures = Vec::new();
        for _ in &self.addresses {
            let address = &self.addresses[self.next.fetch_add(1, Relaxed) % self.addresses.len()];
            match timeout(TIME_FOR_EACH, TcpStream::connect(address))
                .await
                .unwrap_or_else(|late| Err(late.into()))
            {
                Ok(socket) => return socket.set_nodelay(true).map(|()| TokioIo::new(socket)),
                Err(error) => failures.push(format!("{address}: {error}")),
            }
        }
        Err(io::Error::other(failures.join("; ")))
    }
}
