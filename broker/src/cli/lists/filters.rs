//! The flags that choose among the messages of a list.

use std::time::SystemTime;

use clap::builder::NonEmptyStringValueParser;
use clap::{ArgGroup, Args};
use reentry::text::units::{micros_since_1970, parse_past};
use reentry_client::admin::{Entries, Failed, List, Selection, Withheld};

use crate::cli::output::say;

/// The group or the topic whose list is meant, with the filters for that kind of list.
pub trait Choice: Args {
    fn owner(&self) -> &str;

    fn selection(&self) -> Selection;

    /// Whether a filter was given with an empty text, as from a shell variable that is not set.
    fn has_empty_text(&self) -> bool;

    fn is_filtered(&self) -> bool {
        self.selection() != Selection::default()
    }
}

/// The filters that every list takes.
#[derive(Args)]
#[command(group(ArgGroup::new("filter").multiple(true)))]
struct Filters {
    /// Only those with this tag
    #[arg(long, group = "filter", help_heading = "Filters")]
    tag: Option<String>,
    /// Only those with this key
    #[arg(long, group = "filter", help_heading = "Filters")]
    key: Option<String>,
    /// Only those with this id, which several may share; may be repeated
    #[arg(long, group = "filter", help_heading = "Filters")]
    id: Vec<String>,
    /// Only this one entry, as a list shows it; may be repeated
    #[arg(long, group = "filter", help_heading = "Filters")]
    entry: Vec<String>,
    /// Only those that last failed, or else were sent, since a time or a duration ago such as 2h
    #[arg(long, value_name = "WHEN", value_parser = parse_past, group = "filter", help_heading = "Filters")]
    since: Option<SystemTime>,
    /// Only those that last failed, or else were sent, before then
    #[arg(long, value_name = "WHEN", value_parser = parse_past, group = "filter", help_heading = "Filters")]
    until: Option<SystemTime>,
    /// Only those with this text in their body
    #[arg(long, value_name = "TEXT", group = "filter", help_heading = "Filters")]
    body: Option<String>,
    /// Only those whose properties pass this SQL92 test, such as "price > 20"
    #[arg(long, value_name = "TEST", group = "filter", help_heading = "Filters")]
    sql: Option<String>,
}

#[derive(Args)]
pub struct OfGroup {
    group: String,
    #[command(flatten)]
    filters: Filters,
    /// Only those that were sent to this topic
    #[arg(long, group = "filter", help_heading = "Filters")]
    topic: Option<String>,
    /// Only those with this text in their last reason
    #[arg(long, value_name = "TEXT", group = "filter", help_heading = "Filters")]
    reason: Option<String>,
    /// Only those that `reasons` counts under just this text
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new(), group = "filter", help_heading = "Filters")]
    exact_reason: Option<String>,
    /// Only those that failed with no reason given
    #[arg(long, conflicts_with_all = ["reason", "exact_reason"], group = "filter", help_heading = "Filters")]
    no_reason: bool,
}

#[derive(Args)]
pub struct OfTopic {
    topic: String,
    #[command(flatten)]
    filters: Filters,
}

impl Filters {
    fn selection(&self) -> Selection {
        Selection {
            tag: self.tag.clone().unwrap_or_default(),
            key: self.key.clone().unwrap_or_default(),
            ids: self.id.clone(),
            since: self.since.map_or(0, micros_since_1970),
            until: self.until.map_or(0, micros_since_1970),
            body: self.body.clone().unwrap_or_default(),
            sql: self.sql.clone().unwrap_or_default(),
            entries: (!self.entry.is_empty()).then(|| Entries { names: self.entry.clone() }),
            ..Selection::default()
        }
    }

    fn has_empty_text(&self) -> bool {
        let texts = [&self.tag, &self.key, &self.body, &self.sql];
        texts.into_iter().flatten().chain(&self.id).any(String::is_empty)
    }
}

impl Choice for OfGroup {
    fn owner(&self) -> &str {
        &self.group
    }

    fn selection(&self) -> Selection {
        Selection {
            topic: self.topic.clone().unwrap_or_default(),
            reason: self.reason.clone().unwrap_or_default(),
            exact_reason: if self.no_reason { Some(String::new()) } else { self.exact_reason.clone() },
            ..self.filters.selection()
        }
    }

    fn has_empty_text(&self) -> bool {
        self.filters.has_empty_text() || self.topic.iter().chain(&self.reason).any(String::is_empty)
    }
}

impl Choice for OfTopic {
    fn owner(&self) -> &str {
        &self.topic
    }

    fn selection(&self) -> Selection {
        self.filters.selection()
    }

    fn has_empty_text(&self) -> bool {
        self.filters.has_empty_text()
    }
}

pub fn plural(list: List) -> &'static str {
    match list {
        List::Failed(Failed::Retries) => "retries",
        List::Failed(Failed::DeadLetters) => "dead letters",
        List::Withheld(Withheld::Timers) => "timed messages",
        List::Withheld(Withheld::Transactions) => "open transactions",
    }
}

/// Such as "the group billing".
pub fn describe_owner(owner: &str, list: List) -> String {
    match list {
        List::Failed(_) => format!("the group {owner}"),
        List::Withheld(_) => format!("the topic {owner}"),
    }
}

pub fn say_none(owner: &str, list: List, is_filtered: bool) {
    let such = if is_filtered { "such " } else { "" };
    say(format_args!("{} has no {such}{}", describe_owner(owner, list), plural(list)));
}
