//! Prints dead letters or retries, or their counts by reason.

use anyhow::Result;
use clap::Args;
use futures_util::{StreamExt, TryStreamExt};
use reentry::text::json;
use reentry::text::units::TextTime;
use reentry_client::admin::Failed;
use reentry_client::{Admin, Delivery};

use super::filters::Filters;
use crate::cli::output::{Format, excerpt, print_json, print_json_lines, print_table};

/// A long list is printed as several tables, so that it needs little memory.
const ROWS_PER_TABLE: usize = 1000;

#[derive(Args)]
pub struct Listing {
    #[command(flatten)]
    filters: Filters,
    /// List this many at most
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

fn row(message: Delivery) -> [String; 7] {
    let origin = message.origin.as_deref();
    let failures = origin.map_or(0, |origin| origin.failures);
    let due_or_died = origin.and_then(|origin| origin.due).unwrap_or(message.stored_at);
    let last_attempt = origin.and_then(|origin| origin.attempts.last());
    let reason = last_attempt.and_then(|attempt| attempt.reason.lines().last()).unwrap_or_default();
    [
        message.id,
        message.topic,
        failures.to_string(),
        format!("{:.0}", TextTime(due_or_died)),
        excerpt(reason.as_bytes(), 60),
        excerpt(&message.body, 40),
        message.entry.unwrap_or_default(),
    ]
}

impl Listing {
    pub async fn print(&self, admin: &Admin, list: Failed, format: Format) -> Result<()> {
        let time_header = match list {
            Failed::Retries => "DUE",
            Failed::DeadLetters => "DIED",
        };
        let header = ["ID", "TOPIC", "FAILURES", time_header, "LAST REASON", "BODY", "ENTRY"];
        let messages = admin.failed(&self.filters.group, list, self.filters.selection());
        let mut messages = messages.take(self.limit.unwrap_or(usize::MAX));
        let mut rows = Vec::new();
        let mut found_any = false;
        while let Some(message) = messages.try_next().await? {
            found_any = true;
            let message = json::as_last_delivered(message);
            match format {
                Format::Json => print_json(&json::Message::from(&message))?,
                Format::Text => rows.push(row(message)),
            }
            if rows.len() == ROWS_PER_TABLE {
                print_table(&header, rows.drain(..))?;
            }
        }
        if !rows.is_empty() {
            print_table(&header, rows)?;
        }
        if !found_any && format == Format::Text && self.limit != Some(0) {
            self.filters.say_none_match(list);
        }
        Ok(())
    }
}

pub async fn print_reasons(filters: &Filters, admin: &Admin, list: Failed, format: Format) -> Result<()> {
    let reasons = admin.reasons(&filters.group, list, filters.selection()).await?;
    match format {
        Format::Json => print_json_lines(reasons.into_iter().map(json::Reason::from))?,
        Format::Text if reasons.is_empty() => filters.say_none_match(list),
        Format::Text => {
            let rows = reasons.into_iter().map(|reason| [reason.count.to_string(), reason.reason]);
            print_table(&["COUNT", "LAST REASON"], rows)?;
        }
    }
    Ok(())
}
