//! Which open transactions a producer is asked about.

use std::collections::BTreeSet;
use std::time::Duration;

use reentry_engine::{Check, Result, TopicId};
use tokio::sync::watch;

use crate::node::Node;

/// Rival producers each hold back for a random part of this, so that one who cannot answer does not
/// get every check.
const HOLD_BACK: Duration = Duration::from_millis(20);
/// A producer that may be unable to answer holds back for longer, so that others are asked first.
const HOLD_BACK_IF_UNPROVEN: Duration = Duration::from_secs(1);

#[derive(Clone)]
struct Interests {
    topics: BTreeSet<TopicId>,
    hold_back: Duration,
}

/// A producer's place in line for transaction checks. Its clones share that place.
#[derive(Clone)]
pub(crate) struct Checker(watch::Sender<Interests>);

impl Checker {
    /// For a producer that is known to answer checks.
    pub(in crate::service) fn proven() -> Self {
        Self(watch::Sender::new(Interests { topics: BTreeSet::new(), hold_back: HOLD_BACK }))
    }

    /// For a producer that may have no code to answer checks, until it sends a transaction.
    pub(in crate::service) fn unproven() -> Self {
        Self(watch::Sender::new(Interests { topics: BTreeSet::new(), hold_back: HOLD_BACK_IF_UNPROVEN }))
    }

    /// Notes that the producer has sent a transaction, which also shows that it answers checks.
    pub(in crate::service) fn note_transaction(&self, topic: TopicId) {
        self.0.send_if_modified(|interests| {
            let is_new = interests.topics.insert(topic);
            let was_unproven = interests.hold_back != HOLD_BACK;
            interests.hold_back = HOLD_BACK;
            is_new || was_unproven
        });
    }

    pub(in crate::service) fn change_topics(&self, change: impl FnOnce(&mut BTreeSet<TopicId>)) {
        // A notice cancels the wait for checks, and with it any that have been counted but not sent yet.
        self.0.send_if_modified(|interests| {
            let before = interests.topics.clone();
            change(&mut interests.topics);
            interests.topics != before
        });
    }

    /// Waits until some of its transactions are due for a check, and takes those.
    pub(in crate::service) async fn next_checks(&self, node: &Node) -> Result<Vec<Check>> {
        let mut changes = self.0.subscribe();
        loop {
            let Interests { topics, hold_back } = changes.borrow_and_update().clone();
            let topics = Vec::from_iter(topics);
            tokio::select! {
                checks = node.next_checks(&topics, hold_back), if !topics.is_empty() => return checks,
                _ = changes.changed() => {}
            }
        }
    }
}
