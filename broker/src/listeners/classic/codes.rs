//! The protocol's request and response codes.
#![allow(missing_docs, reason = "the names are RocketMQ's, or say what it does with them")]

pub const SEND: i32 = 10;
pub const PULL: i32 = 11;
pub const QUERY_MESSAGE: i32 = 12;
pub const QUERY_CONSUMER_OFFSET: i32 = 14;
pub const UPDATE_CONSUMER_OFFSET: i32 = 15;
pub const UPDATE_TOPIC: i32 = 17;
pub const ALL_TOPIC_CONFIGS: i32 = 21;
pub const BROKER_CONFIG: i32 = 26;
pub const BROKER_RUNTIME_INFO: i32 = 28;
pub const OFFSET_BY_TIME: i32 = 29;
pub const MAX_OFFSET: i32 = 30;
pub const MIN_OFFSET: i32 = 31;
pub const EARLIEST_STORE_TIME: i32 = 32;
pub const VIEW_MESSAGE: i32 = 33;
pub const HEARTBEAT: i32 = 34;
pub const UNREGISTER: i32 = 35;
pub const SEND_BACK: i32 = 36;
pub const END_TRANSACTION: i32 = 37;
pub const CONSUMER_LIST: i32 = 38;
pub const CHECK_TRANSACTION: i32 = 39;
pub const NOTIFY_CONSUMERS_CHANGED: i32 = 40;
pub const LOCK_QUEUES: i32 = 41;
pub const UNLOCK_QUEUES: i32 = 42;
pub const CHECK_CLIENT_CONFIG: i32 = 46;
pub const DELETE_STORED_KEY: i32 = 102;
pub const ROUTE: i32 = 105;
pub const CLUSTER_INFO: i32 = 106;
pub const UPDATE_GROUP: i32 = 200;
pub const ALL_GROUP_CONFIGS: i32 = 201;
pub const TOPIC_STATS: i32 = 202;
pub const CONSUMER_CONNECTIONS: i32 = 203;
pub const PRODUCER_CONNECTIONS: i32 = 204;
pub const ALL_TOPICS: i32 = 206;
pub const DELETE_GROUP: i32 = 207;
pub const CONSUME_STATS: i32 = 208;
pub const DELETE_TOPIC_IN_BROKER: i32 = 215;
pub const DELETE_TOPIC_IN_NAME_SERVER: i32 = 216;
pub const RESET_OFFSET: i32 = 222;
pub const GROUPS_OF_TOPIC: i32 = 300;
pub const SYSTEM_TOPICS_IN_NAME_SERVER: i32 = 304;
pub const SYSTEM_TOPICS_IN_BROKER: i32 = 305;
pub const CONSUMER_RUNNING_INFO: i32 = 307;
pub const CONSUME_DIRECTLY: i32 = 309;
pub const SEND_V2: i32 = 310;
pub const BROKER_STATS: i32 = 315;
pub const SEND_BATCH: i32 = 320;
pub const SEND_REPLY: i32 = 324;
pub const SEND_REPLY_V2: i32 = 325;
pub const PUSH_REPLY: i32 = 326;
pub const TOPIC_CONFIG: i32 = 351;
pub const GROUP_CONFIG: i32 = 352;
pub const LITE_PULL: i32 = 361;
pub const RECALL_MESSAGE: i32 = 370;
pub const QUERY_ASSIGNMENT: i32 = 400;
pub const SET_REQUEST_MODE: i32 = 401;
pub const POP: i32 = 200_050;
pub const POP_ACK: i32 = 200_051;
pub const CHANGE_INVISIBLE_TIME: i32 = 200_053;

/// What would change the server's own configuration: its settings, key-value store, write
/// permission, and users.
pub const CONFIGURATION_CHANGES: [i32; 14] =
    [25, 50, 51, 53, 100, 205, 318, 327, 3001, 3002, 3003, 3006, 3007, 3008];

pub const SUCCESS: i32 = 0;
pub const SYSTEM_ERROR: i32 = 1;
pub const UNKNOWN_REQUEST: i32 = 3;
pub const ILLEGAL_MESSAGE: i32 = 13;
pub const UNAVAILABLE: i32 = 14;
pub const NO_PERMISSION: i32 = 16;
pub const NO_TOPIC: i32 = 17;
pub const NOTHING_NEW: i32 = 19;
pub const PULL_AGAIN: i32 = 20;
pub const OFFSET_MOVED: i32 = 21;
pub const NOT_FOUND: i32 = 22;
pub const BAD_FILTER: i32 = 23;
pub const NO_SUBSCRIPTION: i32 = 24;
pub const STALE_SUBSCRIPTION: i32 = 25;
pub const NO_GROUP: i32 = 26;
pub const BAD_PARAMETER: i32 = 29;
pub const CONSUMER_OFFLINE: i32 = 206;
pub const POLL_TIMEOUT: i32 = 210;
pub const ILLEGAL_OPERATION: i32 = 604;

/// What the log of refusals calls an error response, unless healthy clients get it too.
pub(super) fn refusal_kind(code: i32) -> Option<&'static str> {
    let kind = match code {
        // A pull has overtaken its client's heartbeat, and the client will ask again.
        NO_SUBSCRIPTION | STALE_SUBSCRIPTION => return None,
        UNKNOWN_REQUEST => "unknown_request",
        ILLEGAL_MESSAGE => "illegal_message",
        UNAVAILABLE => "unavailable",
        NO_PERMISSION => "no_permission",
        NO_TOPIC => "no_topic",
        BAD_FILTER => "bad_filter",
        NO_GROUP => "no_group",
        BAD_PARAMETER => "bad_parameter",
        ILLEGAL_OPERATION => "illegal_operation",
        _ => "system_error",
    };
    Some(kind)
}
