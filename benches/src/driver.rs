//! Reentry's client with its default options, behind the line protocol of the drivers in `broker/interop`.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use anyhow::Result;
use reentry_client::{Client, Delivery, Message, Producer, PushConsumer};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::bodies::Bodies;
use crate::content::Content;

#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
enum Request {
    Producer,
    Send {
        topic: String,
        body: String,
    },
    Push {
        group: String,
        topic: String,
    },
    /// Begins to send without end.
    Load {
        topic: String,
        size: usize,
        in_flight: usize,
    },
    /// Changes how many sends of the load may wait for their answers.
    Throttle {
        in_flight: usize,
    },
    /// Asks what has become of the load's sends.
    Tally,
}

#[derive(Default)]
struct Load {
    in_flight: AtomicUsize,
    acknowledged: AtomicU64,
    failed: AtomicU64,
}

impl Load {
    async fn keep_sending(self: Arc<Self>, producer: Producer, topic: String, bodies: Bodies) {
        let mut pending = VecDeque::new();
        loop {
            while pending.len() < self.in_flight.load(Relaxed) {
                let message = Message::new(&topic, bodies.make());
                pending.push_back(producer.send_async(message).await);
            }
            let Some(oldest) = pending.pop_front() else { return };
            let count = if oldest.await.is_ok() { &self.acknowledged } else { &self.failed };
            count.fetch_add(1, Relaxed);
        }
    }
}

struct Driver {
    client: Client,
    producer: Producer,
    consumers: Vec<PushConsumer>,
    load: Arc<Load>,
}

impl Driver {
    async fn handle(&mut self, request: Request) -> Result<Value> {
        match request {
            Request::Producer => self.producer = self.client.producer(),
            Request::Send { topic, body } => {
                let receipt = self.producer.send(Message::new(topic, body)).await?;
                return Ok(json!({ "id": receipt.message_id() }));
            }
            Request::Push { group, topic } => {
                self.consumers.push(self.client.consumer(group).subscribe(topic).push(report).await?);
            }
            Request::Load { topic, size, in_flight } => {
                self.load.in_flight.store(in_flight, Relaxed);
                let bodies = Bodies::new(Content::Random, size);
                tokio::spawn(self.load.clone().keep_sending(self.producer.clone(), topic, bodies));
            }
            Request::Throttle { in_flight } => self.load.in_flight.store(in_flight, Relaxed),
            Request::Tally => {
                let Load { acknowledged, failed, .. } = &*self.load;
                return Ok(json!({ "acknowledged": acknowledged, "failed": failed }));
            }
        }
        Ok(Value::Null)
    }
}

async fn report(delivery: Delivery) -> Result<(), String> {
    println!("@{}", json!({ "delivery": { "body": delivery.text() } }));
    Ok(())
}

/// Answers requests until standard input ends.
pub async fn serve(address: &str) -> Result<()> {
    let client = Client::connect(address).await?;
    let producer = client.producer();
    let mut driver = Driver { client, producer, consumers: Vec::new(), load: Arc::default() };
    while let Some(line) = tokio::task::spawn_blocking(|| std::io::stdin().lines().next()).await? {
        let answer = match driver.handle(serde_json::from_str(&line?)?).await {
            Ok(result) => json!({ "ok": result }),
            Err(error) => json!({ "error": format!("{error:#}") }),
        };
        println!("@{answer}");
    }
    Ok(())
}
