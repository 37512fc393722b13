use crate::*;

#[test]
fn one_consumer_gets_a_topic_in_the_order_that_it_was_sent() {
    let mut broker = Broker::new();
    let sent: Vec<String> = (0..30).map(|n| n.to_string()).collect();
    sent.iter().for_each(|body| _ = broker.send("t", text(body)));
    let first = broker.consumer("g", "t").at_most(20);
    assert_eq!(bodies(&broker.receive(first)), sent[..20]);
    broker.leave(first, Departure::Clean);
    let second = broker.consumer("g", "t");
    let again = broker.receive(second);
    assert_eq!(bodies(&again), sent);
    assert!(again.iter().all(|delivery| delivery.reconsume_times == 0));
}

#[test]
fn consumers_see_only_what_is_committed() {
    let mut broker = Broker::new();
    let consumer = broker.consumer("g", "t");
    let route = broker.engine.route("t", None, broker.now).unwrap();
    broker.engine.send(route, Outgoing::new(text("m")), broker.now).unwrap();
    broker.writer.write(broker.engine.take_batch()).unwrap();
    broker.engine.advance(broker.writer.progress());
    assert!(broker.engine.committed() < broker.engine.last_entry());
    assert!(
        broker.receive(consumer).is_empty()
            && !broker.engine.take_woken().contains(&Interest::Topic(route.topic))
    );
    broker.flush();
    assert!(broker.engine.take_woken().contains(&Interest::Topic(route.topic)));
    broker.receive_one(consumer);
}

#[test]
fn a_lease_that_runs_out_counts_one_and_returns_at_once() {
    let mut broker = Broker::with(Config { max_reconsume_times: 1, ..config() });
    let consumer = broker.consumer("g", "t").leasing(10 * SECOND);
    broker.send("t", text("m"));
    let first = broker.receive_one(consumer);
    broker.wait(9 * SECOND);
    broker.engine.extend("g", first.handle, 20 * SECOND, broker.now).unwrap();
    broker.wait(20 * SECOND - INSTANT);
    assert!(broker.receive(consumer).is_empty());
    broker.wait(INSTANT);
    assert_eq!(refusal(broker.ack(consumer, &first)), Refusal::InvalidHandle);
    let second = broker.receive_one(consumer);
    assert_eq!(second.reconsume_times, 1);
    assert_eq!(refusal(broker.ack(consumer, &first)), Refusal::InvalidHandle);
    broker.wait(10 * SECOND);
    assert_eq!(broker.dead_letters("g").len(), 1);
}

#[test]
fn an_ack_is_final_and_may_be_repeated() {
    let mut broker = Broker::new();
    let consumer = broker.consumer("g", "t").leasing(10 * SECOND);
    broker.send_all("t", &["a", "b", "c"]);
    let held = broker.receive(consumer);
    broker.ack(consumer, &held[1]).unwrap();
    broker.ack(consumer, &held[1]).unwrap();
    assert_eq!(
        refusal(broker.engine.fail("g", held[1].handle, &Failure::default(), broker.now)),
        Refusal::InvalidHandle
    );
    broker.wait(10 * SECOND);
    assert_eq!(bodies(&broker.receive(consumer)), ["a", "c"]);
}

#[test]
fn a_forged_or_foreign_handle_settles_nothing() {
    let mut broker = Broker::new();
    let (consumer, _other) = (broker.consumer("g", "t"), broker.consumer("other", "t"));
    broker.send_all("t", &["m"; 16]);
    let handle = broker.receive(consumer)[0].handle;
    assert_eq!(handle.to_string().parse::<Handle>().unwrap(), handle);
    for bit in 0..32 * 8 {
        let mut bytes = handle.to_bytes();
        bytes[bit / 8] ^= 1 << (bit % 8);
        let answer =
            broker.engine.ack("g", &[Handle::from_bytes(&bytes).unwrap()], broker.now).unwrap().remove(0);
        assert_eq!(refusal(answer), Refusal::InvalidHandle);
    }
    assert_eq!(
        refusal(broker.engine.ack("other", &[handle], broker.now).unwrap().remove(0)),
        Refusal::InvalidHandle
    );
    for nonsense in ["", "zz", "00", "é"] {
        assert_eq!(refusal(nonsense.parse::<Handle>()), Refusal::InvalidHandle);
    }
    assert_eq!(broker.counts("g"), [0, 16, 0]);
}

#[test]
fn a_handle_whose_lease_was_lost_in_a_crash_cannot_settle_the_next() {
    let mut broker = Broker::new();
    let consumer = broker.consumer("g", "t").leasing(60 * SECOND);
    broker.send("t", text("m"));
    let lost = broker.receive_one(consumer);
    broker.crash(0);
    let consumer = broker.consumer("g", "t").leasing(60 * SECOND);
    let next = broker.receive_one(consumer);
    assert_eq!(refusal(broker.ack(consumer, &lost)), Refusal::InvalidHandle);
    broker.ack(consumer, &next).unwrap();
}

#[test]
fn a_restart_counts_nothing_and_keeps_the_leases_that_can_still_be_settled() {
    let mut broker = Broker::new();
    broker.send_all("t", &["connected", "renewed", "timed", "acked"]);
    let plain = broker.consumer("g", "t").at_most(1);
    broker.receive_one(plain);
    broker.receive_one(Consumer { want: Want { hold: Hold::Renewed, ..plain.want }, ..plain });
    broker.receive_one(plain.leasing(60 * SECOND));
    let acked = broker.receive_one(plain.leasing(60 * SECOND));
    broker.restart();

    let consumer = broker.consumer("g", "t");
    broker.ack(consumer, &acked).unwrap();
    for (wait, expected) in [(0, "connected"), (5, "renewed"), (55, "timed")] {
        broker.wait(wait * SECOND);
        let delivery = broker.receive_one(consumer);
        assert_eq!((body(&delivery.found), delivery.reconsume_times), (expected, 0));
    }
}

#[test]
fn a_poison_message_dies_and_its_prefetched_neighbours_do_not() {
    let mut broker = Broker::with(Config { max_reconsume_times: 2, ..config() });
    broker.send_all("t", &["a", "poison", "b"]);
    let (mut consumed, mut crashes) = (Vec::new(), 0);
    let mut consumer = broker.consumer("g", "t");
    loop {
        let held = broker.receive(consumer);
        if bodies(&held).contains(&"poison") {
            assert_eq!(held.len(), if crashes < 2 { 3 } else { 1 });
            assert!(broker.receive(consumer).is_empty());
            crashes += 1;
            broker.leave(consumer, Departure::Vanished);
            consumer = broker.consumer("g", "t");
        } else if let [innocent] = &held[..] {
            consumed.push((body(&innocent.found).to_owned(), innocent.reconsume_times));
            broker.was_woken(consumer);
            broker.ack(consumer, innocent).unwrap();
            assert!(broker.was_woken(consumer));
        } else {
            break;
        }
    }
    assert_eq!((consumed, crashes), (vec![("a".into(), 0), ("b".into(), 0)], 5));
    assert_eq!(broker.dead_letters("g").iter().map(body).collect::<Vec<_>>(), ["poison"]);
}

#[test]
fn a_member_lives_by_its_heartbeats() {
    let mut broker = Broker::new();
    let beat = |broker: &mut Broker| {
        broker.engine.join("g", "stock", Mode::Lease, Some(30 * SECOND), broker.now).unwrap()
    };
    let member = beat(&mut broker);
    let other = broker.consumer("g", "t");
    let topic = broker.engine.find_topic("t").unwrap();
    broker.engine.subscribe(member, topic, Filter::all(), Start::Oldest, broker.now).unwrap();
    broker.send("t", text("m"));
    broker.receive_one(Consumer { member, want: Want { hold: Hold::Renewed, ..other.want }, ..other });
    for _ in 0..10 {
        broker.wait(29 * SECOND);
        assert_eq!(beat(&mut broker), member);
        assert!(broker.receive(other).is_empty());
    }
    broker.wait(30 * SECOND);
    assert_eq!(broker.receive_one(other).reconsume_times, 1);
    assert_eq!(broker.engine.members_named("stock"), []);
}

#[test]
fn a_batch_keeps_to_its_bytes_but_is_never_empty() {
    let mut broker = Broker::new();
    for size in [600_000, 600_000, 3_000_000, 10] {
        broker.send("t", Message { body: vec![0; size].into(), ..text("") });
    }
    let consumer = broker.consumer("g", "t");
    assert_eq!([(); 5].map(|()| broker.receive(consumer).len()), [1, 1, 1, 1, 0]);
}

#[test]
fn a_new_group_starts_where_the_rules_say() {
    let mut broker = Broker::new();
    broker.send("t", text("old"));
    broker.wait(3599 * SECOND);
    let between = broker.now;
    broker.send("t", text("new"));
    let seen = |broker: &mut Broker, group, start| {
        let consumer = broker.consumer_with(group, "t", Mode::Lease, Filter::all(), start);
        bodies(&broker.receive(consumer)).join(" ")
    };
    assert_eq!(seen(&mut broker, "a", Start::Time(between)), "new");
    assert_eq!(seen(&mut broker, "b", Start::Newest), "");
    assert_eq!(seen(&mut broker, "young", Start::Stock), "old new");
    broker.wait(SECOND);
    assert_eq!(seen(&mut broker, "late", Start::Stock), "");
    assert_eq!(seen(&mut broker, "ours", Start::Oldest), "old new");

    broker.send("unread", text("old"));
    broker.wait(7200 * SECOND);
    let first = broker.consumer_with("first", "unread", Mode::Lease, Filter::all(), Start::Stock);
    broker.receive_one(first);
}

#[test]
fn a_repeated_attempt_id_gets_the_same_batch_and_counts_nothing() {
    let mut broker = Broker::new();
    broker.send_all("t", &["a", "b", "c"]);
    let consumer = broker.consumer("g", "t").at_most(2);
    let attempt = |id| Consumer { want: Want { attempt_id: Some(id), ..consumer.want }, ..consumer };
    let (lost, repeated) = (broker.receive(attempt("one")), broker.receive(attempt("one")));
    assert_eq!((bodies(&repeated), repeated[1].reconsume_times), (vec!["a", "b"], 0));
    assert_eq!(lost[0].handle, repeated[0].handle);
    assert_eq!(bodies(&broker.receive(attempt("two"))), ["c"]);
}

#[test]
fn a_batch_that_a_lost_connection_may_have_swallowed_returns_with_or_without_an_attempt_id() {
    let mut broker = Broker::new();
    broker.send_all("t", &["without an attempt id", "with one"]);
    let consumer = broker.consumer("g", "t").at_most(1);
    let renewed =
        |attempt_id| Consumer { want: Want { hold: Hold::Renewed, attempt_id, ..consumer.want }, ..consumer };
    for attempt_id in [None, Some("one")] {
        broker.receive_one(renewed(attempt_id));
    }
    broker.engine.disconnected(consumer.member, broker.now).unwrap();
    broker.engine.expect_by(consumer.member, broker.now + 3600 * SECOND);
    broker.wait(59 * SECOND);
    assert!(broker.receive(consumer).is_empty());
    broker.wait(SECOND);
    let returned = broker.receive(consumer.at_most(2));
    assert_eq!(Vec::from_iter(returned.iter().map(|delivery| delivery.reconsume_times)), [0, 0]);
}

#[test]
fn a_busy_member_is_held_up_by_a_suspect_only_until_another_takes_it() {
    let mut broker = Broker::new();
    broker.send("t", text("slow"));
    let busy = broker.consumer("g", "t");
    broker.receive_one(busy);
    broker.send("t", text("suspect"));
    for _ in 0..2 {
        let victim = broker.consumer("g", "t");
        broker.receive_one(victim);
        broker.leave(victim, Departure::Vanished);
    }
    broker.send("t", text("new"));
    let other = broker.consumer("g", "t");
    assert!(broker.receive(busy).is_empty());
    broker.was_woken(busy);
    assert_eq!(bodies(&broker.receive(other)), ["suspect"]);
    assert!(broker.was_woken(busy));
    assert_eq!(bodies(&broker.receive(busy)), ["new"]);
}

#[test]
fn compressed_messages_come_in_small_batches_however_small_they_look() {
    let mut broker = Broker::new();
    for _ in 0..40 {
        broker.send("t", Message { codec: Codec::Zlib, ..text("m") });
    }
    let consumer = broker.consumer("g", "t").at_most(1024);
    assert_eq!([(); 2].map(|()| broker.receive(consumer).len()), [32, 8]);
}
