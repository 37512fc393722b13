use std::fs;
use std::io;
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use memmap2::{Advice, MmapOptions, MmapRaw};
use rustix::fs::{FallocateFlags, SeekFrom, fallocate, fstatvfs, seek};
use rustix::io::Errno;

use super::reserve::RESERVE_FILE;
use super::{Context, Disk, File, Mapping, Space, is_full};
use crate::{Error, Result};

/// NFS shows a lock to other hosts only if it is on a regular file that is open for writing.
const LOCK_FILE: &str = "lock";

/// A real directory, locked against other brokers for as long as this value lives.
pub struct OsDisk {
    path: PathBuf,
    directory: fs::File,
    /// This is `None` if the directory is open only for reading.
    lock_file: Option<fs::File>,
}

impl OsDisk {
    /// Locks the directory at `path`. If it is missing, it is created with access for its owner only.
    pub fn lock(path: &Path) -> Result<Self> {
        let failed = |cause| Error::Io { action: "use the data directory", path: path.into(), cause };
        create_durably(&std::path::absolute(path).map_err(failed)?).map_err(failed)?;
        let directory = fs::File::open(path).map_err(failed)?;
        let take_lock = |file: &fs::File| match file.try_lock() {
            Ok(()) => Ok(()),
            Err(fs::TryLockError::WouldBlock) => Err(Error::Locked { path: path.into() }),
            Err(fs::TryLockError::Error(cause)) => {
                Err(Error::Io { action: "lock the data directory", path: path.into(), cause })
            }
        };
        // The lock on the directory keeps out releases that do not know the lock file. It also works if
        // someone removes that file.
        take_lock(&directory)?;
        let mut disk = Self { path: path.into(), directory, lock_file: None };
        let lock_file = disk.open_lock_file().context("open", &disk, LOCK_FILE)?;
        take_lock(&lock_file)?;
        disk.lock_file = Some(lock_file);
        Ok(disk)
    }

    fn open_lock_file(&self) -> io::Result<fs::File> {
        let open = || {
            fs::File::options()
                .write(true)
                .create(true)
                .truncate(false)
                .mode(0o600)
                .open(self.path(LOCK_FILE))
        };
        match open() {
            // A full disk must not prevent a start. The reserve is created again later.
            Err(error) if is_full(&error) => self.remove_if_there(RESERVE_FILE).and_then(|()| open()),
            opened => opened,
        }
    }

    /// Opens the directory at `path` only for reading. This is safe while a broker runs there.
    pub fn read_only(path: &Path) -> Result<Self> {
        let failed = |cause| Error::Io { action: "read the data directory", path: path.into(), cause };
        Ok(Self { path: path.into(), directory: fs::File::open(path).map_err(failed)?, lock_file: None })
    }

    fn open_with(&self, name: &str, options: &mut fs::OpenOptions) -> io::Result<Arc<dyn File>> {
        let is_writable = self.lock_file.is_some();
        Ok(Arc::new(OsFile(options.read(true).write(is_writable).mode(0o600).open(self.path(name))?)))
    }
}

impl Drop for OsDisk {
    // Closing is not enough: a process that another thread is just starting shares the lock.
    fn drop(&mut self) {
        if let Some(file) = &self.lock_file {
            _ = file.unlock();
        }
        _ = self.directory.unlock();
    }
}

/// Creates a directory and syncs each parent, so that a power cut cannot lose the directory and its log.
fn create_durably(path: &Path) -> io::Result<()> {
    let Some(parent) = path.parent() else { return Ok(()) };
    if path.is_dir() {
        return Ok(());
    }
    if path.exists() {
        return Err(io::ErrorKind::NotADirectory.into());
    }
    create_durably(parent)?;
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    fs::File::open(parent)?.sync_all()
}

impl Disk for OsDisk {
    fn list(&self) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(&self.path)? {
            let name = entry?.file_name();
            if name != LOCK_FILE {
                names.push(name.to_string_lossy().into());
            }
        }
        Ok(names)
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.open_with(name, fs::File::options().create(true).truncate(true))
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.open_with(name, &mut fs::File::options())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path(from), self.path(to))
    }

    fn move_into(&self, name: &str, folder: &str) -> io::Result<()> {
        let folder = self.path(folder);
        create_durably(&std::path::absolute(&folder)?)?;
        fs::rename(self.path(name), folder.join(name))?;
        fs::File::open(folder)?.sync_all()
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path(name))
    }

    fn sync(&self) -> io::Result<()> {
        self.directory.sync_all()
    }

    fn space(&self) -> io::Result<Space> {
        let found = fstatvfs(&self.directory)?;
        // A file system without a size, such as ramfs, says that it has no blocks.
        let bytes = |blocks: u64| if found.f_blocks == 0 { 1 << 60 } else { blocks * found.f_frsize };
        Ok(Space { total: bytes(found.f_blocks), free: bytes(found.f_bavail) })
    }

    fn path(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }
}

struct OsFile(fs::File);

impl OsFile {
    /// Only through a mapping can a part of a file be synced or read early on every system.
    fn map_part(&self, range: Range<u64>) -> io::Result<MmapRaw> {
        let length = (range.end - range.start) as usize;
        MmapOptions::new().offset(range.start).len(length).map_raw_read_only(&self.0)
    }
}

impl File for OsFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.metadata()?.len())
    }

    fn taken(&self) -> io::Result<u64> {
        Ok(self.0.metadata()?.blocks() * 512)
    }

    fn data_end(&self) -> io::Result<u64> {
        let mut end = 0;
        loop {
            match seek(&self.0, SeekFrom::Data(end)) {
                Ok(data) => end = seek(&self.0, SeekFrom::Hole(data))?,
                Err(Errno::NXIO) => return Ok(end),
                Err(other) => return Err(other.into()),
            }
        }
    }

    fn has_data(&self, range: Range<u64>) -> io::Result<bool> {
        match seek(&self.0, SeekFrom::Data(range.start)) {
            Err(Errno::NXIO) => Ok(false),
            found => Ok(found? < range.end),
        }
    }

    fn set_size(&self, size: u64) -> io::Result<()> {
        self.0.set_len(size)
    }

    fn allocate(&self, range: Range<u64>) -> io::Result<()> {
        Ok(fallocate(&self.0, FallocateFlags::KEEP_SIZE, range.start, range.end - range.start)?)
    }

    fn discard(&self, range: Range<u64>) -> io::Result<()> {
        let punch = FallocateFlags::KEEP_SIZE | FallocateFlags::PUNCH_HOLE;
        Ok(fallocate(&self.0, punch, range.start, range.end - range.start)?)
    }

    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()> {
        self.0.read_exact_at(buffer, position)
    }

    fn read_early(&self, range: Range<u64>) -> io::Result<()> {
        self.map_part(range)?.advise(Advice::WillNeed)
    }

    fn write_at(&self, bytes: &[u8], position: u64) -> io::Result<()> {
        self.0.write_all_at(bytes, position)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync_data()
    }

    fn write_back(&self, range: Range<u64>) -> io::Result<()> {
        self.map_part(range)?.flush()
    }

    fn map(&self) -> io::Result<Arc<dyn Mapping>> {
        Ok(Arc::new(OsMapping(MmapOptions::new().map_raw_read_only(&self.0)?)))
    }
}

/// The mapping is raw, so that no reference ever covers the part of a segment that is still being written.
struct OsMapping(MmapRaw);

impl OsMapping {
    fn bytes(&self, range: Range<usize>) -> &[u8] {
        assert!(range.start <= range.end && range.end <= self.0.len(), "{range:?} is outside the file");
        // SAFETY: The range is within the mapping, which lives as long as `self`. The store never shrinks
        // a segment, and the directory lock keeps other brokers out. The only write to bytes that are lent
        // is a repair, which changes none but those that fail their checksum, and so are never used.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().add(range.start), range.len()) }
    }
}

impl Mapping for OsMapping {
    fn slice(self: Arc<Self>, range: Range<usize>) -> Bytes {
        Bytes::from_owner(MappedRange { mapping: self, range })
    }

    fn copy(&self, position: usize, into: &mut [u8]) {
        into.copy_from_slice(self.bytes(position..position + into.len()));
    }
}

struct MappedRange {
    mapping: Arc<OsMapping>,
    range: Range<usize>,
}

impl AsRef<[u8]> for MappedRange {
    fn as_ref(&self) -> &[u8] {
        self.mapping.bytes(self.range.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lock_ends_with_its_owner_though_a_copy_of_its_descriptor_lives() {
        let directory = tempfile::tempdir().unwrap();
        let owner = OsDisk::lock(directory.path()).unwrap();
        let _inherited = owner.directory.try_clone().unwrap();
        let _inherited_too = owner.lock_file.as_ref().unwrap().try_clone().unwrap();
        drop(owner);
        assert!(OsDisk::lock(directory.path()).is_ok());
    }
}
