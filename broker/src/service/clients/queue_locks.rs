//! The locks by which orderly classic consumers keep each other out of a queue.

use std::collections::HashMap;
use std::time::{Duration, Instant};

const LOCK_LIFE: Duration = Duration::from_secs(60);
/// How long a client goes on using a lock that it has not been able to renew.
const TRUSTED_FOR: Duration = Duration::from_secs(30);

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
pub(in crate::service) struct QueueLocks {
    by_group: HashMap<String, HashMap<QueueName, Lock>>,
    /// Until then, any queue may be held by a lock from an earlier leader.
    unknown_until: Option<Instant>,
}

impl QueueLocks {
    pub fn wait_out_earlier_locks(&mut self, now: Instant) {
        self.unknown_until = Some(now + TRUSTED_FOR);
    }

    /// Locks or renews those of `queues` that no other client holds, and gives them.
    pub fn lock(
        &mut self,
        group: &str,
        client: &str,
        mut queues: Vec<QueueName>,
        now: Instant,
    ) -> Vec<QueueName> {
        if self.unknown_until.is_some_and(|until| now < until) {
            return Vec::new();
        }
        let locks = self.by_group.entry(group.into()).or_default();
        locks.retain(|_, lock| lock.until > now);
        queues.retain(|queue| locks.get(queue).is_none_or(|lock| lock.holder == client));
        for queue in &queues {
            locks.insert(queue.clone(), Lock { holder: client.into(), until: now + LOCK_LIFE });
        }
        queues
    }

    pub fn unlock(&mut self, group: &str, client: &str, queues: &[QueueName]) {
        let Some(locks) = self.by_group.get_mut(group) else { return };
        locks.retain(|queue, lock| lock.holder != client || !queues.contains(queue));
        if locks.is_empty() {
            self.by_group.remove(group);
        }
    }

    /// Whether the group consumes in order, which only its locks tell.
    pub fn holds_locks(&self, group: &str, now: Instant) -> bool {
        self.by_group.get(group).is_some_and(|locks| locks.values().any(|lock| lock.until > now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_leader_grants_no_lock_while_a_client_may_still_trust_an_earlier_one() {
        let mut locks = QueueLocks::default();
        let start = Instant::now();
        locks.wait_out_earlier_locks(start);
        let queues = vec![QueueName { broker: "b".into(), topic: "t".into(), number: 0 }];
        assert!(locks.lock("g", "a", queues.clone(), start + Duration::from_secs(29)).is_empty());
        assert_eq!(locks.lock("g", "a", queues, start + Duration::from_secs(30)).len(), 1);
    }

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
