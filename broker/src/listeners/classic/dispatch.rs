//! Which handler takes which request.

use super::codes::*;
use super::groups::check_filter;
use super::request::Outcome;
use super::session::{Response, Session};
use super::wire::Command;

impl Session {
    /// Requests take effect in the order in which they came, and only their waiting overlaps.
    pub(super) fn dispatch(&self, request: &Command) -> Outcome<Response> {
        let response = match request.code {
            SEND | SEND_V2 | SEND_BATCH => self.send(request),
            PULL | LITE_PULL => return self.pull(request),
            POP => return self.pop(request),
            SEND_REPLY | SEND_REPLY_V2 => return self.later(request, Self::pass_reply),
            SEND_BACK => self.send_back(request),
            RECALL_MESSAGE => self.recall(request),
            END_TRANSACTION => self.end_transaction(request),
            POP_ACK => self.ack(request),
            CHANGE_INVISIBLE_TIME => self.fail_popped(request),
            QUERY_ASSIGNMENT => self.assign(request),
            QUERY_CONSUMER_OFFSET => self.consumer_offset(request),
            UPDATE_CONSUMER_OFFSET => self.commit_offset(request),
            OFFSET_BY_TIME | MAX_OFFSET | MIN_OFFSET | EARLIEST_STORE_TIME => self.queue_offset(request),
            HEARTBEAT => self.heartbeat(request),
            UNREGISTER => self.unregister(request),
            CONSUMER_LIST => self.consumer_list(request),
            CHECK_CLIENT_CONFIG => check_filter(request),
            LOCK_QUEUES | UNLOCK_QUEUES => self.lock_queues(request),
            ROUTE => self.route(request),
            CLUSTER_INFO => self.cluster_info(request),
            _ => return self.administer(request),
        };
        response.map(Response::Now)
    }
}
