//! Which nodes have lately been out of touch for so long that their clients may have given them up.

use std::collections::BTreeMap;
use std::time::Duration;

use openraft::Instant as _;
use openraft::async_runtime::WatchReceiver;
use tokio::time::Instant;

use crate::member::Member;

/// No client gives up a node that has been silent for less than this.
const SHORTEST: Duration = Duration::from_secs(1);
/// The end of a connection that was given up may take so long to arrive, as TCP backs off meanwhile.
const REMEMBERED_FOR: Duration = Duration::from_secs(5);

/// When one node was last seen to be away.
#[derive(Clone, Copy, Default)]
pub struct Absence(Option<Instant>);

impl Absence {
    /// Learns that the node has been silent for the last `silence`.
    pub fn note(&mut self, silence: Duration) {
        if silence >= SHORTEST {
            self.0 = Some(Instant::now());
        }
    }

    /// Whether a connection that ends now may have been given up because of it.
    pub fn is_recent(self) -> bool {
        self.0.is_some_and(|seen_at| seen_at.elapsed() < REMEMBERED_FOR)
    }
}

pub(crate) type Absences = BTreeMap<u64, Absence>;

impl Member {
    /// On the leader. It counts as away itself while no majority answers it.
    pub(crate) fn note_absences(&self) {
        let metrics = self.0.raft.metrics().borrow_watched().clone();
        let mut answers = metrics.heartbeat.unwrap_or_default();
        let is_alone = answers.keys().all(|&node| node == self.node());
        answers.insert(self.node(), metrics.last_quorum_acked.filter(|_| !is_alone));

        let mut absences = self.0.absences.lock();
        absences.retain(|node, _| answers.contains_key(node));
        for (node, answered_at) in answers {
            if let Some(answered_at) = answered_at {
                absences.entry(node).or_default().note(answered_at.elapsed());
            }
        }
    }

    /// On the leader: whether the clients of `node` may just have given it up through no fault of theirs.
    pub fn was_lately_away(&self, node: u64) -> bool {
        self.0.absences.lock().get(&node).is_some_and(|absence| absence.is_recent())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_long_silence_counts_and_only_for_a_while() {
        let mut absence = Absence::default();
        absence.note(SHORTEST / 2);
        assert!(!absence.is_recent());
        absence.note(SHORTEST);
        tokio::time::advance(REMEMBERED_FOR / 2).await;
        absence.note(Duration::ZERO);
        assert!(absence.is_recent());
        tokio::time::advance(REMEMBERED_FOR / 2).await;
        assert!(!absence.is_recent());
    }
}
