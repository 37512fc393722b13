//! How much room the disk has, and whether that is enough.

use std::time::Duration;

use reentry_store::Room;

use crate::leader::parts::sweeper::WantedRoom;
use crate::leader::whole::Leader;
use crate::model::amqp::content::MAX_BODY;
use crate::model::{Result, Time, require};

const MEASURE_EVERY: Duration = Duration::from_secs(1);
const WANTED_FOR_SECONDS: u32 = 5;

/// With less than this left, consumed messages go early. Half of it is to hold the largest message.
fn low_mark(room: Room) -> u64 {
    let whole = room.used + room.left;
    let for_large_messages = (whole / 2).min(2 * MAX_BODY as u64);
    (whole / 8).max(for_large_messages).min(4 << 30)
}

impl Leader {
    /// Refuses unless the disk has room for `bytes` more of messages.
    pub fn check_room(&mut self, bytes: usize) -> Result<()> {
        require!(self.state.store().room().left > bytes as u64, DiskFull, "{}", self.full_disk_error());
        Ok(())
    }

    /// Whether there is so little room that consumed messages go early.
    pub fn is_short_of_space(&self) -> bool {
        self.state.store().room().left < self.room_to_keep().max(1)
    }

    /// Whether space is short, and the sweep has not yet found that it can do nothing about it.
    pub fn wants_sweep(&self) -> bool {
        self.is_short_of_space() && self.sweeper.space.exhausted.is_none()
    }

    /// Whether a send had better wait for the sweep than be refused.
    pub fn awaits_sweep(&self) -> bool {
        let room = self.state.store().room();
        room.left < (low_mark(room) / 2).min(32 << 20) && self.sweeper.space.exhausted.is_none()
    }

    pub(in crate::leader) fn is_disk_full(&self) -> bool {
        self.state.store().room().left == 0
    }

    pub(super) fn room_to_keep(&self) -> u64 {
        let wanted = self.sweeper.space.wanted.as_ref().map_or(0, |wanted| wanted.bytes);
        low_mark(self.state.store().room()).max(wanted)
    }

    /// Makes consumed messages go early until `bytes` are free, and gives whether that is worth a wait.
    /// It is while the sweep may yet find them, and always on a disk that is short of space in any case.
    pub(in crate::leader) fn ask_for_room(&mut self, bytes: u64) -> bool {
        let room = self.state.store().room();
        if room.left < low_mark(room) {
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

    /// Asks the file system for its free space, once a second.
    pub(super) fn measure_room(&mut self, now: Time) -> Result<()> {
        let space = &mut self.sweeper.space;
        if (space.measured_at..space.measured_at + MEASURE_EVERY).contains(&now) {
            return Ok(());
        }
        space.measured_at = now;
        space.full_disk_error = None;
        if let Some(wanted) = &mut space.wanted {
            wanted.seconds_left -= 1;
            if wanted.seconds_left == 0 {
                space.wanted = None;
            }
        }
        Ok(self.state.files().measure()?)
    }
}
