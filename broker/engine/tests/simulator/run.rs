//! One seed's run: random work and faults, and then a quiet end in which everything must drain.

use std::time::Duration;

use reentry_engine::*;

use crate::audit;
use crate::machine::Machine;
use crate::model::{Claim, Group, Key, Model, Place, Presence, Sent, Stage, TAGS};
use crate::rules::{self, retention};
use crate::users::{self, Operation, Workload};
use crate::users::{amqp_admin, amqp_consumer, consumer, member, operator, puller, scheduler, transactor};
use crate::versions::Versions;

const STEPS: usize = 400;
const STEPS_BETWEEN_AUDITS: usize = 100;
/// More than one step adds to the disk, apart from the messages that it sends.
const ROOM_FOR_STEP: u64 = 16 << 10;

pub struct Run {
    pub machine: Machine,
    pub model: Model,
    pub random: fastrand::Rng,
    /// How often consumers fail a message.
    pub percent_failing: u8,
    /// Whether consumed messages may have gone early.
    pub space_was_short: bool,
    pub clock_has_drifted: bool,
    /// The time up to which the model has followed the clock.
    pub followed_until: Time,
    entry_before_step: u64,
    names_made: u64,
}

impl Run {
    pub fn through(seed: u64) -> Self {
        let mut run = Self::new(seed);
        // Few workloads to a seed keep the run short, and let its operations meet the same messages.
        let workloads: &[Workload] = match seed % 8 {
            0 => &[Workload::Topics, Workload::Amqp],
            1 | 3 | 5 => &[Workload::Amqp],
            _ => &[Workload::Topics],
        };
        run.set_up(workloads).unwrap();
        let operations = users::choose_operations(workloads, &mut run.random);
        for step in 1..=STEPS {
            let operation = run.random.choice(&operations).unwrap();
            let mut outcome = run.step(operation);
            if outcome.is_ok() && step % STEPS_BETWEEN_AUDITS == 0 {
                outcome = audit::audit(&mut run);
            }
            if let Err(error) = outcome {
                assert!(run.machine.is_sabotaged && matches!(error, Error::Store(_)), "{error}");
                run.machine.count("stopped by the disk");
                run.crash().unwrap();
            }
        }
        run.add_space().unwrap();
        run.drain().unwrap();
        audit::audit(&mut run).unwrap();
        retention::check_that_nothing_stays(&mut run).unwrap();
        run.machine.audit().unwrap();
        run
    }

    fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let machine = Machine::new(&mut random);
        Self {
            model: Model::default(),
            percent_failing: random.choice([20, 60, 90]).unwrap(),
            space_was_short: false,
            clock_has_drifted: false,
            followed_until: machine.now,
            entry_before_step: 0,
            names_made: 0,
            machine,
            random,
        }
    }

    fn set_up(&mut self, workloads: &[Workload]) -> Result<()> {
        if workloads.contains(&Workload::Topics) {
            operator::set_up(self)?;
        }
        if workloads.contains(&Workload::Amqp) {
            amqp_admin::set_up(self)?;
        }
        self.machine.sync()
    }

    /// With the last of the reserve gone, failures are not counted. The runs of `full_disk.rs` go
    /// that far, and the model does not.
    pub fn is_out_of_space(&self) -> bool {
        let room = self.machine.engine.store().room();
        room.left_with(room.spare / 8 * 7) < ROOM_FOR_STEP
    }

    fn add_space(&mut self) -> Result<()> {
        self.machine.max_disk = self.machine.max_disk.map(|bytes| 2 * bytes);
        self.crash()
    }

    fn step(&mut self, operation: &Operation) -> Result<()> {
        if self.is_out_of_space() {
            self.add_space()?;
        }
        self.entry_before_step = self.machine.engine.last_entry();
        // A synced operation takes several calls, and must not be refused after the first.
        let room = self.machine.engine.store().room();
        if operation.is_synced && (self.machine.is_sabotaged || room.left < ROOM_FOR_STEP) {
            return Ok(());
        }
        if operation.is_synced {
            self.machine.sync()?;
        }
        // An operation that is refused for space has changed nothing, in the engine or in the model.
        let outcome = (operation.act)(self);
        self.unless_disk_is_full(outcome)?;
        if operation.is_synced {
            self.machine.sync()?;
        }
        rules::tick(self)
    }

    pub fn crash(&mut self) -> Result<()> {
        let safe_entry = self.machine.restart(&mut self.random);
        self.entry_before_step = self.machine.engine.last_entry();
        audit::recover(self, safe_entry)?;
        audit::audit(self)?;
        // A crash may have come between a send-back and its commit. The puller repeats that first.
        for group in self.model.groups_where(Group::pulls) {
            puller::pull_after_restart(self, group)?;
        }
        rules::tick(self)
    }

    /// Consumes until nothing is pending.
    fn drain(&mut self) -> Result<()> {
        self.percent_failing = 0;
        for group in self.model.live_groups() {
            operator::set_paused(self, group, false)?;
        }
        amqp_admin::let_waiting_letters_through(self)?;
        for _ in 0..200 {
            self.machine.set_clock(self.machine.latest + Duration::from_secs(10));
            rules::tick(self)?;
            transactor::commit_all(self)?;
            self.machine.sync()?;
            let delivered_before = self.machine.engine.traffic().delivered;
            for group in self.model.live_groups() {
                if self.model.groups[group].is_queue() {
                    amqp_consumer::drain(self, group)?;
                } else if self.model.groups[group].pulls() {
                    puller::pull_from(self, group, usize::MAX)?;
                } else {
                    member::cover_every_tag(self, group)?;
                    consumer::drain(self, group)?;
                }
                rules::tick(self)?;
            }
            retention::sweep(self, 10)?;
            self.machine.do_chores(false)?;
            let is_quiet = self.machine.engine.traffic().delivered == delivered_before;
            if is_quiet && self.unfinished().is_empty() && !scheduler::is_any_waiting(self) {
                return Ok(());
            }
        }
        panic!("these never came: {:?}", self.unfinished());
    }

    fn unfinished(&self) -> Vec<Key> {
        let mut keys = Vec::new();
        for group in self.model.live_groups() {
            let letters_wait = self.model.groups[group].queue_rules().is_some_and(|it| it.is_at_least_once);
            let is_unfinished = |claim: &Claim| match claim.stage {
                Stage::Pending => !claim.is_optional || claim.is_retry || claim.not_before > self.machine.now,
                Stage::Dead => letters_wait || claim.appointment.is_some(),
                _ => false,
            };
            keys.extend(self.model.claims_where(group, is_unfinished));
        }
        keys
    }

    /// True once in so many times.
    pub fn one_in(&mut self, times: u8) -> bool {
        self.random.u8(..times) == 0
    }

    pub fn decides_to_fail(&mut self) -> bool {
        self.random.u8(..100) < self.percent_failing
    }

    pub fn some_seconds(&mut self, most: u64) -> Duration {
        Duration::from_millis(self.random.u64(1000..=most * 1000))
    }

    pub fn new_name(&mut self) -> String {
        self.names_made += 1;
        format!("name-{}", self.names_made)
    }

    pub fn choose_group(&mut self, wanted: impl Fn(&Group) -> bool) -> Option<usize> {
        self.random.choice(self.model.groups_where(wanted))
    }

    pub fn choose_claim(
        &mut self,
        is_wanted_group: impl Fn(&Group) -> bool,
        is_wanted: impl Fn(&Claim) -> bool,
    ) -> Option<Key> {
        let mut keys = Vec::new();
        for group in self.model.groups_where(is_wanted_group) {
            keys.extend(self.model.claims_where(group, &is_wanted));
        }
        self.random.choice(keys)
    }

    /// Makes up a message, and gives its index.
    pub fn new_message(&mut self, message_group: Option<u8>) -> usize {
        let index = self.model.messages.len();
        let size = self.random.choice([1, 40, 300, 2000, 2000, 9000]).unwrap();
        let mut body = vec![self.random.u8(..); size];
        // Some bodies shrink, and some do not.
        let random_part = self.random.choice([0, size / 2, size]).unwrap();
        self.random.fill(&mut body[..random_part]);
        body[0] = index as u8;
        let tag = self.random.choice([TAGS[0], TAGS[0], TAGS[1], TAGS[2]]).unwrap();
        self.model.messages.push(Sent { body: body.into(), tag, message_group });
        index
    }

    fn can_disk_be_full(&self) -> bool {
        self.machine.is_sabotaged || self.machine.max_disk.is_some()
    }

    /// Whether timers and the limits of queues may be overdue.
    pub fn work_waits_for_room(&self) -> bool {
        let waits = self.machine.engine.has_work_waiting_for_room();
        assert!(!waits || self.can_disk_be_full());
        waits
    }

    /// Gives nothing if the disk had no room for a send, which it may only say if it can be full.
    pub fn unless_disk_is_full<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        let value = unless_full(result)?;
        if value.is_none() {
            assert!(self.can_disk_be_full());
            self.machine.count("send refused for space");
        }
        Ok(value)
    }

    /// Notes that the engine has just put a message into a topic.
    pub fn note_place(&mut self, topic: usize, message: usize, address: Address) {
        let entry = self.machine.engine.last_entry();
        let mut presence = Versions::new(Presence::NotYet);
        presence.push(entry, Presence::There);
        let arrived_at = self.machine.now;
        let entries = self.entry_before_step.max(self.machine.engine.committed() + 1)..=entry;
        let place = Place {
            topic,
            message,
            presence,
            arrived_at,
            entries,
            was_delivered: false,
            died_in: Vec::new(),
        };
        assert!(self.model.places.insert(address, place).is_none(), "{address:?} was given twice");

        let tag = self.model.messages[message].tag;
        for group in self.model.groups_where(|group| group.topic == topic && group.wants(tag)) {
            let group = &mut self.model.groups[group];
            let ttl = group.queue_rules().and_then(|rules| rules.ttl);
            let claim = Claim { expires_at: ttl.map(|ttl| arrived_at + ttl), ..Claim::default() };
            group.claims.insert(address, Versions::new(claim));
        }
    }

    /// The same where the engine does not say at which address. The message must be there.
    pub fn find_new_place(&mut self, topic: usize, message: usize, died_in: &[String]) -> Result<Address> {
        for found in self.search(topic, message)? {
            let has_died_in = found.message.envelope.map(|envelope| envelope.died_in).unwrap_or_default();
            if !self.model.places.contains_key(&found.address) && has_died_in == died_in {
                self.note_place(topic, message, found.address);
                self.model.places.get_mut(&found.address).unwrap().died_in = has_died_in;
                return Ok(found.address);
            }
        }
        panic!("message {message} has not arrived in {}", self.model.topics[topic].name);
    }

    /// Looks a message up by its id, in the order of its places.
    pub fn search(&self, topic: usize, message: usize) -> Result<Vec<Found>> {
        let mut search = Search::new(&message.to_string());
        let mut results = Vec::new();
        while !search.is_over() {
            results.extend(self.machine.engine.search_in(&self.model.topics[topic].name, &mut search)?);
        }
        results.sort_by_key(|found| found.address);
        Ok(results)
    }

    /// The model does not know in which entry of a step a message was stored, but only the range.
    pub fn may_be_committed(&self, address: Address) -> bool {
        *self.model.places[&address].entries.start() <= self.machine.engine.committed()
    }

    pub fn is_committed(&self, address: Address) -> bool {
        *self.model.places[&address].entries.end() <= self.machine.engine.committed()
    }

    /// Notes what the engine's last call has done to a claim.
    pub fn change(&mut self, key: Key, change: impl FnOnce(&mut Claim)) {
        let mut claim = self.model.claim(key);
        change(&mut claim);
        let versions = self.model.groups[key.0].claims.get_mut(&key.1).unwrap();
        versions.push(self.machine.engine.last_entry(), claim);
    }
}

/// Checks that the engine has refused, and why.
#[track_caller]
pub fn expect_refusal<T>(result: Result<T>, expected: Refusal) -> Result<()> {
    let refusal = unless_fatal(result)?.err().and_then(|error| error.refusal());
    assert_eq!(refusal, Some(expected));
    Ok(())
}
