//! The changes that were too large for one record, and are being finished in steps.
//!
//! A record that would touch many rows does the first few, and leaves a *rework* here. Each
//! `Reworked` record then does some more. Between two steps the state is sound, so a checkpoint or a
//! crash may come at any point.

use std::collections::{BTreeMap, VecDeque};

pub(crate) use crate::model::snapshot::rework::Task;
use crate::model::snapshot::{Clear, Rework};
use crate::model::{Entity, Item, SubscriptionId, TopicId};

impl Task {
    /// The subscription that it works on, if it is only one.
    pub(crate) fn subscription(&self) -> Option<SubscriptionId> {
        let number = match self {
            Self::Reset(reset) => reset.position.subscription,
            Self::Commit(item) | Self::PassSkipped(item) => item.subscription,
            Self::Purge(purge) => purge.next.subscription,
            Self::Release(release) => release.queue.subscription,
            Self::Switch(switch) => switch.next.subscription,
            Self::Clear(clear) => clear.subscription,
            Self::Withdraw(_) | Self::Dissolve(_) => return None,
        };
        Some(SubscriptionId(number))
    }

    fn takes_turns_with(&self, other: &Self) -> bool {
        let (Self::Reset(reset), Self::Reset(other)) = (self, other) else { return false };
        let [position, other] = [reset.position, other.position];
        position.subscription == other.subscription && position.queue != other.queue
    }
}

/// The tasks of one *owner* are done in their order, except that resets of different queues take turns.
/// The owner is a group, so that what is asked of it later comes later.
/// A deleted subscription or topic is an owner too, as it holds up nobody else.
#[derive(Default)]
pub(crate) struct Reworks {
    by_owner: BTreeMap<u32, VecDeque<Task>>,
}

impl Reworks {
    pub fn is_empty(&self) -> bool {
        self.by_owner.is_empty()
    }

    pub fn has(&self, owner: Entity) -> bool {
        self.by_owner.contains_key(&owner.number())
    }

    pub fn of(&self, owner: Entity) -> impl Iterator<Item = &Task> {
        self.by_owner.get(&owner.number()).into_iter().flatten()
    }

    /// The number of the first owner from `from` on. After the last one it begins again.
    pub fn next_owner(&self, from: u32) -> Option<u32> {
        let (&owner, _) = self.by_owner.range(from..).next().or(self.by_owner.first_key_value())?;
        Some(owner)
    }

    /// Whether a deleted subscription to `topic` still has rows.
    pub fn clears_rows_in(&self, topic: TopicId) -> bool {
        let is_in_topic =
            |task: &Task| matches!(task, Task::Clear(Clear { topic: of, .. }) if *of == topic.0);
        self.by_owner.values().flatten().any(is_in_topic)
    }

    pub fn all(&self) -> impl Iterator<Item = Rework> {
        self.by_owner.iter().flat_map(|(&owner, tasks)| {
            tasks.iter().map(move |task| Rework { owner, task: Some(task.clone()) })
        })
    }

    pub(in crate::state) fn restore(saved: Vec<Rework>) -> Self {
        let mut reworks = Self::default();
        for Rework { owner, task } in saved {
            reworks.by_owner.entry(owner).or_default().extend(task);
        }
        reworks
    }

    pub(in crate::state) fn push_back(&mut self, owner: Entity, task: Task) {
        let tasks = self.by_owner.entry(owner.number()).or_default();
        // A client that commits again and again while it waits must not make the list grow.
        if let Task::Commit(position) = &task {
            let queue = Item::from(*position).queue_key();
            tasks.retain(|other| !matches!(other, Task::Commit(it) if Item::from(*it).queue_key() == queue));
        }
        tasks.push_back(task);
    }

    /// For the first task of `owner`, which a record has left unfinished.
    ///
    /// The queues of a subscription take turns. Their retries lie mixed in the same pages, so doing one
    /// queue after the other would read and write those pages once for each queue.
    pub(in crate::state) fn put_back(&mut self, owner: Entity, mut task: Task) {
        let tasks = self.by_owner.entry(owner.number()).or_default();
        if let Task::Clear(clear) = &mut task {
            clear.queue = clear.queue.wrapping_add(1);
        }
        let going_first = tasks.iter().take_while(|other| task.takes_turns_with(other)).count();
        tasks.insert(going_first, task);
    }

    pub(in crate::state) fn pop_front(&mut self, owner: Entity) -> Option<Task> {
        let task = self.by_owner.get_mut(&owner.number())?.pop_front();
        self.forget_if_done(owner);
        task
    }

    pub(in crate::state) fn retain(&mut self, owner: Entity, keeps: impl Fn(&Task) -> bool) {
        if let Some(tasks) = self.by_owner.get_mut(&owner.number()) {
            tasks.retain(keeps);
            self.forget_if_done(owner);
        }
    }

    fn forget_if_done(&mut self, owner: Entity) {
        if self.by_owner.get(&owner.number()).is_some_and(VecDeque::is_empty) {
            self.by_owner.remove(&owner.number());
        }
    }
}
