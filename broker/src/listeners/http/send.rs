//! Sending a body, each of its lines, or the messages of an export.

use std::collections::BTreeMap;
use std::io::Read;

use axum::Json;
use axum::extract::{DefaultBodyLimit, FromRequest, Request};
use axum::http::{HeaderMap, StatusCode, header};
use bytes::Bytes;
use reentry_engine::limits::MAX_BODY;
use reentry_engine::{Message, Outgoing, Timing, quoted};
use serde::de::value::MapDeserializer;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::error::ApiError;
use super::extract::{Path, Query, parse_switch};
use super::upload::MAX_REQUEST;
use crate::service::{Caller, ExportedLine, Producer};
use crate::text::export::{Destination, Imported, LONGEST_LINE, parse_line};
use crate::text::input::text_of;
use crate::text::json::Receipt;
use crate::text::lines::{Line, read_lines};
use crate::text::units::{TextDuration, parse_property, parse_time};

/// What a request may become when it is unpacked or decoded.
const MAX_TEXT: usize = 2 * MAX_REQUEST;
const MAX_LINES: usize = 1_000_000;

pub(super) fn routes() -> OpenApiRouter {
    OpenApiRouter::default()
        .routes(routes!(send))
        .routes(routes!(import))
        .layer(DefaultBodyLimit::max(MAX_REQUEST))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(deny_unknown_fields, default)]
#[into_params(parameter_in = Query)]
struct SendOptions {
    /// Send each line of the body as a message.
    #[param(value_type = Option<bool>)]
    lines: Option<String>,
    tag: String,
    /// It may be repeated.
    key: Vec<String>,
    /// NAME=VALUE. It may be repeated.
    property: Vec<String>,
    message_group: String,
    /// Deliver after this time.
    delay: Option<TextDuration>,
    /// Deliver after the delay of this level.
    #[param(value_type = Option<u32>)]
    delay_level: Option<String>,
    /// Deliver at this time.
    at: Option<String>,
    /// Hold the message until its transaction is committed.
    #[param(value_type = Option<bool>)]
    transaction: Option<String>,
}

impl SendOptions {
    fn parse(mut pairs: Vec<(String, String)>) -> Result<Self, ApiError> {
        let mut take_all = |wanted: &str| {
            Vec::from_iter(pairs.extract_if(.., |(name, _)| name == wanted).map(|(_, value)| value))
        };
        let (key, property) = (take_all("key"), take_all("property"));
        let others = Self::deserialize(MapDeserializer::new(
            pairs.into_iter().map(|(name, value)| (name, Value::String(value))),
        ));
        Ok(Self { key, property, ..others.map_err(ApiError::invalid)? })
    }

    fn timing(&self) -> Result<Timing, ApiError> {
        let is_transaction = parse_switch("transaction", self.transaction.as_deref())?.unwrap_or(false);
        let level = self.delay_level.as_deref().map(str::parse).transpose();
        let level = level.map_err(|_| ApiError::invalid("delay_level is the number of a level"))?;
        let time = self.at.as_deref().map(parse_time).transpose().map_err(ApiError::invalid)?;
        let timings = [
            self.delay.map(|delay| Timing::After(delay.0)),
            level.map(Timing::Level),
            time.map(|time| Timing::At(time.into())),
            is_transaction.then_some(Timing::Transaction { first_check: None, checker: None }),
        ];
        match Vec::from_iter(timings.into_iter().flatten())[..] {
            [] => Ok(Timing::Now),
            [timing] => Ok(timing),
            _ => Err(ApiError::invalid("give only one of delay, delay_level, at and transaction")),
        }
    }

    fn properties(&self) -> Result<BTreeMap<String, String>, ApiError> {
        let parse = |text: &String| {
            parse_property(text)
                .map_err(|problem| ApiError::invalid(format!("property {}: {problem}", quoted(text))))
        };
        self.property.iter().map(parse).collect()
    }
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(deny_unknown_fields, default)]
#[into_params(parameter_in = Query)]
struct ImportOptions {
    /// For lines that name none. A line that names another is refused.
    topic: Option<String>,
    /// Send all lines to topic.
    #[param(value_type = Option<bool>)]
    change_topic: Option<String>,
}

/// The result of sending one message, or of sending lines.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum SendResult {
    One(Receipt),
    Lines(LinesResult),
}

/// What became of the lines of a body.
#[derive(Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct LinesResult {
    sent: usize,
    /// How many lines were skipped because they were empty.
    empty: usize,
    failed: usize,
    /// A line's number, for each line that was too large to send. The first line is 1.
    too_large: Vec<usize>,
}

/// What became of the lines of an export.
#[derive(Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ImportResult {
    sent: usize,
    /// How many lines were skipped because they were blank.
    empty: usize,
}

fn has_content_type(headers: &HeaderMap, prefix: &[u8]) -> bool {
    headers.get(header::CONTENT_TYPE).is_some_and(|value| value.as_bytes().starts_with(prefix))
}

fn too_large(text: String) -> ApiError {
    ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, text)
}

async fn read_body(request: Request) -> Result<Bytes, ApiError> {
    let unsupported = |text| Err(ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, text));
    let is_encoded = request.headers().get(header::CONTENT_ENCODING).is_some_and(|name| name != "identity");
    let is_form = has_content_type(request.headers(), b"multipart/form-data");
    // The body is read even if it is refused, because a client that is still writing would not see the response.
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

/// All lines are read before one is stored, so that a body which is not text stores nothing.
fn split_into_lines(body: &[u8], longest: usize) -> Result<Vec<Line>, ApiError> {
    let unreadable = |error| {
        ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, format!("cannot read the body as lines: {error}"))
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

/// Send the body or, with lines or as application/x-ndjson, each of its lines
#[utoipa::path(
    post,
    path = "/topics/{topic}/messages",
    params(("topic" = String, Path), SendOptions),
    request_body(content(("application/octet-stream"), ("application/x-ndjson"))),
    responses((status = OK, description = "What was stored", body = SendResult)),
)]
async fn send(
    caller: Caller,
    Path(topic): Path<String>,
    Query(parameters): Query<Vec<(String, String)>>,
    request: Request,
) -> Result<Json<SendResult>, ApiError> {
    let options = SendOptions::parse(parameters)?;
    let is_ndjson = has_content_type(request.headers(), b"application/x-ndjson");
    // A caller who may not send is told that, and not what is wrong with the body.
    let body = read_body(request).await;
    let producer = caller.producer(&topic)?;
    let body = body?;

    let id = crate::unguessable().to_uppercase();
    let timing = options.timing()?;
    let message = Message {
        id: id.clone(),
        body: body.clone(),
        properties: options.properties()?,
        tag: options.tag,
        keys: options.key,
        message_group: options.message_group,
        ..Message::default()
    };
    let outgoing = Outgoing { message, timing, sequence: None };
    if parse_switch("lines", options.lines.as_deref())?.unwrap_or(is_ndjson) {
        if matches!(timing, Timing::Transaction { .. }) {
            return Err(ApiError::invalid("lines cannot be in a transaction"));
        }
        let result = send_lines(&producer, outgoing, &body).await?;
        return Ok(Json(SendResult::Lines(result)));
    }
    let receipt = producer.send(vec![outgoing]).await?.remove(0);
    Ok(Json(SendResult::One(Receipt {
        id,
        topic,
        queue: receipt.address.queue,
        offset: receipt.address.offset,
        ticket: receipt.ticket.map(|ticket| ticket.to_string()),
    })))
}

/// A line that is too long does not fail the request, because a log shipper would then send all lines again.
async fn send_lines(
    producer: &Producer<'_>,
    template: Outgoing,
    body: &[u8],
) -> Result<LinesResult, ApiError> {
    let mut bodies = Vec::new();
    let mut empty = 0;
    let mut too_large = Vec::new();
    for (number, line) in (1..).zip(split_into_lines(body, MAX_BODY)?) {
        match line {
            None => too_large.push(number),
            Some(line) if line.is_empty() => empty += 1,
            Some(line) => bodies.push(line),
        }
    }
    let sent = producer.send_lines(template, bodies).await?;
    Ok(LinesResult { sent, empty, failed: too_large.len(), too_large })
}

/// Send the lines of an export, each to its own topic. If one is no message, none is sent
#[utoipa::path(
    post,
    path = "/import",
    params(ImportOptions),
    request_body(content(("application/x-ndjson"))),
    responses((status = OK, description = "What was stored", body = ImportResult)),
)]
async fn import(
    caller: Caller,
    Query(options): Query<ImportOptions>,
    request: Request,
) -> Result<Json<ImportResult>, ApiError> {
    let body = read_body(request).await;
    caller.check_importing(options.topic.as_deref())?;
    let changes_topic = parse_switch("change_topic", options.change_topic.as_deref())?.unwrap_or(false);
    if changes_topic && options.topic.is_none() {
        return Err(ApiError::invalid("change_topic needs a topic"));
    }
    let destination = Destination { topic: options.topic.as_deref(), changes_topic, option: "change_topic" };

    let lines = split_into_lines(&body?, LONGEST_LINE)?;
    let line_count = lines.len();
    let mut messages = Vec::new();
    for (number, line) in (1..).zip(lines) {
        let refuse =
            |problem| ApiError::invalid(format!("nothing was sent, because of line {number}: {problem}"));
        let line = line.ok_or_else(|| refuse("it is too long".into()))?;
        if line.trim_ascii().is_empty() {
            continue;
        }
        let Imported { topic, outgoing } =
            parse_line(&line, destination).map_err(|error| refuse(format!("{error:#}")))?;
        messages.push(ExportedLine { number, topic, outgoing });
        // Parsing a large request takes long, and other tasks must get their turns.
        tokio::task::coop::consume_budget().await;
    }
    let sent = caller.import(messages).await?;
    Ok(Json(ImportResult { sent, empty: line_count - sent }))
}
