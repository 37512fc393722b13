//! The broker's own work, when the disk has no room for it.

use reentry_store::work::{self, Quota};

use super::tiers::Tier;
use crate::leader::parts::wakeups::Alarm;
use crate::leader::whole::Leader;
use crate::model::{Result, Time, unless_full};

/// The work of moving an alarm from one set to another.
const WORK_OF_ALARM: usize = 4;

impl Leader {
    /// Whether some of the broker's own work is overdue, because the disk has had no room for it.
    pub fn has_work_waiting_for_room(&self) -> bool {
        !self.sweeper.waiting.is_empty()
    }

    /// Takes the result of the work that `alarm` is for. If the disk had no room for that, it gives
    /// `None`, and the alarm rings again when there is more room.
    pub(in crate::leader) fn wait_if_full<T>(
        &mut self,
        alarm: Alarm,
        result: Result<T>,
    ) -> Result<Option<T>> {
        let done = unless_full(result)?;
        if done.is_none() {
            let room = self.room_of_tier(Tier::Consuming);
            self.sweeper.waiting.add(alarm, room);
        }
        Ok(done)
    }

    /// Gives whether there are more to ring.
    pub(in crate::leader) fn ring_waiting_alarms(&mut self, quota: Quota, now: Time) -> bool {
        let room = self.room_of_tier(Tier::Consuming);
        self.sweeper.waiting.note_room(room);
        while let Some(alarm) = self.sweeper.waiting.take_ready() {
            work::count(WORK_OF_ALARM);
            self.wakeups.arm(alarm, now);
            if quota.is_spent() {
                return true;
            }
        }
        false
    }
}
