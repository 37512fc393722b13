//! The adapter between openraft and the store.

pub(crate) mod convert;
mod log;
mod machine;
mod start;
#[cfg(test)]
mod tests;
pub(crate) mod types;

pub(crate) use machine::ArrivedSeed;
pub(crate) use start::{Raft, start};
