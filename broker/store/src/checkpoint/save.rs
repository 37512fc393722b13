//! Saves a checkpoint.

use std::sync::Arc;

use super::contents::Contents;
use super::file::{CHECKPOINT_FILE, discard};
use crate::disk::{Context, Disk, File, create_atomically};
use crate::index::{Discarded, FrozenPages, INDEX_FILE, Need, WriteBack, discard_pages, write_page};
use crate::{Result, snapshot};

/// A checkpoint that has been taken, but not yet saved. Any thread may save it.
pub struct Checkpoint {
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) index_file: Arc<dyn File>,
    pub(crate) contents: Contents,
    pub(crate) pages: FrozenPages,
    pub(crate) need_for_space: Need,
    pub(crate) with_snapshot: bool,
}

/// The proof of a saved checkpoint, for [`Store::checkpoint_saved`](crate::Store::checkpoint_saved).
#[must_use]
pub struct Saved {
    pub(crate) snapshot_bytes: Option<u64>,
    pub(crate) discarded: Discarded,
}

impl Checkpoint {
    /// Saves the checkpoint, which replaces the last one. Also saves a snapshot if one was requested.
    ///
    /// # Panics
    /// If the checkpoint includes an entry after `durable_index`.
    pub fn save(mut self, durable_index: u64) -> Result<Saved> {
        assert!(self.contents.applied_index <= durable_index, "a checkpoint never runs ahead of the log");
        let index = &mut self.contents.index;
        for (id, page) in self.pages.unwritten {
            write_page(&*self.disk, &*self.index_file, id, index.allocation.salt, &page)?;
        }
        // The sync below sees to the last slice.
        self.pages.slices.pop();
        WriteBack { disk: self.disk.clone(), file: self.index_file.clone(), slices: self.pages.slices }
            .run()?;
        index.file_size = self.index_file.size().context("read", &*self.disk, INDEX_FILE)?;
        self.index_file.sync().context("sync", &*self.disk, INDEX_FILE)?;
        let bytes = self.contents.encode();
        let disk = &*self.disk;
        let index_file = &*self.index_file;
        create_atomically(disk, CHECKPOINT_FILE, |file| {
            file.write_at(&bytes, 0).context("write", disk, CHECKPOINT_FILE)
        })?;
        let holes = &self.contents.index.allocation.free[..self.pages.hole_count];
        let discarded = discard_pages(index_file, self.pages.unneeded, holes, self.need_for_space);
        let snapshot = self.with_snapshot.then(|| snapshot::save(disk, index_file, &self.contents));
        if let Some(Err(crate::Error::IndexDamaged { .. })) = snapshot {
            discard(disk)?;
        }
        Ok(Saved { snapshot_bytes: snapshot.transpose()?, discarded })
    }
}
