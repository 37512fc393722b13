//! The locks of orderly classic consumers.

use crate::*;

fn queue(number: i32) -> Vec<QueueName> {
    vec![QueueName { broker: "b".into(), topic: "t".into(), number }]
}

impl Broker {
    fn gets_lock(&mut self, holder: &str) -> bool {
        self.engine.lock_queues("g", holder, queue(0), self.now).unwrap() == queue(0)
    }

    fn is_orderly(&self) -> bool {
        self.engine.holds_locks("g", self.now).unwrap()
    }
}

#[test]
fn a_lock_keeps_others_out_until_it_is_released_or_runs_out() {
    let mut broker = Broker::new();
    let start = broker.now;
    let turns = [("a", 0), ("b", 59), ("a", 59), ("b", 118), ("b", 119)].map(|(holder, seconds)| {
        broker.now = start + seconds * SECOND;
        broker.gets_lock(holder)
    });
    assert_eq!(turns, [true, false, true, false, true]);
    assert_eq!(broker.engine.lock_queues("g", "a", queue(1), broker.now).unwrap(), queue(1));
    assert_eq!(broker.engine.lock_queues("other", "a", queue(0), broker.now).unwrap(), queue(0));

    broker.engine.unlock_queues("g", "a", &[queue(0), queue(1)].concat(), broker.now).unwrap();
    assert!(broker.is_orderly() && !broker.gets_lock("a"));
    broker.engine.unlock_queues("g", "b", &queue(0), broker.now).unwrap();
    assert!(!broker.is_orderly() && broker.gets_lock("a"));
}

#[test]
fn a_lock_outlasts_a_restart_even_with_a_clock_that_has_leapt() {
    let mut broker = Broker::new();
    assert!(broker.gets_lock("a"));
    broker.now = broker.now + HOUR;
    broker.restart();
    broker.restart();
    broker.now = broker.now + 29 * SECOND;
    assert!(!broker.gets_lock("b"));
    broker.now = broker.now + SECOND;
    assert!(broker.gets_lock("b"));
}

#[test]
fn locks_that_have_run_out_are_removed() {
    let mut broker = Broker::new();
    let many = (0..100).flat_map(queue).collect();
    broker.engine.lock_queues("g", "a", many, broker.now).unwrap();
    broker.now = broker.now + HOUR;
    // So many rows make the group count as orderly for as long as they are there.
    assert!(broker.is_orderly());
    while broker.engine.sweep(broker.now).unwrap() {}
    assert!(!broker.is_orderly());
}
