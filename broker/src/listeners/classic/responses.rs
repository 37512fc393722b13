//! The way of responses to a client: gathered, counted against the budget, and written.

use std::mem::take;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::StreamExt;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::peer::Peer;
use super::record::{Record, put_all};
use super::request::Outcome;
use super::wire::Command;
use crate::net::memory::Parcel;
use crate::service::{Commit, Service};

/// Clients send a heartbeat, or ask for routes, every 30 s.
pub(crate) const IDLE_LIMIT: Duration = Duration::from_secs(120);
const WORTH_A_WRITE: usize = 128 << 10;

/// A response whose records have yet to be encoded.
pub(super) type Ready = Outcome<(Command, Vec<Record>)>;

/// The frames that answer one read.
pub(super) struct Responses {
    pub at_once: Vec<u8>,
    on_commit: Vec<u8>,
    /// How much waited for the last commit. A buffer of that size seldom has to grow.
    last_size: usize,
    /// Whether more requests wait in the socket, so that the client loses nothing by a later answer.
    pub is_behind: bool,
    line: mpsc::Sender<(Parcel, Commit)>,
}

impl Responses {
    pub fn new(line: mpsc::Sender<(Parcel, Commit)>) -> Self {
        Self { at_once: Vec::new(), on_commit: Vec::new(), last_size: 0, is_behind: false, line }
    }

    pub fn put_on_commit(&mut self, response: &Command) {
        if self.on_commit.is_empty() {
            self.on_commit.reserve(self.last_size.min(WORTH_A_WRITE));
        }
        response.encode(&mut self.on_commit);
    }

    pub fn len(&self) -> usize {
        self.at_once.len() + self.on_commit.len()
    }

    pub fn is_worth_a_write(&self) -> bool {
        self.len() >= WORTH_A_WRITE
    }

    /// Hands what has gathered to the writer, and waits until there is room for more.
    pub async fn send(&mut self, peer: &Peer, service: &Service) -> Result<()> {
        if self.len() == 0 {
            return Ok(());
        }
        self.last_size = self.on_commit.len();
        let on_commit = peer.outflow.parcel(take(&mut self.on_commit));
        peer.send(take(&mut self.at_once)).await;
        // All that came together is answered together, once its effects are on disk.
        if !on_commit.as_ref().is_empty() {
            let commit =
                if self.is_behind { service.unhurried_commit_point() } else { service.commit_point() };
            self.line.send((on_commit, commit?)).await.ok().context("the client takes no responses")?;
        }
        Ok(peer.outflow.room_for(1).await?)
    }
}

/// About how large the frame of a response will be.
pub(super) fn size_of(ready: &Ready, request: &Command) -> usize {
    let Ok((response, records)) = ready else { return 0 };
    response.body.len() + records.iter().map(|record| record.size_for(request)).sum::<usize>()
}

pub(super) fn put_response(peer: &Peer, ready: Ready, request: &Command, out: &mut Vec<u8>) {
    let (response, records) = ready.unwrap_or_else(|fault| (peer.refuse(request, fault), Vec::new()));
    if !request.is_oneway() {
        response.answering(request).encode_with(out, |out| put_all(out, records, peer.store_host, request));
    }
}

/// Writes what is ready, and what waits for a commit once that has come. It ends with `waiting`.
pub(super) async fn write(
    mut writer: impl AsyncWrite + Unpin,
    mut waiting: mpsc::Receiver<(Parcel, Commit)>,
    mut outgoing: mpsc::Receiver<Parcel>,
) -> Result<()> {
    let committed = futures_util::stream::unfold(&mut waiting, async |waiting| {
        let (parcel, commit) = waiting.recv().await?;
        commit.wait().await.ok().map(|()| (parcel, waiting))
    });
    let mut committed = std::pin::pin!(committed);
    loop {
        let parcel = tokio::select! {
            parcel = committed.next() => parcel,
            parcel = outgoing.recv() => parcel,
        };
        let Some(parcel) = parcel else { return Ok(writer.shutdown().await?) };
        let writing = async { writer.write_all(parcel.as_ref()).await.and(writer.flush().await) };
        timeout(IDLE_LIMIT, writing).await??;
    }
}
