//! The task that carries a producer's [`Ledger`] to the broker and back.

use std::future::pending;
use std::pin::pin;

use reentry_proto::v1;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;

use super::ledger::{Command, Ledger};
use crate::client::{CONNECT_TIMEOUT, Pause};
use crate::{Client, Error, Result};

struct Connection {
    requests: mpsc::Sender<v1::PublishRequest>,
    responses: Streaming<v1::PublishResponse>,
}

struct Driver {
    client: Client,
    ledger: Ledger,
    /// Until every clone of the producer is gone.
    inbox: Option<mpsc::UnboundedReceiver<Command>>,
}

/// Runs until the producer is dropped and all that it was given is dealt with.
pub(super) async fn run(client: Client, inbox: mpsc::UnboundedReceiver<Command>, ledger: Ledger) {
    let mut driver = Driver { client, ledger, inbox: Some(inbox) };
    while let Some(connection) = driver.connect().await {
        let Err(error) = driver.converse(connection).await else { return };
        driver.ledger.connection_lost(&error, Instant::now());
    }
}

async fn open(client: Client) -> Result<Connection> {
    // One request is built ahead at most, so a batch holds all that gathered while the last left.
    let (requests, outbox) = mpsc::channel(1);
    let mut broker = client.broker_on_new_connection().await?;
    let opened = timeout(CONNECT_TIMEOUT, broker.publish(ReceiverStream::new(outbox))).await;
    let responses =
        opened.map_err(|_| Error::TimedOut(CONNECT_TIMEOUT))?.map_err(|status| client.error(&status))?;
    Ok(Connection { requests, responses: responses.into_inner() })
}

async fn at(time: Option<Instant>) {
    match time {
        Some(time) => sleep_until(time).await,
        None => pending().await,
    }
}

async fn next_command(inbox: &mut Option<mpsc::UnboundedReceiver<Command>>) -> Option<Command> {
    match inbox {
        Some(inbox) => inbox.recv().await,
        None => pending().await,
    }
}

impl Driver {
    fn accept(&mut self, first: Option<Command>) {
        match (first, &mut self.inbox) {
            (Some(first), Some(inbox)) => {
                let rest = std::iter::from_fn(|| inbox.try_recv().ok());
                std::iter::once(first).chain(rest).for_each(|command| self.ledger.accept(command));
            }
            _ => {
                self.inbox = None;
                // Closing the connection early could cut off the last oneway messages.
                self.ledger.accept(Command::Flush(oneshot::channel().0));
            }
        }
    }

    /// Connects once there is something to send. Gives `None` when there never will be.
    async fn connect(&mut self) -> Option<Connection> {
        let (mut pause, mut last_error) = (Pause::default(), None);
        loop {
            self.ledger.expire(
                false,
                last_error.as_ref().unwrap_or(&self.ledger.timed_out()),
                Instant::now(),
            );
            if !self.ledger.has_waiting() {
                let first = self.inbox.as_mut()?.recv().await;
                self.accept(first);
                continue;
            }
            let (client, pause, failed_before) = (self.client.clone(), &mut pause, last_error.is_some());
            let mut opening = pin!(async move {
                if failed_before {
                    pause.wait().await;
                }
                open(client).await
            });
            last_error = Some(loop {
                tokio::select! {
                    opened = &mut opening => match opened {
                        Ok(connection) => return Some(connection),
                        Err(error) => break error,
                    },
                    first = next_command(&mut self.inbox) => self.accept(first),
                    () = at(self.ledger.first_deadline(false, Instant::now())) => {
                        let error = last_error.clone().unwrap_or(self.ledger.timed_out());
                        self.ledger.expire(false, &error, Instant::now());
                    }
                }
            });
        }
    }

    async fn converse(&mut self, Connection { requests, mut responses }: Connection) -> Result<()> {
        while self.inbox.is_some() || !self.ledger.is_idle() {
            let first_timeout = self.ledger.first_timeout();
            let alarm =
                first_timeout.into_iter().chain(self.ledger.first_deadline(true, Instant::now())).min();
            tokio::select! {
                // Answers first, so that one which has arrived is never taken for late.
                biased;
                response = responses.message() => {
                    let response = response.map_err(|status| self.client.error(&status))?;
                    self.ledger.answered(response.ok_or_else(|| self.client.stream_ended())?);
                }
                () = at(alarm) => {
                    if alarm == first_timeout {
                        return Err(self.ledger.timed_out());
                    }
                    self.ledger.expire(true, &self.ledger.timed_out(), Instant::now());
                }
                permit = requests.reserve(), if self.ledger.has_waiting() => {
                    permit.map_err(|_| self.client.stream_ended())?.send(self.ledger.next_request(Instant::now()));
                }
                first = next_command(&mut self.inbox) => self.accept(first),
            }
        }
        Ok(())
    }
}
