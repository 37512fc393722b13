//! The one interface through which the store touches files, so that a test can replace it.

mod memory;
mod os;
mod patience;
mod reserve;

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;

pub use memory::{Allocating, MemoryDisk};
pub use os::OsDisk;
pub use patience::{Patience, with_patience};
pub(crate) use reserve::{BLOCK, Capacity, RESERVE_FILE, Reserved};

use crate::{Error, Result};

const DRAFT_SUFFIX: &str = ".new";

/// One flat directory. A change to its names is durable only after [`Disk::sync`].
pub trait Disk: Send + Sync {
    /// The names of its files, in any order.
    fn list(&self) -> io::Result<Vec<String>>;
    /// Creates an empty file. It replaces any file of that name.
    fn create(&self, name: &str) -> io::Result<Arc<dyn File>>;
    /// Opens a file to read and write.
    fn open(&self, name: &str) -> io::Result<Arc<dyn File>>;
    /// Renames a file atomically. It replaces any file that has the new name.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Moves a file out of the directory, into a folder inside it. The folder is made if it is missing.
    fn move_into(&self, name: &str, folder: &str) -> io::Result<()>;
    /// Removes a file.
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Removes a file if it exists.
    fn remove_if_there(&self, name: &str) -> io::Result<()> {
        self.remove(name)
            .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
    }
    /// Makes the directory's names durable.
    fn sync(&self) -> io::Result<()>;
    /// The size of its file system.
    fn space(&self) -> io::Result<Space>;
    /// The path of a file, as errors show it to the operator.
    fn path(&self, name: &str) -> PathBuf;
}

/// The size of a file system, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Space {
    /// All of it.
    pub total: u64,
    /// What can still be written.
    pub free: u64,
}

pub(crate) fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

/// An open file. A write is durable only after [`File::sync`].
pub trait File: Send + Sync {
    /// Its length in bytes.
    fn size(&self) -> io::Result<u64>;
    /// The space that it takes, as the file system counts it.
    fn taken(&self) -> io::Result<u64>;
    /// A position after which the file is known to hold only zeros.
    fn data_end(&self) -> io::Result<u64>;
    /// Whether any part of the range is not a hole.
    fn has_data(&self, range: Range<u64>) -> io::Result<bool>;
    /// Truncates the file, or extends it with zeros that use no space.
    fn set_size(&self, size: u64) -> io::Result<()>;
    /// Reserves space for `range`, without changing the size or any byte.
    fn allocate(&self, range: Range<u64>) -> io::Result<()>;
    /// Gives back the space of `range`, which then reads as zeros.
    fn discard(&self, range: Range<u64>) -> io::Result<()>;
    /// Fills `buffer` from `position`.
    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()>;
    /// Begins to read `range` into the system's cache, and does not wait for that. It promises nothing.
    fn read_early(&self, range: Range<u64>) -> io::Result<()>;
    /// Writes all of `bytes` at `position`.
    fn write_at(&self, bytes: &[u8], position: u64) -> io::Result<()>;
    /// Makes its writes durable.
    fn sync(&self) -> io::Result<()>;
    /// Sends the writes in `range` to the disk, so that [`File::sync`] has less to do. It promises nothing.
    fn write_back(&self, range: Range<u64>) -> io::Result<()>;
    /// A view of the whole file. It shows later writes, and stays valid after this handle is dropped.
    fn map(&self) -> io::Result<Arc<dyn Mapping>>;
}

/// A read-only view of a file whose size is final.
pub trait Mapping: Send + Sync {
    /// The bytes of `range`, which the store does not write to while it holds them.
    ///
    /// # Panics
    /// If the range reaches outside the file.
    fn slice(self: Arc<Self>, range: Range<usize>) -> Bytes;
    /// Copies a few bytes. The rules of [`Mapping::slice`] apply.
    fn copy(&self, position: usize, into: &mut [u8]);
}

/// Names the file in an I/O error.
pub(crate) trait Context<T> {
    fn context(self, action: &'static str, disk: &dyn Disk, name: &str) -> Result<T>;
}

impl<T> Context<T> for io::Result<T> {
    fn context(self, action: &'static str, disk: &dyn Disk, name: &str) -> Result<T> {
        self.map_err(|cause| Error::Io { action, path: disk.path(name), cause })
    }
}

/// Removes the files that a crash has left unfinished, because nothing counts their space.
pub(crate) fn remove_drafts(disk: &dyn Disk) -> Result<()> {
    for name in disk.list().context("list", disk, "")? {
        if name.ends_with(DRAFT_SUFFIX) {
            disk.remove_if_there(&name).context("remove", disk, &name)?;
        }
    }
    Ok(())
}

/// Creates the file `name` so that a crash leaves either all of it or nothing.
pub(crate) fn create_atomically(
    disk: &dyn Disk,
    name: &str,
    fill: impl FnOnce(&dyn File) -> Result<()>,
) -> Result<Arc<dyn File>> {
    let draft = format!("{name}{DRAFT_SUFFIX}");
    let file = disk.create(&draft).context("create", disk, name)?;
    fill(&*file)?;
    let finished = file.sync().and_then(|()| disk.rename(&draft, name)).and_then(|()| disk.sync());
    finished.context("create", disk, name).map(|()| file)
}
