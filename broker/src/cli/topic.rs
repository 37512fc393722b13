//! `reentry topic`.

use std::io;

use anyhow::Result;
use bytesize::ByteSize;
use clap::Subcommand;
use futures_util::TryStreamExt;
use reentry::text::json::{Topic, TopicType};
use reentry::text::units::TextDuration;
use reentry_client::Admin;
use reentry_client::admin::{ListTopicsRequest, TopicKind, TopicSettings};

use super::consent::Consent;
use super::output::{Format, print, print_fields, print_json, print_listing, print_table};

const HEADER: [&str; 6] = ["TOPIC", "TYPE", "QUEUES", "MESSAGES", "SIZE", "GROUPS"];

#[derive(Subcommand)]
pub enum Command {
    /// Create a topic, or change one that exists
    #[command(visible_alias = "set")]
    Create {
        topic: String,
        /// How many queues [default: the broker's, 8]
        #[arg(long, value_name = "N")]
        queues: Option<u32>,
        /// The messages that it takes [default: any]
        #[arg(long = "type", value_name = "TYPE")]
        accepts: Option<TopicType>,
        /// Drop its messages at this age, even unread; 0s for never [default: never]
        #[arg(long, value_name = "TIME")]
        max_age: Option<TextDuration>,
        /// Drop its oldest messages beyond this size, even unread; 0 for never [default: never]
        #[arg(long, value_name = "SIZE")]
        max_size: Option<ByteSize>,
    },
    /// List all topics
    List {
        /// Only those whose names have this text
        #[arg(long, value_name = "TEXT")]
        search: Option<String>,
        /// List the hidden topics instead: lite topics, and those of classic producer groups
        #[arg(long)]
        hidden: bool,
    },
    /// Show a topic's queues
    Show { topic: String },
    /// Delete a topic, with all that groups have yet to consume of it. Dead letters stay
    Delete {
        topic: String,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Command {
    pub async fn run(self, admin: Admin, format: Format) -> Result<()> {
        match self {
            Self::Create { topic, queues, accepts, max_age, max_size } => {
                let settings = TopicSettings {
                    queues,
                    topic_type: accepts.map(Into::into),
                    max_age: max_age.map(|age| age.0),
                    max_bytes: max_size.map(|size| size.as_u64()),
                };
                let topic = Topic::from(admin.set_topic(&topic, settings).await?);
                match format {
                    Format::Json => print_json(&topic)?,
                    Format::Text => print_table(&HEADER, [topic_row(topic)])?,
                }
            }
            Self::List { search, hidden } => {
                let kind = if hidden { TopicKind::Hidden } else { TopicKind::Listed };
                let search = search.unwrap_or_default();
                let choice = ListTopicsRequest { search, kind: kind.into(), ..Default::default() };
                let topics = admin.list_topics(choice).await?.map_ok(Topic::from);
                print_listing(topics, format, &HEADER, topic_row).await?;
            }
            Self::Show { topic } => {
                let topic = Topic::from(admin.topic(&topic).await?);
                match format {
                    Format::Json => print_json(&topic)?,
                    Format::Text => print_details(topic)?,
                }
            }
            Self::Delete { topic, consent } => {
                let messages = Topic::from(admin.topic(&topic).await?).messages;
                consent.ask(format_args!(
                    "Delete the topic {topic} with all that it holds? It has {messages} messages now."
                ))?;
                admin.delete_topic(&topic).await?;
            }
        }
        Ok(())
    }
}

fn topic_row(topic: Topic) -> [String; 6] {
    [
        topic.name,
        topic.r#type.to_string(),
        topic.queues.len().to_string(),
        topic.messages.to_string(),
        ByteSize(topic.bytes).to_string(),
        topic.groups.join(" "),
    ]
}

fn print_details(topic: Topic) -> io::Result<()> {
    print_fields([
        ("topic", topic.name),
        ("type", topic.r#type.to_string()),
        ("messages", topic.messages.to_string()),
        ("withheld", topic.withheld.to_string()),
        ("size", ByteSize(topic.bytes).to_string()),
        ("max age", topic.max_age.map_or("none".into(), |age| age.to_string())),
        ("max size", topic.max_bytes.map_or("none".into(), |bytes| ByteSize(bytes).to_string())),
        ("groups", topic.groups.join(" ")),
    ])?;
    print("")?;

    let mut header = vec!["QUEUE", "MESSAGES", "FIRST OFFSET", "NEXT OFFSET"];
    if topic.queues.iter().any(|queue| queue.delay.is_some()) {
        header.push("LEVEL");
    }
    let rows = topic.queues.iter().map(|queue| {
        let mut row = vec![
            queue.queue.to_string(),
            queue.messages.to_string(),
            queue.first.to_string(),
            queue.end.to_string(),
        ];
        if let Some(delay) = queue.delay {
            let level = queue.queue + 1;
            row.push(format!("{level} ({delay})"));
        }
        row
    });
    print_table(&header, rows)
}
