/// Why a node could not do something in its cluster.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The disk has failed, or a file is damaged. The node must stop.
    #[error(transparent)]
    Store(#[from] reentry_store::Error),
    /// A file is damaged, and no other node can help. The node may have lost an entry or its vote, so it
    /// must never vote again.
    #[error(
        "{0}. No other node can repair that. To replace this node, start it with an empty data directory"
    )]
    BeyondRepair(reentry_store::Error),
    /// A file is damaged, and too few other nodes have answered.
    #[error("{0}. Another node could repair that, but too few answer. Start them, and then this one again")]
    AwaitsRepair(reentry_store::Error),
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

impl Error {
    /// For a failure that no repair follows.
    pub(crate) fn of_own_files(failure: reentry_store::Error) -> Self {
        match failure {
            reentry_store::Error::LogDamaged { .. } => Self::BeyondRepair(failure),
            _ => Self::Store(failure),
        }
    }
}

/// The result of an operation on a cluster.
pub type Result<T> = std::result::Result<T, Error>;

pub(crate) fn refuse<T>(why: impl Into<String>) -> Result<T> {
    Err(Error::Refused(why.into()))
}
