//! Declaring, counting, purging and deleting queues.

use amq_protocol::types::FieldTable;
use reentry_store::work::{self, Quota};

use crate::leader::ops::subscribe::Start;
use crate::leader::parts::wakeups::Alarm;
use crate::leader::whole::Leader;
use crate::model::amqp::arguments::{Arguments, require_equivalent};
use crate::model::amqp::host::{Host, require_declarable};
use crate::model::limits::is_reserved_topic;
use crate::model::record::{Event, GroupSet, QueueRules, QueueSet};
use crate::model::{Entity, Filter, Mode, Refusal, Result, Role, SubscriptionId, Time, TopicId, require};
use crate::state::QueueSettings;

/// A report lists no more of a queue's bindings than this, so that making it is a short step.
const MOST_REPORTED_BINDINGS: usize = 1000;

/// What `queue.declare` says.
pub struct QueueDeclaration<'a> {
    /// Its name. If that is empty, the broker makes one.
    pub name: &'a str,
    /// Whether it outlasts a restart.
    pub durable: bool,
    /// Whether it belongs to this connection, and goes with it.
    pub exclusive: bool,
    /// Whether it goes with its last consumer.
    pub auto_delete: bool,
    /// Its arguments.
    pub arguments: &'a FieldTable,
}

/// What `queue.declare-ok` says.
#[derive(Clone, Debug, PartialEq)]
pub struct QueueCounts {
    /// Its name.
    pub name: String,
    /// How many messages are ready.
    pub messages: u64,
    /// How many consumers it has.
    pub consumers: usize,
}

/// A queue as an operator sees it, beside the group that it is.
#[derive(Clone, Debug, PartialEq)]
pub struct QueueReport {
    /// Its virtual host.
    pub virtual_host: String,
    /// Its name there.
    pub name: String,
    /// Whether it outlasts a restart.
    pub durable: bool,
    /// Whether a nack backs off by the group's delays.
    pub retries: bool,
    /// Where its dead letters go.
    pub dead_letter_exchange: Option<String>,
    /// Each exchange that feeds it, with the key. There are 1,000 at most.
    pub bindings: Vec<(String, String)>,
}

impl Leader {
    /// A passive declaration.
    pub fn count_queue(&mut self, host: &Host, name: &str, now: Time) -> Result<QueueCounts> {
        let id = self.state.queue_named(host, name)?.id();
        self.enforce_limits(id, now)?;
        self.dispatches.queue_mut(id).consumers.last_used = Some(self.state.run_time(now));
        Ok(QueueCounts {
            name: name.into(),
            messages: self.state.count_ready(id),
            consumers: self.count_consumers(id),
        })
    }

    /// Makes a queue, or checks that the one of that name is the same.
    pub fn declare_queue(
        &mut self,
        host: &Host,
        wanted: &QueueDeclaration,
        now: Time,
    ) -> Result<QueueCounts> {
        let name = match wanted.name {
            "" => host.make_name(self.random.u64(..), self.unique_number()),
            given => given.into(),
        };
        let rules = Arguments::new(wanted.arguments, host.describe("queue", &name)).queue_rules()?;
        if self.state.queue_by_full_name(&host.full_name(&name)).is_some() {
            self.declare_again(host, &name, wanted, rules, now)?;
        } else {
            self.make_queue(host, &name, wanted, rules, now)?;
        }
        self.count_queue(host, &name, now)
    }

    fn declare_again(
        &mut self,
        host: &Host,
        name: &str,
        wanted: &QueueDeclaration,
        rules: QueueRules,
        now: Time,
    ) -> Result<()> {
        let old = &self.state.queue_named(host, name)?.set;
        let subject = host.describe("queue", name);
        require!(
            old.owner.is_some() == wanted.exclusive,
            Locked,
            "cannot obtain exclusive access to locked {subject}"
        );
        let mut differences = vec![
            ("durable", old.durable != wanted.durable && !wanted.exclusive),
            ("auto_delete", old.auto_delete != wanted.auto_delete),
        ];
        differences.extend(old.rules.difference(&rules).map(|argument| (argument, true)));
        require_equivalent(&subject, differences)?;
        if rules != *old.rules {
            self.record(now, Event::QueueSet(QueueSet { rules, ..old.record() }))?;
        }
        Ok(())
    }

    fn make_queue(
        &mut self,
        host: &Host,
        name: &str,
        wanted: &QueueDeclaration,
        rules: QueueRules,
        now: Time,
    ) -> Result<()> {
        let &QueueDeclaration { durable, exclusive, auto_delete, .. } = wanted;
        require_declarable("queue", wanted.name)?;
        let is_lasting = durable && !exclusive && !auto_delete;
        require!(
            is_lasting || !rules.quorum,
            Unmet,
            "invalid property for {}: a quorum queue is durable, and no more",
            host.describe("queue", name)
        );
        let id = self.subscribe_queue(&host.full_name(name), rules.topic.as_deref(), now)?;
        let set = QueueSet {
            subscription: id.0,
            virtual_host: host.name().into(),
            name: name.into(),
            durable,
            auto_delete,
            owner: exclusive.then_some(host.connection()),
            rules,
        };
        self.record(now, Event::QueueSet(set))?;
        if exclusive {
            self.exclusive_queues.insert((host.connection(), id));
        }
        Ok(())
    }

    /// Finds or makes the group and the topic of a queue, and the subscription of the one to the other.
    /// The queue has a topic of its own, unless it `reads` another.
    fn subscribe_queue(&mut self, name: &str, reads: Option<&str>, now: Time) -> Result<SubscriptionId> {
        require!(
            Role::of(name) == Role::Plain && !is_reserved_topic(name),
            Reserved,
            "the name '{name}' is the broker's own"
        );
        let mode = self.state.catalog().group_named(name).map(|group| group.mode);
        require!(
            mode != Some(Mode::Offset),
            Locked,
            "'{name}' is the name of a group whose consumers pull by offset"
        );
        let is_new_group = mode.is_none();
        if is_new_group {
            self.check_room_for_group()?;
        }
        let topic = match reads {
            Some(topic) => self.use_topic(topic, now)?,
            None => {
                if self.state.catalog().topic_id(name).is_none() {
                    self.check_room_for_topic()?;
                }
                self.use_own_topic(name, now)?
            }
        };
        if is_new_group {
            self.record(now, Event::GroupSet(self.default_group(name)))?;
        }
        let group = self.state.find_group(name)?.id;
        // A queue that is declared again has none of its old messages, even if others kept the topic.
        let start =
            if reads.is_none() && self.state.topic(topic).was_read { Start::Newest } else { Start::Oldest };
        let id = self.use_subscription(group, topic, &Filter::all(), start, now)?;
        let is_unfiltered = self.dispatches[id].filters.live().iter().all(Filter::takes_all);
        require!(is_unfiltered, Locked, "'{name}' is the name of a group whose consumers have a filter");
        Ok(id)
    }

    /// Drops the ready messages of a queue, and gives their number.
    pub fn purge_queue(&mut self, host: &Host, name: &str, now: Time) -> Result<u64> {
        let ready = self.count_queue(host, name, now)?.messages;
        let id = self.state.queue_named(host, name)?.id();
        self.record(now, Event::Purged(id.0))?;
        Ok(ready)
    }

    /// Deletes a queue, if there is one, and gives the number of its ready messages.
    pub fn delete_queue(
        &mut self,
        host: &Host,
        name: &str,
        if_unused: bool,
        if_empty: bool,
        now: Time,
    ) -> Result<u64> {
        let counts = match self.count_queue(host, name, now) {
            Err(error) if error.refusal() == Some(Refusal::Missing) => return Ok(0),
            counts => counts?,
        };
        require!(!if_unused || counts.consumers == 0, Unmet, "{} in use", host.describe("queue", name));
        require!(!if_empty || counts.messages == 0, Unmet, "{} not empty", host.describe("queue", name));
        self.drop_queue(self.state.queue_named(host, name)?.id(), now)?;
        Ok(counts.messages)
    }

    /// Its topic stays if another group reads that. Its group stays if that has settings or reads more.
    pub(super) fn drop_queue(&mut self, id: SubscriptionId, now: Time) -> Result<()> {
        if let Some(owner) = self.state.amqp_queue(id).and_then(|queue| queue.set.owner) {
            self.exclusive_queues.remove(&(owner, id));
        }
        let group = self.state.subscription(id).group;
        let letters = self.dead_letters_to_drop_with(id);
        let topic = self.state.topic_of(id);
        let is_only_reader = topic.amqp_queue == Some(id) && topic.subscriptions.len() == 1;
        self.delete(if is_only_reader { Entity::Topic(topic.id) } else { Entity::Subscription(id) }, now)?;

        let group = self.state.group(group);
        if group.subscriptions.is_empty() && *group.settings == GroupSet::default() {
            self.delete(Entity::Group(group.id), now)?;
            if let Some(letters) = letters {
                self.delete(Entity::Topic(letters), now)?;
            }
        }
        Ok(())
    }

    /// The dead-letter topic of a queue, if nobody reads it, and it is empty or holds only what a
    /// temporary queue has kept as a courtesy.
    fn dead_letters_to_drop_with(&self, id: SubscriptionId) -> Option<TopicId> {
        let set = &self.state.amqp_queue(id)?.set;
        let is_temporary =
            !set.durable || set.auto_delete || set.owner.is_some() || set.rules.expires.is_some();
        let are_a_courtesy = is_temporary && !self.state.backs_off(id) && !set.rules.at_least_once;
        let letters = self.state.dead_letters_of(&self.state.group_of(id).name)?;
        (letters.subscriptions.is_empty() && (are_a_courtesy || letters.messages() == 0))
            .then_some(letters.id)
    }

    /// Ends a connection, and with it its exclusive queues. If there are very many, some go soon after.
    pub fn close_host(&mut self, host: &Host, now: Time) -> Result<()> {
        self.drop_exclusive_queues(host.connection(), self.quota(), now)
    }

    pub(in crate::leader) fn drop_exclusive_queues(
        &mut self,
        connection: u64,
        quota: Quota,
        now: Time,
    ) -> Result<()> {
        let of_connection = (connection, SubscriptionId(0))..=(connection, SubscriptionId(u32::MAX));
        while let Some(&(_, id)) = self.exclusive_queues.range(of_connection.clone()).next() {
            self.exclusive_queues.remove(&(connection, id));
            // An operator may have deleted the queue, and its id may have been given to another.
            if self.state.amqp_queue(id).is_some_and(|queue| queue.set.owner == Some(connection)) {
                self.drop_queue(id, now)?;
            }
            work::count(1);
            if quota.is_spent() {
                self.wakeups.arm_at_once(Alarm::ClosedHost(connection));
                break;
            }
        }
        Ok(())
    }

    pub(in crate::leader) fn delete_queues_where(
        &mut self,
        goes: fn(&QueueSettings) -> bool,
        now: Time,
    ) -> Result<()> {
        for id in self.state.catalog().subscription_ids() {
            if self.state.amqp_queue(id).is_some_and(|queue| goes(&queue.set)) {
                self.drop_queue(id, now)?;
            }
        }
        Ok(())
    }

    /// After a restart, deletes the queues and exchanges that were not to outlast one.
    pub(in crate::leader) fn delete_transient_queues_and_exchanges(&mut self, now: Time) -> Result<()> {
        self.delete_queues_where(|queue| !queue.durable, now)?;
        let transient = self.state.exchanges().iter().filter(|exchange| !exchange.set.durable);
        for name in Vec::from_iter(transient.map(|exchange| exchange.set.name.clone())) {
            self.record(now, Event::ExchangeDeleted(name))?;
        }
        Ok(())
    }

    pub(in crate::leader) fn queue_report(&self, id: SubscriptionId) -> Option<QueueReport> {
        let set = &self.state.amqp_queue(id)?.set;
        let bindings = self.state.exchanges().bindings_to(id).take(MOST_REPORTED_BINDINGS);
        let mut bindings = Vec::from_iter(bindings.map(|(exchange, key)| (exchange.into(), key.into())));
        work::count(bindings.len());
        bindings.sort_unstable();
        Some(QueueReport {
            virtual_host: set.virtual_host.to_string(),
            name: set.name.to_string(),
            durable: set.durable,
            retries: self.state.backs_off(id),
            dead_letter_exchange: set.rules.dead_letter_exchange.clone(),
            bindings,
        })
    }
}
