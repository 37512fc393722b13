//! One connection: its loop, and the frames that are for it and not for a channel.

use std::time::Duration;

use amq_protocol::protocol::{AMQPClass, basic, connection};
use futures_util::{FutureExt, StreamExt};
use reentry_engine::Departure;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};

use super::channel::Channel;
use super::fault::{CHANNEL_ERROR, COMMAND_INVALID, CONNECTION_FORCED, NOT_ALLOWED, Outcome};
use super::frames::{self, Payload};
use super::handshake::shake_hands;
use super::heartbeats::Silence;
use super::outbox::Outbox;
use super::peer::Peer;
use super::session::{BACKLOG_FOR_DELIVERIES, Session};
use crate::listeners::turn::Turn;
use crate::net::Connection;
use crate::net::memory::{Inflow, ReadBuffer};
use crate::service::Service;

/// With this much gathered in the outbox, it is counted against the budget before the next frame.
const WORTH_A_WRITE: usize = 128 << 10;
/// How often a blocked connection looks whether there is room again.
const UNBLOCK_CHECK: Duration = Duration::from_millis(50);
/// How long the last frames have to reach the client, and it has to close its end.
const PARTING_TIME: Duration = Duration::from_secs(5);
/// Closing a socket with bytes unread resets it, and the client might never see why.
const DRAINING_TIME: Duration = Duration::from_secs(1);

/// How a connection ended, if not by a fault.
enum End {
    Closed,
    Lost,
}

/// Reads until the client hangs up, or `patience` is over.
async fn drain(reader: &mut (impl AsyncRead + Unpin), inflow: &Inflow, patience: Duration) {
    let draining = async {
        let mut discarded = vec![0; 8 << 10];
        inflow.keep(0);
        while let Ok(1..) = reader.read(&mut discarded).await {
            inflow.keep(0);
        }
    };
    _ = timeout(patience, draining).await;
}

pub(super) async fn serve(mut socket: Connection, service: Service, handshake_time: Duration) {
    let (inflow, outflow) = (socket.inflow.clone(), socket.outflow.clone());
    let way = socket.way.clone();
    let mut buffer = ReadBuffer::new(inflow.clone());
    let mut peer = Peer::new(socket.remote);
    let handshake = shake_hands(&mut socket, &mut buffer, &mut peer, &service);
    let terms = match timeout(handshake_time, handshake).await {
        Ok(Ok(Some(terms))) => terms,
        Ok(Ok(None)) => {
            _ = socket.shutdown().await;
            drop(buffer);
            return drain(&mut socket, &inflow, DRAINING_TIME).await;
        }
        Ok(Err(_)) => return,
        Err(_) => {
            return peer.note_refusal(&service, "TIMEOUT", "it did not sign in within handshake_time");
        }
    };
    let (mut reader, writer) = tokio::io::split(socket);
    let (outbox, writing) = Outbox::new(writer, outflow, terms.frame_max, terms.heartbeat);
    let mut session = Session::new(terms, peer, inflow.clone(), outbox);
    let mut writing = tokio::spawn(writing);
    let end = session.run(&mut reader, buffer).await;
    let (is_lost, departure) = match &end {
        Ok(End::Closed) => (false, Departure::Clean),
        other if way.is_cut_off(&service) => (other.is_ok(), Departure::Clean),
        other => (other.is_ok(), Departure::Vanished),
    };
    let members = std::mem::take(&mut session.channels).into_values().flat_map(Channel::into_members);
    _ = session.terms.caller.close(members, departure).await;
    if session.kept_room > 0 {
        _ = session.terms.caller.give_room_back(session.kept_room);
    }
    match &end {
        Ok(End::Closed) => session
            .outbox
            .acknowledge(0, AMQPClass::Connection(connection::AMQPMethod::CloseOk(connection::CloseOk {}))),
        Ok(End::Lost) => {}
        Err(fault) => {
            session.peer.note_fault(&service, fault);
            session.outbox.method(0, fault.closing(0));
        }
    }
    _ = session.flush();
    drop(session);
    if !is_lost && let Ok(Ok(Ok(mut writer))) = timeout(PARTING_TIME, &mut writing).await {
        if matches!(end, Ok(End::Closed)) {
            // A client that sees the end of the socket beside `close-ok` may report a lost connection.
            tokio::select! {
                () = drain(&mut reader, &inflow, PARTING_TIME) => {}
                () = service.stopping() => {}
            }
        }
        _ = timeout(DRAINING_TIME, writer.shutdown()).await;
        drain(&mut reader, &inflow, DRAINING_TIME).await;
    }
    writing.abort();
}

impl Session {
    async fn run(&mut self, reader: &mut (impl AsyncRead + Unpin), mut buffer: ReadBuffer) -> Outcome<End> {
        let service = self.service().clone();
        let mut silence = Silence::new(self.terms.heartbeat);
        loop {
            let turn = Turn::begin();
            let is_closed = self.take_frames(&mut buffer).await;
            self.flush()?;
            turn.end().await;
            if is_closed? {
                return Ok(End::Closed);
            } else if self.is_blocked && (self.outbox.is_broken() || self.inflow.is_closed()) {
                return Ok(End::Lost);
            }
            buffer.settle(0, self.held_bytes + self.gathered_bytes);
            // A client that does not read our answers is read no further.
            self.make_room(1).await?;
            let backlog = self.outbox.backlog();
            let may_read = !self.is_blocked;
            let may_deliver = self.may_deliver()?;
            // Its heartbeats are not read now. Only a blocked or reading client brings the loop round again.
            if !may_read {
                silence.end();
            }
            tokio::select! {
                biased;
                () = service.stopping() => return Err(CONNECTION_FORCED.because("the broker is stopping")),
                Some(arrival) = self.consumers.next(), if may_deliver => self.hand_over(arrival).await?,
                read = buffer.read(reader), if may_read => match read {
                    Ok(1..) => silence.end(),
                    _ => return Ok(End::Lost),
                },
                () = self.outbox.progress(), if backlog >= BACKLOG_FOR_DELIVERIES => {}
                () = sleep(UNBLOCK_CHECK), if self.is_blocked => {}
                () = silence.too_long() => {
                    self.peer.note_refusal(&service, "TIMEOUT", "it missed its heartbeats");
                    return Ok(End::Lost);
                }
            }
            // A busy queue must not keep a cancel or an ack waiting.
            if may_read && let Some(Ok(1..)) = buffer.read(reader).now_or_never() {
                silence.end();
            }
        }
    }

    /// Handles the whole frames in `buffer`, and gives whether the client has closed the connection.
    async fn take_frames(&mut self, buffer: &mut ReadBuffer) -> Outcome<bool> {
        if self.is_blocked && !self.take_steps().await? {
            return Ok(false);
        }
        let mut granted = 0;
        let handled = loop {
            if self.outbox.gathered() >= WORTH_A_WRITE {
                self.flush()?;
                self.make_room(1).await?;
            }
            if self.held_bytes + self.gathered_bytes > granted {
                match self.have_messages_granted(buffer).await? {
                    Some(bytes) => granted = bytes,
                    None => return Ok(false),
                }
            }
            let frame = match self
                .next_frame
                .take()
                .map_or_else(|| frames::decode(&mut buffer.bytes, self.terms.frame_max), |it| Ok(Some(it)))
            {
                Ok(Some(frame)) => frame,
                Ok(None) => break Ok(false),
                Err(malformed) => break Err(malformed.into()),
            };
            use basic::AMQPMethod::{Ack, Nack, Publish, Reject};
            let may_gather = match &frame.1 {
                Payload::Method(AMQPClass::Basic(Publish(_) | Ack(_) | Nack(_) | Reject(_))) => true,
                other => !matches!(other, Payload::Method(_)),
            };
            let asks_for_room =
                matches!(frame.1, Payload::Header(size, _) if self.ask_for_room(frame.0, size));
            if (!may_gather || asks_for_room) && !self.take_steps().await? {
                self.next_frame = Some(frame);
                return Ok(false);
            }
            if !may_gather {
                // One read may bring thousands of methods, and the thread has other connections.
                tokio::task::coop::consume_budget().await;
            }
            match self.handle(frame).await {
                Ok(false) => {}
                other => break other,
            }
        };
        // What came before a fault is not lost with it.
        self.take_steps().await.and(handled)
    }

    /// Waits until the budget has room for the messages so far. Gives up to how many bytes they
    /// may grow, or none if the connection is blocked.
    async fn have_messages_granted(&mut self, buffer: &mut ReadBuffer) -> Outcome<Option<usize>> {
        buffer.settle(0, self.held_bytes + self.gathered_bytes);
        let spare = match self.inflow.granted().now_or_never() {
            Some(spare) => spare?,
            // What is whole must not wait for what is not.
            None if self.take_steps().await? => {
                self.flush()?;
                buffer.settle(0, self.held_bytes);
                self.inflow.granted().await?
            }
            None => return Ok(None),
        };
        Ok(Some(self.held_bytes + self.gathered_bytes + spare))
    }

    async fn handle(&mut self, (number, payload): (u16, Payload)) -> Outcome<bool> {
        use connection::AMQPMethod::{Close, CloseOk, UpdateSecret, UpdateSecretOk};
        match (number, payload) {
            (_, Payload::Heartbeat) => Ok(false),
            (0, Payload::Method(AMQPClass::Connection(Close(_) | CloseOk(_)))) => Ok(true),
            (0, Payload::Method(AMQPClass::Connection(UpdateSecret(update)))) => {
                if !self.terms.caller.has_secret(update.new_secret.as_bytes()) {
                    return Err(NOT_ALLOWED.because("the new secret is wrong").of((10, 70)));
                }
                self.outbox.method(0, AMQPClass::Connection(UpdateSecretOk(connection::UpdateSecretOk {})));
                Ok(false)
            }
            (_, Payload::Method(AMQPClass::Connection(_))) => {
                Err(COMMAND_INVALID.because("unexpected method of the connection class"))
            }
            (0, _) => Err(CHANNEL_ERROR.because("channel 0 is for the connection itself")),
            (number, payload) => self.handle_on_channel(number, payload).await.map(|()| false),
        }
    }
}
