//! An operator who starts jobs: redrive and purge for dead letters, retry now and cancel for retries.
//! A job must act once on each message that was chosen, and on no other.

use reentry_engine::*;

use super::{Operation, User};
use crate::audit;
use crate::model::{Appointment, Claim, EVERYTHING, Group, Key, Stage, TAGS};
use crate::rules::{self, leases};
use crate::run::Run;

pub const USER: User = User {
    workload: None,
    operations: &[
        Operation::new(12, |run| start(run, Action::Redrive)),
        Operation::new(5, |run| start(run, Action::Purge)),
        Operation::new(6, |run| start(run, Action::RetryNow)),
        Operation::new(5, |run| start(run, Action::CancelRetry)),
        Operation::new(8, cancel),
    ],
    effects: &[
        "redriven",
        "purged",
        "retry hurried",
        "retry cancelled",
        "job cancelled",
        "dead letters outlived their group",
    ],
};

fn is_listed(claim: &Claim, list: MessageList) -> bool {
    match list {
        MessageList::Dead => claim.stage == Stage::Dead,
        MessageList::Waiting => claim.is_ready() && claim.failures > 0,
        MessageList::Timers | MessageList::Transactions => false,
    }
}

fn running_jobs(run: &Run) -> Vec<Job> {
    let mut jobs = run.machine.engine.jobs();
    jobs.retain(|job| job.ended_at.is_none());
    jobs
}

fn start(run: &mut Run, action: Action) -> Result<()> {
    let list = action.list();
    let running = running_jobs(run);
    // The model could not tell which of two jobs took a letter, or whether the broker forwarded it first.
    let is_free = |group: &Group| {
        running.iter().all(|job| job.owner != group.name)
            && group.queue_rules().is_none_or(|rules| !rules.is_at_least_once)
    };
    let Some((group, _)) = run.choose_claim(is_free, |claim| is_listed(claim, list)) else { return Ok(()) };
    let (selection, chosen) = select(run, group, list)?;
    let rate = run.random.u32(..3);
    let name = &run.model.groups[group].name;
    let job = run.machine.engine.start_job(name, NewJob::new(action, selection, rate), run.machine.now)?.id;
    for key in chosen {
        run.change(key, |claim| {
            claim.appointment = Some(Appointment { job, action, may_be_missed: claim.lease.is_some() });
        });
    }
    Ok(())
}

/// Chooses in one of the ways that an operator has. Also gives the messages that this must select.
fn select(run: &mut Run, group: usize, list: MessageList) -> Result<(Selection, Vec<Key>)> {
    // A retry that a consumer holds is in the list again if the consumer releases it.
    let may_be_listed = |claim: &Claim| match list {
        MessageList::Dead => claim.stage == Stage::Dead,
        MessageList::Waiting => claim.stage == Stage::Pending && claim.failures > 0,
        MessageList::Timers | MessageList::Transactions => false,
    };
    let mut chosen = run.model.claims_where(group, may_be_listed);
    let name = &run.model.groups[group].name;
    let mut selection = Selection::default();
    match run.random.u8(..5) {
        0 => {}
        1 => selection.as_of = Some(run.machine.engine.end_of_list(name, list)),
        2 if !run.model.groups[group].is_queue() => {
            selection.tag = TAGS[0].into();
            chosen.retain(|key| run.model.message_at(key.1).tag == TAGS[0]);
        }
        3 => {
            let message = run.model.places[&run.random.choice(&chosen).unwrap().1].message;
            selection.ids = vec![message.to_string()];
            chosen.retain(|key| run.model.places[&key.1].message == message);
        }
        _ => {
            let page = run.machine.engine.list_messages(name, list, &selection, [0; 2], EVERYTHING)?;
            let mut entries = Vec::new();
            chosen.clear();
            for (found, entry) in page.messages.iter().zip(page.entries) {
                if run.random.u8(..3) > 0 {
                    entries.push(entry.unwrap());
                    chosen.push((group, run.model.place_of(found)));
                }
            }
            selection.entries = Some(entries.into_iter().collect());
        }
    }
    Ok((selection, chosen))
}

fn cancel(run: &mut Run) -> Result<()> {
    let Some(job) = run.random.choice(running_jobs(run)) else { return Ok(()) };
    assert!(run.machine.engine.cancel_job(job.id, run.machine.now)?.cancelled);
    run.machine.count("job cancelled");
    Ok(())
}

fn appointments(run: &Run) -> Vec<(Key, Appointment)> {
    let mut appointments = Vec::new();
    for group in run.model.live_groups() {
        for key in run.model.claims_where(group, |claim| claim.appointment.is_some()) {
            appointments.push((key, run.model.claim(key).appointment.unwrap()));
        }
    }
    appointments
}

/// Notes what the jobs have done to the messages that they chose. The audit finds any other.
pub fn follow_steps(run: &mut Run) -> Result<()> {
    for (key, Appointment { action, .. }) in appointments(run) {
        let claim = run.model.claim(key);
        let seen = audit::observe(run, key)?;
        let has_acted = match action {
            Action::Purge => seen.standing != Standing::Dead,
            _ => seen.jobs > claim.traced_jobs,
        };
        if has_acted {
            assert!(is_listed(&claim, action.list()), "a job did {action:?} to {claim:?}");
            note_step(run, key, action);
        }
    }
    Ok(())
}

fn note_step(run: &mut Run, key: Key, action: Action) {
    let now = run.machine.now;
    match action {
        Action::Redrive => {
            let ttl = run.model.groups[key.0].queue_rules().and_then(|rules| rules.ttl);
            run.change(key, |claim| {
                *claim = Claim {
                    traced_failures: claim.traced_failures,
                    traced_jobs: claim.traced_jobs + 1,
                    not_before: now,
                    is_retry: true,
                    is_unordered: true,
                    expires_at: ttl.map(|ttl| now + ttl),
                    ..Claim::default()
                };
            });
            run.machine.count("redriven");
        }
        Action::Purge => {
            leases::finish(run, key, Stage::Dropped);
            run.machine.count("purged");
        }
        Action::RetryNow => {
            run.change(key, |claim| {
                claim.traced_jobs += 1;
                claim.not_before = claim.not_before.min(now);
                claim.appointment = None;
            });
            run.machine.count("retry hurried");
        }
        Action::CancelRetry => {
            run.change(key, |claim| {
                claim.traced_jobs += 1;
                claim.stage = Stage::Dropped;
                claim.appointment = None;
            });
            leases::finish_acked_followers(run, key.0);
            run.machine.count("retry cancelled");
        }
        other => unreachable!("no claim has an appointment for {other:?}"),
    }
}

pub fn check_ended_jobs(run: &mut Run) -> Result<()> {
    for (key, appointment) in appointments(run) {
        let job = run.machine.engine.job(appointment.job)?;
        if job.ended_at.is_some() {
            assert!(job.cancelled || appointment.may_be_missed, "{job:?} left {key:?}");
            run.change(key, |claim| claim.appointment = None);
        }
    }
    Ok(())
}

/// Dead letters stay when their group or topic is deleted. This checks that, and then purges them,
/// so that a new group of the same name begins with none.
pub fn clear_letters_of_deleted(run: &mut Run, group: usize) -> Result<()> {
    let name = run.model.groups[group].name.clone();
    let is_lasting = |claim: &Claim| {
        claim.stage == Stage::Dead && claim.transient_since.is_none() && claim.appointment.is_none()
    };
    let expected = run.model.claims_where(group, is_lasting).len() as u64;
    if expected > 0 {
        let report = run.machine.engine.topic_report(&format!("{DEAD_LETTER_PREFIX}{name}"))?;
        assert!(report.queues[0].messages >= expected, "dead letters went with {name}");
        run.machine.count("dead letters outlived their group");
    }
    purge_without_the_model(run, &name)?;
    rules::tick(run)
}

/// Starts to purge all dead letters of a group whose claims no longer matter.
pub fn purge_without_the_model(run: &mut Run, group: &str) -> Result<()> {
    let now = run.machine.now;
    for job in running_jobs(run).iter().filter(|job| job.owner == group) {
        run.machine.engine.cancel_job(job.id, now)?;
    }
    if run.machine.engine.find_topic(&format!("{DEAD_LETTER_PREFIX}{group}")).is_ok() {
        run.machine.engine.start_job(group, NewJob::new(Action::Purge, Selection::default(), 0), now)?;
    }
    Ok(())
}

/// Checks that a topic's list has just the `expected` messages, and has a job act on some of them. The job
/// has ended when this returns, which gives the messages that were chosen.
pub fn run_on_withheld(
    run: &mut Run,
    topic: usize,
    action: Action,
    mut expected: Vec<usize>,
) -> Result<Vec<usize>> {
    let name = &run.model.topics[topic].name;
    let mut listed = Vec::new();
    let mut next = Some([0; 2]);
    while let Some(from) = next {
        let page =
            run.machine.engine.list_messages(name, action.list(), &Selection::default(), from, EVERYTHING)?;
        listed.extend(page.messages.iter().map(|found| run.model.identify(found)).zip(page.entries));
        next = page.next;
    }
    listed.sort();
    expected.sort();
    assert_eq!(Vec::from_iter(listed.iter().map(|&(message, _)| message)), expected, "{action:?} in {name}");

    listed.retain(|_| run.random.bool());
    let entries = Some(listed.iter().map(|(_, entry)| entry.unwrap()).collect());
    let new = NewJob::new(action, Selection { entries, ..Selection::default() }, 0);
    let id = run.machine.engine.start_job(name, new, run.machine.now)?.id;
    run.machine.finish_due_work()?;
    let job = run.machine.engine.job(id)?;
    assert_eq!((job.ended_at.is_some(), job.progress.done), (true, listed.len() as u64), "{job:?}");
    Ok(listed.into_iter().map(|(message, _)| message).collect())
}
