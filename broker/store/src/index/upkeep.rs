//! Making and opening the index, its checkpoints, and giving back its space.

use std::sync::Arc;

use super::allocator::Allocation;
use super::holes::Discarded;
use super::page::PAGE_BYTES;
use super::pager::{FrozenPages, INDEX_FILE, Pager, WriteBack, read_page};
use super::tables::{Forest, Index, IndexState};
use super::tree::Tree;
use super::{keys, slots};
use crate::Result;
use crate::disk::{Context, Disk, File};

impl Index {
    pub(crate) fn create(disk: &Arc<dyn Disk>, salt: u64, cache_bytes: usize) -> Result<Self> {
        let file = disk.create(INDEX_FILE).context("create", &**disk, INDEX_FILE)?;
        disk.sync().context("sync", &**disk, "")?;
        let allocation = Allocation { salt, ..Allocation::default() };
        Ok(Self::new(Pager::new(disk.clone(), file, allocation, cache_bytes), Default::default()))
    }

    /// Gives `None` if the file is plainly not the one that `state` describes.
    pub(crate) fn open(disk: &Arc<dyn Disk>, state: IndexState, cache_bytes: usize) -> Option<Self> {
        let file = disk.open(INDEX_FILE).ok()?;
        let file_size = file.size().ok()?;
        if file_size < state.file_size {
            return None;
        }
        for root in state.trees.iter().filter_map(|(root, _)| *root) {
            read_page(&**disk, &*file, root, state.allocation.salt).ok()?;
        }
        // A crash may have left pages after the last one.
        let end = u64::from(state.allocation.page_count) * PAGE_BYTES as u64;
        if end < file_size {
            _ = file.discard(end..file_size);
        }
        let pager = Pager::new(disk.clone(), file, state.allocation, cache_bytes);
        let mut index = Self::new(pager, state.trees.map(|(root, shape)| Tree::with_root(root, shape)));
        index.restore_from_tables().ok().map(|()| index)
    }

    /// Reads what it keeps in memory.
    pub(super) fn restore_from_tables(&mut self) -> Result<()> {
        self.read_usage()?;
        self.read_journal()
    }

    /// Keeps what it needs for its own work small beside a segment of this size.
    pub(crate) fn fit_to(&mut self, segment_size: usize) {
        self.staging.fit_to(segment_size);
    }

    /// Drops up to `rows` of the rows of a segment that has gone.
    pub(crate) fn forget_segment(&mut self, segment: u32, rows: usize) -> Result<()> {
        if self.open_segment == segment {
            self.enter_segment(0)?;
        }
        let keys = keys::first_word_of(segment);
        for _ in 0..rows {
            if let Some((key, _)) = self.first_from(keys::KEYS, [keys, 0])?
                && key[0] >> 32 == keys >> 32
            {
                self.remove(keys::KEYS, key)?;
            } else if let Some((key, _)) = self.first_from(slots::SPANS, [segment.into(), 0])?
                && key[0] == u64::from(segment)
            {
                self.remove(slots::SPANS, key)?;
            } else {
                self.usage.remove(&segment);
                self.remove(slots::TOTALS, [segment.into()])?;
                return self.remove(slots::USAGE, [segment.into()]).map(drop);
            }
        }
        Ok(())
    }

    /// What it takes on the disk, with the keys and slots that are yet to be written.
    pub fn bytes(&self) -> u64 {
        self.forest.borrow().pager.bytes() + (size_of_val(&*self.unsorted_keys) + self.staging.bytes()) as u64
    }

    /// The space that the file system has given it. That is less while pages are only in the cache, and
    /// more where the space of a page cannot be given back.
    pub(crate) fn taken_bytes(&self, disk: &dyn Disk) -> Result<u64> {
        self.forest.borrow().pager.file.taken().context("measure", disk, INDEX_FILE)
    }

    /// The part of [`Index::bytes`] that a checkpoint could give back.
    pub(crate) fn unneeded_bytes(&self) -> u64 {
        self.forest.borrow().pager.unneeded_bytes()
    }

    /// The part of that which an earlier checkpoint found not worth giving back.
    pub(crate) fn scattered_bytes(&self) -> u64 {
        self.forest.borrow().pager.scattered_bytes()
    }

    /// The size of the file is left at zero, as it is known only once the frozen pages are written.
    pub(crate) fn freeze(&mut self, recycles: bool) -> Result<(IndexState, Arc<dyn File>, FrozenPages)> {
        self.write_open_run()?;
        self.write_key_run()?;
        self.write_spans()?;
        self.write_usage()?;
        let Forest { pager, trees, .. } = self.forest.get_mut();
        let (allocation, pages) = pager.freeze(recycles);
        let trees = trees.each_ref().map(|tree| (tree.root, tree.shape));
        Ok((IndexState { allocation, trees, file_size: 0 }, pager.file.clone(), pages))
    }

    pub(crate) fn take_write_back(&mut self) -> Option<WriteBack> {
        self.forest.get_mut().pager.take_write_back()
    }

    pub(crate) fn checkpoint_saved(&mut self, discarded: Discarded) {
        self.forest.get_mut().pager.checkpoint_saved(discarded);
    }
}
