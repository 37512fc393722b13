//! Limits how much of a second goes into compressing large records.
//!
//! That is most of the work on such a record, and it is done under the owner's lock. A fast disk takes the
//! bytes sooner than they can be compressed.

/// For a smaller record, compression is a small part of the work, and saves rows of the index too.
const LARGE_RECORD: usize = 4 << 10;
/// About a quarter of what LZ4 does on one core.
const BYTES_PER_MICROSECOND: usize = 256;
/// A burst of this size is compressed whole.
const LONGEST_BURST: usize = 64 << 20;
/// If more than this waits for the writer, the disk is slower than compression.
const DISK_IS_BEHIND: usize = 8 << 20;

#[derive(Default)]
pub(super) struct Allowance {
    used_bytes: usize,
    /// In microseconds.
    now: u64,
}

impl Allowance {
    pub fn note_time(&mut self, now: u64) {
        let passed = now.saturating_sub(std::mem::replace(&mut self.now, now)) as usize;
        self.used_bytes = self.used_bytes.saturating_sub(passed.saturating_mul(BYTES_PER_MICROSECOND));
    }

    pub fn renew(&mut self) {
        self.used_bytes = 0;
    }

    /// Gives whether a record of `size` may be compressed, and counts it if so.
    pub fn admit(&mut self, size: usize, unwritten_bytes: usize) -> bool {
        if size < LARGE_RECORD || unwritten_bytes > DISK_IS_BEHIND {
            return true;
        }
        let is_allowed = self.used_bytes < LONGEST_BURST;
        if is_allowed {
            self.used_bytes += size;
        }
        is_allowed
    }
}
