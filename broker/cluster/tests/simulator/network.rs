//! Connections that are delayed, held up and broken, and the machine of each node.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use reentry_cluster::{Cluster, Host, Stream};
use reentry_engine::{ClockStep, Time};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, ReadHalf, WriteHalf, duplex, split};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

const BUFFER: usize = 64 << 10;
const START: Time = Time(1_800_000_000_000_000);

pub fn address_of(node: usize) -> String {
    format!("node-{node}")
}

pub fn node_at(address: &str) -> usize {
    address.strip_prefix("node-").unwrap().parse().unwrap()
}

/// One run of a node's process.
#[derive(Clone)]
pub struct Machine {
    network: Network,
    node: usize,
    /// The process has ended. It does no more with its disk.
    pub is_dead: CancellationToken,
    /// Its connections are closed. After a power cut, they are only silent.
    pub has_hung_up: CancellationToken,
}

#[derive(Default)]
pub struct Weather {
    /// The longest that bytes take. Each connection keeps its own order, but not that among them.
    pub longest_delay: Duration,
    /// One write in so many breaks its connection.
    pub breaks_one_in: Option<u32>,
    /// The longest that each node's work on its disk takes.
    pub slowest_disk: BTreeMap<usize, Duration>,
    pub clock_skew: BTreeMap<usize, ClockStep>,
}

struct Shared {
    listening: Mutex<BTreeMap<usize, (Machine, Cluster)>>,
    /// From a node to a node.
    blocked: watch::Sender<BTreeSet<(usize, usize)>>,
    weather: Mutex<Weather>,
    random: Mutex<fastrand::Rng>,
    began: Instant,
}

#[derive(Clone)]
pub struct Network(Arc<Shared>);

impl Network {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Shared {
            listening: Mutex::default(),
            blocked: watch::Sender::default(),
            weather: Mutex::default(),
            random: Mutex::new(fastrand::Rng::with_seed(seed)),
            began: Instant::now(),
        }))
    }

    pub fn machine(&self, node: usize) -> Machine {
        let (is_dead, has_hung_up) = Default::default();
        Machine { network: self.clone(), node, is_dead, has_hung_up }
    }

    pub fn listen(&self, machine: &Machine, cluster: &Cluster) {
        self.0.listening.lock().insert(machine.node, (machine.clone(), cluster.clone()));
    }

    /// The nodes hold the network, so it must let go of them.
    pub fn close(&self) {
        self.0.listening.lock().clear();
    }

    pub fn change_weather(&self, change: impl FnOnce(&mut Weather)) {
        change(&mut self.0.weather.lock());
    }

    pub fn block(&self, from: usize, to: usize) {
        self.0.blocked.send_modify(|blocked| _ = blocked.insert((from, to)));
    }

    pub fn heal(&self) {
        self.0.blocked.send_modify(BTreeSet::clear);
    }

    async fn wait_up_to(&self, longest: Duration) {
        let millis = self.0.random.lock().u64(..=longest.as_millis() as u64);
        if millis > 0 {
            sleep(Duration::from_millis(millis)).await;
        }
    }

    /// Gives whether the connection survives.
    async fn travel(&self, from: usize, to: usize) -> bool {
        let (longest_delay, breaks_one_in) = {
            let weather = self.0.weather.lock();
            (weather.longest_delay, weather.breaks_one_in)
        };
        self.wait_up_to(longest_delay).await;
        _ = self.0.blocked.subscribe().wait_for(|blocked| !blocked.contains(&(from, to))).await;
        breaks_one_in.is_none_or(|times| self.0.random.lock().u32(..times) > 0)
    }
}

async fn carry(
    mut reader: ReadHalf<DuplexStream>,
    mut writer: WriteHalf<DuplexStream>,
    from: &Machine,
    to: &Machine,
) {
    let mut bytes = Vec::new();
    let copy = async {
        loop {
            bytes.clear();
            bytes.reserve(4 << 10);
            let count = reader.read_buf(&mut bytes).await.unwrap_or(0);
            let is_silent =
                [from, to].iter().any(|it| it.is_dead.is_cancelled() && !it.has_hung_up.is_cancelled());
            if is_silent {
                std::future::pending::<()>().await;
            }
            if !from.network.travel(from.node, to.node).await
                || count == 0
                || writer.write_all(&bytes).await.is_err()
            {
                return;
            }
        }
    };
    from.has_hung_up.run_until_cancelled(copy).await;
}

impl Host for Machine {
    fn connect(&self, address: &str) -> BoxFuture<'static, io::Result<Box<dyn Stream>>> {
        let (own, node) = (self.clone(), node_at(address));
        Box::pin(async move {
            if own.is_dead.is_cancelled() {
                std::future::pending::<()>().await;
            }
            let listening = own.network.0.listening.lock().get(&node).cloned();
            let listening = listening.filter(|(other, _)| !other.has_hung_up.is_cancelled());
            let (other, cluster) = listening.ok_or(io::ErrorKind::ConnectionRefused)?;
            let ((dialled, near), (far, accepted)) = (duplex(BUFFER), duplex(BUFFER));
            let serving = async move { cluster.serve(Box::new(accepted)).await.map(drop) };
            tokio::spawn(other.is_dead.clone().run_until_cancelled_owned(serving));
            tokio::spawn(async move {
                let ((from_near, to_near), (from_far, to_far)) = (split(near), split(far));
                tokio::select! {
                    () = carry(from_near, to_far, &own, &other) => {}
                    () = carry(from_far, to_near, &other, &own) => {}
                }
            });
            Ok(Box::new(dialled) as Box<dyn Stream>)
        })
    }

    fn wall_clock(&self) -> Time {
        let skew = self.network.0.weather.lock().clock_skew.get(&self.node).copied();
        skew.unwrap_or(ClockStep(0)).apply(START + self.network.0.began.elapsed())
    }

    fn run_blocking(&self, work: Box<dyn FnOnce() + Send>) -> BoxFuture<'static, ()> {
        let own = self.clone();
        let run = async move {
            let slowest = own.network.0.weather.lock().slowest_disk.get(&own.node).copied();
            own.network.wait_up_to(slowest.unwrap_or_default()).await;
            if own.is_dead.is_cancelled() {
                std::future::pending::<()>().await;
            }
            work();
        };
        run.boxed()
    }
}
