//! The metrics of the broker as a whole, for Prometheus. `docs/metrics.md` lists these and the others.

use std::fmt;
use std::sync::Arc;

use axum::Extension;
use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use futures_util::StreamExt;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, MetricEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge, Histogram};
use prometheus_client::registry::Registry;
use reentry_engine::{LATENESS_BOUNDS, Traffic};
use reentry_proto::v1::Queue;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::cluster::{METRICS_TYPE, register_figures};
use super::error::ApiError;
use super::listing::fixed;
use super::metrics_by_name;
use crate::net::memory::{Pool, Usage};
use crate::service::Caller;
use crate::service::admin::Metrics;
use crate::text::units::TextDuration;

pub(super) fn routes() -> OpenApiRouter {
    OpenApiRouter::default().routes(routes!(scrape_metrics))
}

/// Metrics for Prometheus
#[utoipa::path(
    get,
    path = "/metrics",
    responses((status = OK, description = "The metrics", content_type = "application/openmetrics-text")),
)]
async fn scrape_metrics(
    caller: Caller,
    Extension(memory): Extension<Arc<Pool>>,
) -> Result<impl IntoResponse, ApiError> {
    let metrics = caller.metrics().await?;
    let mut registry = Registry::with_prefix("reentry");
    // The registry adds the full stop.
    let help = "Requests and connections that were refused since the broker started, and TLS handshakes \
        that failed, by protocol and kind of error";
    registry.register("refusals", help, metrics.refusals.clone());
    if let Some(figures) = metrics.cluster {
        register_figures(&mut registry, figures);
    }
    registry.register_collector(Box::new(memory.usage()));
    registry.register_collector(Box::new(metrics));
    let mut start = String::new();
    text::encode_registry(&mut start, &registry).expect("writing to a string cannot fail");
    let body = Body::from_stream(fixed(start).chain(metrics_by_name::text(&caller)?).chain(fixed("# EOF\n")));
    Ok(([(CONTENT_TYPE, METRICS_TYPE)], body))
}

struct Metric<T> {
    name: &'static str,
    kind: MetricType,
    help: &'static str,
    value: fn(&T) -> f64,
}

const BROKER_METRICS: [Metric<Metrics>; 9] = [
    Metric {
        name: "stored",
        kind: Counter,
        help: "Messages that were stored since the broker started. A timed or transactional message counts \
            when it is sent. A message that AMQP routes to several queues counts once.",
        value: |broker| broker.traffic.stored as f64,
    },
    Metric {
        name: "delivered",
        kind: Counter,
        help: "Messages that were given to consumers and readers since the broker started. Each retry \
            counts again.",
        value: |broker| broker.traffic.delivered as f64,
    },
    Metric {
        name: "failed",
        kind: Counter,
        help: "Deliveries that counted as a failure since the broker started, for example because the \
            consumer reported an error or its lease expired.",
        value: |broker| broker.traffic.failed as f64,
    },
    Metric {
        name: "died",
        kind: Counter,
        help: "Messages that became dead letters since the broker started, in all groups together.",
        value: |broker| broker.traffic.died as f64,
    },
    Metric {
        name: "expired",
        kind: Counter,
        help: "Messages that retention removed since the broker started. A message that was in several \
            topics counts once for each.",
        value: |broker| broker.traffic.expired as f64,
    },
    Metric {
        name: "carried",
        kind: Counter,
        help: "Records that were relocated to the end of the commit log since the broker started, so that \
            an old segment could be deleted.",
        value: |broker| broker.traffic.relocated as f64,
    },
    Metric {
        name: "disk_used_bytes",
        kind: Gauge,
        help: "The disk space that the commit log, the snapshot and the index use.",
        value: |broker| broker.room.used as f64,
    },
    Metric {
        name: "disk_left_bytes",
        kind: Gauge,
        help: "How much more can be stored before sends are refused. It allows for max_disk and the reserve.",
        value: |broker| broker.room.left as f64,
    },
    Metric {
        name: "disk_reserve_bytes",
        kind: Gauge,
        help: "The disk space that is reserved, so that consuming and cleaning up can continue on a full disk.",
        value: |broker| broker.room.reserve as f64,
    },
];

const BUFFER_METRICS: [Metric<Usage>; 3] = [
    Metric {
        name: "buffer_bytes",
        kind: Gauge,
        help: "The memory that is granted to connections for requests and responses.",
        value: |usage| usage.granted as f64,
    },
    Metric {
        name: "buffer_limit_bytes",
        kind: Gauge,
        help: "The setting max_buffer_memory.",
        value: |usage| usage.limit as f64,
    },
    Metric {
        name: "buffer_waiting",
        kind: Gauge,
        help: "Connections that wait for memory to read a request or to make a response.",
        value: |usage| usage.waiting as f64,
    },
];

fn seconds(micros: u64) -> f64 {
    micros as f64 / 1e6
}

type Labels<'a> = Vec<(&'static str, &'a str)>;

fn encode_sample(family: &mut MetricEncoder, kind: MetricType, labels: &Labels, value: f64) -> fmt::Result {
    let mut sample = family.encode_family(labels)?;
    match kind {
        Counter => sample.encode_counter::<NoLabelSet, _, u64>(&value, None),
        _ => sample.encode_gauge(&value),
    }
}

fn encode_counts<T>(encoder: &mut DescriptorEncoder, metrics: &[Metric<T>], source: &T) -> fmt::Result {
    for metric in metrics {
        let mut family = encoder.encode_descriptor(metric.name, metric.help, None, metric.kind)?;
        encode_sample(&mut family, metric.kind, &Labels::new(), (metric.value)(source))?;
    }
    Ok(())
}

fn encode_retry_lateness(encoder: &mut DescriptorEncoder, traffic: &Traffic) -> fmt::Result {
    let help = "The time from when a retry was due until a consumer received it. Only groups in lease mode \
        are measured.";
    let bounds = LATENESS_BOUNDS.map(|bound| if bound == u64::MAX { f64::INFINITY } else { seconds(bound) });
    let buckets: Vec<_> = bounds.into_iter().zip(traffic.retries_by_lateness).collect();
    let count = traffic.retries_by_lateness.iter().sum();
    let mut histogram = encoder.encode_descriptor("retry_lateness_seconds", help, None, Histogram)?;
    histogram.encode_histogram::<NoLabelSet>(traffic.lateness.as_secs_f64(), count, &buckets, None)
}

fn encode_broker(encoder: &mut DescriptorEncoder, metrics: &Metrics) -> fmt::Result {
    encode_counts(encoder, &BROKER_METRICS, metrics)?;
    let help = "How long each sync of the commit log to the disk took.";
    metrics.syncs.encode(encoder.encode_descriptor("sync_seconds", help, None, Histogram)?)?;
    let help = "How long the engine's lock was held each time. Every other request waits for that long.";
    let holds = &metrics.holds;
    let mut histogram = encoder.encode_descriptor("lock_hold_seconds", help, None, Histogram)?;
    histogram.encode_histogram::<NoLabelSet>(
        holds.total.as_secs_f64(),
        holds.count(),
        &holds.ranges(),
        None,
    )?;
    encode_retry_lateness(encoder, &metrics.traffic)
}

fn encode_delay_levels(encoder: &mut DescriptorEncoder, levels: &[Queue]) -> fmt::Result {
    let help = "Retries and timed messages that are waiting for their time. Each counts under the delay \
        level that is nearest to its delay.";
    let mut family = encoder.encode_descriptor("waiting", help, None, Gauge)?;
    for (index, queue) in levels.iter().enumerate() {
        let level = (index + 1).to_string();
        let delay = queue.delay.map(|delay| TextDuration::from_micros(delay).to_string()).unwrap_or_default();
        encode_sample(
            &mut family,
            Gauge,
            &vec![("level", &level), ("delay", &delay)],
            queue.messages as f64,
        )?;
    }
    Ok(())
}

impl Collector for Usage {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        encode_counts(&mut encoder, &BUFFER_METRICS, self)
    }
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        encode_broker(&mut encoder, self)?;
        encode_delay_levels(&mut encoder, &self.levels)
    }
}
