//! The name server's part: which queues a topic has, and where the broker is.

use reentry_cluster::Route;

use super::codes::NO_TOPIC;
use super::request::{Fault, Outcome, answer, success};
use super::session::Session;
use super::wire::Command;
use crate::BROKER_NAME;
use crate::service::classic::{CLUSTER, Permission, Shape, TEMPLATE_TOPIC};

/// A producer tries a failed send again under another broker's name, and does not ask for a new route. So a
/// second node gets a name of its own. It has as many queues, so that the hash of a key finds the same one.
const SPARE_NAME: &str = "reentry-spare";

const READ: u32 = 4;
const WRITE: u32 = 2;
const INHERIT: u32 = 1;

pub(super) fn permission_bits(permission: Permission) -> u32 {
    match permission {
        Permission::Read => READ,
        Permission::ReadWrite => READ | WRITE,
        Permission::Template => READ | WRITE | INHERIT,
    }
}

/// Old clients want the broker's id as a bare number, and Go's cuts this text at its punctuation.
fn broker_data(request: &Command, name: &str, address: &str) -> String {
    let id = if request.is_modern() { r#""0""# } else { "0" };
    format!(r#"{{"brokerAddrs":{{{id}:"{address}"}},"brokerName":"{name}","cluster":"{CLUSTER}"}}"#)
}

fn queue_data(name: &str, permission: u32, queues: u32) -> String {
    let data = serde_json::json!({
        "brokerName": name,
        "perm": permission,
        "readQueueNums": queues,
        "topicSysFlag": 0,
        "writeQueueNums": queues,
    });
    data.to_string()
}

impl Session {
    pub(super) fn route(&self, request: &Command) -> Outcome {
        let topic = request.text("topic")?;
        let Shape { queues, permission, .. } = match self.classic.route(topic) {
            Ok(shape) => shape,
            // Every producer keeps asking for this one, to learn whether topics are made on first use.
            Err(error) if topic == TEMPLATE_TOPIC => return Ok(answer(NO_TOPIC, error.to_string())),
            Err(error) if error.refusal().is_some() => return Err(Fault(NO_TOPIC, error.to_string())),
            Err(error) => return Err(error.into()),
        };
        let permission = permission_bits(permission);
        let Route { main, spare } = self.shared.service.cluster_desk().route(self.broker_address());
        let mut brokers = vec![broker_data(request, BROKER_NAME, &main)];
        let mut shares = vec![queue_data(BROKER_NAME, permission, queues)];
        if let Some(spare) = spare.filter(|_| permission & WRITE != 0) {
            brokers.push(broker_data(request, SPARE_NAME, &spare));
            shares.push(queue_data(SPARE_NAME, permission & !READ, queues));
        }
        let (brokers, shares) = (brokers.join(","), shares.join(","));
        Ok(success().with_body(format!(
            r#"{{"brokerDatas":[{brokers}],"filterServerTable":{{}},"queueDatas":[{shares}]}}"#
        )))
    }

    pub(super) fn cluster_info(&self, request: &Command) -> Outcome {
        let broker = broker_data(request, BROKER_NAME, &self.broker_address());
        Ok(success().with_body(format!(
            r#"{{"brokerAddrTable":{{"{BROKER_NAME}":{broker}}},"clusterAddrTable":{{"{CLUSTER}":["{BROKER_NAME}"]}}}}"#
        )))
    }
}
