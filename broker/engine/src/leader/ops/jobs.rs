//! Jobs: redriving or purging dead letters, and hurrying or cancelling retries.
//!
//! The effect of a step and the job's progress are one record, so a crash neither repeats nor skips
//! a message.

use std::time::Duration;

use prost::Message as _;
use reentry_store::work::Quota;

use crate::leader::parts::wakeups::Alarm;
use crate::leader::whole::Leader;
use crate::model::record::{self, Event, Offsets, Worked};
use crate::model::{
    Action, Failing, Job, JobId, JobProgress, ListPosition, Result, Role, Selection, Time, require,
    unless_full,
};
use crate::state::{Entry, State};

const MOST_RUNNING: usize = 100;
const MAX_SELECTION_BYTES: usize = 1 << 20;
/// Each checkpoint holds the selections of all running jobs.
const MOST_IN_ALL_SELECTIONS: usize = 8 * MAX_SELECTION_BYTES;
/// A job with a rate takes up to this many steps in a second.
const STEPS_A_SECOND: u32 = 50;
const PAUSE_ON_FULL_DISK: Duration = Duration::from_millis(200);
/// How soon a job looks again whether the rework of its group has ended.
const WAIT_FOR_REWORK: Duration = Duration::from_millis(20);

/// The next step of a job.
struct Step {
    /// The entries that it acts on.
    targets: Vec<ListPosition>,
    progress: JobProgress,
    is_last: bool,
}

impl Step {
    fn plan(state: &State, job: &Job, most_rows: u32, quota: Quota) -> Result<Self> {
        let most = if job.rate == 0 { most_rows } else { most_rows.min(job.rate.div_ceil(STEPS_A_SECOND)) };
        let mut step = Self { targets: Vec::new(), progress: job.progress, is_last: false };
        while step.targets.len() < most as usize && (step.progress == job.progress || !quota.is_spent()) {
            let Some(entry) = next_entry(state, job, step.progress.next)? else {
                step.is_last = true;
                break;
            };
            step.progress.next = entry.next_position();
            step.progress.seen += u64::from(entry.is_listed());
            if !state.selects(&job.selection, entry)? || !state.came_before(entry, job.end)? {
                continue;
            }
            let has_a_way_back =
                entry.failure.is_some_and(|(item, _)| !state.subscription(item.subscription).is_deleted);
            if job.action == Action::Redrive && !has_a_way_back {
                step.progress.left += 1;
            } else {
                step.progress.done += 1;
                step.targets.push(entry.position);
            }
        }
        Ok(step)
    }
}

/// Dead letters are in the order of their deaths, so a job can stop at the end that it began with.
fn next_entry(state: &State, job: &Job, from: ListPosition) -> Result<Option<Entry>> {
    let list = job.action.list();
    let is_before_end = |entry: &Entry| entry.address.topic == job.end.topic && entry.address < job.end;
    Ok(state
        .entry_from(&job.group, list, from)?
        .filter(|entry| list == Failing::Waiting || is_before_end(entry)))
}

impl Leader {
    /// Begins a job on what has failed until now, at `rate` messages a second unless that is zero.
    pub fn start_job(
        &mut self,
        group: &str,
        action: Action,
        selection: Selection,
        rate: u32,
        now: Time,
    ) -> Result<Job> {
        self.state.require_list(group, action.list())?;
        let running = self.state.running_jobs().count();
        require!(running < MOST_RUNNING, TooMany, "{MOST_RUNNING} jobs are running, which is the limit");
        let job = Job {
            id: JobId(self.state.next_id()),
            group: group.into(),
            action,
            selection,
            rate,
            began_at: now.0,
            ended_at: None,
            cancelled: false,
            total: self.length_of_list(group, action.list()),
            end: self.state.end_of_list(group, action.list()),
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

    fn length_of_list(&self, group: &str, list: Failing) -> u64 {
        match list {
            Failing::Dead => self.state.dead_letters_of(group).map_or(0, |topic| topic.messages()),
            Failing::Waiting => {
                let subscriptions = self.state.subscriptions_of_group(group);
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
        let ended =
            Job { ended_at: Some(now.0), cancelled, selection: Selection::default(), ..self.state.job(id)? };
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
        if self.state.is_reworking_group(&job.group) {
            self.job_steps_due.insert(id, now + WAIT_FOR_REWORK);
            return Ok(());
        }
        let step = Step::plan(&self.state, job, self.config.rows_per_record(), quota)?;
        let pause = Duration::from_secs(step.targets.len() as u64).checked_div(job.rate).unwrap_or_default();
        self.job_steps_due.insert(id, now + pause);
        let worked = Worked {
            job: id.0,
            action: record::Action::from(job.action).into(),
            targets: Offsets::of_keys(step.targets),
            progress: step.progress.into(),
        };
        if unless_full(self.record(now, Event::Worked(worked)))?.is_none() {
            // The other jobs go on, and may free the room that this one waits for.
            self.job_steps_due.insert(id, now + PAUSE_ON_FULL_DISK);
            return Ok(());
        }
        if step.is_last {
            self.end_job(id, false, now)?;
        }
        Ok(())
    }
}
