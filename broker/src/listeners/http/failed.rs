//! Dead letters, retries, jobs, and finding a message.

use axum::Json;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};
use reentry_engine::{Failing, Time};
use reentry_proto::v1;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

use super::catalog::Caller;
use super::fault::{Answer, Body, Fault, NoBody, Path, Query};
use crate::text::json;
use crate::text::units::{micros_since_1970, parse_past, show_time};

const DEFAULT_PAGE: u32 = 100;

/// The filters of a list or a job. One that is misspelt is refused, since it would select more.
#[derive(Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields, default)]
pub(super) struct Filters {
    #[serde(deserialize_with = "not_null")]
    topic: Option<String>,
    #[serde(deserialize_with = "not_null")]
    tag: Option<String>,
    #[serde(deserialize_with = "not_null")]
    key: Option<String>,
    #[serde(deserialize_with = "not_null")]
    id: Option<String>,
    #[serde(deserialize_with = "not_null")]
    ids: Option<Vec<String>>,
    #[serde(deserialize_with = "not_null")]
    entry: Option<String>,
    #[serde(deserialize_with = "not_null")]
    entries: Option<Vec<String>>,
    #[serde(deserialize_with = "not_null")]
    since: Option<String>,
    #[serde(deserialize_with = "not_null")]
    until: Option<String>,
    #[serde(deserialize_with = "not_null")]
    reason: Option<String>,
    #[serde(deserialize_with = "not_null")]
    exact_reason: Option<String>,
    #[serde(deserialize_with = "not_null")]
    body: Option<String>,
    #[serde(deserialize_with = "not_null")]
    as_of: Option<String>,
    #[serde(deserialize_with = "not_null")]
    except: Option<Vec<String>>,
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

/// `jq` writes null for what it did not find. Taken as no filter, that would widen a job.
fn not_null<'de, D: Deserializer<'de>, T: Deserialize<'de>>(given: D) -> Result<Option<T>, D::Error> {
    T::deserialize(given).map(Some)
}

fn parse_cursor(text: &str) -> Result<v1::Cursor, Fault> {
    let parsed = text.split_once('.').and_then(|(queue, offset)| queue.parse().ok().zip(offset.parse().ok()));
    let (queue, offset) = parsed.ok_or_else(|| Fault::invalid("from is not the next of a page"))?;
    Ok(v1::Cursor { queue, offset })
}

impl Filters {
    fn selection(&self) -> Result<v1::Selection, Fault> {
        let text = |filter: &Option<String>| filter.clone().unwrap_or_default();
        let time = |filter: &Option<String>| match filter {
            Some(text) => parse_past(text).map(micros_since_1970).map_err(Fault::invalid),
            None => Ok(0),
        };
        let id = self.id.iter().filter(|id| !id.is_empty());
        let mut entries = self.entries.clone();
        if let Some(entry) = &self.entry {
            entries.get_or_insert_default().push(entry.clone());
        }
        Ok(v1::Selection {
            topic: text(&self.topic),
            tag: text(&self.tag),
            key: text(&self.key),
            ids: self.ids.iter().flatten().chain(id).cloned().collect(),
            since: time(&self.since)?,
            until: time(&self.until)?,
            reason: text(&self.reason),
            body: text(&self.body),
            exact_reason: self.exact_reason.clone(),
            entries: entries.map(|names| v1::Entries { names }),
            as_of: text(&self.as_of),
            except: self.except.clone().unwrap_or_default(),
        })
    }

    /// A limit of zero is for as many as fit.
    fn request(&self, group: String, default_limit: u32) -> Result<v1::ListRequest, Fault> {
        Ok(v1::ListRequest {
            group,
            from: self.from.as_deref().map(parse_cursor).transpose()?,
            selection: Some(self.selection()?),
            limit: self.limit.unwrap_or(default_limit),
        })
    }

    /// An empty filter, as from a variable that is not set, must not widen a job.
    fn selection_for_job(&self) -> Result<v1::Selection, Fault> {
        if self.limit.is_some() || self.from.is_some() {
            return Err(Fault::invalid("a job takes neither limit nor from"));
        }
        let texts = [&self.topic, &self.tag, &self.key, &self.id, &self.reason, &self.body, &self.as_of];
        let has_empty_text = texts.into_iter().flatten().any(String::is_empty);
        if has_empty_text || self.ids.as_ref().is_some_and(Vec::is_empty) {
            return Err(Fault::invalid("a filter is empty; leave it out, or give it a value"));
        }
        self.selection()
    }

    /// The same filters, held to what a count has seen. A duration ago becomes the time that it was.
    fn held_to(self, counted: v1::Selection) -> Value {
        let time = |micros| (micros > 0).then(|| show_time(Time(micros).into(), 6));
        let filters = Self {
            since: time(counted.since),
            until: time(counted.until),
            as_of: Some(counted.as_of),
            except: (!counted.except.is_empty()).then_some(counted.except),
            ..self
        };
        let mut object = json!(filters);
        if let Some(fields) = object.as_object_mut() {
            fields.retain(|name, value| !value.is_null() && (value != "" || name == "exact_reason"));
        }
        object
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
    let v1::Page { messages, next } =
        caller.list_failed(*list, filters.request(group, DEFAULT_PAGE)?).await?;
    let next = next.map(|cursor| format!("{}.{}", cursor.queue, cursor.offset));
    Ok(Json(json!({ "messages": listed(messages).collect::<Value>(), "next": next })))
}

pub(super) async fn reasons(
    caller: Caller,
    list: State<Failing>,
    Path(group): Path<String>,
    Query(filters): Query<Filters>,
) -> Answer {
    let counts = caller.count_failed(*list, filters.request(group, 0)?).await?;
    Ok(Json(counts.reasons.iter().map(json::reason).collect()))
}

pub(super) async fn count(
    caller: Caller,
    list: State<Failing>,
    Path(group): Path<String>,
    Query(filters): Query<Filters>,
) -> Answer {
    let v1::Reasons { reasons, counted } = caller.count_failed(*list, filters.request(group, 0)?).await?;
    Ok(Json(json!({
        "total": reasons.iter().map(|reason| reason.count).sum::<u64>(),
        "reasons": reasons.iter().map(json::reason).collect::<Value>(),
        "filters": filters.held_to(counted.unwrap_or_default()),
    })))
}

/// Gives a page of an export as lines, and the request for the next page if there is one.
async fn export_page(
    caller: &Caller,
    list: Failing,
    request: v1::ListRequest,
) -> reentry_engine::Result<(String, Option<v1::ListRequest>)> {
    let v1::Page { messages, next } = caller.list_failed(list, request.clone()).await?;
    let limit = request.limit.saturating_sub(messages.len() as u32);
    let has_room = request.limit == 0 || limit > 0;
    let following = (next.is_some() && has_room).then_some(v1::ListRequest { from: next, limit, ..request });
    Ok((listed(messages).map(|message| format!("{message}\n")).collect(), following))
}

pub(super) async fn export(
    caller: Caller,
    list: State<Failing>,
    Path(group): Path<String>,
    Query(filters): Query<Filters>,
) -> Result<impl IntoResponse, Fault> {
    // The first page is fetched now, so that a refusal still gets its status.
    let (first, following) = export_page(&caller, *list, filters.request(group, 0)?).await?;
    let rest = stream::try_unfold(following, move |request| {
        let caller = caller.clone();
        async move {
            match request {
                Some(request) => export_page(&caller, *list, request).await.map(Some),
                None => Ok(None),
            }
        }
    });
    let lines = stream::iter([Ok(first)]).chain(rest);
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], axum::body::Body::from_stream(lines)))
}

pub(super) async fn start_job(caller: Caller, Path(group): Path<String>, Body(job): Body<NewJob>) -> Answer {
    let action = v1::Action::from_str_name(&format!("ACTION_{}", job.action.to_uppercase()));
    let action = action
        .ok_or_else(|| Fault::invalid("action is one of redrive, purge, retry_now, cancel_retry"))?
        .into();
    let selection = Some(job.filters.selection_for_job()?);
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

pub(super) async fn cancel_job(caller: Caller, Path(id): Path<u32>, _: Body<NoBody>) -> Answer {
    Ok(Json(json::job(&caller.cancel_job(id).await?)))
}

pub(super) async fn find(caller: Caller, Query(Wanted { key, topic }): Query<Wanted>) -> Answer {
    let v1::Lives { lives, more } = caller.find(v1::FindRequest { key, topic }).await?;
    Ok(Json(json!({ "messages": lives.iter().map(json::life).collect::<Value>(), "more": more })))
}
