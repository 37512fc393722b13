//! The metrics that have a sample for each topic or group.
//!
//! The samples of one metric must stay together. So each metric is a pass of its own through the names,
//! and is written as it goes. A registry would hold all samples at once.

use std::io::{self, Write};

use futures_util::{Stream, StreamExt, stream};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use reentry_engine::Result;

use super::listing::{chunks, fixed};
use crate::service::Caller;
use crate::service::admin::Figure;
use crate::service::admin::Sample;

struct Metric {
    name: &'static str,
    kind: MetricType,
    help: &'static str,
    figure: Figure,
}

static METRICS: [Metric; 16] = [
    Metric {
        name: "topic_stored",
        kind: Counter,
        help: "Messages that have arrived in the topic. This is the sum of its queues' end offsets, so it \
            continues after a restart.",
        figure: Figure::Topic(|topic| topic.arrived as f64),
    },
    Metric {
        name: "topic_messages",
        kind: Gauge,
        help: "Messages that the topic has now, whether they are consumed or not.",
        figure: Figure::Topic(|topic| topic.messages as f64),
    },
    Metric {
        name: "topic_bytes",
        kind: Gauge,
        help: "The space that the topic's messages use in the commit log.",
        figure: Figure::Topic(|topic| topic.bytes as f64),
    },
    Metric {
        name: "group_died",
        kind: Counter,
        help: "Messages that became dead letters of the group since the broker started. A redrive or a \
            purge does not lower it.",
        figure: Figure::Group(|group| Ok(group.deaths() as f64)),
    },
    Metric {
        name: "dead_letters",
        kind: Gauge,
        help: "Dead letters that the group has now, even if it is deleted. A redrive or a purge lowers it.",
        figure: Figure::DeadLetters,
    },
    Metric {
        name: "group_members",
        kind: Gauge,
        help: "Consumers that are in the group now.",
        figure: Figure::Group(|group| Ok(group.members() as f64)),
    },
    Metric {
        name: "group_paused",
        kind: Gauge,
        help: "1 if the group is paused, and otherwise 0. The consumers of a paused group get no messages.",
        figure: Figure::Group(|group| Ok(group.is_paused().into())),
    },
    Metric {
        name: "group_breaker_open",
        kind: Gauge,
        help: "1 if the group's outage breaker is open or has yet to recover, and otherwise 0. Such a group is \
            slowed, and its failures do not count.",
        figure: Figure::Group(|group| Ok(group.is_tripped().into())),
    },
    Metric {
        name: "group_absent",
        kind: Gauge,
        help: "1 if the group has pending messages and has had no consumer for longer than retention, and \
            otherwise 0. Such a group keeps old messages on the disk.",
        figure: Figure::Group(|group| Ok(group.is_absent()?.into())),
    },
    Metric {
        name: "lag",
        kind: Gauge,
        help: "Messages of the topic that wait for their first delivery to the group. In offset mode, a \
            message counts until the group commits a position after it.",
        figure: Figure::Subscription(|it| Ok(it.lag()? as f64)),
    },
    Metric {
        name: "lag_age_seconds",
        kind: Gauge,
        help: "The age of the oldest message of the topic that the group has not reached, or that is kept \
            for a member that has left. It is 0 if there is none.",
        figure: Figure::Subscription(|it| Ok(it.lag_age()?.as_secs_f64())),
    },
    Metric {
        name: "lag_bytes",
        kind: Gauge,
        help: "An estimate of the size of the group's lag in the topic, before compression.",
        figure: Figure::Subscription(|it| Ok(it.lag_bytes() as f64)),
    },
    Metric {
        name: "in_flight",
        kind: Gauge,
        help: "Messages of the topic that are leased to the group's consumers. It is always 0 in offset mode.",
        figure: Figure::Subscription(|it| Ok(it.in_flight() as f64)),
    },
    Metric {
        name: "retrying",
        kind: Gauge,
        help: "Messages of the topic that have failed in the group and wait for a retry.",
        figure: Figure::Subscription(|it| Ok(it.retrying() as f64)),
    },
    Metric {
        name: "filter_conflict",
        kind: Gauge,
        help: "1 if the group's members have different filters for the topic, and otherwise 0.",
        figure: Figure::Subscription(|it| Ok((it.filters().len() > 1).into())),
    },
    Metric {
        name: "subscription_abandoned",
        kind: Gauge,
        help: "1 if messages of the topic wait while the group has consumers, none of which has read the topic \
            lately, and otherwise 0. `reentry group unsubscribe` frees them.",
        figure: Figure::Subscription(|it| Ok(it.is_abandoned()?.into())),
    },
];

fn write_label(out: &mut Vec<u8>, name: &str, value: &str) -> io::Result<()> {
    write!(out, "{name}=\"")?;
    for byte in value.bytes() {
        match byte {
            b'"' | b'\\' => out.extend([b'\\', byte]),
            b'\n' => out.extend(b"\\n"),
            _ => out.push(byte),
        }
    }
    write!(out, "\"")
}

impl Metric {
    fn description(&self) -> String {
        let Self { name, kind, help, .. } = self;
        format!("# HELP reentry_{name} {help}\n# TYPE reentry_{name} {}\n", kind.as_str())
    }

    fn write_sample(&self, out: &mut Vec<u8>, sample: Sample) -> io::Result<()> {
        let suffix = if matches!(self.kind, Counter) { "_total" } else { "" };
        write!(out, "reentry_{}{suffix}", self.name)?;
        let mut separator = b'{';
        for (name, value) in [("group", sample.group), ("topic", sample.topic)] {
            if let Some(value) = value {
                out.push(std::mem::replace(&mut separator, b','));
                write_label(out, name, &value)?;
            }
        }
        writeln!(out, "}} {:?}", sample.value)
    }
}

/// All of these metrics, as OpenMetrics text.
pub(super) fn text(caller: &Caller) -> Result<impl Stream<Item = Result<Vec<u8>>> + use<>> {
    let mut metrics = Vec::new();
    for metric in &METRICS {
        let samples = chunks(caller.samples(metric.figure)?, |chunk, sample| {
            metric.write_sample(chunk, sample).expect("writing to memory cannot fail")
        });
        metrics.push(fixed(metric.description()).chain(samples).boxed());
    }
    Ok(stream::iter(metrics).flatten())
}
