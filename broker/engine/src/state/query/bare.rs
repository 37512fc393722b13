//! A message is *bare* if no group owes it, and no row but its index slot names it. Most consumed messages
//! are, so retention can remove them by the span.

use reentry_store::{Result, work};

use crate::model::Address;
use crate::state::whole::State;

/// For fewer messages, it takes longer to find out that they are bare than to remove each.
pub(crate) const SHORTEST_BARE_SPAN: u64 = 3;

impl State {
    /// The offset up to which the messages from `first` on are bare, but no more than `end`.
    pub(crate) fn end_of_bare(&self, first: Address, mut end: u64) -> Result<u64> {
        for &id in &self.topic(first.topic).subscriptions {
            work::count(1);
            end = end.min(self.first_owed(id, first.queue)?);
            if end <= first.offset {
                return Ok(first.offset);
            }
            if let Some(passed) = self.passed_run_ending_from(first.owed_to(id).next())? {
                end = end.min(passed.start);
            }
        }
        let named = self.tables().first_offset_with_rows(first)?;
        Ok(named.map_or(end, |offset| offset.min(end)).max(first.offset))
    }

    /// Whether there are messages from `first` up to `end`, and all of them are bare.
    pub(in crate::state) fn are_bare(&self, first: Address, end: u64) -> Result<bool> {
        let has_any = self.slot_from(first)?.is_some_and(|slot| slot.offset < end);
        Ok(has_any && self.end_of_bare(first, end)? == end)
    }
}
