//! A producer of timed messages, which recalls some of them.

use std::collections::BTreeSet;
use std::time::Duration;

use reentry_engine::*;

use super::{Operation, User, Workload, jobs, producer};
use crate::run::{Run, expect_refusal};
use crate::versions::Versions;

pub const USER: User = User {
    workload: Some(Workload::Topics),
    operations: &[
        Operation::new(25, send_timed),
        Operation::new(8, recall),
        Operation::synced(5, cancel_by_job),
    ],
    effects: &["delay ended", "date reached", "recalled", "recall came too late", "timer cancelled by a job"],
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Progress {
    NotYet,
    Waiting,
    Fired(Address),
    Recalled,
}

pub struct Timer {
    pub topic: usize,
    pub due: Time,
    pub is_for_a_date: bool,
    message: usize,
    receipt: Receipt,
    progress: Versions<Progress>,
}

fn waiting_timers(run: &Run) -> Vec<usize> {
    let is_waiting = |timer: &Timer| {
        *timer.progress.latest() == Progress::Waiting && run.model.topics[timer.topic].is_there()
    };
    (0..run.model.timers.len()).filter(|&index| is_waiting(&run.model.timers[index])).collect()
}

pub fn is_any_waiting(run: &Run) -> bool {
    !waiting_timers(run).is_empty()
}

fn send_timed(run: &mut Run) -> Result<()> {
    let Some(topic) = producer::choose_topic(run) else { return Ok(()) };
    let now = run.machine.now;
    let delay = run.some_seconds(120);
    let (timing, due) = match run.random.u8(..4) {
        0 => (Timing::At(now + delay), now + delay),
        1 => (Timing::Level(4), now + Duration::from_secs(30)),
        _ => (Timing::After(delay), now + delay),
    };
    let message = producer::new_message(run);
    let outgoing = Outgoing { timing, ..producer::outgoing(run, message) };
    if let Some(receipt) = producer::try_send(run, topic, outgoing)? {
        let mut progress = Versions::new(Progress::NotYet);
        progress.push(run.machine.engine.last_entry(), Progress::Waiting);
        let is_for_a_date = matches!(timing, Timing::At(_));
        run.model.timers.push(Timer { topic, due, is_for_a_date, message, receipt, progress });
    }
    Ok(())
}

/// A message can be recalled until it is due. To recall it again is harmless.
fn recall(run: &mut Run) -> Result<()> {
    let Some(index) = run.random.choice(waiting_timers(run)) else { return Ok(()) };
    let engine = &mut run.machine.engine;
    let timer = &mut run.model.timers[index];
    let topic = &run.model.topics[timer.topic].name;
    let ticket = timer.receipt.ticket.unwrap();
    assert_eq!(engine.recall(topic, ticket, run.machine.now)?, Some(timer.message.to_string()));
    timer.progress.push(engine.last_entry(), Progress::Recalled);
    assert_eq!(engine.recall(topic, ticket, run.machine.now)?, None);
    run.machine.count("recalled");
    Ok(())
}

fn cancel_by_job(run: &mut Run) -> Result<()> {
    let mut waiting = waiting_timers(run);
    let Some(&index) = run.random.choice(&waiting) else { return Ok(()) };
    let topic = run.model.timers[index].topic;
    waiting.retain(|&index| run.model.timers[index].topic == topic);
    let messages = waiting.iter().map(|&index| run.model.timers[index].message).collect();
    let chosen = jobs::run_on_withheld(run, topic, Action::CancelTimer, messages)?;
    for index in waiting {
        if chosen.contains(&run.model.timers[index].message) {
            run.model.timers[index].progress.push(run.machine.engine.last_entry(), Progress::Recalled);
            run.machine.count("timer cancelled by a job");
        }
    }
    Ok(())
}

/// A timed message reaches its topic when it is due, and no sooner.
pub fn follow_timers(run: &mut Run) -> Result<()> {
    for index in waiting_timers(run) {
        let Timer { topic, due, is_for_a_date, message, receipt, .. } = run.model.timers[index];
        let still_due = run.machine.engine.timer_due(receipt.address)?;
        if due > run.machine.now {
            assert_eq!(still_due, Some(due), "message {message} must wait until then");
            continue;
        }
        if still_due.is_some() && run.work_waits_for_room() {
            continue;
        }
        assert_eq!(still_due, None, "message {message} is late");
        let address = run.find_new_place(topic, message, &[])?;
        run.model.timers[index].progress.push(run.machine.engine.last_entry(), Progress::Fired(address));
        run.machine.count(if is_for_a_date { "date reached" } else { "delay ended" });
        if run.one_in(4) {
            let name = &run.model.topics[topic].name;
            let recalled = run.machine.engine.recall(name, receipt.ticket.unwrap(), run.machine.now);
            expect_refusal(recalled, Refusal::InvalidTicket)?;
            run.machine.count("recall came too late");
        }
    }
    Ok(())
}

/// Keeps the timers that still wait after a crash.
pub fn recover(run: &mut Run, safe_entry: u64, lost_places: &BTreeSet<Address>) -> Result<()> {
    for mut timer in std::mem::take(&mut run.model.timers) {
        if !run.model.topics[timer.topic].is_there() {
            continue;
        }
        let is_waiting = run.machine.engine.timer_due(timer.receipt.address)?.is_some();
        timer.progress.recover(safe_entry, timer.receipt, |progress| match progress {
            Progress::Waiting => is_waiting,
            Progress::Fired(address) => !is_waiting && !lost_places.contains(&address),
            Progress::NotYet | Progress::Recalled => !is_waiting,
        });
        if is_waiting {
            run.model.timers.push(timer);
        }
    }
    Ok(())
}
