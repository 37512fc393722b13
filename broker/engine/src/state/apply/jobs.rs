//! Applies the steps of jobs, which work through lists of messages.

use reentry_store::Result;

use super::change::Change;
use crate::model::record::{self, Worked};
use crate::model::{Action, Address, Item, JobId, Mode};
use crate::state::effect::Effect;
use crate::state::parts::rows::{Cause, Pending};

impl Change<'_> {
    pub(super) fn apply_job(&mut self, job: &record::Job) {
        let id = JobId(job.id);
        let is_new = self.state.jobs.get(id).is_none();
        self.state.jobs.set(job.clone().into());
        if is_new {
            self.note_new_id(job.id);
        }
        self.state.jobs.forget_oldest(id, self.state.next_id);
        self.emit(Effect::JobChanged);
    }

    pub(super) fn apply_worked(&mut self, worked: &Worked) -> Result<()> {
        self.state.jobs.set_progress(JobId(worked.job), worked.progress.into());
        let addresses = worked.targets.iter().flat_map(|targets| targets.addresses());
        let retries = worked.targets.iter().flat_map(|targets| targets.items());
        let mut changed = Vec::new();
        match Action::from(worked.action()) {
            Action::Purge => {
                for letter in addresses {
                    self.remove_message(letter)?;
                }
            }
            Action::Redrive => {
                for letter in addresses {
                    changed.extend(self.redrive(letter)?);
                }
            }
            Action::Move => {
                for moved in &worked.moves {
                    let letter = Address::from(moved.from);
                    self.add_address(letter, moved.to.into())?;
                    changed.extend(self.tables().cause(letter)?.map(Cause::item));
                    self.remove_message(letter)?;
                }
            }
            Action::Commit => {
                for moved in &worked.moves {
                    self.stop_withholding(moved.from.into(), Some(moved.to.into()))?;
                }
            }
            Action::CancelTimer | Action::Rollback => {
                for address in addresses {
                    self.stop_withholding(address, None)?;
                }
            }
            action @ (Action::RetryNow | Action::CancelRetry) => {
                for item in retries {
                    let Some(pending) = self.tables().pending(item)? else { continue };
                    if action == Action::RetryNow {
                        self.retry_now(item, pending)?;
                    } else {
                        self.cancel_retry(item, pending)?;
                    }
                    changed.push(item);
                }
            }
        }
        for item in changed {
            self.add_to_history_of(item)?;
        }
        Ok(())
    }

    /// Makes the group owe the message again, unless it does already. Gives the message's item.
    fn redrive(&mut self, letter: Address) -> Result<Option<Item>> {
        let Some(cause) = self.tables().cause(letter)? else { return Ok(None) };
        let item = cause.item();
        self.remove_message(letter)?;
        self.end_lifetime(cause.origin)?;
        let is_unread =
            self.state.group_of(item.subscription).mode == Mode::Lease && self.state.is_unread(item)?;
        if !is_unread && self.state.lease(item).is_none() && self.tables().pending(item)?.is_none() {
            self.write_and_schedule(
                item,
                None,
                Pending { due: self.now(), is_redriven: true, ..Pending::default() },
            )?;
        }
        Ok(Some(item))
    }

    fn retry_now(&mut self, item: Item, before: Pending) -> Result<()> {
        // A retry that is in its retry topic is due already.
        if before.requeued_at().is_some() {
            return Ok(());
        }
        let after = Pending { due: self.now().min(before.due), ..self.unschedule(item, before)? };
        self.write_and_schedule(item, Some(before), after)
    }

    fn cancel_retry(&mut self, item: Item, pending: Pending) -> Result<()> {
        self.finish_pending(item)?;
        if let Some(address) = pending.requeued_at() {
            self.remove_message(address)?;
        }
        Ok(())
    }
}
