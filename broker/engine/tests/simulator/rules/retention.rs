//! What retention and the limits of a topic may take, and what they must take.

use std::collections::BTreeSet;
use std::time::Duration;

use reentry_engine::*;

use super::leases;
use crate::audit;
use crate::machine::{MAX_DRIFT, RETENTION};
use crate::model::{Presence, Stage};
use crate::run::Run;
use crate::users::jobs;

/// A sweep relocates records, and that adds a few bytes to each.
const RELOCATION_SLACK: i64 = 2048;

/// Lets retention work, and judges everything that it has removed.
pub fn sweep(run: &mut Run, steps: usize) -> Result<()> {
    let topics = Vec::from_iter((0..run.model.topics.len()).filter(|&it| run.model.topics[it].is_there()));
    let mut too_large = BTreeSet::new();
    let mut is_busy = true;
    for _ in 0..steps {
        let excess_before =
            topics.iter().map(|&topic| excess_bytes(run, topic)).collect::<Result<Vec<_>>>()?;
        let relocated_before = run.machine.engine.traffic().relocated;
        is_busy = run.machine.sweep()?;
        let growth =
            if run.machine.engine.traffic().relocated > relocated_before { RELOCATION_SLACK } else { 0 };
        for (&topic, excess) in topics.iter().zip(excess_before) {
            if excess > -growth {
                too_large.insert(topic);
            }
        }
        run.space_was_short |= run.machine.engine.is_short_of_space();
        if !is_busy {
            break;
        }
    }

    follow_transient_letters(run)?;
    for topic in topics {
        for address in run.model.places_in(topic) {
            if audit::load(run, address)?.is_none() {
                note_removal(run, address, too_large.contains(&topic));
            }
        }
        if !is_busy && !run.is_out_of_space() {
            check_topic_limits(run, topic)?;
        }
    }
    Ok(())
}

/// It is negative for a topic that is within its limit.
fn excess_bytes(run: &Run, topic: usize) -> Result<i64> {
    let topic = &run.model.topics[topic];
    let Some(max_bytes) = topic.max_bytes else { return Ok(i64::MIN) };
    Ok(run.machine.engine.topic_report(&topic.name)?.bytes as i64 - max_bytes as i64)
}

/// What an AMQP queue has given up stays among its dead letters for the retention period at most.
fn follow_transient_letters(run: &mut Run) -> Result<()> {
    for group in run.model.groups_where(|group| group.is_queue()) {
        for key in run.model.claims_where(group, |claim| claim.stage == Stage::Dead) {
            let Some(died_at) = run.model.claim(key).transient_since else { continue };
            if audit::load(run, key.1)?.is_none() || audit::observe(run, key)?.standing != Standing::Dead {
                let is_old = run.machine.latest.since(died_at) >= RETENTION;
                assert!(is_old || run.space_was_short, "the letter {key:?} went early");
                leases::finish(run, key, Stage::Dropped);
                run.machine.count("rejected message went at retention age");
            }
        }
    }
    Ok(())
}

fn note_removal(run: &mut Run, address: Address, topic_was_too_large: bool) {
    let topic = run.model.places[&address].topic;
    let age = audit::age(run, address);
    let is_too_old = run.model.topics[topic].max_age.is_some_and(|max_age| age >= max_age);
    let is_over_limit = is_too_old || topic_was_too_large;
    assert!(is_over_limit || age >= RETENTION || run.space_was_short, "{address:?} went too young");

    for group in run.model.groups_where(|group| group.claims.contains_key(&address)) {
        let claim = run.model.claim((group, address));
        if matches!(claim.stage, Stage::Pending | Stage::Dead) {
            let may_go = claim.is_ready() && !claim.is_retry && (is_over_limit || claim.is_optional);
            assert!(may_go, "retention took {address:?}, which group {group} has as {claim:?}");
            if is_too_old {
                run.machine.count("dropped by a topic's age limit");
            } else if topic_was_too_large {
                run.machine.count("dropped by a topic's size limit");
            }
        }
        leases::finish(run, (group, address), Stage::Removed);
    }
    let place = run.model.places.get_mut(&address).unwrap();
    place.presence.push(run.machine.engine.last_entry(), Presence::Gone);
    run.machine.count("removed by retention");
}

/// Once the sweep has no more to do, a topic over a limit may keep only what is not committed yet, and
/// what consumers have had.
fn check_topic_limits(run: &Run, topic: usize) -> Result<()> {
    let is_too_large = excess_bytes(run, topic)? > RELOCATION_SLACK;
    let max_age = run.model.topics[topic].max_age;
    for address in run.model.places_in(topic) {
        if !run.model.places[&address].was_delivered && run.is_committed(address) {
            let is_too_old = max_age.is_some_and(|max_age| audit::age(run, address) >= max_age + MAX_DRIFT);
            assert!(
                !is_too_old && !is_too_large,
                "{address:?} stays in a topic that is over its limit (too old: {is_too_old})"
            );
        }
    }
    Ok(())
}

/// Once everything is consumed and purged, retention must give all the space back.
pub fn check_that_nothing_stays(run: &mut Run) -> Result<()> {
    for group in 0..run.model.groups.len() {
        let name = run.model.groups[group].name.clone();
        jobs::purge_without_the_model(run, &name)?;
        delete_if_there(run, &format!("{RETRY_PREFIX}{name}"))?;
    }
    delete_if_there(run, UNDECIDED_TOPIC)?;

    let machine = &mut run.machine;
    // Segments are visited by the wall clock, which may have been set back.
    machine.set_clock(machine.latest + Duration::from_hours(1));
    for _ in 0..12 {
        machine.set_clock(machine.latest + RETENTION);
        machine.finish_due_work()?;
        for _ in 0..8 {
            while machine.sweep()? {}
            machine.do_chores(false)?;
        }
        machine.sync()?;
    }
    for name in machine.engine.topic_names() {
        let report = machine.engine.topic_report(&name)?;
        let is_empty = report.bytes == 0 && report.queues.iter().all(|queue| queue.messages == 0);
        assert!(is_empty, "{report:?} stays");
    }
    assert_eq!(machine.engine.producer_count(), 0);
    let hidden = machine.engine.hidden_topics("", usize::MAX);
    assert!(!hidden.iter().any(|topic| topic.name.starts_with("%LMQ%$passing")), "{hidden:?} stay");
    let room = machine.engine.store().room();
    assert!(room.used < 324 << 10, "{room:?}");
    Ok(())
}

pub fn delete_if_there(run: &mut Run, topic: &str) -> Result<()> {
    if run.machine.engine.find_topic(topic).is_ok() {
        run.machine.engine.delete_topic(topic, run.machine.now)?;
    }
    Ok(())
}
