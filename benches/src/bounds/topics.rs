//! A checkpoint of a very large catalog.

use std::time::SystemTime;

use anyhow::{Result, ensure};
use reentry::listeners::classic::codes::SUCCESS;
use reentry_client::Message;

use super::NAME;
use super::stage::{Cost, Stage, until};
use crate::content::Content;
use crate::servers::Tuning;
use crate::wires::classic::update_topic;

const IN_FLIGHT: u64 = 1000;
/// The job writes this much to bring a checkpoint about, in place of the usual 256 MiB.
const CHECKPOINT_BYTES: u64 = 1 << 20;
const BODY_BYTES: u64 = 64 << 10;

impl Stage {
    pub async fn checkpoint(&mut self, topics: u64) -> Result<Cost> {
        self.make_topics(topics).await?;
        let tuning = Tuning { checkpoint_bytes: Some(CHECKPOINT_BYTES), ..Tuning::default() };
        self.restart(tuning, |_| Ok(())).await?;
        let job = async {
            let before = self.checkpoint_written_at();
            let body = Content::Random.make(&mut fastrand::Rng::new(), BODY_BYTES as usize, 0);
            let message = Message::new(NAME, body);
            self.fill(message, CHECKPOINT_BYTES / BODY_BYTES + 1).await?;
            until("a checkpoint is written", async || Ok(self.checkpoint_written_at() != before)).await
        };
        self.measure(job).await
    }

    fn checkpoint_written_at(&self) -> Option<SystemTime> {
        self.file("checkpoint").metadata().and_then(|metadata| metadata.modified()).ok()
    }

    /// Each has one queue.
    async fn make_topics(&self, count: u64) -> Result<()> {
        let mut connection = self.classic().await?;
        for first in (0..count).step_by(IN_FLIGHT as usize) {
            let numbers = first..count.min(first + IN_FLIGHT);
            for number in numbers.clone() {
                update_topic(&format!("topic-{number}"), 1).encode(&mut connection.outgoing);
            }
            for _ in numbers {
                let response = connection.response().await?;
                ensure!(response.code == SUCCESS, "a topic was refused: {}", response.remark);
            }
        }
        Ok(())
    }
}
