//! Consuming in a group: over a stream with credit, or call by call under timed leases.

use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use prost::Message as _;
use reentry_engine::{Budget, Delivery, Refusal, Result};
use reentry_proto::v1;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Status};

use super::convert::{self, status, until};
use crate::listeners::grpc::calls::{Responses, unavailable};
use crate::listeners::grpc::refusals::Reporter;
use crate::listeners::grpc::streams::Requests;
use crate::listeners::portions::{cut, plain_size, release_what_does_not_fit};
use crate::listeners::turn::Turn;
use crate::net::memory::{Claim, Outflow};
use crate::service::{Caller, Commit, LeaseTime, StreamConsumer, StreamEnd, Subscriptions};

const MAX_WAITING_ANSWERS: usize = 1024;

type Streamed<T> = std::result::Result<T, Status>;

fn subscriptions(membership: Option<v1::Membership>) -> Result<Subscriptions> {
    let v1::Membership { group, consumer, subscriptions, start, keep_filter } =
        membership.unwrap_or_default();
    if subscriptions.is_empty() {
        return Err(Refusal::IllegalSetting.because("the consumer has subscribed to no topic"));
    }
    let topics = subscriptions.into_iter().map(convert::subscription).collect::<Result<_>>()?;
    Ok(Subscriptions { group, client_id: consumer, topics, start: convert::start(start), keep_filter })
}

/// Gives the deliveries for one response, and about how large that will be.
pub(super) async fn receive(caller: &Caller, request: v1::ReceiveRequest) -> Result<(Vec<Delivery>, usize)> {
    let wanted = subscriptions(request.membership)?;
    let group = wanted.group.clone();
    let lease = LeaseTime::new(Duration::from_micros(request.lease))?;
    let mut deliveries =
        caller.receive(wanted, lease, request.max_messages as usize, until(request.wait)).await?;
    let size = release_what_does_not_fit(caller, &group, &mut deliveries)?;
    Ok((deliveries, size))
}

pub(super) fn settle(
    caller: &Caller,
    reporter: &Reporter,
    group: &str,
    settlement: v1::Settlement,
) -> Streamed<(v1::Settled, Commit)> {
    let (refused, commit) = caller.settle(group, settlement).map_err(status)?;
    let refusals = Vec::from_iter(refused.iter().map(|part| convert::refusal(&part.refusal)));
    convert::report(reporter, &refusals);
    Ok((v1::Settled { refusals }, commit))
}

/// One consume stream. Deliveries go out at once, while answers wait in line for their commits.
struct Session {
    caller: Caller,
    reporter: Reporter,
    requests: Requests<v1::ConsumeRequest>,
    deliveries: mpsc::Sender<Vec<Delivery>>,
    answers: mpsc::Sender<Streamed<(v1::ConsumeResponse, Commit, Claim)>>,
}

pub(super) fn serve(
    caller: Caller,
    reporter: Reporter,
    requests: Requests<v1::ConsumeRequest>,
) -> Responses<v1::ConsumeResponse> {
    let (deliveries, delivered) = mpsc::channel(1);
    let (answers, answered) = mpsc::channel(MAX_WAITING_ANSWERS);
    let outflow = reporter.link.outflow().clone();
    let mut session = Session { caller, reporter, requests, deliveries, answers };
    tokio::spawn(async move {
        if let Err(status) = session.run().await {
            session.reporter.report_status(&status);
            _ = session.answers.send(Err(status)).await;
        }
    });
    let answered = ReceiverStream::new(answered).then(async |waiting| {
        let (response, commit, _claim) = waiting?;
        commit.wait().await.map(|()| response).map_err(status)
    });
    let delivered = ReceiverStream::new(delivered).flat_map(move |batch| responses(batch, outflow.clone()));
    Box::pin(stream::select(delivered, answered))
}

/// The responses that carry a batch. Each is made only when there is room for it.
fn responses(batch: Vec<Delivery>, outflow: Outflow) -> impl Stream<Item = Streamed<v1::ConsumeResponse>> {
    stream::try_unfold((batch, outflow), async |(mut batch, outflow)| {
        if batch.is_empty() {
            return Ok(None);
        }
        let (size, rest) = cut(&mut batch, |delivery| plain_size(&delivery.found));
        outflow.room_for(size).await?;
        let messages = batch.into_iter().map(convert::delivery).collect();
        Ok(Some((v1::ConsumeResponse { messages, settled: None }, (rest, outflow))))
    })
}

/// What is left of a credit, of which `used` has been spent.
fn remaining(credit: v1::Credit, used: v1::Credit) -> Budget {
    let left = |granted: u64, spent: u64| granted.saturating_sub(spent).try_into().unwrap_or(usize::MAX);
    Budget { messages: left(credit.messages, used.messages), bytes: left(credit.bytes, used.bytes) }
}

impl Session {
    async fn run(&mut self) -> Streamed<()> {
        let first = self.requests.message().await?.unwrap_or_default();
        let wanted = subscriptions(first.membership).map_err(status)?;
        let group = wanted.group.clone();
        let (consumer, joined) = self.caller.consume(wanted, first.in_order).map_err(status)?;
        _ = self.answers.send(Ok(self.waiting(v1::ConsumeResponse::default(), joined))).await;

        let ended = self.converse(&group, &consumer, first.credit.unwrap_or_default()).await;
        let end = match &ended {
            _ if self.reporter.link.way().is_cut_off(self.caller.service()) => StreamEnd::CutOff,
            Ok(end) => *end,
            Err(status) if status.code() == Code::PermissionDenied => StreamEnd::Forbidden,
            Err(_) => StreamEnd::Lost,
        };
        let left = consumer.leave(end).map_err(status)?;
        ended?;
        left.wait().await.map_err(status)
    }

    fn waiting(&self, response: v1::ConsumeResponse, commit: Commit) -> (v1::ConsumeResponse, Commit, Claim) {
        let claim = self.reporter.link.outflow().claim(response.encoded_len());
        (response, commit, claim)
    }

    async fn converse(
        &mut self,
        group: &str,
        consumer: &StreamConsumer,
        mut credit: v1::Credit,
    ) -> Streamed<StreamEnd> {
        let mut used = v1::Credit::default();
        loop {
            let turn = Turn::begin();
            let budget = remaining(credit, used);
            let next_batch = async {
                // Nothing is leased until the socket can take it.
                let permit = self.deliveries.reserve().await.map_err(|_| unavailable())?;
                let batch = consumer.next_batch(budget).await.map_err(status)?;
                Ok::<_, Status>((permit, batch.ok_or_else(unavailable)?))
            };
            tokio::select! {
                biased;
                request = self.requests.message() => {
                    let Some(request) = request? else { return Ok(StreamEnd::Lost) };
                    credit = request.credit.unwrap_or(credit);
                    if let Some(settlement) = request.settlement {
                        let (settled, commit) = settle(&self.caller, &self.reporter, group, settlement)?;
                        let response = v1::ConsumeResponse { messages: Vec::new(), settled: Some(settled) };
                        _ = self.answers.send(Ok(self.waiting(response, commit))).await;
                    }
                    if request.leave {
                        return Ok(StreamEnd::Goodbye);
                    }
                }
                batch = next_batch, if !budget.is_spent() => {
                    let (permit, batch) = batch?;
                    used.messages += batch.len() as u64;
                    used.bytes += batch.iter().map(|it| it.found.message.plain_size() as u64).sum::<u64>();
                    permit.send(batch);
                }
                () = self.caller.service().stopping() => return Err(unavailable()),
            }
            turn.end_and_go_on_elsewhere().await;
        }
    }
}
