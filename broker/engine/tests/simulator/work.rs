//! The kinds of work that build a large backlog.

use std::collections::BTreeSet;
use std::time::Duration;

use amq_protocol::types::{AMQPValue, FieldTable};
use reentry_engine::amqp::{Answer, Field, Host, Properties, Publication, QueueDeclaration};
use reentry_engine::*;

use crate::machine::Machine;

/// Timers and TTLs are this long. Filling the disk takes less.
pub const DELAY: Duration = Duration::from_hours(1);
/// The topic, the group and the AMQP queue from which messages are consumed.
pub const WORK: &str = "work";
/// The AMQP queue whose messages expire into the other.
pub const WAIT: &str = "wait";
const BATCHES_PER_TURN: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// Most messages of a few message groups wait behind one that has failed.
    Fifo,
    /// Every other message fails.
    Failures,
    /// Each message has many keys, and is handed back for later.
    HandBacks,
    /// Messages are pulled, and every other one is sent back.
    SendBacks,
    /// Messages become dead letters, which are redriven.
    Redrives,
    Timers,
    Transactions,
    /// An AMQP backlog expires into another queue.
    Expiry,
    /// AMQP messages are rejected into a queue, from which they expire and come back.
    RetryLoop,
    /// Each message is sent to a topic of its own.
    Names,
}

pub const KINDS: [Kind; 10] = [
    Kind::Fifo,
    Kind::Failures,
    Kind::HandBacks,
    Kind::SendBacks,
    Kind::Redrives,
    Kind::Timers,
    Kind::Transactions,
    Kind::Expiry,
    Kind::RetryLoop,
    Kind::Names,
];

pub struct Work {
    kind: Kind,
    random: fastrand::Rng,
    member: MemberId,
    host: Host,
    sent: u64,
    dropped_below: u64,
    /// The ids of the messages that no consumer has finished.
    unconsumed: BTreeSet<String>,
    open_transactions: Vec<Ticket>,
}

fn send_to(machine: &mut Machine, topic: &str, outgoing: Outgoing) -> Result<Option<Receipt>> {
    let route = machine.engine.route(topic, None, machine.now);
    unless_full(route.and_then(|route| machine.engine.send(route, outgoing, machine.now)))
}

/// Gives whether a topic that holds nothing took a message.
pub fn send_as_bystander(machine: &mut Machine) -> Result<bool> {
    let message = Message { body: "m".into(), ..Message::default() };
    Ok(send_to(machine, "bystander", Outgoing::new(message))?.is_some())
}

fn declare(machine: &mut Machine, host: &Host, name: &str, to: &str, ttl: Option<Duration>) -> Result<()> {
    let mut arguments = FieldTable::default();
    arguments.insert("x-dead-letter-exchange".into(), AMQPValue::LongString("".into()));
    arguments.insert("x-dead-letter-routing-key".into(), AMQPValue::LongString(to.into()));
    if let Some(ttl) = ttl {
        arguments.insert("x-message-ttl".into(), (ttl.as_millis() as i32).into());
    }
    let queue =
        QueueDeclaration { name, durable: true, exclusive: false, auto_delete: false, arguments: &arguments };
    machine.engine.declare_queue(host, &queue, machine.now).map(drop)
}

impl Work {
    pub fn begin(kind: Kind, random: fastrand::Rng, machine: &mut Machine) -> Result<Self> {
        let host = machine.engine.open_host("/", machine.now)?;
        let member = Self::join(kind, &host, machine)?;
        Ok(Self {
            kind,
            random,
            member,
            host,
            sent: 0,
            dropped_below: 0,
            unconsumed: BTreeSet::new(),
            open_transactions: Vec::new(),
        })
    }

    fn join(kind: Kind, host: &Host, machine: &mut Machine) -> Result<MemberId> {
        if matches!(kind, Kind::Expiry | Kind::RetryLoop) {
            let ttl = if kind == Kind::Expiry { DELAY } else { Duration::from_secs(1) };
            declare(machine, host, WORK, WAIT, None)?;
            declare(machine, host, WAIT, WORK, Some(ttl))?;
        }
        let Machine { engine, now, .. } = machine;
        let mode = if kind == Kind::SendBacks { Mode::Offset } else { Mode::Lease };
        let member = engine.join(WORK, "worker", mode, None, *now)?;
        let mut topics = vec![engine.use_topic(WORK, *now)?];
        if mode == Mode::Offset {
            topics.push(engine.route_to_own(&format!("{RETRY_PREFIX}{WORK}"), *now)?.topic);
        }
        for topic in topics {
            engine.subscribe(member, topic, Filter::all(), Start::Oldest, *now)?;
        }
        Ok(member)
    }

    /// Comes back after a restart.
    pub fn connect(&mut self, machine: &mut Machine) -> Result<()> {
        self.host = machine.engine.open_host("/", machine.now)?;
        self.member = Self::join(self.kind, &self.host, machine)?;
        Ok(())
    }

    pub fn disconnect(&self, machine: &mut Machine) -> Result<()> {
        machine.engine.leave(self.member, Departure::Clean, machine.now)
    }

    /// From now on, no consumer may get any of the messages that have been sent so far.
    pub fn note_all_dropped(&mut self) {
        self.unconsumed.clear();
        self.dropped_below = self.sent;
    }

    fn note_consumed(&mut self, found: &Found) {
        let id = &found.message.id;
        assert!(id.parse::<u64>().unwrap() >= self.dropped_below, "message {id} came after it was dropped");
        self.unconsumed.remove(id);
    }

    pub fn unconsumed(&self) -> usize {
        self.unconsumed.len()
    }

    /// Sends until one message is refused, and gives how many were taken.
    pub fn send(&mut self, machine: &mut Machine, most: usize) -> Result<usize> {
        for taken in 0..most {
            let id = self.sent.to_string();
            if !self.send_one(machine, &id)? {
                return Ok(taken);
            }
            self.sent += 1;
            self.unconsumed.insert(id);
        }
        Ok(most)
    }

    fn send_one(&mut self, machine: &mut Machine, id: &str) -> Result<bool> {
        let message = Message { id: id.into(), body: vec![b'x'; 20].into(), ..Message::default() };
        let mut outgoing = Outgoing::new(message);
        let mut topic = WORK.to_owned();
        match self.kind {
            Kind::Expiry => return self.publish(machine, WAIT, outgoing.message),
            Kind::RetryLoop => return self.publish(machine, WORK, outgoing.message),
            Kind::Fifo => outgoing.message.message_group = format!("key-{}", self.random.u16(..500)),
            Kind::HandBacks => {
                outgoing.message.keys = Vec::from_iter((0..8).map(|key| format!("{id}-{key}")))
            }
            Kind::Timers => {
                outgoing.timing = Timing::After(DELAY + Duration::from_secs(self.random.u64(..100)))
            }
            Kind::Transactions => outgoing.timing = Timing::Transaction { first_check: None, checker: None },
            Kind::Names => topic = format!("topic-{id}"),
            Kind::Failures | Kind::SendBacks | Kind::Redrives => {}
        }
        let Some(receipt) = send_to(machine, &topic, outgoing)? else { return Ok(false) };
        if self.kind == Kind::Transactions {
            self.open_transactions.extend(receipt.ticket);
        }
        Ok(true)
    }

    fn publish(&self, machine: &mut Machine, queue: &str, message: Message) -> Result<bool> {
        let mut properties = Properties::default();
        properties.set(Field::MessageId, Some(message.id.as_bytes()));
        let publication = Publication::new(String::new(), queue.into(), properties, message.body)?;
        if unless_full(machine.engine.check_room_to_publish(&self.host, &publication))?.is_none() {
            return Ok(false);
        }
        machine.engine.publish(&self.host, publication, machine.now).map(|_| true)
    }

    /// Until they are healthy, consumers fail many messages, or stay away from work that needs no failures.
    pub fn consume(&mut self, machine: &mut Machine, is_healthy: bool) -> Result<()> {
        match self.kind {
            Kind::Transactions => self.commit_transactions(machine)?,
            Kind::Redrives => self.redrive(machine)?,
            Kind::Names if is_healthy => return self.delete_topics(machine),
            _ => {}
        }
        if !is_healthy && matches!(self.kind, Kind::Timers | Kind::Transactions | Kind::Expiry) {
            return Ok(());
        }
        for (subscription, topic) in machine.engine.subscriptions_of(self.member)? {
            for _ in 0..BATCHES_PER_TURN {
                if self.kind == Kind::SendBacks {
                    self.pull(machine, subscription, topic, is_healthy)?;
                } else {
                    self.receive(machine, subscription, is_healthy)?;
                }
            }
        }
        Ok(())
    }

    fn receive(
        &mut self,
        machine: &mut Machine,
        subscription: SubscriptionId,
        is_healthy: bool,
    ) -> Result<()> {
        let Machine { engine, now, .. } = machine;
        let received = engine.receive(self.member, subscription, &Want::default(), *now)?;
        let mut acked = Vec::new();
        for Delivery { handle, found, .. } in received.deliveries {
            if is_healthy || self.kind != Kind::HandBacks && self.random.bool() {
                acked.push(handle);
                self.note_consumed(&found.open()?);
                continue;
            }
            match self.kind {
                Kind::HandBacks => engine.release(WORK, &[handle], DELAY, *now)?,
                Kind::RetryLoop => engine.answer([handle], Answer::Reject { requeue: false }, *now)?,
                _ => _ = engine.fail(WORK, handle, &self.failure(), *now)?,
            }
        }
        engine.ack(WORK, &acked, *now)?.into_iter().collect()
    }

    fn failure(&mut self) -> Failure {
        let retry =
            if self.kind == Kind::Redrives { Retry::DeadLetter } else { Retry::Level(self.random.u32(1..8)) };
        Failure { reason: "x".repeat(self.random.usize(..300)), retry, ..Failure::default() }
    }

    fn pull(
        &mut self,
        machine: &mut Machine,
        id: SubscriptionId,
        topic: TopicId,
        is_healthy: bool,
    ) -> Result<()> {
        let Machine { engine, now, .. } = machine;
        let queues = engine.positions(topic, Start::Oldest, *now)?.len();
        let queue = self.random.u32(..queues as u32);
        let budget = engine.allowance(id, 0, Budget::default(), *now);
        let position = engine.position(id, queue)?;
        let pulled = engine.pull(topic, Some(id), queue, position, &Filter::all(), budget)?;
        let pulled = pulled.open();
        for found in pulled.messages {
            if is_healthy || self.random.bool() {
                self.note_consumed(&found);
            } else if unless_full(engine.send_back(WORK, "worker", found.address, &self.failure(), *now))?
                .is_none()
            {
                return Ok(());
            }
        }
        engine.commit(id, queue, pulled.next, *now)
    }

    fn commit_transactions(&mut self, machine: &mut Machine) -> Result<()> {
        for _ in 0..256 {
            let Some(&ticket) = self.open_transactions.last() else { break };
            if unless_full(machine.engine.end_transaction(WORK, ticket, true, machine.now))?.is_none() {
                break;
            }
            self.open_transactions.pop();
        }
        Ok(())
    }

    fn redrive(&mut self, machine: &mut Machine) -> Result<()> {
        if self.random.u8(..8) == 0 && machine.engine.jobs().iter().all(|job| job.ended_at.is_some()) {
            machine.engine.start_job(
                WORK,
                NewJob::new(Action::Redrive, Selection::default(), 0),
                machine.now,
            )?;
        }
        Ok(())
    }

    fn delete_topics(&mut self, machine: &mut Machine) -> Result<()> {
        for _ in 0..64 {
            let Some(id) = self.unconsumed.pop_first() else { break };
            machine.engine.delete_topic(&format!("topic-{id}"), machine.now)?;
        }
        Ok(())
    }
}
