//! One file for each kind of user. To add an operation:
//!
//! 1. Write a function in that user's file. It calls the engine, checks the answer against the
//!    model, and then changes the model as the manual says. It returns if it finds nothing to act on.
//! 2. Call `run.machine.count` at the point where it has really taken effect.
//! 3. Add the function and the effect to the `USER` at the top of the file. The test fails if a
//!    listed effect never happens.

pub mod amqp_admin;
pub mod amqp_consumer;
pub mod amqp_publisher;
pub mod amqp_visitor;
pub mod consumer;
pub mod host;
pub mod jobs;
pub mod locker;
pub mod member;
pub mod names;
pub mod operator;
pub mod producer;
pub mod puller;
pub mod reader;
pub mod scheduler;
pub mod transactor;

use reentry_engine::Result;

use crate::run::Run;

pub const ALL: &[User] = &[
    producer::USER,
    scheduler::USER,
    transactor::USER,
    member::USER,
    consumer::USER,
    puller::USER,
    locker::USER,
    names::USER,
    operator::USER,
    amqp_publisher::USER,
    amqp_consumer::USER,
    amqp_admin::USER,
    amqp_visitor::USER,
    reader::USER,
    jobs::USER,
    host::USER,
];

/// An operation with less weight than this is left out of some seeds.
const ESSENTIAL_WEIGHT: usize = 30;

#[derive(Clone, Copy, PartialEq)]
pub enum Workload {
    Topics,
    Amqp,
}

pub struct User {
    /// The workload that it belongs to, unless it takes part in all.
    pub workload: Option<Workload>,
    pub operations: &'static [Operation],
    /// What its operations must bring about at least once over the seeds.
    pub effects: &'static [&'static str],
}

#[derive(Clone, Copy)]
pub struct Operation {
    /// About how often it comes in 1,000 steps.
    pub weight: usize,
    pub act: fn(&mut Run) -> Result<()>,
    pub is_synced: bool,
}

impl Operation {
    pub const fn new(weight: usize, act: fn(&mut Run) -> Result<()>) -> Self {
        Self { weight, act, is_synced: false }
    }

    /// An operation that runs only on a sound disk, with a sync before it and after it. It is for
    /// changes of which the model keeps no versions, since no crash can then leave them in doubt.
    pub const fn synced(weight: usize, act: fn(&mut Run) -> Result<()>) -> Self {
        Self { weight, act, is_synced: true }
    }
}

/// The operations of one seed, each as many times as its weight says. A seed leaves out some and
/// favours others, since some faults show only if one thing is frequent or another is absent.
pub fn choose_operations(workloads: &[Workload], random: &mut fastrand::Rng) -> Vec<Operation> {
    let mut chosen = Vec::new();
    for user in ALL.iter().filter(|user| user.workload.is_none_or(|own| workloads.contains(&own))) {
        for &operation in user.operations {
            let factor = match operation.weight {
                ESSENTIAL_WEIGHT.. => 1,
                _ => random.choice([0, 1, 1, 2]).unwrap(),
            };
            chosen.extend(std::iter::repeat_n(operation, factor * operation.weight));
        }
    }
    chosen
}
