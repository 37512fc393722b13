//! `reentry topic`.

use anyhow::Result;
use clap::{Subcommand, ValueEnum};
use reentry_client::Admin;
use reentry_client::admin::{Topic, TopicSettings, TopicType};
use serde_json::{Value, json};

use super::output::{Format, print, print_fields, print_json, print_table};
use super::units::show_micros;

#[derive(Subcommand)]
pub enum Command {
    /// Create a topic, or give one that exists more queues or another type
    Create {
        topic: String,
        /// How many queues [default: the broker's, 8]
        #[arg(long, value_name = "N")]
        queues: Option<u32>,
        /// The messages that it takes [default: any]
        #[arg(long = "type", value_name = "TYPE")]
        accepts: Option<Type>,
    },
    /// List all topics
    List,
    /// Show a topic's queues
    Show { topic: String },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Type {
    Any = TopicType::Any as isize,
    Normal = TopicType::Normal as isize,
    Fifo = TopicType::Fifo as isize,
    Delay = TopicType::Delay as isize,
    Transaction = TopicType::Transaction as isize,
    Lite = TopicType::Lite as isize,
}

fn type_name(topic: &Topic) -> String {
    format!("{:?}", topic.topic_type()).to_lowercase()
}

fn messages(topic: &Topic) -> u64 {
    topic.queues.iter().map(|queue| queue.messages).sum()
}

fn to_json(topic: &Topic) -> Value {
    let queues = topic.queues.iter().enumerate().map(|(number, queue)| {
        let mut object =
            json!({ "queue": number, "first": queue.first, "end": queue.end, "messages": queue.messages });
        queue.delay.into_iter().for_each(|delay| object["delay"] = show_micros(delay).into());
        object
    });
    let queues: Value = queues.collect();
    json!({ "name": topic.name, "type": type_name(topic), "messages": messages(topic), "queues": queues, "groups": topic.groups })
}

impl Command {
    pub async fn run(self, admin: Admin, format: Format) -> Result<()> {
        let topics = match &self {
            Self::Create { topic, queues, accepts } => {
                let topic_type = accepts.map(|accepts| TopicType::try_from(accepts as i32)).transpose()?;
                vec![admin.set_topic(topic, TopicSettings { queues: *queues, topic_type }).await?]
            }
            Self::List => admin.topics().await?,
            Self::Show { topic } => vec![admin.topic(topic).await?],
        };
        let row = |topic: &Topic| {
            [
                topic.name.clone(),
                type_name(topic),
                topic.queues.len().to_string(),
                messages(topic).to_string(),
                topic.groups.join(" "),
            ]
        };
        Ok(match (format, self) {
            (Format::Json, _) => print_json(topics.iter().map(to_json)),
            (Format::Text, Self::Show { .. }) => topics.iter().try_for_each(show),
            (Format::Text, _) => {
                print_table(&["TOPIC", "TYPE", "QUEUES", "MESSAGES", "GROUPS"], topics.iter().map(row))
            }
        }?)
    }
}

fn show(topic: &Topic) -> std::io::Result<()> {
    print_fields([
        ("topic", topic.name.clone()),
        ("type", type_name(topic)),
        ("messages", messages(topic).to_string()),
        ("groups", topic.groups.join(" ")),
    ])?;
    print("")?;
    let rows = (0..).zip(&topic.queues).map(|(number, queue)| {
        let level = queue.delay.map(|delay| format!("{} ({})", number + 1, show_micros(delay)));
        [number, queue.messages, queue.first, queue.end]
            .map(|count| count.to_string())
            .into_iter()
            .chain(level)
    });
    let has_levels = topic.queues.iter().any(|queue| queue.delay.is_some());
    print_table(
        &["QUEUE", "MESSAGES", "FIRST OFFSET", "NEXT OFFSET", "LEVEL"][..4 + usize::from(has_levels)],
        rows,
    )
}
