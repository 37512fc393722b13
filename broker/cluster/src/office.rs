//! What a leader has of the cluster during one term: commits, the lease and the time.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use futures_util::TryStreamExt;
use openraft::Instant as _;
use openraft::async_runtime::WatchReceiver;
use openraft::entry::RaftPayload;
use openraft::raft::{Precondition, WriteOption};
use parking_lot::Mutex;
use prost::Message as _;
use reentry_engine::{Leader, Time};
use reentry_store::{Batch, Entry, EntryId, Removal};
use tokio::runtime::Handle;
use tokio::sync::OwnedMutexGuard;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::error::{Error, Result};
use crate::member::{Member, Shared, Tenure};
use crate::raft::convert::{our_id, raft_id, raft_membership};
use crate::raft::types::{Payload, Placed};

const WATCH_EVERY: Duration = Duration::from_millis(20);
const PROPOSE_AGAIN_AFTER: Duration = Duration::from_millis(5);
/// A node has caught up if it has what was committed so long ago.
const PLAN_EVERY: Duration = Duration::from_millis(100);

/// The right to lead. It ends when another node is elected, when no majority has answered for two
/// election timeouts, or when the engine meets a damaged record that another node may be able to repair.
#[derive(Clone)]
pub struct Office(Arc<Held>);

struct Held {
    member: Member,
    term: u64,
    lease_until: Mutex<Instant>,
    ended: CancellationToken,
    asked_to_resign: CancellationToken,
}

impl Member {
    /// Until when no other node can be elected, if this one still leads in `term`.
    pub(crate) fn lease_of(&self, term: u64) -> Option<Instant> {
        let leader = self.0.raft.as_leader().ok().filter(|leader| leader.term() == term)?;
        if term <= self.0.last_term_given_up.load(Relaxed) {
            return None;
        }
        // A tenth is left for clocks that run at different speeds.
        let lease = self.0.replica.settings.election_timeout / 10 * 9;
        let now = Instant::now();
        // No other node can be elected without the only voter, and none has to answer it.
        if self.members().voters.iter().all(|voters| voters.nodes == [self.node()]) {
            return Some(now + lease);
        }
        (now + lease).checked_sub(leader.last_quorum_acked()?.elapsed())
    }

    /// Ends the owner's term, and hands the leadership over if it has been asked to.
    pub(crate) async fn end_tenure(&self) {
        self.hand_over_if_asked().await;
        self.0.is_serving.store(false, Relaxed);
        if let Some(tenure) = self.0.tenure.lock().take() {
            tenure.ended.cancel();
        }
    }
}

impl Office {
    pub(crate) fn begin(member: Member, term: u64, engine_turn: OwnedMutexGuard<()>) -> Self {
        let ended = member.0.replica.stopped.child_token();
        let asked_to_resign = CancellationToken::new();
        *member.0.wishes.lock() = Default::default();
        *member.0.tenure.lock() = Some(Tenure {
            ended: ended.clone(),
            asked_to_resign: asked_to_resign.clone(),
            successor: None,
            _engine_turn: engine_turn,
        });
        member.0.is_serving.store(true, Relaxed);
        let lease_until = Mutex::new(Instant::now());
        let office = Self(Arc::new(Held { member, term, lease_until, ended, asked_to_resign }));
        office.runtime().spawn(office.clone().end_without_quorum());
        office
    }

    fn shared(&self) -> &Shared {
        &self.0.member.0
    }

    /// The runtime of Raft, on which a thread can wait for a commit. It goes on while the owner's is busy.
    pub fn runtime(&self) -> &Handle {
        &self.shared().runtime
    }

    async fn end_without_quorum(self) {
        let patience = self.shared().replica.settings.election_timeout / 10 * 11;
        let mut metrics = self.shared().raft.server_metrics();
        while !self.has_ended()
            && self.0.member.lease_of(self.0.term).is_some_and(|until| Instant::now() < until + patience)
        {
            _ = timeout(WATCH_EVERY, metrics.changed()).await;
        }
        self.0.ended.cancel();
        self.shared().is_serving.store(false, Relaxed);
    }

    /// Whether no other node can be leading now. Nothing may be read from the state without it.
    pub fn holds_lease(&self) -> bool {
        let now = Instant::now();
        let mut until = self.0.lease_until.lock();
        if now >= *until {
            *until = self.0.member.lease_of(self.0.term).unwrap_or(now);
        }
        now < *until && !self.has_ended()
    }

    /// Whether the term is over. Its engine may have records that are in no log, and must be thrown away.
    pub fn has_ended(&self) -> bool {
        self.0.ended.is_cancelled() || self.has_met_damage()
    }

    /// Whether the term is over because of a damaged record. The engine may have passed over it, or made a
    /// dead letter of it. None of that is committed, and the next term begins after the repair.
    pub fn has_met_damage(&self) -> bool {
        self.shared().replica.log.suspects().has_any()
    }

    /// Whether this node has lately been cut off from the majority, and so perhaps from its clients.
    pub fn was_lately_away(&self) -> bool {
        self.0.member.was_lately_away(self.0.member.node())
    }

    /// Waits until the term is over.
    pub async fn ended(&self) {
        self.0.ended.cancelled().await;
    }

    /// Waits until the leader is to commit what it has, and call [`Office::resign`].
    pub async fn asked_to_resign(&self) {
        self.0.asked_to_resign.cancelled().await;
    }

    /// Ends the term. If the leader has been asked to resign, it waits until another node leads.
    pub async fn resign(&self) {
        self.0.member.hand_over_if_asked().await;
    }

    /// The time for the engine.
    pub fn now(&self) -> Time {
        self.shared().replica.now()
    }

    /// Learns how much room the engine has, and tells it how much the other nodes have. It is to be called
    /// before each sweep.
    pub fn share_room(&self, engine: &mut Leader) {
        let replica = &self.shared().replica;
        replica.note_room(engine.store().room(), 0);
        let outlook = replica.outlook.lock();
        engine.note_capacities(outlook.capacity_of_majority(), outlook.least_capacity());
    }

    /// Proposes a batch, and waits until it is committed and on this node's disk. Gives its last entry, if
    /// it has any. Batches must come one at a time, in the order in which they were taken.
    pub async fn commit(&self, batch: Batch) -> Result<Option<u64>> {
        let entries = batch.entries();
        let Some(last) = entries.last().map(|entry| entry.id().index) else { return Ok(None) };
        if self.has_ended() {
            return Err(Error::Deposed);
        }
        let committing = async {
            for run in entries.chunk_by(|a, b| a.membership().is_none() && b.membership().is_none()) {
                // Raft refuses all of a run while it has no quorum. Once it has taken one, the end of
                // the log has moved, so the run cannot be taken twice.
                while !self.propose(run).await? {
                    sleep(PROPOSE_AGAIN_AFTER).await;
                }
            }
            let replica = &self.shared().replica;
            replica.wait_until(|| replica.settled() >= last).await;
            Ok(Some(last))
        };
        self.0.ended.run_until_cancelled(committing).await.unwrap_or(Err(Error::Deposed))
    }

    /// Gives whether the entries have been committed.
    async fn propose(&self, run: &[Entry]) -> Result<bool> {
        let raft = &self.shared().raft;
        let first = &run[0];
        let previous = raft_id(EntryId { term: self.0.term, index: first.id().index - 1 });
        if let Some(membership) = first.membership() {
            let conditions = [
                Precondition::CommittedLeaderId { committed_leader_id: self.0.term.into() },
                Precondition::LastLogId { last_log_id: Some(previous) },
            ];
            let payload = Payload::normal(Placed(first.clone()));
            return Ok(raft
                .append_membership(raft_membership(membership), payload, conditions)
                .await
                .is_ok());
        }
        let conditions = WriteOption::expect_leader(self.0.term).with_last_log_id(previous);
        let results = raft.client_write_many(run.iter().cloned().map(Placed), conditions).await;
        let results: Vec<_> =
            results.map_err(|_| Error::Deposed)?.try_collect().await.map_err(|_| Error::Deposed)?;
        let is_committed = |(result, entry): (&std::result::Result<_, _>, &Entry)| {
            result.as_ref().is_ok_and(|it: &openraft::raft::WriteResponse<_>| our_id(it.log_id) == entry.id())
        };
        Ok(results.len() == run.len() && results.iter().zip(run).all(is_committed))
    }

    /// Removes the files of segments that committed entries have emptied.
    pub async fn remove(&self, removal: Removal) -> Result<()> {
        let member = &self.0.member;
        self.0.ended.run_until_cancelled(member.purge_for(&removal)).await.ok_or(Error::Deposed)??;
        member.remove(removal).await
    }

    /// Waits until the members are to change, and gives what the leader is to log for that with
    /// [`Leader::log_membership`]. That entry must be committed
    /// before the next call.
    pub async fn next_membership(&self) -> Bytes {
        let Shared { replica, wishes, .. } = self.shared();
        loop {
            let recent = replica.committed();
            sleep(PLAN_EVERY).await;
            let members = self.0.member.members();
            let health = self.0.member.health(recent);
            let mut wishes = wishes.lock();
            wishes.leaving.retain(|node| members.addresses.contains_key(node));
            wishes.joining.retain(|node, _| !members.addresses.contains_key(node));
            if let Some(next) = members.next(&wishes, &health) {
                return next.encode_to_vec().into();
            }
        }
    }
}
