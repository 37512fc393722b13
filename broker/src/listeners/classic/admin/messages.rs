use std::sync::Arc;
use std::time::Duration;

use reentry_engine::{Budget, Refusal, Search, Time};

use crate::access::Need;
use crate::listeners::classic::Session;
use crate::listeners::classic::codes::{BAD_PARAMETER, CONSUME_DIRECTLY, NOT_FOUND, SYSTEM_ERROR};
use crate::listeners::classic::connection::Peer;
use crate::listeners::classic::record::{self, Record};
use crate::listeners::classic::request::{Fault, Outcome, answer, success};
use crate::listeners::classic::rights::Caller;
use crate::listeners::classic::wire::Command;
use crate::node::now;

const MOST_FOUND: Budget = Budget { messages: 64, bytes: 8 << 20 };
const PATIENCE: Duration = Duration::from_secs(10);

impl Session {
    /// The message for `recipient`, which may be another than the caller.
    fn record_at(&self, flat_id: u64, recipient: &Caller, reader: &Command) -> Outcome<Vec<u8>> {
        let record = self.run(|engine, _| {
            recipient.require_at(engine, flat_id, |topic| Need::Consume(topic))?;
            let found = engine.load_where_it_went(record::address_at(engine, flat_id)?)?;
            Ok(Record::new(engine, found))
        })?;
        Ok(record::encode_all([record], self.store_host(), reader))
    }

    pub(super) fn view_message(&self, request: &Command) -> Outcome {
        Ok(success().with_body(self.record_at(request.parsed("offset")?, &self.caller, request)?))
    }

    pub(in crate::listeners::classic) async fn query_messages(self, request: Command) -> Outcome {
        let (topic, mut search) = (request.text("topic")?, Search::new(request.text("key")?));
        let period = request.parsed::<i64>("beginTimestamp")?..=request.parsed("endTimestamp")?;
        let most = request.parsed::<i64>("maxNum")?.clamp(0, MOST_FOUND.messages as i64);
        let mut budget = Budget { messages: most as usize, ..MOST_FOUND };
        let mut records = Vec::new();
        while !search.is_over() && !budget.is_spent() {
            let record = self.run(|engine, _| {
                let found = engine
                    .search_in(topic, &mut search)?
                    .filter(|found| period.contains(&found.stored_at.as_millis()));
                Ok(found.map(|found| Record::new(engine, found)))
            })?;
            records.extend(record.inspect(|record| budget.spend(&record.found)));
            tokio::task::coop::consume_budget().await;
        }
        if records.is_empty() {
            return Ok(answer(NOT_FOUND, "no message of that topic and time has that key"));
        }
        let response = success()
            .with("indexLastUpdateTimestamp", Time::as_millis(now()))
            .with("indexLastUpdatePhyoffset", 0);
        Ok(response.with_body(record::encode_all(records, self.store_host(), &request)))
    }

    /// The connection and the user of the consumer that a tool names.
    fn consumer_to_ask(&self, request: &Command) -> Outcome<(Arc<Peer>, Caller)> {
        let group = request.text("consumerGroup")?;
        let id = request.text("clientId")?;
        let found = self.run(|engine, _| {
            let clients = self.shared.clients.lock();
            let mut named = clients.consumers(group).filter(|(client, _)| client.id == id);
            let Some((client, consumer)) = named.next() else { return Ok(None) };
            if named.any(|(other, _)| other.caller.user() != client.caller.user()) {
                return Err(Refusal::Forbidden.because(format!("consumers of two users have the id {id}")));
            }
            // Its report of itself names all of its topics.
            let may_see = |topic: &String| self.caller.allows(engine, Need::Use(topic));
            if request.code != CONSUME_DIRECTLY && !consumer.subscriptions.keys().all(may_see) {
                let user = self.caller.user();
                let cause = format!("the user {user} may not see all topics of the consumer {id}");
                return Err(Refusal::Forbidden.because(cause));
            }
            Ok(Some((client.peer.clone(), client.caller.clone())))
        })?;
        found.ok_or_else(|| Fault(SYSTEM_ERROR, format!("the consumer {id} of {group} is not connected")))
    }

    /// Passes a tool's request on to a consumer, and its answer back untouched.
    pub(in crate::listeners::classic) async fn ask_consumer(self, request: Command) -> Outcome {
        let (peer, recipient) = self.consumer_to_ask(&request)?;
        let mut question = Command::new(request.code);
        // With these, the consumer could repeat the request as the tool's user.
        let is_credential = |name| matches!(name, "AccessKey" | "Signature" | "SecurityToken");
        for (name, value) in request.fields.iter().filter(|&(name, _)| !is_credential(name)) {
            question.fields.push(name, value);
        }
        if request.code == CONSUME_DIRECTLY {
            let flat_id = record::parse_offset_id(request.text("msgId")?)
                .ok_or(Fault(BAD_PARAMETER, "msgId is no offset id".into()))?;
            question = question.with("brokerName", crate::BROKER_NAME).with_body(self.record_at(
                flat_id,
                &recipient,
                &Command::default(),
            )?);
        }
        peer.ask(question, PATIENCE).await
    }
}
