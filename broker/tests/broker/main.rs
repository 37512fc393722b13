//! The broker through its ports: in this process where that will do, and as the real binary
//! where a test needs a command line or a SIGKILL.

mod attempts;
mod classic;
mod cli;
mod client;
mod cluster;
mod imports;
mod kills;
mod process;
mod proxy;
mod stock;
mod transport;

use std::time::Duration;

use futures_util::TryStreamExt;
use reentry::{Broker, Settings};
use reentry_client::{Client, Delivery, Filter, Message, Start};
use tempfile::TempDir;

/// How long a test waits for what should happen at once.
const PATIENCE: Duration = Duration::from_secs(30);
const MOMENT: Duration = Duration::from_millis(50);

struct Embedded {
    broker: Broker,
    client: Client,
    settings: Settings,
    directory: TempDir,
}

impl Embedded {
    /// A broker whose retries wait 50 ms.
    async fn start() -> Self {
        Self::with(|settings| settings.engine.delay_levels = vec![MOMENT]).await
    }

    async fn with(adjust: impl FnOnce(&mut Settings)) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let mut settings = Settings::on_free_ports(directory.path());
        settings.engine.store.segment_size = 1 << 20;
        adjust(&mut settings);
        Self::open(settings, directory).await
    }

    async fn open(mut settings: Settings, directory: TempDir) -> Self {
        let broker = Broker::start(settings.clone()).await.unwrap();
        settings.grpc_port = Some(broker.grpc_address().port());
        let client = Client::connect(&broker.grpc_address().to_string()).await.unwrap();
        Self { broker, client, settings, directory }
    }

    async fn restart(self) -> Self {
        self.broker.shutdown().await.unwrap();
        Self::open(self.settings, self.directory).await
    }

    async fn channel(&self) -> tonic::transport::Channel {
        let endpoint = tonic::transport::Endpoint::new(format!("http://{}", self.broker.grpc_address()));
        endpoint.unwrap().connect().await.unwrap()
    }

    async fn send(&self, topic: &str, bodies: &[&'static str]) {
        let producer = self.client.producer();
        for body in bodies {
            producer.send(Message::new(topic, *body)).await.unwrap();
        }
    }
}

async fn read_all(client: &Client, topic: &str) -> Vec<Delivery> {
    let mut reader = match client.reader(topic, Filter::all(), Start::Oldest).await {
        Err(error) if error.code() == Some(reentry_client::Code::NotFound) => return Vec::new(),
        reader => reader.unwrap(),
    };
    let mut all = Vec::new();
    loop {
        match reader.read(Duration::ZERO).await.unwrap() {
            more if more.is_empty() => return all,
            more => all.extend(more),
        }
    }
}

async fn dead_letters(client: &Client, group: &str) -> Vec<Delivery> {
    client.admin().dead_letters(group).try_collect().await.unwrap()
}

fn texts(deliveries: &[Delivery]) -> Vec<&str> {
    deliveries.iter().map(|delivery| delivery.text().unwrap()).collect()
}

async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("it should have happened by now")
}

async fn eventually(mut condition: impl AsyncFnMut() -> bool) {
    soon(async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    })
    .await;
}
