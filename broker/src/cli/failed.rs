//! `reentry retry` and `reentry dlq`.

use anyhow::Result;
use clap::{Args, Subcommand};
use futures_util::{Stream, StreamExt};
use reentry_client::{Admin, Delivery};

use super::output::{Format, excerpt, message_json, print_json, print_table};
use super::say;
use super::units::show_time;

/// A long list is printed as several tables, so that it needs little memory.
const ROWS_PER_TABLE: usize = 1000;

#[derive(Subcommand)]
pub enum RetryCommand {
    /// List the messages that wait for a retry
    List(Listing),
}

#[derive(Subcommand)]
pub enum DlqCommand {
    /// List dead letters, oldest first. With --json each has all its attempts
    List(Listing),
}

#[derive(Args)]
pub struct Listing {
    group: String,
    /// List this many at most
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

impl RetryCommand {
    pub async fn run(self, admin: Admin, format: Format) -> Result<()> {
        let Self::List(listing) = self;
        listing.print(admin.retries(&listing.group), "retries", "DUE", format).await
    }
}

impl DlqCommand {
    pub async fn run(self, admin: Admin, format: Format) -> Result<()> {
        let Self::List(listing) = self;
        listing.print(admin.dead_letters(&listing.group), "dead letters", "DIED", format).await
    }
}

/// The message as its group last had it: under its own topic, with the count of that delivery.
fn as_last_delivered(mut message: Delivery) -> Delivery {
    if let Some(origin) = &message.origin {
        // One that waits shows the count with which it will come.
        message.reconsume_times = origin.failures.saturating_sub(origin.due.is_none().into());
        message.topic = origin.topic.clone();
    }
    message
}

fn row(message: Delivery) -> [String; 6] {
    let origin = message.origin.as_deref();
    let reason = origin.and_then(|origin| origin.attempts.last()).and_then(|last| last.reason.lines().last());
    [
        message.id.clone(),
        message.topic.clone(),
        origin.map_or(0, |origin| origin.failures).to_string(),
        show_time(origin.and_then(|origin| origin.due).unwrap_or(message.stored_at), 0),
        excerpt(reason.unwrap_or_default().as_bytes(), 60),
        excerpt(&message.body, 40),
    ]
}

impl Listing {
    async fn print(
        &self,
        messages: impl Stream<Item = reentry_client::Result<Delivery>> + Unpin,
        what: &str,
        time_heading: &str,
        format: Format,
    ) -> Result<()> {
        let header = ["ID", "TOPIC", "FAILURES", time_heading, "LAST REASON", "BODY"];
        let mut messages = messages.take(self.limit.unwrap_or(usize::MAX));
        let (mut rows, mut is_empty) = (Vec::new(), true);
        while let Some(message) = messages.next().await.transpose()?.map(as_last_delivered) {
            is_empty = false;
            match format {
                Format::Json => print_json([message_json(&message)])?,
                Format::Text => rows.push(row(message)),
            }
            if rows.len() == ROWS_PER_TABLE {
                print_table(&header, rows.drain(..))?;
            }
        }
        if !rows.is_empty() {
            print_table(&header, rows)?;
        } else if is_empty && format == Format::Text {
            say(format_args!("the group {} has no {what}", self.group));
        }
        Ok(())
    }
}
