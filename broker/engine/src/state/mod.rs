//! The [`State`]: all that follows from the log, and nothing else.
//!
//! | Folder | What is in it |
//! |---|---|
//! | `parts` | The pieces of the state, each with its own invariants |
//! | `apply` | What each record does. Only this changes a state, apart from restoring and salvaging |
//! | `query` | Questions, which take `&State` and so change nothing |
//! | `check` | The invariants between the pieces, and the digest |
//!
//! Applying a record reads no other record, no setting and no clock. So the same log always gives
//! the same state, on a replay and on a replica alike.

mod apply;
mod check;
mod effect;
mod files;
mod open;
mod parts;
mod query;
mod salvage;
mod snapshot;
mod upgrade;
mod whole;

pub(crate) use effect::{Effect, WeightChange};
pub use open::OpenedState;
pub(crate) use parts::exchanges::{Destination, Exchange, QueueSettings};
pub(crate) use parts::group::Group;
pub(crate) use parts::leases::{Lease, LeaseTerms};
pub(crate) use parts::reworks::Task;
pub(crate) use parts::rows::{Due, Pending, ScheduleOwner, WaitsFor, Withheld};
pub(crate) use parts::subscription::Subscription;
pub(crate) use parts::tables::{LockKey, QueueLock};
pub(crate) use parts::tails::MOST_TAILS;
pub(crate) use parts::topic::Topic;
pub(crate) use query::bare::SHORTEST_BARE_SPAN;
pub use query::hidden::{HiddenTopic, RememberedProducer};
pub(crate) use query::lists::Entry;
pub use query::lists::Page;
pub(crate) use query::load::ATTEMPTS_SHOWN;
pub use query::search::Search;
pub use query::topics::{QueueReport, TopicCounts, TopicReport};
pub use query::trace::{Happening, Standing, Trace};
pub use query::unopened::Unopened;
pub use query::withheld::Check;
pub use salvage::Losses;
pub use whole::State;
