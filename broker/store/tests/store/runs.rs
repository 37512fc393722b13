//! Slots that arrive together share a row, and those of many queues are staged. No caller can tell.

use std::collections::BTreeMap;

use fastrand::Rng;
use reentry_store::disk::MemoryDisk;
use reentry_store::{Options, Slot, SlotKey, work};

use crate::{Harness, options};

struct Model {
    slots: BTreeMap<SlotKey, Slot>,
    ends: Vec<u64>,
}

impl Model {
    fn next_offset(&mut self, queue: u64) -> u64 {
        self.ends[queue as usize] += 1;
        self.ends[queue as usize] - 1
    }

    fn first_from(&self, [queue, offset]: SlotKey) -> Option<Slot> {
        self.slots.range([queue, offset]..[queue + 1, 0]).next().map(|(_, &slot)| slot)
    }
}

/// Most of its slots can share a row with the one before.
fn add_some(log: &mut Harness, model: &mut Model, queue: u64, count: usize, random: &mut Rng) {
    let time = random.u64(..1 << 50);
    for _ in 0..count {
        let mut odd = |usual: u32, most: u32| if random.u8(..40) == 0 { random.u32(..most) } else { usual };
        let (weight, overhead, hint, flags) = (odd(90, 9000), odd(50, 70) + 8, odd(7, 4096), odd(3, 4));
        let record = log.append(b"message");
        let (offset, size) = (model.next_offset(queue), weight + overhead);
        let slot = Slot { offset, record, time, hint: hint as u16, size, weight, flags: flags as u8 };
        log.store.index().add_slot(queue, slot).unwrap();
        model.slots.insert([queue, offset], slot);
    }
}

#[test]
fn slots_behave_as_a_map_however_they_are_grouped() {
    for seed in 0..30 {
        let (mut random, disk) = (Rng::with_seed(seed), MemoryDisk::default());
        // The cache has 8 pages, and the journal of staged slots 128 rows.
        let queues = if seed % 2 == 0 { 3 } else { 30 };
        let open = || Harness::open_with(&disk, Options { segment_size: 32 << 10, ..options() }).unwrap();
        let (mut log, mut model) = (open(), Model { slots: BTreeMap::new(), ends: vec![0; queues as usize] });
        for _ in 0..400 {
            let queue = random.u64(..queues);
            let distance = random.choice([4, 100]).unwrap();
            let offset = model.ends[queue as usize].saturating_sub(random.u64(..distance));
            let index = log.store.index();
            assert_eq!(index.slot(queue, offset).unwrap(), model.slots.get(&[queue, offset]).copied());
            assert_eq!(index.slot_from(queue, offset).unwrap(), model.first_from([queue, offset]));
            match random.u8(..20) {
                0..3 => add_some(&mut log, &mut model, queue, random.usize(1..40), &mut random),
                3..6 => (0..queues).for_each(|queue| add_some(&mut log, &mut model, queue, 1, &mut random)),
                6..13 => {
                    assert_eq!(
                        index.remove_slot(queue, offset).unwrap(),
                        model.slots.remove(&[queue, offset])
                    )
                }
                13..16 => {
                    let to_queue = random.u64(..queues);
                    let to = [to_queue, model.next_offset(to_queue)];
                    let copy =
                        model.slots.get(&[queue, offset]).map(|&it| Slot { offset: to[1], time: 5, ..it });
                    assert_eq!(index.share_slot([queue, offset], to, 5).unwrap(), copy);
                    model.slots.extend(copy.map(|copy| (to, copy)));
                }
                16..19 => {
                    let (end, mut removed) = (offset + random.u64(..40), Vec::new());
                    index.remove_slots(queue, offset..end, |slot| removed.push(slot)).unwrap();
                    removed.sort_by_key(|slot| slot.offset);
                    let expected = model.slots.extract_if([queue, offset]..[queue, end], |_, _| true);
                    assert_eq!(removed, Vec::from_iter(expected.map(|(_, slot)| slot)));
                }
                _ => {
                    log.checkpoint(b"").unwrap();
                    log = open();
                }
            }
        }
        let index = log.store.index();
        index.check(|problem| panic!("seed {seed}: {problem}")).unwrap();
        let expected = model.slots.iter().map(|(&[queue, _], &slot)| (queue, slot));
        assert!(index.slots().map(Result::unwrap).eq(expected), "seed {seed}");
    }
}

#[test]
fn queues_that_grow_in_turn_do_not_cost_a_page_for_each_slot() {
    const QUEUES: u64 = 300;
    /// Reading a page and writing one are 64 units together.
    const MOST_WORK: u64 = 24;
    let options = Options { index_cache_bytes: 64 * 4096, ..options() };
    let mut log = Harness::open_with(&MemoryDisk::default(), options).unwrap();
    let record = log.commit(b"message");
    let slot = |offset| Slot { offset, record, time: offset, hint: 7, size: 9, weight: 8, flags: 3 };
    let index = log.store.index();
    let mut add = |offsets: std::ops::Range<u64>| {
        for offset in offsets {
            (0..QUEUES).for_each(|queue| index.add_slot(queue, slot(offset)).unwrap());
        }
    };
    add(0..100);
    let ((), work) = work::measure(|| add(100..200));
    assert!(work < MOST_WORK * 100 * QUEUES, "{} units for each slot", work / 100 / QUEUES);
    assert!((0..QUEUES).all(|queue| index.slot(queue, 199).unwrap() == Some(slot(199))));
}
