//! Spreads a group's deliveries out in time.

use std::time::Duration;

use crate::model::{RunTime, micros};

/// One batch has the deliveries of this time. A poll that comes late by no more than this loses nothing.
const STEP: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(crate) struct Pace {
    next_batch: RunTime,
}

fn time_for(count: usize, rate: u64) -> u64 {
    (count as u64 * micros(Duration::from_secs(1))).div_ceil(rate)
}

impl Pace {
    pub fn next_batch(&self) -> RunTime {
        self.next_batch
    }

    /// How many messages may be delivered now, at `rate` a second.
    pub fn allowed(&self, rate: u64, now: RunTime) -> usize {
        if now < self.next_batch {
            return 0;
        }
        (rate * micros(STEP)).div_ceil(micros(Duration::from_secs(1))) as usize
    }

    pub fn take(&mut self, count: usize, rate: u64, now: RunTime) {
        let from = self.next_batch.0.max(now.0.saturating_sub(micros(STEP)));
        self.next_batch = RunTime(from + time_for(count, rate));
    }

    pub fn give_back(&mut self, count: usize, rate: u64) {
        self.next_batch = RunTime(self.next_batch.0.saturating_sub(time_for(count, rate)));
    }

    pub fn wait_until(&mut self, time: RunTime) {
        self.next_batch = time;
    }

    pub fn wait_no_longer_than(&mut self, time: RunTime) {
        self.next_batch = self.next_batch.min(time);
    }
}
