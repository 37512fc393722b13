//! The promise: through seeded random work and power cuts, every committed message is consumed or
//! dies exactly once, no committed ack is undone, counts are exact, nothing is early, and message
//! groups keep their order.

use std::collections::BTreeMap;

use crate::*;

const LIMIT: u32 = 2;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Expected {
    lane: Option<u8>,
    failures: u32,
    not_before: Time,
    acked: bool,
}

impl Expected {
    fn is_settled(&self) -> bool {
        self.acked || self.failures > LIMIT
    }
}

/// By the message's number.
type Model = BTreeMap<u32, Expected>;

struct Run {
    broker: Broker,
    consumer: Consumer,
    random: fastrand::Rng,
    model: Model,
    /// The model as of the last commit. Nothing is written between commits, so a crash returns to it.
    committed: Model,
    held: Vec<Delivery>,
}

fn number(found: &Found) -> u32 {
    body(found).parse().unwrap()
}

impl Run {
    fn commit(&mut self, wait: Duration) {
        self.broker.wait(wait);
        self.committed = self.model.clone();
    }

    fn send(&mut self) {
        let number = self.model.len() as u32;
        let lane = self.random.choice([None, None, Some(1), Some(2)]).unwrap();
        let delay = if lane.is_none() && self.random.bool() {
            self.random.u32(..20) * SECOND
        } else {
            Duration::ZERO
        };
        let message_group = lane.map_or(String::new(), |lane| lane.to_string());
        let message = Message { message_group, ..text(&number.to_string()) };
        let (engine, now) = (&mut self.broker.engine, self.broker.now);
        let route = engine.route("t", None, now).unwrap();
        engine.send(route, Outgoing { timing: Timing::After(delay), ..Outgoing::new(message) }, now).unwrap();
        self.model.insert(number, Expected { lane, not_before: now + delay, ..Expected::default() });
    }

    fn receive(&mut self) {
        for delivery in self.broker.receive(self.consumer.at_most(self.random.usize(1..6))) {
            let (number, now) = (number(&delivery.found), self.broker.now);
            let expected = self.model[&number];
            assert!(
                !expected.is_settled() && now >= expected.not_before,
                "{number}: {expected:?} at {now:?}"
            );
            assert_eq!(delivery.reconsume_times, expected.failures, "{number}");
            assert!(
                self.held.iter().all(|held| held.found.address != delivery.found.address),
                "{number} twice"
            );
            let mut earlier = self.model.range(..number).map(|(_, earlier)| earlier);
            assert!(
                earlier.all(|it| it.lane.is_none() || it.lane != expected.lane || it.is_settled()),
                "{number}"
            );
            self.held.push(delivery);
        }
    }

    fn settle(&mut self) {
        let Some(nth) = self.random.choice(0..self.held.len()) else { return };
        let (delivery, now) = (self.held.swap_remove(nth), self.broker.now);
        let expected = self.model.get_mut(&number(&delivery.found)).unwrap();
        match self.random.u8(..5) {
            0 => self.broker.engine.release("g", &[delivery.handle], Duration::ZERO, now).unwrap(),
            1 | 2 => expected.acked = self.broker.ack(self.consumer, &delivery).is_ok(),
            _ => {
                self.broker.engine.fail("g", delivery.handle, &Failure::default(), now).unwrap();
                expected.failures += 1;
                expected.not_before = now + if expected.failures == 1 { 10 * SECOND } else { 30 * SECOND };
            }
        }
    }

    fn crash(&mut self) {
        self.broker.crash(self.random.u64(..));
        self.broker.assert_log_alone_gives_the_same();
        self.consumer = self.broker.consumer("g", "t");
        (self.model, self.held) = (self.committed.clone(), Vec::new());
    }
}

#[test]
fn random_work_through_power_cuts_follows_the_model() {
    for seed in 0..25 {
        let store = reentry_store::Options { index_cache_bytes: 4 * 4096, ..config().store };
        let mut broker = Broker::with(Config { max_reconsume_times: LIMIT, store, ..config() });
        let consumer = broker.consumer("g", "t");
        let random = fastrand::Rng::with_seed(seed);
        let mut run =
            Run { broker, consumer, random, model: Model::new(), committed: Model::new(), held: Vec::new() };
        println!("seed {seed}");
        run.commit(INSTANT);
        for _ in 0..800 {
            match run.random.u8(..100) {
                0..25 => run.send(),
                25..45 => run.receive(),
                45..80 => run.settle(),
                80..97 => {
                    let wait = Duration::from_millis(run.random.u64(..4000));
                    run.commit(wait);
                }
                97..99 => {
                    run.broker.checkpoint();
                    run.commit(INSTANT);
                }
                _ => run.crash(),
            }
        }
        for _ in 0..2000 {
            run.commit(SECOND);
            run.receive();
            run.settle();
        }
        assert!(run.model.values().all(Expected::is_settled), "a message was lost");
        let mut dead: Vec<u32> = run.broker.dead_letters("g").iter().map(number).collect();
        dead.sort_unstable();
        let exhausted =
            run.model.iter().filter(|(_, expected)| expected.failures > LIMIT).map(|(&number, _)| number);
        assert_eq!(dead, exhausted.collect::<Vec<_>>());
        assert_eq!(run.broker.counts("g"), [0; 3]);
    }
}
