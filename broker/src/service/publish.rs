//! The batches of Reentry's client, which numbers its messages so that a resend is stored once.

use reentry_engine::work::Quota;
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
        let store = |engine: &mut Leader, now| {
            let quota = engine.quota();
            for batch in batches {
                match namespace_of_reasons(&batch.topic) {
                    Some(namespace) => {
                        for message in batch.messages {
                            let given = message.and_then(|(outgoing, _)| {
                                self.give_reason(engine, namespace, outgoing, quota, now)
                            });
                            report(unless_fatal(given)?.as_ref().copied(), batch.oneway);
                        }
                    }
                    None => self.store_each(engine, batch, &mut report, now)?,
                }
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

    /// Each reason takes a search, so a request with very many has the last ones refused.
    fn give_reason(
        &self,
        engine: &mut Leader,
        namespace: &str,
        outgoing: Outgoing,
        quota: Quota,
        now: Time,
    ) -> Result<Receipt> {
        if quota.is_spent() {
            return Err(Refusal::TooMany.because("too many reasons were sent at once; send them sync"));
        }
        Explanation::new(namespace, outgoing)?.give(engine, &self.principal, now)?;
        Ok(Receipt { address: Address::default(), ticket: None })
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
