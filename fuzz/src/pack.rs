//! A pack of compressed records. An input is put into a log under a good checksum, so that it is parsed.

use std::sync::Arc;

use reentry_store::disk::{Disk, MemoryDisk};
use reentry_store::{FRAME_SIZE, Finding, Location, Opened, Options, Store, Survey};

const SEGMENT: &str = "0000000001.log";
/// The top bits of a frame's size and checksum.
const PACK_BITS: u64 = 1 << 63 | 1 << 31;

/// A log that has these records, and the location of the first.
fn log_of(records: &[&[u8]], compresses: bool) -> (MemoryDisk, Store, Location) {
    let disk = MemoryDisk::default();
    let options = Options { segment_size: 64 << 10, compresses, seed: 1, ..Options::default() };
    let Opened { mut store, mut writer, .. } = Store::open(Arc::new(disk.clone()), options).unwrap();
    let mut append = |record: &&[u8]| store.append(record.len(), |buffer| buffer.extend(*record));
    let first = Vec::from_iter(records.iter().map(&mut append))[0];
    writer.write(store.take_batch()).unwrap();
    store.advance(writer.progress());
    (disk, store, first)
}

fn frame_at(disk: &MemoryDisk, position: u64) -> u64 {
    let mut frame = [0; FRAME_SIZE];
    disk.open(SEGMENT).unwrap().read_at(&mut frame, position).unwrap();
    u64::from_le_bytes(frame)
}

fn position_of(location: Location) -> u64 {
    u64::from(location.to_word() as u32)
}

pub fn examples() -> Vec<Vec<u8>> {
    let long = "a record that shrinks; ".repeat(20);
    let packs: [&[&[u8]]; 2] = [&[long.as_bytes(), b"short", long.as_bytes()], &[b"one", b"two"]];
    let contents_of = |records| {
        let (disk, _, first) = log_of(records, true);
        let size = (frame_at(&disk, position_of(first) - FRAME_SIZE as u64) ^ PACK_BITS) as u32;
        let mut pack = vec![0; size as usize];
        disk.open(SEGMENT).unwrap().read_at(&mut pack, position_of(first)).unwrap();
        pack
    };
    packs.map(contents_of).into()
}

/// A reader of one record gets what a replay of all gets, or an error.
pub fn run(input: &[u8]) -> bool {
    if input.is_empty() || input.len() > 32 << 10 {
        return false;
    }
    let (disk, store, frame) = log_of(&[input], false);
    let as_pack = frame_at(&disk, position_of(frame)) ^ PACK_BITS;
    disk.open(SEGMENT).unwrap().write_at(&as_pack.to_le_bytes(), position_of(frame)).unwrap();

    let mut is_good = true;
    let compare = |finding| {
        let Finding::Record(location, replayed) = finding else { panic!("its checksum is good") };
        match store.read(location) {
            Ok(read) if !replayed.is_empty() => assert_eq!(read, replayed),
            _ => is_good = false,
        }
        Ok::<_, ()>(())
    };
    Survey::open(Arc::new(disk)).unwrap().scan(0, compare).unwrap();
    is_good
}
