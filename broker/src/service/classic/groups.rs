//! Heartbeats, the members among which a group's queues are divided, and their locks.

use std::collections::{BTreeMap, BTreeSet};

use reentry_engine::limits::{check_group_name, is_system_group};
use reentry_engine::{Error, Leader, QueueName, Refusal, Result, Role, Time};

use super::caller::ClassicCaller;
use crate::service::access::Need;
use crate::service::clients::classic::{Client, Consumer};
use crate::service::join::SILENCE_LIMIT;

/// All that a client says of itself.
pub(crate) struct Heartbeat {
    pub client_id: String,
    pub language: &'static str,
    pub version: i32,
    pub producer_groups: BTreeSet<String>,
    /// Each with its group.
    pub consumers: Vec<(String, Consumer)>,
}

/// The consumers among which a group's queues are divided.
#[derive(Default)]
pub(crate) struct Members {
    pub ids: BTreeSet<String>,
    /// Why the caller's own consumer is not among them, for the log of refusals.
    pub exclusion: Option<Error>,
}

/// How a client wants the queues of a topic to be dealt.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sharing {
    /// Each member gets all of them.
    Broadcast,
    InBlocks,
    InTurns,
}

pub(crate) enum Assignment {
    /// It is to pull these queues.
    Pull(Vec<u32>),
    /// It is to pop from all queues at once.
    Pop,
}

/// Clients allow longer names than a group can have here.
fn check_shared_group(name: &str) -> Result<()> {
    if is_system_group(name) { Ok(()) } else { check_group_name(name) }
}

/// Clients divide every topic by one list of members, so one that may not read a topic would leave its
/// share unread. It is left out, unless no member may read all that the group does.
fn ids_of_able_members(engine: &Leader, members: &[(&Client, &Consumer)]) -> BTreeSet<String> {
    let may_read = |client: &Client, topic: &str| client.principal.allows(engine, Need::Consume(topic));
    let mut topics = BTreeSet::new();
    for (client, consumer) in members {
        topics.extend(consumer.subscriptions.keys().filter(|topic| may_read(client, topic)));
    }
    let clients = members.iter().map(|&(client, _)| client);
    let mut able = Vec::from_iter(clients.clone());
    able.retain(|client| topics.iter().all(|topic| may_read(client, topic)));
    if able.is_empty() {
        able.extend(clients);
    }
    able.into_iter().map(|client| client.id.clone()).collect()
}

/// The queues of the `nth` of `members`, as the client's own strategies would deal them.
fn share(queues: u32, members: u32, nth: u32, in_turns: bool) -> Vec<u32> {
    if in_turns {
        return (nth..queues).step_by(members as usize).collect();
    }
    let first_of = |nth: u32| nth * (queues / members) + nth.min(queues % members);
    (first_of(nth)..first_of(nth + 1)).collect()
}

impl ClassicCaller {
    /// A heartbeat tells all of its client, so a group that it leaves out has been left. If the name
    /// of one group is refused, the client's others go on.
    pub fn heartbeat(&self, heartbeat: Heartbeat) -> Result<()> {
        let Heartbeat { client_id, language, version, producer_groups, consumers } = heartbeat;
        let principal = &self.caller.principal;
        let needs = Vec::from_iter(consumers.iter().map(|(group, _)| Need::Group(group)));
        let checked_topics = self.caller.run(&needs, |engine, now| {
            engine.expect_client_by(&principal.member_name(&client_id), now + SILENCE_LIMIT);
            let mut topics = BTreeSet::new();
            for group in &producer_groups {
                topics.extend(self.checked_topics(engine, group)?);
            }
            Ok(topics)
        })?;
        *self.connection.producer.lock() = Some(principal.clone());
        self.connection.checker.change_topics(|topics| *topics = checked_topics);

        let mut outcome = Ok(());
        let mut accepted = BTreeMap::new();
        for (group, consumer) in consumers {
            match check_shared_group(&group) {
                Err(refusal) if consumer.shares_queues() => outcome = Err(refusal),
                _ => _ = accepted.insert(group, consumer),
            }
        }
        let client = Client {
            connection: self.connection.clone(),
            id: client_id,
            principal: principal.clone(),
            language,
            version,
            producer_groups,
            consumers: accepted,
        };
        let service = self.caller.service();
        let left =
            service.change_classic_clients(|clients| clients.replace(self.connection.id, Some(client)));
        service.leave_groups(left)?;
        outcome
    }

    /// Takes the client out of a producer group, a consumer group, or one of each.
    pub fn unregister(
        &self,
        client_id: &str,
        producer_group: Option<&str>,
        consumer_group: Option<&str>,
    ) -> Result<()> {
        self.caller.require(consumer_group.map(Need::Group).as_slice())?;
        self.caller.service().change_classic_clients(|clients| {
            clients.unregister(self.connection.id, producer_group, consumer_group);
        });
        if let Some(group) = producer_group {
            let checked_topics = self.caller.run(&[], |engine, _| self.checked_topics(engine, group))?;
            self.connection.checker.change_topics(|topics| topics.retain(|it| !checked_topics.contains(it)));
        }
        match consumer_group {
            Some(group) => self.caller.leave(group, client_id),
            None => Ok(()),
        }
    }

    fn find_members(&self, engine: &Leader, group: &str) -> Members {
        let ids = ids_of_able_members(engine, &Vec::from_iter(self.clients().consumers(group)));
        let is_left_out = self.with_consumer(group, |client, _| !ids.contains(&client.id)) == Some(true);
        let exclusion = is_left_out.then(|| {
            let user = self.user();
            Refusal::Forbidden.because(format!(
                "the user {user} may not read all topics of the group {group}, so gets no queue"
            ))
        });
        Members { ids, exclusion }
    }

    pub fn members(&self, group: &str) -> Result<Members> {
        let members =
            self.caller.run(&[Need::Group(group)], |engine, _| Ok(self.find_members(engine, group)))?;
        if members.ids.is_empty() {
            check_shared_group(group)?;
        }
        Ok(members)
    }

    /// Gives a client's share of a topic, and the members that it was worked out from.
    pub fn assign(
        &self,
        group: &str,
        topic: &str,
        client_id: &str,
        sharing: Sharing,
    ) -> Result<(Assignment, Members)> {
        self.caller.run(&[Need::Group(group)], |engine, _| {
            let queues = self.visible_shape(engine, topic)?.queues;
            let whatever_the_members = match engine.group_rules(group).pop {
                _ if sharing == Sharing::Broadcast => Some(Assignment::Pull((0..queues).collect())),
                // Retries come with the pops, under their own topic.
                true if Role::of(topic) == Role::Retries => Some(Assignment::Pull(Vec::new())),
                true => Some(Assignment::Pop),
                false => None,
            };
            if let Some(assignment) = whatever_the_members {
                return Ok((assignment, Members::default()));
            }
            let members = self.find_members(engine, group);
            let count = members.ids.len() as u32;
            let own_queues = match members.ids.iter().position(|id| id == client_id) {
                Some(nth) => share(queues, count, nth as u32, sharing == Sharing::InTurns),
                None => Vec::new(),
            };
            Ok((Assignment::Pull(own_queues), members))
        })
    }

    /// Locks or renews those of `queues` that the client may read and no other holds, and gives them. The
    /// client may be told only after the commit.
    pub fn lock_queues(
        &self,
        group: &str,
        client_id: &str,
        queues: Vec<QueueName>,
    ) -> Result<Vec<QueueName>> {
        let principal = &self.caller.principal;
        let holder = principal.member_name(client_id);
        let mut granted = Vec::new();
        self.in_parts(group, queues, |engine, mut part, now| {
            // A lock keeps the group's other consumers from the queue.
            part.retain(|queue| principal.allows(engine, Need::Consume(&queue.topic)));
            granted.extend(engine.lock_queues(group, &holder, part, now)?);
            Ok(())
        })?;
        Ok(granted)
    }

    pub fn unlock_queues(&self, group: &str, client_id: &str, queues: Vec<QueueName>) -> Result<()> {
        let holder = self.caller.principal.member_name(client_id);
        self.in_parts(group, queues, |engine, part, now| engine.unlock_queues(group, &holder, &part, now))
    }

    /// A request may name any number of queues, so each part gets a hold of the lock of its own.
    fn in_parts(
        &self,
        group: &str,
        queues: Vec<QueueName>,
        mut act: impl FnMut(&mut Leader, Vec<QueueName>, Time) -> Result<()>,
    ) -> Result<()> {
        let mut left = queues.into_iter();
        loop {
            self.caller.run(&[Need::Group(group)], |engine, now| {
                let part = left.by_ref().take(engine.locks_per_call()).collect();
                act(engine, part, now)
            })?;
            if left.len() == 0 {
                return Ok(());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn queues_are_dealt_in_blocks_or_in_turns() {
        let deal = |queues, in_turns| [0, 1, 2].map(|nth| super::share(queues, 3, nth, in_turns));
        assert_eq!(deal(8, false), [vec![0, 1, 2], vec![3, 4, 5], vec![6, 7]]);
        assert_eq!(deal(8, true), [vec![0, 3, 6], vec![1, 4, 7], vec![2, 5]]);
        assert_eq!(deal(1, false), [vec![0], vec![], vec![]]);
    }
}
