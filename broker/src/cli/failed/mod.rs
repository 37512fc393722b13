//! `reentry retry` and `reentry dlq`.

mod entries;
mod filters;
mod listing;
mod new_job;

use anyhow::Result;
use clap::Subcommand;
use reentry_client::Admin;
use reentry_client::admin::{Action, Failed};

use super::message::show_dead_letter;
use super::output::Format;
use filters::Filters;
use listing::{Listing, print_reasons};
use new_job::{NewJob, Removal};

#[derive(Subcommand)]
pub enum RetryCommand {
    /// List the messages that wait for a retry
    List(Listing),
    /// Count them by the reason of their last failure
    Reasons(Filters),
    /// Deliver them now, without the rest of their wait
    Now(NewJob),
    /// Drop them, as if they had been acked
    Cancel(Removal),
}

#[derive(Subcommand)]
pub enum DlqCommand {
    /// List dead letters, oldest first. With --json each has all its attempts
    List(Listing),
    /// Count them by the reason of their last failure
    Reasons(Filters),
    /// Show one in full, with every attempt
    Show {
        group: String,
        /// The message's id
        id: String,
    },
    /// Send them back to the group that failed them, each with its id and a fresh count
    Redrive(NewJob),
    /// Print them as JSON Lines, which `send --json-lines` and `--entries` take back
    Export(Listing),
    /// Remove them
    Purge(Removal),
}

impl RetryCommand {
    pub async fn run(self, admin: Admin, format: Format) -> Result<()> {
        match self {
            Self::List(listing) => listing.print(&admin, Failed::Retries, format).await,
            Self::Reasons(filters) => print_reasons(&filters, &admin, Failed::Retries, format).await,
            Self::Now(job) => job.run(&admin, Action::RetryNow, format).await,
            Self::Cancel(removal) => removal.run(&admin, Failed::Retries, Action::CancelRetry, format).await,
        }
    }
}

impl DlqCommand {
    pub async fn run(self, admin: Admin, format: Format) -> Result<()> {
        match self {
            Self::List(listing) => listing.print(&admin, Failed::DeadLetters, format).await,
            Self::Reasons(filters) => print_reasons(&filters, &admin, Failed::DeadLetters, format).await,
            Self::Show { group, id } => show_dead_letter(&admin, &group, &id, format).await,
            Self::Redrive(job) => job.run(&admin, Action::Redrive, format).await,
            Self::Export(listing) => listing.print(&admin, Failed::DeadLetters, Format::Json).await,
            Self::Purge(removal) => removal.run(&admin, Failed::DeadLetters, Action::Purge, format).await,
        }
    }
}
