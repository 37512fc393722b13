//! The name server's part: which queues a topic has, and where the broker is.

use super::codes::NO_TOPIC;
use super::request::{Fault, Outcome, answer, success};
use super::session::Session;
use super::wire::Command;
use crate::BROKER_NAME;
use crate::service::classic::{CLUSTER, Permission, Shape, TEMPLATE_TOPIC};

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

impl Session {
    /// Old clients want the broker's id as a bare number, and Go's cuts this text at its punctuation.
    fn broker_data(&self, request: &Command) -> String {
        let id = if request.is_modern() { r#""0""# } else { "0" };
        let address = self.broker_address();
        format!(
            r#"{{"brokerAddrs":{{{id}:"{address}"}},"brokerName":"{BROKER_NAME}","cluster":"{CLUSTER}"}}"#
        )
    }

    pub(super) fn route(&self, request: &Command) -> Outcome {
        let topic = request.text("topic")?;
        let Shape { queues, permission, .. } = match self.classic.route(topic) {
            Ok(shape) => shape,
            // Every producer keeps asking for this one, to learn whether topics are made on first use.
            Err(error) if topic == TEMPLATE_TOPIC => return Ok(answer(NO_TOPIC, error.to_string())),
            Err(error) if error.refusal().is_some() => return Err(Fault(NO_TOPIC, error.to_string())),
            Err(error) => return Err(error.into()),
        };
        let queue_data = serde_json::json!({
            "brokerName": BROKER_NAME,
            "perm": permission_bits(permission),
            "readQueueNums": queues,
            "topicSysFlag": 0,
            "writeQueueNums": queues,
        });
        let broker = self.broker_data(request);
        Ok(success().with_body(format!(
            r#"{{"brokerDatas":[{broker}],"filterServerTable":{{}},"queueDatas":[{queue_data}]}}"#
        )))
    }

    pub(super) fn cluster_info(&self, request: &Command) -> Outcome {
        let broker = self.broker_data(request);
        Ok(success().with_body(format!(
            r#"{{"brokerAddrTable":{{"{BROKER_NAME}":{broker}}},"clusterAddrTable":{{"{CLUSTER}":["{BROKER_NAME}"]}}}}"#
        )))
    }
}
