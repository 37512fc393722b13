//! Who is calling, and the quirks of the client that it uses.

use std::time::Duration;

use reentry_proto::rocketmq::Code;
use tonic::Request;
use tonic::metadata::MetadataMap;

use super::status::{Fault, Outcome};
use crate::access::{Principal, Users};

pub(super) const CLIENT_ID: &str = "x-mq-client-id";

pub(super) struct Caller(MetadataMap);

impl Caller {
    pub fn of<T>(request: Request<T>) -> (Self, T) {
        let (headers, _, message) = request.into_parts();
        (Self(headers), message)
    }

    fn header(&self, name: &str) -> &str {
        self.0.get(name).and_then(|value| std::str::from_utf8(value.as_bytes()).ok()).unwrap_or_default()
    }

    pub fn principal(&self, users: &Users) -> reentry_engine::Result<Principal> {
        users.by_grpc_headers(&self.0)
    }

    pub fn id(&self) -> &str {
        self.header(CLIENT_ID)
    }

    pub fn require_id(&self) -> Outcome<()> {
        let missing = || Fault::new(Code::ClientIdRequired, format!("the header {CLIENT_ID} is missing"));
        (!self.id().trim().is_empty()).then_some(()).ok_or_else(missing)
    }

    /// How long the client will wait for this call.
    pub fn timeout(&self) -> Option<Duration> {
        let text = self.header("grpc-timeout");
        let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
        let unit = match unit {
            "H" => Duration::from_hours(1),
            "M" => Duration::from_mins(1),
            "S" => Duration::from_secs(1),
            "m" => Duration::from_millis(1),
            "u" => Duration::from_micros(1),
            _ => Duration::from_nanos(1),
        };
        unit.checked_mul(count.parse().ok()?)
    }

    pub fn is_node(&self) -> bool {
        matches!(self.header("x-mq-language"), "HTTP" | "NODE_JS")
    }

    pub fn is_rust(&self) -> bool {
        self.header("x-mq-language") == "RUST"
    }

    /// Java's client before 5.1 throws on a route that lists a message type which it does not know.
    pub fn knows_lite_topics(&self) -> bool {
        self.header("x-mq-language") != "JAVA" || !self.header("x-mq-client-version").starts_with("5.0")
    }

    /// Node's and Rust's clients keep gRPC's default limit on what they receive.
    pub fn largest_response(&self) -> usize {
        if self.is_node() || self.is_rust() { 4 << 20 } else { usize::MAX }
    }

    pub fn reads_gzip(&self) -> bool {
        !self.is_rust()
    }

    /// Rust's client panics on a code that is newer than itself.
    pub fn code_for(&self, code: Code) -> Code {
        match code {
            Code::OffsetNotFound if self.is_rust() => Code::NotFound,
            Code::MessageBodyEmpty
            | Code::IllegalOffset
            | Code::IllegalLiteTopic
            | Code::LiteSubscriptionQuotaExceeded
                if self.is_rust() =>
            {
                Code::BadRequest
            }
            other => other,
        }
    }
}
