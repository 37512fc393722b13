//! The jobs that are running, and the latest that have ended.

use std::collections::BTreeMap;

use super::ids::steps_between;
use crate::model::{Job, JobId, JobProgress};

/// How many jobs that have ended are remembered.
const PAST_JOBS: usize = 100;

#[derive(Default)]
pub(crate) struct Jobs(BTreeMap<JobId, Job>);

impl Jobs {
    pub fn get(&self, id: JobId) -> Option<&Job> {
        self.0.get(&id)
    }

    /// In the order of their ids.
    pub fn iter(&self) -> impl Iterator<Item = &Job> {
        self.0.values()
    }

    pub(in crate::state) fn set(&mut self, job: Job) {
        self.0.insert(job.id, job);
    }

    pub(in crate::state) fn set_progress(&mut self, id: JobId, progress: JobProgress) {
        if let Some(job) = self.0.get_mut(&id) {
            job.progress = progress;
        }
    }

    /// Forgets the oldest of the ended jobs, by how far their ids are behind `next_id`. The job
    /// `latest` stays, however long ago it began.
    pub(in crate::state) fn forget_oldest(&mut self, latest: JobId, next_id: u32) {
        let mut ended = Vec::from_iter(self.iter().filter(|job| job.ended_at.is_some()).map(|job| job.id));
        ended.sort_by_key(|&id| (id != latest, steps_between(id.0, next_id)));
        for oldest in ended.iter().skip(PAST_JOBS) {
            self.0.remove(oldest);
        }
    }
}
