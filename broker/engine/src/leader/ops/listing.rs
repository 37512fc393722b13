//! Goes through all topics or all groups, a share at a time.

use std::iter;
use std::sync::Arc;

use reentry_store::work;

use crate::leader::whole::Leader;
use crate::model::{Result, Role, names};

/// The work that a caller is taken to do with each name, beside what it asks of the engine.
const WORK_FOR_A_NAME: usize = 8;

/// The lists of names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Names {
    /// All topics but the hidden ones.
    Topics,
    /// See [`HiddenTopic`](crate::HiddenTopic).
    HiddenTopics,
    /// All groups, AMQP queues among them.
    Groups,
    /// Those, and the deleted groups that have left a topic of dead letters.
    GroupsAndDeleted,
}

/// Merges two sorted lists. What is in both comes once.
fn union<T: Ord>(one: impl Iterator<Item = T>, other: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
    let (mut one, mut other) = (one.peekable(), other.peekable());
    iter::from_fn(move || {
        let Some(next) = one.next_if(|next| other.peek().is_none_or(|rival| next <= rival)) else {
            return other.next();
        };
        other.next_if_eq(&next);
        Some(next)
    })
}

impl Leader {
    /// Shows `visit` the names that follow `after`, in their order, until the call's quota is spent.
    /// Gives the name after which to go on, unless the list has ended. The empty name is before all others.
    ///
    /// So a name that exists from the first call to the last is shown exactly once.
    pub fn visit_names(
        &self,
        list: Names,
        after: &str,
        mut visit: impl FnMut(&Arc<str>) -> Result<()>,
    ) -> Result<Option<Arc<str>>> {
        let quota = self.quota();
        for name in self.names_from(list, after).filter(|name| **name != *after) {
            let is_hidden = matches!(Role::of(&name), Role::Lite | Role::Internal);
            if list != Names::Topics || !is_hidden {
                visit(&name)?;
            }
            work::count(WORK_FOR_A_NAME);
            if quota.is_spent() {
                return Ok(Some(name));
            }
        }
        Ok(None)
    }

    fn names_from(&self, list: Names, first: &str) -> Box<dyn Iterator<Item = Arc<str>> + '_> {
        let catalog = self.state.catalog();
        match list {
            Names::Topics => Box::new(catalog.topic_names_from(first).map(|(name, _)| name.clone())),
            Names::Groups => Box::new(catalog.group_names_from(first).map(|(name, _)| name.clone())),
            Names::GroupsAndDeleted => {
                let topics = catalog.topic_names_from(&names::dead_letter_topic(first));
                let owners = topics.map_while(|(name, _)| name.strip_prefix(names::DEAD_LETTER_PREFIX));
                Box::new(union(self.names_from(Names::Groups, first), owners.map(Arc::from)))
            }
            Names::HiddenTopics => {
                let next = |after: &str| self.state.hidden_topics(after, 1).pop().map(|topic| topic.name);
                Box::new(iter::successors(next(first), move |name| next(name)))
            }
        }
    }
}
