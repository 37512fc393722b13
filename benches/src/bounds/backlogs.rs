//! Jobs that go through a very large backlog.

use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reentry_client::{Delivery, Failure, Filter, Message, Outcome, Start, StreamConsumer};

use super::memory::keep_warm;
use super::stage::{Cost, Stage, until};
use super::{LONGEST_JOB, NAME};
use crate::bodies::Bodies;
use crate::content::Content;
use crate::servers::Tuning;
use crate::wires::amqp::put;

const FILTER_TERMS: usize = 650;
const PROPERTY_BYTES: usize = 8000;

/// The ways to be rid of a group's retries.
#[derive(Clone, Copy)]
pub enum Undoing {
    DeleteGroup,
    DeleteTopic,
    ResetGroup,
}

/// Settles `count` messages as `handle` says, and leaves the group.
async fn consume(
    mut consumer: StreamConsumer,
    count: u64,
    handle: impl Fn(Delivery) -> Result<Outcome>,
) -> Result<()> {
    let consuming = async {
        for _ in 0..count {
            let (delivery, lease) = consumer.next().await?;
            lease.settle(handle(delivery)?);
        }
        anyhow::Ok(())
    };
    tokio::time::timeout(LONGEST_JOB, consuming).await.context("a message that was sent never arrived")??;
    Ok(consumer.close().await?)
}

fn drop_from_page_cache(path: &Path) -> Result<()> {
    let file = File::open(path)?;
    // The kernel keeps pages that it has not written yet.
    file.sync_all()?;
    #[cfg(target_os = "linux")]
    rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed)?;
    Ok(())
}

/// The index stays in the cache.
fn drop_segments_from_page_cache(directory: &Path) -> Result<()> {
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "log") {
            drop_from_page_cache(&path)?;
        }
    }
    Ok(())
}

impl Stage {
    /// How many messages the job's group has yet to consume, and how many of them are retries.
    async fn owed(&self) -> Result<(u64, u64)> {
        let topics = self.client().await?.admin().group(NAME).await?.topics;
        let all = topics.iter().map(|topic| topic.lag + topic.in_flight + topic.retrying).sum();
        Ok((all, topics.iter().map(|topic| topic.retrying).sum()))
    }

    pub async fn require_owed(&self, expected: u64) -> Result<()> {
        let (owed, _) = self.owed().await?;
        ensure!(owed == expected, "the group has {owed} messages to consume, and not {expected}");
        Ok(())
    }

    /// For a job that reads its files into the page cache.
    async fn measure_with_warm_memory(&self, job: impl Future<Output = Result<()>>) -> Result<Cost> {
        let _warm = keep_warm(self.memory_to_warm)?;
        self.measure(job).await
    }

    async fn consumer(&self, filter: Filter) -> Result<StreamConsumer> {
        Ok(self.client().await?.consumer(NAME).subscribe_with(NAME, filter).stream().await?)
    }

    /// Only the last message passes the filter.
    pub async fn costly_filter(&self, messages: u64) -> Result<Cost> {
        let mut random = fastrand::Rng::with_seed(1);
        let text: String = std::iter::repeat_with(|| random.lowercase()).take(PROPERTY_BYTES).collect();
        self.fill(Message::new(NAME, "unwanted").property("p", text), messages).await?;
        self.fill(Message::new(NAME, "wanted").property("p", "x000"), 1).await?;
        let terms = Vec::from_iter((0..FILTER_TERMS).map(|number| format!("p CONTAINS 'x{number:03}'")));
        let job = async {
            let mut consumer = self.consumer(Filter::sql(terms.join(" OR "))).await?;
            let next = tokio::time::timeout(LONGEST_JOB, consumer.next()).await;
            let (delivery, lease) = next.context("the wanted message never arrived")??;
            ensure!(delivery.body == "wanted", "the filter passed a message that it should not");
            lease.settle(Outcome::Success);
            until("the filter has seen all", async || Ok(self.owed().await?.0 == 0)).await
        };
        self.measure(job).await
    }

    pub async fn undo_retries(&self, undoing: Undoing, retries: u64) -> Result<Cost> {
        self.fill(Message::new(NAME, "fails"), retries).await?;
        let failure = Failure::new("down").retry_after(Duration::from_hours(24));
        consume(self.consumer(Filter::all()).await?, retries, |_| Ok(failure.clone().into())).await?;
        ensure!(self.owed().await?.1 == retries, "not every message waits for a retry");
        // A small index would be in memory and a large one would not, so their costs could not be compared.
        drop_from_page_cache(&self.file("index"))?;
        let admin = self.client().await?.admin();
        let job = async {
            match undoing {
                Undoing::DeleteGroup => admin.delete_group(NAME).await?,
                Undoing::DeleteTopic => admin.delete_topic(NAME).await?,
                Undoing::ResetGroup => _ = admin.reset_group(NAME, None, Start::Oldest).await?,
            }
            let none_waits = async || {
                let schedule = admin.topic("SCHEDULE_TOPIC_XXXX").await?;
                Ok(schedule.queues.iter().all(|queue| queue.messages == 0))
            };
            until("no retry waits", none_waits).await?;
            // Retention removes the messages of a deleted topic, and looks for work once a second.
            tokio::time::sleep(self.period).await;
            Ok(())
        };
        self.measure_with_warm_memory(job).await
    }

    pub async fn purge_fifo(&self, messages: u64) -> Result<Cost> {
        let mut connection = self.amqp().await?;
        put!(connection, Queue queue Declare { queue: NAME, durable: true });
        connection.round_trip().await?;
        self.fill(Message::new(NAME, "waits").message_group("one"), messages + 1).await?;
        // It holds the first message, and has room for another. So the broker looks through the rest.
        put!(connection, Basic basic Qos { prefetch_count: 2_u16 });
        put!(connection, Basic basic Consume { queue: NAME });
        connection.delivery().await?;
        let job = async {
            put!(connection, Queue queue Purge { queue: NAME });
            connection.round_trip().await?;
            until("the queue is empty", async || Ok(self.owed().await?.0 <= 2)).await
        };
        self.measure(job).await
    }

    pub async fn cold_backlog(&mut self, messages: u64) -> Result<Cost> {
        let bodies = Bodies::new(Content::Random, 1024);
        self.fill_with(|| Message::new(NAME, bodies.make()), messages).await?;
        self.restart(Tuning::default(), drop_segments_from_page_cache).await?;
        let check = |delivery: Delivery| {
            bodies.arrive(&delivery.body)?;
            Ok(Outcome::Success)
        };
        let job = async { consume(self.consumer(Filter::all()).await?, messages, check).await };
        let cost = self.measure_with_warm_memory(job).await?;
        self.require_owed(0).await?;
        Ok(cost)
    }
}
