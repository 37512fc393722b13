//! The broker as a whole.

use std::sync::Arc;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use reentry_engine::{Result, SCHEDULE_TOPIC, Traffic};
use reentry_proto::v1;
use reentry_store::Room;

use crate::access::Need;
use crate::node::Labels;
use crate::service::caller::Caller;

/// What the console's first page shows.
pub(crate) struct Overview {
    pub traffic: Traffic,
    pub room: Room,
    pub retention: Duration,
    /// The queues of the schedule, one for each delay level.
    pub levels: Vec<v1::Queue>,
}

/// All that Prometheus is told.
#[derive(Debug)]
pub(crate) struct Metrics {
    pub traffic: Traffic,
    pub room: Room,
    /// How long the syncs of the log took, in seconds.
    pub syncs: Histogram,
    pub topics: Vec<v1::Topic>,
    pub groups: Vec<v1::Group>,
    /// How many dead letters each group has made since the start.
    pub deaths: Vec<(Arc<str>, u64)>,
    pub refusals: Family<Labels, Counter>,
}

impl Caller {
    pub async fn overview(&self) -> Result<Overview> {
        let (traffic, room, retention) = self.run(&[Need::AdminOfAll], |engine, _| {
            Ok((engine.traffic(), engine.store().room(), engine.config().retention))
        })?;
        let levels = self.topic(SCHEDULE_TOPIC).await?.queues;
        Ok(Overview { traffic, room, retention, levels })
    }

    pub async fn metrics(&self) -> Result<Metrics> {
        let (traffic, room, deaths) = self.run(&[Need::AdminOfAll], |engine, _| {
            Ok((engine.traffic(), engine.store().room(), engine.deaths_by_group()))
        })?;
        Ok(Metrics {
            traffic,
            room,
            syncs: self.node().sync_times(),
            topics: self.topics().await?,
            groups: self.groups().await?,
            deaths,
            refusals: self.node().refusals().counts(),
        })
    }
}
