//! An accepted connection, in cleartext or TLS.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::yield_now;
use tokio::time::{Instant, Sleep, sleep, sleep_until};
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;

use super::memory::{Inflow, Outflow};
use super::port::Arrival;
use super::socket::{Cleartext, NotOpened};
use super::way::Way;

/// HTTP/2's preface, after which its own pings take over. Every protocol's client begins with as much.
const GREETING_BYTES: usize = 24;
const WORTH_A_WRITE: usize = 8 << 10;

pub(crate) struct Connection {
    stream: Cleartext,
    pub local: SocketAddr,
    pub remote: SocketAddr,
    pub way: Way,
    /// Every byte that is read counts here, until the listener lets it go.
    pub inflow: Inflow,
    pub outflow: Outflow,
    handshake_time: Duration,
    /// When the request is overdue that it holds without having signed in.
    request_due: Option<Pin<Box<Sleep>>>,
    /// How many bytes of the greeting are missing, and when they are overdue.
    greeting: Option<(usize, Pin<Box<Sleep>>)>,
    /// If it gathers writes: whether the next has had its wait.
    has_waited: Option<bool>,
    _place: OwnedSemaphorePermit,
}

impl Connection {
    pub(super) async fn open(
        Arrival { socket, local, remote, relay }: Arrival,
        tls: TlsAcceptor,
        place: OwnedSemaphorePermit,
        (inflow, outflow): (Inflow, Outflow),
        patience: Duration,
    ) -> Result<Self, NotOpened> {
        let deadline = Instant::now() + patience;
        let stream = socket.secure(&tls, deadline).await?;
        let greeting = Some((GREETING_BYTES, Box::pin(sleep_until(deadline))));
        Ok(Self {
            stream,
            local,
            remote,
            way: Way::new(relay),
            inflow,
            outflow,
            handshake_time: patience,
            request_due: None,
            greeting,
            has_waited: None,
            _place: place,
        })
    }

    /// Has each small write wait until the thread has run what else is ready. HTTP/2 would
    /// otherwise make a system call for each response, of the hundreds that one commit releases.
    pub fn gathering_writes(mut self) -> Self {
        self.has_waited = Some(false);
        self
    }

    fn poll_gathered(&mut self, context: &mut Context, bytes: usize) -> Poll<()> {
        if self.has_waited == Some(false) && bytes < WORTH_A_WRITE {
            self.has_waited = Some(true);
            return pin!(yield_now()).poll(context);
        }
        Poll::Ready(())
    }

    /// Reads no more than the budget allows.
    fn poll_read_granted(&mut self, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let room = ready!(self.inflow.poll_readable(context))?;
        let before = buffer.filled().len();
        let read = Pin::new(&mut (&mut self.stream).take(room as u64)).poll_read(context, buffer);
        if read.map_err(|error| self.way.note_break(error))?.is_pending() {
            return self.inflow.poll_closed(context).map(|closed| Err(closed.into()));
        }
        self.inflow.note_read(buffer.filled().len() - before, room);
        Poll::Ready(Ok(()))
    }

    /// Fails if a client that has not signed in has held a request for `handshake_time`.
    fn check_stranger(&mut self, context: &mut Context) -> io::Result<()> {
        if self.inflow.is_signed_in() || self.inflow.held() == 0 {
            self.request_due = None;
            return Ok(());
        }
        let due = self.request_due.get_or_insert_with(|| Box::pin(sleep(self.handshake_time)));
        match due.as_mut().poll(context) {
            Poll::Ready(()) => Err(self.inflow.turn_away().into()),
            Poll::Pending => Ok(()),
        }
    }

    fn note_write(&self, context: &Context, written: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        let written = written.map_err(|error| self.way.note_break(error))?;
        self.outflow.note_write(context, written)?;
        written.map(Ok)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.inflow.hang_up();
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        self.check_stranger(context)?;
        let before = buffer.filled().len();
        let read = self.poll_read_granted(context, buffer);
        if let Some((missing, overdue)) = &mut self.greeting {
            *missing = missing.saturating_sub(buffer.filled().len() - before);
            if *missing == 0 {
                self.greeting = None;
            } else if read.is_pending() && overdue.as_mut().poll(context).is_ready() {
                return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
            }
        }
        read
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.note_write(context, written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_gathered(context, parts.iter().map(|part| part.len()).sum()));
        let written = match &mut self.stream {
            Either::Left(plain) => Pin::new(plain).poll_write_vectored(context, parts),
            Either::Right(secure) => Pin::new(secure).poll_write_vectored(context, parts),
        };
        let written = ready!(self.note_write(context, written));
        // Not before: each wait wakes the task, which a full socket would thus keep spinning.
        self.has_waited = self.has_waited.map(|_| false);
        Poll::Ready(written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        let flushed = Pin::new(&mut self.stream).poll_flush(context);
        if flushed.is_pending() {
            self.outflow.note_write(context, Poll::Pending)?;
        }
        flushed
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tokio::io::AsyncWriteExt;
    use tokio::net::{TcpListener, TcpStream};
    use tokio::sync::Semaphore;

    use super::*;
    use crate::net::memory::{self, Pool};

    #[tokio::test]
    async fn a_small_write_to_a_full_socket_sleeps() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let _deaf = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (socket, address) = listener.accept().await.unwrap();
        let (inflow, outflow) = memory::open(&Pool::new(1 << 30, |_, _, _| {}), "test", address);
        let mut connection = Connection {
            stream: Either::Left(socket),
            local: address,
            remote: address,
            way: Way::new(None),
            inflow,
            outflow,
            handshake_time: Duration::ZERO,
            request_due: None,
            greeting: None,
            has_waited: Some(false),
            _place: Arc::new(Semaphore::new(1)).try_acquire_owned().unwrap(),
        };
        let patience = Duration::from_millis(200);
        let chunk = vec![0; 1 << 20];
        while tokio::time::timeout(patience, connection.write(&chunk)).await.is_ok() {}

        let mut polls = 0;
        let twice_a_poll = std::future::poll_fn(|context| {
            polls += 1;
            let mut write =
                || Pin::new(&mut connection).poll_write_vectored(context, &[IoSlice::new(b"ping")]);
            _ = (write(), write());
            Poll::<()>::Pending
        });
        _ = tokio::time::timeout(patience, twice_a_poll).await;
        assert!(polls < 10, "{polls}");
    }
}
