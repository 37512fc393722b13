//! The operations that listeners call.
//!
//! A listener holds a [`Service`], and signs each user in to get a [`Caller`]. An operation is a
//! method of the caller, or of a narrower type such as a [`Producer`] that the caller is given only
//! if it has the right. The operation checks the rights and the limits, and acts on the engine.
//! A right that can end is checked in the same hold of the lock as the act that it allows.
//!
//! Nothing here gives out the node or the engine, so a listener has no way around these checks.
//!
//! An operation that changes something says in its signature when that may be acknowledged. An
//! `async` one returns after the commit, and some give a [`Commit`] to wait for. For all others the
//! listener takes one [`Service::commit_point`] after all the requests that it has read together.

mod access;
pub(crate) mod admin;
pub(crate) mod amqp;
mod browse;
mod caller;
pub(crate) mod classic;
mod clients;
mod cluster;
mod handle;
mod import;
mod join;
mod lease_time;
mod lite;
mod publish;
mod pull;
mod read;
mod reasons;
mod receive;
mod refusals;
mod routes;
mod send;
mod sessions;
mod settle;
mod transactions;

pub(crate) use browse::Browsing;
pub(crate) use caller::Caller;
pub(crate) use cluster::{ClusterDesk, Operator};
pub(crate) use handle::{Service, now};
pub(crate) use import::ExportedLine;
pub(crate) use lease_time::{LeaseOutOfRange, LeaseTime};
pub(crate) use lite::{LITE_TOPIC_QUOTA, LiteChange, LiteStart, OverQuota};
pub(crate) use receive::{
    ConsumerKind, LeaseBatch, MAX_LEASE_BATCH, StreamConsumer, StreamEnd, Subscriptions,
};
pub(crate) use refusals::Client;
pub(crate) use send::Producer;
pub(crate) use sessions::{ClientSession, Consuming, Recipient};
pub(crate) use settle::{HANDLES_AT_ONCE, Lease, Unsettled};

pub(crate) use crate::node::Commit;
