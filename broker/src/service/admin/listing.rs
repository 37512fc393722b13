//! Lists of any length. Each share of a list is a hold of the lock of its own, and is made only once
//! the reader has taken the share before it.

use std::sync::Arc;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use reentry_engine::{Leader, Names, Result, SubscriptionView, Time, TopicId};

use crate::service::access::{Need, Principal};
use crate::service::caller::Caller;

pub(crate) type Listing<T> = BoxStream<'static, Result<T>>;

/// What the describer of a name has at hand.
#[derive(Clone, Copy)]
pub(in crate::service) struct Look<'a> {
    pub engine: &'a Leader,
    pub reader: &'a Principal,
    pub now: Time,
}

impl Caller {
    /// Calls `share` from `start` on. It gives some items and, unless the list has ended, where to go on.
    pub(in crate::service) fn list_in_shares<Place: Send + 'static, T: Send + 'static>(
        &self,
        start: Place,
        share: impl Fn(Look, Place) -> Result<(Vec<T>, Option<Place>)> + Send + 'static,
    ) -> Listing<T> {
        let first = (self.clone(), share, Some(start));
        let shares = stream::try_unfold(first, |(caller, share, place)| async move {
            let Some(place) = place else { return Result::Ok(None) };
            // The other tasks of this thread take their turn.
            tokio::task::yield_now().await;
            let reader = &caller.principal;
            let (items, next) =
                caller.node().run(|engine, now| share(Look { engine, reader, now }, place))?;
            Ok(Some((stream::iter(items).map(Ok), (caller, share, next))))
        });
        shares.try_flatten().boxed()
    }

    /// Lists what `describe` gives for each name that follows `after`, and that the caller may see.
    pub(in crate::service) fn list<T: Send + 'static, Items: IntoIterator<Item = T>>(
        &self,
        names: Names,
        after: &str,
        describe: impl Fn(Look, &Arc<str>) -> Result<Items> + Send + 'static,
    ) -> Listing<T> {
        self.list_in_shares(Arc::<str>::from(after), move |look, after| {
            let mut items = Vec::new();
            let next = look.engine.visit_names(names, &after, |name| {
                let is_group = matches!(names, Names::Groups | Names::GroupsAndDeleted);
                let need = if is_group { Need::Group(name) } else { Need::Use(name) };
                if look.reader.allows(look.engine, need) {
                    items.extend(describe(look, name)?);
                }
                Ok(())
            })?;
            Ok((items, next))
        })
    }

    /// Lists what `describe` gives for each topic of a group. The list ends if the group is deleted.
    pub(in crate::service) fn list_subscriptions<T: Send + 'static>(
        &self,
        group: Arc<str>,
        describe: impl Fn(SubscriptionView) -> Result<T> + Send + 'static,
    ) -> Listing<T> {
        self.list_in_shares(TopicId::default(), move |look, from| {
            let mut items = Vec::new();
            let Ok(group) = look.engine.view_group(&group, look.now) else { return Ok((items, None)) };
            let next = group.visit_subscriptions(from, |it| describe(it).map(|item| items.push(item)))?;
            Ok((items, next))
        })
    }

    /// The same as [`Self::list`] for a list that its reader takes to be complete. So it is refused unless the caller may see all.
    pub(in crate::service) fn list_all<T: Send + 'static, Items: IntoIterator<Item = T>>(
        &self,
        names: Names,
        describe: impl Fn(Look, &Arc<str>) -> Result<Items> + Send + 'static,
    ) -> Result<Listing<T>> {
        self.require(&[Need::AdminOfAll])?;
        Ok(self.list(names, "", describe))
    }
}

/// Ends a list after `limit` items. Zero is no limit.
pub(crate) fn limited<T: 'static>(listing: Listing<T>, limit: u32) -> Listing<T> {
    if limit == 0 { listing } else { listing.take(limit as usize).boxed() }
}

/// Whether a name has the text that is searched for, in upper or lower case.
pub(crate) fn has_text(name: &str, text: &str) -> bool {
    text.is_empty()
        || name.as_bytes().windows(text.len()).any(|part| part.eq_ignore_ascii_case(text.as_bytes()))
}
