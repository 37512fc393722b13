//! Keeps free memory ready for the page cache.
//!
//! A hypervisor may take large free blocks of memory away after a few seconds. Their next use then costs
//! many times the CPU, which a long job would pay and a short one would not.

use std::fs;

use anyhow::{Context, Result};
use memmap2::{MmapMut, MmapOptions};

/// A hypervisor is offered only blocks that are larger than this.
const BLOCK_BYTES: usize = 1 << 20;

/// Touches and frees `bytes` of memory, but holds one page between each two blocks. While the result
/// lives, the blocks cannot merge. It takes at most half of the memory that is available.
pub fn keep_warm(bytes: usize) -> Result<Vec<MmapMut>> {
    let touched = |length| MmapOptions::new().len(length).populate().map_anon();
    let mut blocks = Vec::new();
    let mut pages_between = Vec::new();
    for _ in 0..bytes.min(available_bytes()? / 2) / BLOCK_BYTES {
        blocks.push(touched(BLOCK_BYTES)?);
        pages_between.push(touched(1)?);
    }
    Ok(pages_between)
}

fn available_bytes() -> Result<usize> {
    let text = fs::read_to_string("/proc/meminfo")?;
    let line = text.lines().find_map(|line| line.strip_prefix("MemAvailable:"));
    let kibibytes =
        line.and_then(|line| line.split_whitespace().next()).context("MemAvailable is missing")?;
    Ok(kibibytes.parse::<usize>()? * 1024)
}
