//! The parts of AMQP 0-9-1 that need no state: names, arguments, properties and matching.

pub(crate) mod arguments;
pub(crate) mod content;
pub(crate) mod death;
pub(crate) mod host;
pub(crate) mod matching;
