//! Request-reply. The request is an ordinary message; its reply goes straight to the producer that waits.

use std::time::Duration;

use reentry_engine::limits::{LIGHT_QUEUES, check_body};
use reentry_engine::{Codec, Timing};

use super::Session;
use super::codes::{PUSH_REPLY, SUCCESS, SYSTEM_ERROR};
use super::record::{codec_flags, join_properties};
use super::request::{Fault, Outcome};
use super::routes::{REPLY_TOPIC, TEMPLATE_TOPIC};
use super::send::Send;
use super::wire::Command;
use crate::access::Need;
use crate::node::now;

const PATIENCE: Duration = Duration::from_secs(10);

impl Session {
    pub(super) async fn pass_reply(self, request: Command) -> Outcome {
        let send = Send::parse(&request)?;
        let mut reply = send.outgoing(&send.properties, send.flag, request.body.clone(), &self)?;
        // Go's client marks a long reply as compressed though it is not, and some clients cannot
        // decompress one at all. So it goes plain.
        reply.message.decompress();
        (reply.message.codec, reply.timing) = (Codec::Identity.into(), Timing::Now);
        // Replying takes no right, so it must not reach any queue of its sender's choice.
        reply.message.reserved.remove(LIGHT_QUEUES);
        reply.message.lite_topic.clear();

        let asker = send.properties.get("REPLY_TO_CLIENT").unwrap_or_default();
        let peer = self
            .shared
            .clients
            .lock()
            .all()
            .filter(|client| client.caller.reply_address(&client.id) == asker)
            .map(|client| client.peer.clone())
            .max_by_key(|peer| peer.id);
        let peer = peer.ok_or_else(|| {
            Fault(SYSTEM_ERROR, format!("the client {asker:?} that asked is not connected"))
        })?;
        let push = Command::new(PUSH_REPLY)
            .with("producerGroup", send.producer_group)
            .with("topic", send.topic)
            .with("defaultTopic", TEMPLATE_TOPIC)
            .with("defaultTopicQueueNums", 1)
            .with("queueId", 0)
            .with("sysFlag", codec_flags(Codec::Identity))
            .with("bornTimestamp", send.born_at.as_millis())
            .with("flag", send.flag)
            .with("properties", join_properties(send.properties.0.iter().copied()))
            .with("reconsumeTimes", 0)
            .with("unitMode", false)
            .with("bornHost", self.peer.remote)
            .with("storeHost", self.store_host())
            .with("storeTimestamp", now().as_millis())
            .with_body(reply.message.body.clone());
        let taken = peer.ask(push, PATIENCE).await?;
        if taken.code != SUCCESS {
            return Err(Fault(
                SYSTEM_ERROR,
                format!("the client that asked did not take the reply: {}", taken.remark),
            ));
        }
        // Go's helper for making a reply leaves it empty. It is passed on, but is no message to keep.
        if check_body(&reply.message.body).is_err() {
            return Ok(self.stored_as(0, 0));
        }
        let stored = self.node().commit(|engine, now| {
            // Any user may reply, but not fill the disk by that.
            if !self.caller.allows(engine, Need::Publish(REPLY_TOPIC)) {
                return Ok(self.stored_as(0, 0));
            }
            if engine.find_topic(REPLY_TOPIC).is_err() {
                engine.set_topic(REPLY_TOPIC, Some(1), None, now)?;
            }
            let route = engine.route(REPLY_TOPIC, None, now)?.for_any_type();
            self.store(engine, REPLY_TOPIC, route, vec![reply], now)
        });
        Ok(stored.await?)
    }
}
