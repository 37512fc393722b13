//! Starting, following and cancelling jobs.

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
        .routes(routes!(start_job_of_topic))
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
    /// For a redrive: the topic that the dead letters go to, for all of its groups. It must exist.
    #[schema(nullable = false)]
    to_topic: Option<String>,
}

const ACTIONS_OF_GROUPS: [(&str, v1::Action); 4] = [
    ("redrive", v1::Action::Redrive),
    ("purge", v1::Action::Purge),
    ("retry_now", v1::Action::RetryNow),
    ("cancel_retry", v1::Action::CancelRetry),
];
const ACTIONS_OF_TOPICS: [(&str, v1::Action); 3] = [
    ("cancel_timer", v1::Action::CancelTimer),
    ("commit", v1::Action::Commit),
    ("rollback", v1::Action::Rollback),
];

impl NewJob {
    /// Its action must be among `actions`, in upper or lower case.
    fn into_request(
        self,
        owner: String,
        actions: &[(&str, v1::Action)],
    ) -> Result<v1::StartJobRequest, ApiError> {
        let Some(&(_, action)) = actions.iter().find(|(name, _)| name.eq_ignore_ascii_case(&self.action))
        else {
            let names = Vec::from_iter(actions.iter().map(|(name, _)| *name));
            return Err(ApiError::invalid(format!("action is one of {}", names.join(", "))));
        };
        let action = match (action, &self.to_topic) {
            (_, None) => action,
            (v1::Action::Redrive, Some(topic)) if !topic.is_empty() => v1::Action::Move,
            _ => return Err(ApiError::invalid("to_topic is only for a redrive, and cannot be empty")),
        };
        let selection = self.filters.selection_for_job()?;
        let selects_all = selection == v1::Selection::default();
        if self.all != selects_all {
            return Err(ApiError::invalid("say which: give either filters, or \"all\": true"));
        }
        Ok(v1::StartJobRequest {
            group: owner,
            action: action.into(),
            selection: Some(selection),
            rate: self.rate.map_or(0, u32::from),
            to_topic: self.to_topic.unwrap_or_default(),
        })
    }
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
    Ok(Json(caller.start_job(job.into_request(group, &ACTIONS_OF_GROUPS)?).await?.into()))
}

/// Begin a job on the selected timed messages or open transactions
#[utoipa::path(
    post,
    path = "/topics/{topic}/jobs",
    params(("topic" = String, Path)),
    request_body = NewJob,
    responses((status = OK, description = "The job, which may still be running", body = Job)),
)]
async fn start_job_of_topic(
    caller: Caller,
    Path(topic): Path<String>,
    JsonBody(job): JsonBody<NewJob>,
) -> Result<Json<Job>, ApiError> {
    Ok(Json(caller.start_job(job.into_request(topic, &ACTIONS_OF_TOPICS)?).await?.into()))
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
