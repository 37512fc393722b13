//! Finds out whether a client speaks TLS, and does the handshake if it does.

use std::io;

use reentry_cluster::Stream;
use socket2::SockRef;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;

const TLS_HANDSHAKE_RECORD: u8 = 0x16;
/// The kernel would take megabytes, and ask for more only when a third had gone. A client that reads
/// slowly would then seem to have stalled.
const MOST_UNSENT: u32 = 256 << 10;

pub(crate) enum Socket {
    Fresh(TcpStream),
    /// Its TLS, if it has any, has been seen to.
    Secured(Box<dyn Stream>),
}

/// A client's bytes in cleartext. Only the plain socket is worth a way of its own.
pub(super) type Cleartext = Either<TcpStream, Box<dyn Stream>>;

/// Why an accepted socket did not become a connection.
pub(crate) enum NotOpened {
    /// It hung up without a word, as a health check does.
    Gone,
    Silent,
    Tls(io::Error),
}

impl Socket {
    pub async fn secure(self, tls: &TlsAcceptor, deadline: Instant) -> Result<Cleartext, NotOpened> {
        let Self::Fresh(socket) = self else { return Ok(self.into_stream()) };
        socket.set_nodelay(true).map_err(|_| NotOpened::Gone)?;
        SockRef::from(&socket).set_tcp_notsent_lowat(MOST_UNSENT).map_err(|_| NotOpened::Gone)?;
        let mut first = [0];
        let peeked = timeout_at(deadline, socket.peek(&mut first)).await.map_err(|_| NotOpened::Silent)?;
        peeked.map_err(|_| NotOpened::Gone)?;
        if first != [TLS_HANDSHAKE_RECORD] {
            return Ok(Either::Left(socket));
        }
        let overdue = |_| Err(io::Error::other("it did not finish within handshake_time"));
        let secured = timeout_at(deadline, tls.accept(socket)).await.unwrap_or_else(overdue);
        Ok(Either::Right(Box::new(secured.map_err(NotOpened::Tls)?)))
    }

    pub fn into_stream(self) -> Cleartext {
        match self {
            Self::Fresh(socket) => Either::Left(socket),
            Self::Secured(stream) => Either::Right(stream),
        }
    }
}
