//! The task that keeps a consume stream going: credit out, messages in, settlements out.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::OptionFuture;
use reentry_proto::v1;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Streaming;

use super::stream::{Lease, Session, Settlement};
use crate::client::{CALL_TIMEOUT, Pause};
use crate::{Client, Delivery, Error, Outcome, Result};

const PREFETCH_BYTES: u64 = 16 << 20;
/// How much work, in time, a consumer fetches ahead.
const PREFETCH_TIME: Duration = Duration::from_millis(100);
const MAX_SETTLEMENTS: usize = 2048;

type Outlet = mpsc::UnboundedSender<Result<(Delivery, Lease)>>;

pub(super) struct Connection {
    /// Bounded in effect, since each request settles messages that credit allowed.
    requests: mpsc::UnboundedSender<v1::ConsumeRequest>,
    responses: Streaming<v1::ConsumeResponse>,
}

/// How many messages a consumer may hold: those it can work on, and what it lately got through.
pub(super) struct Window {
    concurrency: usize,
    prefetch: usize,
    lately: f64,
    as_of: Instant,
}

impl Window {
    pub fn new(concurrency: usize, prefetch: usize) -> Self {
        Self { concurrency, prefetch, lately: 0.0, as_of: Instant::now() }
    }

    fn after_settling(&mut self, count: usize) -> u64 {
        let elapsed = std::mem::replace(&mut self.as_of, Instant::now()).elapsed();
        self.lately = self.lately * (-elapsed.div_duration_f64(PREFETCH_TIME)).exp() + count as f64;
        self.concurrency.saturating_add(self.ahead()) as u64
    }

    fn ahead(&self) -> usize {
        (self.lately as usize).min(self.prefetch)
    }
}

pub(super) async fn open(client: &Client, membership: &v1::Membership) -> Result<Connection> {
    let (requests, outbox) = mpsc::unbounded_channel();
    _ = requests.send(v1::ConsumeRequest { membership: Some(membership.clone()), ..Default::default() });
    let mut broker = client.broker_on_new_connection().await?;
    let joined = timeout(CALL_TIMEOUT, async {
        let mut responses = broker.consume(UnboundedReceiverStream::new(outbox)).await?.into_inner();
        responses.message().await.map(|_| responses)
    });
    let responses =
        joined.await.map_err(|_| Error::TimedOut(CALL_TIMEOUT))?.map_err(|status| client.error(&status))?;
    Ok(Connection { requests, responses })
}

/// Runs until the consumer has dropped its end of `outlet` and settled or dropped every lease.
pub(super) async fn run(
    client: Client,
    membership: v1::Membership,
    mut connection: Connection,
    mut window: Window,
    outlet: Outlet,
) -> Result<()> {
    let mut outlet = Some(outlet);
    loop {
        let (settlements, inbox) = mpsc::unbounded_channel();
        let session = Arc::new(Session { settlements, is_over: AtomicBool::new(false) });
        let Err(mut error) = converse(&client, connection, &session, inbox, &mut window, &mut outlet).await
        else {
            return Ok(());
        };
        session.is_over.store(true, Ordering::Relaxed);
        let Some(outlet) = &outlet else { return Err(error) };
        tracing::warn!("a consumer of {} is reconnecting: {error}", membership.group);
        let mut pause = Pause::default();
        connection = loop {
            let reopen = async {
                pause.wait().await;
                open(&client, &membership).await
            };
            tokio::select! {
                biased;
                () = outlet.closed() => return Err(error),
                reopened = reopen => match reopened {
                    Ok(connection) => break connection,
                    Err(refusal @ Error::Refused { .. }) => {
                        _ = outlet.send(Err(refusal.clone()));
                        return Err(refusal);
                    }
                    Err(other) => error = other,
                },
            }
        };
    }
}

async fn converse(
    client: &Client,
    Connection { requests, mut responses }: Connection,
    session: &Arc<Session>,
    mut inbox: mpsc::UnboundedReceiver<Settlement>,
    window: &mut Window,
    outlet: &mut Option<Outlet>,
) -> Result<()> {
    let (mut delivered, mut settled) = (0, v1::Credit::default());
    let mut batch = Vec::new();
    loop {
        let (mut settlement, mut handled) = (v1::Settlement::default(), 0);
        for Settlement { handle, bytes, outcome } in batch.drain(..) {
            (settled.messages, settled.bytes) = (settled.messages + 1, settled.bytes + bytes);
            handled += usize::from(outcome.is_some());
            match outcome {
                Some(Outcome::Success) => settlement.acks.push(handle),
                Some(Outcome::ReconsumeLater(failure)) => settlement.failures.push(failure.into_wire(handle)),
                None => settlement.releases.push(handle),
            }
        }
        let allowed = v1::Credit {
            messages: settled.messages + window.after_settling(handled),
            bytes: settled.bytes + PREFETCH_BYTES,
        };
        let closing = outlet.is_none();
        let leave = closing && delivered == settled.messages;
        _ = requests.send(v1::ConsumeRequest {
            membership: None,
            credit: Some(if closing { v1::Credit::default() } else { allowed }),
            settlement: (settlement != v1::Settlement::default()).then_some(settlement),
            leave,
        });
        if leave {
            let farewell = timeout(CALL_TIMEOUT, await_farewell(&mut responses)).await;
            return farewell
                .map_err(|_| Error::TimedOut(CALL_TIMEOUT))?
                .map_err(|status| client.error(&status));
        }
        loop {
            tokio::select! {
                biased;
                Some(()) = OptionFuture::from(outlet.as_ref().map(Outlet::closed)) => {
                    // A lease that was sent just as the other end went stays in the channel until ours goes too.
                    *outlet = None;
                    break;
                }
                response = responses.message() => {
                    let response = response.map_err(|status| client.error(&status))?.ok_or_else(|| client.stream_ended())?;
                    report(response.settled);
                    for mut delivery in response.messages.into_iter().map(Delivery::from) {
                        let (handle, bytes) = (std::mem::take(&mut delivery.handle), delivery.body.len() as u64);
                        delivered += 1;
                        let lease = Lease { handle, bytes, outcome: None, session: session.clone() };
                        if let Some(outlet) = outlet {
                            _ = outlet.send(Ok((delivery, lease)));
                        }
                    }
                }
                _ = inbox.recv_many(&mut batch, MAX_SETTLEMENTS) => break,
                // A consumer that has gone quiet gives up the credit of its busy spell.
                () = sleep(2 * PREFETCH_TIME), if window.ahead() > 0 => break,
            }
        }
    }
}

/// The broker ends the stream without an error only when it has committed every settlement.
async fn await_farewell(responses: &mut Streaming<v1::ConsumeResponse>) -> Result<(), tonic::Status> {
    while let Some(response) = responses.message().await? {
        report(response.settled);
    }
    Ok(())
}

fn report(settled: Option<v1::Settled>) {
    for refusal in settled.into_iter().flat_map(|settled| settled.refusals) {
        tracing::warn!("the broker did not take a message's outcome as it was given: {}", refusal.message);
    }
}
