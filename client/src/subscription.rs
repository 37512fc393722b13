//! Which messages of a topic a consumer or a reader wants, and where it begins.

use std::time::SystemTime;

use reentry_proto::v1;

use crate::message::time_to_wire;

/// Which of a topic's messages a consumer wants. Its group skips the others.
#[derive(Clone, Debug, Default)]
pub struct Filter(v1::Filter);

impl Filter {
    /// Every message.
    pub fn all() -> Self {
        Self::default()
    }

    /// Messages with one of these tags, such as `paid || refunded`.
    pub fn tags(expression: impl Into<String>) -> Self {
        Self(v1::Filter { sql: false, expression: expression.into() })
    }

    /// Messages whose properties pass an SQL92 test, such as `region = 'eu' AND price > 20`.
    pub fn sql(expression: impl Into<String>) -> Self {
        Self(v1::Filter { sql: true, expression: expression.into() })
    }

    pub(crate) fn into_subscription(self, topic: String) -> v1::Subscription {
        v1::Subscription { topic, filter: Some(self.0) }
    }
}

/// Where a reader begins, or a group that has not read the topic before.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Start {
    /// At the oldest message.
    #[default]
    Oldest,
    /// With the next message to arrive.
    Newest,
    /// At the first message stored at this time or later.
    Time(SystemTime),
}

impl From<Start> for v1::Start {
    fn from(start: Start) -> Self {
        let from = match start {
            Start::Oldest => None,
            Start::Newest => Some(v1::start::From::Newest(v1::Empty {})),
            Start::Time(time) => Some(v1::start::From::Time(time_to_wire(time))),
        };
        v1::Start { from }
    }
}
