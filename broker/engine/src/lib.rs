//! Reentry's rules: topics, groups, leases, the schedule, retries and dead letters.
//!
//! The engine has two halves. The [`State`] is all that follows from the log, and only a record
//! changes it. The [`Leader`] lasts for one term. It knows the consumers, reads the state, decides,
//! and writes each decision to the log as a record.
//!
//! Neither has a socket, a thread or a clock. Each call is told the time. The leader's owner takes
//! batches of records to the store's [`Writer`], and answers a caller once [`Leader::committed`] has
//! reached the [`State::last_entry`] of that call.
//!
//! ```
//! use std::{sync::Arc, time::Duration};
//! use reentry_engine::*;
//! use reentry_store::disk::MemoryDisk;
//!
//! let now = Time::from_millis(1_000_000);
//! let (mut leader, mut writer) = Leader::open(Arc::new(MemoryDisk::default()), Config::default(), now)?;
//! let route = leader.route("orders", None, now)?;
//! let message = Message { body: "hello".into(), ..Message::default() };
//! leader.send(route, Outgoing::new(message), now)?;
//! leader.flush(&mut writer)?;
//!
//! let member = leader.join("billing", "worker-1", Mode::Lease, None, now)?;
//! let orders = leader.subscribe(member, route.topic, Filter::all(), Start::Oldest, now)?;
//! let handle = leader.receive(member, orders, &Want::default(), now)?.deliveries[0].handle;
//! let fate = leader.fail("billing", handle, &Failure::default(), now)?;
//! assert_eq!(fate, Fate::Retry(now + Duration::from_secs(10)));
//! # Ok::<(), Error>(())
//! ```

mod follower;
mod leader;
mod model;
mod state;

pub use follower::Follower;
pub use leader::{
    Attempts, BreakerReport, BreakerState, GroupView, LimitSetter, Names, ResetEffect, SubscriptionView,
};
pub use leader::{
    Candidates, Damaged, Delivery, Departure, Failure, Fate, GroupChange, GroupReport, GroupRules, Interest,
    LATENESS_BOUNDS, Leader, MemberReport, Outgoing, Pulled, QueueName, Reading, Receipt, Received, Retry,
    Route, Start, SubscriptionReport, Timing, Traffic, Want, open_all,
};
pub use leader::{Place, Sleeper, WaitId, Waitlist};
pub use model::names::{
    DEAD_LETTER_PREFIX, HALF_TOPIC, REASONS_TOPIC, RETRY_PREFIX, SCHEDULE_TOPIC, UNDECIDED_TOPIC,
    namespace_of_reasons, parent_of_lite_topic,
};
pub use model::{
    Action, Address, Attempt, Budget, ClockStep, Codec, Config, EntryName, EntryNames, Error, Filter,
    FilterSource, Flush, Found, Handle, Hold, Job, JobId, JobProgress, ListEnd, ListPosition, MemberId,
    Message, MessageList, MessageType, Mode, NewJob, Origin, ProducerId, Reasons, Refusal, Result, Role,
    SealKey, Selection, Sequence, SubscriptionId, Ticket, Time, TopicId, carried_reason, headline, limits,
    member_name, quoted, unless_fatal, unless_full,
};
pub use reentry_store::{Writer, work};
pub use state::{
    Check, Happening, HiddenTopic, Losses, OpenedState, Page, QueueReport, RememberedProducer, Search,
    Standing, State, TopicCounts, TopicReport, Trace, Unopened,
};

/// AMQP 0-9-1's model, on topics and groups.
///
/// A queue is the subscription of a group to a topic, and both have the queue's name. So it owes
/// its messages with no consumer attached, and other protocols can feed it and read it. Routing is
/// in the engine because a message that expires is routed while no client is there.
pub mod amqp {
    pub use crate::leader::amqp::{
        Answer, BindTo, ConsumerTerms, ExchangeDeclaration, Handover, Intake, QueueCounts, QueueDeclaration,
        QueueReport, Routed,
    };
    pub use crate::model::Envelope;
    pub use crate::model::amqp::arguments::{Named, names_in_arguments};
    pub use crate::model::amqp::content::{Field, MAX_BODY, Properties, Publication};
    pub use crate::model::amqp::host::{DEFAULT_HOST, Host, MADE_PREFIX, full_name};
}
