//! The reasons that consumers have given for failures which they have yet to report.

use foldhash::HashMap;

use crate::model::Item;

/// A reason may never be followed by its failure. So it is forgotten after once or twice this many others.
const GENERATION: usize = 8192;

#[derive(Default)]
pub(crate) struct GivenReasons {
    newer: HashMap<Item, String>,
    older: HashMap<Item, String>,
}

impl GivenReasons {
    pub fn add(&mut self, item: Item, reason: String) {
        if self.newer.len() >= GENERATION {
            self.older = std::mem::take(&mut self.newer);
        }
        self.older.remove(&item);
        self.newer.insert(item, reason);
    }

    pub fn take(&mut self, item: Item) -> Option<String> {
        self.newer.remove(&item).or_else(|| self.older.remove(&item))
    }
}
