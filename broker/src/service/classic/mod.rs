//! The operations of RocketMQ's classic clients. Such clients divide a group's queues among
//! themselves, and name a message by its physical offset.

mod admin;
mod caller;
mod groups;
pub(super) mod located;
mod pop;
mod pull;
mod reading;
mod send;
mod send_back;
mod stored;
pub(super) mod topics;
mod transactions;

pub(crate) use caller::ClassicCaller;
pub(crate) use groups::{Assignment, Heartbeat, Members, Sharing};
pub(crate) use located::Located;
pub(crate) use pop::Pop;
pub(crate) use pull::{Pull, PullFilter, PullResult, PullStatus};
pub(crate) use reading::Reading;
pub(crate) use send::Sending;
pub(crate) use send_back::RetryClaim;
pub(crate) use stored::{Sent, Stored};
pub(crate) use topics::{CLUSTER, Permission, REPLY_TOPIC, Shape, TEMPLATE_TOPIC};

pub(crate) use super::clients::classic::{Connection, Consumer, FirstStart, Labels, Reader, Subscription};
