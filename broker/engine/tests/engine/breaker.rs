//! The outage breaker.

use std::collections::BTreeSet;

use reentry_engine::amqp::Answer;

use crate::*;

const MOMENT: Duration = Duration::from_millis(250);

/// A consumer of the group `g` that fails what `fails` says.
struct Service {
    consumer: Consumer,
    /// In offset mode, its subscription to the retry topic.
    retries: Option<Consumer>,
    consumed: BTreeSet<String>,
    deliveries: usize,
}

impl Broker {
    fn with_breaker(mode: Mode, change: GroupChange) -> (Self, Service) {
        let mut broker = Self::with(Config { default_queues: 1, ..config() });
        broker.set_group("g", GroupChange { breaker: Some(true), ..change });
        let service = broker.service(mode);
        (broker, service)
    }

    fn service(&mut self, mode: Mode) -> Service {
        let consumer = self.consumer_with("g", "t", mode, Filter::all(), Start::Oldest);
        let retries = (mode == Mode::Offset).then(|| {
            self.engine.set_topic("%RETRY%g", None, None, self.now).unwrap();
            self.consumer_with("g", "%RETRY%g", mode, Filter::all(), Start::Oldest)
        });
        Service { consumer, retries, consumed: BTreeSet::new(), deliveries: 0 }
    }

    fn send_numbers(&mut self, numbers: std::ops::Range<u32>) {
        let route = self.engine.route("t", None, self.now).unwrap();
        for number in numbers {
            self.engine.send(route, Outgoing::new(text(&number.to_string())), self.now).unwrap();
        }
        self.flush();
    }

    /// Pulls as a member does, with no commit.
    pub fn pull_as_member(&mut self, consumer: Consumer, topic: &str, from: u64, filter: &Filter) -> Pulled {
        let topic = self.engine.find_topic(topic).unwrap();
        let budget = self.engine.allowance(consumer.subscription, 0, Budget::default(), self.now);
        let pulled = self.engine.pull(topic, Some(consumer.subscription), 0, from, filter, budget).unwrap();
        self.engine.charge_pull(&pulled, self.now);
        let pulled = pulled.open();
        self.engine.note_pulled(&pulled, self.now);
        pulled
    }

    fn breaker(&self) -> BreakerState {
        self.engine.group_report("g", self.now).unwrap().breaker.unwrap().state
    }
}

fn failure() -> Failure {
    Failure { reason: "no database".into(), ..Failure::default() }
}

impl Service {
    /// Takes all that it gets now. As real clients do, it reports the successes of a batch first, or last by offset.
    fn work(&mut self, broker: &mut Broker, fails: impl Fn(&str) -> bool) {
        let Some(retries) = self.retries else {
            while let batch @ [_, ..] = &broker.receive(self.consumer)[..] {
                self.deliveries += batch.len();
                let (failed, done): (Vec<_>, Vec<_>) = batch.iter().partition(|it| fails(body(&it.found)));
                for delivery in done {
                    broker.ack(self.consumer, delivery).unwrap();
                    self.consumed.insert(body(&delivery.found).into());
                }
                for delivery in failed {
                    broker.engine.fail("g", delivery.handle, &failure(), broker.now).unwrap();
                }
            }
            return;
        };
        // Each queue is first at times.
        let mut sources = [(self.consumer, "t"), (retries, "%RETRY%g")];
        sources.rotate_left(self.deliveries % 2);
        for (consumer, topic) in sources {
            loop {
                let position = broker.engine.position(consumer.subscription, 0).unwrap();
                let pulled = broker.pull_as_member(consumer, topic, position, &Filter::all());
                self.deliveries += pulled.messages.len();
                for found in &pulled.messages {
                    if fails(body(found)) {
                        broker
                            .engine
                            .send_back("g", "worker", found.address, &failure(), broker.now)
                            .unwrap();
                    } else {
                        self.consumed.insert(body(found).into());
                    }
                }
                broker.engine.commit(consumer.subscription, 0, pulled.next, broker.now).unwrap();
                if pulled.messages.is_empty() {
                    break;
                }
            }
        }
    }

    fn work_for(&mut self, broker: &mut Broker, time: Duration, fails: impl Fn(&str) -> bool) {
        let end = broker.now + time;
        while broker.now < end {
            self.work(broker, &fails);
            broker.wait(MOMENT);
        }
    }
}

fn impatient() -> GroupChange {
    GroupChange { backoff: Some(vec![MOMENT]), max_reconsume_times: Some(2), ..GroupChange::default() }
}

const MODES: [Mode; 2] = [Mode::Lease, Mode::Offset];

#[test]
fn an_outage_of_ten_hours_with_100_000_messages_makes_no_dead_letter() {
    for mode in MODES {
        let (mut broker, mut service) = Broker::with_breaker(mode, GroupChange::default());
        for nth in 0..10_000 {
            broker.send_numbers(nth * 10..nth * 10 + 10);
            for _ in 0..3 {
                service.work(&mut broker, |_| true);
                broker.wait(Duration::from_millis(1200));
            }
        }
        assert_eq!((broker.breaker(), broker.engine.count_dead_letters("g")), (BreakerState::Open, 0));
        assert!(service.deliveries < 30_050, "{} deliveries are more than probes", service.deliveries);

        service.work_for(&mut broker, 2 * MINUTE, |_| false);
        assert_eq!((service.consumed.len(), broker.engine.count_dead_letters("g")), (100_000, 0));
        assert_eq!((broker.breaker(), broker.counts("g")), (BreakerState::Closed, [0; 3]));
    }
}

#[test]
fn a_poison_message_among_healthy_ones_dies_on_schedule() {
    for mode in MODES {
        let (mut broker, mut service) = Broker::with_breaker(mode, GroupChange::default());
        broker.send_numbers(0..100);
        let began = broker.now;
        while broker.engine.count_dead_letters("g") == 0 {
            service.work(&mut broker, |body| body == "7");
            assert_eq!(broker.breaker(), BreakerState::Closed);
            broker.wait(10 * SECOND);
        }
        let attempts = broker.dead_letters("g").remove(0).origin.unwrap().attempts;
        assert_eq!(attempts.len(), 17);
        assert_eq!(attempts[16].time.since(began), 4 * HOUR + 45 * MINUTE + 40 * SECOND);
    }
}

#[test]
fn many_poison_messages_die_though_their_retries_come_together() {
    for mode in MODES {
        let (mut broker, mut service) = Broker::with_breaker(mode, impatient());
        broker.send_numbers(0..1000);
        service.work_for(&mut broker, 20 * SECOND, |body| body.ends_with(['3', '6']));
        assert_eq!((service.consumed.len(), broker.engine.count_dead_letters("g")), (800, 200));
        assert_eq!((service.deliveries, broker.breaker()), (800 + 200 * 3, BreakerState::Closed));
    }
}

#[test]
fn nothing_dies_while_the_breaker_is_about_to_trip() {
    for mode in MODES {
        let (mut broker, mut service) = Broker::with_breaker(mode, impatient());
        broker.send_numbers(0..100);
        service.work_for(&mut broker, SECOND, |_| false);
        broker.send_numbers(100..120);
        service.work_for(&mut broker, MINUTE, |_| true);
        let report = broker.engine.group_report("g", broker.now).unwrap();
        assert_eq!((report.dead_letters, report.subscriptions[0].retrying), (0, 20));
        assert_eq!(report.breaker.unwrap().reason, "no database");
    }
}

#[test]
fn successes_do_not_hide_an_outage_that_cuts_a_burst_off() {
    for mode in MODES {
        let (mut broker, mut service) = Broker::with_breaker(mode, impatient());
        broker.send_numbers(0..30);
        service.work_for(&mut broker, MINUTE, |body| body == "3" || body.parse::<u32>().unwrap() >= 20);
        assert_eq!((broker.breaker(), broker.engine.count_dead_letters("g")), (BreakerState::Open, 0));
    }
}

#[test]
fn consumers_that_give_up_in_their_own_process_trip_it() {
    let (mut broker, _) = Broker::with_breaker(Mode::Offset, impatient());
    broker.send_numbers(0..20);
    for found in broker.read("t") {
        let gave_up = Failure { retry: Retry::DeadLetter, failures: Some(3), ..failure() };
        broker.engine.send_back("g", "worker", found.address, &gave_up, broker.now).unwrap();
    }
    broker.wait(SECOND);
    assert_eq!((broker.breaker(), broker.engine.count_dead_letters("g")), (BreakerState::Open, 4));
}

#[test]
fn it_speeds_up_gradually() {
    let (mut broker, mut service) = Broker::with_breaker(Mode::Lease, impatient());
    broker.send_numbers(0..10);
    service.work_for(&mut broker, 10 * SECOND, |_| true);
    broker.send_numbers(10..20_000);
    let mut each_second = Vec::new();
    while broker.breaker() != BreakerState::Closed {
        let before = service.deliveries;
        for _ in 0..50 {
            service.work(&mut broker, |_| false);
            broker.wait(SECOND / 50);
        }
        each_second.push(service.deliveries - before);
    }
    each_second.pop();
    assert!((5..10).contains(&each_second.len()), "{each_second:?}");
    assert!(each_second.is_sorted_by(|&one, &next| one < next && next <= 3 * one + 4), "{each_second:?}");
}

#[test]
fn a_few_successes_during_an_outage_let_nothing_die() {
    let (mut broker, mut service) = Broker::with_breaker(Mode::Lease, impatient());
    for nth in 0..1800 {
        broker.send_numbers(nth * 5..nth * 5 + 5);
        service.work_for(&mut broker, SECOND, |body| !body.ends_with('9'));
    }
    assert_eq!(broker.engine.count_dead_letters("g"), 0);
    assert!(!service.consumed.is_empty() && service.deliveries < 3 * 1800, "{}", service.deliveries);
}

#[test]
fn a_poison_message_does_not_keep_it_open() {
    for mode in MODES {
        let (mut broker, mut service) = Broker::with_breaker(mode, impatient());
        broker.send_numbers(0..10);
        service.work_for(&mut broker, MINUTE, |_| true);
        assert_eq!(broker.breaker(), BreakerState::Open);
        service.work_for(&mut broker, MINUTE, |body| body == "0");
        assert_eq!((broker.breaker(), broker.engine.count_dead_letters("g")), (BreakerState::Closed, 1));
    }
}

#[test]
fn it_closes_when_an_operator_has_cancelled_all_that_failed() {
    let (mut broker, mut service) = Broker::with_breaker(Mode::Lease, impatient());
    broker.send_numbers(0..10);
    service.work_for(&mut broker, MINUTE, |_| true);
    broker.wait(HOUR);
    assert_eq!(broker.breaker(), BreakerState::Open);
    broker.run_job("g", Action::CancelRetry, Selection::default());
    broker.wait(5 * SECOND);
    assert_eq!(broker.breaker(), BreakerState::Closed);
}

#[test]
fn a_send_back_that_is_repeated_while_it_is_open_is_taken_once() {
    let (mut broker, mut service) = Broker::with_breaker(Mode::Offset, impatient());
    broker.send_numbers(0..10);
    service.work_for(&mut broker, MINUTE, |_| true);
    let first = broker.send("t", text("new")).address;
    let is_taken = |broker: &mut Broker, address| {
        broker.engine.send_back("g", "worker", address, &failure(), broker.now).unwrap().is_some()
    };
    assert_eq!([is_taken(&mut broker, first), is_taken(&mut broker, first)], [true, false]);
    broker.wait(SECOND);
    let topic = broker.engine.find_topic("%RETRY%g").unwrap();
    let end = broker.engine.topic_report("%RETRY%g").unwrap().queues[0].end;
    let retry = Address { topic, queue: 0, offset: end - 1 };
    assert_eq!([first, retry, retry].map(|address| is_taken(&mut broker, address)), [false, true, false]);
}

#[test]
fn a_slow_group_tries_other_messages_before_it_lets_one_die() {
    let (mut broker, mut service) =
        Broker::with_breaker(Mode::Lease, GroupChange { rate: Some(1), ..impatient() });
    broker.send_numbers(0..40);
    service.work_for(&mut broker, 2 * MINUTE, |_| true);
    assert_eq!((broker.breaker(), broker.engine.count_dead_letters("g")), (BreakerState::Open, 0));
}

#[test]
fn of_messages_that_wait_behind_each_other_only_the_first_four_die() {
    let (mut broker, mut service) =
        Broker::with_breaker(Mode::Lease, GroupChange { fifo: Some(true), ..impatient() });
    broker.send_numbers(0..100);
    service.work_for(&mut broker, 2 * MINUTE, |_| true);
    assert_eq!((broker.breaker(), broker.engine.count_dead_letters("g")), (BreakerState::Open, 4));
    service.work_for(&mut broker, MINUTE, |_| false);
    assert_eq!(service.consumed.len(), 96);
}

#[test]
fn a_poison_message_dies_though_others_keep_arriving_behind_it() {
    let (mut broker, service) =
        Broker::with_breaker(Mode::Lease, GroupChange { fifo: Some(true), ..impatient() });
    for nth in 0..3 {
        broker.send_numbers(nth * 200..nth * 200 + 200);
        let received = broker.engine.receive(
            service.consumer.member,
            service.consumer.subscription,
            &Want::default(),
            broker.now,
        );
        broker.engine.fail("g", received.unwrap().deliveries[0].handle, &failure(), broker.now).unwrap();
        broker.wait(MOMENT);
    }
    assert_eq!(body(&broker.dead_letters("g")[0]), "0");
}

#[test]
fn it_stays_open_through_a_restart_and_shows_in_a_trace() {
    let (mut broker, mut service) = Broker::with_breaker(Mode::Lease, impatient());
    broker.send_numbers(0..10);
    service.work_for(&mut broker, MINUTE, |_| true);
    let opened_at = broker.engine.group_report("g", broker.now).unwrap().breaker.unwrap().opened_at;
    assert!(opened_at.is_some());
    broker.engine.end_term().unwrap();
    broker.checkpoint();
    broker.crash(0);

    assert_eq!(broker.engine.group_report("g", broker.now).unwrap().breaker.unwrap().opened_at, opened_at);
    let mut service = broker.service(Mode::Lease);
    service.work_for(&mut broker, 10 * SECOND, |_| true);
    assert_eq!(service.deliveries, 10);
    let first = broker.read("t").remove(0);
    let trace = broker.engine.trace(&first).unwrap().remove(0);
    assert!(trace.is_held_by_breaker);
    assert!(
        matches!(&trace.steps.last().unwrap().1, Happening::Failed(attempt, Some(_)) if attempt.is_forgiven)
    );

    broker.set_group("g", GroupChange { breaker: Some(false), ..GroupChange::default() });
    service.work_for(&mut broker, 2 * SECOND, |_| true);
    assert_eq!(broker.engine.count_dead_letters("g"), 10);
}

#[test]
fn a_probe_that_gets_no_answer_is_followed_by_another_after_ten_seconds() {
    let (mut broker, mut service) = Broker::with_breaker(Mode::Lease, impatient());
    broker.send_numbers(0..10);
    service.work_for(&mut broker, 10 * SECOND, |_| true);
    broker.wait(SECOND);
    broker.receive_one(service.consumer);
    broker.wait(10 * SECOND - INSTANT);
    assert!(broker.receive(service.consumer).is_empty());
    broker.engine.take_woken();
    broker.wait(MOMENT);
    assert!(broker.was_woken(service.consumer));
    broker.receive_one(service.consumer);
}

#[test]
fn a_consumer_may_still_ask_for_a_dead_letter() {
    let (mut broker, mut service) = Broker::with_breaker(Mode::Lease, impatient());
    broker.send_numbers(0..10);
    service.work_for(&mut broker, 10 * SECOND, |_| true);
    broker.wait(SECOND);
    let probe = broker.receive_one(service.consumer);
    assert_eq!(broker.fail_with(service.consumer, &probe, Retry::DeadLetter), Fate::Dead);

    // One that has merely used up the retries in its own process has no such wish.
    broker.wait(10 * SECOND);
    let probe = broker.receive_one(service.consumer);
    let gave_up = Failure { retry: Retry::DeadLetter, failures: Some(17), ..failure() };
    assert_eq!(
        broker.engine.fail("g", probe.handle, &gave_up, broker.now).unwrap(),
        Fate::Retry(broker.now + MOMENT)
    );
}

#[test]
fn a_commit_past_filtered_messages_is_no_success() {
    let (mut broker, service) = Broker::with_breaker(Mode::Offset, impatient());
    for nth in 0..200 {
        let tag = if nth % 10 == 0 { "wanted" } else { "other" };
        broker.send("t", Message { tag: tag.into(), ..text(&nth.to_string()) });
    }
    let pulled = broker.pull_as_member(service.consumer, "t", 0, &tags("wanted"));
    for found in &pulled.messages {
        broker.engine.send_back("g", "worker", found.address, &failure(), broker.now).unwrap();
    }
    broker.engine.commit(service.consumer.subscription, 0, pulled.next, broker.now).unwrap();
    broker.wait(SECOND);
    assert_eq!(broker.breaker(), BreakerState::Open);
}

#[test]
fn it_waits_for_the_late_commit_of_a_classic_consumer() {
    let (mut broker, service) = Broker::with_breaker(Mode::Offset, GroupChange::default());
    broker.send_numbers(0..30);
    let pulled = broker.pull_as_member(service.consumer, "t", 0, &Filter::all());
    for found in &pulled.messages[..10] {
        broker.engine.send_back("g", "worker", found.address, &failure(), broker.now).unwrap();
    }
    broker.wait(10 * SECOND);
    broker.engine.commit(service.consumer.subscription, 0, pulled.next, broker.now).unwrap();
    broker.wait(MINUTE);
    assert_eq!(broker.breaker(), BreakerState::Closed);
}

#[test]
fn it_makes_an_amqp_queue_back_off() {
    let mut broker = Broker::new();
    let host = broker.engine.open_host("/", broker.now).unwrap();
    broker.declare(&host, "g", &[], false);
    broker.set_group("g", GroupChange { breaker: Some(true), ..GroupChange::default() });
    for _ in 0..10 {
        broker.publish(&host, "", "g", 10);
        let delivery = broker.get(&host, "g");
        broker.answer(delivery, Answer::Nack { requeue: true });
    }
    broker.wait(MINUTE);
    broker.wait(SECOND);
    assert_eq!(broker.breaker(), BreakerState::Open);
    let probe = broker.get(&host, "g");
    assert!(broker.get(&host, "g").is_none());
    broker.answer(probe, Answer::Ack);
    assert_eq!(broker.breaker(), BreakerState::Recovering);

    let without_backoff = GroupChange { amqp_retry: Some(false), ..GroupChange::default() };
    assert_eq!(refusal(broker.engine.set_group("g", without_backoff, broker.now)), Refusal::IllegalSetting);
}
