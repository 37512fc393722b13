//! The task that does a producer's I/O. It sends what the [`Ledger`] has waiting, and reconnects.

use std::future::pending;
use std::pin::pin;

use reentry_proto::v1;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;

use super::ledger::{Command, Ledger, Link};
use crate::dialler::CONNECT_TIMEOUT;
use crate::error::{Error, Result};
use crate::transport::{Backoff, Transport};

struct Connection {
    requests: mpsc::Sender<v1::PublishRequest>,
    responses: Streaming<v1::PublishResponse>,
}

struct Driver {
    transport: Transport,
    ledger: Ledger,
    /// It becomes `None` when every clone of the producer is gone.
    inbox: Option<mpsc::UnboundedReceiver<Command>>,
}

/// Runs until the producer is dropped and each of its sends has a result.
pub(super) async fn run(transport: Transport, inbox: mpsc::UnboundedReceiver<Command>, ledger: Ledger) {
    let mut driver = Driver { transport, ledger, inbox: Some(inbox) };
    while let Some(connection) = driver.connect().await {
        let Err(error) = driver.exchange(connection).await else { return };
        driver.ledger.connection_lost(&error, Instant::now());
    }
}

async fn open(transport: Transport) -> Result<Connection> {
    // At most one request is built ahead. So a request holds all that gathered while the last one was sent.
    let (requests, outgoing) = mpsc::channel(1);
    let mut broker = transport.broker_on_new_connection().await?;
    let responses = transport.within(CONNECT_TIMEOUT, broker.publish(ReceiverStream::new(outgoing))).await?;
    Ok(Connection { requests, responses: responses.into_inner() })
}

/// With no time, it never ends.
async fn wait_until(time: Option<Instant>) {
    match time {
        Some(time) => sleep_until(time).await,
        None => pending().await,
    }
}

/// Gives `None` once, when the producer is gone. After that it never ends.
async fn next_command(inbox: &mut Option<mpsc::UnboundedReceiver<Command>>) -> Option<Command> {
    match inbox {
        Some(inbox) => inbox.recv().await,
        None => pending().await,
    }
}

impl Driver {
    /// Takes `first`, and every command that is ready behind it. `None` means that the producer is gone.
    fn accept(&mut self, first: Option<Command>) {
        let (Some(first), Some(inbox)) = (first, &mut self.inbox) else {
            self.inbox = None;
            // A last flush keeps the connection open, because closing it early could cut off oneway messages.
            let (done, _) = oneshot::channel();
            self.ledger.accept(Command::Flush(done));
            return;
        };
        self.ledger.accept(first);
        while let Ok(command) = inbox.try_recv() {
            self.ledger.accept(command);
        }
    }

    /// Fails the sends whose time has run out while there is no connection.
    fn expire_disconnected(&mut self, connect_error: Option<&Error>) {
        let timed_out = self.ledger.timed_out();
        self.ledger.expire(Link::Disconnected, connect_error.unwrap_or(&timed_out), Instant::now());
    }

    /// Connects once there is something to send. Gives `None` when there never will be.
    async fn connect(&mut self) -> Option<Connection> {
        let mut backoff = Backoff::default();
        let mut last_error = None;
        loop {
            self.expire_disconnected(last_error.as_ref());
            if !self.ledger.has_waiting() {
                let first = self.inbox.as_mut()?.recv().await;
                self.accept(first);
                continue;
            }
            match self.try_to_connect(&mut backoff, last_error.as_ref()).await {
                Ok(connection) => return Some(connection),
                Err(error) => last_error = Some(error),
            }
        }
    }

    /// Tries once. Meanwhile it goes on taking new sends, and failing those whose time runs out.
    async fn try_to_connect(
        &mut self,
        backoff: &mut Backoff,
        last_error: Option<&Error>,
    ) -> Result<Connection> {
        let transport = self.transport.clone();
        let mut opening = pin!(async move {
            if last_error.is_some() {
                backoff.wait().await;
            }
            open(transport).await
        });
        loop {
            let deadline = self.ledger.first_deadline(Link::Disconnected, Instant::now());
            tokio::select! {
                result = &mut opening => return result,
                first = next_command(&mut self.inbox) => self.accept(first),
                () = wait_until(deadline) => self.expire_disconnected(last_error),
            }
        }
    }

    /// Uses one connection, until the producer has finished or the connection fails.
    async fn exchange(&mut self, Connection { requests, mut responses }: Connection) -> Result<()> {
        while self.inbox.is_some() || !self.ledger.is_idle() {
            let response_deadline = self.ledger.first_timeout();
            let waiting_deadline = self.ledger.first_deadline(Link::Connected, Instant::now());
            let earliest = [response_deadline, waiting_deadline].into_iter().flatten().min();
            tokio::select! {
                // Responses come first, so that one which has arrived is never taken to be late.
                biased;
                response = responses.message() => {
                    let response = response.map_err(|status| self.transport.error(&status))?;
                    let response = response.ok_or_else(|| self.transport.stream_ended())?;
                    self.ledger.handle_response(response);
                }
                () = wait_until(earliest) => {
                    if earliest == response_deadline {
                        return Err(self.ledger.timed_out());
                    }
                    self.ledger.expire(Link::Connected, &self.ledger.timed_out(), Instant::now());
                }
                permit = requests.reserve(), if self.ledger.has_waiting() => {
                    let permit = permit.map_err(|_| self.transport.stream_ended())?;
                    permit.send(self.ledger.next_request(Instant::now()));
                }
                first = next_command(&mut self.inbox) => self.accept(first),
            }
        }
        Ok(())
    }
}
