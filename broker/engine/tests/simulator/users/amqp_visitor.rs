//! An AMQP client with a temporary queue, which must last exactly as long as its declaration says.

use std::time::Duration;

use amq_protocol::types::{AMQPValue, FieldTable};
use reentry_engine::amqp::{ConsumerTerms, Host, QueueDeclaration};
use reentry_engine::*;

use super::{Operation, User, Workload, amqp_admin};
use crate::run::{Run, expect_refusal};

pub const USER: User = User {
    workload: Some(Workload::Amqp),
    operations: &[Operation::new(10, declare), Operation::new(6, disconnect)],
    effects: &[
        "exclusive queue went with its connection",
        "auto-delete queue went with its consumer",
        "unused queue expired",
        "transient queue went in a restart",
    ],
};

const EXPIRES: Duration = Duration::from_secs(20);

/// What ends a temporary queue, apart from a restart.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    Connection,
    Consumer(MemberId),
    Unused { at: Time },
}

pub struct TemporaryQueue {
    ending: Ending,
    name: String,
    host: Host,
}

fn exists(run: &Run, queue: &TemporaryQueue) -> bool {
    run.machine.engine.is_name_taken(&queue.host, &queue.name)
}

fn declare(run: &mut Run) -> Result<()> {
    let host = amqp_admin::connect(run)?;
    let stranger = amqp_admin::connect(run)?;
    let engine = &mut run.machine.engine;
    let now = run.machine.now;
    let none = FieldTable::default();
    let mut declaration =
        QueueDeclaration { name: "", durable: false, exclusive: false, auto_delete: false, arguments: &none };
    let (name, ending) = match run.random.u8(..3) {
        0 => {
            declaration.exclusive = true;
            let name = engine.declare_queue(&host, &declaration, now)?.name;
            expect_refusal(engine.count_queue(&stranger, &name, now), Refusal::Locked)?;
            (name, Ending::Connection)
        }
        1 => {
            declaration.auto_delete = true;
            let name = engine.declare_queue(&host, &declaration, now)?.name;
            let terms = || Some(ConsumerTerms { prefetch: 0, exclusive: true, arguments: &none });
            let consumer = engine.attach(&host, &name, "visitor", terms(), now)?;
            expect_refusal(engine.attach(&stranger, &name, "stranger", terms(), now), Refusal::Reserved)?;
            (name, Ending::Consumer(consumer))
        }
        _ => {
            let mut arguments = FieldTable::default();
            arguments.insert("x-expires".into(), AMQPValue::LongLongInt(EXPIRES.as_millis() as i64));
            declaration.arguments = &arguments;
            (engine.declare_queue(&host, &declaration, now)?.name, Ending::Unused { at: now + EXPIRES })
        }
    };
    run.model.temporary_queues.push(TemporaryQueue { ending, name, host });
    Ok(())
}

fn disconnect(run: &mut Run) -> Result<()> {
    let Some(index) = run.random.choice(0..run.model.temporary_queues.len()) else { return Ok(()) };
    let TemporaryQueue { ending, host, .. } = &run.model.temporary_queues[index];
    match *ending {
        Ending::Connection => {
            run.machine.engine.close_host(host, run.machine.now)?;
            run.machine.count("exclusive queue went with its connection");
        }
        Ending::Consumer(consumer) => {
            run.machine.engine.detach(consumer, Departure::Vanished, run.machine.now)?;
            run.machine.count("auto-delete queue went with its consumer");
        }
        // This queue does not depend on its connection.
        Ending::Unused { .. } => return run.machine.engine.close_host(host, run.machine.now),
    }
    let queue = run.model.temporary_queues.remove(index);
    assert!(!exists(run, &queue), "a queue has outlived {:?}", queue.ending);
    Ok(())
}

pub fn follow_expiry(run: &mut Run) {
    for queue in std::mem::take(&mut run.model.temporary_queues) {
        let has_expired = matches!(queue.ending, Ending::Unused { at } if at <= run.machine.now);
        assert_eq!(exists(run, &queue), !has_expired, "the queue ends with {:?}", queue.ending);
        if has_expired {
            run.machine.count("unused queue expired");
        } else {
            run.model.temporary_queues.push(queue);
        }
    }
}

/// Moves the time at which each unused queue expires.
pub fn shift_expiry(run: &mut Run, step: ClockStep) {
    for queue in &mut run.model.temporary_queues {
        if let Ending::Unused { at } = &mut queue.ending {
            *at = step.apply(*at);
        }
    }
}

pub fn recover(run: &mut Run) {
    for queue in std::mem::take(&mut run.model.temporary_queues) {
        let is_there = run.machine.engine.topic_of_queue(&queue.host, &queue.name).is_some();
        assert!(!is_there, "a transient queue has outlived a restart");
        run.machine.count("transient queue went in a restart");
    }
}
