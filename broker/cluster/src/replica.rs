//! What all parts of a member share: its log, and how far that is committed.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use parking_lot::Mutex;
use reentry_engine::Time;
use reentry_store::{Identity, ReplicaLog, Room};
use tokio::sync::{OwnedMutexGuard, watch};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use crate::clock::Clock;
use crate::error::Error;
use crate::host::Host;
use crate::outlook::Outlook;
use crate::peers::wire::hello::Purpose;
use crate::peers::wire::{Condition, Hello};
use crate::room::OwnRoom;
use crate::settings::Settings;
use crate::state_check::StateCheck;

pub(crate) struct Replica {
    pub settings: Settings,
    pub identity: Identity,
    pub host: Arc<dyn Host>,
    pub log: ReplicaLog,
    pub stopped: CancellationToken,
    /// How much has been appended since the start.
    pub appended_bytes: AtomicU64,
    /// How many damaged entries and headers have been written again since the start.
    pub repairs: AtomicU64,
    /// The leader has given up the entries of all earlier segments.
    pub first_kept_segment: AtomicU32,
    pub clock: Mutex<Clock>,
    /// Held while a seed is opened, so that no segment is removed meanwhile.
    pub removing: tokio::sync::Mutex<()>,
    /// Held while a seed is received. If files of one may be left, it has `appended_bytes` as of its start.
    pub sowing: Arc<tokio::sync::Mutex<Option<u64>>>,
    pub room: Mutex<OwnRoom>,
    /// When the write and sync that is under way began.
    pub flushing_since: Mutex<Option<Instant>>,
    pub is_drained: AtomicBool,
    pub can_take_over: AtomicBool,
    /// What each other node has last said to this one, while it led.
    pub conditions_heard: Mutex<BTreeMap<u64, Condition>>,
    /// It is empty unless this node leads.
    pub outlook: Mutex<Outlook>,
    /// It waits for the engine of a follower.
    pub state_check: Mutex<Option<StateCheck>>,
    committed: AtomicU64,
    changes: watch::Sender<()>,
    engine_turn: Arc<tokio::sync::Mutex<()>>,
    is_engine_in_the_way: AtomicBool,
    failure: Mutex<Option<reentry_store::Error>>,
}

impl Replica {
    /// It waits for the disk.
    pub fn new(settings: Settings, host: Arc<dyn Host>, log: ReplicaLog) -> Self {
        Self {
            settings,
            identity: log.identity(),
            host,
            committed: log.last_known_commit().into(),
            log,
            stopped: CancellationToken::new(),
            appended_bytes: AtomicU64::new(0),
            repairs: AtomicU64::new(0),
            first_kept_segment: AtomicU32::new(0),
            clock: Mutex::new(Clock::new()),
            removing: tokio::sync::Mutex::default(),
            sowing: Arc::new(Some(0).into()),
            room: Mutex::default(),
            flushing_since: Mutex::default(),
            is_drained: false.into(),
            can_take_over: false.into(),
            conditions_heard: Mutex::default(),
            outlook: Mutex::default(),
            state_check: Mutex::default(),
            changes: watch::Sender::new(()),
            engine_turn: Arc::default(),
            is_engine_in_the_way: false.into(),
            failure: Mutex::default(),
        }
    }

    /// The first message on a connection to the member `to`, or with zero, to whichever has the address.
    pub fn hello(&self, purpose: Purpose, to: u64) -> Hello {
        Hello { purpose: purpose.into(), cluster: self.identity.cluster, to, ..Hello::default() }
    }

    pub fn condition(&self) -> Condition {
        Condition {
            capacity: self.room.lock().capacity(),
            is_drained: self.is_drained.load(Relaxed),
            can_take_over: self.can_take_over.load(Relaxed),
            broker_address: self.settings.broker_address.clone().unwrap_or_default(),
        }
    }

    pub fn note_room(&self, room: Room, sown: u64) {
        let unwritten = self.log.unwritten_bytes() as u64;
        self.room.lock().note(room, sown, unwritten, self.settings.store.max_bytes);
        self.note_change();
    }

    /// It waits a while before it fails, as the leader then tries again at once.
    pub async fn require_room(&self, bytes: u64) -> io::Result<()> {
        if !self.room.lock().ask_for(bytes) {
            timeout(self.settings.election_timeout, self.wait_until(|| self.room.lock().has(bytes))).await?;
        }
        Ok(())
    }

    pub fn committed(&self) -> u64 {
        self.committed.load(Acquire)
    }

    pub fn note_committed(&self, index: u64) {
        self.committed.fetch_max(index, Release);
        self.note_change();
    }

    /// The last entry that is committed and on this node's disk. An engine may use no later one.
    pub fn settled(&self) -> u64 {
        // In this order, what a cut has removed cannot pass for the entries that took its place.
        let committed = self.committed();
        committed.min(self.log.durable_index())
    }

    pub fn note_change(&self) {
        self.changes.send_replace(());
    }

    /// It changes with [`Replica::settled`] and the room, and when something waits for the engine.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub async fn wait_until(&self, holds: impl Fn() -> bool) {
        _ = self.changes().wait_for(|()| holds()).await;
    }

    /// The time, on a node that leads.
    pub fn now(&self) -> Time {
        self.clock.lock().lead(self.host.wall_clock(), self.settings.max_clock_skew)
    }

    pub fn known_time(&self) -> Option<Time> {
        self.clock.lock().known(self.host.wall_clock())
    }

    /// Runs work that waits for the disk.
    pub async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&ReplicaLog) -> T + Send + 'static,
    ) -> T {
        let log = self.log.clone();
        self.host.blocking(move || work(&log)).await
    }

    /// Only the holder of this may have an engine open on the log.
    pub async fn take_engine_turn(&self) -> OwnedMutexGuard<()> {
        self.engine_turn.clone().lock_owned().await
    }

    /// Has the engine closed, and keeps it closed while the result lives.
    pub async fn close_engine(&self) -> OwnedMutexGuard<()> {
        self.is_engine_in_the_way.store(true, Relaxed);
        self.note_change();
        self.take_engine_turn().await
    }

    /// Whether the engine has been asked to close since the last call.
    pub fn must_make_way(&self) -> bool {
        self.is_engine_in_the_way.swap(false, Relaxed)
    }

    /// Keeps the cause of a failure that is passed to Raft, which then stops.
    pub fn fail(&self, failure: reentry_store::Error) -> io::Error {
        let for_raft = io::Error::other(failure.to_string());
        self.failure.lock().get_or_insert(failure);
        for_raft
    }

    pub fn has_failed(&self) -> bool {
        self.failure.lock().is_some()
    }

    /// Why Raft has stopped.
    pub fn cause_of(&self, halt: impl ToString) -> Error {
        self.failure.lock().take().map_or_else(|| Error::Halted(halt.to_string()), Error::Store)
    }
}
