//! AMQP's rules: routing, TTLs, length limits and dead-letter exchanges.

use std::time::Duration;

use reentry_engine::*;

use super::leases;
use crate::audit;
use crate::machine::MAX_DRIFT;
use crate::model::{Claim, Group, Key, Stage};
use crate::run::Run;

/// A new message has this long to live, whatever its TTL, while a consumer has room for it.
const GRACE: Duration = Duration::from_secs(1);
/// The room of a consumer that has no prefetch limit.
const UNLIMITED_ROOM: usize = 4096;

pub const DIRECT: &str = "amq.direct";
pub const TOPIC: &str = "amq.topic";
pub const FANOUT: &str = "everything";
/// Only dead letters go through it. It is a fanout exchange that is often bound to nothing.
pub const LETTERS: &str = "letters";

pub const ROUTING_KEYS: [&str; 3] = ["eu.orders", "eu.refunds", "us.orders"];
/// Each binding key of the topic exchange, with the routing keys that it matches.
pub const PATTERNS: [(&str, &[&str]); 5] = [
    ("#", &ROUTING_KEYS),
    ("eu.*", &["eu.orders", "eu.refunds"]),
    ("#.orders", &["eu.orders", "us.orders"]),
    ("us.orders", &["us.orders"]),
    ("*", &[]),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Binding {
    pub exchange: &'static str,
    pub key: &'static str,
    /// The index of the queue's group.
    pub queue: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Overflow {
    #[default]
    DropHead,
    RejectPublish,
    RejectPublishDlx,
}

/// The arguments of a queue.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct QueueRules {
    pub ttl: Option<Duration>,
    pub max_length: Option<usize>,
    pub max_bytes: Option<usize>,
    pub overflow: Overflow,
    /// The exchange and the routing key.
    pub dead_letters_to: Option<(&'static str, &'static str)>,
    pub is_at_least_once: bool,
    /// Only a quorum queue has one.
    pub delivery_limit: Option<u32>,
    /// Whether it has opted in to the retry delays.
    pub backs_off: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Death {
    Rejected,
    Expired,
    MaxLength,
    DeliveryLimit,
}

pub fn rules_of(run: &Run, queue: usize) -> QueueRules {
    run.model.groups[queue].queue_rules().unwrap()
}

/// The queues that get what is published to `exchange` with `routing_key`.
pub fn route(run: &Run, exchange: &str, routing_key: &str) -> Vec<usize> {
    if exchange.is_empty() {
        return run.model.groups_where(|group| group.is_queue() && group.name == routing_key);
    }
    let matches = |binding_key: &str| match exchange {
        DIRECT => binding_key == routing_key,
        TOPIC => PATTERNS.iter().any(|(it, keys)| *it == binding_key && keys.contains(&routing_key)),
        _ => true,
    };
    let mut queues = Vec::new();
    for (binding, is_bound) in &run.model.bindings {
        let is_live = *is_bound.latest() && run.model.groups[binding.queue].is_there();
        if is_live && binding.exchange == exchange && matches(binding.key) && !queues.contains(&binding.queue)
        {
            queues.push(binding.queue);
        }
    }
    queues
}

/// How many more messages the consumers of a queue may hold.
fn room_of_consumers(run: &Run, queue: usize) -> usize {
    let mut room = 0;
    for member in &run.model.groups[queue].members {
        room += match member.prefetch {
            None => 0,
            Some(0) => UNLIMITED_ROOM,
            Some(prefetch) => {
                usize::from(prefetch) - run.model.claims_where(queue, |it| it.is_held_by(member.id)).len()
            }
        };
    }
    room
}

/// Whether a queue would be over a length limit with more messages of `extra_sizes`. What its
/// consumers have room for does not count. A queue with a limit of bytes has no consumers here.
pub fn is_too_long(run: &Run, queue: usize, extra_sizes: &[usize]) -> bool {
    let rules = rules_of(run, queue);
    if rules.max_length.is_none() && rules.max_bytes.is_none() {
        return false;
    }
    let ready = run.model.claims_where(queue, Claim::is_ready);
    let waiting = (ready.len() + extra_sizes.len()).saturating_sub(room_of_consumers(run, queue));
    let ready_bytes: usize = ready.iter().map(|key| run.model.message_at(key.1).body.len()).sum();
    let bytes = ready_bytes + extra_sizes.iter().sum::<usize>();
    rules.max_length.is_some_and(|most| waiting > most) || rules.max_bytes.is_some_and(|most| bytes > most)
}

/// The queue has given up a message. It goes to the dead-letter exchange, to the operator, or nowhere.
pub fn note_death(run: &mut Run, key: Key, death: Death) -> Result<()> {
    let rules = rules_of(run, key.0);
    let is_discarded = rules.dead_letters_to.is_none() && matches!(death, Death::Expired | Death::MaxLength);
    if is_discarded || forward(run, key, death)? {
        leases::finish(run, key, Stage::Dropped);
    } else {
        let now = run.machine.now;
        run.change(key, |claim| {
            claim.stage = Stage::Dead;
            claim.failures += u32::from(claim.lease.take().is_some());
            claim.traced_failures += 1;
            claim.transient_since = (!rules.is_at_least_once).then_some(now);
            claim.appointment = None;
        });
    }
    Ok(())
}

/// Checks that a dead letter is in each queue that it is bound for. Gives whether there is any.
fn forward(run: &mut Run, key: Key, death: Death) -> Result<bool> {
    let Some((exchange, routing_key)) = rules_of(run, key.0).dead_letters_to else { return Ok(false) };
    let place = &run.model.places[&key.1];
    let message = place.message;
    let mut died_in = place.died_in.clone();
    if death == Death::Rejected {
        died_in.clear();
    } else {
        died_in.push(run.model.groups[key.0].name.clone());
    }
    let mut is_taken = false;
    for target in route(run, exchange, routing_key) {
        let Group { name, topic, .. } = &run.model.groups[target];
        if died_in.contains(name) {
            run.machine.count("dead-letter cycle stopped");
            continue;
        }
        let topic = *topic;
        if run.search(topic, message)?.len() > 1 {
            run.machine.count("came back to its queue");
        }
        run.find_new_place(topic, message, &died_in)?;
        run.machine.count("dead letter forwarded");
        is_taken = true;
    }
    Ok(is_taken)
}

/// Judges what the queues have dropped by themselves. They do so as time passes, and at the start of
/// a call that depends on their length.
pub fn follow_limits(run: &mut Run) -> Result<()> {
    let queues = run.model.groups_where(Group::is_queue);
    // A dead letter of one queue may die again in the next.
    loop {
        let places_before = run.model.places.len();
        for &queue in &queues {
            follow_waiting_letters(run, queue)?;
            follow_drops(run, queue)?;
        }
        if run.model.places.len() == places_before {
            return Ok(());
        }
    }
}

/// How far the end of a TTL may be off. A queue's own TTL looks only at the head of the queue, which
/// need not be its oldest message if the clock has drifted.
fn tolerance(run: &Run, queue: usize) -> Duration {
    if run.clock_has_drifted && rules_of(run, queue).ttl.is_some() { MAX_DRIFT } else { Duration::ZERO }
}

fn follow_drops(run: &mut Run, queue: usize) -> Result<()> {
    let limit = run.machine.now + tolerance(run, queue);
    let is_expired = |claim: &Claim| claim.expires_at.is_some_and(|time| time <= limit);
    let drops_head = rules_of(run, queue).overflow == Overflow::DropHead && is_too_long(run, queue, &[]);
    let mut expired = Vec::new();
    let mut pushed_out = Vec::new();
    for key in run.model.claims_where(queue, |claim| claim.is_ready() && (drops_head || is_expired(claim))) {
        let claim = run.model.claim(key);
        let seen = audit::observe(run, key)?;
        if matches!(seen.standing, Standing::Unread | Standing::Waiting(_) | Standing::InFlight(_)) {
            continue;
        }
        if is_expired(&claim) {
            expired.push(key);
        } else {
            pushed_out.push(key);
        }
    }
    // With the largest last, the queue must be too long before each of them, whatever the engine's order was.
    pushed_out.sort_by_key(|key| run.model.message_at(key.1).body.len());
    for &key in &pushed_out {
        assert!(is_too_long(run, queue, &[]), "{key:?} was dropped from a queue that had room for it");
        note_death(run, key, Death::MaxLength)?;
        run.machine.count("head dropped at a length limit");
    }
    for key in expired {
        note_death(run, key, Death::Expired)?;
        run.machine.count("expired");
    }
    if let Some(&newest) = pushed_out.iter().max() {
        let new = run.model.claims_where(queue, |it| it.is_ready() && !it.was_delivered && !it.is_retry);
        assert!(new.iter().all(|&key| key > newest), "{newest:?} was dropped before one of {new:?}");
    }
    Ok(())
}

/// A dead letter that is to be forwarded at least once waits until a queue takes it.
fn follow_waiting_letters(run: &mut Run, queue: usize) -> Result<()> {
    if !rules_of(run, queue).is_at_least_once || route(run, LETTERS, "").is_empty() {
        return Ok(());
    }
    for key in run.model.claims_where(queue, |claim| claim.stage == Stage::Dead) {
        if audit::observe(run, key)?.standing != Standing::Dead {
            assert!(forward(run, key, Death::Expired)?, "the letter {key:?} went nowhere");
            leases::finish(run, key, Stage::Dropped);
            run.machine.count("dead letter waited for its queue");
        }
    }
    Ok(())
}

/// A queue must have dropped all that its limits demand. They apply once a message is committed.
pub fn check_limits_hold(run: &Run, queue: usize) {
    let name = &run.model.groups[queue].name;
    let is_committed = |key: Key| run.is_committed(key.1);
    let drops_head = rules_of(run, queue).overflow == Overflow::DropHead;
    if drops_head && run.model.claims_where(queue, Claim::is_ready).into_iter().all(is_committed) {
        assert!(!is_too_long(run, queue, &[]), "the queue {name} is over its length limit");
    }
    let has_consumers = run.model.groups[queue].members.iter().any(|member| member.prefetch.is_some());
    let now = run.machine.now;
    let tolerance = tolerance(run, queue);
    let is_overdue = |claim: &Claim| claim.expires_at.is_some_and(|time| time + tolerance <= now);
    for key in run.model.claims_where(queue, |claim| claim.is_ready() && is_overdue(claim)) {
        let is_in_grace = has_consumers && now < run.model.places[&key.1].arrived_at + GRACE;
        assert!(is_in_grace || !is_committed(key), "{key:?} has outlived its TTL in {name}");
    }
}
