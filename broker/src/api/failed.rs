//! Dead letters and waiting retries, and the jobs that work on them.

use reentry_engine::{Action, Budget, Failing, Job, Reasons, Refusal, Result, Selection};
use reentry_proto::v1;

use super::Operator;
use crate::access::Need;

const PAGE: Budget = Budget { messages: 1024, bytes: 512 << 10 };
/// A selection that matches little is looked for through this many steps before a short page is given.
const STEPS_PER_PAGE: usize = 256;
const ACTIONS: [(v1::Action, Action); 4] = [
    (v1::Action::Redrive, Action::Redrive),
    (v1::Action::Purge, Action::Purge),
    (v1::Action::RetryNow, Action::RetryNow),
    (v1::Action::CancelRetry, Action::CancelRetry),
];

fn selection(wire: Option<v1::Selection>) -> Selection {
    let v1::Selection { topic, tag, key, ids, since, until, reason, body } = wire.unwrap_or_default();
    Selection { topic, tag, key, ids, since, until, reason, body }
}

pub(super) fn wire_action(action: Action) -> i32 {
    ACTIONS.iter().find(|(_, ours)| *ours == action).map_or(0, |(wire, _)| (*wire).into())
}

fn job(job: Job) -> v1::Job {
    let (action, Job { id, group, rate, began_at, ended_at, cancelled, total, progress, .. }) =
        (wire_action(job.action()), job);
    v1::Job {
        id,
        group,
        action,
        rate,
        began_at,
        ended_at,
        cancelled,
        total,
        seen: progress.seen,
        done: progress.done,
        left: progress.left,
    }
}

impl Operator {
    pub async fn list_failed(&self, list: Failing, request: v1::ListRequest) -> Result<v1::Page> {
        let (group, selection) = (request.group, selection(request.selection));
        self.require(&[Need::FailuresOf(&group)])?;
        let mut budget = Budget {
            messages: PAGE.messages.min(request.limit.checked_sub(1).unwrap_or(u32::MAX) as usize + 1),
            ..PAGE
        };
        let (mut next, mut messages) =
            (Some(request.from.map_or([0; 2], |it| [it.queue, it.offset])), Vec::new());
        for _ in 0..STEPS_PER_PAGE {
            let Some(from) = next.filter(|_| !budget.is_spent()) else { break };
            let page =
                self.runtime.run(|engine, _| engine.list_failed(&group, list, &selection, from, budget))?;
            page.messages.iter().for_each(|found| budget.spend(found));
            messages.extend(page.messages.into_iter().map(super::stored));
            next = page.next;
            tokio::task::yield_now().await;
        }
        self.call(&[], |_, _| {
            Ok(v1::Page { messages, next: next.map(|[queue, offset]| v1::Cursor { queue, offset }) })
        })
        .await
    }

    /// The commonest reason comes first.
    pub async fn count_failed(&self, list: Failing, request: v1::ListRequest) -> Result<v1::Reasons> {
        let (group, selection) = (request.group, selection(request.selection));
        self.require(&[Need::FailuresOf(&group)])?;
        let (mut next, mut reasons) = (Some([0; 2]), Reasons::default());
        while let Some(from) = next {
            next = self
                .runtime
                .run(|engine, _| engine.count_reasons(&group, list, &selection, from, &mut reasons))?;
            tokio::task::yield_now().await;
        }
        let reasons =
            reasons.ranked().into_iter().map(|(reason, count)| v1::Reason { reason, count }).collect();
        Ok(v1::Reasons { reasons })
    }

    pub async fn start_job(&self, request: v1::StartJobRequest) -> Result<v1::Job> {
        let action = ACTIONS.iter().find(|(wire, _)| *wire == request.action()).map(|(_, ours)| *ours);
        let (group, selection) = (&request.group, selection(request.selection));
        self.call(&[Need::Admin(group)], |engine, now| {
            let action = action.ok_or_else(|| Refusal::IllegalSetting.because("the job has no action"))?;
            engine.start_job(group, action, selection, request.rate, now).map(job)
        })
        .await
    }

    pub async fn jobs(&self) -> Result<Vec<v1::Job>> {
        let jobs = self.call(&[], |engine, _| Ok(engine.jobs())).await?;
        Ok(jobs.into_iter().filter(|job| self.may(Need::Group(&job.group))).map(job).collect())
    }

    pub async fn job(&self, id: u32) -> Result<v1::Job> {
        let found = self.call(&[], |engine, _| engine.job(id)).await?;
        self.require(&[Need::Group(&found.group)]).map(|()| job(found))
    }

    pub async fn cancel_job(&self, id: u32) -> Result<v1::Job> {
        let group = self.runtime.run(|engine, _| engine.job(id))?.group;
        self.call(&[Need::Admin(&group)], |engine, now| engine.cancel_job(id, now).map(job)).await
    }
}
