//! Subscriptions to lite topics. To the engine each is a topic of its own.

use std::collections::BTreeSet;

use reentry_engine::{Filter, GroupChange, Leader, Mode, Result, Start, Time, TopicId};

use super::join::{Consumer, Membership};

/// The most lite topics that one consumer reads.
pub(crate) const LITE_TOPIC_QUOTA: usize = 2000;

/// The refusal of more lite topics than [`LITE_TOPIC_QUOTA`].
pub(crate) struct OverQuota;

/// What is to be done with the lite topics that a consumer lists.
#[derive(Clone, Copy)]
pub(crate) enum LiteChange {
    /// With where to go on from in them, if not from where the group stands.
    Add(Option<LiteStart>),
    Remove,
    /// They become all that it reads.
    Replace,
    /// It stops reading any, whether listed or not.
    RemoveAll,
}

#[derive(Clone, Copy)]
pub(crate) enum LiteStart {
    At(Start),
    Offset(u64),
    /// This many messages before the end.
    Last(u64),
}

impl LiteStart {
    fn offset(self, engine: &Leader, topic: TopicId, now: Time) -> Result<u64> {
        let offset_of = |start| engine.offset_of(topic, 0, start, now);
        match self {
            Self::At(start) => offset_of(start),
            Self::Offset(offset) => Ok(offset.min(offset_of(Start::Newest)?)),
            Self::Last(count) => Ok(offset_of(Start::Newest)?.saturating_sub(count)),
        }
    }
}

impl Consumer<'_> {
    /// Changes which of its topic's lite topics a client reads.
    pub async fn change_lite_topics(
        &self,
        client_id: &str,
        names: &[String],
        change: LiteChange,
    ) -> Result<std::result::Result<(), OverQuota>> {
        if names.len() > LITE_TOPIC_QUOTA {
            return Ok(Err(OverQuota));
        }
        let member_name = self.caller.principal.member_name(client_id);
        let apply = |engine: &mut Leader, now| {
            let parent = engine.use_topic(self.topic, now)?;
            let listed = names.iter().map(|name| engine.use_lite_topic(parent, name, now));
            let listed = listed.collect::<Result<BTreeSet<_>>>()?;
            engine.set_group(self.group, GroupChange { lite: Some(true), ..GroupChange::default() }, now)?;
            let member = Membership::by_calls(self.group, &member_name, Mode::Lease).join(engine, now)?;
            let mut unlisted = 0;
            for (subscription, topic) in engine.subscriptions_of(member.0)? {
                match (change, listed.contains(&topic)) {
                    (LiteChange::Remove, true)
                    | (LiteChange::Replace, false)
                    | (LiteChange::RemoveAll, _) => {
                        engine.unsubscribe(member.0, subscription);
                    }
                    (_, false) => unlisted += 1,
                    (_, true) => {}
                }
            }
            let start = match change {
                LiteChange::Add(start) => start,
                LiteChange::Replace => None,
                LiteChange::Remove | LiteChange::RemoveAll => return Ok(Ok(())),
            };
            if unlisted + listed.len() > LITE_TOPIC_QUOTA {
                return Ok(Err(OverQuota));
            }
            for topic in listed {
                let (subscription, _) = member.subscribe(engine, topic, Filter::all(), Start::Stock, now)?;
                if let Some(start) = start {
                    let offset = start.offset(engine, topic, now)?;
                    engine.reset(subscription, 0, offset, now)?;
                }
            }
            Ok(Ok(()))
        };
        self.caller.commit(&self.needs(), apply).await
    }
}
