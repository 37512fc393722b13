//! `reentry retry`, `dlq`, `timer` and `transaction`.

mod entries;
mod filters;
mod listing;
mod new_job;

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, Subcommand};
use reentry_client::admin::{Action, Failed, Withheld};
use reentry_client::{Admin, Client};

use super::message::show_dead_letter;
use super::output::Format;
use filters::{OfGroup, OfTopic};
use listing::{Listing, print_reasons};
use new_job::{FinalJob, NewJob};

#[derive(Subcommand)]
pub enum RetryCommand {
    /// List the messages that wait for a retry
    List(Listing<OfGroup>),
    /// Count them by the reason of their last failure
    Reasons(OfGroup),
    /// Deliver them now, without the rest of their wait
    Now(NewJob<OfGroup>),
    /// Drop them, as if they had been acked
    Cancel(FinalJob<OfGroup>),
}

#[derive(Subcommand)]
pub enum DlqCommand {
    /// List dead letters, oldest first. With --json each has all its attempts
    List(Listing<OfGroup>),
    /// Count them by the reason of their last failure
    Reasons(OfGroup),
    /// Show one in full, with every attempt
    Show {
        group: String,
        /// The message's id
        id: String,
    },
    /// Send them back to the group that failed them, each with its id and a fresh count
    Redrive {
        #[command(flatten)]
        job: NewJob<OfGroup>,
        /// Send them to this topic instead, for all of its groups. This works if their own group or topic is deleted
        #[arg(long, value_name = "TOPIC", value_parser = NonEmptyStringValueParser::new())]
        to_topic: Option<String>,
    },
    /// Print them as JSON Lines, which `send --json-lines` and `--entries` take back
    Export(Listing<OfGroup>),
    /// Remove them
    Purge(FinalJob<OfGroup>),
}

#[derive(Subcommand)]
pub enum TimerCommand {
    /// List a topic's timed messages that are not due yet
    List(Listing<OfTopic>),
    /// Drop them, so that they are never delivered
    Cancel(FinalJob<OfTopic>),
}

#[derive(Subcommand)]
pub enum TransactionCommand {
    /// List a topic's open transactions, oldest first
    List(Listing<OfTopic>),
    /// Deliver their messages
    Commit(Ending),
    /// Drop their messages
    Rollback(Ending),
}

#[derive(Args)]
pub struct Ending {
    #[command(flatten)]
    job: FinalJob<OfTopic>,
    /// What `reentry send --transaction` printed after the message's id, in place of filters
    #[arg(conflicts_with_all = ["filter", "entries", "all", "rate", "no_wait"])]
    ticket: Option<String>,
}

impl RetryCommand {
    pub async fn run(self, admin: Admin, format: Format) -> Result<()> {
        match self {
            Self::List(listing) => listing.print(&admin, Failed::Retries, format).await,
            Self::Reasons(filters) => print_reasons(&filters, &admin, Failed::Retries, format).await,
            Self::Now(job) => job.run(&admin, Action::RetryNow, format).await,
            Self::Cancel(job) => job.run(&admin, Action::CancelRetry, format).await,
        }
    }
}

impl DlqCommand {
    pub async fn run(self, admin: Admin, format: Format) -> Result<()> {
        match self {
            Self::List(listing) => listing.print(&admin, Failed::DeadLetters, format).await,
            Self::Reasons(filters) => print_reasons(&filters, &admin, Failed::DeadLetters, format).await,
            Self::Show { group, id } => show_dead_letter(&admin, &group, &id, format).await,
            Self::Redrive { job, to_topic: None } => job.run(&admin, Action::Redrive, format).await,
            Self::Redrive { job, to_topic: Some(topic) } => job.redrive_to(&topic, &admin, format).await,
            Self::Export(listing) => listing.print(&admin, Failed::DeadLetters, Format::Json).await,
            Self::Purge(job) => job.run(&admin, Action::Purge, format).await,
        }
    }
}

impl TimerCommand {
    pub async fn run(self, admin: Admin, format: Format) -> Result<()> {
        match self {
            Self::List(listing) => listing.print(&admin, Withheld::Timers, format).await,
            Self::Cancel(job) => job.run(&admin, Action::CancelTimer, format).await,
        }
    }
}

impl TransactionCommand {
    pub async fn run(self, client: Client, format: Format) -> Result<()> {
        let (Ending { job, ticket }, action) = match self {
            Self::List(listing) => {
                return listing.print(&client.admin(), Withheld::Transactions, format).await;
            }
            Self::Commit(ending) => (ending, Action::Commit),
            Self::Rollback(ending) => (ending, Action::Rollback),
        };
        match ticket {
            Some(ticket) => {
                Ok(client.end_transaction(job.owner(), &ticket, action == Action::Commit).await?)
            }
            None => job.run(&client.admin(), action, format).await,
        }
    }
}
