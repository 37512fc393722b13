//! The [`Leader`]: what lasts for one term, and every decision.
//!
//! | Folder | What is in it |
//! |---|---|
//! | `parts` | What the leader keeps beside the state. None of it is in the log |
//! | `ops` | What producers, consumers and operators can ask |
//! | `amqp` | The same for AMQP's queues and exchanges |
//! | `retention` | Which messages and segments go |
//! | `room` | Who may use the room on the disk |
//!
//! An operation checks its request, decides, and passes the outcome to `Leader::record`. That is
//! its only way to change the state.

pub(crate) mod amqp;
mod effects;
mod log;
mod ops;
mod parts;
mod retention;
mod room;
mod term;
mod time;
mod waitlist;
mod whole;

pub use ops::failures::{Failure, Fate, Retry};
pub use ops::groups::{GroupChange, GroupRules, LimitSetter};
pub use ops::listing::Names;
pub use ops::locks::QueueName;
pub use ops::members::Departure;
pub use ops::read::{Candidates, Pulled, Reading};
pub use ops::reasons::Attempts;
pub use ops::receive::Want;
pub use ops::received::{Damaged, Delivery, Received, open_all};
pub use ops::reports::{GroupReport, MemberReport, SubscriptionReport};
pub use ops::send::{Outgoing, Receipt, Route, Timing};
pub use ops::subscribe::Start;
pub use ops::valves::BreakerReport;
pub use ops::views::{GroupView, ResetEffect, SubscriptionView};
pub use parts::traffic::{LATENESS_BOUNDS, Traffic};
pub use parts::valve::BreakerState;
pub use parts::wakeups::{Interest, Place};
pub use waitlist::{Sleeper, WaitId, Waitlist};
pub use whole::Leader;
