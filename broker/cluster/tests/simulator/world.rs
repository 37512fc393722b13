//! The nodes of one run, and the checks at its end.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use reentry_cluster::{Member, Role, Settings};
use reentry_engine::{Config, Follower, SealKey};
use reentry_store::disk::{Disk, MemoryDisk};
use reentry_store::{Look, Options, ReplicaLog};
use tokio::time::{Instant, sleep};

use crate::history::History;
use crate::network::{Network, address_of, node_at};
use crate::node::{Launch, Process};

const LOOK_EVERY: Duration = Duration::from_millis(25);
const TIME_TO_REPAIR: Duration = Duration::from_secs(1);
const LARGE_DISK: u64 = 1 << 40;
/// A message that fails on a full disk may wait for a minute.
const PATIENCE: Duration = Duration::from_secs(100);

pub struct Node {
    pub disk: MemoryDisk,
    pub process: Process,
}

pub struct World {
    pub network: Network,
    pub history: Arc<Mutex<History>>,
    pub nodes: Vec<Node>,
    pub random: fastrand::Rng,
    pub catch_up_rate: u64,
    /// How far apart the clocks are, in a run where a node may be elected just after its start.
    pub clock_spread: Duration,
    /// Whether a node may stop because of a damaged file.
    pub may_be_damaged: Arc<AtomicBool>,
    /// Whether a node may find even its reserve used up. A real one then waits, and one here stops.
    pub may_overflow: Arc<AtomicBool>,
    /// From its next start on, this node takes for ever to open its engine.
    pub without_engine: Option<usize>,
    size: usize,
    scrub_every: Duration,
    config: Config,
}

/// For [`World::changed_by`]: no segment is removed.
pub fn keep_all(config: &mut Config) {
    config.retention = Duration::from_hours(1);
    config.store.max_bytes = None;
}

impl Drop for World {
    fn drop(&mut self) {
        self.network.close();
    }
}

impl World {
    /// A cluster that has grown from one node, under load.
    pub async fn grown(size: usize, seed: u64) -> Self {
        Self::scrubbed_every(Duration::from_hours(1), size, seed).await
    }

    pub async fn scrubbed_every(scrub_every: Duration, size: usize, seed: u64) -> Self {
        Self::changed_by(|_| {}, scrub_every, size, seed).await
    }

    /// `change` gets the engine's settings, which the seed has chosen.
    pub async fn changed_by(
        change: impl Fn(&mut Config),
        scrub_every: Duration,
        size: usize,
        seed: u64,
    ) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let store = Options {
            segment_size: random.choice([8 << 10, 16 << 10, 64 << 10]).unwrap(),
            index_cache_bytes: random.choice([24, 256]).unwrap() * 4096,
            checkpoint_bytes: random.choice([32 << 10, 1 << 30]).unwrap(),
            max_bytes: (random.u8(..4) == 0).then_some(700 << 10),
            ..Options::default()
        };
        let retention = Duration::from_millis(random.choice([300, 2000]).unwrap());
        let mut config =
            Config { store, retention, default_queues: 2, seal_key: SealKey([7; 16]), ..Config::default() };
        change(&mut config);
        let (network, history) = (Network::new(seed), Arc::new(Mutex::new(History::new())));
        let mut world = Self {
            network,
            history,
            nodes: Vec::new(),
            random,
            catch_up_rate: 10 << 20,
            clock_spread: Duration::ZERO,
            may_be_damaged: Arc::default(),
            may_overflow: Arc::default(),
            without_engine: None,
            size,
            scrub_every,
            config,
        };
        for node in 0..size {
            let disk = MemoryDisk::default();
            let process = world.launch(node, &disk, node == 0);
            world.nodes.push(Node { disk, process });
        }
        world.until_whole().await;
        world
    }

    fn launch(&mut self, node: usize, disk: &MemoryDisk, founds: bool) -> Process {
        let mut config = self.config.clone();
        config.store.seed = self.random.u64(..);
        let settings = Settings {
            address: address_of(node),
            peers: (0..self.size).filter(|&other| other != node).map(address_of).collect(),
            election_timeout: Duration::from_millis(500),
            catch_up_rate: self.catch_up_rate,
            scrub_every: self.scrub_every,
            max_clock_skew: Duration::from_secs(3),
            broker_address: Some(address_of(node)),
            shared: Default::default(),
            store: config.store.clone(),
        };
        let launch = Launch {
            node,
            disk: disk.clone(),
            settings,
            config,
            founds,
            opens_engine: self.without_engine != Some(node),
            may_be_damaged: self.may_be_damaged.clone(),
            may_overflow: self.may_overflow.clone(),
            history: self.history.clone(),
        };
        Process::start(&self.network, launch)
    }

    pub fn count(&self, effect: &'static str, node: usize) {
        self.history.lock().count(effect, node);
    }

    pub fn kill(&self, node: usize) {
        self.count("killed", node);
        self.nodes[node].process.kill(true);
    }

    pub fn cut_power(&mut self, node: usize) {
        self.count("power cut", node);
        let Node { disk, process } = &mut self.nodes[node];
        process.kill(false);
        *disk = disk.after_power_cut(self.random.u64(..));
    }

    /// The node stops in the middle of whatever it writes then.
    pub fn fail_disk_after(&self, node: usize, changes: u64) {
        self.nodes[node].process.is_sabotaged.store(true, Relaxed);
        self.nodes[node].disk.fail_after(changes);
    }

    pub fn wipe(&mut self, node: usize) {
        self.count("wiped", node);
        self.nodes[node].process.kill(true);
        self.nodes[node].disk = MemoryDisk::default();
    }

    /// Starts a node, unless it is running.
    pub fn start(&mut self, node: usize) {
        if self.nodes[node].process.is_sabotaged.load(Relaxed) {
            self.cut_power(node);
        }
        if self.nodes[node].process.is_beyond_repair.load(Relaxed) {
            self.count("beyond repair", node);
            self.wipe(node);
        }
        if !self.nodes[node].process.is_alive() {
            self.count("started", node);
            self.history.lock().note_start(self.clock_spread);
            self.nodes[node].process.machine.has_hung_up.cancel();
            let disk = self.nodes[node].disk.clone();
            disk.heal();
            self.nodes[node].process = self.launch(node, &disk, false);
        }
    }

    /// Blocks all that passes between `nodes` and the rest.
    pub fn cut_off(&self, nodes: &[usize]) {
        for &node in nodes {
            self.count("cut off", node);
            for other in (0..self.size).filter(|other| !nodes.contains(other)) {
                self.network.block(node, other);
                self.network.block(other, node);
            }
        }
    }

    pub fn leader(&self) -> Option<usize> {
        let holders = Vec::from_iter((0..self.size).filter(|&node| self.nodes[node].process.holds_lease()));
        assert!(holders.len() <= 1, "the nodes {holders:?} all hold the lease");
        holders.first().copied()
    }

    pub fn followers(&self) -> Vec<usize> {
        (0..self.size).filter(|&node| Some(node) != self.leader()).collect()
    }

    pub fn member(&self, node: usize) -> Member {
        self.nodes[node].process.cluster.member().unwrap()
    }

    pub async fn pass(&self, time: Duration) {
        let end = Instant::now() + time;
        while Instant::now() < end {
            sleep(LOOK_EVERY.min(end - Instant::now())).await;
            self.leader();
            crate::require_no_panic();
        }
    }

    pub async fn until(&self, what: &str, holds: impl AsyncFn(&Self) -> bool) {
        let give_up_at = Instant::now() + PATIENCE;
        while !holds(self).await {
            if Instant::now() > give_up_at {
                for node in 0..self.size {
                    println!("{:?}", self.nodes[node].process.cluster.status().await);
                    println!("node {node} has {:?}", self.segments_of(node));
                }
                panic!("waited in vain until {what}");
            }
            self.pass(2 * LOOK_EVERY).await;
        }
    }

    pub async fn until_commits(&self) {
        let before = self.history.lock().acknowledged();
        self.until("sends are acknowledged", async |world| world.history.lock().acknowledged() > before + 2)
            .await;
    }

    pub async fn until_led(&self) -> usize {
        self.until("a node leads", async |world| world.leader().is_some()).await;
        self.leader().unwrap()
    }

    /// Whether every node runs and votes, and no change of the members is under way.
    pub async fn is_whole(&self) -> bool {
        let Some(leader) = self.leader() else { return false };
        let nodes = self.member(leader).status().await;
        let votes = |role| matches!(role, Role::Leader | Role::Follower);
        let are_all = nodes.iter().map(|node| node_at(&node.address)).eq(0..self.size);
        are_all && nodes.iter().all(|node| votes(node.role) && node.lag < 10) && self.leader() == Some(leader)
    }

    /// From this moment on, the cluster must survive the loss of any node.
    pub async fn until_whole(&self) {
        self.until("every node votes", Self::is_whole).await;
    }

    pub fn mend_all(&mut self) {
        self.network.heal();
        self.network.change_weather(|weather| {
            weather.breaks_one_in = None;
            weather.longest_delay = weather.longest_delay.min(Duration::from_millis(2));
            weather.slowest_disk.clear();
        });
        for node in 0..self.size {
            self.nodes[node].disk.set_total(LARGE_DISK);
            self.start(node);
        }
    }

    /// Mends all faults, and waits until every node votes. A node may find only then that it is beyond repair.
    pub async fn make_whole(&mut self) {
        let is_any_down = |world: &Self| world.nodes.iter().any(|node| !node.process.is_alive());
        let has_all_started = async |world: &Self| is_any_down(world) || world.is_whole().await;
        loop {
            self.mend_all();
            self.until("every node votes", has_all_started).await;
            if self.may_be_damaged.load(Relaxed) {
                self.pass(TIME_TO_REPAIR).await;
                self.until("every node votes", has_all_started).await;
            }
            if !is_any_down(self) {
                return;
            }
        }
    }

    pub fn segments_of(&self, node: usize) -> Vec<String> {
        let mut names = self.nodes[node].disk.list().unwrap();
        names.retain(|name| name.starts_with('0'));
        names.sort();
        names
    }

    /// Mends all faults. Every message must then come, and all nodes must have the same state.
    pub async fn finish(&mut self) {
        self.make_whole().await;
        self.history.lock().is_busy = false;
        self.until("no message is owed", async |world| world.history.lock().owed().is_empty()).await;
        let keeps_no_more = async |world: &Self| {
            let Some(kept) = world.leader().map(|leader| world.segments_of(leader).len()) else {
                return false;
            };
            (0..world.size).all(|node| world.segments_of(node).len() <= kept)
        };
        self.until("no follower keeps more than the leader", keeps_no_more).await;
        self.until("all damage is repaired", async |world| (0..world.size).all(|it| world.is_intact(it)))
            .await;
        let is_level = async |world: &Self| {
            let settled = |node| world.member(node).figures().settled;
            (1..world.size).all(|node| settled(node) == settled(0))
        };
        self.until("all nodes have the same entries", is_level).await;
        let checked = self.member(self.until_led().await).check().await.unwrap();
        assert!(checked.nodes.iter().all(|node| node.problems.is_empty()), "{checked:?}");
        self.until("all nodes have the same entries again", is_level).await;
        self.compare(self.member(0).figures().settled);
    }

    /// Whether all that the node has committed passes its checksums.
    pub fn is_intact(&self, node: usize) -> bool {
        let Node { disk, process } = &self.nodes[node];
        let Some(member) = process.cluster.member() else { return false };
        let copy = Arc::new(disk.after_power_cut(0));
        let Ok(log) = ReplicaLog::open(copy, self.config.store.clone()) else { return false };
        let is_intact = |number| {
            let mut examination =
                log.examine(number, member.figures().settled.min(log.durable_index())).unwrap();
            loop {
                match examination.look() {
                    Look::GoesOn => examination.step().unwrap(),
                    Look::Lacks(_) => examination.give_up().unwrap(),
                    Look::Done => return examination.gaps().is_empty(),
                }
            }
        };
        // The copy may have a segment again whose removal has not been synced.
        let names = self.segments_of(node);
        let is_kept = |number: &u32| names.contains(&format!("{number:010}.log"));
        log.check_snapshot().is_ok() && log.segment_numbers().into_iter().filter(is_kept).all(is_intact)
    }

    /// Cuts the power of all nodes, and brings what each has on its disk up to the entry `last`.
    fn compare(&mut self, last: u64) {
        let mut digests = Vec::new();
        for node in 0..self.size {
            self.cut_power(node);
            let options = &self.config.store;
            let log = ReplicaLog::open(Arc::new(self.nodes[node].disk.clone()), options.clone()).unwrap();
            let mut follower = Follower::open(&log, options.clone()).unwrap();
            let mut reader = log.reader();
            while follower.last_entry() < last {
                for entry in reader.read(follower.last_entry() + 1, last, usize::MAX).unwrap() {
                    follower.follow(&entry).unwrap();
                }
            }
            assert_eq!(follower.check().unwrap(), [""; 0]);
            digests.push(follower.digest().unwrap());
        }
        assert_eq!(digests, vec![digests[0]; self.size], "the nodes differ at entry {last}");
    }
}
