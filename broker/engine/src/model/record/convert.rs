//! Converts between the engine's types and their forms in a record.

use crate::model::address::{Address, Item};
use crate::model::consuming::{Hold, Mode};
use crate::model::filter::{Filter, FilterSource};
use crate::model::ids::{JobId, SubscriptionId, TopicId};
use crate::model::job::{Action, Job, JobProgress};
use crate::model::message::{Attempt, Codec, Envelope, Message, MessageType, Sequence};
use crate::model::schema::record;
use crate::model::selection::{EntryName, EntryNames, ListEnd, Selection};
use crate::model::time::Time;

/// Converts both ways between two enums that have the same variants.
macro_rules! same_variants {
    ($name:ident { $($variant:ident),+ }) => {
        impl From<$name> for record::$name {
            fn from(value: $name) -> Self {
                match value { $($name::$variant => Self::$variant),+ }
            }
        }

        impl From<record::$name> for $name {
            fn from(value: record::$name) -> Self {
                match value { $(record::$name::$variant => Self::$variant),+ }
            }
        }
    };
}

/// Converts both ways between two structs that have the same fields. It stops compiling when one of
/// them gets another field.
macro_rules! same_fields {
    ($name:ident { $($field:ident),+ }) => {
        impl From<$name> for record::$name {
            fn from(value: $name) -> Self {
                Self { $($field: value.$field),+ }
            }
        }

        impl From<record::$name> for $name {
            fn from(value: record::$name) -> Self {
                Self { $($field: value.$field),+ }
            }
        }
    };
}

same_variants!(Action { Redrive, Purge, RetryNow, CancelRetry, Move, CancelTimer, Commit, Rollback });
same_variants!(Codec { Identity, Gzip, Zlib, Lz4, Zstd });
same_variants!(Hold { Timed, Connection, Renewed });
same_variants!(MessageType { Any, Normal, Fifo, Delay, Transaction, Lite });
same_variants!(Mode { Lease, Offset });

same_fields!(Envelope { exchange, routing_key, properties, hidden_keys, died_in });
same_fields!(FilterSource { sql, expression });
same_fields!(Sequence { producer, number, settled_below, user });

impl From<Address> for record::Address {
    fn from(Address { topic, queue, offset }: Address) -> Self {
        Self { topic: topic.0, queue, offset }
    }
}

impl From<record::Address> for Address {
    fn from(record::Address { topic, queue, offset }: record::Address) -> Self {
        Self { topic: TopicId(topic), queue, offset }
    }
}

impl From<Item> for record::Item {
    fn from(Item { subscription, queue, offset }: Item) -> Self {
        Self { subscription: subscription.0, queue, offset }
    }
}

impl From<record::Item> for Item {
    fn from(record::Item { subscription, queue, offset }: record::Item) -> Self {
        Self { subscription: SubscriptionId(subscription), queue, offset }
    }
}

impl From<Message> for record::Message {
    #[inline]
    fn from(message: Message) -> Self {
        Self {
            id: message.id,
            body: message.body,
            codec: record::Codec::from(message.codec).into(),
            tag: message.tag,
            keys: message.keys,
            properties: message.properties,
            message_group: message.message_group,
            lite_topic: message.lite_topic,
            born_at: message.born_at,
            born_host: message.born_host,
            deliver_at: message.deliver_at,
            trace_context: message.trace_context,
            transactional: message.transactional,
            flag: message.flag,
            reserved: message.reserved,
            envelope: message.envelope.map(|envelope| (*envelope).into()),
        }
    }
}

impl From<record::Message> for Message {
    #[inline]
    fn from(message: record::Message) -> Self {
        Self {
            codec: message.codec().into(),
            id: message.id,
            body: message.body,
            tag: message.tag,
            keys: message.keys,
            properties: message.properties,
            message_group: message.message_group,
            lite_topic: message.lite_topic,
            born_at: message.born_at,
            born_host: message.born_host,
            deliver_at: message.deliver_at,
            trace_context: message.trace_context,
            transactional: message.transactional,
            flag: message.flag,
            reserved: message.reserved,
            envelope: message.envelope.map(|envelope| Box::new(envelope.into())),
        }
    }
}

impl From<EntryNames> for record::EntryNames {
    fn from(names: EntryNames) -> Self {
        let convert = |EntryName { topic, offset, time }| record::EntryName { topic: topic.0, offset, time };
        Self { sorted: names.sorted.into_iter().map(convert).collect() }
    }
}

impl From<record::EntryNames> for EntryNames {
    fn from(names: record::EntryNames) -> Self {
        let convert =
            |record::EntryName { topic, offset, time }| EntryName { topic: TopicId(topic), offset, time };
        Self { sorted: names.sorted.into_iter().map(convert).collect() }
    }
}

impl From<ListEnd> for Vec<record::Address> {
    fn from(end: ListEnd) -> Self {
        end.0.into_iter().map(Into::into).collect()
    }
}

impl From<Vec<record::Address>> for ListEnd {
    fn from(ends: Vec<record::Address>) -> Self {
        Self(ends.into_iter().map(Into::into).collect())
    }
}

impl From<Selection> for record::Selection {
    fn from(selection: Selection) -> Self {
        Self {
            topic: selection.topic,
            tag: selection.tag,
            key: selection.key,
            ids: selection.ids,
            since: selection.since,
            until: selection.until,
            reason: selection.reason,
            body: selection.body,
            exact_reason: selection.exact_reason,
            entries: selection.entries.map(Into::into),
            except: selection.except.map(Into::into),
            as_of: selection.as_of.map(Into::into).unwrap_or_default(),
            sql: selection.sql.map(|filter| filter.source().expression.clone()),
        }
    }
}

impl From<record::Selection> for Selection {
    fn from(selection: record::Selection) -> Self {
        Self {
            topic: selection.topic,
            tag: selection.tag,
            key: selection.key,
            ids: selection.ids,
            since: selection.since,
            until: selection.until,
            reason: selection.reason,
            body: selection.body,
            exact_reason: selection.exact_reason,
            entries: selection.entries.map(Into::into),
            except: selection.except.map(Into::into),
            as_of: (!selection.as_of.is_empty()).then(|| selection.as_of.into()),
            sql: selection.sql.map(|expression| {
                Filter::parse(FilterSource { sql: true, expression })
                    .expect("it was parsed when its job began")
            }),
        }
    }
}

impl From<JobProgress> for record::JobProgress {
    fn from(JobProgress { next, seen, done, left }: JobProgress) -> Self {
        Self { next: Address::from_key(next).into(), seen, done, left }
    }
}

impl From<record::JobProgress> for JobProgress {
    fn from(record::JobProgress { next, seen, done, left }: record::JobProgress) -> Self {
        Self { next: Address::from(next).key(), seen, done, left }
    }
}

impl From<Job> for record::Job {
    fn from(job: Job) -> Self {
        Self {
            id: job.id.0,
            owner: job.owner,
            to_topic: job.to_topic,
            user: job.user,
            description: job.description,
            action: record::Action::from(job.action).into(),
            selection: job.selection.into(),
            rate: job.rate,
            began_at: job.began_at,
            ended_at: job.ended_at,
            cancelled: job.cancelled,
            total: job.total,
            end: job.end.into(),
            progress: job.progress.into(),
        }
    }
}

impl From<record::Job> for Job {
    fn from(job: record::Job) -> Self {
        Self {
            id: JobId(job.id),
            action: job.action().into(),
            owner: job.owner,
            to_topic: job.to_topic,
            user: job.user,
            description: job.description,
            selection: job.selection.into(),
            rate: job.rate,
            began_at: job.began_at,
            ended_at: job.ended_at,
            cancelled: job.cancelled,
            total: job.total,
            end: job.end.into(),
            progress: job.progress.into(),
        }
    }
}

impl record::Failed {
    pub(crate) fn into_attempt(self, time: Time) -> Attempt {
        Attempt { time, consumer: self.consumer, reason: self.reason, is_forgiven: self.is_forgiven }
    }
}
