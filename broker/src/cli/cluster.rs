//! `reentry cluster`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use bytesize::ByteSize;
use clap::Subcommand;
use futures_util::stream;
use reentry::text::json::{ClusterNode, NodeCheck};
use reentry::text::units::TextDuration;
use reentry_client::admin::{self, Admin, NodeRole};
use reentry_cluster::{Cluster, set_aside_folder};
use reentry_engine::Config;
use reentry_store::Directory;
use reentry_store::disk::OsDisk;
use tokio::time::{Instant, sleep};

use super::connection::Connection;
use super::output::{Format, print_listing, say};

/// Founding a cluster writes a snapshot, which takes a while on a large broker.
const TIME_TO_FOUND: Duration = Duration::from_mins(10);
const TIME_TO_CHANGE: Duration = Duration::from_secs(10);
const TIME_TO_SET_ASIDE: Duration = Duration::from_mins(1);
const LOOK_EVERY: Duration = Duration::from_millis(50);

#[derive(Subcommand)]
pub enum Command {
    /// Make the key that all nodes of a cluster share
    Key {
        /// A new file. Copy it to each node, and name it in cluster_key
        file: PathBuf,
    },
    /// Make the running broker, empty or not, a cluster of one. Other nodes then join it
    Init,
    /// Show each node, and how it is doing
    Status,
    /// Have the leader hand over
    Transfer {
        /// The cluster_address of the next leader [default: any follower that has caught up]
        node: Option<String>,
    },
    /// Move the leadership and the clients away from a node, before you stop it
    Drain {
        /// Its cluster_address
        node: String,
        /// The time that clients get to leave it. Classic clients ask for their routes every 30s
        #[arg(long, value_name = "DURATION", default_value = "35s")]
        wait: TextDuration,
        /// Let the node have clients again. A restart does that too
        #[arg(long, conflicts_with = "wait")]
        undo: bool,
    },
    /// Have a running node set its files aside, and get a new copy of everything
    Replace {
        /// Its cluster_address
        node: String,
    },
    /// Have each node read all of its segments, and compare the nodes
    Check,
    /// Take a node out of the cluster
    Remove {
        /// Its cluster_address
        node: String,
    },
    /// With the majority gone for good, make a stopped node a new cluster. It may lack acknowledged messages
    Recover {
        /// The data directory of that node
        #[arg(long, env = "REENTRY_DATA_DIR", value_name = "DIR")]
        data_dir: PathBuf,
    },
}

impl Command {
    pub async fn run(self, connection: Connection) -> Result<()> {
        let admin = async || anyhow::Ok(connection.open().await?.admin());
        match self {
            Self::Key { file } => reentry::make_cluster_key(&file)?,
            Self::Recover { data_dir } => recover(&data_dir)?,
            Self::Status => print_nodes(&admin().await?, connection.format()).await?,
            Self::Init => {
                let admin = admin().await?;
                admin.init_cluster().await?;
                let leader =
                    wait_for(&admin, leads, TIME_TO_FOUND, "the node does not lead yet").await?.address;
                say(format_args!(
                    "{leader} leads a new cluster. Nodes with empty data directories now join it"
                ));
            }
            Self::Transfer { node } => {
                let admin = admin().await?;
                let next = admin.transfer_leadership(node.as_deref()).await?;
                let has_taken_over = |node: &admin::ClusterNode| leads(node) && node.address == next;
                wait_for(&admin, has_taken_over, TIME_TO_CHANGE, &format!("{next} does not lead yet"))
                    .await?;
                say(format_args!("{next} leads"));
            }
            Self::Drain { node, undo: true, .. } => {
                admin().await?.undo_drain(&node).await?;
                say(format_args!("{node} takes clients again"));
            }
            Self::Drain { node, wait, .. } => drain(&admin().await?, &node, wait).await?,
            Self::Replace { node } => replace(&admin().await?, &node).await?,
            Self::Check => check(&admin().await?, connection.format()).await?,
            Self::Remove { node } => {
                admin().await?.remove_node(&node).await?;
                say(format_args!("{node} is out of the cluster, and can be stopped"));
            }
        }
        Ok(())
    }
}

fn leads(node: &admin::ClusterNode) -> bool {
    node.role() == NodeRole::Leader
}

/// Gives the first node that `is_wanted`, or fails with `if_late`.
async fn wait_for(
    admin: &Admin,
    is_wanted: impl Fn(&admin::ClusterNode) -> bool,
    patience: Duration,
    if_late: &str,
) -> Result<admin::ClusterNode> {
    let give_up_at = Instant::now() + patience;
    while Instant::now() < give_up_at {
        if let Some(node) = admin.cluster_nodes().await?.into_iter().find(&is_wanted) {
            return Ok(node);
        }
        sleep(LOOK_EVERY).await;
    }
    bail!("{if_late}; see `reentry cluster status`")
}

async fn drain(admin: &Admin, address: &str, wait: TextDuration) -> Result<()> {
    admin.drain_node(address).await?;
    let leads_instead = |node: &admin::ClusterNode| leads(node) && node.address != address;
    let leader = wait_for(admin, leads_instead, TIME_TO_CHANGE, "no other node leads yet").await?.address;
    say(format_args!("{leader} leads. Waiting {wait} for clients to leave {address}"));
    sleep(wait.0).await;
    // Another node may have failed meanwhile.
    admin.drain_node(address).await?;
    say(format_args!("{address} is drained, and can be stopped"));
    Ok(())
}

async fn replace(admin: &Admin, address: &str) -> Result<()> {
    let before = admin.cluster_nodes().await?;
    admin.replace_node(address).await?;
    let is_new =
        |node: &admin::ClusterNode| node.address == address && before.iter().all(|it| it.id != node.id);
    wait_for(admin, is_new, TIME_TO_SET_ASIDE, &format!("{address} has not joined anew yet")).await?;
    let old = before.iter().find(|node| node.address == address && node.role() != NodeRole::Unreachable);
    let folder = old.map(|node| set_aside_folder(node.id)).unwrap_or_default();
    say(format_args!(
        "{address} has joined anew, and is being seeded. Delete the folder {folder} in its data directory once it is a follower, or now if the disk is too small for both copies"
    ));
    Ok(())
}

async fn check(admin: &Admin, format: Format) -> Result<()> {
    let found = admin.check_cluster().await?;
    let has_problems = found.nodes.iter().any(|node| !node.problems.is_empty());
    let nodes = found.nodes.into_iter().map(|node| Ok(NodeCheck::from(node)));
    let row = |node: NodeCheck| {
        [
            node.address,
            node.segments.to_string(),
            node.repairs.to_string(),
            or_dash(node.state),
            node.problems.join("; "),
        ]
    };
    print_listing(stream::iter(nodes), format, &["NODE", "SEGMENTS", "REPAIRS", "STATE", "PROBLEMS"], row)
        .await?;
    ensure!(!has_problems, "the check has found problems");
    say(format_args!("the nodes agree as of entry {}", found.entry));
    Ok(())
}

fn or_dash(text: Option<String>) -> String {
    text.unwrap_or_else(|| "-".into())
}

fn notes_on(node: &ClusterNode) -> String {
    let differing = node.differing_settings.join(", ");
    let notes = [
        node.is_drained.then(|| "drained".into()),
        node.is_full.then(|| "full".into()),
        (!differing.is_empty()).then(|| format!("differs in {differing}")),
    ];
    Vec::<String>::from_iter(notes.into_iter().flatten()).join("; ")
}

pub async fn print_nodes(admin: &Admin, format: Format) -> Result<()> {
    let nodes = admin.cluster_nodes().await?.into_iter().map(|node| Ok(ClusterNode::from(node)));
    let row = |node: ClusterNode| {
        let notes = notes_on(&node);
        [
            node.address,
            node.role.into(),
            or_dash(node.lag.map(|entries| entries.to_string())),
            or_dash(node.last_term.map(|term| term.to_string())),
            or_dash(node.last_index.map(|index| index.to_string())),
            or_dash(node.free_bytes.map(|bytes| ByteSize(bytes).to_string())),
            or_dash(node.clock_offset_ms.map(|millis| format!("{millis:+}ms"))),
            or_dash(node.version),
            notes,
        ]
    };
    let columns = ["NODE", "ROLE", "LAG", "TERM", "ENTRY", "FREE", "CLOCK", "VERSION", "NOTES"];
    print_listing(stream::iter(nodes), format, &columns, row).await
}

fn recover(path: &std::path::Path) -> Result<()> {
    let is_member = Directory::of(&OsDisk::read_only(path)?)? == Directory::Member;
    ensure!(is_member, "{} is not the data directory of a node in a cluster", path.display());
    let address = Cluster::recover(Arc::new(OsDisk::lock(path)?), Config::default().store)?;
    say(format_args!(
        "{address} is now the only node of a new cluster. Start it, and start each other node with an empty data directory"
    ));
    Ok(())
}
