//! A group's position in a queue, and a queue's own first and last offsets.

use reentry_engine::{Engine, Mode, Result, Start, SubscriptionId, Time};

use super::Session;
use super::codes::*;
use super::reading::{Reader, Reading, topic_to_look_at};
use super::request::{Outcome, answer, success};
use super::wire::Command;

impl Session {
    /// A commit that was on its way when an operator reset the queue must not undo that.
    pub(super) fn commit(
        &self,
        engine: &mut Engine,
        reading: &Reading,
        subscription: SubscriptionId,
        offset: u64,
        now: Time,
    ) -> Result<()> {
        let is_heeded = self.shared.clients.lock().note_commit(&reading.group, (subscription, reading.queue));
        if is_heeded { engine.commit(subscription, reading.queue, offset, now) } else { Ok(()) }
    }

    pub(super) fn consumer_offset(&self, request: &Command) -> Outcome {
        let reading = self.reading(request)?;
        let may_start = request.flag("setZeroIfNotFound") != Some(false);
        Ok(match self.run(|engine, now| self.position(engine, &reading, may_start, now))? {
            Some(offset) => success().with("offset", offset),
            None => answer(NOT_FOUND, "the group has no position there yet"),
        })
    }

    fn position(
        &self,
        engine: &mut Engine,
        reading: &Reading,
        may_start: bool,
        now: Time,
    ) -> Result<Option<u64>> {
        let Reading { group, topic: name, queue, .. } = reading;
        if may_start && reading.is_by_member(engine) {
            self.subscribe(engine, reading, None, now)?;
        }
        let Some(topic) = topic_to_look_at(engine, name)? else { return Ok(may_start.then_some(0)) };
        match engine.find_subscription(group, name) {
            Some(known) if self.shared.clients.lock().is_undecided(group, (known, *queue)) => Ok(None),
            Some(_) => engine.progress(group, topic, *queue),
            // One that owes nothing yet is told the oldest if the rule says so, and else chooses.
            None if may_start => {
                let oldest = engine.offset_of(topic, *queue, Start::Oldest, now)?;
                Ok((engine.offset_of(topic, *queue, Start::Stock, now)? == oldest).then_some(oldest))
            }
            None => Ok(None),
        }
    }

    pub(super) fn commit_offset(&self, request: &Command) -> Outcome {
        let reading = self.reading(request)?;
        // A client that has no position yet says -1.
        let Ok(offset) = u64::try_from(request.parsed::<i64>("commitOffset")?) else { return Ok(success()) };
        if reading.reader != Reader::Tool {
            self.run(|engine, now| {
                engine.require_unused(&reading.group, Mode::Lease)?;
                let (_, subscription) = self.subscribe(engine, &reading, None, now)?;
                self.commit(engine, &reading, subscription, offset, now)
            })?;
        }
        Ok(success())
    }

    pub(super) fn queue_offset(&self, request: &Command) -> Outcome {
        let name = request.text("topic")?;
        let queue = request.parsed("queueId")?;
        let is_upper = request
            .optional_text("boundaryType")
            .is_some_and(|boundary| boundary.eq_ignore_ascii_case("upper"));
        let start = match request.code {
            OFFSET_BY_TIME => Start::Time(Time::from_millis(
                request.parsed::<i64>("timestamp")?.saturating_add(is_upper.into()),
            )),
            MAX_OFFSET => Start::Newest,
            _ => Start::Oldest,
        };
        let (offset, stored_at) = self.run(|engine, now| {
            let Some(topic) = topic_to_look_at(engine, name)? else { return Ok((0, None)) };
            let offset = engine.offset_of(topic, queue, start, now)?;
            Ok((offset, engine.stored_at(topic, queue, offset)?))
        })?;
        Ok(match request.code {
            EARLIEST_STORE_TIME => success().with("timestamp", stored_at.map_or(-1, Time::as_millis)),
            _ => success().with("offset", offset.saturating_sub(is_upper.into())),
        })
    }
}
