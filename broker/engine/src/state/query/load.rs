//! Reads messages and their history from the log.

use bytes::Bytes;
use reentry_store::{Location, Slot};

use super::unopened::{Content, LOST_BEFORE_SALVAGE, Unopened, as_refusal};
use crate::model::record::{Event, Failed};
use crate::model::{
    Address, Attempt, Budget, Envelope, Found, Item, Message, Origin, Refusal, Result, Role, Time, TopicId,
    unless_fatal,
};
use crate::state::parts::rows::WaitingRetry;
use crate::state::parts::topic::Topic;
use crate::state::whole::State;

/// How many of a message's failures are shown. All are kept.
pub(crate) const ATTEMPTS_SHOWN: usize = 256;

/// A record as it was first written, however often it has been relocated since.
pub(crate) struct Original {
    pub time: Time,
    pub event: Event,
    pub bytes: Bytes,
}

impl State {
    /// The message at `address`.
    pub fn load_at(&self, address: Address) -> Result<Found> {
        match self.slot_at(address)? {
            Some(slot) if address.topic != TopicId::HISTORY => self.load(address, slot, ATTEMPTS_SHOWN),
            _ => Err(Refusal::MessageNotFound.because("there is no such message")),
        }
    }

    /// As much of `budget` as one reader may take now. Unpacked records take memory while they are held.
    pub(crate) fn affordable(&self, budget: Budget) -> Budget {
        Budget { bytes: budget.bytes.min(self.store.largest_batch()), ..budget }
    }

    /// The message that was stored at `address`. If it only waited there, it is read where it went.
    pub fn load_where_it_went(&self, address: Address) -> Result<Found> {
        let went_to = self.tables().outcome(address)?.and_then(|outcome| outcome.went_to);
        self.load_at(went_to.unwrap_or(address))
    }

    /// The message of a slot, with up to `most_attempts` of its failures if it has an origin.
    pub(crate) fn load(&self, address: Address, slot: Slot, most_attempts: usize) -> Result<Found> {
        self.locate(address, slot, most_attempts)?.open()
    }

    /// The same, but it does not read the message's own record.
    #[inline]
    pub(crate) fn locate(&self, address: Address, slot: Slot, most_attempts: usize) -> Result<Unopened> {
        let topic = self.topic(address.topic);
        let origin = self.origin_in(topic, address, most_attempts)?;
        let envelope = match origin.as_ref().and_then(|origin| origin.address) {
            Some(sent_to) => self.forwarded_envelope(self.topic(sent_to.topic), sent_to)?,
            None => self.forwarded_envelope(topic, address)?,
        };
        Ok(Unopened {
            address,
            stored_at: Time(slot.time),
            body_size: slot.weight as usize,
            record_size: slot.size as usize,
            flags: slot.flags,
            topic: topic.name.clone(),
            origin,
            envelope,
            content: Content::Record(self.store.locate(slot)),
        })
    }

    /// All that is known of a message that cannot be read.
    pub(super) fn load_without_message(&self, address: Address, slot: Slot) -> Result<Found> {
        let topic = self.topic(address.topic);
        Ok(Found {
            message: Message::default(),
            topic: topic.name.clone(),
            address,
            stored_at: Time(slot.time),
            origin: self.origin_in(topic, address, ATTEMPTS_SHOWN)?,
        })
    }

    #[inline]
    fn forwarded_envelope(&self, topic: &Topic, address: Address) -> Result<Option<Box<Envelope>>> {
        if topic.has_forwarded
            && let Some(number) = self.tables().last_history(address, None)?
            && let Event::Forwarded(forwarded) = self.read_history(number)?.event
        {
            return Ok(Some(Box::new(forwarded.envelope.into())));
        }
        Ok(None)
    }

    #[inline]
    fn origin_in(
        &self,
        topic: &Topic,
        address: Address,
        most_attempts: usize,
    ) -> Result<Option<Box<Origin>>> {
        Ok(match topic.role {
            Role::DeadLetters | Role::Retries | Role::Waiting => {
                self.origin_at(address, most_attempts)?.map(Box::new)
            }
            _ => None,
        })
    }

    fn origin_at(&self, address: Address, most_attempts: usize) -> Result<Option<Origin>> {
        if address.topic != TopicId::SCHEDULE {
            if let Some(cause) = self.tables().cause(address)? {
                return self.origin_of(cause.item(), cause.failures, cause.history, most_attempts).map(Some);
            }
        } else if let Some(WaitingRetry { item, .. }) = self.tables().waiting_retry(address)? {
            let pending = self.tables().pending(item)?.expect("a retry that waits is pending");
            let origin = self.origin_of(item, pending.failures, u64::MAX, most_attempts)?;
            return Ok(Some(Origin { due: Some(pending.due), ..origin }));
        }
        Ok(self.tables().withheld(address)?.map(|withheld| Origin {
            topic: self.topic(withheld.topic).name.clone(),
            address: None,
            group: None,
            failures: 0,
            due: Some(withheld.due),
            attempts: Vec::new(),
        }))
    }

    /// The failures of `item` up to the history entry `latest`, with no due time.
    pub(super) fn origin_of(
        &self,
        item: Item,
        failures: u32,
        latest: u64,
        most_attempts: usize,
    ) -> Result<Origin> {
        let mut attempts = Vec::new();
        for failure in self.failures_of(item, latest).take(most_attempts) {
            let (_, attempt) = failure?;
            attempts.push(attempt);
        }
        attempts.reverse();
        Ok(Origin {
            topic: self.topic_of(item.subscription).name_for_senders(),
            address: Some(self.address_of(item)),
            group: Some(self.group_of(item.subscription).name.clone()),
            failures,
            due: None,
            attempts,
        })
    }

    /// The failures of `item` from the history entry `latest` backwards, each with its entry's
    /// number. One whose record is damaged is left out.
    pub(super) fn failures_of(
        &self,
        item: Item,
        latest: u64,
    ) -> impl Iterator<Item = Result<(u64, Attempt)>> {
        let read_failure = |number| -> Result<Option<(u64, Attempt)>> {
            Ok(match unless_fatal(self.read_history(number))? {
                Ok(Original { time, event: Event::Failed(failed), .. }) => {
                    Some((number, failed.into_attempt(time)))
                }
                _ => None,
            })
        };
        let numbers = self.tables().history(self.address_of(item), Some(item.subscription), latest);
        numbers.filter_map(move |number| number.map_err(Into::into).and_then(read_failure).transpose())
    }

    /// The number of the latest history entry of `item`.
    pub(crate) fn last_history_of(&self, item: Item) -> reentry_store::Result<Option<u64>> {
        self.tables().last_history(self.address_of(item), Some(item.subscription))
    }

    /// The number of the history entry of the latest failure of `item`.
    pub(crate) fn last_failure_of(&self, item: Item) -> Result<Option<u64>> {
        Ok(self.failures_of(item, u64::MAX).next().transpose()?.map(|(number, _)| number))
    }

    /// Whether `address` is where a retry shows in a retry topic. It fails at its first address.
    pub(crate) fn is_requeued_copy(&self, address: Address) -> Result<bool> {
        Ok(self.topic(address.topic).role == Role::Retries && self.tables().cause(address)?.is_some())
    }

    /// The record of the death of `item`, if that is the last that is known of it.
    pub(crate) fn death_of(&self, item: Item) -> Result<Option<Failed>> {
        let Some(number) = self.last_history_of(item)? else { return Ok(None) };
        Ok(self.failure_at(number)?.filter(|failed| failed.due.is_none()))
    }

    /// The record of a history entry, if it is a failure and can be read.
    pub(crate) fn failure_at(&self, number: u64) -> Result<Option<Failed>> {
        Ok(match unless_fatal(self.read_history(number))? {
            Ok(Original { event: Event::Failed(failed), .. }) => Some(failed),
            _ => None,
        })
    }

    pub(crate) fn read_history(&self, number: u64) -> Result<Original> {
        let slot = self.slot_at(Address::in_history(number))?.expect("an entry of the history has a slot");
        self.read_original(slot.record).map_err(as_refusal)
    }

    pub(crate) fn read_original(&self, location: Location) -> reentry_store::Result<Original> {
        let mut bytes = self.store.read(location)?;
        loop {
            match self.decode(location, bytes.clone())? {
                (_, Event::Relocated(relocated)) if relocated.record.is_empty() => {
                    return Err(self.store.damage(location, LOST_BEFORE_SALVAGE));
                }
                (_, Event::Relocated(relocated)) => bytes = relocated.record,
                (logged_at, event) => return Ok(Original { time: logged_at.time, event, bytes }),
            }
        }
    }
}
