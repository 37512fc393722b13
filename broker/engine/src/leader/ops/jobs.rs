//! Jobs, which act on the selected entries of a list.
//!
//! The effect of a step and the job's progress are one record, so a crash neither repeats nor skips
//! a message.

use std::time::Duration;

use prost::Message as _;
use reentry_store::work::Quota;

use super::job_step::Step;
use crate::leader::parts::wakeups::Alarm;
use crate::leader::whole::Leader;
use crate::model::limits::{check_not_for_reasons, label};
use crate::model::record::{self, Event};
use crate::model::{
    Action, Job, JobId, JobProgress, MessageList, NewJob, Result, Role, Selection, Time, require, unless_full,
};

const MOST_RUNNING: usize = 100;
const MAX_SELECTION_BYTES: usize = 1 << 20;
/// Each checkpoint holds the selections of all running jobs.
const MOST_IN_ALL_SELECTIONS: usize = 8 * MAX_SELECTION_BYTES;
const PAUSE_WITHOUT_ROOM: Duration = Duration::from_millis(200);
/// How soon a job looks again whether the rework of its group has ended.
const WAIT_FOR_REWORK: Duration = Duration::from_millis(20);

impl Leader {
    /// Begins a job on what the list of a group or a topic has now.
    pub fn start_job(&mut self, owner: &str, new: NewJob, now: Time) -> Result<Job> {
        let NewJob { action, selection, rate, to_topic, user, description } = new;
        self.state.require_list(owner, action.list(), &selection)?;
        if action == Action::Move {
            require!(
                Role::of(&to_topic) == Role::Plain,
                IllegalTopic,
                "only the broker writes to {to_topic}"
            );
            check_not_for_reasons(&to_topic)?;
            self.state.find_topic(&to_topic)?;
        }
        let running = self.state.running_jobs().count();
        require!(running < MOST_RUNNING, TooMany, "{MOST_RUNNING} jobs are running, which is the limit");
        let job = Job {
            id: JobId(self.state.next_id()),
            owner: owner.into(),
            to_topic,
            user,
            description: label(&description).into(),
            action,
            selection,
            rate,
            began_at: now.0,
            ended_at: None,
            cancelled: false,
            total: self.length_of_list(owner, action.list()),
            end: self.state.end_of_list(owner, action.list()),
            progress: JobProgress::default(),
        };
        let logged = record::Job::from(job.clone());
        require!(
            logged.selection.encoded_len() <= MAX_SELECTION_BYTES,
            IllegalFilter,
            "the selection is over 1 MiB; give at most 40,000 entries to one job"
        );
        require!(
            self.state.size_of_selections() + job.selection.size() <= MOST_IN_ALL_SELECTIONS,
            TooMany,
            "the running jobs name very many entries; start this one when some of them have ended"
        );
        self.record(now, Event::Job(logged))?;
        Ok(job)
    }

    /// A topic counts its timers and transactions together, so their number may be too high.
    fn length_of_list(&self, owner: &str, list: MessageList) -> u64 {
        match list {
            MessageList::Timers | MessageList::Transactions => {
                self.state.catalog().topic_id(owner).map_or(0, |id| self.state.topic(id).withheld)
            }
            MessageList::Dead => self.state.count_dead_letters(owner),
            MessageList::Waiting => {
                let subscriptions = self.state.subscriptions_of_group(owner);
                let reported = subscriptions.filter(|it| self.state.topic(it.topic).role != Role::Retries);
                reported.map(|subscription| self.state.count_retrying(subscription.id)).sum()
            }
        }
    }

    /// Stops a job where it is, unless it has ended.
    pub fn cancel_job(&mut self, id: JobId, now: Time) -> Result<Job> {
        if self.state.job(id)?.ended_at.is_none() {
            self.end_job(id, true, now)?;
        }
        self.state.job(id)
    }

    fn end_job(&mut self, id: JobId, cancelled: bool, now: Time) -> Result<()> {
        self.job_steps_due.remove(&id);
        let mut ended =
            Job { ended_at: Some(now.0), cancelled, selection: Selection::default(), ..self.state.job(id)? };
        if ended.action.list().is_of_topic() && !cancelled {
            ended.total = ended.progress.seen;
        }
        self.record(now, Event::Job(ended.into()))
    }

    /// Takes a step of the job that has waited longest for one.
    pub(in crate::leader) fn work_on_jobs(&mut self, quota: Quota, now: Time) -> Result<()> {
        let due_of = |job: &Job| self.job_steps_due.get(&job.id).copied().unwrap_or_default();
        let Some(job) = self.state.running_jobs().min_by_key(|job| due_of(job)) else { return Ok(()) };
        let due = due_of(job);
        self.wakeups.arm(Alarm::Jobs, due.max(now));
        if due > now {
            return Ok(());
        }
        let id = job.id;
        if !job.action.list().is_of_topic() && self.state.is_reworking_group(&job.owner) {
            self.job_steps_due.insert(id, now + WAIT_FOR_REWORK);
            return Ok(());
        }
        let step = Step::plan(&self.state, job, self.config.rows_per_record(), quota)?;
        let pause = Duration::from_secs(step.count() as u64).checked_div(job.rate).unwrap_or_default();
        self.job_steps_due.insert(id, now + pause);
        let (worked, is_last) = (step.record(job), step.is_last);
        let is_taken = match step.arrival {
            Some((queue, load)) => self.refusal_by(queue, load)?.is_none(),
            None => true,
        };
        if !is_taken || unless_full(self.record(now, Event::Worked(worked)))?.is_none() {
            // The other jobs go on, and may free the room that this one waits for.
            self.job_steps_due.insert(id, now + PAUSE_WITHOUT_ROOM);
            return Ok(());
        }
        if is_last {
            self.end_job(id, false, now)?;
        }
        Ok(())
    }
}
