//! The stream of entries and heartbeats from a leader to a follower.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::{BoxFuture, MaybeDone, maybe_done};
use futures_util::{FutureExt, Stream, StreamExt, stream};
use openraft::raft::{AppendEntriesRequest, AppendError, AppendResult, ConflictHint};
use reentry_engine::Time;
use reentry_store::{Entry, MAX_UNWRITTEN, PackedEntry};
use tokio::io::{ReadHalf, WriteHalf};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::link::{Link, malformed, receive, send, within};
use super::wire::appended::{self, Conflict, Matched};
use super::wire::{Append, Appended, Condition};
use crate::raft::Raft;
use crate::raft::convert::{our_id, our_vote, raft_entry, raft_id, raft_vote};
use crate::raft::types::{RaftEntry, Types};
use crate::replica::Replica;

/// A leader that has sent nothing for so long has gone, or will connect again.
const LONGEST_SILENCE: Duration = Duration::from_mins(1);
const CONDITION_EVERY: Duration = Duration::from_millis(50);

type Request = AppendEntriesRequest<Types>;

fn pack_request(request: &Request, replica: &Replica, node: u64) -> Append {
    let pack = |entry: &RaftEntry| entry.payload.placed.as_ref().expect("it was read to be sent").0.pack();
    let first_kept = replica.log.purged().and_then(|purged| replica.log.segment_of(purged.index + 1));
    Append {
        vote: Some(our_vote(request.vote)),
        previous: request.prev_log_id.map(our_id),
        entries: request.entries.iter().map(pack).collect(),
        committed: request.leader_commit.map(our_id),
        time: replica.now().0,
        first_kept_segment: first_kept.unwrap_or_default(),
        is_needed: replica.outlook.lock().needs(node),
    }
}

fn unpack_request(append: Append, replica: &Replica) -> io::Result<Request> {
    let vote = append.vote.ok_or_else(malformed)?;
    let entries: Option<Vec<_>> = append.entries.into_iter().map(PackedEntry::unpack).collect();
    let entries = entries.ok_or_else(malformed)?;
    replica.room.lock().use_up(entries.iter().map(Entry::room_for_rows).sum());
    if replica.log.vote().is_none_or(|own| own.term <= vote.term) {
        replica.clock.lock().hear(vote.term, Time(append.time));
        replica.first_kept_segment.fetch_max(append.first_kept_segment, Relaxed);
    }
    Ok(Request {
        vote: raft_vote(vote),
        prev_log_id: append.previous.map(raft_id),
        entries: entries.into_iter().map(raft_entry).collect(),
        leader_commit: append.committed.map(raft_id),
    })
}

fn pack_result(result: AppendResult<Types>, condition: Option<Condition>) -> Appended {
    let result = match result {
        Ok(last) => appended::Result::Matched(Matched { last: last.map(our_id) }),
        Err(AppendError::HigherVote(vote)) => appended::Result::HigherVote(our_vote(vote)),
        Err(AppendError::Conflict { log_id, hint }) => {
            let hints = hint.into_iter().flat_map(|hint| hint.log_ids).map(our_id).collect();
            appended::Result::Conflict(Conflict { previous: Some(our_id(log_id)), hints })
        }
    };
    Appended { result: Some(result), condition }
}

fn unpack_result(appended: Appended) -> io::Result<AppendResult<Types>> {
    Ok(match appended.result.ok_or_else(malformed)? {
        appended::Result::Matched(Matched { last }) => Ok(last.map(raft_id)),
        appended::Result::HigherVote(vote) => Err(AppendError::HigherVote(raft_vote(vote))),
        appended::Result::Conflict(Conflict { previous, hints }) => {
            let hint =
                (!hints.is_empty()).then(|| ConflictHint::new(hints.into_iter().map(raft_id).collect()));
            Err(AppendError::Conflict { log_id: raft_id(previous.ok_or_else(malformed)?), hint })
        }
    })
}

/// Waits until the node can take the entries of a request.
async fn make_ready_for(append: &Append, replica: &Replica) -> io::Result<()> {
    if append.entries.is_empty() {
        return Ok(());
    }
    let bytes = append.entries.iter().map(|entry| entry.size() as u64).sum();
    // A node that is catching up may still have files that the leader has removed.
    let is_level = append.committed <= append.previous;
    if append.is_needed && is_level {
        replica.room.lock().ask_for(bytes);
    } else {
        replica.require_room(bytes).await?;
    }
    replica.room.lock().use_up(bytes);
    replica.wait_until(|| replica.log.unwritten_bytes() < MAX_UNWRITTEN).await;
    Ok(())
}

/// The follower's side. It ends after the first request that does not match, or for which it has no room.
pub(crate) async fn take_appends(link: Link, raft: &Raft, replica: Arc<Replica>) -> io::Result<()> {
    let (reader, mut writer) = tokio::io::split(link);
    let requests = stream::unfold((reader, replica.clone()), async |(mut reader, replica)| {
        let append: Append = within(LONGEST_SILENCE, receive(&mut reader)).await.ok()?;
        make_ready_for(&append, &replica).await.ok()?;
        let request =
            unpack_request(append, &replica).inspect_err(|error| tracing::error!("{error}")).ok()?;
        Some((request, (reader, replica)))
    });
    let mut results = std::pin::pin!(raft.stream_append(requests.boxed()));
    let mut condition_due = Instant::now();
    while let Some(result) = results.next().await {
        let mut condition = None;
        if Instant::now() >= condition_due {
            condition = Some(replica.condition());
            condition_due = Instant::now() + CONDITION_EVERY;
        }
        send(&mut writer, &pack_result(result.map_err(io::Error::other)?, condition)).await?;
    }
    Ok(())
}

/// The leader's side. It sends without waiting for the results.
pub(super) struct Appending<'a> {
    /// The link goes back there if every request has matched.
    home: &'a mut Option<Link>,
    reader: ReadHalf<Link>,
    sending: MaybeDone<BoxFuture<'static, io::Result<WriteHalf<Link>>>>,
    /// One for each request whose result has not been read.
    sent: mpsc::UnboundedReceiver<()>,
    replica: Arc<Replica>,
    node: u64,
    patience: Duration,
}

impl<'a> Appending<'a> {
    pub fn new(
        link: Link,
        home: &'a mut Option<Link>,
        mut requests: impl Stream<Item = Request> + Send + Unpin + 'static,
        replica: Arc<Replica>,
        node: u64,
        patience: Duration,
    ) -> Self {
        let (reader, mut writer) = tokio::io::split(link);
        let (note_sent, sent) = mpsc::unbounded_channel();
        let sender = replica.clone();
        let sending = async move {
            while let Some(request) = requests.next().await {
                // This comes first, so that a write which cannot go on also runs out of patience.
                _ = note_sent.send(());
                send(&mut writer, &pack_request(&request, &sender, node)).await?;
            }
            Ok(writer)
        };
        Self { home, reader, sending: maybe_done(sending.boxed()), sent, replica, node, patience }
    }

    pub fn into_results(self) -> impl Stream<Item = io::Result<AppendResult<Types>>> + Send + 'a {
        stream::unfold(Some(self), async |appending| {
            let mut appending = appending?;
            let Some(result) = appending.next_result().await else {
                return appending.finish().await.err().map(|error| (Err(error), None));
            };
            let goes_on = matches!(result, Ok(Ok(_)));
            Some((result, goes_on.then_some(appending)))
        })
    }

    async fn next_result(&mut self) -> Option<io::Result<AppendResult<Types>>> {
        let receiving = async {
            self.sent.recv().await?;
            let appended = within(self.patience, receive::<Appended>(&mut self.reader)).await;
            Some(appended.and_then(|mut appended| {
                if let Some(condition) = appended.condition.take() {
                    self.replica.conditions_heard.lock().insert(self.node, condition);
                }
                unpack_result(appended)
            }))
        };
        let keep_sending = async {
            (&mut self.sending).await;
            std::future::pending().await
        };
        tokio::select! {
            biased;
            never = keep_sending => never,
            result = receiving => result,
        }
    }

    async fn finish(mut self) -> io::Result<()> {
        (&mut self.sending).await;
        let writer = std::pin::Pin::new(&mut self.sending).take_output().expect("it has ended")?;
        *self.home = Some(self.reader.unsplit(writer));
        Ok(())
    }
}
