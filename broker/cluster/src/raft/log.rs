//! Raft's log is the commit log itself.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use openraft::RaftLogReader;
use openraft::storage::{IOFlushed, LogState, RaftLogStorage};
use prost::Message as _;
use reentry_store::{Reader, ReplicaLog};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::convert::{
    our_id, our_index, our_members, our_vote, raft_entry, raft_id, raft_membership, raft_vote,
};
use super::types::{LogId, Payload, Placed, RaftEntry, RaftVote, Types};
use crate::replica::Replica;

/// A request to a follower ends with the entry that reaches this size.
const BYTES_PER_REQUEST: usize = 512 << 10;
const PAUSE_AFTER_DAMAGE: Duration = Duration::from_secs(1);

pub(super) struct Log {
    replica: Arc<Replica>,
    waiting: mpsc::UnboundedSender<IOFlushed<Types>>,
}

pub(super) struct LogReader {
    replica: Arc<Replica>,
    /// It is away while it waits for the disk.
    reader: Option<Reader>,
}

/// One sync serves all appends that have gathered during the one before.
async fn keep_flushing(replica: Arc<Replica>, mut waiting: mpsc::UnboundedReceiver<IOFlushed<Types>>) {
    let mut gathered = Vec::new();
    while waiting.recv_many(&mut gathered, usize::MAX).await > 0 {
        *replica.flushing_since.lock() = Some(Instant::now());
        let failure = replica.on_disk(ReplicaLog::flush).await.err().map(|failure| replica.fail(failure));
        *replica.flushing_since.lock() = None;
        replica.note_change();
        for append in gathered.drain(..) {
            append.io_completed(failure.as_ref().map_or(Ok(()), |it| Err(io::Error::other(it.to_string()))));
        }
    }
}

impl Log {
    pub fn new(replica: Arc<Replica>) -> Self {
        let (waiting, to_flush) = mpsc::unbounded_channel();
        tokio::spawn(keep_flushing(replica.clone(), to_flush));
        Self { replica, waiting }
    }

    async fn change(
        &self,
        change: impl FnOnce(&ReplicaLog) -> reentry_store::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let changed = self.replica.on_disk(change).await;
        self.replica.note_change();
        changed.map_err(|failure| self.replica.fail(failure))
    }

    fn append_one(&self, RaftEntry { log_id, payload }: RaftEntry) -> reentry_store::Result<()> {
        let id = our_id(log_id);
        let Some(Placed(entry)) = payload.placed else {
            let membership = payload.membership.map(|membership| our_members(&membership).encode_to_vec());
            return self.replica.log.append_without_place(id, membership.as_deref());
        };
        assert_eq!(entry.id(), id, "Raft gives an entry the id that it was sealed with");
        self.replica.appended_bytes.fetch_add(entry.size() as u64, Relaxed);
        self.replica.log.append(entry)
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = LogReader;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let log = &self.replica.log;
        Ok(LogState { last_purged_log_id: log.purged().map(raft_id), last_log_id: log.last().map(raft_id) })
    }

    async fn get_log_reader(&mut self) -> LogReader {
        LogReader { replica: self.replica.clone(), reader: None }
    }

    async fn save_vote(&mut self, vote: &RaftVote) -> io::Result<()> {
        let vote = our_vote(*vote);
        self.change(move |log| log.save_vote(vote)).await
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = RaftEntry> + Send,
    {
        for entry in entries {
            self.append_one(entry).map_err(|failure| self.replica.fail(failure))?;
        }
        self.waiting.send(callback).map_err(|_| io::Error::other("the log is closed"))
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let index = last.map_or(0, |id| our_id(id).index);
        assert!(index >= self.replica.settled(), "a committed entry is never cut");
        self.change(move |log| log.cut_after(index)).await
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.change(move |log| log.purge(our_id(last))).await
    }
}

impl LogReader {
    async fn repair_or_pause(&self, damage: reentry_store::Error) {
        if let Some(number) = damage.damaged_segment()
            && self.replica.examine(number).await.is_ok_and(|verdict| verdict.repairs > 0)
        {
            return;
        }
        tracing::error!("a node that is behind cannot be sent its entries: {damage}");
        tokio::time::sleep(PAUSE_AFTER_DAMAGE).await;
    }
}

impl RaftLogReader<Types> for LogReader {
    /// Raft calls this to learn ids and memberships, so it reads no bytes.
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<RaftEntry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let first = match range.start_bound() {
            Bound::Included(&index) => our_index(index),
            Bound::Excluded(&index) => our_index(index) + 1,
            Bound::Unbounded => 0,
        };
        let last = match range.end_bound() {
            Bound::Included(&index) => our_index(index),
            Bound::Excluded(&index) => our_index(index) - 1,
            Bound::Unbounded => u64::MAX,
        };
        let entries = self.replica.log.outline_of(first, last).into_iter().map(|(id, membership)| {
            let payload = Payload { placed: None, membership: membership.map(raft_membership) };
            RaftEntry { log_id: raft_id(id), payload }
        });
        Ok(entries.collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<RaftVote>> {
        Ok(self.replica.log.vote().map(raft_vote))
    }

    /// Raft calls this for the entries that it sends.
    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<RaftEntry>> {
        if start >= end {
            return Ok(Vec::new());
        }
        let (first, last) = (our_index(start), our_index(end - 1));
        let mut reader = self.reader.take().unwrap_or_else(|| self.replica.log.reader());
        let mut entries = Ok(reader.read_recent(first, last, BYTES_PER_REQUEST));
        if entries.as_ref().is_ok_and(Vec::is_empty) {
            let read = move || (reader.read(first, last, BYTES_PER_REQUEST), reader);
            (entries, reader) = self.replica.host.blocking(read).await;
        }
        self.reader = Some(reader);
        // An error would stop Raft, though it concerns only one follower. It may also mean no more than
        // that this node has been deposed, and the entries have been cut.
        let entries = match entries {
            Ok(entries) => entries,
            Err(damage) => {
                self.repair_or_pause(damage).await;
                Vec::new()
            }
        };
        Ok(entries.into_iter().map(raft_entry).collect())
    }
}
