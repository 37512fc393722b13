//! Disks that are small, or that stall. No node may find its reserve used up here.

use std::time::Duration;

use reentry_engine::Config;
use tokio::time::Instant;

use crate::run_all;
use crate::world::World;

const SECOND: Duration = Duration::from_secs(1);
const SMALL_DISK: u64 = 900 << 10;

impl World {
    /// No message gets old there, so only a lack of room removes any.
    async fn with_small_disks(small: &[usize], seed: u64) -> Self {
        let change = |config: &mut Config| {
            config.retention = Duration::from_hours(1);
            config.store.max_bytes = None;
            config.store.segment_size = 16 << 10;
        };
        let world = Self::changed_by(change, Duration::from_hours(1), 3, seed).await;
        for &node in small {
            world.nodes[node].disk.set_total(SMALL_DISK);
        }
        world
    }

    fn is_full(&self, node: usize) -> bool {
        self.member(node).figures().is_full
    }

    fn pause_consumer(&self, is_paused: bool) {
        self.history.lock().is_consumer_paused = is_paused;
    }

    /// Sends much more than a small disk holds.
    async fn until_many_are_sent(&self) {
        let enough = self.history.lock().acknowledged() + 1000;
        self.until("many are sent", async |world| world.history.lock().acknowledged() > enough).await;
    }

    async fn until_sends_are_refused(&self) {
        let is_refusing = async |world: &Self| {
            let before = world.history.lock().acknowledged();
            world.pass(SECOND).await;
            world.history.lock().acknowledged() == before
        };
        self.until("sends are refused", is_refusing).await;
    }
}

#[test]
fn consumed_messages_go_early_so_that_the_smallest_node_keeps_up() {
    run_all(1, async |seed| {
        let mut world = World::with_small_disks(&[2], seed).await;
        let enough = world.history.lock().acknowledged() + 1000;
        let has_enough = async |world: &World| {
            assert!(!world.is_full(2));
            world.history.lock().acknowledged() > enough
        };
        world.until("many are sent", has_enough).await;
        world.finish().await;
    });
}

#[test]
fn a_full_follower_stops_no_send_still_votes_and_comes_back_with_no_more_space() {
    run_all(1, async |seed| {
        let mut world = World::with_small_disks(&[2], seed).await;
        world.pause_consumer(true);
        world.until_many_are_sent().await;
        assert!(world.is_full(2));

        world.kill(0);
        world.until("it has voted for the other", async |world| world.member(1).figures().term > 1).await;
        // The next leader needs it now, but has more than it can take.
        world.pass(3 * SECOND).await;
        world.start(0);
        world.until_commits().await;

        world.pause_consumer(false);
        world.until_whole().await;
        world.until("it has room", async |world| !world.is_full(2)).await;
        world.kill(0);
        world.until_commits().await;
        world.finish().await;
    });
}

#[test]
fn a_leader_with_the_smallest_disk_hands_over_before_it_is_full() {
    run_all(1, async |seed| {
        let mut world = World::with_small_disks(&[0], seed).await;
        world.pause_consumer(true);
        world.until_many_are_sent().await;
        assert_ne!(world.until_led().await, 0);
        assert_eq!(world.history.lock().effects["term begun"], 2);
        world.pause_consumer(false);
        world.finish().await;
    });
}

#[test]
fn sends_are_refused_while_no_majority_has_room_and_consumers_make_some() {
    run_all(2, async |seed| {
        let is_one_away = seed % 2 == 0;
        let mut world = World::with_small_disks(if is_one_away { &[2] } else { &[1, 2] }, seed).await;
        if is_one_away {
            world.kill(1);
        }
        world.pause_consumer(true);
        world.until_sends_are_refused().await;
        assert!(world.history.lock().last_commit.elapsed() < SECOND, "locks are still granted");
        world.pause_consumer(false);
        world.until_many_are_sent().await;
        world.finish().await;
    });
}

#[test]
fn a_node_that_was_away_is_seeded_though_its_disk_cannot_hold_both_old_and_new() {
    run_all(1, async |seed| {
        let mut world = World::with_small_disks(&[0, 1, 2], seed).await;
        world.until_many_are_sent().await;
        world.kill(2);
        world.until_left_behind(2).await;
        world.start(2);
        world.until_whole().await;
        world.finish().await;
    });
}

#[test]
fn a_leader_whose_disk_stalls_hands_over() {
    run_all(1, async |seed| {
        let mut world = World::grown(3, seed).await;
        let (old, stalled_at) = (world.until_led().await, Instant::now());
        world
            .network
            .change_weather(|weather| _ = weather.slowest_disk.insert(old, Duration::from_hours(1000)));
        world.until("another node leads", async |world| world.leader().is_some_and(|new| new != old)).await;
        world.until_commits().await;
        assert!(stalled_at.elapsed() < 3 * SECOND);
        world.kill(old);
        world.finish().await;
    });
}
