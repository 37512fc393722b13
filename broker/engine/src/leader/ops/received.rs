//! What a receive gives, before and after its messages are opened.

use super::failures::{FailedDelivery, Failure, Retry, THE_BROKER};
use crate::leader::whole::Leader;
use crate::model::{Found, Handle, Item, Result, Time};
use crate::state::Unopened;

/// A message under a lease.
#[derive(Clone, Debug)]
pub struct Delivery<M = Found> {
    /// The message.
    pub found: M,
    /// What settles it.
    pub handle: Handle,
    /// How often this group has failed it before.
    pub reconsume_times: u32,
    /// Whether a consumer of this group may have had it before.
    pub is_redelivery: bool,
}

/// What [`Leader::receive`] handed out.
#[derive(Debug, Default)]
pub struct Received {
    /// The messages, which [`open_all`] reads.
    pub deliveries: Vec<Delivery<Unopened>>,
    /// Whether the call stopped looking early. If it did not, and gave nothing, wait to be woken.
    pub more: bool,
}

/// A leased message that cannot be read. It is for [`Leader::bury`].
#[derive(Debug)]
pub struct Damaged {
    handle: Handle,
    reason: String,
}

/// Reads the messages of a batch, which needs no engine. Gives the intact ones, and then the others.
pub fn open_all(unopened: Vec<Delivery<Unopened>>) -> (Vec<Delivery>, Vec<Damaged>) {
    let mut deliveries = Vec::with_capacity(unopened.len());
    let mut damaged = Vec::new();
    for Delivery { found, handle, reconsume_times, is_redelivery } in unopened {
        match found.open() {
            Ok(found) => deliveries.push(Delivery { found, handle, reconsume_times, is_redelivery }),
            Err(damage) => damaged.push(Damaged { handle, reason: damage.to_string() }),
        }
    }
    (deliveries, damaged)
}

impl Leader {
    /// Makes dead letters of messages that no consumer can be given.
    pub fn bury(&mut self, damaged: Vec<Damaged>, now: Time) -> Result<()> {
        for Damaged { handle, reason } in damaged {
            self.traffic.delivered -= 1;
            if let Some(item) = self.state.leased_item(handle, now) {
                let failures = self.state.lease(item).and_then(|lease| lease.failures).unwrap_or(0);
                self.give_up_on(item, failures, reason, now)?;
            }
        }
        Ok(())
    }

    pub(super) fn give_up_on(&mut self, item: Item, failures: u32, reason: String, now: Time) -> Result<()> {
        let delivery = FailedDelivery {
            item,
            earlier_failures: failures,
            consumer: THE_BROKER.into(),
            vanished: false,
            pulled_as: None,
        };
        self.fail_item(delivery, &Failure::new(reason, Retry::DeadLetter), now)?;
        Ok(())
    }
}
