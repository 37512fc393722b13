//! A [`Store`] on the files of a [`ReplicaLog`].

use std::sync::Arc;

use bytes::Bytes;

use super::ReplicaLog;
use crate::disk::Disk;
use crate::log::{Entry, Extent, Progress, Segments};
use crate::open::Base;
use crate::{Options, REPLAY_COST_PER_RECORD, Result, Store};

impl ReplicaLog {
    /// Opens a store as of the last checkpoint or snapshot, and gives the state that was saved with that.
    /// The log must have an entry, and no other store may be open on it.
    pub fn open_store(&self, options: Options) -> Result<(Store, Option<Bytes>)> {
        let disk: Arc<dyn Disk> = Arc::new(self.0.disk.clone());
        let segments = {
            let _tail = self.0.writer.lock();
            Segments::open(&disk)?.ok_or_else(|| Segments::missing(&*disk))?
        };
        let base = Base::choose(self.0.disk.clone(), options, Base::read_files(&*disk)?, &segments)?;
        let mut log = segments.stop_at(base.start, base.options.segment_size)?;
        if let Some((id, position)) = self.0.contents.lock().end_if_at(base.start.applied_index) {
            log.end_with(id, position);
        }
        log.report_to(self.0.suspects.clone());
        base.into_store(log)
    }
}

impl Store {
    /// Takes the next entry, which is committed and on the disk. Its owner then applies the records.
    pub fn follow(&mut self, entry: &Entry) -> Result<()> {
        let Extent { records, plain_bytes } = entry.extent();
        self.replay_cost += plain_bytes.max(entry.size()) as u64 + REPLAY_COST_PER_RECORD * records as u64;
        self.log.follow(entry)
    }

    /// What [`Store::advance`] is to learn, when the store's own entries up to `index` are committed and
    /// on the disk.
    pub fn progress_up_to(&self, index: u64) -> Result<Progress> {
        self.log.progress_up_to(index)
    }

    /// Has a new snapshot written if [`ReplicaLog::check_snapshot`] has found the last one damaged.
    pub fn replace_damaged_snapshot(&mut self) {
        self.wants_snapshot |= self.log.has_found_snapshot_damaged();
    }

    /// Adds an entry that says who the members of the cluster are.
    pub fn append_membership(&mut self, membership: &[u8]) {
        self.log.append_membership(membership);
    }
}
