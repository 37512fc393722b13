//! Reads the PROXY header with which a balancer names the client of a connection.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use proxy_header::{ParseConfig, ProxyHeader};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::sync::{Mutex, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::seldom::Seldom;
use crate::{Network, Settings};

/// How many connections of one port may wait for their headers. A balancer sends its header at once.
pub(super) const MOST_WAITING: usize = 32;
/// While that many wait, those that have waited for this long make way.
const PATIENCE_IN_A_CROWD: Duration = Duration::from_millis(250);
const LARGEST_HEADER: usize = 16 + u16::MAX as usize;
const BYTES_PER_LOOK: usize = 512;

/// A socket, and the address of its client.
type Accepted = (TcpStream, SocketAddr);

/// Those of one port.
pub(super) struct Balancers {
    networks: Vec<Network>,
    patience: Duration,
    waiting: Mutex<JoinSet<Option<Accepted>>>,
    is_crowded: watch::Sender<bool>,
    complaints: Seldom,
}

/// It takes no byte that follows the header. A balancer's own health check names no client.
async fn read_header(socket: &mut TcpStream) -> io::Result<Option<SocketAddr>> {
    let mut taken = Vec::new();
    while taken.len() < LARGEST_HEADER {
        let mut coming = [0; BYTES_PER_LOOK];
        let count = socket.peek(&mut coming).await?;
        if count == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let before = taken.len();
        taken.extend(&coming[..count]);
        match ProxyHeader::parse(&taken, ParseConfig { include_tlvs: false, ..ParseConfig::default() }) {
            Ok((header, length)) => {
                socket.read_exact(&mut coming[..length.saturating_sub(before)]).await?;
                return Ok(header.proxied_address().map(|addresses| addresses.source));
            }
            Err(proxy_header::Error::BufferTooShort) => _ = socket.read_exact(&mut coming[..count]).await?,
            Err(_) => break,
        }
    }
    Err(io::ErrorKind::InvalidData.into())
}

impl Balancers {
    pub fn of(settings: &Settings) -> Option<Self> {
        (!settings.proxy_protocol_from.is_empty()).then(|| Self {
            networks: settings.proxy_protocol_from.clone(),
            patience: settings.handshake_time,
            waiting: Mutex::default(),
            is_crowded: watch::Sender::new(false),
            complaints: Seldom::default(),
        })
    }

    /// It ends when a connection that arrives now has waited too long for its header.
    fn overdue(&self) -> impl Future<Output = ()> + use<> {
        let (patience, mut is_crowded) = (self.patience, self.is_crowded.subscribe());
        let crowded_out = async move {
            sleep(PATIENCE_IN_A_CROWD).await;
            _ = is_crowded.wait_for(|&is_crowded| is_crowded).await;
        };
        async move { _ = timeout(patience, crowded_out).await }
    }

    /// Gives the next connection whose client is known. Cancelling it loses none.
    pub async fn next<F: Future<Output = Accepted>>(&self, accept: impl Fn() -> F) -> Accepted {
        let mut waiting = self.waiting.lock().await;
        loop {
            self.is_crowded.send_replace(waiting.len() >= MOST_WAITING);
            tokio::select! {
                Some(introduced) = waiting.join_next() => {
                    if let Ok(Some(accepted)) = introduced {
                        return accepted;
                    }
                }
                (socket, remote) = accept(), if waiting.len() < MOST_WAITING => {
                    if !self.networks.iter().any(|network| network.contains(remote.ip().to_canonical())) {
                        return (socket, remote);
                    }
                    waiting.spawn(introduce(socket, remote, self.overdue(), self.complaints.clone()));
                }
            }
        }
    }
}

async fn introduce(
    mut socket: TcpStream,
    balancer: SocketAddr,
    overdue: impl Future<Output = ()>,
    complaints: Seldom,
) -> Option<Accepted> {
    let header = tokio::select! {
        biased;
        header = read_header(&mut socket) => Some(header),
        () = overdue => None,
    };
    match header {
        Some(Ok(client)) => Some((socket, client.unwrap_or(balancer))),
        // It has hung up, as a plain check of the port does.
        Some(Err(error)) if error.kind() != io::ErrorKind::InvalidData => None,
        _ => {
            if complaints.is_time() {
                let balancer = balancer.ip();
                tracing::warn!(
                    "a connection from {balancer} is closed: that address is in proxy_protocol_from, but it sent no PROXY header"
                );
            }
            None
        }
    }
}
