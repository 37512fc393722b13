//! A job of ten times the size takes ten times the work, and no more. Unlike CPU time, the count has no noise.

use crate::large_records::go_round_a_retry_loop;
use crate::retention::RETENTION;
use crate::*;

/// `work_of` makes a job of the given size, and counts only the job itself.
#[track_caller]
fn assert_grows_with_the_job(work_of: impl Fn(usize) -> u64) {
    // The smaller one fills a segment too, and the index of the larger one still fits in its cache.
    let [tenth, whole] = [1500, 15_000].map(work_of);
    let growth = whole as f64 / tenth as f64;
    println!("{tenth} and {whole} units: {growth:.2} times");
    assert!(tenth >= 1500, "the work of the job was not counted");
    // It differs by a few percent with where the last segment ends.
    assert!(growth < 10.3, "{tenth} and then {whole}");
}

fn work_of_undoing(retries: usize, undo: impl Fn(&mut Broker, SubscriptionId) -> Result<()>) -> u64 {
    let (mut broker, subscription) = Broker::with_retries(retries);
    let ((), work) = work::measure(|| {
        undo(&mut broker, subscription).unwrap();
        broker.wait(INSTANT);
        broker.sweep();
    });
    assert_eq!(broker.messages_in(SCHEDULE_TOPIC), 0);
    work
}

#[test]
fn deleting_a_group() {
    assert_grows_with_the_job(|size| work_of_undoing(size, |it, _| it.engine.delete_group("g", it.now)));
}

#[test]
fn deleting_a_topic() {
    assert_grows_with_the_job(|size| work_of_undoing(size, |it, _| it.engine.delete_topic("t", it.now)));
}

#[test]
fn resetting_a_group() {
    let reset = |broker: &mut Broker, subscription| broker.engine.reset(subscription, 0, 0, broker.now);
    assert_grows_with_the_job(|size| work_of_undoing(size, reset));
}

/// The index is many times the size of its cache, so each pass over it counts.
#[test]
fn many_queues_take_no_more_passes_over_the_index_than_one() {
    let work_with = |queues: u32, is_reset: bool| {
        let store = reentry_store::Options { index_cache_bytes: 512 << 10, ..config().store };
        let mut broker =
            Broker::with(Config { store, work_per_call: 512, default_queues: queues, ..config() });
        let subscription = broker.fail_many(10_000, Duration::from_millis(1));
        let ((), work) = work::measure(|| {
            if is_reset {
                let starts = Vec::from_iter((0..queues).map(|queue| (queue, 0)));
                broker.engine.reset_queues(subscription, &starts, broker.now).unwrap();
            } else {
                broker.engine.delete_group("g", broker.now).unwrap();
            }
            broker.wait(INSTANT);
        });
        assert_eq!(broker.messages_in(SCHEDULE_TOPIC), 0);
        assert_sound(&broker.engine);
        work
    };
    for is_reset in [false, true] {
        let [one, eight] = [1, 8].map(|queues| work_with(queues, is_reset));
        assert!(eight < one + one / 5, "{one} units with one queue, and {eight} with eight");
    }
}

#[test]
fn removing_a_message_with_a_long_history() {
    assert_grows_with_the_job(|rounds| {
        let mut broker = Broker::new();
        go_round_a_retry_loop(&mut broker, rounds);
        broker.wait(RETENTION + HOUR);
        let ((), work) = work::measure(|| broker.sweep());
        assert_eq!(broker.messages_in("work"), 0);
        work
    });
}

#[test]
fn passing_a_backlog_through_a_filter() {
    assert_grows_with_the_job(|messages| {
        let mut broker = Broker::new();
        let mut message = text("m");
        message.properties.insert("p".into(), "x".repeat(100));
        (0..messages).for_each(|_| _ = broker.send("t", message.clone()));
        let terms = Vec::from_iter((0..10).map(|number| format!("p CONTAINS 'y{number}'")));
        let filter = Filter::parse(FilterSource { sql: true, expression: terms.join(" OR ") }).unwrap();
        let Consumer { member, subscription, want, .. } =
            broker.consumer_with("g", "t", Mode::Lease, filter, Start::Oldest);
        let pass = || while broker.engine.receive(member, subscription, &want, broker.now).unwrap().more {};
        let ((), work) = work::measure(pass);
        assert_eq!(broker.counts("g"), [0; 3]);
        work
    });
}

#[test]
fn consuming_a_backlog() {
    assert_grows_with_the_job(|messages| {
        // The first messages would be in packs, and the later ones not, as they do not shrink.
        let mut broker = Broker::with(without_compression());
        (0..messages).for_each(|number| _ = broker.send("t", sized(number, 1024)));
        let consumer = broker.consumer("g", "t");
        let (ids, work) = work::measure(|| broker.drain(consumer));
        assert_eq!(ids.len(), messages);
        work
    });
}
