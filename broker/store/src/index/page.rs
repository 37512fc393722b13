//! One node of a table's tree: a header and sorted rows of equal width, all in 64-bit words.

use std::cmp::Ordering;
use std::ops::Range;

pub(crate) const PAGE_BYTES: usize = 4096;
const PAGE_WORDS: usize = PAGE_BYTES / 8;
const ROW_WORDS: usize = PAGE_WORDS - 3;

/// A page's number in the file, and the checkpoint generation in which it was written. Reading checks both,
/// so an old page cannot be mistaken for the page that replaced it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct PageId {
    pub number: u32,
    pub generation: u32,
}

impl PageId {
    pub fn to_word(self) -> u64 {
        u64::from(self.generation) << 32 | u64::from(self.number)
    }

    /// Generations start at 1, so zero stands for no page.
    pub fn from_word(word: u64) -> Option<Self> {
        (word != 0).then_some(Self { number: word as u32, generation: (word >> 32) as u32 })
    }
}

#[derive(Clone)]
pub(crate) struct Page {
    pub is_leaf: bool,
    pub rows: usize,
    /// The row after the last inserted row. It lets a split distinguish appends from random inserts.
    pub after_last_insert: usize,
    /// The word at which the rows begin. Tables drain from the front, and with this no rows need to move.
    start: usize,
    words: [u64; ROW_WORDS],
}

impl Page {
    pub fn new(is_leaf: bool) -> Self {
        Self { is_leaf, rows: 0, after_last_insert: 0, start: 0, words: [0; ROW_WORDS] }
    }

    pub fn is_full(&self, width: usize) -> bool {
        (self.rows + 1) * width > ROW_WORDS
    }

    pub fn row(&self, nth: usize, width: usize) -> &[u64] {
        &self.words[self.start + nth * width..][..width]
    }

    pub fn row_mut(&mut self, nth: usize, width: usize) -> &mut [u64] {
        &mut self.words[self.start + nth * width..][..width]
    }

    #[inline]
    pub fn key<const K: usize>(&self, nth: usize, width: usize) -> [u64; K] {
        *self.row(nth, width).first_chunk().expect("a row begins with its key")
    }

    /// Binary search over `rows`, in the manner of `slice::binary_search`.
    #[inline]
    pub fn search<const K: usize>(
        &self,
        key: &[u64; K],
        rows: Range<usize>,
        width: usize,
    ) -> Result<usize, usize> {
        let Range { start: mut low, end: mut high } = rows;
        while low < high {
            let middle = (low + high) / 2;
            match self.key::<K>(middle, width).cmp(key) {
                Ordering::Less => low = middle + 1,
                Ordering::Greater => high = middle,
                Ordering::Equal => return Ok(middle),
            }
        }
        Err(low)
    }

    /// Binary search over all rows. It is quick if the answer is the row `near` or the next one.
    #[inline]
    pub fn search_near<const K: usize>(
        &self,
        key: &[u64; K],
        near: usize,
        width: usize,
    ) -> Result<usize, usize> {
        let low = near.min(self.rows.saturating_sub(1));
        let high = self.rows.min(near + 2);
        match self.search(key, low..high, width) {
            Err(nth) if nth == low => self.search(key, 0..low, width),
            Err(nth) if nth == high => self.search(key, high..self.rows, width),
            found => found,
        }
    }

    #[inline]
    pub fn insert(&mut self, nth: usize, key: &[u64], value: &[u64]) {
        let width = key.len() + value.len();
        if self.start + (self.rows + 1) * width > ROW_WORDS {
            self.words.copy_within(std::mem::take(&mut self.start).., 0);
        }
        if nth < self.rows {
            self.words[self.start..].copy_within(nth * width..self.rows * width, (nth + 1) * width);
        }
        let (key_words, value_words) = self.row_mut(nth, width).split_at_mut(key.len());
        key_words.copy_from_slice(key);
        value_words.copy_from_slice(value);
        self.rows += 1;
        self.after_last_insert = nth + 1;
    }

    pub fn remove(&mut self, nth: usize, width: usize) {
        if nth < self.rows / 2 {
            self.words[self.start..].copy_within(..nth * width, width);
            self.start += width;
        } else {
            self.words[self.start..].copy_within((nth + 1) * width..self.rows * width, nth * width);
        }
        self.rows -= 1;
        self.after_last_insert -= usize::from(nth < self.after_last_insert);
    }

    /// Moves the rows from `nth` on into a new page.
    pub fn split_off(&mut self, nth: usize, width: usize) -> Self {
        let mut right = Self::new(self.is_leaf);
        let moved = nth * width..self.rows * width;
        right.words[..moved.len()].copy_from_slice(&self.words[self.start..][moved]);
        right.rows = self.rows - nth;
        self.rows = nth;
        right
    }

    pub fn encode(&self, id: PageId, salt: u64, bytes: &mut [u8; PAGE_BYTES]) {
        let shape = self.rows as u64 | (self.after_last_insert as u64) << 16 | u64::from(self.is_leaf) << 32;
        let (words, _) = bytes.as_chunks_mut::<8>();
        words[1] = (id.to_word() ^ salt).to_le_bytes();
        words[2] = shape.to_le_bytes();
        for (bytes, word) in words[3..].iter_mut().zip(&self.words[self.start..]) {
            *bytes = word.to_le_bytes();
        }
        words[0] = u64::from(crc32fast::hash(words[1..].as_flattened())).to_le_bytes();
    }

    pub fn decode(id: PageId, salt: u64, bytes: &[u8; PAGE_BYTES]) -> Option<Self> {
        let (words, _) = bytes.as_chunks::<8>();
        let word = |nth: usize| u64::from_le_bytes(words[nth]);
        let intact = word(0) == u64::from(crc32fast::hash(&bytes[8..])) && word(1) == id.to_word() ^ salt;
        intact.then(|| Self {
            is_leaf: word(2) >> 32 != 0,
            rows: usize::from(word(2) as u16),
            after_last_insert: usize::from((word(2) >> 16) as u16),
            start: 0,
            words: std::array::from_fn(|nth| word(3 + nth)),
        })
    }
}
