//! Counts the work that a thread does, so that a call can stop when it has done its share.
//!
//! Work is counted where it is done, and not by the code that asks for it. So new code that loops over
//! rows or records is counted without knowing of it. Unlike time, the count is the same in every run.
//! One unit is about what it takes to look up a row in a cached page.

use std::cell::Cell;
use std::time::Instant;

/// Checking or copying this many bytes counts as one unit.
const BYTES_PER_UNIT: usize = 256;
/// Searching a byte may take this many times as long as copying it.
const SCAN_COST: usize = 4;
/// The clock is read once in this many units, and a quota is never late before it has had as many.
const UNITS_PER_LOOK: u64 = 64;

thread_local! {
    static DONE: Cell<u64> = const { Cell::new(0) };
    static DEADLINE: Cell<Option<Instant>> = const { Cell::new(None) };
    /// The count at which the deadline was last found not to have passed.
    static ON_TIME_AT: Cell<u64> = const { Cell::new(0) };
}

/// Until it is set to `None`, this thread's quotas also end at `deadline`. A count cannot show that a
/// page was not in memory, or that the disk is slow.
#[inline]
pub fn set_deadline(deadline: Option<Instant>) {
    DEADLINE.set(deadline);
}

#[inline]
fn is_past_deadline() -> bool {
    if DONE.get().wrapping_sub(ON_TIME_AT.get()) < UNITS_PER_LOOK {
        return false;
    }
    let is_past = DEADLINE.get().is_some_and(|deadline| Instant::now() >= deadline);
    if !is_past {
        ON_TIME_AT.set(DONE.get());
    }
    is_past
}

/// Counts some units of work.
#[inline]
pub fn count(units: usize) {
    DONE.set(DONE.get().wrapping_add(units as u64));
}

/// Counts one pass over so many bytes.
#[inline]
pub fn count_bytes(bytes: usize) {
    count(1 + bytes / BYTES_PER_UNIT);
}

/// Counts a search through so many bytes of text, or their compression.
#[inline]
pub fn count_scan(bytes: usize) {
    count_bytes(bytes * SCAN_COST);
}

/// An amount of work that this thread may do from now on. It must not be kept across an `await`.
#[derive(Clone, Copy, Debug)]
pub struct Quota {
    began_at: u64,
    units: u64,
}

impl Quota {
    /// Begins a quota of so many units.
    #[inline]
    pub fn of(units: u64) -> Self {
        Self { began_at: DONE.get(), units }
    }

    /// The work that has been done since it began.
    #[inline]
    pub fn used(self) -> u64 {
        DONE.get().wrapping_sub(self.began_at)
    }

    /// The work that may still be done.
    pub fn left(self) -> u64 {
        self.units.saturating_sub(self.used())
    }

    /// Whether the work is to stop, and go on in a later call.
    #[inline]
    pub fn is_spent(self) -> bool {
        let used = self.used();
        used >= self.units || used >= UNITS_PER_LOOK && is_past_deadline()
    }

    /// A quota that begins now, and has one of `parts` equal parts of this one's size.
    pub fn part(self, parts: u64) -> Self {
        Self::of(self.units.div_ceil(parts))
    }
}

/// Runs `call`, and also gives the work that it did.
pub fn measure<T>(call: impl FnOnce() -> T) -> (T, u64) {
    let quota = Quota::of(u64::MAX);
    let value = call();
    (value, quota.used())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quota_ends_at_its_count_or_at_the_deadline() {
        let quota = Quota::of(1000);
        count(999);
        assert!(!quota.is_spent());
        count(1);
        assert!(quota.is_spent());

        set_deadline(Some(Instant::now()));
        let quota = Quota::of(1000);
        count(1);
        assert!(!quota.is_spent(), "a call that begins late must still get somewhere");
        count(100);
        assert!(quota.is_spent() && quota.is_spent());
        set_deadline(None);
        assert!(!quota.is_spent());
    }
}
