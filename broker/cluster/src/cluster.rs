//! A node from the start of its process: before it is a member, and after.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;
use prost::Message as _;
use reentry_engine::{ClockStep, Follower};
use reentry_store::disk::Disk;
use reentry_store::{EntryId, Identity, Options, ReplicaLog};
use tokio_util::sync::CancellationToken;

use crate::error::{Error, Result};
use crate::host::Host;
use crate::joining::{ASK_EVERY, find_cluster, reports_of};
use crate::member::Member;
use crate::peers::wire::{Members, Report};
use crate::raft::convert::raft_membership;
use crate::random::draw_id;
use crate::repair::repair_at_start;
use crate::replica::Replica;
use crate::settings::Settings;
use crate::status::{NodeStatus, Role};

/// A handle to a node. Raft runs on the runtime on which the node becomes a member.
#[derive(Clone)]
pub struct Cluster(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub settings: Settings,
    pub host: Arc<dyn Host>,
    pub disk: Arc<dyn Disk>,
    member: Mutex<Option<Member>>,
    pub claimed: CancellationToken,
    pub has_data: AtomicBool,
    /// A random number while it founds a cluster, and zero before.
    pub founding: AtomicU64,
}

fn found(disk: Arc<dyn Disk>, options: Options, address: String) -> reentry_store::Result<()> {
    let identity = Identity { cluster: draw_id(), node: draw_id() };
    let members = Members::of_founder(identity.node, address);
    Follower::found(disk, options, identity, members.encode_to_vec().into())
}

/// The folder in a data directory that has the old files of a node which was replaced.
pub fn set_aside_folder(node: u64) -> String {
    format!("replaced-{node:016x}")
}

/// The address under which the latest members have this node.
fn known_address(log: &ReplicaLog) -> Option<String> {
    raft_membership(log.membership_at(u64::MAX)?.bytes).get_node(&log.identity().node).cloned()
}

impl Cluster {
    /// A node that is no member yet. It answers other nodes at once.
    pub fn new(settings: Settings, host: Arc<dyn Host>, disk: Arc<dyn Disk>) -> Self {
        Self(Arc::new(Shared {
            settings,
            host,
            disk,
            member: Mutex::default(),
            claimed: CancellationToken::new(),
            has_data: false.into(),
            founding: 0.into(),
        }))
    }

    /// The node as a member, once it is one.
    pub fn member(&self) -> Option<Member> {
        self.0.member.lock().clone()
    }

    /// Starts Raft on a directory that is a [member](reentry_store::Directory::Member).
    pub async fn open(&self) -> Result<Member> {
        self.open_among(self.0.settings.peers.clone()).await
    }

    /// A node that has no log yet asks `peers` to let it in.
    async fn open_among(&self, peers: Vec<String>) -> Result<Member> {
        let replica = self.open_replica().await?;
        let own_address = &self.0.settings.address;
        if let Some(known) = known_address(&replica.log).filter(|known| known != own_address) {
            return Err(Error::Refused(format!(
                "cluster_address is {own_address}, but the cluster knows this directory as {known}; the address must stay the same"
            )));
        }
        let member = Member::start(replica).await?;
        member.spawn(member.clone().keep_asking_to_join(peers));
        Ok(self.0.member.lock().insert(member).clone())
    }

    /// It repairs what it must, before the node takes part in anything.
    async fn open_replica(&self) -> Result<Replica> {
        let mut repairs = 0;
        loop {
            let (settings, host, disk) = (self.0.settings.clone(), self.0.host.clone(), self.0.disk.clone());
            let open = move || {
                ReplicaLog::open(disk, settings.store.clone()).map(|log| Replica::new(settings, host, log))
            };
            match self.0.host.blocking(open).await {
                Ok(replica) => {
                    replica.repairs.store(repairs, Relaxed);
                    return Ok(replica);
                }
                Err(failure) => repairs += repair_at_start(&self.0.host, &self.0.disk, failure).await?,
            }
        }
    }

    /// Tells other nodes that this one, which is no member, has data that a cluster should begin with.
    pub fn note_data(&self) {
        self.0.has_data.store(true, Relaxed);
    }

    /// Announces that this node will found a cluster. It refuses if that would make a second one, or
    /// leave the data of a peer outside.
    pub async fn begin_founding(&self) -> Result<()> {
        if self.member().is_some() {
            return Err(Error::Refused("this node is in a cluster already".into()));
        }
        // It is announced before the peers are asked, so of two nodes at least one sees the other.
        let attempt = draw_id();
        self.0.founding.store(attempt, SeqCst);
        let give_up = scopeguard::guard((), |()| self.0.founding.store(0, SeqCst));
        for (peer, report) in reports_of(&*self.0.host, &self.0.settings.peers).await {
            let obstacle = if report.cluster != 0 {
                "is in a cluster already; a node joins that by starting with an empty data directory"
            } else if report.founding != 0 && report.founding != attempt {
                "is founding a cluster too; run `reentry cluster init` on one node only"
            } else if report.has_data && !self.0.has_data.load(Relaxed) {
                "has data, and this node has none; run `reentry cluster init` on that peer"
            } else {
                continue;
            };
            return Err(Error::Refused(format!("its peer {peer} {obstacle}")));
        }
        scopeguard::ScopeGuard::into_inner(give_up);
        Ok(())
    }

    /// Makes the directory, empty or not, a cluster of one. No broker may be running on it.
    pub async fn found(&self) -> Result<Member> {
        let Settings { store, address, .. } = self.0.settings.clone();
        let disk = self.0.disk.clone();
        self.0.host.blocking(move || found(disk, store, address)).await?;
        self.open().await
    }

    /// Waits until one of the peers is in a cluster, and gives the id of that. It may be cancelled.
    pub async fn find_cluster(&self) -> u64 {
        loop {
            if let Some(cluster) = find_cluster(&*self.0.host, &self.0.settings.peers).await {
                return cluster;
            }
            tokio::time::sleep(ASK_EVERY).await;
        }
    }

    /// Makes an empty directory a new node of `cluster`. It then asks to be let in, and is seeded.
    pub async fn join(&self, cluster: u64) -> Result<Member> {
        self.enlist(cluster).await?;
        self.open().await
    }

    async fn enlist(&self, cluster: u64) -> Result<()> {
        let (disk, identity) = (self.0.disk.clone(), Identity { cluster, node: draw_id() });
        Ok(self.0.host.blocking(move || ReplicaLog::enlist(&*disk, identity)).await?)
    }

    /// Stops the member, moves its files into a folder, and joins the same cluster as a new node. The owner
    /// must have closed its engine.
    pub async fn start_anew(&self, old: Member) -> Result<Member> {
        let (Identity { cluster, node }, members) = (old.0.replica.identity, old.members());
        old.stop().await;
        let folder = set_aside_folder(node);
        tracing::warn!("this node joins anew; its old files go to {}", self.0.disk.path(&folder).display());
        old.0.replica.on_disk(move |log| log.set_aside(&folder)).await?;
        self.enlist(cluster).await?;
        self.open_among(members.addresses.into_values().collect()).await
    }

    /// Makes the stopped member on `disk` the only node of a new cluster, and gives its address. It keeps
    /// every entry that it has, and lacks those that only other nodes had.
    pub fn recover(disk: Arc<dyn Disk>, options: Options) -> Result<String> {
        let log = ReplicaLog::open(disk.clone(), options.clone())?;
        let Some(address) = known_address(&log) else {
            return Err(Error::Refused("this node has no copy of the cluster's log; use another one".into()));
        };
        log.secede()?;
        found(disk, options, address.clone())?;
        Ok(address)
    }

    /// Waits until a cluster takes this node, which is no member, for one of its own.
    pub async fn claimed(&self) {
        self.0.claimed.cancelled().await;
    }

    /// Every member, or else only this node.
    pub async fn status(&self) -> Vec<NodeStatus> {
        if let Some(member) = self.member() {
            return member.status().await;
        }
        let Report { free_bytes, version, .. } = self.report();
        let (address, clock_offset) = (self.0.settings.address.clone(), ClockStep(0));
        vec![NodeStatus {
            address,
            id: 0,
            role: Role::Outside,
            lag: 0,
            last_entry: EntryId::default(),
            free_bytes,
            clock_offset,
            version,
            is_drained: false,
            is_full: false,
            differing_settings: Vec::new(),
        }]
    }
}
