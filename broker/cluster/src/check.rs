//! Compares the segments and the states of all nodes, as of one entry.
//!
//! Hashing a state takes a while, and nothing may change it meanwhile. So only followers do that.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::Duration;

use futures_util::future::join_all;
use reentry_store::ReplicaLog;
use tokio::sync::oneshot;

use crate::error::{Result, refuse};
use crate::member::Member;
use crate::peers::link::{Link, dial, receive, send, within};
use crate::peers::wire::hello::Purpose;
use crate::peers::wire::{CheckAt, Findings};
use crate::replica::Replica;
use crate::state_check::StateCheck;

/// How long a node has to stop applying, and then to reach the entry.
const TIME_TO_PAUSE: Duration = Duration::from_secs(5);
const TIME_TO_CATCH_UP: Duration = Duration::from_secs(10);

/// What `reentry cluster check` has found.
#[derive(Clone, Debug)]
pub struct Comparison {
    /// The entry as of which the nodes were compared.
    pub entry: u64,
    /// In the order of their addresses.
    pub nodes: Vec<NodeCheck>,
}

/// One node's part of a [`Comparison`].
#[derive(Clone, Debug)]
pub struct NodeCheck {
    /// Its `cluster_address`.
    pub address: String,
    /// How many of its segments were read, and are intact.
    pub segments: u64,
    /// How many damaged entries and headers were written again.
    pub repairs: u64,
    /// The checksum of its state. The leader gives none.
    pub state: Option<u64>,
    /// What is wrong with it, in words.
    pub problems: Vec<String>,
}

/// It repairs what it can on the way.
async fn add_segments(findings: &mut Findings, replica: &Replica, index: u64) {
    let last = replica.log.segment_of(index).unwrap_or_default();
    for number in replica.log.segment_numbers().into_iter().filter(|&number| number <= last) {
        match replica.examine_up_to(number, index).await {
            Ok(verdict) if verdict.has_gaps => {
                findings.problems.push(format!("segment {number} is damaged, and no good copy was found"));
            }
            Ok(verdict) => {
                findings.segments.extend(verdict.checksum.map(|checksum| (number, checksum)));
                findings.repairs += verdict.repairs;
            }
            Err(failure) => findings.problems.push(failure.to_string()),
        }
    }
}

/// The follower's side.
pub(crate) async fn take_check(mut link: Link, replica: &Replica) -> io::Result<()> {
    let present = replica.on_disk(ReplicaLog::segments_on_disk).await.map_err(io::Error::other)?;
    let ((paused, applied), (tell_entry, at)) = (oneshot::channel(), oneshot::channel());
    let (findings, found) = oneshot::channel();
    *replica.state_check.lock() = Some(StateCheck { paused, at, findings });
    replica.note_change();
    let index = within(TIME_TO_PAUSE, async { applied.await.map_err(io::Error::other) }).await?;
    send(&mut link, &CheckAt { index }).await?;
    let CheckAt { index } = within(2 * TIME_TO_PAUSE, receive(&mut link)).await?;
    let arrival = tokio::time::timeout(TIME_TO_CATCH_UP, replica.wait_until(|| replica.settled() >= index));
    if arrival.await.is_err() {
        let cause = if replica.room.lock().is_full() { ", as its disk is full" } else { "" };
        let problems = vec![format!("it is too far behind to be compared{cause}")];
        return send(&mut link, &Findings { problems, ..Findings::default() }).await;
    }
    _ = tell_entry.send(index);
    let mut findings = Findings { present, ..found.await.map_err(io::Error::other)? };
    add_segments(&mut findings, replica, index).await;
    send(&mut link, &findings).await
}

/// Those that do not share the value that more than half of them have.
fn dissenters<T: PartialEq + Copy>(values: &[Option<T>]) -> Vec<usize> {
    let known = values.iter().flatten().count();
    let is_usual = |value: T| 2 * values.iter().filter(|&&other| other == Some(value)).count() > known;
    (0..values.len()).filter(|&nth| values[nth].is_some_and(|value| !is_usual(value))).collect()
}

fn compare(addresses: Vec<String>, mut all: Vec<Findings>) -> Vec<NodeCheck> {
    let needed = BTreeSet::from_iter(all.iter().flat_map(|findings| findings.needed.iter().copied()));
    for Findings { present, problems, .. } in &mut all {
        let newest = present.last().copied().unwrap_or_default();
        for number in needed.range(..newest).filter(|number| present.binary_search(number).is_err()) {
            problems.push(format!("segment {number} is missing"));
        }
    }
    let mut differing = BTreeMap::<usize, Vec<String>>::new();
    for number in BTreeSet::from_iter(all.iter().flat_map(|findings| findings.segments.keys())) {
        for nth in dissenters(&Vec::from_iter(all.iter().map(|it| it.segments.get(number).copied()))) {
            differing.entry(nth).or_default().push(number.to_string());
        }
    }
    for (nth, numbers) in differing {
        all[nth].problems.push(format!("other nodes have other entries in segment {}", numbers.join(", ")));
    }
    for nth in dissenters(&Vec::from_iter(all.iter().map(|findings| findings.state))) {
        all[nth].problems.push("another node has another state".into());
    }
    let describe = |(address, Findings { segments, repairs, state, problems, .. })| NodeCheck {
        address,
        segments: segments.len() as u64,
        repairs,
        state,
        problems,
    };
    addresses.into_iter().zip(all).map(describe).collect()
}

impl Member {
    async fn pause(&self, node: u64, address: &str) -> io::Result<(Link, u64)> {
        let replica = &self.0.replica;
        let mut link = dial(&*replica.host, address, &replica.hello(Purpose::Check, node)).await?;
        let CheckAt { index } = receive(&mut link).await?;
        Ok((link, index))
    }

    /// Has every node read all of its segments. It waits for that, however long it takes.
    pub async fn check(&self) -> Result<Comparison> {
        if !self.0.raft.is_leader() {
            return refuse("the cluster has no leader that this node can reach");
        }
        let replica = &self.0.replica;
        let present = replica.on_disk(ReplicaLog::segments_on_disk).await?;
        let mut others = self.members().addresses;
        others.remove(&self.node());
        let pausing = others.iter().map(|(&node, address)| within(TIME_TO_PAUSE, self.pause(node, address)));
        let paused = join_all(pausing).await;
        let entry = paused.iter().flatten().map(|(_, applied)| *applied).fold(replica.settled(), u64::max);

        let asking = join_all(paused.into_iter().map(async |paused| {
            let ask = async {
                let (mut link, _) = paused?;
                send(&mut link, &CheckAt { index: entry }).await?;
                receive::<Findings>(&mut link).await
            };
            ask.await.unwrap_or_else(|error| Findings {
                problems: vec![format!("it does not answer, or is still being seeded ({error})")],
                ..Findings::default()
            })
        }));
        let mut own = Findings { present, ..Findings::default() };
        let reading = async {
            replica.wait_until(|| replica.settled() >= entry).await;
            add_segments(&mut own, replica, entry).await;
        };
        let (mut all, ()) = tokio::join!(asking, reading);
        all.push(own);
        let addresses = others.into_values().chain([replica.settings.address.clone()]).collect();
        let mut nodes = compare(addresses, all);
        nodes.sort_by(|a, b| a.address.cmp(&b.address));
        Ok(Comparison { entry, nodes })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The checksums of a node's segments, and of its state.
    type Checksums<'a> = (&'a [(u32, u32)], Option<u64>);

    fn problems(all: &[Checksums]) -> Vec<Vec<String>> {
        let findings = all.iter().map(|&(segments, state)| Findings {
            segments: segments.iter().copied().collect(),
            state,
            ..Findings::default()
        });
        compare(vec![String::new(); all.len()], findings.collect())
            .into_iter()
            .map(|it| it.problems)
            .collect()
    }

    #[test]
    fn a_segment_that_some_nodes_have_removed_already_is_no_difference() {
        let found = problems(&[(&[(1, 7), (2, 8)], Some(5)), (&[(2, 8)], Some(5)), (&[(2, 8)], None)]);
        assert!(found.concat().is_empty(), "{found:?}");
    }

    #[test]
    fn the_minority_is_blamed_and_all_are_if_there_is_no_majority() {
        let found = problems(&[(&[(1, 7)], Some(5)), (&[(1, 9)], Some(6)), (&[(1, 7)], None)]);
        let (segment, state) =
            ("other nodes have other entries in segment 1", "another node has another state");
        assert_eq!(found, [vec![state], vec![segment, state], vec![]]);
    }
}
