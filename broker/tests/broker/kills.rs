//! The promise: after SIGKILL under load, every acknowledged send is there, no acknowledged ack is
//! undone, and waiting retries keep their due time and count. SIGKILL spares the page cache, so
//! the order of syncs is tested in the store and the engine, on a disk that forgets.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
use reentry_client::admin::GroupSettings;
use reentry_client::{Failure, Producer, SimpleConsumer};
use rustix::process::Signal;
use tokio::task::JoinSet;

use crate::process::Server;
use crate::*;

const HOUR: Duration = Duration::from_secs(3600);

/// What the broker has acknowledged, by message number.
#[derive(Default)]
struct Acknowledged {
    sends: BTreeMap<u64, (u32, u64)>,
    acks: BTreeSet<u64>,
    /// With the count of failures and the earliest that the retry may be due.
    retries: BTreeMap<u64, (u32, SystemTime)>,
    numbers_used: u64,
}

type Shared = Arc<Mutex<Acknowledged>>;

fn body(number: u64) -> String {
    format!("{number} {}", "x".repeat(number as usize % 3000))
}

fn number(message: &Delivery) -> u64 {
    let number = message.text().unwrap().split(' ').next().unwrap().parse().unwrap();
    assert_eq!(message.body, body(number));
    number
}

async fn produce(producer: Producer, shared: Shared) {
    loop {
        let number = {
            let used = &mut shared.lock().numbers_used;
            std::mem::replace(used, *used + 1)
        };
        if let Ok(receipt) = producer.send(Message::new("t", body(number))).await {
            shared.lock().sends.insert(number, (receipt.queue, receipt.offset));
        }
    }
}

async fn settle(consumer: &SimpleConsumer, message: &Delivery, shared: &Shared) {
    let (number, failed_at) = (number(message), SystemTime::now());
    assert!(!shared.lock().acks.contains(&number), "the ack of {number} was undone");
    assert!(!shared.lock().retries.contains_key(&number), "the retry of {number} came early");
    if number % 10 > 0 {
        if consumer.ack(message).await.is_ok() {
            shared.lock().acks.insert(number);
        }
    } else if consumer.nack(message, Failure::new("no").retry_after(HOUR)).await.is_ok() {
        shared.lock().retries.insert(number, (message.reconsume_times + 1, failed_at + HOUR));
    }
}

async fn consume(consumer: SimpleConsumer, shared: Shared) {
    loop {
        let batch = consumer.receive(32, 20 * MOMENT, MOMENT).await.unwrap_or_default();
        futures_util::future::join_all(batch.iter().map(|message| settle(&consumer, message, &shared))).await;
    }
}

async fn waiting(client: &Client) -> BTreeMap<u64, (u32, SystemTime)> {
    let listed: Vec<Delivery> = client.admin().retries("g").try_collect().await.unwrap();
    let waiting = listed.iter().map(|message| (number(message), message.origin.as_ref().unwrap()));
    let waiting = waiting.map(|(number, origin)| (number, (origin.failures, origin.due.unwrap())));
    waiting.filter(|(_, (_, due))| *due > SystemTime::now()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn sigkill_under_load_loses_nothing_acknowledged() {
    for flush in ["sync", "async"] {
        let mut server = Server::start(&["--segment-size", "1MiB", "--flush", flush]);
        let client = Client::connect(&server.address).await.unwrap();
        let unlimited = GroupSettings { max_reconsume_times: Some(u32::MAX), ..GroupSettings::default() };
        client.admin().set_group("g", unlimited).await.unwrap();
        let (shared, producer) = (Shared::default(), client.producer());
        let (mut producers, mut consumers) = (JoinSet::new(), JoinSet::new());
        (0..8).for_each(|_| _ = producers.spawn(produce(producer.clone(), shared.clone())));
        for _ in 0..2 {
            consumers
                .spawn(consume(client.consumer("g").subscribe("t").simple().await.unwrap(), shared.clone()));
        }

        for round in 1..=6 {
            let acks = shared.lock().acks.len();
            eventually(async || shared.lock().acks.len() >= acks + 100 + 37 * round).await;
            let before = waiting(&client).await;
            tokio::task::block_in_place(|| {
                server.stop(Signal::KILL);
                server.start_again();
            });
            let after = waiting(&client).await;
            assert!(
                !before.is_empty() && before.iter().all(|(number, retry)| after.get(number) == Some(retry))
            );
        }
        producers.shutdown().await;
        _ = producer.flush().await;
        eventually(async || {
            let progress = client.admin().group("g").await.unwrap().topics.remove(0);
            progress.lag + progress.in_flight == 0 && progress.retrying == waiting(&client).await.len() as u64
        })
        .await;
        assert!(consumers.try_join_next().is_none(), "a consumer saw a promise broken");
        consumers.shutdown().await;

        let (stored, waiting) = (read_all(&client, "t").await, waiting(&client).await);
        let places: BTreeMap<_, _> =
            stored.iter().map(|message| (number(message), (message.queue, message.offset))).collect();
        assert_eq!(places.len(), stored.len(), "a resend was stored twice");
        let acknowledged = shared.lock();
        assert!(
            acknowledged.sends.iter().all(|(number, place)| places.get(number) == Some(place)),
            "a send was lost"
        );
        assert!(waiting.keys().eq(places.keys().filter(|&number| number % 10 == 0)));
        for (number, (failures, earliest)) in &acknowledged.retries {
            assert!(
                waiting[number].0 == *failures && waiting[number].1 >= *earliest,
                "the retry of {number} changed"
            );
        }
    }
}

#[test]
fn a_damaged_log_is_refused_by_file_and_position_and_a_damaged_index_is_rebuilt() {
    let mut server = Server::start(&["--segment-size", "1MiB"]);
    let lines: String = (0..2000).map(|n| format!("line {n}\n")).collect();
    crate::process::run(&mut server.command(&["send", "t", "--lines", "-"]), lines.as_bytes()).text();
    assert!(server.stop(Signal::TERM).success());
    let spoil = |server: &Server, name: &str, position: usize| {
        let path = server.directory.path().join(name);
        let mut bytes = std::fs::read(&path).unwrap();
        bytes[position] ^= 1;
        std::fs::write(path, bytes).unwrap();
    };

    spoil(&server, "index", 5 * 4096 + 100);
    server.start_again();
    assert_eq!(server.run(&["consume", "t", "--count", "2000"]).text(), lines);
    assert!(server.stop(Signal::TERM).success());

    spoil(&server, "0000000001.log", 20_000);
    let mut again = server.command(&["serve", "--grpc-port", "0", "--data-dir"]);
    crate::process::run(again.arg(server.directory.path()), b"").fails_with("0000000001.log at byte ");
}
