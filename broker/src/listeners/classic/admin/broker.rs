//! The broker's settings and its traffic.

use std::collections::BTreeMap;

use reentry_engine::{Flush, Traffic};
use serde_json::json;

use super::tables::data_version;
use crate::listeners::classic::request::{Outcome, json, success};
use crate::listeners::classic::session::Session;
use crate::service::classic::CLUSTER;

impl Session {
    pub(super) fn broker_config(&self) -> Outcome {
        let config = self.caller().config()?;
        let levels: Vec<_> =
            config.delay_levels.iter().map(|level| format!("{}s", level.as_secs_f64())).collect();
        let settings = [
            ("brokerClusterName", CLUSTER.into()),
            ("brokerName", crate::BROKER_NAME.into()),
            ("listenPort", self.shared.broker_port.to_string()),
            ("flushDiskType", if config.flush == Flush::Sync { "SYNC_FLUSH" } else { "ASYNC_FLUSH" }.into()),
            ("autoCreateTopicEnable", config.auto_create_topics.to_string()),
            ("defaultTopicQueueNums", config.default_queues.to_string()),
            ("messageDelayLevel", levels.join(" ")),
            ("maxMessageSize", reentry_engine::limits::MAX_BODY.to_string()),
        ];
        let lines: String = settings.iter().map(|(name, value)| format!("{name}={value}\n")).collect();
        Ok(success().with("version", data_version()).with_body(lines))
    }

    pub(super) fn runtime_info(&self) -> Outcome {
        let (traffic, earliest) = self.caller().runtime_info()?;
        let mut table = BTreeMap::from([
            ("brokerVersionDesc".to_owned(), format!("Reentry {}", env!("CARGO_PKG_VERSION"))),
            ("brokerActive".into(), true.to_string()),
            ("earliestMessageTimeStamp".into(), earliest.as_millis().to_string()),
        ]);
        if let Ok(disk) = rustix::fs::statvfs(&self.shared.data_dir) {
            table.insert(
                "commitLogDiskRatio".into(),
                format!("{:.4}", 1.0 - disk.f_bavail as f64 / disk.f_blocks.max(1) as f64),
            );
        }
        let meter = self.shared.meter.lock();
        let [stored, delivered]: [fn(&Traffic) -> u64; 2] = [|it| it.stored, |it| it.delivered];
        for (name, count) in [
            ("putTps", stored),
            ("getTotalTps", delivered),
            ("getTransferredTps", delivered),
            ("getTransferedTps", delivered),
        ] {
            table.insert(name.into(), meter.rates(count));
        }
        for (when, traffic) in [
            ("YesterdayMorning", meter.mornings[0]),
            ("TodayMorning", meter.mornings[1]),
            ("TodayNow", traffic),
        ] {
            table.insert(format!("msgPutTotal{when}"), traffic.stored.to_string());
            table.insert(format!("msgGetTotal{when}"), traffic.delivered.to_string());
        }
        json(&json!({ "table": table }))
    }
}
