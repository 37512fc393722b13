//! Decides the next change of the members. Each change is one entry, and the next waits for its commit.

use std::collections::{BTreeMap, BTreeSet};

use crate::error::{Result, refuse};
use crate::peers::wire::Members;
use crate::peers::wire::members::Voters;

/// The numbers of voters that learners are promoted to reach, the best first.
const SIZES: [usize; 2] = [5, 3];

/// What nodes and operators have asked the leader for.
#[derive(Default)]
pub(crate) struct Wishes {
    /// With their addresses.
    pub joining: BTreeMap<u64, String>,
    pub leaving: BTreeSet<u64>,
}

/// What the leader knows of the other nodes. It counts itself in both.
#[derive(Default)]
pub(crate) struct Health {
    /// Those that answer.
    pub alive: BTreeSet<u64>,
    /// Those among them that have nearly all of the log.
    pub caught_up: BTreeSet<u64>,
}

impl Health {
    pub fn has_majority_of(&self, voters: &BTreeSet<u64>) -> bool {
        2 * self.caught_up.intersection(voters).count() > voters.len()
    }
}

impl Members {
    pub(crate) fn of_founder(node: u64, address: String) -> Self {
        Self { voters: vec![Voters { nodes: vec![node] }], addresses: [(node, address)].into() }
    }

    /// During a change, these are the voters that there will be.
    pub(crate) fn latest_voters(&self) -> BTreeSet<u64> {
        self.voters.last().into_iter().flat_map(|voters| voters.nodes.iter().copied()).collect()
    }

    pub(crate) fn is_voter(&self, node: u64) -> bool {
        self.voters.iter().any(|voters| voters.nodes.contains(&node))
    }

    /// There are two while one takes the place of the other. It refuses if there is none.
    pub(crate) fn nodes_at(&self, address: &str) -> Result<Vec<u64>> {
        let nodes = Vec::from_iter(self.addresses.iter().filter(|it| it.1 == address).map(|it| *it.0));
        if nodes.is_empty() {
            let known = Vec::from_iter(BTreeSet::from_iter(self.addresses.values().map(String::as_str)));
            return refuse(format!(
                "no member has the address {address:?}; the members are {}",
                known.join(", ")
            ));
        }
        Ok(nodes)
    }

    fn learners(&self) -> impl Iterator<Item = u64> {
        self.addresses.keys().copied().filter(|&node| !self.is_voter(node))
    }

    /// Whether another node, of those in `rivals`, has the address of `node`. That node has replaced it.
    fn is_replaced(&self, node: u64, rivals: &BTreeSet<u64>) -> bool {
        rivals.iter().any(|rival| *rival != node && self.addresses.get(rival) == self.addresses.get(&node))
    }

    /// The members after the next step, if one is needed.
    pub(crate) fn next(&self, wishes: &Wishes, health: &Health) -> Option<Self> {
        let mut next = self.clone();
        let voters = self.latest_voters();
        if self.voters.len() > 1 {
            next.voters.drain(..self.voters.len() - 1);
            next.addresses.retain(|&node, _| voters.contains(&node) || !self.is_voter(node));
            return Some(next);
        }

        next.addresses.extend(wishes.joining.clone());
        for learner in self.learners() {
            let is_gone = !health.alive.contains(&learner) && self.is_replaced(learner, &health.alive);
            if is_gone || wishes.leaving.contains(&learner) {
                next.addresses.remove(&learner);
            }
        }
        if next != *self {
            return Some(next);
        }

        let wanted = self.wanted_voters(&voters, wishes, health);
        (wanted != voters && health.has_majority_of(&wanted)).then(|| {
            next.voters.push(Voters { nodes: wanted.into_iter().collect() });
            next
        })
    }

    fn wanted_voters(&self, voters: &BTreeSet<u64>, wishes: &Wishes, health: &Health) -> BTreeSet<u64> {
        let mut ready = BTreeSet::from_iter(self.learners().filter(|node| health.caught_up.contains(node)));
        let successors = BTreeSet::from_iter(ready.extract_if(.., |&node| self.is_replaced(node, voters)));
        let stays = |&node: &u64| !wishes.leaving.contains(&node) && !self.is_replaced(node, &successors);
        let mut wanted = BTreeSet::from_iter(voters.iter().copied().filter(stays));
        wanted.extend(&successors);
        if let Some(size) = SIZES.into_iter().find(|&size| wanted.len() + ready.len() >= size) {
            let missing = size.saturating_sub(wanted.len());
            wanted.extend(ready.into_iter().take(missing));
        }
        wanted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes every step, and gives the voters and the learners. A node's address is its last digit.
    fn settle(voters: &[u64], joining: &[u64], leaving: &[u64], down: &[u64]) -> (Vec<u64>, Vec<u64>) {
        let with_address = |&node: &u64| (node, (node % 10).to_string());
        let addresses = voters.iter().map(with_address).collect();
        let mut members = Members { voters: vec![Voters { nodes: voters.into() }], addresses };
        let leaving = leaving.iter().copied().collect();
        let mut wishes = Wishes { joining: joining.iter().map(with_address).collect(), leaving };
        loop {
            let alive =
                BTreeSet::from_iter(members.addresses.keys().copied().filter(|it| !down.contains(it)));
            let health = Health { caught_up: alive.clone(), alive };
            match members.next(&wishes, &health) {
                Some(next) => members = next,
                None => return (members.latest_voters().into_iter().collect(), members.learners().collect()),
            }
            wishes.joining.clear();
        }
    }

    #[test]
    fn learners_become_voters_only_to_make_three_or_five() {
        assert_eq!(settle(&[1], &[2], &[], &[]), (vec![1], vec![2]));
        assert_eq!(settle(&[1], &[2, 3], &[], &[3]), (vec![1], vec![2, 3]));
        assert_eq!(settle(&[1], &[2, 3, 4], &[], &[]), (vec![1, 2, 3], vec![4]));
        assert_eq!(settle(&[1, 2, 3], &[4, 5, 6], &[], &[]), (vec![1, 2, 3, 4, 5], vec![6]));
    }

    #[test]
    fn a_wiped_node_replaces_the_one_that_had_its_address() {
        assert_eq!(settle(&[1, 2, 3], &[13], &[], &[3]), (vec![1, 2, 13], vec![]));
        assert_eq!(settle(&[1, 2, 3], &[13, 23], &[], &[3, 13]), (vec![1, 2, 23], vec![]));
    }

    #[test]
    fn a_node_leaves_only_if_a_majority_of_the_rest_is_there() {
        assert_eq!(settle(&[1, 2, 3], &[4], &[3], &[3]), (vec![1, 2, 4], vec![]));
        assert_eq!(settle(&[1, 2, 3], &[], &[3], &[3]), (vec![1, 2], vec![]));
        assert_eq!(settle(&[1, 2, 3], &[], &[2], &[3]), (vec![1, 2, 3], vec![]));
    }
}
