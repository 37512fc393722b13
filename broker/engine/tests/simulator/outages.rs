//! A group with the outage breaker, whose consumer fails everything at times, with restarts.
//!
//! No healthy message may die, and each must come in the end. A poison message must die, with the reasons
//! that its consumer gave, and a redrive to another topic must bring it there once.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use reentry_engine::*;
use reentry_store::Options;
use reentry_store::disk::MemoryDisk;

use crate::machine::{Machine, ROOMY};
use crate::model::EVERYTHING;

const GROUP: &str = "billing";
const TOPIC: &str = "orders";
const QUEUES: u32 = 2;
const LIMIT: u32 = 3;
const TURN: Duration = Duration::from_millis(200);
const MOST_TURNS_TO_END: usize = 5000;

struct Run {
    machine: Machine,
    random: fastrand::Rng,
    mode: Mode,
    rate: u32,
    has_message_groups: bool,
    is_down: bool,
    sent: u32,
    unconsumed: BTreeSet<String>,
    poison: BTreeSet<String>,
    /// The last message that each message group has consumed.
    last_in_order: BTreeMap<String, u32>,
}

impl Run {
    fn new(seed: u64) -> Result<Self> {
        let mut random = fastrand::Rng::with_seed(seed);
        let store =
            Options { segment_size: 64 << 10, checkpoint_bytes: 32 << 10, seed, ..Options::default() };
        let config = Config {
            default_queues: QUEUES,
            retention: Duration::from_secs(20),
            seal_key: SealKey([7; 16]),
            store,
            ..Config::default()
        };
        let mut machine = Machine::with(config, MemoryDisk::default(), ROOMY);
        let rate = random.choice([0, 0, 100]).unwrap();
        let change = GroupChange {
            breaker: Some(true),
            rate: Some(rate),
            max_reconsume_times: Some(LIMIT),
            backoff: Some(vec![Duration::from_secs(3)]),
            ..GroupChange::default()
        };
        machine.engine.set_group(GROUP, change, machine.now)?;
        let mode = if seed.is_multiple_of(2) { Mode::Lease } else { Mode::Offset };
        Ok(Self {
            machine,
            mode,
            rate,
            has_message_groups: mode == Mode::Lease && random.bool(),
            random,
            is_down: false,
            sent: 0,
            unconsumed: BTreeSet::new(),
            poison: BTreeSet::new(),
            last_in_order: BTreeMap::new(),
        })
    }

    fn send(&mut self, is_poison: bool) -> Result<()> {
        self.sent += 1;
        let id = self.sent.to_string();
        if is_poison { &mut self.poison } else { &mut self.unconsumed }.insert(id.clone());
        let message_group =
            if self.has_message_groups { self.random.u8(..).to_string() } else { String::new() };
        let message = Message { id, body: "order".into(), message_group, ..Message::default() };
        let route = self.machine.engine.route(TOPIC, None, self.machine.now)?;
        self.machine.engine.send(route, Outgoing::new(message), self.machine.now).map(drop)
    }

    fn subscribe(&mut self, topic: &str) -> Result<(MemberId, SubscriptionId, TopicId)> {
        let Machine { engine, now, .. } = &mut self.machine;
        let member = engine.join(GROUP, "worker", self.mode, Some(Duration::from_mins(2)), *now)?;
        let topic = engine.set_topic(topic, None, None, *now)?;
        Ok((member, engine.subscribe(member, topic, Filter::all(), Start::Oldest, *now)?, topic))
    }

    fn give_reason(&mut self, id: &str) -> Result<()> {
        let attempts = self.machine.engine.attempts_at(GROUP, id)?;
        self.machine.engine.give_reason(attempts, &format!("cannot bill {id}"), self.machine.now)
    }

    /// Does what the consumer does with a message. `fail` reports a failure, and it gives whether it has called that.
    fn handle(&mut self, message: &Message, fail: impl FnOnce(&mut Machine) -> Result<()>) -> Result<bool> {
        if !self.is_down && !self.poison.contains(&message.id) {
            if self.unconsumed.remove(&message.id) && self.has_message_groups {
                let number = message.id.parse().unwrap();
                let before = self.last_in_order.insert(message.message_group.clone(), number);
                assert!(before < Some(number), "message {number} came after {before:?}");
            }
            return Ok(false);
        }
        let is_reason_late = self.random.bool();
        if !is_reason_late {
            self.give_reason(&message.id)?;
        }
        fail(&mut self.machine)?;
        if is_reason_late {
            self.give_reason(&message.id)?;
        }
        Ok(true)
    }

    fn receive(&mut self) -> Result<usize> {
        let (member, subscription, _) = self.subscribe(TOPIC)?;
        let received =
            self.machine.engine.receive(member, subscription, &Want::default(), self.machine.now)?;
        let (deliveries, _) = open_all(received.deliveries);
        for &Delivery { ref found, handle, .. } in &deliveries {
            let fail = |machine: &mut Machine| {
                machine.engine.fail(GROUP, handle, &Failure::default(), machine.now).map(drop)
            };
            if !self.handle(&found.message, fail)? {
                self.machine.engine.ack(GROUP, &[handle], self.machine.now)?.remove(0)?;
            }
        }
        Ok(deliveries.len())
    }

    fn pull(&mut self, topic: &str, queue: u32) -> Result<usize> {
        let (_, subscription, topic) = self.subscribe(topic)?;
        let Machine { engine, now, .. } = &mut self.machine;
        let budget = engine.allowance(subscription, queue, Budget::default(), *now);
        let position = engine.position(subscription, queue)?;
        let pulled = engine.pull(topic, Some(subscription), queue, position, &Filter::all(), budget)?;
        engine.charge_pull(&pulled, *now);
        let pulled = pulled.open();
        engine.note_pulled(&pulled, *now);
        for found in &pulled.messages {
            let fail = |machine: &mut Machine| {
                machine
                    .engine
                    .send_back(GROUP, "worker", found.address, &Failure::default(), machine.now)
                    .map(drop)
            };
            self.handle(&found.message, fail)?;
        }
        self.machine.engine.commit(subscription, queue, pulled.next, self.machine.now)?;
        Ok(pulled.messages.len())
    }

    fn consume(&mut self) -> Result<usize> {
        if self.mode == Mode::Lease {
            return Ok(self.receive()? + self.receive()?);
        }
        let retry_topic = format!("{RETRY_PREFIX}{GROUP}");
        let mut queues = Vec::from_iter((0..QUEUES).map(|queue| (TOPIC, queue)).chain([(&*retry_topic, 0)]));
        self.random.shuffle(&mut queues);
        queues.into_iter().map(|(topic, queue)| self.pull(topic, queue)).sum()
    }

    fn breaker(&self) -> Result<BreakerReport> {
        Ok(self.machine.engine.group_report(GROUP, self.machine.now)?.breaker.unwrap())
    }

    fn turn(&mut self, sends: usize) -> Result<()> {
        for _ in 0..sends {
            self.send(false)?;
        }
        self.machine.sync()?;
        let was_open = self.breaker()?.state == BreakerState::Open;
        let delivered = self.consume()?;
        assert!(delivered <= 1 || !was_open || !self.is_down, "an open breaker let {delivered} through");
        assert!(self.rate == 0 || delivered as u32 <= self.rate / 10, "{delivered} came at once");
        self.machine.pass_time(TURN)?;
        if self.random.u8(..150) == 0 {
            let opened_at = self.breaker()?.opened_at;
            self.machine.restart(&mut self.random);
            assert_eq!(self.breaker()?.opened_at, opened_at);
        }
        Ok(())
    }

    fn dead_letters(&self) -> Result<Vec<Found>> {
        Ok(self
            .machine
            .engine
            .list_messages(GROUP, MessageList::Dead, &Selection::default(), [0; 2], EVERYTHING)?
            .messages)
    }

    fn run_to_end(&mut self) -> Result<()> {
        for _ in 0..MOST_TURNS_TO_END {
            self.turn(0)?;
            if self.unconsumed.is_empty() && self.dead_letters()?.len() >= self.poison.len() {
                return Ok(());
            }
        }
        panic!("{:?} never came, or {:?} never died: {:?}", self.unconsumed, self.poison, self.breaker());
    }

    fn check_dead_letters(&self) -> Result<()> {
        let letters = self.dead_letters()?;
        assert_eq!(BTreeSet::from_iter(letters.iter().map(|letter| letter.message.id.clone())), self.poison);
        for Found { message, origin, .. } in letters {
            let attempts = origin.unwrap().attempts;
            assert_eq!(attempts.iter().filter(|attempt| !attempt.is_forgiven).count() as u32, LIMIT + 1);
            assert!(
                attempts.iter().all(|attempt| attempt.reason == format!("cannot bill {}", message.id)),
                "{attempts:?}"
            );
        }
        Ok(())
    }

    /// The power is cut while the job runs.
    fn move_dead_letters(&mut self) -> Result<()> {
        let Machine { engine, now, .. } = &mut self.machine;
        let rescue = engine.use_topic("rescue", *now)?;
        engine.set_group("rescuers", GroupChange::default(), *now)?;
        engine.subscription("rescuers", rescue, Start::Oldest, *now)?;
        if self.random.bool() {
            engine.delete_group(GROUP, *now)?;
            engine.delete_topic(TOPIC, *now)?;
        }
        let job = NewJob { to_topic: "rescue".into(), ..NewJob::new(Action::Move, Selection::default(), 1) };
        let id = engine.start_job(GROUP, job, *now)?.id;
        self.machine.sync()?;
        while self.machine.engine.job(id)?.ended_at.is_none() {
            self.machine.finish_due_work()?;
            self.machine.write()?;
            self.machine.restart(&mut self.random);
            self.machine.pass_time(TURN)?;
        }
        let moved = self.machine.engine.read(rescue, &[], &Filter::all(), EVERYTHING)?.open().messages;
        let mut ids = Vec::from_iter(moved.into_iter().map(|found| found.message.id));
        ids.sort();
        assert_eq!(ids, Vec::from_iter(self.poison.iter().cloned()));
        assert_eq!(self.machine.engine.count_dead_letters(GROUP), 0);
        Ok(())
    }

    fn through(seed: u64) -> Result<()> {
        let mut run = Self::new(seed)?;
        for _ in 0..3 {
            run.send(true)?;
            for is_down in [false, true] {
                run.is_down = is_down;
                for _ in 0..run.random.usize(10..200) {
                    run.turn(2)?;
                }
            }
            run.machine.audit()?;
        }
        run.is_down = false;
        run.run_to_end()?;
        run.check_dead_letters()?;
        run.move_dead_letters()?;
        run.machine.audit()?;
        run.machine.sync()
    }
}

#[test]
fn no_outage_makes_a_dead_letter() {
    crate::run_all(crate::chosen_seeds(8), |seed| Run::through(seed).unwrap());
}
