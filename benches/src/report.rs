//! Measurements, and the table and JSON made of them.

use std::time::{Duration, Instant};

use comfy_table::{CellAlignment, Table, presets};
use serde::Serialize;
use serde_json::{Value, json};

use crate::load::Latencies;
use crate::servers::{Server, Usage};

/// Each row that has a limit, and the row that is its limit.
const LIMITS: [(&str, &str); 3] = [("pipelined", "disk"), ("oneway", "disk"), ("unary", "do-nothing")];

#[derive(Serialize)]
pub struct Measurement {
    name: String,
    messages: u64,
    body_bytes: usize,
    per_second: f64,
    megabytes_per_second: f64,
    /// The 50th, 99th and 99.9th percentile.
    latency_ms: Option<[f64; 3]>,
    server_cpu_us_per_message: Option<f64>,
    server_anonymous_mib: Option<f64>,
    server_written_bytes_per_message: Option<u64>,
}

impl Measurement {
    pub fn with_latency_of(self, other: &Self) -> Self {
        Self { latency_ms: other.latency_ms, ..self }
    }
}

pub struct Stopwatch<'a> {
    server: Option<&'a Server>,
    before: Option<Usage>,
    started: Instant,
}

impl<'a> Stopwatch<'a> {
    pub fn start(server: Option<&'a Server>) -> Self {
        Self { server, before: server.and_then(Server::usage), started: Instant::now() }
    }

    /// Leaves out time that the workload spent waiting on purpose.
    pub fn excluding(self, waited: Duration) -> Self {
        Self { started: self.started + waited, ..self }
    }

    pub fn stop(
        self,
        name: &str,
        messages: u64,
        body_bytes: usize,
        latencies: Option<&Latencies>,
    ) -> Measurement {
        let per_second = messages as f64 / self.started.elapsed().as_secs_f64();
        let usage = self.before.zip(self.server.and_then(Server::usage));
        let percentiles =
            |all: &Latencies| [0.5, 0.99, 0.999].map(|at| all.0.value_at_quantile(at) as f64 / 1e3);
        Measurement {
            name: name.into(),
            messages,
            body_bytes,
            per_second,
            megabytes_per_second: per_second * body_bytes as f64 / 1e6,
            latency_ms: latencies.map(percentiles),
            server_cpu_us_per_message: usage
                .map(|(before, after)| (after.cpu - before.cpu).as_secs_f64() * 1e6 / messages as f64),
            server_written_bytes_per_message: usage
                .map(|(before, after)| (after.written_bytes - before.written_bytes) / messages.max(1)),
            server_anonymous_mib: usage.map(|(_, after)| after.anonymous_bytes as f64 / f64::from(1 << 20)),
        }
    }
}

/// For each name, in order of first appearance, its runs from slowest to fastest.
fn by_name(measurements: &[Measurement]) -> Vec<Vec<&Measurement>> {
    let mut rows: Vec<Vec<&Measurement>> = Vec::new();
    for measurement in measurements {
        match rows.iter_mut().find(|runs| runs[0].name == measurement.name) {
            Some(runs) => runs.push(measurement),
            None => rows.push(vec![measurement]),
        }
    }
    rows.iter_mut().for_each(|runs| runs.sort_by(|a, b| a.per_second.total_cmp(&b.per_second)));
    rows
}

fn median(runs: &[&Measurement], figure: impl Fn(&Measurement) -> Option<f64>) -> Option<f64> {
    let mut figures: Vec<f64> = runs.iter().filter_map(|run| figure(run)).collect();
    figures.sort_by(f64::total_cmp);
    figures.get(figures.len().saturating_sub(1) / 2).copied()
}

fn ratios(rows: &[Vec<&Measurement>]) -> Vec<(&'static str, &'static str, f64)> {
    let rate = |name| median(rows.iter().find(|runs| runs[0].name == name)?, |run| Some(run.per_second));
    LIMITS.into_iter().filter_map(|(name, limit)| Some((name, limit, rate(name)? / rate(limit)?))).collect()
}

pub fn table(measurements: &[Measurement]) -> String {
    let (rows, mut table) = (by_name(measurements), Table::new());
    let header = [
        "Workload",
        "Messages/s",
        "Slowest-fastest",
        "MB/s",
        "p50 ms",
        "p99 ms",
        "p99.9 ms",
        "CPU µs/message",
        "Memory MiB",
    ];
    table.load_style(presets::ASCII_MARKDOWN).set_header(header);
    for runs in &rows {
        let cell = |decimals: usize, figure: &dyn Fn(&Measurement) -> Option<f64>| {
            median(runs, figure).map_or(String::new(), |median| format!("{median:.decimals$}"))
        };
        let latency = |nth: usize| cell(2, &|run| Some(run.latency_ms?[nth]));
        table.add_row([
            runs[0].name.clone(),
            cell(0, &|run| Some(run.per_second)),
            format!("{:.0}-{:.0}", runs[0].per_second, runs[runs.len() - 1].per_second),
            cell(0, &|run| Some(run.megabytes_per_second)),
            latency(0),
            latency(1),
            latency(2),
            cell(2, &|run| run.server_cpu_us_per_message),
            cell(0, &|run| run.server_anonymous_mib),
        ]);
    }
    table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    let ratios = ratios(&rows)
        .into_iter()
        .map(|(name, limit, ratio)| format!("\n{name} is {:.0}% of {limit}", ratio * 100.0));
    format!("{table}\n{}", ratios.collect::<String>())
}

pub fn json(measurements: &[Measurement]) -> Value {
    let ratios = ratios(&by_name(measurements)).into_iter();
    let ratios: Value =
        ratios.map(|(name, limit, ratio)| json!({ "name": name, "limit": limit, "ratio": ratio })).collect();
    json!({ "runs": measurements, "ratios": ratios })
}
