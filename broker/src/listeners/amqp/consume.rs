//! Consuming, getting, and answering for deliveries.

use std::sync::Arc;

use amq_protocol::protocol::{AMQPClass, basic};
use amq_protocol::types::ShortString;
use futures_util::{StreamExt, stream};
use reentry_engine::amqp::{Answer, ConsumerTerms, Envelope};
use reentry_engine::{Budget, Delivery, Departure, Engine, Error, MemberId, Refusal, Result, Time};
use tokio::sync::watch;

use super::caller::Caller;
use super::channel::{Unacked, only_brokers_send_that};
use super::connection::Session;
use super::fault::{Fault, NOT_ALLOWED, NOT_IMPLEMENTED, Outcome, PRECONDITION_FAILED, SYNTAX_ERROR};
use super::publish::Step;
use super::replies::{REPLY_QUEUE, Reply};
use super::topology::count;
use crate::node::{Node, Polled};

const BATCH: Budget = Budget { messages: 512, bytes: 256 << 10 };
const MAX_CONSUMERS: usize = 16_384;
/// The class and method of `basic.consume`.
const CONSUME: (u16, u16) = (60, 20);

pub(super) struct Consumer {
    tag: ShortString,
    queue: ShortString,
    no_ack: bool,
}

/// What a consumer's stream has for its channel.
pub(super) enum Arrival {
    Deliveries(u16, MemberId, Vec<Delivery>),
    /// It was cancelled, or its queue was deleted.
    Ended(u16, MemberId),
    /// Its user has lost the right to the queue's messages.
    Forbidden(u16, MemberId, Fault),
    Reply(u16, Reply),
}

fn ack_unless(is_manual: bool, engine: &mut Engine, deliveries: &[Delivery], now: Time) -> Result<()> {
    engine.answer(deliveries.iter().filter(|_| !is_manual).map(|delivery| delivery.handle), Answer::Ack, now)
}

/// Fetches one consumer's messages from the engine.
struct Feed {
    node: Node,
    caller: Arc<Caller>,
    channel: u16,
    member: MemberId,
    queue: ShortString,
    no_ack: bool,
    /// How many more its channel takes, if that has a limit.
    room: watch::Receiver<Option<usize>>,
}

impl Feed {
    /// Nothing is leased until the connection asks, and what is leased is given to it at once.
    async fn next(&mut self) -> Arrival {
        loop {
            match self.node.poll(None, |engine, now| self.look(engine, now)).await {
                Ok(Some(deliveries)) if !deliveries.is_empty() => {
                    return Arrival::Deliveries(self.channel, self.member, deliveries);
                }
                Ok(Some(_)) => {
                    if self.room.wait_for(|room| *room != Some(0)).await.is_err() {
                        return Arrival::Ended(self.channel, self.member);
                    }
                }
                Err(refusal @ Error::Refused { reason: Refusal::Forbidden, .. }) => {
                    return Arrival::Forbidden(self.channel, self.member, Fault::from(refusal).of(CONSUME));
                }
                _ => return Arrival::Ended(self.channel, self.member),
            }
        }
    }

    /// It is ready with no messages if the channel has no room.
    fn look(&self, engine: &mut Engine, now: Time) -> Result<Polled<Vec<Delivery>>> {
        let room = if self.no_ack { None } else { *self.room.borrow() };
        engine.note_channel_room(self.member, room)?;
        let messages = room.map_or(BATCH.messages, |room| room.min(BATCH.messages));
        if messages == 0 {
            return Ok(Polled::Ready(Vec::new()));
        }
        self.caller.require_reading(engine, self.queue.as_str())?;
        let (received, interests) = engine.deliver(self.member, Budget { messages, ..BATCH }, now)?;
        ack_unless(!self.no_ack, engine, &received.deliveries, now)?;
        Ok(Polled::unless_empty(received.deliveries, received.more, || interests))
    }
}

impl Session {
    pub async fn handle_consuming(
        &mut self,
        number: u16,
        method: basic::AMQPMethod,
    ) -> Outcome<Option<basic::AMQPMethod>> {
        use basic::AMQPMethod::*;
        Ok(match method {
            Qos(basic::Qos { prefetch_count, global }) => {
                let (global, channel) = (global || self.terms.means_global_qos, self.channel(number));
                *if global { &mut channel.global_prefetch } else { &mut channel.prefetch } = prefetch_count;
                channel.update_room();
                Some(QosOk(basic::QosOk {}))
            }
            Consume(consume) => {
                let (nowait, consumer_tag) = (consume.nowait, self.consume(number, consume)?);
                (!nowait).then_some(ConsumeOk(basic::ConsumeOk { consumer_tag }))
            }
            Cancel(basic::Cancel { consumer_tag, nowait }) => {
                self.cancel(number, checked_tag(&consumer_tag)?).await?;
                (!nowait).then_some(CancelOk(basic::CancelOk { consumer_tag }))
            }
            CancelOk(_) => None,
            Recover(basic::Recover { requeue }) | RecoverAsync(basic::RecoverAsync { requeue }) => {
                if !requeue {
                    return Err(NOT_IMPLEMENTED.because("requeue=false"));
                }
                let channel = self.channel(number);
                let unacked = std::mem::take(&mut channel.unacked);
                let held = channel.settle(unacked.into_iter().collect());
                self.node().run(|engine, now| engine.answer(held, Answer::HandBack, now))?;
                matches!(method, Recover(_)).then_some(RecoverOk(basic::RecoverOk {}))
            }
            _ => return Err(only_brokers_send_that()),
        })
    }

    fn consume(&mut self, number: u16, consume: basic::Consume) -> Outcome<ShortString> {
        let basic::Consume { queue, consumer_tag, no_ack, exclusive, arguments, .. } = consume;
        let made = || format!("amq.ctag-{}", crate::unguessable()).into();
        let tag: ShortString =
            if consumer_tag.is_empty() { made() } else { checked_tag(&consumer_tag)?.clone() };
        let queue = self.queue_name(number, queue)?;
        let channel = self.channels.get_mut(&number).expect("the channel is open");
        let mut tags =
            channel.consumers.values().map(|it| &it.tag).chain(channel.replies.iter().map(|it| &it.tag));
        if tags.any(|other| *other == tag) {
            return Err(NOT_ALLOWED.because(format!("attempt to reuse consumer tag '{tag}'")));
        } else if self.consumers.len() >= MAX_CONSUMERS {
            return Err(
                PRECONDITION_FAILED.because(format!("a connection may have {MAX_CONSUMERS} consumers"))
            );
        }
        if queue.as_str() == REPLY_QUEUE {
            if !no_ack || channel.replies.is_some() {
                return Err(PRECONDITION_FAILED.because(if no_ack {
                    "reply consumer already set"
                } else {
                    "reply consumer cannot acknowledge"
                }));
            }
            let (consumer, mut replies) = self.shared.replies.listen(&self.terms.caller.host, tag.clone());
            channel.replies = Some(consumer);
            let replies = stream::poll_fn(move |context| replies.poll_recv(context));
            self.consumers.push(replies.map(move |reply| Arrival::Reply(number, reply)).boxed());
            return Ok(tag);
        }
        let terms = ConsumerTerms {
            prefetch: if no_ack { 0 } else { channel.prefetch },
            exclusive,
            arguments: &arguments,
        };
        let (room, name) = (channel.global_room.subscribe(), format!("{} {tag}", self.terms.name));
        let member = self.call(|engine, caller, now| {
            caller.require_reading(engine, queue.as_str())?;
            let member = engine.attach(&caller.host, queue.as_str(), &name, Some(terms), now)?;
            engine.set_stalled(member, self.is_stalled);
            Ok(member)
        })?;
        let feed = Feed {
            node: self.node().clone(),
            caller: self.terms.caller.clone(),
            channel: number,
            member,
            queue: queue.clone(),
            no_ack,
            room,
        };
        self.channel(number).consumers.insert(member, Consumer { tag: tag.clone(), queue, no_ack });
        let arrivals = stream::unfold(Some(feed), |feed| async {
            let mut feed = feed?;
            let arrival = feed.next().await;
            let goes_on = matches!(arrival, Arrival::Deliveries(..));
            Some((arrival, goes_on.then_some(feed)))
        });
        self.consumers.push(arrivals.boxed());
        Ok(tag)
    }

    async fn cancel(&mut self, number: u16, tag: &ShortString) -> Outcome {
        if let Some(consumer) = self.channel(number).consumers.values().find(|it| it.tag == *tag) {
            let queue = consumer.queue.clone();
            self.let_consumers_take(queue.as_str()).await?;
        }
        let channel = self.channels.get_mut(&number).expect("the channel is open");
        channel.replies.take_if(|consumer| consumer.tag == *tag);
        let Some((member, _)) = channel.consumers.extract_if(.., |_, consumer| consumer.tag == *tag).next()
        else {
            return Ok(());
        };
        channel.cancelled.push(member);
        Ok(self.shared.node.run(|engine, now| {
            engine.cancel(member, now)?;
            let done: Vec<_> =
                channel.cancelled.extract_if(.., |&mut member| !engine.holds_any(member)).collect();
            done.into_iter().try_for_each(|member| engine.detach(member, Departure::Clean, now))
        })?)
    }

    pub fn hand_over(&mut self, arrival: Arrival) -> Outcome {
        match arrival {
            Arrival::Deliveries(number, member, deliveries) => {
                let consumer = self.channels.get(&number).and_then(|channel| channel.consumers.get(&member));
                let Some(Consumer { tag, queue, no_ack }) = consumer else { return Ok(()) };
                let (consumer_tag, queue, no_ack) = (tag.clone(), queue.clone(), *no_ack);
                for delivery in deliveries {
                    self.write_delivery(number, &queue, no_ack, delivery, |deliver| {
                        basic::AMQPMethod::Deliver(basic::Deliver {
                            consumer_tag: consumer_tag.clone(),
                            ..deliver
                        })
                    })?;
                }
            }
            Arrival::Ended(_, _) if self.node().is_stopping() => {}
            Arrival::Ended(number, member) => {
                let ended =
                    self.channels.get_mut(&number).and_then(|channel| channel.consumers.remove(&member));
                if let Some(Consumer { tag: consumer_tag, .. }) =
                    ended.filter(|_| self.terms.hears_of_cancels)
                {
                    let cancel = basic::AMQPMethod::Cancel(basic::Cancel { consumer_tag, nowait: true });
                    self.outbox.method(number, AMQPClass::Basic(cancel));
                }
            }
            Arrival::Forbidden(number, member, fault) => {
                if self.channels.get(&number).is_some_and(|channel| channel.consumers.contains_key(&member)) {
                    self.begin_closing(number, fault);
                }
            }
            Arrival::Reply(number, Reply { address, message: reply, .. }) => {
                let envelope = reply.envelope();
                if let Some(channel) = self.channels.get_mut(&number)
                    && let Some(consumer) = channel.replies.as_ref().filter(|it| it.address == address)
                {
                    channel.last_tag += 1;
                    let (consumer_tag, routing_key) =
                        (consumer.tag.clone(), envelope.routing_key.as_str().into());
                    let deliver = basic::Deliver {
                        consumer_tag,
                        delivery_tag: channel.last_tag,
                        routing_key,
                        ..Default::default()
                    };
                    self.outbox.content(
                        number,
                        basic::AMQPMethod::Deliver(deliver),
                        &envelope.properties,
                        reply.body(),
                    );
                }
            }
        }
        Ok(())
    }

    fn write_delivery(
        &mut self,
        number: u16,
        queue: &ShortString,
        no_ack: bool,
        Delivery { mut found, handle, reconsume_times, is_redelivery }: Delivery,
        as_method: impl FnOnce(basic::Deliver) -> basic::AMQPMethod,
    ) -> Outcome {
        let mut envelope = Envelope::of(&mut found, queue.as_str());
        if reconsume_times > 0 {
            envelope.set_delivery_count(reconsume_times)?;
        }
        found.message.decompress();
        let channel = self.channel(number);
        channel.last_tag += 1;
        let (delivery_tag, exchange, routing_key) =
            (channel.last_tag, envelope.exchange.into(), envelope.routing_key.into());
        let deliver = basic::Deliver {
            consumer_tag: ShortString::default(),
            delivery_tag,
            redelivered: is_redelivery,
            exchange,
            routing_key,
        };
        let method = as_method(deliver);
        if !no_ack {
            let is_prefetched = matches!(method, basic::AMQPMethod::Deliver(_));
            channel.unacked.insert(delivery_tag, Unacked { handle, is_prefetched });
            channel.prefetched += usize::from(is_prefetched);
            channel.update_room();
        }
        self.outbox.content(number, method, &envelope.properties, &found.message.body);
        Ok(())
    }

    pub async fn get(&mut self, number: u16, basic::Get { queue, no_ack }: basic::Get) -> Outcome {
        let (queue, node) = (self.queue_name(number, queue)?, self.node().clone());
        // A program expects to get what it has just published, which shows only once it is committed.
        if node.run(|engine, _| Ok(engine.has_hidden_messages()))? {
            node.commit(|_, _| Ok(())).await?;
        }
        self.let_consumers_take(queue.as_str()).await?;
        let (terms, channel) = (&self.terms, self.channels.get_mut(&number).expect("the channel is open"));
        let (delivery, left) = loop {
            let (mut received, left) = node.run(|engine, now| {
                terms.caller.require_reading(engine, queue.as_str())?;
                let got = match channel.getters.get(&queue).map(|&member| engine.get(member, now)) {
                    Some(got)
                        if got.as_ref().err().and_then(|error| error.refusal())
                            != Some(Refusal::NotAMember) =>
                    {
                        got?
                    }
                    _ => {
                        channel.getters.retain(|_, &mut member| engine.is_member(member));
                        let member =
                            engine.attach(&terms.caller.host, queue.as_str(), &terms.name, None, now)?;
                        channel.getters.insert(queue.clone(), member);
                        engine.get(member, now)?
                    }
                };
                ack_unless(!no_ack, engine, &got.0.deliveries, now).map(|()| got)
            })?;
            if !received.more || !received.deliveries.is_empty() {
                break (received.deliveries.pop(), left);
            }
            tokio::task::yield_now().await;
        };
        let Some(delivery) = delivery else {
            self.outbox.method(number, AMQPClass::Basic(basic::AMQPMethod::GetEmpty(basic::GetEmpty {})));
            return Ok(());
        };
        self.write_delivery(
            number,
            &queue,
            no_ack,
            delivery,
            |basic::Deliver { delivery_tag, redelivered, exchange, routing_key, .. }| {
                basic::AMQPMethod::GetOk(basic::GetOk {
                    delivery_tag,
                    redelivered,
                    exchange,
                    routing_key,
                    message_count: count(left),
                })
            },
        )
    }

    /// With `multiple`, the answer is for all up to `tag`, or for all if that is zero.
    pub fn answer(&mut self, number: u16, tag: u64, multiple: bool, answer: Answer) -> Outcome {
        let unacked = &mut self.channel(number).unacked;
        let tags = match (tag, multiple) {
            (0, true) => 0..=u64::MAX,
            _ if !unacked.contains_key(&tag) => {
                return Err(PRECONDITION_FAILED.because(format!("unknown delivery tag {tag}")));
            }
            (_, true) => 0..=tag,
            (_, false) => tag..=tag,
        };
        let mut deliveries: Vec<_> = unacked.extract_if(tags, |_, _| true).collect();
        let is_gathering = self.channel(number).transaction.is_none();
        match self.steps.back_mut() {
            _ if deliveries.is_empty() => {}
            Some((of, Step::Answer(earlier, same))) if is_gathering && (*of, *same) == (number, answer) => {
                earlier.append(&mut deliveries)
            }
            _ => self.add_step(number, Step::Answer(deliveries, answer)),
        }
        Ok(())
    }
}

/// The codec cannot write a zero byte back.
fn checked_tag(tag: &ShortString) -> Outcome<&ShortString> {
    if tag.as_str().contains('\0') {
        Err(SYNTAX_ERROR.because("a consumer tag has a zero byte"))
    } else {
        Ok(tag)
    }
}
