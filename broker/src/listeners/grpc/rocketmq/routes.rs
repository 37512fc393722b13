//! Routes and assignments. They name the address that the client itself dialled, so a broker
//! behind a mapped port needs no setting.

use reentry_engine::limits::check_group_name;
use reentry_engine::{self as engine, Refusal, Role};
use reentry_proto::rocketmq::*;

use super::convert::{message_type, name};
use super::status::{Outcome, ok};
use super::{Caller, Service};

impl Service {
    /// The queues of a topic, which is made if topics are made on first use: no client sends
    /// without a route.
    fn queues(
        &self,
        caller: &Caller,
        topic: Option<Resource>,
        endpoints: Option<Endpoints>,
    ) -> Outcome<Vec<MessageQueue>> {
        let (count, accepts) = self.node.run(|engine, now| match Role::of(name(&topic)) {
            Role::Waiting | Role::Lite | Role::Internal => {
                Err(Refusal::IllegalTopic.because(format!("{} is a system topic", name(&topic))))
            }
            _ => engine.use_topic(name(&topic), now).map(|topic| engine.topic_shape(topic)),
        })?;
        let mut types = vec![message_type(accepts, caller)];
        if accepts == engine::MessageType::Any {
            types.extend([MessageType::Fifo, MessageType::Delay, MessageType::Transaction]);
            types.extend(caller.knows_lite_topics().then_some(MessageType::Lite));
        }
        let queue = MessageQueue {
            topic,
            id: 0,
            permission: Permission::ReadWrite.into(),
            broker: Some(Broker { name: crate::BROKER_NAME.into(), id: 0, endpoints }),
            accept_message_types: types.into_iter().map(i32::from).collect(),
        };
        Ok((0..count as i32).map(|id| MessageQueue { id, ..queue.clone() }).collect())
    }

    pub(super) async fn route(
        &self,
        caller: &Caller,
        request: QueryRouteRequest,
    ) -> Outcome<QueryRouteResponse> {
        Ok(QueryRouteResponse {
            status: ok(),
            message_queues: self.queues(caller, request.topic, request.endpoints)?,
        })
    }

    /// Any poll may be answered from any queue, so one is enough. A FIFO group gets one message a
    /// poll, and so a poll for each queue.
    pub(super) async fn assign(
        &self,
        caller: &Caller,
        request: QueryAssignmentRequest,
    ) -> Outcome<QueryAssignmentResponse> {
        let group = name(&request.group);
        check_group_name(group)?;
        let mut queues = self.queues(caller, request.topic, request.endpoints)?;
        if !self.node.run(|engine, _| Ok(engine.group_rules(group).fifo))? {
            queues.truncate(1);
            queues[0].id = -1;
        }
        let assign = |queue| Assignment {
            message_queue: Some(MessageQueue { accept_message_types: Vec::new(), ..queue }),
        };
        Ok(QueryAssignmentResponse { status: ok(), assignments: queues.into_iter().map(assign).collect() })
    }
}
