//! `reentry send --lines`: a message for each line, in constant memory.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use futures_util::FutureExt;
use indicatif::ProgressBar;
use reentry::text::input::text_of;
use reentry::text::lines::{Line, read_lines};
use reentry_client::{Client, Message, PendingSend, Producer, ProducerOptions, Receipt, SendError};
use serde::Serialize;
use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, interval};

use super::mode::Mode;
use crate::cli::files::{cannot_read, open_input};
use crate::cli::output::{Format, print_json, printable, progress_bar, say};
use crate::cli::signals::interruption;

/// Long enough to outlast a restart of the broker.
const SEND_TIMEOUT: Duration = Duration::from_secs(30);
/// How often the broker is asked what became of the lines so far.
const FLUSH_EVERY: Duration = Duration::from_millis(250);

/// Where lines come from, and what they are made into.
pub struct Source<'a> {
    pub path: &'a Path,
    pub longest_line: usize,
    /// Whether a line of spaces counts as empty.
    pub skips_blanks: bool,
    pub make_message: &'a dyn Fn(Bytes) -> Result<Message>,
}

/// Gives the input with a bar that shows how much of it has been read, if its size is known.
fn open(path: &Path) -> io::Result<(impl Read + Send + use<>, ProgressBar)> {
    let file = open_input(path)?;
    let metadata = file.metadata()?;
    let bar = if metadata.is_file() {
        progress_bar(metadata.len(), "{bytes}/{total_bytes}")
    } else {
        ProgressBar::hidden()
    };
    Ok((bar.wrap_read(file), bar))
}

/// Reads on a thread of its own, because a read may block. The channel holds only two batches.
fn read_in_background(
    input: impl Read + Send + 'static,
    longest_line: usize,
) -> mpsc::Receiver<io::Result<Vec<Line>>> {
    let (sender, batches) = mpsc::channel(2);
    std::thread::spawn(move || {
        let pass_on = |lines| sender.blocking_send(Ok(lines)).is_ok();
        if let Err(error) = text_of(input).and_then(|text| read_lines(text, longest_line, pass_on)) {
            _ = sender.blocking_send(Err(error));
        }
    });
    batches
}

/// What has become of the lines so far.
#[derive(Default)]
struct Tally {
    read: u64,
    empty: u64,
    /// Lines from which no message could be made.
    unusable: u64,
    /// Lines that were given to the producer.
    handed_over: u64,
    /// Of those, the lines that are known not to be stored.
    lost: u64,
    /// Of those, the lines that may or may not be stored.
    unconfirmed: u64,
}

/// The result of the command, as `--json` prints it.
#[derive(Serialize)]
struct Summary {
    sent: u64,
    empty: u64,
    failed: u64,
    unconfirmed: u64,
}

struct Sender {
    producer: Producer,
    mode: Mode,
    /// The async sends that have no result yet, each with the number of its line.
    pending: VecDeque<(u64, PendingSend)>,
    tally: Tally,
    /// The first error after which no more lines are sent.
    fatal_error: Option<anyhow::Error>,
}

impl Sender {
    fn stop(&mut self, error: anyhow::Error) {
        self.fatal_error.get_or_insert(error);
    }

    fn is_stopped(&self) -> bool {
        self.fatal_error.is_some()
    }

    async fn send(&mut self, line: Line, source: &Source<'_>) {
        self.tally.read += 1;
        let line_number = self.tally.read;
        let Some(line) = line else {
            self.skip(line_number, &format!("is too large: the limit is {} bytes", source.longest_line));
            return;
        };
        if line.is_empty() || (source.skips_blanks && line.trim_ascii().is_empty()) {
            self.tally.empty += 1;
            return;
        }
        let message = match (source.make_message)(line) {
            Ok(message) => message,
            Err(problem) => {
                self.skip(line_number, &format!("was not sent: {problem:#}"));
                return;
            }
        };
        self.tally.handed_over += 1;
        match self.mode {
            Mode::Oneway => self.producer.send_oneway(message).await,
            Mode::Async => {
                let pending = self.producer.send_async(message).await;
                self.pending.push_back((line_number, pending));
            }
            Mode::Sync => {
                let result = self.producer.send(message).await;
                self.count_result(line_number, result);
            }
        }
    }

    fn skip(&mut self, line_number: u64, problem: &str) {
        say(format_args!("line {line_number} {}", printable(problem)));
        self.tally.unusable += 1;
    }

    fn count_result(&mut self, line_number: u64, result: Result<Receipt, SendError>) {
        let Err(error) = result else { return };
        if error.may_be_stored {
            self.tally.unconfirmed += 1;
        } else {
            self.tally.lost += 1;
        }
        if !self.is_stopped() {
            self.stop(anyhow!("line {line_number} is the first that failed: {error}"));
        }
    }

    /// Counts the async sends that have their results already, and waits for none.
    fn count_finished(&mut self) {
        while let Some((line_number, pending)) = self.pending.front_mut() {
            let Some(result) = pending.now_or_never() else { break };
            let line_number = *line_number;
            self.pending.pop_front();
            self.count_result(line_number, result);
        }
    }

    /// Waits for the result of every line so far.
    async fn flush(&mut self) {
        if let Err(error) = self.producer.flush().await {
            self.tally.lost += error.lost;
            self.tally.unconfirmed += error.unconfirmed;
            if error.lost > 0 {
                self.stop(error.cause.into());
            } else {
                say(format_args!("before line {}: {error}", self.tally.read + 1));
            }
        }
        while let Some((line_number, pending)) = self.pending.pop_front() {
            self.count_result(line_number, pending.await);
        }
    }
}

pub async fn send(source: Source<'_>, mode: Mode, client: &Client, format: Format) -> Result<()> {
    let path = source.path;
    let (input, bar) = open(path).with_context(|| cannot_read(path))?;
    let mut batches = read_in_background(input, source.longest_line);

    let producer =
        client.producer_with(ProducerOptions { timeout: SEND_TIMEOUT, ..ProducerOptions::default() });
    let mut sender =
        Sender { producer, mode, pending: VecDeque::new(), tally: Tally::default(), fatal_error: None };
    let interrupted = interruption()?;
    let mut flushes = interval(FLUSH_EVERY);
    flushes.set_missed_tick_behavior(MissedTickBehavior::Delay);
    while !sender.is_stopped() {
        tokio::select! {
            biased;
            () = interrupted.cancelled() => sender.stop(anyhow!("interrupted")),
            _ = flushes.tick() => sender.flush().await,
            batch = batches.recv() => match batch {
                None => break,
                Some(Err(error)) => sender.stop(anyhow::Error::new(error).context(cannot_read(path))),
                Some(Ok(lines)) => {
                    for line in lines {
                        // A batch of sync sends takes long, so an interrupt does not wait for its end.
                        if sender.is_stopped() || (mode == Mode::Sync && interrupted.is_cancelled()) {
                            break;
                        }
                        sender.send(line, &source).await;
                    }
                    sender.count_finished();
                }
            },
        }
    }
    sender.flush().await;
    bar.finish_and_clear();
    report(sender.tally, sender.fatal_error, format)
}

fn report(tally: Tally, fatal_error: Option<anyhow::Error>, format: Format) -> Result<()> {
    let summary = Summary {
        sent: tally.handed_over - tally.lost - tally.unconfirmed,
        empty: tally.empty,
        failed: tally.unusable + tally.lost,
        unconfirmed: tally.unconfirmed,
    };
    match format {
        Format::Json => print_json(&summary)?,
        Format::Text => say(summary.as_sentence()),
    }
    if let Some(error) = fatal_error {
        return Err(error.context(format!("stopped with {} lines read", tally.read)));
    }
    ensure!(summary.failed + summary.unconfirmed == 0, "not every line is known to be stored");
    Ok(())
}

impl Summary {
    fn as_sentence(&self) -> String {
        let noun = if self.sent == 1 { "line" } else { "lines" };
        let mut sentence = format!("{} {noun} sent", self.sent);
        let others = [
            (self.empty, "empty and skipped"),
            (self.failed, "not sent"),
            (self.unconfirmed, "perhaps not stored"),
        ];
        for (count, outcome) in others {
            if count > 0 {
                sentence += &format!(", {count} {outcome}");
            }
        }
        sentence
    }
}
