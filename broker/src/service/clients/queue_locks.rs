//! The locks by which orderly classic consumers keep each other out of a queue.

use std::collections::HashMap;
use std::time::{Duration, Instant};

const LOCK_LIFE: Duration = Duration::from_secs(60);

/// A queue as a client has named it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct QueueName {
    pub broker: String,
    pub topic: String,
    pub number: i32,
}

struct Lock {
    holder: String,
    until: Instant,
}

/// The locks of each group.
#[derive(Default)]
pub(in crate::service) struct QueueLocks(HashMap<String, HashMap<QueueName, Lock>>);

impl QueueLocks {
    /// Locks or renews those of `queues` that no other client holds, and gives them.
    pub fn lock(
        &mut self,
        group: &str,
        client: &str,
        mut queues: Vec<QueueName>,
        now: Instant,
    ) -> Vec<QueueName> {
        let locks = self.0.entry(group.into()).or_default();
        locks.retain(|_, lock| lock.until > now);
        queues.retain(|queue| locks.get(queue).is_none_or(|lock| lock.holder == client));
        for queue in &queues {
            locks.insert(queue.clone(), Lock { holder: client.into(), until: now + LOCK_LIFE });
        }
        queues
    }

    pub fn unlock(&mut self, group: &str, client: &str, queues: &[QueueName]) {
        let Some(locks) = self.0.get_mut(group) else { return };
        locks.retain(|queue, lock| lock.holder != client || !queues.contains(queue));
        if locks.is_empty() {
            self.0.remove(group);
        }
    }

    /// Whether the group consumes in order, which only its locks tell.
    pub fn holds_locks(&self, group: &str, now: Instant) -> bool {
        self.0.get(group).is_some_and(|locks| locks.values().any(|lock| lock.until > now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_keeps_others_out_until_it_is_released_or_runs_out() {
        let mut locks = QueueLocks::default();
        let start = Instant::now();
        let queues = vec![QueueName { broker: "b".into(), topic: "t".into(), number: 0 }];
        let mut gets = |client, seconds| {
            !locks.lock("g", client, queues.clone(), start + Duration::from_secs(seconds)).is_empty()
        };
        assert_eq!(
            [gets("a", 0), gets("b", 59), gets("a", 59), gets("b", 118), gets("b", 119)],
            [true, false, true, false, true]
        );
        locks.unlock("g", "a", &queues);
        assert!(locks.holds_locks("g", start));
        locks.unlock("g", "b", &queues);
        assert!(!locks.holds_locks("g", start));
    }
}
