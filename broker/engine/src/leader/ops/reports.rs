//! Describes a group for an operator, from the state and from the members that it has now.

use std::sync::Arc;

use reentry_store::work;

use super::groups::{GroupRules, LimitSetter};
use super::valves::BreakerReport;
use super::views::SubscriptionView;
use crate::leader::amqp::QueueReport;
use crate::leader::whole::Leader;
use crate::model::{FilterSource, MemberId, Mode, Result, Time, shown_name};

/// The work of copying a report's own fields, and of each entry in its lists.
const WORK_FOR_A_REPORT: usize = 32;
const WORK_FOR_AN_ENTRY: usize = 4;

/// A group as it stands.
#[derive(Clone, Debug, PartialEq)]
pub struct GroupReport {
    /// Its name.
    pub name: Arc<str>,
    /// How it consumes.
    pub mode: Mode,
    /// The rules in force.
    pub rules: GroupRules,
    /// The limit of reconsumes that really applies, and whose it is.
    pub limit: (u32, LimitSetter),
    /// Its outage breaker, if it has one.
    pub breaker: Option<BreakerReport>,
    /// The topics that it reads.
    pub subscriptions: Vec<SubscriptionReport>,
    /// Its live consumers.
    pub members: Vec<MemberReport>,
    /// How many dead letters it has.
    pub dead_letters: u64,
    /// The AMQP queue that it is.
    pub queue: Option<QueueReport>,
    /// Whether it has had no consumer for longer than retention, while it owes messages.
    pub is_absent: bool,
}

/// A group's progress through a topic.
#[derive(Clone, Debug, PartialEq)]
pub struct SubscriptionReport {
    /// The topic.
    pub topic: Arc<str>,
    /// The filters of its members. More than one is a conflict.
    pub filters: Vec<FilterSource>,
    /// Messages that wait for their first delivery, or for the filter to pass them over.
    pub lag: u64,
    /// Messages that consumers have.
    pub in_flight: u64,
    /// Messages that wait for a retry.
    pub retrying: u64,
    /// About how many bytes the lag takes in the log.
    pub lag_bytes: u64,
    /// When the oldest message that it has not reached, or has parked, was stored.
    pub oldest_unread: Option<Time>,
    /// Whether messages wait here while the group has consumers, none of which has read this topic lately.
    pub is_abandoned: bool,
}

/// A live consumer.
#[derive(Clone, Debug, PartialEq)]
pub struct MemberReport {
    /// What it calls itself.
    pub name: Arc<str>,
    /// How many unacked messages it has.
    pub in_flight: u32,
}

impl Leader {
    /// Describes a group.
    pub fn group_report(&self, name: &str, now: Time) -> Result<GroupReport> {
        let view = self.view_group(name, now)?;
        let group = view.group;
        let members = Vec::from_iter(self.members.of_group(group.id).filter_map(|id| self.member_report(id)));
        let queue = group.amqp_queue.and_then(|id| self.queue_report(id));
        let entries = members.len() + queue.as_ref().map_or(0, |queue| queue.bindings.len());
        work::count(WORK_FOR_A_REPORT + entries * WORK_FOR_AN_ENTRY);
        Ok(GroupReport {
            name: group.name.clone(),
            mode: group.mode,
            rules: self.group_rules(name),
            limit: self.limit_in_force(group),
            breaker: self.breaker_report(group.id),
            is_absent: view.is_absent()?,
            subscriptions: view.subscriptions().map(subscription_report).collect::<Result<_>>()?,
            members,
            dead_letters: view.dead_letters(),
            queue,
        })
    }

    fn member_report(&self, id: MemberId) -> Option<MemberReport> {
        let name = shown_name(self.members.get(id)?.name()).into();
        Some(MemberReport { name, in_flight: self.state.in_flight(id) })
    }
}

fn subscription_report(view: SubscriptionView) -> Result<SubscriptionReport> {
    Ok(SubscriptionReport {
        topic: view.topic().clone(),
        filters: view.filters(),
        lag: view.lag()?,
        in_flight: view.in_flight(),
        retrying: view.retrying(),
        lag_bytes: view.lag_bytes(),
        oldest_unread: view.oldest_unread()?,
        is_abandoned: view.is_abandoned()?,
    })
}
