//! Dead letters, retries, jobs, and finding a message.

use axum::Json;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};
use reentry_engine::Failing;
use reentry_proto::v1;
use serde::Deserialize;
use serde_json::{Value, json};

use super::catalog::Caller;
use super::fault::{Answer, Body, Fault, Path, Query};
use crate::text::json;
use crate::text::units::{micros_since_1970, parse_past};

const DEFAULT_PAGE: u32 = 100;

/// The filters of a list or a job. One that is misspelt is refused, since it would select more.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(super) struct Filters {
    topic: String,
    tag: String,
    key: String,
    id: String,
    ids: Vec<String>,
    since: Option<String>,
    until: Option<String>,
    reason: String,
    body: String,
    from: Option<String>,
    limit: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NewJob {
    action: String,
    #[serde(default)]
    filters: Filters,
    #[serde(default)]
    all: bool,
    rate: Option<std::num::NonZeroU32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Wanted {
    key: String,
    #[serde(default)]
    topic: String,
}

impl Filters {
    fn request(self, group: String) -> Result<v1::ListRequest, Fault> {
        let Self { topic, tag, key, id, mut ids, since, until, reason, body, from, limit } = self;
        let time = |text: Option<String>| {
            text.map_or(Ok(0), |text| parse_past(&text).map(micros_since_1970).map_err(Fault::invalid))
        };
        ids.extend(Some(id).filter(|id| !id.is_empty()));
        let selection = Some(v1::Selection {
            topic,
            tag,
            key,
            ids,
            since: time(since)?,
            until: time(until)?,
            reason,
            body,
        });
        let cursor = |text: String| {
            let parsed =
                text.split_once('.').and_then(|(queue, offset)| queue.parse().ok().zip(offset.parse().ok()));
            parsed
                .map(|(queue, offset)| v1::Cursor { queue, offset })
                .ok_or_else(|| Fault::invalid("from is not the next of a page"))
        };
        Ok(v1::ListRequest {
            group,
            from: from.map(cursor).transpose()?,
            selection,
            limit: limit.unwrap_or(DEFAULT_PAGE),
        })
    }
}

fn listed(messages: Vec<v1::Stored>) -> impl Iterator<Item = Value> {
    messages.into_iter().map(|stored| json::message(&json::as_last_delivered(stored.into())))
}

pub(super) async fn list(
    caller: Caller,
    list: State<Failing>,
    Path(group): Path<String>,
    Query(filters): Query<Filters>,
) -> Answer {
    let v1::Page { messages, next } = caller.list_failed(*list, filters.request(group)?).await?;
    let next = next.map(|cursor| format!("{}.{}", cursor.queue, cursor.offset));
    Ok(Json(json!({ "messages": listed(messages).collect::<Value>(), "next": next })))
}

pub(super) async fn reasons(
    caller: Caller,
    list: State<Failing>,
    Path(group): Path<String>,
    Query(filters): Query<Filters>,
) -> Answer {
    Ok(Json(
        caller.count_failed(*list, filters.request(group)?).await?.reasons.iter().map(json::reason).collect(),
    ))
}

pub(super) async fn export(
    caller: Caller,
    list: State<Failing>,
    Path(group): Path<String>,
    Query(filters): Query<Filters>,
) -> Result<impl IntoResponse, Fault> {
    let request = v1::ListRequest { limit: 0, ..filters.request(group)? };
    // The first page is fetched now, so that a refusal still gets its status.
    let first = caller.list_failed(*list, request.clone()).await?;
    let as_lines = |messages| listed(messages).map(|message| format!("{message}\n")).collect::<String>();
    let rest = stream::try_unfold(first.next, move |from| {
        let (caller, request) = (caller.clone(), v1::ListRequest { from, ..request.clone() });
        async move {
            let page = if from.is_some() { Some(caller.list_failed(*list, request).await?) } else { None };
            Ok::<_, reentry_engine::Error>(page.map(|page| (as_lines(page.messages), page.next)))
        }
    });
    let lines = stream::iter([Ok(as_lines(first.messages))]).chain(rest);
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], axum::body::Body::from_stream(lines)))
}

pub(super) async fn start_job(caller: Caller, Path(group): Path<String>, Body(job): Body<NewJob>) -> Answer {
    let action = v1::Action::from_str_name(&format!("ACTION_{}", job.action.to_uppercase()));
    let action = action
        .ok_or_else(|| Fault::invalid("action is one of redrive, purge, retry_now, cancel_retry"))?
        .into();
    if job.filters.limit.is_some() || job.filters.from.is_some() {
        return Err(Fault::invalid("a job takes neither limit nor from"));
    }
    let v1::ListRequest { group, selection, .. } = job.filters.request(group)?;
    if job.all != (selection == Some(v1::Selection::default())) {
        return Err(Fault::invalid("say which: give either filters, or \"all\": true"));
    }
    let rate = job.rate.map_or(0, u32::from);
    Ok(Json(json::job(&caller.start_job(v1::StartJobRequest { group, action, selection, rate }).await?)))
}

pub(super) async fn jobs(caller: Caller) -> Answer {
    Ok(Json(caller.jobs().await?.iter().map(json::job).collect()))
}

pub(super) async fn job(caller: Caller, Path(id): Path<u32>) -> Answer {
    Ok(Json(json::job(&caller.job(id).await?)))
}

pub(super) async fn cancel_job(caller: Caller, Path(id): Path<u32>) -> Answer {
    Ok(Json(json::job(&caller.cancel_job(id).await?)))
}

pub(super) async fn find(caller: Caller, Query(Wanted { key, topic }): Query<Wanted>) -> Answer {
    let v1::Lives { lives, more } = caller.find(v1::FindRequest { key, topic }).await?;
    Ok(Json(json!({ "messages": lives.iter().map(json::life).collect::<Value>(), "more": more })))
}
