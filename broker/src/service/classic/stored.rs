//! Storing what a classic client has sent, and where it went.

use reentry_engine::{Leader, Outgoing, Receipt, Result, Route, Ticket, Time};

use crate::service::send::store_batch;

/// Where the messages of a send are stored.
pub(crate) struct Stored {
    pub queue: u32,
    /// The offset of the first message in its queue.
    pub offset: u64,
    pub first_physical_offset: u64,
    /// Those of the other messages of a batch. They are apart, so that a single send allocates nothing.
    pub other_physical_offsets: Vec<u64>,
    /// When a single timed message is due, and what takes it back.
    pub recall: Option<(Time, Ticket)>,
}

pub(crate) enum Sent {
    Stored(Stored),
    /// It was taken as the report of a failure, and nothing new is stored. For a reason, the offsets are zero.
    AsFailure {
        physical_offset: u64,
        offset: u64,
    },
}

/// Stores all of `batch` or none of it.
#[inline]
pub(super) fn store(engine: &mut Leader, route: Route, batch: Vec<Outgoing>, now: Time) -> Result<Stored> {
    let is_single = batch.len() == 1;
    let mut first = None;
    let mut other_physical_offsets = Vec::new();
    let mut recall = None;
    store_batch(engine, route, batch, now, |engine, Receipt { address, ticket }| {
        if is_single && let Some(ticket) = ticket {
            recall = engine.timer_due(address)?.map(|due| (due, ticket));
        }
        let physical_offset = engine.physical_offset(address);
        match first {
            None => first = Some((address.offset, physical_offset)),
            Some(_) => other_physical_offsets.push(physical_offset),
        }
        Ok(())
    })?;
    let (offset, first_physical_offset) = first.unwrap_or_default();
    Ok(Stored { queue: route.queue(), offset, first_physical_offset, other_physical_offsets, recall })
}
