//! Messages with their physical offsets, by which classic clients name them.

use reentry_engine::{Address, Found, Leader, Refusal, Result, Role};

/// A message with what only the engine can say of it, so that it can be encoded outside the lock.
pub(crate) struct Located {
    pub found: Found,
    pub physical_offset: u64,
    /// That of the message which it is a retry or a dead letter of.
    pub origin_physical_offset: Option<u64>,
    pub reconsume_times: u32,
}

impl Located {
    pub(in crate::service) fn new(engine: &Leader, found: Found) -> Self {
        let origin = found.origin.as_deref();
        let reconsume_times = match origin {
            _ if Role::of(&found.topic) != Role::Retries => 0,
            Some(origin) => origin.failures,
            None => found.message.failures_elsewhere().unwrap_or(0),
        };
        let origin_address = origin.and_then(|origin| origin.address);
        Self {
            physical_offset: engine.physical_offset(found.address),
            origin_physical_offset: origin_address.map(|address| engine.physical_offset(address)),
            reconsume_times,
            found,
        }
    }
}

pub(in crate::service) fn address_at(engine: &Leader, physical_offset: u64) -> Result<Address> {
    engine.address_of_physical_offset(physical_offset).ok_or_else(|| {
        Refusal::MessageNotFound.because(format!("there is no message at the offset {physical_offset}"))
    })
}
