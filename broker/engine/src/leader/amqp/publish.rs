//! Publishing, alone and in a transaction.
//!
//! The messages of a transaction are admitted together, before the first of them is stored.

use std::collections::BTreeMap;

use bytesize::ByteSize;

use super::limits::Load;
use crate::leader::room::{Footprint, Tier};
use crate::leader::whole::Leader;
use crate::model::amqp::content::Publication;
use crate::model::amqp::host::Host;
use crate::model::record::{DeathReason, Event, Overflow, Stored};
use crate::model::{Result, SubscriptionId, Time, TopicId, require, unless_full};

/// What became of a published message.
pub enum Routed {
    /// Every queue that it was bound for has it.
    Stored,
    /// It was bound for none, so here it is again.
    Nowhere(Box<Publication>),
    /// A full queue refused it. Any others have it.
    Refused,
}

/// What the messages of a transaction would add to the queues.
#[derive(Default)]
pub struct Intake {
    by_queue: BTreeMap<SubscriptionId, Load>,
    footprint: Footprint,
}

impl Leader {
    /// Routes a message, and stores its body once for all its queues. The caller holds back what is
    /// published while [the disk is full](Leader::check_room_to_publish), because AMQP has no way to refuse it.
    pub fn publish(&mut self, host: &Host, publication: Publication, now: Time) -> Result<Routed> {
        self.state.check_publishing(host, &publication.envelope().exchange)?;
        let queues = self.queues_bound_for(host, &publication);
        if queues.is_empty() {
            return Ok(Routed::Nowhere(publication.into()));
        }
        let mut routed = Routed::Stored;
        let mut taking = Vec::new();
        // These full queues store it only to pass it on to their dead-letter exchanges.
        let mut passing_on = Vec::new();
        let quota = self.quota();
        for id in queues {
            let Some(overflow) = self.overflow_with(id, Load::one(publication.body().len()), quota, now)?
            else {
                taking.push(id);
                continue;
            };
            routed = Routed::Refused;
            if overflow == Overflow::RejectPublishDlx {
                passing_on.push(id);
            }
        }
        taking.extend(&passing_on);
        let overflowing = Vec::from_iter(passing_on.into_iter().map(|id| self.state.tail_of(id).owed_to(id)));
        self.store_in(&taking, publication, now)?;
        for item in overflowing {
            // Its publisher learns that it was refused, so it may go without a dead letter.
            if unless_full(self.dead_letter(item, DeathReason::MaxLength, now))?.is_none() {
                self.record_acks(vec![item], now)?;
            }
        }
        Ok(routed)
    }

    /// Refuses unless the disk has room for a message in all the queues that it is bound for.
    #[inline]
    pub fn check_room_to_publish(&mut self, host: &Host, publication: &Publication) -> Result<()> {
        self.check_room_for_body(host, publication, publication.body().len())
    }

    /// The same for a message whose body of `size` is yet to come. Its room is kept until it is
    /// [given back](Leader::give_room_back).
    pub fn keep_room_for_body(&mut self, host: &Host, head: &Publication, size: usize) -> Result<()> {
        self.check_room_for_body(host, head, size)?;
        self.sweeper.space.admitted.add(size as u64);
        Ok(())
    }

    /// Ends the keeping of room for a body, which has come or never will.
    pub fn give_room_back(&mut self, size: usize) {
        self.sweeper.space.admitted.spend(size as u64);
    }

    fn check_room_for_body(&mut self, host: &Host, publication: &Publication, size: usize) -> Result<()> {
        // It is routed only if it might not fit, which is rare.
        let in_every_queue = size + Footprint::of_addresses(self.state.catalog().group_names().len());
        if self.room_of_any_topic(Tier::Sends) > in_every_queue as u64 {
            return Ok(());
        }
        let queues = self.queues_bound_for(host, publication);
        let large_topic = self.large_topic_among(queues.iter().copied());
        self.require_room(Tier::Sends, large_topic, size + Footprint::of_addresses(queues.len()))
    }

    /// The same for a message that was [admitted](Leader::admit). Its room has been kept, so it is refused
    /// only if other programs have taken that.
    pub fn check_room_for_admitted(&mut self, publication: &Publication) -> Result<()> {
        self.require_room(Tier::Last, None, publication.body().len())
    }

    fn large_topic_among(&self, queues: impl Iterator<Item = SubscriptionId>) -> Option<TopicId> {
        let subscriptions = queues.filter_map(|id| self.state.catalog().subscription(id));
        subscriptions.map(|subscription| subscription.topic).find(|&topic| self.holds_much(topic))
    }

    /// Adds a message to `intake`. Refuses if its exchange would.
    pub fn add_to_intake(&self, intake: &mut Intake, host: &Host, publication: &Publication) -> Result<()> {
        self.state.check_publishing(host, &publication.envelope().exchange)?;
        let queues = self.queues_bound_for(host, publication);
        if !queues.is_empty() {
            intake.footprint.add(&publication.message, queues.len());
        }
        for id in queues {
            intake.by_queue.entry(id).or_default().add(publication.body().len());
        }
        Ok(())
    }

    /// Refuses unless the disk has room for all of `intake`. Only a refusal for a full disk is worth a wait.
    pub fn check_room_for_intake(&mut self, intake: &Intake) -> Result<()> {
        if intake.by_queue.is_empty() {
            return Ok(());
        }
        let needed = intake.footprint.room_needed(self.state.store());
        let large_topic = self.large_topic_among(intake.by_queue.keys().copied());
        let left = self.room_of_topic(Tier::Sends, large_topic, needed as u64);
        require!(
            left > needed as u64 || self.ask_for_room(needed as u64 + 1),
            BodyTooLarge,
            "the transaction needs {} of the disk, which has room for {}, so none of it was done. \
             Commit fewer messages at a time, or give the broker more space (max_disk)",
            ByteSize(needed as u64),
            ByteSize(left)
        );
        self.require_room(Tier::Sends, large_topic, needed)
    }

    /// Refuses unless each queue takes all of its part. The error names no queue, as a publisher
    /// need not have the right to know what is behind an exchange. The room on the disk is kept for the
    /// messages from now on.
    pub fn admit(&mut self, intake: &Intake, now: Time) -> Result<()> {
        let quota = self.quota();
        for (&id, &load) in &intake.by_queue {
            require!(
                self.overflow_with(id, load, quota, now)?.is_none(),
                QueueFull,
                "the transaction would take a queue over its length limit, so none of it was done"
            );
        }
        self.sweeper.space.admitted.add(intake.footprint.bytes());
        Ok(())
    }

    /// Stores a message that was [admitted](Leader::admit). A long transaction is stored in several
    /// calls, and what others publish between them must not get a part of it refused.
    pub fn publish_admitted(&mut self, host: &Host, publication: Publication, now: Time) -> Result<Routed> {
        let queues = self.queues_bound_for(host, &publication);
        if queues.is_empty() {
            return Ok(Routed::Nowhere(publication.into()));
        }
        let mut footprint = Footprint::default();
        footprint.add(&publication.message, queues.len());
        self.sweeper.space.admitted.spend(footprint.bytes());
        self.store_in(&queues, publication, now)?;
        Ok(Routed::Stored)
    }

    fn queues_bound_for(&self, host: &Host, publication: &Publication) -> Vec<SubscriptionId> {
        self.state.queues_for(host.name(), publication.envelope(), &publication.headers)
    }

    fn store_in(&mut self, queues: &[SubscriptionId], publication: Publication, now: Time) -> Result<()> {
        let Publication { mut message, lifetime, .. } = publication;
        let mut addresses = queues.iter().map(|&id| self.state.tail_of(id).into());
        let Some(address) = addresses.next() else { return Ok(()) };
        let copies = addresses.collect();
        if message.id.is_empty() {
            message.id = hex::encode_upper(self.random.u128(..).to_be_bytes());
        }
        let stored =
            Stored { address, message: message.into(), copies, lifetime, sequence: None, withheld: None };
        self.traffic.stored += 1;
        self.record(now, Event::Stored(stored))
    }
}
