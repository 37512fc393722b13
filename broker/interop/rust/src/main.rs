//! Drives the `rocketmq` crate for the scenarios.

use std::collections::HashMap;
use std::error::Error;
use std::time::Duration;

use rocketmq::conf::{ClientOption, ProducerOption, SimpleConsumerOption};
use rocketmq::model::common::{FilterExpression, FilterType};
use rocketmq::model::message::{Message, MessageBuilder, MessageView};
use rocketmq::model::transaction::{Transaction, TransactionResolution};
use rocketmq::{Producer, SimpleConsumer};
use serde_json::{Value, from_value, json};

type Result<T = Value> = std::result::Result<T, Box<dyn Error>>;

#[derive(Default)]
struct Driver {
    producer: Option<Producer>,
    consumer: Option<(SimpleConsumer, String, FilterExpression)>,
    received: HashMap<String, MessageView>,
}

fn text<'a>(request: &'a Value, field: &str) -> &'a str {
    request[field].as_str().unwrap_or_default()
}

fn seconds(request: &Value, field: &str) -> Duration {
    Duration::from_secs(request[field].as_u64().unwrap_or_default())
}

fn connection() -> ClientOption {
    let mut option = ClientOption::default();
    option.set_access_url(std::env::args().nth(1).unwrap_or_default());
    if let (Ok(user), Ok(secret)) = (std::env::var("DRIVER_USER"), std::env::var("DRIVER_SECRET")) {
        option.set_access_key(user);
        option.set_secret_key(secret);
    }
    option
}

fn describe(message: &MessageView) -> Value {
    json!({
        "id": message.message_id(), "topic": message.topic(), "body": String::from_utf8_lossy(message.body()),
        "tag": message.tag(), "keys": message.keys(), "properties": message.properties(),
        "group": message.message_group(), "attempt": message.delivery_attempt(),
    })
}

fn build(request: &Value, body: &str) -> Result<impl Message + use<>> {
    let mut message = MessageBuilder::builder().set_topic(text(request, "topic")).set_body(body.into());
    for (field, value) in request.as_object().into_iter().flatten() {
        message = match field.as_str() {
            "tag" => message.set_tag(text(request, field)),
            "group" => message.set_message_group(text(request, field)),
            "keys" => message.set_keys(from_value::<Vec<String>>(value.clone())?),
            "properties" => message.set_properties(from_value::<HashMap<String, String>>(value.clone())?),
            "deliver_at" => message.set_delivery_timestamp(from_value::<i64>(value.clone())? / 1000),
            "transaction" => message.enable_transaction(),
            _ => message,
        };
    }
    Ok(message.build()?)
}

impl Driver {
    async fn start_producer(&mut self, request: &Value) -> Result {
        let mut option = ProducerOption::default();
        option.set_topics(from_value::<Vec<String>>(request["topics"].clone())?);
        let checker = |_, message: MessageView| match message.body().starts_with(b"commit") {
            true => TransactionResolution::COMMIT,
            false => TransactionResolution::ROLLBACK,
        };
        let producer = Producer::new_transaction_producer(option, connection(), Box::new(checker))?;
        Ok(json!(self.producer.insert(producer).start().await?))
    }

    async fn send(&self, request: &Value) -> Result {
        let producer = self.producer.as_ref().ok_or("no producer")?;
        if let Ok(bodies) = from_value::<Vec<String>>(request["batch"].clone()) {
            let batch = bodies.iter().map(|body| build(request, body)).collect::<Result<_>>()?;
            return Ok(producer
                .batch_send(batch)
                .await?
                .iter()
                .map(|receipt| receipt.message_id())
                .collect());
        }
        let message = build(request, text(request, "body"))?;
        if request["transaction"].is_null() {
            return Ok(json!({ "id": producer.send(message).await?.message_id() }));
        }
        let transaction = producer.send_transaction_message(message).await?;
        let receipt = json!({ "id": transaction.message_id() });
        match text(request, "transaction") {
            "commit" => transaction.commit().await?,
            "rollback" => transaction.rollback().await?,
            _ => {}
        }
        Ok(receipt)
    }

    async fn start_consumer(&mut self, request: &Value) -> Result {
        let (mut option, mut connection) = (SimpleConsumerOption::default(), connection());
        option.set_topics(vec![text(request, "topic")]);
        option.set_consumer_group(text(request, "group"));
        connection.set_long_polling_timeout(seconds(request, "wait"));
        let mut consumer = SimpleConsumer::new(option, connection)?;
        consumer.start().await?;
        let kind = if request["sql"] == true { FilterType::Sql } else { FilterType::Tag };
        self.consumer = Some((
            consumer,
            text(request, "topic").into(),
            FilterExpression::new(kind, text(request, "filter")),
        ));
        Ok(Value::Null)
    }

    async fn handle(&mut self, request: &Value) -> Result {
        match (text(request, "op"), &self.consumer) {
            ("producer", _) => self.start_producer(request).await,
            ("send", _) => self.send(request).await,
            ("simple", _) => self.start_consumer(request).await,
            ("receive", Some((consumer, topic, filter))) => {
                let most = from_value(request["max"].clone())?;
                let messages = consumer.receive_with(topic, filter, most, seconds(request, "lease")).await?;
                let described = messages.iter().map(describe).collect();
                self.received
                    .extend(messages.into_iter().map(|message| (message.message_id().into(), message)));
                Ok(described)
            }
            ("ack", Some((consumer, ..))) => {
                Ok(json!(consumer.ack(&self.received[text(request, "id")]).await?))
            }
            (other, _) => Err(format!("cannot {other}").into()),
        }
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let mut driver = Driver::default();
    for line in std::io::stdin().lines() {
        match driver.handle(&serde_json::from_str(&line?)?).await {
            Ok(result) => println!("@{}", json!({ "ok": result })),
            Err(error) => println!("@{}", json!({ "error": format!("{error:?}") })),
        }
    }
    Ok(())
}
