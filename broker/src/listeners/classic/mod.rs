//! RocketMQ's classic protocol, Remoting: the name server and the broker. Every one of its ports
//! serves every request.

mod admin;
mod clients;
pub mod codes;
mod connection;
mod fields;
mod groups;
mod lenient;
mod offsets;
mod pop;
mod pull;
mod reading;
mod recall;
mod record;
mod reply;
mod request;
mod rights;
mod routes;
mod send;
mod send_back;
mod transactions;
pub mod wire;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use crate::net::{Gate, Port};
use crate::node::Node;
use crate::{Advertise, Settings};
use codes::*;
use connection::Peer;
use request::{Fault, Outcome};
use wire::Command;

const CLUSTER: &str = "DefaultCluster";

/// What all connections share. `clients` may be locked within a call of the engine, but the engine
/// is never called while it is locked.
struct Shared {
    node: Node,
    clients: Mutex<clients::Clients>,
    meter: Mutex<admin::Meter>,
    broker_port: u16,
    advertise: Option<Advertise>,
    data_dir: PathBuf,
}

/// One connection's view of the broker, and who makes the request that is being served.
#[derive(Clone)]
struct Session {
    shared: Arc<Shared>,
    peer: Arc<Peer>,
    caller: rights::Caller,
}

/// A response, or what will give one after a wait.
enum Answer {
    Now(Command),
    /// With the records for its body, which are encoded only once the socket can take them.
    Later(BoxFuture<'static, Outcome<(Command, Vec<record::Record>)>>),
}

/// Serves until the broker stops and its connections have ended.
pub(crate) async fn serve(broker: Port, others: Vec<Port>, gate: Gate, settings: Settings, node: Node) {
    let shared = Arc::new(Shared {
        node: node.clone(),
        clients: Mutex::default(),
        meter: Mutex::default(),
        broker_port: broker.address().port(),
        advertise: settings.advertise,
        data_dir: settings.data_dir,
    });
    let accepting = others.into_iter().chain([broker]).map(|port| {
        let shared = shared.clone();
        port.accept(gate.clone(), crate::service::Service::new(node.clone()), move |socket| {
            connection::serve(socket, shared)
        })
    });
    tokio::join!(futures_util::future::join_all(accepting), admin::keep_metering(&shared));
}

impl Session {
    /// The broker's address as this client can dial it: the one that it reached, unless the
    /// operator knows better.
    fn broker_address(&self) -> String {
        match &self.shared.advertise {
            Some(advertise) => format!("{}:{}", advertise.host, self.store_host().port()),
            None => self.store_host().to_string(),
        }
    }

    /// The same for a message's id, which has room for no host name.
    fn store_host(&self) -> SocketAddr {
        let advertise = self.shared.advertise.as_ref();
        let ip = advertise.and_then(Advertise::ip).unwrap_or(self.peer.local.ip().to_canonical());
        (ip, advertise.and_then(|advertise| advertise.port).unwrap_or(self.shared.broker_port)).into()
    }

    fn node(&self) -> &Node {
        &self.shared.node
    }

    fn later<F>(&self, request: &Command, work: impl FnOnce(Self, Command) -> F) -> Outcome<Answer>
    where
        F: Future<Output = Outcome> + Send + 'static,
    {
        Ok(Answer::Later(
            work(self.clone(), request.clone())
                .map(|done| done.map(|response| (response, Vec::new())))
                .boxed(),
        ))
    }

    /// Requests take effect in the order in which they came, and only their waiting overlaps.
    fn answer(&self, request: &Command) -> Outcome<Answer> {
        match self.node().users().anyone() {
            Some(_) => self.dispatch(request),
            None => self.authorize(request)?.dispatch(request),
        }
    }

    fn dispatch(&self, request: &Command) -> Outcome<Answer> {
        let response = match request.code {
            SEND | SEND_V2 | SEND_BATCH => self.send(request),
            PULL | LITE_PULL => return self.pull(request),
            POP => return self.pop(request),
            SEND_REPLY | SEND_REPLY_V2 => return self.later(request, Self::pass_reply),
            QUERY_MESSAGE => return self.later(request, Self::query_messages),
            CONSUMER_RUNNING_INFO | CONSUME_DIRECTLY => return self.later(request, Self::ask_consumer),
            SEND_BACK => self.send_back(request),
            RECALL_MESSAGE => self.recall(request),
            END_TRANSACTION => self.end_transaction(request),
            POP_ACK => self.ack(request),
            CHANGE_INVISIBLE_TIME => self.fail_popped(request),
            QUERY_ASSIGNMENT => self.assign(request),
            SET_REQUEST_MODE => self.set_request_mode(request),
            QUERY_CONSUMER_OFFSET => self.consumer_offset(request),
            UPDATE_CONSUMER_OFFSET => self.commit_offset(request),
            OFFSET_BY_TIME | MAX_OFFSET | MIN_OFFSET | EARLIEST_STORE_TIME => self.queue_offset(request),
            HEARTBEAT => self.heartbeat(request),
            UNREGISTER => self.unregister(request),
            CONSUMER_LIST => self.consumer_list(request),
            CHECK_CLIENT_CONFIG => groups::check_filter(request),
            LOCK_QUEUES | UNLOCK_QUEUES => self.lock_queues(request),
            ROUTE => self.route(request),
            CLUSTER_INFO => self.cluster_info(request),
            code if CONFIGURATION_CHANGES.contains(&code) => {
                Err(Fault(NO_PERMISSION, "the broker's configuration cannot be changed from outside".into()))
            }
            _ => self.administer(request),
        };
        response.map(Answer::Now)
    }
}
