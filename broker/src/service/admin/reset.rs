//! Moving a group to another place in a topic.

use std::time::Duration;

use futures_util::TryStreamExt;
use reentry_engine::{Leader, Mode, Refusal, Result, Start, SubscriptionId, SubscriptionView, Time};
use reentry_proto::v1;

use super::catalog::describe_group;
use super::messages::start;
use crate::service::access::Need;
use crate::service::caller::Caller;
use crate::text::units::TextTime;

/// A client works out a time such as "a second ago" by its own clock.
const CLOCKS_MAY_DIFFER_BY: Duration = Duration::from_secs(5);

/// Where a group is to go on from in one topic.
#[derive(Clone, Copy)]
pub(crate) struct Reset {
    pub start: Start,
    /// The one queue to reset, if not all.
    pub queue: Option<u32>,
    /// An offset that counts in place of `start`.
    pub offset: Option<u64>,
    /// Whether the group may be moved forward, past messages that it has not read.
    pub may_skip: bool,
}

impl Reset {
    /// Gives the subscription, and each queue that was reset with its new position.
    fn apply(
        self,
        engine: &mut Leader,
        group: &str,
        topic: &str,
        now: Time,
    ) -> Result<(SubscriptionId, Vec<(u32, u64)>)> {
        let topic = engine.find_topic(topic)?;
        let subscription = engine.subscription(group, topic, self.start, now)?;
        let mut positions = match self.queue {
            Some(queue) => vec![(queue, engine.offset_of(topic, queue, self.start, now)?)],
            None => (0..).zip(engine.positions(topic, self.start, now)?).collect(),
        };
        for (queue, position) in &mut positions {
            *position = self.offset.unwrap_or(*position);
            if !self.may_skip
                && let Some(current) = engine.progress(group, topic, *queue)?
            {
                *position = current.min(*position);
            }
        }
        engine.reset_queues(subscription, &positions, now)?;
        Ok((subscription, positions))
    }
}

impl Caller {
    /// Refuses a reset that cannot be done, and gives what `describe` does for each topic that it is for.
    async fn topics_to_reset<T: Send + 'static>(
        &self,
        request: &v1::ResetGroupRequest,
        describe: impl Fn(SubscriptionView) -> Result<T> + Send + 'static,
    ) -> Result<Vec<T>> {
        let v1::ResetGroupRequest { name, topic, .. } = request;
        self.run(&[Need::Admin(name)], |engine, now| {
            if let Start::Time(time) = start(request.start) && time.since(now) > CLOCKS_MAY_DIFFER_BY {
                let (time, now) = (TextTime::from_micros(time.0), TextTime::from_micros(now.0));
                let problem = format!("{time:.0} is in the future, as it is {now:.0} now; to skip all that there is, reset to newest");
                return Err(Refusal::IllegalSetting.because(problem));
            }
            engine.require_unused(name, Mode::Offset)?;
            engine.view_group(name, now).map(drop)
        })?;
        let wanted = topic.clone();
        let read = self.list_subscriptions(name.as_str().into(), move |it| {
            (wanted.is_empty() || **it.topic() == *wanted).then(|| describe(it)).transpose()
        });
        let chosen = Vec::from_iter(read.try_collect::<Vec<_>>().await?.into_iter().flatten());
        if chosen.is_empty() {
            let what = if topic.is_empty() { "any topic" } else { topic };
            return Err(Refusal::TopicNotFound.because(format!("the group {name} does not read {what}")));
        }
        Ok(chosen)
    }

    pub async fn preview_reset(&self, request: v1::ResetGroupRequest) -> Result<v1::ResetPreview> {
        let start = start(request.start);
        let effects = self.topics_to_reset(&request, move |it| it.effect_of_reset(start)).await?;
        Ok(v1::ResetPreview {
            skipped: effects.iter().map(|effect| effect.skipped).sum(),
            repeated: effects.iter().map(|effect| effect.repeated).sum(),
        })
    }

    /// Has the group begin anew in one of the topics that it reads, or in all. It is refused while the
    /// group has consumers in offset mode, which would commit their own positions over the new ones.
    pub async fn reset_group(&self, request: v1::ResetGroupRequest) -> Result<v1::Group> {
        let name = &request.name;
        let reset = Reset { start: start(request.start), queue: None, offset: None, may_skip: true };
        let needs = [Need::Admin(name)];
        let chosen = self.topics_to_reset(&request, |it| Ok(it.topic().clone())).await?;
        let commit = self.node().submit_each(chosen, |engine, now, topic| {
            self.principal.check(engine, &needs)?;
            // The group or the topic may have been deleted since the list was made.
            if engine.find_subscription(name, &topic).is_some() {
                reset.apply(engine, name, &topic, now)?;
            }
            Ok(())
        })?;
        commit.wait().await?;
        self.node().wait_while(|engine| engine.is_reworking_group(name)).await?;
        self.run(&needs, |engine, now| describe_group(engine, &self.principal, name, now))
    }

    /// Resets a group whose classic consumers may be running. They learn of it in the answer to their
    /// next pull. The group may be new to the topic, so this also takes the right to read that.
    /// Gives each queue that was reset with its new position.
    pub fn reset_running_group(&self, group: &str, topic: &str, reset: Reset) -> Result<Vec<(u32, u64)>> {
        self.run(&[Need::Consume(topic), Need::Admin(group)], |engine, now| {
            engine.find_topic(topic)?;
            let mode = engine.group_report(group, now)?.mode;
            let (subscription, positions) = reset.apply(engine, group, topic, now)?;
            if mode == Mode::Offset {
                let mut clients = self.service().0.classic_clients.lock();
                for &(queue, position) in &positions {
                    clients.reset(group, (subscription, queue), position);
                }
            }
            Ok(positions)
        })
    }
}
