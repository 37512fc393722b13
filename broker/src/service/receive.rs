//! Receiving in lease mode, where the broker deals out the messages and each is settled by itself.

use std::time::Duration;

use reentry_engine::{
    Budget, Delivery, Departure, Failure, Filter, Handle, Hold, Interest, Leader, Mode, Result, Start, Time,
    Unopened, Want, open_all,
};
use tokio::time::Instant;

use super::access::Need;
use super::caller::Caller;
use super::join::{Consumer, Member, Membership, Presence, Source};
use super::lease_time::LeaseTime;
use crate::node::{Commit, Node, Polled};

/// The most that one response of `reentry.v1` holds.
pub(super) const LARGEST_RESPONSE: Budget = Budget { messages: 1024, bytes: 512 << 10 };
/// The most messages that RocketMQ's clients get from one poll in lease mode.
pub(crate) const MAX_LEASE_BATCH: usize = 32;
/// How long a push consumer that stays alive may sit on a message.
const RENEWAL_LIMIT: Duration = Duration::from_hours(3);

/// The batch of one of RocketMQ's clients that asks for `messages`.
pub(super) fn stock_budget(messages: usize) -> Budget {
    Budget { messages: messages.clamp(1, MAX_LEASE_BATCH), ..Budget::default() }
}

/// Reads a batch outside the lock. A message that is damaged becomes a dead letter, and is left out.
pub(super) fn open_batch(node: &Node, unopened: Vec<Delivery<Unopened>>) -> Result<Vec<Delivery>> {
    let (deliveries, damaged) = open_all(unopened);
    if !damaged.is_empty() {
        node.run(|engine, now| engine.bury(damaged, now))?;
    }
    Ok(deliveries)
}

/// Where a member's messages come from.
pub(super) enum Sources {
    /// All of its subscriptions.
    All,
    /// These of them. A member that is known by its name may have more.
    Only(Vec<Source>),
    /// Its subscriptions to the lite topics of this parent.
    LiteTopicsOf(String),
}

/// A member that takes messages under leases.
pub(super) struct Receiver {
    pub member: Member,
    pub sources: Sources,
    /// The topics that its user must still be allowed to read at each batch.
    pub topics: Vec<String>,
}

impl Receiver {
    /// Waits for a batch. Gives none once `until` has passed or the broker stops.
    pub async fn poll(
        &self,
        caller: &Caller,
        want: &Want<'_>,
        until: Option<Instant>,
    ) -> Result<Option<Vec<Delivery>>> {
        let look = |engine: &mut Leader, now| {
            for topic in &self.topics {
                caller.principal.check(engine, &[Need::Consume(topic)])?;
            }
            self.take_batch(engine, want, now)
        };
        while let Some(unopened) = caller.node().poll(until, look).await? {
            let deliveries = open_batch(caller.node(), unopened)?;
            if !deliveries.is_empty() {
                return Ok(Some(deliveries));
            }
        }
        Ok(None)
    }

    /// Takes a batch from one source. It starts with one chosen at random, so that a busy topic does
    /// not starve the rest.
    fn take_batch(
        &self,
        engine: &mut Leader,
        want: &Want,
        now: Time,
    ) -> Result<Polled<Vec<Delivery<Unopened>>>> {
        let Member(member) = self.member;
        let mut sources = match &self.sources {
            Sources::All => engine.subscriptions_of(member)?,
            Sources::Only(sources) => sources.clone(),
            Sources::LiteTopicsOf(parent) => engine.lite_subscriptions_of(member, parent)?,
        };
        let first = fastrand::usize(..sources.len().max(1));
        sources.rotate_left(first);
        let mut interests = vec![Interest::Member(member)];
        let mut more = false;
        for (subscription, _) in sources {
            let received = engine.receive(member, subscription, want, now)?;
            if !received.deliveries.is_empty() {
                return Ok(Polled::Ready(received.deliveries));
            }
            more |= received.more;
            interests.push(engine.turn_in(member, subscription));
        }
        interests.extend(want.attempt_id.map(|attempt_id| Interest::attempt(member, attempt_id)));
        Ok(if more { Polled::Again } else { Polled::Wait(interests) })
    }
}

/// What a consumer of Reentry's client subscribes to.
pub(crate) struct Subscriptions {
    pub group: String,
    pub client_id: String,
    pub topics: Vec<(String, Filter)>,
    /// Where the group begins in a topic that it is new to.
    pub start: Start,
    /// Whether to refuse if that would change one of the group's filters.
    pub keep_filter: bool,
}

/// A member for as long as its stream is open.
pub(crate) struct StreamConsumer {
    caller: Caller,
    receiver: Receiver,
    /// See [`Want::in_order`].
    in_order: bool,
}

/// Why a consumer's stream has ended.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum StreamEnd {
    /// The consumer said that it was leaving.
    Goodbye,
    /// Its user has lost a right.
    Forbidden,
    /// A node on its way has gone, or has been silent.
    CutOff,
    Lost,
}

impl Caller {
    /// Subscribes to all of the topics or to none.
    fn subscribe_to_all(
        &self,
        engine: &mut Leader,
        wanted: Subscriptions,
        presence: Presence,
        now: Time,
    ) -> Result<Receiver> {
        let Subscriptions { group, client_id, topics, start, keep_filter } = wanted;
        let (names, filters): (Vec<_>, Vec<_>) = topics.into_iter().unzip();
        for name in &names {
            self.principal.check(engine, &[Need::Consume(name)])?;
        }
        self.principal.check(engine, &[Need::Group(&group)])?;
        let topics = names.iter().map(|name| engine.use_topic(name, now)).collect::<Result<Vec<_>>>()?;
        if keep_filter {
            for (&topic, filter) in topics.iter().zip(&filters) {
                engine.require_same_filter(&group, topic, filter, now)?;
            }
        }
        let member_name = &self.principal.member_name(&client_id);
        let member =
            Membership { group: &group, member_name, mode: Mode::Lease, presence }.join(engine, now)?;
        let mut subscribed = Vec::new();
        for (topic, filter) in topics.into_iter().zip(filters) {
            match member.subscribe(engine, topic, filter, start, now) {
                Ok(source) => subscribed.push(source),
                Err(refusal) => {
                    engine.leave(member.0, Departure::Clean, now)?;
                    return Err(refusal);
                }
            }
        }
        let sources = match presence {
            Presence::Stream => Sources::All,
            Presence::Calls => Sources::Only(subscribed),
        };
        Ok(Receiver { member, sources, topics: names })
    }

    /// Joins, and waits for a batch under timed leases. With `max_messages` zero it only joins.
    pub async fn receive(
        &self,
        wanted: Subscriptions,
        lease: LeaseTime,
        max_messages: usize,
        until: Instant,
    ) -> Result<Vec<Delivery>> {
        let receiver =
            self.node().run(|engine, now| self.subscribe_to_all(engine, wanted, Presence::Calls, now))?;
        if max_messages == 0 {
            self.service().wait_for_commit().await?;
            return Ok(Vec::new());
        }
        let want = Want {
            budget: Budget { messages: max_messages.min(LARGEST_RESPONSE.messages), ..LARGEST_RESPONSE },
            hold: Hold::Timed,
            lease: Some(lease.duration()),
            in_order: true,
            attempt_id: None,
        };
        Ok(receiver.poll(self, &want, Some(until)).await?.unwrap_or_default())
    }

    /// Joins as a member whose leases last for as long as its stream does.
    pub fn consume(&self, wanted: Subscriptions, in_order: bool) -> Result<(StreamConsumer, Commit)> {
        let (receiver, joined) =
            self.node().submit(|engine, now| self.subscribe_to_all(engine, wanted, Presence::Stream, now))?;
        Ok((StreamConsumer { caller: self.clone(), receiver, in_order }, joined))
    }

    /// Ends the membership of a consumer that is known by its calls.
    pub fn leave(&self, group: &str, client_id: &str) -> Result<()> {
        let member_name = self.principal.member_name(client_id);
        self.run(&[Need::Group(group)], |engine, now| engine.leave_group(group, &member_name, now))
    }
}

impl StreamConsumer {
    /// Waits for a batch within `credit`. Gives none once the broker stops. Cancelling it loses nothing.
    pub async fn next_batch(&self, credit: Budget) -> Result<Option<Vec<Delivery>>> {
        let budget = Budget {
            messages: credit.messages.min(LARGEST_RESPONSE.messages),
            bytes: credit.bytes.min(LARGEST_RESPONSE.bytes),
        };
        let want = Want { budget, in_order: self.in_order, ..Want::default() };
        self.receiver.poll(&self.caller, &want, None).await
    }

    /// What it still holds counts as failed only if the consumer itself has vanished.
    pub fn leave(self, end: StreamEnd) -> Result<Commit> {
        let has_vanished = end == StreamEnd::Lost && !self.caller.service().is_stopping();
        let departure = if has_vanished { Departure::Vanished } else { Departure::Clean };
        let Member(member) = self.receiver.member;
        let ((), left) = self.caller.node().submit(|engine, now| engine.leave(member, departure, now))?;
        Ok(left)
    }
}

/// The two kinds of RocketMQ 5's consumers in lease mode.
#[derive(Clone, Copy)]
pub(crate) enum ConsumerKind {
    /// The broker renews its leases for as long as it is alive.
    Push,
    /// It chooses how long its leases last.
    Simple(LeaseTime),
}

impl ConsumerKind {
    /// How long it may hold a message.
    pub fn lease(self) -> Duration {
        match self {
            Self::Push => RENEWAL_LIMIT,
            Self::Simple(lease) => lease.duration(),
        }
    }
}

/// What one poll of a RocketMQ 5 consumer asks for.
pub(crate) struct LeaseBatch<'a> {
    pub client_id: &'a str,
    pub kind: ConsumerKind,
    pub filter: Filter,
    pub max_messages: usize,
    /// A poll that is repeated with the same id gets the same messages.
    pub attempt_id: Option<&'a str>,
    pub until: Instant,
}

/// Hands a batch back if it is dropped before it is sent, since the client can never have seen it.
pub(crate) struct Unsent {
    caller: Caller,
    group: String,
    handles: Vec<Handle>,
}

impl Consumer<'_> {
    /// Joins, and waits for a batch.
    pub async fn receive(&self, batch: LeaseBatch<'_>) -> Result<Vec<Delivery>> {
        let LeaseBatch { client_id, kind, filter, max_messages, attempt_id, until } = batch;
        let is_push = matches!(kind, ConsumerKind::Push);
        let mut want = Want {
            budget: stock_budget(max_messages),
            hold: if is_push { Hold::Renewed } else { Hold::Timed },
            lease: Some(kind.lease()),
            in_order: !is_push,
            attempt_id,
        };
        let member_name = self.caller.principal.member_name(client_id);
        let (member, sources) = self.caller.run(&self.needs(), |engine, now| {
            let rules = engine.group_rules(self.group);
            if rules.fifo && is_push {
                // Such a client retries in its own process, where a failure holds up its whole batch.
                want.budget.messages = 1;
                want.lease = None;
            }
            let topic = engine.use_topic(self.topic, now)?;
            let member = Membership::by_calls(self.group, &member_name, Mode::Lease).join(engine, now)?;
            let sources = if rules.lite {
                Sources::LiteTopicsOf(self.topic.into())
            } else {
                Sources::Only(vec![member.subscribe(engine, topic, filter, Start::Stock, now)?])
            };
            Ok((member, sources))
        })?;
        let receiver = Receiver { member, sources, topics: vec![self.topic.into()] };
        Ok(receiver.poll(self.caller, &want, Some(until)).await?.unwrap_or_default())
    }

    /// Begins an empty batch that is on its way to the client.
    pub fn unsent(&self) -> Unsent {
        Unsent { caller: self.caller.clone(), group: self.group.into(), handles: Vec::new() }
    }
}

impl Unsent {
    pub fn add(&mut self, handle: Handle) {
        self.handles.push(handle);
    }

    pub fn is_empty(&self) -> bool {
        self.handles.is_empty()
    }

    /// Fails a delivery that this client cannot take, so that another member may get it.
    pub fn fail(&self, handle: Handle, reason: String) -> Result<()> {
        let failure = Failure { reason, ..Failure::default() };
        self.caller.node().run(|engine, now| engine.fail(&self.group, handle, &failure, now).map(drop))
    }

    pub fn sent(mut self) {
        self.handles.clear();
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        if !self.handles.is_empty() {
            let node = self.caller.node();
            _ = node.run(|engine, now| engine.release(&self.group, &self.handles, Duration::ZERO, now));
        }
    }
}
