//! Keeps free memory ready for the page cache.
//!
//! A hypervisor may take large free blocks of memory away after a few seconds. Their next use then costs
//! many times the CPU, which a long job would pay and a short one would not.

use std::io;

use memmap2::{MmapMut, MmapOptions};

/// A hypervisor is offered only blocks that are larger than this.
const BLOCK_BYTES: usize = 1 << 20;

/// Touches and frees `bytes` of memory, but holds one page between each two blocks. While the result
/// lives, the blocks cannot merge.
pub fn keep_warm(bytes: usize) -> io::Result<Vec<MmapMut>> {
    let touched = |length| MmapOptions::new().len(length).populate().map_anon();
    let mut blocks = Vec::new();
    let mut pages_between = Vec::new();
    for _ in 0..bytes / BLOCK_BYTES {
        blocks.push(touched(BLOCK_BYTES)?);
        pages_between.push(touched(1)?);
    }
    Ok(pages_between)
}
