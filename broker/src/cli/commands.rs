//! The commands of `consume --exec` that run at the same time.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use anyhow::Result;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use reentry_client::{Delivery, Lease};
use tokio_util::sync::CancellationToken;

use super::exec;
use super::output::{printable, reader_has_gone, say};

/// How far it reads past messages that wait for their message group.
const MOST_WAITING: usize = 256;

/// A command that has ended: the message group of its message, and whether it could be run.
type Ended = (Option<String>, Result<()>);

pub struct Commands<'a> {
    command: &'a str,
    most_at_once: usize,
    interrupted: &'a CancellationToken,
    running: FuturesUnordered<LocalBoxFuture<'a, Ended>>,
    busy_message_groups: HashSet<String>,
    /// Messages whose message group is busy. Only a reader without a consumer group gets such.
    waiting: VecDeque<(Delivery, Option<Lease>)>,
}

impl<'a> Commands<'a> {
    pub fn new(command: &'a str, most_at_once: usize, interrupted: &'a CancellationToken) -> Self {
        Self {
            command,
            most_at_once,
            interrupted,
            running: FuturesUnordered::new(),
            busy_message_groups: HashSet::new(),
            waiting: VecDeque::new(),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty()
    }

    pub fn has_room(&self) -> bool {
        self.running.len() < self.most_at_once && self.waiting.len() < MOST_WAITING
    }

    pub fn add(&mut self, delivery: Delivery, lease: Option<Lease>) {
        if delivery.message_group.as_ref().is_some_and(|name| !self.busy_message_groups.insert(name.clone()))
        {
            self.waiting.push_back((delivery, lease));
            return;
        }
        let (command, interrupted) = (self.command, self.interrupted);
        let running = async move {
            let result = run_and_settle(command, &delivery, lease, interrupted).await;
            (delivery.message_group, result)
        };
        self.running.push(running.boxed_local());
    }

    /// Waits for a command to end, unless none runs. The next of its message group takes its place.
    /// Cancelling it loses nothing.
    pub async fn next_to_end(&mut self) -> Option<Result<()>> {
        let (message_group, result) = self.running.next().await?;
        if let Some(name) = &message_group {
            self.busy_message_groups.remove(name);
            let next = self.waiting.iter().position(|(delivery, _)| delivery.message_group == message_group);
            if result.is_ok()
                && !self.interrupted.is_cancelled()
                && let Some((delivery, lease)) = next.and_then(|index| self.waiting.remove(index))
            {
                self.add(delivery, lease);
            }
        }
        Some(result)
    }

    /// Waits for all commands, and gives the first error.
    pub async fn finish(mut self) -> Result<()> {
        let mut result = Ok(());
        let interrupted = self.interrupted;
        while let Some(Some(ended)) = interrupted.run_until_cancelled(self.next_to_end()).await {
            result = result.and(ended);
        }
        if !self.is_idle() {
            say("waiting for the command to end; another signal stops it");
        }
        while let Some(ended) = self.next_to_end().await {
            result = result.and(ended);
        }
        result
    }
}

async fn run_and_settle(
    command: &str,
    delivery: &Delivery,
    lease: Option<Lease>,
    interrupted: &CancellationToken,
) -> Result<()> {
    let outcome = exec::run(command, delivery).await?;
    let has_failed = outcome.is_err();
    if has_failed && (interrupted.is_cancelled() || reader_has_gone(Some(Duration::ZERO))) {
        // Ctrl-C or a closed pipe has hit the command too, so its failure says nothing about the message.
        interrupted.cancel();
    } else if let Some(lease) = lease {
        lease.settle(outcome);
    } else if has_failed {
        say(format_args!("{} failed, and is not retried without --group", printable(&delivery.id)));
    }
    Ok(())
}
