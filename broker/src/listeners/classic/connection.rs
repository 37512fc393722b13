//! One connection: frames in, responses out, and the broker's own requests to the client.

use std::collections::{BTreeSet, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::BytesMut;
use futures_util::FutureExt;
use parking_lot::Mutex;
use reentry_engine::{Time, TopicId};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::codes::{SEND_BACK, SYSTEM_ERROR, refusal_kind};
use super::record::{Record, put_all};
use super::request::{Fault, Outcome};
use super::rights::Caller;
use super::wire::{Command, Malformed};
use super::{Answer, Session, Shared};
use crate::net::Connection;
use crate::node::{Client, Commit, now};

/// Clients send a heartbeat, or ask for routes, every 30 s.
const IDLE_LIMIT: Duration = Duration::from_secs(120);
/// A read has room for twice the last, within these, so that many quiet connections take little memory.
const SMALLEST_READ: usize = 4 << 10;
const LARGEST_READ: usize = 128 << 10;
/// Past these, the socket is read no further until something is done.
const MAX_WAITING_REQUESTS: usize = 16_384;
const MAX_WAITING_WRITES: usize = 64;

/// The client at the other end.
pub(super) struct Peer {
    pub id: u64,
    pub remote: SocketAddr,
    /// `remote` as text.
    pub name: String,
    pub local: SocketAddr,
    pub connected_at: Time,
    /// What it may be asked about transactions, as a producer.
    pub checkers: watch::Sender<BTreeSet<TopicId>>,
    /// The user whose rights decide whether it is asked.
    pub producer: Mutex<Caller>,
    outbox: mpsc::Sender<Vec<u8>>,
    next_opaque: AtomicI32,
    asked: Mutex<HashMap<i32, oneshot::Sender<Command>>>,
}

/// The language and the version that a request gives.
type Sender = (&'static str, i32);

/// The frames that answer one read.
#[derive(Default)]
struct Responses {
    at_once: Vec<u8>,
    on_commit: Vec<u8>,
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
        self.send(frame(&request.oneway())).await;
    }

    async fn send(&self, frames: Vec<u8>) {
        if !frames.is_empty() {
            _ = self.outbox.send(frames).await;
        }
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
        response.ok().flatten().ok_or_else(|| Fault(SYSTEM_ERROR, "the client did not answer".into()))
    }
}

pub(super) async fn serve(connection: Connection, shared: Arc<Shared>) {
    static NEXT_ID: AtomicU64 = AtomicU64::new(0);
    let (remote, local) = (connection.remote, connection.local);
    let (outbox, outgoing) = mpsc::channel(MAX_WAITING_WRITES);
    let peer = Peer {
        id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
        remote,
        name: remote.to_string(),
        local,
        connected_at: now(),
        checkers: watch::Sender::default(),
        producer: Mutex::default(),
        outbox,
        next_opaque: AtomicI32::new(0),
        asked: Mutex::default(),
    };
    let session = Session { shared, peer: peer.into(), caller: Caller::default() };
    let (reader, writer) = tokio::io::split(connection);
    let mut last_sender = None;
    let (line, waiting) = mpsc::channel(MAX_WAITING_WRITES);
    // A task of its own, or a client that keeps the reader busy would get no responses meanwhile.
    let writing = tokio::spawn(write_responses(writer, waiting, outgoing));
    // A client that sends oneway and closes at once must have all of it read, though writes fail.
    let read = tokio::select! {
        read = session.read_requests(reader, line, &mut last_sender) => read,
        () = session.ask_about_transactions() => Ok(()),
        () = session.node().stopping() => Ok(()),
    };
    session.disconnected();
    if let Some(malformed) = read.err().and_then(|error| error.downcast::<Malformed>().ok()) {
        session.note_refusal(
            last_sender,
            "malformed_frame",
            &format!("it sent {malformed}, and is disconnected"),
        );
    }
    _ = writing.await;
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
        last_sender: &mut Option<Sender>,
    ) -> Result<()> {
        // Dropping `waits` with the connection ends its long polls.
        let (mut buffer, mut waits) = (BytesMut::new(), JoinSet::new());
        let mut last_read = 0;
        loop {
            buffer.reserve(usize::clamp(2 * last_read, SMALLEST_READ, LARGEST_READ));
            last_read = timeout(IDLE_LIMIT, reader.read_buf(&mut buffer)).await??;
            if last_read == 0 {
                return if buffer.is_empty() {
                    Ok(())
                } else {
                    Err(Malformed::Unfinished(buffer.len()).into())
                };
            }
            self.node().room().await?;
            let mut responses = Responses::default();
            let decoded = loop {
                match Command::decode(&mut buffer) {
                    Ok(Some(command)) => {
                        *last_sender = Some((command.language, command.version));
                        self.handle(command, &mut responses, &mut waits);
                    }
                    other => break other,
                }
                if responses.at_once.len() >= LARGEST_READ {
                    self.peer.send(std::mem::take(&mut responses.at_once)).await;
                }
                while waits.try_join_next().is_some() {}
                if waits.len() >= MAX_WAITING_REQUESTS {
                    waits.join_next().await;
                }
            };
            self.peer.send(responses.at_once).await;
            // All that came together is answered together, once its effects are on disk.
            if !responses.on_commit.is_empty() {
                let ((), commit) = self.node().submit(|_, _| Ok(()))?;
                line.send((responses.on_commit, commit))
                    .await
                    .ok()
                    .context("the client takes no responses")?;
            }
            decoded?;
        }
    }

    fn handle(&self, command: Command, responses: &mut Responses, waits: &mut JoinSet<()>) {
        if command.is_response() {
            if let Some(asker) = self.peer.asked.lock().remove(&command.opaque) {
                _ = asker.send(command);
            }
            return;
        }
        let answer = match self.answer(&command) {
            Ok(answer) => answer,
            Err(fault) => {
                let refusal = self.refuse(&command, fault);
                // Go's client takes any response for success, and would commit past the message.
                if command.code == SEND_BACK && command.is_from_go() {
                    return;
                }
                Answer::Now(refusal)
            }
        };
        match answer {
            Answer::Now(response) if !command.is_oneway() => {
                response.answering(&command).encode(&mut responses.on_commit)
            }
            Answer::Now(_) => {}
            // Most pulls of a busy consumer need no wait, and so no task.
            Answer::Later(mut response) => match (&mut response).now_or_never() {
                Some(ready) => self.put_response(ready, &command, &mut responses.at_once),
                None => {
                    let (command, session) = (command.without_content(), self.clone());
                    waits.spawn(async move {
                        let (ready, mut frame) = (response.await, Vec::new());
                        if let Ok(room) = session.peer.outbox.reserve().await {
                            session.put_response(ready, &command, &mut frame);
                            room.send(frame);
                        }
                    });
                }
            },
        }
    }

    fn note_refusal(&self, sender: Option<Sender>, kind: &str, message: &str) {
        let (language, version) = match sender {
            Some((language, version)) => (language, version.to_string()),
            None => ("unknown", "unknown".into()),
        };
        let client = Client { protocol: "classic", address: self.peer.remote, language, version: &version };
        self.node().refusals().note(&client, kind, message);
    }

    pub(super) fn note_fault(&self, request: &Command, Fault(code, cause): &Fault) {
        if let Some(kind) = refusal_kind(*code) {
            let message = format!("request {}: {cause}", request.code);
            self.note_refusal(Some((request.language, request.version)), kind, &message);
        }
    }

    /// Logs a refusal, and gives its response.
    fn refuse(&self, request: &Command, fault: Fault) -> Command {
        self.note_fault(request, &fault);
        fault.into()
    }

    fn put_response(&self, outcome: Outcome<(Command, Vec<Record>)>, request: &Command, out: &mut Vec<u8>) {
        let (response, records) = outcome.unwrap_or_else(|fault| (self.refuse(request, fault), Vec::new()));
        if !request.is_oneway() {
            response
                .answering(request)
                .encode_with(out, |out| put_all(out, records, self.store_host(), request));
        }
    }
}
