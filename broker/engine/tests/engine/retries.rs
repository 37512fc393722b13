use crate::*;

const GAPS: [u64; 16] = [10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1200, 1800, 3600, 7200];

fn waiting_per_level(broker: &Broker) -> Vec<u64> {
    broker.engine.topic_report(SCHEDULE_TOPIC).unwrap().queues.iter().map(|queue| queue.messages).collect()
}

#[test]
fn a_failing_message_walks_all_sixteen_retries_and_dies_once() {
    let mut broker = Broker::new();
    let (billing, audit) = (broker.consumer("billing", "orders"), broker.consumer("audit", "orders"));
    let properties = [("region".into(), "eu".into())].into();
    let sent = Message { tag: "paid".into(), keys: vec!["order-7".into()], properties, ..text("order") };
    broker.send("orders", sent.clone());
    let seen = broker.receive_one(audit);
    broker.ack(audit, &seen).unwrap();

    let mut failed_at = Vec::new();
    for attempt in 0..17 {
        let delivery = broker.receive_one(billing);
        assert_eq!((delivery.reconsume_times, &*delivery.found.topic), (attempt as u32, "orders"));
        assert_eq!(delivery.found.message, sent);
        failed_at.push(broker.now);
        let fate = broker.fail(billing, &delivery);
        let Some(gap) = GAPS.get(attempt).copied().map(Duration::from_secs) else {
            assert_eq!(fate, Fate::Dead);
            break;
        };
        assert_eq!(fate, Fate::Retry(broker.now + gap));
        let on_its_level: Vec<u64> = (0..18).map(|queue| u64::from(queue == attempt + 2)).collect();
        assert_eq!(waiting_per_level(&broker), on_its_level);

        broker.wait(gap - INSTANT);
        assert!(broker.receive(billing).is_empty(), "retry {attempt} came early");
        broker.was_woken(billing);
        broker.wait(INSTANT);
        assert!(broker.was_woken(billing), "retry {attempt} woke no poll");
        assert!(broker.receive(audit).is_empty());
    }
    assert_eq!(failed_at[16].since(failed_at[0]), (4 * 3600 + 45 * 60 + 40) * SECOND);

    broker.wait(24 * 3600 * SECOND);
    assert!(broker.receive(billing).is_empty() && broker.receive(audit).is_empty());
    assert_eq!((broker.counts("billing"), waiting_per_level(&broker)), ([0; 3], vec![0; 18]));
    assert!(broker.dead_letters("audit").is_empty());
    let [dead] = &broker.dead_letters("billing")[..] else { panic!("one dead letter") };
    let origin = dead.origin.as_ref().unwrap();
    assert_eq!((&dead.message, &*origin.topic, origin.failures), (&sent, "orders", 17));
    let attempt = |(nth, &time)| Attempt {
        time,
        consumer: "worker".into(),
        reason: format!("attempt {nth}"),
        is_forgiven: false,
    };
    assert_eq!(origin.attempts, (1..).zip(&failed_at).map(attempt).collect::<Vec<_>>());
}

#[test]
fn a_retry_does_not_write_the_body_again() {
    let mut broker = Broker::new();
    let consumer = broker.consumer("g", "t");
    broker.send("t", Message { body: vec![1; 600_000].into(), ..text("") });
    for retry in [Retry::Level(1), Retry::DeadLetter] {
        let delivery = broker.receive_one(consumer);
        broker.fail_with(consumer, &delivery, retry);
        broker.wait(SECOND);
    }
    assert_eq!(broker.dead_letters("g")[0].message.body.len(), 600_000);
    assert_eq!(broker.disk.list().unwrap(), ["0000000001.log", "index", "reserve"]);
}

#[test]
fn a_group_has_its_own_backoff_and_limit_and_a_change_moves_nothing_that_waits() {
    let mut broker = Broker::new();
    let backoff = Some(vec![2 * SECOND, 7 * SECOND]);
    broker.set_group("g", GroupChange { backoff, max_reconsume_times: Some(4), ..Default::default() });
    let consumer = broker.consumer("g", "t");
    broker.send("t", text("m"));
    for gap in [2, 7, 7] {
        let delivery = broker.receive_one(consumer);
        assert_eq!(broker.fail(consumer, &delivery), Fate::Retry(broker.now + gap * SECOND));
        broker.wait(gap * SECOND);
    }
    let delivery = broker.receive_one(consumer);
    broker.fail(consumer, &delivery);
    broker.set_group("g", GroupChange { backoff: Some(vec![SECOND]), ..Default::default() });
    broker.wait(7 * SECOND - INSTANT);
    assert!(broker.receive(consumer).is_empty());
    broker.wait(INSTANT);
    let delivery = broker.receive_one(consumer);
    assert_eq!(broker.fail(consumer, &delivery), Fate::Dead);
}

#[test]
fn jitter_only_adds_and_differs_between_messages() {
    let mut broker = Broker::new();
    broker.set_group("g", GroupChange { jitter_percent: Some(20), ..Default::default() });
    let consumer = broker.consumer("g", "t");
    broker.send_all("t", &["m"; 20]);
    let mut delays = std::collections::BTreeSet::new();
    for delivery in broker.receive(consumer) {
        let Fate::Retry(due) = broker.fail(consumer, &delivery) else { panic!("a retry") };
        delays.insert(due.since(broker.now));
    }
    assert!(
        delays.len() > 15 && delays.iter().all(|delay| (10 * SECOND..=12 * SECOND).contains(delay)),
        "{delays:?}"
    );
}

#[test]
fn a_consumer_may_name_a_level_or_a_delay_or_ask_for_the_dlq() {
    let mut broker = Broker::new();
    let consumer = broker.consumer("g", "t");
    broker.send_all("t", &["a", "b", "c", "d"]);
    let held = broker.receive(consumer);
    let too_long = Failure { retry: Retry::After(367 * 86_400 * SECOND), ..Default::default() };
    assert_eq!(
        refusal(broker.engine.fail("g", held[0].handle, &too_long, broker.now)),
        Refusal::IllegalDeliveryTime
    );
    let asked = [Retry::Level(5), Retry::Level(99), Retry::After(33 * SECOND), Retry::DeadLetter];
    let fates: Vec<_> =
        held.iter().zip(asked).map(|(held, retry)| broker.fail_with(consumer, held, retry)).collect();
    let after = |seconds| Fate::Retry(broker.now + seconds * SECOND);
    assert_eq!(fates, [after(60), after(7200), after(33), Fate::Dead]);
    let waiting: Vec<_> = broker.read(SCHEDULE_TOPIC).iter().map(|found| found.address.queue).collect();
    assert_eq!(waiting, [4, 17, 3]);
}

#[test]
fn waiting_retries_keep_their_due_time_and_count_under_new_levels() {
    let mut broker = Broker::new();
    let consumer = broker.consumer("g", "t");
    broker.send("t", text("m"));
    let delivery = broker.receive_one(consumer);
    let Fate::Retry(due) = broker.fail(consumer, &delivery) else { panic!("a retry") };
    broker.restart();
    let mut broker = Broker::open(broker.disk, Config { delay_levels: vec![SECOND], ..config() }, broker.now);

    let listed = broker.page("g", MessageList::Waiting, [0; 2], Budget::default()).messages;
    let origin = listed[0].origin.as_ref().unwrap();
    assert_eq!((listed.len(), origin.due, origin.failures), (1, Some(due), 1));
    let consumer = broker.consumer("g", "t");
    broker.wait(10 * SECOND - INSTANT);
    assert!(broker.receive(consumer).is_empty());
    broker.wait(INSTANT);
    let delivery = broker.receive_one(consumer);
    assert_eq!(delivery.reconsume_times, 1);
    assert_eq!(broker.fail(consumer, &delivery), Fate::Retry(broker.now + SECOND));
}

#[test]
fn dead_letters_are_a_topic_whose_readers_start_afresh_and_move_alone() {
    let mut broker = Broker::with(Config { max_reconsume_times: 0, ..config() });
    let consumer = broker.consumer("g", "t");
    broker.send("t", text("m"));
    let delivery = broker.receive_one(consumer);
    assert_eq!(broker.fail(consumer, &delivery), Fate::Dead);
    assert_eq!(refusal(broker.ack(consumer, &delivery)), Refusal::InvalidHandle);

    for group in ["first", "second"] {
        let reader = broker.consumer(group, "%DLQ%g");
        let letter = broker.receive_one(reader);
        assert_eq!(
            (letter.reconsume_times, &*letter.found.topic, &*letter.found.message.id),
            (0, "%DLQ%g", "id-m")
        );
        broker.ack(reader, &letter).unwrap();
    }
    let itself = broker.consumer("g", "%DLQ%g");
    let letter = broker.receive_one(itself);
    broker.fail(itself, &letter);
    assert!(broker.receive(itself).is_empty());
    assert_eq!(broker.dead_letters("g").len(), 1);
}

#[test]
fn long_lists_come_in_pages() {
    let mut broker = Broker::new();
    for topic in ["t", "u"] {
        let consumer = broker.consumer("g", topic);
        broker.send_all(topic, &["m"; 10]);
        for (nth, delivery) in broker.receive(consumer).iter().enumerate() {
            broker.fail_with(consumer, delivery, if nth < 6 { Retry::Backoff } else { Retry::DeadLetter });
        }
    }
    for (list, expected) in [(MessageList::Waiting, 12), (MessageList::Dead, 8)] {
        let (mut from, mut seen) = (Some([0; 2]), Vec::new());
        while let Some(cursor) = from {
            let page = broker.page("g", list, cursor, Budget { messages: 5, ..Budget::default() });
            seen.extend(page.messages.iter().map(|found| found.address));
            from = page.next;
        }
        assert!(seen.len() == expected && seen.is_sorted_by(|a, b| a < b), "{seen:?}");
    }
}

#[test]
fn a_damaged_message_is_never_delivered_and_shows_among_the_dead_letters() {
    let mut broker = Broker::new();
    broker.send_all("t", &["before", "spoilt", "after"]);
    let file = broker.disk.open("0000000001.log").unwrap();
    let mut log = vec![0; 8192];
    file.read_at(&mut log, 0).unwrap();
    file.write_at(b"?", log.windows(6).position(|bytes| bytes == b"spoilt").unwrap() as u64).unwrap();

    let consumer = broker.consumer("g", "t");
    assert_eq!(bodies(&broker.receive(consumer)), ["before", "after"]);
    let dead = broker.dead_letters("g");
    assert!(dead[0].origin.as_ref().unwrap().attempts[0].reason.contains("0000000001.log at byte"));
    assert_eq!(broker.read("t").len(), 2);
}

#[test]
fn a_long_history_counts_against_a_page_and_shows_its_end() {
    let mut broker = Broker::with(Config { max_reconsume_times: 299, ..config() });
    let consumer = broker.consumer("g", "t");
    broker.send_all("t", &["m"; 2]);
    for _ in 0..300 {
        broker
            .receive(consumer)
            .iter()
            .for_each(|held| _ = broker.fail_with(consumer, held, Retry::After(Duration::ZERO)));
    }
    let page = broker.page("g", MessageList::Dead, [0; 2], Budget { messages: 2, bytes: 1000 });
    let attempts = &page.messages[0].origin.as_ref().unwrap().attempts;
    assert_eq!((page.messages.len(), attempts.len(), &*attempts[255].reason), (1, 256, "attempt 300"));
}

#[test]
fn waiting_retries_and_timers_share_a_queue_of_the_schedule_topic_in_order() {
    let mut broker = Broker::new();
    let consumers = ["g", "h"].map(|group| broker.consumer(group, "t"));
    let timed = |body| Outgoing { timing: Timing::Level(3), ..Outgoing::new(text(body)) };
    broker.send("t", text("failed"));
    for (consumer, body) in consumers.into_iter().zip(["early", "late"]) {
        broker.try_send("t", timed(body)).unwrap();
        let delivery = broker.receive_one(consumer);
        broker.fail(consumer, &delivery);
    }
    broker.restart();

    let waiting = broker.read(SCHEDULE_TOPIC);
    assert_eq!(Vec::from_iter(waiting.iter().map(body)), ["early", "failed", "late", "failed"]);
    let origin = waiting[3].origin.as_ref().unwrap();
    assert_eq!((origin.group.as_deref(), origin.failures, origin.attempts.len()), (Some("h"), 1, 1));
    assert_eq!(origin.due, Some(waiting[3].stored_at + Duration::from_secs(10)));

    let (mut search, mut offsets) = (Search::new("id-failed"), Vec::new());
    while !search.is_over() {
        let found = broker.engine.search_in(SCHEDULE_TOPIC, &mut search).unwrap();
        offsets.extend(found.map(|found| found.address.offset));
    }
    assert_eq!(offsets, [3, 1]);
}

#[test]
fn a_waiting_retry_takes_under_210_bytes_of_the_index() {
    let mut broker = Broker::new();
    let consumer = broker.consumer("g", "t");
    let route = broker.engine.route("t", None, broker.now).unwrap();
    for number in 0..20_000 {
        broker.engine.send(route, Outgoing::new(text(&number.to_string())), broker.now).unwrap();
    }
    let bytes_of_index = |broker: &mut Broker| {
        broker.checkpoint();
        broker.engine.store().index_view().bytes()
    };
    let before = bytes_of_index(&mut broker);
    while let batch @ [_, ..] = &broker.receive(consumer)[..] {
        for delivery in batch {
            broker.engine.fail("g", delivery.handle, &Failure::default(), broker.now).unwrap();
        }
    }
    let for_each = (bytes_of_index(&mut broker) - before) / 20_000;
    assert!(for_each < 210, "{for_each}");
}
