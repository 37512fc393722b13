//! Notes which pieces of the state in memory have changed since they were last put into their table.

use std::collections::VecDeque;
use std::hash::Hasher;
use std::sync::Arc;

use foldhash::HashMap;
use prost::Message as _;
use siphasher::sip128::{Hasher128, SipHasher13};

use crate::model::record::Binding;
use crate::model::{GroupId, Item, SubscriptionId, TopicId};

/// The leases of this many consecutive offsets are saved together.
pub(crate) const LEASES_PER_BLOCK: u64 = 64;
/// About what it costs to encode any piece, in bytes.
const LEAST_SIZE: usize = 192;

/// Where a piece is in the table of saved pieces.
pub(crate) type PieceKey = [u64; 2];

/// A part of the state that is saved as one, and whose size has a bound.
pub(crate) enum Piece {
    Topic(TopicId),
    Group(GroupId),
    /// Without its leases.
    Subscription(SubscriptionId),
    /// The block of leases that begins at this item.
    Leases(Item),
    PastName(Arc<str>),
    Floor(u16),
    Exchange(String),
    /// Deleted, with bindings left to clear.
    RetiredQueue(SubscriptionId),
    /// The same for an incarnation of an exchange.
    RetiredExchange(String, u32),
    Binding(Box<Binding>),
}

/// The kind is in the top byte, and 120 bits of a hash follow it.
fn hashed_key(kind: u64, bytes: &[u8]) -> PieceKey {
    let mut hasher = SipHasher13::new();
    hasher.write(bytes);
    let (high, low) = hasher.finish128().as_u64();
    [kind << 56 | high >> 8, low]
}

impl Piece {
    /// The block that has the lease of `item`.
    #[inline]
    pub fn lease_of(item: Item) -> Self {
        Self::Leases(item.at(item.offset - item.offset % LEASES_PER_BLOCK))
    }

    /// Pieces are restored in the order of their keys, so each kind comes after those that it names.
    /// The numbers are stored, and can never change.
    #[inline]
    pub fn key(&self) -> PieceKey {
        match self {
            Self::Topic(id) => [10 << 56, id.0.into()],
            Self::Group(id) => [20 << 56, id.0.into()],
            Self::Subscription(id) => [30 << 56, id.0.into()],
            Self::Leases(first) => {
                [40 << 56 | u64::from(first.subscription.0) << 24 | u64::from(first.queue), first.offset]
            }
            Self::PastName(name) => hashed_key(50, name.as_bytes()),
            Self::Floor(bucket) => [60 << 56, u64::from(*bucket)],
            Self::Exchange(name) => hashed_key(70, name.as_bytes()),
            Self::RetiredQueue(id) => [73 << 56, id.0.into()],
            Self::RetiredExchange(name, number) => {
                hashed_key(76, &[name.as_bytes(), &number.to_le_bytes()].concat())
            }
            Self::Binding(binding) => hashed_key(80, &binding.encode_to_vec()),
        }
    }

    /// About how large it is, as far as that can be told without the state.
    fn size(&self) -> usize {
        LEAST_SIZE
            + match self {
                Self::Topic(_) | Self::Group(_) | Self::Subscription(_) | Self::Floor(_) => 0,
                Self::Leases(_) => 32 * LEASES_PER_BLOCK as usize,
                Self::PastName(name) => name.len(),
                Self::RetiredQueue(_) => 0,
                Self::Exchange(name) | Self::RetiredExchange(name, _) => name.len(),
                Self::Binding(binding) => 2 * binding.encoded_len(),
            }
    }
}

/// The pieces that have been changed, made or removed.
#[derive(Default)]
pub(crate) struct Changed {
    sizes: HashMap<PieceKey, usize>,
    /// In the order of their first change.
    pieces: VecDeque<Piece>,
    bytes: usize,
    /// The piece that was marked last. Most records mark the same one as the record before.
    latest: Option<PieceKey>,
}

impl Changed {
    #[inline]
    pub fn mark(&mut self, piece: Piece) {
        self.mark_sized(piece, || 0);
    }

    /// For a piece with lists, whose size in bytes is `size_of_lists`.
    #[inline]
    pub fn mark_sized(&mut self, piece: Piece, size_of_lists: impl FnOnce() -> usize) {
        let key = piece.key();
        if self.latest.replace(key) != Some(key) && !self.has(key) {
            self.add(piece, size_of_lists());
        }
    }

    #[inline(never)]
    fn add(&mut self, piece: Piece, size_of_lists: usize) {
        let size = piece.size() + size_of_lists;
        self.bytes += size;
        self.sizes.insert(piece.key(), size);
        self.pieces.push_back(piece);
    }

    /// For a piece whose lists may have grown since it was marked.
    pub fn resize(&mut self, piece: &Piece, size_of_lists: usize) {
        if let Some(size) = self.sizes.get_mut(&piece.key()) {
            self.bytes -= *size;
            *size = piece.size() + size_of_lists;
            self.bytes += *size;
        }
    }

    #[inline]
    pub fn has(&self, key: PieceKey) -> bool {
        self.sizes.contains_key(&key)
    }

    /// About how large they are together.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn pieces(&self) -> impl Iterator<Item = &Piece> {
        self.pieces.iter()
    }

    pub fn take_oldest(&mut self) -> Option<Piece> {
        let piece = self.pieces.pop_front()?;
        self.latest = None;
        self.bytes -= self.sizes.remove(&piece.key()).expect("a marked piece has a size");
        Some(piece)
    }
}
