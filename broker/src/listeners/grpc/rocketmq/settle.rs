//! Acks, and what stands in for a nack in an API that has none.

use reentry_engine::Handle;
use reentry_proto::rocketmq::*;

use super::Listener;
use super::call::Call;
use super::convert::{duration, name};
use super::status::{Fault, Outcome, ok};
use crate::service::LeaseTime;

impl Listener {
    pub(super) async fn ack(&self, call: &Call, request: AckMessageRequest) -> Outcome<AckMessageResponse> {
        if request.entries.is_empty() {
            return Err(Fault::new(Code::BadRequest, "there is nothing to ack"));
        }
        let parsed: Vec<_> =
            request.entries.iter().map(|entry| entry.receipt_handle.parse::<Handle>()).collect();
        let handles: Vec<_> = parsed.iter().flatten().copied().collect();
        let mut answers = call.caller()?.ack(name(&request.group), &handles).await?.into_iter();
        let mut entries = Vec::new();
        for (AckMessageEntry { message_id, receipt_handle, .. }, parsed) in
            request.entries.into_iter().zip(parsed)
        {
            let status = match parsed.and_then(|_| answers.next().expect("each handle is answered")) {
                Ok(()) => ok(),
                Err(refusal) => call.refuse(refusal.into()).ok(),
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

    pub(super) async fn change_lease(
        &self,
        call: &Call,
        request: ChangeInvisibleDurationRequest,
    ) -> Outcome<ChangeInvisibleDurationResponse> {
        let lease = call.caller()?.lease(name(&request.group), request.receipt_handle.parse())?;
        let asked = duration(request.invisible_duration).unwrap_or_default();
        if request.suspend() {
            lease.suspend(LeaseTime::of_change(asked)?).await?;
        } else {
            lease.extend_or_fail(asked).await??;
        }
        Ok(ChangeInvisibleDurationResponse { status: ok(), receipt_handle: request.receipt_handle })
    }

    pub(super) async fn dead_letter(
        &self,
        call: &Call,
        request: ForwardMessageToDeadLetterQueueRequest,
    ) -> Outcome<ForwardMessageToDeadLetterQueueResponse> {
        let lease = call.caller()?.lease(name(&request.group), request.receipt_handle.parse())?;
        lease.give_up(request.delivery_attempt).await?;
        Ok(ForwardMessageToDeadLetterQueueResponse { status: ok() })
    }
}
