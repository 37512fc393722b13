//! What the leader knows of the disks and the readiness of all nodes, and what follows from that.

use std::collections::{BTreeMap, BTreeSet};

use crate::peers::wire::Condition;

/// The addresses that a classic client is given for the broker.
#[derive(Debug, PartialEq)]
pub struct Route {
    /// For all requests.
    pub main: String,
    /// Another node, to which a producer can turn at once if the first one fails.
    pub spare: Option<String>,
}

#[derive(Default)]
pub(crate) struct Outlook {
    /// Of the members that answer, with the leader.
    pub conditions: BTreeMap<u64, Condition>,
    pub voters: BTreeSet<u64>,
    /// The least capacity with which a node can have all that the leader has.
    pub size_of_copy: u64,
}

impl Outlook {
    /// A node is not held to be small before it has said so.
    pub fn capacity_of(&self, node: u64) -> u64 {
        self.conditions.get(&node).and_then(|condition| condition.capacity).unwrap_or(u64::MAX)
    }

    pub fn is_drained(&self, node: u64) -> bool {
        self.conditions.get(&node).is_some_and(|condition| condition.is_drained)
    }

    /// Of the voters that answer, the largest first.
    fn capacities(&self) -> Vec<u64> {
        let answering = self.voters.iter().filter(|node| self.conditions.contains_key(node));
        let mut capacities = Vec::from_iter(answering.map(|&node| self.capacity_of(node)));
        capacities.sort_unstable_by(|a, b| b.cmp(a));
        capacities
    }

    /// The most that can be committed.
    pub fn capacity_of_majority(&self) -> u64 {
        self.capacities().get(self.voters.len() / 2).copied().unwrap_or(u64::MAX)
    }

    pub fn least_capacity(&self) -> u64 {
        self.capacities().last().copied().unwrap_or(u64::MAX)
    }

    /// Whether the node is one of the majority within whose capacity the leader keeps. It is not if the leader
    /// had outgrown it before another node went away.
    pub fn needs(&self, node: u64) -> bool {
        self.voters.contains(&node)
            && self.conditions.contains_key(&node)
            && self.capacity_of(node) >= self.capacity_of_majority().max(self.size_of_copy)
    }

    /// The one of `candidates` that is best able to lead.
    pub fn fittest(&self, candidates: impl Iterator<Item = u64>) -> Option<u64> {
        candidates.max_by_key(|&node| (!self.is_drained(node), self.capacity_of(node)))
    }

    /// For a classic client that has come in by the node at `dialled`. Other nodes are named only if that is
    /// the address which a node gives for itself. If not, the client may be unable to reach theirs.
    pub fn route(&self, dialled: String) -> Route {
        let voters = self.voters.iter().filter_map(|node| self.conditions.get(node));
        let known = voters.filter(|condition| !condition.broker_address.is_empty());
        if !known.clone().any(|condition| condition.broker_address == dialled) {
            return Route { main: dialled, spare: None };
        }
        let open = BTreeSet::from_iter(known.filter(|it| !it.is_drained).map(|it| &it.broker_address));
        // Each node has the next for its spare, so that the spares are spread evenly.
        let (before, from_dialled): (Vec<_>, Vec<_>) = open.into_iter().partition(|&it| *it < dialled);
        let mut in_turn = from_dialled.into_iter().chain(before).cloned();
        Route { main: in_turn.next().unwrap_or(dialled), spare: in_turn.next() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The voters are 1 to `voters`. Those that answer come with their capacities.
    fn outlook(voters: u64, answering: &[(u64, u64)]) -> Outlook {
        let condition = |capacity| Condition { capacity: Some(capacity), ..Condition::default() };
        let conditions = answering.iter().map(|&(node, capacity)| (node, condition(capacity))).collect();
        Outlook { conditions, voters: (1..=voters).collect(), size_of_copy: 5 }
    }

    #[test]
    fn one_small_node_sets_the_least_capacity_but_not_that_of_the_majority() {
        let outlook = outlook(3, &[(1, 900), (2, 10), (3, 800), (4, 5)]);
        assert_eq!((outlook.capacity_of_majority(), outlook.least_capacity()), (800, 10));
        assert_eq!([1, 2, 3, 4].map(|node| outlook.needs(node)), [true, false, true, false]);
    }

    #[test]
    fn a_small_node_is_needed_while_another_is_away() {
        let outlook = outlook(3, &[(1, 900), (2, 10)]);
        assert_eq!(outlook.capacity_of_majority(), 10);
        assert_eq!([2, 3].map(|node| outlook.needs(node)), [true, false]);
        assert!(!Outlook { size_of_copy: 11, ..outlook }.needs(2));
    }

    fn route(nodes: [(&str, bool); 3], dialled: &str) -> (String, Option<String>) {
        let condition = |(address, is_drained): (&str, bool)| Condition {
            broker_address: address.into(),
            is_drained,
            ..Condition::default()
        };
        let conditions = (1..).zip(nodes.map(condition)).collect();
        let Route { main, spare } =
            Outlook { conditions, voters: (1..=3).collect(), size_of_copy: 0 }.route(dialled.into());
        (main, spare)
    }

    #[test]
    fn a_route_names_the_node_that_was_dialled_and_the_next_but_none_that_is_drained() {
        let nodes = [("a:1", false), ("b:1", true), ("c:1", false)];
        assert_eq!(route(nodes, "a:1"), ("a:1".into(), Some("c:1".into())));
        assert_eq!(route(nodes, "b:1"), ("c:1".into(), Some("a:1".into())));
        assert_eq!(route(nodes, "c:1"), ("c:1".into(), Some("a:1".into())));
    }

    #[test]
    fn a_client_behind_a_balancer_is_given_no_other_address() {
        let advertised = [("balancer:1", false), ("balancer:1", true), ("balancer:1", false)];
        assert_eq!(route(advertised, "balancer:1"), ("balancer:1".into(), None));
        let hidden = [("a:1", false), ("b:1", true), ("", false)];
        assert_eq!(route(hidden, "balancer:1"), ("balancer:1".into(), None));
    }

    #[test]
    fn a_drained_node_leads_only_if_no_other_can() {
        let mut outlook = outlook(3, &[(1, 900), (2, 10), (3, 800)]);
        assert_eq!(outlook.fittest([2, 3].into_iter()), Some(3));
        outlook.conditions.get_mut(&3).unwrap().is_drained = true;
        assert_eq!(outlook.fittest([2, 3].into_iter()), Some(2));
        assert_eq!(outlook.fittest([3].into_iter()), Some(3));
    }
}
