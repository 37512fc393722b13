//! The processes of the demo's cluster.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, bail};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::cli::signals::end_with_this_process;

const NODES: usize = 3;

/// Dropping it kills the process.
pub struct Node {
    /// Its `cluster_address`.
    pub address: String,
    pub grpc: String,
    pub http: String,
    pub process: Child,
}

/// Starts three nodes that wait for `reentry cluster init`.
pub async fn start_nodes(directory: &Path) -> Result<Vec<Node>> {
    reentry::make_cluster_key(&directory.join("cluster.key"))?;
    // Each port is held until its node starts, so that no other node takes it for a free one.
    let mut held = Vec::new();
    let mut addresses = Vec::new();
    for _ in 0..NODES {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("cannot find a free port")?;
        addresses.push(listener.local_addr()?.to_string());
        held.push(listener);
    }
    let mut nodes = Vec::new();
    for (listener, address) in held.into_iter().zip(&addresses) {
        drop(listener);
        nodes.push(start(directory, nodes.len() + 1, address, &addresses.join(",")).await?);
    }
    Ok(nodes)
}

async fn start(directory: &Path, number: usize, address: &str, peers: &str) -> Result<Node> {
    let log = directory.join(format!("node-{number}.log"));
    let mut command = Command::new(std::env::current_exe()?);
    // The user's own settings are for another broker.
    command.env_clear().current_dir(directory).kill_on_drop(true);
    command.args(["serve", "--data-dir", &format!("node-{number}"), "--segment-size", "1MiB"]);
    command.args(["--grpc-port", "0", "--http-port", "0", "--classic-port", "off", "--amqp-port", "off"]);
    command.args(["--cluster-key", "cluster.key", "--cluster-address", address, "--cluster-peers", peers]);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(File::create(&log)?);
    end_with_this_process(&mut command);
    let mut process = command.spawn().context("cannot start a node")?;

    let mut ready = String::new();
    BufReader::new(process.stdout.take().context("the node has no pipe")?).read_line(&mut ready).await?;
    let port = |name| ready.split(' ').find_map(|part| part.strip_prefix(name)).map(str::to_owned);
    let Some((grpc, http)) = port("grpc=").zip(port("http=")) else {
        bail!("node {number} has not started: {}", fs::read_to_string(log)?.trim());
    };
    Ok(Node { address: address.into(), grpc, http, process })
}
