//! One connection: frames in, responses out, and the broker's own requests to the client.

use std::collections::{BTreeSet, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::BytesMut;
use parking_lot::Mutex;
use reentry_engine::TopicId;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::codes::SYSTEM_ERROR;
use super::record::encode_all;
use super::request::{Fault, Outcome};
use super::wire::{Command, Malformed};
use super::{Answer, Session, Shared};
use crate::access::Principal;
use crate::net::Connection;
use crate::runtime::Commit;

/// Clients send a heartbeat, or ask for routes, every 30 s.
const IDLE_LIMIT: Duration = Duration::from_secs(120);
const READ_SIZE: usize = 64 << 10;
/// Past these, the socket is read no further until something is done.
const MAX_WAITING_REQUESTS: usize = 16_384;
const MAX_WAITING_WRITES: usize = 64;

/// The client at the other end.
pub(super) struct Peer {
    pub id: u64,
    pub remote: SocketAddr,
    pub local: SocketAddr,
    /// What it may be asked about transactions, as a producer.
    pub checkers: watch::Sender<BTreeSet<TopicId>>,
    /// The user whose rights decide whether it is asked, on a broker that has users.
    pub producer: Mutex<Option<Principal>>,
    outbox: mpsc::Sender<Vec<u8>>,
    next_opaque: AtomicI32,
    asked: Mutex<HashMap<i32, oneshot::Sender<Command>>>,
}

fn frame(command: &Command) -> Vec<u8> {
    let mut frame = Vec::new();
    command.encode(&mut frame);
    frame
}

impl Peer {
    /// Sends a hint that the client can do without, unless it is behind with its reading.
    pub fn hint(&self, request: Command) {
        _ = self.outbox.try_send(frame(&request.oneway()));
    }

    pub async fn tell(&self, request: Command) {
        _ = self.outbox.send(frame(&request.oneway())).await;
    }

    pub async fn ask(&self, mut request: Command, patience: Duration) -> Outcome {
        let (answer, answered) = oneshot::channel();
        request.opaque = self.next_opaque.fetch_add(1, Ordering::Relaxed);
        self.asked.lock().insert(request.opaque, answer);
        let response = timeout(patience, async {
            self.outbox.send(frame(&request)).await.ok().and(answered.await.ok())
        })
        .await;
        self.asked.lock().remove(&request.opaque);
        response
            .ok()
            .flatten()
            .ok_or_else(|| Fault(SYSTEM_ERROR, format!("the client at {} did not answer", self.remote)))
    }
}

pub(super) async fn serve(connection: Connection, shared: Arc<Shared>) {
    static NEXT_ID: AtomicU64 = AtomicU64::new(0);
    let (remote, local) = (connection.remote, connection.local);
    let (outbox, outgoing) = mpsc::channel(MAX_WAITING_WRITES);
    let peer = Peer {
        id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
        remote,
        local,
        checkers: watch::Sender::default(),
        producer: Mutex::new(shared.runtime.users().anyone()),
        outbox,
        next_opaque: AtomicI32::new(0),
        asked: Mutex::default(),
    };
    let (session, (reader, writer)) = (Session { shared, peer: peer.into() }, tokio::io::split(connection));
    let (line, waiting) = mpsc::channel(MAX_WAITING_WRITES);
    let reading = async {
        let read = tokio::select! {
            read = session.read_requests(reader, line) => read,
            () = session.ask_about_transactions() => Ok(()),
            () = session.runtime().stopping() => Ok(()),
        };
        session.disconnected();
        if let Some(malformed) = read.err().and_then(|error| error.downcast::<Malformed>().ok()) {
            tracing::warn!("closing the connection from {remote}, which sent {malformed}");
        }
    };
    // A client that sends oneway and closes at once must have all of it read, though writes fail.
    _ = tokio::join!(reading, write_responses(writer, waiting, outgoing));
}

/// Writes what is ready, and what waits for a commit once that has come. It ends with `waiting`.
async fn write_responses(
    mut writer: impl AsyncWrite + Unpin,
    mut waiting: mpsc::Receiver<(Vec<u8>, Commit)>,
    mut outgoing: mpsc::Receiver<Vec<u8>>,
) -> Result<()> {
    let committed = futures_util::stream::unfold(&mut waiting, async |waiting| {
        let (bytes, commit) = waiting.recv().await?;
        commit.wait().await.ok().map(|()| (bytes, waiting))
    });
    let mut committed = std::pin::pin!(committed);
    loop {
        let bytes = tokio::select! {
            bytes = futures_util::StreamExt::next(&mut committed) => bytes,
            bytes = outgoing.recv() => bytes,
        };
        let Some(bytes) = bytes else { return Ok(writer.shutdown().await?) };
        timeout(IDLE_LIMIT, async { writer.write_all(&bytes).await.and(writer.flush().await) }).await??;
    }
}

impl Session {
    async fn read_requests(
        &self,
        mut reader: impl AsyncRead + Unpin,
        line: mpsc::Sender<(Vec<u8>, Commit)>,
    ) -> Result<()> {
        // Dropping `waits` with the connection ends its long polls.
        let (mut buffer, mut waits) = (BytesMut::new(), JoinSet::new());
        loop {
            buffer.reserve(READ_SIZE);
            if timeout(IDLE_LIMIT, reader.read_buf(&mut buffer)).await?? == 0 {
                return Ok(());
            }
            self.runtime().room().await?;
            let mut responses = Vec::new();
            let decoded = loop {
                match Command::decode(&mut buffer) {
                    Ok(Some(command)) => self.handle(command, &mut responses, &mut waits),
                    other => break other,
                }
                while waits.try_join_next().is_some() {}
                if waits.len() >= MAX_WAITING_REQUESTS {
                    waits.join_next().await;
                }
            };
            // All that came together is answered together, once its effects are on disk.
            if !responses.is_empty() {
                let ((), commit) = self.runtime().submit(|_, _| Ok(()))?;
                line.send((responses, commit)).await.ok().context("the client takes no responses")?;
            }
            decoded?;
        }
    }

    fn handle(&self, command: Command, responses: &mut Vec<u8>, waits: &mut JoinSet<()>) {
        if command.is_response() {
            if let Some(asker) = self.peer.asked.lock().remove(&command.opaque) {
                _ = asker.send(command);
            }
            return;
        }
        match self.answer(&command).unwrap_or_else(|fault| Answer::Now(fault.into())) {
            Answer::Now(response) if !command.is_oneway() => response.answering(&command).encode(responses),
            Answer::Now(_) | Answer::Never => {}
            Answer::Later(response) => {
                let (command, session) = (command.without_content(), self.clone());
                waits.spawn(async move {
                    let (response, records) =
                        response.await.unwrap_or_else(|fault| (fault.into(), Vec::new()));
                    if !command.is_oneway()
                        && let Ok(room) = session.peer.outbox.reserve().await
                    {
                        let mut response = response.answering(&command);
                        if !records.is_empty() {
                            response.body = encode_all(records, session.store_host(), &command).into();
                        }
                        room.send(frame(&response));
                    }
                });
            }
        }
    }
}
