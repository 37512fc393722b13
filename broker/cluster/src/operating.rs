//! The operations that take a node out of service: drain, replace and remove.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::error::{Result, refuse};
use crate::joining::report_of;
use crate::member::Member;
use crate::members::Health;
use crate::peers::link::call;
use crate::peers::wire::call::Kind;
use crate::peers::wire::hello::Purpose;
use crate::peers::wire::{Members, Nothing};
use crate::raft::convert::raft_membership;
use crate::status::Role;

const LOOK_EVERY: Duration = Duration::from_millis(10);
/// How long the other nodes have to reach the commit, to count as having caught up.
const TIME_TO_CATCH_UP: Duration = Duration::from_millis(500);
const TIME_TO_ANSWER: Duration = Duration::from_secs(2);
const TIME_TO_REMOVE: Duration = Duration::from_secs(5);

fn voters_without(members: &Members, address: &str) -> BTreeSet<u64> {
    let mut voters = members.latest_voters();
    voters.retain(|node| members.addresses[node] != address);
    voters
}

impl Member {
    /// The members and their health, on the leader. It waits a while until `is_enough` holds.
    pub(crate) async fn survey(
        &self,
        is_enough: impl Fn(&Members, &Health) -> bool,
    ) -> Result<(Members, Health)> {
        let (recent, began) = (self.0.replica.committed(), Instant::now());
        loop {
            if !self.0.raft.is_leader() {
                return refuse("the cluster has no leader that this node can reach");
            }
            let (members, health) = (self.members(), self.health(recent));
            if is_enough(&members, &health) || began.elapsed() >= TIME_TO_CATCH_UP {
                return Ok((members, health));
            }
            sleep(LOOK_EVERY).await;
        }
    }

    /// Gives the nodes at `address`. It refuses unless the others make a majority of the voters that there
    /// will be, which `voters` gives. A drained node is about to be stopped, and does not count.
    async fn require_majority_without(
        &self,
        address: &str,
        voters: impl Fn(&Members) -> BTreeSet<u64>,
    ) -> Result<Vec<u64>> {
        let has_majority = |members: &Members, health: &Health| {
            let caught_up = &health.caught_up & &voters_without(members, address);
            // During a change, a majority of the old voters is needed too.
            let is_settled = members.voters.len() == 1;
            is_settled && Health { caught_up, ..Health::default() }.has_majority_of(&voters(members))
        };
        let (members, mut health) = self.survey(has_majority).await?;
        let nodes = members.nodes_at(address)?;
        // A node that has just died, or has just been drained or replaced, still looks well.
        for node in self.status().await.iter().filter(|it| it.role == Role::Unreachable || it.is_drained) {
            health.caught_up.remove(&node.id);
        }
        if !has_majority(&members, &health) {
            return refuse(format!(
                "without {address}, too few of the voters would be there to commit; see `reentry cluster status`"
            ));
        }
        Ok(nodes)
    }

    fn require_other_than_leader(&self, address: &str) -> Result<()> {
        if address == self.0.replica.settings.address {
            return refuse(format!("{address} is the leader; run `reentry cluster transfer` first"));
        }
        Ok(())
    }

    async fn tell(&self, address: &str, order: Kind) -> Result<()> {
        let replica = &self.0.replica;
        let hello = replica.hello(Purpose::Calls, 0);
        match call(&*replica.host, address, &hello, order, TIME_TO_ANSWER).await {
            Ok(_) => Ok(()),
            Err(error) => refuse(format!("{address} does not answer: {error}")),
        }
    }

    /// It waits until the routes follow.
    async fn set_drained(&self, address: &str, is_drained: bool) -> Result<()> {
        let nodes = self.members().nodes_at(address)?;
        self.tell(address, Kind::SetDrained(is_drained)).await?;
        let is_shown =
            || nodes.iter().any(|&node| self.0.replica.outlook.lock().is_drained(node)) == is_drained;
        let give_up_at = Instant::now() + TIME_TO_CATCH_UP;
        while !is_shown() && Instant::now() < give_up_at {
            sleep(LOOK_EVERY).await;
        }
        Ok(())
    }

    /// Has clients leave the node at `address`, until it is restarted. If it leads, it then hands over.
    pub async fn drain_node(&self, address: &str) -> Result<()> {
        let _alone = self.0.operating.lock().await;
        self.require_majority_without(address, Members::latest_voters).await?;
        self.set_drained(address, true).await
    }

    /// Lets the node at `address` have clients again.
    pub async fn undo_drain(&self, address: &str) -> Result<()> {
        self.set_drained(address, false).await
    }

    /// Has the node at `address` set its files aside, and join as a new one. It does not wait for that.
    pub async fn replace_node(&self, address: &str) -> Result<()> {
        let _alone = self.0.operating.lock().await;
        self.require_majority_without(address, Members::latest_voters).await?;
        self.require_other_than_leader(address)?;
        if report_of(&*self.0.replica.host, address).await.is_some_and(|report| report.is_full) {
            return refuse(format!(
                "{address} has no room for a second copy; stop it, and start it with an empty data directory"
            ));
        }
        self.tell(address, Kind::StartAnew(Nothing {})).await
    }

    /// Takes the node at `address` out of the cluster, and waits until that is committed.
    pub async fn remove_node(&self, address: &str) -> Result<()> {
        let _alone = self.0.operating.lock().await;
        let leaving =
            self.require_majority_without(address, |members| voters_without(members, address)).await?;
        self.require_other_than_leader(address)?;
        self.0.wishes.lock().leaving.extend(&leaving);
        let replica = &self.0.replica;
        let is_committed = || {
            let membership = replica.log.membership_at(replica.committed());
            let members = membership.map(|it| raft_membership(it.bytes));
            members.is_some_and(|members| leaving.iter().all(|node| members.get_node(node).is_none()))
        };
        let removed = tokio::time::timeout(TIME_TO_REMOVE, replica.wait_until(is_committed)).await;
        removed.or_else(|_| refuse(format!("{address} is not out yet; see `reentry cluster status`")))
    }
}
