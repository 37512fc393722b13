//! Checking, copying and salvaging a data directory.

use std::collections::BTreeSet;

use reentry_store::{Finding, Survey};

use crate::*;

pub fn contents(disk: &MemoryDisk, name: &str) -> Vec<u8> {
    let file = disk.open(name).unwrap();
    file.map().unwrap().slice(0..file.data_end().unwrap().min(file.size().unwrap()) as usize).to_vec()
}

fn spoil(disk: &MemoryDisk, name: &str, needle: &str) -> usize {
    let position =
        contents(disk, name).windows(needle.len()).rposition(|it| it == needle.as_bytes()).unwrap();
    disk.open(name).unwrap().write_at(b"?", position as u64).unwrap();
    position
}

fn survey(disk: &MemoryDisk) -> Survey {
    Survey::open(Arc::new(disk.clone())).unwrap()
}

fn damage(disk: &MemoryDisk) -> Vec<String> {
    let mut found = Vec::new();
    let scanned = survey(disk).scan(0, |finding| {
        found.extend(if let Finding::Damage(damage) = finding { Some(damage.to_string()) } else { None });
        Ok::<_, ()>(())
    });
    scanned.map(|()| found).unwrap()
}

fn salvage(broker: &Broker) -> (Losses, Broker) {
    let target = MemoryDisk::default();
    let losses =
        Leader::salvage(survey(&broker.disk), Arc::new(target.clone()), config(), broker.now).unwrap();
    let found = examine(&target);
    assert_eq!((found.damage, found.lost, found.messages), (vec![], vec![], losses.messages));
    (losses, Broker::open(target, broker.engine.config().clone(), broker.now))
}

const FIRST: &str = "0000000001.log";

#[test]
fn a_sound_log_has_no_damage_whatever_a_power_cut_has_torn_and_salvages_to_the_same() {
    let mut broker = formats::story();
    broker.crash(0);
    assert_eq!(salvage(&broker).1.describe_contents(), broker.describe_contents());
    let route = broker.engine.route("t", None, broker.now).unwrap();
    for n in 0..3 {
        broker.engine.send(route, Outgoing::new(sized(n, 1500)), broker.now).unwrap();
        broker.writer.write(broker.engine.take_batch()).unwrap();
    }
    (0..100).for_each(|seed| assert_eq!(damage(&broker.disk.after_power_cut(seed)), [""; 0], "{seed}"));
}

#[test]
fn a_salvage_keeps_all_but_the_damaged_message_and_names_that() {
    for has_checkpoint in [false, true] {
        let mut broker = Broker::with(Config { default_queues: 1, ..config() });
        broker.consumer("g", "t");
        broker.send_all("t", &["first", "spoilt", "third"]);
        has_checkpoint.then(|| broker.checkpoint());
        spoil(&broker.disk, FIRST, "spoilt");
        let before = contents(&broker.disk, FIRST);
        assert!(matches!(&damage(&broker.disk)[..], [only] if only.contains(FIRST)));

        let (losses, mut salvaged) = salvage(&broker);
        assert_eq!(losses.lost, ["offset 1 of queue 0 of the topic t"]);
        let consumer = salvaged.consumer("g", "t");
        assert_eq!(salvaged.drain(consumer), ["id-first", "id-third"]);
        assert!(contents(&broker.disk, FIRST) == before);
    }
}

#[test]
fn the_messages_of_a_topic_whose_name_is_lost_are_kept_under_another() {
    let mut broker = Broker::with(without_compression());
    broker.send_all("nameless", &["a", "b"]);
    spoil(&broker.disk, FIRST, "nameless");
    let (losses, mut salvaged) = salvage(&broker);
    assert!(losses.lost[0].contains("salvaged-16") && salvaged.read("salvaged-16").len() == 2);
}

#[test]
fn a_name_that_is_used_again_shows_that_its_earlier_holder_was_deleted() {
    let mut broker = Broker::with(Config { default_queues: 1, ..config() });
    broker.consumer("g", "t");
    broker.send_all("t", &["deleted"]);
    let before = contents(&broker.disk, FIRST);
    broker.engine.delete_topic("t", broker.now).unwrap();
    broker.engine.flush(&mut broker.writer).unwrap();
    let after = contents(&broker.disk, FIRST);
    let deletion = (0..after.len()).rfind(|&at| before.get(at).unwrap_or(&0) != &after[at]).unwrap();
    broker.consumer("g", "t");
    broker.send_all("t", &["kept"]);
    flip_bit(&broker.disk, FIRST, deletion);

    let (losses, mut salvaged) = salvage(&broker);
    assert_eq!((losses.damage.len(), losses.messages), (1, 1));
    assert_eq!(salvaged.engine.check().unwrap(), [""; 0]);
    let consumer = salvaged.consumer("g", "t");
    assert_eq!(salvaged.drain(consumer), ["id-kept"]);
}

#[test]
fn a_lost_snapshot_is_written_again_from_the_checkpoint_and_refused_without_one() {
    let mut broker = formats::story();
    broker.restart();
    let whole = broker.describe();
    broker.disk.remove("snapshot.log").unwrap();
    let bare = broker.disk.after_power_cut(0);
    bare.remove_if_there("snapshot.log").and(bare.remove("index")).unwrap();
    let error = Leader::open(Arc::new(bare), config(), broker.now).err().unwrap();
    assert!(error.to_string().contains("no snapshot stands for it"), "{error}");
    broker.disk.sync().unwrap();
    broker.crash(0);
    broker.sweep();
    broker.restart();
    assert_eq!(broker.describe(), whole);
}

const SNAPSHOT: &str = "snapshot.log";

fn flip_bit(disk: &MemoryDisk, name: &str, position: usize) {
    let flipped = contents(disk, name)[position] ^ 1;
    disk.open(name).unwrap().write_at(&[flipped], position as u64).unwrap();
}

/// Opens `disk`, which must report the file `name` and end up sound, with all that `whole` has.
#[track_caller]
fn assert_repaired(disk: MemoryDisk, name: &str, whole: &mut Broker) {
    let mut repaired = Broker::open(disk, whole.engine.config().clone(), whole.now);
    let repairs = repaired.engine.store().repairs();
    assert!(matches!(repairs, [only] if only.contains(name)), "{name}: {repairs:?}");
    assert_eq!(repaired.describe(), whole.describe());
    repaired.restart();
    assert!(repaired.engine.store().repairs().is_empty());
    assert_eq!(damage(&repaired.disk), [""; 0]);
}

#[test]
fn damage_anywhere_in_the_snapshot_is_reported_and_repaired_from_the_index() {
    let mut broker = formats::story();
    broker.restart();
    for position in (0..contents(&broker.disk, SNAPSHOT).len()).rev().step_by(41) {
        let disk = broker.disk.after_power_cut(0);
        flip_bit(&disk, SNAPSHOT, position);
        assert_repaired(disk, SNAPSHOT, &mut broker);
    }
}

#[test]
fn a_damaged_snapshot_that_nothing_can_replace_is_refused_and_no_file_is_changed() {
    let mut broker = formats::story();
    broker.restart();
    let disk = &broker.disk;
    flip_bit(disk, SNAPSHOT, contents(disk, SNAPSHOT).len() - 20);
    flip_bit(disk, "checkpoint", 60);
    let files = || Vec::from_iter(disk.list().unwrap().iter().map(|name| contents(disk, name)));
    let before = files();
    let error = Leader::open(Arc::new(disk.clone()), config(), broker.now).err().unwrap();
    assert!(error.to_string().contains("snapshot.log at byte"), "{error}");
    assert!(files() == before);
}

#[test]
fn a_bad_snapshot_is_replaced_from_the_log_while_that_is_whole() {
    let mut broker = Broker::new();
    broker.kill("g", "t", [(text("letter"), "no card")]);
    broker.crash(0);
    let store = reentry_store::Options { seed: 2, ..config().store };
    let (elsewhere, now) = (MemoryDisk::default(), broker.now);
    Leader::salvage(survey(&broker.disk), Arc::new(elsewhere.clone()), Config { store, ..config() }, now)
        .unwrap();
    let foreign = contents(&elsewhere, SNAPSHOT);
    for bytes in [&foreign[..], &foreign[..foreign.len() - 20], b"nonsense", b""] {
        let disk = broker.disk.after_power_cut(0);
        disk.create(SNAPSHOT).unwrap().write_at(bytes, 0).unwrap();
        assert_repaired(disk, SNAPSHOT, &mut broker);
    }
}

#[test]
fn a_damaged_checkpoint_or_index_is_reported_by_name() {
    let mut broker = formats::story();
    broker.restart();
    for name in ["checkpoint", "index"] {
        let disk = broker.disk.after_power_cut(0);
        disk.open(name).unwrap().set_size(100).unwrap();
        assert_repaired(disk, &format!("{name} is damaged"), &mut broker);
    }
}

#[test]
fn a_copy_opens_with_all_that_was_written() {
    let mut broker = formats::story();
    let copy = MemoryDisk::default();
    survey(&broker.disk).copy_to(&copy).unwrap();
    broker.crash(0);
    assert_eq!(Broker::open(copy, broker.engine.config().clone(), broker.now).describe(), broker.describe());
}

/// Whatever is damaged, a salvage gives a log that opens and works, and a body that is still intact
/// in the old files and was owed is delivered.
#[test]
fn random_damage_is_always_noticed_and_salvaged() {
    let mut told = formats::story();
    let owing = told.consumer("owing", "many");
    (0..30).for_each(|n| _ = told.send("many", text(&format!("<body {n}>"))));
    told.receive(owing.at_most(10));
    told.receive(owing.at_most(10));
    told.crash(0);
    told.engine.add_commit_marker();
    told.flush();
    for seed in 0..300 {
        let (mut random, disk) = (fastrand::Rng::with_seed(seed), told.disk.after_power_cut(0));
        ["index", "checkpoint"]
            .into_iter()
            .filter(|_| seed % 3 > 0)
            .for_each(|name| disk.remove(name).unwrap());
        let logs: Vec<_> = disk.list().unwrap().into_iter().filter(|name| name.ends_with(".log")).collect();
        let (name, size) = (random.choice(&logs).unwrap(), random.choice([1, 1, 30, 512]).unwrap());
        let mut bytes = contents(&disk, name);
        let used: Vec<_> = (0..bytes.len()).filter(|&at| bytes[at] != 0).collect();
        // The last entry has none after it to show that it was on disk.
        let at = used[random.usize(..used.len() - 16)];
        let spoilt = at..(at + size).min(used[used.len() - 16]);
        bytes[spoilt].iter_mut().for_each(|byte| *byte = if seed % 2 == 0 { 0 } else { !*byte });
        disk.open(name).unwrap().write_at(&bytes, 0).unwrap();
        assert!(!damage(&disk).is_empty(), "seed {seed}: {name} at {at}");

        let target = MemoryDisk::default();
        let losses = Leader::salvage(survey(&disk), Arc::new(target.clone()), config(), told.now).unwrap();
        let mut salvaged = Broker::open(target, told.engine.config().clone(), told.now);
        let mut ids = BTreeSet::new();
        for topic in
            salvaged.engine.topic_names().iter().filter(|it| ***it == *"many" || it.starts_with("salvaged"))
        {
            let consumer = salvaged.consumer("owing", topic);
            ids.extend(salvaged.drain(consumer).into_iter().filter(|id| id.contains("<body")));
        }
        assert!(ids.len() >= 29 - size / 40, "seed {seed}: {} are left; {losses:?}", ids.len());
        salvaged.wait(1000 * HOUR);
        salvaged.sweep();
        salvaged.restart();
    }
}

#[test]
fn a_record_that_turns_up_in_the_wrong_place_is_damage_and_no_second_message() {
    let mut broker = Broker::with(without_compression());
    broker.send_all("t", &["first", &"y".repeat(2000), "third"]);
    let bytes = contents(&broker.disk, FIRST);
    let within_second = bytes.windows(9).rposition(|it| it == b"yyyyyyyyy").unwrap() - 1500;
    let first = bytes.windows(8).position(|it| it == b"id-first").unwrap();
    broker
        .disk
        .open(FIRST)
        .unwrap()
        .write_at(&bytes[first - 100..first + 100], within_second as u64)
        .unwrap();
    // Its own frame is lost too, so that the next record has to be searched for.
    let second = bytes.windows(9).position(|it| it == b"yyyyyyyyy").unwrap();
    broker.disk.open(FIRST).unwrap().write_at(&[0; 40], second as u64 - 40).unwrap();
    assert_eq!(salvage(&broker).1.read("t").iter().map(body).collect::<Vec<_>>(), ["first", "third"]);
}
