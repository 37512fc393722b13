//! Copies whole tables out of one index and into another, as runs of rows.

use super::page::{Page, PageId};
use super::pager::read_page;
use super::tables::{Index, IndexState, TABLES};
use super::tree::Shape;
use crate::Result;
use crate::disk::{Disk, File};

/// Consecutive rows of one table. Each word is stored as its difference from the same word in the previous
/// row, because that difference is usually small.
#[derive(prost::Message)]
pub(crate) struct Rows {
    #[prost(uint32, tag = "1")]
    table: u32,
    #[prost(uint32, tag = "2")]
    key_words: u32,
    #[prost(uint32, tag = "3")]
    value_words: u32,
    #[prost(sint64, repeated, tag = "4")]
    differences: Vec<i64>,
}

/// Reads the tables of a checkpoint, in order. Their pages do not change, so this needs no lock.
pub(crate) fn read_frozen(
    disk: &dyn Disk,
    file: &dyn File,
    state: &IndexState,
    mut take: impl FnMut(Rows) -> Result<()>,
) -> Result<()> {
    for (table, &(root, Shape { key_words, value_words })) in (0..).zip(&state.trees) {
        let keys = usize::from(key_words);
        let width = usize::from(key_words + value_words);
        let mut unread = Vec::from_iter(root);
        while let Some(id) = unread.pop() {
            let page = read_page(disk, file, id, state.allocation.salt)?;
            if !page.is_leaf {
                unread.extend(
                    (0..page.rows).rev().flat_map(|nth| PageId::from_word(page.row(nth, keys + 1)[keys])),
                );
                continue;
            }
            let words: Vec<u64> = (0..page.rows).flat_map(|nth| page.row(nth, width)).copied().collect();
            let above = std::iter::repeat_n(&0, width).chain(&words);
            let differences =
                words.iter().zip(above).map(|(word, above)| word.wrapping_sub(*above) as i64).collect();
            take(Rows { table, key_words: key_words.into(), value_words: value_words.into(), differences })?;
        }
    }
    Ok(())
}

/// Fills an empty index from the leaves up.
pub(crate) struct Builder {
    index: Index,
    /// For each table, the last page of each level.
    open: [Vec<Page>; TABLES],
}

impl Builder {
    pub fn new(index: Index) -> Self {
        Self { index, open: Default::default() }
    }

    pub fn add(&mut self, Rows { table, key_words, value_words, differences }: Rows) -> Result<()> {
        let table = table as usize;
        self.index.forest.get_mut().trees[table].shape =
            Shape { key_words: key_words as u8, value_words: value_words as u8 };
        let mut row = vec![0_u64; (key_words + value_words) as usize];
        for differences in differences.chunks_exact(row.len()) {
            row.iter_mut().zip(differences).for_each(|(word, by)| *word = word.wrapping_add_signed(*by));
            self.push(table, 0, &row)?;
        }
        Ok(())
    }

    fn push(&mut self, table: usize, level: usize, row: &[u64]) -> Result<()> {
        if self.open[table].len() == level {
            self.open[table].push(Page::new(level == 0));
        } else if self.open[table][level].is_full(row.len()) {
            self.close(table, level)?;
        }
        let page = &mut self.open[table][level];
        page.insert(page.rows, row, &[]);
        Ok(())
    }

    fn close(&mut self, table: usize, level: usize) -> Result<()> {
        let page = std::mem::replace(&mut self.open[table][level], Page::new(level == 0));
        let mut row = page.row(0, self.index.forest.get_mut().trees[table].shape.key_words.into()).to_vec();
        row.push(self.index.forest.get_mut().pager.add(page)?.to_word());
        self.push(table, level + 1, &row)
    }

    pub fn finish(mut self) -> Result<Index> {
        for table in 0..TABLES {
            let mut level = 0;
            while level + 1 < self.open[table].len() {
                self.close(table, level)?;
                level += 1;
            }
            let root = self.open[table].pop().map(|top| self.index.forest.get_mut().pager.add(top));
            self.index.forest.get_mut().trees[table].root = root.transpose()?;
        }
        self.index.restore_from_tables().map(|()| self.index)
    }
}
