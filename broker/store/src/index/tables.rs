//! The index, and the rows of its tables.

use std::cell::RefCell;
use std::collections::BTreeMap;

use super::allocator::Allocation;
use super::page::PageId;
use super::pager::Pager;
use super::runs::Run;
use super::staging::Staging;
use super::tree::{Shape, Tree};
use crate::{Location, Result};

pub(crate) const TABLES: usize = 32;
/// The store's own come first.
const FIRST_FREE_TABLE: usize = 8;

/// Names one table, whose keys are `K` words and whose values are `V` words.
#[derive(Clone, Copy)]
pub struct Table<const K: usize, const V: usize>(pub(super) usize);

impl<const K: usize, const V: usize> Table<K, V> {
    /// The caller's table `number`, from 0 to 23. A number always has the same widths.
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

/// The records of a segment that slots still point to.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    /// How many of its records have a slot.
    pub records: u64,
    /// Their size before compression.
    pub bytes: u64,
    /// The same for all records that have ever had a slot. It is zero for a segment of format 1.
    pub all_bytes: u64,
    /// The earliest time of a slot that was made for one of its records.
    pub oldest: u64,
    /// How many rows it has in the key index. They go only when the segment does.
    pub keys: u64,
}

/// The trees of all tables, and the pages that they share.
pub(super) struct Forest {
    pub pager: Pager,
    pub trees: [Tree; TABLES],
    /// The rows of `SPANS` for the open segment that are not in that table yet, by queue.
    pub open_spans: foldhash::HashMap<u64, [u64; 2]>,
}

/// The queue index, the key index and the caller's tables.
pub struct Index {
    /// A read fills the cache and changes no row. The cell lets it take `&self`, so that `&Index`
    /// proves that no row changes.
    pub(super) forest: RefCell<Forest>,
    pub(super) usage: BTreeMap<u32, Usage>,
    /// The segment to which the keys and spans belong that are not in their tables yet.
    pub(super) open_segment: u32,
    pub(super) unsorted_keys: Vec<[u64; 2]>,
    /// The hash, the number and the record of the last numbered key.
    pub(super) last_numbered: Option<(u64, u64, Location)>,
    /// The latest slots, which are not in a table yet.
    pub(super) open_run: Option<Run>,
    pub(super) staging: Staging,
}

/// The next possible key, unless `key` is the last one.
fn key_after<const K: usize>(mut key: [u64; K]) -> Option<[u64; K]> {
    let word = key.iter().rposition(|&word| word < u64::MAX)?;
    key[word] += 1;
    key[word + 1..].fill(0);
    Some(key)
}

impl Index {
    pub(super) fn new(pager: Pager, trees: [Tree; TABLES]) -> Self {
        Self {
            forest: RefCell::new(Forest { pager, trees, open_spans: foldhash::HashMap::default() }),
            usage: BTreeMap::new(),
            open_segment: 0,
            unsorted_keys: Vec::new(),
            last_numbered: None,
            open_run: None,
            staging: Staging::default(),
        }
    }

    pub(super) fn has_never_had_rows<const K: usize, const V: usize>(&self, table: Table<K, V>) -> bool {
        self.forest.borrow().trees[table.0].root.is_none()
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

    pub(super) fn enter_segment(&mut self, segment: u32) -> Result<()> {
        if segment != self.open_segment {
            self.write_key_run()?;
            self.write_spans()?;
            self.open_segment = segment;
        }
        Ok(())
    }

    /// The segments that it has rows of.
    pub fn segments(&self) -> impl Iterator<Item = (u32, Usage)> {
        self.usage.iter().map(|(&number, &usage)| (number, usage))
    }
}
