//! Consuming in a group: over a stream with credit, or call by call under timed leases.

use std::time::Duration;

use futures_util::StreamExt;
use reentry_engine::limits::MAX_LEASE;
use reentry_engine::{
    Budget, Departure, Engine, Failure, Filter, Handle, Hold, MemberId, Mode, Refusal, Result, Retry, Start,
    SubscriptionId, Time, TopicId, Want, unless_fatal,
};
use reentry_proto::v1;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Status, Streaming};

use super::convert::{self, BUDGET, status};
use crate::access::{Need, Principal};
use crate::listeners::grpc::refusals::Reporter;
use crate::listeners::grpc::{Responses, SILENCE_LIMIT, unavailable};
use crate::node::{Commit, Node, receive_from, receive_from_any};
use crate::service::admin::Operator;

const MAX_WAITING_ANSWERS: usize = 1024;

type Sources = Vec<(SubscriptionId, TopicId)>;
type Streamed<T> = std::result::Result<T, Status>;

/// A membership whose filters have been parsed.
struct Joining {
    principal: Principal,
    group: String,
    member_name: String,
    subscriptions: Vec<(String, Filter)>,
    start: Start,
    keep_filter: bool,
}

impl Joining {
    fn parse(membership: Option<v1::Membership>, caller: &Operator) -> Result<Self> {
        let v1::Membership { group, consumer, subscriptions, start, keep_filter } =
            membership.unwrap_or_default();
        if subscriptions.is_empty() {
            return Err(Refusal::IllegalSetting.because("the consumer has subscribed to no topic"));
        }
        let subscriptions = subscriptions.into_iter().map(convert::subscription).collect::<Result<_>>()?;
        let principal = caller.principal.clone();
        let member_name = principal.member_name(&consumer);
        Ok(Self { principal, group, member_name, subscriptions, start: convert::start(start), keep_filter })
    }

    /// It comes before each batch, as the right to a group's dead letters can end.
    fn check_rights(&self, engine: &Engine) -> Result<()> {
        for (topic, _) in &self.subscriptions {
            self.principal.check(engine, &[Need::Consume(topic)])?;
        }
        self.principal.check(engine, &[Need::Group(&self.group)])
    }

    /// Gives what this request has subscribed to: a member that is known by its name may have more.
    fn join(
        &self,
        engine: &mut Engine,
        silence_limit: Option<Duration>,
        now: Time,
    ) -> Result<(MemberId, Sources)> {
        self.check_rights(engine)?;
        let topics = self
            .subscriptions
            .iter()
            .map(|(name, _)| engine.use_topic(name, now))
            .collect::<Result<Vec<_>>>()?;
        if self.keep_filter {
            for (&topic, (_, filter)) in topics.iter().zip(&self.subscriptions) {
                engine.require_same_filter(&self.group, topic, filter, now)?;
            }
        }
        let member = engine.join(&self.group, &self.member_name, Mode::Lease, silence_limit, now)?;
        let mut sources = Vec::new();
        for (topic, (_, filter)) in topics.into_iter().zip(&self.subscriptions) {
            match engine.subscribe(member, topic, filter.clone(), self.start, now) {
                Ok(subscription) => sources.push((subscription, topic)),
                Err(error) => return engine.leave(member, Departure::Clean, now).and(Err(error)),
            }
        }
        Ok((member, sources))
    }
}

pub(super) async fn receive(caller: &Operator, request: v1::ReceiveRequest) -> Result<v1::ReceiveResponse> {
    let node = &caller.node;
    let (joining, lease) =
        (Joining::parse(request.membership, caller)?, Duration::from_micros(request.lease));
    if lease.is_zero() || lease > MAX_LEASE {
        return Err(Refusal::IllegalSetting
            .because(format!("a lease is over zero and 12 hours at most, not {lease:?}")));
    }
    let budget = Budget { messages: BUDGET.messages.min(request.max_messages as usize), ..BUDGET };
    let want = Want { budget, hold: Hold::Timed, lease: Some(lease), in_order: true, attempt_id: None };
    let (member, sources) = node.run(|engine, now| joining.join(engine, Some(SILENCE_LIMIT), now))?;
    if budget.is_spent() {
        return node.commit(|_, _| Ok(v1::ReceiveResponse::default())).await;
    }
    let deliveries = node.poll(super::until(request.wait), |engine, now| {
        joining.check_rights(engine)?;
        receive_from(engine, member, sources.clone(), &want, now)
    });
    Ok(v1::ReceiveResponse {
        messages: deliveries.await?.into_iter().flatten().map(convert::delivery).collect(),
    })
}

fn check_settlement(
    engine: &Engine,
    principal: &Principal,
    group: &str,
    settlement: &v1::Settlement,
) -> Result<()> {
    if principal.is_anyone() {
        return Ok(());
    }
    let failed = settlement.failures.iter().map(|failure| &failure.handle);
    let extended = settlement.extensions.iter().map(|extension| &extension.handle);
    let handles = settlement.acks.iter().chain(&settlement.releases).chain(failed).chain(extended);
    for handle in handles.flat_map(|bytes| Handle::from_bytes(bytes)) {
        principal.check(engine, &[Need::Handle(handle)])?;
    }
    principal.check(engine, &[Need::Group(group)])
}

pub(super) fn settle(
    engine: &mut Engine,
    principal: &Principal,
    group: &str,
    settlement: v1::Settlement,
    now: Time,
) -> Result<v1::Settled> {
    check_settlement(engine, principal, group, &settlement)?;
    let mut refusals = Vec::new();
    let mut note = |result: Result<()>| {
        unless_fatal(result).map(|noted| refusals.extend(noted.err().as_ref().map(convert::refusal)))
    };
    let mut handles = [Vec::new(), Vec::new()];
    for (wire, parsed) in [settlement.acks, settlement.releases].into_iter().zip(&mut handles) {
        wire.iter()
            .try_for_each(|bytes| note(Handle::from_bytes(bytes).map(|handle| parsed.push(handle))))?;
    }
    let [acks, releases] = handles;
    engine.ack(group, &acks, now)?.into_iter().try_for_each(&mut note)?;
    for failure in settlement.failures {
        note(fail(engine, group, failure, now))?;
    }
    note(engine.release(group, &releases, Duration::ZERO, now))?;
    for v1::Extension { handle, lease } in settlement.extensions {
        note(
            Handle::from_bytes(&handle)
                .and_then(|handle| engine.extend(group, handle, Duration::from_micros(lease), now)),
        )?;
    }
    Ok(v1::Settled { refusals })
}

fn fail(engine: &mut Engine, group: &str, failure: v1::Failure, now: Time) -> Result<()> {
    use v1::failure::Retry as Wire;
    let retry = match failure.retry {
        None => Retry::Backoff,
        Some(Wire::Delay(delay)) => Retry::After(Duration::from_micros(delay)),
        Some(Wire::DelayLevel(level)) => Retry::Level(level),
        Some(Wire::DeadLetter(_)) => Retry::DeadLetter,
    };
    let handle = Handle::from_bytes(&failure.handle)?;
    let failure = Failure { reason: failure.reason, retry, ..Failure::default() };
    let failed = engine.fail(group, handle, &failure, now).map(drop);
    // A stream's consumer has let go of the message, and its lease would never run out.
    if failed.as_ref().is_err_and(|error| error.refusal() == Some(Refusal::IllegalDeliveryTime))
        && engine.hold_of(group, handle, now)? == Hold::Connection
    {
        engine.fail(group, handle, &Failure { retry: Retry::Backoff, ..failure }, now)?;
    }
    failed
}

/// One consume stream. Deliveries go out at once, while answers wait in line for their commits.
struct Session {
    caller: Operator,
    reporter: Reporter,
    node: Node,
    requests: Streaming<v1::ConsumeRequest>,
    deliveries: mpsc::Sender<v1::ConsumeResponse>,
    answers: mpsc::Sender<Streamed<(v1::ConsumeResponse, Commit)>>,
}

pub(super) fn serve(
    caller: Operator,
    reporter: Reporter,
    requests: Streaming<v1::ConsumeRequest>,
) -> Responses<v1::ConsumeResponse> {
    let ((deliveries, delivered), (answers, answered)) =
        (mpsc::channel(1), mpsc::channel(MAX_WAITING_ANSWERS));
    let mut session = Session { node: caller.node.clone(), caller, reporter, requests, deliveries, answers };
    tokio::spawn(async move {
        if let Err(status) = session.run().await {
            session.reporter.report_status(&status);
            _ = session.answers.send(Err(status)).await;
        }
    });
    let answered = ReceiverStream::new(answered).then(async |waiting| {
        let (response, commit) = waiting?;
        commit.wait().await.map(|()| response).map_err(status)
    });
    Box::pin(futures_util::stream::select(ReceiverStream::new(delivered).map(Ok), answered))
}

impl Session {
    async fn run(&mut self) -> Streamed<()> {
        let first = self.requests.message().await?.unwrap_or_default();
        let joining = Joining::parse(first.membership, &self.caller).map_err(status)?;
        let ((member, _), joined) =
            self.node.submit(|engine, now| joining.join(engine, None, now)).map_err(status)?;
        _ = self.answers.send(Ok((v1::ConsumeResponse::default(), joined))).await;

        let said_goodbye = self.converse(&joining, member, first.credit.unwrap_or_default()).await;
        let was_refused = said_goodbye.as_ref().is_err_and(|status| status.code() == Code::PermissionDenied);
        let is_clean = matches!(said_goodbye, Ok(true)) || was_refused || self.node.is_stopping();
        let departure = if is_clean { Departure::Clean } else { Departure::Vanished };
        let ((), left) =
            self.node.submit(|engine, now| engine.leave(member, departure, now)).map_err(status)?;
        said_goodbye?;
        left.wait().await.map_err(status)
    }

    /// Gives whether the consumer said that it was leaving.
    async fn converse(
        &mut self,
        joining: &Joining,
        member: MemberId,
        mut credit: v1::Credit,
    ) -> Streamed<bool> {
        let mut used = v1::Credit::default();
        loop {
            let budget = Budget {
                messages: credit.messages.saturating_sub(used.messages).min(BUDGET.messages as u64) as usize,
                bytes: credit.bytes.saturating_sub(used.bytes).min(BUDGET.bytes as u64) as usize,
            };
            let next_batch = async {
                // Nothing is leased until the socket can take it.
                let permit = self.deliveries.reserve().await.map_err(|_| unavailable())?;
                let want = Want { budget, ..Want::default() };
                let look = |engine: &mut Engine, now| {
                    joining.check_rights(engine)?;
                    receive_from_any(engine, member, &want, now)
                };
                let polled = self.node.poll(None, look).await;
                Ok::<_, Status>((permit, polled.map_err(status)?.ok_or_else(unavailable)?))
            };
            tokio::select! {
                biased;
                request = self.requests.message() => {
                    let Some(request) = request? else { return Ok(false) };
                    credit = request.credit.unwrap_or(credit);
                    if let Some(settlement) = request.settlement {
                        let Joining { principal, group, .. } = joining;
                        let settled = self.node.submit(|engine, now| settle(engine, principal, group, settlement, now));
                        let (settled, commit) = settled.map_err(status)?;
                        super::report(&self.reporter, &settled.refusals);
                        let response = v1::ConsumeResponse { messages: Vec::new(), settled: Some(settled) };
                        _ = self.answers.send(Ok((response, commit))).await;
                    }
                    if request.leave {
                        return Ok(true);
                    }
                }
                batch = next_batch, if !budget.is_spent() => {
                    let (permit, batch) = batch?;
                    let messages: Vec<_> = batch.into_iter().map(convert::delivery).collect();
                    used.messages += messages.len() as u64;
                    used.bytes += messages.iter().flat_map(|stored| &stored.content).map(|content| content.body.len() as u64).sum::<u64>();
                    permit.send(v1::ConsumeResponse { messages, settled: None });
                }
                () = self.node.stopping() => return Err(unavailable()),
            }
        }
    }
}
