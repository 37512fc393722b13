//! Who gets the last of the space, and what goes to make room.

use amq_protocol::types::FieldTable;
use reentry_engine::amqp::{Answer, BindTo, Host, Intake, Properties, Publication};
use reentry_store::disk::Allocating;

use crate::amqp::name;
use crate::retention::{MIB, capped};
use crate::*;

impl Broker {
    /// Sends until that is refused though retention has done all that it can, and gives the refusal.
    fn fill_with(&mut self, topic: &str, timing: Timing, size: usize) -> String {
        let mut has_swept = false;
        loop {
            match self.try_send(topic, Outgoing { timing, ..Outgoing::new(sized("m", size)) }) {
                Ok(_) => has_swept = false,
                Err(error) if has_swept => return error.to_string(),
                Err(_) => {
                    self.age(SECOND);
                    has_swept = true;
                }
            }
        }
    }

    fn fill(&mut self, topic: &str) -> String {
        self.fill_with(topic, Timing::Now, 32 << 10)
    }

    fn takes(&mut self, topic: &str) -> bool {
        self.try_send(topic, Outgoing::new(sized("m", 32 << 10))).is_ok()
    }

    fn host(&mut self) -> Host {
        self.engine.open_host("/", self.now).unwrap()
    }
}

fn publication(queue: &str, size: usize) -> Publication {
    Publication::new(String::new(), queue.into(), Properties::default(), vec![1; size].into()).unwrap()
}

#[test]
fn the_last_eighth_is_kept_for_topics_that_hold_little() {
    for timing in [Timing::Now, Timing::After(HOUR)] {
        let mut broker = capped(16 * MIB);
        broker.fill_with("large", timing, 32 << 10);
        let room = broker.engine.store().room();
        assert!(room.left.abs_diff((room.used + room.left) / 8) < 64 << 10, "{room:?}");

        // A topic that is consumed can pass much more than the eighth through it.
        let consumer = broker.consumer("g", "small");
        for _ in 0..200 {
            broker.send("small", sized("m", 32 << 10));
            broker.drain(consumer);
            broker.age(SECOND);
        }
        assert!(broker.disk.most_taken() <= 16 * MIB);
    }
}

#[test]
fn the_refusal_names_the_command_that_frees_the_space() {
    let mut unread = capped(16 * MIB);
    assert!(unread.fill("logs").contains("`reentry topic create logs --max-size "));
    // A topic that holds little is told of the one that holds most.
    assert!(unread.fill("other").contains("`reentry topic create logs --max-size "));

    let mut dropped = capped(16 * MIB);
    dropped.consumer("old", "t");
    assert!(dropped.fill("t").contains("`reentry group unsubscribe old t`"));
    dropped.engine.keep_names_private();
    assert!(!dropped.fill("t").contains("unsubscribe old"));

    let mut dead = capped(16 * MIB);
    dead.kill("g", "t", (0..100).map(|number| (sized(number, 64 << 10), "")));
    assert!(dead.fill("other").contains("`reentry dlq purge g --all`"));
}

#[test]
fn a_refusal_costs_the_same_however_many_topics_there_are() {
    let mut broker = capped(16 * MIB);
    for number in 0..5000 {
        broker.engine.use_topic(&format!("idle-{number}"), broker.now).unwrap();
    }
    broker.fill("large");
    broker.now = broker.now + SECOND;
    let (refused, work) = work::measure(|| broker.engine.check_room("large", 32 << 10));
    assert!(refused.unwrap_err().to_string().contains("topic large") && work < 100, "{work}");
}

#[test]
fn acks_that_come_while_the_sweep_is_looking_still_free_their_space() {
    let store = reentry_store::Options { max_bytes: Some(16 * MIB), ..config().store };
    let mut broker = Broker::with(Config { work_per_call: 100, store, ..config() });
    let (consumer, _) = (broker.consumer("g", "t").at_most(100), broker.consumer("stopped", "backlog"));
    let mut handles = Vec::new();
    for _ in 0..100 {
        broker.send("t", sized("m", 32 << 10));
        handles.push(broker.receive_one(consumer).handle);
    }
    broker.fill("backlog");
    broker.engine.ack("g", &handles[..1], broker.now).unwrap();
    broker.wait(SECOND / 10);
    // The round passes the leased messages, and is still in the backlog when the last record comes.
    (0..15).for_each(|_| assert!(broker.engine.sweep(broker.now).unwrap()));
    broker.engine.ack("g", &handles[1..], broker.now).unwrap();
    broker.sweep();
    broker.age(SECOND / 10);
    assert_eq!(broker.messages_in("t"), 0);
    assert!(broker.takes("backlog"));
}

#[test]
fn rejected_messages_go_before_a_send_is_refused() {
    let mut broker = capped(16 * MIB);
    let host = broker.host();
    broker.declare(&host, "q", &[], false);
    for _ in 0..400 {
        broker.engine.check_room_to_publish(&host, &publication("q", 64 << 10)).unwrap();
        broker.publish(&host, "", "q", 64 << 10);
        let delivery = broker.get(&host, "q");
        broker.answer(delivery, Answer::Reject { requeue: false });
        broker.sweep();
    }
    assert!((10..200).contains(&broker.messages_in("%DLQ%q")));
}

#[test]
fn the_outcomes_of_timers_go_before_a_send_is_refused() {
    let mut broker = capped(4 * MIB);
    let consumer = broker.consumer("g", "t");
    let route = broker.engine.route("t", None, broker.now).unwrap();
    for _ in 0..60 {
        for _ in 0..500 {
            let timer = Outgoing { timing: Timing::After(INSTANT), ..Outgoing::new(text("m")) };
            broker.engine.send(route, timer, broker.now).unwrap();
        }
        broker.wait(SECOND / 10);
        assert_eq!(broker.drain(consumer).len(), 500);
        broker.sweep();
    }
}

#[test]
fn an_expired_message_waits_for_room_and_is_not_delivered() {
    let mut broker = capped(8 * MIB);
    let host = broker.host();
    let arguments = [
        ("x-dead-letter-exchange", name("")),
        ("x-dead-letter-routing-key", name("late")),
        ("x-message-ttl", 60_000.into()),
    ];
    broker.declare(&host, "q", &arguments, false);
    broker.declare(&host, "late", &[], false);
    while broker.engine.check_room_to_publish(&host, &publication("q", 20)).is_ok() {
        broker.publish(&host, "", "q", 20);
    }
    let sent = broker.messages_in("q");
    broker.age(HOUR);
    assert!((1..sent).contains(&broker.messages_in("late")) && broker.get(&host, "q").is_none());
    assert!(broker.takes("small"));

    let (consumer, mut arrived) = (broker.consumer("late", "late"), 0);
    for _ in 0..100 {
        arrived += broker.drain(consumer).len() as u64;
        broker.age(SECOND);
    }
    assert!(arrived == sent && broker.disk.most_taken() <= 8 * MIB, "{arrived} of {sent}");
}

#[test]
fn the_room_of_an_admitted_transaction_is_kept_for_it() {
    let mut broker = capped(16 * MIB);
    let host = broker.host();
    broker.declare(&host, "q", &[], false);
    let (message, mut intake) = (publication("q", 32 << 10), Intake::default());
    (0..100).for_each(|_| broker.engine.add_to_intake(&mut intake, &host, &message).unwrap());
    broker.engine.check_room_for_intake(&intake).unwrap();
    broker.engine.admit(&intake, broker.now).unwrap();
    for topic in 0..30 {
        while broker.takes(&format!("other-{topic}")) {}
    }
    for _ in 0..100 {
        broker.engine.check_room_for_admitted(&message).unwrap();
        broker.engine.publish_admitted(&host, message.clone(), broker.now).unwrap();
    }
    let room = broker.engine.store().room();
    assert!(room.overdrawn < 64 << 10, "{room:?}");
}

#[test]
fn new_names_wait_for_room_but_a_new_group_can_drain_the_disk() {
    let mut broker = capped(4 * MIB);
    let host = broker.host();
    broker.declare(&host, "q", &[], false);
    broker.fill("t");
    let refused =
        (0..100_000).find_map(|number| broker.engine.use_topic(&format!("t{number}"), broker.now).err());
    assert_eq!(refused.unwrap().refusal(), Some(Refusal::DiskFull));
    let bound =
        broker.engine.bind(&host, "amq.direct", "k", BindTo::Queue("q"), &FieldTable::default(), broker.now);
    assert_eq!(refusal(bound), Refusal::DiskFull);

    broker.sweep();
    let consumer = broker.consumer("new", "t");
    assert_eq!(broker.drain(consumer).len() as u64, broker.messages_in("t"));
}

#[test]
fn the_reserve_holds_its_space_where_allocating_does_not() {
    for allocating in [Allocating::Pretends, Allocating::Unsupported] {
        let mut broker = Broker::new();
        broker.disk.set_allocating(allocating);
        broker.disk.set_total(16 * MIB);
        broker.age(SECOND);
        let consumer = broker.consumer("g", "t");
        broker.fill("t");
        broker.age(SECOND);
        let reserved = broker.disk.open("reserve").unwrap().taken().unwrap();
        assert!(reserved + (8 << 10) > broker.engine.store().room().reserve, "{reserved}");

        broker.disk.set_total(broker.disk.taken());
        assert_eq!(broker.drain(consumer).len() as u64, broker.messages_in("t"));
        broker.age(SECOND);
        assert!(broker.takes("t"));
    }
}

#[test]
fn a_job_with_a_long_selection_needs_room_and_one_with_a_short_one_does_not() {
    let mut broker = capped(16 * MIB);
    broker.kill("g", "t", (0..3).map(|number| (sized(number, 10), "")));
    broker.fill("other");
    let mut start = |ids: Vec<String>| {
        let selection = Selection { ids, ..Selection::default() };
        broker.engine.start_job("g", NewJob::new(Action::Purge, selection, 1), broker.now)
    };
    let many_ids = Vec::from_iter((0..10_000).map(|number| format!("{number:032}")));
    let refused = (0..20).find_map(|_| start(many_ids.clone()).err());
    assert_eq!(refused.unwrap().refusal(), Some(Refusal::DiskFull));
    start(vec!["0".into()]).unwrap();
    broker.restart();
    assert!(broker.disk.most_taken() <= 16 * MIB);
}

#[test]
fn more_queues_need_room_for_every_group() {
    let mut broker = capped(16 * MIB);
    let topic = broker.engine.use_topic("t", broker.now).unwrap();
    for group in 0..3000 {
        broker.set_group(&format!("g{group}"), GroupChange::default());
        broker.engine.subscription(&format!("g{group}"), topic, Start::Oldest, broker.now).unwrap();
    }
    assert_eq!(refusal(broker.engine.set_topic("t", Some(1024), None, broker.now)), Refusal::DiskFull);
    broker.engine.set_topic("t", Some(16), None, broker.now).unwrap();
}

#[test]
fn lite_topics_count_towards_their_parent() {
    let mut broker = capped(16 * MIB);
    broker.engine.set_topic("parent", None, Some(MessageType::Lite), broker.now).unwrap();
    let refused = (0..1000).find_map(|number| {
        broker.age(SECOND);
        let message = Message { lite_topic: format!("room-{number}"), ..sized(number, 64 << 10) };
        broker.try_send("parent", Outgoing::new(message)).err()
    });
    assert!(refused.unwrap().to_string().contains("`reentry topic delete parent`"));
    assert!(broker.takes("other"));
}

#[test]
fn dead_letters_that_fan_out_leave_the_last_eighth() {
    let mut broker = capped(16 * MIB);
    let host = broker.host();
    broker.declare(&host, "q", &[("x-dead-letter-exchange", name("amq.fanout"))], false);
    for number in 0..300 {
        let queue = broker.declare(&host, &format!("copy-{number}"), &[], false);
        let to = BindTo::Queue(&queue);
        broker.engine.bind(&host, "amq.fanout", "", to, &FieldTable::default(), broker.now).unwrap();
    }
    (0..400).for_each(|_| broker.publish(&host, "", "q", 1));
    let held = Vec::from_iter((0..400).map(|_| broker.get(&host, "q").unwrap().handle));
    broker.engine.answer(held, Answer::Reject { requeue: false }, broker.now).unwrap();
    broker.age(SECOND);
    let forwarded = broker.messages_in("copy-0");
    assert!(forwarded < 400 && broker.takes("other"), "{forwarded}");
    assert_eq!(broker.counts("q").iter().sum::<u64>(), 400 - forwarded);
}

#[test]
fn the_refusal_knows_of_retries_and_unacked_messages() {
    for (answer, command) in
        [(Some(Answer::Nack { requeue: true }), "retry cancel q"), (None, "group reset q")]
    {
        let mut broker = capped(16 * MIB);
        let host = broker.host();
        broker.declare(&host, "q", &[("x-reentry-retry", true.into())], false);
        while broker.engine.check_room_to_publish(&host, &publication("q", 200_000)).is_ok() {
            broker.publish(&host, "", "q", 200_000);
            let delivery = broker.get(&host, "q");
            if let Some(answer) = answer {
                broker.answer(delivery, answer);
            }
        }
        let refused = broker.engine.check_room("q", 200_000).unwrap_err().to_string();
        assert!(refused.contains(command), "{refused}");
    }
}

fn long_filter(number: usize) -> Filter {
    let mut random = fastrand::Rng::with_seed(number as u64);
    tags(&String::from_iter(std::iter::repeat_with(|| random.alphanumeric()).take(14_000)))
}

#[test]
fn members_that_keep_changing_long_filters_cannot_overrun_the_disk() {
    for distinct in [2, 2000] {
        let mut broker = capped(16 * MIB);
        broker.send("t", text("m"));
        let Consumer { member, subscription, want, .. } = broker.consumer("g", "t");
        let topic = broker.engine.find_topic("t").unwrap();
        let mut refusals = 0;
        // No sweep comes in between.
        for number in 0..2000 {
            let filter = long_filter(number % distinct);
            let subscribed = broker.engine.subscribe(member, topic, filter, Start::Oldest, broker.now);
            let received =
                subscribed.and_then(|_| broker.engine.receive(member, subscription, &want, broker.now));
            refusals += usize::from(received.is_err_and(|error| error.refusal() == Some(Refusal::DiskFull)));
        }
        assert!(refusals > 0);
        (0..3).for_each(|_| broker.age(SECOND));
        assert!(broker.disk.most_taken() <= 16 * MIB);
        assert!(broker.takes("other"));
        broker.restart();
        assert!(broker.takes("other"));
    }
}

#[test]
fn the_filters_of_a_groups_members_have_a_limit_together() {
    let mut broker = Broker::new();
    let join_with = |broker: &mut Broker, number| {
        let member = broker.engine.join("g", "worker", Mode::Lease, None, broker.now).unwrap();
        let topic = broker.engine.use_topic("t", broker.now).unwrap();
        broker.engine.subscribe(member, topic, long_filter(number), Start::Oldest, broker.now).map(|_| member)
    };
    let members = Vec::from_iter((0..18).map(|number| join_with(&mut broker, number).unwrap()));
    assert!(join_with(&mut broker, 18).unwrap_err().to_string().contains("256 KiB together"));
    join_with(&mut broker, 17).unwrap();
    broker.engine.leave(members[0], Departure::Clean, broker.now).unwrap();
    join_with(&mut broker, 18).unwrap();
}
