//! Takes every client of a node, and brings it to the listeners of the leader.

use std::sync::Arc;

use reentry_cluster::{Cluster, RelayedClient};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::keeper::{TIME_TO_LEAVE, keep};
use super::relay::relay;
use super::ways::{LONGEST_HOLD, NO_LEADER, TRY_EVERY, Visitor, Ways};
use crate::listeners::{grpc, http};
use crate::net::{self, Arrival, Doors, Port, PortName, Ports};
use crate::service::ClusterDesk;
use crate::{Error, Settings};

/// A relayed client takes two descriptors.
const DESCRIPTORS_PER_CLIENT: usize = 2;
/// Enough for the start of an HTTP request.
const PEEK_SIZE: usize = 64;
/// The requests that keepers have copies of take at most this part of `max_buffer_memory`.
const PARTS_OF_BUFFER_MEMORY: usize = 4;

#[derive(Clone)]
pub(super) struct Front(Arc<Shared>);

struct Shared {
    ways: Arc<Ways>,
    desk: ClusterDesk,
    settings: Settings,
    /// They have the addresses of the real ones, and no sockets.
    ports: Ports,
    tls: rustls::ServerConfig,
    places: Arc<Semaphore>,
    memory_for_keepers: Arc<Semaphore>,
    keepers: TaskTracker,
    leaving: CancellationToken,
    closed: CancellationToken,
}

impl Front {
    pub fn new(
        ports: &Ports,
        cluster: Cluster,
        desk: ClusterDesk,
        settings: Settings,
        closed: CancellationToken,
    ) -> Result<Self, Error> {
        let memory_for_keepers = settings.max_buffer_memory / PARTS_OF_BUFFER_MEMORY;
        let classic_port = ports.address(PortName::Classic).map(|address| address.port());
        Ok(Self(Arc::new(Shared {
            ways: Ways::new(cluster, desk.clone(), settings.advertise.clone(), classic_port).into(),
            desk,
            tls: net::tls::load(&settings)?,
            places: Semaphore::new(net::most_connections(&settings, DESCRIPTORS_PER_CLIENT)).into(),
            memory_for_keepers: Semaphore::new(memory_for_keepers.min(Semaphore::MAX_PERMITS)).into(),
            settings,
            ports: ports.stand_ins().0,
            keepers: TaskTracker::new(),
            leaving: closed.child_token(),
            closed,
        })))
    }

    /// Takes clients from now on, until the node leaves.
    pub fn open(&self, ports: Ports, relayed: mpsc::UnboundedReceiver<RelayedClient>) {
        for (name, port) in ports.0 {
            let accepting = self.clone().keep_accepting(name, port);
            tokio::spawn(self.0.leaving.clone().run_until_cancelled_owned(accepting));
        }
        self.spawn(self.clone().keep_taking(relayed));
        self.spawn(self.0.ways.clone().keep_noting_leader());
    }

    /// Closes the ports, so that clients go to another node, and leaves no classic request unanswered.
    pub async fn leave(&self) {
        self.0.leaving.cancel();
        self.0.keepers.close();
        _ = timeout(3 * TIME_TO_LEAVE, self.0.keepers.wait()).await;
    }

    fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.0.closed.clone().run_until_cancelled_owned(work));
    }

    /// The ports for the listeners of a term. They get clients once their doors are given to [`Ways::serve`].
    pub fn stand_ins(&self) -> (Ports, Doors) {
        self.0.ports.stand_ins()
    }

    pub fn ways(&self) -> &Ways {
        &self.0.ways
    }

    async fn keep_accepting(self, name: PortName, port: Port) {
        let tls = port.acceptor(self.0.tls.clone());
        loop {
            let arrival = port.next_arrival().await;
            // A classic client needs its keeper on the leader too.
            let arrival = if name.is_classic() { Some(arrival) } else { self.0.ways.let_in(name, arrival) };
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
            let (memory, leaving) = (self.0.memory_for_keepers.clone(), self.0.leaving.child_token());
            let keeping = keep(stream, memory, leaving, || self.0.ways.find_leader(visitor));
            self.0.keepers.track_future(keeping).await;
            return Some(());
        }
        let mut arrival = visitor.arrival(Box::new(stream));

        let give_up_at = Instant::now() + 2 * LONGEST_HOLD;
        loop {
            let lack = self.0.ways.lack().or((Instant::now() > give_up_at).then_some(NO_LEADER));
            if is_for_this_node || lack.is_some() {
                let stream = self.0.ways.let_in(name, arrival)?.socket.into_stream();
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
            arrival = self.0.ways.let_in(name, arrival)?;
            if let Some(leader) = self.0.ways.reach_other_leader(visitor).await {
                relay(arrival.socket.into_stream(), leader).await;
                return Some(());
            }
            sleep(TRY_EVERY).await;
        }
    }

    async fn keep_taking(self, mut relayed: mpsc::UnboundedReceiver<RelayedClient>) {
        while let Some(client) = relayed.recv().await {
            let front = self.clone();
            self.spawn(async move { _ = front.0.ways.take(client).await });
        }
    }
}
