//! Which needs a user's patterns meet.

use std::collections::BTreeSet;

use reentry_engine::{
    DEAD_LETTER_PREFIX, Handle, Leader, RETRY_PREFIX, Role, namespace_of_reasons, parent_of_lite_topic,
};

use crate::settings::User;

/// What an operation takes.
#[derive(Clone, Copy, Debug)]
pub(in crate::service) enum Need<'a> {
    Publish(&'a str),
    Consume(&'a str),
    /// Either of the two.
    Use(&'a str),
    Group(&'a str),
    /// The right to consume the topic that a receipt handle is for.
    Handle(Handle),
    /// The right to consume all topics that a group reads, whose messages its failures show.
    FailuresOf(&'a str),
    Admin(&'a str),
    AdminOfAll,
    /// Any right to a topic at all.
    Anything,
}

/// Topics in which RocketMQ's clients leave the replies and traces of all other topics.
const SHARED_TOPICS: [&str; 2] = ["DefaultCluster_REPLY_TOPIC", "RMQ_SYS_TRACE_TOPIC"];

fn matches(pattern: &str, name: &str) -> bool {
    let mut parts = pattern.split('*');
    let Some(rest) = parts.next().and_then(|first| name.strip_prefix(first)) else { return false };
    let Some(last) = parts.next_back() else { return rest.is_empty() };
    parts.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)).is_some_and(|rest| rest.ends_with(last))
}

fn any_matches(patterns: &[String], name: &str) -> bool {
    patterns.iter().any(|pattern| matches(pattern, name))
}

/// The group whose retries or dead letters the topic `name` holds.
fn group_of(name: &str) -> Option<&str> {
    name.strip_prefix(RETRY_PREFIX).or(name.strip_prefix(DEAD_LETTER_PREFIX))
}

/// Whether one of `patterns` is meant for the topic `name`. The broker's own topics hold messages
/// of other topics, so a pattern such as `*-prod` or `*_TOPIC` must not reach them by chance.
fn covers(patterns: &[String], name: &str) -> bool {
    let name = parent_of_lite_topic(name).unwrap_or(name);
    let to_be_spelt_out = match group_of(name) {
        Some(group) => &name[..name.len() - group.len()],
        None if Role::of(name) != Role::Plain || SHARED_TOPICS.contains(&name) => name,
        None => "",
    };
    patterns
        .iter()
        .any(|pattern| pattern == "*" || pattern.starts_with(to_be_spelt_out) && matches(pattern, name))
}

impl User {
    pub(super) fn meets(&self, engine: &Leader, need: Need) -> bool {
        match need {
            // Each reason is checked against the group that it names.
            Need::Publish(name) if namespace_of_reasons(name).is_some() => {
                !self.groups.is_empty() || !self.admin.is_empty()
            }
            // A classic consumer sends to its group's own topics when a message fails.
            Need::Publish(name) => {
                covers(&self.publish, name)
                    || covers(&self.admin, name)
                    || group_of(name).is_some_and(|group| self.has_group(group))
            }
            Need::Consume(name) => {
                self.is_given(name) || group_of(name).is_some_and(|group| self.sees_failures(engine, group))
            }
            Need::Use(name) => {
                self.meets(engine, Need::Publish(name)) || self.meets(engine, Need::Consume(name))
            }
            Need::Group(name) => self.has_group(name),
            Need::Handle(handle) => match engine.topic_of_handle(handle) {
                Some(topic) => self.meets(engine, Need::Consume(&topic)),
                // The engine refuses it with the better error.
                None => true,
            },
            Need::FailuresOf(group) => self.sees_failures(engine, group),
            Need::Admin(name) => {
                covers(&self.admin, name)
                    || group_of(name).is_some_and(|group| any_matches(&self.admin, group))
            }
            Need::Anything => {
                [&self.publish, &self.consume, &self.admin].iter().any(|patterns| !patterns.is_empty())
            }
            Need::AdminOfAll => self.administers_all(),
        }
    }

    pub(super) fn administers_all(&self) -> bool {
        self.admin.iter().any(|pattern| pattern == "*")
    }

    fn has_group(&self, name: &str) -> bool {
        any_matches(&self.groups, name) || any_matches(&self.admin, name)
    }

    /// Whether a pattern lets it read `topic`.
    fn is_given(&self, topic: &str) -> bool {
        covers(&self.consume, topic) || covers(&self.admin, topic)
    }

    /// A group's failed messages are from the topics that it reads. One of those may be another
    /// group's dead letters, and so on, even in a circle.
    fn sees_failures(&self, engine: &Leader, group: &str) -> bool {
        let mut to_check = vec![group.to_owned()];
        let mut checked = BTreeSet::new();
        while let Some(group) = to_check.pop() {
            if !self.has_group(&group) {
                return false;
            }
            let topics = engine.topics_of_failures(&group);
            checked.insert(group);
            for topic in topics.iter().filter(|topic| !self.is_given(topic)) {
                match group_of(topic) {
                    Some(other) if checked.contains(other) => {}
                    Some(other) => to_check.push(other.to_owned()),
                    None => return false,
                }
            }
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_run_and_nothing_else_is_special() {
        let cases = [
            ("*", "", true),
            ("a*", "ab", true),
            ("a*", "ba", false),
            ("a", "ab", false),
            ("*b", "ab", true),
        ];
        let more =
            [("a*a", "a", false), ("a*b*c", "a-b-b-c", true), ("a*b*c", "a-c", false), ("a.c", "abc", false)];
        for (pattern, name, expected) in cases.into_iter().chain(more) {
            assert_eq!(matches(pattern, name), expected, "{pattern} {name}");
        }
    }

    #[test]
    fn a_pattern_reaches_the_brokers_own_topics_only_if_it_names_them() {
        for (pattern, topic, expected) in [
            ("*_TOPIC", "ORDER_TOPIC", true),
            ("*_TOPIC", "RMQ_SYS_TRANS_HALF_TOPIC", false),
            ("*_TOPIC", "TRANS_CHECK_MAX_TIME_TOPIC", false),
            ("*_TOPIC", "DefaultCluster_REPLY_TOPIC", false),
            ("S*", "SCHEDULE_TOPIC_XXXX", false),
            ("SCHEDULE_TOPIC_XXXX", "SCHEDULE_TOPIC_XXXX", true),
            ("*", "RMQ_SYS_TRANS_HALF_TOPIC", true),
            ("*-prod", "%DLQ%x-prod", false),
            ("*-prod", "%RETRY%x-prod", false),
            ("%DLQ%*-prod", "%DLQ%x-prod", true),
            ("*-prod", "%LMQ%$secret$x-prod", false),
            ("*-prod", "%LMQ%$x-prod$chat", true),
        ] {
            assert_eq!(covers(&[pattern.into()], topic), expected, "{pattern} {topic}");
        }
    }
}
