//! The part of the state that is on disk, because it grows with the number of messages.
//!
//! The rows hold steady time. The methods take and give the time of the wall clock.

mod layout;
mod locks;
mod pieces;
mod read;
mod scan;
mod write;

pub(super) use layout::{PRODUCERS, SEND_RUNS};
pub(crate) use locks::{LockKey, QueueLock};
pub(crate) use read::Tables;
pub(in crate::state) use write::TablesMut;
