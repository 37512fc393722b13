//! Remembers what each producer may still resend, so that a resend is stored once.

use std::collections::BTreeMap;
use std::time::Duration;

pub(crate) use crate::model::snapshot::Producers;
use crate::model::snapshot::{Producer, SendRun};
use crate::model::{Address, ClockStep, Result, Sequence, Time, require};

/// How long a silent producer is remembered. Time during which the broker was down does not count.
const MEMORY: Duration = Duration::from_hours(1);
/// This is far more than a producer's buffer holds. It bounds one that never reports progress.
const MAX_RUNS: usize = 1 << 18;

impl SendRun {
    fn address(&self, nth: u64) -> Address {
        Address::from(self.first).at(self.first.offset + nth)
    }
}

impl Producer {
    fn address_of(&self, number: u64) -> Option<Address> {
        let (first, run) = self.runs.range(..=number).next_back()?;
        (number - first < run.count).then(|| run.address(number - first))
    }

    fn add(&mut self, number: u64, address: Address) {
        if let Some((first, run)) = self.runs.iter_mut().next_back()
            && first.checked_add(run.count) == Some(number)
            && run.address(run.count) == address
        {
            run.count += 1;
        } else {
            self.runs.insert(number, SendRun { first: address.into(), count: 1 });
        }
    }

    fn forget_settled_runs(&mut self) {
        while let Some((first, run)) = self.runs.first_key_value() {
            let end = first.saturating_add(run.count);
            if end > self.settled_below && self.runs.len() <= MAX_RUNS {
                break;
            }
            self.settled_below = self.settled_below.max(end);
            self.runs.pop_first();
        }
    }
}

impl Producers {
    /// Where this send is stored already, if it is.
    pub(crate) fn find(&self, sequence: Sequence) -> Result<Option<Address>> {
        let own = self.by_user.get(&sequence.user).and_then(|user| user.by_id.get(&sequence.producer));
        // The producer may have begun before the broker had users, or before it logged them.
        let earlier = self.anonymous.get(&sequence.producer);
        for producer in own.into_iter().chain(earlier) {
            require!(
                sequence.number >= producer.settled_below,
                StaleResend,
                "the producer has already given up or been answered for send {}",
                sequence.number
            );
            if let Some(address) = producer.address_of(sequence.number) {
                return Ok(Some(address));
            }
        }
        Ok(None)
    }

    pub(in crate::state) fn add(&mut self, sequence: Sequence, address: Address, now: Time) {
        if now.since(Time(self.last_sweep)) >= MEMORY {
            self.forget_silent(now);
        }
        let list = match sequence.user {
            0 => &mut self.anonymous,
            user => &mut self.by_user.entry(user).or_default().by_id,
        };
        let producer = list.entry(sequence.producer).or_default();
        producer.last_heard = now.0;
        producer.settled_below = producer.settled_below.max(sequence.settled_below);
        producer.add(sequence.number, address);
        producer.forget_settled_runs();
    }

    pub(in crate::state) fn follow_clock(&mut self, step: ClockStep) {
        self.last_sweep = step.apply(Time(self.last_sweep)).0;
        for producer in self.lists().flat_map(BTreeMap::values_mut) {
            producer.last_heard = step.apply(Time(producer.last_heard)).0;
        }
    }

    /// After a restart, gives every producer its full time to come back.
    pub(in crate::state) fn keep_all(&mut self, now: Time) {
        self.last_sweep = now.0;
    }

    fn forget_silent(&mut self, now: Time) {
        for list in self.lists() {
            list.retain(|_, producer| now.since(Time(producer.last_heard)) < MEMORY);
        }
        self.by_user.retain(|_, user| !user.by_id.is_empty());
        self.last_sweep = now.0;
    }

    fn lists(&mut self) -> impl Iterator<Item = &mut BTreeMap<u64, Producer>> {
        self.by_user.values_mut().map(|user| &mut user.by_id).chain([&mut self.anonymous])
    }
}
