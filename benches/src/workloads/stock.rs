//! Load over RocketMQ's gRPC API, with the calls and headers that its own clients use.

use std::cell::RefCell;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use futures_util::TryStreamExt;
use futures_util::stream::FuturesUnordered;
use reentry_proto::rocketmq::messaging_service_client::MessagingServiceClient;
use reentry_proto::rocketmq::receive_message_response::Content;
use reentry_proto::rocketmq::{self as mq, Code};
use tonic::Request;
use tonic::metadata::MetadataValue;
use tonic::transport::{Channel, Endpoint};

use super::Trial;
use super::native::PATIENCE;
use crate::load::{Latencies, Schedule, wait_for};
use crate::report::{Measurement, Stopwatch};

const RECEIVERS: usize = 8;

fn request<T>(message: T) -> Request<T> {
    let mut request = Request::new(message);
    for (name, value) in
        [("x-mq-client-id", "reentry-bench"), ("x-mq-language", "JAVA"), ("x-mq-client-version", "5.2.2")]
    {
        request.metadata_mut().insert(name, MetadataValue::from_static(value));
    }
    request
}

fn require_ok(status: Option<mq::Status>) -> Result<()> {
    let status = status.unwrap_or_default();
    ensure!(status.code() == Code::Ok, "the server said {:?}: {}", status.code(), status.message);
    Ok(())
}

async fn all<F: Future<Output = Result<()>>>(work: impl IntoIterator<Item = F>) -> Result<()> {
    work.into_iter().collect::<FuturesUnordered<_>>().try_collect().await
}

impl Trial<'_> {
    async fn stock_client(&self) -> Result<(MessagingServiceClient<Channel>, Option<mq::Resource>)> {
        let channel = Endpoint::new(format!("http://{}", self.server.grpc_address()?))?.connect().await?;
        let name = mq::Resource { name: self.topic.clone(), ..Default::default() };
        Ok((MessagingServiceClient::new(channel).max_decoding_message_size(usize::MAX), Some(name)))
    }

    pub(super) async fn unary(&mut self, in_flight: usize, rate: Option<u32>) -> Result<Measurement> {
        let (client, topic) = self.stock_client().await?;
        let (stopwatch, schedule) =
            (Stopwatch::start(Some(self.server)), Schedule::new(self.options.duration(), rate));
        let (schedule, bodies, latencies) =
            (RefCell::new(schedule), RefCell::new(&mut self.bodies), RefCell::new(Latencies::new()));
        let next = || schedule.borrow_mut().next();
        let sender = async |mut client: MessagingServiceClient<Channel>| {
            while let Some(intended) = next() {
                wait_for(intended).await;
                let system = mq::SystemProperties {
                    message_id: format!("{:034X}", bodies.borrow().made()),
                    message_type: mq::MessageType::Normal.into(),
                    body_encoding: mq::Encoding::Identity.into(),
                    born_timestamp: Some(SystemTime::now().into()),
                    born_host: "localhost".into(),
                    ..Default::default()
                };
                let body = bodies.borrow_mut().make();
                let message = mq::Message {
                    topic: topic.clone(),
                    system_properties: Some(system),
                    body,
                    ..Default::default()
                };
                require_ok(
                    client
                        .send_message(request(mq::SendMessageRequest { messages: vec![message] }))
                        .await?
                        .into_inner()
                        .status,
                )?;
                latencies.borrow_mut().record_since(intended);
            }
            Ok(())
        };
        all((0..in_flight).map(|_| sender(client.clone()))).await?;
        let latencies = latencies.into_inner();
        Ok(stopwatch.stop(&self.name, self.bodies.made(), self.bodies.size(), Some(&latencies)))
    }

    pub(super) async fn receive(&mut self) -> Result<Measurement> {
        let (client, name) = self.stock_client().await?;
        let poll = mq::ReceiveMessageRequest {
            group: name.clone(),
            message_queue: Some(mq::MessageQueue { topic: name.clone(), ..Default::default() }),
            batch_size: 32,
            invisible_duration: Some(Duration::from_secs(60).try_into()?),
            long_polling_timeout: Some(Duration::from_millis(10).try_into()?),
            ..Default::default()
        };
        let (bodies, stopwatch) = (RefCell::new(&mut self.bodies), Stopwatch::start(Some(self.server)));
        let ack = async |message: mq::Message| {
            bodies.borrow_mut().arrive(&message.body)?;
            let system = message.system_properties.unwrap_or_default();
            let receipt_handle = system.receipt_handle.unwrap_or_default();
            let entries =
                vec![mq::AckMessageEntry { message_id: system.message_id, receipt_handle, lite_topic: None }];
            let ack = mq::AckMessageRequest { group: name.clone(), topic: name.clone(), entries };
            require_ok(client.clone().ack_message(request(ack)).await?.into_inner().status)
        };
        let receiver = async || {
            let mut last_message = Instant::now();
            while bodies.borrow().missing() > 0 {
                ensure!(last_message.elapsed() < PATIENCE, "a message that was sent never arrived");
                let mut responses = client.clone().receive_message(request(poll.clone())).await?.into_inner();
                let mut acks = Vec::new();
                while let Some(response) = responses.message().await? {
                    match response.content {
                        Some(Content::Message(message)) => acks.push(ack(message)),
                        Some(Content::Status(status)) if status.code() != Code::MessageNotFound => {
                            require_ok(Some(status))?
                        }
                        _ => {}
                    }
                }
                if !acks.is_empty() {
                    last_message = Instant::now();
                }
                all(acks).await?;
            }
            Ok(())
        };
        all((0..RECEIVERS).map(|_| receiver())).await?;
        Ok(stopwatch.stop("receive", self.bodies.made(), self.bodies.size(), None))
    }
}
