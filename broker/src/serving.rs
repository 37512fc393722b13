//! One term of a broker: its engine, and the listeners that call it.

use std::time::Duration;

use tokio::task::JoinSet;

use crate::error::Error;
use crate::listeners::{amqp, classic, grpc, http};
use crate::net::{Gate, PortName, Ports};
use crate::node::{Node, Origin, Running};
use crate::service::{ClusterDesk, Service};
use crate::settings::Settings;

/// Dropping it stops it without waiting, which loses nothing acknowledged.
pub(crate) struct Serving {
    pub node: Node,
    running: Running,
    listeners: JoinSet<()>,
}

impl Serving {
    pub async fn start(
        origin: Origin,
        mut ports: Ports,
        desk: ClusterDesk,
        settings: Settings,
    ) -> Result<Self, Error> {
        let open = move || {
            let is_alone = matches!(origin, Origin::Directory(_));
            let (node, running) = Node::start(origin, &settings)?;
            let service = Service::new(node.clone(), desk, &settings);
            if is_alone {
                // If the engine has failed already, `shutdown` says why.
                let repairs = node.run(|engine, _| Ok(engine.store().repairs().to_vec()));
                for repair in repairs.unwrap_or_default() {
                    tracing::warn!("{repair}");
                }
            }
            Ok::<_, Error>((Gate::new(&settings, service.clone())?, service, node, running, settings))
        };
        let (gate, service, node, running, settings) =
            tokio::task::spawn_blocking(open).await.map_err(|_| Error::Panicked)??;
        let mut listeners = JoinSet::new();
        listeners.spawn(gate.clone().keep_watch(service.clone()));
        if let Some(port) = ports.take(PortName::Grpc) {
            listeners.spawn(grpc::serve(port, gate.clone(), service.clone()));
        }
        if let Some(port) = ports.take(PortName::Amqp) {
            listeners.spawn(amqp::serve(port, gate.clone(), service.clone()));
        }
        if let Some(port) = ports.take(PortName::Http) {
            listeners.spawn(http::serve(port, gate.clone(), settings.clone(), service.clone()));
        }
        if let Some(port) = ports.take(PortName::Classic) {
            let others = [PortName::Namesrv, PortName::Vip].into_iter().filter_map(|name| ports.take(name));
            listeners.spawn(classic::serve(port, others.collect(), gate, settings, service));
        }
        Ok(Self { node, running, listeners })
    }

    /// Gives calls up to `drain_time` to finish. Then it commits the log, and saves a checkpoint.
    pub async fn shutdown(self, drain_time: Duration) -> Result<(), Error> {
        self.node.begin_stopping();
        _ = tokio::time::timeout(drain_time, self.listeners.join_all()).await;
        self.running.finish().await
    }
}
