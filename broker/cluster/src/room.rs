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
    lacked_at: Option<Instant>,
}

struct Measured {
    capacity: u64,
    /// What its store takes, with the reserve.
    taken: u64,
    /// How much more it may receive.
    allowance: u64,
}

impl OwnRoom {
    pub fn capacity(&self) -> Option<u64> {
        self.measured.as_ref().map(|measured| measured.capacity)
    }

    pub fn is_three_quarters_used(&self) -> bool {
        self.measured.as_ref().is_some_and(|measured| measured.taken > measured.capacity / 4 * 3)
    }

    pub fn is_full(&self) -> bool {
        self.lacked_at.is_some_and(|at| at.elapsed() < FULL_FOR)
    }

    /// Takes what the engine has measured. The files of seeds, which take `sown` bytes, are not the engine's.
    pub fn note(&mut self, room: Room, sown: u64, max_bytes: Option<u64>) {
        // Without them, a node that is being seeded would seem to shrink.
        let capacity = (room.capacity + sown).min(max_bytes.unwrap_or(u64::MAX));
        // Applying the entries makes the index grow.
        let kept = room.for_saving + room.spare / 4;
        let allowance = capacity.saturating_sub(room.used + sown + kept);
        self.measured = Some(Measured { capacity, taken: room.used + room.reserve, allowance });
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
        if let Some(measured) = &mut self.measured {
            measured.allowance = measured.allowance.saturating_sub(bytes);
        }
    }
}
