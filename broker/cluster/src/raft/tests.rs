//! Runs openraft's own suite for storage on the adapter and the real log.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use reentry_engine::Time;
use reentry_store::disk::MemoryDisk;
use reentry_store::{Identity, Options, ReplicaLog};

use super::log::Log;
use super::machine::Machine;
use super::types::Types;
use crate::replica::Replica;
use crate::{Host, Settings, Stream};

struct Offline;

impl Host for Offline {
    fn connect(&self, _: &str) -> BoxFuture<'static, io::Result<Box<dyn Stream>>> {
        async { Err(io::ErrorKind::NetworkDown.into()) }.boxed()
    }

    fn wall_clock(&self) -> Time {
        Time(0)
    }

    fn run_blocking(&self, work: Box<dyn FnOnce() + Send>) -> BoxFuture<'static, ()> {
        async { work() }.boxed()
    }
}

impl StoreBuilder<Types, Log, Machine> for Offline {
    async fn build(&self) -> Result<((), Log, Machine), StorageError<Types>> {
        // Its segments are so small that the longer logs of the suite take several.
        let store = Options { segment_size: 8 << 10, ..Options::default() };
        let disk = MemoryDisk::default();
        ReplicaLog::enlist(&disk, Identity { cluster: 1, node: 1 }).unwrap();
        let log = ReplicaLog::open(Arc::new(disk), store.clone()).unwrap();
        let settings = Settings {
            address: "a:1".into(),
            peers: Vec::new(),
            election_timeout: Duration::from_millis(500),
            catch_up_rate: 1 << 20,
            scrub_every: Duration::from_hours(1),
            max_clock_skew: Duration::ZERO,
            broker_address: None,
            shared: Default::default(),
            store,
        };
        let replica = Arc::new(Replica::new(settings, Arc::new(Offline), log));
        Ok(((), Log::new(replica.clone()), Machine::new(replica)))
    }
}

#[tokio::test(start_paused = true)]
async fn the_storage_passes_the_suite_of_openraft() {
    Suite::test_all(Offline).await.unwrap();
}
