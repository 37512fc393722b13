//! Messages that are delivered only if their transaction commits.

use std::time::Duration;

use reentry_proto::v1::{self, outgoing::Timing};
use tokio_util::task::AbortOnDropHandle;
use tonic::Streaming;

use crate::client::Client;
use crate::error::{Error, Result, SendError};
use crate::message::{Delivery, Message};
use crate::producer::{Producer, Receipt};
use crate::transport::Backoff;

/// A message that is stored, but which no consumer sees until it is committed.
///
/// If it is dropped, or the program dies, the broker asks a [`TransactionChecker`] what to do.
#[derive(Debug)]
#[must_use = "the message is not delivered until the transaction is committed"]
pub struct Transaction {
    client: Client,
    topic: String,
    receipt: Receipt,
}

/// How a transaction ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resolution {
    /// Deliver its message.
    Commit,
    /// Drop its message.
    Rollback,
    /// Ask again later.
    Unknown,
}

/// Answers the broker's questions about open transactions, until it is dropped.
#[derive(Debug)]
#[must_use = "checks are answered only while this is kept"]
pub struct TransactionChecker {
    _task: AbortOnDropHandle<()>,
}

impl Transaction {
    /// The receipt for its message. The ticket is the transaction's id.
    pub fn receipt(&self) -> &Receipt {
        &self.receipt
    }

    /// Lets consumers have the message.
    pub async fn commit(self) -> Result<()> {
        self.client.end_transaction(&self.topic, &self.receipt.ticket.unwrap_or_default(), true).await
    }

    /// Drops the message.
    pub async fn rollback(self) -> Result<()> {
        self.client.end_transaction(&self.topic, &self.receipt.ticket.unwrap_or_default(), false).await
    }
}

impl Producer {
    /// Sends a message as [`Producer::send`] does, but holds it back until it is committed.
    pub async fn begin(&self, message: Message) -> Result<Transaction, SendError> {
        if message.timing.is_some() {
            let reason = Error::invalid("a message in a transaction cannot be delayed".into());
            return Err(SendError { message: message.into(), reason, may_be_stored: false });
        }
        let topic = message.topic.clone();
        match self.send(Message { timing: Some(Timing::Transaction(0)), ..message }).await {
            Ok(receipt) => {
                let client = Client { transport: self.transport.clone() };
                Ok(Transaction { client, topic, receipt })
            }
            Err(mut error) => {
                // The caller gets the message back as it was given.
                error.message.timing = None;
                Err(error)
            }
        }
    }
}

impl Client {
    /// Commits or rolls back the transaction whose id is `ticket`. Saying the same twice is harmless.
    pub async fn end_transaction(&self, topic: &str, ticket: &str, commit: bool) -> Result<()> {
        let transaction = Some(v1::Ticket { topic: topic.into(), ticket: ticket.into() });
        let request = v1::EndTransactionRequest { transaction, commit };
        self.transport
            .call(Duration::ZERO, async || self.transport.broker().end_transaction(request.clone()).await)
            .await?;
        Ok(())
    }

    /// Has `check` decide the transactions of `topic` that stay open: after 6 s, then every 30 s.
    pub async fn check_transactions<F, R>(
        &self,
        topic: impl Into<String>,
        check: F,
    ) -> Result<TransactionChecker>
    where
        F: Fn(Delivery) -> R + Send + Sync + 'static,
        R: Future<Output = Resolution> + Send + 'static,
    {
        let client = self.clone();
        let topic = topic.into();
        let mut checks = client.open_checks(&topic).await?;
        let task = tokio::spawn(async move {
            let mut backoff = Backoff::default();
            loop {
                while let Ok(Some(v1::TransactionCheck { ticket, message })) = checks.message().await {
                    // The check runs on a task of its own, so that a panic only leaves the outcome unknown.
                    let checking = tokio::spawn(check(Delivery::from(message.unwrap_or_default())));
                    let commit = match checking.await {
                        Ok(Resolution::Commit) => true,
                        Ok(Resolution::Rollback) => false,
                        Ok(Resolution::Unknown) | Err(_) => continue,
                    };
                    if let Err(error) = client.end_transaction(&topic, &ticket, commit).await {
                        tracing::warn!("cannot end a transaction of {topic}: {error}");
                    }
                }
                backoff.wait().await;
                if let Ok(reopened) = client.open_checks(&topic).await {
                    checks = reopened;
                }
            }
        });
        Ok(TransactionChecker { _task: AbortOnDropHandle::new(task) })
    }

    async fn open_checks(&self, topic: &str) -> Result<Streaming<v1::TransactionCheck>> {
        let request = v1::CheckTransactionsRequest { topic: topic.into() };
        self.transport
            .call(Duration::ZERO, async || self.transport.broker().check_transactions(request.clone()).await)
            .await
    }
}
