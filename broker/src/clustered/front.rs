//! Takes every client of a node, and brings it to the listeners of the leader, here or on another node.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use reentry_cluster::{Client, Cluster, Leadership, Member, RelayedClient, Stream};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::relay::relay;
use crate::listeners::{grpc, http};
use crate::net::{self, Arrival, Doors, PortName, Ports, Socket};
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
    /// Those of the listeners on this node, while it serves.
    doors: watch::Sender<Option<Doors>>,
    /// When the node last served, or knew of a leader.
    led_at: Mutex<Instant>,
    closed: CancellationToken,
}

impl Front {
    pub fn new(
        ports: Ports,
        cluster: Cluster,
        desk: ClusterDesk,
        settings: Settings,
        closed: CancellationToken,
    ) -> Result<Self, Error> {
        Ok(Self(Arc::new(Shared {
            cluster,
            desk,
            tls: net::tls::load(&settings)?,
            places: Semaphore::new(net::most_connections(&settings, DESCRIPTORS_PER_CLIENT)).into(),
            settings,
            ports,
            doors: watch::Sender::new(None),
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

    pub fn serve(&self, doors: Option<Doors>) {
        self.0.doors.send_replace(doors);
    }

    fn other_leader(&self) -> Option<(&Member, String)> {
        let member = self.0.cluster.member()?;
        let Leadership::At(address) = member.leadership().borrow().clone() else { return None };
        Some((member, address))
    }

    async fn keep_noting_leader(self) {
        loop {
            if self.0.doors.borrow().is_some() || self.other_leader().is_some() {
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
        match &*self.0.doors.borrow() {
            Some(doors) => doors.get(&name)?.send(arrival).err().map(|closed| closed.0),
            None => Some(arrival),
        }
    }

    async fn keep_accepting(self, name: PortName) {
        let port = &self.0.ports.0[&name];
        let tls = port.acceptor(self.0.tls.clone());
        loop {
            let Some(arrival) = self.let_in(name, port.next_arrival().await) else { continue };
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
        let mut arrival = Arrival { socket: Socket::Secured(Box::new(stream)), local, remote, relay: None };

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
            if let Some((member, address)) = self.other_leader()
                && let Ok(leader) = member.relay(&address, self.describe(name, local, remote)).await
            {
                self.relay_while_it_leads(arrival.socket.into_stream(), leader, member, address).await;
                return Some(());
            }
            sleep(TRY_EVERY).await;
        }
    }

    fn describe(&self, name: PortName, local: SocketAddr, remote: SocketAddr) -> Client {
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

    async fn relay_while_it_leads(
        &self,
        client: impl Stream,
        leader: impl Stream,
        member: &Member,
        address: String,
    ) {
        let mut leadership = member.leadership();
        let still = Leadership::At(address);
        let has_changed = async { _ = leadership.wait_for(|now| *now != still).await };
        tokio::select! {
            () = relay(client, leader) => {}
            () = has_changed => {}
        }
    }

    async fn keep_taking(self, mut relayed: mpsc::UnboundedReceiver<RelayedClient>) {
        while let Some(client) = relayed.recv().await {
            let front = self.clone();
            self.spawn(async move { _ = front.take(client).await });
        }
    }

    /// A node that has just been elected may not serve yet, so the client waits for that.
    async fn take(&self, RelayedClient { client, stream }: RelayedClient) -> Option<()> {
        let arrival = Arrival {
            socket: Socket::Secured(stream),
            local: client.local_address.parse().ok()?,
            remote: client.remote_address.parse().ok()?,
            relay: Some(client.broker_address.parse().ok()?),
        };
        let mut doors = self.0.doors.subscribe();
        timeout(LONGEST_HOLD, async { doors.wait_for(Option::is_some).await.map(drop) }).await.ok()?.ok()?;
        self.let_in(PortName::parse(&client.port)?, arrival).map(drop)
    }
}
