//! Starting, following and cancelling jobs.

use reentry_engine::{Action, Job, JobId, Leader, MessageList, NewJob, Refusal, Result, quoted};
use reentry_proto::v1;

use super::lists::{need_to_see, selection};
use crate::service::access::Need;
use crate::service::caller::Caller;
use crate::text::units::TextTime;

const ACTIONS: [(v1::Action, Action); 8] = [
    (v1::Action::Redrive, Action::Redrive),
    (v1::Action::Move, Action::Move),
    (v1::Action::Purge, Action::Purge),
    (v1::Action::RetryNow, Action::RetryNow),
    (v1::Action::CancelRetry, Action::CancelRetry),
    (v1::Action::CancelTimer, Action::CancelTimer),
    (v1::Action::Commit, Action::Commit),
    (v1::Action::Rollback, Action::Rollback),
];

pub(super) fn wire_action(action: Action) -> i32 {
    ACTIONS.iter().find(|(_, ours)| *ours == action).map_or(0, |(wire, _)| (*wire).into())
}

fn job(job: Job) -> v1::Job {
    let action = job.action();
    let (group, topic) =
        if action.list().is_of_topic() { (String::new(), job.owner) } else { (job.owner, String::new()) };
    v1::Job {
        id: job.id.0,
        group,
        topic,
        action: wire_action(action),
        to_topic: job.to_topic,
        user: job.user,
        filter: job.description,
        rate: job.rate,
        began_at: job.began_at,
        ended_at: job.ended_at,
        cancelled: job.cancelled,
        total: job.total,
        seen: job.progress.seen,
        done: job.progress.done,
        left: job.progress.left,
    }
}

/// A selection in words. What a count has added to it is left out.
fn describe(selection: &v1::Selection) -> String {
    let texts = [
        ("topic", &selection.topic),
        ("tag", &selection.tag),
        ("key", &selection.key),
        ("reason has", &selection.reason),
        ("body has", &selection.body),
        ("sql", &selection.sql),
    ];
    let given = texts.into_iter().filter(|(_, text)| !text.is_empty());
    let mut parts = Vec::from_iter(given.map(|(name, text)| format!("{name} {}", quoted(text))));
    match selection.exact_reason.as_deref() {
        None => {}
        Some("") => parts.push("no reason".into()),
        Some(reason) => parts.push(format!("reason is {}", quoted(reason))),
    }
    for (name, time) in [("since", selection.since), ("until", selection.until)] {
        if time > 0 {
            parts.push(format!("{name} {:.0}", TextTime::from_micros(time)));
        }
    }
    match &selection.ids[..] {
        [] => {}
        [id] => parts.push(format!("id {}", quoted(id))),
        ids => parts.push(format!("{} ids", ids.len())),
    }
    parts.extend(selection.entries.as_ref().map(|entries| format!("{} chosen", entries.names.len())));
    parts.join(", ")
}

impl Caller {
    pub async fn start_job(&self, request: v1::StartJobRequest) -> Result<v1::Job> {
        let action = ACTIONS.iter().find(|(wire, _)| *wire == request.action()).map(|(_, ours)| *ours);
        let v1::StartJobRequest { group: owner, selection: wire, rate, to_topic, .. } = request;
        let description = wire.as_ref().map(describe).unwrap_or_default();
        let selection = selection(wire)?;
        self.commit(&[Need::Admin(&owner)], |engine, now| {
            let action = action.ok_or_else(|| Refusal::IllegalSetting.because("the job has no action"))?;
            if (action == Action::Move) == to_topic.is_empty() {
                return Err(Refusal::IllegalSetting
                    .because("a topic to go to is for a redrive to another topic, which needs one"));
            }
            if action == Action::Move {
                // The messages reach readers that they were not sent to.
                self.principal
                    .check(engine, &[need_to_see(MessageList::Dead, &owner), Need::Publish(&to_topic)])?;
            }
            let user = self.principal.name().into();
            engine
                .start_job(&owner, NewJob { action, selection, rate, to_topic, user, description }, now)
                .map(job)
        })
        .await
    }

    pub async fn jobs(&self) -> Result<Vec<v1::Job>> {
        self.commit(&[], |engine, _| {
            let visible = engine.jobs().into_iter().filter(|job| self.may_know_of(engine, job));
            Ok(visible.map(job).collect())
        })
        .await
    }

    fn may_know_of(&self, engine: &Leader, job: &Job) -> bool {
        let is_of_topic = job.action().list().is_of_topic();
        self.principal
            .allows(engine, if is_of_topic { Need::Consume(&job.owner) } else { Need::Group(&job.owner) })
    }

    /// Another's job is answered as one that does not exist, since a refusal would name its owner.
    fn visible_job(&self, engine: &Leader, id: JobId) -> Result<Job> {
        let found = engine.job(id)?;
        if self.may_know_of(engine, &found) { Ok(found) } else { Err(Job::not_found(id)) }
    }

    pub async fn job(&self, id: u32) -> Result<v1::Job> {
        self.commit(&[], |engine, _| self.visible_job(engine, JobId(id)).map(job)).await
    }

    pub async fn cancel_job(&self, id: u32) -> Result<v1::Job> {
        self.commit(&[], |engine, now| {
            let owner = self.visible_job(engine, JobId(id))?.owner;
            self.principal.check(engine, &[Need::Admin(&owner)])?;
            engine.cancel_job(JobId(id), now).map(job)
        })
        .await
    }
}
