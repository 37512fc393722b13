//! Consumers that join a group, leave it, vanish, fall silent, or change how the group consumes.

use std::time::Duration;

use reentry_engine::*;

use super::{Operation, User, Workload, puller};
use crate::model::{Group, GroupKind, Member, TAGS};
use crate::rules::{filters, leases};
use crate::run::{Run, expect_refusal};

pub const USER: User = User {
    workload: Some(Workload::Topics),
    operations: &[
        Operation::new(15, join_another),
        Operation::new(25, depart),
        Operation::new(20, send_heartbeats),
        Operation::new(6, change_filter),
        Operation::new(12, switch_mode),
    ],
    effects: &[
        "joined beside another member",
        "left with messages",
        "vanished with one message",
        "vanished with several messages",
        "fell silent",
        "filter changed",
        "filter ended",
        "other mode refused",
        "switched to offsets",
        "switched to leases",
    ],
};

const MAX_MEMBERS: usize = 3;
const SILENCE_LIMIT: Duration = Duration::from_secs(30);

/// Green is an SQL filter, so that both kinds are in use.
fn filter_for(tag: Option<&str>) -> Result<Filter> {
    match tag {
        None => Ok(Filter::all()),
        Some("green") => Filter::parse(FilterSource { sql: true, expression: "TAGS = 'green'".into() }),
        Some(tag) => Filter::parse(FilterSource { sql: false, expression: tag.into() }),
    }
}

/// Adds a member in the group's present mode. `start` applies only if the group is new to its topic.
pub fn join(run: &mut Run, group: usize, tag: Option<&'static str>, start: Start) -> Result<Member> {
    let name = run.new_name();
    let now = run.machine.now;
    let joined = &mut run.model.groups[group];
    let silence_limit = (joined.kind == GroupKind::Push).then_some(SILENCE_LIMIT);
    let id = run.machine.engine.join(&joined.name, &name, *joined.mode.latest(), silence_limit, now)?;
    let member = Member {
        id,
        name,
        tag,
        silent_at: silence_limit.map(|limit| now + limit),
        prefetch: None,
        waits_for: Vec::new(),
    };
    joined.members.push(member.clone());
    subscribe(run, group, &member, start)?;
    Ok(member)
}

fn subscribe(run: &mut Run, group: usize, member: &Member, start: Start) -> Result<()> {
    let engine = &mut run.machine.engine;
    let topic = engine.find_topic(&run.model.topics[run.model.groups[group].topic].name)?;
    engine.subscribe(member.id, topic, filter_for(member.tag)?, start, run.machine.now)?;
    let Some(tag) = member.tag else { return Ok(()) };
    if filters::has_ended(&run.model.groups[group], tag) {
        // The model keeps no versions of a filter, so a crash must not take its return.
        run.machine.sync()?;
    }
    run.model.groups[group].tags.insert(tag, Duration::ZERO);
    Ok(())
}

fn join_with_any_tag(run: &mut Run, group: usize) -> Result<Member> {
    let tag = run.random.choice(run.model.groups[group].tags.keys().copied());
    join(run, group, tag, Start::Oldest)
}

/// One of the group's members. If it has none, one joins.
pub fn any_member(run: &mut Run, group: usize) -> Result<Member> {
    match run.random.choice(&run.model.groups[group].members) {
        Some(member) => Ok(member.clone()),
        None => join_with_any_tag(run, group),
    }
}

/// Sees to it that the group has a member for each message that it wants.
pub fn cover_every_tag(run: &mut Run, group: usize) -> Result<()> {
    any_member(run, group)?;
    for tag in Vec::from_iter(run.model.groups[group].tags.keys().copied()) {
        if run.model.groups[group].members.iter().all(|member| member.tag != Some(tag)) {
            join(run, group, Some(tag), Start::Oldest)?;
        }
    }
    Ok(())
}

fn join_another(run: &mut Run) -> Result<()> {
    let has_room = |group: &Group| group.takes_leases() && (1..MAX_MEMBERS).contains(&group.members.len());
    let Some(group) = run.choose_group(has_room) else { return Ok(()) };
    join_with_any_tag(run, group)?;
    run.machine.count("joined beside another member");
    Ok(())
}

fn leave(run: &mut Run, group: usize, member: MemberId, departure: Departure) -> Result<()> {
    run.machine.engine.leave(member, departure, run.machine.now)?;
    leases::note_departure(run, group, member, departure);
    Ok(())
}

fn depart(run: &mut Run) -> Result<()> {
    let Some(group) = run.choose_group(|group| group.takes_leases() && !group.members.is_empty()) else {
        return Ok(());
    };
    let member = any_member(run, group)?;
    let departure = if run.one_in(3) { Departure::Clean } else { Departure::Vanished };
    leave(run, group, member.id, departure)
}

fn send_heartbeats(run: &mut Run) -> Result<()> {
    let Some(group) = run.choose_group(|group| group.kind == GroupKind::Push) else { return Ok(()) };
    let now = run.machine.now;
    let Group { name, members, .. } = &mut run.model.groups[group];
    for member in members {
        let id = run.machine.engine.join(name, &member.name, Mode::Lease, Some(SILENCE_LIMIT), now)?;
        assert_eq!(id, member.id, "the member was dropped before its time");
        member.silent_at = Some(now + SILENCE_LIMIT);
    }
    Ok(())
}

pub fn drop_silent_members(run: &mut Run, group: usize) {
    let now = run.machine.now;
    let is_silent = |member: &&Member| member.silent_at.is_some_and(|time| time <= now);
    while let Some(id) = run.model.groups[group].members.iter().find(is_silent).map(|member| member.id) {
        assert!(!run.machine.engine.is_member(id), "a silent member is still in its group");
        leases::note_departure(run, group, id, Departure::Vanished);
        run.machine.count("fell silent");
    }
}

fn change_filter(run: &mut Run) -> Result<()> {
    let Some(group) = run.choose_group(|group| group.kind == GroupKind::Mixed) else { return Ok(()) };
    let Some(member) = run.random.choice(&mut run.model.groups[group].members) else { return Ok(()) };
    member.tag = Some(if member.tag == Some(TAGS[0]) { TAGS[1] } else { TAGS[0] });
    let member = member.clone();
    subscribe(run, group, &member, Start::Oldest)?;
    run.machine.count("filter changed");
    Ok(())
}

/// A group changes between leases and offsets once its members have gone. Every ack stays final.
fn switch_mode(run: &mut Run) -> Result<()> {
    // The model does not know whether a message that was sent back still keeps its place in an ordered batch.
    let may_switch = |group: &Group| group.kind == GroupKind::Stream && !group.streams_in_order;
    let Some(group) = run.choose_group(may_switch) else { return Ok(()) };
    let name = run.model.groups[group].name.clone();
    let now = run.machine.now;
    let mode = if run.model.groups[group].pulls() { Mode::Lease } else { Mode::Offset };
    for member in run.model.groups[group].members.clone() {
        expect_refusal(run.machine.engine.join(&name, "newcomer", mode, None, now), Refusal::ModeInUse)?;
        run.machine.count("other mode refused");
        leave(run, group, member.id, Departure::Clean)?;
    }
    let newcomer = run.machine.engine.join(&name, "newcomer", mode, None, now)?;
    run.model.groups[group].mode.push(run.machine.engine.last_entry(), mode);
    run.machine.engine.leave(newcomer, Departure::Clean, now)?;
    if mode == Mode::Offset {
        run.machine.count("switched to offsets");
        puller::check_that_acks_stay(run, group)
    } else {
        run.machine.count("switched to leases");
        Ok(())
    }
}
