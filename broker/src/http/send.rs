//! Sending a body, or each of its lines.

use axum::Json;
use axum::extract::rejection::BytesRejection;
use axum::http::{HeaderMap, StatusCode, header};
use bytes::Bytes;
use reentry_engine::limits::{MAX_BODY, check_message};
use reentry_engine::{Engine, Message, Outgoing, Timing};
use serde::Deserialize;
use serde_json::json;

use super::catalog::Caller;
use super::fault::{Answer, Fault, Path, Query};
use crate::access::Need;
use crate::text::lines::{decoded, read_lines};
use crate::text::units::Lapse;

pub(super) const MAX_REQUEST: usize = 16 << 20;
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

pub(super) async fn send(
    caller: Caller,
    Path(topic): Path<String>,
    Query(options): Query<Options>,
    headers: HeaderMap,
    body: Result<Bytes, BytesRejection>,
) -> Answer {
    caller.require(&[Need::Publish(&topic)])?;
    if headers.get(header::CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        return Err(Fault::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "the body must not be compressed"));
    }
    let has_type = |start: &[u8]| {
        headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(start))
    };
    if has_type(b"multipart/form-data") {
        return Err(Fault::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "send the body itself, as curl --data-binary does, and not a form",
        ));
    }
    let body = body.map_err(|rejection| match rejection.status() {
        status @ StatusCode::PAYLOAD_TOO_LARGE => {
            Fault::new(status, format!("a request may have {MAX_REQUEST} bytes"))
        }
        _ => rejection.into(),
    })?;
    let Options { lines, tag, key, message_group, delay } = options;
    let (timing, keys) = (delay.map_or(Timing::Now, |delay| Timing::After(delay.0)), Vec::from_iter(key));
    let id = crate::unguessable().to_uppercase();
    let template = Outgoing {
        timing,
        ..Outgoing::new(Message { id, body: body.clone(), tag, keys, message_group, ..Message::default() })
    };
    match lines.as_deref() {
        Some("" | "true" | "1") => return send_lines(&caller, &topic, template, &body).await,
        None if has_type(b"application/x-ndjson") => {
            return send_lines(&caller, &topic, template, &body).await;
        }
        None | Some("false" | "0") => check_message(&template.message)?,
        Some(_) => return Err(Fault::invalid("lines is true or false")),
    }
    let id = template.message.id.clone();
    caller.runtime.room().await?;
    let receipt = caller
        .runtime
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
    if body.iter().filter(|&&byte| byte == b'\n').count() > MAX_LINES {
        return Err(Fault::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("a request may have {MAX_LINES} lines"),
        ));
    }
    let mut lines = Vec::new();
    read_lines(decoded(body), MAX_BODY, |batch| {
        lines.extend(batch);
        true
    })
    .map_err(Fault::invalid)?;
    let too_large: Vec<_> =
        (1..).zip(&lines).filter(|(_, line)| line.is_none()).map(|(number, _)| number).collect();
    let (empty, bodies): (Vec<_>, Vec<_>) = lines.into_iter().flatten().partition(Bytes::is_empty);

    let runtime = &caller.runtime;
    runtime.room().await?;
    // One queue keeps them in order, and asking for all their room first spares a part being stored.
    let queue = runtime.run(|engine, now| {
        engine.check_room(body.len() + OVERHEAD * bodies.len())?;
        Ok(engine.route(topic, None, now)?.queue())
            .map(|queue| template.message.message_group.is_empty().then_some(queue))
    })?;
    let mut sent = 0;
    for chunk in bodies.chunks(LINES_PER_CALL) {
        let store = |engine: &mut Engine, now| {
            let route = engine.route(topic, queue, now)?;
            chunk.iter().try_for_each(|body| {
                let message = Message {
                    id: format!("{}{sent:08X}", &template.message.id[..24]),
                    body: body.clone(),
                    ..template.message.clone()
                };
                engine
                    .send(route, Outgoing { message, timing: template.timing, sequence: None }, now)
                    .map(|_| sent += 1)
            })
        };
        if let Err(error) = runtime.run(store) {
            runtime.commit(|_, _| Ok(())).await?;
            let refusal = error
                .refusal()
                .filter(|_| sent > 0)
                .map(|it| it.because(format!("after {sent} lines were stored: {error}")));
            return Err(refusal.unwrap_or(error).into());
        }
        runtime.room().await?;
        tokio::task::yield_now().await;
    }
    runtime.commit(|_, _| Ok(())).await?;
    Ok(Json(json!({ "sent": sent, "empty": empty.len(), "failed": too_large.len(), "too_large": too_large })))
}
