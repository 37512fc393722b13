//! Sorted tables on disk, derived from the log. They share one file and one cache of fixed size,
//! so neither memory nor open files grow with the number of queues or rows.

mod keys;
mod page;
mod pager;
mod queues;
mod tree;

use std::sync::Arc;

pub use keys::KeyCursor;
pub(crate) use page::PageId;
pub(crate) use pager::{Allocation, INDEX_FILE};
pub use queues::Slot;

use crate::Result;
use crate::disk::{Context, Disk, File};
use pager::Pager;
use tree::Tree;

const TABLES: usize = 16;

/// Names one table, whose keys are `K` words and whose values are `V` words.
#[derive(Clone, Copy)]
pub struct Table<const K: usize, const V: usize>(usize);

impl<const K: usize, const V: usize> Table<K, V> {
    /// The caller's table `number`, from 0 to 13. A number always has the same widths.
    pub const fn new(number: usize) -> Self {
        // The first two tables are the queue index and the key index.
        assert!(number + 2 < TABLES);
        Self(number + 2)
    }
}

/// What a checkpoint keeps of the index.
pub(crate) struct IndexState {
    pub allocation: Allocation,
    pub roots: [Option<PageId>; TABLES],
    pub file_size: u64,
}

/// The queue index, the key index and the caller's tables. Reading needs `&mut` as it fills the cache.
pub struct Index {
    pager: Pager,
    trees: [Tree; TABLES],
    unsorted_keys: Vec<[u64; 2]>,
}

impl Index {
    pub(crate) fn create(disk: &Arc<dyn Disk>, salt: u64, cache_bytes: usize) -> Result<Self> {
        let file = disk.create(INDEX_FILE).context("create", &**disk, INDEX_FILE)?;
        disk.sync().context("sync", &**disk, "")?;
        let allocation = Allocation { salt, ..Allocation::default() };
        Ok(Self {
            pager: Pager::new(disk.clone(), file, allocation, cache_bytes),
            trees: Default::default(),
            unsorted_keys: Vec::new(),
        })
    }

    /// Gives `None` if the file is plainly not the one that `state` describes.
    pub(crate) fn open(disk: &Arc<dyn Disk>, state: IndexState, cache_bytes: usize) -> Option<Self> {
        let file = disk.open(INDEX_FILE).ok()?;
        if file.size().ok()? < state.file_size {
            return None;
        }
        let mut pager = Pager::new(disk.clone(), file, state.allocation, cache_bytes);
        let roots_load = state.roots.iter().flatten().all(|&root| pager.get(root).is_ok());
        roots_load.then(|| Self { pager, trees: state.roots.map(Tree::with_root), unsorted_keys: Vec::new() })
    }

    /// The value of `key`.
    pub fn get<const K: usize, const V: usize>(
        &mut self,
        table: Table<K, V>,
        key: [u64; K],
    ) -> Result<Option<[u64; V]>> {
        self.trees[table.0].get(&mut self.pager, key)
    }

    /// The first row whose key is `key` or later.
    pub fn first_from<const K: usize, const V: usize>(
        &mut self,
        table: Table<K, V>,
        key: [u64; K],
    ) -> Result<Option<([u64; K], [u64; V])>> {
        self.trees[table.0].first_from(&mut self.pager, key)
    }

    /// Adds a row, or replaces the value of `key`.
    pub fn insert<const K: usize, const V: usize>(
        &mut self,
        table: Table<K, V>,
        key: [u64; K],
        value: [u64; V],
    ) -> Result<()> {
        self.trees[table.0].insert(&mut self.pager, key, value)
    }

    /// Removes the row of `key` and gives its value.
    pub fn remove<const K: usize, const V: usize>(
        &mut self,
        table: Table<K, V>,
        key: [u64; K],
    ) -> Result<Option<[u64; V]>> {
        self.trees[table.0].remove(&mut self.pager, key)
    }

    pub(crate) fn freeze(&mut self, disk: &dyn Disk) -> Result<(IndexState, Arc<dyn File>)> {
        self.write_key_run()?;
        let allocation = self.pager.freeze()?;
        let file = self.pager.file.clone();
        let file_size = file.size().context("read", disk, INDEX_FILE)?;
        Ok((IndexState { allocation, roots: self.trees.each_ref().map(|tree| tree.root), file_size }, file))
    }

    pub(crate) fn checkpoint_saved(&mut self) {
        self.pager.checkpoint_saved();
    }
}
