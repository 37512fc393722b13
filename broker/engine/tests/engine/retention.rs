use crate::*;

const RETENTION: Duration = Duration::from_hours(72);
const MIB: u64 = 1 << 20;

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

    fn age(&mut self, by: Duration) {
        self.wait(by);
        self.sweep();
    }

    fn segments(&self) -> Vec<String> {
        self.disk.list().unwrap().into_iter().filter(|name| name.starts_with('0')).collect()
    }
}

fn capped(max_bytes: u64) -> Broker {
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
    assert!(broker.engine.traffic().carried < 16 && broker.segments().len() <= 5);

    // Though segments are missing before and after it, its own loss is noticed.
    broker.restart();
    broker.disk.remove("0000000002.log").unwrap();
    let error = Engine::open(Arc::new(broker.disk.clone()), config(), broker.now).err().unwrap();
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
    assert!(broker.disk.taken() <= 16 * MIB && broker.messages_in("churn") > 100);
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
    assert!(broker.engine.traffic().carried >= 20 && broker.dead_letters("g").len() == 20);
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
