//! Keeps the connection of a classic client open while the leader changes.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use futures_util::FutureExt;
use futures_util::future::{Either, select};
use parking_lot::Mutex;
use reentry_cluster::Stream;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, copy, sink, split};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::relay::{BUFFER_SIZE, TIME_FOR_THE_REST, Upstream};
use crate::listeners::classic::{Conversation, Framing, IDLE_LIMIT, Resumption};

/// A client does not notice a closed connection at once, and Go's waits out a request that it has sent meanwhile.
/// It is least likely to be sending one just as it gets its last response. A node that stops waits so long for that.
pub(super) const TIME_TO_LEAVE: Duration = Duration::from_millis(100);
/// A consumer follows each response with a poll, and pauses only after a refusal. So that poll is waited for.
const TIME_FOR_NEXT_POLLS: Duration = Duration::from_millis(20);

/// The bytes of one direction that have been read, and have not passed yet.
#[derive(Default)]
struct Flow {
    waiting: BytesMut,
    framing: Framing,
}

/// Which side has ended the exchange with one leader.
enum End {
    Client,
    Leader,
    /// This node is stopping.
    Node,
}

/// The client is still there, but this node is stopping or has no leader for it.
struct Unserved;

impl Flow {
    /// Gives false at the end of the stream. Cancelling it loses nothing.
    async fn read(&mut self, from: &mut (impl AsyncRead + Unpin)) -> bool {
        self.waiting.reserve(BUFFER_SIZE / 2);
        matches!(from.read_buf(&mut self.waiting).await, Ok(1..))
    }
}

async fn write(to: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    if bytes.is_empty() {
        return Ok(());
    }
    timeout(IDLE_LIMIT, async { to.write_all(bytes).await.and(to.flush().await) }).await?
}

struct Keeper<R, W> {
    from_client: R,
    to_client: W,
    requests: Flow,
    conversation: Mutex<Conversation>,
    leaving: CancellationToken,
}

/// `find_leader` waits through an election, and gives `None` if no leader comes.
pub(super) async fn keep<F: Future<Output = Option<Upstream>>>(
    client: impl Stream,
    memory: Arc<Semaphore>,
    leaving: CancellationToken,
    find_leader: impl Fn() -> F,
) {
    let (from_client, to_client) = split(client);
    let conversation = Mutex::new(Conversation::new(memory));
    let mut keeper = Keeper { from_client, to_client, requests: Flow::default(), conversation, leaving };
    if let Some(Unserved) = keeper.run(find_leader).await {
        keeper.refuse_the_rest().await;
    }
    _ = timeout(TIME_FOR_THE_REST, keeper.to_client.shutdown()).await;
}

impl<R: AsyncRead + Unpin, W: AsyncWrite + Unpin> Keeper<R, W> {
    /// It ends with `None` if the connection is only to be closed.
    async fn run<F>(&mut self, find_leader: impl Fn() -> F) -> Option<Unserved>
    where
        F: Future<Output = Option<Upstream>>,
    {
        let leaving = self.leaving.clone();
        let find_leader = || leaving.run_until_cancelled(find_leader()).map(Option::flatten);
        let Some(mut leader) = find_leader().await else { return Some(Unserved) };
        let mut first_frames = Vec::new();
        loop {
            let term = leader.term;
            match self.exchange(leader, first_frames).await {
                End::Client => return None,
                End::Node => return Some(Unserved),
                End::Leader => {}
            }
            let Some(next) = find_leader().await else { return Some(Unserved) };
            if next.term == term {
                // Its listener has closed the connection on purpose.
                return None;
            }
            leader = next;
            let Resumption { for_leader, for_client } = self.conversation.get_mut().resume()?;
            write(&mut self.to_client, &for_client).await.ok()?;
            self.skip_rest_of_request().await?;
            if for_leader.is_empty() && self.requests.waiting.is_empty() {
                // The leader would close a connection that says nothing.
                drop(leader);
                timeout(IDLE_LIMIT, self.requests.read(&mut self.from_client)).await.ok()?.then_some(())?;
                let Some(next) = find_leader().await else { return Some(Unserved) };
                leader = next;
            }
            first_frames = for_leader;
        }
    }

    /// Also those requests that have not been read yet.
    async fn refuse_the_rest(&mut self) -> Option<()> {
        let (requests, conversation) = (&mut self.requests, self.conversation.get_mut());
        let wait = if conversation.has_polled() { TIME_FOR_NEXT_POLLS } else { Duration::ZERO };
        let until = Instant::now() + wait;
        loop {
            let count = conversation.follow_client(&mut requests.framing, &requests.waiting);
            requests.waiting.advance(count);
            if timeout_at(until, requests.read(&mut self.from_client)).await != Ok(true) {
                break;
            }
        }
        write(&mut self.to_client, &conversation.refuse_all()).await.ok()?;
        // To close with bytes unread would reset the connection, and the client could lose the refusals.
        let close = async {
            self.to_client.shutdown().await?;
            copy(&mut self.from_client, &mut sink()).await
        };
        timeout(TIME_TO_LEAVE, close).await.ok()?.ok().map(drop)
    }

    /// The start of it has gone to the last leader, and the client has been refused.
    async fn skip_rest_of_request(&mut self) -> Option<()> {
        let mut left = std::mem::take(&mut self.requests.framing).left_of_frame();
        loop {
            let skipped = left.min(self.requests.waiting.len());
            self.requests.waiting.advance(skipped);
            left -= skipped;
            if left == 0 {
                return Some(());
            }
            timeout(IDLE_LIMIT, self.requests.read(&mut self.from_client)).await.ok()?.then_some(())?;
        }
    }

    async fn exchange(
        &mut self,
        Upstream { stream, mut replaced, .. }: Upstream,
        first_frames: Vec<u8>,
    ) -> End {
        let Self { from_client, to_client, requests, conversation, leaving } = self;
        let conversation = &*conversation;
        let (mut from_leader, mut to_leader) = split(stream);
        let pass_requests = async {
            let mut passing = BytesMut::from(&*first_frames);
            loop {
                if write(&mut to_leader, &passing).await.is_err() {
                    return End::Leader;
                }
                let count = conversation.lock().follow_client(&mut requests.framing, &requests.waiting);
                passing = requests.waiting.split_to(count);
                if count == 0 {
                    // It shares its memory with what waits, which could otherwise not be used again.
                    passing = BytesMut::new();
                    if !requests.read(from_client).await {
                        _ = to_leader.shutdown().await;
                        return End::Client;
                    }
                }
            }
        };
        // This is never cancelled within a write, or the client would get half of a frame.
        let pass_responses = async {
            let mut responses = Flow::default();
            // A client that sends oneway and closes at once must have all of it read, though writes fail.
            let mut has_hung_up = false;
            let mut must_leave = pin!(async {
                leaving.cancelled().await;
                sleep(TIME_TO_LEAVE).await;
            });
            loop {
                let has_more = tokio::select! {
                    biased;
                    () = &mut must_leave, if responses.framing.left_of_frame() == 0 => return End::Node,
                    has_more = responses.read(&mut from_leader) => has_more,
                    () = &mut replaced => false,
                };
                if !has_more {
                    let may_go_on = responses.framing.left_of_frame() == 0 && !has_hung_up;
                    return if may_go_on { End::Leader } else { End::Client };
                }
                let count = conversation.lock().follow_leader(&mut responses.framing, &responses.waiting);
                match write(to_client, &responses.waiting[..count]).await {
                    Err(error) if error.kind() == io::ErrorKind::TimedOut => return End::Client,
                    written => has_hung_up |= written.is_err(),
                }
                responses.waiting.advance(count);
                let is_between_frames = count > 0 && responses.framing.left_of_frame() == 0;
                if is_between_frames && leaving.is_cancelled() && conversation.lock().awaits_only_polls() {
                    return End::Node;
                }
            }
        };
        match select(pin!(pass_requests), pin!(pass_responses)).await {
            Either::Left((End::Client, responses)) => {
                responses.await;
                End::Client
            }
            Either::Left((_, responses)) => responses.await,
            Either::Right((end, _)) => end,
        }
    }
}
