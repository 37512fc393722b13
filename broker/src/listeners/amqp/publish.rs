//! Publishing: from frames to a message, and from the service's answer to returns and confirms.

use amq_protocol::protocol::{AMQPClass, basic, connection, tx};
use amq_protocol::types::ShortString;
use bytes::Bytes;
use reentry_engine::amqp::{MAX_BODY, Properties, Publication};
use reentry_engine::{Error, REASONS_TOPIC, Refusal, unless_fatal};

use super::channel::{Channel, Incoming};
use super::fault::{
    COMMIT, FRAME_ERROR, Fault, NOT_IMPLEMENTED, Outcome, PRECONDITION_FAILED, PUBLISH, UNEXPECTED_FRAME,
};
use super::session::Session;
use super::step::{STEPS_PER_BATCH, Step};
use crate::service::HANDLES_AT_ONCE;
use crate::service::amqp::{Batch, Published, WhenAdmitted};

/// What a message takes in memory beside its body and properties.
const MESSAGE_OVERHEAD: usize = 512;
/// How much larger than on the wire headers can be once parsed.
const MOST_SWELL: usize = 32;
/// Outside a transaction, headers of up to this size are taken to be ordinary ones.
const USUAL_PROPERTIES: usize = 1 << 10;
/// A body of over this size is read only when the disk has room for it.
const LARGE_BODY: u64 = 128 << 10;
const NO_ROUTE: u16 = 312;

/// How far a step has come.
enum Progress {
    Done,
    /// It was put back, as the disk is too full, with the reason for the client.
    Blocked(String),
    /// Its channel is to be closed.
    Failed(Fault),
}

impl Session {
    pub fn begin_publish(&mut self, number: u16, publish: basic::Publish) -> Outcome {
        if publish.immediate {
            return Err(NOT_IMPLEMENTED.because("immediate=true"));
        }
        self.channel(number).incoming =
            Some(Incoming { publish, header: None, body: Vec::new(), has_asked_for_room: false });
        Ok(())
    }

    /// Adds the step that asks for room, if a header of this `size` is to wait for one. Gives whether it is.
    pub fn ask_for_room(&mut self, number: u16, size: u64) -> bool {
        if size > LARGE_BODY
            && size <= MAX_BODY as u64
            && let Some(Channel { incoming: Some(incoming), transaction: None, .. }) =
                self.channels.get_mut(&number)
            && !incoming.has_asked_for_room
            && let basic::Publish { exchange, routing_key, .. } = &incoming.publish
            && let Ok(head) = Publication::new(
                exchange.to_string(),
                routing_key.to_string(),
                Properties::default(),
                Bytes::new(),
            )
        {
            incoming.has_asked_for_room = true;
            self.steps.push_back((number, Step::KeepRoom(head.into(), size as usize)));
            return true;
        }
        false
    }

    pub fn take_header(&mut self, number: u16, size: u64, properties: Bytes) -> Outcome {
        let held = self.held_bytes;
        let most = self.inflow.most_unfinished();
        let channel = self.channel(number);
        let incoming = channel.incoming.as_mut().filter(|incoming| incoming.header.is_none());
        let incoming =
            incoming.ok_or_else(|| UNEXPECTED_FRAME.because("a content header without its method"))?;
        if size > MAX_BODY as u64 {
            return Err(PRECONDITION_FAILED
                .because(format!("message size {size} is larger than the max size {MAX_BODY}")));
        }
        let may_swell = channel.transaction.is_some() || properties.len() > USUAL_PROPERTIES;
        let swell = if may_swell { MOST_SWELL } else { 1 };
        let bytes = size as usize + properties.len() * swell + MESSAGE_OVERHEAD;
        if held + bytes > most {
            return Err(PRECONDITION_FAILED
                .because(format!("the connection has over {most} bytes of unfinished messages and transactions; see max_buffer_memory")));
        }
        // Messages that wait together must not each keep the whole of a buffer of the socket.
        let properties = if channel.transaction.is_some() || held > 0 {
            Bytes::copy_from_slice(&properties)
        } else {
            properties
        };
        incoming.header = Some((size as usize, Properties::parse(properties)?));
        channel.held_bytes += bytes;
        self.held_bytes += bytes;
        if size == 0 { self.take_body(number, Bytes::new()) } else { Ok(()) }
    }

    pub fn take_body(&mut self, number: u16, part: Bytes) -> Outcome {
        let channel = self.channels.get_mut(&number).expect("the channel is open");
        let Some(Incoming { publish, header: Some((size, properties)), mut body, has_asked_for_room }) =
            channel.incoming.take()
        else {
            return Err(UNEXPECTED_FRAME.because("a content body without its header"));
        };
        let body = if part.len() == size && body.is_empty() && channel.transaction.is_none() {
            part
        } else {
            body.reserve_exact(size - body.len());
            body.extend_from_slice(&part);
            if body.len() > size {
                return Err(FRAME_ERROR.because("a body is longer than its header says"));
            } else if body.len() < size {
                channel.incoming =
                    Some(Incoming { publish, header: Some((size, properties)), body, has_asked_for_room });
                return Ok(());
            }
            body.into()
        };
        if channel.transaction.is_none() {
            let bytes = std::mem::take(&mut channel.held_bytes);
            self.held_bytes -= bytes;
            self.gathered_bytes += bytes;
        }
        if has_asked_for_room {
            self.steps.push_back((number, Step::GiveRoomBack(size)));
        }
        let basic::Publish { exchange, routing_key, mandatory, .. } = publish;
        let caller = &self.terms.caller;
        let reply_address = channel.replies.as_ref().map(|consumer| &consumer.address);
        let publication =
            caller.publication(exchange.into(), routing_key.into(), properties, body, reply_address)?;
        let envelope = publication.envelope();
        if envelope.exchange.is_empty() && envelope.routing_key == REASONS_TOPIC {
            let tag = publication.header("x-delivery-tag").and_then(|tag| tag.parse().ok());
            let handle = tag.and_then(|tag: u64| channel.unacked.get(&tag)).map(|delivery| delivery.handle);
            self.add_step(number, Step::Reason(publication.into(), handle));
            return Ok(());
        }
        if channel.transaction.is_some() {
            caller.check_for_transaction(&publication)?;
        }
        self.add_step(number, Step::Publish(publication.into(), mandatory));
        Ok(())
    }

    pub fn add_step(&mut self, number: u16, step: Step) {
        match &mut self.channel(number).transaction {
            Some(held) => held.push(step),
            None => self.steps.push_back((number, step)),
        }
    }

    /// Has the steps take effect. Gives false if the disk is too full for one, which blocks the connection.
    pub async fn take_steps(&mut self) -> Outcome<bool> {
        let mut blocked_by = None;
        while !self.steps.is_empty() && blocked_by.is_none() {
            let caller = self.terms.caller.clone();
            let (number, progress) = caller.in_one_batch(|batch| self.take_batch(batch)).await?;
            let confirming = self.channels.iter().filter(|(_, channel)| channel.confirms.is_some());
            for number in Vec::from_iter(confirming.map(|(&number, _)| number)) {
                self.confirm(number);
            }
            match progress {
                Progress::Done => {}
                Progress::Blocked(reason) => blocked_by = Some(reason),
                Progress::Failed(fault) => self.close_channel(number, &fault)?,
            }
        }
        if blocked_by.is_none() {
            self.gathered_bytes = 0;
        }
        if let Some(reason) = &blocked_by
            && !self.is_blocked
        {
            self.peer.note_refusal(self.service(), "BLOCKED", reason);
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

    /// Takes steps until the batch is full or one is not done. Gives the channel and the progress of the last.
    fn take_batch(&mut self, batch: &mut Batch) -> reentry_engine::Result<(u16, Progress)> {
        let mut last = (0, Progress::Done);
        for _ in 0..STEPS_PER_BATCH {
            let Some((number, step)) = self.steps.pop_front() else { break };
            let is_reason = matches!(step, Step::Reason(..));
            last = (number, self.take_step(batch, number, step)?);
            // A transaction of a usual size goes to the disk in one piece. A reason takes a search.
            let is_in_transaction = self.channels.get(&number).is_some_and(|it| it.transaction.is_some());
            if !matches!(last, (_, Progress::Done)) || batch.is_full() && (is_reason || !is_in_transaction) {
                break;
            }
        }
        Ok(last)
    }

    fn take_step(&mut self, batch: &mut Batch, number: u16, step: Step) -> reentry_engine::Result<Progress> {
        Ok(match step {
            Step::Close(fault) => Progress::Failed(fault),
            Step::Admit(intake) => match unless_fatal(batch.admit(&intake))? {
                Ok(()) => Progress::Done,
                Err(full) if full.refusal() == Some(Refusal::DiskFull) => {
                    self.block(number, Step::Admit(intake), &full)
                }
                Err(refusal) => Progress::Failed(Fault::from(refusal).of(COMMIT)),
            },
            Step::KeepRoom(head, size) => match unless_fatal(batch.keep_room(&head, size))? {
                Ok(kept) => {
                    self.kept_room += kept;
                    Progress::Done
                }
                Err(full) => self.block(number, Step::KeepRoom(head, size), &full),
            },
            Step::GiveRoomBack(size) => {
                let size = size.min(self.kept_room);
                self.kept_room -= size;
                batch.give_room_back(size);
                Progress::Done
            }
            Step::Committed => {
                self.outbox.acknowledge(number, AMQPClass::Tx(tx::AMQPMethod::CommitOk(tx::CommitOk {})));
                Progress::Done
            }
            Step::Answer(mut deliveries, answer) => {
                if deliveries.len() > HANDLES_AT_ONCE {
                    self.steps
                        .push_front((number, Step::Answer(deliveries.split_off(HANDLES_AT_ONCE), answer)));
                }
                batch.settle(self.channel(number).settle(deliveries), answer)?;
                Progress::Done
            }
            Step::Reason(publication, handle) => match unless_fatal(batch.give_reason(&publication, handle))?
            {
                Ok(published) => self.report(number, published, false),
                Err(refusal) => Progress::Failed(Fault::from(refusal).of(PUBLISH)),
            },
            Step::Publish(publication, mandatory) => {
                let admitted = match self.channel(number).transaction {
                    Some(_) => WhenAdmitted::WithTransaction,
                    None => WhenAdmitted::Now,
                };
                match unless_fatal(batch.publish(publication, admitted))? {
                    Ok(published) => self.report(number, published, mandatory),
                    Err(refusal) => Progress::Failed(Fault::from(refusal).of(PUBLISH)),
                }
            }
        })
    }

    /// Puts back a step for which the disk has no room.
    fn block(&mut self, number: u16, step: Step, reason: &Error) -> Progress {
        self.steps.push_front((number, step));
        Progress::Blocked(reason.to_string())
    }

    /// A return comes before the confirm of its message, by which clients pair them.
    fn report(&mut self, number: u16, published: Published, mandatory: bool) -> Progress {
        match published {
            Published::Blocked(publication, reason) => {
                return self.block(number, Step::Publish(publication, mandatory), &reason);
            }
            Published::Unroutable(publication) if mandatory => self.return_unroutable(number, &publication),
            Published::Refused(reason) => {
                self.peer.note_refusal(self.service(), "NACK", reason);
                self.nack(number);
            }
            Published::Taken | Published::Unroutable(_) => {}
        }
        if let Some(confirms) = &mut self.channel(number).confirms {
            confirms.taken += 1;
        }
        Progress::Done
    }

    fn return_unroutable(&mut self, number: u16, publication: &Publication) {
        let envelope = publication.envelope();
        let returned = basic::AMQPMethod::Return(basic::Return {
            reply_code: NO_ROUTE,
            reply_text: "NO_ROUTE".into(),
            exchange: envelope.exchange.as_str().into(),
            routing_key: envelope.routing_key.as_str().into(),
        });
        self.outbox.content(number, returned, &envelope.properties, publication.body());
    }

    /// Confirms the channel's publishes so far, and refuses the next.
    fn nack(&mut self, number: u16) {
        self.confirm(number);
        if let Some(confirms) = &mut self.channel(number).confirms {
            confirms.answered += 1;
            let nack = basic::Nack { delivery_tag: confirms.answered, multiple: false, requeue: false };
            self.outbox.acknowledge(number, AMQPClass::Basic(basic::AMQPMethod::Nack(nack)));
        }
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
