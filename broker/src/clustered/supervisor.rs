//! Takes a node through its life: alone or waiting, then a member that follows and leads in turn.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use reentry_cluster::{Cluster, Member, Office, Term};
use reentry_store::Directory;
use reentry_store::disk::Disk;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::front::Front;
use super::key;
use super::machine::{self, Machine};
use super::shared_settings::checksums_of_shared;
use crate::net::{PortName, Ports};
use crate::node::{Node, Origin};
use crate::service::ClusterDesk;
use crate::serving::Serving;
use crate::{Advertise, ClusterSettings, Error, Settings};

/// No node serves while the calls under way finish, so they get little time.
const DRAIN_TIME: Duration = Duration::from_millis(100);
/// A leader that stops holds its clients during the handover, and then passes them on for this time. Java's gRPC
/// client pauses after a failed connection.
const TIME_TO_PASS_ON: Duration = Duration::from_millis(300);
const RAFT_THREADS: usize = 2;

/// A running node. Dropping it stops the node.
pub(crate) struct Supervised {
    stop: DropGuard,
    ended: CancellationToken,
    task: JoinHandle<Result<(), Error>>,
}

/// Raft has threads of its own, so that no load from clients can delay a heartbeat.
struct RaftThreads(Option<Runtime>);

impl Drop for RaftThreads {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

struct Supervisor {
    settings: Settings,
    disk: Arc<dyn Disk>,
    cluster: Cluster,
    desk: ClusterDesk,
    front: Front,
    raft_threads: Handle,
    stop: CancellationToken,
}

/// What a node is when it has started.
enum Beginning {
    Member(Member),
    /// It serves as a lone broker until it founds a cluster.
    Alone(Serving),
    /// It serves nothing until it founds a cluster, or joins one if its directory is empty.
    Waiting {
        is_empty: bool,
    },
}

/// Where classic clients reach this node. It does not know that if it listens on all of its addresses.
fn broker_address(ports: &Ports, settings: &Settings) -> Option<String> {
    let bound = ports.address(PortName::Classic)?;
    match &settings.advertise {
        Some(Advertise { host, port }) => Some(format!("{host}:{}", port.unwrap_or(bound.port()))),
        None => (!bound.ip().is_unspecified()).then(|| bound.to_string()),
    }
}

fn for_cluster(own: &ClusterSettings, ports: &Ports, settings: &Settings) -> reentry_cluster::Settings {
    reentry_cluster::Settings {
        address: own.address.clone(),
        peers: own.peers.iter().filter(|peer| **peer != own.address).cloned().collect(),
        election_timeout: own.election_timeout,
        catch_up_rate: own.catch_up_rate,
        scrub_every: own.scrub_every,
        max_clock_skew: own.max_clock_skew,
        broker_address: broker_address(ports, settings),
        shared: checksums_of_shared(settings),
        store: settings.engine.store.clone(),
    }
}

impl Supervised {
    pub async fn start(
        disk: Arc<dyn Disk>,
        ports: Ports,
        own: &ClusterSettings,
        settings: Settings,
    ) -> Result<Self, Error> {
        let (acceptor, connector) = key::load(&own.key)?;
        let runtime =
            Builder::new_multi_thread().worker_threads(RAFT_THREADS).thread_name("raft").enable_all().build();
        let runtime = runtime.expect("the system can start threads");
        let raft_threads = runtime.handle().clone();
        let mut threads = RaftThreads(Some(runtime));
        let (stop, ended) = (CancellationToken::new(), CancellationToken::new());
        let at_the_end = ended.clone().drop_guard();

        let host = Arc::new(Machine::new(connector, stop.clone()));
        let cluster = Cluster::new(for_cluster(own, &ports, &settings), host, disk.clone());
        let port = {
            let _on_raft_threads = raft_threads.enter();
            machine::bind(&own.address, &settings)?
        };
        let desk = ClusterDesk::new(Some(cluster.clone()), &settings);
        let (bring, relayed) = mpsc::unbounded_channel();
        let front = Front::new(&ports, cluster.clone(), desk.clone(), settings.clone(), ended.clone())?;
        let supervisor =
            Supervisor { settings, disk, cluster, desk, front, raft_threads, stop: stop.clone() };
        let beginning = supervisor.begin(own).await?;
        // Until now, other nodes and clients would have been told that this one is in no cluster.
        supervisor.raft_threads.spawn(machine::serve_nodes(
            port,
            acceptor,
            supervisor.cluster.clone(),
            bring,
        ));
        supervisor.front.open(ports, relayed);

        let task = tokio::spawn(async move {
            let result = supervisor.run(beginning).await;
            drop((at_the_end, supervisor));
            // This waits until the tasks of Raft are gone, and with them their hold on the directory.
            _ = tokio::task::spawn_blocking(move || drop(threads.0.take())).await;
            result
        });
        Ok(Self { stop: stop.drop_guard(), ended, task })
    }

    /// Waits until the node stops by itself.
    pub async fn failed(&self) {
        self.ended.cancelled().await;
    }

    /// A leader hands over first.
    pub async fn shutdown(self) -> Result<(), Error> {
        drop(self.stop);
        self.task.await.map_err(|_| Error::Panicked)?
    }
}

impl Supervisor {
    async fn on_raft_threads<F>(&self, work: impl FnOnce(Cluster) -> F) -> Result<Member, Error>
    where
        F: Future<Output = reentry_cluster::Result<Member>> + Send + 'static,
    {
        Ok(self.raft_threads.spawn(work(self.cluster.clone())).await.map_err(|_| Error::Panicked)??)
    }

    async fn begin(&self, own: &ClusterSettings) -> Result<Beginning, Error> {
        let disk = self.disk.clone();
        let directory = tokio::task::spawn_blocking(move || Directory::of(&*disk)).await;
        match directory.map_err(|_| Error::Panicked)?? {
            Directory::Member => {
                Ok(Beginning::Member(self.on_raft_threads(async |it| it.open().await).await?))
            }
            Directory::Empty if !own.peers.is_empty() => {
                tracing::info!(
                    "this node waits for a peer with the same cluster_key that is in a cluster, or for `reentry cluster init`"
                );
                Ok(Beginning::Waiting { is_empty: true })
            }
            Directory::Stray => {
                tracing::warn!(
                    "the data directory is from a cluster, but is no member. To join the old cluster, empty it. To make a new cluster of it, run `reentry cluster init`"
                );
                self.cluster.note_data();
                Ok(Beginning::Waiting { is_empty: false })
            }
            Directory::Empty | Directory::Lone => {
                tracing::info!(
                    "this broker is alone, and has one copy of its data, until `reentry cluster init`"
                );
                self.cluster.note_data();
                Ok(Beginning::Alone(self.serve(Origin::Directory(self.disk.clone())).await?))
            }
        }
    }

    async fn serve(&self, origin: Origin) -> Result<Serving, Error> {
        let (ports, doors) = self.front.stand_ins();
        let serving = Serving::start(origin, ports, self.desk.clone(), self.settings.clone()).await?;
        self.front.ways().serve(doors, serving.node.clone());
        Ok(serving)
    }

    async fn end(&self, serving: Serving) -> Result<(), Error> {
        self.front.ways().stop_serving();
        serving.shutdown(DRAIN_TIME).await
    }

    async fn run(&self, beginning: Beginning) -> Result<(), Error> {
        let Some(mut member) = self.become_member(beginning).await? else {
            self.front.leave().await;
            return Ok(());
        };
        loop {
            let result = self.follow_and_lead(&member).await;
            if result.is_err() || self.stop.is_cancelled() {
                self.front.leave().await;
                member.stop().await;
                return result;
            }
            member = self.on_raft_threads(async move |it| it.start_anew(member).await).await?;
        }
    }

    /// Waits until the node is to stop, or to start anew.
    async fn end_of(&self, member: &Member) {
        self.stop.run_until_cancelled(member.asked_to_start_anew()).await;
    }

    /// Gives `None` if the node is stopped first.
    async fn become_member(&self, beginning: Beginning) -> Result<Option<Member>, Error> {
        match beginning {
            Beginning::Member(member) => return Ok(Some(member)),
            Beginning::Waiting { is_empty } => tokio::select! {
                id = self.cluster.find_cluster(), if is_empty => {
                    return self.on_raft_threads(async move |it| it.join(id).await).await.map(Some);
                }
                () = self.desk.asked_to_found() => {}
                () = self.stop.cancelled() => return Ok(None),
            },
            Beginning::Alone(serving) => {
                let goes_on = tokio::select! {
                    () = self.desk.asked_to_found() => Ok(true),
                    () = self.cluster.claimed() => Err(Error::Cluster(
                        "a cluster has a node at this cluster_address, but this data directory is not that node's. To join the cluster, set cluster_peers and start with an empty data directory".into(),
                    )),
                    () = serving.node.stopping() => Ok(false),
                    () = self.stop.cancelled() => Ok(false),
                };
                self.end(serving).await?;
                if !goes_on? {
                    return Ok(None);
                }
            }
        }
        self.on_raft_threads(async |it| it.found().await).await.map(Some)
    }

    async fn follow_and_lead(&self, member: &Member) -> Result<(), Error> {
        while self.end_of(member).now_or_never().is_none()
            && let Some(term) = member.next_term(self.end_of(member)).await?
        {
            let office = term.office.clone();
            match self.lead(member, term).await {
                Err(error) if error.is_mended_by_restart() => tracing::warn!("{error}"),
                Err(error) if error.is_end_of_term() && office.has_met_damage() => {
                    tracing::warn!("this node serves again when it has dealt with the damaged record");
                }
                Err(error) if error.is_end_of_term() && office.has_ended() => {
                    tracing::warn!("this node no longer leads: another one does, or no majority answers");
                }
                led => led?,
            }
        }
        Ok(())
    }

    async fn lead(&self, member: &Member, term: Term) -> Result<(), Error> {
        let office = term.office.clone();
        let serving = self.serve(Origin::Term(Box::new(term))).await?;
        tracing::info!("this node serves as the leader");
        tokio::select! {
            () = office.ended() => serving.node.abandon(),
            () = office.asked_to_resign() => {}
            () = serving.node.stopping() => {}
            _ = keep_members(&serving.node, &office) => {}
            () = self.end_of(member) => drop(member.transfer(None).await),
        }
        let ended = self.end(serving).await;
        if self.stop.is_cancelled() {
            sleep(TIME_TO_PASS_ON).await;
        }
        ended
    }
}

/// Logs each change of the members, until the engine ends.
async fn keep_members(node: &Node, office: &Office) -> reentry_engine::Result<()> {
    loop {
        let membership = office.next_membership().await;
        let log = |engine: &mut reentry_engine::Leader, _| {
            engine.log_membership(&membership);
            Ok(())
        };
        node.commit(log).await?;
    }
}
