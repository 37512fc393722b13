//! The location of a record.

/// Where a record is in the store's files, which is the same on every node of a cluster. It may be kept in
/// the store's own tables, but never in a record or outside the store: a later copy of the record has another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Location {
    pub(super) segment: u32,
    pub(super) position: u32,
}

impl Location {
    /// The form that a table holds. It sorts in log order.
    pub fn to_word(self) -> u64 {
        u64::from(self.segment) << 32 | u64::from(self.position)
    }

    /// The inverse of [`Location::to_word`].
    pub fn from_word(word: u64) -> Self {
        Self { segment: (word >> 32) as u32, position: word as u32 }
    }

    /// The number of its segment.
    pub fn segment(self) -> u32 {
        self.segment
    }

    pub(crate) fn position(self) -> usize {
        self.position as usize
    }

    /// The location so many bytes later. The records of a pack are one byte apart.
    pub(crate) fn after(self, bytes: usize) -> Self {
        Self::new(self.segment, self.position() + bytes)
    }

    pub(crate) fn new(segment: u32, position: usize) -> Self {
        Self { segment, position: position as u32 }
    }
}
