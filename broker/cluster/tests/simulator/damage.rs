//! Files that rot. The history shows a message that has become a dead letter as one that never comes.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use reentry_store::disk::Disk;

use crate::network::address_of;
use crate::run_all;
use crate::world::World;

const SECOND: Duration = Duration::from_secs(1);
/// No test waits so long, so only a reader can find the damage.
const NEVER: Duration = Duration::from_hours(24);
const FIRST_ENTRY: u64 = 4096;

impl World {
    pub fn closed_segments_of(&self, node: usize) -> Vec<String> {
        let mut names = self.segments_of(node);
        names.retain(|name| name.ends_with(".log"));
        names.pop();
        names
    }

    /// Pauses the consumer until the last closed segment of the leader has only messages that are owed, or
    /// its disk is full.
    pub async fn gather_backlog(&self) {
        self.history.lock().is_consumer_paused = true;
        let before = self.history.lock().acknowledged();
        for _ in 0..40 {
            self.pass(SECOND / 10).await;
            if self.history.lock().acknowledged() > before + 100 {
                break;
            }
        }
    }

    fn flip_bit(&self, node: usize, name: &str, position: u64) {
        self.count("damaged", node);
        let (file, mut byte) = (self.nodes[node].disk.open(name).unwrap(), [0]);
        file.read_at(&mut byte, position).unwrap();
        file.write_at(&[byte[0] ^ 16], position).unwrap();
        file.sync().unwrap();
    }

    fn end_of_entries(&self, node: usize, name: &str) -> u64 {
        let file = self.nodes[node].disk.open(name).unwrap();
        let mut bytes = vec![0; file.size().unwrap() as usize];
        file.read_at(&mut bytes, 0).unwrap();
        bytes.iter().rposition(|&byte| byte != 0).unwrap() as u64
    }

    pub fn flip_bit_in_entries(&mut self, node: usize, name: &str) {
        let position = self.random.u64(FIRST_ENTRY..self.end_of_entries(node, name));
        self.flip_bit(node, name, position);
    }

    /// Overwrites a segment, but for its header.
    fn wreck_segment(&self, node: usize, name: &str, with: u8) {
        let length = self.end_of_entries(node, name) + 1 - FIRST_ENTRY;
        let file = self.nodes[node].disk.open(name).unwrap();
        file.write_at(&vec![with; length as usize], FIRST_ENTRY).unwrap();
        file.sync().unwrap();
    }

    fn repairs_of(&self, node: usize) -> u64 {
        self.member(node).figures().repairs
    }

    async fn make_lead(&self, node: usize) {
        self.until_whole().await;
        self.member(self.until_led().await).transfer(Some(&address_of(node))).await.unwrap();
        self.until("it leads", async |world| world.leader() == Some(node)).await;
    }

    async fn consume_backlog(&self) {
        let last = self.history.lock().owed().pop();
        self.history.lock().is_consumer_paused = false;
        let has_come = async |world: &Self| world.history.lock().owed().iter().all(|&it| Some(it) > last);
        self.until("the backlog has come", has_come).await;
    }
}

/// <https://github.com/nats-io/nats-server/issues/7549>
#[test]
fn a_leader_that_meets_damage_in_its_backlog_loses_nothing_and_makes_no_dead_letter() {
    run_all(4, async |seed| {
        let mut world = World::scrubbed_every(NEVER, 3, seed).await;
        world.gather_backlog().await;
        let (leader, followers) = (world.until_led().await, world.followers());
        let name = world.closed_segments_of(leader).pop().unwrap();
        world.wreck_segment(leader, &name, [0, 0xFF][seed as usize % 2]);
        if seed % 4 >= 2 {
            world.kill(followers[0]);
        }
        world.consume_backlog().await;
        assert!(world.history.lock().effects["damage met"] > 0 && world.repairs_of(leader) > 0);
        world.finish().await;
    });
}

/// <https://github.com/nats-io/nats-server/issues/7556>
#[test]
fn a_node_with_damage_in_any_kind_of_file_is_repaired_and_leads() {
    const KINDS: u64 = 10;
    run_all(KINDS, async |seed| {
        let mut world = World::scrubbed_every(4 * SECOND, 3, seed).await;
        let node = world.followers()[0];
        let disk = world.nodes[node].disk.clone();
        world.until("it has a checkpoint", async |_| disk.open("checkpoint").is_ok()).await;
        world.gather_backlog().await;
        // Damage to the very last entry could not be told from a write that never ended.
        let has_proof = async |world: &World| {
            let head = world.segments_of(node).pop().unwrap();
            let (file, mut start) = (disk.open(&head).unwrap(), [0; 8]);
            file.read_at(&mut start, FIRST_ENTRY).unwrap();
            let first_size = u64::from_le_bytes(start) >> 32;
            world.end_of_entries(node, &head) > FIRST_ENTRY + first_size + 64
        };
        world.until("its last segment has two entries", has_proof).await;
        world.kill(node);
        let (closed, head) =
            (world.closed_segments_of(node).pop().unwrap(), world.segments_of(node).pop().unwrap());
        match seed % KINDS {
            0 => world.flip_bit_in_entries(node, &closed),
            1 => world.flip_bit(node, &closed, 20),
            2 => disk.open(&closed).unwrap().set_size(FIRST_ENTRY + 100).unwrap(),
            3 => disk.remove(&closed).unwrap(),
            4 => world.flip_bit(node, &head, 20),
            5 => world.flip_bit(node, &head, FIRST_ENTRY + 20),
            6 => world.flip_bit(node, "snapshot.log", 60),
            7 => world.flip_bit(node, "checkpoint", 60),
            8 => disk.open("index").unwrap().write_at(&[0xFF; 8192], 0).unwrap(),
            _ => world.flip_bit(node, "raft", 30),
        }
        world.start(node);
        world.make_lead(node).await;
        world.consume_backlog().await;
        world.finish().await;
    });
}

#[test]
fn the_scrub_repairs_what_nobody_reads_and_a_seed_copies_no_damage() {
    run_all(2, async |seed| {
        let scrubs = seed % 2 == 0;
        let mut world = World::scrubbed_every(if scrubs { 2 * SECOND } else { NEVER }, 3, seed).await;
        world.pass(11 * SECOND).await;
        world.gather_backlog().await;
        let (leader, followers) = (world.until_led().await, world.followers());
        let name = world.closed_segments_of(leader).pop().unwrap();
        world.wreck_segment(leader, &name, 0xFF);
        world.flip_bit(leader, "snapshot.log", 60);
        assert!(!world.is_intact(leader));
        if !scrubs {
            world.wipe(followers[0]);
            world.make_whole().await;
            assert!(world.is_intact(followers[0]));
        }
        world.until("it is repaired", async |world| world.is_intact(leader)).await;
        assert!(!world.history.lock().effects.contains_key("damage met"));
        world.consume_backlog().await;
        world.finish().await;
    });
}

#[test]
fn the_scrub_saves_the_vote_again_while_the_node_still_knows_it() {
    run_all(2, async |seed| {
        let mut world = World::scrubbed_every(2 * SECOND, 3, seed).await;
        let node = world.followers()[0];
        // With no load, nothing else writes the file.
        world.history.lock().is_busy = false;
        world.pass(20 * SECOND).await;
        let half = world.nodes[node].disk.open("raft").unwrap().size().unwrap() / 2;
        (0..=seed % 2).for_each(|copy| world.flip_bit(node, "raft", copy * half + 30));
        world.until("it is repaired", async |world| world.repairs_of(node) == 1).await;
        world.cut_power(node);
        world.finish().await;
        assert!(!world.history.lock().effects.contains_key("beyond repair"));
    });
}

#[test]
fn damage_on_all_nodes_costs_only_its_own_messages() {
    run_all(1, async |seed| {
        let world = World::scrubbed_every(NEVER, 3, seed).await;
        world.gather_backlog().await;
        let leader = world.until_led().await;
        let name = world.closed_segments_of(leader).into_iter().nth_back(1).unwrap();
        (0..3).for_each(|node| world.wreck_segment(node, &name, 0xFF));
        world.may_be_damaged.store(true, Relaxed);
        world.history.lock().is_consumer_paused = false;
        let has_given_up =
            async |world: &World| (0..3).any(|it| world.member(it).figures().damaged_segments == 1);
        world.until("the damage counts as beyond repair", has_given_up).await;
        world.until_commits().await;
        world.history.lock().is_busy = false;
        let owes_only_dead_letters = async |world: &World| {
            let history = world.history.lock();
            history.owed().into_iter().all(|message| history.is_dead(message))
        };
        world.until("all other messages are consumed", owes_only_dead_letters).await;
        assert!(!world.history.lock().owed().is_empty());
    });
}

#[test]
fn a_node_that_may_have_lost_an_entry_or_its_vote_stays_out_until_it_is_replaced() {
    run_all(2, async |seed| {
        let mut world = World::grown(3, seed).await;
        let node = world.followers()[0];
        world.kill(node);
        world.may_be_damaged.store(true, Relaxed);
        let name = if seed % 2 == 0 { "raft".into() } else { world.segments_of(node).pop().unwrap() };
        world.nodes[node].disk.open(&name).unwrap().set_size(20).unwrap();
        world.start(node);
        world.until("it has stopped", async |world| !world.nodes[node].process.is_alive()).await;
        assert!(world.nodes[node].process.cluster.member().is_none());
        world.finish().await;
        assert_eq!(world.history.lock().effects["beyond repair"], 1);
    });
}
