//! The ways from this node to the listeners of the leader, whether they are here or on another node.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use reentry_cluster::{Client, Cluster, Leadership, Member, RelayedClient, Stream};
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, timeout};

use super::relay::Upstream;
use crate::Advertise;
use crate::net::{Arrival, Doors, PortName, Relay, Socket};
use crate::node::Node;
use crate::service::ClusterDesk;

/// New connections wait for an election, until the node has had no leader for so long.
pub(super) const LONGEST_HOLD: Duration = Duration::from_secs(3);
pub(super) const TRY_EVERY: Duration = Duration::from_millis(20);
const LOOK_EVERY: Duration = Duration::from_millis(100);
/// What may wait between a classic client's keeper and the listener on the same node, in each direction.
const LOCAL_BUFFER: usize = 64 << 10;
pub(super) const NO_LEADER: &str =
    "this node cannot reach a majority of its cluster; see `reentry cluster status`";
const NO_CLUSTER: &str =
    "this node waits to join a cluster, or for `reentry cluster init`; its log says more";

pub(super) struct Ways {
    cluster: Cluster,
    desk: ClusterDesk,
    advertise: Option<Advertise>,
    classic_port: Option<u16>,
    entrance: watch::Sender<Option<Entrance>>,
    /// When the node last served, or knew of a leader.
    led_at: Mutex<Instant>,
}

/// The way to the listeners on this node, while it serves.
struct Entrance {
    doors: Doors,
    /// See [`Upstream::term`].
    term: u64,
    node: Node,
}

/// Where a client is, and which port it has reached.
#[derive(Clone, Copy)]
pub(super) struct Visitor {
    pub port: PortName,
    pub local: SocketAddr,
    pub remote: SocketAddr,
}

impl Visitor {
    pub fn arrival(self, stream: Box<dyn Stream>) -> Arrival {
        Arrival { socket: Socket::Secured(stream), local: self.local, remote: self.remote, relay: None }
    }
}

impl Ways {
    pub fn new(
        cluster: Cluster,
        desk: ClusterDesk,
        advertise: Option<Advertise>,
        classic_port: Option<u16>,
    ) -> Self {
        let (entrance, led_at) = (watch::Sender::new(None), Mutex::new(Instant::now()));
        Self { cluster, desk, advertise, classic_port, entrance, led_at }
    }

    pub fn serve(&self, doors: Doors, node: Node) {
        self.entrance.send_replace(Some(Entrance { doors, term: fastrand::u64(..), node }));
    }

    pub fn stop_serving(&self) {
        self.entrance.send_replace(None);
    }

    /// A door to the listeners on this node, and their term, if it serves.
    fn door(&self, name: PortName) -> Option<(mpsc::UnboundedSender<Arrival>, u64)> {
        let entrance = self.entrance.borrow();
        let Entrance { doors, term, .. } = entrance.as_ref().filter(|it| !it.node.is_stopping())?;
        Some((doors.get(&name)?.clone(), *term))
    }

    fn other_leader(&self) -> Option<(Member, String)> {
        let member = self.cluster.member()?;
        let Leadership::At(address) = member.leadership().borrow().clone() else { return None };
        Some((member, address))
    }

    pub async fn keep_noting_leader(self: Arc<Self>) {
        loop {
            if self.entrance.borrow().is_some() || self.other_leader().is_some() {
                *self.led_at.lock() = Instant::now();
            }
            sleep(LOOK_EVERY).await;
        }
    }

    /// Why clients are turned away, if they are.
    pub fn lack(&self) -> Option<&'static str> {
        if self.cluster.member().is_none() && !self.desk.is_asked_to_found() {
            return Some(NO_CLUSTER);
        }
        let has_waited = self.led_at.lock().elapsed() > LONGEST_HOLD && self.other_leader().is_none();
        has_waited.then_some(NO_LEADER)
    }

    /// Gives the client back unless this node serves.
    pub fn let_in(&self, name: PortName, arrival: Arrival) -> Option<Arrival> {
        match self.door(name) {
            Some((door, _)) => door.send(arrival).err().map(|closed| closed.0),
            None => Some(arrival),
        }
    }

    /// Waits through an election. Gives `None` if the client is to be turned away.
    pub async fn find_leader(&self, visitor: Visitor) -> Option<Upstream> {
        let give_up_at = Instant::now() + 2 * LONGEST_HOLD;
        loop {
            if let Some((door, term)) = self.door(visitor.port) {
                let (near, far) = duplex(LOCAL_BUFFER);
                if door.send(visitor.arrival(Box::new(far))).is_ok() {
                    return Some(Upstream {
                        stream: Box::new(near),
                        term,
                        replaced: std::future::pending().boxed(),
                    });
                }
            }
            if self.lack().is_some() || Instant::now() > give_up_at {
                return None;
            }
            if let Some(leader) = self.reach_other_leader(visitor).await {
                return Some(leader);
            }
            sleep(TRY_EVERY).await;
        }
    }

    /// The leader sends its term as soon as it serves.
    pub async fn reach_other_leader(&self, visitor: Visitor) -> Option<Upstream> {
        let (member, address) = self.other_leader()?;
        let (mut leadership, still) = (member.leadership(), Leadership::At(address.clone()));
        let mut replaced = async move { _ = leadership.wait_for(|now| *now != still).await }.boxed();
        let connecting = async {
            let mut stream = member.relay(&address, self.describe(visitor)).await.ok()?;
            Some((timeout(LONGEST_HOLD, stream.read_u64()).await.ok()?.ok()?, stream))
        };
        let (term, stream) = tokio::select! {
            connected = connecting => connected?,
            () = &mut replaced => return None,
        };
        Some(Upstream { stream, term, replaced })
    }

    fn describe(&self, Visitor { port: name, local, remote }: Visitor) -> Client {
        let advertise = self.advertise.as_ref();
        let own_port = self.classic_port;
        let port = advertise.and_then(|advertise| advertise.port).or(own_port).unwrap_or_default();
        let broker_address = match advertise {
            Some(advertise) => format!("{}:{port}", advertise.host),
            None => SocketAddr::from((local.ip(), port)).to_string(),
        };
        let (remote_address, local_address) = (remote.to_string(), local.to_string());
        Client { port: name.as_str().into(), remote_address, local_address, broker_address }
    }

    /// A node that has just been elected may not serve yet, so the client waits for that.
    pub async fn take(&self, RelayedClient { client, relay, mut stream }: RelayedClient) -> Option<()> {
        let port = PortName::parse(&client.port)?;
        let visitor = Visitor {
            port,
            local: client.local_address.parse().ok()?,
            remote: client.remote_address.parse().ok()?,
        };
        let mut changes = self.entrance.subscribe();
        let serving = async {
            loop {
                if let Some(door) = self.door(port) {
                    return Some(door);
                }
                changes.changed().await.ok()?;
            }
        };
        let (door, term) = timeout(LONGEST_HOLD, serving).await.ok()??;
        stream.write_u64(term).await.and(stream.flush().await).ok()?;
        let member = self.cluster.member()?;
        let relay = Relay {
            broker_address: client.broker_address.parse().ok()?,
            was_lately_away: Box::new(move || member.was_lately_away(relay)),
        };
        door.send(Arrival { relay: Some(relay), ..visitor.arrival(stream) }).ok()
    }
}
