//! Cuts off the entries that a new leader does not have.
//!
//! The cut is noted in the outline first. A crash in the middle of it would otherwise leave intact entries
//! behind a gap, which recovery takes for damage, or which could come back after shorter entries.

use super::ReplicaLog;
use crate::disk::{Context, Disk};
use crate::log::{FIRST_ENTRY, Segment};
use crate::{Location, Result};

const ZEROS_PER_WRITE: u64 = 1 << 20;

impl ReplicaLog {
    /// Removes all entries after `index`, and waits until that is on the disk.
    pub fn cut_after(&self, index: u64) -> Result<()> {
        self.change_files(|tail| {
            if self.durable_index() <= index {
                return Ok(());
            }
            let first = self.reader().entry(index + 1)?;
            let from = Location::new(first.segment.number, first.position);
            self.change_outline(|outline| outline.cutting_from = Some(from.to_word()))?;
            self.recover_again(tail)
        })
    }
}

/// It may be repeated.
pub(super) fn cut_files(disk: &dyn Disk, from: Location) -> Result<()> {
    let position = from.position();
    let goes_whole = |number| number > from.segment() || number == from.segment() && position == FIRST_ENTRY;
    for number in Segment::numbers(disk)?.into_iter().filter(|&number| goes_whole(number)) {
        let name = Segment::name(number);
        disk.remove_if_there(&name).context("remove", disk, &name)?;
    }
    disk.sync().context("sync", disk, "")?;
    if goes_whole(from.segment()) {
        return Ok(());
    }
    let name = Segment::name(from.segment());
    let zero_the_rest = || {
        let file = disk.open(&name)?;
        let end = file.data_end()?.min(file.size()?);
        for start in (position as u64..end).step_by(ZEROS_PER_WRITE as usize) {
            file.write_at(&vec![0; (end - start).min(ZEROS_PER_WRITE) as usize], start)?;
        }
        file.sync()
    };
    zero_the_rest().context("cut", disk, &name)
}
