//! A node that belongs to a cluster, and runs Raft.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::{Instant as _, ServerState};
use parking_lot::Mutex;
use reentry_store::Removal;
use tokio::runtime::Handle;
use tokio::sync::{OwnedMutexGuard, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::absence::Absence;
use crate::error::Result;
use crate::host::Stream;
use crate::members::{Health, Wishes};
use crate::outlook::Route;
use crate::peers::link::{dial, within};
use crate::peers::network::Network;
use crate::peers::seeding::keep_dropping_stale_seeds;
use crate::peers::wire::hello::Purpose;
use crate::peers::wire::{Client, Hello, Members};
use crate::raft::convert::{our_id, our_members, raft_index};
use crate::raft::{self, Raft};
use crate::replica::Replica;
use crate::scrub::keep_scrubbing;

/// A node that has not been heard for so many election timeouts counts as gone.
const TIMEOUTS_OF_SILENCE: u32 = 3;
const LOOK_EVERY: Duration = Duration::from_millis(50);
const PURGE_EVERY: Duration = Duration::from_millis(5);

/// Who leads the cluster, as far as a node knows.
#[derive(Clone, Debug, PartialEq)]
pub enum Leadership {
    /// There is an election, or the node is cut off.
    Unknown,
    /// This node has been elected. It may not serve yet.
    Here,
    /// The node with this address leads.
    At(String),
}

/// A handle to a node's part in its cluster.
#[derive(Clone)]
pub struct Member(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub replica: Arc<Replica>,
    pub raft: Raft,
    /// Where Raft runs.
    pub runtime: Handle,
    pub wishes: Mutex<Wishes>,
    absences: Mutex<BTreeMap<u64, Absence>>,
    /// Whether the owner has a term.
    pub is_serving: AtomicBool,
    /// The term that the owner has, or had last.
    pub tenure: Mutex<Option<Tenure>>,
    /// It has no lease in this term or an earlier one, as it has told another node to lead.
    pub last_term_given_up: AtomicU64,
    pub asked_to_start_anew: CancellationToken,
    /// Held while a node is taken out of service, so that two operators cannot each count on the other's node.
    pub operating: tokio::sync::Mutex<()>,
    leadership: watch::Sender<Leadership>,
}

/// What the member keeps of a term while its owner runs the engine.
pub(crate) struct Tenure {
    pub ended: CancellationToken,
    pub asked_to_resign: CancellationToken,
    /// The node that is to lead next, if this one resigns.
    pub successor: Option<u64>,
    pub _engine_turn: OwnedMutexGuard<()>,
}

impl Member {
    pub(crate) async fn start(replica: Replica) -> Result<Self> {
        let replica = Arc::new(replica);
        let raft = raft::start(replica.clone(), Network(replica.clone())).await?;
        let member = Self(Arc::new(Shared {
            replica,
            raft,
            runtime: Handle::current(),
            wishes: Mutex::default(),
            absences: Mutex::default(),
            is_serving: false.into(),
            tenure: Mutex::default(),
            last_term_given_up: 0.into(),
            asked_to_start_anew: CancellationToken::new(),
            operating: tokio::sync::Mutex::default(),
            leadership: watch::Sender::new(Leadership::Unknown),
        }));
        member.spawn(member.clone().keep_watching_leadership());
        member.spawn(member.clone().keep_looking_out());
        member.spawn(keep_dropping_stale_seeds(member.0.replica.clone()));
        member.spawn(keep_scrubbing(member.0.replica.clone()));
        Ok(member)
    }

    /// Runs `work` until it ends or the member stops.
    pub(crate) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.0.runtime.spawn(self.0.replica.stopped.clone().run_until_cancelled_owned(work));
    }

    pub(crate) fn node(&self) -> u64 {
        self.0.replica.identity.node
    }

    /// Waits until an operator wants the node replaced. The owner is then to close its engine, and to call
    /// [`Cluster::start_anew`](crate::Cluster::start_anew).
    pub async fn asked_to_start_anew(&self) {
        self.0.asked_to_start_anew.cancelled().await;
    }

    /// Whether an operator has asked that clients leave this node.
    pub fn is_drained(&self) -> bool {
        self.0.replica.is_drained.load(Relaxed)
    }

    /// On the leader: the route for a classic client whose own node has the classic port `dialled`.
    pub fn route(&self, dialled: String) -> Route {
        self.0.replica.outlook.lock().route(dialled)
    }

    /// Who leads, now and later.
    pub fn leadership(&self) -> watch::Receiver<Leadership> {
        self.0.leadership.subscribe()
    }

    fn longest_silence(&self) -> Duration {
        self.0.replica.settings.election_timeout * TIMEOUTS_OF_SILENCE
    }

    pub(crate) fn current_leadership(&self) -> Leadership {
        let metrics = self.0.raft.server_metrics().borrow_watched().clone();
        if metrics.state == ServerState::Leader {
            return Leadership::Here;
        }
        let is_heard = metrics.last_leader_contact.is_some_and(|at| at.elapsed() < self.longest_silence());
        let leader = metrics.current_leader.filter(|&leader| is_heard && leader != self.node());
        let address = leader.and_then(|leader| metrics.membership_config.membership().get_node(&leader));
        address.map_or(Leadership::Unknown, |address| Leadership::At(address.clone()))
    }

    async fn keep_watching_leadership(self) {
        let mut metrics = self.0.raft.server_metrics();
        loop {
            let current = self.current_leadership();
            if *self.0.leadership.borrow() != current {
                match &current {
                    Leadership::Unknown => tracing::info!("this node knows of no leader"),
                    Leadership::Here => tracing::info!("this node has been elected"),
                    Leadership::At(address) => tracing::info!("{address} leads the cluster"),
                }
                self.0.leadership.send_replace(current);
            }
            if let Ok(Err(_)) = timeout(LOOK_EVERY, metrics.changed()).await {
                return;
            }
        }
    }

    /// Opens a stream for a client's bytes to the leader at `address`.
    pub async fn relay(&self, address: &str, client: Client) -> io::Result<Box<dyn Stream>> {
        let replica = &self.0.replica;
        let hello = Hello { client: Some(client), relay: self.node(), ..replica.hello(Purpose::Relay, 0) };
        within(replica.settings.election_timeout, dial(&*replica.host, address, &hello)).await
    }

    /// The latest members, which may not be committed yet.
    pub(crate) fn members(&self) -> Members {
        our_members(self.0.raft.server_metrics().borrow_watched().membership_config.membership())
    }

    /// On the leader. A node has caught up if it has the entry `recent`, and could take over at once.
    pub(crate) fn health(&self, recent: u64) -> Health {
        let metrics = self.0.raft.metrics().borrow_watched().clone();
        let mut alive = BTreeSet::from([self.node()]);
        for (node, answered_at) in metrics.heartbeat.unwrap_or_default() {
            if answered_at.is_some_and(|at| at.elapsed() < self.longest_silence()) {
                alive.insert(node);
            }
        }
        let matched = metrics.replication.unwrap_or_default();
        let conditions = self.0.replica.conditions_heard.lock();
        let has_caught_up = |node: &u64| {
            let has_recent =
                matched.get(node).copied().flatten().is_some_and(|id| our_id(id).index >= recent);
            *node == self.node() || has_recent && conditions.get(node).is_some_and(|it| it.can_take_over)
        };
        Health { caught_up: alive.iter().copied().filter(has_caught_up).collect(), alive }
    }

    /// On the leader. It counts as away itself while no majority answers it.
    pub(crate) fn note_absences(&self) {
        let metrics = self.0.raft.metrics().borrow_watched().clone();
        let mut answers = metrics.heartbeat.unwrap_or_default();
        let is_alone = answers.keys().all(|&node| node == self.node());
        answers.insert(self.node(), metrics.last_quorum_acked.filter(|_| !is_alone));

        let mut absences = self.0.absences.lock();
        absences.retain(|node, _| answers.contains_key(node));
        for (node, answered_at) in answers {
            if let Some(answered_at) = answered_at {
                absences.entry(node).or_default().note(answered_at.elapsed());
            }
        }
    }

    /// On the leader: whether the clients of `node` may just have given it up through no fault of theirs.
    pub fn was_lately_away(&self, node: u64) -> bool {
        self.0.absences.lock().get(&node).is_some_and(|absence| absence.is_recent())
    }

    /// Waits until Raft has given up the entries of the segments that are to be removed.
    pub(crate) async fn purge_for(&self, removal: &Removal) -> Result<()> {
        let Shared { replica, raft, .. } = &*self.0;
        let last = replica.log.end_of_segment(removal.last_segment()).unwrap_or_default();
        let began = Instant::now();
        while replica.log.purged().is_none_or(|purged| purged.index < last) {
            // A leader puts a purge off while it sends those entries. If it is deposed meanwhile, Raft
            // takes the purge up again only when it is asked for a larger one.
            let is_stuck = !raft.is_leader() && began.elapsed() > replica.settings.election_timeout;
            let wanted = if is_stuck { last.max(replica.settled()) } else { last };
            raft.trigger().snapshot().await.map_err(|halt| replica.cause_of(halt))?;
            raft.trigger().purge_log(raft_index(wanted)).await.map_err(|halt| replica.cause_of(halt))?;
            sleep(PURGE_EVERY).await;
        }
        Ok(())
    }

    pub(crate) async fn remove(&self, removal: Removal) -> Result<()> {
        let replica = &self.0.replica;
        let _removing = replica.removing.lock().await;
        let remove = move |log: &reentry_store::ReplicaLog| {
            removal.run(log.durable_index())?;
            log.forget_removed_segments()
        };
        Ok(replica.on_disk(remove).await?)
    }

    /// Stops Raft, and waits until no file is being written. The owner must have closed its engine.
    pub async fn stop(&self) {
        let Shared { replica, raft, tenure, .. } = &*self.0;
        replica.stopped.cancel();
        _ = raft.shutdown().await;
        if let Some(tenure) = tenure.lock().take() {
            tenure.ended.cancel();
        }
        replica.on_disk(reentry_store::ReplicaLog::close).await;
    }
}
