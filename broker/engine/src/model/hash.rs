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
    let mut number = [0; 16];
    match hex::decode_to_slice(key, &mut number) {
        Ok(()) => stable_hash(&number),
        Err(_) => stable_hash(key.as_bytes()),
    }
}
