//! Polls for orders and settles each by hand, until none has come for five seconds.

use std::time::Duration;

use reentry_client::{Client, DEFAULT_ADDRESS, Failure};

const LEASE: Duration = Duration::from_secs(30);
const WAIT: Duration = Duration::from_secs(5);

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let consumer =
        Client::connect(DEFAULT_ADDRESS).await?.consumer("shipping").subscribe("orders").simple().await?;
    while let orders @ [_, ..] = &consumer.receive(16, LEASE, WAIT).await?[..] {
        for order in orders {
            if order.body.starts_with(b"order ") {
                consumer.extend(order, 2 * LEASE).await?;
                println!("shipping {:?}", order.text());
                consumer.ack(order).await?;
            } else {
                consumer.nack(order, Failure::new("this is no order").dead_letter()).await?;
            }
        }
    }
    Ok(consumer.close().await?)
}
