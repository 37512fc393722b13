//! Opening and closing channels, and which part takes each of their methods.

use amq_protocol::protocol::{AMQPClass, access, basic, channel, confirm};
use reentry_engine::amqp::Answer;

use super::channel::Channel;
use super::fault::{
    CHANNEL_ERROR, NOT_ALLOWED, NOT_IMPLEMENTED, Outcome, PRECONDITION_FAILED, PUBLISH, UNEXPECTED_FRAME,
    only_brokers_send_that,
};
use super::frames::Payload;
use super::session::Session;

impl Session {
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
                let closing = found.is_closing.then(Channel::closing);
                let channel = self.channels.remove(&number).unwrap_or_default();
                self.channels.extend(closing.map(|channel| (number, channel)));
                self.outbox.acknowledge(number, AMQPClass::Channel(CloseOk(channel::CloseOk {})));
                self.release(channel)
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
        if let Some(reply) = reply {
            self.outbox.acknowledge(number, reply);
        }
        Ok(())
    }
}
