//! What a node needs of its machine, beside the disk.

use std::io;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use reentry_engine::Time;
use tokio::io::{AsyncRead, AsyncWrite};

/// A connection between two nodes that have proved to each other that they belong together.
pub trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Stream for T {}

/// The network, the wall clock and the threads. The monotonic clock is Tokio's.
pub trait Host: Send + Sync {
    /// Connects to the node at `address`, which passes its end to [`Cluster::serve`](crate::Cluster::serve).
    fn connect(&self, address: &str) -> BoxFuture<'static, io::Result<Box<dyn Stream>>>;
    /// What the wall clock shows.
    fn wall_clock(&self) -> Time;
    /// Runs work that waits for the disk, where it holds up no task. It passes a panic on.
    fn run_blocking(&self, work: Box<dyn FnOnce() + Send>) -> BoxFuture<'static, ()>;
}

impl dyn Host {
    pub(crate) async fn blocking<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let result = Arc::new(Mutex::new(None));
        let filled = result.clone();
        self.run_blocking(Box::new(move || *filled.lock() = Some(work()))).await;
        result.lock().take().expect("the work has been run")
    }
}
