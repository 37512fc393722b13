//! The cap on a group's deliveries.

use crate::*;

fn capped(rate: u32, topics: &[&str], messages: u32) -> Broker {
    let mut broker = Broker::with(Config { default_queues: 1, ..config() });
    broker.set_group("g", GroupChange { rate: Some(rate), ..GroupChange::default() });
    for topic in topics {
        let route = broker.engine.route(topic, None, broker.now).unwrap();
        for number in 0..messages {
            broker.engine.send(route, Outgoing::new(text(&number.to_string())), broker.now).unwrap();
        }
    }
    broker.flush();
    broker
}

#[test]
fn consumers_that_only_wait_to_be_woken_get_the_rate_and_share_it_among_topics() {
    for rate in [3, 70, 1000] {
        let mut broker = capped(rate, &["t", "u"], 20 * rate);
        let consumers = [broker.consumer("g", "t"), broker.consumer("g", "u")];
        let mut counts = consumers.map(|consumer| broker.drain(consumer).len() as u32);
        let end = broker.now + 20 * SECOND;
        while let Some(next) = broker.engine.next_deadline().filter(|&next| next <= end) {
            broker.wait(next.since(broker.now));
            let woken = broker.engine.take_woken();
            for (consumer, count) in consumers.into_iter().zip(&mut counts) {
                if woken.contains(&Interest::Subscription(consumer.subscription)) {
                    *count += broker.drain(consumer).len() as u32;
                }
            }
        }
        let total: u32 = counts.iter().sum();
        assert!((20 * rate..=20 * rate + rate / 10 + 2).contains(&total), "{total} at a rate of {rate}");
        assert!(counts.iter().all(|&count| count > total / 4), "{counts:?}");
    }
}

#[test]
fn a_long_rest_saves_up_nothing_and_zero_lifts_the_cap() {
    let mut broker = capped(100, &["t"], 1000);
    let consumer = broker.consumer("g", "t");
    broker.wait(HOUR);
    assert_eq!(broker.drain(consumer).len(), 10);
    broker.set_group("g", GroupChange { rate: Some(0), ..GroupChange::default() });
    assert_eq!(broker.drain(consumer).len(), 990);
}

#[test]
fn a_pull_pays_only_for_what_its_filter_lets_through() {
    let mut broker = capped(1, &["t"], 1000);
    broker.send("t", Message { tag: "wanted".into(), ..text("last") });
    let consumer = broker.consumer_with("g", "t", Mode::Offset, Filter::all(), Start::Oldest);
    let filter = Filter::parse(FilterSource { sql: true, expression: "TAGS = 'wanted'".into() }).unwrap();
    let mut pulled = broker.pull_as_member(consumer, "t", 0, &filter);
    for _ in 0..1000 / 128 {
        pulled = broker.pull_as_member(consumer, "t", pulled.next, &filter);
    }
    assert_eq!(body(&pulled.messages[0]), "last");
    assert_eq!(broker.engine.allowance(consumer.subscription, 0, Budget::default(), broker.now).messages, 0);
}
