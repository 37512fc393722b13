//! The task that drives a consume stream. It grants the broker credit, passes messages on to the
//! consumer, sends their settlements back, and reconnects.

use std::sync::Arc;

use futures_util::future::OptionFuture;
use reentry_proto::v1;
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Streaming;

use super::arrived::Arrived;
use super::lease::{Session, Settlement};
use super::outcome::Outcome;
use super::window::{PREFETCH_TIME, Window};
use crate::error::{Error, Result};
use crate::transport::{Backoff, CALL_TIMEOUT, Transport};

const PREFETCH_BYTES: u64 = 16 << 20;
const SETTLEMENTS_PER_REQUEST: usize = 2048;

type DeliverySender = mpsc::UnboundedSender<Result<Arrived>>;

pub(super) struct Connection {
    /// This channel stays small, because each request settles messages that the credit allowed.
    requests: mpsc::UnboundedSender<v1::ConsumeRequest>,
    responses: Streaming<v1::ConsumeResponse>,
}

/// Opens a stream with the request `joining`, and waits until the broker has let the consumer join its group.
pub(super) async fn open(transport: &Transport, joining: &v1::ConsumeRequest) -> Result<Connection> {
    let (requests, outgoing) = mpsc::unbounded_channel();
    _ = requests.send(joining.clone());
    let mut broker = transport.broker_on_new_connection().await?;
    let join = async {
        let mut responses = broker.consume(UnboundedReceiverStream::new(outgoing)).await?.into_inner();
        // The first response confirms the join.
        responses.message().await?;
        Ok(responses)
    };
    let responses = transport.within(CALL_TIMEOUT, join).await?;
    Ok(Connection { requests, responses })
}

/// Runs until the consumer has dropped its end of `deliveries`, and has settled or dropped every lease.
pub(super) async fn run(
    transport: Transport,
    joining: v1::ConsumeRequest,
    mut connection: Connection,
    mut window: Window,
    deliveries: DeliverySender,
) -> Result<()> {
    // It becomes `None` when the consumer begins to close.
    let mut deliveries = Some(deliveries);
    loop {
        let (session, settlements) = Session::new();
        let result =
            exchange(&transport, connection, &session, settlements, &mut window, &mut deliveries).await;
        let Err(error) = result else { return Ok(()) };
        session.end();
        let Some(deliveries) = &deliveries else { return Err(error) };
        let group = joining.membership.as_ref().map_or("", |membership| &membership.group);
        tracing::warn!("a consumer of {group} is reconnecting: {error}");
        connection = reconnect(&transport, &joining, deliveries, error).await?;
    }
}

/// Tries until the broker accepts or refuses the consumer, or until the consumer closes.
async fn reconnect(
    transport: &Transport,
    joining: &v1::ConsumeRequest,
    deliveries: &DeliverySender,
    mut last_error: Error,
) -> Result<Connection> {
    let mut backoff = Backoff::default();
    loop {
        let attempt = async {
            backoff.wait().await;
            open(transport, joining).await
        };
        let result = tokio::select! {
            biased;
            () = deliveries.closed() => return Err(last_error),
            result = attempt => result,
        };
        match result {
            Ok(connection) => return Ok(connection),
            Err(refusal @ Error::Refused { .. }) => {
                _ = deliveries.send(Err(refusal.clone()));
                return Err(refusal);
            }
            Err(error) => last_error = error,
        }
    }
}

/// Uses one connection, until the consumer has left its group or the connection fails.
async fn exchange(
    transport: &Transport,
    Connection { requests, mut responses }: Connection,
    session: &Arc<Session>,
    mut settlements: mpsc::UnboundedReceiver<Settlement>,
    window: &mut Window,
    deliveries: &mut Option<DeliverySender>,
) -> Result<()> {
    // These two count from the start of the connection, and so does the credit.
    let mut delivered = 0;
    let mut settled = v1::Credit::default();
    let mut batch: Vec<Settlement> = Vec::new();
    loop {
        settled.messages += batch.len() as u64;
        settled.bytes += batch.iter().map(|settlement| settlement.body_bytes).sum::<u64>();
        let settlement = combine(batch.drain(..));
        window.update(settlement.acks.len() + settlement.failures.len());

        let is_closing = deliveries.is_none();
        let credit = if is_closing {
            v1::Credit::default()
        } else {
            v1::Credit { messages: settled.messages + window.size(), bytes: settled.bytes + PREFETCH_BYTES }
        };
        let leave = is_closing && delivered == settled.messages;
        _ = requests.send(v1::ConsumeRequest {
            credit: Some(credit),
            settlement: (settlement != v1::Settlement::default()).then_some(settlement),
            leave,
            ..Default::default()
        });
        if leave {
            return transport.within(CALL_TIMEOUT, wait_for_end(&mut responses)).await;
        }

        // Messages are passed on until there is a reason to send the next request.
        loop {
            tokio::select! {
                biased;
                Some(()) = OptionFuture::from(deliveries.as_ref().map(DeliverySender::closed)) => {
                    // What was sent just as the receiver was dropped stays in the channel.
                    // Dropping the sender too releases it.
                    *deliveries = None;
                    break;
                }
                response = responses.message() => {
                    let response = response.map_err(|status| transport.error(&status))?;
                    let response = response.ok_or_else(|| transport.stream_ended())?;
                    log_refusals(response.settled);
                    delivered += response.messages.len() as u64;
                    pass_on(response.messages, session, deliveries.as_ref());
                }
                _ = settlements.recv_many(&mut batch, SETTLEMENTS_PER_REQUEST) => break,
                // A consumer that has become idle gives up the credit that it earned while it was busy.
                () = sleep(2 * PREFETCH_TIME), if window.prefetch() > 0 => break,
            }
        }
    }
}

fn combine(settlements: impl Iterator<Item = Settlement>) -> v1::Settlement {
    let mut combined = v1::Settlement::default();
    for Settlement { handle, outcome, .. } in settlements {
        match outcome {
            Some(Outcome::Success) => combined.acks.push(handle),
            Some(Outcome::ReconsumeLater(failure)) => combined.failures.push(failure.into_wire(handle)),
            None => combined.releases.push(handle),
        }
    }
    combined
}

/// If the consumer is closing, they are dropped here, which releases them.
fn pass_on(messages: Vec<v1::Stored>, session: &Arc<Session>, deliveries: Option<&DeliverySender>) {
    let arrived = Arrived::new(messages, session.clone());
    if let Some(deliveries) = deliveries.filter(|_| arrived.has_more()) {
        _ = deliveries.send(Ok(arrived));
    }
}

/// The broker ends the stream without an error only when it has committed every settlement.
async fn wait_for_end(responses: &mut Streaming<v1::ConsumeResponse>) -> Result<(), tonic::Status> {
    while let Some(response) = responses.message().await? {
        log_refusals(response.settled);
    }
    Ok(())
}

fn log_refusals(settled: Option<v1::Settled>) {
    let Some(settled) = settled else { return };
    for refusal in settled.refusals {
        tracing::warn!("the broker did not take a message's outcome as it was given: {}", refusal.message);
    }
}
