//! The promise: what a release has stored opens, whole, in every later one. Each file in
//! `tests/formats` is the log that `story` left under that format, without its trailing zeros.
//! They are never rewritten; a new format adds one.

use crate::*;

/// Writes a record of every kind.
fn story() -> Broker {
    let mut broker = Broker::with(Config { default_queues: 1, ..config() });
    broker.set_group("g", GroupChange { backoff: Some(vec![3600 * SECOND]), ..Default::default() });
    let whole = Message {
        tag: "paid".into(),
        keys: vec!["key".into()],
        properties: [("name".into(), "value".into())].into(),
        reserved: [("TTL".into(), "1".into())].into(),
        message_group: "lane".into(),
        born_host: "host".into(),
        trace_context: "trace".into(),
        codec: Codec::Zlib.into(),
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
        Some(Sequence { producer: 7, number: 0, settled_below: 0 }),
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

#[test]
fn a_log_of_format_1_opens_whole() {
    let mut told = story();
    let disk = MemoryDisk::default();
    let file = disk.create("0000000001.log").unwrap();
    file.allocate(1 << 20).and(file.write_at(include_bytes!("../formats/1.log"), 0)).unwrap();
    let mut stored = Broker::open(disk, told.engine.config().clone(), told.now);
    told.crash(0);
    assert_eq!(stored.describe(), told.describe());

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
}
