use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use reentry_engine::{Flush, Time, Traffic};
use serde_json::json;

use crate::listeners::classic::request::{Outcome, json, success};
use crate::listeners::classic::{CLUSTER, Session, Shared};

const SAMPLE_EVERY: Duration = Duration::from_secs(10);
/// Rates are given over the last 10 s, minute and ten minutes.
const WINDOWS: [usize; 3] = [1, 6, 60];
const DAY: u64 = 86_400_000_000;

/// The broker's traffic over time.
#[derive(Default)]
pub(in crate::listeners::classic) struct Meter {
    /// Newest first.
    samples: VecDeque<(Instant, Traffic)>,
    /// The number of the day of the newest sample.
    day: Option<u64>,
    /// As of the last two midnights, in UTC.
    mornings: [Traffic; 2],
}

impl Meter {
    fn sample(&mut self, now: Instant, date: Time, traffic: Traffic) {
        let today = date.0 / DAY;
        if self.day.replace(today).is_some_and(|day| day != today) {
            self.mornings = [self.mornings[1], traffic];
        }
        self.samples.push_front((now, traffic));
        self.samples.truncate(WINDOWS[2] + 1);
    }

    fn rates(&self, count: fn(&Traffic) -> u64) -> String {
        let rate = |window: usize| {
            let ((now, newest), (then, oldest)) =
                (self.samples.front()?, self.samples.iter().take(window + 1).next_back()?);
            (now > then).then(|| (count(newest) - count(oldest)) as f64 / (*now - *then).as_secs_f64())
        };
        WINDOWS.map(|window| format!("{:.2}", rate(window).unwrap_or(0.0))).join(" ")
    }
}

pub(in crate::listeners::classic) async fn keep_metering(shared: &Shared) {
    while let Ok((now, traffic)) = shared.node.run(|engine, now| Ok((now, engine.traffic()))) {
        shared.meter.lock().sample(Instant::now(), now, traffic);
        if tokio::time::timeout(SAMPLE_EVERY, shared.node.stopping()).await.is_ok() {
            break;
        }
    }
}

impl Session {
    pub(super) fn broker_config(&self) -> Outcome {
        let config = self.run(|engine, _| Ok(engine.config().clone()))?;
        let levels: Vec<_> =
            config.delay_levels.iter().map(|level| format!("{}s", level.as_secs_f64())).collect();
        let settings = [
            ("brokerClusterName", CLUSTER.into()),
            ("brokerName", crate::BROKER_NAME.into()),
            ("listenPort", self.shared.broker_port.to_string()),
            ("flushDiskType", if config.flush == Flush::Sync { "SYNC_FLUSH" } else { "ASYNC_FLUSH" }.into()),
            ("autoCreateTopicEnable", config.auto_create_topics.to_string()),
            ("defaultTopicQueueNums", config.default_queues.to_string()),
            ("messageDelayLevel", levels.join(" ")),
            ("maxMessageSize", reentry_engine::limits::MAX_BODY.to_string()),
        ];
        let lines: String = settings.iter().map(|(name, value)| format!("{name}={value}\n")).collect();
        Ok(success().with("version", super::data_version()).with_body(lines))
    }

    pub(super) fn runtime_info(&self) -> Outcome {
        let (traffic, earliest) =
            self.run(|engine, now| Ok((engine.traffic(), engine.oldest_message_time()?.unwrap_or(now))))?;
        let mut table = BTreeMap::from([
            ("brokerVersionDesc".to_owned(), format!("Reentry {}", env!("CARGO_PKG_VERSION"))),
            ("brokerActive".into(), true.to_string()),
            ("earliestMessageTimeStamp".into(), earliest.as_millis().to_string()),
        ]);
        if let Ok(disk) = rustix::fs::statvfs(&self.shared.data_dir) {
            table.insert(
                "commitLogDiskRatio".into(),
                format!("{:.4}", 1.0 - disk.f_bavail as f64 / disk.f_blocks.max(1) as f64),
            );
        }
        let meter = self.shared.meter.lock();
        let [stored, delivered]: [fn(&Traffic) -> u64; 2] = [|it| it.stored, |it| it.delivered];
        for (name, count) in [
            ("putTps", stored),
            ("getTotalTps", delivered),
            ("getTransferredTps", delivered),
            ("getTransferedTps", delivered),
        ] {
            table.insert(name.into(), meter.rates(count));
        }
        for (when, traffic) in [
            ("YesterdayMorning", meter.mornings[0]),
            ("TodayMorning", meter.mornings[1]),
            ("TodayNow", traffic),
        ] {
            table.insert(format!("msgPutTotal{when}"), traffic.stored.to_string());
            table.insert(format!("msgGetTotal{when}"), traffic.delivered.to_string());
        }
        json(&json!({ "table": table }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_cover_their_windows_and_midnight_is_noted() {
        let mut meter = Meter::default();
        let start = Instant::now();
        for nth in 0..=100 {
            meter.sample(
                start + SAMPLE_EVERY * nth,
                Time(DAY - 5_000_000) + SAMPLE_EVERY * nth,
                Traffic {
                    stored: u64::from(nth.max(99) - 99) * 600,
                    delivered: nth.into(),
                    ..Traffic::default()
                },
            );
        }
        assert_eq!(
            (&*meter.rates(|traffic| traffic.stored), meter.mornings[1].delivered),
            ("60.00 10.00 1.00", 1)
        );
    }
}
