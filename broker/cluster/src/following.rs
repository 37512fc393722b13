//! Applies the committed entries to the engine's state, until this node leads.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt;
use openraft::async_runtime::WatchReceiver;
use reentry_engine::Follower;
use reentry_store::{Options, Reader, Saved};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use crate::error::{Error, Result};
use crate::member::{Leadership, Member, Shared};
use crate::office::Office;
use crate::peers::link::call;
use crate::peers::wire::call::Kind;
use crate::peers::wire::hello::Purpose;
use crate::peers::wire::{Nothing, answer};
use crate::raft::convert::our_id;
use crate::state_check::{StateCheck, findings_of_state};

const BYTES_PER_STEP: usize = 4 << 20;
/// Nobody waits for a follower's state, so it saves work by letting entries gather.
const REST: Duration = Duration::from_millis(5);
const SWEEP_EVERY: Duration = Duration::from_millis(200);

/// The state of a node that has been elected and has applied its whole log, and its right to lead.
pub struct Term {
    /// For [`Leader::take_over`](reentry_engine::Leader::take_over).
    pub follower: Follower,
    /// What the leader needs of the cluster.
    pub office: Office,
}

struct Engine {
    follower: Follower,
    reader: Reader,
}

struct Following<'a> {
    member: &'a Member,
    /// It is away while it waits for the disk.
    engine: Option<Box<Engine>>,
    saving: Option<JoinHandle<reentry_store::Result<Saved>>>,
    next_sweep: Instant,
}

/// Why a node has stopped following.
enum End {
    /// With the term of the election.
    Elected(u64),
    MakingWay,
    Stopping,
}

impl Member {
    /// Follows the leader until this node is elected. Gives `None` once `stop` has become ready, when
    /// it has saved a checkpoint. The engine of the last term must have been closed.
    ///
    /// It must not be cancelled, because work on the disk could then go on beside the next engine.
    pub async fn next_term(&self, stop: impl Future<Output = ()>) -> Result<Option<Term>> {
        self.end_tenure().await;
        let replica = &self.0.replica;
        let mut stop = std::pin::pin!(stop.fuse());
        let mut last_failure = None;
        let mut unrepaired = None;
        loop {
            self.note_readiness(false);
            tokio::select! {
                ready = self.get_ready(last_failure.take(), &mut unrepaired) => ready?,
                halt = self.halted() => return Err(halt),
                () = &mut stop => return Ok(None),
            }
            let engine_turn = replica.take_engine_turn().await;
            let mut following =
                Following { member: self, engine: None, saving: None, next_sweep: Instant::now() };
            let end = following.run(&mut stop).await;
            let saved = following.finish_saving().await;
            match end.and_then(|end| saved.map(|()| end)) {
                Ok(End::Elected(term)) => {
                    let follower = following.engine.expect("it is not away").follower;
                    return Ok(Some(Term {
                        follower,
                        office: Office::begin(self.clone(), term, engine_turn),
                    }));
                }
                Ok(End::MakingWay) => {}
                Ok(End::Stopping) => return following.save_last_checkpoint().await.map(|()| None),
                // The store has set the damaged index aside, and builds it anew.
                Err(Error::Store(damage @ reentry_store::Error::IndexDamaged { .. })) => {
                    tracing::warn!("{damage}")
                }
                Err(Error::Store(failure)) => last_failure = Some(failure),
                Err(failure) => return Err(failure),
            }
        }
    }

    /// No node serves while an elected one builds its state, which takes long after a seed. So such a node does
    /// not campaign, and is not asked to lead. It still votes.
    fn note_readiness(&self, can_take_over: bool) {
        self.0.replica.can_take_over.store(can_take_over, Relaxed);
        self.0.raft.runtime_config().elect(can_take_over);
    }

    /// Repairs what the last engine has found damaged, and waits until there is an entry to open one on.
    async fn get_ready(
        &self,
        last_failure: Option<reentry_store::Error>,
        unrepaired: &mut Option<String>,
    ) -> Result<()> {
        let replica = &self.0.replica;
        if let Some(failure) = last_failure {
            replica.repair(failure, unrepaired).await?;
        }
        replica.clear_suspects().await?;
        replica.wait_until(|| replica.settled() > 0).await;
        Ok(())
    }

    /// Waits until Raft stops by itself, and gives the cause.
    async fn halted(&self) -> Error {
        let mut metrics = self.0.raft.server_metrics();
        while metrics.changed().await.is_ok() {}
        let cause = self.0.raft.metrics().borrow_watched().running_state.clone().err();
        self.0.replica.cause_of(cause.map_or("Raft has ended".into(), |cause| cause.to_string()))
    }

    async fn segments_of_leader(&self) -> Option<Vec<u32>> {
        let Leadership::At(address) = self.current_leadership() else { return None };
        let replica = &self.0.replica;
        let (hello, question) = (replica.hello(Purpose::Calls, 0), Kind::ListSegments(Nothing {}));
        match call(&*replica.host, &address, &hello, question, replica.settings.election_timeout).await {
            Ok(answer::Kind::Segments(segments)) => Some(segments.numbers),
            _ => None,
        }
    }

    /// The term in which this node leads, if it holds the lease and its whole log ends with `applied`.
    async fn term_to_begin(&self, applied: u64) -> Option<u64> {
        let term = self.0.raft.as_leader().ok()?.term();
        self.lease_of(term).filter(|&until| Instant::now() < until)?;
        // Raft answers this after all proposals of an earlier engine, so none of those can follow.
        let last = self.0.raft.with_raft_state(|state| state.log_ids.last().copied()).await.ok()??;
        (our_id(last) == reentry_store::EntryId { term, index: applied }).then_some(term)
    }
}

impl Following<'_> {
    fn follower(&mut self) -> &mut Follower {
        &mut self.engine.as_mut().expect("it is not away").follower
    }

    async fn with_engine<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Engine) -> reentry_store::Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut engine = self.engine.take().expect("it is not away");
        let (result, engine) = self.member.0.replica.host.blocking(move || (work(&mut engine), engine)).await;
        self.engine = Some(engine);
        Ok(result?)
    }

    async fn open(&mut self) -> Result<()> {
        let replica = &self.member.0.replica;
        let options = Options { seed: crate::random::draw_id(), ..replica.settings.store };
        let follower = replica.on_disk(|log| Follower::open(log, options)).await?;
        for repair in follower.store().repairs() {
            tracing::warn!("{repair}");
        }
        self.engine = Some(Box::new(Engine { follower, reader: replica.log.reader() }));
        Ok(())
    }

    async fn run(&mut self, stop: &mut (impl Future<Output = ()> + Unpin)) -> Result<End> {
        self.open().await?;
        let Shared { replica, raft, .. } = &*self.member.0;
        let mut changes = replica.changes();
        let mut level_at = Instant::now();
        loop {
            if replica.must_make_way() {
                return Ok(End::MakingWay);
            }
            if (&mut *stop).now_or_never().is_some() {
                return Ok(End::Stopping);
            }
            changes.mark_unchanged();
            let state_check = replica.state_check.lock().take();
            if let Some(state_check) = state_check {
                self.check_state(state_check).await?;
            }
            let is_behind = self.apply_some(replica.settled()).await?;
            if !is_behind {
                level_at = Instant::now();
                self.member.note_readiness(true);
            } else if level_at.elapsed() > replica.settings.election_timeout {
                self.member.note_readiness(false);
            }
            let is_elected = raft.is_leader();
            if is_elected && let Some(term) = self.member.term_to_begin(self.follower().last_entry()).await {
                self.follower().store().require_all_segments()?;
                return Ok(End::Elected(term));
            }
            // A node that is about to lead begins nothing that it would have to wait for.
            if !is_elected || is_behind {
                self.tend_files().await?;
            }
            if is_behind {
                continue;
            }
            let rest = async {
                if is_elected {
                    _ = timeout(REST, changes.changed()).await;
                } else {
                    sleep(REST).await;
                    _ = timeout(SWEEP_EVERY, changes.changed()).await;
                }
            };
            tokio::select! {
                () = rest => {}
                halt = self.member.halted() => return Err(halt),
                () = &mut *stop => return Ok(End::Stopping),
            }
        }
    }

    /// Gives whether there is more to apply up to the entry `last`, which must be settled.
    async fn apply_some(&mut self, last: u64) -> Result<bool> {
        if self.follower().last_entry() >= last {
            return Ok(false);
        }
        self.with_engine(move |Engine { follower, reader }| {
            for entry in reader.read(follower.last_entry() + 1, last, BYTES_PER_STEP)? {
                follower.follow(&entry)?;
            }
            Ok(follower.last_entry() < last)
        })
        .await
    }

    async fn check_state(&mut self, StateCheck { paused, at, findings }: StateCheck) -> Result<()> {
        _ = paused.send(self.follower().last_entry());
        let mut leadership = self.member.leadership();
        let entry = tokio::select! {
            entry = at => entry.ok(),
            _ = leadership.wait_for(|now| *now == Leadership::Here) => None,
        };
        let Some(entry) = entry else { return Ok(()) };
        while self.apply_some(entry).await? {}
        _ = findings.send(self.with_engine(|engine| Ok(findings_of_state(&engine.follower))).await?);
        Ok(())
    }

    /// Gives whether there is more to do at once.
    async fn sweep(&mut self) -> Result<bool> {
        let replica = &self.member.0.replica;
        let is_full = replica.room.lock().is_full();
        if is_full && let Some(segments) = self.member.segments_of_leader().await {
            self.follower().keep_only(&segments);
        }
        let (first_kept, log) = (replica.first_kept_segment.load(Relaxed), replica.log.clone());
        let sweep = move |engine: &mut Engine| Ok((engine.follower.sweep(first_kept)?, log.bytes_sown()?));
        let (has_more, sown) = self.with_engine(sweep).await?;
        replica.note_room(self.follower().store().room(), sown);
        Ok(has_more)
    }

    async fn tend_files(&mut self) -> Result<()> {
        let replica = &self.member.0.replica;
        if self.saving.as_ref().is_some_and(JoinHandle::is_finished) {
            self.finish_saving().await?;
        }
        if Instant::now() >= self.next_sweep && !self.sweep().await? {
            self.next_sweep = Instant::now() + SWEEP_EVERY;
        }
        // Raft purges only what it knows to be committed, which it may not know yet after a start.
        if self.follower().last_entry() <= replica.committed()
            && let Some(removal) = self.follower().take_removal()
        {
            self.member.purge_for(&removal).await?;
            self.member.remove(removal).await?;
        }
        if self.follower().store().checkpoint_is_due() {
            self.begin_saving().await?;
        } else if let Some(write_back) = self.follower().take_write_back() {
            replica.host.blocking(|| write_back.run()).await?;
        }
        Ok(())
    }

    async fn begin_saving(&mut self) -> Result<()> {
        let checkpoint = self.with_engine(|engine| engine.follower.checkpoint()).await?;
        let replica = self.member.0.replica.clone();
        let save = async move { replica.on_disk(|log| checkpoint.save(log.durable_index())).await };
        self.saving = Some(tokio::spawn(save));
        Ok(())
    }

    async fn finish_saving(&mut self) -> Result<()> {
        if let Some(saving) = self.saving.take() {
            let saved = saving.await.map_err(|panic| Error::Halted(panic.to_string()))??;
            self.follower().checkpoint_saved(saved);
        }
        Ok(())
    }

    /// It makes the next start quick.
    async fn save_last_checkpoint(&mut self) -> Result<()> {
        self.begin_saving().await?;
        self.finish_saving().await
    }
}
