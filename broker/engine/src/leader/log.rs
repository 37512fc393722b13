//! The leader's dealings with the writer of the log.

use reentry_store::{Batch, Checkpoint, Progress, Saved, WriteBack, Writer};

use super::parts::wakeups::Interest;
use super::whole::Leader;
use crate::model::{Flush, Result};

impl Leader {
    /// The last entry whose decisions may be acknowledged, and whose messages readers see.
    pub fn committed(&self) -> u64 {
        self.commits.committed()
    }

    /// Whether messages wait for a commit to become visible.
    pub fn has_hidden_messages(&self) -> bool {
        self.commits.hides_any()
    }

    /// Takes all records that have gathered, for the writer.
    pub fn take_batch(&mut self) -> Batch {
        self.state.files().take_batch()
    }

    /// Learns what the writer has done, and commits accordingly.
    pub fn advance(&mut self, progress: Progress) {
        let committed = match self.config.flush {
            Flush::Sync => progress.durable_index,
            Flush::Async => progress.written_index,
        };
        self.state.files().advance(progress);
        self.commits.commit(committed, |topic, queue| {
            self.wakeups.wake(Interest::Topic(topic));
            self.wakeups.wake(Interest::Queue(topic, queue));
            self.dispatches.readers.note_arrival(topic);
        });
        for id in self.commits.reveal_retries() {
            self.wakeups.wake(Interest::Subscription(id));
        }
        self.alert_readers();
    }

    /// In a cluster: learns that its entries up to `index` are committed, and on this node's disk.
    pub fn advance_to(&mut self, index: u64) -> Result<()> {
        self.advance(self.state.store().progress_up_to(index)?);
        Ok(())
    }

    /// In a cluster: adds an entry that says who its members are. The engine does not know what it means.
    pub fn log_membership(&mut self, membership: &[u8]) {
        self.state.files().append_membership(membership);
    }

    /// Writes, syncs and commits everything, on the caller's thread.
    pub fn flush(&mut self, writer: &mut Writer) -> Result<()> {
        writer.write(self.take_batch())?;
        writer.sync()?;
        self.advance(writer.progress());
        Ok(())
    }

    /// See [`reentry_store::Store::add_commit_marker`].
    pub fn add_commit_marker(&mut self) {
        self.state.files().add_commit_marker();
    }

    /// See [`reentry_store::Store::take_write_back`].
    pub fn take_write_back(&mut self) -> Option<WriteBack> {
        self.state.files().take_write_back()
    }

    /// Takes a checkpoint. It may be saved once the next batch is durable.
    pub fn checkpoint(&mut self) -> Result<Checkpoint> {
        Ok(self.state.checkpoint()?)
    }

    /// Learns that the last checkpoint was saved.
    pub fn checkpoint_saved(&mut self, saved: Saved) {
        self.state.files().checkpoint_saved(saved);
    }
}
