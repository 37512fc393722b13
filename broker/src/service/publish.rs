//! The batches of Reentry's client, which numbers its messages so that a resend is stored once.

use reentry_engine::{
    Address, Error, Leader, Outgoing, Receipt, Refusal, Result, Sequence, Time, namespace_of_reasons,
    unless_fatal,
};
use reentry_proto::v1::{self, MAX_BATCH};

use super::access::Need;
use super::caller::Caller;
use super::reasons::Explanation;
use super::send::drop_foreign_exchange;
use crate::node::Commit;
use crate::text::content;

/// A batch whose messages have been checked against the limits, which needs no lock.
struct CheckedBatch {
    topic: String,
    oneway: bool,
    /// Each with whether the type of its topic is not to be checked.
    messages: Vec<Result<(Outgoing, bool)>>,
}

impl Caller {
    /// Stores the messages of a request in one hold of the lock. Each is stored or refused by itself,
    /// and `report` is told which, in order, with whether its batch is oneway. It gives a commit
    /// unless all batches are oneway and the request asks for no flush.
    pub async fn publish(
        &self,
        request: v1::PublishRequest,
        mut report: impl FnMut(std::result::Result<Receipt, &Error>, bool),
    ) -> Result<Option<Commit>> {
        let is_answered = request.flush || request.batches.iter().any(|batch| !batch.oneway);
        let batches = self.check_batches(request)?;
        self.node().room().await?;
        if batches.iter().any(|batch| namespace_of_reasons(&batch.topic).is_some()) {
            let commit = self.publish_with_reasons(batches, &mut report)?;
            return Ok(is_answered.then_some(commit));
        }
        let store = |engine: &mut Leader, now| {
            for batch in batches {
                self.store_each(engine, batch, &mut report, now)?;
            }
            Ok(())
        };
        if is_answered {
            let ((), commit) = self.node().submit(store)?;
            Ok(Some(commit))
        } else {
            self.node().run(store)?;
            Ok(None)
        }
    }

    /// Each reason takes a search, so others may get the lock between the messages.
    fn publish_with_reasons(
        &self,
        batches: Vec<CheckedBatch>,
        report: &mut impl FnMut(std::result::Result<Receipt, &Error>, bool),
    ) -> Result<Commit> {
        let singly = batches.into_iter().flat_map(|CheckedBatch { topic, oneway, messages }| {
            messages.into_iter().map(move |message| (topic.clone(), oneway, message))
        });
        self.node().submit_each(singly, |engine, now, (topic, oneway, message)| {
            let Some(namespace) = namespace_of_reasons(&topic) else {
                return self.store_each(
                    engine,
                    CheckedBatch { topic, oneway, messages: vec![message] },
                    report,
                    now,
                );
            };
            let explanation = message.and_then(|(outgoing, _)| Explanation::new(namespace, outgoing));
            let given = unless_fatal(explanation.and_then(|it| it.give(engine, &self.principal, now)))?;
            report(given.as_ref().map(|()| Receipt { address: Address::default(), ticket: None }), oneway);
            Ok(())
        })
    }

    fn check_batches(&self, request: v1::PublishRequest) -> Result<Vec<CheckedBatch>> {
        let v1::PublishRequest { producer, settled_below, batches, .. } = request;
        if batches.iter().map(|batch| batch.messages.len().max(1)).sum::<usize>() > MAX_BATCH {
            let problem = format!("a request may hold {MAX_BATCH} messages at most");
            return Err(Refusal::IllegalSetting.because(problem));
        }
        if producer == 0 {
            // All who leave it out would be one producer, and their sends each other's resends.
            return Err(Refusal::IllegalSetting.because("a request needs its producer's random id"));
        }
        let user = Sequence::user_named(self.principal.name());
        let check_batch = |v1::Batch { topic, first_sequence, oneway, messages }: v1::Batch| {
            let messages = (0..).zip(messages).map(|(nth, outgoing): (u64, v1::Outgoing)| {
                let number = first_sequence.wrapping_add(nth);
                let sequence = Sequence { producer, number, settled_below, user };
                let any_type = outgoing.any_type;
                Ok((content::outgoing(outgoing, Some(sequence))?, any_type))
            });
            CheckedBatch { topic, oneway, messages: messages.collect() }
        };
        Ok(batches.into_iter().map(check_batch).collect())
    }

    fn store_each(
        &self,
        engine: &mut Leader,
        CheckedBatch { topic, oneway, messages }: CheckedBatch,
        report: &mut impl FnMut(std::result::Result<Receipt, &Error>, bool),
        now: Time,
    ) -> Result<()> {
        let allowed = self.principal.check(engine, &[Need::Publish(&topic)]);
        let route = unless_fatal(allowed.and_then(|()| engine.route(&topic, None, now)))?;
        for message in messages {
            match (&route, message) {
                (Err(refusal), _) => report(Err(refusal), oneway),
                (_, Err(refusal)) => report(Err(&refusal), oneway),
                (&Ok(route), Ok((mut outgoing, any_type))) => {
                    drop_foreign_exchange(engine, &self.principal, &topic, &mut outgoing.message);
                    let route = if any_type { route.for_any_type() } else { route };
                    let sent = unless_fatal(engine.send(route, outgoing, now))?;
                    report(sent.as_ref().copied(), oneway);
                }
            }
        }
        Ok(())
    }
}
