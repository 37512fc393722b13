//! What each record does to the state. `event.rs` leads from each kind of record to its code.

mod amqp;
mod catalog;
mod change;
mod clock;
mod deletion;
mod event;
mod filters;
mod jobs;
mod leases;
mod locks;
mod messages;
mod modes;
mod passed;
mod pending;
mod positions;
mod producers;
mod purge;
mod reset;
mod reworks;
mod tails;
mod withheld;

pub(super) use change::{Change, LoggedAt};
