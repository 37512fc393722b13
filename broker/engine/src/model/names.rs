//! The names of the broker's own topics, and what the name of a topic says about it.

/// The topic in which retries and timed messages show while they wait. It has a queue for each level.
pub const SCHEDULE_TOPIC: &str = "SCHEDULE_TOPIC_XXXX";
/// Where the message of a transaction waits for its commit.
pub const HALF_TOPIC: &str = "RMQ_SYS_TRANS_HALF_TOPIC";
/// Where the message of a transaction goes when no producer will say how it ended.
pub const UNDECIDED_TOPIC: &str = "TRANS_CHECK_MAX_TIME_TOPIC";
/// With a group's name after it, the topic of that group's dead letters.
pub const DEAD_LETTER_PREFIX: &str = "%DLQ%";
/// With a group's name after it, the topic from which that group pulls its retries in offset mode.
pub const RETRY_PREFIX: &str = "%RETRY%";
/// What is sent here is not stored, but becomes the reason of a failure.
pub const REASONS_TOPIC: &str = "REENTRY_REASONS";
/// Its entries point at failures and similar records, which keeps those as long as their messages.
pub(crate) const HISTORY_TOPIC: &str = "%HISTORY%$";
/// `parent$name` follows. No user's topic has a dollar sign.
pub(crate) const LITE_PREFIX: &str = "%LMQ%$";
/// The name of a producer group follows. Such a topic holds nothing, and is only waited on.
pub(crate) const CHECKER_PREFIX: &str = "%CHECK%$";

/// All of the prefixes above begin with this.
pub(crate) const COMMON_PREFIX: &str = "%";

/// What a topic is for, which its name tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A user's topic.
    Plain,
    /// The dead letters of a group.
    DeadLetters,
    /// The due retries of a group in offset mode.
    Retries,
    /// [`SCHEDULE_TOPIC`] or [`HALF_TOPIC`].
    Waiting,
    /// [`UNDECIDED_TOPIC`].
    Undecided,
    /// One lite topic, which is a single ordered queue over some of its parent's messages.
    Lite,
    /// A topic that the engine uses for its own purposes, and that has no messages.
    Internal,
}

impl Role {
    /// The role of the topic called `name`.
    pub fn of(name: &str) -> Self {
        match name {
            SCHEDULE_TOPIC | HALF_TOPIC => Self::Waiting,
            UNDECIDED_TOPIC => Self::Undecided,
            _ if name.starts_with(DEAD_LETTER_PREFIX) => Self::DeadLetters,
            _ if name.starts_with(RETRY_PREFIX) => Self::Retries,
            _ if name.starts_with(LITE_PREFIX) => Self::Lite,
            _ if name.starts_with(CHECKER_PREFIX) || name == HISTORY_TOPIC => Self::Internal,
            _ => Self::Plain,
        }
    }

    /// Whether its messages stay, however old they are, until a group has consumed them.
    pub(crate) fn awaits_handling(self) -> bool {
        matches!(self, Self::DeadLetters | Self::Undecided)
    }
}

pub(crate) fn dead_letter_topic(group: &str) -> String {
    format!("{DEAD_LETTER_PREFIX}{group}")
}

pub(crate) fn retry_topic(group: &str) -> String {
    format!("{RETRY_PREFIX}{group}")
}

pub(crate) fn lite_topic(parent: &str, name: &str) -> String {
    format!("{LITE_PREFIX}{parent}${name}")
}

/// The quotes in the group's name are escaped, so no group can pass for one of a user.
pub(crate) fn checker_topic(user: &str, producer_group: &str) -> String {
    let group = producer_group.escape_debug();
    match user {
        "" => format!("{CHECKER_PREFIX}{group}"),
        _ => format!("{CHECKER_PREFIX}{user:?}{group}"),
    }
}

pub(crate) fn is_checker(name: &str) -> bool {
    name.starts_with(CHECKER_PREFIX)
}

/// The topic that `name` is a lite topic of, if it is one.
pub fn parent_of_lite_topic(name: &str) -> Option<&str> {
    let (parent, _) = name.strip_prefix(LITE_PREFIX)?.rsplit_once('$')?;
    Some(parent)
}

/// If `name` is [`REASONS_TOPIC`], this gives what a classic client's namespace has put before it.
pub fn namespace_of_reasons(name: &str) -> Option<&str> {
    let prefix = name.strip_suffix(REASONS_TOPIC)?;
    (prefix.is_empty() || prefix.ends_with('%') && !prefix.starts_with(COMMON_PREFIX)).then_some(prefix)
}
