use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::{Disk, File, Mapping};

const SECTOR: usize = 512;

/// A disk in memory, for tests. It knows what has been synced, so it can lose the rest.
#[derive(Clone, Default)]
pub struct MemoryDisk {
    directory: Arc<Mutex<Directory>>,
    fuse: Fuse,
}

#[derive(Default)]
struct Directory {
    current: BTreeMap<String, MemoryFile>,
    synced: BTreeMap<String, MemoryFile>,
}

/// How many more changes succeed, if that is limited.
#[derive(Clone, Default)]
struct Fuse(Arc<Mutex<Option<u64>>>);

impl Fuse {
    fn burn(&self) -> io::Result<()> {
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
    fuse: Fuse,
}

#[derive(Default)]
struct Content {
    bytes: Vec<u8>,
    /// What each sector written since the last sync held before.
    unsynced: BTreeMap<usize, Vec<u8>>,
    /// Sectors that a failed sync has given up on, as Linux does: no later sync writes them.
    abandoned: BTreeSet<usize>,
}

impl MemoryDisk {
    /// Lets `changes` more writes, syncs or renames succeed, and fails all later ones.
    pub fn fail_after(&self, changes: u64) {
        *self.fuse.0.lock() = Some(changes);
    }

    /// Ends the failures that [`MemoryDisk::fail_after`] began.
    pub fn heal(&self) {
        *self.fuse.0.lock() = None;
    }

    /// The disk as found after a power cut: each unsynced sector and name is kept or lost, by `seed`.
    pub fn after_power_cut(&self, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let percent_lost = random.choice([0, 5, 50, 100]).unwrap_or_default();
        let directory = self.directory.lock();
        let names: BTreeSet<_> = directory.current.keys().chain(directory.synced.keys()).collect();
        let survivor = Self::default();
        let mut files = BTreeMap::new();
        for name in names {
            let version = if random.bool() { &directory.synced } else { &directory.current };
            let Some(file) = version.get(name) else { continue };
            let content = file.content.lock();
            let mut bytes = content.bytes.clone();
            for (sector, before) in &content.unsynced {
                if random.u8(..100) < percent_lost {
                    bytes[sector * SECTOR..][..before.len()].copy_from_slice(before);
                }
            }
            files.insert(name.clone(), survivor.new_file(bytes));
        }
        *survivor.directory.lock() = Directory { current: files.clone(), synced: files };
        survivor
    }

    fn new_file(&self, bytes: Vec<u8>) -> MemoryFile {
        let content = Content { bytes, ..Content::default() };
        MemoryFile { content: Arc::new(Mutex::new(content)), fuse: self.fuse.clone() }
    }
}

impl Disk for MemoryDisk {
    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.directory.lock().current.keys().cloned().collect())
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.fuse.burn()?;
        let file = self.new_file(Vec::new());
        self.directory.lock().current.insert(name.into(), file.clone());
        Ok(Arc::new(file))
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(self.directory.lock().current.get(name).ok_or(io::ErrorKind::NotFound)?.clone()))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.fuse.burn()?;
        let files = &mut self.directory.lock().current;
        let file = files.remove(from).ok_or(io::ErrorKind::NotFound)?;
        files.insert(to.into(), file);
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.fuse.burn()?;
        self.directory.lock().current.remove(name).ok_or(io::ErrorKind::NotFound)?;
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.fuse.burn()?;
        let mut directory = self.directory.lock();
        directory.synced = directory.current.clone();
        Ok(())
    }

    fn path(&self, name: &str) -> PathBuf {
        name.into()
    }
}

impl Content {
    fn grow(&mut self, size: usize) {
        if self.bytes.is_empty() {
            self.bytes = vec![0; size];
        } else if self.bytes.len() < size {
            self.bytes.resize(size, 0);
        }
    }
}

impl File for MemoryFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.content.lock().bytes.len() as u64)
    }

    fn data_end(&self) -> io::Result<u64> {
        self.size()
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        self.fuse.burn()?;
        self.content.lock().grow(size as usize);
        Ok(())
    }

    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()> {
        let content = self.content.lock();
        let range = position as usize..position as usize + buffer.len();
        buffer.copy_from_slice(content.bytes.get(range).ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, bytes: &[u8], position: u64) -> io::Result<()> {
        self.fuse.burn()?;
        let content = &mut *self.content.lock();
        let (start, end) = (position as usize, position as usize + bytes.len());
        content.grow(end);
        for sector in start / SECTOR..end.div_ceil(SECTOR) {
            let before = &content.bytes[sector * SECTOR..content.bytes.len().min((sector + 1) * SECTOR)];
            content.unsynced.entry(sector).or_insert_with(|| before.to_vec());
            content.abandoned.remove(&sector);
        }
        content.bytes[start..end].copy_from_slice(bytes);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let Content { unsynced, abandoned, .. } = &mut *self.content.lock();
        self.fuse.burn().inspect_err(|_| abandoned.extend(unsynced.keys()))?;
        unsynced.retain(|sector, _| abandoned.contains(sector));
        Ok(())
    }

    fn map(&self) -> io::Result<Arc<dyn Mapping>> {
        Ok(Arc::new(self.clone()))
    }
}

impl Mapping for MemoryFile {
    fn slice(self: Arc<Self>, range: Range<usize>) -> Bytes {
        Bytes::copy_from_slice(&self.content.lock().bytes[range])
    }
}
