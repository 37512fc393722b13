//! The one interface through which the store touches files, so that a test can replace it.

mod memory;
mod os;

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;

pub use memory::MemoryDisk;
pub use os::OsDisk;

use crate::{Error, Result};

/// One flat directory. A change to its names is durable only after [`Disk::sync`].
pub trait Disk: Send + Sync {
    /// The names of its files, in any order.
    fn list(&self) -> io::Result<Vec<String>>;
    /// Makes an empty file, in place of any other of that name.
    fn create(&self, name: &str) -> io::Result<Arc<dyn File>>;
    /// Opens a file to read and write.
    fn open(&self, name: &str) -> io::Result<Arc<dyn File>>;
    /// Renames a file atomically, over any other of the new name.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Removes a file.
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Makes the directory's names durable.
    fn sync(&self) -> io::Result<()>;
    /// How an error names a file to the operator.
    fn path(&self, name: &str) -> PathBuf;
}

/// An open file. A write is durable only after [`File::sync`].
pub trait File: Send + Sync {
    /// Its length in bytes.
    fn size(&self) -> io::Result<u64>;
    /// A position from which on the file is known to hold only zeros.
    fn data_end(&self) -> io::Result<u64>;
    /// Grows the file with zeros and reserves their space.
    fn allocate(&self, size: u64) -> io::Result<()>;
    /// Fills `buffer` from `position`.
    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()>;
    /// Writes all of `bytes` at `position`.
    fn write_at(&self, bytes: &[u8], position: u64) -> io::Result<()>;
    /// Makes its writes durable.
    fn sync(&self) -> io::Result<()>;
    /// A view of the whole file that follows later writes and outlives this handle.
    fn map(&self) -> io::Result<Arc<dyn Mapping>>;
}

/// A read-only view of a file whose size is final.
pub trait Mapping: Send + Sync {
    /// The bytes of `range`, which the store does not write to while it holds them.
    ///
    /// # Panics
    /// If the range reaches outside the file.
    fn slice(self: Arc<Self>, range: Range<usize>) -> Bytes;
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

/// Makes the file `name` appear whole or not at all.
pub(crate) fn create_atomically(
    disk: &dyn Disk,
    name: &str,
    fill: impl FnOnce(&dyn File) -> io::Result<()>,
) -> Result<Arc<dyn File>> {
    let draft = format!("{name}.new");
    let create = || {
        let file = disk.create(&draft)?;
        fill(&*file)?;
        file.sync()?;
        disk.rename(&draft, name)?;
        disk.sync()?;
        Ok(file)
    };
    create().context("create", disk, name)
}
