//! What replication rests on, each rule by itself. The random runs meet the same only by chance.

use std::sync::Arc;
use std::time::Duration;

use reentry_engine::{Config, Follower};
use reentry_store::disk::Disk;
use reentry_store::{Options, ReplicaLog};

use crate::run_all;
use crate::world::{World, keep_all};

const MOMENT: Duration = Duration::from_millis(200);
const HOUR: Duration = Duration::from_hours(1);

impl World {
    /// There is then always something that one node has synced, and another has not.
    fn slow_down_disks(&self) {
        self.network
            .change_weather(|weather| weather.slowest_disk.extend((0..3).map(|node| (node, MOMENT / 4))));
    }

    /// The log of a node as a power cut would leave it, without the files `lost`.
    fn copy_of_log(&self, node: usize, lost: &[&str]) -> ReplicaLog {
        let disk = self.nodes[node].disk.after_power_cut(0);
        lost.iter().for_each(|name| disk.remove_if_there(name).unwrap());
        ReplicaLog::open(Arc::new(disk), Options::default()).unwrap()
    }
}

#[test]
fn what_was_acknowledged_or_read_survives_a_power_cut_on_any_nodes_and_on_all() {
    run_all(7, async |seed| {
        let mut world = World::grown(3, seed).await;
        world.slow_down_disks();
        world.until_commits().await;
        let chosen = seed % 7 + 1;
        (0..3).filter(|node| chosen >> node & 1 == 1).for_each(|node| world.cut_power(node));
        world.finish().await;
    });
}

#[test]
fn any_majority_has_synced_all_that_was_acknowledged_or_read() {
    run_all(12, async |seed| {
        let mut world = World::grown(3, seed).await;
        world.slow_down_disks();
        world.gather_backlog().await;
        assert!(!world.history.lock().owed().is_empty());
        (0..3).for_each(|node| world.cut_power(node));
        world.history.lock().is_busy = false;
        world.history.lock().is_consumer_paused = false;
        (0..3).filter(|&node| node != seed as usize % 3).for_each(|node| world.start(node));
        world
            .until("two nodes have delivered all", async |world| world.history.lock().owed().is_empty())
            .await;
        world.finish().await;
    });
}

#[test]
fn a_leader_that_is_deposed_at_any_step_has_saved_and_removed_only_by_committed_entries() {
    run_all(24, async |step| {
        let always_saves = |config: &mut Config| {
            config.retention = MOMENT;
            config.store.segment_size = 8 << 10;
            config.store.checkpoint_bytes = 1;
        };
        let mut world = World::changed_by(always_saves, HOUR, 3, step).await;
        world.slow_down_disks();
        let has_removed = async |world: &World| world.history.lock().effects.contains_key("segments removed");
        world.until("retention is at work", has_removed).await;
        world.pass(MOMENT / 24 * step as u32).await;
        let old = world.strand_leader().await;

        let committed = world.member(old).figures().settled;
        assert!(world.copy_of_log(old, &[]).durable_index() > committed, "it has decided ahead");
        // Without its checkpoint, a node begins with its snapshot.
        for lost in [&[][..], &["checkpoint", "index"]] {
            let log = world.copy_of_log(old, lost);
            assert!(log.purged().is_none_or(|purged| purged.index <= committed));
            let mut follower = Follower::open(&log, Options::default()).unwrap();
            assert!(follower.last_entry() <= committed, "it has saved what may be cut");
            let mut reader = log.reader();
            while follower.last_entry() < committed {
                follower.follow(&reader.read(follower.last_entry() + 1, committed, 1).unwrap()[0]).unwrap();
            }
            follower.store().require_all_segments().unwrap();
        }
        world.cut_power(old);
        world.finish().await;
    });
}

/// That their states are equal is checked at the end of every run.
#[test]
fn all_nodes_have_the_same_records_at_the_same_places_whichever_of_them_has_led() {
    run_all(2, async |seed| {
        let mut world = World::changed_by(keep_all, HOUR, 3, seed).await;
        for _ in 0..4 {
            world.strand_leader().await;
            world.make_whole().await;
        }
        let last = world.member(world.until_led().await).figures().settled;
        world.finish().await;

        let logs = [0, 1, 2].map(|node| world.copy_of_log(node, &[]));
        let first = logs.iter().map(|log| log.purged().unwrap().index).max().unwrap() + 1;
        assert!(logs[0].id_of(last).unwrap().term >= logs[0].id_of(first).unwrap().term + 4);
        let mut readers = logs.map(|log| log.reader());
        for index in first..=last {
            let [one, others @ ..] = readers.each_mut().map(|reader| {
                let entry = reader.read(index, index, 1).unwrap().remove(0);
                (entry.id(), entry.size(), entry.membership(), Vec::from_iter(entry.records()))
            });
            assert!(others.iter().all(|other| *other == one), "the nodes differ at entry {index}");
        }
    });
}

#[test]
fn a_seed_ends_under_a_load_that_writes_faster_than_the_catch_up_rate() {
    const CATCH_UP_RATE: u64 = 32 << 10;
    run_all(2, async |seed| {
        let settings = |config: &mut Config| {
            keep_all(config);
            // The header of a smaller one would take much of the rate.
            config.store.segment_size = 64 << 10;
        };
        let mut world = World::changed_by(settings, HOUR, 3, seed).await;
        world.catch_up_rate = CATCH_UP_RATE;
        (0..3).for_each(|node| world.kill(node));
        world.make_whole().await;
        let (leader, node) = (world.until_led().await, world.followers()[0]);
        let before = world.nodes[leader].disk.taken();
        world.pass(10 * MOMENT).await;
        assert!(world.nodes[leader].disk.taken() > before + 4 * CATCH_UP_RATE, "the load is too light");

        world.wipe(node);
        world.start(node);
        world.until_whole().await;
        world.finish().await;
    });
}
