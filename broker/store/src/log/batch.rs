//! Entries that are complete, and wait to be written.

use std::sync::Arc;

use bytes::Bytes;

use super::format::{EntryHeader, Frame, SegmentHeader};
use super::location::Location;

/// Entries on their way to the [`Writer`](crate::Writer).
pub struct Batch(pub(super) Vec<Arc<SealedEntry>>);

impl Batch {
    /// Its records, each with the index of its entry and its location, for a replica to apply.
    pub fn records(&self) -> Vec<(u64, Location, Bytes)> {
        let mut records = Vec::new();
        for entry in &self.0 {
            let mut start = EntryHeader::SIZE;
            // An entry is padded with zeros, which are not a frame.
            while let Some(frame) = Frame::decode(&entry.bytes[start..]) {
                let location = Location::new(entry.segment.number, entry.position + start);
                let record = &entry.bytes[start + Frame::SIZE..][..frame.size];
                records.push((entry.index, location, Bytes::copy_from_slice(record)));
                start += Frame::SIZE + frame.size;
            }
        }
        records
    }
}

pub(super) struct SealedEntry {
    pub segment: SegmentHeader,
    pub position: usize,
    pub index: u64,
    pub bytes: Vec<u8>,
}
