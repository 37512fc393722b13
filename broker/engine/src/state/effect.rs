//! What applying a record means for whoever leads. A replay and a replica ignore it.

use super::parts::rows::ScheduleOwner;
use crate::model::{Address, Entity, GroupId, Item, MemberId, SubscriptionId, Time, TopicId};

/// One consequence of a record. What it names may be gone by the end of the same record.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Effect {
    /// A message got this address. Readers must not see it before the record is committed.
    Arrived(Address),
    /// The subscription may have something to deliver now.
    Deliverable(SubscriptionId),
    /// The readers of the topic have a reason to look again, other than a new message.
    TopicChanged(TopicId),
    /// The schedule has a row of this owner for this time.
    Scheduled(ScheduleOwner, Time),
    /// A lease of the subscription runs out at this time.
    LeaseEnds(SubscriptionId, Time),
    /// The member has more unacked messages of this subscription than before.
    LeasesBegan(MemberId, SubscriptionId),
    /// The member has fewer unacked messages of this subscription than before.
    LeaseEnded(MemberId, SubscriptionId),
    /// The subscription has finished a message.
    Acked(SubscriptionId),
    /// At this time the AMQP queue may have a message that is past a limit.
    LimitsDue(SubscriptionId, Time),
    /// The size of the ready messages has changed in an AMQP queue that limits it.
    Weight(SubscriptionId, WeightChange),
    /// A job began or ended.
    JobChanged,
    /// A change has steps left.
    ReworkWaits,
    /// The last rework of this owner is done, or has been called off.
    ReworksEnded(Entity),
    /// The group was made, or its settings have changed.
    GroupSet(GroupId),
    SubscriptionMade(SubscriptionId),
    /// The subscription became an AMQP queue.
    QueueMade(SubscriptionId),
    QueueRemoved(SubscriptionId),
    /// A deleted queue or exchange has bindings left to clear.
    BindingsLeft,
    /// This and the next two: it was deleted, nothing needs it any more, and its id is free.
    SubscriptionGone(SubscriptionId),
    TopicGone(TopicId),
    GroupGone(GroupId),
}

impl Effect {
    /// Makes this effect stand for `later` as well, if it can. Of two times, the earlier one counts.
    #[inline]
    pub(super) fn absorb(&mut self, later: Self) -> bool {
        match (self, later) {
            (Self::Scheduled(owner, time), Self::Scheduled(other, other_time)) if *owner == other => {
                *time = other_time.min(*time);
                true
            }
            (Self::LeaseEnds(id, time), Self::LeaseEnds(other, other_time))
            | (Self::LimitsDue(id, time), Self::LimitsDue(other, other_time))
                if *id == other =>
            {
                *time = other_time.min(*time);
                true
            }
            // Each change of weight counts, even if it equals the one before.
            (Self::Weight(..), _) => false,
            (earlier, later) => *earlier == later,
        }
    }
}

/// The numbers are bytes of bodies.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum WeightChange {
    NoLongerUnread(Item, u64),
    BecamePending(Item, u64),
    NoLongerPending(Item, u64),
    /// This and the next are only about pending messages.
    Leased(Item),
    NoLongerLeased(Item),
    /// So much has changed that the size must be added up anew.
    Unknown,
}
