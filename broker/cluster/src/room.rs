//! How much room a node has for what the leader sends.
//!
//! The leader keeps within the capacity of a majority. A node with less turns entries away before they can
//! use up its reserve. So it can still vote, write a snapshot, and remove files.

use std::time::Duration;

use reentry_store::Room;
use tokio::time::Instant;

/// A node counts as full for so long after it has lacked room.
const FULL_FOR: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(crate) struct OwnRoom {
    /// None until the node has opened an engine.
    measured: Option<Measured>,
    /// What it has received since it last measured.
    received: u64,
    lacked_at: Option<Instant>,
}

struct Measured {
    capacity: u64,
    room: Room,
    /// How much more it may receive.
    allowance: u64,
}

impl OwnRoom {
    pub fn capacity(&self) -> Option<u64> {
        self.measured.as_ref().map(|measured| measured.capacity)
    }

    pub fn is_three_quarters_used(&self) -> bool {
        self.measured.as_ref().is_some_and(|it| it.room.used + it.room.reserve > it.capacity / 4 * 3)
    }

    /// The least capacity with which a node can have all that this one has.
    pub fn size_of_copy(&self) -> u64 {
        self.measured.as_ref().map_or(0, |measured| measured.room.used + measured.room.for_saving)
    }

    pub fn is_full(&self) -> bool {
        self.lacked_at.is_some_and(|at| at.elapsed() < FULL_FOR)
    }

    /// Takes what the engine has measured. The files of seeds, which take `sown` bytes, are not the engine's.
    /// Nor are the `unwritten` bytes of the log.
    pub fn note(&mut self, room: Room, sown: u64, unwritten: u64, max_bytes: Option<u64>) {
        // Without them, a node that is being seeded would seem to shrink.
        let capacity = (room.capacity + sown).min(max_bytes.unwrap_or(u64::MAX));
        // Applying the entries makes the index grow.
        let kept = room.for_saving + room.spare / 4;
        // What has come lately may not have reached the log yet.
        let on_its_way = unwritten.max(std::mem::take(&mut self.received));
        let allowance = capacity.saturating_sub(room.used + sown + kept + on_its_way);
        self.measured = Some(Measured { capacity, room, allowance });
    }

    pub fn has(&self, bytes: u64) -> bool {
        self.measured.as_ref().is_none_or(|measured| measured.allowance >= bytes)
    }

    /// Gives whether there is room for `bytes`. If not, the node counts as full, and begins to look for some.
    pub fn ask_for(&mut self, bytes: u64) -> bool {
        if self.has(bytes) {
            return true;
        }
        if !self.is_full() {
            tracing::warn!("this node has no room for what the leader sends; it follows again when it has");
        }
        self.lacked_at = Some(Instant::now());
        false
    }

    pub fn use_up(&mut self, bytes: u64) {
        self.received += bytes;
        if let Some(measured) = &mut self.measured {
            measured.allowance = measured.allowance.saturating_sub(bytes);
        }
    }
}
