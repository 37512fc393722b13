//! `reentry demo`: the life of a failing message, on a real broker and through the real client.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use futures_util::TryStreamExt;
use reentry::{Broker, Settings};
use reentry_client::admin::GroupSettings;
use reentry_client::{Client, Delivery, Message, Outcome};
use tokio::sync::mpsc;

use super::interruption;
use super::output::{print, print_table};
use reentry::text::units::{show_duration, show_time};

const TOPIC: &str = "orders";
const GROUP: &str = "billing";
const FAILING: &str = "order 2";
const REASON: &str = "the card was declined";
const LIMIT: u32 = 2;

#[derive(Args)]
pub struct Options {
    /// Make every delay a twentieth as long
    #[arg(long)]
    fast: bool,
    /// Keep the broker and its console running at the end, until Ctrl-C
    #[arg(long)]
    stay: bool,
}

pub async fn run(options: Options) -> Result<()> {
    let interrupted = interruption()?;
    let directory = tempfile::Builder::new()
        .prefix("reentry-demo-")
        .tempdir()
        .context("cannot make a temporary directory")?;
    let mut settings = Settings::on_free_ports(directory.path());
    if options.fast {
        settings.engine.delay_levels.iter_mut().for_each(|level| *level /= 20);
    }
    let broker = Broker::start(settings).await?;
    print(format_args!(
        "A broker is running on {}, with its log in {}.",
        broker.grpc_address(),
        directory.path().display()
    ))?;
    let console = broker.addresses().http.context("HTTP is on by default")?;
    print(format_args!("Its console is at http://{console}/ for as long as the demo lasts."))?;
    let client = Client::connect(&broker.grpc_address().to_string()).await?;
    let story = async {
        send(&client).await?;
        consume(&client).await?;
        show_dead_letter(&client).await
    };
    let told = interrupted.run_until_cancelled(story).await;
    if options.stay && matches!(told, Some(Ok(()))) {
        print(format_args!("\nLook at it in http://{console}/, and press Ctrl-C to end."))?;
        interrupted.cancelled().await;
    }
    broker.shutdown().await?;
    told.context("interrupted")?
}

async fn send(client: &Client) -> Result<()> {
    print(format_args!("\nThree orders go to the topic \"{TOPIC}\", one in each mode:"))?;
    let producer = client.producer();
    let receipt = producer.send(Message::new(TOPIC, "order 1")).await?;
    print(format_args!("  sync    order 1  is on disk as {}", receipt.message_id()))?;
    let pending = producer.send_async(Message::new(TOPIC, FAILING)).await;
    producer.send_oneway(Message::new(TOPIC, "order 3")).await;
    print(format_args!("  async   {FAILING}  is on disk as {}", pending.await?.message_id()))?;
    producer.flush().await?;
    Ok(print("  oneway  order 3  was sent without waiting for an answer")?)
}

async fn consume(client: &Client) -> Result<()> {
    let limited = GroupSettings { max_reconsume_times: Some(LIMIT), ..GroupSettings::default() };
    let backoff = client.admin().set_group(GROUP, limited).await?.backoff;
    print(format_args!(
        "\nThe group \"{GROUP}\" consumes them. {FAILING} always fails, and may come back {LIMIT} times:"
    ))?;
    let (report, mut handled) = mpsc::unbounded_channel();
    let handler = move |order: Delivery| {
        let outcome = if order.body == FAILING { Outcome::reconsume_later(REASON) } else { Outcome::Success };
        _ = report.send(order);
        std::future::ready(outcome)
    };
    let consumer =
        client.consumer(GROUP).name("worker").concurrency(1).subscribe(TOPIC).push(handler).await?;
    let (started, mut due) = (Instant::now(), None);
    for _ in 0..3 + LIMIT {
        let order = with_countdown(handled.recv(), due).await.context("the consumer stopped")?;
        let (name, times) = (order.text().unwrap_or_default(), order.reconsume_times);
        let outcome = match backoff.get(times as usize).copied().map(Duration::from_micros) {
            _ if name != FAILING => "success".into(),
            Some(delay) if times < LIMIT => {
                due = Some(Instant::now() + delay);
                format!("RECONSUME_LATER: back in {}", show_duration(delay))
            }
            _ => "RECONSUME_LATER: the limit is reached".into(),
        };
        print(format_args!(
            "  {:5.1} s  {name}  delivery {}  {outcome}",
            started.elapsed().as_secs_f64(),
            times + 1
        ))?;
    }
    Ok(consumer.shutdown().await?)
}

/// Counts the seconds down to `due` on standard error, in place if that is a terminal.
async fn with_countdown<T>(awaited: impl Future<Output = T>, due: Option<Instant>) -> T {
    let (mut awaited, in_place) = (std::pin::pin!(awaited), io::stderr().is_terminal());
    let mut shown = None;
    loop {
        let finished = tokio::time::timeout(Duration::from_millis(100), &mut awaited).await;
        let left = due.map(|due| due.saturating_duration_since(Instant::now()).as_secs_f64().ceil() as u64);
        _ = match (finished, left) {
            (Ok(value), _) => {
                _ = write!(io::stderr(), "{}", if in_place { "\r\x1b[K" } else { "" });
                return value;
            }
            (_, Some(left)) if in_place => {
                write!(io::stderr(), "\r\x1b[K           {FAILING}  comes back in {left} s")
            }
            (_, Some(left @ 1..)) if left % 5 == 0 && shown.replace(left) != Some(left) => {
                writeln!(io::stderr(), "           {FAILING}  comes back in {left} s")
            }
            _ => Ok(()),
        };
    }
}

async fn show_dead_letter(client: &Client) -> Result<()> {
    let dead: Vec<Delivery> = client.admin().dead_letters(GROUP).try_collect().await?;
    ensure!(dead.len() == 1, "there should be one dead letter, not {}", dead.len());
    let (letter, name) = (&dead[0], dead[0].text().unwrap_or_default());
    print(format_args!(
        "\n{name} is now a dead letter in {}, with the same id and all its attempts:\n",
        letter.topic
    ))?;
    let attempts = (1..).zip(letter.origin.iter().flat_map(|origin| &origin.attempts));
    let rows = attempts.map(|(nth, attempt)| {
        [format!("  {nth}"), show_time(attempt.time, 3), attempt.consumer.clone(), attempt.reason.clone()]
    });
    print_table(&["  ATTEMPT", "TIME", "CONSUMER", "REASON"], rows)?;
    Ok(print("\nTo run a broker of your own: reentry serve")?)
}
