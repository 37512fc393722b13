//! Entries that are complete, and wait to be written.

use std::sync::Arc;

use super::format::SegmentHeader;

/// Entries on their way to the [`Writer`](crate::Writer).
pub struct Batch(pub(super) Vec<Arc<SealedEntry>>);

pub(super) struct SealedEntry {
    pub segment: SegmentHeader,
    pub position: usize,
    pub index: u64,
    pub bytes: Vec<u8>,
}
