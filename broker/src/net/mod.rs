//! Ports that take TLS and cleartext alike.

pub(crate) mod tls;

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

use crate::Error;
use crate::runtime::Runtime;

/// How long a new connection has to show its first byte and finish a TLS handshake.
const HANDSHAKE_TIME: Duration = Duration::from_secs(30);
const TLS_HANDSHAKE_RECORD: u8 = 0x16;

pub(crate) type Connection = Either<TcpStream, TlsStream<TcpStream>>;

pub(crate) struct Port {
    listener: TcpListener,
    address: SocketAddr,
}

impl Port {
    pub fn bind(protocol: &'static str, address: SocketAddr) -> Result<Self, Error> {
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            let listener = socket.listen(4096)?;
            Ok(Self { address: listener.local_addr()?, listener })
        };
        bind().map_err(|cause| Error::Listen { protocol, address, cause })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Hands each connection to `serve`, on a task of its own, until the broker stops.
    pub async fn accept<F>(
        self,
        tls: TlsAcceptor,
        runtime: Runtime,
        serve: impl FnOnce(Connection) -> F + Clone + Send + 'static,
    ) where
        F: Future<Output = ()> + Send,
    {
        loop {
            let accepted = tokio::select! {
                accepted = self.listener.accept() => accepted,
                () = runtime.stopping() => return,
            };
            match accepted {
                Ok((socket, _)) => {
                    let (handshake, serve) = (handshake(socket, tls.clone()), serve.clone());
                    tokio::spawn(async move {
                        if let Ok(Ok(connection)) = tokio::time::timeout(HANDSHAKE_TIME, handshake).await {
                            serve(connection).await;
                        }
                    });
                }
                Err(error) => {
                    // Out of file descriptors, most likely: trying again at once would only spin.
                    tracing::warn!("cannot accept a connection on {}: {error}", self.address);
                    tokio::time::sleep(Duration::from_millis(200)).await;
                }
            }
        }
    }
}

async fn handshake(socket: TcpStream, tls: TlsAcceptor) -> io::Result<Connection> {
    socket.set_nodelay(true)?;
    let mut first = [0];
    socket.peek(&mut first).await?;
    Ok(if first == [TLS_HANDSHAKE_RECORD] {
        Either::Right(tls.accept(socket).await?)
    } else {
        Either::Left(socket)
    })
}
