//! Whole nodes in one thread: the real store, engine and Raft, with a paused clock, disks in memory and a
//! network that fails. `SEEDS=FROM..TO` chooses the seeds, and `PRINT_EFFECTS=1` prints what happens.
//!
//! A seed chooses the faults and the work, but Raft draws its own timeouts. So a seed that has failed may
//! need several tries to fail again.
//!
//! - `network.rs` is the network, and each node's clock and threads.
//! - `node.rs` does for a node what the broker does: it joins, follows, and leads.
//! - `work.rs` is what clients do on the leader, and `history.rs` judges all that they are told.
//! - `world.rs` starts, stops and compares the nodes.
//! - `chaos.rs` has the random runs, and `reports.rs` the faults that other brokers have had.
//! - `rules.rs` has what a commit, a checkpoint and a seed promise.
//! - `damage.rs` spoils files, and checks that they are repaired.
//! - `room.rs` has the disks that are small or stall, and `operations.rs` what an operator does.

mod chaos;
mod damage;
mod history;
mod network;
mod node;
mod operations;
mod reports;
mod room;
mod rules;
mod work;
mod world;

use std::cell::Cell;
use std::ops::Range;
use std::sync::Once;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

thread_local! {
    static HAS_PANICKED: Cell<bool> = const { Cell::new(false) };
}

fn chosen_seeds(by_default: u64) -> Range<u64> {
    let Ok(seeds) = std::env::var("SEEDS") else { return 0..by_default };
    let (from, to) = seeds.split_once("..").expect("SEEDS is FROM..TO");
    from.parse().unwrap()..to.parse().unwrap()
}

/// Tokio catches the panic of a task, so the run has to ask.
fn require_no_panic() {
    assert!(!HAS_PANICKED.get(), "a task has panicked");
}

fn run_one(run: impl Future<Output = ()>) {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            HAS_PANICKED.set(true);
            usual(panic);
        }));
    });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(run);
    require_no_panic();
}

/// Runs the seeds on every core, and stops at the first that fails.
fn run_all(by_default: u64, run: impl AsyncFn(u64) + Sync) {
    let seeds = chosen_seeds(by_default);
    let next = AtomicU64::new(seeds.start);
    let work = || {
        while let seed = next.fetch_add(1, Relaxed)
            && seed < seeds.end
        {
            if std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| run_one(run(seed)))).is_err() {
                next.store(seeds.end, Relaxed);
                panic!("to try again: SEEDS={seed}..{}", seed + 1);
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(work);
        }
    });
}
