//! The engine on a node of a cluster that does not lead. It applies committed entries, and decides nothing.

use std::sync::Arc;

use bytes::Bytes;
use reentry_store::disk::Disk;
use reentry_store::{
    Checkpoint, Entry, EntryId, Identity, Membership, Options, Removal, ReplicaLog, Result, Saved, WriteBack,
};

use crate::state::{OpenedState, State};

const ROWS_PER_SWEEP: usize = 4096;

/// A state that follows the log of a cluster. [`Leader::take_over`](crate::Leader::take_over) begins a
/// term on it.
///
/// It dereferences to its state.
pub struct Follower {
    pub(crate) state: State,
}

impl std::ops::Deref for Follower {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl Follower {
    /// Makes the directory of a stopped lone broker the first member of a cluster. It rewrites no segment.
    /// A crash before the last step leaves a lone broker.
    pub fn found(disk: Arc<dyn Disk>, options: Options, identity: Identity, membership: Bytes) -> Result<()> {
        let OpenedState { mut state, mut writer, .. } = State::open(disk.clone(), options)?;
        state.files().roll();
        state.files().append_membership(&membership);
        state.files().want_snapshot();
        let checkpoint = state.checkpoint()?;
        let batch = state.files().take_batch();
        let since: EntryId = batch.entries().last().expect("it has the membership").id();
        writer.write(batch)?;
        writer.sync()?;
        state.files().checkpoint_saved(checkpoint.save(writer.durable_index())?);
        ReplicaLog::found(&*disk, identity, Membership { since, bytes: membership })
    }

    /// The state of the last checkpoint. Any later entry may still be cut, so none is applied yet.
    pub fn open(log: &ReplicaLog, options: Options) -> Result<Self> {
        Ok(Self { state: State::open_on(log, options)? })
    }

    /// Applies the entry after [`State::last_entry`]. It must be committed, and on this node's disk.
    pub fn follow(&mut self, entry: &Entry) -> Result<()> {
        self.state.follow(entry)
    }

    /// Retires the empty segments below `first_kept`, which the leader has given up already. It is to be
    /// called about once a second, and again at once if it gives true.
    pub fn sweep(&mut self, first_kept: u32) -> Result<bool> {
        self.state.files().measure()?;
        self.state.files().replace_damaged_snapshot();
        self.retire_below(first_kept, |state, number| !state.has_live_records(number));
        self.state.files().tidy(ROWS_PER_SWEEP)
    }

    /// Retires each segment that the leader has removed, even if messages of this state are in it. That is
    /// the way out for a node that has no room for the entries which empty it. It cannot be elected without those.
    pub fn keep_only(&mut self, segments_of_leader: &[u32]) {
        let newest = segments_of_leader.last().copied().unwrap_or_default();
        self.retire_below(newest, |_, number| segments_of_leader.binary_search(&number).is_err());
    }

    /// One that no snapshot stands for yet has to wait for a later call.
    fn retire_below(&mut self, end: u32, may_go: impl Fn(&State, u32) -> bool) {
        let mut next = 0;
        while let Some(segment) = self.state.store().segment_from(next)
            && segment.number < end
            && !segment.is_head
        {
            next = segment.number + 1;
            if !may_go(&self.state, segment.number) {
                continue;
            }
            if segment.is_covered {
                self.state.files().retire_unread(segment.number);
            } else if !self.state.store().awaits_snapshot() {
                self.state.files().want_snapshot();
            }
        }
    }

    /// The segments that it has messages in.
    pub fn needed_segments(&self) -> Vec<u32> {
        self.state
            .index()
            .segments()
            .filter(|(_, usage)| usage.records > 0)
            .map(|(number, _)| number)
            .collect()
    }

    /// Takes the files that are to be removed.
    pub fn take_removal(&mut self) -> Option<Removal> {
        self.state.files().take_removal()
    }

    /// See [`reentry_store::Store::take_write_back`].
    pub fn take_write_back(&mut self) -> Option<WriteBack> {
        self.state.files().take_write_back()
    }

    /// Takes a checkpoint, which may be saved at once.
    pub fn checkpoint(&mut self) -> Result<Checkpoint> {
        self.state.checkpoint()
    }

    /// Learns that the last checkpoint was saved.
    pub fn checkpoint_saved(&mut self, saved: Saved) {
        self.state.files().checkpoint_saved(saved);
    }
}
