//! Pulling in offset mode, where a consumer reads one queue and commits its position there.

use reentry_engine::limits::check_group_name;
use reentry_engine::{
    Budget, Filter, Found, Interest, Leader, Mode, Pulled, Refusal, Result, Start, SubscriptionId, Time,
    TopicId,
};
use tokio::time::Instant;

use super::join::{Consumer, Member, Membership};
use super::receive::stock_budget;
use crate::node::Polled;

/// How much of `budget` a pull for `group` may take now. A group has no `subscription` until its
/// first commit, and a pause holds it back then too.
pub(super) fn allowance(
    engine: &mut Leader,
    group: &str,
    subscription: Option<SubscriptionId>,
    queue: u32,
    budget: Budget,
    now: Time,
) -> Budget {
    match subscription {
        Some(subscription) => engine.allowance(subscription, queue, budget, now),
        None if engine.group_rules(group).paused => Budget { messages: 0, ..budget },
        None => budget,
    }
}

/// A pull waits for its own queue, so that a message wakes only those who pull that queue.
pub(super) fn interests_of_pull(
    topic: TopicId,
    queue: u32,
    subscription: Option<SubscriptionId>,
) -> Vec<Interest> {
    let mut interests = vec![Interest::Queue(topic, queue), Interest::TopicChanged(topic)];
    interests.extend(subscription.map(Interest::Subscription));
    interests
}

impl Consumer<'_> {
    fn join_to_pull(&self, engine: &mut Leader, client_id: &str, now: Time) -> Result<Member> {
        let member_name = self.caller.principal.member_name(client_id);
        Membership::by_calls(self.group, &member_name, Mode::Offset).join(engine, now)
    }

    /// The topic, and the subscription if the group has one. It has none until its first commit.
    fn source_to_pull(
        &self,
        client_id: &str,
        queue: u32,
        filter: &Filter,
    ) -> Result<(TopicId, Option<SubscriptionId>)> {
        self.caller.run(&self.needs(), |engine, now| {
            check_group_name(self.group)?;
            let topic = engine.use_topic(self.topic, now)?;
            if engine.progress(self.group, topic, queue)?.is_none() {
                return Ok((topic, None));
            }
            let member = self.join_to_pull(engine, client_id, now)?;
            let (subscription, _) = member.subscribe(engine, topic, filter.clone(), Start::Stock, now)?;
            Ok((topic, Some(subscription)))
        })
    }

    /// Waits for messages from `offset` on. Gives them with the offset at which to go on.
    pub async fn pull(
        &self,
        client_id: &str,
        queue: u32,
        offset: u64,
        filter: &Filter,
        max_messages: usize,
        until: Instant,
    ) -> Result<(Vec<Found>, u64)> {
        let (topic, subscription) = self.source_to_pull(client_id, queue, filter)?;
        let mut next = offset;
        let node = self.caller.node();
        loop {
            let pulled = node.poll(Some(until), |engine, now| {
                self.caller.principal.check(engine, &self.needs())?;
                let budget =
                    allowance(engine, self.group, subscription, queue, stock_budget(max_messages), now);
                let pulled = engine.pull(topic, subscription, queue, next, filter, budget)?;
                if next > pulled.end {
                    let why = format!("offset {next} is past the end of the queue, which is {}", pulled.end);
                    return Err(Refusal::IllegalOffset.because(why));
                }
                if !pulled.messages.is_empty() {
                    engine.charge_pull(&pulled, now);
                    return Ok(Polled::Ready(pulled));
                }
                next = pulled.next;
                let has_more = next < pulled.end && !budget.is_spent();
                Ok(if has_more {
                    Polled::Again
                } else {
                    Polled::Wait(interests_of_pull(topic, queue, subscription))
                })
            });
            let Some(pulled) = pulled.await?.map(Pulled::open) else { return Ok((Vec::new(), next)) };
            next = pulled.next;
            node.run(|engine, now| {
                engine.note_pulled(&pulled, now);
                Ok(())
            })?;
            if node.ends_reading(&pulled.messages, until).await? {
                return Ok((pulled.messages, next));
            }
        }
    }

    /// A member that has subscribed already keeps the filter that it has.
    pub async fn commit_position(&self, client_id: &str, queue: u32, offset: u64) -> Result<()> {
        let commit = |engine: &mut Leader, now| {
            let topic = engine.use_topic(self.topic, now)?;
            let member = self.join_to_pull(engine, client_id, now)?;
            let known = engine.subscriptions_of(member.0)?.into_iter().find(|&(_, of)| of == topic);
            let (subscription, _) = match known {
                Some(source) => source,
                None => member.subscribe(engine, topic, Filter::all(), Start::Stock, now)?,
            };
            engine.commit(subscription, queue, offset, now)
        };
        self.caller.commit(&self.needs(), commit).await
    }

    /// Where the group stands in a queue, if it has read the topic.
    pub async fn position(&self, queue: u32) -> Result<Option<u64>> {
        let look = |engine: &mut Leader, _| {
            let topic = engine.find_topic(self.topic)?;
            engine.progress(self.group, topic, queue)
        };
        self.caller.commit(&self.needs(), look).await
    }
}
