//! The operations that listeners call.

pub(crate) mod admin;
mod caller;
mod handle;
mod import;
mod send;

pub(crate) use caller::Caller;
pub(crate) use handle::{Service, now};
pub(crate) use import::ExportedLine;
pub(crate) use send::Producer;

pub(crate) use crate::node::Client;
