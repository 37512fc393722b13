//! A filter keeps its messages for 10 minutes after its last member has left.

use std::time::Duration;

use reentry_engine::*;

use super::leases;
use crate::audit;
use crate::model::{Group, Stage};
use crate::run::Run;

/// A second less than the rule says, since the clock may drift.
const KEPT_FOR: Duration = Duration::from_secs(599);

pub fn has_ended(group: &Group, tag: &str) -> bool {
    group.tags.get(tag).is_some_and(|&absent_for| absent_for >= KEPT_FOR)
}

/// Time in which the group has no member at all does not count.
pub fn note_time(run: &mut Run, group: usize, elapsed: Duration) {
    let Group { members, tags, .. } = &mut run.model.groups[group];
    if members.is_empty() {
        return;
    }
    for (&tag, absent_for) in tags {
        if members.iter().all(|member| member.tag != Some(tag)) {
            *absent_for += elapsed;
        }
    }
}

/// The 10 minutes begin again when the broker starts.
pub fn note_restart(run: &mut Run, group: usize) {
    for absent_for in run.model.groups[group].tags.values_mut() {
        if *absent_for < KEPT_FOR {
            *absent_for = Duration::ZERO;
        }
    }
}

pub fn note_optional_claims(run: &mut Run, group: usize) {
    if run.model.groups[group].tags.values().all(|&absent_for| absent_for < KEPT_FOR) {
        return;
    }
    for key in run.model.claims_where(group, |claim| claim.stage == Stage::Pending && !claim.is_optional) {
        if has_ended(&run.model.groups[group], run.model.message_at(key.1).tag) {
            run.change(key, |claim| claim.is_optional = true);
            run.machine.count("filter ended");
        }
    }
}

/// During a receive, the broker makes a dead letter of a retry that no filter matches any more.
pub fn follow_unwanted_retries(run: &mut Run, group: usize) -> Result<()> {
    for key in run.model.claims_where(group, |claim| claim.is_ready() && claim.is_optional && claim.is_retry)
    {
        if audit::observe(run, key)?.standing == Standing::Dead {
            leases::note_fate(run, key, Fate::Dead);
        }
    }
    Ok(())
}
