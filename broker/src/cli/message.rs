//! `reentry message`, and `dlq show`.

use std::io;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use futures_util::TryStreamExt;
use reentry::text::json;
use reentry::text::units::{show_moment, show_time};
use reentry_client::admin::{Failed, Life, Selection};
use reentry_client::{Admin, Delivery};

use super::output::{Format, excerpt, print, print_fields, print_json, print_table, printable};
use super::say;

#[derive(Subcommand)]
pub enum Command {
    /// List the messages that have an id or key, newest first
    Find(Wanted),
    /// Show their whole lives: each attempt, and where they stand with each group
    Trace(Wanted),
}

#[derive(Args)]
pub struct Wanted {
    /// A message's id, or one of its keys
    id_or_key: String,
    /// Look in this topic only
    #[arg(long)]
    topic: Option<String>,
}

fn message_of(life: &Life) -> Delivery {
    let mut message: Delivery = life.message.clone().unwrap_or_default().into();
    // One that is held is in a topic of the broker's own.
    message.topic = message.origin.as_ref().map_or(message.topic, |origin| origin.topic.clone());
    message
}

fn row(life: &Life) -> [String; 5] {
    let states: Vec<_> =
        life.groups.iter().map(|trace| format!("{}: {}", trace.group, json::state_name(trace))).collect();
    let message = message_of(life);
    [
        message.id,
        message.topic,
        show_time(message.stored_at, 0),
        states.join(", "),
        excerpt(&message.body, 40),
    ]
}

impl Command {
    pub async fn run(self, admin: Admin, format: Format) -> Result<()> {
        let (Self::Find(wanted) | Self::Trace(wanted)) = &self;
        let found = admin.find(&wanted.id_or_key, wanted.topic.as_deref()).await?;
        ensure!(!found.lives.is_empty(), "no stored message has the id or key {:?}", wanted.id_or_key);
        match (&self, format) {
            (_, Format::Json) => print_json(found.lives.iter().map(json::life))?,
            (Self::Find(_), _) => {
                print_table(&["ID", "TOPIC", "STORED", "GROUPS", "BODY"], found.lives.iter().map(row))?
            }
            (Self::Trace(_), _) => found.lives.iter().try_for_each(show_life)?,
        }
        if found.more {
            say(format_args!("these are the newest {}; there may be more", found.lives.len()));
        }
        Ok(())
    }
}

fn show_message(message: &Delivery) -> io::Result<()> {
    let properties: Vec<_> =
        message.properties.iter().map(|(name, value)| format!("{name}={value}")).collect();
    let fields = [
        ("id", message.id.clone()),
        ("topic", message.topic.clone()),
        ("tag", message.tag.clone().unwrap_or_default()),
        ("keys", message.keys.join(" ")),
        ("message group", message.message_group.clone().unwrap_or_default()),
        ("properties", properties.join(" ")),
    ];
    print_fields(fields.into_iter().filter(|(_, value)| !value.is_empty()))?;
    print("body:")?;
    excerpt(&message.body, 4096).lines().try_for_each(|line| print(format_args!("  {}", printable(line))))?;
    print("")
}

fn show_life(life: &Life) -> io::Result<()> {
    let message = message_of(life);
    show_message(&message)?;
    let held =
        message.origin.as_ref().and_then(|origin| Some(format!("held until {}", show_time(origin.due?, 3))));
    let is_open = life.message.as_ref().is_some_and(|stored| stored.topic == reentry_engine::HALF_TOPIC);
    let held = if is_open { Some("in an open transaction".into()) } else { held };
    let place = held.unwrap_or(format!("queue {}, offset {}", message.queue, message.offset));
    let mut rows =
        vec![[show_time(message.stored_at, 3), String::new(), "stored".into(), String::new(), place]];
    for trace in &life.groups {
        for step in &trace.steps {
            let detail = step.reason.lines().last().unwrap_or_default().into();
            rows.push([
                show_moment(step.time),
                trace.group.clone(),
                json::step_name(step),
                step.consumer.clone(),
                detail,
            ]);
        }
        let due = trace.due.map(|due| format!("due {}", show_moment(due))).unwrap_or_default();
        rows.push([
            "now".into(),
            trace.group.clone(),
            json::state_name(trace),
            trace.consumer.clone().unwrap_or_default(),
            due,
        ]);
    }
    print_table(&["TIME", "GROUP", "EVENT", "CONSUMER", "DETAIL"], rows)?;
    print("")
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
        return Ok(print_json(letters.iter().map(json::message))?);
    }
    for letter in letters {
        show_message(&letter)?;
        let attempts = letter.origin.into_iter().flat_map(|origin| origin.attempts);
        let rows = (1..).zip(attempts).flat_map(|(nth, attempt)| {
            let mut lines = attempt.reason.lines().map(String::from).collect::<Vec<_>>().into_iter();
            let first = [
                format!("{nth}"),
                show_time(attempt.time, 3),
                attempt.consumer,
                lines.next().unwrap_or_default(),
            ];
            [first].into_iter().chain(lines.map(|line| [String::new(), String::new(), String::new(), line]))
        });
        print_table(&["ATTEMPT", "FAILED", "CONSUMER", "REASON"], rows)?;
    }
    Ok(())
}
