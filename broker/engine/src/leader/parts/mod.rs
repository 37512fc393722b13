//! What a leader keeps for its term. None of these parts knows of the whole, or can write a record.

pub(super) mod arrivals;
pub(super) mod breaker;
pub(super) mod commits;
pub(super) mod consumers;
pub(super) mod dispatch;
pub(super) mod filters;
pub(super) mod forgetting;
pub(super) mod given_reasons;
pub(super) mod members;
pub(super) mod offers;
pub(super) mod pace;
pub(super) mod readers;
pub(super) mod reworker;
pub(super) mod room;
pub(super) mod rounds;
pub(super) mod scale;
pub(super) mod spans;
pub(super) mod sweeper;
pub(super) mod throttle;
pub(super) mod traffic;
pub(super) mod turns;
pub(super) mod valve;
pub(super) mod wakeups;
