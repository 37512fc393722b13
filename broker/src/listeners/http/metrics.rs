//! The broker as a whole: for Prometheus, and for the console's first page.

use std::fmt;

use axum::Json;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use reentry_engine::{LATENESS_BOUNDS, Role, SCHEDULE_TOPIC};
use reentry_proto::v1::{Group, Progress, Topic};
use serde_json::{Value, json};

use super::catalog::Caller;
use super::fault::{Answer, Fault};
use crate::service::admin::{Metrics, Overview};
use crate::text::json::messages_in;
use crate::text::units::{show_duration, show_micros, show_moment};

pub(super) async fn overview(caller: Caller) -> Answer {
    let Overview { traffic, room, retention, levels: queues } = caller.overview().await?;
    let levels = (1..).zip(queues).map(|(level, queue)| json!({ "level": level, "delay": queue.delay.map(show_micros), "waiting": queue.messages }));
    Ok(Json(json!({
        "version": env!("CARGO_PKG_VERSION"), "now": show_moment(crate::service::now().0 + 999), "retention": show_duration(retention),
        "stored": traffic.stored, "delivered": traffic.delivered, "failed": traffic.failed, "died": traffic.died,
        "disk_used": room.used, "disk_left": room.left, "levels": levels.collect::<Value>(),
    })))
}

pub(super) async fn scrape(caller: Caller) -> Result<impl IntoResponse, Fault> {
    let metrics = caller.metrics().await?;
    let (mut registry, mut body) = (Registry::with_prefix("reentry"), String::new());
    registry.register("refusals", "Requests and connections that were refused", metrics.refusals.clone());
    registry.register_collector(Box::new(metrics));
    text::encode(&mut body, &registry).expect("a string takes all");
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], body))
}

type Figure<Of, Value = u64> = fn(&Of) -> Value;
type Sample<'a> = (Vec<(&'static str, std::borrow::Cow<'a, str>)>, f64);

fn family<'a>(
    encoder: &mut DescriptorEncoder,
    kind: MetricType,
    (name, help): (&str, &str),
    samples: impl IntoIterator<Item = Sample<'a>>,
) -> fmt::Result {
    let mut family = encoder.encode_descriptor(name, help, None, kind)?;
    samples.into_iter().try_for_each(|(labels, value)| match kind {
        MetricType::Counter => {
            family.encode_family(&labels)?.encode_counter::<NoLabelSet, _, u64>(&value, None)
        }
        _ => family.encode_family(&labels)?.encode_gauge(&value),
    })
}

fn seconds(micros: u64) -> f64 {
    micros as f64 / 1e6
}

impl Metrics {
    fn encode_broker(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        use MetricType::{Counter, Gauge};
        let (traffic, room) = (self.traffic, self.room);
        let plain = [
            (Counter, "stored", "Messages stored", traffic.stored),
            (Counter, "delivered", "Messages delivered to consumers and readers", traffic.delivered),
            (Counter, "failed", "Deliveries that failed", traffic.failed),
            (Counter, "died", "Messages that became dead letters", traffic.died),
            (Counter, "expired", "Messages that retention dropped", traffic.expired),
            (Counter, "carried", "Records that retention copied out of old segments", traffic.carried),
            (Gauge, "disk_used_bytes", "What the log and the index take", room.used),
            (Gauge, "disk_left_bytes", "What can still be stored before sends are refused", room.left),
            (Gauge, "disk_reserve_bytes", "What is kept back for consuming and cleaning up", room.reserve),
        ];
        plain.into_iter().try_for_each(|(kind, name, help, value)| {
            family(encoder, kind, (name, help), [(Vec::new(), value as f64)])
        })?;
        let help = "How long a sync of the log takes";
        self.syncs.encode(encoder.encode_descriptor("sync_seconds", help, None, MetricType::Histogram)?)?;
        let bounds =
            LATENESS_BOUNDS.map(|bound| if bound == u64::MAX { f64::INFINITY } else { seconds(bound) });
        let (counts, help) =
            (traffic.retries_by_lateness, "How long after their due time retries were handed out");
        let mut lateness =
            encoder.encode_descriptor("retry_lateness_seconds", help, None, MetricType::Histogram)?;
        lateness.encode_histogram::<NoLabelSet>(
            traffic.lateness.as_secs_f64(),
            counts.iter().sum(),
            &Vec::from_iter(bounds.into_iter().zip(counts)),
            None,
        )
    }

    fn encode_topics(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let levels = (1..).zip(
            self.topics.iter().filter(|topic| topic.name == SCHEDULE_TOPIC).flat_map(|topic| &topic.queues),
        );
        let waiting = levels.map(|(level, queue)| {
            let delay = queue.delay.map(show_micros).unwrap_or_default();
            (vec![("level", format!("{level}").into()), ("delay", delay.into())], queue.messages as f64)
        });
        family(
            encoder,
            MetricType::Gauge,
            ("waiting", "Retries and timed messages that wait, by delay level"),
            waiting,
        )?;
        let figures: [(_, _, Figure<Topic>); 3] = [
            (MetricType::Counter, ("topic_stored", "Messages that a topic has been given"), |it| {
                it.queues.iter().map(|queue| queue.end).sum()
            }),
            (MetricType::Gauge, ("topic_messages", "Messages that a topic holds"), messages_in),
            (MetricType::Gauge, ("topic_bytes", "What they take in the log"), |it| it.bytes),
        ];
        figures.into_iter().try_for_each(|(kind, named, figure)| {
            let topics = self.topics.iter().filter(|topic| Role::of(&topic.name) == Role::Plain);
            family(
                encoder,
                kind,
                named,
                topics.map(|topic| (vec![("topic", (&topic.name).into())], figure(topic) as f64)),
            )
        })
    }

    fn encode_groups(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let deaths =
            self.deaths.iter().map(|(group, deaths)| (vec![("group", (&**group).into())], *deaths as f64));
        let named = ("group_died", "Dead letters that a group has made since the broker started");
        family(encoder, MetricType::Counter, named, deaths)?;
        let figures: [(_, Figure<Group>); 4] = [
            (("dead_letters", "Dead letters that a group has"), |it| it.dead_letters),
            (("group_members", "Live consumers"), |it| it.members.len() as u64),
            (("group_paused", "1 if the group is paused"), |it| it.paused.into()),
            (
                ("group_absent", "1 if the group owes messages and has been away for longer than retention"),
                |it| it.absent.into(),
            ),
        ];
        for (named, figure) in figures {
            let samples =
                self.groups.iter().map(|group| (vec![("group", (&group.name).into())], figure(group) as f64));
            family(encoder, MetricType::Gauge, named, samples)?;
        }
        let figures: [(_, Figure<Progress, f64>); 6] = [
            (("lag", "Messages that wait for their first delivery"), |it| it.lag as f64),
            (("lag_age_seconds", "The age of the oldest of them"), |it| seconds(it.lag_age)),
            (("lag_bytes", "About what they take in the log"), |it| it.lag_bytes as f64),
            (("in_flight", "Messages that consumers hold"), |it| it.in_flight as f64),
            (("retrying", "Messages that wait for a retry"), |it| it.retrying as f64),
            (("filter_conflict", "1 if the members disagree on the filter"), |it| {
                f64::from(it.filters.len() > 1)
            }),
        ];
        figures.into_iter().try_for_each(|(named, figure)| {
            let all = self
                .groups
                .iter()
                .flat_map(|group| group.topics.iter().map(move |progress| (group, progress)));
            let samples = all.map(|(group, it)| {
                (vec![("group", (&group.name).into()), ("topic", (&it.topic).into())], figure(it))
            });
            family(encoder, MetricType::Gauge, named, samples)
        })
    }
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        self.encode_broker(&mut encoder)?;
        self.encode_topics(&mut encoder)?;
        self.encode_groups(&mut encoder)
    }
}
