//! Parts that several of the tools' responses have.

use serde_json::{Value, json};

use crate::listeners::classic::queue::Queue;

/// A map whose keys are queues. Java's clients expect each key as an object, which JSON does not allow.
pub(super) fn queue_table(rows: impl IntoIterator<Item = (Queue, Value)>) -> String {
    let rows: Vec<_> = rows.into_iter().map(|(queue, value)| format!("{}:{value}", json!(queue))).collect();
    format!(r#"{{"offsetTable":{{{}}}}}"#, rows.join(","))
}

/// Tools compare it only to see that a list did not change between its pages, and ours has one page.
pub(super) fn data_version() -> Value {
    json!({ "counter": 0, "timestamp": 0 })
}
