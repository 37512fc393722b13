//! The counter from which topics, groups, subscriptions and jobs take their ids.
//!
//! Programs make and delete temporary queues without end, so the counter goes round. It passes
//! over the ids that are in use, and comes to a freed id again only after two billion others.

/// The ids below this are the engine's own.
pub(crate) const FIRST_FREE_ID: u32 = 16;
/// The schedule gives the numbers from here on another meaning.
pub(crate) const END_OF_IDS: u32 = 1 << 31;

/// How many steps the counter takes from the one id to the other.
pub(crate) fn steps_between(from: u32, to: u32) -> u32 {
    to.wrapping_sub(from) % END_OF_IDS
}

/// Where the counter goes from `next`, once `taken` has been given to something new.
pub(crate) fn next_free_id(mut next: u32, taken: u32, is_in_use: impl Fn(u32) -> bool) -> u32 {
    // A salvage may come upon an id from long before.
    if taken >= FIRST_FREE_ID && steps_between(next, taken) < END_OF_IDS / 2 {
        next = taken;
    }
    while is_in_use(next) {
        next = ((next + 1) % END_OF_IDS).max(FIRST_FREE_ID);
    }
    next
}
