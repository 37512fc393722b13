//! One connection: its loop, and the frames that are for it and not for a channel.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use amq_protocol::protocol::{AMQPClass, basic, connection};
use bytes::BytesMut;
use futures_util::StreamExt;
use futures_util::stream::{BoxStream, SelectAll};
use reentry_engine::Departure;
use reentry_engine::amqp::MADE_PREFIX;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::Shared;
use super::channel::Channel;
use super::consume::Arrival;
use super::fault::{
    CHANNEL_ERROR, COMMAND_INVALID, CONNECTION_FORCED, FRAME_ERROR, Fault, NOT_IMPLEMENTED, Outcome,
    SYNTAX_ERROR,
};
use super::frames::{self, Malformed, Payload};
use super::handshake::{Terms, shake_hands};
use super::outbox::Outbox;
use super::publish::Step;
use crate::access::Need;
use crate::net::Connection;
use crate::runtime::Runtime;

const READ_SIZE: usize = 64 << 10;
/// With this much unwritten, nothing more is leased; with the second, nothing more is read.
const BACKLOG_FOR_DELIVERIES: usize = 1 << 20;
const BACKLOG_FOR_READING: usize = 32 << 20;
/// How often a blocked connection looks whether there is room again.
const UNBLOCK_CHECK: Duration = Duration::from_millis(50);
/// How long the last frames have to reach the client, and it has to close its end.
const PARTING_TIME: Duration = Duration::from_secs(5);

pub(super) struct Session {
    pub shared: Arc<Shared>,
    pub terms: Terms,
    pub outbox: Outbox,
    pub channels: BTreeMap<u16, Channel>,
    pub consumers: SelectAll<BoxStream<'static, Arrival>>,
    /// Publishes and acks, which gather so that many go to the engine in one call.
    pub steps: VecDeque<(u16, Step)>,
    /// Whether the first of them waits for room on the disk. Nothing is read meanwhile.
    pub is_blocked: bool,
    /// The bytes of messages that are not whole yet, or wait for their transaction's commit.
    pub held_bytes: usize,
    /// Whether frames that have been read wait for the client to read our answers.
    is_choked: bool,
    /// A frame that waits for the steps before it.
    next_frame: Option<(u16, Payload)>,
}

/// How a connection ended, if not by a fault.
enum End {
    Closed,
    Lost,
}

impl From<Malformed> for Fault {
    fn from(malformed: Malformed) -> Self {
        if matches!(malformed, Malformed::Method) { SYNTAX_ERROR } else { FRAME_ERROR }
            .because(malformed.to_string())
    }
}

/// Closing a socket with bytes unread resets it, and the client might never see why.
async fn drain(reader: &mut (impl AsyncRead + Unpin)) {
    _ = timeout(Duration::from_secs(1), tokio::io::copy(reader, &mut tokio::io::sink())).await;
}

pub(super) async fn serve(mut socket: Connection, shared: Arc<Shared>) {
    let (mut buffer, remote) = (BytesMut::new(), socket.remote);
    let Ok(Ok(terms)) = timeout(shared.handshake_time, shake_hands(&mut socket, &mut buffer, &shared)).await
    else {
        return;
    };
    let Some(terms) = terms else {
        _ = socket.shutdown().await;
        return drain(&mut socket).await;
    };
    let (mut reader, writer) = tokio::io::split(socket);
    let (outbox, writing) = Outbox::new(writer, terms.frame_max, terms.heartbeat);
    let (channels, consumers, steps) = Default::default();
    let mut session = Session {
        shared,
        terms,
        outbox,
        channels,
        consumers,
        steps,
        is_blocked: false,
        held_bytes: 0,
        is_choked: false,
        next_frame: None,
    };
    let mut writing = tokio::spawn(writing);
    let end = session.run(&mut reader, buffer).await;
    let (is_lost, departure) = match &end {
        Ok(End::Closed) => (false, Departure::Clean),
        other => (other.is_ok(), Departure::Vanished),
    };
    // What a stopping broker has out comes back at its next start, and counts against no message.
    if !session.runtime().is_stopping() {
        _ = session.end(departure);
    }
    match end {
        Ok(End::Closed) => session
            .outbox
            .acknowledge(0, AMQPClass::Connection(connection::AMQPMethod::CloseOk(connection::CloseOk {}))),
        Ok(End::Lost) => {}
        Err(fault) => {
            if !fault.is_shutdown() {
                tracing::warn!("closing the AMQP connection from {remote}: {}", fault.text);
            }
            session.outbox.method(0, fault.closing(0));
        }
    }
    _ = session.outbox.send(&session.shared.runtime);
    drop(session);
    if !is_lost && timeout(PARTING_TIME, &mut writing).await.is_ok() {
        drain(&mut reader).await;
    }
    writing.abort();
}

impl Session {
    pub fn runtime(&self) -> &Runtime {
        &self.shared.runtime
    }

    /// Checks a right to a queue or exchange. A queue that the broker has named is its maker's, and
    /// takes replies from any user who has been told its name.
    pub fn require(&self, need: impl for<'a> Fn(&'a str) -> Need<'a>, name: &str) -> Outcome {
        let is_reply = name.starts_with(MADE_PREFIX) && matches!(need(name), Need::Publish(_));
        if self.terms.principal.is_anyone() {
            return Ok(());
        } else if is_reply || self.terms.host.has_made(name) {
            return Ok(self.terms.principal.require(self.runtime(), &[Need::Anything])?);
        }
        Ok(self.terms.principal.require(self.runtime(), &[need(&self.terms.host.full_name(name))])?)
    }

    async fn run(&mut self, reader: &mut (impl AsyncRead + Unpin), mut buffer: BytesMut) -> Outcome<End> {
        let runtime = self.runtime().clone();
        let silence = self.terms.heartbeat.map(|interval| 2 * interval + Duration::from_secs(1));
        let mut last_heard = Instant::now();
        loop {
            let is_closed = self.take_frames(&mut buffer).await;
            self.outbox.send(&runtime)?;
            if is_closed? {
                return Ok(End::Closed);
            } else if self.is_blocked && self.outbox.is_broken() {
                return Ok(End::Lost);
            }
            let backlog = self.outbox.backlog();
            if self.is_choked && !self.is_blocked && backlog < BACKLOG_FOR_READING {
                continue;
            }
            let may_read = !self.is_blocked && backlog < BACKLOG_FOR_READING;
            let may_deliver = backlog < BACKLOG_FOR_DELIVERIES && !self.outbox.is_broken();
            if self.is_blocked {
                last_heard = Instant::now();
            }
            if buffer.capacity() - buffer.len() < READ_SIZE / 8 {
                buffer.reserve(READ_SIZE);
            }
            tokio::select! {
                biased;
                () = runtime.stopping() => return Err(CONNECTION_FORCED.because("the broker is stopping")),
                Some(arrival) = self.consumers.next(), if may_deliver => self.hand_over(arrival)?,
                read = reader.read_buf(&mut buffer), if may_read => match read {
                    Ok(1..) => last_heard = Instant::now(),
                    _ => return Ok(End::Lost),
                },
                () = self.outbox.progress(), if backlog >= BACKLOG_FOR_DELIVERIES => {}
                () = sleep(UNBLOCK_CHECK), if self.is_blocked => {}
                () = sleep_until(last_heard + silence.unwrap_or_default()), if silence.is_some() => return Ok(End::Lost),
            }
            // A busy queue must not keep a cancel or an ack waiting.
            if may_read
                && let Some(Ok(1..)) = futures_util::FutureExt::now_or_never(reader.read_buf(&mut buffer))
            {
                last_heard = Instant::now();
            }
        }
    }

    /// Handles the whole frames in `buffer`, and gives whether the client has closed the connection.
    async fn take_frames(&mut self, buffer: &mut BytesMut) -> Outcome<bool> {
        if self.is_blocked && !self.take_steps().await? {
            return Ok(false);
        }
        let handled = loop {
            self.is_choked = self.outbox.backlog() >= BACKLOG_FOR_READING;
            if self.is_choked {
                break Ok(false);
            }
            let frame = match self
                .next_frame
                .take()
                .map_or_else(|| frames::decode(buffer, self.terms.frame_max), |it| Ok(Some(it)))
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
            if !may_gather && !self.take_steps().await? {
                self.next_frame = Some(frame);
                return Ok(false);
            }
            match self.handle(frame).await {
                Ok(false) => {}
                other => break other,
            }
        };
        // What came before a fault is not lost with it.
        self.take_steps().await.and(handled)
    }

    async fn handle(&mut self, (number, payload): (u16, Payload)) -> Outcome<bool> {
        use connection::AMQPMethod::{Close, CloseOk, UpdateSecret};
        match (number, payload) {
            (_, Payload::Heartbeat) => Ok(false),
            (0, Payload::Method(AMQPClass::Connection(Close(_) | CloseOk(_)))) => Ok(true),
            (0, Payload::Method(AMQPClass::Connection(UpdateSecret(_)))) => {
                Err(NOT_IMPLEMENTED.because("connection.update-secret"))
            }
            (_, Payload::Method(AMQPClass::Connection(_))) => {
                Err(COMMAND_INVALID.because("unexpected method of the connection class"))
            }
            (0, _) => Err(CHANNEL_ERROR.because("channel 0 is for the connection itself")),
            (number, payload) => self.handle_on_channel(number, payload).await.map(|()| false),
        }
    }

    fn end(&mut self, departure: Departure) -> Outcome {
        for channel in std::mem::take(&mut self.channels).into_values() {
            self.release(channel, departure)?;
        }
        Ok(self.runtime().run(|engine, now| engine.close_host(&self.terms.host, now))?)
    }
}
