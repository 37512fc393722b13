//! What the messages of a workload use beside a body, in the words of each protocol.

use std::time::{Duration, SystemTime};

use clap::ValueEnum;
use reentry_client::{Filter, Message};
use reentry_proto::rocketmq as mq;

/// That of the first delay level.
pub const DELAY: Duration = Duration::from_secs(1);
const TAG: &str = "paid";
const PROPERTY: (&str, &str) = ("price", "30");
const MANY_KEYS: u64 = 1000;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Feature {
    Plain,
    /// Each is due after a second
    Timer,
    /// Each is committed as soon as it is stored
    Transaction,
    /// The consumer has a filter of tags, which all pass
    TagFilter,
    /// The same with an SQL92 filter
    SqlFilter,
    /// All are of one message group. Not for the classic protocol, which keeps order by queue
    OneKey,
    /// The same with 1,000 message groups in turn
    ManyKeys,
}

impl Feature {
    pub fn message_group(self, number: u64) -> Option<String> {
        match self {
            Self::OneKey => Some("customer".into()),
            Self::ManyKeys => Some(format!("customer-{}", number % MANY_KEYS)),
            _ => None,
        }
    }

    pub fn is_sql(self) -> bool {
        self == Self::SqlFilter
    }

    pub fn filter_expression(self) -> &'static str {
        match self {
            Self::TagFilter => "paid || refunded",
            Self::SqlFilter => "price BETWEEN 20 AND 50",
            _ => "*",
        }
    }

    pub fn native_filter(self) -> Filter {
        let expression = self.filter_expression();
        if self.is_sql() { Filter::sql(expression) } else { Filter::tags(expression) }
    }

    pub fn native(self, message: Message, number: u64) -> Message {
        match (self, self.message_group(number)) {
            (_, Some(group)) => message.message_group(group),
            (Self::Timer, _) => message.delay(DELAY),
            (Self::TagFilter, _) => message.tag(TAG),
            (Self::SqlFilter, _) => message.property(PROPERTY.0, PROPERTY.1),
            _ => message,
        }
    }

    pub fn stock(self, mut message: mq::Message, number: u64) -> mq::Message {
        let system = message.system_properties.get_or_insert_default();
        system.message_group = self.message_group(number);
        match self {
            Self::Plain => {}
            Self::Timer => {
                system.set_message_type(mq::MessageType::Delay);
                system.delivery_timestamp = Some((SystemTime::now() + DELAY).into());
            }
            Self::Transaction => system.set_message_type(mq::MessageType::Transaction),
            Self::TagFilter => system.tag = Some(TAG.into()),
            Self::SqlFilter => _ = message.user_properties.insert(PROPERTY.0.into(), PROPERTY.1.into()),
            Self::OneKey | Self::ManyKeys => system.set_message_type(mq::MessageType::Fifo),
        }
        message
    }

    /// As they stand in the JSON header of a classic send.
    pub fn classic_properties(self) -> &'static str {
        match self {
            Self::Timer => r"DELAY\u00011\u0002",
            Self::Transaction => r"TRAN_MSG\u0001true\u0002PGROUP\u0001bench\u0002",
            Self::TagFilter => r"TAGS\u0001paid\u0002",
            Self::SqlFilter => r"price\u000130\u0002",
            Self::Plain | Self::OneKey | Self::ManyKeys => "",
        }
    }
}
