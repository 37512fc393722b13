//! Brings the tables of format 1 into their present form. All that is needed for that is in their own rows.

use reentry_store::Result;

use super::parts::rows::WaitingRetry;
use super::parts::tables::TablesMut;
use super::whole::State;
use crate::model::{Address, Time, TopicId};

impl State {
    pub(super) fn upgrade_tables(&mut self) -> Result<()> {
        self.replace_slots_of_waiting_retries()?;
        self.list_causes_under_origins()
    }

    /// Each had an index slot and a cause.
    fn replace_slots_of_waiting_retries(&mut self) -> Result<()> {
        while let Some((address, cause)) =
            self.tables().cause_from(Address::start_of(TopicId::SCHEDULE, 0))?
            && address.topic == TopicId::SCHEDULE
        {
            TablesMut::new(self.store.index(), self.skew).set_cause(address, None)?;
            let slot = self.store.index().remove_slot(address.queue_key(), address.offset)?;
            let slot = slot.expect("what has a cause has a slot");
            let retry =
                WaitingRetry { item: cause.item(), failed_at: Time(slot.time), body_size: slot.weight };
            TablesMut::new(self.store.index(), self.skew).add_waiting_retry(address, retry)?;
            let queue = &mut self.catalog.topic_mut(address.topic).queues[address.queue as usize];
            queue.bytes = queue.bytes - u64::from(slot.size) + u64::from(retry.body_size);
        }
        Ok(())
    }

    fn list_causes_under_origins(&mut self) -> Result<()> {
        let mut next = self.tables().cause_from(Address::default())?;
        // Either all causes are listed under their origins, or none is.
        if let Some((_, cause)) = next
            && self.tables().first_derived(cause.origin)?.is_some()
        {
            return Ok(());
        }
        while let Some((address, cause)) = next {
            TablesMut::new(self.store.index(), self.skew).set_cause(address, Some(cause))?;
            next = self.tables().cause_from(address.at(address.offset + 1))?;
        }
        Ok(())
    }
}
