//! Says what holds the space, in the error that a send gets when there is none.

use std::time::Duration;

use bytesize::ByteSize;

use crate::leader::whole::Leader;
use crate::model::Role;
use crate::model::names::DEAD_LETTER_PREFIX;
use crate::state::{State, Topic};

const HOLDERS_NAMED: usize = 3;
/// The broker's own log may be on the disk that is full.
const LOG_EVERY: Duration = Duration::from_mins(1);

/// What to call the messages of a topic, if the topic itself is why they stay.
fn describe_topic(topic: &Topic) -> Option<String> {
    let name = &topic.name;
    if let Some(group) = name.strip_prefix(DEAD_LETTER_PREFIX) {
        return Some(format!("the dead letters of the group {group}"));
    }
    match topic.role {
        Role::Waiting | Role::Undecided => Some(format!("what waits in {name}")),
        Role::Internal => Some("the record of failed attempts".into()),
        Role::Plain if topic.subscriptions.is_empty() => {
            Some(format!("the topic {name}, which no group reads"))
        }
        _ => None,
    }
}

/// The few things that hold the most space, in words.
fn largest_holders(state: &State) -> Vec<String> {
    let mut holders = vec![(state.index().bytes(), String::from("the index"))];
    for topic in state.catalog().topics().filter(|topic| !topic.is_deleted && topic.bytes() > 0) {
        holders.extend(describe_topic(topic).map(|what| (topic.bytes(), what)));
        if topic.role == Role::Retries {
            continue;
        }
        for &id in &topic.subscriptions {
            let what =
                format!("what the group {} has yet to consume of {}", state.group_of(id).name, topic.name);
            holders.push((state.unread_bytes(id), what));
        }
    }
    holders.sort_unstable_by(|a, b| b.cmp(a));
    let largest = holders.into_iter().take(HOLDERS_NAMED).filter(|(bytes, _)| *bytes > 0);
    largest.map(|(bytes, what)| format!("{what} ({})", ByteSize(bytes))).collect()
}

impl Leader {
    /// From now on the error for a full disk names no topic or group, because its reader may be a
    /// user who may not see them. The broker's log still names them.
    pub fn keep_names_private(&mut self) {
        self.sweeper.space.names_are_private = true;
    }

    /// It is worked out once a second at most, however many sends are refused.
    pub(super) fn full_disk_error(&mut self) -> String {
        let space = &mut self.sweeper.space;
        if let Some(known) = &space.full_disk_error {
            return known.clone();
        }
        let room = self.state.store().room();
        let limit = if room.is_capped { "the log has reached max_disk" } else { "the disk is full" };
        let describe = |holders: &str| {
            format!(
                "{limit}: the broker has {}{holders}. Sends resume once there is room",
                ByteSize(room.used)
            )
        };
        let with_names = match &largest_holders(&self.state)[..] {
            [] => describe(""),
            holders => describe(&format!(", most of it for {}", holders.join("; "))),
        };
        let now = space.measured_at;
        if !space
            .full_disk_logged_at
            .is_some_and(|logged_at| (logged_at..logged_at + LOG_EVERY).contains(&now))
        {
            space.full_disk_logged_at = Some(now);
            tracing::warn!("refusing sends, as {with_names}");
        }
        let error = if space.names_are_private {
            describe(". `reentry topic list` and `reentry group list` show what holds the space")
        } else {
            with_names
        };
        space.full_disk_error.insert(error).clone()
    }
}
