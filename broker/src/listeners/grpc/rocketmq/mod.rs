//! `apache.rocketmq.v2`, which RocketMQ 5's own clients speak. Errors travel as a status inside a
//! successful call. No call depends on having seen a client's settings, since after a restart some
//! clients send them again late or never.

mod caller;
mod convert;
mod lite;
mod pull;
mod receive;
mod rights;
mod routes;
mod send;
mod settle;
mod status;
mod telemetry;

use std::sync::Arc;

use reentry_proto::rocketmq::messaging_service_server::MessagingService;
use reentry_proto::rocketmq::*;
use tonic::{Request, Response, Streaming};

use super::{Responses, SILENCE_LIMIT};
use crate::node::Node;
use caller::Caller;
use rights::Guarded;
use status::{Fault, Outcome};

#[derive(Clone)]
pub(super) struct Service {
    node: Node,
    sessions: Arc<telemetry::Sessions>,
    store_host: Arc<str>,
}

type Answer<T> = Result<Response<T>, tonic::Status>;

impl Service {
    pub fn new(node: Node, store_host: String) -> Self {
        Self { node, sessions: Arc::default(), store_host: store_host.into() }
    }

    /// A call that reads or settles messages checks again when it does, as such a right can end.
    fn admit(&self, caller: &Caller, request: &impl Guarded) -> Outcome<()> {
        let principal = caller.principal()?;
        if !principal.is_anyone() {
            principal.require(&self.node, &request.needs())?;
        }
        caller.require_id()
    }

    async fn beat(&self, caller: &Caller, _: HeartbeatRequest) -> Outcome<HeartbeatResponse> {
        let member = caller.member_name()?;
        self.node.run(|engine, now| {
            engine.expect_client_by(&member, now + SILENCE_LIMIT);
            Ok(())
        })?;
        Ok(HeartbeatResponse { status: status::ok() })
    }

    async fn terminate(
        &self,
        caller: &Caller,
        _: NotifyClientTerminationRequest,
    ) -> Outcome<NotifyClientTerminationResponse> {
        let member = caller.member_name()?;
        self.node.run(|engine, now| engine.leave_all_groups(&member, now))?;
        Ok(NotifyClientTerminationResponse { status: status::ok() })
    }
}

/// Runs `$handler` for a known caller. A refusal becomes the response that `$refused` makes of it.
macro_rules! serve {
    ($service:ident . $handler:ident($request:ident), $refused:expr) => {{
        let (caller, request) = Caller::of($request, &$service.node);
        let outcome = match $service.admit(&caller, &request) {
            Ok(()) => $service.$handler(&caller, request).await,
            Err(fault) => Err(fault),
        };
        outcome.or_else(|fault| fault.for_caller(&caller).map($refused)).map(Response::new)
    }};
}

/// The same, for a response that has only to carry the status.
macro_rules! unary {
    ($service:ident . $handler:ident($request:ident), $response:ident) => {
        serve!($service.$handler($request), |status| {
            let mut response = $response::default();
            response.status = Some(status);
            response
        })
    };
}

fn only<T: Send + 'static>(response: T) -> Responses<T> {
    Box::pin(tokio_stream::once(Ok(response)))
}

#[tonic::async_trait]
impl MessagingService for Service {
    type TelemetryStream = Responses<TelemetryCommand>;
    type ReceiveMessageStream = Responses<ReceiveMessageResponse>;
    type PullMessageStream = Responses<PullMessageResponse>;

    async fn query_route(&self, request: Request<QueryRouteRequest>) -> Answer<QueryRouteResponse> {
        unary!(self.route(request), QueryRouteResponse)
    }

    async fn query_assignment(
        &self,
        request: Request<QueryAssignmentRequest>,
    ) -> Answer<QueryAssignmentResponse> {
        unary!(self.assign(request), QueryAssignmentResponse)
    }

    async fn telemetry(
        &self,
        request: Request<Streaming<TelemetryCommand>>,
    ) -> Answer<Self::TelemetryStream> {
        let (caller, commands) = Caller::of(request, &self.node);
        match caller.member_name() {
            Ok(member) => Ok(Response::new(self.open_session(caller, member, commands))),
            Err(Fault::Refused(_, why)) => Err(tonic::Status::unauthenticated(why)),
            Err(Fault::Stopping) => Err(super::unavailable()),
        }
    }

    async fn heartbeat(&self, request: Request<HeartbeatRequest>) -> Answer<HeartbeatResponse> {
        // The heartbeat by which Go's client recovers has no headers, and must succeed.
        if !request.metadata().contains_key(caller::CLIENT_ID) {
            return Ok(Response::new(HeartbeatResponse { status: status::ok() }));
        }
        unary!(self.beat(request), HeartbeatResponse)
    }

    async fn notify_client_termination(
        &self,
        request: Request<NotifyClientTerminationRequest>,
    ) -> Answer<NotifyClientTerminationResponse> {
        unary!(self.terminate(request), NotifyClientTerminationResponse)
    }

    async fn send_message(&self, request: Request<SendMessageRequest>) -> Answer<SendMessageResponse> {
        unary!(self.send(request), SendMessageResponse)
    }

    async fn end_transaction(
        &self,
        request: Request<EndTransactionRequest>,
    ) -> Answer<EndTransactionResponse> {
        unary!(self.resolve(request), EndTransactionResponse)
    }

    async fn recall_message(&self, request: Request<RecallMessageRequest>) -> Answer<RecallMessageResponse> {
        unary!(self.recall(request), RecallMessageResponse)
    }

    async fn receive_message(
        &self,
        request: Request<ReceiveMessageRequest>,
    ) -> Answer<Self::ReceiveMessageStream> {
        serve!(self.receive(request), |status| {
            only(ReceiveMessageResponse { content: Some(receive_message_response::Content::Status(status)) })
        })
    }

    async fn ack_message(&self, request: Request<AckMessageRequest>) -> Answer<AckMessageResponse> {
        unary!(self.ack(request), AckMessageResponse)
    }

    async fn change_invisible_duration(
        &self,
        request: Request<ChangeInvisibleDurationRequest>,
    ) -> Answer<ChangeInvisibleDurationResponse> {
        // Clients adopt the handle in the response even when it is a refusal.
        let receipt_handle = request.get_ref().receipt_handle.clone();
        serve!(self.change_lease(request), |status| ChangeInvisibleDurationResponse {
            status: Some(status),
            receipt_handle
        })
    }

    async fn forward_message_to_dead_letter_queue(
        &self,
        request: Request<ForwardMessageToDeadLetterQueueRequest>,
    ) -> Answer<ForwardMessageToDeadLetterQueueResponse> {
        unary!(self.dead_letter(request), ForwardMessageToDeadLetterQueueResponse)
    }

    async fn pull_message(&self, request: Request<PullMessageRequest>) -> Answer<Self::PullMessageStream> {
        serve!(self.pull(request), |status| {
            only(PullMessageResponse { content: Some(pull_message_response::Content::Status(status)) })
        })
    }

    async fn update_offset(&self, request: Request<UpdateOffsetRequest>) -> Answer<UpdateOffsetResponse> {
        unary!(self.commit_position(request), UpdateOffsetResponse)
    }

    async fn get_offset(&self, request: Request<GetOffsetRequest>) -> Answer<GetOffsetResponse> {
        unary!(self.position(request), GetOffsetResponse)
    }

    async fn query_offset(&self, request: Request<QueryOffsetRequest>) -> Answer<QueryOffsetResponse> {
        unary!(self.find_offset(request), QueryOffsetResponse)
    }

    async fn sync_lite_subscription(
        &self,
        request: Request<SyncLiteSubscriptionRequest>,
    ) -> Answer<SyncLiteSubscriptionResponse> {
        unary!(self.sync_lite(request), SyncLiteSubscriptionResponse)
    }
}
