//! Sends: single, batched, timed or in a transaction.

use std::time::Duration;

use bytes::{Buf, Bytes, TryGetError};
use reentry_engine::limits::check_body;
use reentry_engine::{Codec, Message, Outgoing, RETRY_PREFIX, Time, Timing, quoted};

use super::codes::{ILLEGAL_MESSAGE, SEND, SEND_BATCH, SEND_REPLY};
use super::record::{self, MAX_PROPERTIES, Properties, REGION};
use super::request::{Fault, Outcome, success};
use super::session::Session;
use super::wire::{self, Command, take_sized};
use super::{lenient, recall};
use crate::net::memory::swell;
use crate::service::classic::{RetryClaim, Sending, Sent, Stored};

/// The fields of a send, which its newer codes name by letters.
pub(super) struct Send<'a> {
    pub producer_group: &'a str,
    pub topic: &'a str,
    /// None leaves the choice to the broker.
    queue: Option<u32>,
    codec: Codec,
    pub born_at: Time,
    pub flag: i32,
    pub properties: Properties<'a>,
    reconsume_times: u32,
    max_reconsume_times: Option<i32>,
    is_batch: bool,
}

/// The delay level that a client asks for after a message's first failure.
const FIRST_RETRY_LEVEL: u32 = 3;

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

fn topic(request: &Command) -> Outcome<&str> {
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
        let message = Message {
            flag,
            codec: self.codec,
            born_at: self.born_at.0,
            born_host: session.peer.connection.name.clone(),
            ..record::message(properties, body)
        };
        Ok(Outgoing { message, timing: self.timing(properties)?, sequence: None })
    }

    fn batch(&self, body: &Bytes, session: &Session) -> Outcome<Vec<Outgoing>> {
        let too_large = |problem| Fault(ILLEGAL_MESSAGE, format!("the batch is refused: {problem}"));
        let mut rest = &body[..];
        let mut entries = Vec::new();
        let mut parsed = 0;
        while !rest.is_empty() {
            let malformed =
                || Fault(ILLEGAL_MESSAGE, format!("message {} of the batch is malformed", entries.len() + 1));
            entries.push(batch_entry(&mut rest).map_err(|_| malformed())?);
            parsed += size_of::<Outgoing>();
            swell::check(body.len(), parsed).map_err(too_large)?;
        }
        let mut batch = Vec::with_capacity(entries.len());
        for (flag, part, properties) in entries {
            let properties = wire::text(properties);
            let properties = checked_properties(&properties)?;
            let outgoing = self.outgoing(&properties, flag, body.slice_ref(part), session)?;
            parsed += swell::VALUE * (outgoing.message.keys.len() + outgoing.message.properties.len());
            swell::check(body.len(), parsed).map_err(too_large)?;
            batch.push(outgoing);
        }
        Ok(batch)
    }

    /// Java's client takes the count out of a message at its first try to send it, so a second try says zero.
    /// The delay level of a consumer's own copy still shows the count.
    fn failures_claimed(&self) -> u32 {
        let level = self.properties.get("DELAY").and_then(|level| level.parse::<u32>().ok());
        match level.filter(|_| self.reconsume_times == 0 && self.properties.get("RETRY_TOPIC").is_some()) {
            Some(level) => level.saturating_sub(FIRST_RETRY_LEVEL - 1),
            None => self.reconsume_times,
        }
    }

    fn sending(&self) -> Sending<'a> {
        Sending {
            queue: self.queue,
            is_batch: self.is_batch,
            producer_group: self.properties.get("PGROUP").unwrap_or(self.producer_group),
            retry: RetryClaim {
                first_topic: self.properties.get("RETRY_TOPIC"),
                reconsume_times: self.failures_claimed(),
                max_reconsume_times: self.max_reconsume_times,
            },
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
        let producer = self.caller().producer(topic(request)?)?;
        // The body of a batch has the same limits as that of each message in it.
        check_body(&request.body)?;
        let send = Send::parse(request)?;
        let batch = match send.is_batch {
            true => send.batch(&request.body, self)?,
            false => vec![send.outgoing(&send.properties, send.flag, request.body.clone(), self)?],
        };
        let mut response = success();
        response.fields.push_text("transactionId", &batch[0].message.id);
        Ok(match self.classic.send(&producer, &send.sending(), batch)? {
            Sent::Stored(stored) => self.with_stored(response, send.topic, &stored),
            Sent::AsFailure { physical_offset, offset } => self.stored_as(physical_offset, offset),
        })
    }

    /// Completes the response to a send. It has the id of the first message as its `transactionId`.
    #[inline]
    pub(super) fn with_stored(&self, mut response: Command, topic: &str, stored: &Stored) -> Command {
        if let Some((due, ticket)) = stored.recall {
            let handle = recall::handle(topic, due, &response.fields["transactionId"], ticket);
            response = response.with("recallHandle", handle);
        }
        let mut ids = record::offset_id(self.peer.store_host, stored.first_physical_offset);
        for &physical_offset in &stored.other_physical_offsets {
            ids.push(',');
            ids.push_str(&record::offset_id(self.peer.store_host, physical_offset));
        }
        with_place(response, &ids, stored.queue, stored.offset)
    }

    /// The response to a send that stores nothing new.
    pub(super) fn stored_as(&self, physical_offset: u64, offset: u64) -> Command {
        with_place(success(), &record::offset_id(self.peer.store_host, physical_offset), 0, offset)
    }
}

/// Adds to a response where a send is stored.
#[inline]
fn with_place(mut response: Command, offset_ids: &str, queue: u32, offset: u64) -> Command {
    let fields = &mut response.fields;
    fields.push_text("msgId", offset_ids);
    fields.push_text("queueId", itoa::Buffer::new().format(queue));
    fields.push_text("queueOffset", itoa::Buffer::new().format(offset));
    fields.push_text("MSG_REGION", REGION);
    fields.push_text("TRACE_ON", "true");
    response
}
