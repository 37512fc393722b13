//! Random ids that differ between processes, even between those that start together.

use std::hash::{BuildHasher, RandomState};

/// 64 bits from the operating system's generator, which seeds the standard hasher.
pub(crate) fn random_id() -> u64 {
    RandomState::new().hash_one(std::process::id())
}
