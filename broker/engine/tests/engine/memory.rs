//! What the engine keeps in memory for each queue, topic and producer.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use reentry_engine::amqp::Answer;

use crate::*;

thread_local! {
    static FREED: Cell<usize> = const { Cell::new(0) };
}

/// Counts the bytes that each thread frees.
struct Counting;

// SAFETY: each call goes to the system's allocator unchanged, and the counter needs no allocation.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller has made the promises that this needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        FREED.set(FREED.get() + layout.size().next_multiple_of(16));
        // SAFETY: the pointer came from `System.alloc` with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

const COUNT: usize = 4000;

/// The bytes that the engine holds for each of [`COUNT`] calls of `make`, beside what it holds for
/// as many again. Its caches are small, so that both have filled them.
fn bytes_for_each(restarts: bool, make: impl Fn(&mut Broker, usize)) -> usize {
    let [fewer, more] = [COUNT, 2 * COUNT].map(|count| {
        let store = reentry_store::Options {
            index_cache_bytes: 256 << 10,
            most_changed_bytes: 16 << 10,
            ..config().store
        };
        let mut broker = Broker::with(Config { store, ..config() });
        (0..count).for_each(|number| make(&mut broker, number));
        broker.checkpoint();
        if restarts {
            broker.crash(0);
        }
        broker.wait(MINUTE);
        broker.engine.take_woken();
        let before = FREED.get();
        drop(broker.engine);
        FREED.get() - before
    });
    more.saturating_sub(fewer) / COUNT
}

#[test]
fn an_amqp_queue_that_has_been_used_is_small() {
    for restarts in [false, true] {
        let bytes = bytes_for_each(restarts, |broker, number| {
            let host = broker.engine.open_host("/", broker.now).unwrap();
            let queue = broker.declare(&host, &format!("a-queue-of-a-worker-{number}"), &[], false);
            broker.publish(&host, "", &queue, 10);
            let member = broker.engine.attach(&host, &queue, "worker", None, broker.now).unwrap();
            let delivery = broker.engine.get(member, broker.now).unwrap().0.deliveries.pop();
            broker.answer(delivery, Answer::Ack);
            broker.engine.detach(member, Departure::Clean, broker.now).unwrap();
        });
        assert!(bytes < 1500, "{bytes}");
    }
}

#[test]
fn a_lite_topic_is_small() {
    let bytes = bytes_for_each(false, |broker, number| {
        let parent = broker.engine.use_topic("parent", broker.now).unwrap();
        broker.engine.use_lite_topic(parent, &number.to_string(), broker.now).unwrap();
    });
    assert!(bytes < 460, "{bytes}");
}

#[test]
fn a_remembered_producer_takes_no_memory() {
    let bytes = bytes_for_each(false, |broker, number| {
        let sequence = Some(Sequence { producer: number as u64, ..Sequence::default() });
        broker.try_send("t", Outgoing { sequence, ..Outgoing::new(text("m")) }).unwrap();
    });
    assert!(bytes < 8, "{bytes}");
}

#[test]
fn members_that_are_known_by_name_have_limits_until_they_fall_silent() {
    let mut broker = Broker::new();
    let join = |broker: &mut Broker, group: usize, number: usize| {
        let (group, name) = (format!("g{group}"), format!("{number:01024}"));
        broker.engine.join(&group, &name, Mode::Lease, Some(SECOND), broker.now)
    };
    let refusals = Vec::from_iter((0..9).map(|group| {
        (0..11_000).find_map(|number| join(&mut broker, group, number).err()).unwrap().to_string()
    }));
    assert!(refusals[7].starts_with("the group has too many consumers"), "{refusals:?}");
    assert!(refusals[8].starts_with("the broker has too many consumers"), "{refusals:?}");
    // The heartbeat of a member needs no room.
    join(&mut broker, 0, 0).unwrap();

    broker.wait(2 * SECOND);
    (0..10_000).for_each(|number| _ = join(&mut broker, 0, 20_000 + number).unwrap());
}
