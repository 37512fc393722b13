//! Reserves space in a file. When a write finds the disk full, a part of that space is freed for it. So the
//! store can continue and clean up, even when other programs have taken all free space.
//!
//! The file counts towards the store's own limit too. So it also shrinks before a write that would
//! take the directory over that limit.

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};

use parking_lot::Mutex;

use super::patience::wait_for_space;
use super::{Disk, File, Mapping, Space, is_full};

pub(crate) const RESERVE_FILE: &str = "reserve";
/// Allocating is slow on some file systems, so the reserve grows by at most this much at a time.
const GROWTH: u64 = 32 << 20;
/// The same where the space has to be written to.
const GROWTH_BY_WRITING: u64 = 4 << 20;
/// At the limit of the directory, the reserve shrinks by at least this much at a time.
const STEP_AT_LIMIT: u64 = 64 << 10;
pub(crate) const BLOCK: u64 = 4096;

/// What the store could take in all, when it was last measured.
#[derive(Clone, Copy)]
pub(crate) struct Capacity {
    /// With the free space of the file system.
    pub expected: u64,
    /// Without it, because other programs may have taken that.
    pub certain: u64,
}

impl Capacity {
    pub const UNKNOWN: Self = Self { expected: u64::MAX / 2, certain: 0 };
}

#[derive(Clone)]
pub(crate) struct Reserved(Arc<Reserve>);

struct Reserve {
    disk: Arc<dyn Disk>,
    resizing: Mutex<()>,
    was_drawn_on: AtomicBool,
    /// Whether the file system has shown that it reserves no space that is not written to.
    must_be_written: AtomicBool,
    /// How much may be written before the reserve has to make way for the store's limit.
    allowance: AtomicI64,
}

impl Reserved {
    pub fn new(disk: Arc<dyn Disk>) -> Self {
        Self(Arc::new(Reserve {
            disk,
            resizing: Mutex::new(()),
            was_drawn_on: false.into(),
            must_be_written: false.into(),
            allowance: i64::MAX.into(),
        }))
    }

    /// Whether a write has found the disk full since the last [`Reserved::resize`].
    pub fn was_drawn_on(&self) -> bool {
        self.0.was_drawn_on.load(Relaxed)
    }

    /// Makes each write take its space from the reserve, until the next [`Reserved::resize`].
    pub fn assume_at_limit(&self) {
        self.0.allowance.store(0, Relaxed);
    }

    /// Resizes the reserve towards `wanted`, as far as there is space. The reserve and all later writes
    /// share `allowed`. Returns the space that it really holds.
    pub fn resize(&self, wanted: u64, allowed: u64) -> io::Result<u64> {
        let _resizing = self.0.resizing.lock();
        self.0.was_drawn_on.store(false, Relaxed);
        let file = match self.0.disk.open(RESERVE_FILE).or_else(|_| self.0.disk.create(RESERVE_FILE)) {
            Err(error) if is_full(&error) => return Ok(0),
            file => file?,
        };
        let size = file.size()?;
        let target = wanted.min(allowed).min(size + self.0.disk.space()?.free) / BLOCK * BLOCK;
        if target < size {
            file.set_size(target)?;
        }
        match self.grow(&*file, target) {
            Err(error) if is_full(&error) => file.set_size(size.min(file.size()?))?,
            grown => grown?,
        }
        let size = file.size()?;
        self.0.allowance.store(allowed.saturating_sub(size).try_into().unwrap_or(i64::MAX), Relaxed);
        Ok(size.min(file.taken()?))
    }

    fn grow(&self, file: &dyn File, target: u64) -> io::Result<()> {
        if !self.0.must_be_written.load(Relaxed) {
            if grow_by_allocating(file, target)? {
                return Ok(());
            }
            self.0.must_be_written.store(true, Relaxed);
            file.set_size(0)?;
        }
        grow_by_writing(file, target)
    }

    fn with_space<T>(&self, bytes: usize, mut change: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        self.keep_within_limit(bytes as u64);
        loop {
            match change() {
                Err(error) if is_full(&error) && (self.draw_on(bytes as u64) || wait_for_space()) => {}
                done => return done,
            }
        }
    }

    /// Each write counts, even one over old bytes. The next resize makes up for that.
    fn keep_within_limit(&self, bytes: u64) {
        let needed = bytes.next_multiple_of(BLOCK) as i64;
        let left = self.0.allowance.fetch_sub(needed, Relaxed) - needed;
        if left < 0 {
            let given = self.give_back(left.unsigned_abs().max(STEP_AT_LIMIT)).unwrap_or(0);
            if given == 0 {
                self.0.allowance.store(i64::MAX, Relaxed);
            } else {
                self.0.allowance.fetch_add(given as i64, Relaxed);
            }
        }
    }

    /// Gives whether the reserve had anything left. It frees no more than the write needs, because
    /// another program may take the rest.
    fn draw_on(&self, bytes: u64) -> bool {
        self.0.was_drawn_on.store(true, Relaxed);
        self.give_back(bytes).is_ok_and(|given| given > 0)
    }

    /// Frees at least `bytes`, or all that there is. Returns how much that was.
    fn give_back(&self, bytes: u64) -> io::Result<u64> {
        let _resizing = self.0.resizing.lock();
        let file = self.0.disk.open(RESERVE_FILE)?;
        let size = file.size()?;
        let given = bytes.max(1).next_multiple_of(BLOCK).min(size);
        file.set_size(size - given).map(|()| given)
    }

    fn wrap(&self, file: Arc<dyn File>) -> Arc<dyn File> {
        Arc::new(ReservedFile { file, reserved: self.clone() })
    }
}

/// Gives whether the file then holds all of its size.
fn grow_by_allocating(file: &dyn File, target: u64) -> io::Result<bool> {
    let size = file.size()?;
    let end = target.min(size + GROWTH);
    if end > size {
        match file.allocate(size..end) {
            Err(error) if error.kind() == io::ErrorKind::Unsupported => return Ok(false),
            allocated => allocated?,
        }
        file.set_size(end)?;
    }
    Ok(file.taken()? >= end)
}

/// The bytes are random, because a file system that compresses would store zeros in no space.
fn grow_by_writing(file: &dyn File, target: u64) -> io::Result<()> {
    let size = file.size()?;
    if target <= size {
        return Ok(());
    }
    let mut filling = vec![0; (target - size).min(GROWTH_BY_WRITING) as usize];
    fastrand::Rng::with_seed(size).fill(&mut filling);
    file.write_at(&filling, size)
}

impl Disk for Reserved {
    fn list(&self) -> io::Result<Vec<String>> {
        self.0.disk.list()
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.with_space(0, || self.0.disk.create(name)).map(|file| self.wrap(file))
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.0.disk.open(name).map(|file| self.wrap(file))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.with_space(0, || self.0.disk.rename(from, to))
    }

    fn move_into(&self, name: &str, folder: &str) -> io::Result<()> {
        self.with_space(0, || self.0.disk.move_into(name, folder))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.with_space(0, || self.0.disk.remove(name))
    }

    fn sync(&self) -> io::Result<()> {
        self.0.disk.sync()
    }

    fn space(&self) -> io::Result<Space> {
        self.0.disk.space()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.disk.path(name)
    }
}

struct ReservedFile {
    file: Arc<dyn File>,
    reserved: Reserved,
}

impl File for ReservedFile {
    fn size(&self) -> io::Result<u64> {
        self.file.size()
    }

    fn taken(&self) -> io::Result<u64> {
        self.file.taken()
    }

    fn data_end(&self) -> io::Result<u64> {
        self.file.data_end()
    }

    fn has_data(&self, range: Range<u64>) -> io::Result<bool> {
        self.file.has_data(range)
    }

    fn set_size(&self, size: u64) -> io::Result<()> {
        self.reserved.with_space(0, || self.file.set_size(size))
    }

    fn allocate(&self, range: Range<u64>) -> io::Result<()> {
        self.reserved.keep_within_limit(range.end - range.start);
        self.file.allocate(range)
    }

    fn discard(&self, range: Range<u64>) -> io::Result<()> {
        self.file.discard(range)
    }

    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()> {
        self.file.read_at(buffer, position)
    }

    fn read_early(&self, range: Range<u64>) -> io::Result<()> {
        self.file.read_early(range)
    }

    fn write_at(&self, bytes: &[u8], position: u64) -> io::Result<()> {
        self.reserved.with_space(bytes.len(), || self.file.write_at(bytes, position))
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync()
    }

    fn write_back(&self, range: Range<u64>) -> io::Result<()> {
        self.file.write_back(range)
    }

    fn map(&self) -> io::Result<Arc<dyn Mapping>> {
        self.file.map()
    }
}
