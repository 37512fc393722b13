//! Runs a broker as a node of a cluster.
//!
//! The ports belong to the [`front`], which lasts as long as the process. The engine and the listeners last
//! for one term, and exist only on the leader. So a change of leader is like a restart on another machine.

mod front;
mod keeper;
mod key;
mod machine;
mod relay;
mod shared_settings;
mod supervisor;
mod ways;

pub use key::make_cluster_key;
pub(crate) use supervisor::Supervised;
