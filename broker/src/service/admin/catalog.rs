//! Topics and groups.

use std::time::Duration;

use reentry_engine::amqp::full_name;
use reentry_engine::{
    BreakerReport, BreakerState, FilterSource, GroupChange, Leader, LimitSetter, MessageType, Mode, Names,
    Result, Role, SCHEDULE_TOPIC, Time,
};
use reentry_proto::v1::{self, TopicKind, TopicType, micros};

use super::listing::{Listing, Look, has_text, limited};
use crate::service::access::{Need, Principal};
use crate::service::caller::Caller;

const TYPES: [(TopicType, MessageType); 6] = [
    (TopicType::Any, MessageType::Any),
    (TopicType::Normal, MessageType::Normal),
    (TopicType::Fifo, MessageType::Fifo),
    (TopicType::Delay, MessageType::Delay),
    (TopicType::Transaction, MessageType::Transaction),
    (TopicType::Lite, MessageType::Lite),
];

fn topic_type(accepts: MessageType) -> TopicType {
    TYPES.into_iter().find(|(_, ours)| *ours == accepts).map(|(wire, _)| wire).unwrap_or_default()
}

/// Describes a topic, without the groups that `reader` may not see.
fn describe_topic(engine: &Leader, reader: &Principal, name: &str) -> Result<v1::Topic> {
    let mut report = engine.topic_report(name)?;
    report.groups.retain(|group| reader.allows(engine, Need::Group(group)));
    let levels = if name == SCHEDULE_TOPIC { &engine.config().delay_levels[..] } else { &[] };
    let queues = report.queues.iter().enumerate().map(|(number, queue)| v1::Queue {
        first: queue.first,
        end: queue.end,
        messages: queue.messages,
        delay: levels.get(number).copied().map(micros),
    });
    Ok(v1::Topic {
        name: name.into(),
        topic_type: topic_type(report.accepts).into(),
        queues: queues.collect(),
        groups: report.groups.iter().map(ToString::to_string).collect(),
        bytes: report.bytes,
        max_age: micros(report.max_age),
        max_bytes: report.max_bytes,
        withheld: report.withheld,
    })
}

fn describe_breaker(BreakerReport { state, opened_at, reason }: BreakerReport) -> v1::Breaker {
    let state = match state {
        BreakerState::Closed => v1::breaker::State::Closed,
        BreakerState::Open => v1::breaker::State::Open,
        BreakerState::Recovering => v1::breaker::State::Recovering,
    };
    v1::Breaker {
        state: state.into(),
        opened_at: opened_at.map(|time| time.0),
        reason: (!reason.is_empty()).then_some(reason),
    }
}

/// How many dead letters are left of the group `name`, if that has been deleted.
pub(super) fn letters_of_deleted(engine: &Leader, name: &str) -> Option<u64> {
    (!engine.has_group(name)).then(|| engine.count_dead_letters(name))
}

/// Describes a group, without the topics and exchanges that `reader` may not see.
pub(super) fn describe_group(
    engine: &Leader,
    reader: &Principal,
    name: &str,
    now: Time,
) -> Result<v1::Group> {
    if let Some(dead_letters @ 1..) = letters_of_deleted(engine, name) {
        return Ok(v1::Group { name: name.into(), deleted: true, dead_letters, ..v1::Group::default() });
    }
    let mut report = engine.group_report(name, now)?;
    if let Some(breaker) = &mut report.breaker
        && !reader.allows(engine, Need::FailuresOf(name))
    {
        breaker.reason.clear();
    }
    let (limit, setter) = report.limit;
    let limit_set_by = match setter {
        LimitSetter::Group => v1::LimitSetter::Group,
        LimitSetter::Consumer => v1::LimitSetter::Consumer,
        LimitSetter::Queue => v1::LimitSetter::Queue,
    };
    let may_see = |name: &str| reader.allows(engine, Need::Use(name));
    report.subscriptions.retain(|subscription| may_see(&subscription.topic));
    if let Some(queue) = &mut report.queue {
        queue.bindings.retain(|(exchange, _)| may_see(exchange));
        queue
            .dead_letter_exchange
            .take_if(|exchange| !exchange.is_empty() && !may_see(&full_name(&queue.virtual_host, exchange)));
    }
    let topics = report.subscriptions.into_iter().map(|subscription| v1::Progress {
        topic: subscription.topic.to_string(),
        filters: (subscription.filters.into_iter())
            .map(|FilterSource { sql, expression }| v1::Filter { sql, expression })
            .collect(),
        lag: subscription.lag,
        in_flight: subscription.in_flight,
        retrying: subscription.retrying,
        lag_bytes: subscription.lag_bytes,
        lag_age: subscription.oldest_unread.map_or(0, |time| micros(now.since(time))),
        abandoned: subscription.is_abandoned,
    });
    let members = report
        .members
        .iter()
        .map(|member| v1::Member { name: member.name.to_string(), in_flight: member.in_flight });
    let amqp = report.queue.map(|queue| v1::AmqpQueue {
        virtual_host: queue.virtual_host,
        name: queue.name,
        durable: queue.durable,
        retries: queue.retries,
        dead_letter_exchange: queue.dead_letter_exchange,
        bindings: queue.bindings.into_iter().map(|(exchange, key)| v1::Binding { exchange, key }).collect(),
    });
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
        paused: report.rules.paused,
        absent: report.is_absent,
        amqp,
        rate: report.rules.rate,
        breaker: report.breaker.map(describe_breaker),
        deleted: false,
        effective_max_reconsume_times: limit,
        limit_set_by: limit_set_by.into(),
    })
}

impl Caller {
    pub fn topics(&self, request: v1::ListTopicsRequest) -> Listing<v1::Topic> {
        let kind = request.kind();
        let names = if kind == TopicKind::Hidden { Names::HiddenTopics } else { Names::Topics };
        let topics = self.list(names, &request.after, move |Look { engine, reader, .. }, name| {
            let is_of_kind = match kind {
                TopicKind::Listed | TopicKind::Hidden => true,
                TopicKind::Plain => Role::of(name) == Role::Plain,
                TopicKind::Own => Role::of(name) != Role::Plain,
            };
            let is_wanted = is_of_kind && has_text(name, &request.search);
            is_wanted.then(|| describe_topic(engine, reader, name)).transpose()
        });
        limited(topics, request.limit)
    }

    pub async fn topic(&self, name: &str) -> Result<v1::Topic> {
        self.commit(&[Need::Use(name)], |engine, _| describe_topic(engine, &self.principal, name)).await
    }

    pub async fn set_topic(&self, request: v1::SetTopicRequest) -> Result<v1::Topic> {
        let accepts =
            TYPES.iter().find(|(wire, _)| Some((*wire).into()) == request.topic_type).map(|(_, ours)| *ours);
        let name = &request.name;
        self.commit(&[Need::Admin(name)], |engine, now| {
            let max_age = request.max_age.map(Duration::from_micros);
            Leader::check_topic_limits(name, max_age, request.max_bytes)?;
            engine.set_topic(name, request.queues, accepts, now)?;
            engine.limit_topic(name, max_age, request.max_bytes, now)?;
            describe_topic(engine, &self.principal, name)
        })
        .await
    }

    pub async fn delete_topic(&self, name: &str) -> Result<()> {
        self.commit(&[Need::Admin(name)], |engine, now| engine.delete_topic(name, now)).await?;
        self.node().wait_while(|engine| engine.is_reworking_topic(name)).await
    }

    pub fn groups(&self, request: v1::ListGroupsRequest) -> Listing<v1::Group> {
        let groups =
            self.list(Names::GroupsAndDeleted, &request.after, move |Look { engine, reader, now }, name| {
                if !has_text(name, &request.search) || letters_of_deleted(engine, name) == Some(0) {
                    return Ok(None);
                }
                let is_queue = engine.has_group(name) && engine.view_group(name, now)?.is_queue();
                let is_of_kind = request.amqp.is_none_or(|wants_queues| wants_queues == is_queue);
                is_of_kind.then(|| describe_group(engine, reader, name, now)).transpose()
            });
        limited(groups, request.limit)
    }

    pub async fn group(&self, name: &str) -> Result<v1::Group> {
        self.commit(&[Need::Group(name)], |engine, now| describe_group(engine, &self.principal, name, now))
            .await
    }

    pub async fn set_group(&self, request: v1::SetGroupRequest) -> Result<v1::Group> {
        let v1::SetGroupRequest {
            name,
            backoff,
            max_reconsume_times,
            jitter_percent,
            fifo,
            paused,
            amqp_retry,
            breaker,
            rate,
        } = request;
        let backoff = backoff.map(|backoff| backoff.delays.into_iter().map(Duration::from_micros).collect());
        let change = GroupChange {
            backoff,
            max_reconsume_times,
            jitter_percent,
            fifo,
            paused,
            amqp_retry,
            breaker,
            rate,
            ..GroupChange::default()
        };
        let name = &name;
        self.commit(&[Need::Admin(name)], |engine, now| {
            // To pause a misspelt group would make it, and leave the right one running.
            if paused.is_some() {
                engine.view_group(name, now)?;
            }
            engine.set_group(name, change, now)?;
            describe_group(engine, &self.principal, name, now)
        })
        .await
    }

    pub async fn unsubscribe_group(&self, group: &str, topic: &str) -> Result<v1::Group> {
        self.commit(&[Need::Admin(group)], |engine, now| {
            engine.unsubscribe_group(group, topic, now)?;
            describe_group(engine, &self.principal, group, now)
        })
        .await
    }

    pub async fn delete_group(&self, name: &str) -> Result<()> {
        self.commit(&[Need::Admin(name)], |engine, now| engine.delete_group(name, now)).await?;
        self.node().wait_while(|engine| engine.is_reworking_group(name)).await
    }
}
