//! Slots that arrive together share a row, and no caller can tell.

use std::collections::BTreeMap;

use fastrand::Rng;
use reentry_store::disk::MemoryDisk;
use reentry_store::{Slot, SlotKey};

use crate::Harness;

const QUEUES: u64 = 3;

#[derive(Default)]
struct Model {
    slots: BTreeMap<SlotKey, Slot>,
    ends: [u64; QUEUES as usize],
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
fn add_some(log: &mut Harness, model: &mut Model, queue: u64, random: &mut Rng) {
    let time = random.u64(..1 << 50);
    for _ in 0..random.usize(1..40) {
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
    for seed in 0..20 {
        let (mut random, disk) = (Rng::with_seed(seed), MemoryDisk::default());
        let (mut log, mut model) = (Harness::open(&disk).unwrap(), Model::default());
        for _ in 0..400 {
            let queue = random.u64(..QUEUES);
            let offset = model.ends[queue as usize].saturating_sub(random.u64(..100));
            let index = log.store.index();
            assert_eq!(index.slot(queue, offset).unwrap(), model.slots.get(&[queue, offset]).copied());
            assert_eq!(index.slot_from(queue, offset).unwrap(), model.first_from([queue, offset]));
            match random.u8(..20) {
                0..6 => add_some(&mut log, &mut model, queue, &mut random),
                6..13 => {
                    assert_eq!(
                        index.remove_slot(queue, offset).unwrap(),
                        model.slots.remove(&[queue, offset])
                    )
                }
                13..16 => {
                    let to_queue = random.u64(..QUEUES);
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
                    log = Harness::open(&disk).unwrap();
                }
            }
        }
        let index = log.store.index();
        index.check(|problem| panic!("seed {seed}: {problem}")).unwrap();
        let expected = model.slots.iter().map(|(&[queue, _], &slot)| (queue, slot));
        assert!(index.slots().map(Result::unwrap).eq(expected), "seed {seed}");
    }
}
