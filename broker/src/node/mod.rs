//! Drives the engine with real time and a real disk.
//!
//! Listeners call the engine directly, under one lock that is never held across a sync. A send
//! thus crosses threads twice: to the [`log_writer`], which writes and syncs all that has gathered
//! while the next batch gathers, and back with the commit.
//!
//! Lock order: `state`, then `watchers`.

mod clock;
mod log_writer;
mod polls;
mod refusals;
mod sweeps;
mod watchers;

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use reentry_engine::{Engine, Error, Result, Time};
use reentry_store::disk::Disk;
use tokio::sync::{Notify, oneshot};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use clock::Clock;
use log_writer::Wake;
pub(crate) use polls::{Polled, receive_from, receive_from_any};
pub(crate) use refusals::{Client, Labels, Refusals};
use watchers::Watchers;

use crate::Settings;
use crate::access::Users;

/// How long a consumer that is known by its calls may be silent before it counts as gone.
pub(crate) const SILENCE_LIMIT: Duration = Duration::from_secs(120);

/// A handle to the running engine.
#[derive(Clone)]
pub(crate) struct Node(Arc<Shared>);

struct Shared {
    /// Gone once the broker has stopped or failed, which also frees the data directory.
    state: Mutex<Option<State>>,
    watchers: Mutex<Watchers>,
    doorbell: crossbeam_channel::Sender<()>,
    deadline_moved: Notify,
    space_is_short: Notify,
    users: Users,
    refusals: Refusals,
    sync_times: Histogram,
    max_waiting_polls: usize,
    stopping: CancellationToken,
    failure: Mutex<Option<crate::Error>>,
}

struct State {
    engine: Engine,
    clock: Clock,
    /// Callers that wait for a log entry to be committed, in its order.
    commits: VecDeque<(u64, oneshot::Sender<()>)>,
    wake_writer: Wake,
    /// The writer is to finish: no more calls are taken.
    closing: bool,
    timer_wakes_at: Time,
}

/// The point at which a step may be acknowledged.
#[must_use]
pub(crate) struct Commit(Option<oneshot::Receiver<()>>);

/// The log writer's thread. Dropping this ends it.
pub(crate) struct Running {
    node: Node,
    thread: Option<JoinHandle<()>>,
}

fn stopped() -> Error {
    Error::Store(reentry_store::Error::Stopped)
}

/// The wall clock, for what is shown to clients. The engine is told the time of the [`Clock`].
pub(crate) fn now() -> Time {
    SystemTime::now().into()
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
    fn call<T>(&mut self, call: impl FnOnce(&mut Engine, Time) -> Result<T>) -> Result<T> {
        if self.closing {
            return Err(stopped());
        }
        let now = self.clock.read(&mut self.engine)?;
        call(&mut self.engine, now)
    }

    fn wants_commit(&self) -> bool {
        !self.commits.is_empty() || self.engine.has_hidden_messages()
    }
}

impl Node {
    /// Recovers the engine, which blocks, and starts its threads and timer.
    pub fn start(disk: Arc<dyn Disk>, settings: &Settings) -> Result<(Self, Running)> {
        let clock = Clock::new();
        let (mut engine, writer) = Engine::open(disk, settings.engine.clone(), clock.peek())?;
        if !settings.users.is_empty() {
            engine.keep_names_private();
        }
        let (doorbell, rings) = crossbeam_channel::bounded(1);
        let state = State {
            engine,
            clock,
            commits: VecDeque::new(),
            wake_writer: Wake::Never,
            closing: false,
            timer_wakes_at: Time(0),
        };
        let node = Self(Arc::new(Shared {
            state: Mutex::new(Some(state)),
            watchers: Mutex::default(),
            doorbell,
            deadline_moved: Notify::new(),
            space_is_short: Notify::new(),
            sync_times: Histogram::new(exponential_buckets(0.000_125, 2.0, 16)),
            users: Users::new(&settings.users),
            refusals: Refusals::default(),
            max_waiting_polls: settings.max_waiting_polls,
            stopping: CancellationToken::new(),
            failure: Mutex::default(),
        }));
        let thread = Some(log_writer::spawn(node.clone(), writer, rings));
        tokio::spawn(node.clone().keep_time());
        tokio::spawn(node.clone().keep_sweeping());
        Ok((node.clone(), Running { node, thread }))
    }

    /// Calls the engine. What the call records is not on disk yet.
    pub fn run<T>(&self, call: impl FnOnce(&mut Engine, Time) -> Result<T>) -> Result<T> {
        self.with_state(|state| state.call(call))
    }

    /// Calls the engine, and gives the commit of that call and all before it.
    pub fn submit<T>(&self, call: impl FnOnce(&mut Engine, Time) -> Result<T>) -> Result<(T, Commit)> {
        self.with_state(|state| {
            let value = state.call(call)?;
            let entry = state.engine.last_entry();
            let pending = (entry > state.engine.committed()).then(|| {
                let (done, committed) = oneshot::channel();
                state.commits.push_back((entry, done));
                committed
            });
            Ok((value, Commit(pending)))
        })
    }

    /// Calls the engine, and waits until the result may be acknowledged.
    pub async fn commit<T>(&self, call: impl FnOnce(&mut Engine, Time) -> Result<T>) -> Result<T> {
        let (value, commit) = self.submit(call)?;
        commit.wait().await.map(|()| value)
    }

    pub fn users(&self) -> &Users {
        &self.0.users
    }

    pub fn refusals(&self) -> &Refusals {
        &self.0.refusals
    }

    /// In seconds.
    pub fn sync_times(&self) -> Histogram {
        self.0.sync_times.clone()
    }

    pub fn begin_stopping(&self) {
        self.0.stopping.cancel();
    }

    pub fn is_stopping(&self) -> bool {
        self.0.stopping.is_cancelled()
    }

    pub async fn stopping(&self) {
        self.0.stopping.cancelled().await;
    }

    /// The one way to the state. A store failure or a panic may have left a step half done, so
    /// either ends the engine: the log on disk is whole, and the next start recovers from it.
    fn with_state<T>(&self, work: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let mut guard = self.0.state.lock();
        let state = guard.as_mut().ok_or_else(stopped)?;
        let result = match catch_unwind(AssertUnwindSafe(|| work(state))) {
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
        let is_urgent = || state.wants_commit() || state.closing;
        let ring = match state.wake_writer {
            Wake::Never => false,
            Wake::IfUrgent => is_urgent(),
            Wake::ForAnyWork => is_urgent() || has_work(),
        };
        if ring {
            state.wake_writer = Wake::Never;
        }
        let sooner = state.engine.next_deadline().filter(|&deadline| deadline < state.timer_wakes_at);
        state.timer_wakes_at = sooner.unwrap_or(state.timer_wakes_at);
        drop(guard);

        if ring {
            _ = self.0.doorbell.try_send(());
        }
        if sooner.is_some() {
            self.0.deadline_moved.notify_one();
        }
        if !woken.is_empty() {
            self.0.watchers.lock().wake(woken);
        }
        result
    }

    fn fail(&self, state: &mut Option<State>, failure: crate::Error) -> Error {
        *state = None;
        self.0.failure.lock().get_or_insert(failure);
        self.begin_stopping();
        _ = self.0.doorbell.try_send(());
        stopped()
    }

    async fn keep_time(self) {
        let tick = |state: &mut State| {
            state.clock.follow_wall_clock(&mut state.engine)?;
            let now = state.clock.read(&mut state.engine)?;
            state.engine.tick(now)?;
            state.timer_wakes_at = state.engine.next_deadline().unwrap_or(Time(u64::MAX));
            Ok(state.timer_wakes_at.since(state.clock.peek()).min(clock::TICK))
        };
        // Once the broker is stopping, consumers cannot answer, so nothing may count against them.
        while !self.is_stopping()
            && let Ok(pause) = self.with_state(tick)
        {
            tokio::select! {
                () = tokio::task::yield_now(), if pause.is_zero() => drop(self.catch_up().await),
                () = sleep(pause) => {}
                () = self.0.deadline_moved.notified() => {}
            }
        }
    }
}

impl Running {
    /// Syncs the log, saves a checkpoint, and says what made the broker fail if anything did.
    pub async fn finish(mut self) -> std::result::Result<(), crate::Error> {
        let (node, thread) = (self.node.clone(), self.thread.take());
        drop(self);
        let joined = tokio::task::spawn_blocking(|| thread.map(JoinHandle::join)).await;
        let failure = node.0.failure.lock().take();
        failure
            .or((!matches!(joined, Ok(Some(Ok(()))))).then_some(crate::Error::Panicked))
            .map_or(Ok(()), Err)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.node.begin_stopping();
        _ = self.node.with_state(|state| {
            state.closing = true;
            Ok(())
        });
    }
}
