//! Opens a state: the last checkpoint, and then the records since.

use std::sync::Arc;

use reentry_store::disk::Disk;
use reentry_store::{Entry, Opened, Options, ReplicaLog, Result, Store, Writer};

use super::whole::State;

/// A state that has just been recovered.
pub struct OpenedState {
    /// The state as of the last record on the disk.
    pub state: State,
    /// The writer of its log.
    pub writer: Writer,
    /// Whether the last leader may have given leases that never reached the log.
    pub may_have_crashed: bool,
}

impl State {
    /// Recovers the state from `disk`, or makes an empty one there. It adds no record to the log.
    pub fn open(disk: Arc<dyn Disk>, options: Options) -> Result<OpenedState> {
        let Opened { store, writer, state: snapshot, replay, torn_bytes } = Store::open(disk, options)?;
        if torn_bytes > 0 {
            tracing::warn!("cut {torn_bytes} bytes of an unfinished write from the end of the log");
        }
        let mut state = Self::restore(store, snapshot)?;
        let mut has_replayed = false;
        for (location, record) in replay {
            state.apply(location, record)?;
            has_replayed = true;
        }
        state.store.replayed()?;
        // A log with no key is new, or is of format 1, whose only sign of a clean stop is its checkpoint.
        let logs_its_stops = !state.started.seal_key.is_empty();
        let may_have_crashed = has_replayed || logs_its_stops && !state.is_stopped;
        Ok(OpenedState { state, writer, may_have_crashed })
    }

    /// The state of the last checkpoint on a node of a cluster.
    pub(crate) fn open_on(log: &ReplicaLog, options: Options) -> Result<Self> {
        let (store, snapshot) = log.open_store(options)?;
        Self::restore(store, snapshot)
    }

    pub(crate) fn follow(&mut self, entry: &Entry) -> Result<()> {
        self.store.follow(entry)?;
        entry.records().try_for_each(|(location, record)| self.apply(location, record))
    }

    /// Ends the following, and gives whether the last leader may have given leases that never reached the log.
    pub(crate) fn end_following(&mut self) -> Result<bool> {
        self.store.replayed().map(|()| !self.is_stopped)
    }
}
