//! The Rust client for the Reentry message broker.
//!
//! ```no_run
//! use reentry_client::{Client, Message, Outcome};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let client = Client::connect("127.0.0.1:8081").await?;
//!
//! let producer = client.producer();
//! producer.send(Message::new("orders", "order 7").tag("paid")).await?;
//!
//! let consumer = client.consumer("billing").subscribe("orders").push(|order| async move {
//!     match order.text() {
//!         Some(text) if text.starts_with("order") => Outcome::Success,
//!         // It comes back after 10 s, 30 s, 1 m ... and at last becomes a dead letter.
//!         _ => Outcome::reconsume_later("this is no order"),
//!     }
//! }).await?;
//! consumer.shutdown().await?;
//! # Ok(()) }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | send: sync, async, oneway, timed or in a transaction | [`Producer`] |
//! | have a handler called for each message | [`PushConsumer`] |
//! | take messages one by one in a loop of your own | [`StreamConsumer`] |
//! | poll, and ack within a time that you choose | [`SimpleConsumer`] |
//! | read a topic without a group | [`Reader`] |
//! | manage topics and groups; list, redrive and trace what has failed | [`Admin`] |
//!
//! All of them reconnect by themselves, and all must be used within a tokio runtime.
#![warn(missing_docs)]

pub mod admin;
mod client;
mod consumer;
mod credentials;
mod dialler;
mod error;
mod message;
mod nodes;
mod producer;
mod random;
mod reader;
mod subscription;
mod transaction;
mod transport;

pub use admin::Admin;
pub use client::{Client, DEFAULT_ADDRESS, Tls};
pub use consumer::{ConsumerBuilder, Failure, Lease, Outcome, PushConsumer, SimpleConsumer, StreamConsumer};
pub use credentials::Credentials;
pub use error::{Code, Error, FlushError, Result, SendError};
pub use message::{Attempt, Delivery, Message, Origin};
pub use producer::{PendingSend, Producer, ProducerOptions, Receipt};
pub use reader::Reader;
pub use reentry_proto::v1::Extras;
pub use subscription::{Filter, Start};
pub use transaction::{Resolution, Transaction, TransactionChecker};

/// Has the manual's examples compiled with the tests.
#[cfg(doctest)]
#[doc = include_str!("../../docs/client.md")]
struct Manual;
