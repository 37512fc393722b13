//! Between the engine's types and those of `reentry.v1`.

use bytes::Bytes;
use prost::Message as _;
use reentry_engine::{Budget, Delivery, Error, Filter, FilterSource, Refusal, Result};
use reentry_proto::v1::{self, Code};
use tonic::{Response, Status};

pub(super) use crate::service::admin::{start, stored};
pub(super) use crate::text::content::outgoing;

/// The most that one response holds.
pub(super) const BUDGET: Budget = Budget { messages: 1024, bytes: 512 << 10 };

pub(super) fn refusal(error: &Error) -> v1::Refusal {
    let code = match error.refusal() {
        Some(Refusal::TopicNotFound | Refusal::GroupNotFound | Refusal::MessageNotFound) => Code::NotFound,
        Some(Refusal::BodyTooLarge | Refusal::PropertiesTooLarge) => Code::TooLarge,
        Some(Refusal::InvalidHandle | Refusal::InvalidTicket) => Code::InvalidHandle,
        Some(Refusal::ModeInUse | Refusal::NotAMember | Refusal::StaleResend) => Code::Conflict,
        Some(Refusal::Damaged) => Code::Damaged,
        Some(Refusal::DiskFull | Refusal::QueueFull | Refusal::TooMany) => Code::NoRoom,
        Some(Refusal::Unauthenticated) => Code::Unauthenticated,
        Some(Refusal::Forbidden) => Code::Forbidden,
        Some(_) => Code::Invalid,
        None => Code::Other,
    };
    v1::Refusal { code: code.into(), message: error.to_string() }
}

pub(super) fn status(error: Error) -> Status {
    let refusal = refusal(&error);
    let code = match refusal.code() {
        Code::Other => return super::super::unavailable(),
        Code::NotFound => tonic::Code::NotFound,
        Code::Invalid | Code::TooLarge => tonic::Code::InvalidArgument,
        Code::InvalidHandle | Code::Conflict => tonic::Code::FailedPrecondition,
        Code::Damaged => tonic::Code::DataLoss,
        Code::NoRoom => tonic::Code::ResourceExhausted,
        Code::Unauthenticated => tonic::Code::Unauthenticated,
        Code::Forbidden => tonic::Code::PermissionDenied,
    };
    Status::with_details(code, &refusal.message, refusal.encode_to_vec().into())
}

pub(super) fn answer<T>(result: Result<T>) -> std::result::Result<Response<T>, Status> {
    result.map(Response::new).map_err(status)
}

pub(super) fn delivery(Delivery { found, handle, reconsume_times, .. }: Delivery) -> v1::Stored {
    v1::Stored { handle: Bytes::copy_from_slice(&handle.to_bytes()), reconsume_times, ..stored(found) }
}

pub(super) fn subscription(subscription: v1::Subscription) -> Result<(String, Filter)> {
    let v1::Filter { sql, expression } = subscription.filter.unwrap_or_default();
    Ok((subscription.topic, Filter::parse(FilterSource { sql, expression })?))
}
