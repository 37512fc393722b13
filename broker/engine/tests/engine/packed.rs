//! Messages that arrive together are compressed together and share rows. Each is still a message of its own.

use crate::retention::{RETENTION, capped};
use crate::*;

const BATCH: u64 = 500;

fn sequence(number: u64) -> Sequence {
    Sequence { producer: 77, number, settled_below: number / BATCH * BATCH, user: 0 }
}

fn id(number: u64) -> String {
    format!("{:032X}", u128::from_be_bytes(sequence(number).id()))
}

fn log_line(number: u64) -> String {
    let mut random = fastrand::Rng::with_seed(number);
    let (host, path) = (random.u16(..), random.choice(["/api/orders", "/static/img", "/search"]).unwrap());
    let time = format!("04/Jan/2027:12:{:02}:{:02} +0000", number / 60_000, number / 1000 % 60);
    let request = format!("GET {path}/{} HTTP/1.1", random.u16(..));
    format!(r#"10.0.{}.{} - - [{time}] "{request}" 200 {}"#, host >> 8, host & 255, random.u16(..))
}

impl Broker {
    /// Sends them in batches, as Reentry's client does. Gives the bytes of their bodies.
    fn send_lines(&mut self, numbers: std::ops::Range<u64>) -> usize {
        let mut bytes = 0;
        for first in numbers.clone().step_by(BATCH as usize) {
            let route = self.engine.route("t", None, self.now).unwrap();
            for number in first..numbers.end.min(first + BATCH) {
                let message = Message { body: log_line(number).into(), ..Message::default() };
                bytes += message.body.len();
                let outgoing = Outgoing { sequence: Some(sequence(number)), ..Outgoing::new(message) };
                self.engine.send(route, outgoing, self.now).unwrap();
            }
            self.wait(INSTANT);
        }
        bytes
    }

    fn bodies_with_id(&self, id: &str) -> Vec<String> {
        let (mut search, mut bodies) = (Search::new(id), Vec::new());
        while !search.is_over() {
            bodies.extend(self.engine.search(&mut search).unwrap().map(|found| body(&found).to_owned()));
        }
        bodies
    }

    fn ack_all(&mut self, consumer: Consumer) {
        while let batch @ [_, ..] = &self.receive(consumer)[..] {
            let handles = Vec::from_iter(batch.iter().map(|delivery| delivery.handle));
            self.engine.ack(consumer.group, &handles, self.now).unwrap();
        }
    }
}

#[test]
fn an_access_log_takes_under_three_fifths_of_its_size() {
    let mut broker = Broker::new();
    let sent = broker.send_lines(0..30_000);
    broker.checkpoint();
    let used = broker.engine.store().room().used;
    assert!((used as usize) < sent / 5 * 3, "{used} bytes for {sent}");
}

#[test]
fn each_message_of_a_batch_is_found_once_by_its_id() {
    let mut broker = Broker::new();
    broker.send_lines(0..200);
    broker.send_lines(203..210);
    for _ in 0..2 {
        for number in 0..215 {
            let was_sent = number < 200 || (203..210).contains(&number);
            assert_eq!(
                broker.bodies_with_id(&id(number)),
                Vec::from_iter(was_sent.then(|| log_line(number)))
            );
        }
        broker.restart();
    }
}

#[test]
fn one_failed_message_of_a_batch_stays_with_its_id_when_the_others_and_their_segment_go() {
    let mut broker = Broker::with(Config { default_queues: 1, ..config() });
    let consumer = broker.consumer("g", "t");
    broker.send_lines(0..30_000);
    let first = broker.receive(consumer);
    let forever = Failure { retry: Retry::After(1000 * HOUR), ..Failure::default() };
    broker.engine.fail("g", first[20].handle, &forever, broker.now).unwrap();
    for delivery in first.iter().filter(|delivery| delivery.found.address.offset != 20) {
        broker.ack(consumer, delivery).unwrap();
    }
    broker.ack_all(consumer);
    broker.wait(RETENTION + HOUR);
    broker.sweep();

    assert_eq!(broker.messages_in("t"), 1);
    assert!(broker.engine.store().segment_from(0).unwrap().number > 1);
    assert_eq!([19, 20].map(|number| broker.bodies_with_id(&id(number))), [vec![], vec![log_line(20)]]);
    broker.restart();
}

#[test]
fn consumed_messages_go_by_the_span() {
    let mut broker = Broker::new();
    let consumer = broker.consumer("g", "t");
    broker.send_lines(0..20_000);
    broker.ack_all(consumer);
    broker.wait(RETENTION + HOUR);
    let ((), work) = work::measure(|| broker.sweep());
    assert_eq!((broker.messages_in("t"), broker.engine.traffic().expired), (0, 20_000));
    assert!(work < 2 * 20_000, "{work}");
}

#[test]
fn a_backlog_with_many_short_keys_is_not_relocated_on_a_full_disk() {
    let mut broker = capped(16 << 20);
    broker.consumer("g", "t");
    let keys = Vec::from_iter((0..50).map(|number| number.to_string()));
    let route = broker.engine.route("t", None, broker.now).unwrap();
    let message = Message { keys, ..text("m") };
    while broker.engine.send(route, Outgoing::new(message.clone()), broker.now).is_ok() {}
    broker.wait(SECOND);
    for _ in 0..1000 {
        broker.engine.sweep(broker.now).unwrap();
        broker.flush();
        if broker.engine.store().checkpoint_is_due() {
            broker.checkpoint();
        }
    }
    assert_eq!(broker.engine.traffic().relocated, 0);
}

#[test]
fn consuming_most_of_a_full_disk_frees_most_of_it() {
    let mut broker = capped(32 << 20);
    let consumer = broker.consumer("g", "consumed");
    broker.consumer("stopped", "kept");
    let send_ten = |broker: &mut Broker, first: u64| {
        let sent = (first..first + 10).try_for_each(|number| {
            let body = String::from_iter((0..20).map(|line| log_line(20 * number + line)));
            let message = Message { id: number.to_string(), body: body.into(), ..Message::default() };
            let topic = if number % 10 < 7 { "consumed" } else { "kept" };
            let route = broker.engine.route(topic, None, broker.now)?;
            broker.engine.send(route, Outgoing::new(message), broker.now).map(drop)
        });
        broker.wait(INSTANT);
        sent.is_ok()
    };
    let fill = |broker: &mut Broker| (0..).step_by(10).take_while(|&first| send_ten(broker, first)).count();
    let at_first = fill(&mut broker);
    broker.ack_all(consumer);
    let mut later = 0;
    for _ in 0..10 {
        broker.wait(2 * SECOND);
        broker.sweep();
        later += fill(&mut broker);
    }
    assert!(later > at_first / 2, "{at_first}, and then {later}");
}
