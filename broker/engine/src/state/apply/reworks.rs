//! Does a change that may be of any size row by row, and leaves for later what does not fit one record.

use reentry_store::Result;

use super::change::Change;
use crate::model::{Entity, Item, SubscriptionId};
use crate::state::effect::Effect;
use crate::state::parts::reworks::Task;

/// What became of one step of a task.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Step {
    /// It has dealt with one row, or a few that belong together.
    GoesOn,
    Done,
}

impl Change<'_> {
    /// Does as much of `task` as this record still may, unless earlier tasks of its group are waiting.
    pub(super) fn rework(&mut self, id: SubscriptionId, task: Task) -> Result<()> {
        self.rework_for(Entity::Group(self.state.subscription(id).group), task)
    }

    pub(super) fn rework_for(&mut self, owner: Entity, task: Task) -> Result<()> {
        if self.state.reworks.has(owner) {
            self.rework_later(owner, task);
            return Ok(());
        }
        self.run_task(owner, task)
    }

    pub(super) fn rework_later(&mut self, owner: Entity, task: Task) {
        self.state.reworks.push_back(owner, task);
        self.emit(Effect::ReworkWaits);
    }

    pub(super) fn apply_reworked(&mut self, owner: u32) -> Result<()> {
        // After a salvage, the record that began it may be missing.
        let Some(owner) = self.state.catalog.entity(owner) else { return Ok(()) };
        while self.rows_left > 0
            && self.state.reworks.of(owner).next().is_some_and(|task| !matches!(task, Task::Dissolve(_)))
            && let Some(task) = self.state.reworks.pop_front(owner)
        {
            self.rows_left -= 1;
            self.run_task(owner, task)?;
        }
        self.note_if_reworks_ended(owner);
        Ok(())
    }

    /// Drops the tasks of `owner` that are no longer needed.
    pub(super) fn call_off_reworks(&mut self, owner: Entity, is_needless: impl Fn(&Task) -> bool) {
        if self.state.reworks.has(owner) {
            self.state.reworks.retain(owner, |task| !is_needless(task));
            self.note_if_reworks_ended(owner);
        }
    }

    fn note_if_reworks_ended(&mut self, owner: Entity) {
        if !self.state.reworks.has(owner) {
            self.emit(Effect::ReworksEnded(owner));
        }
    }

    /// Takes at least one step. If the task is not done, a later record goes on with it.
    fn run_task(&mut self, owner: Entity, mut task: Task) -> Result<()> {
        while self.take_step(&mut task)? == Step::GoesOn {
            if !self.take_row() {
                self.state.reworks.put_back(owner, task);
                self.emit(Effect::ReworkWaits);
                break;
            }
        }
        Ok(())
    }

    /// Gives whether this record may deal with one more row, and counts it.
    pub(super) fn take_row(&mut self) -> bool {
        let Some(left) = self.rows_left.checked_sub(1) else { return false };
        self.rows_left = left;
        true
    }

    fn take_step(&mut self, task: &mut Task) -> Result<Step> {
        match task {
            Task::Reset(reset) => self.step_of_reset(reset),
            Task::Commit(position) => self.step_of_commit(Item::from(*position)),
            Task::Purge(purge) => self.step_of_purge(purge),
            Task::PassSkipped(queue) => self.step_over_skipped(Item::from(*queue)),
            Task::Release(release) => self.step_of_release(release),
            Task::Switch(switch) => self.step_of_switch(switch),
            Task::Withdraw(withdraw) => self.step_of_withdrawal(withdraw),
            Task::Clear(clear) => self.step_of_clearing(clear),
            Task::Dissolve(_) => unreachable!("the leader takes these steps, as members must leave first"),
        }
    }
}
