//! A channel: its state, its opening and closing, and which part takes each of its methods.

use std::collections::BTreeMap;

use amq_protocol::protocol::{AMQPClass, access, basic, channel, confirm};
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
    pub unacked: BTreeMap<u64, Unacked>,
    /// How many deliveries to consumers have yet to be settled, which is what a prefetch limits.
    pub prefetched: usize,
    pub consumers: BTreeMap<MemberId, Consumer>,
    /// Its members for `basic.get`, by queue, and cancelled consumers that have messages unacked.
    pub getters: BTreeMap<ShortString, MemberId>,
    pub cancelled: Vec<MemberId>,
    pub replies: Option<ReplyConsumer>,
    /// For each new consumer, and for all together. Zero is no limit.
    pub prefetch: u16,
    pub global_prefetch: u16,
    /// How many more the latter allows; none if there is no such limit.
    pub global_room: watch::Sender<Option<usize>>,
}

/// A message that the client has yet to answer for.
pub(super) struct Unacked {
    pub handle: Handle,
    /// Whether it went to a consumer, and not in answer to `basic.get`.
    pub is_prefetched: bool,
}

impl Channel {
    /// Frees the room of deliveries that are being settled, and gives their handles.
    pub fn settle(&mut self, deliveries: Vec<(u64, Unacked)>) -> impl Iterator<Item = Handle> + use<> {
        self.prefetched -= deliveries.iter().filter(|(_, delivery)| delivery.is_prefetched).count();
        self.update_room();
        deliveries.into_iter().map(|(_, delivery)| delivery.handle)
    }

    pub fn update_room(&self) {
        let room = (self.global_prefetch > 0)
            .then(|| usize::from(self.global_prefetch).saturating_sub(self.prefetched));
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
            Err(fault) if !fault.ends_connection() => {
                self.begin_closing(number, fault);
                Ok(())
            }
            other => other,
        }
    }

    /// The closing takes its turn behind the channel's publishes and acks, which would be lost otherwise.
    pub fn begin_closing(&mut self, number: u16, fault: Fault) {
        let channel = self.channel(number);
        channel.is_closing = true;
        channel.incoming = None;
        self.steps.push_back((number, Step::Close(fault)));
    }

    pub fn close_channel(&mut self, number: u16, fault: &Fault) -> Outcome {
        self.peer.note_fault(self.node(), fault);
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
            .node()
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
            AMQPClass::Basic(method) => self.handle_consuming(number, method).await?.map(AMQPClass::Basic),
            AMQPClass::Exchange(method) => self.handle_exchange(method)?.map(AMQPClass::Exchange),
            AMQPClass::Queue(method) => self.handle_queue(number, method).await?.map(AMQPClass::Queue),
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
}

pub(super) fn only_brokers_send_that() -> Fault {
    COMMAND_INVALID.because("that method is for a broker to send")
}
