//! How a lease ends, and what that does to the message and to those behind it.

use std::time::Duration;

use reentry_engine::*;

use crate::model::{Claim, Key, Lease, Stage, TopicKind};
use crate::run::Run;

/// After a restart, a push consumer has this long to settle what it held.
const RESTART_GRACE: Duration = Duration::from_secs(5);
const DELAY_LEVELS: [u64; 3] = [1, 5, 10];

/// Messages of one queue that have the same order key are delivered in order.
pub fn order_key(run: &Run, (group, address): Key) -> Option<u8> {
    let group = &run.model.groups[group];
    match run.model.message_at(address).message_group {
        _ if run.model.topics[group.topic].kind == TopicKind::Lite => Some(0),
        None if group.is_fifo => Some(0),
        message_group => message_group,
    }
}

/// The pending messages that have the queue and the order key of `key`, apart from itself.
pub fn pending_in_same_order(run: &Run, key: Key) -> Vec<Key> {
    let Some(own) = order_key(run, key) else { return Vec::new() };
    let mut keys = run.model.claims_where(key.0, |claim| claim.stage == Stage::Pending);
    keys.retain(|&other| other != key && other.1.queue == key.1.queue && order_key(run, other) == Some(own));
    keys
}

/// The same without what has left the order.
fn neighbours(run: &Run, key: Key) -> Vec<Key> {
    if run.model.claim(key).is_unordered {
        return Vec::new();
    }
    let mut keys = pending_in_same_order(run, key);
    keys.retain(|&other| !run.model.claim(other).is_unordered);
    keys
}

/// The messages that must be finished before `key`.
pub fn ahead_of(run: &Run, key: Key) -> Vec<Key> {
    let mut keys = neighbours(run, key);
    keys.retain(|&other| other < key && !run.model.claim(other).is_optional);
    keys
}

pub fn note_ack(run: &mut Run, key: Key) {
    if ahead_of(run, key).is_empty() {
        finish(run, key, Stage::Consumed);
    } else {
        run.change(key, |claim| claim.lease.as_mut().unwrap().is_acked = true);
        run.machine.count("acked behind an unacked message");
    }
}

/// The group is done with the message, in one way or another.
pub fn finish(run: &mut Run, key: Key, stage: Stage) {
    run.change(key, |claim| {
        claim.stage = stage;
        claim.lease = None;
        claim.appointment = None;
    });
    finish_acked_followers(run, key.0);
}

/// An ack in an ordered batch becomes final when all before it are finished.
pub fn finish_acked_followers(run: &mut Run, group: usize) {
    for key in run.model.claims_where(group, |claim| claim.lease.is_some_and(|lease| lease.is_acked)) {
        if ahead_of(run, key).is_empty() {
            run.change(key, |claim| {
                claim.stage = Stage::Consumed;
                claim.lease = None;
                claim.appointment = None;
            });
        }
    }
}

/// The message is to come again. Its ordered batch repeats from there, acked or not.
pub fn put_back(run: &mut Run, key: Key, change: impl FnOnce(&mut Claim)) {
    run.change(key, |claim| {
        claim.stale_handle = claim.lease.take().map(|lease| lease.handle);
        change(claim);
    });
    if !run.model.groups[key.0].takes_ordered_batches() {
        return;
    }
    for follower in neighbours(run, key) {
        if follower > key && run.model.claim(follower).lease.is_some() {
            run.change(follower, |claim| claim.stale_handle = claim.lease.take().map(|lease| lease.handle));
            run.machine.count("ordered batch repeated");
        }
    }
}

/// The message returns at once, and no failure counts.
pub fn note_release(run: &mut Run, key: Key) {
    put_back(run, key, |_| {});
}

/// The earliest and the latest fate that one more failure may have. They differ by the jitter.
fn allowed_fates(run: &Run, key: Key, retry: Retry) -> [Fate; 2] {
    let rules = &run.model.groups[key.0].retry_rules;
    let failures = run.model.claim(key).failures + 1;
    let delays = match retry {
        _ if failures > rules.max_reconsume_times => return [Fate::Dead; 2],
        Retry::DeadLetter => return [Fate::Dead; 2],
        Retry::After(delay) => [delay; 2],
        Retry::Level(level) => [Duration::from_secs(DELAY_LEVELS[level as usize - 1]); 2],
        Retry::Backoff => {
            let delay = rules.backoff[(failures as usize).min(rules.backoff.len()) - 1];
            [delay, delay + delay * rules.jitter_percent / 100]
        }
    };
    delays.map(|delay| Fate::Retry(run.machine.now + delay))
}

/// Notes a failure of which the engine has told the fate.
pub fn check_failure(run: &mut Run, key: Key, retry: Retry, fate: Fate) {
    let allowed = allowed_fates(run, key, retry);
    let is_allowed = match (fate, allowed) {
        (Fate::Retry(due), [Fate::Retry(earliest), Fate::Retry(latest)]) => earliest <= due && due <= latest,
        _ => fate == allowed[0],
    };
    assert!(is_allowed, "{key:?} has the fate {fate:?}, and should have one within {allowed:?}");
    note_fate(run, key, fate);
}

/// Notes a failure of which the engine does not tell the fate. No jitter may apply to it.
pub fn note_failure(run: &mut Run, key: Key, retry: Retry) {
    note_fate(run, key, allowed_fates(run, key, retry)[0]);
}

pub fn note_fate(run: &mut Run, key: Key, fate: Fate) {
    let pulls = run.model.groups[key.0].pulls();
    let count_failure = |claim: &mut Claim| {
        claim.failures += 1;
        claim.traced_failures += 1;
        claim.is_unordered |= pulls;
        claim.is_retry = true;
        claim.appointment = None;
    };
    match fate {
        Fate::Retry(due) => put_back(run, key, |claim| {
            count_failure(claim);
            claim.not_before = due;
        }),
        Fate::Dead => {
            run.change(key, |claim| {
                count_failure(claim);
                claim.stage = Stage::Dead;
                claim.lease = None;
            });
            finish_acked_followers(run, key.0);
            run.machine.count("died");
        }
    }
}

/// Takes back what a member held, unless its lease has a fixed time.
pub fn note_departure(run: &mut Run, group: usize, member: MemberId, departure: Departure) {
    run.model.groups[group].members.retain(|other| other.id != member);
    let ends_with_member =
        |claim: &Claim| claim.is_held_by(member) && claim.lease.is_some_and(|it| it.hold != Hold::Timed);
    let held = run.model.claims_where(group, ends_with_member);
    let has_vanished = departure == Departure::Vanished;
    for &key in &held {
        if run.model.claim(key).lease.is_none() {
            // It went back with an earlier message of its batch.
            continue;
        }
        if has_vanished && held.len() == 1 {
            note_failure(run, key, Retry::After(Duration::ZERO));
            run.change(key, |claim| claim.vanishes += 1);
            run.machine.count("vanished with one message");
        } else if has_vanished {
            put_back(run, key, |claim| claim.vanishes += 1);
            run.machine.count("vanished with several messages");
        } else {
            note_release(run, key);
            run.machine.count("left with messages");
        }
    }
}

pub fn end_overdue_leases(run: &mut Run, group: usize) {
    let now = run.machine.now;
    let deadline = |claim: &Claim| claim.open_lease().and_then(|lease| lease.until);
    let mut overdue = run.model.claims_where(group, |claim| deadline(claim).is_some_and(|it| it <= now));
    overdue.sort_by_key(|&key| deadline(&run.model.claim(key)));
    for key in overdue {
        match run.model.claim(key).lease {
            // It went back with an earlier message of its batch.
            None => {}
            Some(lease) if lease.is_excused => note_release(run, key),
            Some(_) => {
                note_failure(run, key, Retry::After(Duration::ZERO));
                run.machine.count("lease ran out");
            }
        }
    }
}

/// What a restart at `now` leaves of a lease.
pub fn after_restart(lease: Lease, now: Time) -> Option<Lease> {
    let until = match lease.hold {
        Hold::Connection => return None,
        Hold::Timed => lease.until,
        Hold::Renewed => lease.until.min(Some(now + RESTART_GRACE)),
    };
    Some(Lease { until, is_excused: true, ..lease })
}

/// Whether the engine takes the lease's handle until the very moment when the lease should end.
pub fn is_as_expected(run: &Run, group: usize, lease: Lease) -> bool {
    let name = &run.model.groups[group].name;
    let is_valid_at = |time| run.machine.engine.hold_of(name, lease.handle, time).is_ok();
    match lease.until {
        Some(until) => is_valid_at(Time(until.0 - 1)) && !is_valid_at(until),
        None => is_valid_at(Time(u64::MAX)),
    }
}
