//! Converts the content of a message between the engine's form and that of `reentry.v1` and exports.

use std::time::Duration;

use reentry_engine::amqp::Envelope;
use reentry_engine::limits::{check_body, check_lite_topic_name, check_message, is_reserved_property};
use reentry_engine::{Message, Outgoing, Refusal, Result, Sequence, Time, Timing, quoted};
use reentry_proto::v1;

/// Those of RocketMQ's own properties that belong to a message, and not to one send of it.
const CLASSIC_PROPERTIES: [&str; 7] =
    ["BUYER_ID", "CORRELATION_ID", "EXTEND_UNIQ_INFO", "INSTANCE_ID", "MSG_TYPE", "REPLY_TO_CLIENT", "TTL"];
/// The classic protocol writes all texts of a message as one, with these between them.
const SEPARATORS: [char; 2] = ['\u{1}', '\u{2}'];
/// The classic protocol gives that one text a length of 16 bits, with a sign.
const MAX_TEXT_BYTES: usize = i16::MAX as usize;

#[inline]
pub(crate) fn content_of(message: Message) -> v1::Content {
    let extras = extras_of(&message);
    let Message { body, tag, keys, properties, message_group, envelope, .. } = message;
    let amqp_properties = envelope.map(|envelope| envelope.properties).unwrap_or_default();
    v1::Content { body, tag, keys, properties, message_group, amqp_properties, extras }
}

/// Few messages have extras, so nothing is allocated for a message that has none.
#[inline]
fn extras_of(message: &Message) -> Option<Box<v1::Extras>> {
    let envelope = message.envelope.as_ref();
    let exchange = envelope.map_or("", |envelope| &envelope.exchange);
    let routing_key = envelope.map(|envelope| &envelope.routing_key).filter(|&key| *key != message.tag);
    let classic = message.reserved.iter().filter(|(name, _)| CLASSIC_PROPERTIES.contains(&name.as_str()));
    let has_none = message.lite_topic.is_empty()
        && message.trace_context.is_empty()
        && message.flag == 0
        && exchange.is_empty()
        && routing_key.is_none()
        && classic.clone().next().is_none();
    if has_none {
        return None;
    }
    Some(Box::new(v1::Extras {
        lite_topic: message.lite_topic.clone(),
        trace_context: message.trace_context.clone(),
        flag: message.flag,
        classic_properties: classic.map(|(name, value)| (name.clone(), value.clone())).collect(),
        amqp_exchange: exchange.into(),
        amqp_routing_key: routing_key.cloned().unwrap_or_default(),
    }))
}

#[inline]
pub(crate) fn outgoing(outgoing: v1::Outgoing, sequence: Option<Sequence>) -> Result<Outgoing> {
    use v1::outgoing::Timing as Wire;
    let timing = match outgoing.timing {
        None => Timing::Now,
        Some(Wire::Delay(delay)) => Timing::After(Duration::from_micros(delay)),
        Some(Wire::DelayLevel(level)) => Timing::Level(level),
        Some(Wire::DeliverAt(time)) => Timing::At(Time(time)),
        Some(Wire::Transaction(wait)) => Timing::Transaction {
            first_check: (wait > 0).then(|| Duration::from_micros(wait)),
            checker: None,
        },
    };
    let message = message_of(outgoing.content.unwrap_or_default(), outgoing.lenient)?;
    Ok(Outgoing { message, timing, sequence })
}

/// Also checks the message against the limits. With `is_lenient`, only the classic protocol's limits apply.
#[inline]
pub(super) fn message_of(content: v1::Content, is_lenient: bool) -> Result<Message> {
    let v1::Content { body, tag, keys, properties, message_group, amqp_properties, extras } = content;
    let mut message = Message { body, tag, keys, properties, message_group, ..Message::default() };
    if !amqp_properties.is_empty() {
        message.envelope = Some(Box::new(Envelope::restored(amqp_properties, &message.tag)?));
    }
    if let Some(extras) = extras {
        let v1::Extras {
            lite_topic,
            trace_context,
            flag,
            classic_properties,
            amqp_exchange,
            amqp_routing_key,
        } = *extras;
        restore_route(&mut message, amqp_exchange, amqp_routing_key)?;
        if let Some(name) =
            classic_properties.keys().find(|name| !CLASSIC_PROPERTIES.contains(&name.as_str()))
        {
            let problem =
                format!("{} is none of the classic properties {CLASSIC_PROPERTIES:?}", quoted(name));
            return Err(Refusal::IllegalProperty.because(problem));
        }
        message = Message { lite_topic, trace_context, flag, reserved: classic_properties, ..message };
        check_texts(&message)?;
    }
    if is_lenient {
        check_leniently(&message)?;
    } else {
        check_message(&message)?;
    }
    Ok(message)
}

fn restore_route(message: &mut Message, exchange: String, routing_key: String) -> Result<()> {
    if exchange.is_empty() && routing_key.is_empty() {
        return Ok(());
    }
    let fits = exchange.len().max(routing_key.len()) <= u8::MAX.into();
    let envelope = match &mut message.envelope {
        Some(envelope) if fits => envelope,
        _ => {
            let problem =
                "amqp_exchange and amqp_routing_key need amqp_properties, and may have 255 bytes each";
            return Err(Refusal::IllegalProperty.because(problem));
        }
    };
    envelope.exchange = exchange;
    if !routing_key.is_empty() {
        envelope.routing_key = routing_key;
    }
    Ok(())
}

/// The loosest checks of any listener, so that every stored message can come back from an export.
fn check_leniently(message: &Message) -> Result<()> {
    if !message.body.is_empty() || message.envelope.is_none() {
        check_body(&message.body)?;
    }
    if !message.lite_topic.is_empty() {
        check_lite_topic_name(&message.lite_topic)?;
    }
    if let Some(name) = message.properties.keys().find(|name| is_reserved_property(name)) {
        return Err(
            Refusal::IllegalProperty.because(format!("the property name {} is reserved", quoted(name)))
        );
    }
    check_texts(message)
}

/// Refuses what a classic consumer could not be given.
fn check_texts(message: &Message) -> Result<()> {
    let properties =
        message.properties.iter().chain(&message.reserved).flat_map(|(name, value)| [name, value]);
    let others = [&message.tag, &message.message_group, &message.trace_context];
    let mut bytes = 0;
    for text in properties.chain(&message.keys).chain(others) {
        if text.contains(SEPARATORS) {
            let problem =
                format!("{} has the control character 1 or 2, which separate properties", quoted(text));
            return Err(Refusal::IllegalProperty.because(problem));
        }
        // Even an empty text takes a separator.
        bytes += text.len() + 1;
    }
    if bytes > MAX_TEXT_BYTES {
        let problem = format!(
            "the properties, tag and keys have {bytes} bytes together, and the limit is {MAX_TEXT_BYTES}"
        );
        return Err(Refusal::PropertiesTooLarge.because(problem));
    }
    Ok(())
}
