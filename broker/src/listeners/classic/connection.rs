//! One connection: frames in and responses out.

use std::sync::Arc;

use anyhow::Result;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::io::AsyncRead;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::codes::{LITE_PULL, PULL, SEND_BACK};
use super::peer::{Peer, Software};
use super::request::Outcome;
use super::responses::{self, IDLE_LIMIT, Ready, Responses, put_response, size_of};
use super::session::{Response, Session, Shared};
use super::signature::sign_in;
use super::transactions::ask_about_transactions;
use super::wire::{Command, Malformed, frame_size};
use crate::listeners::turn::Turn;
use crate::net::Connection;
use crate::net::memory::{Closed, ReadBuffer};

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

pub(super) async fn serve(connection: Connection, is_vip: bool, shared: Arc<Shared>) {
    let service = shared.service.clone();
    let (outbox, outgoing) = mpsc::channel(MAX_WAITING_WRITES);
    let store_host = shared.store_host(&connection);
    let peer = Arc::new(Peer::new(service.clone(), &connection, is_vip, store_host, outbox));
    shared.peers.lock().insert(peer.connection.id, peer.clone());
    let anonymous = service.anonymous_caller().map(|caller| Session::new(&shared, &peer, caller));
    let requests = Reader { shared: shared.clone(), peer: peer.clone(), anonymous };
    let way = connection.way.clone();
    let (reader, writer) = tokio::io::split(connection);
    let mut software = None;
    let (line, waiting) = mpsc::channel(MAX_WAITING_WRITES);
    // A task of its own, or a client that keeps the reader busy would get no responses meanwhile.
    let writing = tokio::spawn(responses::write(writer, waiting, outgoing));
    let responses = Responses::new(line);
    // A client that sends oneway and closes at once must have all of it read, though writes fail.
    let read = tokio::select! {
        read = requests.read_requests(reader, responses, &mut software) => read,
        () = ask_about_transactions(&service, &peer) => Ok(()),
        () = service.stopping() => Ok(()),
    };
    service.close_classic_connection(&peer.connection, way.is_cut_off(&service));
    shared.peers.lock().remove(&peer.connection.id);
    if let Some(malformed) = read.err().and_then(|error| error.downcast::<Malformed>().ok()) {
        peer.note_refusal(software, "malformed_frame", &format!("it sent {malformed}, and is disconnected"));
    }
    _ = writing.await;
}

impl Reader {
    async fn read_requests(
        &self,
        mut reader: impl AsyncRead + Unpin,
        mut responses: Responses,
        software: &mut Option<Software>,
    ) -> Result<()> {
        let (peer, service) = (&*self.peer, &self.shared.service);
        // Dropping `waits` with the connection ends its long polls.
        let mut waits = JoinSet::new();
        let mut buffer = ReadBuffer::new(peer.inflow.clone());
        loop {
            if timeout(IDLE_LIMIT, buffer.read(&mut reader)).await?? == 0 {
                return match buffer.bytes.len() {
                    0 => Ok(()),
                    unfinished => Err(Malformed::Unfinished(unfinished).into()),
                };
            }
            responses.is_behind = buffer.is_behind();
            service.wait_for_room().await?;
            let turn = Turn::begin();
            let decoded = loop {
                let command = match Command::decode(&mut buffer.bytes) {
                    Ok(Some(command)) => command,
                    other => break other,
                };
                *software = Some((command.language, command.version));
                if let Some((ready, request)) = self.handle(command, &mut responses, &mut waits) {
                    let size = size_of(&ready, &request);
                    if !peer.outflow.has_room_for(responses.len() + size) {
                        responses.send(peer, service).await?;
                        peer.outflow.room_for(size).await?;
                    }
                    put_response(peer, ready, &request, &mut responses.at_once);
                }
                if responses.is_worth_a_write() {
                    responses.send(peer, service).await?;
                }
                while waits.try_join_next().is_some() {}
                if waits.len() >= MAX_WAITING_REQUESTS {
                    waits.join_next().await;
                }
            };
            let begun = if decoded.is_ok() { frame_size(&buffer.bytes) } else { None };
            buffer.settle(begun.unwrap_or(0), 0);
            responses.send(peer, service).await?;
            decoded?;
            turn.end().await;
        }
    }

    fn dispatch(&self, request: &Command) -> Outcome<Response> {
        let signed;
        let session = match &self.anonymous {
            Some(session) => session,
            None => {
                signed = Session::new(&self.shared, &self.peer, sign_in(&self.shared.service, request)?);
                &signed
            }
        };
        self.peer.inflow.sign_in();
        session.dispatch(request)
    }

    /// Gives a response that has yet to be encoded, and its request, if there is one at once.
    fn handle(
        &self,
        command: Command,
        responses: &mut Responses,
        waits: &mut JoinSet<Result<(), Closed>>,
    ) -> Option<(Ready, Command)> {
        if command.is_response() {
            self.peer.take_response(command);
            return None;
        }
        let response = match self.dispatch(&command) {
            Ok(response) => response,
            Err(fault) => {
                let refusal = self.peer.refuse(&command, fault);
                // Go's client takes any response for success, and would commit past the message.
                if command.code == SEND_BACK && command.is_from_go() {
                    return None;
                }
                Response::Now(refusal)
            }
        };
        match response {
            Response::Now(response) if !command.is_oneway() => {
                responses.put_on_commit(&response.answering(&command))
            }
            Response::Now(_) => {}
            // Most pulls of a busy consumer need no wait, and so no task.
            Response::Later(mut response) => match (&mut response).now_or_never() {
                Some(ready) => return Some((ready, command)),
                None => {
                    _ = waits.spawn(respond_later(self.peer.clone(), response, command.without_content()))
                }
            },
        }
        None
    }
}

async fn respond_later(
    peer: Arc<Peer>,
    response: BoxFuture<'static, Ready>,
    request: Command,
) -> Result<(), Closed> {
    // Any number of pulls may find the same messages. A pop must look as soon as it is woken, as
    // other consumers wait for it.
    let ready = if matches!(request.code, PULL | LITE_PULL) {
        peer.outflow.fetch(response, |ready| size_of(ready, &request)).await?
    } else {
        let ready = response.await;
        peer.outflow.room_for(size_of(&ready, &request)).await?;
        ready
    };
    let mut frame = Vec::new();
    put_response(&peer, ready, &request, &mut frame);
    peer.send(frame).await;
    Ok(())
}
