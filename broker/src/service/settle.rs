//! Settling what has been received in lease mode: acks, failures, releases and extensions.
//!
//! The topic that such a request names is only the caller's word, so the handles' own topics count.

use std::time::Duration;

use reentry_engine::{Error, Failure, Handle, Hold, Leader, Refusal, Result, Retry, Time, unless_fatal};
use reentry_proto::v1;

use super::access::Need;
use super::caller::Caller;
use super::lease_time::{LeaseOutOfRange, LeaseTime};
use crate::node::Commit;

/// The most deliveries that one call of the engine settles.
pub(crate) const HANDLES_AT_ONCE: usize = 1024;

/// A settlement may be of any size, so others get the lock between its parts.
enum Part<'a> {
    RightToHandle(Handle),
    RightToGroup,
    Acks(&'a [Handle]),
    Failure(v1::Failure),
    Releases(&'a [Handle]),
    Extension(v1::Extension),
}

/// A caller who may settle one delivery.
pub(crate) struct Lease<'a> {
    pub(super) caller: &'a Caller,
    pub(super) group: &'a str,
    pub(super) handle: Handle,
}

fn fail(engine: &mut Leader, group: &str, failure: v1::Failure, now: Time) -> Result<()> {
    use v1::failure::Retry as Wire;
    let retry = match failure.retry {
        None => Retry::Backoff,
        Some(Wire::Delay(delay)) => Retry::After(Duration::from_micros(delay)),
        Some(Wire::DelayLevel(level)) => Retry::Level(level),
        Some(Wire::DeadLetter(_)) => Retry::DeadLetter,
    };
    let handle = Handle::from_bytes(&failure.handle)?;
    let failure = Failure { reason: failure.reason, retry, ..Failure::default() };
    let failed = engine.fail(group, handle, &failure, now).map(drop);
    // A stream's consumer has let go of the message, and its lease would never run out.
    if failed.as_ref().is_err_and(|error| error.refusal() == Some(Refusal::IllegalDeliveryTime))
        && engine.hold_of(group, handle, now)? == Hold::Connection
    {
        engine.fail(group, handle, &Failure { retry: Retry::Backoff, ..failure }, now)?;
    }
    failed
}

/// A part of a settlement that did not take effect.
pub(crate) struct Unsettled {
    /// The delivery, if the refusal is about one and its handle is well-formed.
    pub handle: Option<Handle>,
    pub refusal: Error,
}

/// The refusals of the parts of a settlement, each of which is done or refused by itself.
#[derive(Default)]
struct Refused(Vec<Unsettled>);

impl Refused {
    fn note(&mut self, handle: Option<Handle>, result: Result<()>) -> Result<()> {
        if let Err(refusal) = unless_fatal(result)? {
            self.0.push(Unsettled { handle, refusal });
        }
        Ok(())
    }

    fn parse_handles<Wire: AsRef<[u8]>>(&mut self, wire: &[Wire]) -> Vec<Handle> {
        let mut handles = Vec::with_capacity(wire.len());
        for bytes in wire {
            match Handle::from_bytes(bytes.as_ref()) {
                Ok(handle) => handles.push(handle),
                Err(refusal) => self.0.push(Unsettled { handle: None, refusal }),
            }
        }
        handles
    }
}

impl Caller {
    fn checks_of<'a, const N: usize>(&self, lists: [&'a [Handle]; N]) -> impl Iterator<Item = Part<'a>> {
        let handles = lists.into_iter().flatten().copied().map(Part::RightToHandle);
        (!self.principal.is_anyone()).then(|| handles.chain([Part::RightToGroup])).into_iter().flatten()
    }

    /// It tells `note` what became of each delivery.
    fn settle_part(
        &self,
        engine: &mut Leader,
        group: &str,
        part: Part,
        now: Time,
        mut note: impl FnMut(Option<Handle>, Result<()>) -> Result<()>,
    ) -> Result<()> {
        match part {
            Part::RightToHandle(handle) => self.principal.check(engine, &[Need::Handle(handle)]),
            Part::RightToGroup => self.principal.check(engine, &[Need::Group(group)]),
            Part::Acks(handles) => {
                let mut answers = handles.iter().zip(engine.ack(group, handles, now)?);
                answers.try_for_each(|(&handle, answer)| note(Some(handle), answer))
            }
            Part::Failure(failure) => {
                note(Handle::from_bytes(&failure.handle).ok(), fail(engine, group, failure, now))
            }
            Part::Releases(handles) => note(None, engine.release(group, handles, Duration::ZERO, now)),
            Part::Extension(v1::Extension { handle, lease }) => match Handle::from_bytes(&handle) {
                Ok(handle) => {
                    note(Some(handle), engine.extend(group, handle, Duration::from_micros(lease), now))
                }
                Err(malformed) => note(None, Err(malformed)),
            },
        }
    }

    /// Does a settlement, and gives the refusals of its parts. Without the right to one part, none is done.
    pub fn settle(&self, group: &str, settlement: v1::Settlement) -> Result<(Vec<Unsettled>, Commit)> {
        let v1::Settlement { acks, failures, releases, extensions } = settlement;
        let mut refused = Refused::default();
        let acks = refused.parse_handles(&acks);
        let releases = refused.parse_handles(&releases);
        let failed = failures.iter().map(|failure| &failure.handle);
        let extended = extensions.iter().map(|extension| &extension.handle);
        let others = Vec::from_iter(failed.chain(extended).flat_map(|bytes| Handle::from_bytes(bytes)));

        let parts = (self.checks_of([&acks, &releases, &others]))
            .chain(acks.chunks(HANDLES_AT_ONCE).map(Part::Acks))
            .chain(failures.into_iter().map(Part::Failure))
            .chain(releases.chunks(HANDLES_AT_ONCE).map(Part::Releases))
            .chain(extensions.into_iter().map(Part::Extension));
        let commit = self.node().submit_each(parts, |engine, now, part| {
            self.settle_part(engine, group, part, now, |handle, result| refused.note(handle, result))
        })?;
        Ok((refused.0, commit))
    }

    /// Gives for each handle whether its ack was taken.
    pub async fn ack(&self, group: &str, handles: &[Handle]) -> Result<Vec<Result<()>>> {
        let mut answers = Vec::with_capacity(handles.len());
        let parts = self.checks_of([handles]).chain(handles.chunks(HANDLES_AT_ONCE).map(Part::Acks));
        let commit = self.node().submit_each(parts, |engine, now, part| {
            self.settle_part(engine, group, part, now, |_, answer| {
                answers.push(answer);
                Ok(())
            })
        })?;
        commit.wait().await.map(|()| answers)
    }

    /// `handle` is as the client has given it. If that is malformed, a lack of rights is told first.
    pub fn lease<'a>(&'a self, group: &'a str, handle: Result<Handle>) -> Result<Lease<'a>> {
        if handle.is_err() {
            self.check_joining(group)?;
        }
        let lease = Lease { caller: self, group, handle: handle? };
        self.require(&lease.needs())?;
        Ok(lease)
    }
}

impl Lease<'_> {
    pub(super) fn needs(&self) -> [Need<'_>; 2] {
        [Need::Handle(self.handle), Need::Group(self.group)]
    }

    /// Gives the message back without counting a failure. It comes again after `delay`.
    pub async fn suspend(&self, delay: LeaseTime) -> Result<()> {
        let Self { caller, group, handle } = *self;
        let suspend = |engine: &mut Leader, now| {
            engine.hold_of(group, handle, now)?;
            engine.release(group, &[handle], delay.duration(), now)
        };
        caller.commit(&self.needs(), suspend).await
    }

    /// Extends a timed lease. A push consumer never extends a lease, so from one this is the report
    /// of a failure. The delay that it asks for is from a table that may be stale, or is zero, so the
    /// engine picks its own.
    pub async fn extend_or_fail(&self, asked: Duration) -> Result<std::result::Result<(), LeaseOutOfRange>> {
        let Self { caller, group, handle } = *self;
        let change = |engine: &mut Leader, now| {
            if engine.hold_of(group, handle, now)? != Hold::Timed {
                let failure =
                    Failure { reason: "the listener returned FAILURE".into(), ..Failure::default() };
                engine.fail(group, handle, &failure, now)?;
                return Ok(Ok(()));
            }
            match LeaseTime::of_change(asked) {
                Ok(lease) => engine.extend(group, handle, lease.duration(), now).map(Ok),
                Err(out_of_range) => Ok(Err(out_of_range)),
            }
        };
        caller.commit(&self.needs(), change).await
    }

    /// Makes a dead letter of a message that the consumer has tried `attempts` times in its own process.
    pub async fn give_up(&self, attempts: i32) -> Result<()> {
        let Self { caller, group, handle } = *self;
        let failure = Failure {
            reason: format!("the consumer gave up after attempt {attempts}"),
            retry: Retry::DeadLetter,
            limit: None,
            failures: attempts.try_into().ok(),
        };
        let give_up = |engine: &mut Leader, now| match engine.fail(group, handle, &failure, now) {
            // Clients repeat this for ever if it is refused. The message is dead already, or will be back.
            Err(stale) if stale.refusal() == Some(Refusal::InvalidHandle) => {
                engine.check_handle(group, handle)
            }
            other => other.map(drop),
        };
        caller.commit(&self.needs(), give_up).await
    }
}
