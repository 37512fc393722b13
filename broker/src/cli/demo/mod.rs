//! `reentry demo`: the life of a failing message, on a real broker and through the real client.

mod cluster;
mod countdown;
mod processes;

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Args;
use futures_util::TryStreamExt;
use reentry::text::units::{TextDuration, TextTime};
use reentry::{Broker, Settings};
use reentry_client::admin::GroupSettings;
use reentry_client::{Client, Delivery, Message, Outcome};
use tokio::sync::mpsc;

use super::output::{print, print_table};
use super::signals::interruption;
use countdown::with_countdown;

const TOPIC: &str = "orders";
const GROUP: &str = "billing";
const FAILING_ORDER: &str = "order 2";
const REASON: &str = "the card was declined";
const MAX_RETRIES: u32 = 2;
const ORDERS: u32 = 3;

#[derive(Args)]
pub struct Options {
    /// Run three nodes, and kill the leader while a message waits for its retry
    #[arg(long)]
    cluster: bool,
    /// Make the delays shorter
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
    if options.cluster {
        return cluster::run(directory.path(), options.fast, options.stay, interrupted).await;
    }
    let mut settings = Settings::on_free_ports(directory.path());
    if options.fast {
        for delay in &mut settings.engine.delay_levels {
            *delay /= 20;
        }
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
    let steps = async {
        send(&client).await?;
        consume(&client).await?;
        show_dead_letter(&client).await
    };
    let finished = interrupted.run_until_cancelled(steps).await;
    if options.stay && matches!(finished, Some(Ok(()))) {
        print(format_args!("\nLook at it in http://{console}/, and press Ctrl-C to end."))?;
        interrupted.cancelled().await;
    }
    broker.shutdown().await?;
    finished.context("interrupted")?
}

async fn send(client: &Client) -> Result<()> {
    print(format_args!("\nThree orders go to the topic \"{TOPIC}\", one in each mode:"))?;
    let producer = client.producer();
    let receipt = producer.send(Message::new(TOPIC, "order 1")).await?;
    print(format_args!("  sync    order 1  is on disk as {}", receipt.message_id()))?;
    let pending = producer.send_async(Message::new(TOPIC, FAILING_ORDER)).await;
    producer.send_oneway(Message::new(TOPIC, "order 3")).await;
    print(format_args!("  async   {FAILING_ORDER}  is on disk as {}", pending.await?.message_id()))?;
    producer.flush().await?;
    Ok(print("  oneway  order 3  was sent without waiting for an answer")?)
}

async fn consume(client: &Client) -> Result<()> {
    let limited = GroupSettings { max_reconsume_times: Some(MAX_RETRIES), ..GroupSettings::default() };
    let backoff = client.admin().set_group(GROUP, limited).await?.backoff;
    print(format_args!(
        "\nThe group \"{GROUP}\" consumes them. {FAILING_ORDER} always fails, and may come back {MAX_RETRIES} times:"
    ))?;
    let (report, mut handled) = mpsc::unbounded_channel();
    let handler = move |order: Delivery| {
        let outcome =
            if order.body == FAILING_ORDER { Outcome::reconsume_later(REASON) } else { Outcome::Success };
        _ = report.send(order);
        std::future::ready(outcome)
    };
    let consumer =
        client.consumer(GROUP).name("worker").concurrency(1).subscribe(TOPIC).push(handler).await?;
    let started = Instant::now();
    let mut due = None;
    for _ in 0..ORDERS + MAX_RETRIES {
        let order =
            with_countdown(handled.recv(), FAILING_ORDER, due).await.context("the consumer stopped")?;
        let name = order.text().unwrap_or_default();
        let failures = order.reconsume_times;
        let outcome = if name != FAILING_ORDER {
            "success".into()
        } else if failures < MAX_RETRIES
            && let Some(&micros) = backoff.get(failures as usize)
        {
            let delay = TextDuration::from_micros(micros);
            due = Some(Instant::now() + delay.0);
            format!("RECONSUME_LATER: back in {delay}")
        } else {
            "RECONSUME_LATER: the limit is reached".into()
        };
        print(format_args!(
            "  {:5.1} s  {name}  delivery {}  {outcome}",
            started.elapsed().as_secs_f64(),
            failures + 1
        ))?;
    }
    Ok(consumer.shutdown().await?)
}

async fn show_dead_letter(client: &Client) -> Result<()> {
    let dead: Vec<Delivery> = client.admin().dead_letters(GROUP).try_collect().await?;
    ensure!(dead.len() == 1, "there should be one dead letter, not {}", dead.len());
    let letter = &dead[0];
    let name = letter.text().unwrap_or_default();
    print(format_args!(
        "\n{name} is now a dead letter in {}, with the same id and all its attempts:\n",
        letter.topic
    ))?;
    let attempts = (1..).zip(letter.origin.iter().flat_map(|origin| &origin.attempts));
    let rows = attempts.map(|(number, attempt)| {
        [
            format!("  {number}"),
            TextTime(attempt.time).to_string(),
            attempt.consumer.clone(),
            attempt.reason.clone(),
        ]
    });
    print_table(&["  ATTEMPT", "TIME", "CONSUMER", "REASON"], rows)?;
    Ok(print("\nTo run a broker of your own: reentry serve")?)
}
