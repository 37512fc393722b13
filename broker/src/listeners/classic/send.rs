//! Sends: single, batched, timed or in a transaction.

use std::time::Duration;

use bytes::{Buf, Bytes, TryGetError};
use reentry_engine::limits::check_body;
use reentry_engine::{Codec, Engine, Message, Outgoing, RETRY_PREFIX, Receipt, Route, Time, Timing, quoted};

use super::codes::{ILLEGAL_MESSAGE, SEND, SEND_BATCH, SEND_REPLY};
use super::record::{self, MAX_PROPERTIES, Properties, REGION};
use super::request::{Fault, Outcome, success};
use super::rights::is_reply_address;
use super::wire::{self, Command, take_sized};
use super::{Session, lenient, recall};
use crate::access::Need;

/// The fields of a send, which its newer codes name by letters.
pub(super) struct Send<'a> {
    pub producer_group: &'a str,
    pub topic: &'a str,
    /// None leaves the choice to the broker.
    pub queue: Option<u32>,
    pub codec: Codec,
    pub born_at: Time,
    pub flag: i32,
    pub properties: Properties<'a>,
    pub reconsume_times: u32,
    pub max_reconsume_times: Option<i32>,
    is_batch: bool,
}

fn checked_properties(text: &str) -> Outcome<Properties<'_>> {
    match text.len() {
        ..=MAX_PROPERTIES => Ok(Properties::parse(text)),
        size => Err(Fault(
            ILLEGAL_MESSAGE,
            format!("the properties have {size} bytes, and the limit is {MAX_PROPERTIES}"),
        )),
    }
}

fn field_name(request: &Command, long: &'static str, letter: &'static str) -> &'static str {
    if matches!(request.code, SEND | SEND_REPLY) { long } else { letter }
}

pub(super) fn topic(request: &Command) -> Outcome<&str> {
    request.text(field_name(request, "topic", "b"))
}

impl<'a> Send<'a> {
    pub fn parse(request: &'a Command) -> Outcome<Self> {
        let name = |long, letter| field_name(request, long, letter);
        Ok(Self {
            producer_group: request.optional_text(name("producerGroup", "a")).unwrap_or_default(),
            topic: topic(request)?,
            queue: request.optional::<i32>(name("queueId", "e"))?.and_then(|queue| queue.try_into().ok()),
            codec: record::codec(request.optional(name("sysFlag", "f"))?.unwrap_or(0)),
            born_at: Time::from_millis(request.optional(name("bornTimestamp", "g"))?.unwrap_or(0)),
            flag: request.optional(name("flag", "h"))?.unwrap_or(0),
            properties: checked_properties(
                request.optional_text(name("properties", "i")).unwrap_or_default(),
            )?,
            reconsume_times: request.optional::<i32>(name("reconsumeTimes", "j"))?.unwrap_or(0).max(0) as u32,
            max_reconsume_times: request.optional(name("maxReconsumeTimes", "l"))?,
            is_batch: request.code == SEND_BATCH || request.flag(name("batch", "m")) == Some(true),
        })
    }

    fn timing(&self, properties: &Properties) -> Outcome<Timing> {
        let number = |name: &str| {
            let unreadable =
                |text| Fault(ILLEGAL_MESSAGE, format!("the property {name} cannot be {}", quoted(text)));
            properties.get(name).map(|text| text.parse::<i64>().map_err(|_| unreadable(text))).transpose()
        };
        let positive = |number: i64| number.max(0) as u64;
        if properties.get("TIMER_DEL_UNIQKEY").is_some() {
            let cause = "the property TIMER_DEL_UNIQKEY is not supported; recall the message by its handle";
            return Err(Fault(ILLEGAL_MESSAGE, cause.into()));
        }
        // A consumer that sends a delivered message on does not mean it to wait again.
        let has_waited = properties.get("TIMER_OUT_MS").is_some();
        let timer = if let Some(level @ 1..) = number("DELAY")? {
            Timing::Level(level.try_into().unwrap_or(u32::MAX))
        } else if !has_waited && let Some(seconds) = number("TIMER_DELAY_SEC")? {
            Timing::After(Duration::from_secs(positive(seconds)))
        } else if !has_waited && let Some(millis) = number("TIMER_DELAY_MS")? {
            Timing::After(Duration::from_millis(positive(millis)))
        } else {
            number("TIMER_DELIVER_MS")?.map_or(Timing::Now, |at| Timing::At(Time::from_millis(at)))
        };
        // A retry of a committed message still has that property.
        if !properties.get("TRAN_MSG").is_some_and(lenient::is_true) || self.topic.starts_with(RETRY_PREFIX) {
            return Ok(timer);
        }
        if timer != Timing::Now && !has_waited {
            return Err(Fault(ILLEGAL_MESSAGE, "a message in a transaction cannot be timed".into()));
        }
        let immunity = properties.get("CHECK_IMMUNITY_TIME_IN_SECONDS").and_then(|text| text.parse().ok());
        Ok(Timing::Transaction { first_check: immunity.map(Duration::from_secs), checker: None })
    }

    pub fn outgoing(
        &self,
        properties: &Properties,
        flag: i32,
        body: Bytes,
        session: &Session,
    ) -> Outcome<Outgoing> {
        let (born_at, born_host) = (self.born_at.0, session.peer.name.clone());
        let mut message = Message {
            flag,
            codec: self.codec.into(),
            born_at,
            born_host,
            ..record::message(properties, body)
        };
        // The reply is to reach this user's client, and no other that has taken the same id.
        // A request that a consumer sends on has its address already.
        if let Some(asker) = message.reserved.get_mut("REPLY_TO_CLIENT")
            && !is_reply_address(asker)
        {
            *asker = session.caller.reply_address(asker);
        }
        Ok(Outgoing { message, timing: self.timing(properties)?, sequence: None })
    }

    fn batch(&self, body: &Bytes, session: &Session) -> Outcome<Vec<Outgoing>> {
        let (mut rest, mut batch) = (&body[..], Vec::new());
        while !rest.is_empty() {
            let malformed =
                || Fault(ILLEGAL_MESSAGE, format!("message {} of the batch is malformed", batch.len() + 1));
            let (flag, part, properties) = batch_entry(&mut rest).map_err(|_| malformed())?;
            let properties = wire::text(properties);
            let properties = checked_properties(&properties)?;
            check_body(part)?;
            batch.push(self.outgoing(&properties, flag, body.slice_ref(part), session)?);
        }
        match batch.iter().any(|outgoing| matches!(outgoing.timing, Timing::Transaction { .. })) {
            true => Err(Fault(ILLEGAL_MESSAGE, "a batch cannot be in a transaction".into())),
            false => Ok(batch),
        }
    }
}

/// Takes a message's flag, body and properties from the front of a batch.
fn batch_entry<'a>(rest: &mut &'a [u8]) -> Result<(i32, &'a [u8], &'a [u8]), TryGetError> {
    // Its size, and two fields that clients leave zero.
    rest.try_copy_to_slice(&mut [0; 12])?;
    Ok((rest.try_get_i32()?, take_sized(rest, 4)?, take_sized(rest, 2)?))
}

impl Session {
    pub(super) fn send(&self, request: &Command) -> Outcome {
        check_body(&request.body)?;
        let send = Send::parse(request)?;
        let mut batch = match send.is_batch {
            true => send.batch(&request.body, self)?,
            false => vec![send.outgoing(&send.properties, send.flag, request.body.clone(), self)?],
        };
        if let Some(group) = send.topic.strip_prefix(RETRY_PREFIX) {
            return match batch.pop().filter(|_| !send.is_batch) {
                Some(outgoing) => self.send_as_retry(group, &send, outgoing),
                None => Err(Fault(ILLEGAL_MESSAGE, "a batch cannot go to a retry topic".into())),
            };
        }
        Ok(self.run(|engine, now| {
            for light_queue in batch.iter().flat_map(|outgoing| outgoing.message.light_queues()) {
                self.caller.require(engine, Need::Publish(light_queue))?;
            }
            let route = engine.route(send.topic, send.queue, now)?.for_any_type();
            if let Timing::Transaction { checker, .. } = &mut batch[0].timing {
                let group = send.properties.get("PGROUP").unwrap_or(send.producer_group);
                let own = *checker.insert(engine.use_checker(self.caller.user(), group, now)?);
                *self.peer.producer.lock() = self.caller.clone();
                self.peer.checkers.send_if_modified(|checkers| checkers.insert(own));
            }
            self.store(engine, send.topic, route, batch, now)
        })?)
    }

    /// Stores all of `batch` or none, and gives the response.
    pub(super) fn store(
        &self,
        engine: &mut Engine,
        topic: &str,
        route: Route,
        mut batch: Vec<Outgoing>,
        now: Time,
    ) -> reentry_engine::Result<Command> {
        let mut response = success().with("transactionId", &batch[0].message.id);
        let is_single = batch.len() == 1;
        let (mut ids, mut first_offset) = (String::new(), None);
        engine.check_batch(route, &mut batch, now)?;
        for outgoing in batch {
            let Receipt { address, ticket } = engine.send(route, outgoing, now)?;
            if is_single
                && let Some(ticket) = ticket
                && let Some(due) = engine.timer_due(address)?
            {
                let handle = recall::handle(topic, due, &response.fields["transactionId"], ticket);
                response = response.with("recallHandle", handle);
            }
            let id = record::offset_id(self.store_host(), engine.flat_id(address));
            ids = if ids.is_empty() { id } else { ids + "," + &id };
            first_offset.get_or_insert(address.offset);
        }
        Ok(stored(response, &ids, route.queue(), first_offset.unwrap_or_default()))
    }

    /// The response to a send that stores nothing new.
    pub(super) fn stored_as(&self, flat_id: u64, offset: u64) -> Command {
        stored(success(), &record::offset_id(self.store_host(), flat_id), 0, offset)
    }
}

/// Adds to a response where a send is stored.
fn stored(response: Command, offset_ids: &str, queue: u32, offset: u64) -> Command {
    let response = response.with("msgId", offset_ids).with("queueId", queue).with("queueOffset", offset);
    response.with("MSG_REGION", REGION).with("TRACE_ON", "true")
}
