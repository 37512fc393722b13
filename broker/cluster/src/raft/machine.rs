//! Raft's state machine only learns how far the log is committed. The engine reads the log by itself, so
//! Raft never waits for it.
//!
//! Raft's snapshot is likewise only a name. It stands for the node's files up to the last committed entry.

use std::io;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use openraft::RaftSnapshotBuilder;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use reentry_store::Seed;
use tokio::sync::OwnedMutexGuard;

use super::convert::{our_id, raft_id, stored_membership};
use super::types::{LogId, Types};
use crate::replica::Replica;

/// A seed whose files have all come.
pub(crate) struct ArrivedSeed {
    pub seed: Seed,
    /// They keep the engine closed, and other seeds out.
    pub _turns: (OwnedMutexGuard<Option<u64>>, OwnedMutexGuard<()>),
}

type Snapshot = SnapshotOf<Types, Option<ArrivedSeed>>;

#[derive(Clone)]
pub(crate) struct Machine {
    replica: Arc<Replica>,
    applied: SnapshotMetaOf<Types>,
}

impl Machine {
    pub(super) fn new(replica: Arc<Replica>) -> Self {
        let index = replica.committed();
        let last_log_id = replica.log.id_of(index).map(raft_id);
        let last_membership = replica.log.membership_at(index).map(stored_membership).unwrap_or_default();
        Self { replica, applied: SnapshotMetaOf::<Types> { last_log_id, last_membership } }
    }

    fn note_applied(&self) {
        self.replica.note_committed(self.applied.last_log_id.map_or(0, |id| our_id(id).index));
    }

    fn snapshot(&self) -> Snapshot {
        Snapshot { meta: self.applied.clone(), snapshot: None }
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = Option<ArrivedSeed>;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        Ok(self.snapshot())
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Option<ArrivedSeed>;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        Ok((self.applied.last_log_id, self.applied.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let mut responders = Vec::new();
        while let Some((entry, responder)) = entries.try_next().await? {
            self.applied.last_log_id = Some(entry.log_id);
            if let Some(membership) = entry.payload.membership {
                self.applied.last_membership =
                    StoredMembershipOf::<Types>::new(Some(entry.log_id), membership);
            }
            responders.extend(responder);
        }
        self.note_applied();
        responders.into_iter().for_each(|responder| responder.send(()));
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMetaOf<Types>,
        arrived: Option<ArrivedSeed>,
    ) -> io::Result<()> {
        if let Some(ArrivedSeed { seed, _turns }) = arrived {
            let installed = self.replica.on_disk(move |log| {
                // A log that has the entry may have later ones too, which the node has acknowledged.
                let is_needed = log.id_of(seed.last.index) != Some(seed.last);
                if is_needed { log.install(seed) } else { log.flush().and_then(|()| log.drop_seeds()) }
            });
            installed.await.map_err(|failure| self.replica.fail(failure))?;
        }
        self.applied = meta.clone();
        self.note_applied();
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.applied.last_log_id.map(|_| self.snapshot()))
    }
}
