//! The log's records. `proto/record.proto` defines them, and says what each one means.
//!
//! They are types of their own, so that a change to the public types cannot change the format.

mod convert;
mod encoding;
mod offsets;

pub(crate) use super::schema::record::record::Event;
pub(crate) use super::schema::record::*;
