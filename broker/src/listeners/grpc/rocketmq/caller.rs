//! Who is calling, and the quirks of the client that it uses.

use std::time::Duration;

use reentry_proto::rocketmq::Code;
use tonic::Request;
use tonic::metadata::MetadataMap;

use super::status::{Fault, Outcome};
use crate::access::Principal;
use crate::listeners::grpc::refusals::{LANGUAGE, Reporter, VERSION};
use crate::node::Node;

pub(super) const CLIENT_ID: &str = "x-mq-client-id";

pub(super) struct Caller {
    headers: MetadataMap,
    /// Why it is not let in, if its signature is wrong.
    principal: Outcome<Principal>,
    pub reporter: Reporter,
}

impl Caller {
    pub fn of<T>(request: Request<T>, node: &Node) -> (Self, T) {
        let reporter = Reporter::of(node, &request);
        let (headers, _, message) = request.into_parts();
        let principal = node.users().by_grpc_headers(&headers).map_err(Fault::from);
        (Self { headers, principal, reporter }, message)
    }

    fn header(&self, name: &str) -> &str {
        self.headers
            .get(name)
            .and_then(|value| std::str::from_utf8(value.as_bytes()).ok())
            .unwrap_or_default()
    }

    pub fn principal(&self) -> Outcome<&Principal> {
        self.principal.as_ref().map_err(Fault::clone)
    }

    /// What the engine and the list of sessions know this client by.
    pub fn member_name(&self) -> Outcome<String> {
        Ok(self.principal()?.member_name(self.id()))
    }

    fn id(&self) -> &str {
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
        matches!(self.header(LANGUAGE), "HTTP" | "NODE_JS")
    }

    pub fn is_rust(&self) -> bool {
        self.header(LANGUAGE) == "RUST"
    }

    fn is_dotnet(&self) -> bool {
        self.header(LANGUAGE) == "DOTNET"
    }

    fn is_older_than(&self, release: [u32; 3]) -> bool {
        let numbers = self.header(VERSION).split(['.', '-']).map_while(|part| part.parse::<u32>().ok());
        numbers.lt(release)
    }

    /// Older clients for Java and C# throw on a route or a message with a type that they do not know.
    pub fn knows_lite_topics(&self) -> bool {
        match self.header(LANGUAGE) {
            "JAVA" => !self.header(VERSION).starts_with("5.0"),
            "DOTNET" => !self.is_older_than([5, 2, 1]),
            _ => true,
        }
    }

    /// The clients for Node, Rust and C# keep gRPC's default limit on what they receive.
    pub fn largest_response(&self) -> usize {
        if self.is_node() || self.is_rust() || self.is_dotnet() { 4 << 20 } else { usize::MAX }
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
