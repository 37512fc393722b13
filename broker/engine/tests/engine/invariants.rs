//! `State::check` and `State::digest`, on states that have been tampered with.

use reentry_store::{Index, Opened, Store, Table};

use crate::*;

const SCHEDULE: Table<4, 0> = Table::new(0);
const PENDING: Table<2, 5> = Table::new(1);
const HISTORY: Table<4, 0> = Table::new(3);

/// The state of a broker with one waiting retry, once `tamper` has changed its tables.
fn tampered(tamper: impl FnOnce(&mut Index)) -> State {
    let mut broker = Broker::with(Config { seal_key: SealKey([1; 16]), ..config() });
    broker.send_all("t", &["m"]);
    let consumer = broker.consumer("g", "t");
    let delivery = broker.receive_one(consumer);
    broker.fail(consumer, &delivery);
    broker.checkpoint();

    let disk = Arc::new(broker.disk.after_power_cut(0));
    let Opened { mut store, writer, state, .. } = Store::open(disk.clone(), config().store).unwrap();
    tamper(store.index());
    let checkpoint = store.checkpoint(state.unwrap().to_vec()).unwrap();
    store.checkpoint_saved(checkpoint.save(writer.durable_index()).unwrap());
    State::open(disk, config().store).unwrap().state
}

fn remove_first_row<const K: usize, const V: usize>(index: &mut Index, table: Table<K, V>) {
    let (key, _) = index.first_from(table, [0; K]).unwrap().unwrap();
    index.remove(table, key).unwrap();
}

#[track_caller]
fn assert_is_found(state: &State, violation: &str) {
    let found = state.check().unwrap();
    assert!(found.iter().any(|line| line.contains(violation)), "{found:?}");
    assert_ne!(state.digest().unwrap(), tampered(|_| {}).digest().unwrap());
}

#[test]
fn the_same_records_give_a_sound_state_and_the_same_digest() {
    assert_sound(&tampered(|_| {}));
    assert_eq!(tampered(|_| {}).digest().unwrap(), tampered(|_| {}).digest().unwrap());
}

#[test]
fn a_retry_that_is_missing_from_the_schedule_is_found() {
    assert_is_found(&tampered(|index| remove_first_row(index, SCHEDULE)), "nothing will deliver it");
}

#[test]
fn a_wrong_counter_is_found() {
    assert_is_found(&tampered(|index| remove_first_row(index, PENDING)), "PendingCounts { all: 0");
    assert_is_found(
        &tampered(|index| remove_first_row(index, HISTORY)),
        "counts 1 rows of history, and has 0",
    );
}

#[test]
fn a_row_whose_message_has_gone_is_found() {
    let without_message = tampered(|index| {
        let (queue, slot) = index.slots().last().unwrap().unwrap();
        index.remove_slot(queue, slot.offset).unwrap();
    });
    assert_is_found(&without_message, "is pending, but its message or its subscription has gone");
}
