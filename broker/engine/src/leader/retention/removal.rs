//! Empties the segments that have been chosen, and removes their files.

use reentry_store::{Removal, SegmentReport, Walk};

use crate::leader::whole::Leader;
use crate::model::record::{Event, Relocated};
use crate::model::{Address, Result, STEP_LIMIT, Time};

/// A step copies about this much at most, because it holds up sends.
const BYTES_PER_STEP: usize = 512 << 10;

/// What becomes of a record that is to be relocated, but cannot be read.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::leader) enum IfDamaged {
    /// It stays where it is, so that it can still be restored.
    Leave,
    MarkAsLost,
}

impl Leader {
    /// Takes the files that are to be removed. [`Leader::removed`] must follow.
    pub fn take_removal(&mut self) -> Option<Removal> {
        self.state.files().take_removal()
    }

    /// Learns that a removal has run.
    pub fn removed(&mut self) -> Result<()> {
        if !self.state.store().has_removal() {
            self.sweeper.removals.retired_bytes = None;
        }
        Ok(self.state.files().measure()?)
    }

    /// What will add to the room without another visit, if anything is on its way out.
    pub(super) fn bytes_being_freed(&self) -> Option<u64> {
        let store = self.state.store();
        let removals = &self.sweeper.removals;
        let is_going = |number| {
            store.awaits_checkpoint() || store.segment_from(number).is_some_and(|segment| segment.is_covered)
        };
        let chosen = removals.chosen.iter().filter(|&(&number, _)| is_going(number)).map(|(_, &gain)| gain);
        // Against `max_bytes`, a segment has counted as gone since it was retired.
        let retired = removals.retired_bytes.map(|bytes| if store.room().is_capped { 0 } else { bytes });
        chosen.chain(retired).reduce(|a, b| a + b)
    }

    /// A segment can go only once a snapshot stands for it. One is written when that frees more than it takes.
    pub(super) fn ask_for_snapshot(&mut self) {
        let store = self.state.store();
        let is_uncovered = |number| store.segment_from(number).is_some_and(|segment| !segment.is_covered);
        let waiting =
            self.sweeper.removals.chosen.iter().rev().take_while(|&(&number, _)| is_uncovered(number));
        let gain: u64 = waiting.map(|(_, gain)| gain).sum();
        let replaced = if self.is_short_of_space() { store.snapshot_bytes() } else { 0 };
        if gain > store.snapshot_cost().saturating_sub(replaced) && !store.awaits_checkpoint() {
            self.state.files().want_snapshot();
        }
    }

    /// Empties and retires the first chosen segment, a step at a time. Gives whether there is more.
    pub(super) fn empty_chosen_segment(&mut self, now: Time) -> Result<bool> {
        let removals = &mut self.sweeper.removals;
        let first = removals.chosen.keys().next().and_then(|&number| self.state.store().segment_from(number));
        let Some(SegmentReport { number: first, is_covered: true, .. }) = first else {
            self.ask_for_snapshot();
            return Ok(false);
        };
        let (segment, mut walk) = match removals.relocating.take() {
            Some(under_way) => under_way,
            // The reserve has room for the records of one segment, so the last one must be gone first.
            None if removals.retired_bytes.is_some() && self.has_live_records(first) => return Ok(false),
            None => (first, Walk::through(first)),
        };
        if self.relocate_some(&mut walk, IfDamaged::Leave, now)? {
            self.sweeper.removals.relocating = Some((segment, walk));
            return Ok(true);
        }
        self.sweeper.removals.chosen.remove(&segment);
        // What is left was damaged, or got another address during the walk. The next visit sees to it.
        if !self.has_live_records(segment) {
            let bytes = self.state.files().retire(segment);
            *self.sweeper.removals.retired_bytes.get_or_insert(0) += bytes;
            self.sweeper.rounds.visited.remove(&segment);
            self.sweeper.space.exhausted = None;
        }
        Ok(true)
    }

    fn has_live_records(&self, segment: u32) -> bool {
        self.state.index().usage(segment).is_some_and(|usage| usage.records > 0)
    }

    /// Copies some of what is alive in a segment to the end of the log. Gives whether there is more.
    pub(in crate::leader) fn relocate_some(
        &mut self,
        walk: &mut Walk,
        if_damaged: IfDamaged,
        now: Time,
    ) -> Result<bool> {
        let mut steps = 0;
        let mut bytes = 0;
        while steps < STEP_LIMIT / 4 && bytes < BYTES_PER_STEP {
            let Some(slots) = self.state.index().walk(walk)? else { return Ok(false) };
            steps += slots.len().max(1);
            let Some(&(_, first)) = slots.first() else { continue };
            let addresses = slots.iter().map(|&(queue, slot)| Address::from_key([queue, slot.offset]).into());
            let mut relocated = Relocated { addresses: addresses.collect(), ..Relocated::default() };
            match self.state.read_original(first.record) {
                Ok(original) => {
                    if let Event::Stored(stored) = &original.event {
                        relocated.keys = stored.key_hashes().collect();
                    }
                    relocated.record = original.bytes;
                }
                // An empty record is the mark.
                Err(_) if if_damaged == IfDamaged::MarkAsLost => {}
                Err(damage) => {
                    tracing::error!("{damage}");
                    continue;
                }
            }
            bytes += relocated.record.len();
            self.traffic.relocated += 1;
            self.record(now, Event::Relocated(relocated))?;
        }
        Ok(true)
    }
}
