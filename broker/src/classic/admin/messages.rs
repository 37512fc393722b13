use std::time::Duration;

use reentry_engine::{Budget, Search, Time};

use crate::classic::Session;
use crate::classic::codes::{BAD_PARAMETER, CONSUME_DIRECTLY, NOT_FOUND, SYSTEM_ERROR};
use crate::classic::record::{self, Record};
use crate::classic::request::{Fault, Outcome, success};
use crate::classic::wire::Command;
use crate::runtime::now;

const MOST_FOUND: Budget = Budget { messages: 64, bytes: 8 << 20 };
const PATIENCE: Duration = Duration::from_secs(10);

impl Session {
    fn record_at(&self, flat_id: u64, reader: &Command) -> Outcome<Vec<u8>> {
        let record = self.runtime().run(|engine, _| {
            let found = engine.load_where_it_went(record::address_at(engine, flat_id)?)?;
            Ok(Record::new(engine, found))
        })?;
        Ok(record::encode_all([record], self.store_host(), reader))
    }

    pub(super) fn view_message(&self, request: &Command) -> Outcome {
        Ok(success().with_body(self.record_at(request.parsed("offset")?, request)?))
    }

    pub(in crate::classic) async fn query_messages(self, request: Command) -> Outcome {
        let (topic, mut search) = (request.text("topic")?, Search::new(request.text("key")?));
        let period = request.parsed::<i64>("beginTimestamp")?..=request.parsed("endTimestamp")?;
        let mut budget =
            Budget { messages: MOST_FOUND.messages.min(request.parsed("maxNum")?), ..MOST_FOUND };
        let mut records = Vec::new();
        while !search.is_over() && !budget.is_spent() {
            let record = self.runtime().run(|engine, _| {
                let found = engine
                    .search_in(topic, &mut search)?
                    .filter(|found| period.contains(&found.stored_at.as_millis()));
                Ok(found.map(|found| Record::new(engine, found)))
            })?;
            records.extend(record.inspect(|record| budget.spend(&record.found)));
            tokio::task::coop::consume_budget().await;
        }
        if records.is_empty() {
            return Err(Fault(NOT_FOUND, "no message of that topic and time has that key".into()));
        }
        let response = success()
            .with("indexLastUpdateTimestamp", Time::as_millis(now()))
            .with("indexLastUpdatePhyoffset", 0);
        Ok(response.with_body(record::encode_all(records, self.store_host(), &request)))
    }

    /// Passes a tool's request on to a consumer, and its answer back untouched.
    pub(in crate::classic) async fn ask_consumer(self, request: Command) -> Outcome {
        let (group, id) = (request.text("consumerGroup")?, request.text("clientId")?);
        let peer = self
            .shared
            .clients
            .lock()
            .consumers(group)
            .find(|(client, _)| client.id == id)
            .map(|(client, _)| client.peer.clone());
        let peer = peer
            .ok_or_else(|| Fault(SYSTEM_ERROR, format!("the consumer {id} of {group} is not connected")))?;
        let mut question = Command::new(request.code);
        question.fields = request.fields.clone();
        if request.code == CONSUME_DIRECTLY {
            let flat_id = record::parse_offset_id(request.text("msgId")?)
                .ok_or(Fault(BAD_PARAMETER, "msgId is no offset id".into()))?;
            question = question
                .with("brokerName", crate::BROKER_NAME)
                .with_body(self.record_at(flat_id, &Command::default())?);
        }
        peer.ask(question, PATIENCE).await
    }
}
