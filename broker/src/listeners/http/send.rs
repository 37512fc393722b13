//! Sending a body, each of its lines, or the messages of an export.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use axum::Json;
use axum::extract::{FromRequest, Request};
use axum::http::{HeaderMap, StatusCode, header};
use bytes::Bytes;
use reentry_engine::limits::{MAX_BODY, check_message};
use reentry_engine::{Engine, Message, Outgoing, Route, Timing};
use serde::Deserialize;
use serde_json::json;

use super::catalog::Caller;
use super::fault::{Answer, Fault, Path, Query};
use crate::access::Need;
use crate::node::Node;
use crate::text::content;
use crate::text::export::{Destination, Imported, LONGEST_LINE, parse_line};
use crate::text::input::text_of;
use crate::text::lines::{Line, read_lines};
use crate::text::units::Lapse;

pub(super) const MAX_REQUEST: usize = 16 << 20;
/// What a request may become when it is unpacked or decoded.
const MAX_TEXT: usize = 2 * MAX_REQUEST;
const MAX_LINES: usize = 1_000_000;
const LINES_PER_CALL: usize = 1024;
/// About what a message takes in the log and the index beside its body.
const OVERHEAD: usize = 128;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(super) struct Options {
    lines: Option<String>,
    tag: String,
    key: Option<String>,
    message_group: String,
    delay: Option<Lapse>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(super) struct ImportOptions {
    topic: Option<String>,
    change_topic: Option<String>,
}

/// One of the messages of a request that has many.
struct Part<'a> {
    topic: &'a str,
    any_type: bool,
    outgoing: Outgoing,
}

/// A parameter that is on when it is given alone, as in `?lines`.
fn switch(name: &str, value: Option<&str>) -> Result<Option<bool>, Fault> {
    match value {
        None => Ok(None),
        Some("" | "true" | "1") => Ok(Some(true)),
        Some("false" | "0") => Ok(Some(false)),
        Some(_) => Err(Fault::invalid(format!("{name} is true or false"))),
    }
}

fn has_type(headers: &HeaderMap, start: &[u8]) -> bool {
    headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(start))
}

fn too_large(text: String) -> Fault {
    Fault::new(StatusCode::PAYLOAD_TOO_LARGE, text)
}

async fn body_of(request: Request) -> Result<Bytes, Fault> {
    let unsupported = |text| Err(Fault::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, text));
    let is_encoded = request.headers().get(header::CONTENT_ENCODING).is_some_and(|name| name != "identity");
    let is_form = has_type(request.headers(), b"multipart/form-data");
    // It is read in any case, since a client that is still writing would not see the answer.
    let body = Bytes::from_request(request, &()).await;
    if is_encoded {
        return unsupported("the body must have no Content-Encoding");
    }
    if is_form {
        return unsupported("send the body itself, as curl --data-binary does, and not a form");
    }
    body.map_err(|rejection| match rejection.status() {
        StatusCode::PAYLOAD_TOO_LARGE => too_large(format!("a request may have {MAX_REQUEST} bytes")),
        _ => rejection.into(),
    })
}

/// All lines are read before one is stored, so that a body which is no text stores nothing.
fn lines_of(body: &[u8], longest: usize) -> Result<Vec<Line>, Fault> {
    let unreadable = |error| {
        Fault::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, format!("cannot read the body as lines: {error}"))
    };
    let mut text = text_of(body).map_err(unreadable)?.take(MAX_TEXT as u64 + 1);
    let mut lines = Vec::new();
    let keep = |batch| {
        lines.extend(batch);
        lines.len() <= MAX_LINES
    };
    read_lines(&mut text, longest, keep).map_err(unreadable)?;
    if lines.len() > MAX_LINES {
        return Err(too_large(format!("a request may have {MAX_LINES} lines")));
    }
    if text.limit() == 0 {
        return Err(too_large(format!("a request may have {MAX_TEXT} bytes when it is unpacked")));
    }
    Ok(lines)
}

pub(super) async fn send(
    caller: Caller,
    Path(topic): Path<String>,
    Query(options): Query<Options>,
    request: Request,
) -> Answer {
    let is_ndjson = has_type(request.headers(), b"application/x-ndjson");
    let body = body_of(request).await;
    caller.require(&[Need::Publish(&topic)])?;
    let body = body?;
    let Options { lines, tag, key, message_group, delay } = options;
    let (timing, keys) = (delay.map_or(Timing::Now, |delay| Timing::After(delay.0)), Vec::from_iter(key));
    let id = crate::unguessable().to_uppercase();
    let template = Outgoing {
        timing,
        ..Outgoing::new(Message { id, body: body.clone(), tag, keys, message_group, ..Message::default() })
    };
    if switch("lines", lines.as_deref())?.unwrap_or(is_ndjson) {
        return send_lines(&caller, &topic, template, &body).await;
    }
    check_message(&template.message)?;
    let id = template.message.id.clone();
    caller.node.room().await?;
    let receipt = caller
        .node
        .commit(|engine, now| {
            engine.route(&topic, None, now).and_then(|route| engine.send(route, template, now))
        })
        .await?;
    let (address, ticket) = (receipt.address, receipt.ticket.map(|ticket| ticket.to_string()));
    Ok(Json(
        json!({ "id": id, "topic": topic, "queue": address.queue, "offset": address.offset, "ticket": ticket }),
    ))
}

/// A line that is too long is named and the rest go on, since a shipper would send them all again otherwise.
async fn send_lines(caller: &Caller, topic: &str, mut template: Outgoing, body: &[u8]) -> Answer {
    template.message.body = "-".into();
    check_message(&template.message)?;
    let lines = lines_of(body, MAX_BODY)?;
    let too_large: Vec<_> =
        (1..).zip(&lines).filter(|(_, line)| line.is_none()).map(|(number, _)| number).collect();
    let (empty, bodies): (Vec<_>, Vec<_>) = lines.into_iter().flatten().partition(Bytes::is_empty);
    let room = bodies.iter().map(|body| body.len() + OVERHEAD).sum();
    let parts = bodies.into_iter().map(|body| {
        let message = Message { body, ..template.message.clone() };
        Part {
            topic,
            any_type: false,
            outgoing: Outgoing { message, timing: template.timing, sequence: None },
        }
    });
    let sent = store_all(&caller.node, [topic].into(), room, parts).await?;
    Ok(Json(json!({ "sent": sent, "empty": empty.len(), "failed": too_large.len(), "too_large": too_large })))
}

/// Sends the lines of an export. If one of them is refused, none is sent.
pub(super) async fn import(caller: Caller, Query(options): Query<ImportOptions>, request: Request) -> Answer {
    let body = body_of(request).await;
    caller.require(&[options.topic.as_deref().map_or(Need::Anything, Need::Publish)])?;
    let changes_topic = switch("change_topic", options.change_topic.as_deref())?.unwrap_or(false);
    if changes_topic && options.topic.is_none() {
        return Err(Fault::invalid("change_topic needs a topic"));
    }
    let destination = Destination { topic: options.topic.as_deref(), changes_topic, option: "change_topic" };

    let lines = lines_of(&body?, LONGEST_LINE)?;
    let line_count = lines.len();
    let mut topics = Vec::new();
    let mut messages = Vec::new();
    for (number, line) in (1..).zip(lines) {
        let refuse =
            |problem| Fault::invalid(format!("nothing was sent, because of line {number}: {problem}"));
        let line = line.ok_or_else(|| refuse("it is too long".into()))?;
        if line.trim_ascii().is_empty() {
            continue;
        }
        let Imported { topic, outgoing } =
            parse_line(&line, destination).map_err(|error| refuse(format!("{error:#}")))?;
        messages.push((number, outgoing.any_type, content::outgoing(outgoing, None)?));
        topics.push(topic);
        tokio::task::coop::consume_budget().await;
    }
    let distinct = BTreeSet::from_iter(topics.iter().map(String::as_str));
    caller.require(&Vec::from_iter(distinct.iter().copied().map(Need::Publish)))?;
    for (topic, (number, any_type, outgoing)) in topics.iter().zip(&mut messages) {
        caller.drop_foreign_exchange(topic, &mut outgoing.message);
        let checked = caller.node.run(|engine, now| {
            let route = engine.route(topic, Some(0), now)?;
            engine.check_outgoing(if *any_type { route.for_any_type() } else { route }, outgoing, now)
        });
        checked.map_err(|error| match error.refusal() {
            Some(kind) => kind.because(format!("nothing was sent, because of line {number}: {error}")),
            None => error,
        })?;
        tokio::task::coop::consume_budget().await;
    }

    let room =
        messages.iter().map(|(.., outgoing)| prost::Message::encoded_len(&outgoing.message) + OVERHEAD).sum();
    let parts = topics.iter().zip(messages);
    let parts: Vec<_> =
        parts.map(|(topic, (_, any_type, outgoing))| Part { topic, any_type, outgoing }).collect();
    let sent = store_all(&caller.node, distinct, room, parts.into_iter()).await?;
    Ok(Json(json!({ "sent": sent, "empty": line_count - sent })))
}

/// Gives each message an id and stores it, in order, and gives how many there were. Asking first for
/// all of their `topics` and `room` spares a part being stored.
async fn store_all<'a>(
    node: &Node,
    topics: BTreeSet<&str>,
    room: usize,
    parts: impl Iterator<Item = Part<'a>>,
) -> Result<usize, Fault> {
    node.room().await?;
    // One queue of each topic keeps its messages in order.
    let mut queues = BTreeMap::new();
    for topic in topics {
        let queue = node.run(|engine, now| {
            engine.check_room(room)?;
            Ok(engine.route(topic, None, now)?.queue())
        })?;
        queues.insert(topic, queue);
    }
    let id_prefix = crate::unguessable()[..24].to_uppercase();
    let mut parts = parts.peekable();
    let mut sent = 0;
    while parts.peek().is_some() {
        let store = |engine: &mut Engine, now| {
            let mut last: Option<((&str, Option<u32>), Route)> = None;
            for Part { topic, any_type, mut outgoing } in parts.by_ref().take(LINES_PER_CALL) {
                let message = &mut outgoing.message;
                message.id = format!("{id_prefix}{sent:08X}");
                let has_own_queue = !message.message_group.is_empty() || !message.lite_topic.is_empty();
                let queue = if has_own_queue { None } else { Some(queues[topic]) };
                let route = match last {
                    Some((way, route)) if way == (topic, queue) => route,
                    _ => engine.route(topic, queue, now)?,
                };
                last = Some(((topic, queue), route));
                engine.send(if any_type { route.for_any_type() } else { route }, outgoing, now)?;
                sent += 1;
            }
            Ok(())
        };
        if let Err(error) = node.run(store) {
            node.commit(|_, _| Ok(())).await?;
            let refusal = error
                .refusal()
                .filter(|_| sent > 0)
                .map(|it| it.because(format!("after {sent} lines were stored: {error}")));
            return Err(refusal.unwrap_or(error).into());
        }
        node.room().await?;
        tokio::task::yield_now().await;
    }
    node.commit(|_, _| Ok(())).await?;
    Ok(sent)
}
