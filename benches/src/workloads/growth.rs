//! The usual work, spread over very many topics, groups or connections, or beside very many timers.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use reentry::listeners::classic::codes::SUCCESS;
use reentry_client::{Message, Outcome};

use super::Trial;
use super::classic::ANSWERED;
use super::native::next;
use crate::load::Schedule;
use crate::report::{Measurement, Stopwatch};
use crate::wires::classic::Connection;

const DELIVERIES_TO_EACH_GROUP: u64 = 1000;

impl Trial<'_> {
    fn names(&self, usual: u32) -> Vec<String> {
        (0..self.options.many.unwrap_or(usual)).map(|nth| format!("{}-{nth}", self.topic)).collect()
    }

    pub(super) async fn many_topics(&self) -> Result<Measurement> {
        let (client, topics) = (self.client().await?, self.names(10_000));
        let admin = client.admin();
        try_join_all(topics.iter().map(|topic| admin.set_topic(topic, Default::default()))).await?;
        let sent = self.pipeline_to(&topics, 4096, None).await?;
        let listed = admin.topics().await?.into_iter().filter(|topic| topic.name.starts_with(&self.topic));
        let stored: u64 = listed.flat_map(|topic| topic.queues).map(|queue| queue.messages).sum();
        ensure!(stored == self.bodies.made(), "{stored} of {} messages were stored", self.bodies.made());
        Ok(sent)
    }

    pub(super) async fn many_groups(&self) -> Result<Measurement> {
        let (client, mut consumers) = (self.client().await?, Vec::new());
        for group in self.names(1000) {
            consumers.push(client.consumer(group).subscribe(&self.topic).stream().await?);
        }
        let (producer, stopwatch) = (client.producer(), Stopwatch::start(Some(self.server)));
        for _ in 0..DELIVERIES_TO_EACH_GROUP {
            producer.send_oneway(Message::new(&self.topic, self.bodies.make())).await;
        }
        let (bodies, count) = (&self.bodies, DELIVERIES_TO_EACH_GROUP * consumers.len() as u64);
        try_join_all(consumers.into_iter().map(async |mut consumer| {
            for expected in 0..DELIVERIES_TO_EACH_GROUP as usize {
                let (delivery, lease) = next(&mut consumer).await?;
                ensure!(
                    bodies.number_of(&delivery.body)? == expected,
                    "message {expected} did not come in its turn"
                );
                lease.settle(Outcome::Success);
            }
            Ok(consumer.close().await?)
        }))
        .await?;
        Ok(stopwatch.stop(&self.name, count, bodies.size(), None))
    }

    /// Each has been answered once, so the broker has it set up.
    async fn connections(&self) -> Result<Vec<Connection>> {
        let mut connections = Vec::new();
        for _ in 0..self.options.many.unwrap_or(5000) {
            connections.push(self.classic_connection().await?);
        }
        Ok(connections)
    }

    pub(super) async fn beside_quiet_connections(&self) -> Result<Measurement> {
        let _quiet = self.connections().await?;
        self.classic_async(1024, Schedule::new(self.options.duration(), None)).await
    }

    /// Each has one classic send in flight.
    pub(super) async fn many_connections(&self) -> Result<Measurement> {
        let mut connections = self.connections().await?;
        let (stopwatch, schedule) =
            (Stopwatch::start(Some(self.server)), Schedule::new(self.options.duration(), None));
        let schedule = RefCell::new(schedule);
        let put_next_send = |out: &mut Vec<u8>| {
            schedule.borrow_mut().next()?;
            self.put_send(out, self.bodies.made(), &self.bodies.make(), ANSWERED);
            Some(())
        };
        try_join_all(connections.iter_mut().map(async |connection| {
            while put_next_send(&mut connection.outgoing).is_some() {
                ensure!(connection.response().await?.code == SUCCESS, "a send was refused");
            }
            Ok(())
        }))
        .await?;
        Ok(stopwatch.stop(&self.name, self.bodies.made(), self.bodies.size(), None))
    }

    /// Leaves them waiting, for a workload that follows on the same broker.
    pub(super) async fn timers(&self) -> Result<Measurement> {
        let (client, count) = (self.client().await?, self.options.messages.into());
        let (producer, stopwatch) = (client.producer(), Stopwatch::start(Some(self.server)));
        for nth in 0..count {
            let delay = Duration::from_hours(1) + Duration::from_millis(nth / 10);
            producer.send_oneway(Message::new(&self.topic, self.bodies.make()).delay(delay)).await;
        }
        producer.flush().await?;
        let sent = stopwatch.stop(&self.name, count, self.bodies.size(), None);
        let waiting: u64 =
            client.admin().topic("SCHEDULE_TOPIC_XXXX").await?.queues.iter().map(|it| it.messages).sum();
        ensure!(waiting >= count, "only {waiting} messages wait");
        Ok(sent)
    }
}
