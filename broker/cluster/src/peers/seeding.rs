//! Copies the files of the leader to a node that is behind its purge point.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf};
use reentry_store::{SeedFile, Vote};
use tokio::time::{Instant, sleep};

use super::link::{Link, malformed, receive, send, within};
use super::wire::{Segments, Sown, sown};
use crate::raft::convert::{our_vote, raft_id, raft_vote, stored_membership};
use crate::raft::types::Types;
use crate::raft::{ArrivedSeed, Raft};
use crate::replica::Replica;

const LOOK_FOR_STALE_SEEDS_EVERY: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(10);
/// Removing the old files of a large node takes long.
const PATIENCE_FOR_INSTALL: Duration = Duration::from_mins(10);
/// Raft sends every entry since the start of a seed again. So a seed that has taken longer than this is
/// begun anew, when only the last files are left to send.
const LONGEST_WHOLE_SEED: Duration = Duration::from_secs(1);
const PAUSE_AFTER_DAMAGE: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(5);
/// If nothing is committed for so long, the quorum needs the node that is being seeded.
const STANDSTILL: Duration = Duration::from_millis(500);

/// Keeps a seed to `catch_up_rate` above the rate of new writes.
struct Pace<'a> {
    replica: &'a Replica,
    began: Instant,
    appended_before: u64,
    sent: u64,
    /// The last entry that was seen to be committed, and since when.
    committed: (u64, Instant),
}

impl<'a> Pace<'a> {
    fn new(replica: &'a Replica) -> Self {
        let (began, appended_before) = (Instant::now(), replica.appended_bytes.load(Relaxed));
        Self { replica, began, appended_before, sent: 0, committed: (replica.committed(), began) }
    }

    fn is_ahead(&self) -> bool {
        let appended = self.replica.appended_bytes.load(Relaxed) - self.appended_before;
        let allowed = self.began.elapsed().as_secs_f64() * self.replica.settings.catch_up_rate as f64;
        self.sent > appended.saturating_add(allowed as u64)
    }

    fn is_cluster_waiting(&mut self) -> bool {
        let committed = self.replica.committed();
        if committed != self.committed.0 || committed >= self.replica.log.durable_index() {
            self.committed = (committed, Instant::now());
        }
        self.committed.1.elapsed() > STANDSTILL
    }

    async fn note_sent(&mut self, bytes: usize) {
        self.sent += bytes as u64;
        while self.is_ahead() && !self.is_cluster_waiting() {
            sleep(PAUSE).await;
        }
    }
}

async fn send_file(link: &mut Link, mut file: SeedFile, pace: &mut Pace<'_>) -> io::Result<()> {
    while !file.is_at_end() {
        let part;
        (part, file) = pace.replica.host.blocking(move || (file.next_part(), file)).await;
        let part = part.map_err(io::Error::other)?;
        let size = part.size();
        within(PATIENCE, send(link, &Sown { kind: Some(sown::Kind::Part(part)) })).await?;
        pace.note_sent(size).await;
    }
    Ok(())
}

/// Gives false if it has been removed meanwhile.
async fn send_closed_segment(link: &mut Link, number: u32, pace: &mut Pace<'_>) -> io::Result<bool> {
    check_segment(pace.replica, number).await?;
    let opened = pace.replica.on_disk(move |log| log.open_closed_segment(number)).await;
    let Some(file) = opened.map_err(io::Error::other)? else { return Ok(false) };
    send_file(link, file, pace).await.map(|()| true)
}

/// Damage must not be copied, or it would soon be that of a majority.
async fn check_segment(replica: &Replica, number: u32) -> io::Result<()> {
    if replica.examine(number).await.map_err(io::Error::other)?.awaits_repair() {
        tracing::error!("a node cannot be seeded yet: segment {number} is damaged, and too few nodes answer");
        sleep(PAUSE_AFTER_DAMAGE).await;
        return Err(io::ErrorKind::Interrupted.into());
    }
    Ok(())
}

async fn check_last_files(replica: &Replica) -> io::Result<()> {
    if let Some(head) = replica.log.segment_of(replica.settled()) {
        check_segment(replica, head).await?;
    }
    replica.on_disk(reentry_store::ReplicaLog::check_snapshot).await.map_err(io::Error::other)
}

/// The leader's side. The seed reaches the entry `least` at least. Gives the other node's vote.
pub(super) async fn send_seed(
    mut link: Link,
    replica: Arc<Replica>,
    vote: Vote,
    least: u64,
) -> io::Result<Vote> {
    let mut pace = Pace::new(&replica);
    within(PATIENCE, send(&mut link, &Segments { numbers: replica.log.segment_numbers() })).await?;
    let mut had = BTreeSet::from_iter(within(PATIENCE, receive::<Segments>(&mut link)).await?.numbers);
    replica.wait_until(|| replica.settled() >= least).await;
    let closed = replica.on_disk(move |log| log.closed_segments(least)).await.map_err(io::Error::other)?;
    let mut has_sent_any = false;
    for number in closed {
        if !had.contains(&number) && send_closed_segment(&mut link, number, &mut pace).await? {
            had.insert(number);
            has_sent_any = true;
        }
    }
    if has_sent_any && pace.began.elapsed() > LONGEST_WHOLE_SEED {
        return Err(io::ErrorKind::Interrupted.into());
    }

    check_last_files(&replica).await?;
    let removing = replica.removing.lock().await;
    let settling = replica.clone();
    let opened = replica.on_disk(move |log| log.open_seed(&had, || settling.settled())).await;
    drop(removing);
    let (seed, files) = opened.map_err(io::Error::other)?.ok_or(io::ErrorKind::Interrupted)?;
    for file in files {
        send_file(&mut link, file, &mut pace).await?;
    }
    let end = sown::End { vote: Some(vote), seed: Some(seed) };
    within(PATIENCE, send(&mut link, &Sown { kind: Some(sown::Kind::End(end)) })).await?;
    within(PATIENCE_FOR_INSTALL, receive(&mut link)).await
}

/// The other side. A write that fails stops the node, as any other does.
pub(crate) async fn take_seed(link: Link, raft: &Raft, replica: &Replica) -> io::Result<()> {
    let taken = receive_and_install(link, raft, replica).await;
    if replica.has_failed() {
        _ = raft.shutdown().await;
    }
    taken
}

async fn receive_and_install(mut link: Link, raft: &Raft, replica: &Replica) -> io::Result<()> {
    let fail = |failure| replica.fail(failure);
    let mut sowing_turn = replica.sowing.clone().lock_owned().await;
    *sowing_turn = Some(replica.appended_bytes.load(Relaxed));
    let committed = replica.committed();
    let wanted: Segments = within(PATIENCE, receive(&mut link)).await?;
    let begun = replica.on_disk(move |log| log.begin_sowing(committed, &wanted.numbers)).await;
    let (mut sowing, numbers) = begun.map_err(fail)?;
    send(&mut link, &Segments { numbers }).await?;
    let end = loop {
        match within(PATIENCE, receive::<Sown>(&mut link)).await?.kind.ok_or_else(malformed)? {
            sown::Kind::End(end) => break end,
            sown::Kind::Part(part) => {
                if let Some(size) = part.begins_file() {
                    replica.require_room(size).await?;
                }
                replica.room.lock().use_up(part.size() as u64);
                let added;
                (added, sowing) = replica.host.blocking(move || (sowing.add(&part), sowing)).await;
                added.map_err(fail)?;
            }
        }
    };
    let (vote, seed) = end.vote.zip(end.seed).ok_or_else(malformed)?;
    replica.host.blocking(move || sowing.sync()).await.map_err(fail)?;

    // Until the engine is closed, it may remove a segment that this node has said it has.
    let engine_turn = within(PATIENCE, async { Ok(replica.close_engine().await) }).await?;
    let (is_whole, seed) = replica.on_disk(move |log| (log.has_all_of(&seed), seed)).await;
    if !is_whole.map_err(io::Error::other)? {
        return Err(io::ErrorKind::Interrupted.into());
    }
    let last_membership = stored_membership(seed.membership.clone());
    let meta = SnapshotMetaOf::<Types> { last_log_id: Some(raft_id(seed.last)), last_membership };
    let arrived = ArrivedSeed { seed, _turns: (sowing_turn, engine_turn) };
    let snapshot = SnapshotOf::<Types, _> { meta, snapshot: Some(arrived) };
    let response = raft.install_full_snapshot(raft_vote(vote), snapshot).await.map_err(io::Error::other)?;
    send(&mut link, &our_vote(response.vote)).await
}

/// A seed may break off, and the next leader may have the entries that this node lacks. Then no seed will
/// ever use the files that have come.
pub(crate) async fn keep_dropping_stale_seeds(replica: Arc<Replica>) {
    loop {
        sleep(LOOK_FOR_STALE_SEEDS_EVERY).await;
        let mut sowing_turn = replica.sowing.lock().await;
        if sowing_turn.take_if(|before| *before < replica.appended_bytes.load(Relaxed)).is_some()
            && let Err(failure) = replica.on_disk(reentry_store::ReplicaLog::drop_seeds).await
        {
            tracing::warn!("{failure}");
        }
    }
}
