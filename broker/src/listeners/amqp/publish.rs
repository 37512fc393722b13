//! Publishing: from frames to a message, and from the engine's answer to returns and confirms.

use amq_protocol::protocol::{AMQPClass, basic, connection, tx};
use amq_protocol::types::ShortString;
use bytes::Bytes;
use reentry_engine::amqp::{Answer, Field, Intake, MAX_BODY, Properties, Publication, Routed};
use reentry_engine::{Engine, Refusal, Time, unless_fatal};

use super::channel::Unacked;
use super::connection::Session;
use super::fault::{FRAME_ERROR, Fault, NOT_IMPLEMENTED, Outcome, PRECONDITION_FAILED, UNEXPECTED_FRAME};
use super::replies::{REPLY_QUEUE, is_reply};
use super::transaction::COMMIT;

/// The class and method of `basic.publish`.
pub(super) const PUBLISH: (u16, u16) = (60, 40);
/// The most that a connection has in messages that are not whole, or not committed.
const MAX_HELD_BYTES: usize = 256 << 20;
/// What a message takes in memory beside its body and properties.
const MESSAGE_OVERHEAD: usize = 512;
/// How much larger than on the wire headers can be once parsed, as they are in a transaction.
const MOST_SWELL: usize = 32;
pub(super) const STEPS_PER_CALL: usize = 1024;
const NO_ROUTE: u16 = 312;

/// A message of which some frames are still to come.
pub(super) struct Incoming {
    publish: basic::Publish,
    header: Option<(usize, Properties)>,
    body: Vec<u8>,
}

/// What a channel has asked for, and takes effect in its turn.
pub(super) enum Step {
    /// With whether it is mandatory.
    Publish(Box<Publication>, bool),
    /// Deliveries by their tags.
    Answer(Vec<(u64, Unacked)>, Answer),
    /// The start of a transaction's commit, which lets all of its publishes in or none.
    Admit(Intake),
    /// The end of a transaction.
    Committed,
    Close(Fault),
}

/// How far a step has come.
enum Progress {
    Done,
    /// It was put back, as the disk is too full, with the reason for the client.
    Blocked(String),
    /// Its channel is to be closed.
    Failed(Fault),
}

/// The numbers of a channel's publishes: the last that was taken, and the last that was answered.
#[derive(Default)]
pub(super) struct Confirms {
    taken: u64,
    answered: u64,
}

impl Step {
    /// Refuses unless the disk has room for what it stores. A direct reply takes none.
    fn check_room(&self, engine: &mut Engine) -> reentry_engine::Result<()> {
        match self {
            Self::Publish(publication, _) => {
                let is_direct_reply =
                    publication.envelope().exchange.is_empty() && publication.routing_keys().all(is_reply);
                if is_direct_reply { Ok(()) } else { engine.check_room(publication.body().len()) }
            }
            Self::Admit(intake) => engine.check_room_for_intake(intake),
            _ => Ok(()),
        }
    }
}

impl Session {
    pub fn begin_publish(&mut self, number: u16, publish: basic::Publish) -> Outcome {
        if publish.immediate {
            return Err(NOT_IMPLEMENTED.because("immediate=true"));
        }
        self.channel(number).incoming = Some(Incoming { publish, header: None, body: Vec::new() });
        Ok(())
    }

    pub fn take_header(&mut self, number: u16, size: u64, properties: Bytes) -> Outcome {
        let held = self.held_bytes;
        let channel = self.channel(number);
        let incoming = channel.incoming.as_mut().filter(|incoming| incoming.header.is_none());
        let incoming =
            incoming.ok_or_else(|| UNEXPECTED_FRAME.because("a content header without its method"))?;
        if size > MAX_BODY as u64 {
            return Err(PRECONDITION_FAILED
                .because(format!("message size {size} is larger than the max size {MAX_BODY}")));
        }
        let swell = if channel.transaction.is_some() { MOST_SWELL } else { 1 };
        let bytes = size as usize + properties.len() * swell + MESSAGE_OVERHEAD;
        if held + bytes > MAX_HELD_BYTES {
            return Err(PRECONDITION_FAILED
                .because("the connection has over 256 MiB of unfinished messages and transactions"));
        }
        // What waits in a transaction must not keep the whole of the socket's buffer.
        let properties =
            if channel.transaction.is_some() { Bytes::copy_from_slice(&properties) } else { properties };
        incoming.header = Some((size as usize, Properties::parse(properties)?));
        channel.held_bytes += bytes;
        self.held_bytes += bytes;
        if size == 0 { self.take_body(number, Bytes::new()) } else { Ok(()) }
    }

    pub fn take_body(&mut self, number: u16, part: Bytes) -> Outcome {
        let channel = self.channels.get_mut(&number).expect("the channel is open");
        let Some(Incoming { publish, header: Some((size, properties)), mut body }) = channel.incoming.take()
        else {
            return Err(UNEXPECTED_FRAME.because("a content body without its header"));
        };
        let body = if part.len() == size && body.is_empty() && channel.transaction.is_none() {
            part
        } else {
            body.extend_from_slice(&part);
            if body.len() > size {
                return Err(FRAME_ERROR.because("a body is longer than its header says"));
            } else if body.len() < size {
                channel.incoming = Some(Incoming { publish, header: Some((size, properties)), body });
                return Ok(());
            }
            body.into()
        };
        if channel.transaction.is_none() {
            self.held_bytes -= std::mem::take(&mut channel.held_bytes);
        }
        let mandatory = publish.mandatory;
        let publication = self.publication(number, publish, properties, body)?;
        self.add_step(number, Step::Publish(publication.into(), mandatory));
        Ok(())
    }

    fn publication(
        &mut self,
        number: u16,
        publish: basic::Publish,
        mut properties: Properties,
        body: Bytes,
    ) -> Outcome<Publication> {
        if let Some(claimed) =
            properties.get(Field::UserId).filter(|claimed| *claimed != self.terms.user.as_bytes())
        {
            let (claimed, user) = (claimed.escape_ascii(), &self.terms.user);
            return Err(PRECONDITION_FAILED.because(format!(
                "user_id property set to '{claimed}' but authenticated user was '{user}'"
            )));
        }
        if properties.get(Field::ReplyTo) == Some(REPLY_QUEUE.as_bytes()) {
            let consumer = self.channel(number).replies.as_ref();
            let consumer =
                consumer.ok_or_else(|| PRECONDITION_FAILED.because("fast reply consumer does not exist"))?;
            properties.set(Field::ReplyTo, Some(consumer.address.as_bytes()));
        }
        let publication =
            Publication::new(publish.exchange.into(), publish.routing_key.into(), properties, body)?;
        // A transaction's messages are checked as they come, so that its commit cannot fail halfway.
        if self.channel(number).transaction.is_some() {
            self.call(|engine, caller, _| {
                caller.require_publishing(engine, &publication)?;
                engine.check_publishing(&caller.host, &publication.envelope().exchange)
            })?;
        }
        Ok(publication)
    }

    pub fn add_step(&mut self, number: u16, step: Step) {
        match &mut self.channel(number).transaction {
            Some(held) => held.push(step),
            None => self.steps.push_back((number, step)),
        }
    }

    /// Has the steps take effect. Gives false if the disk is too full for one, which blocks the connection.
    pub async fn take_steps(&mut self) -> Outcome<bool> {
        let (node, mut blocked_by) = (self.node().clone(), None);
        while !self.steps.is_empty() && blocked_by.is_none() {
            node.room().await?;
            let mut fault = None;
            node.run(|engine, now| {
                for _ in 0..STEPS_PER_CALL {
                    let Some((number, step)) = self.steps.pop_front() else { break };
                    match self.take_step(engine, number, step, now)? {
                        Progress::Done => continue,
                        Progress::Blocked(reason) => blocked_by = Some(reason),
                        Progress::Failed(found) => fault = Some((number, found)),
                    }
                    break;
                }
                Ok(())
            })?;
            for number in Vec::from_iter(
                self.channels.iter().filter(|(_, it)| it.confirms.is_some()).map(|(&number, _)| number),
            ) {
                self.confirm(number);
            }
            fault.map_or(Ok(()), |(number, fault)| self.close_channel(number, &fault))?;
        }
        if let Some(reason) = &blocked_by
            && !self.is_blocked
        {
            self.peer.note_refusal(&node, "BLOCKED", reason);
        }
        if std::mem::replace(&mut self.is_blocked, blocked_by.is_some()) != self.is_blocked
            && self.terms.hears_of_blocks
        {
            let news = match blocked_by {
                Some(reason) => connection::AMQPMethod::Blocked(connection::Blocked {
                    reason: ShortString::truncated(reason),
                }),
                None => connection::AMQPMethod::Unblocked(connection::Unblocked {}),
            };
            self.outbox.method(0, AMQPClass::Connection(news));
        }
        Ok(!self.is_blocked)
    }

    fn take_step(
        &mut self,
        engine: &mut Engine,
        number: u16,
        step: Step,
        now: Time,
    ) -> reentry_engine::Result<Progress> {
        if let Step::Publish(publication, _) = &step
            && let Err(refusal) = self.terms.caller.require_publishing(engine, publication)
        {
            return Ok(Progress::Failed(Fault::from(refusal).of(PUBLISH)));
        }
        match unless_fatal(step.check_room(engine))? {
            Ok(()) => {}
            Err(full) if full.refusal() == Some(Refusal::DiskFull) => {
                self.steps.push_front((number, step));
                return Ok(Progress::Blocked(full.to_string()));
            }
            Err(too_large) => return Ok(Progress::Failed(Fault::from(too_large).of(COMMIT))),
        }
        match step {
            Step::Close(fault) => return Ok(Progress::Failed(fault)),
            Step::Admit(intake) => {
                if let Err(refusal) = unless_fatal(engine.admit(&intake, now))? {
                    return Ok(Progress::Failed(Fault::from(refusal).of(COMMIT)));
                }
            }
            Step::Committed => {
                self.outbox.acknowledge(number, AMQPClass::Tx(tx::AMQPMethod::CommitOk(tx::CommitOk {})))
            }
            Step::Answer(deliveries, answer) => {
                engine.answer(self.channel(number).settle(deliveries), answer, now)?;
            }
            Step::Publish(publication, mandatory) => {
                match unless_fatal(self.route(engine, number, *publication, now))? {
                    Ok(routed) => self.report(number, routed, mandatory),
                    Err(refusal) => return Ok(Progress::Failed(Fault::from(refusal).of(PUBLISH))),
                }
            }
        }
        Ok(Progress::Done)
    }

    /// Gives a message to the channels that wait for it as a reply, and to the queues that it is bound for.
    fn route(
        &self,
        engine: &mut Engine,
        number: u16,
        publication: Publication,
        now: Time,
    ) -> reentry_engine::Result<Routed> {
        let host = &self.terms.caller.host;
        let replied = self.shared.replies.send(host, &publication);
        let stored = if self.channels[&number].transaction.is_some() {
            engine.publish_admitted(host, publication, now)?
        } else {
            engine.publish(host, publication, now)?
        };
        Ok(match (replied, stored) {
            (Some(Routed::Refused), _) => {
                self.peer.note_refusal(
                    self.node(),
                    "NACK",
                    "too many replies wait for the client that asked",
                );
                Routed::Refused
            }
            (_, Routed::Refused) => {
                self.peer.note_refusal(
                    self.node(),
                    "NACK",
                    "a message is bound for a queue that is at its length limit",
                );
                Routed::Refused
            }
            (Some(replied), Routed::Nowhere(_)) => replied,
            (_, stored) => stored,
        })
    }

    /// A return comes before the confirm of its message, by which clients pair them.
    fn report(&mut self, number: u16, routed: Routed, mandatory: bool) {
        match routed {
            Routed::Nowhere(publication) if mandatory => {
                let envelope = publication.envelope();
                let (exchange, routing_key) =
                    (envelope.exchange.as_str().into(), envelope.routing_key.as_str().into());
                let returned = basic::Return {
                    reply_code: NO_ROUTE,
                    reply_text: "NO_ROUTE".into(),
                    exchange,
                    routing_key,
                };
                self.outbox.content(
                    number,
                    basic::AMQPMethod::Return(returned),
                    &envelope.properties,
                    publication.body(),
                );
            }
            Routed::Refused => {
                self.confirm(number);
                if let Some(confirms) = &mut self.channel(number).confirms {
                    confirms.answered += 1;
                    let nack =
                        basic::Nack { delivery_tag: confirms.answered, multiple: false, requeue: false };
                    self.outbox.acknowledge(number, AMQPClass::Basic(basic::AMQPMethod::Nack(nack)));
                }
            }
            _ => {}
        }
        self.channel(number).confirms.iter_mut().for_each(|confirms| confirms.taken += 1);
    }

    fn confirm(&mut self, number: u16) {
        if let Some(confirms) = self.channel(number).confirms.as_mut().filter(|it| it.answered < it.taken) {
            let ack =
                basic::Ack { delivery_tag: confirms.taken, multiple: confirms.taken > confirms.answered + 1 };
            confirms.answered = confirms.taken;
            self.outbox.acknowledge(number, AMQPClass::Basic(basic::AMQPMethod::Ack(ack)));
        }
    }
}
