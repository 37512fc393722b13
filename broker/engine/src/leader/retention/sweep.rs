//! One step of retention.

use std::time::Duration;

use reentry_store::work::Quota;

use crate::leader::room::Tier;
use crate::leader::whole::Leader;
use crate::model::record::{Event, OutcomesForgotten};
use crate::model::{Result, Time};

/// The work of finding and removing one row of a segment that has gone.
const WORK_OF_TIDYING: u64 = 4;
const OUTCOMES_PER_RECORD: u32 = 128;

impl Leader {
    /// Does a bounded share of retention's work, and gives whether there is more to do at once.
    /// If not, it is to be called again within a second, or when [`Leader::wants_sweep`] says so.
    pub fn sweep(&mut self, now: Time) -> Result<bool> {
        let quota = self.quota();
        self.measure_room(now)?;
        self.state.files().replace_damaged_snapshot();
        let mut has_more = self.ring_waiting_alarms(quota.part(16), now);
        has_more |= self.survey_holders(quota.part(16));
        has_more |= self.empty_chosen_segment(quota.part(4), now)?;
        // Removing rows copies their pages, so even that needs room until the next checkpoint.
        if self.room_of_tier(Tier::Last) == 0 && self.is_freeing_space() {
            return Ok(has_more);
        }
        let rows = self.config.work_per_call.div_ceil(8 * WORK_OF_TIDYING);
        has_more |= self.state.files().tidy(rows as usize)?;
        has_more |= self.forget_outcomes(self.time_of_outcomes(), quota.part(8), now)?;
        has_more |= self.forget_names(quota.part(8), now)?;
        has_more |= self.shed_from_topics(quota.part(4), now)?;
        let is_put_off = has_more && self.can_round_wait(now);
        if self.sweeper.removals.relocating.is_none() && !is_put_off {
            has_more |= self.go_round(quota.part(2), now)?;
        }
        Ok(has_more)
    }

    /// A resend is answered from an outcome, for as long as its producer is remembered and there is room.
    fn time_of_outcomes(&self) -> Duration {
        if self.is_short_of_space() {
            return Duration::from_mins(1);
        }
        self.config.retention.max(Duration::from_hours(2))
    }

    /// Forgets the outcomes that are older than `age`. Gives whether there are more.
    pub(super) fn forget_outcomes(&mut self, age: Duration, quota: Quota, now: Time) -> Result<bool> {
        let before = now.minus(age);
        while self.state.oldest_outcome_before(before)?.is_some() {
            let forgotten = OutcomesForgotten { before: before.0, most: OUTCOMES_PER_RECORD };
            self.record(now, Event::OutcomesForgotten(forgotten))?;
            if quota.is_spent() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
