//! Copies the bytes of a client to the leader, and back.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{BoxFuture, Either, select};
use reentry_cluster::Stream;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, copy_buf, split};
use tokio::time::timeout;

/// As much as one TLS record holds.
pub(super) const BUFFER_SIZE: usize = 16 << 10;
/// A client that sends oneway and closes at once must have all of it read, though writes to it fail.
pub(super) const TIME_FOR_THE_REST: Duration = Duration::from_secs(2);

/// A stream to one of the leader's listeners.
pub(super) struct Upstream {
    pub stream: Box<dyn Stream>,
    /// A random number that stands for the term in which those serve.
    pub term: u64,
    /// It ends when this node no longer takes the other for its leader. That one may be silent.
    pub replaced: BoxFuture<'static, ()>,
}

async fn copy_and_close(from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) {
    _ = copy_buf(&mut BufReader::with_capacity(BUFFER_SIZE, from), &mut to).await;
    _ = to.shutdown().await;
}

/// When the client leaves, in whatever way, the stream to the leader is closed in good order. If that
/// stream just breaks, the leader knows that this node has gone, and counts nothing against the client.
pub(super) async fn relay(client: impl Stream, Upstream { stream, replaced, .. }: Upstream) {
    let ((from_client, to_client), (from_leader, to_leader)) = (split(client), split(stream));
    let requests = pin!(copy_and_close(from_client, to_leader));
    let responses = pin!(copy_and_close(from_leader, to_client));
    let relaying = async {
        match select(requests, responses).await {
            Either::Left(((), responses)) => responses.await,
            Either::Right(((), requests)) => _ = timeout(TIME_FOR_THE_REST, requests).await,
        }
    };
    select(pin!(relaying), replaced).await;
}
