//! No step grows with the addresses of a record, the history of a message or the length of a queue.

use reentry_engine::amqp::{Answer, Properties, Publication, Routed};

use crate::amqp::name;
use crate::retention::RETENTION;
use crate::*;

const QUOTA: u64 = 2000;

fn with_small_quota() -> Broker {
    Broker::with(Config { work_per_call: QUOTA, max_reconsume_times: u32::MAX, ..config() })
}

impl Broker {
    /// Sweeps until nothing more can go. Gives the work of all steps together.
    fn sweep_in_bounded_steps(&mut self) -> u64 {
        let mut all = 0;
        loop {
            let (has_more, work) = work::measure(|| self.engine.sweep(self.now).unwrap());
            assert!(work < 2 * QUOTA, "a step took {work}");
            all += work;
            if !has_more {
                return all;
            }
        }
    }
}

/// Checks that removing what `build` has made takes no more than its share when there is four times as much.
fn assert_linear(build: impl Fn(&mut Broker, usize)) {
    let [small, large] = [1000, 4000].map(|size| {
        let mut broker = with_small_quota();
        build(&mut broker, size);
        broker.checkpoint();
        broker.wait(RETENTION + HOUR);
        let work = broker.sweep_in_bounded_steps();
        assert_eq!(broker.messages_in("work"), 0);
        assert_sound(&broker.engine);
        broker.flush();
        broker.crash(0);
        work
    });
    assert!(large < 5 * small, "{small} and then {large}");
}

pub fn go_round_a_retry_loop(broker: &mut Broker, times: usize) {
    let host = broker.engine.open_host("/", broker.now).unwrap();
    let to = |queue| vec![("x-dead-letter-exchange", name("")), ("x-dead-letter-routing-key", name(queue))];
    broker.declare(&host, "work", &to("wait"), false);
    broker.declare(&host, "wait", &[to("work"), vec![("x-message-ttl", 10.into())]].concat(), false);
    broker.publish(&host, "", "work", 10);
    let consumer = broker.consumer("work", "work");
    for _ in 0..times {
        let delivery = broker.receive_one(consumer);
        broker.answer(Some(delivery), Answer::Reject { requeue: false });
        broker.wait(SECOND / 100);
    }
    broker.drain(consumer);
}

#[test]
fn a_message_that_has_gone_round_many_times_goes_in_bounded_steps() {
    assert_linear(go_round_a_retry_loop);
}

#[test]
fn a_message_that_has_failed_many_times_goes_in_bounded_steps() {
    assert_linear(|broker, times| {
        let consumer = broker.consumer("g", "work");
        broker.send("work", text("poison"));
        for _ in 0..times {
            let delivery = broker.receive_one(consumer);
            broker.fail_with(consumer, &delivery, Retry::After(Duration::ZERO));
        }
        broker.drain(consumer);
    });
}

#[test]
fn a_message_with_many_dead_letters_goes_in_bounded_steps() {
    assert_linear(|broker, times| {
        go_round_a_retry_loop(broker, times);
        let auditor = broker.consumer("auditor", "work");
        while let batch @ [_, ..] = &broker.receive(auditor)[..] {
            batch.iter().for_each(|delivery| _ = broker.fail_with(auditor, delivery, Retry::DeadLetter));
        }
        let reader = broker.consumer("reader", "%DLQ%auditor");
        assert_eq!(broker.drain(reader).len(), times + 1);
    });
}

#[test]
fn a_record_with_very_many_live_addresses_is_not_relocated() {
    let mut broker = with_small_quota();
    broker.consumer("stopped", "elsewhere");
    go_round_a_retry_loop(&mut broker, 2500);
    broker.consumer("stopped", "work");
    broker.wait(RETENTION + HOUR);
    for _ in 0..3 {
        broker.sweep_in_bounded_steps();
        broker.checkpoint();
    }
    assert_eq!(broker.messages_in("work"), 2501);
}

#[test]
fn a_long_queue_is_weighed_and_expired_in_bounded_steps() {
    const MESSAGES: usize = 10_000;
    let mut broker = with_small_quota();
    let host = broker.engine.open_host("/", broker.now).unwrap();
    let arguments = [
        ("x-max-length-bytes", (MESSAGES as i32).into()),
        ("x-overflow", name("reject-publish")),
        ("x-message-ttl", 60_000.into()),
    ];
    broker.declare(&host, "q", &arguments, false);
    (0..MESSAGES).for_each(|_| broker.publish(&host, "", "q", 1));
    broker.checkpoint();
    broker.crash(0);
    let tick_in_bounded_steps = |broker: &mut Broker| {
        while broker.engine.next_deadline().is_some_and(|deadline| deadline <= broker.now) {
            let ((), work) = work::measure(|| broker.engine.tick(broker.now).unwrap());
            assert!(work < 4 * QUOTA, "a step took {work}");
        }
    };
    tick_in_bounded_steps(&mut broker);
    let one_more = Publication::new(String::new(), "q".into(), Properties::default(), "m".into()).unwrap();
    assert!(matches!(broker.engine.publish(&host, one_more, broker.now), Ok(Routed::Refused)));

    broker.now = broker.now + HOUR;
    tick_in_bounded_steps(&mut broker);
    assert_eq!(broker.counts("q"), [0; 3]);
}
