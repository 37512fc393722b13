//! Logs what a judgement lets go.

use reentry_store::work::Quota;

use super::judge::{HISTORY_ROWS_PER_RECORD, Judge, Judgement};
use crate::leader::whole::Leader;
use crate::model::record::{Event, HistoryTrimmed, Offsets};
use crate::model::{Address, Result, Time};

/// Removing a message is several times the work of judging it. So each judgement gets this part of a
/// quota, and is logged before the next begins.
pub(super) const JUDGEMENTS_PER_QUOTA: u64 = 8;

impl Leader {
    pub(super) fn record_judgement(&mut self, judgement: Judgement, now: Time) -> Result<()> {
        self.traffic.expired += judgement.going.len() as u64;
        self.sweeper.second_looks.extend(judgement.second_looks);
        for address in judgement.to_trim {
            let trimmed = HistoryTrimmed { address: address.into(), most: HISTORY_ROWS_PER_RECORD as u32 };
            self.record(now, Event::HistoryTrimmed(trimmed))?;
        }
        self.record_expired(judgement.going, now)?;
        for (first, end) in judgement.going_together {
            self.record_expired_span(first, end, now)?;
        }
        for address in judgement.stranded {
            self.record(now, Event::Dropped(address.into()))?;
        }
        Ok(())
    }

    pub(in crate::leader) fn record_expired(&mut self, addresses: Vec<Address>, now: Time) -> Result<()> {
        for addresses in Offsets::of_addresses(addresses) {
            let topic = addresses.topic();
            self.record(now, Event::Expired(addresses))?;
            self.delete_if_orphaned(topic, now)?;
        }
        Ok(())
    }

    /// The span may have gaps, or may have gone with its topic by now.
    fn record_expired_span(&mut self, first: Address, end: u64, now: Time) -> Result<()> {
        if self.state.slot_from(first)?.is_none_or(|slot| slot.offset >= end) {
            return Ok(());
        }
        let count = |leader: &Self| {
            let topic = leader.state.catalog().topic(first.topic);
            topic.map_or(0, |topic| topic.queues[first.queue as usize].count)
        };
        let before = count(self);
        self.record(now, Event::Expired(Offsets::of_span(first, end)))?;
        self.traffic.expired += before - count(self);
        self.delete_if_orphaned(first.topic, now)
    }

    /// Judges again the messages that earlier judgements have left for later. Gives whether there
    /// were any. If so, the caller must look at its quota before it judges others.
    pub(super) fn take_second_looks(&mut self, quota: Quota, now: Time) -> Result<bool> {
        let mut looks = std::mem::take(&mut self.sweeper.second_looks);
        let Some(&(_, is_early)) = looks.last() else { return Ok(false) };
        let mut judge = Judge::new(self, is_early, quota.part(JUDGEMENTS_PER_QUOTA), now);
        while let Some((address, _)) = looks.pop_if(|(_, was_early)| *was_early == is_early) {
            if let Some(slot) = self.state.slot_at(address)? {
                judge.judge(address, slot)?;
            }
            if judge.has_done_its_share() {
                break;
            }
        }
        let judgement = judge.judgement;
        self.sweeper.second_looks = looks;
        self.record_judgement(judgement, now)?;
        Ok(true)
    }
}
