//! The index of every queue. An index slot maps an offset in a queue to a record. Offsets may have gaps,
//! and several slots may point to one record.
//!
//! Retention also needs the reverse: the slots that point into a segment. Most records have one slot, which
//! is created when the record is appended. One row for each queue and segment, a *span*, is enough to find
//! those. A record that is shared or has been relocated is *listed*: it gets one row for each of its slots.
//!
//! A slot has a row of its own, or is a part of a [run](super::runs). A listed one has its own. The newest
//! slots of a queue may still be [staged](super::staging).

use std::collections::BTreeSet;
use std::ops::Range;

use super::runs::Run;
use super::slot::{IS_LISTED, Slot, SlotKey};
use super::tables::{Forest, Index, Table, Usage};
use crate::{Location, Result};

pub(super) const SLOTS: Table<2, 3> = Table(0);
/// Maps a queue and the last offset of a run to the rest of that run.
const RUNS: Table<2, 7> = Table(5);
/// Maps (segment, queue) to the first and the last offset that were appended in that segment.
pub(super) const SPANS: Table<2, 2> = Table(2);
/// Has a key (record, queue, offset) for each slot of a listed record.
pub(super) const LISTED: Table<3, 0> = Table(3);
/// Maps a segment to its [`Usage`], as of the last checkpoint.
pub(super) const USAGE: Table<1, 3> = Table(4);
/// Maps a segment to the rest of its [`Usage`], which format 1 lacks.
pub(super) const TOTALS: Table<1, 2> = Table(6);
/// Spans are moved to their table all at once, so only this many may wait.
const MOST_OPEN_SPANS: usize = 2048;

/// A slot, and whether its record is listed.
#[derive(Clone, Copy)]
pub(super) struct Row {
    pub slot: Slot,
    pub is_listed: bool,
}

impl Row {
    fn of_own(offset: u64, row: [u64; 3]) -> Self {
        Self { slot: Slot::from_row(offset, row), is_listed: row[2] & IS_LISTED != 0 }
    }

    fn of_run(slot: Slot) -> Self {
        Self { slot, is_listed: false }
    }
}

impl Index {
    /// Adds the first slot of the most recently appended record.
    pub fn add_slot(&mut self, queue: u64, slot: Slot) -> Result<()> {
        self.enter_segment(slot.record.segment())?;
        let Forest { pager, open_spans, .. } = self.forest.get_mut();
        open_spans.entry(queue).or_insert([slot.offset; 2])[1] = slot.offset;
        if open_spans.len() > MOST_OPEN_SPANS.min(pager.capacity()) {
            self.staging.note_crowd(open_spans.len());
            self.write_spans()?;
        }
        self.add_to_usage(slot);
        if self.try_to_stage(queue, slot)? {
            return Ok(());
        }
        self.merge_staged(queue)?;
        self.add_to_open_run(queue, slot)
    }

    #[inline]
    pub(super) fn add_to_open_run(&mut self, queue: u64, slot: Slot) -> Result<()> {
        if self.open_run.as_mut().is_some_and(|run| run.extend(queue, slot)) {
            return Ok(());
        }
        self.write_open_run()?;
        self.open_run = Some(Run::of(queue, slot));
        Ok(())
    }

    pub(super) fn write_open_run(&mut self) -> Result<()> {
        let Some(run) = self.open_run.take() else { return Ok(()) };
        match run.lone_slot() {
            Some(slot) => self.insert(SLOTS, [run.queue, slot.offset], slot.row()),
            None => self.insert(RUNS, run.key(), run.row()),
        }
    }

    /// It comes before a change to the slots of `queue`.
    fn write_newest_slots(&mut self, queue: u64) -> Result<()> {
        self.merge_staged(queue)?;
        if self.open_run.is_some_and(|run| run.queue == queue) { self.write_open_run() } else { Ok(()) }
    }

    /// Adds a slot at `to` for the record at `from`. Returns `None` if `from` is a gap.
    pub fn share_slot(&mut self, from: SlotKey, to: SlotKey, time: u64) -> Result<Option<Slot>> {
        let [queue, offset] = from;
        self.write_newest_slots(queue)?;
        let found = match self.get(SLOTS, from)? {
            Some(row) => Some(Row::of_own(offset, row)),
            None => self.take_from_run(queue, offset)?.map(Row::of_run),
        };
        let Some(Row { slot: first, is_listed }) = found else { return Ok(None) };
        if !is_listed {
            self.put_listed(queue, first)?;
        }
        let slot = Slot { offset: to[1], time, ..first };
        self.put_listed(to[0], slot).map(|()| Some(slot))
    }

    /// Points all slots of one record to its copy, which has `size` bytes and was appended most recently.
    pub fn move_slots(&mut self, places: &[SlotKey], record: Location, size: u32) -> Result<()> {
        let mut is_first = true;
        for &[queue, offset] in places {
            if let Some(before) = self.remove_slot(queue, offset)? {
                let slot = Slot { record, size, ..before };
                self.put_listed(queue, slot)?;
                if std::mem::take(&mut is_first) {
                    self.add_to_usage(slot);
                }
            }
        }
        Ok(())
    }

    /// Removes the slot at `offset`, leaving a gap.
    pub fn remove_slot(&mut self, queue: u64, offset: u64) -> Result<Option<Slot>> {
        self.write_newest_slots(queue)?;
        let Some(row) = self.remove(SLOTS, [queue, offset])? else {
            return Ok(self.take_from_run(queue, offset)?.inspect(|&slot| self.take_from_usage(slot)));
        };
        let Row { slot, is_listed } = Row::of_own(offset, row);
        if is_listed {
            self.remove(LISTED, [row[0], queue, offset])?;
            if self.first_from(LISTED, [row[0], 0, 0])?.is_some_and(|(key, _)| key[0] == row[0]) {
                return Ok(Some(slot));
            }
        }
        self.take_from_usage(slot);
        Ok(Some(slot))
    }

    /// Removes all slots at `offsets`, and tells `removed` of each, in no particular order.
    pub fn remove_slots(
        &mut self,
        queue: u64,
        offsets: Range<u64>,
        mut removed: impl FnMut(Slot),
    ) -> Result<()> {
        self.write_newest_slots(queue)?;
        while let Some((mut run, first)) = self.run_from(queue, offsets.start)?
            && first.offset < offsets.end
        {
            while let Some(slot) = run.slot_from(offsets.start).filter(|slot| slot.offset < offsets.end) {
                run.remove(slot);
                self.take_from_usage(slot);
                removed(slot);
            }
            self.put_run(&run)?;
        }
        while let Some((key, _)) = self.first_from(SLOTS, [queue, offsets.start])?
            && key < [queue, offsets.end]
        {
            removed(self.remove_slot(queue, key[1])?.expect("its row has just been found"));
        }
        Ok(())
    }

    /// It leaves the usage as it is.
    fn take_from_run(&mut self, queue: u64, offset: u64) -> Result<Option<Slot>> {
        let found = self.run_from(queue, offset)?.filter(|(_, slot)| slot.offset == offset);
        let Some((mut run, slot)) = found else { return Ok(None) };
        run.remove(slot);
        self.put_run(&run).map(|()| Some(slot))
    }

    fn put_run(&mut self, run: &Run) -> Result<()> {
        if run.is_empty() {
            self.remove(RUNS, run.key()).map(drop)
        } else {
            self.insert(RUNS, run.key(), run.row())
        }
    }

    /// The first slot at `offset` or later that is in the table of runs, with its run.
    #[inline]
    fn run_from(&self, queue: u64, mut offset: u64) -> Result<Option<(Run, Slot)>> {
        while !self.has_never_had_rows(RUNS)
            && let Some((key, row)) = self.first_from(RUNS, [queue, offset])?
            && key[0] == queue
        {
            let run = Run::from_row(key, row);
            if let Some(slot) = run.slot_from(offset) {
                return Ok(Some((run, slot)));
            }
            offset = key[1] + 1;
        }
        Ok(None)
    }

    fn take_from_usage(&mut self, slot: Slot) {
        let usage = self.usage.get_mut(&slot.record.segment()).expect("a slot counts in its segment");
        usage.records -= 1;
        usage.bytes -= u64::from(slot.size);
    }

    fn put_listed(&mut self, queue: u64, slot: Slot) -> Result<()> {
        let [record, packed, sizes] = slot.row();
        self.insert(LISTED, [record, queue, slot.offset], [])?;
        self.insert(SLOTS, [queue, slot.offset], [record, packed, sizes | IS_LISTED])
    }

    fn add_to_usage(&mut self, slot: Slot) {
        let empty = Usage { oldest: slot.time, ..Usage::default() };
        let usage = self.usage.entry(slot.record.segment()).or_insert(empty);
        usage.records += 1;
        usage.bytes += u64::from(slot.size);
        usage.all_bytes += u64::from(slot.size);
        usage.oldest = usage.oldest.min(slot.time);
    }

    /// The slot at `offset`.
    pub fn slot(&self, queue: u64, offset: u64) -> Result<Option<Slot>> {
        if let Some(row) = self.get(SLOTS, [queue, offset])? {
            return Ok(Some(Slot::from_row(offset, row)));
        }
        Ok(self.slot_in_runs_from(queue, offset)?.filter(|slot| slot.offset == offset))
    }

    /// The first slot at `offset` or later.
    #[inline]
    pub fn slot_from(&self, queue: u64, offset: u64) -> Result<Option<Slot>> {
        Ok(self.row_from(queue, offset)?.map(|row| row.slot))
    }

    #[inline]
    pub(super) fn row_from(&self, queue: u64, offset: u64) -> Result<Option<Row>> {
        let in_run = self.slot_in_runs_from(queue, offset)?.map(Row::of_run);
        let end = in_run.map_or(u64::MAX, |row| row.slot.offset);
        if end == offset {
            return Ok(in_run);
        }
        let own = self.first_from(SLOTS, [queue, offset])?.filter(|(key, _)| *key < [queue, end]);
        Ok(own.map(|(key, row)| Row::of_own(key[1], row)).or(in_run))
    }

    #[inline]
    fn slot_in_runs_from(&self, queue: u64, offset: u64) -> Result<Option<Slot>> {
        let written = self.run_from(queue, offset)?.map(|(_, slot)| slot);
        let in_open_run = || self.open_run.as_ref().filter(|run| run.queue == queue)?.slot_from(offset);
        Ok(written.or_else(in_open_run).or_else(|| self.staging.slot_from(queue, offset)))
    }

    /// Every slot with its queue, by queue and then by offset.
    pub fn slots(&self) -> impl Iterator<Item = Result<(u64, Slot)>> {
        self.slot_rows().map(|found| found.map(|(queue, row)| (queue, row.slot)))
    }

    pub(super) fn slot_rows(&self) -> impl Iterator<Item = Result<(u64, Row)>> {
        let mut next = Some([0; 2]);
        let in_memory = BTreeSet::from_iter(self.staging.queues().chain(self.open_run.map(|run| run.queue)));
        std::iter::from_fn(move || {
            let found = self.row_in_any_queue_from(next.take()?, &in_memory).transpose()?;
            if let Ok((queue, row)) = found {
                next = Some([queue, row.slot.offset + 1]);
            }
            Some(found)
        })
    }

    /// `in_memory` has the queues with slots that are in no table yet.
    fn row_in_any_queue_from(
        &self,
        [mut queue, mut offset]: SlotKey,
        in_memory: &BTreeSet<u64>,
    ) -> Result<Option<(u64, Row)>> {
        loop {
            if let Some(row) = self.row_from(queue, offset)? {
                return Ok(Some((queue, row)));
            }
            let own = self.first_from(SLOTS, [queue + 1, 0])?.map(|(key, _)| key[0]);
            let of_run = self.first_from(RUNS, [queue + 1, 0])?.map(|(key, _)| key[0]);
            let unwritten = in_memory.range(queue + 1..).next().copied();
            let Some(next) = [own, of_run, unwritten].into_iter().flatten().min() else { return Ok(None) };
            (queue, offset) = (next, 0);
        }
    }

    /// The addresses of all slots of a listed record. Any other record has at most its first slot, and
    /// gives an empty list.
    pub fn listed_slots(&self, record: Location) -> Result<Vec<SlotKey>> {
        let mut places = Vec::new();
        let mut from = [record.to_word(), 0, 0];
        while let Some(([word, queue, offset], [])) = self.first_from(LISTED, from)?
            && word == from[0]
        {
            places.push([queue, offset]);
            from = [word, queue, offset + 1];
        }
        Ok(places)
    }

    /// The usage of `segment`, if any of its records has ever had a slot.
    pub fn usage(&self, segment: u32) -> Option<Usage> {
        self.usage.get(&segment).copied()
    }

    /// Moves the spans that are in memory to their table. No reader can tell the difference.
    pub(super) fn write_spans(&self) -> Result<()> {
        let Forest { pager, trees, open_spans } = &mut *self.forest.borrow_mut();
        let table = &mut trees[SPANS.0];
        let mut spans = Vec::from_iter(open_spans.drain());
        spans.sort_unstable();
        for (queue, [first, last]) in spans {
            let key = [self.open_segment.into(), queue];
            let first = table.get(pager, key)?.map_or(first, |[earlier, _]| earlier);
            table.insert(pager, key, [first, last])?;
        }
        Ok(())
    }

    pub(super) fn write_usage(&mut self) -> Result<()> {
        for (segment, Usage { records, bytes, all_bytes, oldest, keys }) in self.usage.clone() {
            if self.get(TOTALS, [segment.into()])? != Some([all_bytes, keys]) {
                self.insert(TOTALS, [segment.into()], [all_bytes, keys])?;
            }
            if self.get(USAGE, [segment.into()])? != Some([records, bytes, oldest]) {
                self.insert(USAGE, [segment.into()], [records, bytes, oldest])?;
            }
        }
        Ok(())
    }

    pub(super) fn read_usage(&mut self) -> Result<()> {
        let mut from = 0;
        while let Some(([segment], [records, bytes, oldest])) = self.first_from(USAGE, [from])? {
            let [all_bytes, keys] = self.get(TOTALS, [segment])?.unwrap_or_default();
            self.usage.insert(segment as u32, Usage { records, bytes, all_bytes, oldest, keys });
            from = segment + 1;
        }
        Ok(())
    }
}
