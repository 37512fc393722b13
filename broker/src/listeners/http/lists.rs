//! Listing, counting and exporting dead letters, waiting retries, timers or open transactions.

use axum::body::Body;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use futures_util::{StreamExt, TryStreamExt, stream};
use reentry_client::Delivery;
use reentry_engine::MessageList;
use reentry_proto::v1;
use serde::Serialize;
use utoipa::openapi::RefOr;
use utoipa::openapi::path::Parameter;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::document::operations;
use super::error::ApiError;
use super::extract::{Path, Query};
use super::filters::{Filters, format_cursor};
use super::room::room_for_json;
use crate::net::memory::Outflow;
use crate::service::Caller;
use crate::text::json::{Message, Reason, as_last_delivered};

pub(super) const DEFAULT_PAGE_SIZE: u32 = 100;
const NO_LIMIT: u32 = 0;

/// The routes of one of the lists, relative to that list's path.
pub(super) fn routes(list: MessageList) -> OpenApiRouter {
    let mut routes = OpenApiRouter::default()
        .routes(routes!(list_page))
        .routes(routes!(count_for_job))
        .routes(routes!(export));
    if !list.is_of_topic() {
        routes = routes.routes(routes!(count_reasons));
    }
    let mut router = routes.with_state(list);
    // All lists have the same handlers, so the document must be told which list these serve.
    let (name, id_prefix) = match list {
        MessageList::Dead => ("dead letters", "dead_letters_"),
        MessageList::Waiting => ("waiting retries", "retries_"),
        MessageList::Timers => ("timed messages", "timers_"),
        MessageList::Transactions => ("open transactions", "transactions_"),
    };
    for operation in operations(&mut router.get_openapi_mut().paths) {
        if list.is_of_topic()
            && let Some(parameters) = &mut operation.parameters
        {
            parameters.retain_mut(fit_to_topic);
        }
        if let Some(summary) = &mut operation.summary {
            *summary = summary.replace("{list}", name);
        }
        if let Some(id) = &mut operation.operation_id {
            id.insert_str(0, id_prefix);
        }
    }
    router
}

/// Makes a parameter of a group's list into one of a topic's. Gives whether that has it at all.
fn fit_to_topic(parameter: &mut RefOr<Parameter>) -> bool {
    let RefOr::T(Parameter { name, .. }) = parameter else { return true };
    if name == "group" {
        *name = "topic".into();
        return true;
    }
    !matches!(name.as_str(), "topic" | "reason" | "exact_reason")
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it is for the document, and `Filters` reads the values")]
struct PageParameters {
    /// The next of the last page.
    from: Option<String>,
    #[param(default = 100)]
    limit: Option<u32>,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it is for the document, and `Filters` reads the values")]
struct ExportParameters {
    /// The next of a page.
    from: Option<String>,
    /// Zero for all.
    #[param(default = 0)]
    limit: Option<u32>,
}

/// A part of a list.
#[derive(Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Page<'a> {
    pub messages: Vec<Message<'a>>,
    /// Give this as `from` to get the next page. It is null on the last page.
    #[schema(required)]
    pub next: Option<String>,
}

/// How many messages are selected.
#[derive(Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Count {
    total: u64,
    /// It is empty for timers and transactions.
    reasons: Vec<Reason>,
    /// A job with these filters acts on what was counted, and on nothing that has failed since.
    filters: Filters,
}

async fn fetch_page(
    caller: &Caller,
    outflow: &Outflow,
    list: MessageList,
    request: v1::ListRequest,
) -> Result<v1::Page, ApiError> {
    let page = caller.list_messages(list, request).await?;
    room_for_json(outflow, page.messages()).await?;
    Ok(page.into_wire())
}

fn as_listed(messages: Vec<v1::Stored>) -> impl Iterator<Item = Delivery> {
    messages.into_iter().map(|stored| as_last_delivered(stored.into()))
}

/// List {list}. A page that has a next may be short or empty
#[utoipa::path(
    get,
    path = "/",
    params(("group" = String, Path), Filters, PageParameters),
    responses((status = OK, description = "A page of the list", body = Page)),
)]
async fn list_page(
    caller: Caller,
    State(list): State<MessageList>,
    Path(owner): Path<String>,
    Query(filters): Query<Filters>,
    Extension(outflow): Extension<Outflow>,
) -> Result<Response, ApiError> {
    let page = fetch_page(&caller, &outflow, list, filters.list_request(owner, DEFAULT_PAGE_SIZE)?).await?;
    let listed: Vec<_> = as_listed(page.messages).collect();
    let messages = listed.iter().map(Message::from).collect();
    Ok(Json(Page { messages, next: page.next.map(format_cursor) }).into_response())
}

/// Count {list} by their last reason
#[utoipa::path(
    get,
    path = "/reasons",
    params(("group" = String, Path), Filters),
    responses((status = OK, description = "The counts, with the commonest reason first", body = Vec<Reason>)),
)]
async fn count_reasons(
    caller: Caller,
    State(list): State<MessageList>,
    Path(owner): Path<String>,
    Query(filters): Query<Filters>,
) -> Result<Json<Vec<Reason>>, ApiError> {
    let counts = caller.count_messages(list, filters.list_request(owner, NO_LIMIT)?).await?;
    Ok(Json(counts.reasons.into_iter().map(Reason::from).collect()))
}

/// Count {list}, and give the filters for a job on just those
#[utoipa::path(
    get,
    path = "/count",
    params(("group" = String, Path), Filters),
    responses((status = OK, description = "The counts and the filters", body = Count)),
)]
async fn count_for_job(
    caller: Caller,
    State(list): State<MessageList>,
    Path(owner): Path<String>,
    Query(filters): Query<Filters>,
) -> Result<Json<Count>, ApiError> {
    let counts = caller.count_messages(list, filters.list_request(owner, NO_LIMIT)?).await?;
    Ok(Json(Count {
        total: counts.reasons.iter().map(|reason| reason.count).sum(),
        reasons: counts.reasons.into_iter().filter(|_| !list.is_of_topic()).map(Reason::from).collect(),
        filters: filters.narrowed_to(counts.counted.unwrap_or_default()),
    }))
}

/// All selected {list}, as JSON Lines
#[utoipa::path(
    get,
    path = "/export",
    params(("group" = String, Path), Filters, ExportParameters),
    responses((status = OK, description = "One message a line", content_type = "application/x-ndjson")),
)]
async fn export(
    caller: Caller,
    State(list): State<MessageList>,
    Path(owner): Path<String>,
    Query(filters): Query<Filters>,
    Extension(outflow): Extension<Outflow>,
) -> Result<Response, ApiError> {
    // The first page is fetched before the response begins, so that a refusal still gets its status.
    let (first_page, next_request) =
        export_page(&caller, &outflow, list, filters.list_request(owner, NO_LIMIT)?).await?;
    let later_pages = stream::try_unfold(next_request, move |request| {
        let (caller, outflow) = (caller.clone(), outflow.clone());
        async move {
            match request {
                Some(request) => export_page(&caller, &outflow, list, request).await.map(Some),
                None => Ok(None),
            }
        }
    });
    let pages = stream::iter([Ok(first_page)]).chain(later_pages.map_err(|error| error.message().to_owned()));
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(pages)).into_response())
}

/// Gives a page of an export as lines, and the request for the next page if there is one.
async fn export_page(
    caller: &Caller,
    outflow: &Outflow,
    list: MessageList,
    request: v1::ListRequest,
) -> Result<(Vec<u8>, Option<v1::ListRequest>), ApiError> {
    let page = fetch_page(caller, outflow, list, request.clone()).await?;
    let remaining = request.limit.saturating_sub(page.messages.len() as u32);
    let mut lines = Vec::new();
    for message in as_listed(page.messages) {
        serde_json::to_writer(&mut lines, &Message::from(&message)).expect("writing to memory cannot fail");
        lines.push(b'\n');
    }
    let has_reached_limit = request.limit != NO_LIMIT && remaining == 0;
    if page.next.is_none() || has_reached_limit {
        return Ok((lines, None));
    }
    Ok((lines, Some(v1::ListRequest { from: page.next, limit: remaining, ..request })))
}
