/// Why a node could not do something in its cluster.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The disk has failed, or a file is damaged. The node must stop.
    #[error(transparent)]
    Store(#[from] reentry_store::Error),
    /// Raft has stopped on this node. The node must stop.
    #[error("replication has stopped on this node: {0}")]
    Halted(String),
    /// The node no longer leads. What it has proposed may still be committed by the next leader.
    #[error("this node no longer leads the cluster")]
    Deposed,
    /// An operator has asked for something that cannot be done now.
    #[error("{0}")]
    Refused(String),
}

/// The result of an operation on a cluster.
pub type Result<T> = std::result::Result<T, Error>;
