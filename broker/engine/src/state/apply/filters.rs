//! Applies a change of a subscription's filters, and the parking of what an absent member wants.

use prost::Message as _;
use reentry_store::Result;

use super::change::Change;
use crate::model::SubscriptionId;
use crate::model::record::{Filtered, Parked};
use crate::model::snapshot::PastFilters;
use crate::state::parts::subscription::{CHANGES_REMEMBERED, filters_for_record, filters_from_record};

/// The latest change is remembered even if it is larger.
const BYTES_REMEMBERED: usize = 1 << 20;

fn are_too_many(past: &[PastFilters]) -> bool {
    let bytes: usize = past.iter().flat_map(|it| &it.filters).map(|filter| filter.encoded_len()).sum();
    past.len() > CHANGES_REMEMBERED || past.len() > 1 && bytes > BYTES_REMEMBERED
}

impl Change<'_> {
    pub(super) fn apply_filtered(&mut self, filtered: &Filtered) -> Result<()> {
        let id = SubscriptionId(filtered.subscription);
        let subscription = self.subscription_mut(id);
        let old_filters = subscription.keeping_filters();
        subscription.filters = filters_from_record(&filtered.filters);
        subscription.absent_filters = filters_from_record(&filtered.absent).into();

        let have_judged_any =
            subscription.past_filters.last().is_none_or(|last| last.cursors != subscription.cursors);
        if !have_judged_any || old_filters == subscription.keeping_filters() {
            return Ok(());
        }
        let topic = subscription.topic;
        let mut past = std::mem::take(&mut *subscription.past_filters);
        past.push(PastFilters {
            cursors: subscription.cursors.clone(),
            filters: filters_for_record(&old_filters),
        });
        while let Some(oldest) = past.first()
            && (are_too_many(&past) || !self.state.has_messages_below(topic, &oldest.cursors)?)
        {
            past.remove(0);
        }
        self.subscription_mut(id).past_filters = past.into();
        Ok(())
    }

    pub(super) fn apply_parked(&mut self, parked: &Parked) -> Result<()> {
        for item in parked.items.items() {
            // After a salvage, the records that made it pending may be missing.
            if let Some(pending) = self.tables().pending(item)?
                && self.state.lease(item).is_none()
            {
                self.set_parked(item, pending, parked.is_parked)?;
            }
        }
        Ok(())
    }
}
