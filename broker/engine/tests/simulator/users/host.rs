//! The computer on which the broker runs: its clock, its disk, its background work and its crashes.
//! None of this may change what is pending for a group.

use std::time::Duration;

use reentry_engine::*;

use super::{Operation, User, amqp_visitor};
use crate::machine::{MAX_DRIFT, ROOMY};
use crate::rules::retention;
use crate::run::Run;

pub const USER: User = User {
    workload: None,
    operations: &[
        Operation::new(55, |run| run.machine.write()),
        Operation::new(55, |run| run.machine.sync()),
        Operation::new(45, do_chores),
        Operation::new(45, sweep),
        Operation::new(60, let_seconds_pass),
        Operation::new(4, let_minutes_pass),
        Operation::new(3, let_clock_drift_back),
        Operation::synced(4, step_clock),
        Operation::new(4, pause),
        Operation::new(5, sabotage_disk),
        Operation::new(7, free_disk),
        Operation::new(9, Run::crash),
    ],
    effects: &[
        "checkpoint saved",
        "segments removed",
        "records relocated",
        "removed by retention",
        "clock drifted back",
        "clock stepped",
        "broker paused",
        "stopped by the disk",
        "send refused for space",
        "power cut",
        "power cut before an async flush",
        "crash during recovery",
        "index rebuilt",
    ],
};

fn do_chores(run: &mut Run) -> Result<()> {
    let wants_checkpoint = run.one_in(8);
    run.machine.do_chores(wants_checkpoint)
}

fn sweep(run: &mut Run) -> Result<()> {
    let steps = run.random.usize(1..40);
    retention::sweep(run, steps)
}

fn let_seconds_pass(run: &mut Run) -> Result<()> {
    run.machine.set_clock(run.machine.now + Duration::from_millis(run.random.u64(..12_000)));
    Ok(())
}

fn let_minutes_pass(run: &mut Run) -> Result<()> {
    let time = run.some_seconds(800);
    run.machine.set_clock(run.machine.now + time);
    Ok(())
}

fn let_clock_drift_back(run: &mut Run) -> Result<()> {
    let drift = run.random.u64(..MAX_DRIFT.as_micros() as u64);
    run.machine.set_clock(Time(run.machine.latest.0 - drift));
    run.clock_has_drifted = true;
    run.machine.count("clock drifted back");
    Ok(())
}

/// Every wait keeps what is left of it. Only a message that is timed for a date follows the clock.
fn step_clock(run: &mut Run) -> Result<()> {
    let step = ClockStep(run.random.i64(-120_000_000..120_000_000));
    let shift = |time: &mut Time| *time = step.apply(*time);
    let shift_some = |time: &mut Option<Time>| *time = time.map(|time| step.apply(time));
    shift(&mut run.machine.now);
    shift(&mut run.machine.latest);
    shift(&mut run.followed_until);
    for place in run.model.places.values_mut() {
        shift(&mut place.arrived_at);
    }
    for group in &mut run.model.groups {
        for member in &mut group.members {
            shift_some(&mut member.silent_at);
        }
        for claim in group.claims.values_mut().flat_map(|versions| versions.values_mut()) {
            shift(&mut claim.not_before);
            shift_some(&mut claim.expires_at);
            shift_some(&mut claim.transient_since);
            if let Some(lease) = &mut claim.lease {
                shift_some(&mut lease.until);
            }
        }
    }
    for timer in run.model.timers.iter_mut().filter(|timer| !timer.is_for_a_date) {
        shift(&mut timer.due);
    }
    for transaction in &mut run.model.transactions {
        transaction.follow_clock(step);
    }
    for send in &mut run.model.resendable {
        shift(&mut send.sent_at);
    }
    amqp_visitor::shift_expiry(run, step);
    run.machine.count("clock stepped");
    run.machine.engine.note_clock_step(step, run.machine.now)
}

/// The broker could not hear its consumers, so their leases and heartbeats get the time back.
fn pause(run: &mut Run) -> Result<()> {
    let pause = run.some_seconds(60);
    run.machine.set_clock(run.machine.now + pause);
    run.followed_until = run.followed_until + pause;
    run.machine.engine.note_pause(pause, run.machine.now)?;
    for group in run.model.live_groups() {
        for member in &mut run.model.groups[group].members {
            member.silent_at = member.silent_at.map(|time| time + pause);
        }
        for key in run.model.claims_where(group, |claim| claim.lease.is_some()) {
            run.change(key, |claim| {
                let lease = claim.lease.as_mut().unwrap();
                lease.until = lease.until.map(|until| until + pause);
            });
        }
    }
    amqp_visitor::shift_expiry(run, ClockStep::between(Time(0), Time(0) + pause));
    run.machine.count("broker paused");
    Ok(())
}

/// Soon every write fails, or the disk is full from now on.
fn sabotage_disk(run: &mut Run) -> Result<()> {
    let disk = &run.machine.disk;
    if run.random.bool() {
        disk.fail_after(run.random.u64(..30));
    } else {
        disk.set_total(disk.taken());
        run.space_was_short = true;
    }
    run.machine.is_sabotaged = true;
    Ok(())
}

fn free_disk(run: &mut Run) -> Result<()> {
    run.machine.disk.set_total(ROOMY);
    Ok(())
}
