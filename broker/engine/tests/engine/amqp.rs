//! What the cases with a real client cannot see, or would have to wait for.

mod batches;
mod clock;
mod crowds;
mod dead_letters;
mod routing;
mod turns;

use amq_protocol::types::{AMQPValue, FieldTable};
use reentry_engine::amqp::{Answer, BindTo, Host, Properties, Publication, QueueDeclaration};

use crate::*;

pub fn name(text: &str) -> AMQPValue {
    AMQPValue::LongString(text.into())
}

impl Broker {
    pub fn declare(
        &mut self,
        host: &Host,
        name: &str,
        arguments: &[(&str, AMQPValue)],
        exclusive: bool,
    ) -> String {
        let mut table = FieldTable::default();
        arguments.iter().for_each(|(name, value)| _ = table.insert((*name).into(), value.clone()));
        let wanted =
            QueueDeclaration { name, durable: true, exclusive, auto_delete: false, arguments: &table };
        self.engine.declare_queue(host, &wanted, self.now).unwrap().name
    }

    pub fn publish(&mut self, host: &Host, exchange: &str, key: &str, size: usize) {
        let publication = Publication::new(
            exchange.into(),
            key.into(),
            Properties::default(),
            sized(self.now.0, size).body,
        );
        self.engine.publish(host, publication.unwrap(), self.now).unwrap();
        self.wait(INSTANT);
    }

    pub fn get(&mut self, host: &Host, queue: &str) -> Option<Delivery> {
        let member = self.engine.attach(host, queue, "worker", None, self.now).unwrap();
        let (received, _) = self.engine.get(member, self.now).unwrap();
        self.open_all(received.deliveries).pop()
    }

    fn ready(&mut self, host: &Host, queue: &str) -> u64 {
        self.engine.count_queue(host, queue, self.now).unwrap().messages
    }

    pub fn answer<M>(&mut self, delivery: Option<Delivery<M>>, answer: Answer) {
        self.engine.answer([delivery.unwrap().handle], answer, self.now).unwrap();
        self.wait(INSTANT);
    }
}

fn with_host() -> (Broker, Host) {
    let mut broker = Broker::new();
    let host = broker.engine.open_host("/", broker.now).unwrap();
    (broker, host)
}

#[test]
fn a_body_is_written_once_through_fan_out_and_a_retry_loop() {
    let (mut broker, host) = with_host();
    let to = |queue| [("x-dead-letter-exchange", name("")), ("x-dead-letter-routing-key", name(queue))];
    broker.declare(
        &host,
        "wait",
        &[to("work").to_vec(), vec![("x-message-ttl", 1000.into())]].concat(),
        false,
    );
    for (queue, arguments) in [("work", &to("wait")[..]), ("a", &[]), ("b", &[])] {
        broker.declare(&host, queue, arguments, false);
        broker
            .engine
            .bind(&host, "amq.fanout", "", BindTo::Queue(queue), &FieldTable::default(), broker.now)
            .unwrap();
    }
    broker.publish(&host, "amq.fanout", "", 600_000);
    for _ in 0..5 {
        let delivery = broker.get(&host, "work");
        broker.answer(delivery, Answer::Reject { requeue: false });
        broker.wait(SECOND - 2 * INSTANT);
        assert!(broker.get(&host, "work").is_none());
        broker.restart();
        broker.wait(INSTANT);
    }
    assert!(
        ["work", "a", "b"]
            .iter()
            .all(|queue| broker.get(&host, queue).unwrap().found.message.body.len() == 600_000)
    );
    assert!(broker.engine.store().room().used < 800_000);
}

#[test]
fn an_opted_in_queue_walks_all_sixteen_retries() {
    let (mut broker, host) = with_host();
    broker.declare(&host, "q", &[("x-reentry-retry", true.into())], false);
    broker.publish(&host, "", "q", 1);
    for wait in config().default_backoff().iter().chain(&[HOUR]) {
        let delivery = broker.get(&host, "q");
        broker.answer(delivery, Answer::Nack { requeue: true });
        broker.wait(*wait - 2 * INSTANT);
        assert!(broker.get(&host, "q").is_none());
        broker.wait(INSTANT);
    }
    assert_eq!(broker.dead_letters("q")[0].origin.as_ref().unwrap().attempts.len(), 17);
}

#[test]
fn a_rejected_message_is_kept_for_the_retention_period_and_a_queue_keeps_its_own_for_ever() {
    let (mut broker, host) = with_host();
    broker.declare(&host, "q", &[], false);
    (0..2).for_each(|_| broker.publish(&host, "", "q", 1));
    let delivery = broker.get(&host, "q");
    broker.answer(delivery, Answer::Reject { requeue: false });
    for (wait, letters) in [(71 * HOUR, 1), (100 * HOUR, 0)] {
        broker.wait(wait);
        broker.sweep();
        assert_eq!(broker.dead_letters("q").len(), letters);
    }
    assert_eq!(broker.engine.count_queue(&host, "q", broker.now).unwrap().messages, 1);
}

#[test]
fn names_in_different_virtual_hosts_never_meet() {
    let mut broker = Broker::new();
    let names = [("/", "a/b"), ("a", "b"), ("/", "a%2Fb"), ("/", "%DLQ%g"), ("a/b", "c"), ("a", "b/c")].map(
        |(host, queue)| {
            let host = broker.engine.open_host(host, broker.now).unwrap();
            broker.declare(&host, queue, &[], false);
            host.full_name(queue).into_owned()
        },
    );
    assert_eq!(names, ["a%2Fb", "a/b", "a%252Fb", "%25DLQ%25g", "a%2Fb/c", "a/b%2Fc"]);
    assert_eq!(broker.engine.group_names().len(), 6);
}

#[test]
fn a_limit_of_bytes_follows_a_model_through_requeues_and_restarts() {
    let ((mut broker, host), mut random) = (with_host(), fastrand::Rng::with_seed(1));
    let limit = [("x-max-length-bytes", 1000.into()), ("x-overflow", name("reject-publish"))];
    broker.declare(&host, "q", &limit, false);
    let (mut ready, mut held, mut refusals) = (0, Vec::<Delivery>::new(), 0);
    let size_of = |delivery: &Delivery| delivery.found.message.body.len();
    for _ in 0..1500 {
        match random.u8(..100) {
            0 => {
                broker.restart();
                ready += held.drain(..).map(|delivery| size_of(&delivery)).sum::<usize>();
            }
            1..40 => {
                let (size, before) = (random.usize(1..200), broker.engine.traffic().stored);
                broker.publish(&host, "", "q", size);
                let was_taken = broker.engine.traffic().stored > before;
                assert_eq!(was_taken, ready + size <= 1000, "{size} bytes onto {ready}");
                if was_taken { ready += size } else { refusals += 1 }
            }
            40..70 => held.extend(broker.get(&host, "q").inspect(|delivery| ready -= size_of(delivery))),
            _ if held.is_empty() => {}
            _ => {
                let (delivery, requeue) = (held.swap_remove(random.usize(..held.len())), random.bool());
                ready += if requeue { size_of(&delivery) } else { 0 };
                broker.answer(Some(delivery), Answer::Reject { requeue });
            }
        }
    }
    assert!((100..500).contains(&refusals), "{refusals}");
}

#[test]
fn only_a_clean_stop_shows_that_a_message_was_never_delivered() {
    let (mut broker, host) = with_host();
    broker.declare(&host, "q", &[], false);
    broker.publish(&host, "", "q", 1);
    broker.publish(&host, "", "q", 2);
    broker.restart();
    broker.checkpoint();
    assert!(!broker.get(&host, "q").unwrap().is_redelivery);

    // The crash takes that lease, so the checkpoint is the last that the log has.
    let disk = broker.disk.after_power_cut(0);
    let mut broker = Broker::open(disk, config(), broker.now + SECOND);
    // A clean stop after the crash must not clear the doubt.
    broker.restart();
    let again = broker.get(&host, "q").unwrap();
    assert_eq!((again.found.message.body.len(), again.is_redelivery), (1, true));
}

#[test]
fn the_many_exclusive_queues_of_a_closed_connection_go_in_steps() {
    let mut broker = Broker::with(Config { work_per_call: 1000, ..config() });
    let host = broker.engine.open_host("/", broker.now).unwrap();
    for _ in 0..500 {
        broker.declare(&host, "", &[], true);
    }
    let ((), work) = work::measure(|| broker.engine.close_host(&host, broker.now).unwrap());
    assert!(work < 1500, "{work}");
    broker.wait(INSTANT);
    assert!(broker.engine.group_names().is_empty());
}
