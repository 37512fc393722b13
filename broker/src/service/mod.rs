//! The operations that listeners call.

pub(crate) mod admin;
