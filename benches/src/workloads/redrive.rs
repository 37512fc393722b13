//! An operator's calls on a group with very many dead letters.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::TryStreamExt;
use reentry_client::admin::{Action, GroupSettings, Selection};
use reentry_client::{Failure, Message};

use super::Trial;
use super::native::next;
use crate::load::Latencies;
use crate::report::{Measurement, Stopwatch};

const LOOKS: usize = 50;

impl Trial<'_> {
    /// Gives the ids of some of them, evenly spread.
    async fn make_dead_letters(&self) -> Result<Vec<String>> {
        let (client, count) = (self.client().await?, self.options.messages as usize);
        let at_once = GroupSettings { max_reconsume_times: Some(0), ..GroupSettings::default() };
        client.admin().set_group(&self.topic, at_once).await?;
        let producer = client.producer();
        for _ in 0..count {
            producer.send_oneway(Message::new(&self.topic, self.bodies.make())).await;
        }
        producer.flush().await?;
        let (mut consumer, mut ids) = (self.consumer().await?, Vec::new());
        for nth in 0..count {
            let (delivery, lease) = next(&mut consumer).await?;
            ids.extend((nth % count.div_ceil(LOOKS) == 0).then(|| delivery.id.clone()));
            lease.settle(Failure::new("the dependency is down"));
        }
        Ok(consumer.close().await.map(|()| ids)?)
    }

    pub(super) async fn redrive(&self) -> Result<Vec<Measurement>> {
        let (ids, admin) = (self.make_dead_letters().await?, self.client().await?.admin());
        let mut measurements = Vec::new();
        for name in ["first-page", "find-by-id"] {
            let (stopwatch, mut latencies) = (Stopwatch::start(None), Latencies::new());
            for id in &ids {
                let began = Instant::now();
                let is_found = match name {
                    "first-page" => admin.dead_letters(&self.topic).try_next().await?.is_some(),
                    _ => admin.find(id, None).await?.lives.len() == 1,
                };
                ensure!(is_found, "{name} found nothing");
                latencies.record_since(began);
            }
            measurements.push(stopwatch.stop(name, ids.len() as u64, 0, Some(&latencies)));
        }
        let stopwatch = Stopwatch::start(Some(self.server));
        let mut job = admin.start_job(&self.topic, Action::Redrive, Selection::default(), None).await?;
        while job.ended_at.is_none() {
            tokio::time::sleep(Duration::from_millis(10)).await;
            job = admin.job(job.id).await?;
        }
        measurements.push(stopwatch.stop(&self.name, job.done, 0, None));
        self.consume().await.context("after the redrive").map(|_| measurements)
    }
}
