//! The connections between nodes.

pub(crate) mod appends;
pub(crate) mod link;
pub(crate) mod network;
pub(crate) mod seeding;
pub(crate) mod votes;

#[allow(missing_docs, reason = "it is generated")]
pub(crate) mod wire {
    include!(concat!(env!("OUT_DIR"), "/reentry.cluster.rs"));
}
