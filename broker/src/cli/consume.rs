//! `reentry consume`.

use std::collections::VecDeque;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Args;
use futures_util::FutureExt;
use reentry::text::json;
use reentry::text::units::{TextDuration, parse_start};
use reentry_client::{Admin, Client, Code, Delivery, Filter, Lease, Outcome, Reader, Start, StreamConsumer};
use tokio_util::sync::CancellationToken;

use super::commands::Commands;
use super::output::{Format, printable, reader_has_gone, say, write_json};
use super::signals::interruption;

/// The most messages that the command holds at once while it prints them.
const MAX_IN_FLIGHT: u64 = 256;
/// How long one read of a topic waits for messages.
const LONG_POLL: Duration = Duration::from_secs(20);

#[derive(Args)]
pub struct Options {
    topic: String,
    /// Consume in this group, which remembers its place. Without one, nothing is acked or retried
    #[arg(long)]
    group: Option<String>,
    /// Run this in a shell for each delivery, with the body on its standard input. Exit 0 acks;
    /// anything else is RECONSUME_LATER, with the end of its standard error as the reason
    #[arg(long, value_name = "COMMAND", conflicts_with = "json")]
    exec: Option<String>,
    /// Run up to this many commands at once. Those of one message group still run in order
    #[arg(long, value_name = "N", requires = "exec", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=256))]
    jobs: u16,
    /// Stop after this many deliveries
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Stop when nothing has come for this long
    #[arg(long, value_name = "TIME")]
    idle_exit: Option<TextDuration>,
    /// Where to begin, unless the group has a place: oldest, newest, a duration ago or a time [default: oldest]
    #[arg(long, value_name = "WHEN", value_parser = parse_start)]
    from: Option<Start>,
    /// Only messages with one of these tags, such as "paid || refunded". A group passes over the others for good
    #[arg(long, value_name = "TAGS", conflicts_with = "sql")]
    tag: Option<String>,
    /// Only messages whose properties pass this SQL92 test, such as "price > 20". A group passes over the others for good
    #[arg(long, value_name = "TEST")]
    sql: Option<String>,
    /// Give the group this filter, or none, though it has another. Without this, that is refused
    #[arg(long, requires = "group")]
    change_filter: bool,
}

impl Options {
    fn idle_limit(&self) -> Duration {
        self.idle_exit.map_or(Duration::MAX, |limit| limit.0)
    }

    fn filter(&self) -> Filter {
        match (&self.sql, &self.tag) {
            (Some(test), _) => Filter::sql(test),
            (None, Some(tags)) => Filter::tags(tags),
            (None, None) => Filter::default(),
        }
    }

    fn max_in_flight(&self) -> usize {
        let most = if self.exec.is_some() { self.jobs.into() } else { MAX_IN_FLIGHT };
        self.count.unwrap_or(most).min(most) as usize
    }
}

/// Where the messages come from. Only those of a group have a lease, by which they are acked.
enum Source {
    Group(StreamConsumer),
    Topic { reader: Box<Reader>, buffered: VecDeque<Delivery> },
}

impl Source {
    async fn next(&mut self) -> Result<(Delivery, Option<Lease>)> {
        match self {
            Self::Group(consumer) => {
                let (delivery, lease) = consumer.next().await?;
                Ok((delivery, Some(lease)))
            }
            Self::Topic { reader, buffered } => loop {
                if let Some(delivery) = buffered.pop_front() {
                    return Ok((delivery, None));
                }
                buffered.extend(reader.read(LONG_POLL).await?);
            },
        }
    }

    /// The next message if it is here already.
    fn next_without_waiting(&mut self) -> Option<Result<(Delivery, Option<Lease>)>> {
        match self {
            Self::Group(_) => self.next().now_or_never(),
            Self::Topic { buffered, .. } => buffered.pop_front().map(|delivery| Ok((delivery, None))),
        }
    }
}

pub async fn run(options: Options, client: Client, format: Format) -> Result<()> {
    let mut source = match &options.group {
        Some(group) => Source::Group(join(&client, group, &options).await?),
        None => match await_topic(&client, &options).await? {
            Some(reader) => Source::Topic { reader: reader.into(), buffered: VecDeque::new() },
            None => return Ok(()),
        },
    };
    let interrupted = interruption()?;
    cancel_when_output_closes(interrupted.clone());
    let consumed = match &options.exec {
        Some(command) => run_for_each(command, &options, &mut source, &interrupted).await,
        None => print_each(&options, &mut source, format, &interrupted).await,
    };
    if let Source::Group(consumer) = source {
        consumer.close().await?;
    }
    consumed
}

/// Without this, the command would notice that `head` has ended only when the next message came.
fn cancel_when_output_closes(token: CancellationToken) {
    std::thread::spawn(move || {
        if reader_has_gone(None) {
            token.cancel();
        }
    });
}

async fn has_position(admin: &Admin, group: &str, topic: &str) -> bool {
    let Ok(group) = admin.group(group).await else { return false };
    group.topics.iter().any(|progress| progress.topic == topic)
}

async fn join(client: &Client, group: &str, options: &Options) -> Result<StreamConsumer> {
    let admin = client.admin();
    let is_start_unused = options.from.is_some() && has_position(&admin, group, &options.topic).await;
    let consumer = client
        .consumer(group)
        .name(format_args!("reentry-consume-{}", std::process::id()))
        .subscribe_with(&options.topic, options.filter())
        .keep_filter(!options.change_filter)
        .start(options.from.unwrap_or_default())
        .concurrency(options.max_in_flight());
    // A command may fail, and must then not have been run for the later messages of a message group.
    let consumer =
        if options.exec.is_some() { consumer.stream().await? } else { consumer.stream_in_order().await? };
    let is_paused = admin.group(group).await.is_ok_and(|found| found.paused);
    let group = printable(group);
    if is_paused {
        say(format_args!("the group {group} is paused, and gets nothing until `reentry group resume`"));
    }
    if is_start_unused {
        say(format_args!(
            "--from does not apply: the group {group} goes on from its place, which `reentry group reset` moves"
        ));
    }
    Ok(consumer)
}

/// Waits until the topic exists. It does not create the topic, so a mistyped name leaves nothing
/// behind. It gives `None` if the time of `--idle-exit` passes first.
async fn await_topic(client: &Client, options: &Options) -> Result<Option<Reader>> {
    let began = Instant::now();
    let mut start = options.from.unwrap_or_default();
    let mut has_told_user = false;
    loop {
        match client.reader(&options.topic, options.filter(), start).await {
            Err(error) if error.code() == Some(Code::NotFound) => {
                if !has_told_user {
                    say(format_args!("waiting for the topic {} to exist", printable(&options.topic)));
                    has_told_user = true;
                }
                if began.elapsed() >= options.idle_limit() {
                    return Ok(None);
                }
                // Whatever the topic holds once it is there is new.
                if matches!(start, Start::Newest) {
                    start = Start::Oldest;
                }
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            found => return Ok(Some(found?)),
        }
    }
}

async fn print_each(
    options: &Options,
    source: &mut Source,
    format: Format,
    interrupted: &CancellationToken,
) -> Result<()> {
    let mut remaining = options.count.unwrap_or(u64::MAX);
    while remaining > 0 {
        let next_in_time = tokio::time::timeout(options.idle_limit(), source.next());
        let Some(Ok(next)) = interrupted.run_until_cancelled(next_in_time).await else { break };
        let (delivery, lease) = next?;
        remaining -= 1;
        let mut deliveries = vec![delivery];
        let mut leases = Vec::from_iter(lease);
        while remaining > 0
            && let Some(next) = source.next_without_waiting()
        {
            let (delivery, lease) = next?;
            deliveries.push(delivery);
            leases.extend(lease);
            remaining -= 1;
        }
        // Only what has been written is acked. On an error the leases are dropped, which releases them.
        print_all(&deliveries, format).context("cannot write to standard output")?;
        for lease in leases {
            lease.settle(Outcome::Success);
        }
    }
    Ok(())
}

/// Runs the command of `--exec` for each message. It returns only when all commands have ended.
async fn run_for_each(
    command: &str,
    options: &Options,
    source: &mut Source,
    interrupted: &CancellationToken,
) -> Result<()> {
    let mut commands = Commands::new(command, options.jobs.into(), interrupted);
    let mut remaining = options.count.unwrap_or(u64::MAX);
    let mut result = Ok(());
    while remaining > 0 && result.is_ok() {
        tokio::select! {
            biased;
            () = interrupted.cancelled() => break,
            Some(ended) = commands.next_to_end() => result = ended,
            next = source.next(), if commands.has_room() => {
                remaining -= 1;
                result = next.map(|(delivery, lease)| commands.add(delivery, lease));
            }
            () = tokio::time::sleep(options.idle_limit()), if commands.is_idle() => break,
        }
    }
    result.and(commands.finish().await)
}

fn print_all(deliveries: &[Delivery], format: Format) -> io::Result<()> {
    let mut output = io::stdout();
    let is_terminal = output.is_terminal();
    let mut text = Vec::new();
    for delivery in deliveries {
        match format {
            Format::Json => write_json(&mut text, &json::Message::from(delivery))?,
            Format::Text if is_terminal => {
                text.extend(printable(&String::from_utf8_lossy(&delivery.body)).bytes())
            }
            Format::Text => text.extend_from_slice(&delivery.body),
        }
        text.push(b'\n');
    }
    output.write_all(&text)?;
    output.flush()
}
