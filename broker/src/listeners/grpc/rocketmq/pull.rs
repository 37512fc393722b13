//! The pull and offset calls, which consume in offset mode.

use reentry_engine::limits::check_group_name;
use reentry_engine::{Budget, Engine, Filter, Interest, Mode, Result, Start, SubscriptionId, Time, TopicId};
use reentry_proto::rocketmq::pull_message_response::Content;
use reentry_proto::rocketmq::*;

use super::convert::{self, duration, name, time};
use super::receive::{budget, poll_end};
use super::status::{Fault, Outcome, ok};
use super::{Caller, Service};
use crate::access::Need;
use crate::listeners::grpc::{Responses, SILENCE_LIMIT};
use crate::node::Polled;

struct Queue {
    topic: Resource,
    number: u32,
}

impl Queue {
    fn of(wire: Option<MessageQueue>) -> Outcome<Self> {
        let wire = wire.unwrap_or_default();
        let number = wire
            .id
            .try_into()
            .map_err(|_| Fault::new(Code::BadRequest, "this call needs a queue id from 0"))?;
        Ok(Self { topic: wire.topic.unwrap_or_default(), number })
    }

    /// Joins the group. Without a `filter`, a member that has subscribed keeps the one that it has.
    fn join(
        &self,
        engine: &mut Engine,
        group: &str,
        client: &str,
        filter: Option<Filter>,
        now: Time,
    ) -> Result<(TopicId, SubscriptionId)> {
        let topic = engine.use_topic(&self.topic.name, now)?;
        let member = engine.join(group, client, Mode::Offset, Some(SILENCE_LIMIT), now)?;
        let known =
            engine.subscriptions_of(member)?.into_iter().find(|&(_, of)| of == topic && filter.is_none());
        match known {
            Some((subscription, _)) => Ok((topic, subscription)),
            None => Ok((
                topic,
                engine.subscribe(member, topic, filter.unwrap_or_else(Filter::all), Start::Stock, now)?,
            )),
        }
    }
}

fn offset(wire: i64) -> Outcome<u64> {
    wire.try_into().map_err(|_| Fault::new(Code::IllegalOffset, format!("the offset {wire} is negative")))
}

impl Service {
    pub(super) async fn pull(
        &self,
        caller: &Caller,
        request: PullMessageRequest,
    ) -> Outcome<Responses<PullMessageResponse>> {
        let (queue, mut next) = (Queue::of(request.message_queue)?, offset(request.offset)?);
        let (filter, budget) = (convert::filter(request.filter_expression)?, budget(request.batch_size));
        let (principal, member) = (caller.principal()?, caller.member_name()?);
        let group = name(&request.group);
        // A group owes nothing of a topic until its first commit there.
        let (topic, subscription) = self.node.run(|engine, now| {
            check_group_name(group)?;
            let topic = engine.use_topic(&queue.topic.name, now)?;
            if engine.progress(group, topic, queue.number)?.is_none() {
                return Ok((topic, None));
            }
            let (_, subscription) = queue.join(engine, group, &member, Some(filter.clone()), now)?;
            Ok((topic, Some(subscription)))
        })?;
        let until = poll_end(caller, duration(request.long_polling_timeout));
        let found = self.node.poll(Some(until), |engine, now| {
            principal.check(engine, &[Need::Consume(&queue.topic.name)])?;
            let budget = match subscription {
                Some(subscription) => engine.allowance(subscription, budget, now),
                None if engine.group_rules(group).paused => Budget { messages: 0, ..budget },
                None => budget,
            };
            let pulled = engine.pull(topic, subscription, queue.number, next, &filter, budget)?;
            if next > pulled.end {
                let why = format!("offset {next} is past the end of the queue, which is {}", pulled.end);
                return Err(reentry_engine::Refusal::IllegalOffset.because(why));
            }
            next = pulled.next;
            Ok(Polled::unless_empty(pulled.messages, next < pulled.end && !budget.is_spent(), || {
                vec![Interest::Topic(topic)]
            }))
        });
        let messages = found
            .await?
            .into_iter()
            .flatten()
            .map(|found| self.wire_message(found, &queue.topic, caller, |_| {}));
        let contents = ok()
            .map(Content::Status)
            .into_iter()
            .chain(messages.map(Content::Message))
            .chain([Content::NextOffset(next as i64)]);
        let responses: Vec<_> =
            contents.map(|content| Ok(PullMessageResponse { content: Some(content) })).collect();
        Ok(Box::pin(tokio_stream::iter(responses)))
    }

    pub(super) async fn commit_position(
        &self,
        caller: &Caller,
        request: UpdateOffsetRequest,
    ) -> Outcome<UpdateOffsetResponse> {
        let (queue, offset) = (Queue::of(request.message_queue)?, offset(request.offset)?);
        let (principal, member) = (caller.principal()?, caller.member_name()?);
        let commit = self.node.commit(|engine, now| {
            principal.check(engine, &[Need::Consume(&queue.topic.name)])?;
            let (_, subscription) = queue.join(engine, name(&request.group), &member, None, now)?;
            engine.commit(subscription, queue.number, offset, now)
        });
        commit.await?;
        Ok(UpdateOffsetResponse { status: ok() })
    }

    pub(super) async fn position(&self, _: &Caller, request: GetOffsetRequest) -> Outcome<GetOffsetResponse> {
        let (queue, group) = (Queue::of(request.message_queue)?, name(&request.group));
        let progress = self
            .node
            .commit(|engine, _| engine.progress(group, engine.find_topic(&queue.topic.name)?, queue.number));
        let offset = progress
            .await?
            .ok_or_else(|| Fault::new(Code::OffsetNotFound, "the group has not read the topic"))?;
        Ok(GetOffsetResponse { status: ok(), offset: offset as i64 })
    }

    pub(super) async fn find_offset(
        &self,
        _: &Caller,
        request: QueryOffsetRequest,
    ) -> Outcome<QueryOffsetResponse> {
        let start = match (request.query_offset_policy(), request.timestamp) {
            (QueryOffsetPolicy::Beginning, _) => Start::Oldest,
            (QueryOffsetPolicy::End, _) => Start::Newest,
            (QueryOffsetPolicy::Timestamp, Some(at)) => Start::Time(time(at)),
            (QueryOffsetPolicy::Timestamp, None) => {
                return Err(Fault::new(Code::BadRequest, "the timestamp is missing"));
            }
        };
        let queue = Queue::of(request.message_queue)?;
        let offset = self.node.run(|engine, now| {
            let topic = engine.find_topic(&queue.topic.name)?;
            engine.offset_of(topic, queue.number, start, now)
        })?;
        Ok(QueryOffsetResponse { status: ok(), offset: offset as i64 })
    }
}
