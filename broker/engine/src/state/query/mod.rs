//! Questions that the state alone can answer. Each takes `&self`, so asking changes nothing.

mod amqp;
pub(super) mod bare;
pub(super) mod failed;
mod groups;
mod handles;
pub(super) mod hidden;
pub(super) mod load;
mod messages;
mod progress;
mod reworks;
pub(super) mod search;
mod slots;
mod tails;
pub(super) mod topics;
pub(super) mod trace;
pub(super) mod unopened;
pub(super) mod withheld;
