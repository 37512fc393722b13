//! The methods of the exchange and queue classes, and the rights that they take.

use amq_protocol::protocol::{exchange, queue};
use amq_protocol::types::{FieldTable, ShortString};
use reentry_engine::amqp::{
    BindTo, ExchangeDeclaration, Host, Named, QueueCounts, QueueDeclaration, names_in_arguments,
};
use reentry_engine::{Engine, Time};

use super::channel::only_brokers_send_that;
use super::connection::Session;
use super::fault::{NOT_FOUND, Outcome};
use super::replies::REPLY_QUEUE;
use crate::access::Need;

/// A binding as both classes give it.
struct Binding<'a> {
    source: &'a str,
    key: &'a str,
    to: BindTo<'a>,
    arguments: &'a FieldTable,
}

pub(super) fn count(number: u64) -> u32 {
    number.try_into().unwrap_or(u32::MAX)
}

impl Session {
    fn call<T>(
        &self,
        call: impl FnOnce(&mut Engine, &Host, Time) -> reentry_engine::Result<T>,
    ) -> Outcome<T> {
        Ok(self.runtime().run(|engine, now| call(engine, &self.terms.host, now))?)
    }

    /// An empty name stands for the queue that the channel declared last.
    pub fn queue_name(&mut self, number: u16, given: ShortString) -> Outcome<ShortString> {
        let name = if given.is_empty() { self.channel(number).last_queue.clone() } else { given };
        if name.is_empty() { Err(NOT_FOUND.because("no previously declared queue")) } else { Ok(name) }
    }

    /// A queue may read a topic of another name, which takes a right of its own.
    pub fn require_reading(&self, queue: &str) -> Outcome {
        self.require(|name| Need::Consume(name), queue)?;
        if !self.terms.principal.is_anyone()
            && let Some(topic) = self.call(|engine, host, _| Ok(engine.topic_of_queue(host, queue)))?
            && *topic != *self.terms.host.full_name(queue)
        {
            self.terms.principal.require(self.runtime(), &[Need::Consume(&topic)])?;
        }
        Ok(())
    }

    /// Programs declare what they use, so that takes no more than using it, and all that it leads to.
    fn require_declaring(&self, name: &str, arguments: &FieldTable) -> Outcome {
        match name {
            "" => self.terms.principal.require(self.runtime(), &[Need::Anything])?,
            _ => self.require(|name| Need::Use(name), name)?,
        }
        names_in_arguments(arguments).try_for_each(|named| match named {
            Named::Exchange("", key) => {
                self.require(|name| Need::Publish(name), key.unwrap_or("amq.default"))
            }
            Named::Exchange(exchange, _) => self.require(|name| Need::Publish(name), exchange),
            Named::Topic(topic) => {
                self.terms.principal.require(self.runtime(), &[Need::Consume(topic)])?;
                if name.is_empty() { Ok(()) } else { self.require(|name| Need::Group(name), name) }
            }
        })
    }

    /// Whoever makes a queue decides what becomes of all that others send to it, or have sent to
    /// the topic of its name.
    fn require_making(&self, name: &str, may_vanish: bool, passes_on: bool) -> Outcome {
        let (exists, is_taken) = self.call(|engine, host, _| {
            Ok((engine.topic_of_queue(host, name).is_some(), engine.is_name_taken(host, name)))
        })?;
        match (is_taken, may_vanish) {
            _ if exists => Ok(()),
            (true, true) => self.require(|name| Need::Admin(name), name),
            _ if is_taken || may_vanish || passes_on => self.require(|name| Need::Consume(name), name),
            _ => Ok(()),
        }
    }

    fn set_binding(&self, Binding { source, key, to, arguments }: Binding, is_bound: bool) -> Outcome {
        self.require(|name| Need::Consume(name), source)?;
        let may_feed = is_bound && self.require(|name| Need::Publish(name), source).is_ok();
        match to {
            BindTo::Queue(queue) if may_feed => self.require(|name| Need::Publish(name), queue)?,
            BindTo::Queue(queue) => self.require(|name| Need::Use(name), queue)?,
            BindTo::Exchange(exchange) => self.require(|name| Need::Publish(name), exchange)?,
        }
        let change = if is_bound { Engine::bind } else { Engine::unbind };
        self.call(|engine, host, now| change(engine, host, source, key, to, arguments, now))
    }

    pub fn handle_exchange(&mut self, method: exchange::AMQPMethod) -> Outcome<Option<exchange::AMQPMethod>> {
        use exchange::AMQPMethod::*;
        let (nowait, reply) = match &method {
            Declare(declare) => {
                let exchange::Declare {
                    exchange,
                    kind,
                    passive,
                    durable,
                    auto_delete,
                    internal,
                    nowait,
                    arguments,
                } = declare;
                let (name, kind, durable, auto_delete, internal) =
                    (exchange.as_str(), kind.as_str(), *durable, *auto_delete, *internal);
                self.require_declaring(name, arguments)?;
                let wanted = ExchangeDeclaration { name, kind, durable, auto_delete, internal, arguments };
                self.call(|engine, host, now| {
                    if *passive {
                        engine.find_exchange(host, name)
                    } else {
                        engine.declare_exchange(host, &wanted, now)
                    }
                })?;
                (nowait, DeclareOk(exchange::DeclareOk {}))
            }
            Delete(exchange::Delete { exchange, if_unused, nowait }) => {
                self.require(|name| Need::Admin(name), exchange.as_str())?;
                self.call(|engine, host, now| {
                    engine.delete_exchange(host, exchange.as_str(), *if_unused, now)
                })?;
                (nowait, DeleteOk(exchange::DeleteOk {}))
            }
            Bind(exchange::Bind { destination, source, routing_key, nowait, arguments })
            | Unbind(exchange::Unbind { destination, source, routing_key, nowait, arguments }) => {
                let (to, is_bound) = (BindTo::Exchange(destination.as_str()), matches!(method, Bind(_)));
                self.set_binding(
                    Binding { source: source.as_str(), key: routing_key.as_str(), to, arguments },
                    is_bound,
                )?;
                (nowait, if is_bound { BindOk(exchange::BindOk {}) } else { UnbindOk(exchange::UnbindOk {}) })
            }
            _ => return Err(only_brokers_send_that()),
        };
        Ok((!nowait).then_some(reply))
    }

    pub fn handle_queue(
        &mut self,
        number: u16,
        method: queue::AMQPMethod,
    ) -> Outcome<Option<queue::AMQPMethod>> {
        use queue::AMQPMethod::*;
        let is_bind = matches!(method, Bind(_));
        let (nowait, reply) = match method {
            Declare(declare) => {
                let QueueCounts { name, messages, consumers } = self.declare_queue(number, &declare)?;
                let (queue, message_count, consumer_count) =
                    (ShortString::from(name), count(messages), count(consumers as u64));
                self.channel(number).last_queue = queue.clone();
                (declare.nowait, DeclareOk(queue::DeclareOk { queue, message_count, consumer_count }))
            }
            Bind(queue::Bind { ref queue, ref exchange, ref routing_key, ref arguments, .. })
            | Unbind(queue::Unbind { ref queue, ref exchange, ref routing_key, ref arguments }) => {
                let name = self.queue_name(number, queue.clone())?;
                let key =
                    if queue.is_empty() && routing_key.is_empty() { &name } else { routing_key }.as_str();
                self.set_binding(
                    Binding { source: exchange.as_str(), key, to: BindTo::Queue(name.as_str()), arguments },
                    is_bind,
                )?;
                let nowait = matches!(method, Bind(queue::Bind { nowait: true, .. }));
                (nowait, if is_bind { BindOk(queue::BindOk {}) } else { UnbindOk(queue::UnbindOk {}) })
            }
            Purge(queue::Purge { queue, nowait }) => {
                let name = self.queue_name(number, queue)?;
                self.require_reading(name.as_str())?;
                let purged = self.call(|engine, host, now| engine.purge_queue(host, name.as_str(), now))?;
                (nowait, PurgeOk(queue::PurgeOk { message_count: count(purged) }))
            }
            Delete(queue::Delete { queue, if_unused, if_empty, nowait }) => {
                let name = self.queue_name(number, queue)?;
                self.require(|name| Need::Admin(name), name.as_str())?;
                let lost = self.call(|engine, host, now| {
                    engine.delete_queue(host, name.as_str(), if_unused, if_empty, now)
                })?;
                (nowait, DeleteOk(queue::DeleteOk { message_count: count(lost) }))
            }
            _ => return Err(only_brokers_send_that()),
        };
        Ok((!nowait).then_some(reply))
    }

    fn declare_queue(&mut self, number: u16, declare: &queue::Declare) -> Outcome<QueueCounts> {
        let &queue::Declare { ref queue, passive, durable, exclusive, auto_delete, ref arguments, .. } =
            declare;
        let queue = if passive { self.queue_name(number, queue.clone())? } else { queue.clone() };
        let name = queue.as_str();
        if name == REPLY_QUEUE || self.shared.replies.is_waiting(name) {
            return Ok(QueueCounts { name: name.into(), messages: 0, consumers: 1 });
        }
        self.require_declaring(name, arguments)?;
        if !passive && !name.is_empty() && !self.terms.principal.is_anyone() {
            let may_vanish = exclusive || auto_delete || !durable || arguments.contains_key("x-expires");
            self.require_making(name, may_vanish, arguments.contains_key("x-dead-letter-exchange"))?;
        }
        let wanted = QueueDeclaration { name, durable, exclusive, auto_delete, arguments };
        self.call(|engine, host, now| {
            if passive {
                engine.count_queue(host, name, now)
            } else {
                engine.declare_queue(host, &wanted, now)
            }
        })
    }
}
