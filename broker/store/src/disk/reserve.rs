//! Reserves space in a file. When a write finds the disk full, a part of that space is freed for it. So the
//! store can continue and clean up, even when other programs have taken all free space.

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::{Disk, File, Mapping, Space, is_full};

pub(super) const RESERVE_FILE: &str = "reserve";
/// Allocating is slow on some file systems, so the reserve grows by at most this much at a time.
const GROWTH: u64 = 32 << 20;

#[derive(Clone)]
pub(crate) struct Reserved(Arc<Reserve>);

struct Reserve {
    disk: Arc<dyn Disk>,
    resizing: Mutex<()>,
    was_drawn_on: AtomicBool,
}

impl Reserved {
    pub fn new(disk: Arc<dyn Disk>) -> Self {
        Self(Arc::new(Reserve { disk, resizing: Mutex::new(()), was_drawn_on: false.into() }))
    }

    /// Whether a write has found the disk full since the last [`Reserved::resize`].
    pub fn was_drawn_on(&self) -> bool {
        self.0.was_drawn_on.load(Ordering::Relaxed)
    }

    /// Resizes the reserve towards `wanted`, as far as there is space. Returns its new size.
    pub fn resize(&self, wanted: u64) -> io::Result<u64> {
        let _resizing = self.0.resizing.lock();
        self.0.was_drawn_on.store(false, Ordering::Relaxed);
        let file = match self.0.disk.open(RESERVE_FILE).or_else(|_| self.0.disk.create(RESERVE_FILE)) {
            Err(error) if is_full(&error) => return Ok(0),
            file => file?,
        };
        let (size, free) = (file.size()?, self.0.disk.space()?.free);
        let target = wanted.min(size + free.min(GROWTH));
        match if target > size { file.allocate(size..target) } else { Ok(()) } {
            Err(error) if is_full(&error) || error.kind() == io::ErrorKind::Unsupported => {
                file.set_size(size).map(|()| size)
            }
            grown if target == size => grown.map(|()| size),
            grown => grown.and_then(|()| file.set_size(target)).map(|()| target),
        }
    }

    fn with_space<T>(&self, bytes: usize, mut change: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        loop {
            match change() {
                Err(error) if is_full(&error) && self.give_back(bytes as u64).unwrap_or(false) => {}
                done => return done,
            }
        }
    }

    fn give_back(&self, bytes: u64) -> io::Result<bool> {
        let _resizing = self.0.resizing.lock();
        self.0.was_drawn_on.store(true, Ordering::Relaxed);
        let file = self.0.disk.open(RESERVE_FILE)?;
        let size = file.size()?;
        file.set_size(size.saturating_sub(bytes.max(size / 64).max(4096))).map(|()| size > 0)
    }

    fn wrap(&self, file: Arc<dyn File>) -> Arc<dyn File> {
        Arc::new(ReservedFile { file, reserved: self.clone() })
    }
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

    fn data_end(&self) -> io::Result<u64> {
        self.file.data_end()
    }

    fn set_size(&self, size: u64) -> io::Result<()> {
        self.reserved.with_space(0, || self.file.set_size(size))
    }

    fn allocate(&self, range: Range<u64>) -> io::Result<()> {
        self.file.allocate(range)
    }

    fn discard(&self, range: Range<u64>) -> io::Result<()> {
        self.file.discard(range)
    }

    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()> {
        self.file.read_at(buffer, position)
    }

    fn write_at(&self, bytes: &[u8], position: u64) -> io::Result<()> {
        self.reserved.with_space(bytes.len(), || self.file.write_at(bytes, position))
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync()
    }

    fn map(&self) -> io::Result<Arc<dyn Mapping>> {
        self.file.map()
    }
}
