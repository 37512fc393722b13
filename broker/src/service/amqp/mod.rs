//! The operations of AMQP's clients, each within one virtual host.

mod caller;
mod consume;
mod publish;
mod topology;

pub(crate) use caller::AmqpCaller;
pub(crate) use consume::{Consume, Feed, Getters};
pub(crate) use publish::{Batch, Published, WhenAdmitted};
pub(crate) use topology::Binding;

pub(crate) use super::clients::replies::{REPLY_QUEUE, Reply, ReplyAddress};
