//! One connection to RocketMQ's gRPC API, with the calls and headers that its own clients use.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use reentry_proto::rocketmq::messaging_service_client::MessagingServiceClient;
use reentry_proto::rocketmq::receive_message_response::Content;
use reentry_proto::rocketmq::{self as mq, Code};
use tonic::Request;
use tonic::metadata::{AsciiMetadataValue, MetadataValue};
use tonic::transport::{Channel, Endpoint};

/// Clones share the connection.
#[derive(Clone)]
pub struct Connection {
    client: MessagingServiceClient<Channel>,
    client_id: AsciiMetadataValue,
    filter: Option<Arc<mq::FilterExpression>>,
}

pub fn resource(name: &str) -> Option<mq::Resource> {
    Some(mq::Resource { name: name.into(), ..Default::default() })
}

fn require_ok(status: Option<mq::Status>) -> Result<()> {
    let status = status.unwrap_or_default();
    ensure!(status.code() == Code::Ok, "the server said {:?}: {}", status.code(), status.message);
    Ok(())
}

impl Connection {
    pub async fn open(address: &str, client_id: &str) -> Result<Self> {
        let channel = Endpoint::new(format!("http://{address}"))?.connect().await?;
        let client = MessagingServiceClient::new(channel).max_decoding_message_size(usize::MAX);
        Ok(Self { client, client_id: client_id.parse()?, filter: None })
    }

    pub fn with_filter(self, filter: mq::FilterExpression) -> Self {
        Self { filter: Some(filter.into()), ..self }
    }

    fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        let headers = request.metadata_mut();
        headers.insert("x-mq-client-id", self.client_id.clone());
        headers.insert("x-mq-language", MetadataValue::from_static("JAVA"));
        headers.insert("x-mq-client-version", MetadataValue::from_static("5.2.2"));
        request
    }

    pub async fn send(&mut self, message: mq::Message) -> Result<mq::SendResultEntry> {
        let request = self.request(mq::SendMessageRequest { messages: vec![message] });
        let mut response = self.client.send_message(request).await?.into_inner();
        require_ok(response.status)?;
        Ok(response.entries.pop().unwrap_or_default())
    }

    pub async fn commit(&mut self, topic: &str, sent: mq::SendResultEntry) -> Result<()> {
        let request = self.request(mq::EndTransactionRequest {
            topic: resource(topic),
            message_id: sent.message_id,
            transaction_id: sent.transaction_id,
            resolution: mq::TransactionResolution::Commit.into(),
            ..Default::default()
        });
        require_ok(self.client.end_transaction(request).await?.into_inner().status)
    }

    /// One long poll, as a simple consumer makes it.
    pub async fn receive(&mut self, group: &str, topic: &str, wait: Duration) -> Result<Vec<mq::Message>> {
        let request = self.request(mq::ReceiveMessageRequest {
            group: resource(group),
            message_queue: Some(mq::MessageQueue { topic: resource(topic), ..Default::default() }),
            filter_expression: self.filter.as_deref().cloned(),
            batch_size: 32,
            invisible_duration: Some(Duration::from_secs(60).try_into()?),
            long_polling_timeout: Some(wait.try_into()?),
            ..Default::default()
        });
        let mut responses = self.client.receive_message(request).await?.into_inner();
        let mut messages = Vec::new();
        while let Some(response) = responses.message().await? {
            match response.content {
                Some(Content::Message(message)) => messages.push(message),
                Some(Content::Status(status)) if status.code() != Code::MessageNotFound => {
                    require_ok(Some(status))?
                }
                _ => {}
            }
        }
        Ok(messages)
    }

    pub async fn ack(&mut self, group: &str, topic: &str, message: mq::Message) -> Result<()> {
        let system = message.system_properties.unwrap_or_default();
        let receipt_handle = system.receipt_handle.unwrap_or_default();
        let entries =
            vec![mq::AckMessageEntry { message_id: system.message_id, receipt_handle, lite_topic: None }];
        let request =
            self.request(mq::AckMessageRequest { group: resource(group), topic: resource(topic), entries });
        require_ok(self.client.ack_message(request).await?.into_inner().status)
    }
}
