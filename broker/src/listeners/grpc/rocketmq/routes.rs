//! Routes and assignments. They name the address that the client itself dialled, so a broker
//! behind a mapped port needs no setting.

use reentry_engine as engine;
use reentry_proto::rocketmq::*;

use super::Listener;
use super::call::Call;
use super::convert::{message_type, name};
use super::status::{Outcome, ok};

/// A queue of `topic` at this broker, without its id.
fn any_queue(topic: Option<Resource>, endpoints: Option<Endpoints>) -> MessageQueue {
    MessageQueue {
        topic,
        id: -1,
        permission: Permission::ReadWrite.into(),
        broker: Some(Broker { name: crate::BROKER_NAME.into(), id: 0, endpoints }),
        accept_message_types: Vec::new(),
    }
}

fn numbered(queue: &MessageQueue, count: u32) -> Vec<MessageQueue> {
    (0..count as i32).map(|id| MessageQueue { id, ..queue.clone() }).collect()
}

impl Listener {
    pub(super) async fn route(&self, call: &Call, request: QueryRouteRequest) -> Outcome<QueryRouteResponse> {
        let (count, accepts) = call.caller()?.route(name(&request.topic))?;
        let mut types = vec![message_type(accepts, call)];
        if accepts == engine::MessageType::Any {
            types.extend([MessageType::Fifo, MessageType::Delay, MessageType::Transaction]);
            types.extend(call.knows_lite_topics().then_some(MessageType::Lite));
        }
        let queue = MessageQueue {
            accept_message_types: types.into_iter().map(i32::from).collect(),
            ..any_queue(request.topic, request.endpoints)
        };
        Ok(QueryRouteResponse { status: ok(), message_queues: numbered(&queue, count) })
    }

    pub(super) async fn assign(
        &self,
        call: &Call,
        request: QueryAssignmentRequest,
    ) -> Outcome<QueryAssignmentResponse> {
        let count = call.caller()?.consumer(name(&request.group), name(&request.topic))?.queues_to_poll()?;
        let queue = any_queue(request.topic, request.endpoints);
        let queues = match count {
            Some(count) => numbered(&queue, count),
            None => vec![queue],
        };
        let assignments = queues.into_iter().map(|queue| Assignment { message_queue: Some(queue) }).collect();
        Ok(QueryAssignmentResponse { status: ok(), assignments })
    }
}
