//! A group's position in a queue, and a queue's own first and last offsets.

use reentry_engine::{Start, Time};

use super::codes::*;
use super::request::{Outcome, answer, success};
use super::session::Session;
use super::wire::Command;
use crate::service::classic::Reading;

impl Session {
    /// The group and the queue that a request names.
    pub(super) fn reading(&self, request: &Command) -> Outcome<Reading> {
        let consumer = self.caller().consumer(request.text("consumerGroup")?, request.text("topic")?)?;
        Ok(self.classic.reading(&consumer, request.parsed("queueId")?))
    }

    pub(super) fn consumer_offset(&self, request: &Command) -> Outcome {
        let reading = self.reading(request)?;
        let may_start = request.flag("setZeroIfNotFound") != Some(false);
        Ok(match self.classic.position(&reading, may_start)? {
            Some(offset) => success().with("offset", offset),
            None => answer(NOT_FOUND, "the group has no position there yet"),
        })
    }

    pub(super) fn commit_offset(&self, request: &Command) -> Outcome {
        let reading = self.reading(request)?;
        // A client that has no position yet says -1.
        if let Ok(offset) = u64::try_from(request.parsed::<i64>("commitOffset")?) {
            self.classic.commit_position(&reading, offset)?;
        }
        Ok(success())
    }

    pub(super) fn queue_offset(&self, request: &Command) -> Outcome {
        let name = request.text("topic")?;
        self.caller().check_using(name)?;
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
        let (offset, stored_at) = self.classic.offset_of(name, queue, start)?;
        Ok(match request.code {
            EARLIEST_STORE_TIME => success().with("timestamp", stored_at.map_or(-1, Time::as_millis)),
            _ => success().with("offset", offset.saturating_sub(is_upper.into())),
        })
    }
}
