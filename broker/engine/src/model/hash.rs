//! Hashes whose results are stored, so that they can never change.

/// FNV-1a, with its upper half folded in.
pub(crate) fn stable_hash(bytes: &[u8]) -> u64 {
    let mut hash = 0xcbf2_9ce4_8422_2325_u64;
    for &byte in bytes {
        hash = (hash ^ u64::from(byte)).wrapping_mul(0x0000_0100_0000_01b3);
    }
    hash ^ hash >> 32
}

/// What the queue index keeps of a tag.
pub(crate) fn tag_hint(tag: &str) -> u16 {
    (stable_hash(tag.as_bytes()) % (1 << reentry_store::Slot::HINT_BITS)) as u16
}

/// What the key index keeps of an id or a key. An id of 32 hex digits hashes as its 16 bytes do.
/// So an id that is made from a sequence number can be filed without being written out.
pub(crate) fn key_hash(key: &str) -> u64 {
    NumberedId::parse(key).map_or_else(|| stable_hash(key.as_bytes()), NumberedId::hash)
}

/// An id of 32 hex digits. Most producers count them up, so a *block* of them is filed under one hash.
#[derive(Clone, Copy, Debug)]
pub(crate) struct NumberedId(pub [u8; 16]);

impl NumberedId {
    const BLOCK_SIZE: u8 = 64;

    pub fn parse(id: &str) -> Option<Self> {
        let mut bytes = [0; 16];
        hex::decode_to_slice(id, &mut bytes).ok().map(|()| Self(bytes))
    }

    /// The hash of this id alone.
    pub fn hash(self) -> u64 {
        stable_hash(&self.0)
    }

    pub fn hash_of_block(self) -> u64 {
        let mut first = self.0;
        first[15] -= self.number_in_block();
        !stable_hash(&first)
    }

    pub fn number_in_block(self) -> u8 {
        self.0[15] % Self::BLOCK_SIZE
    }
}
