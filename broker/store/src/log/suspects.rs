//! The damage that readers have met on a node of a cluster, where another node may have a good copy.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use parking_lot::Mutex;

use super::location::Location;
use super::segment::damage;
use crate::Error;
use crate::disk::Disk;

/// The first may have been repaired by the scrub in the meantime. After this many, no repair can help.
const MOST_FALSE_ALARMS: u8 = 2;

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
    /// How often each record has failed though its segment was intact.
    false_alarms: BTreeMap<Location, u8>,
    /// By segment: the damage of which no node has a good copy.
    gaps: BTreeMap<u32, Vec<Range<Location>>>,
}

impl Notes {
    fn is_beyond_repair(&self, location: Location) -> bool {
        let mut gaps = self.gaps.get(&location.segment).into_iter().flatten();
        gaps.any(|gap| gap.contains(&location))
            || self.false_alarms.get(&location) >= Some(&MOST_FALSE_ALARMS)
    }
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

    /// Closes those of a segment that has been examined, whether or not that `has_changed` it.
    pub fn close(&self, segment: u32, has_changed: bool) {
        let Notes { open, false_alarms, .. } = &mut *self.notes.lock();
        for location in open.extract_if(.., |location| location.segment == segment) {
            if has_changed {
                false_alarms.remove(&location);
            } else {
                *false_alarms.entry(location).or_default() += 1;
            }
        }
        self.has_any.store(!open.is_empty(), Release);
    }

    /// Sets the damage in a segment that is beyond repair. It is treated as on a lone broker.
    pub fn set_gaps(&self, segment: u32, gaps: &[Range<Location>]) {
        let all = &mut self.notes.lock().gaps;
        if gaps.is_empty() {
            all.remove(&segment);
        } else {
            all.insert(segment, gaps.into());
        }
    }

    /// How many segments have such damage.
    pub fn count_beyond_repair(&self) -> usize {
        self.notes.lock().gaps.len()
    }

    pub(crate) fn keep_segments(&self, is_there: impl Fn(u32) -> bool) {
        let mut notes = self.notes.lock();
        notes.false_alarms.retain(|location, _| is_there(location.segment));
        notes.gaps.retain(|&segment, _| is_there(segment));
    }

    pub(crate) fn note_damaged_snapshot(&self) {
        self.is_snapshot_damaged.store(true, Relaxed);
    }

    fn note(&self, location: Location) {
        let mut notes = self.notes.lock();
        if !notes.is_beyond_repair(location) {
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

#[cfg(test)]
mod tests {
    use super::*;

    fn is_suspected(suspects: &Suspects, position: usize, has_changed: bool) -> bool {
        suspects.note(Location::new(1, position));
        let is_suspected = suspects.has_any();
        suspects.close(1, has_changed);
        is_suspected
    }

    #[test]
    fn only_the_records_in_a_gap_are_given_up() {
        let suspects = Suspects::default();
        let gap = Location::new(1, 100)..Location::new(1, 200);
        suspects.set_gaps(1, &[gap]);
        assert_eq!(
            [99, 100, 199, 200].map(|it| is_suspected(&suspects, it, true)),
            [true, false, false, true]
        );
    }

    #[test]
    fn a_record_that_no_repair_helps_ends_only_two_terms() {
        let suspects = Suspects::default();
        let turns = [false, true, false, false, false].map(|changed| is_suspected(&suspects, 8, changed));
        assert_eq!(turns, [true, true, true, true, false]);
    }
}
