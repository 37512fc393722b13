//! Acks, and what stands in for a nack in an API that has none.

use std::time::Duration;

use reentry_engine::{Failure, Handle, Hold, Refusal, Retry};
use reentry_proto::rocketmq::*;

use super::convert::{duration, name};
use super::receive::check_lease;
use super::status::{Fault, Outcome, ok};
use super::{Caller, Service};
use crate::access::Need;

impl Service {
    pub(super) async fn ack(
        &self,
        caller: &Caller,
        request: AckMessageRequest,
    ) -> Outcome<AckMessageResponse> {
        if request.entries.is_empty() {
            return Err(Fault::new(Code::BadRequest, "there is nothing to ack"));
        }
        let parsed: Vec<_> =
            request.entries.iter().map(|entry| entry.receipt_handle.parse::<Handle>()).collect();
        let handles: Vec<_> = parsed.iter().flatten().copied().collect();
        let principal = caller.principal()?;
        let ack = self.node.commit(|engine, now| {
            for &handle in &handles {
                principal.check(engine, &[Need::Handle(handle)])?;
            }
            engine.ack(name(&request.group), &handles, now)
        });
        let mut answers = ack.await?.into_iter();
        let mut entries = Vec::new();
        for (AckMessageEntry { message_id, receipt_handle, .. }, parsed) in
            request.entries.into_iter().zip(parsed)
        {
            let status = match parsed.and_then(|_| answers.next().expect("each handle is answered")) {
                Ok(()) => ok(),
                Err(refusal) => Fault::from(refusal).for_caller(caller).ok(),
            };
            entries.push(AckMessageResultEntry { message_id, receipt_handle, status });
        }
        // Python's client reads only this status, so one refused ack must show in it.
        let code = |entry: &AckMessageResultEntry| entry.status.as_ref().map(Status::code);
        let status = match entries.iter().all(|entry| code(entry) == code(&entries[0])) {
            true => entries[0].status.clone(),
            false => Some(Status { code: Code::MultipleResults.into(), message: "MULTIPLE_RESULTS".into() }),
        };
        Ok(AckMessageResponse { status, entries })
    }

    /// A push consumer never extends a lease, so from one this is the report of a failure. The
    /// delay that it asks for is from a table that may be stale, or is zero; the engine picks its own.
    pub(super) async fn change_lease(
        &self,
        caller: &Caller,
        request: ChangeInvisibleDurationRequest,
    ) -> Outcome<ChangeInvisibleDurationResponse> {
        let (group, handle) = (name(&request.group), request.receipt_handle.parse()?);
        let asked = duration(request.invisible_duration).unwrap_or_default();
        let is_failure = !request.suspend()
            && self.node.run(|engine, now| engine.hold_of(group, handle, now))? != Hold::Timed;
        if !is_failure {
            check_lease(asked, Duration::ZERO)?;
        }
        let principal = caller.principal()?;
        let change = self.node.commit(|engine, now| {
            principal.check(engine, &[Need::Handle(handle)])?;
            if is_failure {
                let failure =
                    Failure { reason: "the listener returned FAILURE".into(), ..Failure::default() };
                engine.fail(group, handle, &failure, now).map(drop)
            } else if request.suspend() {
                engine.hold_of(group, handle, now).and_then(|_| engine.release(group, &[handle], asked, now))
            } else {
                engine.extend(group, handle, asked, now)
            }
        });
        change.await?;
        Ok(ChangeInvisibleDurationResponse { status: ok(), receipt_handle: request.receipt_handle })
    }

    pub(super) async fn dead_letter(
        &self,
        caller: &Caller,
        request: ForwardMessageToDeadLetterQueueRequest,
    ) -> Outcome<ForwardMessageToDeadLetterQueueResponse> {
        let (group, handle) = (name(&request.group), request.receipt_handle.parse()?);
        let failure = Failure {
            reason: format!("the consumer gave up after attempt {}", request.delivery_attempt),
            retry: Retry::DeadLetter,
            limit: None,
            failures: request.delivery_attempt.try_into().ok(),
        };
        let principal = caller.principal()?;
        let forward = self.node.commit(|engine, now| {
            principal.check(engine, &[Need::Handle(handle)])?;
            match engine.fail(group, handle, &failure, now) {
                // Clients repeat a refused forward for ever. The message is dead already, or will be back.
                Err(stale) if stale.refusal() == Some(Refusal::InvalidHandle) => {
                    engine.check_handle(group, handle)
                }
                other => other.map(drop),
            }
        });
        forward.await?;
        Ok(ForwardMessageToDeadLetterQueueResponse { status: ok() })
    }
}
