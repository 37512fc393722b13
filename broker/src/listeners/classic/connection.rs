//! One connection: frames in and responses out.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::BytesMut;
use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::codes::SEND_BACK;
use super::peer::{Peer, Software};
use super::record::{Record, put_all};
use super::request::Outcome;
use super::session::{Response, Session, Shared};
use super::signature::sign_in;
use super::transactions::ask_about_transactions;
use super::wire::{Command, Malformed};
use crate::net::Connection;
use crate::service::Commit;

/// Clients send a heartbeat, or ask for routes, every 30 s.
const IDLE_LIMIT: Duration = Duration::from_secs(120);
/// A read has room for twice the last, within these, so that many quiet connections take little memory.
const SMALLEST_READ: usize = 4 << 10;
const LARGEST_READ: usize = 128 << 10;
/// Past these, the socket is read no further until something is done.
const MAX_WAITING_REQUESTS: usize = 16_384;
const MAX_WAITING_WRITES: usize = 64;

/// Reads the requests of one connection, and has them handled.
struct Reader {
    shared: Arc<Shared>,
    peer: Arc<Peer>,
    /// The session of every request, if the broker has no users.
    anonymous: Option<Session>,
}

/// The frames that answer one read.
#[derive(Default)]
struct Responses {
    at_once: Vec<u8>,
    on_commit: Vec<u8>,
}

pub(super) async fn serve(connection: Connection, shared: Arc<Shared>) {
    let service = shared.service.clone();
    let (outbox, outgoing) = mpsc::channel(MAX_WAITING_WRITES);
    let is_vip = connection.local.port() != shared.broker_port;
    let store_host = shared.store_host(connection.local);
    let peer = Arc::new(Peer::new(service.clone(), connection.remote, is_vip, store_host, outbox));
    shared.peers.lock().insert(peer.connection.id, peer.clone());
    let anonymous = service.anonymous_caller().map(|caller| Session::new(&shared, &peer, caller));
    let requests = Reader { shared: shared.clone(), peer: peer.clone(), anonymous };
    let (reader, writer) = tokio::io::split(connection);
    let mut software = None;
    let (line, waiting) = mpsc::channel(MAX_WAITING_WRITES);
    // A task of its own, or a client that keeps the reader busy would get no responses meanwhile.
    let writing = tokio::spawn(write_responses(writer, waiting, outgoing));
    // A client that sends oneway and closes at once must have all of it read, though writes fail.
    let read = tokio::select! {
        read = requests.read_requests(reader, line, &mut software) => read,
        () = ask_about_transactions(&service, &peer) => Ok(()),
        () = service.stopping() => Ok(()),
    };
    service.close_classic_connection(&peer.connection);
    shared.peers.lock().remove(&peer.connection.id);
    if let Some(malformed) = read.err().and_then(|error| error.downcast::<Malformed>().ok()) {
        peer.note_refusal(software, "malformed_frame", &format!("it sent {malformed}, and is disconnected"));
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

impl Reader {
    async fn read_requests(
        &self,
        mut reader: impl AsyncRead + Unpin,
        line: mpsc::Sender<(Vec<u8>, Commit)>,
        software: &mut Option<Software>,
    ) -> Result<()> {
        // Dropping `waits` with the connection ends its long polls.
        let mut waits = JoinSet::new();
        let mut buffer = BytesMut::new();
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
            self.shared.service.wait_for_room().await?;
            let mut responses = Responses::default();
            let decoded = loop {
                match Command::decode(&mut buffer) {
                    Ok(Some(command)) => {
                        *software = Some((command.language, command.version));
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
                let commit = self.shared.service.commit_point()?;
                line.send((responses.on_commit, commit))
                    .await
                    .ok()
                    .context("the client takes no responses")?;
            }
            decoded?;
        }
    }

    fn dispatch(&self, request: &Command) -> Outcome<Response> {
        match &self.anonymous {
            Some(session) => session.dispatch(request),
            None => {
                let caller = sign_in(&self.shared.service, request)?;
                Session::new(&self.shared, &self.peer, caller).dispatch(request)
            }
        }
    }

    fn handle(&self, command: Command, responses: &mut Responses, waits: &mut JoinSet<()>) {
        if command.is_response() {
            return self.peer.take_response(command);
        }
        let response = match self.dispatch(&command) {
            Ok(response) => response,
            Err(fault) => {
                let refusal = self.peer.refuse(&command, fault);
                // Go's client takes any response for success, and would commit past the message.
                if command.code == SEND_BACK && command.is_from_go() {
                    return;
                }
                Response::Now(refusal)
            }
        };
        match response {
            Response::Now(response) if !command.is_oneway() => {
                response.answering(&command).encode(&mut responses.on_commit)
            }
            Response::Now(_) => {}
            // Most pulls of a busy consumer need no wait, and so no task.
            Response::Later(mut response) => match (&mut response).now_or_never() {
                Some(ready) => put_response(&self.peer, ready, &command, &mut responses.at_once),
                None => {
                    let command = command.without_content();
                    let peer = self.peer.clone();
                    waits.spawn(async move {
                        let ready = response.await;
                        if let Ok(room) = peer.outbox.reserve().await {
                            let mut frame = Vec::new();
                            put_response(&peer, ready, &command, &mut frame);
                            room.send(frame);
                        }
                    });
                }
            },
        }
    }
}

fn put_response(peer: &Peer, outcome: Outcome<(Command, Vec<Record>)>, request: &Command, out: &mut Vec<u8>) {
    let (response, records) = outcome.unwrap_or_else(|fault| (peer.refuse(request, fault), Vec::new()));
    if !request.is_oneway() {
        response.answering(request).encode_with(out, |out| put_all(out, records, peer.store_host, request));
    }
}
