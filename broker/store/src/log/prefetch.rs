//! Asks the processor for memory before it is written to.

const CACHE_LINE: usize = 64;
/// The copy of a larger record is long enough for the processor to look ahead by itself.
const MOST_BYTES: usize = 4096;

/// Prepares the room for another `bytes` in `buffer`. The writer has last read that memory, on another core.
#[inline]
pub(super) fn prefetch_room(buffer: &mut Vec<u8>, bytes: usize) {
    let room = buffer.spare_capacity_mut();
    for line in room[..room.len().min(bytes + CACHE_LINE).min(MOST_BYTES)].chunks(CACHE_LINE) {
        prefetch(line.as_ptr().cast());
    }
}

#[cfg(target_arch = "x86_64")]
fn prefetch(address: *const i8) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: Every x86-64 processor has this instruction. It is only a hint, and cannot fault.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address) }
}

#[cfg(not(target_arch = "x86_64"))]
fn prefetch(_: *const i8) {}
