//! The locks by which orderly classic consumers keep each other out of a queue.

use reentry_store::Result;

use super::layout::QUEUE_LOCKS;
use super::read::Tables;
use super::write::TablesMut;
use crate::model::Time;

/// A group and a queue, each as a keyed hash of its name. Neither need exist yet.
#[derive(Clone, Copy, Default)]
pub(crate) struct LockKey {
    pub group: u64,
    pub queue: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct QueueLock {
    pub holder: u64,
    pub until: Time,
}

impl LockKey {
    /// The next possible key, unless this is the last.
    pub fn next(self) -> Option<Self> {
        match self.queue.checked_add(1) {
            Some(queue) => Some(Self { queue, ..self }),
            None => Some(Self { group: self.group.checked_add(1)?, queue: 0 }),
        }
    }
}

impl Tables<'_> {
    fn lock_of(self, [holder, until]: [u64; 2]) -> QueueLock {
        QueueLock { holder, until: self.skew.wall(until) }
    }

    /// It may have run out.
    pub fn queue_lock(self, key: LockKey) -> Result<Option<QueueLock>> {
        Ok(self.index.get(QUEUE_LOCKS, [key.group, key.queue])?.map(|row| self.lock_of(row)))
    }

    pub fn queue_lock_from(self, from: LockKey) -> Result<Option<(LockKey, QueueLock)>> {
        let row = self.index.first_from(QUEUE_LOCKS, [from.group, from.queue])?;
        Ok(row.map(|([group, queue], row)| (LockKey { group, queue }, self.lock_of(row))))
    }
}

impl TablesMut<'_> {
    pub fn set_queue_lock(self, key: LockKey, lock: Option<QueueLock>) -> Result<()> {
        let row = lock.map(|lock| [lock.holder, self.skew.steady(lock.until)]);
        self.set(QUEUE_LOCKS, [key.group, key.queue], row)
    }
}
