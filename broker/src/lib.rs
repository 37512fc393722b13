//! The Reentry broker as a library, to run one inside a test or a program of your own.
//!
//! ```
//! use reentry::{Broker, Settings};
//! use reentry_client::{Client, Message};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let directory = tempfile::tempdir()?;
//! let broker = Broker::start(Settings::on_free_ports(directory.path())).await?;
//! let client = Client::connect(&broker.grpc_address().to_string()).await?;
//! client.producer().send(Message::new("orders", "order 7")).await?;
//! broker.shutdown().await?;
//! # Ok(()) }
//! ```
#![warn(missing_docs)]

mod clustered;
mod error;
#[doc(hidden)]
pub mod listeners;
mod net;
mod node;
mod server;
mod service;
mod serving;
mod settings;
#[doc(hidden)]
pub mod text;

pub use clustered::make_cluster_key;
pub use error::Error;
pub use listeners::grpc::server_builder;
pub use reentry_engine::{Config, Flush};
pub use server::{Addresses, Broker};
pub use settings::{Advertise, ClusterSettings, Network, Settings, TlsFiles, User};

/// What RocketMQ's clients are told that this broker is called.
const BROKER_NAME: &str = "reentry";

/// 128 random bits from the operating system, as text.
fn unguessable() -> String {
    let bytes: [u8; 16] =
        ring::rand::generate(&ring::rand::SystemRandom::new()).expect("the system has randomness").expose();
    hex::encode(bytes)
}
