//! The operator's calls. The gRPC, HTTP and classic listeners all serve these, and most of them take
//! and give the types of `reentry.v1`.

mod broker;
mod catalog;
mod connections;
mod figures;
mod jobs;
mod listing;
mod lists;
mod messages;
mod producers;
mod queues;
mod reset;
mod stored;

pub(crate) use broker::{Metrics, Overview};
pub(crate) use connections::ConnectedClient;
pub(crate) use figures::{Figure, GroupSummary, Sample};
pub(crate) use listing::{Listing, has_text, limited};
pub(crate) use messages::start;
pub(crate) use reset::Reset;
pub(crate) use stored::{delivery, stored};
