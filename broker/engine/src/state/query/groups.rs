//! Finding groups, their subscriptions and their jobs.

use std::sync::Arc;

use crate::model::limits::check_group_name;
use crate::model::{Job, JobId, Refusal, Result, Role, SubscriptionId, TopicId};
use crate::state::parts::group::Group;
use crate::state::parts::subscription::Subscription;
use crate::state::whole::State;

impl State {
    /// The names of all groups, sorted. It takes no heed of a quota, so a running broker uses
    /// [`Leader::visit_names`](crate::Leader::visit_names).
    pub fn group_names(&self) -> Vec<Arc<str>> {
        self.catalog.group_names().map(|(name, _)| name.clone()).collect()
    }

    /// Whether there is a group of this name.
    pub fn has_group(&self, name: &str) -> bool {
        self.catalog.group_named(name).is_some()
    }

    pub(crate) fn find_group(&self, name: &str) -> Result<&Group> {
        if let Some(group) = self.catalog.group_named(name) {
            return Ok(group);
        }
        // The name of an AMQP queue may have characters that RocketMQ does not allow.
        if !name.contains(['/', '.', '@']) {
            check_group_name(name)?;
        }
        Err(Refusal::GroupNotFound.because(format!("the group {} does not exist", name.escape_debug())))
    }

    /// The subscription of a group to a topic, if it has one.
    pub fn find_subscription(&self, group: &str, topic: &str) -> Option<SubscriptionId> {
        self.subscription_to(group, self.catalog.topic_id(topic)?)
    }

    pub(crate) fn subscription_to(&self, group: &str, topic: TopicId) -> Option<SubscriptionId> {
        self.catalog.group_named(group)?.subscriptions.get(&topic).copied()
    }

    /// The subscriptions of a group, by topic. A group that does not exist has none.
    pub(crate) fn subscriptions_of_group(&self, group: &str) -> impl Iterator<Item = &Subscription> {
        let ids = self.catalog.group_named(group).into_iter().flat_map(|group| group.subscriptions.values());
        ids.map(|&id| self.subscription(id))
    }

    /// The subscription of an id that a caller has kept. It may have been deleted since.
    pub(crate) fn require_subscription(&self, id: SubscriptionId) -> Result<&Subscription> {
        let found = self.catalog.subscription(id).filter(|subscription| !subscription.is_deleted);
        found.ok_or_else(|| Refusal::TopicNotFound.because("the topic or the group has been deleted"))
    }

    /// The names of the topics that `group` reads, without its retry topic.
    pub fn topics_of_group(&self, group: &str) -> Vec<Arc<str>> {
        self.names_for_senders(self.subscriptions_of_group(group))
    }

    /// The topics that the failed messages of a group may come from, even if either is deleted by now.
    pub fn topics_of_failures(&self, group: &str) -> Vec<Arc<str>> {
        let deleted = self.catalog.deleted_subscriptions_of(group).map(|id| self.subscription(id));
        self.names_for_senders(deleted.chain(self.subscriptions_of_group(group)))
    }

    fn names_for_senders<'a>(&self, subscriptions: impl Iterator<Item = &'a Subscription>) -> Vec<Arc<str>> {
        let topics = subscriptions.filter_map(|subscription| self.catalog.topic(subscription.topic));
        topics.filter(|topic| topic.role != Role::Retries).map(|topic| topic.name_for_senders()).collect()
    }

    /// A job as it stands.
    pub fn job(&self, id: JobId) -> Result<Job> {
        self.jobs.get(id).cloned().ok_or_else(|| Job::not_found(id))
    }

    /// The running jobs and the latest that have ended, oldest first.
    pub fn jobs(&self) -> Vec<Job> {
        self.jobs.iter().cloned().collect()
    }

    pub(crate) fn running_jobs(&self) -> impl Iterator<Item = &Job> {
        self.jobs.iter().filter(|job| job.ended_at.is_none())
    }

    /// About how many bytes the selections of the running jobs take.
    pub(crate) fn size_of_selections(&self) -> usize {
        self.running_jobs().map(|job| job.selection.size()).sum()
    }
}
