//! Prints the messages of a list, or their counts by reason.

use anyhow::Result;
use clap::Args;
use futures_util::{StreamExt, TryStreamExt};
use reentry::text::json;
use reentry::text::units::TextTime;
use reentry_client::admin::{Failed, List, Withheld};
use reentry_client::{Admin, Delivery};
use reentry_engine::{carried_reason, headline};

use super::filters::{Choice, OfGroup, say_none};
use crate::cli::output::{Format, excerpt, print_json, print_json_lines, print_table};

/// A long list is printed as several tables, so that it needs little memory.
const ROWS_PER_TABLE: usize = 1000;

#[derive(Args)]
pub struct Listing<C: Choice> {
    #[command(flatten)]
    choice: C,
    /// List this many at most
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

fn header(list: List) -> &'static [&'static str] {
    match list {
        List::Failed(Failed::Retries) => &["ID", "TOPIC", "FAILURES", "DUE", "LAST REASON", "BODY", "ENTRY"],
        List::Failed(Failed::DeadLetters) => {
            &["ID", "TOPIC", "FAILURES", "DIED", "LAST REASON", "BODY", "ENTRY"]
        }
        List::Withheld(Withheld::Timers) => &["ID", "KEYS", "SENT", "DUE", "BODY", "ENTRY"],
        List::Withheld(Withheld::Transactions) => &["ID", "KEYS", "SENT", "NEXT CHECK", "BODY", "ENTRY"],
    }
}

fn row_of_withheld(message: Delivery) -> Vec<String> {
    let due = message.origin.and_then(|origin| origin.due);
    vec![
        message.id,
        excerpt(message.keys.join(" ").as_bytes(), 40),
        format!("{:.0}", TextTime(message.stored_at)),
        due.map(|due| format!("{:.0}", TextTime(due))).unwrap_or_default(),
        excerpt(&message.body, 40),
        message.entry.unwrap_or_default(),
    ]
}

fn row_of_failed(message: Delivery) -> Vec<String> {
    let origin = message.origin.as_deref();
    let failures = origin.map_or(0, |origin| origin.failures);
    let due_or_died = origin.and_then(|origin| origin.due).unwrap_or(message.stored_at);
    let last_attempt = origin.and_then(|origin| origin.attempts.last());
    let reason = match last_attempt {
        Some(attempt) => attempt.reason.clone(),
        None => carried_reason(&message.properties, message.amqp_properties.as_ref()).unwrap_or_default(),
    };
    vec![
        message.id,
        message.topic,
        failures.to_string(),
        format!("{:.0}", TextTime(due_or_died)),
        excerpt(headline(&reason).as_bytes(), 60),
        excerpt(&message.body, 40),
        message.entry.unwrap_or_default(),
    ]
}

impl<C: Choice> Listing<C> {
    pub async fn print(&self, admin: &Admin, list: impl Into<List>, format: Format) -> Result<()> {
        let list = list.into();
        let header = header(list);
        let row = if matches!(list, List::Failed(_)) { row_of_failed } else { row_of_withheld };
        let messages = admin.messages(self.choice.owner(), list, self.choice.selection());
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
                print_table(header, rows.drain(..))?;
            }
        }
        if !rows.is_empty() {
            print_table(header, rows)?;
        }
        if !found_any && format == Format::Text && self.limit != Some(0) {
            say_none(self.choice.owner(), list, self.choice.is_filtered());
        }
        Ok(())
    }
}

pub async fn print_reasons(choice: &OfGroup, admin: &Admin, list: Failed, format: Format) -> Result<()> {
    let reasons = admin.reasons(choice.owner(), list, choice.selection()).await?;
    match format {
        Format::Json => print_json_lines(reasons.into_iter().map(json::Reason::from))?,
        Format::Text if reasons.is_empty() => say_none(choice.owner(), list.into(), choice.is_filtered()),
        Format::Text => {
            let rows = reasons.into_iter().map(|reason| [reason.count.to_string(), reason.reason]);
            print_table(&["COUNT", "LAST REASON"], rows)?;
        }
    }
    Ok(())
}
