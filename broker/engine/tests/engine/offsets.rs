use crate::*;

fn one_queue(bodies: &[&str]) -> Broker {
    let mut broker = Broker::with(Config { default_queues: 1, ..config() });
    broker.send_all("t", bodies);
    broker
}

fn puller(broker: &mut Broker, topic: &str) -> Consumer {
    broker.consumer_with("g", topic, Mode::Offset, Filter::all(), Start::Oldest)
}

fn pull(broker: &mut Broker, topic: &str, offset: u64) -> Vec<Found> {
    let topic = broker.engine.use_topic(topic, broker.now).unwrap();
    broker.engine.pull(topic, None, 0, offset, &Filter::all(), Budget::default()).unwrap().open().messages
}

fn send_back(broker: &mut Broker, found: &Found) -> Option<Fate> {
    let failure = Failure { limit: Some(2), ..Failure::default() };
    broker.engine.send_back("g", "classic", found.address, &failure, broker.now).unwrap()
}

fn commit(broker: &mut Broker, consumer: Consumer, offset: u64) {
    broker.engine.commit(consumer.subscription, 0, offset, broker.now).unwrap();
}

#[test]
fn a_send_back_returns_through_the_retry_topic_and_counts_once() {
    let mut broker = one_queue(&["m"]);
    let (consumer, retries) = (puller(&mut broker, "t"), puller(&mut broker, "%RETRY%g"));
    let mut found = pull(&mut broker, "t", 0).remove(0);
    for (offset, gap) in [(0, 10), (1, 30)] {
        assert_eq!(send_back(&mut broker, &found), Some(Fate::Retry(broker.now + gap * SECOND)));
        assert_eq!(send_back(&mut broker, &found), None);
        commit(&mut broker, consumer, 1);
        commit(&mut broker, retries, offset);
        broker.wait(gap * SECOND - INSTANT);
        assert!(pull(&mut broker, "%RETRY%g", offset).is_empty());
        broker.wait(INSTANT);
        assert_eq!(send_back(&mut broker, &found), None);
        found = pull(&mut broker, "%RETRY%g", offset).remove(0);
        let origin = found.origin.as_ref().unwrap();
        assert_eq!(
            (&*found.message.id, &*origin.topic, u64::from(origin.failures)),
            ("id-m", "t", offset + 1)
        );
    }
    assert_eq!(send_back(&mut broker, &found), Some(Fate::Dead));
    assert_eq!(send_back(&mut broker, &found), None);
    let original = pull(&mut broker, "t", 0).remove(0);
    assert_eq!(send_back(&mut broker, &original), None);
    assert_eq!(broker.dead_letters("g")[0].origin.as_ref().unwrap().attempts.len(), 3);
    assert_eq!((broker.dead_letters("g").len(), broker.counts("g")), (1, [0; 3]));
}

#[test]
fn committing_past_a_retry_settles_it_and_a_position_may_move_back() {
    let mut broker = one_queue(&["a", "b"]);
    let (consumer, retries) = (puller(&mut broker, "t"), puller(&mut broker, "%RETRY%g"));
    let found = pull(&mut broker, "t", 0).remove(0);
    send_back(&mut broker, &found);
    commit(&mut broker, consumer, 2);
    broker.wait(10 * SECOND);
    assert_eq!(broker.counts("g"), [0, 0, 1]);
    commit(&mut broker, retries, 1);
    assert_eq!(broker.counts("g"), [0; 3]);

    assert_eq!(
        refusal(broker.engine.commit(consumer.subscription, 0, 3, broker.now)),
        Refusal::IllegalOffset
    );
    assert_eq!(refusal(broker.engine.commit(consumer.subscription, 1, 0, broker.now)), Refusal::IllegalQueue);
    commit(&mut broker, consumer, 1);
    broker.restart();
    assert_eq!(broker.engine.position(consumer.subscription, 0).unwrap(), 1);
}

#[test]
fn a_switch_to_offsets_keeps_the_position_and_waiting_retries() {
    let mut broker = one_queue(&["failed", "acked", "held", "acked too", "new"]);
    let consumer = broker.consumer("g", "t").at_most(4);
    let held = broker.receive(consumer);
    broker.fail(consumer, &held[0]);
    [1, 3].iter().for_each(|&nth| broker.ack(consumer, &held[nth]).unwrap());
    assert_eq!(
        refusal(broker.engine.join("g", "classic", Mode::Offset, None, broker.now)),
        Refusal::ModeInUse
    );
    broker.leave(consumer, Departure::Clean);

    let consumer = puller(&mut broker, "t");
    broker.restart();
    assert_eq!(broker.pull_and_commit(consumer, "t").iter().map(body).collect::<Vec<_>>(), ["held", "new"]);
    broker.wait(10 * SECOND);
    assert_eq!(pull(&mut broker, "%RETRY%g", 0).iter().map(body).collect::<Vec<_>>(), ["failed"]);
}

#[test]
fn a_switch_to_leases_keeps_the_position_and_waiting_retries() {
    let mut broker = one_queue(&["due", "consumed", "waiting", "new"]);
    let consumer = puller(&mut broker, "t");
    let pulled = pull(&mut broker, "t", 0);
    send_back(&mut broker, &pulled[0]);
    broker.wait(10 * SECOND);
    send_back(&mut broker, &pulled[2]);
    commit(&mut broker, consumer, 2);
    broker.leave(consumer, Departure::Clean);

    let consumer = broker.consumer("g", "t");
    let held = broker.receive(consumer);
    assert_eq!((bodies(&held), held[0].reconsume_times), (vec!["due", "new"], 1));
    broker.wait(10 * SECOND);
    let retry = broker.receive_one(consumer);
    assert_eq!((body(&retry.found), retry.reconsume_times), ("waiting", 1));
}

#[test]
fn a_reset_keeps_only_the_retries_of_earlier_messages() {
    let mut broker = one_queue(&["failed before", "held", "failed after", "acked"]);
    let consumer = broker.consumer("g", "t");
    let held = broker.receive(consumer);
    [0, 2].iter().for_each(|&nth| _ = broker.fail(consumer, &held[nth]));
    broker.ack(consumer, &held[3]).unwrap();
    broker.engine.reset(consumer.subscription, 0, 1, broker.now).unwrap();
    assert_eq!(refusal(broker.ack(consumer, &held[1])), Refusal::InvalidHandle);
    assert_eq!(bodies(&broker.receive(consumer)), ["held", "failed after", "acked"]);
    broker.wait(10 * SECOND);
    assert_eq!(bodies(&broker.receive(consumer)), ["failed before"]);
}

#[test]
fn a_retry_can_be_sent_back_by_its_first_address_and_its_count() {
    let mut broker = one_queue(&["m"]);
    puller(&mut broker, "t");
    let address = pull(&mut broker, "t", 0)[0].address;
    let mut fail = |failures| {
        let failure = Failure { failures: Some(failures), ..Failure::default() };
        let fate = broker.engine.send_back("g", "classic", address, &failure, broker.now).unwrap();
        let wait =
            fate.map(|fate| if let Fate::Retry(due) = fate { due.since(broker.now).as_secs() } else { 0 });
        broker.wait(60 * SECOND);
        wait
    };
    assert_eq!([fail(1), fail(1), fail(2), fail(1)], [Some(10), None, Some(30), None]);
}

#[test]
fn asking_for_progress_changes_nothing() {
    let mut broker = one_queue(&["acked", "held", "acked too"]);
    let topic = broker.engine.find_topic("t").unwrap();
    assert_eq!(broker.engine.progress("g", topic, 0).unwrap(), None);
    let consumer = broker.consumer("g", "t");
    let held = broker.receive(consumer);
    [0, 2].iter().for_each(|&nth| broker.ack(consumer, &held[nth]).unwrap());
    assert_eq!(broker.engine.progress("g", topic, 0).unwrap(), Some(1));
    broker.ack(consumer, &held[1]).unwrap();
    assert_eq!(broker.engine.progress("g", topic, 0).unwrap(), Some(3));
}

#[test]
fn what_a_group_goes_back_to_can_fail_anew() {
    let mut broker = one_queue(&["dead", "recovered"]);
    let (consumer, retries) = (puller(&mut broker, "t"), puller(&mut broker, "%RETRY%g"));
    let pulled = pull(&mut broker, "t", 0);
    let dead = Failure { retry: Retry::DeadLetter, ..Failure::default() };
    broker.engine.send_back("g", "classic", pulled[0].address, &dead, broker.now).unwrap();
    send_back(&mut broker, &pulled[1]);
    commit(&mut broker, consumer, 2);
    broker.wait(10 * SECOND);
    commit(&mut broker, retries, 1);
    assert_eq!(send_back(&mut broker, &pulled[0]), None);

    [consumer, retries]
        .iter()
        .for_each(|back| broker.engine.reset(back.subscription, 0, 0, broker.now).unwrap());
    broker.restart();
    let retry = pull(&mut broker, "%RETRY%g", 0).remove(0);
    let fates = [send_back(&mut broker, &pulled[0]), send_back(&mut broker, &retry)];
    assert_eq!(fates, [10, 30].map(|wait| Some(Fate::Retry(broker.now + wait * SECOND))));
}

#[test]
fn members_that_all_change_their_mode_do_not_wait_for_each_other() {
    let mut broker = Broker::new();
    let mut join = |name, mode| broker.engine.join("g", name, mode, Some(SECOND), broker.now).is_ok();
    assert!(join("x", Mode::Offset) && join("y", Mode::Offset));
    assert_eq!([join("x", Mode::Lease), join("y", Mode::Lease), join("x", Mode::Lease)], [false, true, true]);
    assert_eq!(refusal(broker.engine.require_unused("g", Mode::Lease)), Refusal::ModeInUse);
}

#[test]
fn a_retry_topic_keeps_what_was_sent_to_it_through_lease_mode_and_goes_with_its_group() {
    let mut broker = one_queue(&["requeued"]);
    let consumer = puller(&mut broker, "%RETRY%g");
    let found = pull(&mut broker, "t", 0).remove(0);
    send_back(&mut broker, &found);
    let route = broker.engine.route_to_own("%RETRY%g", broker.now).unwrap();
    broker.engine.send(route, Outgoing::new(text("sent there")), broker.now).unwrap();
    broker.wait(10 * SECOND);
    broker.leave(consumer, Departure::Clean);
    let leasing = broker.consumer("g", "t");
    assert_eq!(bodies(&broker.receive(leasing)), ["requeued"]);
    assert_eq!(broker.engine.position(consumer.subscription, 0).unwrap(), 0);
    assert_eq!(broker.read("%RETRY%g").iter().map(body).collect::<Vec<_>>(), ["sent there"]);
    broker.engine.delete_group("g", broker.now).unwrap();
    assert_eq!(refusal(broker.engine.find_topic("%RETRY%g")), Refusal::TopicNotFound);
}

#[test]
fn a_retry_that_is_in_the_retry_topic_is_not_doubled_or_stranded_and_can_be_cancelled() {
    let mut broker = one_queue(&["m"]);
    let consumer = puller(&mut broker, "t");
    let found = pull(&mut broker, "t", 0).remove(0);
    send_back(&mut broker, &found);
    commit(&mut broker, consumer, 1);
    broker.wait(10 * SECOND);
    assert_eq!(refusal(broker.engine.delete_topic("%RETRY%g", broker.now)), Refusal::IllegalTopic);
    for (action, left) in [(Action::RetryNow, 1), (Action::CancelRetry, 0)] {
        broker.engine.start_job("g", NewJob::new(action, Selection::default(), 0), broker.now).unwrap();
        broker.wait(SECOND);
        assert_eq!(pull(&mut broker, "%RETRY%g", 0).len(), left);
    }
    broker.restart();
}
