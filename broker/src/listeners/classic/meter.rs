//! The rates that RocketMQ's tools show.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use reentry_engine::{Time, Traffic};

use crate::service::Service;

const SAMPLE_EVERY: Duration = Duration::from_secs(10);
/// Rates are given over the last 10 s, minute and ten minutes.
const WINDOWS: [usize; 3] = [1, 6, 60];
const DAY: u64 = 86_400_000_000;

/// The broker's traffic over time.
#[derive(Default)]
pub(super) struct Meter {
    /// Newest first.
    samples: VecDeque<(Instant, Traffic)>,
    /// The number of the day of the newest sample.
    day: Option<u64>,
    /// As of the last two midnights, in UTC.
    pub mornings: [Traffic; 2],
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

    pub fn rates(&self, count: fn(&Traffic) -> u64) -> String {
        let rate = |window: usize| {
            let (now, newest) = self.samples.front()?;
            let (then, oldest) = self.samples.iter().take(window + 1).next_back()?;
            (now > then).then(|| (count(newest) - count(oldest)) as f64 / (*now - *then).as_secs_f64())
        };
        WINDOWS.map(|window| format!("{:.2}", rate(window).unwrap_or(0.0))).join(" ")
    }
}

pub(super) async fn keep_metering(service: &Service, meter: &Mutex<Meter>) {
    while let Ok((now, traffic)) = service.sample_traffic() {
        meter.lock().sample(Instant::now(), now, traffic);
        if tokio::time::timeout(SAMPLE_EVERY, service.stopping()).await.is_ok() {
            break;
        }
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
