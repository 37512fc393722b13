//! Handles orders until Enter is pressed. What is no order comes back after 10 s, 30 s, 1 m ...

use reentry_client::{Client, DEFAULT_ADDRESS, Delivery};

async fn bill(order: Delivery) -> Result<(), String> {
    let text = order.text().unwrap_or_default();
    println!("delivery {} of {text:?}", order.reconsume_times + 1);
    text.strip_prefix("order ").map(drop).ok_or(format!("{text:?} is no order"))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::connect(DEFAULT_ADDRESS).await?;
    let consumer = client.consumer("billing").subscribe("orders").push(bill).await?;
    tokio::task::spawn_blocking(|| std::io::stdin().read_line(&mut String::new())).await??;
    Ok(consumer.shutdown().await?)
}
