//! Reading a request's fields, and the faults that become error responses.

use std::str::FromStr;
use std::time::Duration;

use reentry_engine::{Error, Filter, FilterSource, Refusal, quoted};
use serde::de::DeserializeOwned;

use super::codes::*;
use super::lenient;
use super::wire::Command;
use crate::net::memory::swell;

/// A refusal, which is logged and becomes an error response.
#[derive(Clone, Debug)]
pub(super) struct Fault(pub i32, pub String);

pub(super) type Outcome<T = Command> = Result<T, Fault>;

pub(super) fn success() -> Command {
    Command::new(SUCCESS)
}

/// A response such as "there is none", which has a code of its own but refuses nothing.
pub(super) fn answer(code: i32, remark: impl Into<String>) -> Command {
    let mut response = Command::new(code);
    response.remark = remark.into();
    response
}

pub(super) fn json(body: &serde_json::Value) -> Outcome {
    Ok(success().with_body(body.to_string()))
}

pub(super) fn filter(kind: Option<&str>, expression: &str) -> Outcome<Filter> {
    Ok(Filter::parse(FilterSource { sql: is_sql(kind), expression: expression.into() })?)
}

pub(super) fn is_sql(kind_of_filter: Option<&str>) -> bool {
    kind_of_filter == Some("SQL92")
}

impl From<Fault> for Command {
    fn from(Fault(code, remark): Fault) -> Self {
        answer(code, remark)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        use Refusal::*;
        let Error::Refused { reason, message } = error else {
            return Self(UNAVAILABLE, "the broker is stopping".into());
        };
        let code = match reason {
            TopicNotFound => NO_TOPIC,
            GroupNotFound => NO_GROUP,
            IllegalTopic | ModeInUse | Unauthenticated | Forbidden => NO_PERMISSION,
            DiskFull | QueueFull => UNAVAILABLE,
            Missing | Reserved | Locked | Unmet | Malformed => BAD_PARAMETER,
            IllegalFilter => BAD_FILTER,
            IllegalGroup | IllegalLiteTopic | IllegalQueue | IllegalOffset | IllegalSetting => BAD_PARAMETER,
            BodyEmpty | BodyTooLarge | PropertiesTooLarge | IllegalProperty | IllegalTag | IllegalKey
            | IllegalMessageGroup | IllegalMessageId | IllegalDeliveryTime | WrongMessageType => {
                ILLEGAL_MESSAGE
            }
            MessageNotFound | InvalidHandle | InvalidTicket | NotAMember | StaleResend | Damaged
            | TooMany => SYSTEM_ERROR,
        };
        Self(code, message)
    }
}

fn parse_field<T: FromStr>(name: &str, text: &str) -> Outcome<T> {
    text.parse().map_err(|_| Fault(BAD_PARAMETER, format!("the field {name} cannot be {}", quoted(text))))
}

impl Command {
    /// A field, unless it is missing or empty: Go's client sends unset fields as empty ones.
    #[inline]
    pub(super) fn optional_text(&self, name: &str) -> Option<&str> {
        self.fields.get(name).filter(|text| !text.is_empty())
    }

    pub(super) fn text(&self, name: &str) -> Outcome<&str> {
        self.optional_text(name).ok_or_else(|| Fault(BAD_PARAMETER, format!("the field {name} is missing")))
    }

    pub(super) fn optional<T: FromStr>(&self, name: &str) -> Outcome<Option<T>> {
        self.optional_text(name).map(|text| parse_field(name, text)).transpose()
    }

    pub(super) fn parsed<T: FromStr>(&self, name: &str) -> Outcome<T> {
        parse_field(name, self.text(name)?)
    }

    pub(super) fn flag(&self, name: &str) -> Option<bool> {
        self.optional_text(name).map(lenient::is_true)
    }

    /// A time in milliseconds. What is missing or negative is no wait.
    pub(super) fn wait(&self, name: &str) -> Outcome<Duration> {
        Ok(Duration::from_millis(self.optional::<i64>(name)?.unwrap_or(0).max(0) as u64))
    }

    pub(super) fn json<T: DeserializeOwned>(&self) -> Outcome<T> {
        // Serde would also read a struct from a list, which RocketMQ does not.
        if !self.body.trim_ascii_start().starts_with(b"{") {
            return Err(Fault(BAD_PARAMETER, "the body is not a JSON object".into()));
        }
        swell::check_json(&self.body)
            .map_err(|problem| Fault(BAD_PARAMETER, format!("the body is refused: {problem}")))?;
        serde_json::from_str(&String::from_utf8_lossy(&self.body))
            .map_err(|error| Fault(BAD_PARAMETER, format!("the body is not the JSON expected: {error}")))
    }

    /// One text of a JSON body, whatever else that lacks.
    pub(super) fn name_in_body(&self, field: &str) -> Outcome<String> {
        Ok(self.json::<serde_json::Value>()?[field].as_str().unwrap_or_default().into())
    }

    /// A number of messages. What is negative is none.
    pub(super) fn count(&self, name: &str) -> Outcome<usize> {
        Ok(usize::try_from(self.parsed::<i64>(name)?).unwrap_or(0))
    }

    pub(super) fn is_from_go(&self) -> bool {
        self.language == "GO"
    }

    pub(super) fn is_from_cpp(&self) -> bool {
        self.language == "CPP"
    }

    /// Whether the client is RocketMQ 4.9.4 or later. Go's never is.
    pub(super) fn is_modern(&self) -> bool {
        self.version >= 401
    }
}
