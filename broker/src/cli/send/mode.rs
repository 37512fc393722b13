//! The values of `reentry send --mode`.

use clap::ValueEnum;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Mode {
    /// Wait for each message to be on disk; 2 retries
    Sync,
    /// Send on while earlier messages are acknowledged; 1 retry
    Async,
    /// Send with no acknowledgement and no retry
    Oneway,
}
