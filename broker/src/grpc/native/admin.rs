//! The operator's calls.

use std::sync::Arc;
use std::time::Duration;

use reentry_engine::{Engine, FilterSource, GroupChange, MessageType, Mode, Page, Result, SCHEDULE_TOPIC};
use reentry_proto::v1::admin_server::Admin;
use reentry_proto::v1::{self, Empty, TopicType, micros};
use tonic::{Request, Response};

use super::convert::{self, BUDGET, answer, status};
use super::{Answer, Service};
use crate::grpc::Responses;

const TYPES: [(TopicType, MessageType); 6] = [
    (TopicType::Any, MessageType::Any),
    (TopicType::Normal, MessageType::Normal),
    (TopicType::Fifo, MessageType::Fifo),
    (TopicType::Delay, MessageType::Delay),
    (TopicType::Transaction, MessageType::Transaction),
    (TopicType::Lite, MessageType::Lite),
];

fn topic(engine: &mut Engine, name: &str) -> Result<v1::Topic> {
    let report = engine.topic_report(name)?;
    let levels = if name == SCHEDULE_TOPIC { &engine.config().delay_levels[..] } else { &[] };
    let queues = report.queues.iter().enumerate().map(|(number, queue)| v1::Queue {
        first: queue.first,
        end: queue.end,
        messages: queue.messages,
        delay: levels.get(number).copied().map(micros),
    });
    Ok(v1::Topic {
        name: name.into(),
        topic_type: TYPES
            .iter()
            .find(|(_, ours)| *ours == report.accepts)
            .map_or(0, |(wire, _)| (*wire).into()),
        queues: queues.collect(),
        groups: report.groups.iter().map(ToString::to_string).collect(),
    })
}

fn group(engine: &mut Engine, name: &str) -> Result<v1::Group> {
    let report = engine.group_report(name)?;
    let topics = report.subscriptions.into_iter().map(|subscription| v1::Progress {
        topic: subscription.topic.to_string(),
        filters: (subscription.filters.into_iter())
            .map(|FilterSource { sql, expression }| v1::Filter { sql, expression })
            .collect(),
        lag: subscription.lag,
        in_flight: subscription.in_flight,
        retrying: subscription.retrying,
    });
    let members = report
        .members
        .iter()
        .map(|member| v1::Member { name: member.name.to_string(), in_flight: member.in_flight });
    Ok(v1::Group {
        name: name.into(),
        offset_mode: report.mode == Mode::Offset,
        backoff: report.rules.backoff.into_iter().map(micros).collect(),
        max_reconsume_times: report.rules.max_reconsume_times,
        jitter_percent: report.rules.jitter_percent,
        fifo: report.rules.fifo,
        topics: topics.collect(),
        members: members.collect(),
        dead_letters: report.dead_letters,
    })
}

impl Service {
    /// Describes one at a time, so that a long list keeps nobody waiting for the engine.
    fn list<T: Send + 'static>(
        &self,
        names: fn(&Engine) -> Vec<Arc<str>>,
        describe: fn(&mut Engine, &str) -> Result<T>,
    ) -> Answer<Responses<T>> {
        let (names, runtime) = (self.0.run(|engine, _| Ok(names(engine))).map_err(status)?, self.0.clone());
        let described = names
            .into_iter()
            .map(move |name| runtime.run(|engine, _| describe(engine, &name)).map_err(status));
        Ok(Response::new(Box::pin(tokio_stream::iter(described))))
    }

    /// Answers after a commit, so that nothing is shown which a crash could take back.
    async fn page(
        &self,
        request: Request<v1::ListRequest>,
        list: impl FnOnce(&mut Engine, &str, [u64; 2]) -> Result<Page>,
    ) -> Answer<v1::Page> {
        let v1::ListRequest { group, from } = request.into_inner();
        let from = from.map_or([0; 2], |cursor| [cursor.queue, cursor.offset]);
        let page = self.0.commit(|engine, _| list(engine, &group, from)).await.map_err(status)?;
        let messages = page.messages.into_iter().map(convert::stored).collect();
        Ok(Response::new(v1::Page {
            messages,
            next: page.next.map(|[queue, offset]| v1::Cursor { queue, offset }),
        }))
    }
}

#[tonic::async_trait]
impl Admin for Service {
    type ListTopicsStream = Responses<v1::Topic>;
    type ListGroupsStream = Responses<v1::Group>;

    async fn set_topic(&self, request: Request<v1::SetTopicRequest>) -> Answer<v1::Topic> {
        let request = request.into_inner();
        let accepts =
            TYPES.iter().find(|(wire, _)| Some((*wire).into()) == request.topic_type).map(|(_, ours)| *ours);
        let set = self.0.commit(|engine, now| {
            engine.set_topic(&request.name, request.queues, accepts, now)?;
            topic(engine, &request.name)
        });
        answer(set.await)
    }

    async fn get_topic(&self, request: Request<v1::Name>) -> Answer<v1::Topic> {
        answer(self.0.commit(|engine, _| topic(engine, &request.get_ref().name)).await)
    }

    async fn list_topics(&self, _: Request<Empty>) -> Answer<Self::ListTopicsStream> {
        self.list(Engine::topic_names, topic)
    }

    async fn set_group(&self, request: Request<v1::SetGroupRequest>) -> Answer<v1::Group> {
        let v1::SetGroupRequest { name, backoff, max_reconsume_times, jitter_percent, fifo } =
            request.into_inner();
        let backoff = backoff.map(|backoff| backoff.delays.into_iter().map(Duration::from_micros).collect());
        let change =
            GroupChange { backoff, max_reconsume_times, jitter_percent, fifo, ..GroupChange::default() };
        answer(
            self.0
                .commit(|engine, now| {
                    engine.set_group(&name, change, now).and_then(|()| group(engine, &name))
                })
                .await,
        )
    }

    async fn get_group(&self, request: Request<v1::Name>) -> Answer<v1::Group> {
        answer(self.0.commit(|engine, _| group(engine, &request.get_ref().name)).await)
    }

    async fn list_groups(&self, _: Request<Empty>) -> Answer<Self::ListGroupsStream> {
        self.list(Engine::group_names, group)
    }

    async fn list_retries(&self, request: Request<v1::ListRequest>) -> Answer<v1::Page> {
        self.page(request, |engine, group, from| engine.retries(group, from, BUDGET)).await
    }

    async fn list_dead_letters(&self, request: Request<v1::ListRequest>) -> Answer<v1::Page> {
        self.page(request, |engine, group, from| engine.dead_letters(group, from, BUDGET)).await
    }
}
