//! A channel: its state, its opening and closing, and which part takes each of its methods.

use std::collections::BTreeMap;

use amq_protocol::protocol::{AMQPClass, access, basic, channel, confirm, tx};
use amq_protocol::types::ShortString;
use reentry_engine::amqp::Answer;
use reentry_engine::{Departure, Handle, MemberId};
use tokio::sync::watch;

use super::connection::Session;
use super::consume::Consumer;
use super::fault::{
    CHANNEL_ERROR, COMMAND_INVALID, Fault, NOT_ALLOWED, NOT_IMPLEMENTED, Outcome, PRECONDITION_FAILED,
    UNEXPECTED_FRAME,
};
use super::frames::Payload;
use super::publish::{Confirms, Incoming, PUBLISH, Step};
use super::replies::ReplyConsumer;

#[derive(Default)]
pub(super) struct Channel {
    /// The broker has closed it, and passes over its frames until the client agrees.
    is_closing: bool,
    pub incoming: Option<Incoming>,
    pub confirms: Option<Confirms>,
    /// What waits for `tx.commit`, if it is transactional.
    pub transaction: Option<Vec<Step>>,
    /// Its share of [`Session::held_bytes`].
    pub held_bytes: usize,
    pub last_queue: ShortString,
    pub last_tag: u64,
    pub unacked: BTreeMap<u64, Handle>,
    pub consumers: BTreeMap<MemberId, Consumer>,
    /// Its members for `basic.get`, by queue, and cancelled consumers that have messages unacked.
    pub getters: BTreeMap<ShortString, MemberId>,
    pub cancelled: Vec<MemberId>,
    pub replies: Option<ReplyConsumer>,
    /// For each new consumer, and for all together. Zero is no limit.
    pub prefetch: u16,
    pub global_prefetch: u16,
    /// How many of the latter are taken; none if there is no such limit.
    pub global_room: watch::Sender<Option<usize>>,
}

impl Channel {
    pub fn update_room(&self) {
        let room = (self.global_prefetch > 0)
            .then(|| usize::from(self.global_prefetch).saturating_sub(self.unacked.len()));
        self.global_room.send_if_modified(|before| std::mem::replace(before, room) != room);
    }
}

impl Session {
    /// # Panics
    /// Unless the frame that is being handled is for this channel.
    pub fn channel(&mut self, number: u16) -> &mut Channel {
        self.channels.get_mut(&number).expect("the channel is open")
    }

    pub async fn handle_on_channel(&mut self, number: u16, payload: Payload) -> Outcome {
        use channel::AMQPMethod::{Close, CloseOk, Open, OpenOk};
        let method = match &payload {
            Payload::Method(method) => (method.get_amqp_class_id(), method.get_amqp_method_id()),
            Payload::QosBySize => (60, 10),
            _ => PUBLISH,
        };
        let handled = match (self.channels.get(&number), payload) {
            (None, Payload::Method(AMQPClass::Channel(Open(_)))) if number > self.terms.channel_max => {
                Err(NOT_ALLOWED.because(format!(
                    "channel {number} is over channel_max, which is {}",
                    self.terms.channel_max
                )))
            }
            (None, Payload::Method(AMQPClass::Channel(Open(_)))) => {
                self.channels.insert(number, Channel::default());
                self.outbox.method(number, AMQPClass::Channel(OpenOk(channel::OpenOk {})));
                Ok(())
            }
            // Both sides closed it at once.
            (None, Payload::Method(AMQPClass::Channel(CloseOk(_)))) => Ok(()),
            (None, _) => Err(CHANNEL_ERROR.because(format!("expected 'channel.open' for channel {number}"))),
            (Some(found), Payload::Method(AMQPClass::Channel(Close(_)))) => {
                let closing = found.is_closing.then(|| Channel { is_closing: true, ..Channel::default() });
                let channel = self.channels.remove(&number).unwrap_or_default();
                self.channels.extend(closing.map(|channel| (number, channel)));
                self.outbox.acknowledge(number, AMQPClass::Channel(CloseOk(channel::CloseOk {})));
                self.release(channel, Departure::Clean)
            }
            (Some(Channel { is_closing: true, .. }), payload) => {
                if let Payload::Method(AMQPClass::Channel(CloseOk(_))) = payload {
                    self.channels.remove(&number);
                }
                Ok(())
            }
            (Some(_), Payload::Header(size, properties)) => self.take_header(number, size, properties),
            (Some(_), Payload::Body(part)) => self.take_body(number, part),
            (Some(Channel { incoming: Some(_), .. }), _) => {
                Err(UNEXPECTED_FRAME.because("expected the rest of a message"))
            }
            (Some(_), Payload::Method(method)) => self.handle_method(number, method).await,
            (Some(_), _) => Err(NOT_IMPLEMENTED.because("prefetch_size must be 0")),
        };
        match handled.map_err(|fault| fault.of(method)) {
            // It takes its turn behind the channel's publishes and acks, which would be lost otherwise.
            Err(fault) if !fault.ends_connection() => {
                let channel = self.channel(number);
                (channel.is_closing, channel.incoming) = (true, None);
                self.steps.push_back((number, Step::Close(fault)));
                Ok(())
            }
            other => other,
        }
    }

    pub fn close_channel(&mut self, number: u16, fault: &Fault) -> Outcome {
        self.steps.retain(|(of, _)| *of != number);
        let channel = self.channels.insert(number, Channel { is_closing: true, ..Channel::default() });
        self.outbox.method(number, fault.closing(number));
        self.release(channel.unwrap_or_default(), Departure::Clean)
    }

    /// Ends the consumers of a channel that has closed, and puts back what they held.
    pub fn release(&mut self, channel: Channel, departure: Departure) -> Outcome {
        self.held_bytes -= channel.held_bytes;
        let mut members =
            channel.consumers.into_keys().chain(channel.getters.into_values()).chain(channel.cancelled);
        Ok(self
            .runtime()
            .run(|engine, now| members.try_for_each(|member| engine.detach(member, departure, now)))?)
    }

    async fn handle_method(&mut self, number: u16, method: AMQPClass) -> Outcome {
        use basic::AMQPMethod as Basic;
        let reply = match method {
            AMQPClass::Basic(Basic::Publish(publish)) => return self.begin_publish(number, publish),
            AMQPClass::Basic(Basic::Ack(ack)) => {
                return self.answer(number, ack.delivery_tag, ack.multiple, Answer::Ack);
            }
            AMQPClass::Basic(Basic::Nack(basic::Nack { delivery_tag, multiple, requeue })) => {
                return self.answer(number, delivery_tag, multiple, Answer::Nack { requeue });
            }
            AMQPClass::Basic(Basic::Reject(basic::Reject { delivery_tag, requeue })) => {
                return self.answer(number, delivery_tag, false, Answer::Reject { requeue });
            }
            AMQPClass::Basic(Basic::Get(get)) => return self.get(number, get).await,
            AMQPClass::Basic(method) => self.handle_consuming(number, method)?.map(AMQPClass::Basic),
            AMQPClass::Exchange(method) => self.handle_exchange(method)?.map(AMQPClass::Exchange),
            AMQPClass::Queue(method) => self.handle_queue(number, method)?.map(AMQPClass::Queue),
            AMQPClass::Tx(method) => self.handle_transaction(number, &method)?.map(AMQPClass::Tx),
            AMQPClass::Confirm(confirm::AMQPMethod::Select(select)) => {
                let channel = self.channel(number);
                if channel.transaction.is_some() {
                    return Err(PRECONDITION_FAILED.because("cannot switch from tx to confirm mode"));
                }
                channel.confirms.get_or_insert_default();
                (!select.nowait)
                    .then_some(AMQPClass::Confirm(confirm::AMQPMethod::SelectOk(confirm::SelectOk {})))
            }
            AMQPClass::Channel(channel::AMQPMethod::Flow(channel::Flow { active: true })) => {
                Some(AMQPClass::Channel(channel::AMQPMethod::FlowOk(channel::FlowOk { active: true })))
            }
            AMQPClass::Channel(channel::AMQPMethod::Flow(_)) => {
                return Err(NOT_IMPLEMENTED.because("active=false"));
            }
            AMQPClass::Channel(channel::AMQPMethod::Open(_)) => {
                return Err(CHANNEL_ERROR.because("second 'channel.open' seen"));
            }
            AMQPClass::Access(access::AMQPMethod::Request(_)) => {
                Some(AMQPClass::Access(access::AMQPMethod::RequestOk(access::RequestOk {})))
            }
            _ => return Err(only_brokers_send_that()),
        };
        reply.into_iter().for_each(|reply| self.outbox.acknowledge(number, reply));
        Ok(())
    }

    fn handle_transaction(
        &mut self,
        number: u16,
        method: &tx::AMQPMethod,
    ) -> Outcome<Option<tx::AMQPMethod>> {
        let channel = self.channels.get_mut(&number).expect("the channel is open");
        if let tx::AMQPMethod::Select(_) = method {
            if channel.confirms.is_some() {
                return Err(PRECONDITION_FAILED.because("cannot switch from confirm to tx mode"));
            }
            channel.transaction.get_or_insert_default();
            return Ok(Some(tx::AMQPMethod::SelectOk(tx::SelectOk {})));
        }
        let steps = channel.transaction.as_mut().map(std::mem::take);
        let steps = steps.ok_or_else(|| PRECONDITION_FAILED.because("channel is not transactional"))?;
        self.held_bytes -= std::mem::take(&mut channel.held_bytes);
        match method {
            tx::AMQPMethod::Commit(_) => {
                self.steps.extend(steps.into_iter().chain([Step::Committed]).map(|step| (number, step)));
                Ok(None)
            }
            tx::AMQPMethod::Rollback(_) => {
                for step in steps {
                    if let Step::Answer(deliveries, _) = step {
                        channel.unacked.extend(deliveries);
                    }
                }
                Ok(Some(tx::AMQPMethod::RollbackOk(tx::RollbackOk {})))
            }
            _ => Err(only_brokers_send_that()),
        }
    }
}

pub(super) fn only_brokers_send_that() -> Fault {
    COMMAND_INVALID.because("that method is for a broker to send")
}
