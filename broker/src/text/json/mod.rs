//! The JSON that the command line prints and the HTTP API returns.
//!
//! The OpenAPI document is made from these types, and their doc comments become its descriptions.
//! Fields are written in the order in which they are declared. An `Option` is written in one of two
//! ways, and its attributes tell the document which:
//!
//! - With `#[schema(required)]` the field is always there, and may be null.
//! - With `skip_serializing_if` and `#[schema(nullable = false)]` it is left out when it is `None`.
//!
//! `deny_unknown_fields` makes the document say that an object has no other fields.

mod group;
mod job;
mod message;
mod names;
mod node;
mod producer;
mod receipt;
mod topic;
mod trace;

pub use group::{Group, Progress};
pub use job::{Job, Reason};
pub use message::{Life, Message, as_last_delivered};
pub use names::{BreakerState, Event, JobAction, JobState, LimitSetter, TopicType, TraceState};
pub use node::{ClusterNode, NodeCheck};
pub use producer::RememberedProducer;
pub use receipt::Receipt;
pub use topic::Topic;
