//! A B+tree of fixed-width rows. A branch row is a child's lowest key and its page; the first
//! row's key is not consulted. Pages are freed when empty and never merged, which suits tables
//! that fill at one end and drain at the other.

use super::page::{Page, PageId};
use super::pager::Pager;
use crate::Result;

const MAX_KEY_WORDS: usize = 4;

#[derive(Default)]
pub(crate) struct Tree {
    pub root: Option<PageId>,
    pub shape: Shape,
    /// The leaf used last. Runs of nearby keys are the common case, and skip the descent.
    finger: Option<Leaf>,
}

/// The widths of a table's rows.
#[derive(Clone, Copy, Default)]
pub(crate) struct Shape {
    pub key_words: u8,
    pub value_words: u8,
}

/// A leaf and the keys that belong in it: from `low`, up to but not including `high`.
#[derive(Clone, Copy)]
struct Leaf {
    id: PageId,
    low: [u64; MAX_KEY_WORDS],
    high: Option<[u64; MAX_KEY_WORDS]>,
}

/// The branches above a leaf, each with the row that was followed.
type Path = Vec<(PageId, usize)>;

fn widen<const K: usize>(key: [u64; K]) -> [u64; MAX_KEY_WORDS] {
    const { assert!(K <= MAX_KEY_WORDS) };
    std::array::from_fn(|word| if word < K { key[word] } else { 0 })
}

fn child_row<const K: usize>(branch: &Page, key: &[u64; K]) -> usize {
    branch.search(key, 1, K + 1).unwrap_or_else(|after| after - 1)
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
        Self { root, shape, finger: None }
    }

    pub fn get<const K: usize, const V: usize>(
        &mut self,
        pager: &mut Pager,
        key: [u64; K],
    ) -> Result<Option<[u64; V]>> {
        let Some(leaf) = self.find_leaf(pager, key)? else { return Ok(None) };
        let page = pager.get(leaf.id)?;
        Ok(page.search(&key, 0, K + V).ok().map(|nth| value::<K, V>(page, nth)))
    }

    pub fn first_from<const K: usize, const V: usize>(
        &mut self,
        pager: &mut Pager,
        mut key: [u64; K],
    ) -> Result<Option<([u64; K], [u64; V])>> {
        while let Some(leaf) = self.find_leaf(pager, key)? {
            let page = pager.get(leaf.id)?;
            let (Ok(nth) | Err(nth)) = page.search(&key, 0, K + V);
            if nth < page.rows {
                return Ok(Some((page.key(nth, K + V), value::<K, V>(page, nth))));
            }
            let Some(high) = leaf.high else { break };
            key = std::array::from_fn(|word| high[word]);
        }
        Ok(None)
    }

    pub fn insert<const K: usize, const V: usize>(
        &mut self,
        pager: &mut Pager,
        key: [u64; K],
        value: [u64; V],
    ) -> Result<()> {
        if self.root.is_none() {
            self.root = Some(pager.add(Page::new(true))?);
            self.shape = Shape { key_words: K as u8, value_words: V as u8 };
        }
        let leaf = self.writable_leaf(pager, key)?;
        let page = pager.get_mut(leaf)?;
        match page.search(&key, 0, K + V) {
            Ok(nth) => page.row_mut(nth, K + V)[K..].copy_from_slice(&value),
            Err(nth) if !page.is_full(K + V) => page.insert(nth, &key, &value),
            Err(nth) => {
                let (mut path, _) = self.writable_path(pager, key)?;
                let mut sibling = split(pager, leaf, nth, key, &value)?;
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
            }
        }
        Ok(())
    }

    pub fn remove<const K: usize, const V: usize>(
        &mut self,
        pager: &mut Pager,
        key: [u64; K],
    ) -> Result<Option<[u64; V]>> {
        let Some(leaf) = self.find_leaf(pager, key)? else { return Ok(None) };
        let Ok(nth) = pager.get(leaf.id)?.search(&key, 0, K + V) else { return Ok(None) };
        let leaf = self.writable_leaf(pager, key)?;
        let page = pager.get_mut(leaf)?;
        let removed = value::<K, V>(page, nth);
        page.remove(nth, K + V);
        if page.rows == 0 && self.root != Some(leaf) {
            self.free_leaf(pager, key)?;
        }
        Ok(Some(removed))
    }

    /// Frees the empty leaf of `key`, the branches that this empties, and a root left with one child.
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

    fn find_leaf<const K: usize>(&mut self, pager: &mut Pager, key: [u64; K]) -> Result<Option<Leaf>> {
        let wide = widen(key);
        if self.finger.is_some_and(|leaf| leaf.low <= wide && leaf.high.is_none_or(|high| wide < high)) {
            return Ok(self.finger);
        }
        let Some(id) = self.root else { return Ok(None) };
        let mut leaf = Leaf { id, low: [0; MAX_KEY_WORDS], high: None };
        loop {
            let page = pager.get(leaf.id)?;
            if page.is_leaf {
                self.finger = Some(leaf);
                return Ok(self.finger);
            }
            let nth = child_row(page, &key);
            if nth > 0 {
                leaf.low = widen(page.key::<K>(nth, K + 1));
            }
            if nth + 1 < page.rows {
                leaf.high = Some(widen(page.key::<K>(nth + 1, K + 1)));
            }
            leaf.id = child::<K>(page, nth);
        }
    }

    fn writable_leaf<const K: usize>(&mut self, pager: &mut Pager, key: [u64; K]) -> Result<PageId> {
        match self.find_leaf(pager, key)? {
            Some(leaf) if pager.is_writable(leaf.id) => Ok(leaf.id),
            _ => Ok(self.writable_path(pager, key)?.1),
        }
    }

    /// Makes each page down to the leaf of `key` writable. Every change of shape begins here.
    fn writable_path<const K: usize>(&mut self, pager: &mut Pager, key: [u64; K]) -> Result<(Path, PageId)> {
        self.finger = None;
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

/// Inserts into a full page by splitting it, and gives the new right page with its lowest key.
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
    // Splitting a run of appends where it stands leaves full pages behind, not half-full ones.
    let cut = if nth == left.after_last_insert && nth > 0 { nth } else { left.rows / 2 };
    let mut right = left.split_off(cut, width);
    if nth > cut || at_end {
        right.insert(nth - cut, &key, value);
    } else {
        left.insert(nth, &key, value);
    }
    Ok((right.key(0, width), pager.add(right)?))
}
