//! A second state that is given nothing but the leader's records. Whatever the leader's state has
//! beside what those records say shows as a difference between the two digests.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use reentry_engine::*;
use reentry_store::disk::MemoryDisk;
use reentry_store::{Batch, Location, Options};

pub struct Replica {
    state: State,
    /// What a crash of the leader could still take back, each with its log entry.
    waiting: VecDeque<(u64, Step)>,
}

enum Step {
    Apply(Location, Bytes),
    /// The leader's state had this digest after the records so far.
    Compare(u64),
}

pub fn assert_sound(state: &State) -> Result<()> {
    assert_eq!(state.check()?, [""; 0], "the state breaks its invariants");
    Ok(())
}

impl Replica {
    pub fn new() -> Self {
        let options = Options { segment_size: 8 << 10, seed: 1, ..Options::default() };
        let opened = State::open(Arc::new(MemoryDisk::default()), options).unwrap();
        Self { state: opened.state, waiting: VecDeque::new() }
    }

    pub fn receive(&mut self, batch: &Batch) {
        for entry in batch.entries() {
            let steps = entry.records().map(|(location, record)| Step::Apply(location, record));
            self.waiting.extend(steps.map(|step| (entry.id().index, step)));
        }
    }

    /// Notes what the replica must be like once it has applied all that it has received.
    pub fn expect(&mut self, leader: &State) -> Result<()> {
        self.waiting.push_back((leader.last_entry(), Step::Compare(leader.digest()?)));
        Ok(())
    }

    pub fn apply_up_to(&mut self, durable_entry: u64) {
        while let Some((_, step)) = self.waiting.pop_front_if(|(entry, _)| *entry <= durable_entry) {
            match step {
                Step::Apply(location, record) => self.state.apply(location, record).unwrap(),
                Step::Compare(digest) => {
                    assert_eq!(
                        self.state.digest().unwrap(),
                        digest,
                        "the leader's state is not what its log says"
                    );
                }
            }
        }
        assert_eq!(self.state.last_entry(), 0, "the replica has written to its own log");
    }

    /// A state that comes from a checkpoint and a replay must equal one that has seen every record.
    pub fn compare_with_recovered(&mut self, recovered: &State) -> Result<()> {
        self.apply_up_to(recovered.last_entry());
        self.waiting.clear();
        assert_eq!(
            self.state.digest().unwrap(),
            recovered.digest()?,
            "the recovered state is not what its log says"
        );
        Ok(())
    }
}
