//! Between the engine's types and those of `reentry.v1`.

use std::time::Duration;

use prost::Message as _;
use reentry_engine::{Error, Filter, FilterSource, Refusal, Result};
use reentry_proto::v1::{self, Code};
use tokio::time::Instant;
use tonic::{Response, Status};

use crate::listeners::grpc::calls::{CallResult, unavailable};
use crate::listeners::grpc::refusals::Reporter;
pub(super) use crate::service::admin::{delivery, start, stored};

const MAX_WAIT: Duration = Duration::from_secs(60);

/// When a wait of so many microseconds is over.
pub(super) fn until(wait: u64) -> Instant {
    Instant::now() + Duration::from_micros(wait).min(MAX_WAIT)
}

/// Reports refusals that travel inside a response.
pub(super) fn report(reporter: &Reporter, refusals: &[v1::Refusal]) {
    for refusal in refusals {
        reporter.report(&format!("{:?}", refusal.code()), &refusal.message);
    }
}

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

pub(crate) fn status(error: Error) -> Status {
    let refusal = refusal(&error);
    let code = match refusal.code() {
        Code::Other => return unavailable(),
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

pub(crate) fn respond<T>(result: Result<T>) -> CallResult<T> {
    result.map(Response::new).map_err(status)
}

pub(super) fn subscription(subscription: v1::Subscription) -> Result<(String, Filter)> {
    let v1::Filter { sql, expression } = subscription.filter.unwrap_or_default();
    Ok((subscription.topic, Filter::parse(FilterSource { sql, expression })?))
}
