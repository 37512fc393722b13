//! Finds the index slot of an address. A waiting retry has none of its own, so one is made from its message's.

use reentry_store::{Result, Slot};

use crate::model::{Address, TopicId};
use crate::state::parts::rows::WaitingRetry;
use crate::state::whole::State;

impl State {
    /// The index slot of the message at `address`, if one is there.
    #[inline]
    pub(crate) fn slot_at(&self, address: Address) -> Result<Option<Slot>> {
        if address.topic == TopicId::SCHEDULE
            && let Some(retry) = self.tables().waiting_retry(address)?
        {
            return self.slot_of_retry(address.offset, retry);
        }
        self.own_slot_at(address)
    }

    /// The same, but it gives none for a waiting retry.
    #[inline]
    pub(in crate::state) fn own_slot_at(&self, address: Address) -> Result<Option<Slot>> {
        self.index().slot(address.queue_key(), address.offset)
    }

    /// The slot of the first message of a queue that is at `address` or later.
    #[inline]
    pub(crate) fn slot_from(&self, address: Address) -> Result<Option<Slot>> {
        let own = self.index().slot_from(address.queue_key(), address.offset)?;
        if address.topic == TopicId::SCHEDULE
            && let Some((offset, retry)) = self.tables().waiting_retry_from(address)?
            && own.is_none_or(|own| offset < own.offset)
        {
            return self.slot_of_retry(offset, retry);
        }
        Ok(own)
    }

    fn slot_of_retry(&self, offset: u64, retry: WaitingRetry) -> Result<Option<Slot>> {
        let of_message = self.own_slot_at(self.address_of(retry.item))?;
        Ok(of_message.map(|slot| Slot { offset, time: retry.failed_at.0, ..slot }))
    }
}
