//! Two orderly classic consumers that want the same queue.

use reentry_engine::*;

use super::{Operation, User, Workload};
use crate::run::Run;

pub const USER: User = User {
    workload: Some(Workload::Topics),
    operations: &[Operation::synced(2, contend)],
    effects: &["lock kept a rival out", "lock outlasted a crash", "lock passed on"],
};

fn gets(run: &mut Run, holder: &str, queue: &[QueueName]) -> Result<bool> {
    Ok(run.machine.engine.lock_queues("orderly", holder, queue.into(), run.machine.now)? == queue)
}

/// The last holder never lets go, so its lock is left to the sweep.
fn contend(run: &mut Run) -> Result<()> {
    let queue = [QueueName { broker: "b".into(), topic: "orders".into(), number: run.random.i32(..) }];
    assert!(gets(run, "first", &queue)?);
    assert!(!gets(run, "second", &queue)?);
    run.machine.count("lock kept a rival out");
    if run.random.bool() {
        run.machine.sync()?;
        run.crash()?;
        assert!(!gets(run, "second", &queue)?);
        run.machine.count("lock outlasted a crash");
        return Ok(());
    }
    run.machine.engine.unlock_queues("orderly", "first", &queue, run.machine.now)?;
    assert!(gets(run, "second", &queue)?);
    run.machine.count("lock passed on");
    Ok(())
}
