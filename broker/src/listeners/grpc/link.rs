//! What the calls of one connection share, which is above all its memory.
//!
//! HTTP/2 keeps the data of a call until the call reads it, and does not say how much it has. So
//! the bytes of the socket count until a call has taken them. What is left over when no call is
//! behind with its reading was only headers, pings and the like.

use std::collections::HashMap;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::yield_now;
use tonic::codegen::http::Extensions;

use crate::net::memory::{Claim, Inflow, Outflow};
use crate::net::{Connection, Way};
use crate::service::{Caller, Recipient};

/// The most that a client may send before its calls have read any of it.
pub(super) const CONNECTION_WINDOW: u32 = 16 << 20;
/// A stock client has a connection of its own. Behind a proxy, many may share one.
const MOST_RECIPIENTS: usize = 1024;

/// Every request has this among its extensions.
#[derive(Clone)]
pub(super) struct Link(Arc<Shared>);

struct Shared {
    remote: SocketAddr,
    way: Way,
    inflow: Inflow,
    outflow: Outflow,
    calls_behind: AtomicUsize,
    unfinished_bytes: AtomicUsize,
    /// The consumers that poll over it, by their client ids.
    recipients: Mutex<HashMap<String, Recipient>>,
}

/// Held by a call while it does something else than read its requests.
pub(super) struct Behind(Link);

/// The memory of a request that has not come whole.
pub(super) struct Unfinished {
    link: Link,
    bytes: usize,
    _claim: Claim,
}

pub(super) struct Socket {
    connection: Connection,
    link: Link,
    has_paused: bool,
}

impl Link {
    pub fn of(extensions: &Extensions) -> &Self {
        extensions.get().expect("the server adds it to each request")
    }

    pub fn remote(&self) -> SocketAddr {
        self.0.remote
    }

    pub fn is_relayed(&self) -> bool {
        self.0.way.relay_address().is_some()
    }

    pub fn way(&self) -> &Way {
        &self.0.way
    }

    /// Keeps the client's [`Recipient`] for as long as the connection lasts.
    pub fn note_recipient(&self, caller: &Caller, client_id: &str) {
        let mut recipients = self.0.recipients.lock();
        if !recipients.contains_key(client_id) {
            if recipients.len() == MOST_RECIPIENTS {
                recipients.clear();
            }
            recipients.insert(client_id.into(), caller.recipient(client_id));
        }
    }

    pub fn inflow(&self) -> &Inflow {
        &self.0.inflow
    }

    pub fn outflow(&self) -> &Outflow {
        &self.0.outflow
    }

    pub fn fall_behind(&self) -> Behind {
        self.0.calls_behind.fetch_add(1, Ordering::Relaxed);
        Behind(self.clone())
    }

    /// Gives none if the connection would then have over `most` in unfinished requests.
    pub fn begin_request(&self, bytes: usize, most: usize) -> Option<Unfinished> {
        let add = |before: usize| Some(before + bytes).filter(|&total| total <= most);
        self.0.unfinished_bytes.try_update(Ordering::Relaxed, Ordering::Relaxed, add).ok()?;
        Some(Unfinished { link: self.clone(), bytes, _claim: self.inflow().claim(bytes) })
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let recipients = self.recipients.get_mut();
        if recipients.values().next().is_some_and(|any| self.way.is_cut_off(any.service())) {
            recipients.values().for_each(Recipient::note_cut_off);
        }
    }
}

impl Drop for Behind {
    fn drop(&mut self) {
        self.0.0.calls_behind.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        self.link.0.unfinished_bytes.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

impl Socket {
    pub fn new(connection: Connection) -> Self {
        let link = Link(Arc::new(Shared {
            remote: connection.remote,
            way: connection.way.clone(),
            inflow: connection.inflow.clone(),
            outflow: connection.outflow.clone(),
            calls_behind: AtomicUsize::new(0),
            unfinished_bytes: AtomicUsize::new(0),
            recipients: Mutex::default(),
        }));
        Self { connection: connection.gathering_writes(), link, has_paused: false }
    }
}

impl tonic::transport::server::Connected for Socket {
    type ConnectInfo = Link;

    fn connect_info(&self) -> Link {
        self.link.clone()
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let had_paused = self.has_paused;
        // During a pause, the calls have had their turn to take what was read before it.
        if had_paused {
            let is_any_behind = self.link.0.calls_behind.load(Ordering::Relaxed) > 0;
            self.link.inflow().keep_at_most(if is_any_behind { CONNECTION_WINDOW as usize } else { 0 });
        }
        let read = Pin::new(&mut self.connection).poll_read(context, buffer);
        self.has_paused = read.is_pending();
        // It must not go on waiting for memory because of bytes that no call will take.
        if self.has_paused && !had_paused && self.link.inflow().is_waiting() {
            _ = pin!(yield_now()).poll(context);
        }
        read
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.connection).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.connection).poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.connection.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.connection).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.connection).poll_shutdown(context)
    }
}
