//! Questions that the state alone can answer. Each takes `&self`, so asking changes nothing.

mod amqp;
pub(super) mod bare;
mod groups;
mod handles;
pub(super) mod hidden;
pub(super) mod lists;
pub(super) mod load;
mod messages;
mod progress;
mod reworks;
pub(super) mod search;
mod selecting;
mod slots;
mod tails;
pub(super) mod topics;
pub(super) mod trace;
pub(super) mod unopened;
pub(super) mod withheld;
