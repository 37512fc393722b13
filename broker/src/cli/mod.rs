//! The command line. Results go to standard output, and all else to standard error.

mod allocator;
mod cluster;
mod commands;
mod connection;
mod consent;
mod consume;
mod demo;
mod exec;
mod files;
mod group;
mod job;
mod lists;
mod message;
mod output;
mod producer;
mod send;
mod serve;
mod serve_settings;
mod signals;
mod storage;
mod topic;

use std::io::{self, Write};

use anyhow::Result;
use clap::{Args, CommandFactory, Parser, Subcommand};
use reentry_client::{Admin, Client};
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use connection::Connection;
use output::Format;
pub use output::{is_closed_pipe, say};

/// A RocketMQ-compatible message broker, made for the message that fails.
#[derive(Parser)]
#[command(name = "reentry", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Watch a message fail, come back and become a dead letter, on a temporary broker
    Demo(demo::Options),
    /// Run the broker
    Serve(Box<serve_settings::Options>),
    /// Send a message, or each line of a file
    Send(Remote<send::Options>),
    /// Print messages, or run a command for each
    Consume(Remote<consume::Options>),
    /// Take back a timed message that is not due yet
    Recall(Remote<send::Ticket>),
    /// Inspect or cancel timed messages
    Timer(Remote<Subcommands<lists::TimerCommand>>),
    /// Inspect, commit or roll back open transactions
    Transaction(Remote<Subcommands<lists::TransactionCommand>>),
    /// Create and inspect topics
    Topic(Remote<Subcommands<topic::Command>>),
    /// Configure and inspect consumer groups
    Group(Remote<Subcommands<group::Command>>),
    /// Inspect the producers that the broker remembers
    Producer(Remote<Subcommands<producer::Command>>),
    /// Inspect, hurry or cancel the messages that wait for a retry
    Retry(Remote<Subcommands<lists::RetryCommand>>),
    /// Inspect, redrive, export or purge dead letters
    Dlq(Remote<Subcommands<lists::DlqCommand>>),
    /// Find a message by id or key, and see its life
    Message(Remote<Subcommands<message::Command>>),
    /// Follow or cancel a redrive, purge or the like
    Job(Remote<Subcommands<job::Command>>),
    /// Make a cluster of several brokers, and look after it
    Cluster(Remote<Subcommands<cluster::Command>>),
    /// Look for damage in a data directory, and salvage what is intact
    Check(storage::Check),
    /// Copy the log of a broker, which may be running
    Backup(storage::Backup),
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
}

/// A command that talks to a running broker.
#[derive(Args)]
struct Remote<T: Args> {
    #[command(flatten)]
    options: T,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Args)]
struct Subcommands<T: Subcommand> {
    #[command(subcommand)]
    command: T,
}

impl<T: Args> Remote<T> {
    /// Connects, and then runs `command`.
    async fn run(self, command: impl AsyncFnOnce(T, Client, Format) -> Result<()>) -> Result<()> {
        let client = self.connection.open().await?;
        command(self.options, client, self.connection.format()).await
    }
}

impl<T: Subcommand> Remote<Subcommands<T>> {
    /// Connects, and then runs one of an operator's subcommands.
    async fn run_as_admin(self, command: impl AsyncFnOnce(T, Admin, Format) -> Result<()>) -> Result<()> {
        let client = self.connection.open().await?;
        command(self.options.command, client.admin(), self.connection.format()).await
    }
}

pub async fn run() -> Result<()> {
    let command = Cli::parse().command;
    start_logging(&command);
    match command {
        Command::Demo(options) => demo::run(options).await,
        Command::Serve(options) => serve::run(*options).await,
        Command::Send(remote) => remote.run(send::run).await,
        Command::Consume(remote) => remote.run(consume::run).await,
        Command::Recall(remote) => send::recall(remote.options, remote.connection.open().await?).await,
        Command::Timer(remote) => remote.run_as_admin(lists::TimerCommand::run).await,
        Command::Transaction(remote) => {
            remote.run(async |options, client, format| options.command.run(client, format).await).await
        }
        Command::Topic(remote) => remote.run_as_admin(topic::Command::run).await,
        Command::Group(remote) => remote.run_as_admin(group::Command::run).await,
        Command::Producer(remote) => remote.run_as_admin(producer::Command::run).await,
        Command::Retry(remote) => remote.run_as_admin(lists::RetryCommand::run).await,
        Command::Dlq(remote) => remote.run_as_admin(lists::DlqCommand::run).await,
        Command::Message(remote) => remote.run_as_admin(message::Command::run).await,
        Command::Job(remote) => remote.run_as_admin(job::Command::run).await,
        Command::Cluster(remote) => remote.options.command.run(remote.connection).await,
        Command::Check(check) => check.run(),
        Command::Backup(backup) => backup.run(),
        Command::Completions { shell } => print_completions(shell),
    }
}

fn start_logging(command: &Command) {
    let level = match command {
        Command::Serve(_) => Level::INFO,
        _ => Level::WARN,
    };
    // Raft reports each try to reach a node that is down. The broker says what matters of that.
    let targets = Targets::new().with_default(level).with_target("openraft", LevelFilter::OFF);
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_target(false)
        .with_max_level(level)
        // Otherwise it reports a failed write on standard error too, and panics when that fails.
        .log_internal_errors(false)
        .finish()
        .with(targets)
        .init();
}

fn print_completions(shell: clap_complete::Shell) -> Result<()> {
    // The generator panics if a write fails, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "reentry", &mut script);
    Ok(io::stdout().write_all(&script)?)
}
