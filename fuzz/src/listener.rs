//! A broker in this process, for the parsers that only a connection reaches.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::time::Duration;

use reentry::{Addresses, Broker, Flush, Settings};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::runtime::Runtime;

/// After so many, it begins anew, lest it fill up with what the inputs made.
const INPUTS_PER_BROKER: u32 = 2000;
/// A long poll, or a connection that is blocked, may rightly say nothing.
const PATIENCE: Duration = Duration::from_millis(200);

struct Running {
    broker: Broker,
    runtime: Runtime,
    inputs: u32,
    _directory: tempfile::TempDir,
}

thread_local!(static RUNNING: RefCell<Option<Running>> = const { RefCell::new(None) });

fn start() -> Running {
    let directory = tempfile::tempdir().unwrap();
    let mut settings = Settings::on_free_ports(directory.path());
    (settings.grpc_port, settings.http_port) = (None, None);
    (settings.engine.flush, settings.engine.store.segment_size) = (Flush::Async, 1 << 20);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    Running {
        broker: runtime.block_on(Broker::start(settings)).unwrap(),
        runtime,
        inputs: 0,
        _directory: directory,
    }
}

/// Stops the broker of this thread, which must not have failed.
pub fn stop() {
    if let Some(Running { broker, runtime, .. }) = RUNNING.take() {
        runtime.block_on(broker.shutdown()).unwrap();
    }
}

/// Writes `bytes` to a port, and reads until the answers are `complete` or the broker closes it.
pub fn exchange(
    port: fn(&Addresses) -> Option<SocketAddr>,
    bytes: &[u8],
    complete: impl Fn(&[u8]) -> bool,
) -> Vec<u8> {
    if RUNNING.with_borrow(|running| running.as_ref().is_some_and(|it| it.inputs == INPUTS_PER_BROKER)) {
        stop();
    }
    RUNNING.with_borrow_mut(|running| {
        let Running { broker, runtime, inputs, .. } = running.get_or_insert_with(start);
        *inputs += 1;
        runtime.block_on(async {
            let mut socket = TcpStream::connect(port(&broker.addresses()).unwrap()).await.unwrap();
            // Otherwise closed connections use up the ports.
            socket.set_zero_linger().unwrap();
            _ = socket.write_all(bytes).await;
            let mut answers = Vec::new();
            while !complete(&answers)
                && let Ok(Ok(1..)) = tokio::time::timeout(PATIENCE, socket.read_buf(&mut answers)).await
            {
            }
            answers
        })
    })
}
