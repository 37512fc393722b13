//! Judges every message of one segment, and decides whether the segment is to go.

use reentry_store::work::Quota;
use reentry_store::{SegmentReport, Walk};

use super::expiry::JUDGEMENTS_PER_QUOTA;
use super::judge::{Judge, Judgement, Verdict};
use super::removal::{MOST_ADDRESSES_RELOCATED, room_to_relocate};
use crate::leader::parts::sweeper::Visit;
use crate::leader::room::Tier;
use crate::leader::whole::Leader;
use crate::model::{Address, Result, Time};
use crate::state::SHORTEST_BARE_SPAN;

/// Less than this in the segment that is appended to is not worth beginning another.
const LEAST_GAIN: u64 = 512 << 10;
/// While even consumers have no room, any gain will do. But a segment's header takes 4 KiB, and is none.
const LEAST_GAIN_WHEN_STUCK: u64 = 6 << 10;
/// How many addresses of one record are judged between two looks at the quota.
const PIECE_SIZE: usize = 8;
/// What a key takes in the index and in the snapshot.
const KEY_WITH_SNAPSHOT: u64 = 28;
/// No key takes less of its record.
const LEAST_BYTES_OF_KEY: u64 = 2;
/// After a span that could not go, so many messages are judged one by one before the next try.
const STEPS_BETWEEN_SPANS: u32 = 16;

impl Leader {
    pub(super) fn begin_visit(&mut self, segment: u32) {
        let walk = Walk::through(segment).in_pieces_of(PIECE_SIZE);
        let visit = Visit {
            segment,
            walk,
            single_steps: 0,
            young_bytes: 0,
            is_pinned: false,
            staying: 0,
            is_needed: false,
        };
        self.sweeper.rounds.visit = Some(visit);
    }

    pub(super) fn go_on_visiting(&mut self, is_early: bool, quota: Quota, now: Time) -> Result<()> {
        while let Some(mut visit) = self.sweeper.rounds.visit.take() {
            let mut is_over = false;
            if !self.take_second_looks(quota, now)? {
                let judgement;
                (judgement, is_over) =
                    self.judge_some(&mut visit, is_early, quota.part(JUDGEMENTS_PER_QUOTA), now)?;
                self.record_judgement(judgement, now)?;
            }
            let segment = self.state.store().segment_from(visit.segment);
            match segment.filter(|segment| segment.number == visit.segment) {
                Some(segment) if is_over && self.sweeper.second_looks.is_empty() => {
                    self.decide_on(segment, &visit, is_early, now);
                }
                Some(_) => self.sweeper.rounds.visit = Some(visit),
                None => {}
            }
            if quota.is_spent() {
                break;
            }
        }
        Ok(())
    }

    /// Also gives whether the visit has come to the end of its segment.
    fn judge_some(
        &self,
        visit: &mut Visit,
        is_early: bool,
        quota: Quota,
        now: Time,
    ) -> Result<(Judgement, bool)> {
        let mut judge = Judge::new(self, is_early, quota, now);
        loop {
            if self.judge_next_span(visit, &mut judge)? {
                if judge.has_done_its_share() {
                    return Ok((judge.judgement, false));
                }
                continue;
            }
            let Some(slots) = self.state.index().walk(&mut visit.walk)? else { break };
            for &(queue, slot) in &slots {
                let verdict = judge.judge(Address::from_key([queue, slot.offset]), slot)?;
                visit.staying += usize::from(verdict != Verdict::Goes);
                visit.is_needed |= verdict == Verdict::Needed;
            }
            if let Some((_, slot)) = slots.first()
                && !visit.walk.is_within_record()
            {
                if visit.staying > 0 && !visit.is_needed {
                    visit.young_bytes += u64::from(slot.size);
                }
                visit.is_pinned |= visit.staying > MOST_ADDRESSES_RELOCATED;
                visit.staying = 0;
                visit.is_needed = false;
            }
            if judge.has_done_its_share() {
                return Ok((judge.judgement, false));
            }
        }
        Ok((judge.judgement, true))
    }

    /// Gives whether the walk has passed a span of messages that go together.
    fn judge_next_span(&self, visit: &mut Visit, judge: &mut Judge) -> Result<bool> {
        if visit.single_steps > 0 {
            visit.single_steps -= 1;
            return Ok(false);
        }
        let Some((queue, offsets)) = self.state.index().span_at(&visit.walk)? else { return Ok(false) };
        if offsets.end.saturating_sub(offsets.start) < SHORTEST_BARE_SPAN {
            return Ok(false);
        }
        let reached = judge.judge_span(Address::from_key([queue, offsets.start]), offsets.end)?;
        if reached == offsets.start {
            visit.single_steps = STEPS_BETWEEN_SPANS;
            return Ok(false);
        }
        visit.walk.skip_to([queue, reached]);
        Ok(true)
    }

    /// Chooses a segment for removal, if that frees enough to be worth relocating the rest.
    fn decide_on(&mut self, segment: SegmentReport, visit: &Visit, is_early: bool, now: Time) {
        self.sweeper.rounds.visited.insert(segment.number, now);
        let usage = self.state.index().usage(segment.number).unwrap_or_default();
        // If it has shrunk much, the keys of the messages that have gone may take more than it does.
        let unneeded_keys = usage.keys.saturating_sub(usage.bytes / LEAST_BYTES_OF_KEY);
        let bytes = segment.bytes.max(unneeded_keys * KEY_WITH_SNAPSHOT);
        let live_bytes = self.state.store().size_of_live_records(segment);
        let gain = bytes.saturating_sub(room_to_relocate(usage, live_bytes));
        let frees_a_large_part = if is_early {
            gain >= bytes / 4
        } else {
            // What is merely young will go by itself.
            gain >= bytes / 2 && visit.young_bytes <= bytes / 10
        };
        let least_gain = if self.room_of_tier(Tier::Consuming) == 0 {
            LEAST_GAIN_WHEN_STUCK
        } else {
            LEAST_GAIN.min(self.state.store().segment_size() as u64 / 4 * 3)
        };
        let frees_many_bytes =
            if segment.is_head { gain >= least_gain } else { gain >= least_gain / 2 || usage.records == 0 };
        if frees_a_large_part && frees_many_bytes && !visit.is_pinned && self.can_relocate(segment.number) {
            if segment.is_head {
                self.state.files().roll();
            }
            self.sweeper.removals.chosen.insert(segment.number, gain);
            self.ask_for_snapshot();
        }
    }
}
