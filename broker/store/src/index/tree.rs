//! A B+tree of fixed-width rows.
//!
//! A row in a branch holds the lowest key of a child, and the child's page. The key of the first row is not
//! used. A page is freed when it is empty, and pages are never merged. This suits tables that fill at one
//! end and drain at the other.

use super::page::{Page, PageId};
use super::pager::{CachedPage, Pager};
use crate::{Result, work};

const MAX_KEY_WORDS: usize = 4;
const PAIRS_OF_HINTS: usize = 32;

#[derive(Default)]
pub(crate) struct Tree {
    pub root: Option<PageId>,
    pub shape: Shape,
    /// Hints to the leaves that were used recently, by a hash of the first word of a key. The keys of one
    /// queue are close together, so most lookups need not descend from the root. Each hash has two, because
    /// a search for the first row of a queue begins in the last leaf of the queue before it.
    leaf_hints: Box<[[Option<LeafHint>; 2]; PAIRS_OF_HINTS]>,
    /// The hint of the last lookup, counting through all pairs.
    last_hint: usize,
}

/// The number of words in the key and in the value of a table's rows.
#[derive(Clone, Copy, Default)]
pub(crate) struct Shape {
    pub key_words: u8,
    pub value_words: u8,
}

/// A cached leaf, and the range of keys that belong in it. The range includes `low` and excludes `high`.
#[derive(Clone, Copy)]
struct LeafHint {
    leaf: CachedPage,
    /// The row that the last lookup found. The next search starts there.
    last_row: usize,
    low: [u64; MAX_KEY_WORDS],
    high: Option<[u64; MAX_KEY_WORDS]>,
}

/// The row that has a key, or the row at which the key would be inserted.
struct Lookup {
    leaf: CachedPage,
    row: std::result::Result<usize, usize>,
}

/// The branches above a leaf, each with the row that was followed.
type Path = Vec<(PageId, usize)>;

fn widen<const K: usize>(key: [u64; K]) -> [u64; MAX_KEY_WORDS] {
    const { assert!(K <= MAX_KEY_WORDS) };
    std::array::from_fn(|word| if word < K { key[word] } else { 0 })
}

fn narrow<const K: usize>(key: &[u64; MAX_KEY_WORDS]) -> [u64; K] {
    std::array::from_fn(|word| key[word])
}

fn child_row<const K: usize>(branch: &Page, key: &[u64; K]) -> usize {
    branch.search(key, 1..branch.rows, K + 1).unwrap_or_else(|after| after - 1)
}

fn child<const K: usize>(branch: &Page, nth: usize) -> PageId {
    PageId::from_word(branch.row(nth, K + 1)[K]).expect("a branch row names a page")
}

fn value<const K: usize, const V: usize>(leaf: &Page, nth: usize) -> [u64; V] {
    let row = leaf.row(nth, K + V);
    std::array::from_fn(|word| row[K + word])
}

impl Tree {
    pub fn with_root(root: Option<PageId>, shape: Shape) -> Self {
        Self { root, shape, ..Self::default() }
    }

    pub fn get<const K: usize, const V: usize>(
        &mut self,
        pager: &mut Pager,
        key: [u64; K],
    ) -> Result<Option<[u64; V]>> {
        let Some(Lookup { leaf, row: Ok(nth) }) = self.find::<K, V>(pager, key)? else { return Ok(None) };
        Ok(Some(value::<K, V>(pager.at(leaf), nth)))
    }

    pub fn first_from<const K: usize, const V: usize>(
        &mut self,
        pager: &mut Pager,
        mut key: [u64; K],
    ) -> Result<Option<([u64; K], [u64; V])>> {
        while let Some(Lookup { leaf, row: Ok(nth) | Err(nth) }) = self.find::<K, V>(pager, key)? {
            let page = pager.at(leaf);
            if nth < page.rows {
                return Ok(Some((page.key(nth, K + V), value::<K, V>(page, nth))));
            }
            let Some(high) = self.leaf_hints.as_flattened()[self.last_hint].and_then(|hint| hint.high) else {
                break;
            };
            key = narrow(&high);
        }
        Ok(None)
    }

    pub fn insert<const K: usize, const V: usize>(
        &mut self,
        pager: &mut Pager,
        key: [u64; K],
        value: [u64; V],
    ) -> Result<()> {
        let Some(Lookup { leaf, row }) = self.find::<K, V>(pager, key)? else {
            return self.create_root::<K, V>(pager).and_then(|()| self.insert(pager, key, value));
        };
        let page = self.writable_leaf(pager, leaf, key)?;
        match row {
            Ok(nth) => page.row_mut(nth, K + V)[K..].copy_from_slice(&value),
            Err(nth) if !page.is_full(K + V) => page.insert(nth, &key, &value),
            Err(nth) => self.insert_into_full(pager, nth, key, &value)?,
        }
        Ok(())
    }

    #[inline(never)]
    fn create_root<const K: usize, const V: usize>(&mut self, pager: &mut Pager) -> Result<()> {
        self.root = Some(pager.add(Page::new(true))?);
        self.shape = Shape { key_words: K as u8, value_words: V as u8 };
        Ok(())
    }

    #[inline(never)]
    fn insert_into_full<const K: usize>(
        &mut self,
        pager: &mut Pager,
        nth: usize,
        key: [u64; K],
        value: &[u64],
    ) -> Result<()> {
        let (mut path, leaf) = self.writable_path(pager, key)?;
        pager.invalidate(leaf);
        let mut sibling = split(pager, leaf, nth, key, value)?;
        while let Some((branch, followed)) = path.pop() {
            let (separator, right) = (sibling.0, [sibling.1.to_word()]);
            let page = pager.get_mut(branch)?;
            if !page.is_full(K + 1) {
                page.insert(followed + 1, &separator, &right);
                return Ok(());
            }
            sibling = split(pager, branch, followed + 1, separator, &right)?;
        }
        let mut root = Page::new(false);
        root.insert(0, &[0; K], &[self.root.map_or(0, PageId::to_word)]);
        root.insert(1, &sibling.0, &[sibling.1.to_word()]);
        self.root = Some(pager.add(root)?);
        Ok(())
    }

    pub fn remove<const K: usize, const V: usize>(
        &mut self,
        pager: &mut Pager,
        key: [u64; K],
    ) -> Result<Option<[u64; V]>> {
        let Some(Lookup { leaf, row: Ok(nth) }) = self.find::<K, V>(pager, key)? else { return Ok(None) };
        let page = self.writable_leaf(pager, leaf, key)?;
        let removed = value::<K, V>(page, nth);
        page.remove(nth, K + V);
        if page.rows == 0 {
            self.free_leaf(pager, key)?;
        }
        Ok(Some(removed))
    }

    /// Frees the empty leaf of `key`, unless it is the root. Also frees the branches that become empty, and
    /// a root that is left with one child.
    fn free_leaf<const K: usize>(&mut self, pager: &mut Pager, key: [u64; K]) -> Result<()> {
        let (mut path, mut empty) = self.writable_path(pager, key)?;
        while let Some((branch, followed)) = path.pop() {
            pager.free(empty);
            let page = pager.get_mut(branch)?;
            page.remove(followed, K + 1);
            if page.rows > 0 {
                break;
            }
            empty = branch;
        }
        while let Some(root) = self.root {
            let page = pager.get(root)?;
            if page.is_leaf || page.rows > 1 {
                break;
            }
            self.root = Some(child::<K>(page, 0));
            pager.free(root);
        }
        Ok(())
    }

    /// Finds the row for `key`, and leaves `last_hint` pointing at the hint for its leaf.
    ///
    /// An old hint is never wrong. If the leaf's range has grown, the hint only misses, which costs a
    /// descent. The range shrinks only in a split, and a split invalidates the hint.
    #[inline]
    fn find<const K: usize, const V: usize>(
        &mut self,
        pager: &mut Pager,
        key: [u64; K],
    ) -> Result<Option<Lookup>> {
        work::count(1);
        let covers = |hint: &Option<LeafHint>| {
            hint.as_ref().is_some_and(|LeafHint { leaf, low, high, .. }| {
                narrow(low) <= key
                    && high.as_ref().is_none_or(|high| key < narrow(high))
                    && pager.holds(*leaf)
            })
        };
        if !covers(&self.leaf_hints.as_flattened()[self.last_hint]) {
            let pair = (key[0].wrapping_add((key[0] >> 32) * 11) % PAIRS_OF_HINTS as u64) as usize;
            let covering = self.leaf_hints[pair].iter().position(covers);
            if covering.is_none() {
                let [newer, _] = self.leaf_hints[pair];
                self.leaf_hints[pair] = [self.descend(pager, key)?, newer];
            }
            self.last_hint = 2 * pair + covering.unwrap_or(0);
        }
        Ok(self.leaf_hints.as_flattened_mut()[self.last_hint].as_mut().map(|hint| {
            let row @ (Ok(nth) | Err(nth)) = pager.at(hint.leaf).search_near(&key, hint.last_row, K + V);
            hint.last_row = nth;
            Lookup { leaf: hint.leaf, row }
        }))
    }

    #[inline(never)]
    fn descend<const K: usize>(&self, pager: &mut Pager, key: [u64; K]) -> Result<Option<LeafHint>> {
        let Some(mut id) = self.root else { return Ok(None) };
        let (mut low, mut high) = ([0; MAX_KEY_WORDS], None);
        loop {
            let leaf = pager.cache(id)?;
            let page = pager.at(leaf);
            if page.is_leaf {
                return Ok(Some(LeafHint { leaf, last_row: page.after_last_insert, low, high }));
            }
            work::count(1);
            let nth = child_row(page, &key);
            if nth > 0 {
                low = widen(page.key::<K>(nth, K + 1));
            }
            if nth + 1 < page.rows {
                high = Some(widen(page.key::<K>(nth + 1, K + 1)));
            }
            id = child::<K>(page, nth);
        }
    }

    #[inline]
    fn writable_leaf<'a, const K: usize>(
        &mut self,
        pager: &'a mut Pager,
        mut leaf: CachedPage,
        key: [u64; K],
    ) -> Result<&'a mut Page> {
        if pager.at_mut(leaf).is_none() {
            let (_, copy) = self.writable_path(pager, key)?;
            leaf = pager.cache(copy)?;
        }
        Ok(pager.at_mut(leaf).expect("it was made writable"))
    }

    /// Makes every page from the root to the leaf of `key` writable. Each change to the tree's structure
    /// begins here.
    fn writable_path<const K: usize>(&mut self, pager: &mut Pager, key: [u64; K]) -> Result<(Path, PageId)> {
        let mut id = pager.make_writable(self.root.expect("a tree that is changed has a root"))?;
        self.root = Some(id);
        let mut path = Path::new();
        loop {
            let page = pager.get(id)?;
            if page.is_leaf {
                return Ok((path, id));
            }
            let nth = child_row(page, &key);
            let frozen = child::<K>(page, nth);
            let writable = pager.make_writable(frozen)?;
            if writable != frozen {
                pager.get_mut(id)?.row_mut(nth, K + 1)[K] = writable.to_word();
            }
            path.push((id, nth));
            id = writable;
        }
    }
}

/// Inserts into a full page by splitting it. Returns the new right page and its lowest key.
fn split<const K: usize>(
    pager: &mut Pager,
    id: PageId,
    nth: usize,
    key: [u64; K],
    value: &[u64],
) -> Result<([u64; K], PageId)> {
    let width = K + value.len();
    let left = pager.get_mut(id)?;
    let at_end = nth == left.rows;
    // If rows are being appended, split at the new row. That leaves full pages instead of half-full ones.
    let cut = if nth == left.after_last_insert && nth > 0 { nth } else { left.rows / 2 };
    let mut right = left.split_off(cut, width);
    if nth > cut || at_end {
        right.insert(nth - cut, &key, value);
    } else {
        left.insert(nth, &key, value);
    }
    Ok((right.key(0, width), pager.add(right)?))
}
