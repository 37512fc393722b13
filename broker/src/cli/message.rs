//! `reentry message`, and `dlq show`.

use std::io;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use futures_util::TryStreamExt;
use reentry::text::json::{self, Event, Life, TraceState};
use reentry::text::units::TextTime;
use reentry_client::admin::{Failed, Selection};
use reentry_client::{Admin, Attempt, Delivery};
use reentry_engine::{HALF_TOPIC, carried_reason, headline};

use super::output::{Format, excerpt, print, print_fields, print_json_lines, print_table, printable, say};

/// What marks a failure that the outage breaker has kept from counting.
const NOT_COUNTED: &str = " (not counted)";

#[derive(Subcommand)]
pub enum Command {
    /// List the messages that have an id or key, newest first
    Find(Search),
    /// Show their whole lives: each attempt, and where they stand with each group
    Trace(Search),
}

#[derive(Args)]
pub struct Search {
    /// A message's id, or one of its keys
    id_or_key: String,
    /// Look in this topic only
    #[arg(long)]
    topic: Option<String>,
}

impl Command {
    pub async fn run(self, admin: Admin, format: Format) -> Result<()> {
        let (Self::Find(search) | Self::Trace(search)) = &self;
        let found = admin.find(&search.id_or_key, search.topic.as_deref()).await?;
        let lives: Vec<_> = found.lives.into_iter().map(Life::from).collect();
        ensure!(!lives.is_empty(), "no stored message has the id or key {:?}", search.id_or_key);
        match (&self, format) {
            (_, Format::Json) => print_json_lines(lives.iter().map(json::Message::from))?,
            (Self::Find(_), Format::Text) => {
                print_table(&["ID", "TOPIC", "STORED", "GROUPS", "BODY"], lives.iter().map(row))?
            }
            (Self::Trace(_), Format::Text) => {
                for life in &lives {
                    print_life(life)?;
                }
            }
        }
        if found.more {
            say(format_args!("these are the newest {}; there may be more", lives.len()));
        }
        Ok(())
    }
}

/// The topic that a message was sent to. While it waits, it is stored in one of the broker's own topics.
fn own_topic(message: &Delivery) -> &str {
    match &message.origin {
        Some(origin) => &origin.topic,
        None => &message.topic,
    }
}

fn row(life: &Life) -> [String; 5] {
    let states: Vec<_> = life
        .groups
        .iter()
        .map(|trace| format!("{}: {}", trace.group, TraceState::from(trace.state())))
        .collect();
    let message = &life.message;
    [
        message.id.clone(),
        own_topic(message).into(),
        format!("{:.0}", TextTime(message.stored_at)),
        states.join(", "),
        excerpt(&message.body, 40),
    ]
}

fn print_message(message: &Delivery) -> io::Result<()> {
    let properties: Vec<_> =
        message.properties.iter().map(|(name, value)| format!("{name}={value}")).collect();
    let fields = [
        ("id", message.id.clone()),
        ("topic", own_topic(message).into()),
        ("tag", message.tag.clone().unwrap_or_default()),
        ("keys", message.keys.join(" ")),
        ("message group", message.message_group.clone().unwrap_or_default()),
        ("properties", properties.join(" ")),
        ("reason", carried_reason(&message.properties, message.amqp_properties.as_ref()).unwrap_or_default()),
    ];
    print_fields(fields.into_iter().filter(|(_, value)| !value.is_empty()))?;
    print("body:")?;
    for line in excerpt(&message.body, 4096).lines() {
        print(format_args!("  {}", printable(line)))?;
    }
    print("")
}

/// Says where a message is stored, or why consumers cannot have it yet.
fn whereabouts(message: &Delivery) -> String {
    if message.topic == HALF_TOPIC {
        return "in an open transaction".into();
    }
    match message.origin.as_ref().and_then(|origin| origin.due) {
        Some(due) => format!("held until {}", TextTime(due)),
        None => format!("queue {}, offset {}", message.queue, message.offset),
    }
}

fn print_life(life: &Life) -> io::Result<()> {
    let message = &life.message;
    print_message(message)?;
    let stored_at = TextTime(message.stored_at).to_string();
    let mut rows = vec![[stored_at, String::new(), "stored".into(), String::new(), whereabouts(message)]];
    for trace in &life.groups {
        for step in &trace.steps {
            rows.push([
                TextTime::from_micros(step.time).to_string(),
                trace.group.clone(),
                format!("{}{}", Event::from(step), if step.forgiven { NOT_COUNTED } else { "" }),
                step.consumer.clone(),
                headline(&step.reason).into(),
            ]);
        }
        let due = trace.due.map(|due| format!("due {}", TextTime::from_micros(due)));
        let breaker = trace.held_by_breaker.then(|| "held back by the group's breaker".to_owned());
        rows.push([
            "now".into(),
            trace.group.clone(),
            TraceState::from(trace.state()).to_string(),
            trace.consumer.clone().unwrap_or_default(),
            Vec::from_iter(due.into_iter().chain(breaker)).join(", "),
        ]);
    }
    print_table(&["TIME", "GROUP", "EVENT", "CONSUMER", "DETAIL"], rows)?;
    print("")
}

/// A reason of several lines takes several rows.
fn print_attempts(attempts: &[Attempt]) -> io::Result<()> {
    let mut rows = Vec::new();
    for (index, attempt) in attempts.iter().enumerate() {
        let mut reason_lines = attempt.reason.lines();
        rows.push([
            format!("{}{}", index + 1, if attempt.forgiven { NOT_COUNTED } else { "" }),
            TextTime(attempt.time).to_string(),
            attempt.consumer.clone(),
            reason_lines.next().unwrap_or_default().into(),
        ]);
        for line in reason_lines {
            rows.push([String::new(), String::new(), String::new(), line.into()]);
        }
    }
    print_table(&["ATTEMPT", "FAILED", "CONSUMER", "REASON"], rows)
}

pub async fn show_dead_letter(admin: &Admin, group: &str, id: &str, format: Format) -> Result<()> {
    let selection = Selection { ids: vec![id.into()], ..Selection::default() };
    let letters: Vec<_> = admin
        .failed(group, Failed::DeadLetters, selection)
        .map_ok(json::as_last_delivered)
        .try_collect()
        .await?;
    ensure!(!letters.is_empty(), "the group {group} has no dead letter with the id {id:?}");
    if format == Format::Json {
        return Ok(print_json_lines(letters.iter().map(json::Message::from))?);
    }
    for letter in letters {
        print_message(&letter)?;
        let attempts = letter.origin.map(|origin| origin.attempts).unwrap_or_default();
        print_attempts(&attempts)?;
    }
    Ok(())
}
