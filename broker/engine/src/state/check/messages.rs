//! The invariants of the rows that belong to a message in a topic.

use std::collections::BTreeMap;

use reentry_store::Result;

use super::checker::{Checker, invariant};
use crate::model::{Address, SubscriptionId, TopicId};
use crate::state::parts::rows::Due;

impl Checker<'_> {
    pub(super) fn check_messages(&mut self) -> Result<()> {
        self.check_queues()?;
        self.check_history()?;
        self.check_causes()?;
        self.check_waiting_retries()?;
        self.check_withheld()?;
        let tables = self.state.tables();
        for address in tables.all_handled().chain(tables.all_with_deadline()) {
            let address = address?;
            invariant!(
                self,
                self.has_message(address)?,
                "{address:?} has a mark or a deadline, but no message"
            );
        }
        Ok(())
    }

    fn check_queues(&mut self) -> Result<()> {
        #[derive(Default)]
        struct Counted {
            messages: u64,
            bytes: u64,
            end: u64,
        }
        let mut by_queue = BTreeMap::<u64, Counted>::new();
        for row in self.state.index().slots() {
            let (queue, slot) = row?;
            let counted = by_queue.entry(queue).or_default();
            counted.messages += 1;
            counted.bytes += u64::from(slot.size);
            counted.end = slot.offset + 1;
        }
        for row in self.state.tables().all_waiting_retries() {
            let (address, retry) = row?;
            let counted = by_queue.entry(address.queue_key()).or_default();
            counted.messages += 1;
            counted.bytes += u64::from(retry.body_size);
            counted.end = counted.end.max(address.offset + 1);
        }
        for topic in self.state.catalog.topics() {
            for (number, queue) in (0..).zip(&topic.queues) {
                let key = Address::start_of(topic.id, number).queue_key();
                let Counted { messages, bytes, end } = by_queue.remove(&key).unwrap_or_default();
                let name = &topic.name;
                invariant!(
                    self,
                    (messages, bytes) == (queue.count, queue.bytes),
                    "queue {number} of {name} counts {} messages of {} bytes, and has {messages} of {bytes}",
                    queue.count,
                    queue.bytes
                );
                invariant!(self, end <= queue.end, "queue {number} of {name} has a message past its end");
            }
        }
        for key in by_queue.into_keys() {
            self.report(format!(
                "the queue of {:?} has messages, but does not exist",
                Address::from_key([key, 0])
            ));
        }
        Ok(())
    }

    fn check_history(&mut self) -> Result<()> {
        let catalog = &self.state.catalog;
        let mut by_subscription = BTreeMap::<SubscriptionId, u64>::new();
        let mut rows = 0;
        for row in self.state.tables().all_history() {
            let row = row?;
            let address = row.address;
            rows += 1;
            invariant!(self, self.has_message(address)?, "{address:?} has a history, but no message");
            let has_entry = self.has_message(Address::in_history(row.number))?;
            invariant!(self, has_entry, "the history entry {} of {address:?} is missing", row.number);
            if let Some(id) = row.subscription {
                *by_subscription.entry(id).or_default() += 1;
                let reads_it = catalog.subscription(id).is_some_and(|it| it.topic == address.topic);
                invariant!(self, reads_it, "the history of {address:?} names {id:?}, which does not read it");
            }
        }
        let entries = catalog.topic(TopicId::HISTORY).map_or(0, |history| history.messages());
        invariant!(self, entries == rows, "the history has {entries} entries, and {rows} rows");
        for subscription in catalog.subscriptions() {
            let rows = by_subscription.get(&subscription.id).copied().unwrap_or(0);
            invariant!(
                self,
                subscription.history_rows == rows,
                "{:?} counts {} rows of history, and has {rows}",
                subscription.id,
                subscription.history_rows
            );
        }
        Ok(())
    }

    fn check_causes(&mut self) -> Result<()> {
        let tables = self.state.tables();
        let mut listed = 0;
        for row in tables.all_derived() {
            let (origin, address) = row?;
            listed += 1;
            let has_that_origin = tables.cause(address)?.is_some_and(|cause| cause.origin == origin);
            invariant!(
                self,
                has_that_origin,
                "{address:?} is listed under {origin:?}, which is not its origin"
            );
        }
        let causes = tables.all_causes().count();
        invariant!(self, listed == causes, "of {causes} causes, {listed} are listed under their origins");
        for row in tables.all_causes() {
            let (address, cause) = row?;
            let record = self.state.slot_at(address)?.map(|slot| slot.record);
            let original = self.state.slot_at(cause.origin)?.map(|slot| slot.record);
            invariant!(
                self,
                record.is_some() && record == original,
                "{address:?} is not a copy of its origin"
            );
            let has_history = tables.last_history(cause.origin, Some(cause.subscription))?.is_some();
            invariant!(self, has_history, "the origin of {address:?} has no history");
        }
        Ok(())
    }

    fn check_waiting_retries(&mut self) -> Result<()> {
        let tables = self.state.tables();
        for row in tables.all_waiting_retries() {
            let (address, retry) = row?;
            let waiting_at = tables.pending(retry.item)?.and_then(|pending| pending.waiting_at());
            invariant!(
                self,
                waiting_at == Some(address),
                "{address:?} shows a retry that does not wait there"
            );
            let is_subscribed = self.state.catalog.subscription(retry.item.subscription).is_some();
            let has_message = is_subscribed && self.has_message(address)?;
            invariant!(self, has_message, "{address:?} shows a retry whose message has gone");
        }
        Ok(())
    }

    fn check_withheld(&mut self) -> Result<()> {
        let tables = self.state.tables();
        let mut by_topic = BTreeMap::<TopicId, u64>::new();
        for row in tables.all_withheld() {
            let (address, withheld) = row?;
            *by_topic.entry(withheld.topic).or_default() += 1;
            invariant!(self, self.has_message(address)?, "{address:?} is withheld, but has no message");
            let bound_for = self.state.catalog.topic(withheld.topic);
            let has_queue = bound_for.is_some_and(|topic| withheld.queue < topic.queue_count());
            invariant!(self, has_queue, "{address:?} is bound for a queue that does not exist");
            let is_scheduled =
                tables.is_scheduled(withheld.owner(), Due::of_address(address, withheld.due))?;
            invariant!(self, is_scheduled, "{address:?} is withheld, but is not in the schedule");
        }
        for topic in self.state.catalog.topics() {
            let withheld = by_topic.get(&topic.id).copied().unwrap_or(0);
            invariant!(
                self,
                topic.withheld == withheld,
                "the topic {} counts {} withheld messages, and has {withheld}",
                topic.name,
                topic.withheld
            );
        }
        for row in self.state.index().slots() {
            let (queue, slot) = row?;
            let address = Address::from_key([queue, slot.offset]);
            // These two topics have the lowest ids.
            if address.topic != TopicId::SCHEDULE && address.topic != TopicId::HALF {
                break;
            }
            invariant!(self, tables.withheld(address)?.is_some(), "{address:?} waits, but is not withheld");
        }
        Ok(())
    }
}
