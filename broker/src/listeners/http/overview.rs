//! The broker as a whole, for the console's first page.

use axum::Json;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::error::ApiError;
use crate::service::{self, Caller};
use crate::text::units::{TextDuration, TextTime};

pub(super) fn routes() -> OpenApiRouter {
    OpenApiRouter::default().routes(routes!(show_overview))
}

/// The broker as a whole. The counts of messages begin when it starts.
#[derive(Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Overview {
    version: &'static str,
    /// The broker's clock, rounded up to the millisecond.
    now: TextTime,
    retention: TextDuration,
    stored: u64,
    delivered: u64,
    failed: u64,
    died: u64,
    disk_used: u64,
    disk_left: u64,
    levels: Vec<DelayLevel>,
}

/// A delay level, and how many retries and timed messages wait on it.
#[derive(Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct DelayLevel {
    level: usize,
    #[schema(required)]
    delay: Option<TextDuration>,
    waiting: u64,
}

/// Counts since the start, the disk and the delay levels
#[utoipa::path(
    get,
    path = "/overview",
    responses((status = OK, description = "The broker as it stands", body = Overview)),
)]
async fn show_overview(caller: Caller) -> Result<Json<Overview>, ApiError> {
    let service::admin::Overview { traffic, room, retention, levels } = caller.overview().await?;
    let levels = levels.iter().enumerate().map(|(index, queue)| DelayLevel {
        level: index + 1,
        delay: queue.delay.map(TextDuration::from_micros),
        waiting: queue.messages,
    });
    Ok(Json(Overview {
        version: env!("CARGO_PKG_VERSION"),
        now: TextTime::from_micros(service::now().0.next_multiple_of(1000)),
        retention: TextDuration(retention),
        stored: traffic.stored,
        delivered: traffic.delivered,
        failed: traffic.failed,
        died: traffic.died,
        disk_used: room.used,
        disk_left: room.left,
        levels: levels.collect(),
    }))
}
