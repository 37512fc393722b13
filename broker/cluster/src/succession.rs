//! Hands the leadership over: when an operator asks, and when another node is better able to lead.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use tokio::time::{sleep, timeout};

use crate::error::{Result, refuse};
use crate::member::Member;
use crate::members::Health;
use crate::outlook::Outlook;
use crate::peers::wire::Members;

const LOOK_EVERY: Duration = Duration::from_millis(100);
/// A leader whose sync takes so many election timeouts hands over.
const TIMEOUTS_FOR_A_SYNC: u32 = 4;

impl Member {
    /// On the leader, it keeps the outlook up to date, and acts on it.
    pub(crate) async fn keep_looking_out(self) {
        let replica = &self.0.replica;
        loop {
            let recent = replica.committed();
            sleep(LOOK_EVERY).await;
            if !self.0.raft.is_leader() {
                *replica.outlook.lock() = Outlook::default();
                continue;
            }
            self.note_absences();
            let (members, health) = (self.members(), self.health(recent));
            replica.conditions_heard.lock().retain(|node, _| members.addresses.contains_key(node));
            let mut conditions = replica.conditions_heard.lock().clone();
            conditions.insert(self.node(), replica.condition());
            conditions.retain(|node, _| health.alive.contains(node));
            let size_of_copy = replica.room.lock().size_of_copy();
            *replica.outlook.lock() = Outlook { conditions, voters: members.latest_voters(), size_of_copy };

            if let Some(successor) = self.successor_of_stalled_disk(&members) {
                tracing::warn!("the disk of this node has stalled, so it hands over");
                self.hand_over_to(successor).await;
            } else if let Some((successor, reason)) = self.fitter_successor(&members, &health)
                && self.ask_to_resign(successor)
            {
                tracing::info!("this node hands over, as {reason}");
            }
        }
    }

    fn fittest_follower(&self, members: &Members, health: &Health) -> Option<u64> {
        let voters = members.latest_voters();
        let followers = voters.intersection(&health.caught_up).copied().filter(|&node| node != self.node());
        self.0.replica.outlook.lock().fittest(followers)
    }

    /// It must have synced what this node has not. If all disks are slow, a change would gain nothing.
    fn successor_of_stalled_disk(&self, members: &Members) -> Option<u64> {
        let replica = &self.0.replica;
        let patience = replica.settings.election_timeout * TIMEOUTS_FOR_A_SYNC;
        replica.flushing_since.lock().filter(|since| since.elapsed() > patience)?;
        self.fittest_follower(members, &self.health(replica.log.durable_index() + 1))
    }

    fn fitter_successor(&self, members: &Members, health: &Health) -> Option<(u64, &'static str)> {
        let successor = self.fittest_follower(members, health)?;
        let replica = &self.0.replica;
        let is_filling = replica.room.lock().is_three_quarters_used();
        let outlook = replica.outlook.lock();
        if outlook.is_drained(successor) {
            return None;
        }
        // Nodes that are nearly the same size must not pass the leadership back and forth.
        let own = outlook.capacity_of(self.node());
        let gains_room = outlook.capacity_of_majority().min(outlook.capacity_of(successor)) / 17 * 16 > own;
        if outlook.is_drained(self.node()) {
            Some((successor, "it is drained"))
        } else if is_filling && gains_room {
            Some((successor, "it has less room than the others"))
        } else {
            None
        }
    }

    /// Has the owner commit what it has, and then resign. Gives false if no term is under way, or if that is
    /// ending already.
    fn ask_to_resign(&self, successor: u64) -> bool {
        let mut tenure = self.0.tenure.lock();
        let goes_on = tenure.as_mut().filter(|it| !it.ended.is_cancelled() && it.successor.is_none());
        let Some(tenure) = goes_on else { return false };
        tenure.successor = Some(successor);
        tenure.asked_to_resign.cancel();
        true
    }

    pub(crate) async fn hand_over_if_asked(&self) {
        let successor = self.0.tenure.lock().as_mut().and_then(|tenure| {
            tenure.ended.cancel();
            tenure.successor.take()
        });
        if let Some(successor) = successor {
            self.hand_over_to(successor).await;
        }
    }

    async fn hand_over_to(&self, successor: u64) {
        let Ok(leader) = self.0.raft.as_leader() else { return };
        // The successor does not wait for the lease to run out, so that must be given up first.
        self.0.last_term_given_up.fetch_max(leader.term(), Relaxed);
        if let Some(tenure) = &*self.0.tenure.lock() {
            tenure.ended.cancel();
        }
        let mut metrics = self.0.raft.server_metrics();
        if self.0.raft.trigger().transfer_leader(successor).await.is_ok() {
            let has_passed = metrics.wait_until(|now| now.current_leader.is_some_and(|it| it != self.node()));
            _ = timeout(2 * self.0.replica.settings.election_timeout, has_passed).await;
        }
    }

    /// Has the leader commit what it has, and hand over: to the node at `address`, or else to the follower
    /// with the most room. It does not wait for that. Gives the address of the next leader.
    pub async fn transfer(&self, address: Option<&str>) -> Result<String> {
        let successor = |members: &Members, health: &Health| {
            let Some(address) = address else { return self.fittest_follower(members, health) };
            let voters = members.latest_voters();
            voters.intersection(&health.caught_up).copied().find(|node| members.addresses[node] == address)
        };
        let (members, health) = self.survey(|members, health| successor(members, health).is_some()).await?;
        let Some(successor) = successor(&members, &health) else {
            let Some(address) = address else { return refuse("no follower has caught up, so none can lead") };
            members.nodes_at(address)?;
            return refuse(format!("{address} cannot lead, as it is not a follower that has caught up"));
        };
        let next = members.addresses[&successor].clone();
        if address.is_some() && self.0.replica.outlook.lock().is_drained(successor) {
            return refuse(format!("{next} is drained; see `reentry cluster drain --undo`"));
        }
        if successor != self.node() && !self.ask_to_resign(successor) {
            return refuse("the leader is changing; try again");
        }
        Ok(next)
    }
}
