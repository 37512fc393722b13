//! A consumer that takes messages under leases, and acks, fails, extends or releases each of them.

use std::time::Duration;

use reentry_engine::*;

use super::{Operation, User, Workload, member};
use crate::model::{Claim, Group, GroupKind, Key, Member, Stage};
use crate::rules::{deliveries, filters, leases, polls};
use crate::run::{Run, expect_refusal};

pub const USER: User = User {
    workload: Some(Workload::Topics),
    operations: &[
        Operation::new(150, receive),
        Operation::new(200, settle),
        Operation::new(15, release),
        Operation::new(25, extend),
        Operation::new(10, lose_relay),
        Operation::new(10, ack_too_late),
    ],
    effects: &[
        "acked",
        "failed",
        "died",
        "released",
        "lease extended",
        "lease excused",
        "lease ran out",
        "lease outlived a restart",
        "late ack refused",
        "batch asked for again",
        "long poll woken",
        "ordered batch",
        "ordered batch repeated",
        "acked behind an unacked message",
        "suspect handed out alone",
        "received beside another filter",
        "received from a lite topic",
    ],
};

const TIMED_LEASE: Duration = Duration::from_secs(15);
const PUSH_LEASE: Duration = Duration::from_hours(3);

fn receive(run: &mut Run) -> Result<()> {
    let Some(group) = run.choose_group(Group::takes_leases) else { return Ok(()) };
    let member = member::any_member(run, group)?;
    let most = run.random.usize(1..6);
    receive_as(run, group, &member, most)
}

fn receive_as(run: &mut Run, group: usize, member: &Member, most: usize) -> Result<()> {
    let attempt_id = run.new_name();
    let Group { name, topic, kind, .. } = &run.model.groups[group];
    let topic = &run.model.topics[*topic];
    let is_lite = Role::of(&topic.name) == Role::Lite;
    let subscription = run.machine.engine.find_subscription(name, &topic.name).unwrap();
    let topic_id = run.machine.engine.find_topic(&topic.name)?;
    let (hold, lease) = match kind {
        GroupKind::Push => (Hold::Renewed, Some(PUSH_LEASE)),
        GroupKind::Simple => (Hold::Timed, Some(TIMED_LEASE)),
        _ => (Hold::Connection, None),
    };
    let want = Want {
        budget: Budget { messages: most, ..Budget::default() },
        hold,
        lease,
        in_order: run.model.groups[group].takes_ordered_batches(),
        attempt_id: Some(&attempt_id),
    };
    let interests =
        vec![Interest::Topic(topic_id), Interest::Subscription(subscription), Interest::Member(member.id)];
    let received = run.machine.engine.receive(member.id, subscription, &want, run.machine.now)?;
    polls::note_answer(run, group, member.id, &received, interests);
    let batch = received.deliveries;
    deliveries::note_batch(run, group, member, &want, &batch);
    if batch.is_empty() {
        deliveries::check_that_nothing_is_due(run, group, member);
    }
    filters::follow_unwanted_retries(run, group)?;
    if batch.is_empty() {
        return Ok(());
    }
    if is_lite {
        run.machine.count("received from a lite topic");
    }
    if run.model.groups[group].members.iter().any(|other| other.tag != member.tag) {
        run.machine.count("received beside another filter");
    }
    if run.one_in(8) {
        // The reply was lost, so the consumer asks again with the same attempt id.
        let again = run.machine.engine.receive(member.id, subscription, &want, run.machine.now)?.deliveries;
        assert_eq!(again.len(), batch.len());
        assert!(again.iter().all(|repeated| batch.iter().any(|first| first.handle == repeated.handle)));
        run.machine.count("batch asked for again");
    }
    Ok(())
}

/// Receives and acks what the group's members can get now.
pub fn drain(run: &mut Run, group: usize) -> Result<()> {
    for member in run.model.groups[group].members.clone() {
        receive_as(run, group, &member, 32)?;
    }
    for key in run.model.claims_where(group, is_held) {
        ack(run, key)?;
    }
    Ok(())
}

fn is_held(claim: &Claim) -> bool {
    claim.open_lease().is_some()
}

fn handle_of(run: &Run, key: Key) -> Handle {
    run.model.claim(key).lease.unwrap().handle
}

fn settle(run: &mut Run) -> Result<()> {
    let Some(key) = run.choose_claim(Group::takes_leases, is_held) else { return Ok(()) };
    if run.decides_to_fail() { fail(run, key) } else { ack(run, key) }
}

fn ack(run: &mut Run, key: Key) -> Result<()> {
    let handle = handle_of(run, key);
    run.machine.engine.ack(&run.model.groups[key.0].name, &[handle], run.machine.now)?.remove(0)?;
    leases::note_ack(run, key);
    run.machine.count("acked");
    Ok(())
}

pub fn choose_failure(run: &mut Run) -> Failure {
    let retry = match run.random.u8(..10) {
        0 => Retry::DeadLetter,
        1 => Retry::Level(run.random.u32(1..=3)),
        2 => Retry::After(Duration::ZERO),
        3 => Retry::After(run.some_seconds(20)),
        _ => Retry::Backoff,
    };
    Failure { retry, ..Failure::default() }
}

fn fail(run: &mut Run, key: Key) -> Result<()> {
    let failure = choose_failure(run);
    let handle = handle_of(run, key);
    let fate = run.machine.engine.fail(&run.model.groups[key.0].name, handle, &failure, run.machine.now)?;
    leases::check_failure(run, key, failure.retry, fate);
    run.machine.count("failed");
    Ok(())
}

fn release(run: &mut Run) -> Result<()> {
    let Some(key) = run.choose_claim(Group::takes_leases, is_held) else { return Ok(()) };
    let now = run.machine.now;
    // A pull by offset knows of no delay, so a group that may switch to that asks for none.
    let is_delayed = run.model.groups[key.0].kind != GroupKind::Stream && run.random.bool();
    let delay = if is_delayed { run.some_seconds(20) } else { Duration::ZERO };
    let handle = handle_of(run, key);
    run.machine.engine.release(&run.model.groups[key.0].name, &[handle], delay, now)?;
    if is_delayed {
        leases::put_back(run, key, |claim| claim.not_before = now + delay);
    } else {
        leases::note_release(run, key);
    }
    run.machine.count("released");
    Ok(())
}

fn extend(run: &mut Run) -> Result<()> {
    let Some(key) = run.choose_claim(|group| group.kind == GroupKind::Simple, is_held) else { return Ok(()) };
    let now = run.machine.now;
    let time = run.some_seconds(40);
    let handle = handle_of(run, key);
    run.machine.engine.extend(&run.model.groups[key.0].name, handle, time, now)?;
    run.change(key, |claim| {
        let lease = claim.lease.as_mut().unwrap();
        lease.until = Some(now + time);
        lease.is_excused = false;
    });
    run.machine.count("lease extended");
    Ok(())
}

fn lose_relay(run: &mut Run) -> Result<()> {
    let Some(group) = run.choose_group(Group::takes_leases) else { return Ok(()) };
    let member = member::any_member(run, group)?.id;
    run.machine.engine.excuse_timed_leases(member, run.machine.now)?;
    let is_timed =
        |claim: &Claim| claim.open_lease().is_some_and(|it| it.member == member && it.hold == Hold::Timed);
    for key in run.model.claims_where(group, is_timed) {
        run.change(key, |claim| claim.lease.as_mut().unwrap().is_excused = true);
        run.machine.count("lease excused");
    }
    Ok(())
}

/// An ack is final or is refused. So the handle of a lease that has ended must not seem to work.
fn ack_too_late(run: &mut Run) -> Result<()> {
    let has_stale_handle = |claim: &Claim| {
        matches!(claim.stage, Stage::Pending | Stage::Dead)
            && !claim.is_optional
            && claim.stale_handle.is_some()
    };
    let Some(key) = run.choose_claim(Group::takes_leases, has_stale_handle) else { return Ok(()) };
    let handle = run.model.claim(key).stale_handle.unwrap();
    let answer = run.machine.engine.ack(&run.model.groups[key.0].name, &[handle], run.machine.now)?.remove(0);
    expect_refusal(answer, Refusal::InvalidHandle)?;
    run.machine.count("late ack refused");
    Ok(())
}
