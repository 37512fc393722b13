//! Sending a body, each of its lines, or the messages of an export.

use std::io::Read;

use axum::Json;
use axum::extract::{FromRequest, Request};
use axum::http::{HeaderMap, StatusCode, header};
use bytes::Bytes;
use reentry_engine::limits::MAX_BODY;
use reentry_engine::{Message, Outgoing, Timing};
use serde::Deserialize;
use serde_json::json;

use super::catalog::Caller;
use super::fault::{Answer, Fault, Path, Query};
use crate::service::{ExportedLine, Producer};
use crate::text::export::{Destination, Imported, LONGEST_LINE, parse_line};
use crate::text::input::text_of;
use crate::text::lines::{Line, read_lines};
use crate::text::units::Lapse;

pub(super) const MAX_REQUEST: usize = 16 << 20;
/// What a request may become when it is unpacked or decoded.
const MAX_TEXT: usize = 2 * MAX_REQUEST;
const MAX_LINES: usize = 1_000_000;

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
    let producer = caller.producer(&topic)?;
    let body = body?;
    let Options { lines, tag, key, message_group, delay } = options;
    let (timing, keys) = (delay.map_or(Timing::Now, |delay| Timing::After(delay.0)), Vec::from_iter(key));
    let id = crate::unguessable().to_uppercase();
    let template = Outgoing {
        timing,
        ..Outgoing::new(Message { id, body: body.clone(), tag, keys, message_group, ..Message::default() })
    };
    if switch("lines", lines.as_deref())?.unwrap_or(is_ndjson) {
        return send_lines(&producer, template, &body).await;
    }
    let id = template.message.id.clone();
    let receipt = producer.send(vec![template]).await?[0];
    let (address, ticket) = (receipt.address, receipt.ticket.map(|ticket| ticket.to_string()));
    Ok(Json(
        json!({ "id": id, "topic": topic, "queue": address.queue, "offset": address.offset, "ticket": ticket }),
    ))
}

/// A line that is too long is named and the rest go on, since a shipper would send them all again otherwise.
async fn send_lines(producer: &Producer<'_>, template: Outgoing, body: &[u8]) -> Answer {
    let lines = lines_of(body, MAX_BODY)?;
    let too_large: Vec<_> =
        (1..).zip(&lines).filter(|(_, line)| line.is_none()).map(|(number, _)| number).collect();
    let (empty, bodies): (Vec<_>, Vec<_>) = lines.into_iter().flatten().partition(Bytes::is_empty);
    let sent = producer.send_lines(template, bodies).await?;
    Ok(Json(json!({ "sent": sent, "empty": empty.len(), "failed": too_large.len(), "too_large": too_large })))
}

/// Sends the lines of an export. If one of them is refused, none is sent.
pub(super) async fn import(caller: Caller, Query(options): Query<ImportOptions>, request: Request) -> Answer {
    let body = body_of(request).await;
    caller.check_importing(options.topic.as_deref())?;
    let changes_topic = switch("change_topic", options.change_topic.as_deref())?.unwrap_or(false);
    if changes_topic && options.topic.is_none() {
        return Err(Fault::invalid("change_topic needs a topic"));
    }
    let destination = Destination { topic: options.topic.as_deref(), changes_topic, option: "change_topic" };

    let lines = lines_of(&body?, LONGEST_LINE)?;
    let line_count = lines.len();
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
        messages.push(ExportedLine { number, topic, outgoing });
        tokio::task::coop::consume_budget().await;
    }
    let sent = caller.import(messages).await?;
    Ok(Json(json!({ "sent": sent, "empty": line_count - sent })))
}
