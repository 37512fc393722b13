//! Faults that have cost other brokers messages. The history judges each run, as in `chaos.rs`.

use std::time::Duration;

use reentry_cluster::Role;
use reentry_engine::ClockStep;
use tokio::time::Instant;

use crate::network::address_of;
use crate::run_all;
use crate::world::{World, keep_all};

const MOMENT: Duration = Duration::from_millis(200);
const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_hours(1);

impl World {
    async fn require_no_commit_for(&self, time: Duration) {
        self.pass(MOMENT).await;
        let before = self.history.lock().last_commit;
        self.pass(time).await;
        assert_eq!(self.history.lock().last_commit, before);
    }

    /// Leaves the leader with entries that no other node has, and waits for its successor.
    pub async fn strand_leader(&self) -> usize {
        let old = self.until_led().await;
        self.cut_off(&[old]);
        self.until("another node leads", async |world| world.leader().is_some_and(|new| new != old)).await;
        self.until_commits().await;
        old
    }

    /// Waits until the leader has removed every segment that `node` has.
    pub async fn until_left_behind(&self, node: usize) {
        let last = self.segments_of(node).pop();
        let is_behind = async |world: &Self| {
            world.leader().is_some_and(|it| world.segments_of(it).first() > last.as_ref())
        };
        self.until("the leader has removed all that the node has", is_behind).await;
    }
}

/// <https://github.com/apache/rocketmq/issues/7689>
#[test]
fn no_offset_names_two_messages_after_a_leader_dies_with_a_tail_of_its_own() {
    run_all(2, async |seed| {
        let mut world = World::grown(3, seed).await;
        let old = world.until_led().await;
        world.cut_off(&[old]);
        world.pass(MOMENT).await;
        world.kill(old);
        world.until_commits().await;
        world.finish().await;
    });
}

/// <https://github.com/apache/rocketmq/issues/6662>
#[test]
fn a_leader_with_one_follower_of_four_commits_nothing_and_shows_nothing_uncommitted() {
    run_all(2, async |seed| {
        let mut world = World::grown(5, seed).await;
        let (old, followers) = (world.until_led().await, world.followers());
        world.cut_off(&[old, followers[0]]);
        world.require_no_commit_for(MOMENT).await;
        world.until_commits().await;
        assert!(followers[1..].contains(&world.leader().unwrap()));
        world.finish().await;
    });
}

/// <https://github.com/apache/rocketmq/issues/10666>
#[test]
fn a_cut_tail_never_returns_wherever_the_power_fails() {
    run_all(16, async |changes| {
        // If the next leader removed segments, the old one would be seeded, and have nothing to cut.
        let mut world = World::changed_by(keep_all, HOUR, 3, changes).await;
        let old = world.strand_leader().await;
        world.fail_disk_after(old, changes + 3);
        world.network.heal();
        world.until("its disk has failed", async |world| !world.nodes[old].process.is_alive()).await;
        world.finish().await;
    });
}

/// <https://github.com/apache/rocketmq/issues/1934>
#[test]
fn ten_failovers_with_clocks_apart_miscount_no_failure_and_bring_no_retry_early() {
    run_all(1, async |seed| {
        let mut world = World::grown(3, seed).await;
        for (node, skew) in world.followers().into_iter().zip([1_000_000, -1_000_000]) {
            world.network.change_weather(|weather| _ = weather.clock_skew.insert(node, ClockStep(skew)));
        }
        for _ in 0..10 {
            world.pass(2 * MOMENT).await;
            let (old, killed_at) = (world.until_led().await, Instant::now());
            world.kill(old);
            world.until_commits().await;
            assert!(killed_at.elapsed() < 5 * SECOND / 2);
            world.start(old);
        }
        world.finish().await;
    });
}

/// <https://github.com/apache/rocketmq/issues/3210>
#[test]
fn a_leader_that_was_away_past_the_purge_point_leads_again_and_takes_nothing_back() {
    run_all(2, async |seed| {
        let mut world = World::grown(3, seed).await;
        let old = world.strand_leader().await;
        world.until_left_behind(old).await;
        world.network.heal();
        world.until_whole().await;
        world.member(world.until_led().await).transfer(Some(&address_of(old))).await.unwrap();
        world.until("it leads again", async |world| world.leader() == Some(old)).await;
        world.until_commits().await;
        world.finish().await;
    });
}

/// <https://github.com/nats-io/nats-server/issues/7567>
#[test]
fn a_node_that_was_away_and_one_whose_power_was_cut_make_a_quorum_that_has_everything() {
    run_all(2, async |seed| {
        let mut world = World::grown(3, seed).await;
        let (leader, followers) = (world.until_led().await, world.followers());
        world.cut_off(&followers[..1]);
        world.pass(SECOND).await;
        world.cut_power(followers[1]);
        world.cut_power(leader);
        world.network.heal();
        world.start(followers[1]);
        world.until_commits().await;
        world.finish().await;
    });
}

/// <https://github.com/nats-io/nats-server/issues/7545>
#[test]
fn a_change_of_the_members_survives_a_power_cut_at_any_step() {
    run_all(6, async |seed| {
        let mut world = World::grown(3, seed).await;
        let logged = |world: &World| world.history.lock().effects["membership logged"];
        let (before, node) = (logged(&world), world.followers()[0]);
        // Slow disks make each step last, so that the cut comes within it.
        world
            .network
            .change_weather(|weather| weather.slowest_disk = (0..3).map(|it| (it, MOMENT / 4)).collect());
        world.wipe(node);
        world.start(node);
        world.until("that step is logged", async |world| logged(world) > before + seed % 3).await;
        (0..3).for_each(|node| world.cut_power(node));
        world.finish().await;
    });
}

/// <https://github.com/nats-io/nats-server/issues/2792>
#[test]
fn two_wiped_nodes_of_three_found_nothing_and_outvote_nobody() {
    run_all(1, async |seed| {
        let mut world = World::grown(3, seed).await;
        world.kill(0);
        for node in [1, 2] {
            world.wipe(node);
            world.start(node);
        }
        world.require_no_commit_for(5 * SECOND).await;
        assert_eq!(world.nodes[1].process.cluster.status().await[0].role, Role::Outside);
        world.start(0);
        world.require_no_commit_for(5 * SECOND).await;
        assert_eq!(world.leader(), None);
    });
}

#[test]
fn one_slow_or_absent_node_stops_neither_sends_nor_retention() {
    run_all(2, async |seed| {
        let mut world = World::grown(3, seed).await;
        let node = world.followers()[0];
        if seed % 2 == 0 {
            world.kill(node);
        } else {
            world.network.change_weather(|weather| _ = weather.slowest_disk.insert(node, 60 * SECOND));
        }
        world.until_left_behind(node).await;
        world.until_commits().await;
        world.kill(node);
        world.finish().await;
    });
}

#[test]
fn seeding_keeps_what_has_come_through_a_kill_of_either_side() {
    run_all(2, async |seed| {
        let mut world = World::grown(3, seed).await;
        let (leader, node) = (world.until_led().await, world.followers()[0]);
        let files = |world: &World, suffix: &str| {
            Vec::from_iter(world.segments_of(node).into_iter().filter(|name| name.ends_with(suffix)))
        };
        let is_installed = |world: &World| !files(world, ".log").is_empty();
        // A seed may have no closed segment, or pass between two looks.
        let mut had = Vec::new();
        for _ in 0..50 {
            world.mend_all();
            world.until_whole().await;
            world.network.change_weather(|weather| _ = weather.slowest_disk.insert(node, MOMENT));
            world.wipe(node);
            world.start(node);
            world
                .until("a segment has come", async |it| is_installed(it) || !files(it, ".seed").is_empty())
                .await;
            had = files(&world, ".seed");
            if !had.is_empty() {
                break;
            }
        }
        assert!(!had.is_empty(), "no seed was seen on its way");
        let victim = if seed % 2 == 0 { node } else { leader };
        world.kill(victim);
        world.start(victim);
        world.pass(MOMENT).await;
        let has = files(&world, ".seed");
        let is_needed = |name: &&String| {
            let segment = name.strip_suffix(".seed").unwrap().to_owned();
            (0..3).all(|other| other == node || world.segments_of(other).contains(&segment))
        };
        let has_all = had.iter().filter(is_needed).all(|name| has.contains(name));
        assert!(is_installed(&world) || has_all, "{had:?} must stay");
        world.finish().await;
    });
}

#[test]
fn a_node_whose_disk_fails_during_its_seed_stops() {
    run_all(1, async |seed| {
        let mut world = World::grown(3, seed).await;
        let node = world.followers()[0];
        world.cut_off(&[node]);
        world.until_left_behind(node).await;
        world.fail_disk_after(node, 2);
        world.network.heal();
        world.until("it has stopped", async |world| !world.nodes[node].process.is_alive()).await;
        world.finish().await;
    });
}

#[test]
fn the_only_voter_leads_without_a_break_while_no_other_node_answers() {
    run_all(1, async |seed| {
        let mut world = World::grown(1, seed).await;
        world.pass(10 * SECOND).await;
        assert_eq!(world.leader(), Some(0));
        assert_eq!(world.history.lock().effects["term begun"], 1);
        assert!(world.history.lock().last_commit.elapsed() < MOMENT);
        world.finish().await;
    });
}

#[test]
fn the_founder_may_die_as_soon_as_the_status_shows_followers() {
    run_all(8, async |seed| {
        let mut world = World::grown(3, seed).await;
        world.kill(0);
        world.until_commits().await;
        world.finish().await;
    });
}

#[test]
fn a_node_that_is_elected_just_after_its_start_brings_no_retry_early() {
    run_all(8, async |seed| {
        let mut world = World::grown(3, seed).await;
        let (leader, node) = (world.until_led().await, world.followers()[0]);
        world.pass(SECOND).await;
        world.network.change_weather(|weather| _ = weather.clock_skew.insert(node, ClockStep(1_000_000)));
        // The third node falls behind, so that it cannot be elected.
        world.cut_off(&world.followers()[1..]);
        world.pass(MOMENT).await;
        world.kill(leader);
        world.kill(node);
        world.network.heal();
        world.start(node);
        world.until_commits().await;
        world.pass(SECOND).await;
        world.finish().await;
    });
}

#[test]
fn a_classic_queue_never_has_two_holders_across_partitions() {
    run_all(2, async |seed| {
        let mut world = World::grown(3, seed).await;
        let granted = |world: &World| world.history.lock().effects.get("lock granted").copied();
        for _ in 0..4 {
            world.strand_leader().await;
            let (before, began) = (granted(&world), Instant::now());
            world.until("the new leader grants the lock", async |world| granted(world) > before).await;
            assert!(began.elapsed() < 10 * SECOND);
            world.make_whole().await;
        }
        world.finish().await;
    });
}

#[test]
fn a_node_that_is_too_slow_to_be_seeded_keeps_no_more_than_the_leader() {
    run_all(1, async |seed| {
        let mut world = World::grown(3, seed).await;
        let (leader, node) = (world.until_led().await, world.followers()[0]);
        world.network.change_weather(|weather| _ = weather.slowest_disk.insert(node, SECOND));
        world.wipe(node);
        world.start(node);
        let has_seed =
            async |world: &World| world.segments_of(node).iter().any(|name| name.ends_with(".seed"));
        world.until("a segment has come", has_seed).await;
        let first = world.segments_of(node).remove(0);
        world.until("it has dropped that", async |world| !world.segments_of(node).contains(&first)).await;
        assert!(world.segments_of(leader)[0] > first);
        world.finish().await;
    });
}

#[test]
fn a_leader_whose_successor_dies_during_the_handover_is_not_the_end() {
    run_all(2, async |seed| {
        let mut world = World::grown(3, seed).await;
        let (leader, successor) = (world.until_led().await, world.followers()[0]);
        world.member(leader).transfer(Some(&address_of(successor))).await.unwrap();
        world.cut_power(successor);
        world.pass(SECOND).await;
        world.until_commits().await;
        world.finish().await;
    });
}
