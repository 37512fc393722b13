//! Takes every client of a node, and brings it to the listeners of the leader, here or on another node.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use reentry_cluster::{Client, Cluster, Leadership, Member, RelayedClient};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, duplex};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::keeper::keep;
use super::relay::{Upstream, relay};
use crate::listeners::{grpc, http};
use crate::net::{self, Arrival, Doors, PortName, Ports, Socket};
use crate::node::Node;
use crate::service::ClusterDesk;
use crate::{Error, Settings};

/// New connections wait for an election, until the node has had no leader for so long.
const LONGEST_HOLD: Duration = Duration::from_secs(3);
const TRY_EVERY: Duration = Duration::from_millis(20);
const LOOK_EVERY: Duration = Duration::from_millis(100);
/// A relayed client takes two descriptors.
const DESCRIPTORS_PER_CLIENT: usize = 2;
/// Enough for the start of an HTTP request.
const PEEK_SIZE: usize = 64;
/// What may wait between a classic client's keeper and the listener on the same node, in each direction.
const LOCAL_BUFFER: usize = 64 << 10;
/// The requests that keepers may have to repeat take at most this part of `max_buffer_memory`.
const PARTS_OF_BUFFER_MEMORY: usize = 4;
const NO_LEADER: &str = "this node cannot reach a majority of its cluster; see `reentry cluster status`";
const NO_CLUSTER: &str = "this node waits to join a cluster: no peer with the same cluster_key is in one; see `reentry cluster init`";

#[derive(Clone)]
pub(super) struct Front(Arc<Shared>);

struct Shared {
    cluster: Cluster,
    desk: ClusterDesk,
    settings: Settings,
    ports: Ports,
    tls: rustls::ServerConfig,
    places: Arc<Semaphore>,
    memory_for_keepers: Arc<Semaphore>,
    entrance: watch::Sender<Option<Entrance>>,
    /// When the node last served, or knew of a leader.
    led_at: Mutex<Instant>,
    closed: CancellationToken,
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
struct Visitor {
    port: PortName,
    local: SocketAddr,
    remote: SocketAddr,
}

impl Visitor {
    fn arrival(self, stream: Box<dyn reentry_cluster::Stream>) -> Arrival {
        Arrival { socket: Socket::Secured(stream), local: self.local, remote: self.remote, relay: None }
    }
}

impl Front {
    pub fn new(
        ports: Ports,
        cluster: Cluster,
        desk: ClusterDesk,
        settings: Settings,
        closed: CancellationToken,
    ) -> Result<Self, Error> {
        let memory_for_keepers = settings.max_buffer_memory / PARTS_OF_BUFFER_MEMORY;
        Ok(Self(Arc::new(Shared {
            cluster,
            desk,
            tls: net::tls::load(&settings)?,
            places: Semaphore::new(net::most_connections(&settings, DESCRIPTORS_PER_CLIENT)).into(),
            memory_for_keepers: Semaphore::new(memory_for_keepers.min(Semaphore::MAX_PERMITS)).into(),
            settings,
            ports,
            entrance: watch::Sender::new(None),
            led_at: Mutex::new(Instant::now()),
            closed,
        })))
    }

    /// Takes clients from now on, until it is closed.
    pub fn open(&self, relayed: mpsc::UnboundedReceiver<RelayedClient>) {
        for &name in self.0.ports.0.keys() {
            self.spawn(self.clone().keep_accepting(name));
        }
        self.spawn(self.clone().keep_taking(relayed));
        self.spawn(self.clone().keep_noting_leader());
    }

    fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.0.closed.clone().run_until_cancelled_owned(work));
    }

    /// The ports for the listeners of a term. They get clients once their doors are given to [`Front::serve`].
    pub fn stand_ins(&self) -> (Ports, Doors) {
        self.0.ports.stand_ins()
    }

    pub fn serve(&self, doors: Doors, node: Node) {
        self.0.entrance.send_replace(Some(Entrance { doors, term: fastrand::u64(..), node }));
    }

    pub fn stop_serving(&self) {
        self.0.entrance.send_replace(None);
    }

    /// A door to the listeners on this node, and their term, if it serves.
    fn door(&self, name: PortName) -> Option<(mpsc::UnboundedSender<Arrival>, u64)> {
        let entrance = self.0.entrance.borrow();
        let Entrance { doors, term, .. } = entrance.as_ref().filter(|it| !it.node.is_stopping())?;
        Some((doors.get(&name)?.clone(), *term))
    }

    fn other_leader(&self) -> Option<(&Member, String)> {
        let member = self.0.cluster.member()?;
        let Leadership::At(address) = member.leadership().borrow().clone() else { return None };
        Some((member, address))
    }

    async fn keep_noting_leader(self) {
        loop {
            if self.0.entrance.borrow().is_some() || self.other_leader().is_some() {
                *self.0.led_at.lock() = Instant::now();
            }
            sleep(LOOK_EVERY).await;
        }
    }

    /// Why clients are turned away, if they are.
    fn lack(&self) -> Option<&'static str> {
        if self.0.cluster.member().is_none() && !self.0.desk.is_asked_to_found() {
            return Some(NO_CLUSTER);
        }
        let has_waited = self.0.led_at.lock().elapsed() > LONGEST_HOLD && self.other_leader().is_none();
        has_waited.then_some(NO_LEADER)
    }

    /// Gives the client back unless this node serves.
    fn let_in(&self, name: PortName, arrival: Arrival) -> Option<Arrival> {
        match self.door(name) {
            Some((door, _)) => door.send(arrival).err().map(|closed| closed.0),
            None => Some(arrival),
        }
    }

    async fn keep_accepting(self, name: PortName) {
        let port = &self.0.ports.0[&name];
        let tls = port.acceptor(self.0.tls.clone());
        loop {
            let arrival = port.next_arrival().await;
            // A classic client needs its keeper on the leader too.
            let arrival = if name.is_classic() { Some(arrival) } else { self.let_in(name, arrival) };
            let Some(arrival) = arrival else { continue };
            let Ok(place) = self.0.places.clone().try_acquire_owned() else { continue };
            let (front, tls) = (self.clone(), tls.clone());
            self.spawn(async move {
                front.bring_to_leader(name, arrival, &tls).await;
                drop(place);
            });
        }
    }

    /// It gives `None` if the client has gone or is turned away.
    async fn bring_to_leader(&self, name: PortName, arrival: Arrival, tls: &TlsAcceptor) -> Option<()> {
        let Arrival { socket, local, remote, .. } = arrival;
        let patience = self.0.settings.handshake_time;
        let secured = socket.secure(tls, Instant::now() + patience).await.ok()?;
        let mut stream = BufReader::with_capacity(PEEK_SIZE, secured);
        let start =
            timeout(patience, stream.fill_buf()).await.ok()?.ok().filter(|start| !start.is_empty())?;
        let is_for_this_node = name == PortName::Http && http::asks_this_node(start);
        let visitor = Visitor { port: name, local, remote };
        if name.is_classic() {
            keep(stream, self.0.memory_for_keepers.clone(), || self.find_leader(visitor)).await;
            return Some(());
        }
        let mut arrival = visitor.arrival(Box::new(stream));

        let give_up_at = Instant::now() + 2 * LONGEST_HOLD;
        loop {
            let lack = self.lack().or((Instant::now() > give_up_at).then_some(NO_LEADER));
            if is_for_this_node || lack.is_some() {
                let stream = self.let_in(name, arrival)?.socket.into_stream();
                let desk = self.0.desk.clone();
                match (name, lack) {
                    (PortName::Http, _) => http::serve_without_engine(stream, desk, lack, patience).await,
                    (PortName::Grpc, Some(why)) => {
                        grpc::serve_without_leader(stream, desk, why, patience).await
                    }
                    _ => {}
                }
                return None;
            }
            arrival = self.let_in(name, arrival)?;
            if let Some(leader) = self.reach_other_leader(visitor).await {
                relay(arrival.socket.into_stream(), leader).await;
                return Some(());
            }
            sleep(TRY_EVERY).await;
        }
    }

    /// Waits through an election. Gives `None` if the client is to be turned away.
    async fn find_leader(&self, visitor: Visitor) -> Option<Upstream> {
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
    async fn reach_other_leader(&self, visitor: Visitor) -> Option<Upstream> {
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
        let advertise = self.0.settings.advertise.as_ref();
        let own_port = self.0.ports.address(PortName::Classic).map(|address| address.port());
        let port = advertise.and_then(|advertise| advertise.port).or(own_port).unwrap_or_default();
        let broker_address = match advertise {
            Some(advertise) => format!("{}:{port}", advertise.host),
            None => SocketAddr::from((local.ip(), port)).to_string(),
        };
        let (remote_address, local_address) = (remote.to_string(), local.to_string());
        Client { port: name.as_str().into(), remote_address, local_address, broker_address }
    }

    async fn keep_taking(self, mut relayed: mpsc::UnboundedReceiver<RelayedClient>) {
        while let Some(client) = relayed.recv().await {
            let front = self.clone();
            self.spawn(async move { _ = front.take(client).await });
        }
    }

    /// A node that has just been elected may not serve yet, so the client waits for that.
    async fn take(&self, RelayedClient { client, mut stream }: RelayedClient) -> Option<()> {
        let port = PortName::parse(&client.port)?;
        let visitor = Visitor {
            port,
            local: client.local_address.parse().ok()?,
            remote: client.remote_address.parse().ok()?,
        };
        let mut changes = self.0.entrance.subscribe();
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
        door.send(Arrival { relay: Some(client.broker_address.parse().ok()?), ..visitor.arrival(stream) })
            .ok()
    }
}
