//! The damage that readers have met on a node of a cluster, where another node may have a good copy.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use parking_lot::Mutex;

use super::location::Location;
use super::segment::damage;
use crate::Error;
use crate::disk::Disk;

/// A *suspect* is a record that has failed its checksum, and whose segment has not been examined since.
/// While there is one, the store's owner must not commit or show anything: it may have acted on the damage.
#[derive(Default)]
pub struct Suspects {
    has_any: AtomicBool,
    is_snapshot_damaged: AtomicBool,
    notes: Mutex<Notes>,
}

#[derive(Default)]
struct Notes {
    open: BTreeSet<Location>,
    /// Records that failed though their segment was intact, so that no repair can help.
    excused: BTreeSet<Location>,
    /// Segments with damage of which no node has a good copy.
    beyond_repair: BTreeSet<u32>,
}

impl Suspects {
    /// Whether a reader has met one.
    pub fn has_any(&self) -> bool {
        self.has_any.load(Acquire)
    }

    /// The first segment that has one.
    pub fn first_segment(&self) -> Option<u32> {
        self.notes.lock().open.first().map(|location| location.segment)
    }

    /// Closes those of a segment that has been examined. Unless that `has_changed` it, the same
    /// records are never suspected again.
    pub fn close(&self, segment: u32, has_changed: bool) {
        let Notes { open, excused, .. } = &mut *self.notes.lock();
        let closed = Vec::from_iter(open.extract_if(.., |location| location.segment == segment));
        if !has_changed {
            excused.extend(closed);
        }
        self.has_any.store(!open.is_empty(), Release);
    }

    /// Damage in a segment that is beyond repair is treated as on a lone broker.
    pub fn set_beyond_repair(&self, segment: u32, is_beyond_repair: bool) {
        let segments = &mut self.notes.lock().beyond_repair;
        if is_beyond_repair {
            segments.insert(segment);
        } else {
            segments.remove(&segment);
        }
    }

    /// How many segments are beyond repair.
    pub fn count_beyond_repair(&self) -> usize {
        self.notes.lock().beyond_repair.len()
    }

    pub(crate) fn keep_segments(&self, is_there: impl Fn(u32) -> bool) {
        let mut notes = self.notes.lock();
        notes.excused.retain(|location| is_there(location.segment));
        notes.beyond_repair.retain(|&segment| is_there(segment));
    }

    pub(crate) fn note_damaged_snapshot(&self) {
        self.is_snapshot_damaged.store(true, Relaxed);
    }

    fn note(&self, location: Location) {
        let mut notes = self.notes.lock();
        if !notes.excused.contains(&location) && !notes.beyond_repair.contains(&location.segment) {
            notes.open.insert(location);
            self.has_any.store(true, Release);
        }
    }
}

/// Makes the errors of a log's readers.
pub(crate) struct Witness {
    pub disk: Arc<dyn Disk>,
    /// None on a lone broker.
    pub suspects: Option<Arc<Suspects>>,
}

impl Witness {
    pub fn damage(&self, location: Location, problem: &str) -> Error {
        damage(&*self.disk, location.segment, location.position(), problem)
    }

    #[cold]
    pub fn failed_checksum(&self, location: Location) -> Error {
        if let Some(suspects) = &self.suspects {
            suspects.note(location);
        }
        self.damage(location, "the record fails its checksum")
    }

    /// Whether the snapshot has been found damaged since the last call.
    pub fn has_found_snapshot_damaged(&self) -> bool {
        self.suspects.as_ref().is_some_and(|suspects| suspects.is_snapshot_damaged.swap(false, Relaxed))
    }
}
