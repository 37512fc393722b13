//! The promise: what a release has stored opens, whole, in every later one. The folders in
//! `tests/formats` are never rewritten. One that is named by a number alone is the data directory
//! that `story` left under that format, without its index.

mod killed;

use amq_protocol::types::FieldTable;
use reentry_engine::amqp::{Answer, BindTo};

use crate::amqp::name;
use crate::*;

/// Leaves a record of every kind of format 1, both behind a snapshot and after it. The result is
/// compared with the directory `formats/1`, so nothing may be added that format 1 could not store.
pub fn story() -> Broker {
    let store = reentry_store::Options { segment_size: 32 << 10, ..config().store };
    let mut broker = Broker::with(Config { default_queues: 1, store, ..config() });
    broker.send("unread", sized("expired", 20_000));
    broker.wait(71 * HOUR);
    broker.kill("early", "old", [(text("carried"), "")]);
    tell_of_amqp(&mut broker, "first");
    broker.wait(HOUR);
    broker.send("unread", sized("expires", 6000));
    broker.engine.limit_topic("old", Some(HOUR), Some(1), broker.now).unwrap();
    broker.wait(80 * HOUR);
    broker.sweep();
    tell_of_amqp(&mut broker, "second");
    tell_of_rocketmq(broker)
}

fn tell_of_amqp(broker: &mut Broker, virtual_host: &str) {
    let (host, none) = (broker.engine.open_host(virtual_host, broker.now).unwrap(), FieldTable::default());
    broker.declare(&host, "parked", &[("x-max-length", 9.into())], false);
    broker.declare(&host, "q", &[("x-dead-letter-exchange", name("amq.topic"))], false);
    for (exchange, queue) in [("amq.topic", "parked"), ("amq.fanout", "parked"), ("amq.fanout", "q")] {
        broker.engine.bind(&host, exchange, "#", BindTo::Queue(queue), &none, broker.now).unwrap();
    }
    broker.publish(&host, "amq.fanout", "k", 3);
    broker.engine.purge_queue(&host, "parked", broker.now).unwrap();
    broker.engine.unbind(&host, "amq.fanout", "#", BindTo::Queue("q"), &none, broker.now).unwrap();
    for queue in ["q", "parked"] {
        let delivery = broker.get(&host, queue);
        broker.answer(delivery, Answer::Reject { requeue: false });
    }
    broker.run_job(&host.full_name("parked"), Action::Redrive, Selection::default());
}

fn tell_of_rocketmq(mut broker: Broker) -> Broker {
    broker.set_group("g", GroupChange { backoff: Some(vec![3600 * SECOND]), ..Default::default() });
    let whole = Message {
        tag: "paid".into(),
        keys: vec!["key".into()],
        properties: [("name".into(), "value".into())].into(),
        reserved: [("TTL".into(), "1".into())].into(),
        message_group: "lane".into(),
        born_host: "host".into(),
        trace_context: "trace".into(),
        codec: Codec::Zlib,
        born_at: 1,
        flag: 2,
        ..text("dead")
    };
    broker.send("t", whole);
    broker.send_all("t", &["acked", "retrying", "released", "extended"]);
    let consumer = broker.consumer("g", "t").leasing(60 * SECOND);
    let held = broker.receive(consumer);
    broker.fail_with(consumer, &held[0], Retry::DeadLetter);
    broker.ack(consumer, &held[1]).unwrap();
    broker.fail(consumer, &held[2]);
    broker.engine.release("g", &[held[3].handle], Duration::ZERO, broker.now).unwrap();
    broker.engine.extend("g", held[4].handle, 7200 * SECOND, broker.now).unwrap();

    let (open, sequence) = (
        Timing::Transaction { first_check: None, checker: None },
        Some(Sequence { producer: 7, ..Sequence::default() }),
    );
    let [_, _, recalled, _] = [
        ("fired", Timing::Level(1)),
        ("waiting", Timing::Level(18)),
        ("recalled", Timing::Level(18)),
        ("open", open),
    ]
    .map(|(body, timing)| {
        broker.try_send("held", Outgoing { timing, ..Outgoing::new(text(body)) }).unwrap().ticket.unwrap()
    });
    broker.engine.recall("held", recalled, broker.now).unwrap();
    broker
        .try_send(
            "held",
            Outgoing { sequence, ..Outgoing::new(Message { lite_topic: "l".into(), ..text("lite") }) },
        )
        .unwrap();

    let puller = broker.consumer_with("classic", "t", Mode::Offset, Filter::all(), Start::Oldest);
    broker
        .engine
        .send_back("classic", "worker", held[1].found.address, &Failure::default(), broker.now)
        .unwrap();
    broker
        .engine
        .subscribe(
            puller.member,
            broker.engine.find_topic("t").unwrap(),
            tags("paid"),
            Start::Oldest,
            broker.now,
        )
        .unwrap();
    broker.engine.commit(puller.subscription, 0, 5, broker.now).unwrap();
    broker.engine.reset(puller.subscription, 0, 3, broker.now).unwrap();
    broker.send("deleted", text("gone"));
    broker.engine.delete_topic("deleted", broker.now).unwrap();
    broker.wait(10 * SECOND);
    broker
        .engine
        .take_checks(broker.engine.find_topic("held").unwrap(), Budget::default(), broker.now)
        .unwrap();
    broker.flush();
    broker
}

/// A copy of a folder of `tests/formats`.
fn load(folder: &str) -> MemoryDisk {
    let disk = MemoryDisk::default();
    for entry in std::fs::read_dir(format!("{}/tests/formats/{folder}", env!("CARGO_MANIFEST_DIR"))).unwrap()
    {
        let entry = entry.unwrap();
        let file = disk.create(entry.file_name().to_str().unwrap()).unwrap();
        file.write_at(&std::fs::read(entry.path()).unwrap(), 0).unwrap();
        file.sync().unwrap();
    }
    disk.sync().unwrap();
    disk
}

#[test]
fn a_directory_of_format_1_opens_whole() {
    let mut told = story();
    let mut stored = Broker::open(load("1"), told.engine.config().clone(), told.now);
    told.crash(0);
    assert_eq!(stored.describe_contents(), told.describe_contents());

    let topics = ["t", "held", SCHEDULE_TOPIC, HALF_TOPIC, "%RETRY%classic", "%DLQ%g", "%LMQ%$held$l"];
    let contents = topics.map(|topic| stored.read(topic).iter().map(body).collect::<Vec<_>>().join(" "));
    assert_eq!(
        contents,
        [
            "dead acked retrying released extended",
            "lite fired",
            "retrying waiting",
            "open",
            "acked",
            "dead",
            "lite"
        ]
    );
    assert_eq!((stored.counts("g"), stored.counts("classic")), ([1, 1, 1], [2, 0, 1]));
    assert!(stored.engine.was_deleted("deleted"));
    assert_eq!((body(&stored.dead_letters("early")[0]), stored.messages_in("unread")), ("carried", 0));
    for virtual_host in ["first", "second"] {
        let host = stored.engine.open_host(virtual_host, stored.now).unwrap();
        let envelope = stored.get(&host, "parked").unwrap().found.message.envelope.unwrap();
        assert_eq!((&*envelope.exchange, &*envelope.routing_key), ("amq.topic", "k"));
    }
}
