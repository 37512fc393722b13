//! The broker as a whole.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use reentry_cluster::Figures;
use reentry_engine::{Config, Result, SCHEDULE_TOPIC, Time, Traffic};
use reentry_proto::v1;
use reentry_store::Room;

use crate::node::Holds;
use crate::service::access::Need;
use crate::service::caller::Caller;
use crate::service::handle::Service;
use crate::service::refusals::Labels;

/// What the console's first page shows.
pub(crate) struct Overview {
    pub traffic: Traffic,
    pub room: Room,
    pub retention: Duration,
    /// The queues of the schedule, one for each delay level.
    pub levels: Vec<v1::Queue>,
}

/// What Prometheus is told of the broker as a whole.
#[derive(Debug)]
pub(crate) struct Metrics {
    pub traffic: Traffic,
    pub room: Room,
    /// How long the syncs of the log took, in seconds.
    pub syncs: Histogram,
    pub holds: Holds,
    /// The queues of the schedule, one for each delay level.
    pub levels: Vec<v1::Queue>,
    pub refusals: Family<Labels, Counter>,
    /// None on a broker without `cluster_address`.
    pub cluster: Option<Figures>,
}

impl Service {
    /// The broker's time and its counts so far, for working out rates.
    pub fn sample_traffic(&self) -> Result<(Time, Traffic)> {
        self.node().run(|engine, now| Ok((now, engine.traffic())))
    }
}

impl Caller {
    /// The nodes of the cluster. A lone broker has none.
    pub async fn cluster_nodes(&self) -> Result<Vec<reentry_proto::v1::ClusterNode>> {
        self.check_administering_all()?;
        Ok(self.service().cluster_desk().nodes().await)
    }

    pub fn config(&self) -> Result<Config> {
        self.run(&[Need::AdminOfAll], |engine, _| Ok(engine.config().clone()))
    }

    /// The counts so far, and when the oldest message was stored. With no message that time is now.
    pub fn runtime_info(&self) -> Result<(Traffic, Time)> {
        self.run(&[Need::AdminOfAll], |engine, now| {
            Ok((engine.traffic(), engine.oldest_message_time().unwrap_or(now)))
        })
    }

    pub async fn overview(&self) -> Result<Overview> {
        let (traffic, room, retention) = self.run(&[Need::AdminOfAll], |engine, _| {
            Ok((engine.traffic(), engine.store().room(), engine.config().retention))
        })?;
        let levels = self.topic(SCHEDULE_TOPIC).await?.queues;
        Ok(Overview { traffic, room, retention, levels })
    }

    pub async fn metrics(&self) -> Result<Metrics> {
        let (traffic, room) =
            self.run(&[Need::AdminOfAll], |engine, _| Ok((engine.traffic(), engine.store().room())))?;
        Ok(Metrics {
            traffic,
            room,
            syncs: self.node().sync_times(),
            holds: self.node().holds()?,
            levels: self.topic(SCHEDULE_TOPIC).await?.queues,
            refusals: self.service().refusals().counts(),
            cluster: self.service().cluster_desk().figures(),
        })
    }
}
