//! `reentry group`.

use std::io;

use anyhow::Result;
use clap::Subcommand;
use reentry_client::Admin;
use reentry_client::admin::{Group, GroupSettings, Progress};
use serde_json::{Value, json};

use super::output::{Format, print, print_fields, print_json, print_table};
use super::units::{Lapses, show_micros};

#[derive(Subcommand)]
pub enum Command {
    /// Create a group or change its settings. Retries that already wait keep their due times
    Set {
        group: String,
        /// What retries 1, 2, ... wait, such as "10s 1m"; the last repeats. "" returns to the delay levels
        #[arg(long, value_name = "TIMES")]
        backoff: Option<Lapses>,
        /// How often a message comes back before it is a dead letter
        #[arg(long, value_name = "N")]
        max_reconsume_times: Option<u32>,
        /// Add up to this share of its delay to each retry, at random
        #[arg(long, value_name = "PERCENT")]
        jitter: Option<u32>,
        /// Deliver each queue in order, also messages without a message group
        #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
        fifo: Option<bool>,
    },
    /// List all groups
    List,
    /// Show a group's settings, progress and members
    Show { group: String },
}

/// Lag, in flight and retrying, over all topics.
fn totals(group: &Group) -> [u64; 3] {
    let sum = |count: fn(&Progress) -> u64| group.topics.iter().map(count).sum();
    [sum(|topic| topic.lag), sum(|topic| topic.in_flight), sum(|topic| topic.retrying)]
}

fn mode(group: &Group) -> &'static str {
    if group.offset_mode { "offset" } else { "lease" }
}

fn backoff(group: &Group) -> Vec<String> {
    group.backoff.iter().copied().map(show_micros).collect()
}

fn filters(topic: &Progress) -> Vec<&str> {
    topic.filters.iter().map(|filter| filter.expression.as_str()).collect()
}

fn to_json(group: &Group) -> Value {
    let topics = group.topics.iter().map(|topic| {
        json!({
            "topic": topic.topic, "lag": topic.lag, "in_flight": topic.in_flight, "retrying": topic.retrying,
            "filters": filters(topic), "filter_conflict": topic.filters.len() > 1,
        })
    });
    let members =
        group.members.iter().map(|member| json!({ "name": member.name, "in_flight": member.in_flight }));
    let [lag, in_flight, retrying] = totals(group);
    json!({
        "name": group.name, "mode": mode(group), "backoff": backoff(group),
        "max_reconsume_times": group.max_reconsume_times, "jitter": group.jitter_percent, "fifo": group.fifo,
        "lag": lag, "in_flight": in_flight, "retrying": retrying, "dead_letters": group.dead_letters,
        "topics": topics.collect::<Value>(), "members": members.collect::<Value>(),
    })
}

impl Command {
    pub async fn run(self, admin: Admin, format: Format) -> Result<()> {
        let is_list = matches!(self, Self::List);
        let groups = match self {
            Self::Set { group, backoff, max_reconsume_times, jitter, fifo } => {
                let backoff = backoff.map(|delays| delays.0);
                vec![
                    admin
                        .set_group(
                            &group,
                            GroupSettings { backoff, max_reconsume_times, jitter_percent: jitter, fifo },
                        )
                        .await?,
                ]
            }
            Self::List => admin.groups().await?,
            Self::Show { group } => vec![admin.group(&group).await?],
        };
        let row = |group: &Group| {
            let counts =
                [group.members.len() as u64].into_iter().chain(totals(group)).chain([group.dead_letters]);
            [group.name.clone()].into_iter().chain(counts.map(|count| count.to_string()))
        };
        Ok(match format {
            Format::Json => print_json(groups.iter().map(to_json)),
            Format::Text if is_list => print_table(
                &["GROUP", "MEMBERS", "LAG", "IN FLIGHT", "RETRYING", "DEAD LETTERS"],
                groups.iter().map(row),
            ),
            Format::Text => groups.iter().try_for_each(show),
        }?)
    }
}

fn show(group: &Group) -> io::Result<()> {
    print_fields([
        ("group", group.name.clone()),
        ("mode", mode(group).into()),
        ("backoff", backoff(group).join(" ")),
        ("jitter", format!("{}%", group.jitter_percent)),
        ("max reconsume times", group.max_reconsume_times.to_string()),
        ("fifo", group.fifo.to_string()),
        ("dead letters", group.dead_letters.to_string()),
    ])?;
    if !group.topics.is_empty() {
        let row = |topic: &Progress| {
            let conflict = if topic.filters.len() > 1 { "CONFLICT: " } else { "" };
            let filter = format!("{conflict}{}", filters(topic).join(" vs. "));
            [
                topic.topic.clone(),
                topic.lag.to_string(),
                topic.in_flight.to_string(),
                topic.retrying.to_string(),
                filter,
            ]
        };
        print("")?;
        print_table(&["TOPIC", "LAG", "IN FLIGHT", "RETRYING", "FILTER"], group.topics.iter().map(row))?;
    }
    if !group.members.is_empty() {
        print("")?;
        let rows = group.members.iter().map(|member| [member.name.clone(), member.in_flight.to_string()]);
        print_table(&["MEMBER", "IN FLIGHT"], rows)?;
    }
    Ok(())
}
