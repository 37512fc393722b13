//! Starting, following and cancelling jobs on dead letters and retries.

use std::num::NonZeroU32;

use axum::Json;
use reentry_proto::v1;
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::error::ApiError;
use super::extract::{JsonBody, NoBody, Path};
use super::filters::Filters;
use crate::service::Caller;
use crate::text::json::{Job, JobAction};

pub(super) fn routes() -> OpenApiRouter {
    OpenApiRouter::default()
        .routes(routes!(start_job))
        .routes(routes!(list_jobs))
        .routes(routes!(show_job))
        .routes(routes!(cancel_job))
}

/// A job to start. It needs either `filters` or `all`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewJob {
    #[schema(value_type = JobAction)]
    action: String,
    #[serde(default)]
    filters: Filters,
    /// Selects every message, in place of filters.
    #[serde(default)]
    all: bool,
    /// The most messages a second.
    #[schema(value_type = Option<u32>, nullable = false, minimum = 1)]
    rate: Option<NonZeroU32>,
}

/// The name may be in upper or lower case.
fn parse_action(name: &str) -> Result<v1::Action, ApiError> {
    v1::Action::from_str_name(&format!("ACTION_{}", name.to_uppercase()))
        .ok_or_else(|| ApiError::invalid("action is one of redrive, purge, retry_now, cancel_retry"))
}

/// Begin a job on the selected dead letters or retries
#[utoipa::path(
    post,
    path = "/groups/{group}/jobs",
    params(("group" = String, Path)),
    request_body = NewJob,
    responses((status = OK, description = "The job, which may still be running", body = Job)),
)]
async fn start_job(
    caller: Caller,
    Path(group): Path<String>,
    JsonBody(job): JsonBody<NewJob>,
) -> Result<Json<Job>, ApiError> {
    let action = parse_action(&job.action)?;
    let selection = job.filters.selection_for_job()?;
    let selects_all = selection == v1::Selection::default();
    if job.all != selects_all {
        return Err(ApiError::invalid("say which: give either filters, or \"all\": true"));
    }
    let request = v1::StartJobRequest {
        group,
        action: action.into(),
        selection: Some(selection),
        rate: job.rate.map_or(0, u32::from),
    };
    Ok(Json(caller.start_job(request).await?.into()))
}

/// List the running jobs, and the last hundred that have ended
#[utoipa::path(get, path = "/jobs", responses((status = OK, description = "The jobs", body = Vec<Job>)))]
async fn list_jobs(caller: Caller) -> Result<Json<Vec<Job>>, ApiError> {
    let jobs = caller.jobs().await?;
    Ok(Json(jobs.into_iter().map(Job::from).collect()))
}

/// Show a job
#[utoipa::path(
    get,
    path = "/jobs/{id}",
    params(("id" = u32, Path)),
    responses((status = OK, description = "The job", body = Job)),
)]
async fn show_job(caller: Caller, Path(id): Path<u32>) -> Result<Json<Job>, ApiError> {
    Ok(Json(caller.job(id).await?.into()))
}

/// Stop a job where it is
#[utoipa::path(
    post,
    path = "/jobs/{id}/cancel",
    params(("id" = u32, Path)),
    responses((status = OK, description = "The job, which has ended", body = Job)),
)]
async fn cancel_job(caller: Caller, Path(id): Path<u32>, _: JsonBody<NoBody>) -> Result<Json<Job>, ApiError> {
    Ok(Json(caller.cancel_job(id).await?.into()))
}
