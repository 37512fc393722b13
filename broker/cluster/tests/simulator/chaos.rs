//! Random faults on three or five nodes under load.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use reentry_engine::ClockStep;

use crate::network::address_of;
use crate::world::World;

const FAULTS: usize = 6;
/// So many seeds are enough for every effect to happen.
const DEFAULT_SEEDS: u64 = 24;
const EFFECTS: [&str; 15] = [
    "deposed",
    "resigned",
    "segments removed",
    "membership logged",
    "killed",
    "power cut",
    "stopped by its disk",
    "cut off",
    "wiped",
    "removed",
    "replaced",
    "drained",
    "disk filled",
    "damaged",
    "lock granted",
];

impl World {
    fn millis(&mut self, most: u64) -> Duration {
        Duration::from_millis(self.random.u64(..=most))
    }

    /// The leader is chosen as often as all others together.
    fn victim(&mut self) -> usize {
        let any = self.random.usize(..self.nodes.len());
        self.leader().filter(|_| self.random.bool()).unwrap_or(any)
    }

    async fn cause_fault(&mut self, rotting: Option<usize>) {
        let (node, other) = (self.victim(), self.random.usize(..self.nodes.len()));
        match self.random.u8(..17) {
            0 => self.kill(node),
            1 | 2 => self.cut_power(node),
            3 => (0..self.nodes.len()).for_each(|node| self.cut_power(node)),
            4 => self.cut_off(&[node]),
            5 => self.cut_off(&[node, other]),
            6 => {
                let is_deaf = self.random.bool();
                self.count(if is_deaf { "made deaf" } else { "made dumb" }, node);
                for other in 0..self.nodes.len() {
                    let (from, to) = if is_deaf { (other, node) } else { (node, other) };
                    self.network.block(from, to);
                }
            }
            7 | 8 => {
                let changes = self.random.u64(..40);
                self.start(node);
                self.fail_disk_after(node, changes);
            }
            9 => {
                let slowest = self.millis(700);
                self.count("slow disk", node);
                self.network.change_weather(|weather| _ = weather.slowest_disk.insert(node, slowest));
            }
            10 => {
                let longest = self.millis(150);
                self.count("bad network", node);
                self.network.change_weather(|weather| {
                    weather.longest_delay = longest;
                    weather.breaks_one_in = Some(30);
                });
            }
            11 => {
                if let Some(leader) = self.leader() {
                    _ = self.member(leader).transfer(Some(&address_of(other))).await;
                }
            }
            12 | 13 => {
                self.count("disk filled", node);
                self.may_overflow.store(true, Relaxed);
                let disk = &self.nodes[node].disk;
                disk.set_total(disk.taken());
            }
            14 => {
                if let Some(leader) = self.leader()
                    && self.member(leader).drain_node(&address_of(node)).await.is_ok()
                {
                    self.count("drained", node);
                }
            }
            _ => match rotting {
                Some(node) => self.let_rot(node).await,
                None => self.replace(other).await,
            },
        }
    }

    /// Damages a segment that has a backlog.
    async fn let_rot(&mut self, node: usize) {
        self.make_whole().await;
        self.may_be_damaged.store(true, Relaxed);
        self.gather_backlog().await;
        if let Some(name) = self.closed_segments_of(node).pop() {
            self.flip_bit_in_entries(node, &name);
        }
        self.history.lock().is_consumer_paused = false;
    }

    /// A cluster survives the loss of one disk only while it is whole.
    async fn replace(&mut self, node: usize) {
        self.make_whole().await;
        if self.random.bool() && self.replace_running(node).await {
            return;
        }
        if self.random.bool()
            && let Some(leader) = self.leader()
            && self.member(leader).remove_node(&address_of(node)).await.is_ok()
        {
            self.count("removed", node);
        }
        self.wipe(node);
        self.start(node);
    }
}

async fn run(seed: u64) -> BTreeMap<&'static str, u64> {
    // In some runs the files of one node rot, and no other node loses its disk.
    let rotting = (seed % 4 == 1).then_some(seed as usize / 4 % 3);
    let scrub_every = Duration::from_secs(if rotting.is_some() { 4 } else { 60 });
    let mut world = World::scrubbed_every(scrub_every, if seed % 3 == 2 { 5 } else { 3 }, seed).await;
    let longest_delay = world.millis(3);
    world.network.change_weather(|weather| weather.longest_delay = longest_delay);
    world.clock_spread = Duration::from_secs(2);
    for node in world.followers() {
        let skew = ClockStep(world.random.i64(-1_000_000..=1_000_000));
        world.network.change_weather(|weather| _ = weather.clock_skew.insert(node, skew));
    }
    for _ in 0..FAULTS {
        world.cause_fault(rotting).await;
        let longest = world.random.choice([30, 300, 2000]).unwrap();
        let pause = world.millis(longest);
        world.pass(pause).await;
        if world.random.u8(..3) > 0 {
            world.mend_all();
            let pause = world.millis(1200);
            world.pass(pause).await;
        }
    }
    world.finish().await;
    std::mem::take(&mut world.history.lock().effects)
}

#[test]
fn no_fault_loses_a_message_or_lets_the_nodes_differ() {
    let totals = Mutex::new(BTreeMap::<&str, u64>::new());
    crate::run_all(DEFAULT_SEEDS, async |seed| {
        for (effect, count) in run(seed).await {
            *totals.lock().entry(effect).or_default() += count;
        }
    });
    let totals = totals.into_inner();
    println!("{totals:#?}");
    // A run in which something never happens proves nothing about it.
    if crate::chosen_seeds(DEFAULT_SEEDS).count() >= DEFAULT_SEEDS as usize {
        let missing = Vec::from_iter(EFFECTS.iter().filter(|effect| !totals.contains_key(*effect)));
        assert!(missing.is_empty(), "these never happened: {missing:?}");
    }
}

/// In this run a leader is cut off while it waits to remove segments, and later needs a seed.
#[test]
fn a_deposed_leader_finishes_the_purge_that_it_had_put_off() {
    crate::run_one(run(13_283).map(drop));
}
