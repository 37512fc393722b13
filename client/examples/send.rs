//! Sends in each of the three modes. Run `reentry serve` first.

use reentry_client::{Client, DEFAULT_ADDRESS, Message};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let producer = Client::connect(DEFAULT_ADDRESS).await?.producer();

    let receipt = producer.send(Message::new("orders", "order 1").tag("paid").key("1")).await?;
    println!("order 1 is on disk as {}", receipt.message_id());

    for order in 2..=5 {
        let message = Message::new("orders", format!("order {order}"));
        let report = |order, result| match result {
            Ok(_) => println!("order {order} is on disk"),
            Err(error) => eprintln!("order {order} was not sent: {error}"),
        };
        producer.send_async_with(message, order, report).await;
    }

    producer.send_oneway(Message::new("orders", "not an order")).await;
    Ok(producer.flush().await?)
}
