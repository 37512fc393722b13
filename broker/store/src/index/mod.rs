//! Sorted tables on disk, derived from the log. They share one file and one cache of fixed size,
//! so neither memory nor open files grow with the number of queues or rows.

mod check;
mod copy;
mod keys;
mod page;
mod pager;
mod slots;
mod tree;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use copy::{Builder, Rows, read_frozen};
pub use keys::KeyCursor;
pub(crate) use page::PageId;
pub(crate) use pager::{Allocation, INDEX_FILE, discard_pages};
pub use slots::{Slot, SlotKey, Usage, Walk};
pub(crate) use tree::Shape;

use crate::Result;
use crate::disk::{Context, Disk, File};
use pager::Pager;
use tree::Tree;

const TABLES: usize = 24;
/// The store's own come first.
const FIRST_FREE_TABLE: usize = 8;

/// Names one table, whose keys are `K` words and whose values are `V` words.
#[derive(Clone, Copy)]
pub struct Table<const K: usize, const V: usize>(usize);

impl<const K: usize, const V: usize> Table<K, V> {
    /// The caller's table `number`, from 0 to 15. A number always has the same widths.
    pub const fn new(number: usize) -> Self {
        assert!(FIRST_FREE_TABLE + number < TABLES);
        Self(FIRST_FREE_TABLE + number)
    }
}

/// What a checkpoint keeps of the index.
pub(crate) struct IndexState {
    pub allocation: Allocation,
    pub trees: [(Option<PageId>, Shape); TABLES],
    pub file_size: u64,
}

/// The trees of all tables, and the pages that they share.
struct Forest {
    pager: Pager,
    trees: [Tree; TABLES],
    /// The rows of `SPANS` for the open segment that are not in that table yet, by queue.
    open_spans: foldhash::HashMap<u64, [u64; 2]>,
}

/// The queue index, the key index and the caller's tables.
pub struct Index {
    /// A read fills the cache and changes no row. The cell lets it take `&self`, so that `&Index`
    /// proves that no row changes.
    forest: RefCell<Forest>,
    usage: BTreeMap<u32, Usage>,
    /// The segment to which the keys and spans belong that are not in their tables yet.
    open_segment: u32,
    unsorted_keys: Vec<[u64; 2]>,
}

/// The next possible key, unless `key` is the last one.
fn key_after<const K: usize>(mut key: [u64; K]) -> Option<[u64; K]> {
    let word = key.iter().rposition(|&word| word < u64::MAX)?;
    key[word] += 1;
    key[word + 1..].fill(0);
    Some(key)
}

impl Index {
    fn new(pager: Pager, trees: [Tree; TABLES]) -> Self {
        Self {
            forest: RefCell::new(Forest { pager, trees, open_spans: foldhash::HashMap::default() }),
            usage: BTreeMap::new(),
            open_segment: 0,
            unsorted_keys: Vec::new(),
        }
    }

    pub(crate) fn create(disk: &Arc<dyn Disk>, salt: u64, cache_bytes: usize) -> Result<Self> {
        let file = disk.create(INDEX_FILE).context("create", &**disk, INDEX_FILE)?;
        disk.sync().context("sync", &**disk, "")?;
        let allocation = Allocation { salt, ..Allocation::default() };
        Ok(Self::new(Pager::new(disk.clone(), file, allocation, cache_bytes), Default::default()))
    }

    /// Gives `None` if the file is plainly not the one that `state` describes.
    pub(crate) fn open(disk: &Arc<dyn Disk>, state: IndexState, cache_bytes: usize) -> Option<Self> {
        let file = disk.open(INDEX_FILE).ok()?;
        if file.size().ok()? < state.file_size {
            return None;
        }
        let mut pager = Pager::new(disk.clone(), file, state.allocation, cache_bytes);
        state
            .trees
            .iter()
            .filter_map(|(root, _)| *root)
            .try_for_each(|root| pager.get(root).map(drop))
            .ok()?;
        pager.discard_free();
        let mut index = Self::new(pager, state.trees.map(|(root, shape)| Tree::with_root(root, shape)));
        index.read_usage().ok().map(|()| index)
    }

    /// The value of `key`.
    pub fn get<const K: usize, const V: usize>(
        &self,
        table: Table<K, V>,
        key: [u64; K],
    ) -> Result<Option<[u64; V]>> {
        let Forest { pager, trees, .. } = &mut *self.forest.borrow_mut();
        trees[table.0].get(pager, key)
    }

    /// The first row whose key is `key` or later.
    pub fn first_from<const K: usize, const V: usize>(
        &self,
        table: Table<K, V>,
        key: [u64; K],
    ) -> Result<Option<([u64; K], [u64; V])>> {
        let Forest { pager, trees, .. } = &mut *self.forest.borrow_mut();
        trees[table.0].first_from(pager, key)
    }

    /// Every row of a table, in the order of the keys.
    pub fn rows<const K: usize, const V: usize>(
        &self,
        table: Table<K, V>,
    ) -> impl Iterator<Item = Result<([u64; K], [u64; V])>> {
        let mut next = Some([0; K]);
        std::iter::from_fn(move || {
            let row = self.first_from(table, next.take()?).transpose()?;
            if let Ok((key, _)) = row {
                next = key_after(key);
            }
            Some(row)
        })
    }

    /// Adds a row, or replaces the value of `key`.
    pub fn insert<const K: usize, const V: usize>(
        &mut self,
        table: Table<K, V>,
        key: [u64; K],
        value: [u64; V],
    ) -> Result<()> {
        let Forest { pager, trees, .. } = self.forest.get_mut();
        trees[table.0].insert(pager, key, value)
    }

    /// Removes the row of `key` and gives its value.
    pub fn remove<const K: usize, const V: usize>(
        &mut self,
        table: Table<K, V>,
        key: [u64; K],
    ) -> Result<Option<[u64; V]>> {
        let Forest { pager, trees, .. } = self.forest.get_mut();
        trees[table.0].remove(pager, key)
    }

    fn enter_segment(&mut self, segment: u32) -> Result<()> {
        if segment != self.open_segment {
            self.write_key_run()?;
            self.write_spans()?;
            self.open_segment = segment;
        }
        Ok(())
    }

    /// The segments that it has rows of.
    pub(crate) fn segments(&self) -> impl Iterator<Item = (u32, Usage)> {
        self.usage.iter().map(|(&number, &usage)| (number, usage))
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
                return self.remove(slots::USAGE, [segment.into()]).map(drop);
            }
        }
        Ok(())
    }

    /// What it takes on the disk.
    pub fn bytes(&self) -> u64 {
        self.forest.borrow().pager.bytes()
    }

    /// Whether a checkpoint would give back most of that.
    pub(crate) fn unneeded_bytes(&self) -> u64 {
        self.forest.borrow().pager.unneeded_bytes()
    }

    /// Also gives the pages whose space can be given back once the checkpoint is saved.
    pub(crate) fn freeze(
        &mut self,
        disk: &dyn Disk,
        recycles: bool,
    ) -> Result<(IndexState, Arc<dyn File>, Vec<u32>)> {
        self.write_key_run()?;
        self.write_spans()?;
        self.write_usage()?;
        let Forest { pager, trees, .. } = self.forest.get_mut();
        let (allocation, unneeded) = pager.freeze(recycles)?;
        let file = pager.file.clone();
        let file_size = file.size().context("read", disk, INDEX_FILE)?;
        let trees = trees.each_ref().map(|tree| (tree.root, tree.shape));
        Ok((IndexState { allocation, trees, file_size }, file, unneeded))
    }

    pub(crate) fn checkpoint_saved(&mut self) {
        self.forest.get_mut().pager.checkpoint_saved();
    }
}
