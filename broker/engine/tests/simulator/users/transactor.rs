//! A producer that sends in transactions, and answers the broker's checks or ignores them.

use std::collections::BTreeSet;
use std::time::Duration;

use reentry_engine::*;

use super::{Operation, User, Workload, jobs, producer};
use crate::model::{EVERYTHING, TopicKind};
use crate::rules;
use crate::run::{Run, expect_refusal};
use crate::versions::Versions;

pub const USER: User = User {
    workload: Some(Workload::Topics),
    operations: &[
        Operation::new(18, begin),
        Operation::new(12, end_one),
        Operation::synced(5, end_by_job),
        Operation::new(10, answer_checks),
        Operation::new(3, ignore_checks),
    ],
    effects: &[
        "transaction committed",
        "transaction rolled back",
        "transaction ended by a job",
        "transaction checked",
        "transaction undecided",
    ],
};

const FIRST_CHECK: Duration = Duration::from_secs(6);
const CHECK_INTERVAL: Duration = Duration::from_secs(30);
const MAX_CHECKS: u32 = 15;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Progress {
    NotYet,
    Open {
        checks: u32,
        next_check: Time,
    },
    /// It is in its own topic, or in that of the undecided transactions.
    Moved(Address),
    RolledBack,
}

pub struct Transaction {
    pub topic: usize,
    message: usize,
    receipt: Receipt,
    progress: Versions<Progress>,
}

impl Transaction {
    pub fn follow_clock(&mut self, step: ClockStep) {
        for progress in self.progress.values_mut() {
            if let Progress::Open { next_check, .. } = progress {
                *next_check = step.apply(*next_check);
            }
        }
    }
}

fn open_transactions(run: &Run) -> Vec<usize> {
    let is_open = |it: &Transaction| {
        matches!(it.progress.latest(), Progress::Open { .. }) && run.model.topics[it.topic].is_there()
    };
    (0..run.model.transactions.len()).filter(|&index| is_open(&run.model.transactions[index])).collect()
}

fn note_progress(run: &mut Run, index: usize, progress: Progress) {
    run.model.transactions[index].progress.push(run.machine.engine.last_entry(), progress);
}

fn begin(run: &mut Run) -> Result<()> {
    let Some(topic) = producer::choose_topic(run) else { return Ok(()) };
    let message = producer::new_message(run);
    let timing = Timing::Transaction { first_check: None, checker: None };
    let outgoing = Outgoing { timing, ..producer::outgoing(run, message) };
    if let Some(receipt) = producer::try_send(run, topic, outgoing)? {
        let mut progress = Versions::new(Progress::NotYet);
        let open = Progress::Open { checks: 0, next_check: run.machine.now + FIRST_CHECK };
        progress.push(run.machine.engine.last_entry(), open);
        run.model.transactions.push(Transaction { topic, message, receipt, progress });
    }
    Ok(())
}

fn end_one(run: &mut Run) -> Result<()> {
    let Some(index) = run.random.choice(open_transactions(run)) else { return Ok(()) };
    let commits = !run.one_in(4);
    end(run, index, commits)
}

/// The producer then says the same with its ticket, which must be harmless.
fn end_by_job(run: &mut Run) -> Result<()> {
    let mut open = open_transactions(run);
    let Some(&index) = run.random.choice(&open) else { return Ok(()) };
    let topic = run.model.transactions[index].topic;
    open.retain(|&index| run.model.transactions[index].topic == topic);
    let messages = open.iter().map(|&index| run.model.transactions[index].message).collect();
    let commits = run.random.bool();
    let chosen =
        jobs::run_on_withheld(run, topic, if commits { Action::Commit } else { Action::Rollback }, messages)?;
    for index in open {
        let Transaction { message, receipt, .. } = run.model.transactions[index];
        let is_open = run.machine.engine.transaction_at(receipt.address)?.is_some();
        assert_eq!(is_open, !chosen.contains(&message), "message {message}");
        if !is_open {
            end(run, index, commits)?;
            run.machine.count("transaction ended by a job");
        }
    }
    Ok(())
}

pub fn commit_all(run: &mut Run) -> Result<()> {
    for index in open_transactions(run) {
        end(run, index, true)?;
    }
    Ok(())
}

/// To end it again in the same way is harmless, and to end it in the other way is refused.
fn end(run: &mut Run, index: usize, commits: bool) -> Result<()> {
    let Transaction { topic, message, receipt, .. } = run.model.transactions[index];
    let name = &run.model.topics[topic].name;
    let ticket = receipt.ticket.unwrap();
    let engine = &mut run.machine.engine;
    let now = run.machine.now;
    engine.end_transaction(name, ticket, commits, now)?;
    engine.end_transaction(name, ticket, commits, now)?;
    expect_refusal(engine.end_transaction(name, ticket, !commits, now), Refusal::InvalidTicket)?;
    if commits {
        let address = run.find_new_place(topic, message, &[])?;
        note_progress(run, index, Progress::Moved(address));
        run.machine.count("transaction committed");
    } else {
        note_progress(run, index, Progress::RolledBack);
        run.machine.count("transaction rolled back");
    }
    Ok(())
}

/// The broker must ask about exactly the transactions that are due. Gives those.
fn take_checks(run: &mut Run, topic: usize) -> Result<Vec<usize>> {
    let now = run.machine.now;
    let id = run.machine.engine.find_topic(&run.model.topics[topic].name)?;
    let mut taken = run.machine.engine.take_checks(id, EVERYTHING, now)?;
    let mut asked = Vec::new();
    for index in open_transactions(run) {
        let transaction = &run.model.transactions[index];
        let Transaction { message, receipt, .. } = *transaction;
        let Progress::Open { checks, next_check } = *transaction.progress.latest() else { continue };
        if transaction.topic != topic || next_check > now {
            continue;
        }
        if checks == MAX_CHECKS && run.machine.engine.transaction_at(receipt.address)?.is_some() {
            assert!(run.space_was_short, "message {message} is still undecided");
            note_progress(run, index, Progress::Open { checks, next_check: now + CHECK_INTERVAL });
            continue;
        }
        if checks == MAX_CHECKS {
            let undecided = run.model.topics_of_kind(TopicKind::Undecided)[0];
            let address = run.find_new_place(undecided, message, &[])?;
            note_progress(run, index, Progress::Moved(address));
            run.machine.count("transaction undecided");
            continue;
        }
        let position = taken.iter().position(|check| Some(check.ticket) == receipt.ticket);
        let check = taken.remove(position.unwrap_or_else(|| panic!("nobody asked about message {message}")));
        assert_eq!(run.model.identify(&check.found), message);
        note_progress(run, index, Progress::Open { checks: checks + 1, next_check: now + CHECK_INTERVAL });
        run.machine.count("transaction checked");
        asked.push(index);
    }
    assert!(taken.is_empty(), "these checks are not due: {taken:?}");
    Ok(asked)
}

fn answer_checks(run: &mut Run) -> Result<()> {
    let Some(topic) = producer::choose_topic(run) else { return Ok(()) };
    for index in take_checks(run, topic)? {
        match run.random.u8(..4) {
            0 => end(run, index, true)?,
            1 => end(run, index, false)?,
            _ => {}
        }
    }
    Ok(())
}

/// The producer stays connected for many checks, and answers none.
fn ignore_checks(run: &mut Run) -> Result<()> {
    let Some(index) = run.random.choice(open_transactions(run)) else { return Ok(()) };
    let topic = run.model.transactions[index].topic;
    for _ in 0..run.random.u32(MAX_CHECKS - 2..MAX_CHECKS + 4) {
        run.machine.set_clock(run.machine.now + CHECK_INTERVAL);
        rules::tick(run)?;
        take_checks(run, topic)?;
    }
    Ok(())
}

/// Keeps the transactions that are still open after a crash.
pub fn recover(run: &mut Run, safe_entry: u64, lost_places: &BTreeSet<Address>) -> Result<()> {
    for mut transaction in std::mem::take(&mut run.model.transactions) {
        if !run.model.topics[transaction.topic].is_there() {
            continue;
        }
        let address = transaction.receipt.address;
        let mut due = None;
        if run.machine.engine.transaction_at(address)?.is_some() {
            due = run.machine.engine.load_at(address)?.origin.unwrap().due;
        }
        transaction.progress.recover(safe_entry, transaction.receipt, |progress| match progress {
            Progress::Open { next_check, .. } => due == Some(next_check),
            Progress::Moved(to) => due.is_none() && !lost_places.contains(&to),
            Progress::NotYet | Progress::RolledBack => due.is_none(),
        });
        if due.is_some() {
            run.model.transactions.push(transaction);
        }
    }
    Ok(())
}
