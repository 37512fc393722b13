//! A producer of messages that are to be delivered at once. It resends some, as if their answer was lost.

use std::time::Duration;

use reentry_engine::*;

use super::{Operation, User, Workload};
use crate::model::TopicKind;
use crate::run::Run;

pub const USER: User = User {
    workload: Some(Workload::Topics),
    operations: &[
        Operation::new(80, send),
        Operation::new(10, send_batch),
        Operation::new(15, send_to_lite_topic),
        Operation::new(15, send_to_light_queue_too),
        Operation::new(20, resend),
    ],
    effects: &[
        "sent",
        "sent in a batch",
        "sent to a lite topic",
        "sent to a light queue",
        "resend stored once",
        "resend after a restart stored once",
        "resend of a lost send stored",
    ],
};

pub const LITE_TOPIC: &str = "room";
/// The producer may resend this many of its latest sends.
const WINDOW: usize = 6;
/// The broker remembers a producer for an hour.
const RESENDS_WITHIN: Duration = Duration::from_mins(59);

#[derive(Clone, Copy, PartialEq)]
enum Survival {
    NoCrashYet,
    Survived,
    /// It was not acknowledged before a crash, and is not there now.
    PerhapsLost,
}

#[derive(Clone, Copy)]
pub struct Resendable {
    pub topic: usize,
    pub sent_at: Time,
    message: usize,
    receipt: Receipt,
    entry: u64,
    survival: Survival,
}

pub fn choose_topic(run: &mut Run) -> Option<usize> {
    run.random.choice(run.model.topics_of_kind(TopicKind::Plain))
}

/// Makes up a message that may have a message group.
pub fn new_message(run: &mut Run) -> usize {
    let message_group = run.random.choice([None, Some(1), Some(2)]).unwrap();
    run.new_message(message_group)
}

pub fn outgoing(run: &Run, message: usize) -> Outgoing {
    let sent = &run.model.messages[message];
    Outgoing::new(Message {
        id: message.to_string(),
        body: sent.body.clone(),
        tag: sent.tag.into(),
        message_group: sent.message_group.map(|group| group.to_string()).unwrap_or_default(),
        ..Message::default()
    })
}

/// Gives no receipt if the disk is full.
pub fn try_send(run: &mut Run, topic: usize, outgoing: Outgoing) -> Result<Option<Receipt>> {
    let now = run.machine.now;
    let route = run.machine.engine.route(&run.model.topics[topic].name, None, now)?;
    let result = run.machine.engine.send(route, outgoing, now);
    run.unless_disk_is_full(result)
}

/// A message's index is also its sequence number.
fn with_sequence(run: &Run, message: usize) -> Outgoing {
    let oldest = run.model.resendable.front().map_or(message, |send| send.message);
    let sequence = Sequence { producer: 1, number: message as u64, settled_below: oldest as u64, user: 0 };
    Outgoing { sequence: Some(sequence), ..outgoing(run, message) }
}

fn note_stored(run: &mut Run, topic: usize, message: usize, receipt: Receipt) -> Resendable {
    run.note_place(topic, message, receipt.address);
    let entry = run.machine.engine.last_entry();
    Resendable { topic, message, receipt, entry, sent_at: run.machine.now, survival: Survival::NoCrashYet }
}

fn send(run: &mut Run) -> Result<()> {
    let Some(topic) = choose_topic(run) else { return Ok(()) };
    send_to(run, topic)
}

pub fn send_to(run: &mut Run, topic: usize) -> Result<()> {
    let message = new_message(run);
    let Some(receipt) = try_send(run, topic, with_sequence(run, message))? else { return Ok(()) };
    let send = note_stored(run, topic, message, receipt);
    run.model.resendable.push_back(send);
    if run.model.resendable.len() > WINDOW {
        run.model.resendable.pop_front();
    }
    run.machine.count("sent");
    Ok(())
}

/// A resend is answered as the first send was and stores nothing, unless a crash took the first.
fn resend(run: &mut Run) -> Result<()> {
    let Some(index) = run.random.choice(0..run.model.resendable.len()) else { return Ok(()) };
    let first = run.model.resendable[index];
    if !run.model.topics[first.topic].is_there() || run.machine.latest.since(first.sent_at) > RESENDS_WITHIN {
        return Ok(());
    }
    let stored_before = run.machine.engine.traffic().stored;
    let answer = try_send(run, first.topic, with_sequence(run, first.message))?;
    let is_stored = run.machine.engine.traffic().stored > stored_before;
    match (first.survival, answer) {
        (Survival::PerhapsLost, Some(receipt)) if is_stored => {
            run.model.resendable[index] = note_stored(run, first.topic, first.message, receipt);
            run.machine.count("resend of a lost send stored");
        }
        (Survival::PerhapsLost, None) => {}
        _ => {
            assert!(!is_stored, "message {} was stored twice", first.message);
            assert_eq!(answer, Some(first.receipt));
            run.machine.count(match first.survival {
                Survival::NoCrashYet => "resend stored once",
                _ => "resend after a restart stored once",
            });
        }
    }
    Ok(())
}

pub fn recover(run: &mut Run, safe_entry: u64) {
    for send in run.model.resendable.iter_mut().filter(|send| send.survival == Survival::NoCrashYet) {
        let has_survived = send.entry <= safe_entry || run.model.places.contains_key(&send.receipt.address);
        send.survival = if has_survived { Survival::Survived } else { Survival::PerhapsLost };
    }
}

/// Once a batch has passed its check, none of its messages may be refused. The only excuse is that
/// another program has filled the disk, which the broker may find out in the middle of the batch.
fn send_batch(run: &mut Run) -> Result<()> {
    let Some(topic) = choose_topic(run) else { return Ok(()) };
    let now = run.machine.now;
    let messages = Vec::from_iter((0..run.random.usize(2..5)).map(|_| new_message(run)));
    let mut batch = Vec::from_iter(messages.iter().map(|&message| outgoing(run, message)));
    let route = run.machine.engine.route(&run.model.topics[topic].name, None, now)?;
    let checked = run.machine.engine.check_batch(route, &mut batch, now);
    if run.unless_disk_is_full(checked)?.is_none() {
        return Ok(());
    }
    for (message, outgoing) in messages.into_iter().zip(batch) {
        let result = run.machine.engine.send(route, outgoing, now);
        let Some(receipt) = run.unless_disk_is_full(result)? else {
            assert!(run.machine.is_sabotaged, "only a part of a batch was stored");
            return Ok(());
        };
        run.note_place(topic, message, receipt.address);
    }
    run.machine.count("sent in a batch");
    Ok(())
}

fn send_to_lite_topic(run: &mut Run) -> Result<()> {
    let Some(lite_topic) = run.model.topics_of_kind(TopicKind::Lite).pop() else { return Ok(()) };
    let parent = 0;
    let message = run.new_message(None);
    let mut outgoing = outgoing(run, message);
    outgoing.message.lite_topic = LITE_TOPIC.into();
    if let Some(receipt) = try_send(run, parent, outgoing)? {
        run.note_place(parent, message, receipt.address);
        run.find_new_place(lite_topic, message, &[])?;
        run.machine.count("sent to a lite topic");
    }
    Ok(())
}

fn send_to_light_queue_too(run: &mut Run) -> Result<()> {
    let Some(light_queue) = run.model.topics_of_kind(TopicKind::LightQueue).pop() else { return Ok(()) };
    let Some(topic) = choose_topic(run) else { return Ok(()) };
    let message = new_message(run);
    let mut outgoing = outgoing(run, message);
    let name = run.model.topics[light_queue].name.clone();
    outgoing.message.reserved.insert(limits::LIGHT_QUEUES.into(), name);
    if let Some(receipt) = try_send(run, topic, outgoing)? {
        run.note_place(topic, message, receipt.address);
        run.find_new_place(light_queue, message, &[])?;
        run.machine.count("sent to a light queue");
    }
    Ok(())
}
