//! An operator who makes, limits, pauses, resets and deletes topics and groups.

use std::time::Duration;

use reentry_engine::*;

use super::{Operation, User, Workload, jobs, member, producer};
use crate::model::{Claim, Group, GroupKind, Key, Presence, Stage, Topic, TopicKind};
use crate::rules::{self, leases, retention};
use crate::run::Run;
use crate::versions::Versions;

pub const USER: User = User {
    workload: Some(Workload::Topics),
    operations: &[
        Operation::synced(10, reset),
        Operation::synced(3, limit_topic),
        Operation::synced(3, pause_or_resume),
        Operation::new(2, delete_group),
        Operation::new(2, unsubscribe),
        Operation::new(2, delete_topic),
        Operation::synced(30, remake),
    ],
    effects: &[
        "reset brought a message back",
        "reset skipped a message",
        "reset kept a retry",
        "reset went back over a dead letter",
        "dropped by a topic's age limit",
        "dropped by a topic's size limit",
        "group paused",
        "group deleted",
        "group unsubscribed",
        "group made again",
        "topic deleted",
        "topic made again",
        "group reads a topic that was made again",
    ],
};

const GROUP_KINDS: [GroupKind; 5] =
    [GroupKind::Stream, GroupKind::Stream, GroupKind::Push, GroupKind::Simple, GroupKind::Mixed];

/// One topic with a few groups, and in some seeds a second topic, a lite topic or a light queue.
pub fn set_up(run: &mut Run) -> Result<()> {
    let now = run.machine.now;
    let first = run.machine.engine.use_topic("orders", now)?;
    let groups = run.random.usize(2..=3);
    add_topic(run, "orders", TopicKind::Plain, groups)?;
    match run.random.u8(..4) {
        0 => {
            run.machine.engine.use_topic("refunds", now)?;
            add_topic(run, "refunds", TopicKind::Plain, 1)?;
        }
        1 => {
            run.machine.engine.use_lite_topic(first, producer::LITE_TOPIC, now)?;
            add_topic(run, &format!("%LMQ%$orders${}", producer::LITE_TOPIC), TopicKind::Lite, 1)?;
        }
        2 => {
            run.machine.engine.use_topic("%LMQ%light", now)?;
            add_topic(run, "%LMQ%light", TopicKind::LightQueue, 1)?;
        }
        _ => {}
    }
    add_topic(run, UNDECIDED_TOPIC, TopicKind::Undecided, 0)
}

fn add_topic(run: &mut Run, name: &str, kind: TopicKind, groups: usize) -> Result<()> {
    let topic = run.model.topics.len();
    run.model.topics.push(Topic::new(name, kind));
    for _ in 0..groups {
        let group = run.model.groups.len();
        let kind = run.random.choice(GROUP_KINDS).unwrap();
        run.model.groups.push(Group::new(&format!("{kind:?}-{group}"), topic, kind));
        choose_rules(run, group)?;
        start_group(run, group, Start::Oldest, Stage::Pending)?;
    }
    Ok(())
}

fn choose_rules(run: &mut Run, group: usize) -> Result<()> {
    let group = &mut run.model.groups[group];
    let random = &mut run.random;
    group.is_fifo = random.u8(..4) == 0;
    let mut change = GroupChange { fifo: Some(group.is_fifo), ..GroupChange::default() };
    if random.bool() {
        let rules = &mut group.retry_rules;
        rules.max_reconsume_times = random.u32(..5);
        rules.backoff = vec![Duration::from_secs(2), Duration::from_secs(7)];
        rules.jitter_percent = random.choice([0, 50]).unwrap();
        change.max_reconsume_times = Some(rules.max_reconsume_times);
        change.backoff = Some(rules.backoff.clone());
        change.jitter_percent = Some(rules.jitter_percent);
    }
    if group.kind == GroupKind::Stream && random.bool() {
        group.mode = Versions::new(Mode::Offset);
    } else if group.kind == GroupKind::Stream {
        group.streams_in_order = random.u8(..3) == 0;
    }
    run.machine.engine.set_group(&group.name, change, run.machine.now)
}

/// Has a group begin to read its topic. What the topic has already must then be at `stage`.
fn start_group(run: &mut Run, group: usize, start: Start, stage: Stage) -> Result<()> {
    let first_tag = run.model.groups[group].tags.keys().next().copied();
    member::join(run, group, first_tag, start)?;
    member::cover_every_tag(run, group)?;
    for address in run.model.places_in(run.model.groups[group].topic) {
        if run.model.groups[group].wants(run.model.message_at(address).tag) {
            let claim = Claim { stage, ..Claim::default() };
            run.model.groups[group].claims.insert(address, Versions::new(claim));
        }
    }
    Ok(())
}

/// The group begins anew at an offset. Of what was pending in that queue, only earlier retries stay.
fn reset(run: &mut Run) -> Result<()> {
    let Some(group) = run.choose_group(|group| !group.is_queue()) else { return Ok(()) };
    let Group { name, topic, .. } = &run.model.groups[group];
    let topic = &run.model.topics[*topic].name;
    let engine = &mut run.machine.engine;
    let queues = engine.topic_report(topic)?.queues;
    let queue = run.random.u32(..queues.len() as u32);
    let mut keys = run.model.claims_where(group, |claim| claim.stage != Stage::Removed);
    keys.retain(|key| key.1.queue == queue);

    // The model has one claim for each message, so no message may be there twice. The group does not go
    // back over what is in its retry topic, and a job at once takes the dead letters that it goes back over.
    let is_in_the_way = |claim: Claim| match claim.stage {
        Stage::Dead => claim.appointment.is_some(),
        _ => run.model.groups[group].pulls() && claim.is_ready() && claim.is_retry,
    };
    let last_in_the_way = keys.iter().rfind(|&&key| is_in_the_way(run.model.claim(key)));
    let lowest = last_in_the_way.map_or(queues[queue as usize].first, |key| key.1.offset + 1);
    let offset = run.random.u64(lowest..=queues[queue as usize].end);
    let subscription = engine.find_subscription(name, topic).unwrap();
    engine.reset(subscription, queue, offset, run.machine.now)?;
    let mut dead = run.model.claims_where(group, |claim| claim.stage == Stage::Dead);
    dead.retain(|key| key.1.queue == queue && key.1.offset >= offset);
    for key in keys {
        note_reset(run, key, offset);
    }
    if !dead.is_empty() {
        take_letters_that_are_unread_again(run, group, &dead)?;
    }
    Ok(())
}

/// Whether the letters are purged or redriven, each message must then come exactly once.
fn take_letters_that_are_unread_again(run: &mut Run, group: usize, letters: &[Key]) -> Result<()> {
    // By offset, it would come both from its queue and from the retry topic.
    let redrives = !run.model.groups[group].pulls() && run.random.bool();
    let action = if redrives { Action::Redrive } else { Action::Purge };
    let ids = letters.iter().map(|key| run.model.places[&key.1].message.to_string()).collect();
    let selection = Selection { ids, ..Selection::default() };
    run.machine.engine.start_job(
        &run.model.groups[group].name,
        NewJob::new(action, selection, 0),
        run.machine.now,
    )?;
    for &key in letters {
        run.change(key, |claim| claim.traced_jobs += usize::from(redrives));
    }
    run.machine.count("reset went back over a dead letter");
    rules::tick(run)
}

fn note_reset(run: &mut Run, key: Key, offset: u64) {
    let before = run.model.claim(key);
    if key.1.offset >= offset {
        let Claim { traced_failures, traced_jobs, .. } = before;
        run.change(key, |claim| *claim = Claim { traced_failures, traced_jobs, ..Claim::default() });
        if before.stage == Stage::Consumed {
            run.machine.count("reset brought a message back");
        }
    } else if before.stage == Stage::Pending && before.is_retry {
        run.change(key, |claim| claim.lease = None);
        run.machine.count("reset kept a retry");
    } else if before.stage == Stage::Pending {
        let is_acked = before.lease.is_some_and(|lease| lease.is_acked);
        run.change(key, |claim| {
            claim.stage = if is_acked { Stage::Consumed } else { Stage::Dropped };
            claim.lease = None;
        });
        run.machine.count("reset skipped a message");
    }
}

fn limit_topic(run: &mut Run) -> Result<()> {
    let Some(topic) = producer::choose_topic(run) else { return Ok(()) };
    let max_age = run.random.bool().then(|| run.some_seconds(60));
    let max_bytes = run.random.bool().then(|| run.random.u64(2_000..30_000));
    let topic = &mut run.model.topics[topic];
    topic.max_age = max_age;
    topic.max_bytes = max_bytes;
    // Zero takes a limit away.
    let age_or_zero = max_age.unwrap_or_default();
    let bytes_or_zero = max_bytes.unwrap_or_default();
    run.machine.engine.limit_topic(&topic.name, Some(age_or_zero), Some(bytes_or_zero), run.machine.now)
}

fn pause_or_resume(run: &mut Run) -> Result<()> {
    if let Some(group) = run.choose_group(|group| group.is_paused) {
        return set_paused(run, group, false);
    }
    let Some(group) = run.choose_group(Group::takes_leases) else { return Ok(()) };
    run.machine.count("group paused");
    set_paused(run, group, true)
}

pub fn set_paused(run: &mut Run, group: usize, is_paused: bool) -> Result<()> {
    let group = &mut run.model.groups[group];
    group.is_paused = is_paused;
    let change = GroupChange { paused: Some(is_paused), ..GroupChange::default() };
    run.machine.engine.set_group(&group.name, change, run.machine.now)
}

/// The members leave before the deletion is logged, and a crash may keep only the first of the two.
pub fn note_group_gone(run: &mut Run, group: usize) {
    for member in run.model.groups[group].members.clone() {
        leases::note_departure(run, group, member.id, Departure::Clean);
    }
    run.model.groups[group].presence.push(run.machine.engine.last_entry(), Presence::Gone);
}

fn delete_group(run: &mut Run) -> Result<()> {
    let Some(group) = run.choose_group(|group| !group.is_queue()) else { return Ok(()) };
    run.machine.engine.delete_group(&run.model.groups[group].name, run.machine.now)?;
    note_group_gone(run, group);
    run.machine.count("group deleted");
    Ok(())
}

/// Each group of the model reads one topic. So for the model the group is gone, though its settings stay.
fn unsubscribe(run: &mut Run) -> Result<()> {
    let Some(group) = run.choose_group(|group| !group.is_queue()) else { return Ok(()) };
    let Group { name, topic, .. } = &run.model.groups[group];
    run.machine.engine.unsubscribe_group(name, &run.model.topics[*topic].name, run.machine.now)?;
    assert_eq!(run.machine.engine.group_report(name, run.machine.now)?.subscriptions, []);
    note_group_gone(run, group);
    run.model.groups[group].has_unsubscribed = true;
    run.machine.count("group unsubscribed");
    Ok(())
}

fn delete_topic(run: &mut Run) -> Result<()> {
    let Some(topic) = producer::choose_topic(run) else { return Ok(()) };
    if !run.model.topics_of_kind(TopicKind::Lite).is_empty() {
        // The lite topic needs its parent.
        return Ok(());
    }
    let engine = &mut run.machine.engine;
    let deleted = &mut run.model.topics[topic];
    deleted.final_ends = engine.topic_report(&deleted.name)?.queues.iter().map(|queue| queue.end).collect();
    engine.delete_topic(&deleted.name, run.machine.now)?;
    deleted.presence.push(engine.last_entry(), Presence::Gone);
    for group in run.model.groups_where(|group| group.topic == topic) {
        note_group_gone(run, group);
    }
    run.machine.count("topic deleted");
    Ok(())
}

/// Makes a deleted group again, and its topic too if that was deleted.
fn remake(run: &mut Run) -> Result<()> {
    let groups = &run.model.groups;
    let deleted =
        Vec::from_iter((0..groups.len()).filter(|&it| !groups[it].is_there() && !groups[it].is_queue()));
    let Some(group) = run.random.choice(deleted) else { return Ok(()) };
    let topic = groups[group].topic;
    if run.model.topics[topic].is_there() {
        return remake_group(run, group, false);
    }
    remake_topic(run, topic)?;
    producer::send_to(run, topic)?;
    run.machine.sync()?;
    for group in 0..run.model.groups.len() {
        if run.model.groups[group].topic == topic {
            let has_lost_it = !run.model.groups[group].has_unsubscribed;
            remake_group(run, group, has_lost_it)?;
        }
    }
    Ok(())
}

/// The new topic is empty, and its queues go on from the offsets where the old ones ended.
fn remake_topic(run: &mut Run, topic: usize) -> Result<()> {
    let old = &run.model.topics[topic];
    run.machine.engine.use_topic(&old.name, run.machine.now)?;
    let queues = run.machine.engine.topic_report(&old.name)?.queues;
    assert_eq!(Vec::from_iter(queues.iter().map(|queue| queue.end)), old.final_ends);
    assert!(queues.iter().all(|queue| queue.messages == 0));
    run.model.renew_topic(topic);
    run.machine.count("topic made again");
    Ok(())
}

fn remake_group(run: &mut Run, group: usize, has_lost_its_topic: bool) -> Result<()> {
    let now = run.machine.now;
    jobs::clear_letters_of_deleted(run, group)?;
    let old = &run.model.groups[group];
    let mut new = Group::new(&old.name, old.topic, old.kind);
    let survivor = unless_fatal(run.machine.engine.group_report(&new.name, now))?.ok();
    if survivor.as_ref().is_some_and(|report| report.mode == Mode::Lease) && new.tags.is_empty() {
        let old = &run.model.groups[group];
        new.retry_rules = old.retry_rules.clone();
        new.is_fifo = old.is_fifo;
        new.is_paused = old.is_paused;
        run.model.groups[group] = new;
        if !has_lost_its_topic {
            return start_group(run, group, Start::Oldest, Stage::Pending);
        }
        // It starts at the oldest message of the new topic, whatever it asks for.
        run.machine.count("group reads a topic that was made again");
        return start_group(run, group, Start::Newest, Stage::Pending);
    }
    if survivor.is_some() {
        run.machine.engine.delete_group(&new.name, now)?;
    }
    // A crash may have come between the deletion of the group and that of its retry topic.
    retention::delete_if_there(run, &format!("{RETRY_PREFIX}{}", new.name))?;
    run.model.groups[group] = new;
    choose_rules(run, group)?;
    run.machine.count("group made again");
    if run.random.bool() {
        start_group(run, group, Start::Oldest, Stage::Pending)
    } else {
        start_group(run, group, Start::Newest, Stage::Dropped)
    }
}
