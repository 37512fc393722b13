//! Gathers the invariants that do not hold.

use reentry_store::Result;

use crate::model::{Address, Item};
use crate::state::whole::State;

/// One fault usually breaks many invariants, and the first few tell enough.
const MOST_VIOLATIONS: usize = 100;

/// Nothing in a check may take an invariant for granted, as it must not panic on a broken state.
pub(super) struct Checker<'a> {
    pub state: &'a State,
    pub violations: Vec<String>,
}

impl Checker<'_> {
    pub fn report(&mut self, violation: String) {
        if self.violations.len() < MOST_VIOLATIONS {
            self.violations.push(violation);
        }
    }

    pub fn has_message(&self, address: Address) -> Result<bool> {
        Ok(self.state.slot_at(address)?.is_some())
    }

    /// Whether the subscription of `item` is not deleted, and its topic has the message.
    pub fn can_owe(&self, item: Item) -> Result<bool> {
        match self.state.catalog.subscription(item.subscription) {
            Some(subscription) if !subscription.is_deleted => {
                self.has_message(item.in_topic(subscription.topic))
            }
            _ => Ok(false),
        }
    }
}

/// Reports a violation unless the invariant holds.
macro_rules! invariant {
    ($checker:expr, $holds:expr, $($violation:tt)+) => {
        if !$holds {
            $checker.report(format!($($violation)+));
        }
    };
}
pub(super) use invariant;
