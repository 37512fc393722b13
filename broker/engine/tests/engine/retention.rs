use crate::*;

pub const RETENTION: Duration = Duration::from_hours(72);
pub const MIB: u64 = 1 << 20;

impl Broker {
    /// Sends that many MiB, and has a group consume them.
    fn churn(&mut self, mebibytes: u64) {
        let consumer = self.consumer("busy", "churn");
        for _ in 0..mebibytes * 16 {
            self.send("churn", sized("c", 64 << 10));
            self.drain(consumer);
            self.sweep();
        }
        self.leave(consumer, Departure::Clean);
    }

    pub fn age(&mut self, by: Duration) {
        self.wait(by);
        self.sweep();
    }

    fn segments(&self) -> Vec<String> {
        self.disk.list().unwrap().into_iter().filter(|name| name.starts_with('0')).collect()
    }
}

pub fn capped(max_bytes: u64) -> Broker {
    Broker::with(Config {
        store: reentry_store::Options { max_bytes: Some(max_bytes), ..config().store },
        ..config()
    })
}

#[test]
fn a_message_goes_at_retention_age_and_not_before() {
    let mut broker = Broker::new();
    broker.send("unread", text("m"));
    broker.churn(1);
    broker.age(RETENTION - SECOND);
    assert_eq!((broker.messages_in("unread"), broker.messages_in("churn")), (1, 16));
    broker.age(2 * SECOND);
    assert_eq!((broker.messages_in("unread"), broker.messages_in("churn")), (0, 0));
}

#[test]
fn what_is_still_needed_is_carried_whole_and_the_disk_falls_to_about_its_size() {
    let mut broker = Broker::new();
    let stopped = broker.consumer("stopped", "t");
    broker.leave(stopped, Departure::Clean);
    broker.send_all("t", &["backlog"]);
    broker.churn(2);
    let timer = Outgoing { timing: Timing::After(4 * RETENTION), ..Outgoing::new(text("timed")) };
    broker.try_send("later", timer).unwrap();
    let open = Outgoing {
        timing: Timing::Transaction { first_check: None, checker: None },
        ..Outgoing::new(text("open"))
    };
    let ticket = broker.try_send("later", open).unwrap().ticket.unwrap();
    broker.kill("g", "failing", [(Message { keys: vec!["k".into()], ..text("dead") }, "no card")]);
    broker.churn(2);
    let consumer = broker.consumer("g", "failing");
    broker.send("failing", text("retrying"));
    let delivery = broker.receive_one(consumer);
    broker.fail_with(consumer, &delivery, Retry::After(4 * RETENTION));
    broker.churn(8);
    let (letter, before) = (format!("{:?}", broker.dead_letters("g")), broker.segments());

    (0..3).for_each(|_| broker.age(RETENTION));
    assert!(
        broker.segments().len() == 1 && !before.contains(&broker.segments()[0]),
        "{:?}",
        broker.segments()
    );
    assert!(broker.engine.store().room().used < MIB / 2, "{:?}", broker.engine.store().room());
    assert!(broker.engine.group_report("stopped", broker.now).unwrap().is_absent);
    broker.restart();
    ["index", "checkpoint"].into_iter().for_each(|name| broker.disk.remove(name).unwrap());
    broker.crash(0);

    assert_eq!(format!("{:?}", broker.dead_letters("g")), letter);
    let mut search = Search::new("k");
    let found =
        std::iter::repeat_with(|| broker.engine.search(&mut search).unwrap()).take(9).flatten().count();
    assert_eq!(found, 1);
    broker.engine.end_transaction("later", ticket, true, broker.now).unwrap();
    broker.wait(RETENTION);
    for (group, topic, expected) in
        [("stopped", "t", "backlog"), ("new", "later", "open timed"), ("g", "failing", "retrying")]
    {
        let consumer = broker.consumer(group, topic);
        assert_eq!(bodies(&broker.receive(consumer)).join(" "), expected);
    }
}

#[test]
fn a_backlog_that_fills_its_segments_is_not_copied() {
    let mut broker = Broker::new();
    broker.consumer("stopped", "t");
    (0..48).for_each(|n| _ = broker.send("t", sized(n, 64 << 10)));
    broker.churn(4);
    (0..3).for_each(|_| broker.age(RETENTION));
    assert_eq!(broker.segments()[..3], ["0000000001.log", "0000000002.log", "0000000003.log"]);
    assert!(broker.engine.traffic().relocated < 16 && broker.segments().len() <= 5);

    // Though segments are missing before and after it, its own loss is noticed.
    broker.restart();
    broker.disk.remove("0000000002.log").unwrap();
    let error = Leader::open(Arc::new(broker.disk.clone()), config(), broker.now).err().unwrap();
    assert!(error.to_string().contains("0000000002.log"), "{error}");
}

#[test]
fn a_group_owes_only_what_its_filter_wants() {
    let mut broker = Broker::new();
    broker.consumer_with("g", "t", Mode::Lease, tags("red"), Start::Oldest);
    for tag in ["blue", "red", "blue"] {
        broker.send("t", Message { tag: tag.into(), ..text(tag) });
    }
    broker.restart();
    broker.age(RETENTION);
    assert_eq!(broker.read("t").iter().map(body).collect::<Vec<_>>(), ["red"]);
}

#[test]
fn a_dead_letter_goes_only_once_every_reading_group_has_acked_it() {
    let mut broker = Broker::new();
    broker.kill("g", "t", [(text("dead"), "")]);
    broker.age(2 * RETENTION);
    let readers = [broker.consumer("r1", "%DLQ%g"), broker.consumer("r2", "%DLQ%g")];
    for reader in readers {
        assert_eq!((broker.dead_letters("g").len(), broker.messages_in("t")), (1, 1));
        broker.drain(reader);
        broker.age(RETENTION);
    }
    assert_eq!((broker.dead_letters("g").len(), broker.messages_in("t")), (0, 0));
}

#[test]
fn a_topic_may_drop_unread_messages_by_age_or_size_but_not_those_that_have_failed() {
    let mut broker = Broker::new();
    broker.kill("g", "t", [(text("dead"), "")]);
    (0..10).for_each(|n| _ = broker.send("t", sized(n, 1000)));
    broker.engine.limit_topic("t", Some(HOUR), Some(3500), broker.now).unwrap();
    broker.age(SECOND);
    assert_eq!(
        broker.read("t").iter().map(|it| &*it.message.id).collect::<Vec<_>>(),
        ["id-dead", "7", "8", "9"]
    );
    assert_eq!(broker.counts("g"), [3, 0, 0]);
    broker.age(HOUR);
    assert_eq!((broker.messages_in("t"), broker.counts("g"), broker.dead_letters("g").len()), (1, [0; 3], 1));
}

#[test]
fn at_the_limit_consumed_messages_go_first_and_unread_ones_never() {
    let mut broker = capped(16 * MIB);
    broker.send("unread", text("m"));
    broker.churn(40);
    assert!(broker.disk.taken() <= 16 * MIB && broker.messages_in("churn") > 30);
    assert_eq!(broker.messages_in("unread"), 1);
}

fn fill(broker: &mut Broker) -> (usize, Error) {
    for sent in 0.. {
        broker.sweep();
        if let Err(error) = broker.try_send("t", Outgoing::new(sized(sent, 64 << 10))) {
            return (sent, error);
        }
    }
    unreachable!()
}

#[test]
fn then_sends_are_refused_with_what_holds_the_space_and_resume_once_it_is_consumed() {
    let on_a_small_disk = Broker::new();
    on_a_small_disk.disk.set_total(16 * MIB);
    for mut broker in [capped(16 * MIB), on_a_small_disk] {
        broker.wait(SECOND);
        let slow = broker.consumer("slow", "t");
        let (sent, error) = fill(&mut broker);
        assert_eq!(error.refusal(), Some(Refusal::DiskFull));
        assert!(error.to_string().contains("what the group slow has yet to consume of t"), "{error}");
        assert!(sent > 150 && broker.disk.taken() <= 16 * MIB, "{sent}");
        assert_eq!(broker.drain(slow).len(), sent);
        broker.wait(SECOND);
        assert!(fill(&mut broker).0 > sent / 2);
    }
}

#[test]
fn when_others_fill_the_disk_it_cleans_up_in_its_reserve() {
    let mut broker = Broker::new();
    broker.kill("g", "failing", (0..20).map(|n| (sized(n, 20_000), "")));
    broker.churn(12);
    broker.age(SECOND);
    broker.disk.set_total(broker.disk.taken());
    broker.crash(0);
    assert_eq!(refusal(broker.try_send("t", Outgoing::new(text("m")))), Refusal::DiskFull);
    broker.age(SECOND);
    broker.send("t", text("m"));
    assert!(broker.engine.traffic().relocated >= 20 && broker.dead_letters("g").len() == 20);
}

#[test]
fn what_is_deleted_leaves_nothing_in_the_state() {
    let mut broker = Broker::new();
    let state_size = |broker: &mut Broker| {
        broker.age(SECOND);
        broker.checkpoint();
        broker.disk.open("checkpoint").unwrap().size().unwrap()
    };
    let before = state_size(&mut broker);
    for _ in 0..200 {
        let host = broker.engine.open_host("/", broker.now).unwrap();
        let queue = broker.declare(&host, "", &[], true);
        broker.publish(&host, "", &queue, 10);
        broker.engine.close_host(&host, broker.now).unwrap();
    }
    broker.flush();
    assert!(state_size(&mut broker) < before + 400);
}

#[test]
fn a_dead_letter_that_a_reader_skips_filters_out_or_fails_stays() {
    type Passing = fn(&mut Broker);
    let ways: [Passing; 5] = [
        |broker| _ = broker.consumer_with("r", "%DLQ%g", Mode::Lease, Filter::all(), Start::Newest),
        |broker| {
            let picky = broker.consumer_with("r", "%DLQ%g", Mode::Lease, tags("other"), Start::Oldest);
            broker.drain(picky);
        },
        |broker| {
            let own = broker.consumer("g", "%DLQ%g");
            let delivery = broker.receive_one(own);
            broker.fail_with(own, &delivery, Retry::DeadLetter);
        },
        |broker| {
            let reader = broker.consumer("r", "%DLQ%g");
            broker.engine.reset(reader.subscription, 0, 1, broker.now).unwrap();
        },
        |broker| {
            let picky = broker.consumer_with("r", "%DLQ%g", Mode::Offset, tags("other"), Start::Oldest);
            broker.engine.commit(picky.subscription, 0, 1, broker.now).unwrap();
        },
    ];
    for (nth, pass) in ways.into_iter().enumerate() {
        let mut broker = Broker::new();
        broker.kill("g", "t", [(text("dead"), "")]);
        pass(&mut broker);
        broker.age(2 * RETENTION);
        assert_eq!(broker.dead_letters("g").len(), 1, "{nth}");

        let puller = broker.consumer_with("p", "%DLQ%g", Mode::Offset, Filter::all(), Start::Oldest);
        broker.engine.commit(puller.subscription, 0, 1, broker.now).unwrap();
        broker.restart();
        broker.age(RETENTION);
        assert_eq!(broker.dead_letters("g").len(), 0, "{nth}");
    }
}

#[test]
fn consumers_that_only_fail_do_not_use_up_the_reserve_and_get_everything_once_they_succeed() {
    let mut broker = Broker::with(Config { max_reconsume_times: 1000, ..config() });
    broker.disk.set_total(16 * MIB);
    broker.wait(SECOND);
    let (consumer, mut sent) = (broker.consumer("g", "t"), 0);
    while broker.try_send("t", Outgoing::new(sized(sent, 500))).is_ok() {
        sent += 1;
        (sent % 100 == 0).then(|| broker.sweep());
    }
    let failure = Failure { reason: "x".repeat(1000), retry: Retry::After(SECOND), ..Failure::default() };
    for _ in 0..600 {
        for delivery in broker.receive(consumer) {
            broker.engine.fail("g", delivery.handle, &failure, broker.now).unwrap();
        }
        broker.age(SECOND);
    }
    assert!(broker.engine.traffic().failed > 10);
    broker.restart();
    let consumer = broker.consumer("g", "t");
    assert_eq!(broker.drain(consumer).len(), sent);
}

#[test]
fn consumed_messages_leave_room_for_a_large_one() {
    let mut broker = capped(24 * MIB);
    for _ in 0..24 {
        broker.churn(1);
        assert!(broker.engine.check_room("churn", 4 << 20).is_ok());
    }
}

#[test]
fn the_index_of_what_has_gone_is_not_counted_after_a_restart() {
    let mut broker = capped(64 * MIB);
    let consumer = broker.consumer("g", "t");
    let route = broker.engine.route("t", None, broker.now).unwrap();
    (0..50_000).for_each(|n| _ = broker.engine.send(route, Outgoing::new(sized(n, 1)), broker.now).unwrap());
    broker.checkpoint();
    broker.drain(consumer);
    (0..3).for_each(|_| broker.age(RETENTION));
    broker.restart();
    assert!(broker.engine.store().room().used < MIB, "{:?}", broker.engine.store().room());
}

#[test]
fn timers_and_transactions_go_with_their_topic() {
    let mut broker = Broker::new();
    for timing in [Timing::After(50 * RETENTION), Timing::Transaction { first_check: None, checker: None }] {
        broker.try_send("t", Outgoing { timing, ..Outgoing::new(text("m")) }).unwrap();
    }
    broker.engine.delete_topic("t", broker.now).unwrap();
    broker.age(RETENTION);
    assert_eq!((broker.messages_in(SCHEDULE_TOPIC), broker.messages_in(HALF_TOPIC)), (0, 0));
}

#[test]
fn the_dead_letter_topic_of_a_queue_that_is_gone_goes_with_its_last_letter() {
    let mut broker = Broker::new();
    let host = broker.engine.open_host("/", broker.now).unwrap();
    let (topics, queue) = (broker.engine.topic_names(), broker.declare(&host, "lasting", &[], false));
    broker.publish(&host, "", &queue, 10);
    let delivery = broker.get(&host, &queue);
    broker.answer(delivery, reentry_engine::amqp::Answer::Reject { requeue: false });
    broker.engine.delete_queue(&host, &queue, false, false, broker.now).unwrap();
    assert_eq!(broker.engine.topics_of_failures(&queue), [queue.as_str().into()]);
    (0..2).for_each(|_| broker.age(RETENTION));
    assert_eq!((broker.engine.topic_names(), broker.engine.topics_of_failures(&queue)), (topics, vec![]));
}

#[test]
fn a_temporary_queue_takes_its_dead_letters_with_it() {
    let mut broker = Broker::new();
    let host = broker.engine.open_host("/", broker.now).unwrap();
    let (topics, queue) = (broker.engine.topic_names(), broker.declare(&host, "", &[], true));
    broker.publish(&host, "", &queue, 10);
    let delivery = broker.get(&host, &queue);
    broker.answer(delivery, reentry_engine::amqp::Answer::Reject { requeue: false });
    broker.engine.close_host(&host, broker.now).unwrap();
    broker.wait(INSTANT);
    assert_eq!(broker.engine.topic_names(), topics);
    broker.sweep();
    assert_eq!((broker.engine.traffic().expired, broker.engine.topics_of_failures(&queue)), (2, vec![]));
}

#[test]
fn a_needed_record_that_the_snapshot_covers_is_missed_by_a_check_and_a_copy() {
    let mut broker = Broker::new();
    broker.consumer("stopped", "t");
    (0..15).for_each(|n| _ = broker.send("t", sized(n, 64 << 10)));
    broker.churn(4);
    (0..3).for_each(|_| broker.age(RETENTION));
    let lost = |disk: &MemoryDisk| examine(disk).lost;
    assert_eq!((broker.segments()[0].as_str(), lost(&broker.disk).len()), ("0000000001.log", 0));

    broker.disk.open("0000000001.log").unwrap().write_at(b"?", 30_000).unwrap();
    assert!(
        reentry_store::Survey::open(Arc::new(broker.disk.clone()))
            .unwrap()
            .copy_to(&MemoryDisk::default())
            .is_err()
    );
    assert_eq!(lost(&broker.disk).len(), 1);
    broker.disk.remove("0000000001.log").unwrap();
    // The 15 messages are at neighbouring offsets of the eight queues.
    let lost = lost(&broker.disk);
    assert_eq!((lost.len(), lost.iter().filter(|it| it.starts_with("offsets 0 to 1 ")).count()), (8, 7));
}
