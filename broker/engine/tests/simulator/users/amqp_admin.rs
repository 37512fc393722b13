//! An AMQP client that declares, binds, counts, purges and deletes queues.

use std::time::Duration;

use amq_protocol::types::{AMQPValue, FieldTable};
use reentry_engine::amqp::{BindTo, ExchangeDeclaration, Host, QueueDeclaration};
use reentry_engine::*;

use super::{Operation, User, Workload, jobs, operator};
use crate::model::{Claim, Group, GroupKind, Presence, Stage, Topic, TopicKind};
use crate::rules::leases;
use crate::rules::queues::{self, Binding, Overflow, QueueRules};
use crate::run::Run;
use crate::versions::Versions;

pub const USER: User = User {
    workload: Some(Workload::Amqp),
    operations: &[
        Operation::new(20, bind_or_unbind),
        Operation::new(8, bind_or_unbind_letters),
        Operation::new(15, count),
        Operation::new(5, purge),
        Operation::new(2, delete),
        Operation::synced(30, declare_again),
    ],
    effects: &["bound", "unbound", "queue counted", "queue purged", "queue deleted", "queue declared again"],
};

/// The queue in which most dead letters end.
const PARKED: &str = "parked";

pub fn connect(run: &mut Run) -> Result<Host> {
    run.machine.engine.open_host("/", run.machine.now)
}

/// A few of the arrangements that programs use. A queue comes before those that get its dead letters.
fn choose_queues(run: &mut Run) -> Vec<(&'static str, QueueRules)> {
    let plain = QueueRules::default();
    let mut arrangements = [0, 0, 1, 1, 2, 3];
    run.random.shuffle(&mut arrangements);
    let chosen = &arrangements[..2];
    let mut queues = Vec::new();
    if chosen.contains(&0) {
        // What is rejected waits in a delay queue, and then comes back.
        let delivery_limit = run.random.bool().then_some(1);
        queues.push(("work", QueueRules { dead_letters_to: Some(("", "delay")), delivery_limit, ..plain }));
        let ttl = Some(run.some_seconds(10));
        queues.push(("delay", QueueRules { dead_letters_to: Some(("", "work")), ttl, ..plain }));
    }
    if chosen.contains(&1) {
        let overflows =
            [Overflow::DropHead, Overflow::DropHead, Overflow::RejectPublish, Overflow::RejectPublishDlx];
        let mut short = QueueRules { overflow: run.random.choice(overflows).unwrap(), ..plain };
        if run.one_in(3) {
            short.max_bytes = Some(run.random.usize(3_000..15_000));
        } else {
            short.max_length = Some(run.random.usize(1..5));
        }
        if !run.one_in(3) {
            short.dead_letters_to = Some(("", PARKED));
        }
        queues.push(("short", short));
    }
    if chosen.contains(&2) {
        queues.push(("retrying", QueueRules { backs_off: true, ..plain }));
    }
    if chosen.contains(&3) {
        let dead_letters_to = Some((queues::LETTERS, ""));
        let ttl = Some(Duration::ZERO);
        queues.push(("patient", QueueRules { ttl, dead_letters_to, is_at_least_once: true, ..plain }));
    }
    queues.push((PARKED, plain));
    queues
}

pub fn set_up(run: &mut Run) -> Result<()> {
    let host = connect(run)?;
    for name in [queues::FANOUT, queues::LETTERS] {
        let exchange = ExchangeDeclaration {
            name,
            kind: "fanout",
            durable: true,
            auto_delete: false,
            internal: false,
            arguments: &FieldTable::default(),
        };
        run.machine.engine.declare_exchange(&host, &exchange, run.machine.now)?;
    }
    for (name, rules) in choose_queues(run) {
        let queue = run.model.groups.len();
        run.model.groups.push(Group::new(name, run.model.topics.len(), GroupKind::Queue(rules)));
        run.model.topics.push(Topic::new(name, TopicKind::AmqpQueue));
        declare(run, queue)?;
        let binding = choose_binding(run, queue);
        set_bound(run, binding, true)?;
    }
    Ok(())
}

fn arguments(rules: QueueRules) -> FieldTable {
    let text = |text: &str| AMQPValue::LongString(text.into());
    let mut table = FieldTable::default();
    let mut set = |name: &str, value| _ = table.insert(name.into(), value);
    if let Some(ttl) = rules.ttl {
        set("x-message-ttl", AMQPValue::LongLongInt(ttl.as_millis() as i64));
    }
    if let Some(most) = rules.max_length {
        set("x-max-length", AMQPValue::LongLongInt(most as i64));
    }
    if let Some(most) = rules.max_bytes {
        set("x-max-length-bytes", AMQPValue::LongLongInt(most as i64));
    }
    match rules.overflow {
        Overflow::DropHead => {}
        Overflow::RejectPublish => set("x-overflow", text("reject-publish")),
        Overflow::RejectPublishDlx => set("x-overflow", text("reject-publish-dlx")),
    }
    if let Some((exchange, routing_key)) = rules.dead_letters_to {
        set("x-dead-letter-exchange", text(exchange));
        set("x-dead-letter-routing-key", text(routing_key));
    }
    if rules.is_at_least_once {
        set("x-dead-letter-strategy", text("at-least-once"));
    }
    if let Some(limit) = rules.delivery_limit {
        set("x-queue-type", text("quorum"));
        set("x-delivery-limit", AMQPValue::LongLongInt(limit.into()));
    }
    if rules.backs_off {
        set("x-reentry-retry", AMQPValue::Boolean(true));
    }
    table
}

fn declare(run: &mut Run, queue: usize) -> Result<()> {
    let host = connect(run)?;
    let declaration = QueueDeclaration {
        name: &run.model.groups[queue].name,
        durable: true,
        exclusive: false,
        auto_delete: false,
        arguments: &arguments(queues::rules_of(run, queue)),
    };
    let counts = run.machine.engine.declare_queue(&host, &declaration, run.machine.now)?;
    assert_eq!(counts.messages, 0, "a new queue is empty");
    Ok(())
}

fn choose_binding(run: &mut Run, queue: usize) -> Binding {
    let (exchange, key) = match run.random.u8(..3) {
        0 => (queues::DIRECT, run.random.choice(queues::ROUTING_KEYS).unwrap()),
        1 => (queues::TOPIC, run.random.choice(queues::PATTERNS).unwrap().0),
        _ => (queues::FANOUT, ""),
    };
    Binding { exchange, key, queue }
}

fn set_bound(run: &mut Run, binding: Binding, is_bound: bool) -> Result<()> {
    let host = connect(run)?;
    let engine = &mut run.machine.engine;
    let to = BindTo::Queue(&run.model.groups[binding.queue].name);
    let arguments = FieldTable::default();
    if is_bound {
        engine.bind(&host, binding.exchange, binding.key, to, &arguments, run.machine.now)?;
    } else {
        engine.unbind(&host, binding.exchange, binding.key, to, &arguments, run.machine.now)?;
    }
    run.model.bindings.entry(binding).or_insert(Versions::new(false)).push(engine.last_entry(), is_bound);
    run.machine.count(if is_bound { "bound" } else { "unbound" });
    Ok(())
}

fn toggle(run: &mut Run, binding: Binding) -> Result<()> {
    let is_bound = run.model.bindings.get(&binding).is_some_and(|versions| *versions.latest());
    set_bound(run, binding, !is_bound)
}

fn bind_or_unbind(run: &mut Run) -> Result<()> {
    let Some(queue) = run.choose_group(Group::is_queue) else { return Ok(()) };
    let binding = choose_binding(run, queue);
    toggle(run, binding)
}

fn binding_for_letters(run: &Run) -> Option<Binding> {
    let queue = run.model.groups_where(|group| group.name == PARKED).pop()?;
    Some(Binding { exchange: queues::LETTERS, key: "", queue })
}

fn bind_or_unbind_letters(run: &mut Run) -> Result<()> {
    toggle(run, binding_for_letters(run).unwrap())
}

pub fn let_waiting_letters_through(run: &mut Run) -> Result<()> {
    match binding_for_letters(run) {
        Some(binding) => set_bound(run, binding, true),
        None => Ok(()),
    }
}

pub fn recover_bindings(run: &mut Run, safe_entry: u64) -> Result<()> {
    for (binding, versions) in &mut run.model.bindings {
        let queue = &run.model.groups[binding.queue];
        if queue.is_there() {
            let report = run.machine.engine.group_report(&queue.name, run.machine.now)?.queue.unwrap();
            let is_bound = report.bindings.contains(&(binding.exchange.into(), binding.key.into()));
            versions.recover(safe_entry, binding, |it| it == is_bound);
        }
    }
    Ok(())
}

pub fn count_ready(run: &Run, queue: usize) -> u64 {
    run.model.claims_where(queue, Claim::is_ready).len() as u64
}

fn count(run: &mut Run) -> Result<()> {
    let Some(queue) = run.choose_group(Group::is_queue) else { return Ok(()) };
    check_counts(run, queue)
}

fn check_counts(run: &mut Run, queue: usize) -> Result<()> {
    let host = connect(run)?;
    let counts = run.machine.engine.count_queue(&host, &run.model.groups[queue].name, run.machine.now)?;
    queues::follow_limits(run)?;
    let Group { name, members, .. } = &run.model.groups[queue];
    assert_eq!(counts.messages, count_ready(run, queue), "this many are ready in {name}");
    assert_eq!(counts.consumers, members.iter().filter(|member| member.prefetch.is_some()).count());
    run.machine.count("queue counted");
    Ok(())
}

/// A purge drops what is ready, and leaves what consumers hold.
fn purge(run: &mut Run) -> Result<()> {
    let Some((queue, _)) = run.choose_claim(Group::is_queue, Claim::is_ready) else { return Ok(()) };
    check_counts(run, queue)?;
    let host = connect(run)?;
    let purged = run.machine.engine.purge_queue(&host, &run.model.groups[queue].name, run.machine.now)?;
    assert_eq!(purged, count_ready(run, queue));
    for key in run.model.claims_where(queue, Claim::is_ready) {
        leases::finish(run, key, Stage::Dropped);
    }
    run.machine.count("queue purged");
    Ok(())
}

fn delete(run: &mut Run) -> Result<()> {
    let may_go = |group: &Group| {
        group.name != PARKED && group.queue_rules().is_some_and(|rules| !rules.is_at_least_once)
    };
    let Some(queue) = run.choose_group(may_go) else { return Ok(()) };
    check_counts(run, queue)?;
    let host = connect(run)?;
    let Group { name, topic, .. } = &run.model.groups[queue];
    let dropped = run.machine.engine.delete_queue(&host, name, false, false, run.machine.now)?;
    assert_eq!(dropped, count_ready(run, queue));
    run.model.topics[*topic].presence.push(run.machine.engine.last_entry(), Presence::Gone);
    operator::note_group_gone(run, queue);
    run.machine.count("queue deleted");
    Ok(())
}

/// The new queue has none of the old one's messages and bindings.
fn declare_again(run: &mut Run) -> Result<()> {
    let is_deleted = |group: &Group| group.is_queue() && !group.is_there();
    let Some(queue) = run.model.groups.iter().position(is_deleted) else { return Ok(()) };
    jobs::clear_letters_of_deleted(run, queue)?;
    let Group { name, topic, kind, .. } = &run.model.groups[queue];
    let new = Group::new(name, *topic, *kind);
    run.model.renew_topic(new.topic);
    run.model.groups[queue] = new;
    run.model.bindings.retain(|binding, _| binding.queue != queue);
    run.machine.count("queue declared again");
    declare(run, queue)
}
