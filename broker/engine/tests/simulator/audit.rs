//! Compares all that the engine has with the model. After a crash, it first finds out which of the
//! changes that were not acknowledged have survived.

use std::collections::BTreeSet;
use std::time::Duration;

use reentry_engine::*;

use crate::model::{Claim, EVERYTHING, Group, Key, Presence, Stage, TopicKind};
use crate::rules::{filters, leases};
use crate::run::Run;
use crate::users::{amqp_admin, amqp_visitor, producer, scheduler, transactor};
use crate::versions::Versions;

/// What the trace of a message says about one group.
#[derive(Debug)]
pub struct Seen {
    pub standing: Standing,
    pub failures: usize,
    pub jobs: usize,
}

/// The message at `address`, if the engine has one there.
pub fn load(run: &Run, address: Address) -> Result<Option<Found>> {
    match run.machine.engine.load_at(address) {
        Ok(found) => {
            run.model.place_of(&found);
            Ok(Some(found))
        }
        Err(error) if error.refusal() == Some(Refusal::MessageNotFound) => Ok(None),
        Err(error) => Err(error),
    }
}

pub fn observe(run: &Run, (group, address): Key) -> Result<Seen> {
    let found = load(run, address)?.unwrap_or_else(|| panic!("the message at {address:?} was lost"));
    let name = &run.model.groups[group].name;
    // A deleted group of the same name may still have a trace, which comes first.
    let trace = run.machine.engine.trace(&found)?.into_iter().rfind(|trace| *trace.group == *name).unwrap();
    let happenings = trace.steps.iter().map(|(_, happening)| happening);
    Ok(Seen {
        failures: happenings.clone().filter(|it| matches!(it, Happening::Failed(..))).count(),
        jobs: happenings.filter(|it| matches!(it, Happening::Worked(_))).count(),
        standing: trace.standing,
    })
}

/// Whether `claim` is what the engine shows.
fn explains(run: &Run, group: usize, claim: &Claim, seen: &Seen) -> bool {
    if seen.failures != claim.traced_failures || seen.jobs != claim.traced_jobs {
        return false;
    }
    let is_due = claim.not_before <= run.machine.latest;
    match seen.standing {
        Standing::Unread => claim.is_ready() && !claim.is_retry && is_due,
        Standing::Waiting(due) => {
            claim.is_ready() && (due == claim.not_before || is_due && due <= run.machine.latest)
        }
        Standing::InFlight(_) => claim.open_lease().is_some_and(|it| leases::is_as_expected(run, group, it)),
        Standing::Dead => claim.stage == Stage::Dead,
        Standing::Done => claim.stage == Stage::Consumed || claim.lease.is_some_and(|it| it.is_acked),
        Standing::Purged | Standing::Moved | Standing::Cancelled | Standing::Skipped | Standing::Unwanted => {
            claim.stage == Stage::Dropped || claim.is_ready() && claim.is_optional && !claim.is_retry
        }
    }
}

pub fn check_claim(run: &Run, key: Key) -> Result<()> {
    let seen = observe(run, key)?;
    let claim = run.model.claim(key);
    let name = &run.model.groups[key.0].name;
    assert!(explains(run, key.0, &claim, &seen), "{key:?} of {name} is {seen:?}, and should be {claim:?}");
    Ok(())
}

pub fn audit(run: &mut Run) -> Result<()> {
    run.machine.audit()?;
    for topic in 0..run.model.topics.len() {
        if run.model.topics[topic].is_there() {
            audit_topic(run, topic)?;
        }
    }
    for group in run.model.live_groups() {
        for key in run.model.claims_where(group, |claim| claim.stage != Stage::Removed) {
            check_claim(run, key)?;
        }
        audit_counts(run, group)?;
        let dead = run.model.claims_where(group, |claim| claim.stage == Stage::Dead);
        assert_eq!(list(run, group, MessageList::Dead)?, dead, "these are the dead letters");
        let waiting = run.model.claims_where(group, |claim| claim.is_ready() && claim.failures > 0);
        assert_eq!(list(run, group, MessageList::Waiting)?, waiting, "these are the waiting retries");
    }
    Ok(())
}

/// The topic must have the messages of the model, and no others.
fn audit_topic(run: &Run, topic: usize) -> Result<()> {
    let places = run.model.places_in(topic);
    for &address in &places {
        let message = run.model.places[&address].message;
        let results = run.search(topic, message)?;
        let is_found = results.iter().any(|found| run.model.place_of(found) == address);
        assert!(is_found, "message {message} at {address:?} was lost");
    }
    let topic = &run.model.topics[topic];
    if topic.kind == TopicKind::Undecided && run.machine.engine.find_topic(&topic.name).is_err() {
        return Ok(());
    }
    let report = run.machine.engine.topic_report(&topic.name)?;
    let stored: u64 = report.queues.iter().map(|queue| queue.messages).sum();
    assert_eq!(stored, places.len() as u64, "this many messages are in {}", topic.name);
    Ok(())
}

fn audit_counts(run: &Run, group: usize) -> Result<()> {
    let count = |wanted: fn(&Claim) -> bool| run.model.claims_where(group, wanted).len() as u64;
    let expected = &run.model.groups[group];
    let report = run.machine.engine.group_report(&expected.name, run.machine.now)?;
    assert_eq!(report.mode, *expected.mode.latest());
    assert_eq!(report.members.len(), expected.members.len(), "{report:?}");
    assert_eq!(report.dead_letters, count(|claim| claim.stage == Stage::Dead), "{report:?}");
    let progress = &report.subscriptions[0];
    assert_eq!(progress.in_flight, count(|claim| claim.open_lease().is_some()), "{report:?}");
    assert_eq!(progress.retrying, count(|claim| claim.is_ready() && claim.failures > 0), "{report:?}");
    Ok(())
}

/// A group's dead letters or waiting retries, sorted. Each must show its count of failures.
fn list(run: &Run, group: usize, list: MessageList) -> Result<Vec<Key>> {
    let name = &run.model.groups[group].name;
    let mut keys = Vec::new();
    let mut next = Some([0; 2]);
    while let Some(from) = next {
        let page = run.machine.engine.list_messages(name, list, &Selection::default(), from, EVERYTHING)?;
        for found in page.messages {
            let key = (group, run.model.place_of(&found));
            assert_eq!(found.origin.unwrap().failures, run.model.claim(key).failures, "{key:?} is listed");
            keys.push(key);
        }
        next = page.next;
    }
    keys.sort();
    Ok(keys)
}

/// Everything up to `safe_entry` must have survived the crash. Of the rest, the model keeps what has.
pub fn recover(run: &mut Run, safe_entry: u64) -> Result<()> {
    recover_topics_and_groups(run, safe_entry)?;
    let lost_places = recover_places(run, safe_entry)?;
    for group in run.model.live_groups() {
        for key in run.model.claims_where(group, |_| true) {
            recover_claim(run, key, safe_entry)?;
        }
        leases::finish_acked_followers(run, group);
        filters::note_restart(run, group);
    }
    producer::recover(run, safe_entry);
    amqp_visitor::recover(run);
    scheduler::recover(run, safe_entry, &lost_places)?;
    transactor::recover(run, safe_entry, &lost_places)?;
    amqp_admin::recover_bindings(run, safe_entry)
}

fn recover_topics_and_groups(run: &mut Run, safe_entry: u64) -> Result<()> {
    let engine = &mut run.machine.engine;
    for topic in run.model.topics.iter_mut().filter(|topic| topic.kind != TopicKind::Undecided) {
        let exists = engine.find_topic(&topic.name).is_ok();
        topic.presence.recover(safe_entry, &topic.name, |it| (it == Presence::There) == exists);
    }
    for Group { name, topic, presence, mode, members, .. } in &mut run.model.groups {
        members.clear();
        let exists = engine.find_subscription(name, &run.model.topics[*topic].name).is_some();
        presence.recover(safe_entry, &name, |it| (it == Presence::There) == exists);
        if exists {
            let found = engine.group_report(name, run.machine.now)?.mode;
            mode.recover(safe_entry, &name, |it| it == found);
        }
    }
    Ok(())
}

/// Gives the places that the crash has taken. The engine may use their addresses again.
fn recover_places(run: &mut Run, safe_entry: u64) -> Result<BTreeSet<Address>> {
    let mut lost = BTreeSet::new();
    for address in Vec::from_iter(run.model.places.keys().copied()) {
        if !run.model.topics[run.model.places[&address].topic].is_there() {
            continue;
        }
        let exists = load(run, address)?.is_some();
        let place = run.model.places.get_mut(&address).unwrap();
        let was_removed = *place.presence.latest() == Presence::Gone;
        place.presence.recover(safe_entry, address, |it| (it == Presence::There) == exists);
        place.entries = 0..=0;
        if *place.presence.latest() == Presence::NotYet {
            run.model.places.remove(&address);
            if !was_removed {
                lost.insert(address);
            }
        }
        if !exists {
            for group in &mut run.model.groups {
                group.claims.remove(&address);
            }
        }
    }
    Ok(lost)
}

fn recover_claim(run: &mut Run, key: Key, safe_entry: u64) -> Result<()> {
    let seen = observe(run, key)?;
    let possible = run.model.groups[key.0].claims[&key.1].possible(safe_entry);
    let mut fitting = Vec::new();
    for mut claim in possible.iter().copied() {
        claim.lease = claim.lease.and_then(|lease| leases::after_restart(lease, run.machine.now));
        if explains(run, key.0, &claim, &seen) {
            fitting.push(claim);
        }
    }
    // An ack behind an earlier message looks like a final one, so the oldest version is the safe guess.
    let Some(mut claim) = fitting.first().copied() else {
        let name = &run.model.groups[key.0].name;
        panic!("after a crash, {key:?} of {name} is {seen:?}, and should be one of {possible:?}");
    };
    // A trace does not show the rest, so the model keeps whatever demands the least of the engine.
    claim.was_delivered = possible.iter().any(|it| it.was_delivered && it.traced_jobs == claim.traced_jobs);
    claim.is_optional = fitting.iter().any(|it| it.is_optional);
    claim.expires_at = fitting[fitting.len() - 1].expires_at;
    claim.stale_handle = None;
    claim.appointment = None;
    for mut appointment in fitting.iter().filter_map(|it| it.appointment) {
        if run.machine.engine.job(appointment.job).is_ok_and(|job| job.ended_at.is_none()) {
            appointment.may_be_missed = appointment.action.list() == MessageList::Waiting;
            claim.appointment = Some(appointment);
        }
    }
    if claim.open_lease().is_some() {
        run.machine.count("lease outlived a restart");
    }
    run.model.groups[key.0].claims.insert(key.1, Versions::new(claim));
    Ok(())
}

/// The age of the message at a place, or a little more.
pub fn age(run: &Run, address: Address) -> Duration {
    run.machine.latest.since(run.model.places[&address].arrived_at)
}
