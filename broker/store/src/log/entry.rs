//! An entry with its place, as it travels between the nodes of a cluster.

use std::sync::Arc;

use bytes::Bytes;

use super::batch::{Batch, SealedEntry};
use super::format::{EntryHeader, FIRST_ENTRY, FORMAT_VERSION, Frame, SegmentHeader, kind};
use super::location::Location;
use super::records::{Extent, Records};

/// Names an entry. Two logs that have the same id are the same up to that entry.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, prost::Message)]
pub struct EntryId {
    /// The term of the leader that made it.
    #[prost(uint64, tag = "1")]
    pub term: u64,
    /// Its number in the log, from 1.
    #[prost(uint64, tag = "2")]
    pub index: u64,
}

/// A whole entry that has passed its checksums. Every node writes it at the same place.
#[derive(Clone)]
pub struct Entry {
    pub(crate) segment: SegmentHeader,
    pub(crate) position: usize,
    pub(crate) header: EntryHeader,
    /// With its header and its padding.
    bytes: Bytes,
}

/// An [`Entry`] that has not been checked.
#[derive(Clone, PartialEq, prost::Message)]
pub struct PackedEntry {
    #[prost(bytes = "bytes", tag = "1")]
    segment_header: Bytes,
    #[prost(uint32, tag = "2")]
    position: u32,
    #[prost(bytes = "bytes", tag = "3")]
    bytes: Bytes,
}

struct SharedBytes(Arc<SealedEntry>);

impl AsRef<[u8]> for SharedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.0.bytes
    }
}

impl Batch {
    /// Its entries, for the other nodes of a cluster.
    pub fn entries(&self) -> Vec<Entry> {
        self.0.iter().cloned().map(Entry::of_sealed).collect()
    }
}

impl PackedEntry {
    /// What it would take in the log.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Gives `None` if it is damaged, or of a later format.
    pub fn unpack(self) -> Option<Entry> {
        let segment = SegmentHeader::decode(self.segment_header.as_ref().try_into().ok()?).ok()?;
        Entry::checked(segment, self.position as usize, self.bytes)
    }
}

impl Entry {
    pub(crate) fn checked(segment: SegmentHeader, position: usize, bytes: Bytes) -> Option<Self> {
        let header = EntryHeader::decode(&segment, position, &bytes)?;
        let is_intact = header.is_known()
            && bytes.len() == header.entry_size()
            && position >= FIRST_ENTRY
            && position + bytes.len() <= segment.size
            && header.matches(&segment, position, &bytes[EntryHeader::SIZE..][..header.payload_size]);
        is_intact.then_some(Self { segment, position, header, bytes })
    }

    fn of_sealed(sealed: Arc<SealedEntry>) -> Self {
        let SealedEntry { segment, position, .. } = *sealed;
        let header = EntryHeader::decode(&segment, position, &sealed.bytes).expect("it has just been sealed");
        Self { segment, position, header, bytes: Bytes::from_owner(SharedBytes(sealed)) }
    }

    /// The space that [`Entry::without_records`] takes.
    pub(crate) fn size_without_records(membership: Option<&[u8]>) -> usize {
        EntryHeader::SIZE + membership.map_or(0, |membership| Frame::SIZE + membership.len())
    }

    /// A blank entry, or one with a membership.
    pub(crate) fn without_records(
        segment: SegmentHeader,
        position: usize,
        id: EntryId,
        membership: Option<&[u8]>,
    ) -> Self {
        let mut bytes = vec![0; EntryHeader::SIZE];
        let mut frames = crc32fast::Hasher::new();
        if let Some(membership) = membership {
            let frame = Frame::encode(Location::new(segment.number, position + bytes.len()), membership);
            frames.update(&frame);
            bytes.extend(frame);
            bytes.extend(membership);
        }
        let header = EntryHeader {
            payload_size: bytes.len() - EntryHeader::SIZE,
            frames_checksum: frames.finalize(),
            version: FORMAT_VERSION as u8,
            kind: if membership.is_some() { kind::MEMBERSHIP } else { kind::BLANK },
            term: id.term,
            index: id.index,
            durable_index: 0,
        };
        header.encode(&segment, position, &mut bytes);
        bytes.resize(header.entry_size(), 0);
        Self { segment, position, header, bytes: bytes.into() }
    }

    /// A copy for this node's disk. With the leader's durable mark, a torn tail could pass for damage.
    pub(super) fn with_durable_mark(&self, durable_index: u64) -> SealedEntry {
        let mut bytes = self.bytes.to_vec();
        EntryHeader { durable_index, ..self.header }.encode(&self.segment, self.position, &mut bytes);
        SealedEntry { segment: self.segment, position: self.position, index: self.header.index, bytes }
    }

    /// The bytes that take the place of a damaged copy. A durable mark of zero claims nothing.
    pub(crate) fn for_repair(&self) -> Vec<u8> {
        self.with_durable_mark(0).bytes
    }

    /// Its form for the network.
    pub fn pack(&self) -> PackedEntry {
        let segment_header = self.segment.encode().into();
        PackedEntry { segment_header, position: self.position as u32, bytes: self.bytes.clone() }
    }

    /// Its term and index.
    pub fn id(&self) -> EntryId {
        EntryId { term: self.header.term, index: self.header.index }
    }

    /// What it takes in the log.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub(crate) fn end(&self) -> usize {
        self.position + self.size()
    }

    fn payload(&self) -> Bytes {
        self.bytes.slice(EntryHeader::SIZE..EntryHeader::SIZE + self.header.payload_size)
    }

    /// The membership that it holds in place of records, if it does.
    pub fn membership(&self) -> Option<Bytes> {
        (self.header.kind == kind::MEMBERSHIP).then(|| Bytes::copy_from_slice(&self.payload()[Frame::SIZE..]))
    }

    /// How much it holds. With compression, that may be far more than its size.
    pub fn extent(&self) -> Extent {
        self.records().extent()
    }

    /// Its records, in order.
    pub fn records(&self) -> Records {
        Records::of(&self.segment, self.position, &self.header, self.payload())
    }
}
