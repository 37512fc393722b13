//! What the runtime does for the engine, a step at a time, and all that can go wrong with it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use reentry_engine::*;
use reentry_store::disk::{Disk, MemoryDisk};
use reentry_store::{Checkpoint, Options, Removal};

pub const LIMIT: u32 = 2;
pub const RETENTION: Duration = Duration::from_secs(40);
pub const ROOMY: u64 = 1 << 30;

pub type Tally = BTreeMap<&'static str, u64>;

pub struct Machine {
    pub engine: Engine,
    pub disk: MemoryDisk,
    pub now: Time,
    /// The latest that the clock has shown.
    pub latest: Time,
    pub tally: Tally,
    /// Whether the disk has been told to fail or to be full. Nothing else may stop the engine.
    pub is_sabotaged: bool,
    writer: Writer,
    checkpoint: Option<Checkpoint>,
    removal: Option<Removal>,
}

impl Machine {
    pub fn new(random: &mut fastrand::Rng) -> Self {
        let store = Options {
            segment_size: random.choice([8 << 10, 16 << 10, 64 << 10]).unwrap(),
            index_cache_bytes: random.choice([4, 24, 1024]).unwrap() * 4096,
            checkpoint_bytes: random.choice([16 << 10, 1 << 30]).unwrap(),
            max_bytes: (random.u8(..4) == 0).then(|| random.u64(350..600) << 10),
            seed: random.u64(..),
        };
        let config = Config {
            max_reconsume_times: LIMIT,
            retention: RETENTION,
            default_queues: 2,
            store,
            ..Config::default()
        };
        let (disk, now) = (MemoryDisk::default(), Time::from_millis(1_800_000_000_000));
        let (engine, writer) = Engine::open(Arc::new(disk.clone()), config, now).unwrap();
        Self {
            engine,
            writer,
            disk,
            now,
            latest: now,
            tally: Tally::new(),
            is_sabotaged: false,
            checkpoint: None,
            removal: None,
        }
    }

    pub fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }

    pub fn set_clock(&mut self, now: Time) {
        (self.now, self.latest) = (now, self.latest.max(now));
    }

    pub fn write(&mut self) -> Result<()> {
        self.writer.write(self.engine.take_batch())?;
        self.engine.advance(self.writer.progress());
        Ok(())
    }

    pub fn commit(&mut self) -> Result<()> {
        self.engine.flush(&mut self.writer)
    }

    /// Finishes the checkpoint and the removal under way, or begins them. Other work comes between.
    pub fn do_chores(&mut self, wants_checkpoint: bool) -> Result<()> {
        if let Some(checkpoint) = self.checkpoint.take() {
            self.engine.checkpoint_saved(checkpoint.save(self.writer.durable_index())?);
        } else if wants_checkpoint || self.engine.store().checkpoint_is_due() {
            self.checkpoint = Some(self.engine.checkpoint()?);
        }
        if let Some(removal) = self.removal.take() {
            removal.run(self.writer.durable_index())?;
            self.engine.removed()?;
            self.count("removal");
        }
        self.removal = self.engine.take_removal();
        if self.checkpoint.is_some() || self.removal.is_some() { self.commit() } else { Ok(()) }
    }

    pub fn sweep(&mut self, steps: usize) -> Result<()> {
        let before = self.engine.traffic().carried;
        for _ in 0..steps {
            if !self.engine.sweep(self.now)? {
                break;
            }
        }
        *self.tally.entry("carried").or_default() += self.engine.traffic().carried - before;
        Ok(())
    }

    /// Ends the process, perhaps with the power, and starts again, perhaps more than once.
    pub fn restart(&mut self, random: &mut fastrand::Rng) {
        (self.checkpoint, self.removal, self.is_sabotaged) = (None, None, false);
        let mut config = self.engine.config().clone();
        loop {
            self.disk.heal();
            self.disk.set_total(ROOMY);
            if random.u8(..4) > 0 {
                self.disk = self.disk.after_power_cut(random.u64(..));
                self.count("power cut");
            }
            if random.u8(..4) == 0 {
                self.disk.remove_if_there(random.choice(["index", "checkpoint"]).unwrap()).unwrap();
                self.count("rebuilt");
            }
            let fails = random.u8(..3) == 0;
            if fails {
                self.disk.fail_after(random.u64(..16));
            }
            config.store.seed = random.u64(..);
            match Engine::open(Arc::new(self.disk.clone()), config.clone(), self.now) {
                Ok(opened) => break (self.engine, self.writer) = opened,
                Err(Error::Store(reentry_store::Error::Io { .. })) if fails => self.count("cut in recovery"),
                Err(error) => panic!("{error}"),
            }
        }
        self.disk.heal();
    }

    pub fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let contents = |name: String| {
            let file = self.disk.open(&name).unwrap();
            (name, file.map().unwrap().slice(0..file.size().unwrap() as usize).to_vec())
        };
        self.disk.list().unwrap().into_iter().map(contents).collect()
    }
}
