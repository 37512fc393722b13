//! Drives the engine with real time and a real disk.
//!
//! The service calls the engine directly, under one lock that is never held across a sync. A send
//! thus crosses threads twice: to the [`log_writer`], which writes and syncs all that has gathered
//! while the next batch gathers, and back with the commit.
//!
//! Lock order: `state`, then `watchers`.

mod background;
mod clock;
mod handle;
mod holds;
mod log_writer;
mod polls;
mod sink;
mod sweeps;
mod watchers;

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Instant;

use parking_lot::Mutex;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use reentry_cluster::{Office, Term};
use reentry_engine::{Config, Leader, Result, Time};
use reentry_store::disk::Disk;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use clock::Clock;
pub(crate) use handle::{Commit, Node};
use handle::{Shared, State, Wake};
pub(crate) use holds::Holds;
pub(crate) use log_writer::patience;
pub(crate) use polls::Polled;
use sink::Sink;
use watchers::Watchers;

use crate::settings::Settings;

/// The log writer's thread. Dropping this ends it.
pub(crate) struct Running {
    node: Node,
    thread: Option<JoinHandle<()>>,
}

/// Where an engine comes from.
pub(crate) enum Origin {
    /// The data directory of a lone broker.
    Directory(Arc<dyn Disk>),
    /// A cluster has elected this node.
    Term(Box<Term>),
}

impl Origin {
    /// Gives a leader whose term has begun, and is committed.
    fn open(self, config: Config) -> Result<(Leader, Sink, Clock, Option<Office>)> {
        match self {
            Self::Directory(disk) => {
                let clock = Clock::new(None);
                let (engine, writer) = Leader::open(disk, config, clock.peek())?;
                Ok((engine, Sink::Disk(writer), clock, None))
            }
            Self::Term(term) => {
                let Term { follower, office } = *term;
                let clock = Clock::new(Some(office.clone()));
                let mut sink = Sink::Cluster { office: office.clone(), committed: follower.last_entry() };
                let mut engine = Leader::take_over(follower, config, clock.peek())?;
                sink.flush(&mut engine)?;
                Ok((engine, sink, clock, Some(office)))
            }
        }
    }
}

impl Node {
    /// Opens the engine, which blocks, and starts its threads and timer.
    pub fn start(origin: Origin, settings: &Settings) -> Result<(Self, Running)> {
        let (mut engine, sink, clock, office) = origin.open(settings.engine.clone())?;
        if !settings.users.is_empty() {
            engine.keep_names_private();
        }
        let (doorbell, rings) = crossbeam_channel::bounded(1);
        let state = State {
            engine,
            clock,
            office,
            commits: VecDeque::new(),
            hurried_entry: 0,
            wake_writer: Wake::Never,
            closing: false,
            timer_wakes_at: Time(0),
            holds: Holds::default(),
            held_since: Instant::now(),
            handed_over_at: Instant::now(),
        };
        let node = Self(Arc::new(Shared {
            state: Mutex::new(Some(state)),
            watchers: Watchers::default(),
            doorbell,
            background_turn: tokio::sync::Mutex::default(),
            may_hold_sends: true.into(),
            deadline_moved: Notify::new(),
            space_is_short: Notify::new(),
            sync_times: Histogram::new(exponential_buckets(0.000_125, 2.0, 16)),
            max_waiting_polls: settings.max_waiting_polls,
            stopping: CancellationToken::new(),
            failure: Mutex::default(),
        }));
        let thread = Some(log_writer::spawn(node.clone(), sink, rings));
        tokio::spawn(node.clone().keep_time());
        tokio::spawn(node.clone().keep_waking());
        tokio::spawn(node.clone().keep_sweeping());
        Ok((node.clone(), Running { node, thread }))
    }
}

impl Running {
    /// Syncs the log, saves a checkpoint, and says what made the broker fail if anything did.
    pub async fn finish(mut self) -> std::result::Result<(), crate::Error> {
        let node = self.node.clone();
        let thread = self.thread.take();
        drop(self);
        let joined = tokio::task::spawn_blocking(|| thread.map(JoinHandle::join)).await;
        if let Some(failure) = node.0.failure.lock().take() {
            return Err(failure);
        }
        match joined {
            Ok(Some(Ok(()))) => Ok(()),
            _ => Err(crate::Error::Panicked),
        }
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
