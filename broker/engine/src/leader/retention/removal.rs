//! Empties the segments that have been chosen, and removes their files.

use reentry_store::work::Quota;
use reentry_store::{Removal, SegmentReport, Slot, Usage, Walk};

use crate::leader::whole::Leader;
use crate::model::record::{Event, Relocated};
use crate::model::{Address, Result, Time};

/// All addresses of a record move in one step. So one with more than this stays, and keeps its segment.
pub(super) const MOST_ADDRESSES_RELOCATED: usize = 2048;
/// What a relocated record takes beside its old size: a header, and a row that lists it.
const ROOM_FOR_RELOCATING: u64 = 64;

/// What the live records of a segment take once they have been relocated, if they shrink to `bytes`.
pub(super) fn room_to_relocate(usage: Usage, bytes: u64) -> u64 {
    bytes + usage.records * ROOM_FOR_RELOCATING
}

/// What becomes of a record that is to be relocated, but cannot be read.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::leader) enum IfDamaged {
    /// It stays where it is, so that it can still be restored.
    Leave,
    MarkAsLost,
}

impl Leader {
    /// Takes the files that are to be removed. [`Leader::files_changed`] must follow.
    pub fn take_removal(&mut self) -> Option<Removal> {
        self.state.files().take_removal()
    }

    /// Learns that files have been removed or replaced.
    pub fn files_changed(&mut self) -> Result<()> {
        Ok(self.state.files().measure()?)
    }

    /// What will add to the room without another visit, if anything is on its way out.
    pub(super) fn bytes_being_freed(&self) -> Option<u64> {
        let store = self.state.store();
        let removals = &self.sweeper.removals;
        let is_going = |number| {
            store.awaits_snapshot() || store.segment_from(number).is_some_and(|segment| segment.is_covered)
        };
        let chosen = removals.chosen.iter().filter(|&(&number, _)| is_going(number)).map(|(_, &gain)| gain);
        let retired = Some(store.retired_bytes()).filter(|&bytes| bytes > 0);
        chosen.chain(retired).reduce(|a, b| a + b)
    }

    /// Whether segments or pages are on their way out.
    pub(super) fn is_freeing_space(&self) -> bool {
        self.bytes_being_freed().is_some() || self.state.store().awaits_checkpoint()
    }

    /// Whether the reserve has room for the live records of a segment, even if they do not shrink.
    pub(super) fn can_relocate(&self, segment: u32) -> bool {
        let room = self.state.store().room();
        let usage = self.state.index().usage(segment).unwrap_or_default();
        room_to_relocate(usage, usage.bytes) <= room.left_with(room.reserve - room.for_saving)
    }

    /// A segment can go only once a snapshot stands for it. One is written when that frees more than it
    /// takes. When space is short, any gain will do, because the snapshot has its room in the reserve.
    pub(super) fn ask_for_snapshot(&mut self) {
        let store = self.state.store();
        let is_uncovered = |number| store.segment_from(number).is_some_and(|segment| !segment.is_covered);
        let waiting =
            self.sweeper.removals.chosen.iter().rev().take_while(|&(&number, _)| is_uncovered(number));
        let gain: u64 = waiting.map(|(_, gain)| gain).sum();
        let cost = if self.is_short_of_space() { 0 } else { store.snapshot_cost() };
        if gain > cost && !store.awaits_snapshot() {
            self.state.files().want_snapshot();
        }
    }

    /// Empties and retires the first chosen segment, a step at a time. Gives whether there is more.
    pub(super) fn empty_chosen_segment(&mut self, quota: Quota, now: Time) -> Result<bool> {
        let first = self
            .sweeper
            .removals
            .chosen
            .keys()
            .next()
            .and_then(|&number| self.state.store().segment_from(number));
        let Some(SegmentReport { number: first, is_covered: true, .. }) = first else {
            self.ask_for_snapshot();
            return Ok(false);
        };
        let (segment, mut walk) = match self.sweeper.removals.relocating.take() {
            Some(under_way) => under_way,
            // The reserve has room for the records of one segment, so the last one must be gone first.
            None if self.state.store().retired_bytes() > 0 && self.state.has_live_records(first) => {
                return Ok(false);
            }
            None if !self.can_relocate(first) => {
                self.sweeper.removals.chosen.remove(&first);
                return Ok(true);
            }
            None => (first, Walk::through(first).in_pieces_of(MOST_ADDRESSES_RELOCATED)),
        };
        if self.relocate_some(&mut walk, IfDamaged::Leave, quota, now)? {
            self.sweeper.removals.relocating = Some((segment, walk));
            return Ok(true);
        }
        self.sweeper.removals.chosen.remove(&segment);
        // What is left was damaged, or got another address during the walk. The next visit sees to it.
        if !self.state.has_live_records(segment) {
            self.state.files().retire(segment);
            self.sweeper.rounds.visited.remove(&segment);
            self.sweeper.space.exhausted = None;
        }
        Ok(true)
    }

    /// Copies some of what is alive in a segment to the end of the log. Gives whether there is more.
    pub(in crate::leader) fn relocate_some(
        &mut self,
        walk: &mut Walk,
        if_damaged: IfDamaged,
        quota: Quota,
        now: Time,
    ) -> Result<bool> {
        while let Some(slots) = self.state.index().walk(walk)? {
            if walk.is_within_record() {
                walk.leave_record();
            } else {
                self.relocate(&slots, if_damaged, now)?;
            }
            if quota.is_spent() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Relocates the record of these slots, which are given with the keys of their queues.
    fn relocate(&mut self, slots: &[(u64, Slot)], if_damaged: IfDamaged, now: Time) -> Result<()> {
        let Some(&(_, first)) = slots.first() else { return Ok(()) };
        let addresses = slots.iter().map(|&(queue, slot)| Address::from_key([queue, slot.offset]).into());
        let mut relocated = Relocated { addresses: addresses.collect(), ..Relocated::default() };
        match self.state.read_original(first.record) {
            Ok(original) => {
                if let Event::Stored(stored) = &original.event {
                    relocated.keys = stored.hashes_of_keys().chain([stored.hash_of_id()]).collect();
                }
                relocated.record = original.bytes;
            }
            // An empty record is the mark.
            Err(_) if if_damaged == IfDamaged::MarkAsLost => {}
            Err(damage) => {
                tracing::error!("{damage}");
                return Ok(());
            }
        }
        self.traffic.relocated += 1;
        self.state.files().expect_to_shrink();
        self.record(now, Event::Relocated(relocated))
    }
}
