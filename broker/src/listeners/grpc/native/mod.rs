//! `reentry.v1`, which our own client and CLI speak.

mod admin;
mod consume;
mod convert;
mod publish;

use std::time::Duration;

use reentry_engine::{Engine, Interest, Refusal, Ticket};
use reentry_proto::v1::broker_server::Broker;
use reentry_proto::v1::{self, Empty};
use tokio::time::{Instant, sleep};
use tonic::{Request, Response, Status, Streaming};

use super::Responses;
use super::refusals::Reporter;
use crate::access::Need;
use crate::node::{Node, Polled};
use crate::service::admin::Operator;
use convert::{BUDGET, answer, status};

const MAX_WAIT: Duration = Duration::from_secs(60);
/// Nothing wakes a reader of a topic that is gone, so it is to ask again soon.
const WAIT_FOR_TOPIC: Duration = Duration::from_millis(200);

pub(super) struct Service(pub Node);

type Answer<T> = Result<Response<T>, Status>;

fn until(wait: u64) -> Option<Instant> {
    Some(Instant::now() + Duration::from_micros(wait).min(MAX_WAIT))
}

/// Reports refusals that travel inside a response.
fn report<'a>(reporter: &Reporter, refusals: impl IntoIterator<Item = &'a v1::Refusal>) {
    for refusal in refusals {
        reporter.report(&format!("{:?}", refusal.code()), &refusal.message);
    }
}

impl Service {
    fn caller<T>(&self, request: &Request<T>) -> Result<Operator, Status> {
        let principal = self.0.users().by_grpc_headers(request.metadata()).map_err(status)?;
        Ok(Operator { node: self.0.clone(), principal })
    }

    /// The request, if its caller has the right that `need` finds in it.
    fn admit<T>(&self, request: Request<T>, need: impl FnOnce(&T) -> Need) -> Result<T, Status> {
        self.caller(&request)?.require(&[need(request.get_ref())]).map_err(status)?;
        Ok(request.into_inner())
    }
}

#[tonic::async_trait]
impl Broker for Service {
    type PublishStream = Responses<v1::PublishResponse>;
    type ConsumeStream = Responses<v1::ConsumeResponse>;
    type CheckTransactionsStream = Responses<v1::TransactionCheck>;

    async fn publish(&self, request: Request<Streaming<v1::PublishRequest>>) -> Answer<Self::PublishStream> {
        let reporter = Reporter::of(&self.0, &request);
        Ok(Response::new(publish::serve(self.caller(&request)?, reporter, request.into_inner())))
    }

    async fn recall(&self, request: Request<v1::Ticket>) -> Answer<Empty> {
        let v1::Ticket { topic, ticket } = self.admit(request, |it| Need::Publish(&it.topic))?;
        answer(
            self.0.commit(|engine, now| engine.recall(&topic, ticket.parse()?, now).map(|_| Empty {})).await,
        )
    }

    async fn end_transaction(&self, request: Request<v1::EndTransactionRequest>) -> Answer<Empty> {
        let v1::EndTransactionRequest { transaction, commit } =
            self.admit(request, |it| Need::Publish(it.transaction.as_ref().map_or("", |it| &it.topic)))?;
        let v1::Ticket { topic, ticket } = transaction.unwrap_or_default();
        let ticket: Ticket = ticket.parse().map_err(status)?;
        answer(
            self.0
                .commit(|engine, now| engine.end_transaction(&topic, ticket, commit, now).map(|()| Empty {}))
                .await,
        )
    }

    async fn check_transactions(
        &self,
        request: Request<v1::CheckTransactionsRequest>,
    ) -> Answer<Self::CheckTransactionsStream> {
        let request = self.admit(request, |it| Need::Publish(&it.topic))?;
        let topic = self.0.run(|engine, now| engine.use_topic(&request.topic, now)).map_err(status)?;
        let batches = futures_util::stream::try_unfold(self.0.clone(), move |node| async move {
            let checks = node.next_checks(&[topic], Duration::from_millis(20)).await.map_err(status)?;
            let checks = checks.into_iter().map(|check| {
                Ok(v1::TransactionCheck {
                    ticket: check.ticket.to_string(),
                    message: Some(convert::stored(check.found)),
                })
            });
            Ok::<_, Status>(Some((futures_util::stream::iter(checks), node)))
        });
        Ok(Response::new(Box::pin(futures_util::TryStreamExt::try_flatten(batches))))
    }

    async fn consume(&self, request: Request<Streaming<v1::ConsumeRequest>>) -> Answer<Self::ConsumeStream> {
        let reporter = Reporter::of(&self.0, &request);
        Ok(Response::new(consume::serve(self.caller(&request)?, reporter, request.into_inner())))
    }

    async fn receive(&self, request: Request<v1::ReceiveRequest>) -> Answer<v1::ReceiveResponse> {
        answer(consume::receive(&self.caller(&request)?, request.into_inner()).await)
    }

    async fn settle(&self, request: Request<v1::SettleRequest>) -> Answer<v1::Settled> {
        let (caller, reporter) = (self.caller(&request)?, Reporter::of(&self.0, &request));
        let v1::SettleRequest { group, settlement } = request.into_inner();
        let settle = |engine: &mut Engine, now| {
            consume::settle(engine, &caller.principal, &group, settlement.unwrap_or_default(), now)
        };
        let settled = self.0.commit(settle).await.map_err(status)?;
        report(&reporter, &settled.refusals);
        Ok(Response::new(settled))
    }

    async fn leave(&self, request: Request<v1::Membership>) -> Answer<Empty> {
        let member = self.caller(&request)?.principal.member_name(&request.get_ref().consumer);
        let v1::Membership { group, .. } = self.admit(request, |it| Need::Group(&it.group))?;
        answer(self.0.run(|engine, now| engine.leave_group(&group, &member, now).map(|()| Empty {})))
    }

    async fn read(&self, request: Request<v1::ReadRequest>) -> Answer<v1::ReadResponse> {
        let reader = self.caller(&request)?.principal;
        let v1::ReadRequest { subscription, mut positions, start, wait } = request.into_inner();
        let (name, filter) = convert::subscription(subscription.unwrap_or_default()).map_err(status)?;
        let has_begun = !positions.is_empty();
        let found = self.0.poll(until(wait), |engine, now| {
            reader.check(engine, &[Need::Consume(&name)])?;
            let topic = engine.find_topic(&name)?;
            if positions.is_empty() {
                positions = engine.positions(topic, convert::start(start), now)?;
            }
            let reading = engine.read(topic, &mut positions, &filter, BUDGET)?;
            Ok(Polled::unless_empty(reading.messages, reading.more, || vec![Interest::Topic(topic)]))
        });
        let found = match found.await {
            // A reader goes on with the next topic of that name.
            Err(error) if has_begun && error.refusal() == Some(Refusal::TopicNotFound) => {
                sleep(Duration::from_micros(wait).min(WAIT_FOR_TOPIC)).await;
                None
            }
            found => found.map_err(status)?,
        };
        let messages = match found {
            None if self.0.is_stopping() => return Err(super::unavailable()),
            found => found.into_iter().flatten().map(convert::stored).collect(),
        };
        Ok(Response::new(v1::ReadResponse { messages, positions }))
    }
}
