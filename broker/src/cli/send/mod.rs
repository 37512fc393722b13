//! `reentry send`, and `recall`.

mod lines;
mod mode;

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use clap::Args;
use reentry::text::export::{Destination, Imported, LONGEST_LINE, parse_line};
use reentry::text::json;
use reentry::text::units::{TextDuration, parse_property, parse_time};
use reentry_client::{Client, Message, Receipt, SendError};
use reentry_engine::limits::MAX_BODY;

use super::output::{Format, print, print_json};
use lines::Source;
use mode::Mode;

#[derive(Args)]
pub struct Options {
    /// With --json-lines it may be left out, and each line goes to its own topic
    #[arg(required_unless_present = "json_lines")]
    topic: Option<String>,
    /// The body; without it, or as -, all of standard input
    #[arg(group = "source")]
    body: Option<OsString>,
    /// Send each line of this text or gzip file, or of standard input for -
    #[arg(long, value_name = "FILE", group = "source")]
    lines: Option<PathBuf>,
    /// The same for JSON Lines as `dlq export` writes them, with their topics, due times, tags, keys and properties
    #[arg(long, value_name = "FILE", group = "source")]
    json_lines: Option<PathBuf>,
    /// Send JSON Lines to TOPIC even if they name another topic
    #[arg(long, requires_all = ["json_lines", "topic"], conflicts_with_all = ["body", "lines"])]
    change_topic: bool,
    /// How to send [default: sync, or async with --lines]
    #[arg(long)]
    mode: Option<Mode>,
    /// The tag, by which consumers can filter
    #[arg(long)]
    tag: Option<String>,
    /// A key, such as an order number; may be repeated
    #[arg(long)]
    key: Vec<String>,
    /// A property; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_property)]
    property: Vec<(String, String)>,
    /// Deliver in order with the other messages of this message group
    #[arg(long, value_name = "GROUP")]
    message_group: Option<String>,
    /// Deliver after this time
    #[arg(long, value_name = "TIME", group = "timing")]
    delay: Option<TextDuration>,
    /// Deliver after the delay of this level
    #[arg(long, value_name = "N", group = "timing")]
    delay_level: Option<u32>,
    /// Deliver at this time, such as 2030-01-31T09:00:00Z
    #[arg(long, value_name = "WHEN", group = "timing", value_parser = parse_time)]
    at: Option<SystemTime>,
    /// Hold the message until `reentry transaction commit`
    #[arg(long, group = "timing", conflicts_with_all = ["lines", "json_lines", "mode"])]
    transaction: bool,
}

#[derive(Args)]
pub struct Ticket {
    topic: String,
    /// What `reentry send` printed after the message's id
    ticket: String,
}

impl Options {
    fn message_from_json(&self, line: &[u8]) -> Result<Message> {
        let destination = Destination {
            topic: self.topic.as_deref(),
            changes_topic: self.change_topic,
            option: "--change-topic",
        };
        let Imported { topic, outgoing } = parse_line(line, destination)?;
        Ok(self.with_flags(Message::from_wire(topic, outgoing)))
    }

    fn required_topic(&self) -> &str {
        self.topic.as_ref().expect("only --json-lines may leave it out")
    }

    fn message_with_body(&self, body: Bytes) -> Message {
        self.with_flags(Message::new(self.required_topic(), body))
    }

    fn with_flags(&self, mut message: Message) -> Message {
        if let Some(tag) = &self.tag {
            message = message.tag(tag);
        }
        for key in &self.key {
            message = message.key(key);
        }
        for (name, value) in &self.property {
            message = message.property(name, value);
        }
        if let Some(group) = &self.message_group {
            message = message.message_group(group);
        }
        if let Some(TextDuration(delay)) = self.delay {
            message = message.delay(delay);
        }
        if let Some(level) = self.delay_level {
            message = message.delay_level(level);
        }
        if let Some(time) = self.at {
            message = message.deliver_at(time);
        }
        message
    }

    fn read_body(&self) -> Result<Bytes> {
        if let Some(body) = &self.body
            && body != "-"
        {
            return Ok(body.clone().into_vec().into());
        }
        ensure!(
            self.body.is_some() || !io::stdin().is_terminal(),
            "give a BODY, --lines FILE, or pipe the body in"
        );
        let mut body = Vec::new();
        io::stdin().take(MAX_BODY as u64 + 1).read_to_end(&mut body).context("cannot read standard input")?;
        ensure!(
            body.len() <= MAX_BODY,
            "the message body is too large: the limit is {MAX_BODY} bytes (4 MiB)"
        );
        Ok(body.into())
    }
}

pub async fn run(options: Options, client: Client, format: Format) -> Result<()> {
    let source = if let Some(path) = &options.lines {
        Source {
            path,
            longest_line: MAX_BODY,
            skips_blanks: false,
            make_message: &|line| Ok(options.message_with_body(line)),
        }
    } else if let Some(path) = &options.json_lines {
        Source {
            path,
            longest_line: LONGEST_LINE,
            skips_blanks: true,
            make_message: &|line| options.message_from_json(&line),
        }
    } else {
        return send_one(&options, &client, format).await;
    };
    lines::send(source, options.mode.unwrap_or(Mode::Async), &client, format).await
}

async fn send_one(options: &Options, client: &Client, format: Format) -> Result<()> {
    let producer = client.producer();
    let message = options.message_with_body(options.read_body()?);
    let result = if options.transaction {
        producer.begin(message).await.map(|transaction| transaction.receipt().clone())
    } else {
        match options.mode.unwrap_or(Mode::Sync) {
            Mode::Sync => producer.send(message).await,
            Mode::Async => {
                let pending = producer.send_async(message).await;
                pending.await
            }
            Mode::Oneway => {
                producer.send_oneway(message).await;
                producer.flush().await.map_err(|error| error.cause)?;
                return Ok(());
            }
        }
    };
    let receipt = result.map_err(explain)?;
    Ok(print_receipt(receipt, options.required_topic(), format)?)
}

fn explain(error: SendError) -> anyhow::Error {
    if error.may_be_stored {
        anyhow!("{error}; the message may have been stored")
    } else {
        error.reason.into()
    }
}

fn print_receipt(receipt: Receipt, topic: &str, format: Format) -> io::Result<()> {
    let id = receipt.message_id();
    match (format, receipt.ticket) {
        (Format::Text, None) => print(id),
        (Format::Text, Some(ticket)) => print(format_args!("{id} {ticket}")),
        (Format::Json, ticket) => print_json(&json::Receipt {
            id,
            topic: topic.into(),
            queue: receipt.queue,
            offset: receipt.offset,
            ticket,
        }),
    }
}

pub async fn recall(Ticket { topic, ticket }: Ticket, client: Client) -> Result<()> {
    Ok(client.producer().recall(&topic, &ticket).await?)
}
