//! Taking messages in.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::leader::amqp::Load;
use crate::leader::room::{Footprint, Tier};
use crate::leader::whole::Leader;
use crate::model::limits::{check_not_for_reasons, is_light_queue};
use crate::model::record::{self, Event, Stored};
use crate::model::{
    Address, Message, MessageType, Result, Role, Sequence, Ticket, Time, TopicId, quoted, require,
};
use crate::state::WaitsFor;

/// How long a transaction stays open before its producer is first asked about it.
const FIRST_CHECK: Duration = Duration::from_secs(6);
const LATEST_FIRST_CHECK: Duration = Duration::from_hours(1);

/// Where a run of sends goes.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    /// The topic.
    pub topic: TopicId,
    queue: u32,
    /// Whether the producer chose the queue, so that a message group does not.
    chosen: bool,
    checks_type: bool,
}

impl Route {
    /// The queue for a message without a message group.
    pub fn queue(self) -> u32 {
        self.queue
    }

    /// The route for a protocol that knows nothing of the types of topics.
    pub fn for_any_type(self) -> Self {
        Self { checks_type: false, ..self }
    }
}

/// When consumers get a message.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Timing {
    /// At once.
    #[default]
    Now,
    /// After a delay.
    After(Duration),
    /// After the delay of a level, counted from 1.
    Level(u32),
    /// At a time; at once if that has passed.
    At(Time),
    /// When its transaction is committed.
    Transaction {
        /// How long until its producer is first asked, if not the default.
        first_check: Option<Duration>,
        /// Who is asked, from [`Leader::use_checker`]; by default any producer of the topic.
        checker: Option<TopicId>,
    },
}

/// A message to send. The service has checked it against the [`limits`](crate::limits).
#[derive(Clone, Debug)]
pub struct Outgoing {
    /// The message.
    pub message: Message,
    /// When it is delivered.
    pub timing: Timing,
    /// Present if a resend is to be stored only once.
    pub sequence: Option<Sequence>,
}

impl Outgoing {
    /// A message for delivery at once.
    pub fn new(message: Message) -> Self {
        Self { message, timing: Timing::Now, sequence: None }
    }
}

/// Where a message was stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Receipt {
    /// Its address in its topic. If it has a ticket, this is its address in the topic where it waits.
    pub address: Address,
    /// What recalls a timed message or ends a transaction.
    pub ticket: Option<Ticket>,
}

impl Leader {
    /// Finds or makes the topic `name` for sending. Without a `queue`, the queues take turns.
    pub fn route(&mut self, name: &str, queue: Option<u32>, now: Time) -> Result<Route> {
        require!(
            matches!(Role::of(name), Role::Plain | Role::DeadLetters),
            IllegalTopic,
            "only the broker writes to the topic {}",
            quoted(name)
        );
        check_not_for_reasons(name)?;
        let topic = self.use_topic(name, now)?;
        if let Some(queue) = queue {
            self.state.check_queue(topic, queue)?;
            return Ok(Route { topic, queue, chosen: true, checks_type: true });
        }
        let next_queue = &mut self.topic_use.get_or_default(topic).next_queue;
        let queue = *next_queue;
        *next_queue = (queue + 1) % self.state.topic(topic).queue_count();
        Ok(Route { topic, queue, chosen: false, checks_type: true })
    }

    /// The route into a group's retry or dead-letter topic, which is made whatever the settings say.
    pub fn route_to_own(&mut self, name: &str, now: Time) -> Result<Route> {
        require!(
            matches!(Role::of(name), Role::Retries | Role::DeadLetters),
            IllegalTopic,
            "{name} is no group's own"
        );
        let topic = self.set_topic(name, None, None, now)?;
        Ok(Route { topic, queue: 0, chosen: true, checks_type: false })
    }

    /// Stores a message. A resend is answered as the first send was, and stores nothing.
    pub fn send(&mut self, route: Route, mut outgoing: Outgoing, now: Time) -> Result<Receipt> {
        let topic = route.topic;
        if let Some(sequence) = outgoing.sequence
            && let Some(address) = self.state.producers().find(self.state.index(), sequence)?
        {
            return self.receipt(address, topic);
        }
        let withheld_until = self.check_send(route, &mut outgoing, now)?;
        let Outgoing { ref message, sequence, timing } = outgoing;
        require!(
            self.takes(topic, Load::one(message.body.len()), now)?,
            QueueFull,
            "the AMQP queue {} is at its length limit",
            self.state.topic(topic).name
        );
        let queue = self.queue_for(route, message);
        let address = match withheld_until {
            None => self.state.end_of(topic, queue),
            Some(_) if message.transactional => self.state.end_of(TopicId::HALF, 0),
            Some(due) => self.state.end_of(TopicId::SCHEDULE, self.config.schedule_queue(due.since(now))),
        };
        let copies = self.addresses_of_copies(route, message, now)?;
        let withheld = withheld_until.map(|due| {
            let waits_for = match timing {
                Timing::Transaction { checker, .. } => WaitsFor::Producer(checker.unwrap_or(topic)),
                Timing::At(_) => WaitsFor::Date,
                Timing::Now | Timing::After(_) | Timing::Level(_) => WaitsFor::Delay,
            };
            record::Withheld { topic: topic.0, queue, due: due.0, waits_for: waits_for.number() }
        });
        let stored = Event::Stored(Stored {
            address: address.into(),
            message: outgoing.message.into(),
            sequence: sequence.map(Into::into),
            withheld,
            copies,
            lifetime: None,
        });
        self.traffic.stored += 1;
        self.record(now, stored)?;
        self.receipt(address, topic)
    }

    /// Refuses if [`Leader::send`] would refuse `outgoing` for what it is, or for its topic's type.
    pub fn check_outgoing(&mut self, route: Route, outgoing: &mut Outgoing, now: Time) -> Result<()> {
        self.check_send(route, outgoing, now).map(drop)
    }

    /// Refuses if [`Leader::send`] would refuse any of `batch`, so that all or nothing can be stored.
    pub fn check_batch(&mut self, route: Route, batch: &mut [Outgoing], now: Time) -> Result<()> {
        if batch.len() < 2 {
            return Ok(());
        }
        let mut load = Load::default();
        let mut footprint = Footprint::default();
        for outgoing in &mut *batch {
            self.check_send(route, outgoing, now)?;
            load.add(outgoing.message.body.len());
            footprint.add(&outgoing.message, 1);
        }
        self.require_room(Tier::Sends, Some(route.topic), footprint.room_needed(self.state.store()))?;
        self.check_lite_topics(route.topic, batch)?;
        require!(
            self.takes(route.topic, load, now)?,
            QueueFull,
            "a batch of {} would take the AMQP queue {} over its length limit",
            batch.len(),
            self.state.topic(route.topic).name
        );
        Ok(())
    }

    /// Whether a topic takes `load`. It does unless it is an AMQP queue that refuses when it is full.
    fn takes(&mut self, topic: TopicId, load: Load, now: Time) -> Result<bool> {
        match self.state.topic(topic).amqp_queue {
            Some(queue) => Ok(self.overflow_with(queue, load, self.quota(), now)?.is_none()),
            None => Ok(true),
        }
    }

    /// Refuses unless all the lite topics that `batch` is for exist or can be made.
    fn check_lite_topics(&self, parent: TopicId, batch: &[Outgoing]) -> Result<()> {
        let catalog = self.state.catalog();
        let mut missing = BTreeSet::new();
        for name in batch.iter().map(|outgoing| &outgoing.message.lite_topic).filter(|name| !name.is_empty())
        {
            if catalog.topic_id(&self.full_lite_topic_name(parent, name)?).is_none() {
                missing.insert(name);
            }
        }
        let most = self.config.max_topics;
        require!(
            missing.is_empty() || catalog.topic_count() + missing.len() <= most,
            TooMany,
            "the batch's new lite topics would make more than {most} topics, which is the limit (max_topics)"
        );
        Ok(())
    }

    /// Marks the message with its delivery time, or as transactional. Gives the time until which it
    /// is withheld, if it is.
    fn check_send(&mut self, route: Route, outgoing: &mut Outgoing, now: Time) -> Result<Option<Time>> {
        let deliver_at = self.delivery_time(outgoing.timing, now)?;
        let message = &mut outgoing.message;
        message.deliver_at = deliver_at.unwrap_or_default().0;
        message.transactional = matches!(outgoing.timing, Timing::Transaction { .. });
        require!(
            message.lite_topic.is_empty() || message.message_type() == MessageType::Lite,
            WrongMessageType,
            "a message for a lite topic can be neither timed nor in a transaction"
        );
        if route.checks_type {
            self.state.check_accepts(route.topic, message.message_type())?;
        }
        self.require_room(Tier::Sends, Some(route.topic), message.body.len())?;
        if !message.reserved.is_empty() {
            self.use_light_queues(route, message, now)?;
        }
        let Timing::Transaction { first_check, .. } = outgoing.timing else {
            return Ok(deliver_at.filter(|&due| due > now));
        };
        let first_check = first_check.unwrap_or(FIRST_CHECK);
        require!(
            first_check <= LATEST_FIRST_CHECK,
            IllegalSetting,
            "a transaction's first check may be an hour away at most"
        );
        Ok(Some(now + first_check))
    }

    fn delivery_time(&self, timing: Timing, now: Time) -> Result<Option<Time>> {
        Ok(match timing {
            Timing::Now | Timing::Level(0) | Timing::Transaction { .. } => None,
            Timing::Level(level) => Some(now + self.config.level(level)),
            Timing::After(delay) => {
                self.config.check_delay(delay)?;
                Some(now + delay)
            }
            Timing::At(time) => {
                self.config.check_delay(time.since(now))?;
                // In a message, a time of zero means that it is not timed.
                Some(time.max(Time(1)))
            }
        })
    }

    /// The messages of one message group or lite topic go to one queue, unless the producer chose it.
    fn queue_for(&self, route: Route, message: &Message) -> u32 {
        let order_key =
            if message.message_group.is_empty() { &message.lite_topic } else { &message.message_group };
        if route.chosen || order_key.is_empty() {
            return route.queue;
        }
        self.state.topic(route.topic).queue_for_order(order_key)
    }

    /// Where the message shows besides its topic: in its light queues and in its lite topic.
    fn addresses_of_copies(
        &mut self,
        route: Route,
        message: &Message,
        now: Time,
    ) -> Result<Vec<record::Address>> {
        let mut copies = Vec::new();
        if !message.reserved.is_empty() {
            for light_queue in self.use_light_queues(route, message, now)? {
                copies.push(self.state.end_of(light_queue, 0).into());
            }
        }
        if !message.lite_topic.is_empty() {
            let lite_topic = self.use_lite_topic(route.topic, &message.lite_topic, now)?;
            copies.push(self.state.end_of(lite_topic, 0).into());
        }
        Ok(copies)
    }

    /// Finds or makes the light queues that are to get `message` besides its topic.
    fn use_light_queues(&mut self, route: Route, message: &Message, now: Time) -> Result<BTreeSet<TopicId>> {
        let mut ids = BTreeSet::new();
        for name in message.light_queues() {
            // They had it when it was first sent, and are not to get its retries and dead letters.
            if self.state.require_topic(route.topic)?.role != Role::Plain {
                break;
            }
            require!(
                message.deliver_at == 0 && !message.transactional,
                WrongMessageType,
                "a message for a light queue can be neither timed nor in a transaction"
            );
            require!(
                is_light_queue(name),
                IllegalProperty,
                "{} is not a light queue, as those begin with %LMQ%",
                quoted(name)
            );
            let id = self.use_topic(name, now)?;
            require!(self.state.topic(id).amqp_queue.is_none(), IllegalProperty, "{name} is an AMQP queue");
            if id != route.topic {
                ids.insert(id);
            }
        }
        Ok(ids)
    }

    fn receipt(&self, address: Address, sent_to: TopicId) -> Result<Receipt> {
        if address.topic == sent_to {
            return Ok(Receipt { address, ticket: None });
        }
        let epoch = self.state.tables().epoch_of_withheld(address)?.unwrap_or_default();
        Ok(Receipt { address, ticket: Some(self.state.seal().ticket(address, sent_to, epoch)) })
    }
}
