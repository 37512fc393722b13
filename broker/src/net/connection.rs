//! An accepted connection, in cleartext or TLS.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::yield_now;
use tokio::time::{Instant, Sleep, sleep_until, timeout_at};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

use super::port::Arrival;

const TLS_HANDSHAKE_RECORD: u8 = 0x16;
/// HTTP/2's preface, after which its own pings take over. Every protocol's client begins with as much.
const GREETING_BYTES: usize = 24;
const WORTH_A_WRITE: usize = 8 << 10;

pub(crate) struct Connection {
    stream: Either<TcpStream, Box<TlsStream<TcpStream>>>,
    pub local: SocketAddr,
    pub remote: SocketAddr,
    /// How many bytes of the greeting are missing, and when they are overdue.
    greeting: Option<(usize, Pin<Box<Sleep>>)>,
    /// If it gathers writes: whether the next has had its wait.
    has_waited: Option<bool>,
    _place: OwnedSemaphorePermit,
}

/// Why an accepted socket did not become a connection.
pub(super) enum NotOpened {
    /// It hung up without a word, as a health check does.
    Gone,
    Silent,
    Tls(io::Error),
}

impl Connection {
    pub(super) async fn open(
        Arrival { socket, local, remote }: Arrival,
        tls: TlsAcceptor,
        place: OwnedSemaphorePermit,
        patience: Duration,
    ) -> Result<Self, NotOpened> {
        let deadline = Instant::now() + patience;
        socket.set_nodelay(true).map_err(|_| NotOpened::Gone)?;
        let mut first = [0];
        let peeked = timeout_at(deadline, socket.peek(&mut first)).await.map_err(|_| NotOpened::Silent)?;
        peeked.map_err(|_| NotOpened::Gone)?;
        let stream = if first == [TLS_HANDSHAKE_RECORD] {
            let overdue = |_| Err(io::Error::other("it did not finish within handshake_time"));
            let secured = timeout_at(deadline, tls.accept(socket)).await.unwrap_or_else(overdue);
            Either::Right(secured.map_err(NotOpened::Tls)?.into())
        } else {
            Either::Left(socket)
        };
        let greeting = Some((GREETING_BYTES, Box::pin(sleep_until(deadline))));
        Ok(Self { stream, local, remote, greeting, has_waited: None, _place: place })
    }

    /// Has each small write wait until the thread has run what else is ready. HTTP/2 would
    /// otherwise make a system call for each response, of the hundreds that one commit releases.
    pub fn gathering_writes(self) -> Self {
        Self { has_waited: Some(false), ..self }
    }

    fn poll_gathered(&mut self, context: &mut Context, bytes: usize) -> Poll<()> {
        if self.has_waited == Some(false) && bytes < WORTH_A_WRITE {
            self.has_waited = Some(true);
            return pin!(yield_now()).poll(context);
        }
        Poll::Ready(())
    }
}

impl tonic::transport::server::Connected for Connection {
    type ConnectInfo = SocketAddr;

    fn connect_info(&self) -> SocketAddr {
        self.remote
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let read = Pin::new(&mut self.stream).poll_read(context, buffer);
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
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_gathered(context, parts.iter().map(|part| part.len()).sum()));
        let written = ready!(match &mut self.stream {
            Either::Left(plain) => Pin::new(plain).poll_write_vectored(context, parts),
            Either::Right(secure) => Pin::new(secure).poll_write_vectored(context, parts),
        });
        // Not before: each wait wakes the task, which a full socket would thus keep spinning.
        self.has_waited = self.has_waited.map(|_| false);
        Poll::Ready(written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tokio::io::AsyncWriteExt;
    use tokio::net::TcpListener;
    use tokio::sync::Semaphore;

    use super::*;

    #[tokio::test]
    async fn a_small_write_to_a_full_socket_sleeps() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let _deaf = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (socket, address) = listener.accept().await.unwrap();
        let mut connection = Connection {
            stream: Either::Left(socket),
            local: address,
            remote: address,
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
