//! The protocols that clients speak. A listener only translates between its protocol and the
//! service. It holds no rule of delivery, and it uses no other listener.

pub mod amqp;
pub mod classic;
pub(crate) mod grpc;
pub(crate) mod http;
mod portions;
mod turn;
