//! Dead letters and waiting retries, and the jobs that work on them.

use reentry_engine::{
    Action, Address, EntryName, EntryNames, Failing, Job, JobId, Leader, Reasons, Refusal, Result, Selection,
    TopicId, quoted,
};
use reentry_proto::v1;

use super::stored::stored;
use crate::service::access::Need;
use crate::service::caller::Caller;
use crate::service::receive::LARGEST_RESPONSE;

/// A selection that matches little is looked for through this many steps before a short page is given.
const STEPS_PER_PAGE: usize = 256;
const ACTIONS: [(v1::Action, Action); 4] = [
    (v1::Action::Redrive, Action::Redrive),
    (v1::Action::Purge, Action::Purge),
    (v1::Action::RetryNow, Action::RetryNow),
    (v1::Action::CancelRetry, Action::CancelRetry),
];

fn entry_names(names: &[String]) -> Result<EntryNames> {
    names.iter().map(|name| name.parse::<EntryName>()).collect()
}

fn show_end(end: Address) -> String {
    format!("{:x}-{:x}", end.topic.number(), end.offset)
}

fn parse_end(text: &str) -> Result<Address> {
    let parse = || {
        let (topic, offset) = text.split_once('-')?;
        let topic = TopicId::from_number(u32::from_str_radix(topic, 16).ok()?);
        Some(Address { topic, queue: 0, offset: u64::from_str_radix(offset, 16).ok()? })
    };
    parse().ok_or_else(|| {
        Refusal::IllegalFilter.because(format!("{} is not the as_of of a count", quoted(text)))
    })
}

fn selection(wire: Option<v1::Selection>) -> Result<Selection> {
    let v1::Selection {
        topic,
        tag,
        key,
        ids,
        since,
        until,
        reason,
        body,
        exact_reason,
        entries,
        as_of,
        except,
    } = wire.unwrap_or_default();
    let entries = entries.map(|entries| entry_names(&entries.names)).transpose()?;
    let except = if except.is_empty() { None } else { Some(entry_names(&except)?) };
    let as_of = if as_of.is_empty() { None } else { Some(parse_end(&as_of)?) };
    Ok(Selection { topic, tag, key, ids, since, until, reason, body, exact_reason, entries, except, as_of })
}

pub(super) fn wire_action(action: Action) -> i32 {
    ACTIONS.iter().find(|(_, ours)| *ours == action).map_or(0, |(wire, _)| (*wire).into())
}

fn job(job: Job) -> v1::Job {
    let action = wire_action(job.action());
    let Job { id, group, rate, began_at, ended_at, cancelled, total, progress, .. } = job;
    v1::Job {
        id: id.0,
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

impl Caller {
    /// Reads a part of a group's failures. The group may begin to read another topic at any time, so
    /// the right is checked for each part, in the same hold of the lock.
    fn read_failures<T>(&self, group: &str, read: impl FnOnce(&mut Leader) -> Result<T>) -> Result<T> {
        self.run(&[Need::FailuresOf(group)], |engine, _| read(engine))
    }

    pub async fn list_failed(&self, list: Failing, request: v1::ListRequest) -> Result<v1::Page> {
        let group = request.group;
        let selection = selection(request.selection)?;
        let mut budget = LARGEST_RESPONSE;
        if request.limit > 0 {
            budget.messages = budget.messages.min(request.limit as usize);
        }
        let mut next = Some(request.from.map_or([0; 2], |it| [it.queue, it.offset]));
        let mut messages = Vec::new();
        for _ in 0..STEPS_PER_PAGE {
            let Some(from) = next else { break };
            if budget.is_spent() {
                break;
            }
            let page = self
                .read_failures(&group, |engine| engine.list_failed(&group, list, &selection, from, budget))?;
            for (found, entry) in page.messages.into_iter().zip(page.entries) {
                budget.spend(&found);
                let entry = entry.map(|name| name.to_string()).unwrap_or_default();
                messages.push(v1::Stored { entry, ..stored(found) });
            }
            next = page.next;
            tokio::task::yield_now().await;
        }
        let next = next.map(|[queue, offset]| v1::Cursor { queue, offset });
        self.commit(&[], |_, _| Ok(v1::Page { messages, next })).await
    }

    /// Counts the list as it is when the call begins. The commonest reason comes first.
    pub async fn count_failed(&self, list: Failing, request: v1::ListRequest) -> Result<v1::Reasons> {
        if request.from.is_some() || request.limit > 0 {
            return Err(Refusal::IllegalSetting.because("a count takes neither limit nor from"));
        }
        let group = request.group;
        let mut counted = request.selection.unwrap_or_default();
        if counted.as_of.is_empty() {
            counted.as_of =
                show_end(self.read_failures(&group, |engine| Ok(engine.end_of_list(&group, list)))?);
        }
        let selection = selection(Some(counted.clone()))?;
        let mut next = Some([0; 2]);
        let mut reasons = Reasons::default();
        while let Some(from) = next {
            next = self.read_failures(&group, |engine| {
                engine.count_reasons(&group, list, &selection, from, &mut reasons)
            })?;
            tokio::task::yield_now().await;
        }
        counted.except.extend(reasons.in_flight.iter().map(EntryName::to_string));
        let reasons =
            reasons.ranked().into_iter().map(|(reason, count)| v1::Reason { reason, count }).collect();
        // After a crash, other failures would take the places of those that were not committed.
        self.commit(&[], |_, _| Ok(v1::Reasons { reasons, counted: Some(counted) })).await
    }

    pub async fn start_job(&self, request: v1::StartJobRequest) -> Result<v1::Job> {
        let action = ACTIONS.iter().find(|(wire, _)| *wire == request.action()).map(|(_, ours)| *ours);
        let group = &request.group;
        let selection = selection(request.selection)?;
        self.commit(&[Need::Admin(group)], |engine, now| {
            let action = action.ok_or_else(|| Refusal::IllegalSetting.because("the job has no action"))?;
            engine.start_job(group, action, selection, request.rate, now).map(job)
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
        self.principal.allows(engine, Need::Group(&job.group))
    }

    /// Another's job is answered as one that does not exist, since a refusal would name its group.
    fn visible_job(&self, engine: &Leader, id: JobId) -> Result<Job> {
        let found = engine.job(id)?;
        if self.may_know_of(engine, &found) { Ok(found) } else { Err(Job::not_found(id)) }
    }

    pub async fn job(&self, id: u32) -> Result<v1::Job> {
        self.commit(&[], |engine, _| self.visible_job(engine, JobId(id)).map(job)).await
    }

    pub async fn cancel_job(&self, id: u32) -> Result<v1::Job> {
        self.commit(&[], |engine, now| {
            let group = self.visible_job(engine, JobId(id))?.group;
            self.principal.check(engine, &[Need::Admin(&group)])?;
            engine.cancel_job(JobId(id), now).map(job)
        })
        .await
    }
}
