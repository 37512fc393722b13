//! The promise: what was synced survives any power cut, an unfinished write is cut away, and
//! damage to what was once on disk is refused by file and position.

use reentry_store::disk::{Disk, MemoryDisk, OsDisk};
use reentry_store::{Error, FORMAT_VERSION, Options};

use crate::{Harness, SEGMENT, options};

const FIRST: &str = "0000000001.log";
const SECOND: &str = "0000000002.log";

fn contents(disk: &MemoryDisk, name: &str) -> Vec<u8> {
    let file = disk.open(name).unwrap();
    let mut bytes = vec![0; file.size().unwrap() as usize];
    file.read_at(&mut bytes, 0).unwrap();
    bytes
}

fn position_of(disk: &MemoryDisk, name: &str, needle: &[u8]) -> u64 {
    contents(disk, name).windows(needle.len()).position(|window| window == needle).unwrap() as u64
}

fn spoil(disk: &MemoryDisk, name: &str, needle: &[u8]) -> u64 {
    let position = position_of(disk, name, needle);
    disk.open(name).unwrap().write_at(b"?", position).unwrap();
    position
}

fn refusal(disk: &MemoryDisk) -> (String, u64) {
    match Harness::open(disk).err().expect("the log should be refused") {
        Error::LogDamaged { path, position, .. } => (path.display().to_string(), position),
        other => panic!("{other}"),
    }
}

#[test]
fn a_record_is_readable_at_every_stage() {
    let mut log = Harness::open(&MemoryDisk::default()).unwrap();
    let first = log.append(b"first");
    assert_eq!(log.store.read(first).unwrap(), "first");
    let batch = log.store.take_batch();
    let second = log.append(b"second");
    assert_eq!(log.store.read(first).unwrap(), "first");
    log.writer.write(batch).unwrap();
    log.sync().unwrap();
    assert_eq!(log.store.read(first).unwrap(), "first");
    assert_eq!(log.store.read(second).unwrap(), "second");
    assert_eq!(log.store.unwritten_bytes(), 0);
}

#[test]
fn an_entry_larger_than_a_segment_gets_its_own() {
    let disk = MemoryDisk::default();
    let mut log = Harness::open(&disk).unwrap();
    let records = [vec![1; 3 * SEGMENT + 1], b"small".to_vec(), vec![2; 2 * SEGMENT]];
    records.iter().for_each(|record| _ = log.append(record));
    log.sync().unwrap();
    assert_eq!(Harness::open(&disk).unwrap().replayed, records);
    assert_eq!(contents(&disk, "0000000003.log").len(), SEGMENT);
}

#[test]
fn power_cuts_keep_all_that_was_synced_and_a_prefix_of_the_rest() {
    let mut torn_tails = 0;
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut disk = MemoryDisk::default();
        let (mut appended, mut synced) = (Vec::<Vec<u8>>::new(), 0);
        for _ in 0..8 {
            // The failure also strikes during recovery.
            disk.fail_after(random.u64(..40));
            if let Ok(mut log) = Harness::open(&disk) {
                assert!(log.replayed.len() >= synced, "seed {seed} lost a synced record");
                assert!(appended.starts_with(&log.replayed), "seed {seed} altered a record");
                torn_tails += usize::from(log.torn_bytes > 0);
                appended.truncate(log.replayed.len());
                synced = appended.len();
                loop {
                    for _ in 0..random.usize(1..4) {
                        let size = if random.u8(..20) == 0 { 400_000 } else { random.usize(1..3000) };
                        appended.push(vec![random.u8(..); size]);
                        log.append(&appended[appended.len() - 1]);
                    }
                    match random.bool() {
                        true if log.sync().is_ok() => synced = appended.len(),
                        false if log.write().is_ok() => {}
                        _ => break,
                    }
                }
            }
            disk = disk.after_power_cut(random.u64(..));
        }
        assert!(Harness::open(&disk).unwrap().replayed.len() >= synced, "seed {seed}");
    }
    assert!(torn_tails > 10, "only {torn_tails} torn tails were met");
}

#[test]
fn an_intact_entry_behind_a_torn_one_is_cut_and_never_returns() {
    let disk = MemoryDisk::default();
    let mut log = Harness::open(&disk).unwrap();
    log.commit(b"kept");
    for record in [b"torn", b"late"] {
        log.append(record);
        log.write().unwrap();
    }
    spoil(&disk, FIRST, b"torn");
    let mut log = Harness::open(&disk).unwrap();
    assert_eq!(log.replayed, [b"kept"]);
    log.commit(b"anew");
    assert_eq!(Harness::open(&disk).unwrap().replayed, [b"kept", b"anew"]);
}

#[test]
fn damage_in_the_middle_is_refused_and_nothing_is_changed() {
    let disk = MemoryDisk::default();
    let mut log = Harness::open_with(&disk, Options { compresses: false, ..options() }).unwrap();
    [b"one", b"two", b"end"].iter().for_each(|record| _ = log.commit(*record));
    let position = spoil(&disk, FIRST, b"two");
    let before = contents(&disk, FIRST);
    assert_eq!(refusal(&disk), (FIRST.into(), position - 48));
    assert_eq!(contents(&disk, FIRST), before);
}

#[test]
fn every_flipped_bit_in_an_entry_before_a_commit_marker_is_refused() {
    let disk = MemoryDisk::default();
    let mut log = Harness::open(&disk).unwrap();
    log.commit(b"the last");
    log.store.add_commit_marker();
    log.write().unwrap();
    assert!(!log.store.needs_commit_marker());
    let (file, intact) = (disk.open(FIRST).unwrap(), contents(&disk, FIRST));
    for position in 4096..4096 + 56 {
        file.write_at(&[intact[position] ^ 1 << (position % 8)], position as u64).unwrap();
        assert_eq!(refusal(&disk), (FIRST.into(), 4096), "byte {position}");
        file.write_at(&intact[position..=position], position as u64).unwrap();
    }
}

#[test]
fn a_checkpoint_proves_that_its_entries_were_on_disk() {
    let disk = MemoryDisk::default();
    let mut log = Harness::open(&disk).unwrap();
    log.append(b"covered");
    log.checkpoint(b"state").unwrap();
    spoil(&disk, FIRST, b"covered");
    assert_eq!(refusal(&disk), (FIRST.into(), 4096));
}

fn two_segments() -> (MemoryDisk, Harness, reentry_store::Location) {
    let disk = MemoryDisk::default();
    let mut log = Harness::open(&disk).unwrap();
    let early = log.commit(b"early");
    log.commit(&vec![7; SEGMENT]);
    (disk, log, early)
}

#[test]
fn missing_short_and_foreign_segments_are_refused() {
    let (disk, ..) = two_segments();
    disk.remove(FIRST).unwrap();
    assert_eq!(refusal(&disk), (FIRST.into(), 0));

    let (disk, mut log, _) = two_segments();
    log.checkpoint(b"").unwrap();
    disk.remove(SECOND).unwrap();
    assert_eq!(refusal(&disk).0, SECOND);
    disk.remove(FIRST).unwrap();
    assert_eq!(refusal(&disk).0, FIRST);

    let (disk, ..) = two_segments();
    let head = contents(&disk, SECOND);
    disk.create(SECOND).unwrap().write_at(&head[..9000], 0).unwrap();
    assert_eq!(refusal(&disk), (SECOND.into(), 9000));

    let (other, ..) = two_segments();
    other.create(SECOND).unwrap().write_at(&head, 0).unwrap();
    assert_eq!(refusal(&other), (SECOND.into(), 0));
}

#[test]
fn damage_behind_the_checkpoint_fails_the_read() {
    let (disk, mut log, early) = two_segments();
    log.checkpoint(b"").unwrap();
    spoil(&disk, FIRST, b"early");
    let error = Harness::open(&disk).unwrap().store.read(early).unwrap_err().to_string();
    assert!(error.contains(&format!("{FIRST} at byte {}", early.to_word() as u32)), "{error}");
}

#[test]
fn a_newer_format_is_refused() {
    let (disk, ..) = two_segments();
    let mut header = contents(&disk, SECOND)[..40].to_vec();
    header[8] += 1;
    header.extend(crc32fast::hash(&header).to_le_bytes());
    disk.open(SECOND).unwrap().write_at(&header, 0).unwrap();
    let refusal = Harness::open(&disk).err();
    assert!(matches!(refusal, Some(Error::NewerFormat { version, .. }) if version == FORMAT_VERSION + 1));
}

#[test]
fn a_failed_sync_is_never_tried_again() {
    let disk = MemoryDisk::default();
    let mut log = Harness::open(&disk).unwrap();
    log.append(b"doomed");
    log.write().unwrap();
    disk.fail_after(0);
    assert!(matches!(log.sync(), Err(Error::Io { action: "sync", .. })));
    disk.heal();
    assert!(matches!(log.sync(), Err(Error::Stopped)));

    // A restart finds the entry in the page cache, and from then on answers for it.
    assert_eq!(Harness::open(&disk).unwrap().replayed, [b"doomed"]);
    (0..20).for_each(|seed| {
        assert_eq!(Harness::open(&disk.after_power_cut(seed)).unwrap().replayed, [b"doomed"])
    });
}

#[test]
fn a_data_directory_has_one_owner() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("made/on/demand");
    let owner = OsDisk::lock(&path).unwrap();
    assert!(matches!(OsDisk::lock(&path), Err(Error::Locked { .. })));
    drop(owner);
    OsDisk::lock(&path).unwrap();
}

#[test]
fn the_lock_is_on_a_file_for_other_hosts_and_on_the_directory_for_older_releases() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path();
    for locked in [path.join("lock"), path.into()] {
        let owner = OsDisk::lock(path).unwrap();
        let rival = std::fs::File::open(&locked).unwrap();
        assert!(matches!(rival.try_lock(), Err(std::fs::TryLockError::WouldBlock)), "{locked:?}");
        drop(owner);

        rival.try_lock().unwrap();
        assert!(matches!(OsDisk::lock(path), Err(Error::Locked { .. })), "{locked:?}");
        OsDisk::read_only(path).unwrap();
    }
}

#[test]
fn a_burst_is_several_entries_that_read_back_at_every_stage() {
    let (disk, options) =
        (MemoryDisk::default(), reentry_store::Options { segment_size: 16 << 20, ..crate::options() });
    let mut log = Harness::open_with(&disk, options.clone()).unwrap();
    let records = [400, 400, 400, 1500, 1, 400].map(|kibibytes| vec![kibibytes as u8; kibibytes << 10]);
    let (first_entry, locations) = (log.store.last_index(), records.each_ref().map(|it| log.append(it)));
    assert_eq!(log.store.last_index() - first_entry, 4);
    for _ in 0..2 {
        assert!(locations.map(|location| log.store.read(location).unwrap()) == records);
        log.sync().unwrap();
    }
    assert!(Harness::open_with(&disk.after_power_cut(0), options).unwrap().replayed == records);
}

#[test]
fn small_entries_go_over_blocks_that_have_been_written_before_and_large_ones_do_not() {
    let entries_over_written_blocks = |size: usize| {
        let disk = MemoryDisk::default();
        // Only what has been written then counts as data.
        disk.set_allocating(reentry_store::disk::Allocating::Pretends);
        let options = Options { compresses: false, segment_size: 16 << 20, ..options() };
        let mut log = Harness::open_with(&disk, options.clone()).unwrap();
        let file = disk.open("0000000001.log").unwrap();
        let mut count = 0;
        for _ in 0..200 {
            let written = file.data_end().unwrap();
            log.commit(&vec![1; size]);
            count += usize::from(log.store.segment_from(1).unwrap().bytes <= written);
        }
        let reopened = Harness::open_with(&disk.after_power_cut(0), options).unwrap();
        assert_eq!((reopened.replayed.len(), reopened.torn_bytes), (200, 0));
        count
    };
    assert!(entries_over_written_blocks(1000) > 150);
    assert_eq!(entries_over_written_blocks(20_000), 0);
}
