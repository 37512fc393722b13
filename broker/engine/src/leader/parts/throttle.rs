//! Slows a group that only fails while the disk is full.
//!
//! Each failure takes space for as long as its message lives. So such a group is given one message
//! at a time, ever more rarely, until it succeeds with one.

use std::time::Duration;

use crate::model::Time;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_mins(1);

/// It is set while the latest answer in a subscription is a failure on a full disk.
#[derive(Default)]
pub(crate) struct Throttle(Option<Pause>);

#[derive(Clone, Copy)]
pub(crate) struct Pause {
    pub length: Duration,
    until: Time,
}

impl Pause {
    /// It is over too if the clock has been set back to before its start.
    pub fn is_over(self, now: Time) -> bool {
        self.until <= now || now + self.length < self.until
    }
}

impl Throttle {
    pub fn pause(&self) -> Option<Pause> {
        self.0
    }

    /// Notes a failure on a full disk.
    pub fn tighten(&mut self, now: Time) {
        let length = self.0.map_or(FIRST_PAUSE, |last| (2 * last.length).min(LONGEST_PAUSE));
        self.0 = Some(Pause { length, until: now + length });
    }

    pub fn end(&mut self) {
        self.0 = None;
    }
}
