//! Applies a change of the locks on classic queues.

use reentry_store::Result;

use super::change::Change;
use crate::model::Time;
use crate::model::record::Locked;
use crate::state::parts::tables::{LockKey, QueueLock};

impl Change<'_> {
    pub(super) fn apply_locked(&mut self, locked: &Locked) -> Result<()> {
        let lock = locked.until.map(|until| QueueLock { holder: locked.holder, until: Time(until) });
        for &queue in &locked.queues {
            self.tables_mut().set_queue_lock(LockKey { group: locked.group, queue }, lock)?;
        }
        Ok(())
    }
}
