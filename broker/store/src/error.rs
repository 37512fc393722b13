use std::io;
use std::path::PathBuf;

/// Why the store could not open, read or write.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The operating system refused a file operation.
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    /// Another process holds the data directory.
    #[error("the data directory {} is in use by another broker", path.display())]
    Locked { path: PathBuf },
    /// The directory was opened as that of a lone broker.
    #[error("{} belongs to a node of a cluster, which cannot run alone; set cluster_address, or see `reentry cluster recover`", path.display())]
    InCluster { path: PathBuf },
    /// Bytes that were once on disk are wrong or missing.
    #[error("the log is damaged in {} at byte {position}: {problem}", path.display())]
    LogDamaged { path: PathBuf, position: u64, problem: String },
    /// A file was written by a later release.
    #[error("{} has format version {version}, which only a newer Reentry can read", path.display())]
    NewerFormat { path: PathBuf, version: u32 },
    /// The index cannot be trusted. Its checkpoint has been deleted, so the next open rebuilds it.
    #[error("the index {} is damaged at page {page} and must be rebuilt from the log", path.display())]
    IndexDamaged { path: PathBuf, page: u32 },
    /// An earlier write or sync failed, so the store cannot know what is on disk.
    #[error("the log takes no more writes after a failed write or sync")]
    Stopped,
}

/// The result of a store operation.
pub type Result<T> = std::result::Result<T, Error>;
