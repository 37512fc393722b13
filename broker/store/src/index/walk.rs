//! Goes through the slots that point into one segment.

use std::ops::Range;

use super::slot::{Slot, SlotKey};
use super::slots::{LISTED, Row, SPANS};
use super::tables::Index;
use crate::{Location, Result};

/// The progress of a walk through the slots of a segment.
#[derive(Clone, Copy, Debug)]
pub struct Walk {
    segment: u32,
    /// The next key in `LISTED`, until the walk is through with the listed records.
    next_listed: Option<[u64; 3]>,
    next: SlotKey,
    piece_size: usize,
}

impl Walk {
    /// A walk from the start.
    pub fn through(segment: u32) -> Self {
        let next_listed = Some([u64::from(segment) << 32, 0, 0]);
        Self { segment, next_listed, next: [0; 2], piece_size: usize::MAX }
    }

    /// Makes each step give no more than `slots` of a record's slots. The next steps give the rest.
    pub fn in_pieces_of(self, slots: usize) -> Self {
        Self { piece_size: slots, ..self }
    }

    /// Whether the record of the last step has more slots to come.
    pub fn is_within_record(&self) -> bool {
        self.next_listed.is_some_and(|[_, queue, offset]| [queue, offset] != [0; 2])
    }

    /// Goes on at a later offset of its [span](Index::span_at).
    pub fn skip_to(&mut self, next: SlotKey) {
        self.next = next;
    }

    /// Passes over the slots that the record of the last step has to come.
    pub fn leave_record(&mut self) {
        if self.is_within_record() {
            self.next_listed = self.next_listed.map(|[record, ..]| [record + 1, 0, 0]);
        }
    }
}

impl Index {
    /// Does one step of a walk, and returns the slots of one record, each with its queue. The list is empty
    /// if the step found no record, and `None` marks the end. The walk may miss a record that becomes
    /// shared during it.
    pub fn walk(&self, walk: &mut Walk) -> Result<Option<Vec<(u64, Slot)>>> {
        if let Some(from) = walk.next_listed {
            return self.walk_listed(walk, from).map(Some);
        }
        let Some((queue, offsets)) = self.span_at(walk)? else { return Ok(None) };
        let found = self.row_from(queue, offsets.start)?.filter(|row| row.slot.offset < offsets.end);
        let Some(Row { slot, is_listed }) = found else {
            walk.next = [queue + 1, 0];
            return Ok(Some(Vec::new()));
        };
        walk.next = [queue, slot.offset + 1];
        Ok(Some(Vec::from_iter((!is_listed).then_some((queue, slot)))))
    }

    /// The queue and the offsets that the next steps of a walk look at, if it is through with the listed
    /// records. The caller may deal with some of them at once, and then call [`Walk::skip_to`].
    pub fn span_at(&self, walk: &Walk) -> Result<Option<(u64, Range<u64>)>> {
        if walk.next_listed.is_some() {
            return Ok(None);
        }
        let span = self.first_from(SPANS, [walk.segment.into(), walk.next[0]])?;
        let span = span.filter(|(key, _)| key[0] == u64::from(walk.segment));
        Ok(span.map(|([_, queue], [first, last])| (queue, walk.next.max([queue, first])[1]..last + 1)))
    }

    fn walk_listed(&self, walk: &mut Walk, from: [u64; 3]) -> Result<Vec<(u64, Slot)>> {
        let mut next = self.first_from(LISTED, from)?.map(|(key, [])| key);
        let Some([record, ..]) = next.filter(|key| Location::from_word(key[0]).segment() == walk.segment)
        else {
            walk.next_listed = None;
            return self.write_spans().map(|()| Vec::new());
        };
        let mut slots = Vec::new();
        while let Some(key @ [_, queue, offset]) = next.filter(|key| key[0] == record) {
            if slots.len() == walk.piece_size {
                walk.next_listed = Some(key);
                return Ok(slots);
            }
            slots.push((queue, self.slot(queue, offset)?.expect("a listed place has a slot")));
            next = self.first_from(LISTED, [record, queue, offset + 1])?.map(|(key, [])| key);
        }
        walk.next_listed = Some([record + 1, 0, 0]);
        Ok(slots)
    }
}
