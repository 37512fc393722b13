//! `reentry demo --cluster`: the leader dies while a message waits for its retry.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use reentry::text::units::TextDuration;
use reentry_client::admin::NodeRole;
use reentry_client::{Client, Failure, Message, Outcome};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::countdown::with_countdown;
use super::processes::{Node, start_nodes};
use crate::cli::cluster::print_nodes;
use crate::cli::output::{Format, print};

const TOPIC: &str = "orders";
const GROUP: &str = "billing";
const ORDER: &str = "order 1";
const DELAY: Duration = Duration::from_secs(10);
/// It is still longer than an election.
const FAST_DELAY: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_secs(30);
const LOOK_EVERY: Duration = Duration::from_millis(50);

pub async fn run(directory: &Path, is_fast: bool, stays: bool, interrupted: CancellationToken) -> Result<()> {
    let mut nodes = start_nodes(directory).await?;
    print(format_args!("Three processes are running, with their logs in {}.", directory.display()))?;
    let steps = async {
        let client = found_cluster(&nodes).await?;
        let survivor = lose_leader(&client, &mut nodes, if is_fast { FAST_DELAY } else { DELAY }).await?;
        if stays {
            print(format_args!("\nLook at it in http://{survivor}/#/cluster, and press Ctrl-C to end."))?;
        }
        Ok(print("\nTo run a cluster of your own, see docs/cluster.md.")?)
    };
    let finished = interrupted.run_until_cancelled(steps).await;
    if stays && matches!(finished, Some(Ok(()))) {
        interrupted.cancelled().await;
    }
    // The directory can be removed only when no node writes to it.
    for node in &mut nodes {
        _ = node.process.kill().await;
    }
    finished.context("interrupted")?
}

/// Gives the address of the leader, once it has so many followers.
async fn until_led(client: &Client, followers: usize) -> Result<String> {
    let began = Instant::now();
    loop {
        let nodes = client.admin().cluster_nodes().await?;
        let with_role = |role| nodes.iter().filter(move |node| node.role() == role);
        if let Some(leader) = with_role(NodeRole::Leader).next()
            && with_role(NodeRole::Follower).count() == followers
        {
            return Ok(leader.address.clone());
        }
        ensure!(began.elapsed() < PATIENCE, "the nodes have not elected a leader");
        sleep(LOOK_EVERY).await;
    }
}

/// Gives a client that knows all nodes.
async fn found_cluster(nodes: &[Node]) -> Result<Client> {
    Client::connect(&nodes[0].grpc).await?.admin().init_cluster().await?;
    let client = Client::connect(&Vec::from_iter(nodes.iter().map(|node| &*node.grpc)).join(",")).await?;
    until_led(&client, nodes.len() - 1).await?;
    print("They are now a cluster:\n")?;
    print_nodes(&client.admin(), Format::Text).await?;
    Ok(client)
}

/// Gives the address of a console that is still there.
async fn lose_leader(client: &Client, nodes: &mut [Node], delay: Duration) -> Result<String> {
    let producer = client.producer();
    producer.send(Message::new(TOPIC, ORDER)).await?;
    print(format_args!("\n{ORDER} is on the disks of a majority. The group \"{GROUP}\" consumes it:"))?;
    let consumer = || client.consumer(GROUP).name("worker").subscribe(TOPIC).stream();
    let mut first_consumer = consumer().await?;
    let (_, lease) = first_consumer.next().await?;
    let failed_at = Instant::now();
    let tell = |what: String| print(format_args!("  {:5.1} s  {what}", failed_at.elapsed().as_secs_f64()));
    lease.settle(Failure::new("the card was declined").retry_after(delay));
    // This waits until the failure is committed.
    first_consumer.close().await?;
    tell(format!("{ORDER}  delivery 1  RECONSUME_LATER: back in {}", TextDuration(delay)))?;

    let old_leader = until_led(client, nodes.len() - 1).await?;
    let victim = nodes.iter_mut().find(|node| node.address == old_leader).context("the leader is unknown")?;
    victim.process.kill().await?;
    tell(format!("the leader {old_leader} is killed with SIGKILL"))?;
    let new_leader = until_led(client, nodes.len() - 2).await?;
    tell(format!("{new_leader} leads"))?;

    let due = failed_at + delay;
    let mut second_consumer = consumer().await?;
    let retry = with_countdown(timeout(delay + PATIENCE, second_consumer.next()), ORDER, Some(due)).await;
    let (order, lease) = retry.context("the retry has not come")??;
    let (number, lateness) = (order.reconsume_times + 1, due.elapsed().as_millis());
    tell(format!("{ORDER}  delivery {number}  success, {lateness} ms after it was due"))?;
    lease.settle(Outcome::Success);
    second_consumer.close().await?;

    print("\nTwo nodes go on:\n")?;
    print_nodes(&client.admin(), Format::Text).await?;
    let survivor = nodes.iter().find(|node| node.address == new_leader).context("the leader is unknown")?;
    Ok(survivor.http.clone())
}
