//! The three kinds of consumer. A push consumer is built on a stream consumer.

mod arrived;
mod builder;
mod driver;
mod lease;
mod outcome;
mod push;
mod simple;
mod stream;
mod window;

pub use builder::ConsumerBuilder;
pub use lease::Lease;
pub use outcome::{Failure, Outcome};
pub use push::PushConsumer;
pub use simple::SimpleConsumer;
pub use stream::StreamConsumer;
