//! The promise: a table behaves as a sorted map, and after any power cut is as the last
//! checkpoint left it.

use std::collections::BTreeMap;

use reentry_store::disk::{Disk, MemoryDisk};
use reentry_store::{Error, Location, Options, Slot, Store, Table, work};

use crate::{Harness, options};

/// Wide rows make deep trees out of few of them.
const TABLE: Table<4, 40> = Table::new(0);

type Model = BTreeMap<[u64; 4], u64>;

fn always_busy() -> Options {
    Options { checkpoint_bytes: 0, ..options() }
}

fn rows(log: &mut Harness) -> reentry_store::Result<Model> {
    let (mut rows, mut from) = (Model::new(), [0; 4]);
    while let Some((key, value)) = log.store.index().first_from(TABLE, from)? {
        rows.insert(key, value[39]);
        from = [key[0], key[1], key[2], key[3] + 1];
    }
    Ok(rows)
}

fn churn(log: &mut Harness, model: &mut Model, random: &mut fastrand::Rng) {
    let index = log.store.index();
    let (run, draining) = (random.usize(1..900), random.u8(..5) < 2);
    let (sequential, mut key) = (random.bool(), [random.u64(..3), 0, 0, random.u64(..3000)]);
    let hops = random.bool();
    for _ in 0..run {
        // Of these, 0 and 32 share a pair of leaf hints.
        key[0] = if hops { random.choice([0, 1, 2, 32]).unwrap() } else { key[0] };
        key[3] = if sequential { key[3] + 1 } else { random.u64(..3000) };
        let next = model.range(key..).next().map(|(key, value)| (*key, [*value; 40]));
        assert_eq!(index.first_from(TABLE, key).unwrap(), next);
        assert_eq!(index.get(TABLE, key).unwrap(), model.get(&key).map(|value| [*value; 40]));
        if draining {
            let key = next.map_or(key, |(key, _)| key);
            assert_eq!(index.remove(TABLE, key).unwrap(), model.remove(&key).map(|value| [value; 40]));
        } else {
            let value = random.u64(..);
            index.insert(TABLE, key, [value; 40]).unwrap();
            model.insert(key, value);
        }
    }
}

#[test]
fn taking_the_first_row_of_a_queue_costs_the_same_in_a_deep_tree() {
    let work_for_100_rows = |rows_per_queue: u64| {
        let options = Options { index_cache_bytes: 64 << 20, ..options() };
        let mut log = Harness::open_with(&MemoryDisk::default(), options).unwrap();
        let index = log.store.index();
        for queue in 0..2 {
            (0..rows_per_queue).for_each(|row| index.insert(TABLE, [queue, 0, 0, row], [0; 40]).unwrap());
        }
        let take_first = |_| {
            let (key, _) = index.first_from(TABLE, [1, 0, 0, 0]).unwrap().unwrap();
            index.remove(TABLE, key).unwrap();
        };
        work::measure(|| (0..100).for_each(take_first)).1
    };
    let [shallow, deep] = [200, 20_000].map(work_for_100_rows);
    assert!(deep < shallow + shallow / 8, "{shallow} units in a shallow tree, and {deep} in a deep one");
}

#[test]
fn a_table_follows_a_model_through_checkpoints_and_power_cuts() {
    for seed in 0..6 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut disk = MemoryDisk::default();
        let options = if seed % 2 == 0 { options() } else { always_busy() };
        let mut log = Harness::open_with(&disk, options.clone()).unwrap();
        let (mut model, mut saved) = (Model::new(), Model::new());
        for _ in 0..25 {
            churn(&mut log, &mut model, &mut random);
            let checkpoint = log.store.checkpoint(Vec::new()).unwrap();
            let taken = model.clone();
            // Work goes on while a checkpoint is being saved.
            churn(&mut log, &mut model, &mut random);
            let (finishes, cut) = (random.u8(..5) > 0, random.u8(..5) == 0);
            if finishes {
                log.store.checkpoint_saved(checkpoint.save(0).unwrap());
                saved = taken;
                churn(&mut log, &mut model, &mut random);
            }
            if cut || !finishes {
                disk = disk.after_power_cut(random.u64(..));
                log = Harness::open_with(&disk, options.clone()).unwrap();
                model = saved.clone();
                assert_eq!(rows(&mut log).unwrap(), model, "seed {seed}");
            }
        }
    }
}

#[test]
fn a_table_that_fills_and_drains_uses_its_pages_again() {
    let disk = MemoryDisk::default();
    let mut log = Harness::open(&disk).unwrap();
    for round in 0..10 {
        let keys = (round * 1500..(round + 1) * 1500).map(|n| [0, 0, 0, n]);
        keys.clone().for_each(|key| log.store.index().insert(TABLE, key, [0; 40]).unwrap());
        log.checkpoint(b"").unwrap();
        keys.for_each(|key| assert!(log.store.index().remove(TABLE, key).unwrap().is_some()));
        log.checkpoint(b"").unwrap();
    }
    assert_eq!(rows(&mut log).unwrap(), Model::new());
    let pages = disk.open("index").unwrap().size().unwrap() / 4096;
    assert!(pages < 150, "{pages} pages for 1,500 rows at 11 a page");
}

#[test]
fn a_busy_index_keeps_the_pages_that_it_replaces_until_they_lie_unused() {
    let mut log = Harness::open_with(&MemoryDisk::default(), always_busy()).unwrap();
    let mut pages_after_writing = |rows| {
        (0..rows).for_each(|n| log.store.index().insert(TABLE, [0, 0, 0, n], [n; 40]).unwrap());
        log.checkpoint(b"").unwrap();
        log.store.index().bytes() / 4096
    };
    let needed = pages_after_writing(1100);
    assert_eq!([1100, 1100, 1100, 0].map(pages_after_writing), [2 * needed, 2 * needed, 2 * needed, needed]);
}

/// Two queues fill 1,000 pages each, in turns. One is then emptied, which frees every other page.
fn with_scattered_pages(disk: &MemoryDisk) -> Harness {
    let mut log = Harness::open(disk).unwrap();
    for n in 0..11_000 {
        for queue in 0..2 {
            log.store.index().insert(TABLE, [queue, 0, 0, n], [n; 40]).unwrap();
        }
    }
    log.checkpoint(b"").unwrap();
    empty_queue(&mut log, 0);
    log
}

fn empty_queue(log: &mut Harness, queue: u64) {
    for n in 0..11_000 {
        assert_eq!(log.store.index().remove(TABLE, [queue, 0, 0, n]).unwrap(), Some([n; 40]));
    }
    log.checkpoint(b"").unwrap();
}

/// The pages that take space, which the store must count. It also counts those that never left its cache.
fn pages_taken(log: &mut Harness, disk: &MemoryDisk) -> u64 {
    let taken = disk.open("index").unwrap().taken().unwrap();
    let counted = log.store.index().bytes();
    assert!((taken..=taken + options().index_cache_bytes as u64).contains(&counted), "{counted} and {taken}");
    taken / 4096
}

#[test]
fn scattered_free_pages_go_a_few_at_a_time_and_call_for_no_checkpoint() {
    let disk = MemoryDisk::default();
    let mut log = with_scattered_pages(&disk);
    let at_first = pages_taken(&mut log, &disk);
    assert!(at_first > 1600, "{at_first}");
    assert!(!log.store.checkpoint_is_due());

    let disk = disk.after_power_cut(1);
    let mut log = Harness::open(&disk).unwrap();
    let after_start = pages_taken(&mut log, &disk);
    assert!((at_first - 400..at_first).contains(&after_start), "{after_start} of {at_first}");

    empty_queue(&mut log, 1);
    assert_eq!(pages_taken(&mut log, &disk), 1);
}

#[test]
fn scattered_free_pages_are_used_before_the_file_takes_more_space() {
    let disk = MemoryDisk::default();
    let mut log = with_scattered_pages(&disk);
    let before = log.store.index().bytes();
    (0..4000).for_each(|n| log.store.index().insert(TABLE, [2, 0, 0, n], [n; 40]).unwrap());
    assert_eq!(log.store.index().bytes(), before);
    log.checkpoint(b"").unwrap();
    let mut log = Harness::open(&disk.after_power_cut(1)).unwrap();
    assert_eq!(rows(&mut log).unwrap().len(), 15_000);
}

#[test]
fn scattered_free_pages_also_stay_among_pages_that_a_busy_index_keeps() {
    let disk = MemoryDisk::default();
    drop(with_scattered_pages(&disk));
    let mut log = Harness::open_with(&disk, always_busy()).unwrap();
    // Another queue holds the scattered pages for a while, so that the copies go elsewhere.
    (0..11_000).for_each(|n| log.store.index().insert(TABLE, [2, 0, 0, n], [0; 40]).unwrap());
    (0..11_000).for_each(|n| log.store.index().insert(TABLE, [1, 0, 0, n], [0; 40]).unwrap());
    (0..11_000).for_each(|n| _ = log.store.index().remove(TABLE, [2, 0, 0, n]).unwrap());
    let before = log.store.index().bytes() / 4096;
    log.checkpoint(b"").unwrap();
    let given_back = before - log.store.index().bytes() / 4096;
    assert!(given_back < 950, "{given_back}");
}

#[test]
fn a_checkpoint_that_keeps_pages_does_not_answer_a_later_wish_for_them() {
    let disk = MemoryDisk::default();
    let mut log = with_scattered_pages(&disk);
    (0..2000).for_each(|n| _ = log.store.index().remove(TABLE, [1, 0, 0, n]).unwrap());
    let checkpoint = log.store.checkpoint(Vec::new()).unwrap();
    (2000..6000).for_each(|n| _ = log.store.index().remove(TABLE, [1, 0, 0, n]).unwrap());
    assert!(log.store.want_pages_back());
    log.store.checkpoint_saved(checkpoint.save(0).unwrap());
    assert!(log.store.awaits_pages());
    log.checkpoint(b"").unwrap();
    assert!(!log.store.awaits_pages());
}

#[test]
fn scattered_free_pages_all_go_when_space_is_short() {
    let shortages: [fn(&mut Store); 2] =
        [|store| assert!(store.want_pages_back()), |store| store.share_limit(store.room().used)];
    for cause_shortage in shortages {
        let disk = MemoryDisk::default();
        let mut log = with_scattered_pages(&disk);
        cause_shortage(&mut log.store);
        assert!(log.store.checkpoint_is_due());
        log.checkpoint(b"").unwrap();
        let needed = pages_taken(&mut log, &disk);
        assert!(needed < 1050, "{needed}");

        let mut log = Harness::open(&disk).unwrap();
        assert_eq!(pages_taken(&mut log, &disk), needed);
    }
}

#[test]
fn queues_that_grow_side_by_side_fill_their_pages() {
    let disk = MemoryDisk::default();
    let mut log = Harness::open(&disk).unwrap();
    let record = log.commit(b"message");
    let slot = |offset| Slot { offset, record, time: offset * 10, hint: 7, size: 9, weight: 8, flags: 3 };
    for offset in 0..5000 {
        for queue in 0..4 {
            log.store.index().add_slot(queue, slot(offset)).unwrap();
        }
    }
    log.checkpoint(b"").unwrap();
    let bytes_per_slot = disk.open("index").unwrap().size().unwrap() / 20_000;
    assert!(bytes_per_slot <= 44, "{bytes_per_slot}");

    let index = log.store.index();
    assert_eq!(index.remove_slot(2, 100).unwrap(), Some(slot(100)));
    assert_eq!(index.slot_from(2, 100).unwrap().unwrap().offset, 101);
    assert_eq!(index.slot_from(2, 5000).unwrap(), None);
}

#[test]
fn keys_are_found_in_every_run_newest_first() {
    let disk = MemoryDisk::default();
    let mut log = Harness::open(&disk).unwrap();
    let hash = |n: u64| (n % 20_000).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let record = |position: u64| Location::from_word(1 << 32 | position);
    (0..45_000).for_each(|n| log.store.index().add_key(hash(n), record(n)).unwrap());
    (0..3000).for_each(|n| log.store.index().add_key(u64::MAX, record(n)).unwrap());
    log.checkpoint(b"").unwrap();
    let mut log = Harness::open(&disk).unwrap();
    log.store.index().add_key(hash(7), record(1)).unwrap();

    let mut find = |hash| {
        let (mut all, mut from) = (Vec::new(), Some([0; 2]));
        while let Some((values, next)) = from.map(|from| log.store.index().find_key(hash, from).unwrap()) {
            all.extend(values.into_iter().map(|record| record.to_word() as u32));
            from = next;
        }
        all
    };
    assert_eq!(
        (find(hash(7)), find(hash(0)), find(1)),
        (vec![1, 40_007, 20_007, 7], vec![40_000, 20_000, 0], vec![])
    );
    let mut of_one_hash = find(u64::MAX);
    of_one_hash.sort_unstable();
    assert_eq!(of_one_hash, Vec::from_iter(0..3000));
}

fn checkpointed() -> MemoryDisk {
    let disk = MemoryDisk::default();
    let mut log = Harness::open(&disk).unwrap();
    log.append(b"before");
    (0..100).for_each(|n| log.store.index().insert(TABLE, [0, 0, 0, n], [n; 40]).unwrap());
    log.checkpoint(b"state").unwrap();
    log.commit(b"after!");
    disk
}

#[test]
fn a_checkpoint_spares_replaying_what_it_covers() {
    let log = Harness::open(&checkpointed()).unwrap();
    assert_eq!((log.state.unwrap(), log.replayed), (b"state".to_vec(), vec![b"after!".to_vec()]));
}

#[test]
fn a_lost_or_damaged_checkpoint_or_index_means_a_full_replay() {
    let harms: [fn(&MemoryDisk); 5] = [
        |disk| disk.remove("checkpoint").unwrap(),
        |disk| disk.remove("index").unwrap(),
        |disk| drop(disk.create("index")),
        |disk| disk.open("checkpoint").unwrap().write_at(b"?", 60).unwrap(),
        |disk| {
            disk.open("index").unwrap().write_at(b"?", 3 * 4096 + 99).unwrap();
            let mut log = Harness::open(disk).unwrap();
            assert!(matches!(rows(&mut log), Err(Error::IndexDamaged { page: 3, .. })));
        },
    ];
    for harm in harms {
        let disk = checkpointed();
        harm(&disk);
        let mut log = Harness::open(&disk).unwrap();
        assert_eq!(rows(&mut log).unwrap(), Model::new());
        assert_eq!((log.state, log.replayed), (None, vec![b"before".to_vec(), b"after!".to_vec()]));
    }
}
