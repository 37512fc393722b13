//! Joining a group and subscribing, for every protocol but AMQP, whose queues are bound beforehand.

use std::time::Duration;

use reentry_engine::{Filter, Leader, MemberId, Mode, Result, Start, SubscriptionId, Time, TopicId};

use super::access::Need;
use super::caller::Caller;

/// How long a consumer that is known by its calls may be silent before it counts as gone.
pub(super) const SILENCE_LIMIT: Duration = Duration::from_secs(120);

/// A caller who may read one topic in one group. The right to a group's dead letters can end, so
/// each of its operations checks it again.
pub(crate) struct Consumer<'a> {
    pub(super) caller: &'a Caller,
    pub(super) group: &'a str,
    pub(super) topic: &'a str,
}

impl Caller {
    pub fn consumer<'a>(&'a self, group: &'a str, topic: &'a str) -> Result<Consumer<'a>> {
        let consumer = Consumer { caller: self, group, topic };
        self.require(&consumer.needs())?;
        Ok(consumer)
    }
}

impl Consumer<'_> {
    pub(super) fn needs(&self) -> [Need<'_>; 2] {
        [Need::Group(self.group), Need::Consume(self.topic)]
    }
}

/// How the broker knows that a member is still there.
#[derive(Clone, Copy)]
pub(super) enum Presence {
    /// It has a stream open. Each stream is a member of its own, until it leaves.
    Stream,
    /// It keeps calling under one name. Each call joins anew, and silence ends the membership.
    Calls,
}

/// Who joins which group, and how.
pub(super) struct Membership<'a> {
    pub group: &'a str,
    pub member_name: &'a str,
    pub mode: Mode,
    pub presence: Presence,
}

/// A topic as one group reads it.
pub(super) type Source = (SubscriptionId, TopicId);

impl<'a> Membership<'a> {
    pub fn by_calls(group: &'a str, member_name: &'a str, mode: Mode) -> Self {
        Self { group, member_name, mode, presence: Presence::Calls }
    }

    pub fn join(&self, engine: &mut Leader, now: Time) -> Result<Member> {
        let silence_limit = match self.presence {
            Presence::Stream => None,
            Presence::Calls => Some(SILENCE_LIMIT),
        };
        engine.join(self.group, self.member_name, self.mode, silence_limit, now).map(Member)
    }
}

/// A consumer that has joined its group.
#[derive(Clone, Copy)]
pub(super) struct Member(pub MemberId);

impl Member {
    /// `start` counts only if the group is new to the topic.
    pub fn subscribe(
        self,
        engine: &mut Leader,
        topic: TopicId,
        filter: Filter,
        start: Start,
        now: Time,
    ) -> Result<Source> {
        Ok((engine.subscribe(self.0, topic, filter, start, now)?, topic))
    }
}
