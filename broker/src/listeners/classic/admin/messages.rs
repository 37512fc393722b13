//! Finding messages, and a tool's questions to a consumer.

use std::time::Duration;

use crate::listeners::classic::codes::{BAD_PARAMETER, CONSUME_DIRECTLY, NOT_FOUND};
use crate::listeners::classic::record::{self, Record};
use crate::listeners::classic::request::{Fault, Outcome, answer, success};
use crate::listeners::classic::session::Session;
use crate::listeners::classic::wire::Command;
use crate::service::now;

const PATIENCE: Duration = Duration::from_secs(10);

/// The request as it is passed on. With the credentials, a consumer could repeat it as the tool's user.
fn without_credentials(request: &Command) -> Command {
    let mut question = Command::new(request.code);
    for (name, value) in request.fields.iter() {
        if !matches!(name, "AccessKey" | "Signature" | "SecurityToken") {
            question.fields.push(name, value);
        }
    }
    question
}

impl Session {
    pub(super) fn view_message(&self, request: &Command) -> Outcome {
        let message = self.caller().message_at(request.parsed("offset")?)?;
        Ok(success().with_body(record::encode_all([message.into()], self.peer.store_host, request)))
    }

    pub(super) async fn query_messages(self, request: Command) -> Outcome {
        let topic = request.text("topic")?;
        self.caller().check_reading(topic)?;
        let key = request.text("key")?;
        let period = request.parsed("beginTimestamp")?..=request.parsed("endTimestamp")?;
        let found = self.caller().find_in_period(topic, key, period, request.count("maxNum")?).await?;
        if found.is_empty() {
            return Ok(answer(NOT_FOUND, "no message of that topic and time has that key"));
        }
        let response =
            success().with("indexLastUpdateTimestamp", now().as_millis()).with("indexLastUpdatePhyoffset", 0);
        let records = found.into_iter().map(Record::from);
        Ok(response.with_body(record::encode_all(records, self.peer.store_host, &request)))
    }

    /// Passes a tool's request on to a consumer, and its answer back untouched.
    pub(super) async fn ask_consumer(self, request: Command) -> Outcome {
        let caller = self.caller();
        let group = request.text("consumerGroup")?;
        caller.check_administering(group)?;
        let mut question = without_credentials(&request);
        let connection_id = if request.code == CONSUME_DIRECTLY {
            let physical_offset = record::parse_offset_id(request.text("msgId")?)
                .ok_or(Fault(BAD_PARAMETER, "msgId is no offset id".into()))?;
            caller.check_reading_at(physical_offset)?;
            let (connection_id, message) =
                caller.consumer_to_feed(group, request.text("clientId")?, physical_offset)?;
            let body = record::encode_all([message.into()], self.peer.store_host, &Command::default());
            question = question.with("brokerName", crate::BROKER_NAME).with_body(body);
            connection_id
        } else {
            caller.consumer_to_report(group, request.text("clientId")?)?
        };
        self.shared.peer(connection_id)?.ask(question, PATIENCE).await
    }
}
