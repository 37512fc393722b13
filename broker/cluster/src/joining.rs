//! How a node with an empty directory finds its cluster, and asks to be let in.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::sleep;

use crate::host::Host;
use crate::member::Member;
use crate::peers::link::call;
use crate::peers::wire::hello::Purpose;
use crate::peers::wire::{Hello, Join, Nothing, Report, answer, call::Kind};
use crate::raft::convert::raft_membership;

pub(crate) const ASK_EVERY: Duration = Duration::from_millis(250);
const PATIENCE: Duration = Duration::from_secs(1);

async fn ask(host: &dyn Host, address: &str, hello: &Hello, question: Kind) -> Option<Report> {
    match call(host, address, hello, question, PATIENCE).await {
        Ok(answer::Kind::Report(report)) => Some(report),
        _ => None,
    }
}

/// What the node at `address` says of itself, if it answers.
pub(crate) async fn report_of(host: &dyn Host, address: &str) -> Option<Report> {
    ask(host, address, &Hello::default(), Kind::Report(Nothing {})).await
}

/// Those of `peers` that answer, with what they say.
pub(crate) async fn reports_of<'a>(host: &dyn Host, peers: &'a [String]) -> Vec<(&'a String, Report)> {
    let reports = join_all(peers.iter().map(|address| report_of(host, address))).await;
    peers.iter().zip(reports).filter_map(|(address, report)| Some((address, report?))).collect()
}

/// The id of a cluster that one of `peers` is in.
pub(crate) async fn find_cluster(host: &dyn Host, peers: &[String]) -> Option<u64> {
    reports_of(host, peers).await.iter().map(|(_, report)| report.cluster).find(|&cluster| cluster != 0)
}

impl Member {
    /// A leader may seed this node, and lose its term before the entry that lets the node in is committed.
    fn is_let_in(&self) -> bool {
        let replica = &self.0.replica;
        let membership = replica.log.membership_at(replica.committed());
        membership.is_some_and(|it| raft_membership(it.bytes).get_node(&self.node()).is_some())
    }

    /// Asks every peer, and the leaders that they name. It does so only if it has started without a log. So a
    /// node that has been removed, and still has its files, never comes back by itself.
    pub(crate) async fn keep_asking_to_join(self, peers: Vec<String>) {
        let replica = &self.0.replica;
        if replica.log.last().is_some() {
            return;
        }
        let hello = replica.hello(Purpose::Calls, 0);
        let join = Join { node: self.node(), address: replica.settings.address.clone() };
        let mut leaders = BTreeSet::new();
        while !self.is_let_in() {
            leaders.extend(peers.iter().cloned());
            let asking = leaders.iter().map(|it| ask(&*replica.host, it, &hello, Kind::Join(join.clone())));
            let reports = join_all(asking).await;
            leaders = reports
                .into_iter()
                .flatten()
                .map(|report| report.leader)
                .filter(|it| !it.is_empty())
                .collect();
            sleep(ASK_EVERY).await;
        }
    }

    pub(crate) fn note_join(&self, Join { node, address }: Join) {
        if self.0.raft.is_leader() && node != self.node() {
            self.0.wishes.lock().joining.insert(node, address);
        }
    }
}
