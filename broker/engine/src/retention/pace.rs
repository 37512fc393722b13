//! Each failure takes space for as long as its message lives. So on a full disk, a group that only
//! fails is given one message at a time, ever more rarely, until it succeeds with one.

use std::time::Duration;

use crate::alarms::Alarm;
use crate::{Engine, Time};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_mins(1);

#[derive(Clone, Copy)]
pub(crate) struct Strain {
    pause: Duration,
    until: Time,
}

impl Engine {
    /// Notes a failure, and gives whether the disk is full.
    pub(crate) fn strain(&mut self, id: u32, now: Time) -> bool {
        let (is_full, strain) = (self.store.room().left == 0, &mut self.subscriptions[id].strain);
        let pause = strain.map_or(FIRST_PAUSE, |strain| (2 * strain.pause).min(LONGEST_PAUSE));
        *strain = is_full.then(|| Strain { pause, until: now + pause });
        is_full
    }

    /// How many messages a subscription may be given now.
    pub(crate) fn pace(&mut self, id: u32, now: Time) -> usize {
        let strain = self.subscriptions[id].strain.filter(|_| self.store.room().left == 0);
        let Some(Strain { pause, until }) = strain else { return usize::MAX };
        let is_resting = now < until && until <= now + pause;
        if is_resting || !self.subscriptions[id].leases.is_empty() {
            // Room may come back at any time, and nothing says so.
            self.alarms.arm(Alarm::Schedule(id), now + pause.min(Duration::from_secs(1)));
            return 0;
        }
        1
    }
}
