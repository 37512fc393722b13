//! Each thread keeps the buffer of its last large request, and uses it again once that request is gone.
//!
//! The allocator would give other memory each time, which is no longer in the processor's cache.

use std::cell::Cell;
use std::ops::RangeInclusive;

use bytes::{Bytes, BytesMut};

const SIZES_KEPT: RangeInclusive<usize> = 32 << 10..=1 << 20;

thread_local! {
    static LAST: Cell<BytesMut> = Cell::default();
}

/// An empty buffer for `size` bytes. It is not much larger, because the budget counts only those.
pub(super) fn take(size: usize) -> BytesMut {
    if !SIZES_KEPT.contains(&size) {
        return BytesMut::with_capacity(size);
    }
    let mut last = LAST.take();
    let is_free = last.try_reclaim(size) && last.capacity() <= size + size / 4;
    // The requests of a stream differ a little in size.
    if is_free { last } else { BytesMut::with_capacity(size + size / 16) }
}

pub(super) fn finish(mut buffer: BytesMut) -> Bytes {
    if !SIZES_KEPT.contains(&buffer.len()) {
        return buffer.freeze();
    }
    let bytes = buffer.split().freeze();
    LAST.set(buffer);
    bytes
}
