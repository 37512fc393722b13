//! Figures of all topics or all groups, without their whole descriptions.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use reentry_engine::{GroupView, Names, Result, Role, SubscriptionView, TopicCounts, unless_fatal};
use reentry_proto::v1;

use super::catalog::letters_of_deleted;
use super::listing::{Listing, Look};
use crate::service::access::Need;
use crate::service::caller::Caller;

/// A group with more topics than this gets holds of the lock of its own.
const FEW_TOPICS: usize = 256;
/// How many groups a summary describes.
const MOST_CONCERNS: usize = 20;
/// A group whose oldest unread message is older than this has fallen behind.
const BEHIND_AFTER: Duration = Duration::from_mins(5);

/// How to work out one figure for each topic, each group, or each topic of each group.
#[derive(Clone, Copy)]
pub(crate) enum Figure {
    Topic(fn(TopicCounts) -> f64),
    Group(fn(GroupView) -> Result<f64>),
    /// Those of deleted groups count too.
    DeadLetters,
    Subscription(fn(SubscriptionView) -> Result<f64>),
}

pub(crate) struct Sample {
    pub group: Option<Arc<str>>,
    pub topic: Option<Arc<str>>,
    pub value: f64,
}

/// The counts of one group, or of several together.
#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    pub groups: u64,
    pub lag: u64,
    pub in_flight: u64,
    pub retrying: u64,
    pub dead_letters: u64,
}

/// All groups that a caller may see.
pub(crate) struct GroupSummary {
    pub totals: Totals,
    /// Some that need attention. Those with the most failed messages come first.
    pub concerns: Vec<v1::Group>,
}

/// Gives a group's counts, and whether it needs attention.
fn assess(Look { engine, reader, now }: Look, name: &str) -> Result<(Totals, bool)> {
    if let Some(dead_letters) = letters_of_deleted(engine, name) {
        return Ok((Totals { dead_letters, ..Totals::default() }, dead_letters > 0));
    }
    let group = engine.view_group(name, now)?;
    let mut totals = Totals { groups: 1, dead_letters: group.dead_letters(), ..Totals::default() };
    let mut is_troubled = group.is_paused() || group.is_tripped() || group.is_absent()?;
    for subscription in group.subscriptions().filter(|it| reader.allows(engine, Need::Use(it.topic()))) {
        let lag = subscription.lag()?;
        totals.lag += lag;
        totals.in_flight += subscription.in_flight();
        totals.retrying += subscription.retrying();
        is_troubled |= lag > 0 && subscription.lag_age()? > BEHIND_AFTER;
        is_troubled |= subscription.filters().len() > 1 || subscription.is_abandoned()?;
    }
    Ok((totals, is_troubled || totals.dead_letters + totals.retrying > 0))
}

impl Caller {
    /// The samples of topics leave out the broker's own topics.
    pub fn samples(&self, figure: Figure) -> Result<Listing<Sample>> {
        match figure {
            Figure::Topic(value) => self.list_all(Names::Topics, move |look, name| {
                if Role::of(name) != Role::Plain {
                    return Ok(None);
                }
                let value = value(look.engine.topic_counts(name)?);
                Ok(Some(Sample { group: None, topic: Some(name.clone()), value }))
            }),
            Figure::Group(value) => self.list_all(Names::Groups, move |look, name| {
                let value = value(look.engine.view_group(name, look.now)?)?;
                Ok([Sample { group: Some(name.clone()), topic: None, value }])
            }),
            Figure::DeadLetters => self.list_all(Names::GroupsAndDeleted, |look, name| {
                let value = look.engine.count_dead_letters(name) as f64;
                let is_listed = letters_of_deleted(look.engine, name) != Some(0);
                Ok(is_listed.then(|| Sample { group: Some(name.clone()), topic: None, value }))
            }),
            Figure::Subscription(value) => self.samples_of_subscriptions(value),
        }
    }

    fn samples_of_subscriptions(
        &self,
        value: fn(SubscriptionView) -> Result<f64>,
    ) -> Result<Listing<Sample>> {
        let sample = move |group: &Arc<str>, subscription: SubscriptionView| {
            let topic = Some(subscription.topic().clone());
            Ok(Sample { group: Some(group.clone()), topic, value: value(subscription)? })
        };
        let caller = self.clone();
        let lists = self.list_all(Names::Groups, move |look, name| {
            let group = look.engine.view_group(name, look.now)?;
            if group.topic_count() > FEW_TOPICS {
                let name = name.clone();
                return Ok([caller.list_subscriptions(name.clone(), move |it| sample(&name, it))]);
            }
            Ok([stream::iter(Vec::from_iter(group.subscriptions().map(|it| sample(name, it)))).boxed()])
        })?;
        Ok(lists.try_flatten().boxed())
    }

    pub async fn group_summary(&self) -> Result<GroupSummary> {
        let mut groups =
            self.list(Names::GroupsAndDeleted, "", |look, name| Ok([(name.clone(), assess(look, name)?)]));
        let mut totals = Totals::default();
        let mut worst = Vec::new();
        while let Some((name, (group, needs_attention))) = groups.try_next().await? {
            totals.groups += group.groups;
            totals.lag += group.lag;
            totals.in_flight += group.in_flight;
            totals.retrying += group.retrying;
            totals.dead_letters += group.dead_letters;
            if needs_attention {
                let entry = (Reverse(group.dead_letters + group.retrying), name);
                worst.insert(worst.partition_point(|other| *other < entry), entry);
                worst.truncate(MOST_CONCERNS);
            }
        }
        let mut concerns = Vec::new();
        for (_, name) in worst {
            // It may have been deleted meanwhile.
            concerns.extend(unless_fatal(self.group(&name).await)?);
        }
        Ok(GroupSummary { totals, concerns })
    }
}
