//! Who signed a request, and the rights that it takes. A request that is not listed here is an operator's.

use std::sync::Arc;

use base64::Engine as _;
use reentry_engine::{Engine, Handle, RETRY_PREFIX, Refusal, Result, Time};
use serde_json::Value;

use super::Session;
use super::codes::*;
use super::record::parse_offset_id;
use super::request::Outcome;
use super::wire::Command;
use crate::access::{Need, Principal};

/// Who made a request. It holds nothing on a broker without users.
#[derive(Clone, Default)]
pub(super) struct Caller(Option<Arc<SignedIn>>);

struct SignedIn {
    principal: Principal,
    condition: Option<Condition>,
}

/// A right that depends on the broker's state. Each call of the engine for the request checks it anew.
enum Condition {
    Consume(String),
    Use(String),
    Handle(Handle),
    /// To consume the topic of the message with this flat id.
    ConsumeAt(u64),
    /// To publish to that topic.
    PublishAt(u64),
}

/// Whether [`Caller::reply_address`] has put a user's name in front of this client id.
pub(super) fn is_reply_address(text: &str) -> bool {
    text.starts_with('"') && text.contains("\":")
}

impl Caller {
    /// The user's name, which is empty on a broker without users.
    pub fn user(&self) -> &str {
        self.0.as_ref().map_or("", |signed_in| signed_in.principal.name())
    }

    /// A client chooses its own id, so the broker knows it only together with its user.
    pub fn member_name(&self, client_id: &str) -> String {
        reentry_engine::member_name(self.user(), client_id)
    }

    /// The same as a request carries it, for the reply to find that client.
    pub fn reply_address(&self, client_id: &str) -> String {
        match self.user() {
            "" => client_id.into(),
            user => format!("{user:?}:{client_id}"),
        }
    }

    pub fn allows(&self, engine: &Engine, need: Need) -> bool {
        self.0.as_ref().is_none_or(|signed_in| signed_in.principal.allows(engine, need))
    }

    pub fn require(&self, engine: &Engine, need: Need) -> Result<()> {
        self.0.as_ref().map_or(Ok(()), |signed_in| signed_in.principal.check(engine, &[need]))
    }

    /// The error does not name the topic, which the caller may not know of.
    pub fn require_at(&self, engine: &mut Engine, flat_id: u64, need: fn(&str) -> Need) -> Result<()> {
        let Some(address) = engine.address_of_flat_id(flat_id) else { return Ok(()) };
        match engine.topic_for_rights(address)? {
            Some(topic) if !self.allows(engine, need(&topic)) => Err(Refusal::Forbidden.because(format!(
                "the user {} may not do that with the message at the offset {flat_id}",
                self.user()
            ))),
            _ => Ok(()),
        }
    }

    /// Checks the request's right that depends on the broker's state.
    pub fn check(&self, engine: &mut Engine) -> Result<()> {
        match self.0.as_ref().and_then(|signed_in| signed_in.condition.as_ref()) {
            None => Ok(()),
            Some(Condition::Consume(topic)) => self.require(engine, Need::Consume(topic)),
            Some(Condition::Use(topic)) => self.require(engine, Need::Use(topic)),
            Some(&Condition::Handle(handle)) => self.require(engine, Need::Handle(handle)),
            Some(&Condition::ConsumeAt(id)) => self.require_at(engine, id, |topic| Need::Consume(topic)),
            Some(&Condition::PublishAt(id)) => self.require_at(engine, id, |topic| Need::Publish(topic)),
        }
    }
}

/// The rights that follow from the names in a request alone. `body` is its JSON, if it has any.
fn needs<'a>(request: &'a Command, body: &'a Value) -> Outcome<Vec<Need<'a>>> {
    let field = |name| request.optional_text(name).unwrap_or_default();
    let in_body = |name| body[name].as_str().unwrap_or_default();
    let group = field("consumerGroup");
    let topic = field("topic");
    Ok(match request.code {
        UNREGISTER if group.is_empty() => Vec::new(),
        ROUTE | CLUSTER_INFO | CHECK_CLIENT_CONFIG | SEND_REPLY | SEND_REPLY_V2 => Vec::new(),
        // These have conditions.
        END_TRANSACTION | VIEW_MESSAGE | QUERY_MESSAGE | OFFSET_BY_TIME | MAX_OFFSET | MIN_OFFSET
        | EARLIEST_STORE_TIME | TOPIC_CONFIG | TOPIC_STATS => Vec::new(),
        SEND | SEND_V2 | SEND_BATCH => vec![Need::Publish(super::send::topic(request)?)],
        RECALL_MESSAGE => vec![Need::Publish(topic)],
        SEND_BACK | GROUP_CONFIG => vec![Need::Group(field("group"))],
        PULL
        | LITE_PULL
        | POP
        | POP_ACK
        | CHANGE_INVISIBLE_TIME
        | QUERY_CONSUMER_OFFSET
        | UPDATE_CONSUMER_OFFSET
        | UNREGISTER
        | CONSUMER_LIST
        | CONSUMER_CONNECTIONS
        | CONSUME_STATS => vec![Need::Group(group)],
        QUERY_ASSIGNMENT | LOCK_QUEUES | UNLOCK_QUEUES => vec![Need::Group(in_body("consumerGroup"))],
        HEARTBEAT => {
            let consumers = body["consumerDataSet"].as_array().into_iter().flatten();
            consumers
                .map(|consumer| Need::Group(consumer["groupName"].as_str().unwrap_or_default()))
                .collect()
        }
        UPDATE_TOPIC | DELETE_TOPIC_IN_BROKER | DELETE_TOPIC_IN_NAME_SERVER | GROUPS_OF_TOPIC => {
            vec![Need::Admin(topic)]
        }
        DELETE_STORED_KEY => vec![Need::Admin(field("key"))],
        UPDATE_GROUP => vec![Need::Admin(in_body("groupName"))],
        SET_REQUEST_MODE => vec![Need::Admin(in_body("consumerGroup"))],
        DELETE_GROUP => vec![Need::Admin(field("groupName"))],
        RESET_OFFSET => vec![Need::Admin(field("group"))],
        CONSUMER_RUNNING_INFO | CONSUME_DIRECTLY => vec![Need::Admin(group)],
        _ => vec![Need::AdminOfAll],
    })
}

/// What is missing or malformed gives no condition, as the request itself is then refused for it.
fn condition(request: &Command) -> Outcome<Option<Condition>> {
    let field = |name| request.optional_text(name).unwrap_or_default();
    Ok(match request.code {
        PULL
        | LITE_PULL
        | POP
        | QUERY_CONSUMER_OFFSET
        | UPDATE_CONSUMER_OFFSET
        | QUERY_MESSAGE
        | RESET_OFFSET => Some(Condition::Consume(field("topic").into())),
        OFFSET_BY_TIME | MAX_OFFSET | MIN_OFFSET | EARLIEST_STORE_TIME | TOPIC_CONFIG | TOPIC_STATS => {
            Some(Condition::Use(field("topic").into()))
        }
        // Such a send can fail a message of the topic that it names.
        SEND | SEND_V2 | SEND_BATCH if super::send::topic(request)?.starts_with(RETRY_PREFIX) => {
            let send = super::send::Send::parse(request)?;
            send.properties.get("RETRY_TOPIC").map(|topic| Condition::Consume(topic.into()))
        }
        POP_ACK | CHANGE_INVISIBLE_TIME => super::pop::handle(request).ok().map(Condition::Handle),
        SEND_BACK | VIEW_MESSAGE => request.optional("offset")?.map(Condition::ConsumeAt),
        CONSUME_DIRECTLY => parse_offset_id(field("msgId")).map(Condition::ConsumeAt),
        END_TRANSACTION => request.optional("commitLogOffset")?.map(Condition::PublishAt),
        _ => None,
    })
}

impl Session {
    /// The signature covers the values of all other fields, in the order of their names, and the body.
    fn authenticate(&self, request: &Command) -> Outcome<Principal> {
        let is_signed = |name: &str| match name {
            "Signature" => false,
            "_UNIQUE_KEY_QUERY" => request.version > 399,
            "SecurityToken" => !request.is_from_go(),
            _ => true,
        };
        let values = request
            .fields
            .sorted()
            .into_iter()
            .filter(|(name, _)| is_signed(name))
            .map(|(_, value)| value.as_bytes());
        let signed = values.chain([&request.body[..]]).collect::<Vec<_>>().concat();
        let field = |name| request.optional_text(name).unwrap_or_default();
        let signature =
            base64::engine::general_purpose::STANDARD.decode(field("Signature")).unwrap_or_default();
        Ok(self.node().users().by_signature(field("AccessKey"), &signed, &signature)?)
    }

    /// The session in which to serve a request on a broker that has users.
    pub(super) fn authorize(&self, request: &Command) -> Outcome<Self> {
        let principal = self.authenticate(request)?;
        let has_json = matches!(
            request.code,
            HEARTBEAT | QUERY_ASSIGNMENT | SET_REQUEST_MODE | LOCK_QUEUES | UNLOCK_QUEUES | UPDATE_GROUP
        );
        let body: Value = if has_json { request.json()? } else { Value::Null };
        let needs = needs(request, &body)?;
        let signed_in = SignedIn { principal: principal.clone(), condition: condition(request)? };
        let session = Self { caller: Caller(Some(signed_in.into())), ..self.clone() };
        session.run(|engine, _| principal.check(engine, &needs))?;
        Ok(session)
    }

    /// Calls the engine for this request, if its caller still has the right.
    pub(super) fn run<T>(&self, call: impl FnOnce(&mut Engine, Time) -> Result<T>) -> Result<T> {
        self.node().run(|engine, now| {
            self.caller.check(engine)?;
            call(engine, now)
        })
    }
}
