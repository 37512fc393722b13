//! The real store and engine on a simulated disk and clock, under random work and faults. A model
//! of the manual judges every answer. A seed replays exactly, and `SEEDS=FROM..TO` chooses the seeds.
//! With `PRINT_EFFECTS=1`, a run prints what happens in it.
//!
//! - `users/` has one file for each kind of user. `users/mod.rs` says how to add an operation.
//! - `rules/` has what the broker must do by itself: end leases, expire messages and so on.
//! - `model.rs` is what the broker should have, and `audit.rs` compares that with what it has.
//! - `machine.rs` opens the engine, carries its batches to the disk and cuts the power.
//! - `run.rs` is one seed from start to end.
//! - `meter.rs` fails a call that does too much work.
//! - `full_disk.rs` and `upheavals.rs` have runs of their own, with thousands of messages from `work.rs`.
//! - `outages.rs` has runs of the outage breaker, with rates, reasons and a redrive to another topic.

mod audit;
mod full_disk;
mod machine;
mod meter;
mod model;
mod outages;
mod replica;
mod rules;
mod run;
mod upheavals;
mod users;
mod versions;
mod work;

use std::collections::BTreeSet;
use std::ops::Range;
use std::panic::{RefUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use machine::Tally;
use run::Run;

/// So many seeds are enough for every effect to happen.
const DEFAULT_SEEDS: u64 = 80;

fn chosen_seeds(by_default: u64) -> Range<u64> {
    let Ok(seeds) = std::env::var("SEEDS") else { return 0..by_default };
    let (from, to) = seeds.split_once("..").expect("SEEDS is FROM..TO");
    from.parse().unwrap()..to.parse().unwrap()
}

/// Runs the seeds on every core, and stops at the first that fails.
fn run_all(seeds: Range<u64>, run: impl Fn(u64) + Sync + RefUnwindSafe) {
    let next = AtomicU64::new(seeds.start);
    let work = || {
        loop {
            let seed = next.fetch_add(1, Relaxed);
            if seed >= seeds.end {
                return;
            }
            if catch_unwind(|| run(seed)).is_err() {
                next.store(seeds.end, Relaxed);
                panic!("to replay: SEEDS={seed}..{}", seed + 1);
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(work);
        }
    });
}

#[test]
fn every_seed_follows_the_model() {
    let seeds = chosen_seeds(DEFAULT_SEEDS);
    let totals = Mutex::new(Tally::new());
    run_all(seeds.clone(), |seed| {
        for (effect, count) in Run::through(seed).machine.tally {
            *totals.lock().unwrap().entry(effect).or_default() += count;
        }
    });
    let totals = totals.into_inner().unwrap();
    println!("seeds {seeds:?}: {totals:#?}");

    let listed: BTreeSet<&str> = users::ALL.iter().flat_map(|user| user.effects).copied().collect();
    let happened: BTreeSet<&str> = totals.into_keys().collect();
    let unlisted = Vec::from_iter(happened.difference(&listed));
    assert!(unlisted.is_empty(), "no user lists the effects {unlisted:?}");
    // A run in which something never happens proves nothing about it.
    if seeds.start == 0 && seeds.end >= DEFAULT_SEEDS {
        let missing = Vec::from_iter(listed.difference(&happened));
        assert!(missing.is_empty(), "these never happened: {missing:?}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..3 {
        let files = || Run::through(seed).machine.files();
        assert!(files() == files(), "seed {seed} wrote other files the second time");
    }
}
