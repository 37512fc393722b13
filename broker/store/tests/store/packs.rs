//! Records are compressed together, and each can still be read by itself.

use fastrand::Rng;
use reentry_store::disk::{Disk, MemoryDisk};
use reentry_store::{Location, Options, work};

use crate::{Harness, options};

const FIRST: &str = "0000000001.log";

fn noise(random: &mut Rng, size: usize) -> Vec<u8> {
    let mut record = vec![0; size];
    random.fill(&mut record);
    record
}

fn text(random: &mut Rng, size: usize) -> Vec<u8> {
    let words = std::iter::repeat_with(|| random.choice(["order ", "shipped ", "customer ", "7 "]).unwrap());
    words.flat_map(str::bytes).take(size).collect()
}

fn bytes_of_log(log: &Harness) -> u64 {
    log.store.segment_from(1).unwrap().bytes
}

#[test]
fn a_record_reads_the_same_on_its_whole_way_to_the_disk_and_after_a_restart() {
    for seed in 0..12 {
        let (mut random, disk) = (Rng::with_seed(seed), MemoryDisk::default());
        let mut log = Harness::open(&disk).unwrap();
        let mut appended: Vec<(Location, Vec<u8>)> = Vec::new();
        for _ in 0..600 {
            let most = if random.u8(..50) == 0 { 200 << 10 } else { random.choice([4, 200, 3000]).unwrap() };
            let size = random.usize(1..most);
            let record =
                if random.u64(..12) < seed { noise(&mut random, size) } else { text(&mut random, size) };
            let location = log.append(&record);
            assert!(appended.last().is_none_or(|(last, _)| *last < location));
            appended.push((location, record));
            if random.u8(..100) == 0 {
                log.write().unwrap();
            }
            let latest = appended.len().saturating_sub(150)..appended.len();
            let (location, record) = &appended[random.usize(latest)];
            assert_eq!(log.store.read(*location).unwrap(), record, "seed {seed}");
        }
        log.sync().unwrap();
        let replayed = Harness::open(&disk).unwrap().replayed;
        assert!(replayed.iter().eq(appended.iter().map(|(_, record)| record)), "seed {seed}");
    }
}

#[test]
fn text_shrinks_unless_compression_is_off() {
    let bytes = [true, false].map(|compresses| {
        let mut log =
            Harness::open_with(&MemoryDisk::default(), Options { compresses, ..options() }).unwrap();
        let mut random = Rng::with_seed(1);
        (0..5000).for_each(|_| _ = log.append(&text(&mut random, 100)));
        log.sync().unwrap();
        bytes_of_log(&log)
    });
    assert!(bytes[0] < 250_000 && bytes[1] > 500_000, "{bytes:?}");
}

#[test]
fn noise_is_seldom_tried_and_text_after_it_shrinks_again() {
    let mut random = Rng::with_seed(1);
    let work_and_log = [true, false].map(|compresses| {
        let options = Options { compresses, segment_size: 32 << 20, ..options() };
        let mut log = Harness::open_with(&MemoryDisk::default(), options).unwrap();
        let ((), work) = work::measure(|| (0..8000).for_each(|_| _ = log.append(&noise(&mut random, 1000))));
        (work, log)
    });
    let [(tried, mut log), (untried, _)] = work_and_log;
    assert!(tried < untried + untried / 5, "{tried} and {untried}");

    let before = bytes_of_log(&log);
    (0..8000).for_each(|_| _ = log.append(&text(&mut random, 1000)));
    assert!(bytes_of_log(&log) - before < 4_500_000);
}

#[test]
fn a_flood_of_large_records_is_compressed_only_while_the_disk_is_behind() {
    let options = Options { segment_size: 128 << 20, ..options() };
    let mut log = Harness::open_with(&MemoryDisk::default(), options).unwrap();
    let shrinks = |log: &mut Harness, size: usize| {
        let before = bytes_of_log(log);
        log.append(&vec![7; size]);
        log.write().unwrap();
        bytes_of_log(log) - before < size as u64 / 2
    };
    assert!((0..512).all(|_| shrinks(&mut log, 128 << 10)));
    assert!(!shrinks(&mut log, 128 << 10));
    assert!(shrinks(&mut log, 4000));

    log.append(&vec![7; 9 << 20]);
    log.append(b"ends the entry");
    assert!(shrinks(&mut log, 128 << 10));
    assert!(!shrinks(&mut log, 128 << 10));

    log.store.note_time(1000);
    assert_eq!([(); 3].map(|()| shrinks(&mut log, 128 << 10)), [true, true, false]);
}

#[test]
fn a_flipped_bit_in_a_pack_gives_an_error_and_spares_the_other_packs() {
    let (mut random, disk) = (Rng::with_seed(1), MemoryDisk::default());
    let mut log = Harness::open(&disk).unwrap();
    let packed = [(); 3].map(|()| log.append(&text(&mut random, 150)));
    log.sync().unwrap();
    let end = bytes_of_log(&log) - 8;
    let other = log.commit(b"in the next pack");
    log.commit(&noise(&mut random, crate::SEGMENT));
    log.checkpoint(b"").unwrap();

    let file = disk.open(FIRST).unwrap();
    let start = u64::from(packed[0].to_word() as u32) - 8;
    assert!(end - start < 400, "it has been compressed");
    for position in start..end {
        let mut intact = [0];
        file.read_at(&mut intact, position).unwrap();
        file.write_at(&[intact[0] ^ 1 << (position % 8)], position).unwrap();
        let store = Harness::open(&disk).unwrap().store;
        assert!(packed.iter().all(|&location| store.read(location).is_err()), "byte {position}");
        assert_eq!(store.read(other).unwrap(), "in the next pack");
        file.write_at(&intact, position).unwrap();
    }
}

#[test]
fn batches_become_small_while_readers_hold_many_unpacked_records() {
    let mut log = Harness::open(&MemoryDisk::default()).unwrap();
    let location = log.commit(&text(&mut Rng::with_seed(1), 128 << 10));
    let at_first = log.store.largest_batch();
    assert!(at_first >= 8 << 20);
    let held = Vec::from_iter((0..512).map(|_| log.store.read(location).unwrap()));
    assert_eq!(log.store.largest_batch(), 16 << 10);
    drop(held);
    assert_eq!(log.store.largest_batch(), at_first);
}

#[test]
fn an_entry_ends_by_what_it_holds_before_compression() {
    let mut log = Harness::open(&MemoryDisk::default()).unwrap();
    (0..50).for_each(|_| _ = log.append(&[0; 100_000]));
    let extents = Vec::from_iter(log.store.take_batch().entries().iter().map(|entry| entry.extent()));
    assert_eq!(Vec::from_iter(extents.iter().map(|extent| extent.records)), [10; 5]);
    assert!(extents.iter().all(|extent| (1_000_000..1_000_100).contains(&extent.plain_bytes)));
}
