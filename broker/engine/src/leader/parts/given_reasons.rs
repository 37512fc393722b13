//! The reasons that consumers have given for failures which they have yet to report.

use foldhash::HashMap;

use crate::model::Item;

/// A reason may never be followed by its failure. So it is forgotten after once or twice this many others.
const GENERATION: usize = 8192;

/// A message, and the token of its lease if it has one.
pub(crate) type Attempt = (Item, Option<u64>);

#[derive(Default)]
pub(crate) struct GivenReasons {
    newer: HashMap<Attempt, String>,
    older: HashMap<Attempt, String>,
}

impl GivenReasons {
    pub fn add(&mut self, attempt: Attempt, reason: String) {
        if self.newer.len() >= GENERATION {
            self.older = std::mem::take(&mut self.newer);
        }
        self.older.remove(&attempt);
        self.newer.insert(attempt, reason);
    }

    pub fn is_empty(&self) -> bool {
        self.newer.is_empty() && self.older.is_empty()
    }

    pub fn take(&mut self, attempt: Attempt) -> Option<String> {
        self.newer.remove(&attempt).or_else(|| self.older.remove(&attempt))
    }
}
