//! What producers, consumers and operators can ask of the leader.

mod delete;
pub(super) mod failures;
mod filters;
mod forget;
mod gather;
pub(super) mod groups;
mod jobs;
pub(super) mod listing;
pub(super) mod locks;
pub(super) mod members;
mod offsets;
mod order;
pub(super) mod polls;
pub(super) mod read;
pub(super) mod receive;
pub(super) mod received;
pub(super) mod reports;
mod reworks;
pub(super) mod send;
mod settle;
pub(super) mod subscribe;
mod tails;
mod topics;
mod unsubscribe;
pub(super) mod views;
mod withheld;
