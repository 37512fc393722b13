//! Drain, replace and check, under load.

use std::time::Duration;

use reentry_cluster::Route;
use reentry_store::disk::Disk;

use crate::network::address_of;
use crate::run_all;
use crate::world::World;

const SECOND: Duration = Duration::from_secs(1);

impl World {
    /// Gives whether the leader has agreed. It waits until the node has begun anew.
    pub async fn replace_running(&self, node: usize) -> bool {
        let folders = |world: &Self| {
            world.nodes[node].disk.list().unwrap().iter().filter(|name| name.ends_with("/raft")).count()
        };
        let before = folders(self);
        let Some(leader) = self.leader() else { return false };
        if self.member(leader).replace_node(&address_of(node)).await.is_err() {
            return false;
        }
        self.count("replaced", node);
        self.until("it has set its files aside", async |world| folders(world) > before).await;
        true
    }

    async fn problems(&self) -> Vec<String> {
        let checked = self.member(self.until_led().await).check().await.unwrap();
        checked.nodes.iter().map(|node| node.problems.join("; ")).collect()
    }
}

fn refusal<T: std::fmt::Debug>(result: reentry_cluster::Result<T>) -> String {
    result.unwrap_err().to_string()
}

#[test]
fn a_drained_node_hands_over_leaves_the_routes_and_still_votes() {
    run_all(2, async |seed| {
        let mut world = World::grown(3, seed).await;
        world.member(0).drain_node(&address_of(0)).await.unwrap();
        world.pass(2 * SECOND).await;
        let next = world.leader().unwrap();
        assert_ne!(next, 0);
        let leader = world.member(next);
        assert_eq!(leader.route(address_of(0)), Route { main: address_of(1), spare: Some(address_of(2)) });
        assert!(refusal(leader.transfer(Some(&address_of(0))).await).contains("is drained"));

        leader.undo_drain(&address_of(0)).await.unwrap();
        assert_eq!(leader.route(address_of(0)), Route { main: address_of(0), spare: Some(address_of(1)) });
        leader.drain_node(&address_of(0)).await.unwrap();
        world.kill(next);
        world.until_commits().await;
        world.finish().await;
    });
}

#[test]
fn of_two_nodes_that_are_taken_out_at_the_same_moment_only_one_is() {
    run_all(4, async |seed| {
        let mut world = World::grown(3, seed).await;
        world.pass(SECOND).await;
        let leader = world.member(0);
        let take_out = async |node, is_replaced| {
            let address = address_of(node);
            if is_replaced { leader.replace_node(&address).await } else { leader.drain_node(&address).await }
        };
        let (first, second) =
            tokio::join!(biased; take_out(1, seed % 2 == 0), take_out(2, seed / 2 % 2 == 0));
        assert_eq!([first.is_ok(), second.is_ok()], [true, false]);
        world.pass(SECOND).await;
        world.finish().await;
    });
}

#[test]
fn a_second_node_is_replaced_only_when_the_first_has_taken_its_place() {
    run_all(2, async |seed| {
        let mut world = World::grown(3, seed).await;
        world.pass(SECOND).await;
        assert!(world.replace_running(1).await);
        world.until("the second is replaced", async |world| world.replace_running(2).await).await;
        world.finish().await;
    });
}

#[test]
fn a_node_is_neither_drained_nor_replaced_while_the_majority_needs_it() {
    run_all(1, async |seed| {
        let mut world = World::grown(3, seed).await;
        let (leader, followers) = (world.until_led().await, world.followers());
        let member = world.member(leader);
        assert!(refusal(member.replace_node(&address_of(leader)).await).contains("is the leader"));
        world.kill(followers[0]);
        let needed = address_of(followers[1]);
        assert!(refusal(member.replace_node(&needed).await).contains("too few of the voters"));
        assert!(refusal(member.drain_node(&needed).await).contains("too few of the voters"));
        assert!(refusal(member.replace_node(&address_of(followers[0])).await).contains("does not answer"));
        world.finish().await;
    });
}

#[test]
fn each_node_in_turn_is_replaced_under_a_new_id_and_nothing_is_lost() {
    run_all(2, async |seed| {
        let mut world = World::grown(3, seed).await;
        let ids = async |world: &World| Vec::from_iter(world.member(0).status().await.iter().map(|it| it.id));
        let before = ids(&world).await;
        for node in [1, 2, 0] {
            if world.until_led().await == node {
                world.member(node).transfer(None).await.unwrap();
                world
                    .until("another node leads", async |it| it.leader().is_some_and(|new| new != node))
                    .await;
                world.until_whole().await;
            }
            assert!(world.replace_running(node).await);
            world.until_whole().await;
        }
        world.pass(SECOND).await;
        assert!(ids(&world).await.iter().all(|id| !before.contains(id)));
        world.finish().await;
    });
}

#[test]
fn the_check_repairs_damage_and_names_a_node_that_is_away_or_lacks_a_segment() {
    run_all(2, async |seed| {
        let mut world = World::grown(3, seed).await;
        world.gather_backlog().await;
        let (leader, followers) = (world.until_led().await, world.followers());
        let segment = world.closed_segments_of(leader).pop().unwrap();
        world.flip_bit_in_entries(leader, &segment);
        assert_eq!(world.problems().await, [""; 3]);
        assert!(world.is_intact(leader));

        world.nodes[leader].disk.remove(&segment).unwrap();
        world.kill(followers[0]);
        let problems = world.problems().await;
        assert!(problems[leader].contains("is missing"), "{problems:?}");
        assert!(problems[followers[0]].contains("does not answer"), "{problems:?}");
        assert_eq!(problems[followers[1]], "");
    });
}

#[test]
fn a_node_that_is_still_building_its_state_is_neither_asked_nor_elected_to_lead() {
    run_all(6, async |seed| {
        let mut world = World::grown(3, seed).await;
        let (leader, followers) = (world.until_led().await, world.followers());
        world.kill(followers[0]);
        world.without_engine = Some(followers[0]);
        world.start(followers[0]);
        world.pass(SECOND).await;
        world.until_whole().await;
        let refused = world.member(leader).transfer(Some(&address_of(followers[0]))).await;
        assert!(refusal(refused).contains("not a follower that has caught up"));
        world.kill(leader);
        world.until_commits().await;
        assert_eq!(world.leader(), Some(followers[1]));
    });
}
