//! `reentry cluster`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use bytesize::ByteSize;
use clap::Subcommand;
use reentry::text::json::ClusterNode;
use reentry_client::admin::{Admin, NodeRole};
use reentry_cluster::Cluster;
use reentry_engine::Config;
use reentry_store::Directory;
use reentry_store::disk::OsDisk;
use tokio::time::{Instant, sleep};

use super::connection::Connection;
use super::output::{Format, print_listing, say};

/// Founding a cluster writes a snapshot, which takes a while on a large broker.
const TIME_TO_FOUND: Duration = Duration::from_mins(10);
const TIME_TO_TRANSFER: Duration = Duration::from_secs(10);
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
                let leader = wait_for_leader(&admin, None, TIME_TO_FOUND).await?;
                say(format_args!(
                    "{leader} leads a new cluster. Nodes with empty data directories now join it"
                ));
            }
            Self::Transfer { node } => {
                let admin = admin().await?;
                let next = admin.transfer_leadership(node.as_deref()).await?;
                say(format_args!("{} leads", wait_for_leader(&admin, Some(&next), TIME_TO_TRANSFER).await?));
            }
            Self::Remove { node } => {
                admin().await?.remove_node(&node).await?;
                say(format_args!("{node} is out of the cluster, and can be stopped"));
            }
        }
        Ok(())
    }
}

/// Gives the address of the leader, which must be `wanted` if that is given.
async fn wait_for_leader(admin: &Admin, wanted: Option<&str>, patience: Duration) -> Result<String> {
    let give_up_at = Instant::now() + patience;
    while Instant::now() < give_up_at {
        let leader = admin.cluster_nodes().await?.into_iter().find(|node| node.role() == NodeRole::Leader);
        if let Some(leader) = leader.filter(|leader| wanted.is_none_or(|wanted| wanted == leader.address)) {
            return Ok(leader.address);
        }
        sleep(LOOK_EVERY).await;
    }
    bail!("{} does not lead yet; see `reentry cluster status`", wanted.unwrap_or("the node"))
}

pub async fn print_nodes(admin: &Admin, format: Format) -> Result<()> {
    let nodes = admin.cluster_nodes().await?.into_iter().map(|node| Ok(ClusterNode::from(node)));
    let row = |node: ClusterNode| {
        let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".into());
        [
            node.address,
            node.role.into(),
            or_dash(node.lag.map(|entries| entries.to_string())),
            or_dash(node.last_term.map(|term| term.to_string())),
            or_dash(node.last_index.map(|index| index.to_string())),
            or_dash(node.free_bytes.map(|bytes| ByteSize(bytes).to_string())),
            or_dash(node.clock_offset_ms.map(|millis| format!("{millis:+}ms"))),
            or_dash(node.version),
        ]
    };
    let columns = ["NODE", "ROLE", "LAG", "TERM", "ENTRY", "FREE", "CLOCK", "VERSION"];
    print_listing(futures_util::stream::iter(nodes), format, &columns, row).await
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
