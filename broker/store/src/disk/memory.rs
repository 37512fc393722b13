use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use parking_lot::Mutex;

use super::{Disk, File, Mapping, Space};

const SECTOR: usize = 512;

/// A disk in memory, for tests. It knows what has been synced, so it can lose the rest.
#[derive(Clone, Default)]
pub struct MemoryDisk {
    directory: Arc<Mutex<Directory>>,
    countdown: FailureCountdown,
    blocks: Arc<Blocks>,
}

/// The file system's size and what the files take of it, in bytes.
struct Blocks {
    total: AtomicU64,
    taken: AtomicU64,
    most_taken: AtomicU64,
    allocating: Mutex<Allocating>,
}

/// What a [`MemoryDisk`] does when it is asked to reserve space in a file.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Allocating {
    /// It reserves the space.
    #[default]
    Reserves,
    /// It reports success and reserves nothing, as ZFS does.
    Pretends,
    /// It reports that it cannot.
    Unsupported,
}

impl Blocks {
    fn add(&self, bytes: u64) {
        let taken = self.taken.fetch_add(bytes, Relaxed) + bytes;
        self.most_taken.fetch_max(taken, Relaxed);
    }
}

impl Default for Blocks {
    fn default() -> Self {
        Self { total: (1 << 40).into(), taken: 0.into(), most_taken: 0.into(), allocating: Mutex::default() }
    }
}

#[derive(Default)]
struct Directory {
    current: BTreeMap<String, MemoryFile>,
    synced: BTreeMap<String, MemoryFile>,
}

/// The number of changes that will still succeed. `None` means that no failure is planned.
#[derive(Clone, Default)]
struct FailureCountdown(Arc<Mutex<Option<u64>>>);

impl FailureCountdown {
    fn tick(&self) -> io::Result<()> {
        match &mut *self.0.lock() {
            Some(0) => return Err(io::Error::other("simulated disk failure")),
            Some(left) => *left -= 1,
            None => {}
        }
        Ok(())
    }
}

#[derive(Clone)]
struct MemoryFile {
    content: Arc<Mutex<Content>>,
    countdown: FailureCountdown,
}

struct Content {
    /// The part of the file that takes space, except for its holes. Zeros follow, up to `size`.
    bytes: Vec<u8>,
    /// The sectors of `bytes` whose space has been given back.
    holes: BTreeSet<usize>,
    size: usize,
    blocks: Arc<Blocks>,
    /// The old contents of each sector that was written since the last sync.
    unsynced: BTreeMap<usize, Vec<u8>>,
    /// Sectors that were dropped by a failed sync. As on Linux, no later sync writes them.
    abandoned: BTreeSet<usize>,
}

impl MemoryDisk {
    /// Lets `changes` more writes, syncs or renames succeed, and fails all later ones.
    pub fn fail_after(&self, changes: u64) {
        *self.countdown.0.lock() = Some(changes);
    }

    /// Ends the failures that [`MemoryDisk::fail_after`] began.
    pub fn heal(&self) {
        *self.countdown.0.lock() = None;
    }

    /// Sets the size of the file system, as if others took or freed space. Files keep what they have.
    pub fn set_total(&self, bytes: u64) {
        self.blocks.total.store(bytes, Relaxed);
    }

    /// The space that the files take.
    pub fn taken(&self) -> u64 {
        self.blocks.taken.load(Relaxed)
    }

    /// The most that they have taken at any moment since the last power cut.
    pub fn most_taken(&self) -> u64 {
        self.blocks.most_taken.load(Relaxed)
    }

    /// Sets how it reserves space from now on.
    pub fn set_allocating(&self, allocating: Allocating) {
        *self.blocks.allocating.lock() = allocating;
    }

    /// The disk as it is after a power cut. `seed` decides whether each unsynced sector and name is kept,
    /// lost or torn.
    pub fn after_power_cut(&self, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let percent_lost = random.choice([0, 5, 50, 100]).unwrap_or_default();
        let directory = self.directory.lock();
        let names: BTreeSet<_> = directory.current.keys().chain(directory.synced.keys()).collect();
        let survivor = Self::default();
        survivor.set_total(self.blocks.total.load(Relaxed));
        survivor.set_allocating(*self.blocks.allocating.lock());
        let mut files = BTreeMap::new();
        for name in names {
            let version = if random.bool() { &directory.synced } else { &directory.current };
            let Some(file) = version.get(name) else { continue };
            let content = file.content.lock();
            let mut bytes = content.bytes.clone();
            for (sector, before) in &content.unsynced {
                if random.u8(..100) < percent_lost {
                    // A torn sector has the start of the new bytes, and the rest of the old.
                    let kept = if random.u8(..8) == 0 { random.usize(..before.len()) } else { 0 };
                    bytes[sector * SECTOR..][kept..before.len()].copy_from_slice(&before[kept..]);
                }
            }
            files.insert(name.clone(), survivor.new_file(bytes, content.holes.clone(), content.size));
        }
        *survivor.directory.lock() = Directory { current: files.clone(), synced: files };
        survivor
    }

    fn new_file(&self, bytes: Vec<u8>, holes: BTreeSet<usize>, size: usize) -> MemoryFile {
        let (unsynced, abandoned) = Default::default();
        let content = Content { bytes, holes, size, blocks: self.blocks.clone(), unsynced, abandoned };
        self.blocks.add(content.taken());
        MemoryFile { content: Arc::new(Mutex::new(content)), countdown: self.countdown.clone() }
    }
}

impl Disk for MemoryDisk {
    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.directory.lock().current.keys().cloned().collect())
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.countdown.tick()?;
        let file = self.new_file(Vec::new(), BTreeSet::new(), 0);
        MemoryFile::unlinked(self.directory.lock().current.insert(name.into(), file.clone()));
        Ok(Arc::new(file))
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(self.directory.lock().current.get(name).ok_or(io::ErrorKind::NotFound)?.clone()))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.countdown.tick()?;
        let files = &mut self.directory.lock().current;
        let file = files.remove(from).ok_or(io::ErrorKind::NotFound)?;
        MemoryFile::unlinked(files.insert(to.into(), file));
        Ok(())
    }

    fn move_into(&self, name: &str, folder: &str) -> io::Result<()> {
        self.rename(name, &format!("{folder}/{name}"))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.countdown.tick()?;
        MemoryFile::unlinked(Some(
            self.directory.lock().current.remove(name).ok_or(io::ErrorKind::NotFound)?,
        ));
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.countdown.tick()?;
        let mut directory = self.directory.lock();
        directory.synced = directory.current.clone();
        Ok(())
    }

    fn space(&self) -> io::Result<Space> {
        let total = self.blocks.total.load(Relaxed);
        Ok(Space { total, free: total.saturating_sub(self.taken()) })
    }

    fn path(&self, name: &str) -> PathBuf {
        name.into()
    }
}

impl MemoryFile {
    /// Frees the space of a file that was removed or replaced. A power cut may still bring the file back.
    fn unlinked(file: Option<Self>) {
        if let Some(file) = file {
            let content = &mut *file.content.lock();
            content.blocks.taken.fetch_sub(content.taken(), Relaxed);
            content.blocks = Arc::default();
        }
    }
}

impl Content {
    fn taken(&self) -> u64 {
        (self.bytes.len() - self.holes.len() * SECTOR) as u64
    }

    fn take_space(&mut self, range: Range<usize>) -> io::Result<()> {
        let sectors = range.start / SECTOR..range.end.div_ceil(SECTOR);
        if sectors.start * SECTOR > self.bytes.len() {
            self.holes.extend(self.bytes.len() / SECTOR..sectors.start);
            self.bytes.resize(sectors.start * SECTOR, 0);
        }
        let longer = (sectors.end * SECTOR).saturating_sub(self.bytes.len());
        let more = (longer + self.holes.range(sectors.clone()).count() * SECTOR) as u64;
        if more == 0 {
            return Ok(());
        }
        if self.blocks.taken.load(Relaxed) + more > self.blocks.total.load(Relaxed) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.blocks.add(more);
        self.holes.extract_if(sectors, |_| true).for_each(drop);
        self.bytes.extend_from_slice(&vec![0; longer]);
        Ok(())
    }

    fn punch_hole(&mut self, range: Range<usize>) {
        self.overwrite(&vec![0; range.len()], range.start);
        let before = self.taken();
        self.holes.extend(range.start.div_ceil(SECTOR)..range.end / SECTOR);
        self.blocks.taken.fetch_sub(before - self.taken(), Relaxed);
    }

    fn free_from(&mut self, start: usize) {
        let kept = start.next_multiple_of(SECTOR).min(self.bytes.len());
        let before = self.taken();
        self.bytes.truncate(kept);
        self.holes.split_off(&(kept / SECTOR));
        self.blocks.taken.fetch_sub(before - self.taken(), Relaxed);
        self.unsynced.retain(|sector, _| sector * SECTOR < kept);
    }

    fn overwrite(&mut self, bytes: &[u8], start: usize) {
        for sector in start / SECTOR..(start + bytes.len()).div_ceil(SECTOR) {
            let before = &self.bytes[sector * SECTOR..][..SECTOR];
            self.unsynced.entry(sector).or_insert_with(|| before.to_vec());
            self.abandoned.remove(&sector);
        }
        self.bytes[start..][..bytes.len()].copy_from_slice(bytes);
    }

    fn read(&self, range: Range<usize>) -> Option<Vec<u8>> {
        let mut bytes =
            self.bytes[range.start.min(self.bytes.len())..range.end.min(self.bytes.len())].to_vec();
        bytes.extend_from_slice(&vec![0; range.len() - bytes.len()]);
        (range.end <= self.size).then_some(bytes)
    }
}

impl File for MemoryFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.content.lock().size as u64)
    }

    fn taken(&self) -> io::Result<u64> {
        Ok(self.content.lock().taken())
    }

    fn data_end(&self) -> io::Result<u64> {
        Ok(self.content.lock().bytes.len() as u64)
    }

    fn has_data(&self, range: Range<u64>) -> io::Result<bool> {
        let content = self.content.lock();
        let end = content.bytes.len().min(range.end as usize);
        let mut sectors = range.start as usize / SECTOR..end.div_ceil(SECTOR);
        Ok(sectors.any(|sector| !content.holes.contains(&sector)))
    }

    fn set_size(&self, size: u64) -> io::Result<()> {
        self.countdown.tick()?;
        let mut content = self.content.lock();
        content.size = size as usize;
        content.free_from(size as usize);
        Ok(())
    }

    fn allocate(&self, range: Range<u64>) -> io::Result<()> {
        self.countdown.tick()?;
        let mut content = self.content.lock();
        let allocating = *content.blocks.allocating.lock();
        match allocating {
            Allocating::Reserves => content.take_space(range.start as usize..range.end as usize),
            Allocating::Pretends => Ok(()),
            Allocating::Unsupported => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    fn discard(&self, range: Range<u64>) -> io::Result<()> {
        self.countdown.tick()?;
        let mut content = self.content.lock();
        if range.end as usize >= content.bytes.len() {
            content.free_from(range.start as usize);
        } else {
            content.punch_hole(range.start as usize..range.end as usize);
        }
        Ok(())
    }

    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()> {
        let read = self.content.lock().read(position as usize..position as usize + buffer.len());
        read.map(|bytes| buffer.copy_from_slice(&bytes)).ok_or(io::ErrorKind::UnexpectedEof.into())
    }

    fn read_early(&self, _range: Range<u64>) -> io::Result<()> {
        Ok(())
    }

    fn write_at(&self, bytes: &[u8], position: u64) -> io::Result<()> {
        self.countdown.tick()?;
        let content = &mut *self.content.lock();
        let end = position as usize + bytes.len();
        content.take_space(position as usize..end)?;
        content.size = content.size.max(end);
        content.overwrite(bytes, position as usize);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let Content { unsynced, abandoned, .. } = &mut *self.content.lock();
        self.countdown.tick().inspect_err(|_| abandoned.extend(unsynced.keys()))?;
        unsynced.retain(|sector, _| abandoned.contains(sector));
        Ok(())
    }

    fn write_back(&self, _range: Range<u64>) -> io::Result<()> {
        // The worst that it may do is nothing.
        Ok(())
    }

    fn map(&self) -> io::Result<Arc<dyn Mapping>> {
        Ok(Arc::new(self.clone()))
    }
}

impl Mapping for MemoryFile {
    fn slice(self: Arc<Self>, range: Range<usize>) -> Bytes {
        self.content.lock().read(range).expect("the range is within the file").into()
    }

    fn copy(&self, position: usize, into: &mut [u8]) {
        self.read_at(into, position as u64).expect("the range is within the file");
    }
}
