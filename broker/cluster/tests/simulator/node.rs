//! One run of a node's process.

use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use reentry_cluster::{Cluster, Error, Office, Result, Settings};
use reentry_engine::Config;
use reentry_store::Directory;
use reentry_store::disk::MemoryDisk;
use tokio::time::sleep;

use crate::history::History;
use crate::network::{Machine, Network};
use crate::work::Leading;

#[derive(Clone)]
pub struct Process {
    pub machine: Machine,
    pub cluster: Cluster,
    /// That of its latest term.
    pub office: Arc<Mutex<Option<Office>>>,
    /// Whether its disk has been told to fail. Nothing else but damage or an overflow may stop it.
    pub is_sabotaged: Arc<AtomicBool>,
    /// Whether it has stopped, and asked to be replaced.
    pub is_beyond_repair: Arc<AtomicBool>,
}

pub struct Launch {
    pub node: usize,
    pub disk: MemoryDisk,
    pub settings: Settings,
    pub config: Config,
    pub founds: bool,
    pub opens_engine: bool,
    pub may_be_damaged: Arc<AtomicBool>,
    pub may_overflow: Arc<AtomicBool>,
    pub history: Arc<Mutex<History>>,
}

/// Raft may pass the cause on as text, or meet only the log that another write has stopped.
fn is_overflow(error: &Error) -> bool {
    let causes = [ErrorKind::StorageFull.to_string(), reentry_store::Error::Stopped.to_string()];
    causes.iter().any(|cause| error.to_string().contains(cause))
}

impl Process {
    pub fn start(network: &Network, launch: Launch) -> Self {
        let machine = network.machine(launch.node);
        let cluster =
            Cluster::new(launch.settings.clone(), Arc::new(machine.clone()), Arc::new(launch.disk.clone()));
        network.listen(&machine, &cluster);
        let process = Self {
            machine,
            cluster,
            office: Arc::default(),
            is_sabotaged: Arc::default(),
            is_beyond_repair: Arc::default(),
        };
        let running = process.clone();
        tokio::spawn(process.machine.is_dead.clone().run_until_cancelled_owned(async move {
            let Err(error) = running.run(&launch).await;
            let is_expected = match &error {
                Error::BeyondRepair(_) | Error::AwaitsRepair(_) => &launch.may_be_damaged,
                _ if is_overflow(&error) && !running.is_sabotaged.load(Relaxed) => &launch.may_overflow,
                _ => &running.is_sabotaged,
            };
            assert!(is_expected.load(Relaxed), "node {} has stopped: {error}", launch.node);
            running.is_beyond_repair.store(matches!(error, Error::BeyondRepair(_)), Relaxed);
            launch.history.lock().count("stopped by its disk", launch.node);
            running.kill(true);
        }));
        process
    }

    async fn run(&self, launch: &Launch) -> Result<std::convert::Infallible> {
        let mut member = match Directory::of(&launch.disk)? {
            Directory::Member => self.cluster.open().await?,
            _ if launch.founds => self.cluster.found().await?,
            Directory::Empty => self.cluster.join(self.cluster.find_cluster().await).await?,
            other => panic!("the directory is {other:?}"),
        };
        if !launch.opens_engine {
            return std::future::pending().await;
        }
        loop {
            let Some(term) = member.next_term(member.asked_to_start_anew()).await? else {
                member = self.cluster.start_anew(member).await?;
                continue;
            };
            *self.office.lock() = Some(term.office.clone());
            let hand_over_to_start_anew = async {
                member.asked_to_start_anew().await;
                loop {
                    _ = member.transfer(None).await;
                    sleep(Duration::from_millis(100)).await;
                }
            };
            let led = tokio::select! {
                led = Leading::lead(term, launch.config.clone(), launch.node, launch.history.clone()) => led,
                never = hand_over_to_start_anew => never,
            };
            match led {
                Err(Error::Deposed) => launch.history.lock().count("deposed", launch.node),
                led => led?,
            }
        }
    }

    pub fn is_alive(&self) -> bool {
        !self.machine.is_dead.is_cancelled()
    }

    pub fn holds_lease(&self) -> bool {
        self.is_alive() && self.office.lock().as_ref().is_some_and(Office::holds_lease)
    }

    /// The system closes the connections of a process that it `outlives`.
    pub fn kill(&self, outlives: bool) {
        if outlives {
            self.machine.has_hung_up.cancel();
        }
        self.machine.is_dead.cancel();
        if let Some(member) = self.cluster.member() {
            tokio::spawn(async move { member.stop().await });
        }
    }
}
