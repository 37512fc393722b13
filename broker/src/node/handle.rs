//! The lock around the engine, and what follows each hold of it.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use prometheus_client::metrics::histogram::Histogram;
use reentry_cluster::Office;
use reentry_engine::{Error, Leader, Result, Time, unless_fatal, work};
use reentry_store::MAX_UNWRITTEN;
use tokio::sync::{Notify, oneshot};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::clock::{self, Clock};
use super::holds::Holds;
use super::watchers::Watchers;

/// After this time under the lock every quota is spent, however little it has counted.
pub(super) const LONGEST_HOLD: Duration = Duration::from_millis(4);
/// The lock lets a thread take it again before one that waits has woken up. That is quick, but a
/// thread with many steps would never let go. So this often, it is handed to the one that has waited longest.
const HAND_OVER_EVERY: Duration = Duration::from_millis(2);
/// How often a caller looks whether the steps that it waits for are done.
const LOOK_EVERY: Duration = Duration::from_millis(2);

/// A handle to the running engine.
#[derive(Clone)]
pub(crate) struct Node(pub(super) Arc<Shared>);

pub(super) struct Shared {
    /// Gone once the broker has stopped or failed, which also frees the data directory.
    pub state: Mutex<Option<State>>,
    pub watchers: Watchers,
    pub doorbell: crossbeam_channel::Sender<()>,
    pub background_turn: tokio::sync::Mutex<()>,
    /// Whether, after the last hold of the lock, a send may have had to wait for the disk or for retention.
    pub may_hold_sends: AtomicBool,
    pub deadline_moved: Notify,
    pub space_is_short: Notify,
    pub sync_times: Histogram,
    pub max_waiting_polls: usize,
    pub stopping: CancellationToken,
    pub failure: Mutex<Option<crate::Error>>,
}

pub(super) struct State {
    pub engine: Leader,
    pub clock: Clock,
    /// None on a lone broker.
    pub office: Option<Office>,
    /// Callers that wait for a log entry to be committed, in its order.
    pub commits: VecDeque<(u64, oneshot::Sender<()>)>,
    /// The last of those entries that is wanted at once.
    pub hurried_entry: u64,
    pub wake_writer: Wake,
    /// The writer is to finish: no more calls are taken.
    pub closing: bool,
    pub timer_wakes_at: Time,
    pub holds: Holds,
    /// When the current hold of the lock began.
    pub held_since: Instant,
    pub handed_over_at: Instant,
}

/// The point at which a step may be acknowledged.
#[must_use]
pub(crate) struct Commit(Option<oneshot::Receiver<()>>);

/// What the writer is to be woken for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wake {
    Never,
    /// For a commit that is wanted at once, or for the end.
    IfHurried,
    /// For any commit or the end. It looks for other work soon by itself.
    IfUrgent,
    ForAnyWork,
}

pub(super) fn stopped() -> Error {
    Error::Store(reentry_store::Error::Stopped)
}

/// Without the lease, another node may lead already, and this one's state may be out of date. The broker
/// then stands still, for at most an election timeout, and the engine takes that as a pause.
#[inline(never)]
fn wait_for_lease(office: &Office) -> Result<()> {
    while !office.holds_lease() {
        if office.has_ended() {
            return Err(stopped());
        }
        std::thread::sleep(LOOK_EVERY);
    }
    Ok(())
}

impl Commit {
    pub async fn wait(self) -> Result<()> {
        match self.0 {
            Some(committed) => committed.await.map_err(|_| stopped()),
            None => Ok(()),
        }
    }
}

impl State {
    pub fn call<T>(&mut self, call: impl FnOnce(&mut Leader, Time) -> Result<T>) -> Result<T> {
        if self.closing {
            return Err(stopped());
        }
        let mut instant = self.held_since;
        if let Some(office) = &self.office {
            wait_for_lease(office)?;
            instant = Instant::now();
        }
        let now = self.clock.read(&mut self.engine, instant)?;
        let result = call(&mut self.engine, now);
        // The answer would lack a record that another node can repair.
        if self.office.as_ref().is_some_and(Office::has_met_damage) { Err(stopped()) } else { result }
    }

    /// Whatever the act was, it may have given the consumers of an AMQP queue something to take.
    fn act_and_deal<T>(&mut self, act: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let result = act(self);
        if self.engine.has_woken() && !matches!(result, Err(Error::Store(_))) {
            self.engine.deal_turns(self.clock.peek())?;
        }
        result
    }

    /// It is asked after every hold of the lock, so that most sends need no hold of their own to find out.
    fn may_hold_sends(&self) -> bool {
        let engine = &self.engine;
        engine.store().unwritten_bytes() > MAX_UNWRITTEN || engine.wants_sweep()
    }

    fn commit_of_last_entry(&mut self) -> Commit {
        let entry = self.engine.last_entry();
        Commit((entry > self.engine.committed()).then(|| {
            let (done, committed) = oneshot::channel();
            self.commits.push_back((entry, done));
            committed
        }))
    }

    pub fn is_urgent_for(&self, wake: Wake) -> bool {
        match wake {
            Wake::Never => false,
            Wake::IfHurried => self.hurried_entry > self.engine.committed() || self.closing,
            Wake::IfUrgent | Wake::ForAnyWork => self.wants_commit() || self.closing,
        }
    }

    pub fn wants_commit(&self) -> bool {
        !self.commits.is_empty() || self.engine.has_hidden_messages()
    }
}

impl Node {
    /// Calls the engine. What the call records is not on disk yet.
    pub fn run<T>(&self, call: impl FnOnce(&mut Leader, Time) -> Result<T>) -> Result<T> {
        self.with_state(|state| state.call(call))
    }

    /// Calls the engine, and gives the commit of that call and all before it.
    pub fn submit<T>(&self, call: impl FnOnce(&mut Leader, Time) -> Result<T>) -> Result<(T, Commit)> {
        self.with_state(|state| {
            let value = state.call(call)?;
            state.hurried_entry = state.engine.last_entry();
            Ok((value, state.commit_of_last_entry()))
        })
    }

    /// The commit of all calls so far, for a caller that has more to do meanwhile. It may come a little later.
    pub fn unhurried_commit(&self) -> Result<Commit> {
        self.with_state(|state| state.call(|_, _| Ok(())).map(|()| state.commit_of_last_entry()))
    }

    /// The same for each of `parts`, in as many holds of the lock as their work takes.
    pub fn submit_each<P>(
        &self,
        parts: impl IntoIterator<Item = P>,
        mut call: impl FnMut(&mut Leader, Time, P) -> Result<()>,
    ) -> Result<Commit> {
        let mut parts = parts.into_iter();
        loop {
            let (is_done, commit) = self.submit(|engine, now| {
                let quota = engine.quota();
                for part in &mut parts {
                    work::count(1);
                    call(engine, now, part)?;
                    if quota.is_spent() {
                        return Ok(false);
                    }
                }
                Ok(true)
            })?;
            if is_done {
                return Ok(commit);
            }
        }
    }

    /// Calls the engine, and waits until the result may be acknowledged.
    pub async fn commit<T>(&self, call: impl FnOnce(&mut Leader, Time) -> Result<T>) -> Result<T> {
        let (value, commit) = self.submit(call)?;
        commit.wait().await.map(|()| value)
    }

    /// Waits while the engine is taking the steps of a large change, and then for their commit.
    pub async fn wait_while(&self, has_steps_left: impl Fn(&Leader) -> bool) -> Result<()> {
        let mut has_waited = false;
        while self.run(|engine, _| Ok(has_steps_left(engine)))? {
            has_waited = true;
            tokio::select! {
                () = sleep(LOOK_EVERY) => {}
                () = self.stopping() => return Err(stopped()),
            }
        }
        if has_waited { self.commit(|_, _| Ok(())).await } else { Ok(()) }
    }

    /// See [`Clock::was_lately_away`].
    pub fn was_lately_away(&self) -> bool {
        // The call notices a pause that has only just ended.
        let look = |state: &mut State| state.call(|_, _| Ok(())).map(|()| state.clock.was_lately_away());
        self.with_state(look).unwrap_or(true)
    }

    pub fn holds(&self) -> Result<Holds> {
        self.with_state(|state| Ok(state.holds))
    }

    /// In seconds.
    pub fn sync_times(&self) -> Histogram {
        self.0.sync_times.clone()
    }

    pub fn begin_stopping(&self) {
        self.0.stopping.cancel();
    }

    /// Throws the engine away, with all that it has not committed.
    pub fn abandon(&self) {
        self.fail(&mut self.0.state.lock(), stopped().into());
    }

    pub fn is_stopping(&self) -> bool {
        self.0.stopping.is_cancelled()
    }

    pub async fn stopping(&self) {
        self.0.stopping.cancelled().await;
    }

    /// The one way to the state. A store failure or a panic may have left a step half done, so
    /// either ends the engine: the log on disk is whole, and the next start recovers from it.
    pub(super) fn with_state<T>(&self, act: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let mut guard = self.0.state.lock();
        let state = guard.as_mut().ok_or_else(stopped)?;
        let began = Instant::now();
        state.held_since = began;
        work::set_deadline(Some(began + LONGEST_HOLD));
        let outcome = catch_unwind(AssertUnwindSafe(|| state.act_and_deal(act)));
        work::set_deadline(None);
        let result = match outcome {
            Ok(Err(fatal @ Error::Store(_)))
                if !matches!(fatal, Error::Store(reentry_store::Error::Stopped)) =>
            {
                return Err(self.fail(&mut guard, fatal.into()));
            }
            Ok(result) => result,
            Err(_) => return Err(self.fail(&mut guard, crate::Error::Panicked)),
        };
        let woken = state.engine.take_woken();
        let store = state.engine.store();
        let has_work = || store.has_batch() || store.has_removal() || store.checkpoint_is_due();
        let ring =
            state.is_urgent_for(state.wake_writer) || state.wake_writer == Wake::ForAnyWork && has_work();
        if ring {
            state.wake_writer = Wake::Never;
        }
        let sooner = state.engine.next_deadline().filter(|&deadline| deadline < state.timer_wakes_at);
        state.timer_wakes_at = sooner.unwrap_or(state.timer_wakes_at);
        self.0.may_hold_sends.store(state.may_hold_sends(), Relaxed);
        let ended = Instant::now();
        state.holds.add(ended - began);
        if ended - state.handed_over_at >= HAND_OVER_EVERY {
            state.handed_over_at = ended;
            MutexGuard::unlock_fair(guard);
        } else {
            drop(guard);
        }

        if ring {
            _ = self.0.doorbell.try_send(());
        }
        if sooner.is_some() {
            self.0.deadline_moved.notify_one();
        }
        if !woken.is_empty() {
            self.0.watchers.wake(woken);
        }
        result
    }

    pub(super) fn fail(&self, state: &mut Option<State>, failure: crate::Error) -> Error {
        *state = None;
        self.0.failure.lock().get_or_insert(failure);
        self.begin_stopping();
        _ = self.0.doorbell.try_send(());
        stopped()
    }

    pub(super) async fn keep_time(self) {
        let tick = |state: &mut State| {
            state.clock.follow_wall_clock(&mut state.engine)?;
            let now = state.clock.read(&mut state.engine, Instant::now())?;
            // A refusal concerns one alarm, and time must go on for all others.
            if let Err(refusal) = unless_fatal(state.engine.tick(now))? {
                tracing::error!("work that was due was refused: {refusal}");
            }
            state.timer_wakes_at = state.engine.next_deadline().unwrap_or(Time(u64::MAX));
            Ok(state.timer_wakes_at.since(state.clock.peek()).min(clock::TICK))
        };
        // Once the broker is stopping, consumers cannot answer, so nothing may count against them.
        while !self.is_stopping()
            && let Ok(pause) = self.step(tick).await
        {
            if pause.is_zero() {
                _ = self.catch_up().await;
            } else {
                _ = timeout(pause, self.0.deadline_moved.notified()).await;
            }
        }
    }
}
