//! The work on the store's files that a state does not notice.

use reentry_store::{Batch, Progress, Removal, Result, Saved, Store, WriteBack};

use super::whole::State;

/// The store of a [`State`], less the means to add a record or to change a row. Replicas may do
/// these things at different times, and still have the same state.
pub(crate) struct Files<'a>(&'a mut Store);

impl State {
    pub(crate) fn files(&mut self) -> Files<'_> {
        Files(&mut self.store)
    }
}

/// Each of these is the [`Store`]'s method of the same name.
impl Files<'_> {
    pub fn take_batch(self) -> Batch {
        self.0.take_batch()
    }

    pub fn advance(self, progress: Progress) {
        self.0.advance(progress);
    }

    pub fn add_commit_marker(self) {
        self.0.add_commit_marker();
    }

    pub fn append_membership(self, membership: &[u8]) {
        self.0.append_membership(membership);
    }

    pub fn replace_damaged_snapshot(self) {
        self.0.replace_damaged_snapshot();
    }

    pub fn want_snapshot(self) {
        self.0.want_snapshot();
    }

    pub fn checkpoint_saved(self, saved: Saved) {
        self.0.checkpoint_saved(saved);
    }

    pub fn take_write_back(self) -> Option<WriteBack> {
        self.0.take_write_back()
    }

    pub fn measure(self) -> Result<()> {
        self.0.measure()
    }

    pub fn expect_to_shrink(self) {
        self.0.expect_to_shrink();
    }

    pub fn roll(self) {
        self.0.roll();
    }

    pub fn retire(self, segment: u32) {
        self.0.retire(segment);
    }

    pub fn retire_unread(self, segment: u32) {
        self.0.retire_unread(segment);
    }

    pub fn share_limit(self, bytes: u64) {
        self.0.share_limit(bytes);
    }

    pub fn want_pages_back(self) -> bool {
        self.0.want_pages_back()
    }

    pub fn take_removal(self) -> Option<Removal> {
        self.0.take_removal()
    }

    pub fn tidy(self, rows: usize) -> Result<bool> {
        self.0.tidy(rows)
    }
}
