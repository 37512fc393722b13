//! Tells a silent client from a paused broker.
//!
//! Silence is counted in checks and not by the clock. However long the broker has stood still, that
//! is one check, and what the client sent meanwhile is read before the next.

use std::time::Duration;

use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};

/// There are two checks in a heartbeat interval. RabbitMQ too waits for two to three intervals.
const MOST_SILENT_CHECKS: u32 = 6;

pub(super) struct Silence {
    /// None if the client has turned heartbeats off.
    checks: Option<Interval>,
    silent_checks: u32,
}

impl Silence {
    pub fn new(heartbeat: Option<Duration>) -> Self {
        let checks = heartbeat.map(|heartbeat| {
            let mut checks = interval_at(Instant::now() + heartbeat / 2, heartbeat / 2);
            checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            checks
        });
        Self { checks, silent_checks: 0 }
    }

    /// Notes a sign of life.
    pub fn end(&mut self) {
        self.silent_checks = 0;
    }

    /// Returns once the client counts as gone. Cancelling it loses nothing.
    pub async fn too_long(&mut self) {
        let Some(checks) = &mut self.checks else { return std::future::pending().await };
        while self.silent_checks < MOST_SILENT_CHECKS {
            checks.tick().await;
            self.silent_checks += 1;
        }
    }
}
