//! The flags that choose among a group's dead letters or retries.

use std::time::SystemTime;

use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use reentry::text::units::{micros_since_1970, parse_past};
use reentry_client::admin::{Entries, Failed, Selection};

use crate::cli::output::say;

#[derive(Args)]
pub struct Filters {
    pub group: String,
    /// Only those that were sent to this topic
    #[arg(long, help_heading = "Filters")]
    topic: Option<String>,
    /// Only those with this tag
    #[arg(long, help_heading = "Filters")]
    tag: Option<String>,
    /// Only those with this key
    #[arg(long, help_heading = "Filters")]
    key: Option<String>,
    /// Only those with this id, which several may share; may be repeated
    #[arg(long, help_heading = "Filters")]
    id: Vec<String>,
    /// Only this one entry, as a list shows it; may be repeated
    #[arg(long, help_heading = "Filters")]
    entry: Vec<String>,
    /// Only those that last failed since a time, or a duration ago such as 2h
    #[arg(long, value_name = "WHEN", value_parser = parse_past, help_heading = "Filters")]
    since: Option<SystemTime>,
    /// Only those that last failed before then
    #[arg(long, value_name = "WHEN", value_parser = parse_past, help_heading = "Filters")]
    until: Option<SystemTime>,
    /// Only those with this text in their last reason
    #[arg(long, value_name = "TEXT", help_heading = "Filters")]
    reason: Option<String>,
    /// Only those that `reasons` counts under just this text
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new(), help_heading = "Filters")]
    exact_reason: Option<String>,
    /// Only those that failed with no reason given
    #[arg(long, conflicts_with_all = ["reason", "exact_reason"], help_heading = "Filters")]
    no_reason: bool,
    /// Only those with this text in their body
    #[arg(long, value_name = "TEXT", help_heading = "Filters")]
    body: Option<String>,
}

impl Filters {
    pub fn selection(&self) -> Selection {
        let exact_reason = if self.no_reason { Some(String::new()) } else { self.exact_reason.clone() };
        Selection {
            topic: self.topic.clone().unwrap_or_default(),
            tag: self.tag.clone().unwrap_or_default(),
            key: self.key.clone().unwrap_or_default(),
            ids: self.id.clone(),
            since: self.since.map_or(0, micros_since_1970),
            until: self.until.map_or(0, micros_since_1970),
            reason: self.reason.clone().unwrap_or_default(),
            body: self.body.clone().unwrap_or_default(),
            exact_reason,
            entries: (!self.entry.is_empty()).then(|| Entries { names: self.entry.clone() }),
            ..Selection::default()
        }
    }

    /// Whether a filter was given with an empty text, as from a shell variable that is not set.
    pub fn has_empty_text(&self) -> bool {
        let texts = [&self.topic, &self.tag, &self.key, &self.reason, &self.body];
        texts.into_iter().flatten().chain(&self.id).any(String::is_empty)
    }

    pub fn say_none_match(&self, list: Failed) {
        let is_filtered = self.selection() != Selection::default();
        say_none(&self.group, list, is_filtered);
    }
}

pub fn plural(list: Failed) -> &'static str {
    match list {
        Failed::Retries => "retries",
        Failed::DeadLetters => "dead letters",
    }
}

pub fn say_none(group: &str, list: Failed, is_filtered: bool) {
    let such = if is_filtered { "such " } else { "" };
    say(format_args!("the group {group} has no {such}{}", plural(list)));
}
