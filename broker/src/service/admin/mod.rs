//! The operator's calls, in the types of `reentry.v1`. The gRPC and HTTP listeners both serve these.

mod broker;
mod catalog;
mod failed;
mod messages;
mod stored;

pub(crate) use broker::{Metrics, Overview};
pub(crate) use messages::start;
pub(crate) use stored::stored;

pub(crate) use super::Caller as Operator;
