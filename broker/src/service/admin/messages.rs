//! Finding messages.

use std::ops::RangeInclusive;

use reentry_engine::{Budget, Happening, Leader, Result, Search, Standing, Start, Time, Trace};
use reentry_proto::v1::{self, step, trace};

use super::stored::stored;
use crate::service::access::{Need, Principal};
use crate::service::caller::Caller;
use crate::service::classic::located::{Located, address_at};

const MOST_FOUND: Budget = Budget { messages: 100, bytes: 8 << 20 };
/// What RocketMQ's tools expect at most.
const MOST_FOUND_FOR_TOOLS: usize = 64;

pub(crate) fn start(start: Option<v1::Start>) -> Start {
    match start.and_then(|start| start.from) {
        None => Start::Oldest,
        Some(v1::start::From::Newest(_)) => Start::Newest,
        Some(v1::start::From::Time(time)) => Start::Time(Time(time)),
    }
}

fn trace(Trace { group, steps, standing, entry, is_held_by_breaker }: Trace) -> v1::Trace {
    let steps = steps.into_iter().map(|(Time(time), happening)| match happening {
        Happening::Failed(attempt, due) => {
            let kind = if due.is_some() { step::Kind::Failed } else { step::Kind::Died }.into();
            v1::Step {
                time,
                kind,
                consumer: attempt.consumer,
                reason: attempt.reason,
                due: due.map(|due| due.0),
                action: 0,
                forgiven: attempt.is_forgiven,
            }
        }
        Happening::Worked(action) => v1::Step {
            time,
            kind: step::Kind::Job.into(),
            action: super::jobs::wire_action(action),
            ..Default::default()
        },
        Happening::Acked => v1::Step { time, kind: step::Kind::Acked.into(), ..Default::default() },
    });
    let (state, consumer, due) = match standing {
        Standing::Unread => (trace::State::Unread, None, None),
        Standing::InFlight(consumer) => (trace::State::InFlight, Some(consumer), None),
        Standing::Waiting(due) => (trace::State::Waiting, None, Some(due.0)),
        Standing::Dead => (trace::State::Dead, None, None),
        Standing::Purged => (trace::State::Purged, None, None),
        Standing::Moved => (trace::State::Moved, None, None),
        Standing::Unwanted => (trace::State::FilteredOut, None, None),
        Standing::Skipped => (trace::State::Skipped, None, None),
        Standing::Cancelled => (trace::State::Cancelled, None, None),
        Standing::Done => (trace::State::Consumed, None, None),
    };
    let entry = entry.map(|name| name.to_string()).unwrap_or_default();
    v1::Trace {
        group: group.to_string(),
        steps: steps.collect(),
        state: state.into(),
        consumer,
        due,
        entry,
        held_by_breaker: is_held_by_breaker,
    }
}

/// The message at a physical offset, if `reader` may read it.
pub(super) fn load_at(engine: &Leader, reader: &Principal, physical_offset: u64) -> Result<Located> {
    reader.check_at(engine, physical_offset, |topic| Need::Consume(topic))?;
    let found = engine.load_where_it_went(address_at(engine, physical_offset)?)?;
    Ok(Located::new(engine, found))
}

impl Caller {
    pub fn message_at(&self, physical_offset: u64) -> Result<Located> {
        self.node().run(|engine, _| load_at(engine, &self.principal, physical_offset))
    }

    /// The messages of one topic that have an id or key, and were stored within `millis` since 1970.
    pub async fn find_in_period(
        &self,
        topic: &str,
        key: &str,
        millis: RangeInclusive<i64>,
        most: usize,
    ) -> Result<Vec<Located>> {
        let mut search = Search::new(key);
        let mut budget = Budget { messages: most.min(MOST_FOUND_FOR_TOOLS), ..MOST_FOUND };
        let mut messages = Vec::new();
        while !search.is_over() && !budget.is_spent() {
            self.run(&[Need::Consume(topic)], |engine, _| {
                if let Some(found) = engine.search_in(topic, &mut search)?
                    && millis.contains(&found.stored_at.as_millis())
                {
                    budget.spend(&found);
                    messages.push(Located::new(engine, found));
                }
                Ok(())
            })?;
            tokio::task::coop::consume_budget().await;
        }
        Ok(messages)
    }

    /// The messages that have an id or key, newest first, in the topics that the caller may read.
    pub async fn find(&self, v1::FindRequest { key, topic }: v1::FindRequest) -> Result<v1::Lives> {
        if !topic.is_empty() {
            self.require(&[Need::Consume(&topic)])?;
        }
        let mut search = Search::new(&key);
        let mut budget = MOST_FOUND;
        let mut lives = Vec::new();
        while !search.is_over() && !budget.is_spent() {
            let found = self.node().run(|engine, _| {
                let Some(found) = engine.search(&mut search)? else { return Ok(None) };
                let sent_to = engine.topic_for_rights(found.address)?.unwrap_or_default();
                let is_wanted = topic.is_empty() || *sent_to == *topic;
                if !is_wanted || !self.principal.allows(engine, Need::Consume(&sent_to)) {
                    return Ok(None);
                }
                let mut traces = engine.trace(&found)?;
                traces.retain(|trace| self.principal.allows(engine, Need::Group(&trace.group)));
                Ok(Some((found, traces)))
            })?;
            if let Some((found, traces)) = found {
                budget.spend(&found);
                let groups = traces.into_iter().map(trace).collect();
                lives.push(v1::Life { message: Some(stored(found)), groups });
            }
            tokio::task::coop::consume_budget().await;
        }
        self.commit(&[], |_, _| Ok(v1::Lives { lives, more: !search.is_over() })).await
    }
}
