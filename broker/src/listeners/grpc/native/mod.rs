//! `reentry.v1`, which our own client and CLI speak.

mod admin;
mod consume;
pub(super) mod convert;
mod publish;

use reentry_proto::v1::broker_server::Broker;
use reentry_proto::v1::{self, Empty};
use tonic::{Request, Response, Status, Streaming};

use super::calls::{CallResult, Responses, sign_in, unavailable};
use super::link::Link;
use super::refusals::Reporter;
use super::streams::{self, Requests};
use crate::listeners::portions::{cut, plain_size};
use crate::service::{Caller, Service};
use convert::{respond, status, until};

pub(super) struct Listener(pub Service);

impl Listener {
    fn caller<T>(&self, request: &Request<T>) -> Result<Caller, Status> {
        sign_in(&self.0, request.metadata()).map_err(status)
    }
}

#[tonic::async_trait]
impl Broker for Listener {
    type PublishStream = Responses<v1::PublishResponse>;
    type ConsumeStream = Responses<v1::ConsumeResponse>;
    type CheckTransactionsStream = Responses<v1::TransactionCheck>;

    async fn publish(
        &self,
        request: Request<Streaming<v1::PublishRequest>>,
    ) -> CallResult<Self::PublishStream> {
        let reporter = Reporter::of(&self.0, &request);
        Ok(streams::respond(publish::serve(self.caller(&request)?, reporter, Requests::of(&request))))
    }

    async fn recall(&self, request: Request<v1::Ticket>) -> CallResult<Empty> {
        let caller = self.caller(&request)?;
        let v1::Ticket { topic, ticket } = request.into_inner();
        let producer = caller.producer(&topic).map_err(status)?;
        producer.recall(ticket.parse().map_err(status)?).map_err(status)?;
        respond(self.0.wait_for_commit().await.map(|()| Empty {}))
    }

    async fn end_transaction(&self, request: Request<v1::EndTransactionRequest>) -> CallResult<Empty> {
        let caller = self.caller(&request)?;
        let v1::EndTransactionRequest { transaction, commit } = request.into_inner();
        let v1::Ticket { topic, ticket } = transaction.unwrap_or_default();
        let producer = caller.producer(&topic).map_err(status)?;
        let ticket = ticket.parse().map_err(status)?;
        respond(producer.end_transaction(ticket, commit).await.map(|()| Empty {}))
    }

    async fn check_transactions(
        &self,
        request: Request<v1::CheckTransactionsRequest>,
    ) -> CallResult<Self::CheckTransactionsStream> {
        let caller = self.caller(&request)?;
        let producer = caller.producer(&request.get_ref().topic).map_err(status)?;
        let checker = producer.checker().map_err(status)?;
        let batches = futures_util::stream::try_unfold((caller, checker), |(caller, checker)| async move {
            let checks = caller.next_checks(&checker).await.map_err(status)?;
            let checks = checks.into_iter().map(|check| {
                Ok(v1::TransactionCheck {
                    ticket: check.ticket.to_string(),
                    message: Some(convert::stored(check.found)),
                })
            });
            Ok::<_, Status>(Some((futures_util::stream::iter(checks), (caller, checker))))
        });
        Ok(streams::respond(futures_util::TryStreamExt::try_flatten(batches)))
    }

    async fn consume(
        &self,
        request: Request<Streaming<v1::ConsumeRequest>>,
    ) -> CallResult<Self::ConsumeStream> {
        let reporter = Reporter::of(&self.0, &request);
        Ok(streams::respond(consume::serve(self.caller(&request)?, reporter, Requests::of(&request))))
    }

    async fn receive(&self, request: Request<v1::ReceiveRequest>) -> CallResult<v1::ReceiveResponse> {
        let link = Link::of(request.extensions()).clone();
        let receiving = consume::receive(&self.caller(&request)?, request.into_inner()).await;
        let (deliveries, size) = receiving.map_err(status)?;
        link.outflow().room_for(size).await?;
        let messages = deliveries.into_iter().map(convert::delivery).collect();
        Ok(Response::new(v1::ReceiveResponse { messages }))
    }

    async fn settle(&self, request: Request<v1::SettleRequest>) -> CallResult<v1::Settled> {
        let caller = self.caller(&request)?;
        let reporter = Reporter::of(&self.0, &request);
        let v1::SettleRequest { group, settlement } = request.into_inner();
        let (settled, commit) = consume::settle(&caller, &reporter, &group, settlement.unwrap_or_default())?;
        respond(commit.wait().await.map(|()| settled))
    }

    async fn leave(&self, request: Request<v1::Membership>) -> CallResult<Empty> {
        let v1::Membership { group, consumer, .. } = request.get_ref();
        respond(self.caller(&request)?.leave(group, consumer).map(|()| Empty {}))
    }

    async fn read(&self, request: Request<v1::ReadRequest>) -> CallResult<v1::ReadResponse> {
        let caller = self.caller(&request)?;
        let link = Link::of(request.extensions()).clone();
        let v1::ReadRequest { subscription, mut positions, start, wait } = request.into_inner();
        let (topic, filter) = convert::subscription(subscription.unwrap_or_default()).map_err(status)?;
        let reading = async {
            let found =
                caller.read(&topic, &filter, &mut positions, convert::start(start), until(wait)).await;
            let mut found = match found.map_err(status)? {
                None if self.0.is_stopping() => return Err(unavailable()),
                found => found.unwrap_or_default(),
            };
            let (size, rest) = cut(&mut found, plain_size);
            for left_over in rest.iter().rev() {
                positions[left_over.address.queue as usize] = left_over.address.offset;
            }
            Ok((found, size))
        };
        let (found, _) =
            link.outflow().fetch(reading, |read| read.as_ref().map_or(0, |(_, size)| *size)).await??;
        let messages = found.into_iter().map(convert::stored).collect();
        Ok(Response::new(v1::ReadResponse { messages, positions }))
    }
}
