//! Whether space is so short that the sweep has to find some.

use std::time::Duration;

use crate::leader::parts::sweeper::WantedRoom;
use crate::leader::room::{Tier, kept_for_small_topics};
use crate::leader::whole::Leader;
use crate::model::amqp::content::MAX_BODY;
use crate::model::{Result, Time};

const MEASURE_EVERY: Duration = Duration::from_secs(1);
const WANTED_FOR_SECONDS: u32 = 5;
/// Sends wait for the sweep only when they have less room than this.
const LEAST_ROOM_WITHOUT_WAITING: u64 = 32 << 20;

impl Leader {
    /// In a cluster: learns the [capacity](reentry_store::Room::capacity) that a majority of the voters has, and
    /// the least that any has. Sends are refused at the first, and consumed messages go early for the second.
    pub fn note_capacities(&mut self, of_majority: u64, least: u64) {
        self.state.files().share_limit(of_majority);
        let limit = self.state.store().room().capacity.min(of_majority);
        self.sweeper.space.shortfall = limit.saturating_sub(least);
    }

    /// What a large topic may still send before any node is full.
    pub(super) fn least_room(&self) -> u64 {
        // The last eighth of the shortfall would not be for large topics anyway.
        self.room_of_any_topic(Tier::Sends).saturating_sub(self.sweeper.space.shortfall / 8 * 7)
    }

    /// With less than this left for a large topic, consumed messages go early. Half of it is to hold
    /// the largest message.
    fn low_mark(&self) -> u64 {
        let room = self.state.store().room();
        let whole = (room.used + room.left).saturating_sub(self.sweeper.space.shortfall);
        let for_large_messages = (whole / 8 * 3).min(2 * MAX_BODY as u64);
        (whole / 16).max(for_large_messages).clamp(1, 4 << 30)
    }

    /// Whether there is so little room that consumed messages go early.
    pub fn is_short_of_space(&self) -> bool {
        self.least_room() < self.room_to_keep()
    }

    /// Whether space is short, and the sweep has not yet found that it can do nothing about it.
    pub fn wants_sweep(&self) -> bool {
        self.is_short_of_space() && self.sweeper.space.exhausted.is_none()
    }

    /// Whether a send had better wait for the sweep than be refused.
    pub fn awaits_sweep(&self) -> bool {
        let space = &self.sweeper.space;
        let least = (self.low_mark() / 2).min(LEAST_ROOM_WITHOUT_WAITING);
        // While some topic keeps the disk full, the others must not wait with it.
        let is_nearly_refused = if space.was_full {
            self.room_of_tier(Tier::Sends) < least.min(kept_for_small_topics(self.state.store().room()) / 4)
        } else {
            self.room_of_any_topic(Tier::Sends) < least
        };
        is_nearly_refused && space.exhausted.is_none()
    }

    /// Whether even consumers have used up their room, and the sweep may yet give some back.
    pub(in crate::leader) fn is_sweep_behind(&self) -> bool {
        self.room_of_tier(Tier::Consuming) == 0
            && (self.sweeper.space.exhausted.is_none() || self.is_freeing_space())
    }

    pub(super) fn room_to_keep(&self) -> u64 {
        let wanted = self.sweeper.space.wanted.as_ref().map_or(0, |wanted| wanted.bytes);
        self.low_mark().max(wanted)
    }

    /// Makes consumed messages go early until `bytes` are free, and gives whether that is worth a wait.
    /// It is while the sweep may yet find them, and always on a disk that is short of space in any case.
    pub(in crate::leader) fn ask_for_room(&mut self, bytes: u64) -> bool {
        if self.room_of_any_topic(Tier::Sends) < self.low_mark() {
            return true;
        }
        let bytes = bytes.max(self.room_to_keep());
        let space = &mut self.sweeper.space;
        if space.wanted.is_none() {
            space.exhausted = None;
        } else if space.exhausted.is_some() {
            space.wanted = None;
            return false;
        }
        space.wanted = Some(WantedRoom { bytes, seconds_left: WANTED_FOR_SECONDS });
        true
    }

    /// Asks the file system for its free space once a second, and after a write has found it full.
    pub(super) fn measure_room(&mut self, now: Time) -> Result<()> {
        let measured_at = self.sweeper.space.measured_at;
        let is_due = !(measured_at..measured_at + MEASURE_EVERY).contains(&now);
        if is_due {
            self.sweeper.note_second(now);
        }
        if is_due || self.state.store().was_found_full() {
            self.state.files().measure()?;
        }
        Ok(())
    }
}
