//! Pulls: offset mode.

use std::time::Duration;

use futures_util::FutureExt;
use reentry_engine::Budget;

use super::codes::*;
use super::record::Record;
use super::request::{Fault, Outcome, filter, is_sql};
use super::session::{Response, Session};
use super::wire::Command;
use crate::listeners::portions::cut;
use crate::service::classic::{Pull, PullFilter, PullResult, PullStatus, Reading};

const COMMITS: i32 = 1;
const MAY_WAIT: i32 = 2;
const HAS_FILTER: i32 = 4;
/// Java's client gives up at 30 s.
const LONGEST_WAIT: Duration = Duration::from_secs(25);

fn budget(request: &Command) -> Outcome<Budget> {
    let messages = request.count("maxMsgNums")?;
    let bytes = match request.optional::<i64>("maxMsgBytes")? {
        Some(bytes @ 1..) => bytes as usize,
        _ => usize::MAX,
    };
    Ok(Budget { messages, bytes })
}

fn response(
    PullResult { status, messages, next, first, end }: PullResult,
    reader: &Command,
) -> (Command, Vec<Record>) {
    let code = match status {
        PullStatus::Found => SUCCESS,
        PullStatus::NothingNew => NOTHING_NEW,
        PullStatus::PassedOver => PULL_AGAIN,
        PullStatus::OffsetMoved => OFFSET_MOVED,
    };
    let mut records = Vec::from_iter(messages.into_iter().map(Record::from));
    let (_, rest) = cut(&mut records, |record| record.size_for(reader));
    let next = rest.first().map_or(next, |record| record.located.found.address.offset);
    let response = Command::new(code)
        .with("nextBeginOffset", next)
        .with("suggestWhichBrokerId", 0)
        .with("minOffset", first)
        .with("maxOffset", end);
    (response, records)
}

/// Ends a pull without the engine, so that its client asks again from the same offset.
pub(super) fn nothing_new(request: &Command) -> Outcome {
    let offset = request.parsed("queueOffset")?;
    let nothing = PullResult {
        status: PullStatus::NothingNew,
        messages: Vec::new(),
        next: offset,
        first: 0,
        end: offset,
    };
    Ok(response(nothing, request).0)
}

impl Session {
    /// Each member's own filter applies, also where the group's members disagree.
    fn filter_for(&self, request: &Command, reading: &Reading, flags: i32) -> Outcome<PullFilter> {
        let kind = request.optional_text("expressionType");
        if flags & HAS_FILTER != 0 {
            let expression = request.optional_text("subscription").unwrap_or_default();
            return filter(kind, expression).map(PullFilter::Current);
        }
        let unknown =
            || Fault(NO_SUBSCRIPTION, "no heartbeat has brought the consumer's subscription yet".into());
        let subscription = self.classic.subscription_of(reading).ok_or_else(unknown)?;
        let version = request.optional::<i64>("subVersion")?;
        let is_stale = version.is_some_and(|version| version > subscription.version);
        match subscription.filter {
            Ok(filter) if !is_stale => Ok(PullFilter::Current(filter)),
            Err(problem) if !is_stale => Err(Fault(BAD_FILTER, problem)),
            Ok(filter) if !is_sql(kind) => Ok(PullFilter::Stale(filter)),
            _ => Err(Fault(
                STALE_SUBSCRIPTION,
                "no heartbeat has brought the consumer's new subscription yet".into(),
            )),
        }
    }

    pub(super) fn pull(&self, request: &Command) -> Outcome<Response> {
        let reading = self.reading(request)?;
        let flags = request.parsed::<i32>("sysFlag")?;
        let filter = self.filter_for(request, &reading, flags)?;
        let offset = request.parsed("queueOffset")?;
        let budget = budget(request)?;
        let commit = match request.optional::<i64>("commitOffset")? {
            Some(offset) if flags & COMMITS != 0 => u64::try_from(offset).ok(),
            _ => None,
        };
        let wait = match flags & MAY_WAIT {
            0 => Duration::ZERO,
            _ => request.wait("suspendTimeoutMillis")?.min(LONGEST_WAIT),
        };
        let pulling = self.classic.pull(Pull { reading, filter, offset, budget, commit, wait })?;
        let reader = request.without_content();
        Ok(Response::Later(pulling.map(move |pulled| Ok(response(pulled?, &reader))).boxed()))
    }
}
