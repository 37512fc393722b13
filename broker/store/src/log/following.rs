//! What a [`Log`] does on a node of a cluster, where its files belong to the
//! [`ReplicaLog`](crate::ReplicaLog).
//!
//! It learns only of entries that are committed and on this node's disk. So no reader ever sees a
//! part of a file that may still be cut.

use std::sync::Arc;

use super::format::kind;
use super::{Entry, EntryId, Log, Progress, Reading, Segment, Suspects, Witness};
use crate::Result;

impl Log {
    /// From now on, each record that fails its checksum is noted there.
    pub fn report_to(&mut self, suspects: Arc<Suspects>) {
        let disk = self.reading.witness.disk.clone();
        self.reading = Reading::new(Witness { disk, suspects: Some(suspects) });
    }

    pub fn has_found_snapshot_damaged(&self) -> bool {
        self.reading.witness.has_found_snapshot_damaged()
    }

    /// Learns the term and the end of its last entry. A node may lead again before any other entry follows.
    pub fn end_with(&mut self, id: EntryId, position: usize) {
        self.term = id.term;
        self.open_position = position;
    }

    /// Moves the end of the log past an entry that another node has made.
    pub fn follow(&mut self, entry: &Entry) -> Result<()> {
        let id = entry.id();
        assert!(self.unwritten_bytes() == 0 && id.index == self.sealed_index + 1, "entries come in order");
        if entry.segment.number != self.head.number {
            self.close_head();
            self.head = entry.segment;
            self.segments
                .insert(self.head.number, Segment::open(&*self.reading.witness.disk, self.head.number)?.0);
        }
        self.open_position = entry.end();
        self.term = id.term;
        self.sealed_index = id.index;
        self.taken_index = id.index;
        self.durable_index = id.index;
        self.filled_index = id.index;
        self.marked_index = id.index;
        Ok(())
    }

    /// The progress of a leader whose entries up to `index` are committed, and on its own disk.
    pub fn progress_up_to(&self, index: u64) -> Result<Progress> {
        let mut new_segments = Vec::new();
        for entry in self.unwritten.iter().take_while(|entry| entry.index <= index) {
            if entry.index == entry.segment.first_index {
                new_segments.push(Segment::open(&*self.reading.witness.disk, entry.segment.number)?.0);
            }
        }
        Ok(Progress { written_index: index, durable_index: index, new_segments })
    }

    pub fn append_membership(&mut self, membership: &[u8]) {
        self.seal();
        self.append_plain(membership.len(), |buffer| buffer.extend(membership));
        self.seal_as(kind::MEMBERSHIP);
    }
}
