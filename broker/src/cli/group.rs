//! `reentry group`.

use std::io;
use std::time::Duration;

use anyhow::{Result, bail};
use bytesize::ByteSize;
use clap::Subcommand;
use clap::builder::NonEmptyStringValueParser;
use futures_util::TryStreamExt;
use reentry::text::json::{BreakerState, Group, LimitSetter, Progress};
use reentry::text::units::{DurationList, TextDuration, parse_start};
use reentry_client::admin::{GroupSettings, ListGroupsRequest, ResetPreview};
use reentry_client::{Admin, Start};

use super::consent::Consent;
use super::output::{Format, print, print_fields, print_json, print_listing, print_table, say};

#[derive(Subcommand)]
pub enum Command {
    /// Create a group or change its settings. Retries that already wait keep their due times
    Set {
        group: String,
        /// What retries 1, 2, ... wait, such as "10s 1m"; the last repeats. "" returns to the delay levels
        #[arg(long, value_name = "TIMES")]
        backoff: Option<DurationList>,
        /// How often a message comes back before it is a dead letter
        #[arg(long, value_name = "N")]
        max_reconsume_times: Option<u32>,
        /// Add up to this share of its delay to each retry, at random
        #[arg(long, value_name = "PERCENT")]
        jitter: Option<u32>,
        /// Deliver each queue in order, also messages without a message group
        #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
        fifo: Option<bool>,
        /// For an AMQP queue: a nack backs off by these delays [default: once a backoff, limit or breaker is set]
        #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
        amqp_retry: Option<bool>,
        /// When nearly all deliveries fail, slow down to probes whose failures do not count
        #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
        breaker: Option<bool>,
        /// Deliver at most this many messages a second; 0 for no limit
        #[arg(long, value_name = "N")]
        rate: Option<u32>,
    },
    /// List all groups
    List {
        /// Only those whose names have this text
        #[arg(long, value_name = "TEXT")]
        search: Option<String>,
    },
    /// Show a group's settings, progress and members
    Show { group: String },
    /// Give a group's consumers nothing more until it is resumed
    Pause { group: String },
    /// Undo a pause
    Resume { group: String },
    /// Have a group begin anew: it reads all from there on, and skips all before but its retries
    Reset {
        group: String,
        /// oldest, newest, a duration ago such as 2h, or a time
        #[arg(long, visible_alias = "from", value_name = "WHEN", value_parser = parse_start)]
        to: Start,
        /// In this topic only [default: all that it reads]
        #[arg(long, value_parser = NonEmptyStringValueParser::new())]
        topic: Option<String>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Delete a group's position and waiting retries in one topic. Its dead letters stay
    Unsubscribe {
        group: String,
        topic: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Delete a group with its positions and waiting retries. Its dead letters stay
    Delete {
        group: String,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Command {
    pub async fn run(self, admin: Admin, format: Format) -> Result<()> {
        let group = match self {
            Self::Set { group, backoff, max_reconsume_times, jitter, fifo, amqp_retry, breaker, rate } => {
                let settings = GroupSettings {
                    backoff: backoff.map(|delays| delays.0),
                    max_reconsume_times,
                    jitter_percent: jitter,
                    fifo,
                    amqp_retry,
                    breaker,
                    rate,
                    paused: None,
                };
                admin.set_group(&group, settings).await?
            }
            Self::Show { group } => admin.group(&group).await?,
            Self::Pause { group } => admin.set_group(&group, only_paused(true)).await?,
            Self::Resume { group } => admin.set_group(&group, only_paused(false)).await?,
            Self::Reset { group, to, topic, consent } => {
                let ResetPreview { skipped, repeated } =
                    admin.preview_reset(&group, topic.as_deref(), to).await?;
                let effect =
                    format!("skip {skipped} messages that it has not consumed, and repeat {repeated}");
                if skipped > 0 && !consent.is_given() {
                    consent.ask(format_args!("Reset {group}? It will {effect}."))?;
                } else {
                    say(format_args!("the group will {effect}"));
                }
                admin.reset_group(&group, topic.as_deref(), to).await?
            }
            Self::Unsubscribe { group, topic, consent } => {
                let before = Group::from(admin.group(&group).await?);
                let Some(progress) = before.topics.iter().find(|progress| progress.topic == topic) else {
                    bail!("the group {group} does not read the topic {topic:?}");
                };
                let pending = progress.lag + progress.in_flight + progress.retrying;
                consent.ask(format_args!(
                    "Unsubscribe the group {group} from {topic}, where it has {pending} messages to consume?"
                ))?;
                admin.unsubscribe(&group, &topic).await?
            }
            Self::List { search } => return list(&admin, search.unwrap_or_default(), format).await,
            Self::Delete { group, consent } => return delete(&admin, &group, &consent).await,
        };
        let group = Group::from(group);
        match format {
            Format::Json => print_json(&group)?,
            Format::Text => print_details(&group)?,
        }
        Ok(())
    }
}

fn only_paused(paused: bool) -> GroupSettings {
    GroupSettings { paused: Some(paused), ..GroupSettings::default() }
}

async fn list(admin: &Admin, search: String, format: Format) -> Result<()> {
    let groups = admin.list_groups(ListGroupsRequest { search, ..Default::default() }).await?;
    let header = ["GROUP", "MEMBERS", "LAG", "IN FLIGHT", "RETRYING", "DEAD LETTERS", "NOTES"];
    print_listing(groups.map_ok(Group::from), format, &header, |group| group_row(&group)).await
}

async fn delete(admin: &Admin, name: &str, consent: &Consent) -> Result<()> {
    let group = Group::from(admin.group(name).await?);
    let pending = group.lag + group.in_flight + group.retrying;
    consent.ask(format_args!("Delete the group {name}, which has {pending} messages to consume?"))?;
    Ok(admin.delete_group(name).await?)
}

/// A name as it must be typed. That of a lite topic has dollar signs, for example.
fn shell_word(name: &str) -> String {
    let is_plain = name.chars().all(|it| it.is_ascii_alphanumeric() || "_-%./@".contains(it));
    if is_plain { name.into() } else { format!("'{}'", name.replace('\'', r"'\''")) }
}

/// What an operator should notice.
fn notes(group: &Group) -> String {
    let mut notes = Vec::new();
    if group.deleted {
        notes.push("DELETED, but for its dead letters".to_owned());
    }
    if let Some(breaker) = group.breaker.as_ref().filter(|breaker| breaker.state != BreakerState::Closed) {
        notes.push(format!("BREAKER {}", breaker.state).to_uppercase());
    }
    if group.paused {
        notes.push("PAUSED".to_owned());
    }
    if group.absent {
        let lag_size = ByteSize(group.topics.iter().map(|topic| topic.lag_bytes).sum());
        notes.push(format!("ABSENT, holding {lag_size}"));
    }
    if group.topics.iter().any(|topic| topic.filter_conflict) {
        notes.push("FILTER CONFLICT".to_owned());
    }
    for progress in group.topics.iter().filter(|progress| progress.abandoned) {
        let (name, topic) = (shell_word(&group.name), shell_word(&progress.topic));
        let lag_size = ByteSize(progress.lag_bytes);
        notes.push(format!(
            "ABANDONED {topic}, holding {lag_size} (reentry group unsubscribe {name} {topic})"
        ));
    }
    if group.amqp.is_some() {
        notes.push("AMQP queue".to_owned());
    }
    notes.join(", ")
}

fn group_row(group: &Group) -> [String; 7] {
    [
        group.name.clone(),
        group.members.len().to_string(),
        group.lag.to_string(),
        group.in_flight.to_string(),
        group.retrying.to_string(),
        group.dead_letters.to_string(),
        notes(group),
    ]
}

fn progress_row(progress: &Progress) -> [String; 6] {
    let conflict = if progress.filter_conflict { "CONFLICT: " } else { "" };
    [
        progress.topic.clone(),
        progress.lag.to_string(),
        TextDuration(Duration::from_secs(progress.lag_seconds)).to_string(),
        progress.in_flight.to_string(),
        progress.retrying.to_string(),
        format!("{conflict}{}", progress.filters.join(" vs. ")),
    ]
}

fn describe_limit(group: &Group) -> String {
    let whose = match group.limit_set_by {
        LimitSetter::Group => return group.max_reconsume_times.to_string(),
        LimitSetter::Consumer => "the consumer's own",
        LimitSetter::Queue => "the queue's x-delivery-limit",
    };
    format!(
        "{} ({whose}, in place of the group's {})",
        group.effective_max_reconsume_times, group.max_reconsume_times
    )
}

fn describe_breaker(group: &Group) -> String {
    let Some(breaker) = &group.breaker else { return "off".into() };
    let since = breaker.opened_at.map(|time| format!(", tripped at {time:.0}")).unwrap_or_default();
    let reason = breaker.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    format!("{}{since}{reason}", breaker.state)
}

fn print_details(group: &Group) -> io::Result<()> {
    let last_fields = [("dead letters", group.dead_letters.to_string()), ("notes", notes(group))];
    if group.deleted {
        return print_fields([("group", group.name.clone())].into_iter().chain(last_fields));
    }
    let backoff: Vec<_> = group.backoff.iter().map(TextDuration::to_string).collect();
    let mut fields = vec![
        ("group", group.name.clone()),
        ("mode", group.mode.to_string()),
        ("backoff", backoff.join(" ")),
        ("jitter", format!("{}%", group.jitter)),
        ("max reconsume times", describe_limit(group)),
        ("fifo", group.fifo.to_string()),
        ("breaker", describe_breaker(group)),
        ("rate", group.rate.map(|rate| format!("{rate} a second")).unwrap_or_default()),
    ];
    fields.extend(last_fields);
    if let Some(queue) = &group.amqp {
        let bindings: Vec<_> =
            queue.bindings.iter().map(|binding| format!("{} ({})", binding.exchange, binding.key)).collect();
        let on_nack = if queue.retries { "backs off, then a dead letter" } else { "as on RabbitMQ" };
        fields.push(("bound to", bindings.join(", ")));
        fields.push(("on nack", on_nack.into()));
    }
    fields.retain(|(_, value)| !value.is_empty());
    print_fields(fields)?;

    if !group.topics.is_empty() {
        print("")?;
        let rows = group.topics.iter().map(progress_row);
        print_table(&["TOPIC", "LAG", "OLDEST", "IN FLIGHT", "RETRYING", "FILTER"], rows)?;
    }
    if !group.members.is_empty() {
        print("")?;
        let rows = group.members.iter().map(|member| [member.name.clone(), member.in_flight.to_string()]);
        print_table(&["MEMBER", "IN FLIGHT"], rows)?;
    }
    Ok(())
}
