//! A node from the start of its process: before it is a member, and after.

use std::io;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use prost::Message as _;
use reentry_engine::{ClockStep, Follower};
use reentry_store::disk::Disk;
use reentry_store::{EntryId, Identity, Location, Options, ReplicaLog};
use tokio_util::sync::CancellationToken;

use crate::error::{Error, Result};
use crate::host::{Host, Stream};
use crate::joining::{ASK_EVERY, find_cluster, reports_of};
use crate::member::{Leadership, Member};
use crate::operating::{NodeStatus, Role};
use crate::peers::appends::take_appends;
use crate::peers::link::{Link, malformed, receive, send, within};
use crate::peers::seeding::take_seed;
use crate::peers::wire::hello::Purpose;
use crate::peers::wire::{Answer, Call, Client, Hello, Members, Nothing, Report, Welcome, answer, call};
use crate::raft::convert::raft_membership;
use crate::random::draw_id;
use crate::repair::repair_at_start;
use crate::replica::Replica;
use crate::settings::Settings;

const PATIENCE: Duration = Duration::from_secs(10);
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A handle to a node. Raft runs on the runtime on which the node becomes a member.
#[derive(Clone)]
pub struct Cluster(Arc<Shared>);

struct Shared {
    settings: Settings,
    host: Arc<dyn Host>,
    disk: Arc<dyn Disk>,
    member: OnceLock<Member>,
    claimed: CancellationToken,
    has_data: AtomicBool,
    /// A random number while it founds a cluster, and zero before.
    founding: AtomicU64,
}

/// A client that another node passes on to this one, which leads.
pub struct RelayedClient {
    /// Who it is, and what it has dialled.
    pub client: Client,
    /// Its bytes.
    pub stream: Box<dyn Stream>,
}

fn found(disk: Arc<dyn Disk>, options: Options, address: String) -> reentry_store::Result<()> {
    let identity = Identity { cluster: draw_id(), node: draw_id() };
    let members = Members::of_founder(identity.node, address);
    Follower::found(disk, options, identity, members.encode_to_vec().into())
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
            member: OnceLock::new(),
            claimed: CancellationToken::new(),
            has_data: false.into(),
            founding: 0.into(),
        }))
    }

    /// The node as a member, once it is one.
    pub fn member(&self) -> Option<&Member> {
        self.0.member.get()
    }

    /// Starts Raft on a directory that is a [member](reentry_store::Directory::Member).
    pub async fn open(&self) -> Result<Member> {
        let replica = self.open_replica().await?;
        let own_address = &self.0.settings.address;
        if let Some(known) = known_address(&replica.log).filter(|known| known != own_address) {
            return Err(Error::Refused(format!(
                "cluster_address is {own_address}, but the cluster knows this directory as {known}; the address must stay the same"
            )));
        }
        let member = Member::start(replica).await?;
        member.spawn(member.clone().keep_asking_to_join());
        Ok(self.0.member.get_or_init(|| member).clone())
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
        let (disk, identity) = (self.0.disk.clone(), Identity { cluster, node: draw_id() });
        self.0.host.blocking(move || ReplicaLog::enlist(&*disk, identity)).await?;
        self.open().await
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
        }]
    }

    fn report(&self) -> Report {
        let mut report = Report {
            free_bytes: self.0.disk.space().map_or(0, |space| space.free),
            time: self.0.host.wall_clock().0,
            version: VERSION.into(),
            has_data: self.0.has_data.load(Relaxed),
            founding: self.0.founding.load(SeqCst),
            ..Report::default()
        };
        if let Some(member) = self.member() {
            let replica = &member.0.replica;
            Identity { cluster: report.cluster, node: report.node } = replica.identity;
            report.durable_index = replica.log.durable_index();
            report.durable_term = replica.log.id_of(report.durable_index).map_or(0, |id| id.term);
            report.is_serving = member.0.is_serving.load(Relaxed);
            report.leader = match member.current_leadership() {
                Leadership::Unknown => String::new(),
                Leadership::Here => self.0.settings.address.clone(),
                Leadership::At(address) => address,
            };
        }
        report
    }

    /// Serves a connection from another node until it ends, unless it brings a client.
    pub async fn serve(&self, mut link: Box<dyn Stream>) -> io::Result<Option<RelayedClient>> {
        let hello: Hello = within(PATIENCE, receive(&mut link)).await?;
        let admitted = self.admit(&hello);
        send(&mut link, &Welcome { refusal: admitted.err().unwrap_or_default().into() }).await?;
        match (hello.purpose(), admitted) {
            (_, Err(_)) => {}
            (Purpose::Calls, Ok(member)) => self.answer_call(link, member).await?,
            (_, Ok(None)) => return Err(malformed()),
            (Purpose::Relay, Ok(Some(_))) => {
                return Ok(Some(RelayedClient { client: hello.client.ok_or_else(malformed)?, stream: link }));
            }
            (Purpose::Appends, Ok(Some(Member(member)))) => {
                take_appends(link, &member.raft, member.replica.clone()).await?;
            }
            (Purpose::Seed, Ok(Some(Member(member)))) => {
                take_seed(link, &member.raft, &member.replica).await?
            }
        }
        Ok(None)
    }

    /// Gives no member to a caller that names no cluster, which may only ask for a report.
    fn admit(&self, hello: &Hello) -> std::result::Result<Option<&Member>, &'static str> {
        if hello.shard != 0 || Purpose::try_from(hello.purpose).is_err() {
            return Err("the node has an earlier release");
        }
        if hello.cluster == 0 {
            return Ok(None);
        }
        let Some(member) = self.member() else {
            if hello.to != 0 {
                self.0.claimed.cancel();
            }
            return Err("the node is in no cluster");
        };
        let identity = member.0.replica.identity;
        if hello.cluster != identity.cluster {
            Err("the node is in another cluster")
        } else if hello.to != 0 && hello.to != identity.node {
            Err("another node has the address now")
        } else if hello.purpose() == Purpose::Relay && !member.0.raft.is_leader() {
            Err("the node does not lead")
        } else {
            Ok(Some(member))
        }
    }

    async fn answer_call(&self, mut link: Link, member: Option<&Member>) -> io::Result<()> {
        let Call { kind } = within(PATIENCE, receive(&mut link)).await?;
        let answer = match (kind.ok_or_else(malformed)?, member) {
            (call::Kind::Report(_), _) => answer::Kind::Report(self.report()),
            (_, None) => return Err(malformed()),
            (call::Kind::Canvass(canvass), Some(member)) => {
                answer::Kind::Ballot(canvass.answer(&member.0.raft, member.0.replica.known_time()).await?)
            }
            (call::Kind::Handover(handover), Some(member)) => {
                handover.answer(&member.0.raft).await?;
                answer::Kind::Done(Nothing {})
            }
            (call::Kind::Fetch(place), Some(Member(member))) => {
                let (place, settled) = (Location::from_word(place), member.replica.settled());
                let copies = member.replica.on_disk(move |log| log.copies_from(place, settled)).await;
                answer::Kind::Copies(copies.map_err(io::Error::other)?)
            }
            (call::Kind::Join(join), Some(member)) => {
                member.note_join(join);
                answer::Kind::Report(self.report())
            }
        };
        send(&mut link, &Answer { kind: Some(answer) }).await
    }
}
