//! The locks by which orderly classic consumers keep each other out of a queue.
//!
//! Each grant and each renewal is logged, and its answer waits for the commit. So a restart or a change
//! of leader never gives a queue two holders.

use std::time::Duration;

use crate::leader::room::Tier;
use crate::leader::whole::Leader;
use crate::model::record::{Event, Locked};
use crate::model::{Result, Time, micros};
use crate::state::{LockKey, QueueLock};

const LOCK_LIFE: Duration = Duration::from_secs(60);
/// How long a client goes on using a lock that it has not been able to renew.
const TRUSTED_FOR: Duration = Duration::from_secs(30);
/// A group with more locks than this that have just run out still counts as orderly.
const MOST_LOCKS_SEEN: usize = 16;

/// A queue as a client has named it.
#[derive(Clone, Debug, PartialEq)]
pub struct QueueName {
    /// The broker's name in the client's route.
    pub broker: String,
    /// The topic, which need not exist.
    pub topic: String,
    /// Its number in the topic.
    pub number: i32,
}

impl Leader {
    /// The most queues for one call of [`Leader::lock_queues`] or [`Leader::unlock_queues`].
    pub fn locks_per_call(&self) -> usize {
        self.config.rows_per_record() as usize
    }

    /// Locks or renews those of `queues` that no other client holds, and gives them.
    pub fn lock_queues(
        &mut self,
        group: &str,
        holder: &str,
        queues: Vec<QueueName>,
        now: Time,
    ) -> Result<Vec<QueueName>> {
        let mut locked = self.begin_locked(group, holder, Some(now + LOCK_LIFE));
        let has_room = self.has_room(Tier::Last, None, 0);
        let mut granted = Vec::new();
        for queue in queues {
            let key = self.lock_key(locked.group, &queue);
            let is_free = match self.state.tables().queue_lock(key)? {
                Some(lock) => lock.holder == locked.holder || !self.is_in_force(lock, now),
                None => has_room,
            };
            if is_free {
                locked.queues.push(key.queue);
                granted.push(queue);
            }
        }
        self.record_locked(locked, now).map(|()| granted)
    }

    /// Frees those of `queues` that `holder` has.
    pub fn unlock_queues(
        &mut self,
        group: &str,
        holder: &str,
        queues: &[QueueName],
        now: Time,
    ) -> Result<()> {
        let mut locked = self.begin_locked(group, holder, None);
        for queue in queues {
            let key = self.lock_key(locked.group, queue);
            if self.state.tables().queue_lock(key)?.is_some_and(|lock| lock.holder == locked.holder) {
                locked.queues.push(key.queue);
            }
        }
        self.record_locked(locked, now)
    }

    /// Whether the group consumes in order, which only its locks tell.
    pub fn holds_locks(&self, group: &str, now: Time) -> Result<bool> {
        let group = self.state.seal().number_for(&[group]);
        let mut next = Some(LockKey { group, queue: 0 });
        for _ in 0..MOST_LOCKS_SEEN {
            let Some(from) = next else { return Ok(false) };
            match self.state.tables().queue_lock_from(from)?.filter(|(key, _)| key.group == group) {
                None => return Ok(false),
                Some((_, lock)) if self.is_in_force(lock, now) => return Ok(true),
                Some((key, _)) => next = key.next(),
            }
        }
        Ok(true)
    }

    /// A step of the walk that removes the locks which have run out. Gives false while that rests.
    pub(super) fn visit_next_lock(&mut self, now: Time) -> Result<bool> {
        let steady = self.state.steady(now);
        let Some(from) = self.forgetting.locks.position(steady) else { return Ok(false) };
        let found = self.state.tables().queue_lock_from(from)?;
        self.forgetting.locks.go_to(found.and_then(|(key, _)| key.next()), steady);
        if let Some((key, lock)) = found.filter(|&(_, lock)| !self.is_in_force(lock, now)) {
            let freed =
                Locked { group: key.group, queues: vec![key.queue], holder: lock.holder, until: None };
            self.record_locked(freed, now)?;
        }
        Ok(true)
    }

    /// This leader's clock may be far ahead of the last one's. So no lock runs out while its holder may still
    /// trust a renewal from an earlier term.
    fn is_in_force(&self, lock: QueueLock, now: Time) -> bool {
        now < lock.until || self.state.steady(now) < self.forgetting.term_began + micros(TRUSTED_FOR)
    }

    fn begin_locked(&self, group: &str, holder: &str, until: Option<Time>) -> Locked {
        let seal = self.state.seal();
        Locked {
            group: seal.number_for(&[group]),
            queues: Vec::new(),
            holder: seal.number_for(&[holder]),
            until: until.map(|time| time.0),
        }
    }

    fn lock_key(&self, group: u64, queue: &QueueName) -> LockKey {
        let queue = self.state.seal().number_for(&[&queue.broker, &queue.topic, &queue.number.to_string()]);
        LockKey { group, queue }
    }

    fn record_locked(&mut self, locked: Locked, now: Time) -> Result<()> {
        if locked.queues.is_empty() { Ok(()) } else { self.record(now, Event::Locked(locked)) }
    }
}
