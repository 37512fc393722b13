mod index;
mod log;
mod packs;
mod runs;

use std::sync::Arc;

use reentry_store::disk::MemoryDisk;
use reentry_store::{Location, Opened, Options, Result, Store, Writer};

const SEGMENT: usize = 1 << 20;

fn options() -> Options {
    Options { segment_size: SEGMENT, index_cache_bytes: 8 * 4096, ..Options::default() }
}

struct Harness {
    store: Store,
    writer: Writer,
    state: Option<Vec<u8>>,
    replayed: Vec<Vec<u8>>,
    torn_bytes: usize,
}

impl Harness {
    fn open(disk: &MemoryDisk) -> Result<Self> {
        Self::open_with(disk, options())
    }

    fn open_with(disk: &MemoryDisk, options: Options) -> Result<Self> {
        let Opened { store, writer, state, replay, torn_bytes } =
            Store::open(Arc::new(disk.clone()), options)?;
        let checked = |(location, record): (Location, bytes::Bytes)| {
            assert_eq!(store.read(location).unwrap(), record);
            record.to_vec()
        };
        let replayed = replay.map(checked).collect();
        Ok(Self { store, writer, state: state.map(Vec::from), replayed, torn_bytes })
    }

    fn append(&mut self, record: &[u8]) -> Location {
        self.store.append(record.len(), |buffer| buffer.extend(record))
    }

    fn write(&mut self) -> Result<()> {
        self.writer.write(self.store.take_batch())?;
        self.store.advance(self.writer.progress());
        Ok(())
    }

    fn sync(&mut self) -> Result<()> {
        self.write()?;
        self.writer.sync()?;
        self.store.advance(self.writer.progress());
        Ok(())
    }

    fn commit(&mut self, record: &[u8]) -> Location {
        let location = self.append(record);
        self.sync().unwrap();
        location
    }

    fn checkpoint(&mut self, state: &[u8]) -> Result<()> {
        let checkpoint = self.store.checkpoint(state.to_vec())?;
        self.sync()?;
        self.store.checkpoint_saved(checkpoint.save(self.writer.durable_index())?);
        Ok(())
    }
}
