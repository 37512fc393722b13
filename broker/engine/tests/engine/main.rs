mod amqp;
mod breaker;
mod catalog;
mod checkpoints;
mod clock;
mod damage;
mod fifo;
mod filters;
mod formats;
mod full_disk;
mod growth;
mod held;
mod invariants;
mod jobs;
mod large_records;
mod leases;
mod listings;
mod locks;
mod memory;
mod modes;
mod names;
mod offsets;
mod packed;
mod producers;
mod rate;
mod reasons;
mod retention;
mod retries;
mod reworks;
mod sends;
mod traces;
mod unsubscribing;
mod waitlist;
mod wakeups;
mod ways_out;
mod withheld_lists;

use std::sync::Arc;
use std::time::Duration;

use reentry_engine::*;
use reentry_store::disk::{Disk, MemoryDisk};

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_mins(1);
const HOUR: Duration = Duration::from_hours(1);
const INSTANT: Duration = Duration::from_micros(1);

/// An engine on a disk in memory, with a clock that moves only when told to.
struct Broker {
    engine: Leader,
    writer: Writer,
    disk: MemoryDisk,
    now: Time,
}

#[derive(Clone, Copy)]
struct Consumer {
    group: &'static str,
    member: MemberId,
    subscription: SubscriptionId,
    want: Want<'static>,
}

fn config() -> Config {
    let store = reentry_store::Options { segment_size: 1 << 20, seed: 1, ..Default::default() };
    Config { store, ..Config::default() }
}

/// Each record then has a frame of its own.
fn without_compression() -> Config {
    let mut config = Config { default_queues: 1, ..config() };
    config.store.compresses = false;
    config
}

fn text(body: &str) -> Message {
    Message { id: format!("id-{body}"), body: body.to_owned().into(), ..Message::default() }
}

/// Its body does not shrink, so it takes its size on the disk.
fn sized(id: impl ToString, size: usize) -> Message {
    let id = id.to_string();
    let mut body = vec![0; size];
    let seed = id.bytes().fold(0_u64, |seed, byte| seed.wrapping_mul(257) ^ u64::from(byte));
    fastrand::Rng::with_seed(seed).fill(&mut body);
    Message { id, body: body.into(), ..Message::default() }
}

fn body(found: &Found) -> &str {
    std::str::from_utf8(&found.message.body).unwrap()
}

fn bodies(deliveries: &[Delivery]) -> Vec<&str> {
    deliveries.iter().map(|delivery| body(&delivery.found)).collect()
}

fn tags(expression: &str) -> Filter {
    Filter::parse(FilterSource { sql: false, expression: expression.into() }).unwrap()
}

#[track_caller]
fn assert_sound(state: &State) {
    assert_eq!(state.check().unwrap(), [""; 0]);
}

/// What `reentry check` finds.
fn examine(disk: &MemoryDisk) -> Losses {
    let survey = reentry_store::Survey::open(Arc::new(disk.clone())).unwrap();
    let (state, losses) = State::examine(survey, Arc::new(MemoryDisk::default()), config().store).unwrap();
    assert_sound(&state);
    losses
}

#[track_caller]
fn refusal<T: std::fmt::Debug>(result: Result<T>) -> Refusal {
    result.unwrap_err().refusal().unwrap()
}

impl Consumer {
    fn leasing(self, lease: Duration) -> Self {
        Self { want: Want { hold: Hold::Timed, lease: Some(lease), in_order: true, ..self.want }, ..self }
    }

    fn at_most(self, messages: usize) -> Self {
        Self { want: Want { budget: Budget { messages, ..self.want.budget }, ..self.want }, ..self }
    }
}

impl Broker {
    fn new() -> Self {
        Self::with(config())
    }

    fn with(config: Config) -> Self {
        Self::open(MemoryDisk::default(), config, Time::from_millis(1_800_000_000_000))
    }

    fn open(disk: MemoryDisk, config: Config, now: Time) -> Self {
        let (engine, writer) = Leader::open(Arc::new(disk.clone()), config, now).unwrap();
        assert_sound(&engine);
        Self { engine, writer, disk, now }
    }

    fn flush(&mut self) {
        self.engine.flush(&mut self.writer).unwrap();
    }

    fn checkpoint(&mut self) {
        let checkpoint = self.engine.checkpoint().unwrap();
        self.flush();
        self.engine.checkpoint_saved(checkpoint.save(self.engine.committed()).unwrap());
    }

    /// Cuts the power, without a flush.
    fn crash(&mut self, seed: u64) {
        assert_sound(&self.engine);
        *self = Self::open(self.disk.after_power_cut(seed), self.engine.config().clone(), self.now);
    }

    /// Restarts from a checkpoint, which must give the same state as the log alone does.
    fn restart(&mut self) {
        self.engine.end_term().unwrap();
        self.checkpoint();
        self.crash(0);
        self.assert_log_alone_gives_the_same();
    }

    fn assert_log_alone_gives_the_same(&mut self) {
        let bare = self.disk.after_power_cut(0);
        bare.remove("index").unwrap();
        assert_eq!(Self::open(bare, self.engine.config().clone(), self.now).describe(), self.describe());
    }

    fn describe(&mut self) -> String {
        let engine = &mut self.engine;
        let all = Budget { messages: usize::MAX, bytes: usize::MAX };
        let mut lines = Vec::new();
        for topic in engine.topic_names() {
            lines.push(format!("{:?}", engine.topic_report(&topic)));
        }
        for group in engine.group_names() {
            lines.push(format!("{:?}", engine.group_report(&group, self.now)));
            for list in [MessageList::Waiting, MessageList::Dead] {
                lines.push(format!(
                    "{:?}",
                    engine.list_messages(&group, list, &Selection::default(), [0; 2], all)
                ));
            }
        }
        lines.push(format!("{:?}", engine.jobs()));
        lines.join("\n")
    }

    /// The same without sizes, which depend on how a message is stored.
    fn describe_contents(&mut self) -> String {
        self.describe().split("bytes: ").map(|part| part.trim_start_matches(char::is_numeric)).collect()
    }

    fn wait(&mut self, duration: Duration) {
        self.now = self.now + duration;
        while self.engine.next_deadline().is_some_and(|deadline| deadline <= self.now) {
            self.engine.tick(self.now).unwrap();
        }
        self.flush();
    }

    /// Lets retention do all that it can, as the runtime would.
    fn sweep(&mut self) {
        let mut idle_turns = 0;
        while idle_turns < 3 {
            idle_turns = if self.engine.sweep(self.now).unwrap() { 0 } else { idle_turns + 1 };
            self.flush();
            if self.engine.store().checkpoint_is_due() {
                self.checkpoint();
            }
            if let Some(removal) = self.engine.take_removal() {
                removal.run(self.engine.committed()).unwrap();
                self.engine.files_changed().unwrap();
                idle_turns = 0;
            }
        }
    }

    /// Receives and acks all that there is, and gives the ids.
    fn drain(&mut self, consumer: Consumer) -> Vec<String> {
        let mut ids = Vec::new();
        while let batch @ [_, ..] = &self.receive(consumer)[..] {
            batch.iter().for_each(|delivery| self.ack(consumer, delivery).unwrap());
            ids.extend(batch.iter().map(|delivery| delivery.found.message.id.clone()));
        }
        ids
    }

    /// Sends the messages and has `group` fail each for good.
    fn kill(
        &mut self,
        group: &'static str,
        topic: &str,
        messages: impl IntoIterator<Item = (Message, &'static str)>,
    ) {
        let consumer = self.consumer(group, topic);
        for (message, reason) in messages {
            self.send(topic, message);
            let (handle, retry) = (self.receive_one(consumer).handle, Retry::DeadLetter);
            let failure = Failure { reason: reason.into(), retry, ..Failure::default() };
            self.engine.fail(group, handle, &failure, self.now).unwrap();
        }
        self.leave(consumer, Departure::Clean);
        self.wait(INSTANT);
    }

    fn messages_in(&self, topic: &str) -> u64 {
        self.engine.topic_report(topic).unwrap().queues.iter().map(|queue| queue.messages).sum()
    }

    fn try_send(&mut self, topic: &str, outgoing: Outgoing) -> Result<Receipt> {
        let route = self.engine.route(topic, None, self.now)?;
        let receipt = self.engine.send(route, outgoing, self.now);
        self.wait(INSTANT);
        receipt
    }

    fn send(&mut self, topic: &str, message: Message) -> Receipt {
        self.try_send(topic, Outgoing::new(message)).unwrap()
    }

    fn send_all(&mut self, topic: &str, bodies: &[&str]) {
        bodies.iter().for_each(|body| _ = self.send(topic, text(body)));
    }

    fn consumer(&mut self, group: &'static str, topic: &str) -> Consumer {
        self.consumer_with(group, topic, Mode::Lease, Filter::all(), Start::Oldest)
    }

    fn consumer_with(
        &mut self,
        group: &'static str,
        topic: &str,
        mode: Mode,
        filter: Filter,
        start: Start,
    ) -> Consumer {
        let member = self.engine.join(group, "worker", mode, None, self.now).unwrap();
        let topic = self.engine.use_topic(topic, self.now).unwrap();
        let subscription = self.engine.subscribe(member, topic, filter, start, self.now).unwrap();
        Consumer { group, member, subscription, want: Want::default() }
    }

    fn receive(&mut self, consumer: Consumer) -> Vec<Delivery> {
        loop {
            let received =
                self.engine.receive(consumer.member, consumer.subscription, &consumer.want, self.now);
            let Received { deliveries, more } = received.unwrap();
            if deliveries.is_empty() && !more {
                return Vec::new();
            }
            let deliveries = self.open_all(deliveries);
            if !deliveries.is_empty() {
                return deliveries;
            }
        }
    }

    fn open_all(&mut self, unopened: Vec<Delivery<Unopened>>) -> Vec<Delivery> {
        let (deliveries, damaged) = open_all(unopened);
        self.engine.bury(damaged, self.now).unwrap();
        deliveries
    }

    #[track_caller]
    fn receive_one(&mut self, consumer: Consumer) -> Delivery {
        <[_; 1]>::try_from(self.receive(consumer)).map(|[only]| only).expect("exactly one delivery")
    }

    fn ack(&mut self, consumer: Consumer, delivery: &Delivery) -> Result<()> {
        self.engine.ack(consumer.group, &[delivery.handle], self.now).unwrap().remove(0)
    }

    fn fail_with(&mut self, consumer: Consumer, delivery: &Delivery, retry: Retry) -> Fate {
        let failure = Failure {
            reason: format!("attempt {}", delivery.reconsume_times + 1),
            retry,
            ..Default::default()
        };
        let fate = self.engine.fail(consumer.group, delivery.handle, &failure, self.now).unwrap();
        self.flush();
        fate
    }

    fn fail(&mut self, consumer: Consumer, delivery: &Delivery) -> Fate {
        self.fail_with(consumer, delivery, Retry::Backoff)
    }

    fn leave(&mut self, consumer: Consumer, departure: Departure) {
        self.engine.leave(consumer.member, departure, self.now).unwrap();
    }

    fn set_group(&mut self, group: &str, change: GroupChange) {
        self.engine.set_group(group, change, self.now).unwrap();
    }

    fn read(&mut self, topic: &str) -> Vec<Found> {
        let topic = self.engine.find_topic(topic).unwrap();
        self.engine.read(topic, &[], &Filter::all(), Budget::default()).unwrap().open().messages
    }

    fn page(&self, group: &str, list: MessageList, from: [u64; 2], budget: Budget) -> Page {
        self.engine.list_messages(group, list, &Selection::default(), from, budget).unwrap()
    }

    fn dead_letters(&self, group: &str) -> Vec<Found> {
        self.page(group, MessageList::Dead, [0; 2], Budget { messages: usize::MAX, ..Budget::default() })
            .messages
    }

    /// Lag, in flight and retrying.
    fn counts(&self, group: &str) -> [u64; 3] {
        let report = &self.engine.group_report(group, self.now).unwrap().subscriptions[0];
        [report.lag, report.in_flight, report.retrying]
    }

    /// What a member of the group finds in the first queue, from the group's position to the end.
    fn pull_and_commit(&mut self, consumer: Consumer, topic: &str) -> Vec<Found> {
        let (topic, reader) = (self.engine.find_topic(topic).unwrap(), consumer.subscription);
        let mut all = Vec::new();
        loop {
            let position = self.engine.position(reader, 0).unwrap();
            let budget = Budget { messages: 1, ..Budget::default() };
            let pulled =
                self.engine.pull(topic, Some(reader), 0, position, &Filter::all(), budget).unwrap().open();
            if pulled.next == position {
                return all;
            }
            self.engine.commit(reader, 0, pulled.next, self.now).unwrap();
            all.extend(pulled.messages);
        }
    }

    fn was_woken(&mut self, consumer: Consumer) -> bool {
        self.engine.take_woken().contains(&Interest::Subscription(consumer.subscription))
    }
}
