//! Says what holds the space, and what would free it, in the error for a full disk.

use std::collections::BTreeSet;
use std::time::Duration;

use bytesize::ByteSize;
use reentry_store::Limit;
use reentry_store::work::{self, Quota};

use super::holders::{ROWS_OF_MESSAGE, bytes_held_by, bytes_withheld_for};
use crate::leader::parts::room::{HOLDERS_NAMED, Holders};
use crate::leader::whole::Leader;
use crate::model::names::DEAD_LETTER_PREFIX;
use crate::model::{Error, Refusal, Role, SubscriptionId, TopicId};
use crate::state::{State, Subscription, Topic};

/// The broker's own log may be on the disk that is full.
const LOG_EVERY: Duration = Duration::from_mins(1);
/// Of a topic with very many groups, the error names only those that this much work finds.
const WORK_FOR_TOPIC: u64 = 256;
const WITHOUT_NAMES: &str = "`reentry topic list` and `reentry group list` show what holds the space";

/// Something that keeps messages from being removed.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Holder {
    bytes: u64,
    what: String,
    /// The arguments of the command that frees its space.
    command: String,
}

/// A name as a shell takes it. That of an AMQP queue may have any character.
fn argument(name: &str) -> String {
    if name.chars().all(|it| it.is_ascii_alphanumeric() || "%_-./".contains(it)) {
        return name.into();
    }
    format!("'{}'", name.replace('\'', r"'\''"))
}

/// The topic itself, if that is why its messages stay.
fn topic_as_holder(state: &State, topic: &Topic, in_lite_topics: u64) -> Option<Holder> {
    let name = &topic.name;
    let bytes = bytes_held_by(state, topic);
    if let Some(group) = name.strip_prefix(DEAD_LETTER_PREFIX) {
        let what = format!("the dead letters of the group {group}");
        return Some(Holder { bytes, what, command: format!("dlq purge {} --all", argument(group)) });
    }
    if in_lite_topics > bytes / 2 {
        let what = format!("the lite topics of {name}");
        return Some(Holder {
            bytes: in_lite_topics,
            what,
            command: format!("topic delete {}", argument(name)),
        });
    }
    let withheld = bytes_withheld_for(state, topic);
    if withheld > bytes / 2 {
        let what = format!("the timed messages and open transactions of {name}");
        return Some(Holder { bytes: withheld, what, command: format!("topic delete {}", argument(name)) });
    }
    if !topic.subscriptions.is_empty() {
        return None;
    }
    let command = match topic.role {
        Role::Plain => {
            format!("topic create {} --max-size {}KiB", argument(name), (topic.bytes() >> 12).max(1))
        }
        _ => format!("topic delete {}", argument(name)),
    };
    Some(Holder { bytes, what: format!("the topic {name}, which no group reads"), command })
}

fn subscription_as_holder(state: &State, topic: &Topic, id: SubscriptionId) -> Holder {
    work::count(1 + topic.queues.len() / 4);
    let group = &state.group_of(id).name;
    let average_size = topic.bytes() / topic.messages().max(1);
    let Subscription { pending, leases, .. } = state.subscription(id);
    let retries = pending.failed * (average_size + ROWS_OF_MESSAGE);
    let owed =
        state.unread_bytes(id) + (pending.all + leases.len() as u64) * (average_size + ROWS_OF_MESSAGE);
    let bytes = owed.min(bytes_held_by(state, topic));
    let command = match state.amqp_queue(id) {
        // A reset keeps retries.
        Some(_) if retries > bytes / 2 => format!("retry cancel {} --all", argument(group)),
        Some(_) => format!("group reset {} --to newest", argument(group)),
        None => format!("group unsubscribe {} {}", argument(group), argument(&topic.name)),
    };
    Holder { bytes, what: format!("what the group {group} has yet to consume of {}", topic.name), command }
}

/// The few things that hold the most space in these topics, the largest first.
fn largest_holders(state: &State, survey: &Holders, topics: BTreeSet<TopicId>) -> Vec<Holder> {
    let mut holders = Vec::new();
    for topic in topics.into_iter().filter_map(|id| state.catalog().topic(id)).filter(|it| !it.is_deleted) {
        holders.extend(topic_as_holder(state, topic, survey.in_lite_topics(topic.id)));
        let quota = Quota::of(WORK_FOR_TOPIC);
        let subscriptions = topic.subscriptions.iter().take_while(|_| !quota.is_spent());
        holders.extend(subscriptions.map(|&id| subscription_as_holder(state, topic, id)));
    }
    holders.retain(|holder| holder.bytes > 0);
    holders.sort_unstable_by(|a, b| b.cmp(a));
    holders.truncate(HOLDERS_NAMED);
    holders
}

/// The command comes first, because AMQP cuts a long reason short.
fn advice(holders: &[Holder]) -> String {
    let describe = |holder: &Holder| format!("{} ({} uncompressed)", holder.what, ByteSize(holder.bytes));
    let [largest, others @ ..] = holders else { return WITHOUT_NAMES.into() };
    let advice = format!("`reentry {}` frees space from {}", largest.command, describe(largest));
    if others.is_empty() {
        return advice;
    }
    let others = Vec::from_iter(others.iter().map(describe)).join("; ");
    format!("{advice}. More is held by {others}. A message that several of them hold goes with the last")
}

impl Leader {
    /// From now on the error for a full disk names no topic or group, because its reader may be a
    /// user who may not see them. The broker's log still names them.
    pub fn keep_names_private(&mut self) {
        self.sweeper.space.names_are_private = true;
    }

    /// The refusal of something that would have added to `topic`.
    #[cold]
    pub(in crate::leader) fn full_disk_error(&mut self, topic: Option<TopicId>) -> Error {
        let room = self.state.store().room();
        let limit = match room.limit {
            Limit::FileSystem => "the disk is full",
            Limit::MaxBytes => "the log has reached max_disk",
            Limit::OtherNodes => "too few nodes of the cluster have room",
        };
        let is_over_its_share = room.left > 0 && topic.is_some_and(|topic| self.holds_much(topic));
        let rest = if is_over_its_share { ", except for topics that hold little" } else { "" };
        let used = ByteSize(room.used);
        let describe = |advice: &str| {
            format!(
                "{limit}{rest}. {advice}. The data takes {used} on the disk, and sends resume once there is room"
            )
        };
        let topics = self.sweeper.holders.largest().chain(topic).collect();
        let with_names = describe(&advice(&largest_holders(&self.state, &self.sweeper.holders, topics)));

        let space = &mut self.sweeper.space;
        let now = space.measured_at;
        if !space
            .full_disk_logged_at
            .is_some_and(|logged_at| (logged_at..logged_at + LOG_EVERY).contains(&now))
        {
            space.full_disk_logged_at = Some(now);
            tracing::warn!("refusing sends, as {with_names}");
        }
        Refusal::DiskFull.because(if space.names_are_private { describe(WITHOUT_NAMES) } else { with_names })
    }
}
