//! Deletions, resets, purges and switches of any size are done in bounded steps, which go on after a crash.

use amq_protocol::types::AMQPValue;
use reentry_engine::amqp::{Answer, Host, Properties, Publication};

use crate::*;

/// With this quota a record changes four rows.
const SMALL_QUOTA: u64 = 128;
/// A call stops at the first step that ends beyond its quota, and a step may be a whole record.
const MOST_WORK: u64 = 4 * SMALL_QUOTA + WORK_OF_PACK;
/// Any record may be the one that ends a pack, which is then compressed.
const WORK_OF_PACK: u64 = 256;
const MANY: usize = 400;

impl Broker {
    fn with_quota(work_per_call: u64) -> Self {
        Self::with(Config { work_per_call, default_queues: 1, ..config() })
    }

    /// Makes one call, and fails if it overruns.
    #[track_caller]
    fn bounded<T>(&mut self, call: impl FnOnce(&mut Leader, Time) -> Result<T>) -> T {
        let (value, work) = work::measure(|| call(&mut self.engine, self.now).unwrap());
        assert!(work <= MOST_WORK, "one call did {work} units of work");
        value
    }

    fn has_steps_left(&self) -> bool {
        self.engine.next_deadline().is_some_and(|deadline| deadline <= self.now)
    }

    /// Takes all steps that are left. Now and then it checks the state, or cuts the power.
    fn finish_steps(&mut self) {
        let mut steps = 0;
        while self.has_steps_left() {
            self.bounded(Leader::tick);
            steps += 1;
            match steps {
                2 => assert_sound(&self.engine),
                3 => {
                    self.flush();
                    self.crash(0);
                }
                5 => self.restart(),
                _ => {}
            }
        }
        assert!(steps > 5, "the work was too small to be interrupted");
        assert_sound(&self.engine);
    }

    /// The group `g` fails `count` messages of the topic `t`, and then has no member.
    pub fn with_retries(count: usize) -> (Self, SubscriptionId) {
        let mut broker = Self::with_quota(SMALL_QUOTA);
        let subscription = broker.fail_many(count, Duration::ZERO);
        (broker, subscription)
    }

    /// The same on any broker, with a pause after each failure.
    pub fn fail_many(&mut self, count: usize, pause: Duration) -> SubscriptionId {
        let consumer = self.consumer("g", "t");
        for number in 0..count {
            self.send("t", sized(number, 8));
            let delivery = self.receive_one(consumer);
            self.fail_with(consumer, &delivery, Retry::After(HOUR));
            self.now = self.now + pause;
        }
        self.leave(consumer, Departure::Clean);
        consumer.subscription
    }

    fn receive_all(&mut self, consumer: Consumer) -> Vec<Delivery> {
        let mut all = Vec::new();
        while let batch @ [_, ..] = &self.receive(consumer)[..] {
            all.extend_from_slice(batch);
        }
        all
    }
}

fn ids(deliveries: &[Delivery]) -> Vec<usize> {
    deliveries.iter().map(|delivery| delivery.found.message.id.parse().unwrap()).collect()
}

#[test]
fn a_deleted_group_frees_its_name_at_once_and_its_retries_in_steps() {
    let (mut broker, _) = Broker::with_retries(MANY);
    broker.bounded(|engine, now| engine.delete_group("g", now));
    assert_eq!(broker.engine.group_names(), []);

    let successor = broker.consumer("g", "t");
    assert_eq!(broker.receive(successor)[0].reconsume_times, 0);
    broker.finish_steps();
    assert_eq!(broker.messages_in(SCHEDULE_TOPIC), 0);
    assert_eq!(broker.counts("g"), [MANY as u64, 0, 0]);
}

#[test]
fn a_deleted_topic_goes_although_retention_runs_between_the_steps() {
    let (mut broker, _) = Broker::with_retries(MANY);
    broker.bounded(|engine, now| engine.delete_topic("t", now));
    assert_eq!(refusal(broker.engine.find_topic("t")), Refusal::TopicNotFound);
    (0..20).for_each(|_| _ = broker.engine.sweep(broker.now).unwrap());
    assert_sound(&broker.engine);
    broker.finish_steps();
    broker.now = broker.now + 100 * HOUR;
    broker.sweep();
    assert_eq!(broker.messages_in(SCHEDULE_TOPIC), 0);
    assert_sound(&broker.engine);
}

#[test]
fn a_retry_of_a_deleted_subscription_goes_with_its_message() {
    let (mut broker, _) = Broker::with_retries(MANY);
    broker.engine.delete_topic("t", broker.now).unwrap();
    assert!(broker.messages_in(SCHEDULE_TOPIC) > MANY as u64 / 2);
    broker.sweep();
    assert_eq!(broker.messages_in(SCHEDULE_TOPIC), 0);
    assert_sound(&broker.engine);
}

#[test]
fn a_reset_keeps_earlier_retries_and_delivers_nothing_until_it_is_done() {
    let (mut broker, subscription) = Broker::with_retries(MANY);
    let consumer = broker.consumer("g", "t");
    broker.bounded(|engine, now| engine.reset(subscription, 0, 100, now));
    assert!(broker.engine.is_reworking_group("g"));
    assert_eq!(broker.engine.position(subscription, 0).unwrap(), 100);
    assert!(broker.receive(consumer).is_empty());

    broker.finish_steps();
    assert_eq!(broker.counts("g"), [300, 0, 100]);
    let consumer = broker.consumer("g", "t");
    assert_eq!(ids(&broker.receive_all(consumer)), Vec::from_iter(100..MANY));
}

#[test]
fn a_consumer_that_was_turned_away_is_woken_at_the_end() {
    let (mut broker, subscription) = Broker::with_retries(MANY);
    let consumer = broker.consumer("g", "t");
    broker.engine.reset(subscription, 0, 0, broker.now).unwrap();
    assert!(broker.receive(consumer).is_empty());
    while broker.engine.is_reworking_group("g") {
        broker.engine.take_woken();
        broker.bounded(Leader::tick);
    }
    assert!(broker.was_woken(consumer));
}

#[test]
fn a_switch_to_offsets_knows_the_position_at_once_and_keeps_each_ack() {
    let mut broker = Broker::with_quota(SMALL_QUOTA);
    let consumer = broker.consumer("g", "t").leasing(HOUR);
    for number in 0..MANY {
        broker.send("t", sized(number, 8));
    }
    for delivery in broker.receive_all(consumer).iter().step_by(2) {
        broker.ack(consumer, delivery).unwrap();
    }
    broker.leave(consumer, Departure::Clean);

    broker.bounded(|engine, now| engine.join("g", "puller", Mode::Offset, None, now));
    assert_eq!(broker.engine.position(consumer.subscription, 0).unwrap(), 1);
    assert!(broker.engine.allowance(consumer.subscription, 0, Budget::default(), broker.now).is_spent());
    broker.finish_steps();
    let pulled = broker.pull_and_commit(consumer, "t");
    let pulled = Vec::from_iter(pulled.iter().map(|found| found.address.offset));
    assert_eq!(pulled, Vec::from_iter((1..MANY as u64).step_by(2)));
}

#[test]
fn a_commit_over_many_retries_takes_steps_and_shows_at_once() {
    let (mut broker, _) = Broker::with_retries(MANY);
    broker.engine.join("g", "puller", Mode::Offset, None, broker.now).unwrap();
    broker.wait(2 * HOUR);
    let retries = broker.consumer_with("g", "%RETRY%g", Mode::Offset, Filter::all(), Start::Oldest);
    broker.bounded(|engine, now| engine.commit(retries.subscription, 0, MANY as u64, now));
    assert_eq!(broker.engine.position(retries.subscription, 0).unwrap(), MANY as u64);
    broker.finish_steps();
    assert_eq!(broker.counts("g"), [0, 0, 0]);
}

#[test]
fn a_switch_to_leases_takes_the_retries_back_from_the_retry_topic() {
    let (mut broker, _) = Broker::with_retries(MANY);
    let puller = broker.engine.join("g", "puller", Mode::Offset, None, broker.now).unwrap();
    broker.wait(2 * HOUR);
    assert_eq!(broker.messages_in("%RETRY%g"), MANY as u64);
    broker.engine.leave(puller, Departure::Clean, broker.now).unwrap();

    broker.bounded(|engine, now| engine.join("g", "worker", Mode::Lease, None, now));
    broker.finish_steps();
    assert_eq!(broker.messages_in("%RETRY%g"), 0);
    let consumer = broker.consumer("g", "t");
    assert_eq!(ids(&broker.receive_all(consumer)), Vec::from_iter(0..MANY));
}

#[test]
fn a_member_that_leaves_with_many_messages_gives_them_back_in_steps_and_in_order() {
    let mut broker = Broker::with_quota(SMALL_QUOTA);
    let consumer = broker.consumer("g", "t");
    for number in 0..MANY + 1 {
        if number == MANY {
            assert_eq!(broker.receive_all(consumer).len(), MANY);
        }
        broker.send("t", sized(number, 8));
    }
    let other = broker.consumer("g", "t");
    broker.bounded(|engine, now| engine.leave(consumer.member, Departure::Clean, now));
    assert!(broker.receive(other).is_empty());
    while broker.has_steps_left() {
        broker.bounded(Leader::tick);
    }
    assert_eq!(ids(&broker.receive_all(other)), Vec::from_iter(0..MANY + 1));
}

fn publish_numbers(broker: &mut Broker, host: &Host, count: usize, properties: &Properties) {
    for number in 0..count {
        let publication =
            Publication::new("".into(), "q".into(), properties.clone(), number.to_string().into());
        broker.engine.publish(host, publication.unwrap(), broker.now).unwrap();
    }
    broker.flush();
}

#[test]
fn a_purge_spares_what_a_consumer_had_and_what_comes_later() {
    let mut broker = Broker::with_quota(SMALL_QUOTA);
    let host = broker.engine.open_host("/", broker.now).unwrap();
    broker.declare(&host, "q", &[("x-message-ttl", AMQPValue::LongInt(3_600_000))], false);
    publish_numbers(&mut broker, &host, MANY, &Properties::default());
    let mut held = Vec::from_iter((0..MANY).map(|_| broker.get(&host, "q").unwrap().handle));
    let kept = held.pop().unwrap();
    broker.engine.answer(held, Answer::Nack { requeue: true }, broker.now).unwrap();
    broker.wait(INSTANT);

    assert_eq!(broker.bounded(|engine, now| engine.purge_queue(&host, "q", now)), MANY as u64 - 1);
    broker.engine.answer([kept], Answer::Nack { requeue: true }, broker.now).unwrap();
    publish_numbers(&mut broker, &host, 1, &Properties::default());
    broker.finish_steps();
    let left = std::iter::from_fn(|| broker.get(&host, "q")).collect::<Vec<_>>();
    assert_eq!(bodies(&left), [&(MANY - 1).to_string(), "0"]);
}

#[test]
fn a_topic_with_many_groups_and_a_group_with_many_topics_are_deleted_in_steps() {
    let mut broker = Broker::with_quota(SMALL_QUOTA);
    for number in 0..MANY {
        for (group, topic) in [(format!("g{number}"), "shared".into()), ("wide".into(), format!("t{number}"))]
        {
            broker.set_group(&group, GroupChange::default());
            let topic = broker.engine.use_topic(&topic, broker.now).unwrap();
            broker.engine.subscription(&group, topic, Start::Oldest, broker.now).unwrap();
        }
    }
    broker.bounded(|engine, now| engine.delete_topic("shared", now));
    broker.bounded(|engine, now| engine.delete_group("wide", now));
    assert!(broker.engine.is_reworking_topic("shared") && broker.engine.is_reworking_group("wide"));
    broker.finish_steps();
    assert_eq!(refusal(broker.engine.find_topic("shared")), Refusal::TopicNotFound);
    assert_eq!(refusal(broker.engine.group_report("wide", broker.now)), Refusal::GroupNotFound);
    assert_eq!(broker.engine.topics_of_group("g7"), []);
    assert_eq!(broker.engine.topic_report("t7").unwrap().groups, []);
}

#[test]
fn the_terms_of_a_filter_count_as_work() {
    let mut broker = Broker::new();
    let mut message = text("m");
    message.properties.insert("p".into(), "x".repeat(8000));
    for _ in 0..20 {
        broker.send("t", message.clone());
    }
    let terms = Vec::from_iter((0..650).map(|number| format!("p CONTAINS 'y{number}'")));
    let filter = Filter::parse(FilterSource { sql: true, expression: terms.join(" OR ") }).unwrap();
    let consumer = broker.consumer_with("g", "t", Mode::Lease, filter, Start::Oldest);
    let received = broker.engine.receive(consumer.member, consumer.subscription, &consumer.want, broker.now);
    assert!(received.unwrap().more);
    assert_eq!(broker.counts("g"), [19, 0, 0]);
}

#[test]
fn a_body_is_read_when_it_is_opened_and_not_by_the_engine() {
    let mut broker = Broker::new();
    broker.send("t", sized("large", 512 << 10));
    let consumer = broker.consumer("g", "t");
    let topic = broker.engine.find_topic("t").unwrap();
    let sql = Filter::parse(FilterSource { sql: true, expression: "a IS NULL".into() }).unwrap();

    let received = broker
        .bounded(|engine, now| engine.receive(consumer.member, consumer.subscription, &consumer.want, now));
    let pulled = broker.bounded(|engine, _| engine.pull(topic, None, 0, 0, &sql, Budget::default()));
    broker.engine.delete_topic("t", broker.now).unwrap();
    broker.now = broker.now + 100 * HOUR;
    broker.sweep();

    let ((deliveries, _), work_of_reading) = work::measure(|| open_all(received.deliveries));
    assert!(work_of_reading > MOST_WORK);
    assert_eq!(deliveries[0].found.message.body.len(), 512 << 10);
    assert_eq!(pulled.open().messages[0].message, deliveries[0].found.message);
}
