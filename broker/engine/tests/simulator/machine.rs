//! What the runtime does for the engine, one step at a time, and all that can go wrong with it.
//! Only this file opens the engine, hands batches to the writer and cuts the power.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use reentry_engine::*;
use reentry_store::disk::{Disk, MemoryDisk};
use reentry_store::{Checkpoint, Options, Removal};

use crate::meter::Metered;
use crate::replica::{Replica, assert_sound};
use crate::users::names;

pub const MAX_RECONSUME_TIMES: u32 = 2;
pub const RETENTION: Duration = Duration::from_secs(40);
pub const ROOMY: u64 = 1 << 30;
/// The clock drifts back by this much at most, and the engine is not told.
pub const MAX_DRIFT: Duration = Duration::from_millis(300);
const STEPS_AT_A_TIME: usize = 20;

static PRINTS_EFFECTS: LazyLock<bool> = LazyLock::new(|| std::env::var_os("PRINT_EFFECTS").is_some());

/// How often each effect has happened.
pub type Tally = BTreeMap<&'static str, u64>;

pub struct Machine {
    pub engine: Metered,
    pub disk: MemoryDisk,
    /// The size of the file system after each restart.
    pub disk_size: u64,
    /// The limit of the directory after each restart.
    pub max_disk: Option<u64>,
    pub now: Time,
    /// The latest time that the clock has shown.
    pub latest: Time,
    pub tally: Tally,
    /// Whether the disk has been told to fail or to be full. Nothing else may stop the engine.
    pub is_sabotaged: bool,
    replica: Replica,
    /// Whether the replica is to be compared with the leader as of the next batch.
    compares_next_batch: bool,
    writer: Writer,
    checkpoint: Option<Checkpoint>,
    removal: Option<Removal>,
}

/// Does what [`Leader::open`] does, and lets the replica see each step.
fn open(disk: &MemoryDisk, config: Config, replica: &mut Replica, now: Time) -> Result<(Metered, Writer)> {
    let opened = State::open(Arc::new(disk.clone()), config.store.clone())?;
    replica.compare_with_recovered(&opened.state)?;
    let (mut engine, mut writer) = Leader::begin(opened, config, now)?;
    let batch = engine.take_batch();
    replica.receive(&batch);
    writer.write(batch)?;
    writer.sync()?;
    engine.advance(writer.progress());
    Ok((Metered::new(engine), writer))
}

impl Machine {
    pub fn new(random: &mut fastrand::Rng) -> Self {
        let store = Options {
            segment_size: random.choice([8 << 10, 16 << 10, 64 << 10]).unwrap(),
            compresses: random.u8(..4) > 0,
            index_cache_bytes: random.choice([4, 24, 1024]).unwrap() * 4096,
            checkpoint_bytes: random.choice([16 << 10, 1 << 30]).unwrap(),
            most_changed_bytes: random.choice([0, 4 << 10, 1 << 20]).unwrap(),
            max_bytes: (random.u8(..4) == 0).then(|| random.u64(350..600) << 10),
            seed: random.u64(..),
        };
        let config = Config {
            flush: if random.u8(..4) == 0 { Flush::Async } else { Flush::Sync },
            max_reconsume_times: MAX_RECONSUME_TIMES,
            retention: RETENTION,
            default_queues: 2,
            fifo_rows: [1, 1, 2, 64][store.seed as usize % 4],
            seal_key: SealKey([7; 16]),
            store,
            ..Config::default()
        };
        Self::with(config, MemoryDisk::default(), ROOMY)
    }

    pub fn with(config: Config, disk: MemoryDisk, disk_size: u64) -> Self {
        disk.set_total(disk_size);
        let now = Time::from_millis(1_800_000_000_000);
        let mut replica = Replica::new();
        let max_disk = config.store.max_bytes;
        let (engine, writer) = open(&disk, config, &mut replica, now).unwrap();
        Self {
            engine,
            writer,
            disk,
            disk_size,
            max_disk,
            now,
            latest: now,
            tally: Tally::new(),
            is_sabotaged: false,
            replica,
            compares_next_batch: false,
            checkpoint: None,
            removal: None,
        }
    }

    /// Notes that something took effect. Some user must list `effect`.
    pub fn count(&mut self, effect: &'static str) {
        *self.tally.entry(effect).or_default() += 1;
        if *PRINTS_EFFECTS {
            println!("{} ms, entry {}: {effect}", self.now.as_millis(), self.engine.last_entry());
        }
    }

    pub fn set_clock(&mut self, now: Time) {
        self.now = now;
        self.latest = self.latest.max(now);
    }

    /// Hands all that has gathered to the operating system.
    pub fn write(&mut self) -> Result<()> {
        let batch = self.engine.take_batch();
        self.replica.receive(&batch);
        if std::mem::take(&mut self.compares_next_batch) {
            self.replica.expect(self.engine.unmetered())?;
        }
        self.writer.write(batch)?;
        self.engine.advance(self.writer.progress());
        Ok(())
    }

    /// Writes and syncs all that has gathered. After this, no crash can take it.
    pub fn sync(&mut self) -> Result<()> {
        self.write()?;
        self.writer.sync()?;
        self.engine.advance(self.writer.progress());
        self.engine.unmetered();
        self.replica.apply_up_to(self.writer.durable_index());
        Ok(())
    }

    /// The checks that need no model. They run after each restart, at intervals and at the end.
    pub fn audit(&mut self) -> Result<()> {
        if self.engine.config().flush == Flush::Sync {
            assert!(self.engine.committed() <= self.writer.durable_index(), "a commit is not on disk");
        }
        self.compares_next_batch = true;
        assert_sound(self.engine.unmetered())
    }

    /// Finishes the checkpoint and the removal under way, or begins them. Other work comes between.
    pub fn do_chores(&mut self, wants_checkpoint: bool) -> Result<()> {
        if let Some(checkpoint) = self.checkpoint.take() {
            self.engine.unmetered();
            let saved = checkpoint.save(self.writer.durable_index())?;
            self.engine.checkpoint_saved(saved);
            self.count("checkpoint saved");
        } else if wants_checkpoint || self.engine.store().checkpoint_is_due() {
            self.checkpoint = Some(self.engine.checkpoint()?);
        }
        if let Some(removal) = self.removal.take() {
            removal.run(self.writer.durable_index())?;
            self.engine.files_changed()?;
            self.count("segments removed");
        }
        self.removal = self.engine.take_removal();
        if self.checkpoint.is_some() || self.removal.is_some() {
            self.sync()?;
        }
        Ok(())
    }

    /// Takes one step of retention. Gives whether there is more to do at once.
    pub fn sweep(&mut self) -> Result<bool> {
        let relocated_before = self.engine.traffic().relocated;
        names::keep_lite_topic(&mut self.engine, self.now)?;
        let names_before = names::count_left(&self.engine);
        let is_busy = self.engine.sweep(self.now)?;
        let names_left = names::count_left(&self.engine);
        for (nth, effect) in ["checker ended", "deleted name forgotten"].into_iter().enumerate() {
            if names_left[nth] < names_before[nth] {
                self.count(effect);
            }
        }
        if self.engine.traffic().relocated > relocated_before {
            self.count("records relocated");
        }
        Ok(is_busy)
    }

    /// Lets the engine do all that is due.
    pub fn finish_due_work(&mut self) -> Result<()> {
        while self.engine.next_deadline().is_some_and(|deadline| deadline <= self.now) {
            self.engine.tick(self.now)?;
        }
        Ok(())
    }

    /// Lets time pass, with some of what the broker does by itself.
    pub fn pass_time(&mut self, pause: Duration) -> Result<()> {
        self.set_clock(self.now + pause);
        for _ in 0..STEPS_AT_A_TIME {
            if self.engine.next_deadline().is_some_and(|deadline| deadline <= self.now) {
                self.engine.tick(self.now)?;
            }
        }
        for _ in 0..STEPS_AT_A_TIME {
            if !self.sweep()? {
                break;
            }
        }
        self.sync()?;
        self.do_chores(false)
    }

    /// Ends the process, perhaps with the power, and starts again, perhaps more than once.
    /// Gives the last entry that must have survived.
    pub fn restart(&mut self, random: &mut fastrand::Rng) -> u64 {
        let mut safe_entry = self.engine.committed();
        let mut config = self.engine.unmetered().config().clone();
        config.store.max_bytes = self.max_disk;
        let durable_entry = self.writer.durable_index();
        self.checkpoint = None;
        self.removal = None;
        self.is_sabotaged = false;
        self.set_clock(self.now + Duration::from_millis(1));
        loop {
            self.disk.heal();
            self.disk.set_total(self.disk_size);
            if random.u8(..4) > 0 {
                self.disk = self.disk.after_power_cut(random.u64(..));
                self.count("power cut");
                if config.flush == Flush::Async && durable_entry < safe_entry {
                    safe_entry = durable_entry;
                    self.count("power cut before an async flush");
                }
            }
            if random.u8(..4) == 0 {
                self.disk.remove_if_there(random.choice(["index", "checkpoint"]).unwrap()).unwrap();
                self.count("index rebuilt");
            }
            let fails = random.u8(..3) == 0;
            if fails {
                self.disk.fail_after(random.u64(..16));
            }
            config.store.seed = random.u64(..);
            match open(&self.disk, config.clone(), &mut self.replica, self.now) {
                Ok((engine, writer)) => {
                    self.engine = engine;
                    self.writer = writer;
                    self.disk.heal();
                    return safe_entry;
                }
                Err(Error::Store(reentry_store::Error::Io { .. })) if fails => {
                    self.count("crash during recovery");
                }
                Err(error) => panic!("{error}"),
            }
        }
    }

    pub fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let contents = |name: String| {
            let file = self.disk.open(&name).unwrap();
            (name, file.map().unwrap().slice(0..file.size().unwrap() as usize).to_vec())
        };
        self.disk.list().unwrap().into_iter().map(contents).collect()
    }
}
