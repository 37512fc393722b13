//! Finding AMQP queues and exchanges, and routing a message through them.

use std::collections::BTreeSet;
use std::sync::Arc;

use reentry_store::work;

use crate::model::amqp::content::Headers;
use crate::model::amqp::host::{Host, full_name};
use crate::model::{Address, Envelope, Item, Refusal, Result, SubscriptionId, require};
use crate::state::parts::exchanges::{AmqpQueue, Exchange};
use crate::state::parts::links::End;
use crate::state::whole::State;

impl State {
    /// The topic that a queue reads, if there is such a queue.
    pub fn topic_of_queue(&self, host: &Host, name: &str) -> Option<Arc<str>> {
        let queue = self.queue_by_full_name(&host.full_name(name))?;
        Some(self.topic_of(queue.id()).name.clone())
    }

    /// Whether a topic or a group has the name that a queue of this name would take.
    pub fn is_name_taken(&self, host: &Host, name: &str) -> bool {
        let name = host.full_name(name);
        self.catalog.topic_id(&name).is_some() || self.catalog.group_named(&name).is_some()
    }

    /// Refuses unless the exchange exists.
    pub fn find_exchange(&self, host: &Host, name: &str) -> Result<()> {
        if !name.is_empty() {
            self.exchange_named(host, name)?;
        }
        Ok(())
    }

    /// Refuses an exchange that is missing or internal.
    pub fn check_publishing(&self, host: &Host, exchange: &str) -> Result<()> {
        let is_internal = !exchange.is_empty() && self.exchange_named(host, exchange)?.set.internal;
        require!(
            !is_internal,
            Reserved,
            "cannot publish to internal {}",
            host.describe("exchange", exchange)
        );
        Ok(())
    }

    pub(crate) fn exchange_named(&self, host: &Host, name: &str) -> Result<&Exchange> {
        let missing = || Refusal::Missing.because(format!("no {}", host.describe("exchange", name)));
        self.exchanges.get(&host.full_name(name)).ok_or_else(missing)
    }

    pub(crate) fn queue_by_full_name(&self, name: &str) -> Option<&AmqpQueue> {
        self.amqp_queue(self.catalog.group_named(name)?.amqp_queue?)
    }

    /// The queue, unless it is exclusive to another connection.
    pub(crate) fn queue_named(&self, host: &Host, name: &str) -> Result<&AmqpQueue> {
        let missing = || Refusal::Missing.because(format!("no {}", host.describe("queue", name)));
        let queue = self.queue_by_full_name(&host.full_name(name)).ok_or_else(missing)?;
        require!(
            queue.set.owner.is_none_or(|owner| owner == host.connection()),
            Locked,
            "cannot obtain exclusive access to locked {}",
            host.describe("queue", name)
        );
        Ok(queue)
    }

    /// The queues that a message is bound for, each once. There are none behind a missing exchange.
    pub(crate) fn queues_for(
        &self,
        host: &str,
        envelope: &Envelope,
        headers: &Headers,
    ) -> Vec<SubscriptionId> {
        let mut keys: Vec<&str> = envelope.routing_keys(headers).collect();
        keys.sort_unstable();
        keys.dedup();
        work::count(keys.len());
        let mut queues = Vec::new();
        if envelope.exchange.is_empty() {
            let named = keys.iter().filter_map(|key| self.queue_by_full_name(&full_name(host, key)));
            queues.extend(named.filter(|queue| queue.rules().topic.is_none()).map(AmqpQueue::id));
        }
        let mut unvisited = Vec::from_iter(self.exchanges.get(&full_name(host, &envelope.exchange)));
        let mut seen = BTreeSet::new();
        while let Some(exchange) = unvisited.pop() {
            let destinations = self.exchanges.destinations(exchange, &keys, headers);
            let mut onward = Vec::new();
            if destinations.is_empty() {
                onward.extend(exchange.set.alternate.as_deref());
            }
            for destination in destinations {
                match destination {
                    End::Queue(id) => queues.push(*id),
                    End::Exchange(next) => onward.push(&next.name),
                }
            }
            for name in onward {
                if seen.insert(name) {
                    unvisited.extend(self.exchanges.get(name));
                }
            }
        }
        queues.sort_unstable();
        queues.dedup();
        queues
    }

    /// The address that the next message published to a queue will have.
    pub(crate) fn tail_of(&self, queue: SubscriptionId) -> Address {
        self.end_of(self.subscription(queue).topic, 0)
    }

    /// How many messages of a queue no consumer has.
    pub(crate) fn count_ready(&self, id: SubscriptionId) -> u64 {
        let subscription = self.subscription(id);
        let unread = self.count_unskipped(id) + subscription.tails.messages();
        unread.min(self.topic(subscription.topic).messages()) + subscription.unleased_pending()
    }

    /// How many offsets are ahead of a subscription's cursors, without those whose messages have left.
    pub(crate) fn count_unskipped(&self, id: SubscriptionId) -> u64 {
        let subscription = self.subscription(id);
        let queues = self.topic(subscription.topic).queues.iter().zip(&subscription.cursors);
        queues.map(|(queue, cursor)| queue.end - cursor).sum::<u64>() - subscription.skipped()
    }

    /// The size of the body of `item`, or zero if the message has gone.
    pub(crate) fn body_size(&self, item: Item) -> reentry_store::Result<u64> {
        Ok(self.slot_at(self.address_of(item))?.map_or(0, |slot| slot.weight.into()))
    }

    /// Whether a nack in this queue backs off by the group's delays. It does if an operator has said
    /// so, has given the group delays, a limit or the breaker, or if the queue was declared so.
    pub(crate) fn backs_off(&self, id: SubscriptionId) -> bool {
        let settings = &self.group_of(id).settings;
        let has_own_rules =
            !settings.backoff.is_empty() || settings.max_reconsume_times.is_some() || settings.breaker;
        let is_declared = self.amqp_queue(id).is_some_and(|queue| queue.rules().retry);
        settings.amqp_retry.unwrap_or(has_own_rules || is_declared)
    }
}
