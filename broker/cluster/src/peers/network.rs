//! Raft's way to the other nodes. Heartbeats, entries, votes and seeds each have connections of their own.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, StreamExt, TryStreamExt};
use openraft::RaftNetworkFactory;
use openraft::base::{BoxFuture, BoxStream};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{
    Backoff, NetBackoff, NetSnapshot, NetStreamAppend, NetTransferLeader, NetVote, RPCOption,
};
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse,
    VoteRequest, VoteResponse,
};
use openraft::type_config::alias::SnapshotOf;
use reentry_engine::Time;

use super::appends::Appending;
use super::link::{self, Link, malformed, within};
use super::seeding::send_seed;
use super::wire::hello::Purpose;
use super::wire::{Canvass, Handover, answer, call};
use crate::raft::ArrivedSeed;
use crate::raft::convert::{our_id, our_vote, raft_vote};
use crate::raft::types::{RaftVote, Types};
use crate::replica::Replica;

/// A follower may take so many election timeouts to sync what it is sent.
const TIMEOUTS_FOR_ENTRIES: u32 = 6;

pub(crate) struct Network(pub Arc<Replica>);

pub(crate) struct Peer {
    replica: Arc<Replica>,
    node: u64,
    address: String,
    /// How long it may take to answer an append.
    patience: Duration,
    appends: Option<Link>,
}

fn unreachable(error: io::Error) -> Unreachable<Types> {
    Unreachable::new(&error)
}

impl Network {
    fn peer(&self, node: u64, address: &str, timeouts: u32) -> Peer {
        let patience = self.0.settings.election_timeout * timeouts;
        Peer { replica: self.0.clone(), node, address: address.into(), patience, appends: None }
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    async fn new_client(&mut self, node: u64, address: &String) -> Peer {
        self.peer(node, address, TIMEOUTS_FOR_ENTRIES)
    }

    async fn new_heartbeat_client(&mut self, node: u64, address: &String) -> Peer {
        self.peer(node, address, 1)
    }
}

impl Peer {
    async fn dial(&self, purpose: Purpose) -> io::Result<Link> {
        let Replica { host, settings, .. } = &*self.replica;
        let hello = self.replica.hello(purpose, self.node);
        within(settings.election_timeout, link::dial(&**host, &self.address, &hello)).await
    }

    async fn call(&self, call: call::Kind) -> io::Result<answer::Kind> {
        let hello = self.replica.hello(Purpose::Calls, self.node);
        link::call(&*self.replica.host, &self.address, &hello, call, self.patience).await
    }

    async fn canvass(&self, canvass: Canvass) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let response = self.call(call::Kind::Canvass(canvass)).await.and_then(|answer| match answer {
            answer::Kind::Ballot(ballot) => {
                if let Some(time) = ballot.time {
                    self.replica.clock.lock().hear_from_voter(Time(time));
                }
                ballot.into_response()
            }
            _ => Err(malformed()),
        });
        Ok(response.map_err(unreachable)?)
    }
}

impl NetBackoff<Types> for Peer {
    fn backoff(&self) -> Option<Backoff> {
        None
    }
}

impl NetVote<Types> for Peer {
    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.canvass(Canvass::of(request, false)).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.canvass(Canvass::of(request, true)).await
    }
}

impl NetTransferLeader<Types> for Peer {
    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        self.call(call::Kind::Handover(Handover::of(&request))).await.map_err(unreachable)?;
        Ok(Ok(()))
    }
}

type Results<'s> = BoxStream<'s, Result<AppendResult<Types>, RPCError<Types>>>;

impl NetStreamAppend<Types> for Peer {
    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _: RPCOption,
    ) -> BoxFuture<'s, Result<Results<'s>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        Box::pin(async move {
            let link = match self.appends.take() {
                Some(link) => link,
                None => self.dial(Purpose::Appends).await.map_err(unreachable)?,
            };
            let appending = Appending::new(
                link,
                &mut self.appends,
                requests,
                self.replica.clone(),
                self.node,
                self.patience,
            );
            Ok(appending.into_results().map_err(|error| unreachable(error).into()).boxed())
        })
    }
}

impl NetSnapshot<Types> for Peer {
    type SnapshotData = Option<ArrivedSeed>;

    async fn full_snapshot(
        &mut self,
        vote: RaftVote,
        snapshot: SnapshotOf<Types, Self::SnapshotData>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let least = snapshot.meta.last_log_id.map_or(0, |id| our_id(id).index);
        let seeding = async {
            send_seed(self.dial(Purpose::Seed).await?, self.replica.clone(), our_vote(vote), least).await
        };
        tokio::select! {
            closed = cancel => Err(closed.into()),
            seeded = seeding => Ok(SnapshotResponse::new(raft_vote(seeded.map_err(unreachable)?))),
        }
    }
}
