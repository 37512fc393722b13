//! Keeps one commit log on several nodes. Consensus comes from openraft, and none of its types leaves this
//! crate, reaches the disk or crosses the network.
//!
//! A [`Cluster`] is one node's part in that. Once it is a [`Member`], its owner calls
//! [`Member::next_term`] in a loop. That follows the leader until this node is elected, and then gives a
//! [`Term`]. The owner runs a [`Leader`](reentry_engine::Leader) for as long as the term's [`Office`] lasts.
//!
//! All that the crate needs of the machine is behind [`Host`], so that a test can run many nodes with a
//! paused clock and a faulty network.
#![warn(missing_docs)]

mod absence;
mod answers;
mod check;
mod clock;
mod cluster;
mod error;
mod following;
mod host;
mod joining;
mod member;
mod members;
mod office;
mod operating;
mod outlook;
mod peers;
mod raft;
mod random;
mod repair;
mod replica;
mod room;
mod scrub;
mod settings;
mod state_check;
mod status;
mod succession;

pub use absence::Absence;
pub use answers::RelayedClient;
pub use check::{Comparison, NodeCheck};
pub use cluster::{Cluster, set_aside_folder};
pub use error::{Error, Result};
pub use following::Term;
pub use host::{Host, Stream};
pub use member::{Leadership, Member};
pub use office::Office;
pub use outlook::Route;
pub use peers::wire::Client;
pub use settings::Settings;
pub use status::{Figures, NodeStatus, Role};
