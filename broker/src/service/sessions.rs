//! The life of a RocketMQ 5 client: what it announces, its heartbeats and its end.

use reentry_engine::limits::{check_group_name, check_topic_name};
use reentry_engine::{
    Check, Filter, FilterSource, GroupChange, GroupRules, Mode, Result, Start, unless_fatal,
};

use super::access::Need;
use super::caller::Caller;
use super::clients::checker::Checker;
use super::handle::Service;
use super::join::{Membership, SILENCE_LIMIT};

/// A client for as long as one of its streams is open. Its end is the first sign that the client is gone.
pub(crate) struct ClientSession {
    caller: Caller,
    member_name: String,
    checker: Checker,
}

/// A consumer that gets messages over one connection. A batch or an ack may be lost when that ends, so
/// dropping this gives each of its leases a deadline. A session cannot do that, as a client may have none open.
pub(crate) struct Recipient {
    caller: Caller,
    member_name: String,
}

impl Service {
    /// For a client whose connection has ended through the fault of a node.
    pub(super) fn excuse_timed_leases(&self, member_name: &str) {
        if !self.is_stopping() {
            _ = self.node().run(|engine, now| {
                let members = engine.members_named(member_name);
                members.into_iter().try_for_each(|member| engine.excuse_timed_leases(member, now))
            });
        }
    }
}

impl Recipient {
    pub fn service(&self) -> &Service {
        self.caller.service()
    }

    /// Says that its connection has ended through the fault of a node.
    pub fn note_cut_off(&self) {
        self.caller.service().excuse_timed_leases(&self.member_name);
    }
}

impl Drop for Recipient {
    fn drop(&mut self) {
        if !self.caller.service().is_stopping() {
            _ = self.caller.node().run(|engine, now| {
                let members = engine.members_named(&self.member_name);
                members.into_iter().try_for_each(|member| engine.doubt_leases(member, now))
            });
        }
    }
}

/// How a consumer says that it will get its messages.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Consuming {
    ByLease,
    ByOffset,
    LiteTopics,
}

impl Caller {
    pub fn open_session(&self, client_id: &str) -> ClientSession {
        let member_name = self.principal.member_name(client_id);
        let checker = self.service().0.streams.open(&member_name);
        ClientSession { caller: self.clone(), member_name, checker }
    }

    pub fn recipient(&self, client_id: &str) -> Recipient {
        Recipient { caller: self.clone(), member_name: self.principal.member_name(client_id) }
    }

    /// Keeps a client in all of its groups.
    pub fn heartbeat(&self, client_id: &str) -> Result<()> {
        let member_name = self.principal.member_name(client_id);
        self.node().run(|engine, now| {
            engine.expect_client_by(&member_name, now + SILENCE_LIMIT);
            Ok(())
        })
    }

    pub fn leave_all_groups(&self, client_id: &str) -> Result<()> {
        let member_name = self.principal.member_name(client_id);
        self.node().run(|engine, now| engine.leave_all_groups(&member_name, now))
    }
}

impl ClientSession {
    /// From now on the client is asked about the open transactions of those of `topics` that exist.
    pub fn announce_producer(&self, topics: &[&str]) -> Result<()> {
        let needs = Vec::from_iter(topics.iter().copied().map(Need::Publish));
        let existing = self.caller.run(&needs, |engine, _| {
            topics.iter().copied().try_for_each(check_topic_name)?;
            Ok(Vec::from_iter(topics.iter().flat_map(|topic| engine.find_topic(topic))))
        })?;
        self.checker.change_topics(|topics| topics.extend(existing));
        Ok(())
    }

    /// Subscribes before the first poll, so that a new group misses nothing that is sent in between.
    /// Gives the rules that the client is to follow.
    pub fn announce_consumer(
        &self,
        group: &str,
        consuming: Consuming,
        topics: Vec<(&str, FilterSource)>,
    ) -> Result<GroupRules> {
        let mut needs = Vec::from_iter(topics.iter().map(|&(topic, _)| Need::Consume(topic)));
        needs.push(Need::Group(group));
        self.caller.require(&needs)?;
        check_group_name(group)?;
        let mut wanted = Vec::new();
        for (topic, filter) in topics {
            check_topic_name(topic)?;
            wanted.push((topic, Filter::parse(filter)?));
        }
        self.caller.run(&needs, |engine, now| {
            let lite = Some(consuming == Consuming::LiteTopics);
            engine.set_group(group, GroupChange { lite, ..GroupChange::default() }, now)?;
            // What is refused here is refused again at the poll, where the client shows the error.
            let membership = Membership::by_calls(group, &self.member_name, Mode::Lease);
            if consuming == Consuming::ByLease
                && let Ok(member) = unless_fatal(membership.join(engine, now))?
            {
                for (topic, filter) in wanted {
                    if let Ok(topic) = unless_fatal(engine.use_topic(topic, now))? {
                        _ = unless_fatal(member.subscribe(engine, topic, filter, Start::Stock, now))?;
                    }
                }
            }
            Ok(engine.group_rules(group))
        })
    }

    /// Waits for transactions that the client is to be asked about.
    pub async fn next_checks(&self) -> Result<Vec<Check>> {
        self.caller.next_checks(&self.checker).await
    }

    pub fn close(self) {
        let service = self.caller.service();
        if service.0.streams.close(&self.member_name) && !service.is_stopping() {
            _ = service.node().run(|engine, now| {
                for member in engine.members_named(&self.member_name) {
                    engine.disconnected(member, now)?;
                }
                Ok(())
            });
        }
    }
}
