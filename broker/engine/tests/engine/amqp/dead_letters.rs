//! Dead-lettering at least once, through long waits and restarts.

use super::*;

fn arguments(strategy: &str) -> [(&'static str, AMQPValue); 5] {
    [
        ("x-queue-type", name("quorum")),
        ("x-message-ttl", 0.into()),
        ("x-dead-letter-exchange", name("")),
        ("x-dead-letter-routing-key", name("target")),
        ("x-dead-letter-strategy", name(strategy)),
    ]
}

#[test]
fn letters_wait_for_their_target_through_restarts_and_past_the_retention_period() {
    let (mut broker, host) = with_host();
    broker.declare(&host, "q", &arguments("at-least-once"), false);
    for size in 1..=700 {
        broker.publish(&host, "", "q", size);
    }
    broker.wait(100 * HOUR);
    broker.sweep();
    broker.restart();
    assert_eq!(broker.ready(&host, "q"), 0);

    broker.declare(&host, "target", &[], false);
    broker.wait(SECOND);
    broker.restart();
    assert_eq!(broker.ready(&host, "target"), 700);
    assert!(broker.dead_letters("q").is_empty());
    assert_eq!(broker.get(&host, "target").unwrap().found.message.body.len(), 1);
}

#[test]
fn letters_wait_for_room_in_a_full_target() {
    let (mut broker, host) = with_host();
    broker.declare(&host, "q", &arguments("at-least-once"), false);
    let limit = [("x-max-length", 1.into()), ("x-overflow", name("reject-publish"))];
    broker.declare(&host, "target", &limit, false);
    for size in 1..=3 {
        broker.publish(&host, "", "q", size);
    }
    broker.wait(INSTANT);
    for size in 1..=3 {
        assert_eq!(broker.dead_letters("q").len(), 3 - size);
        assert_eq!(broker.get(&host, "target").unwrap().found.message.body.len(), size);
        broker.wait(SECOND);
    }
    assert_eq!(broker.ready(&host, "target"), 0);
}

#[test]
fn a_queue_takes_up_the_strategy_when_it_is_declared_with_it_again() {
    let (mut broker, host) = with_host();
    broker.declare(&host, "q", &arguments("at-most-once"), false);
    broker
        .engine
        .bind(&host, "amq.fanout", "", BindTo::Queue("q"), &FieldTable::default(), broker.now)
        .unwrap();
    broker.publish(&host, "amq.fanout", "", 1);
    broker.wait(INSTANT);
    broker.declare(&host, "q", &arguments("at-least-once"), false);
    broker.publish(&host, "amq.fanout", "", 2);
    broker.wait(INSTANT);
    broker.restart();
    broker.declare(&host, "target", &[], false);
    broker.wait(SECOND);
    assert_eq!(broker.get(&host, "target").unwrap().found.message.body.len(), 2);
    assert_eq!(broker.dead_letters("q").len(), 1);
}

#[test]
fn a_queue_that_backs_off_keeps_to_its_delivery_limit() {
    let (mut broker, host) = with_host();
    let arguments =
        [("x-queue-type", name("quorum")), ("x-delivery-limit", 2.into()), ("x-reentry-retry", true.into())];
    broker.declare(&host, "q", &arguments, false);
    broker.publish(&host, "", "q", 1);
    for _ in 0..3 {
        let delivery = broker.get(&host, "q");
        broker.answer(delivery, Answer::Nack { requeue: true });
        broker.wait(HOUR);
    }
    assert_eq!(broker.dead_letters("q").len(), 1);
}

#[test]
fn a_message_that_expires_and_is_redriven_before_its_commit_waits_for_that() {
    let (mut broker, host) = with_host();
    let to_nowhere = [("x-dead-letter-exchange", name("")), ("x-dead-letter-routing-key", name("missing"))];
    broker.declare(&host, "q", &to_nowhere, false);
    broker.flush();
    let mut properties = Properties::default();
    properties.set(reentry_engine::amqp::Field::Expiration, Some(b"0"));
    let publication = Publication::new(String::new(), "q".into(), properties, "m".into()).unwrap();
    broker.engine.publish(&host, publication, broker.now).unwrap();
    broker.now = broker.now + SECOND;
    broker.engine.tick(broker.now).unwrap();
    let job = broker
        .engine
        .start_job("q", NewJob::new(Action::Redrive, Selection::default(), 0), broker.now)
        .unwrap();
    broker.engine.tick(broker.now).unwrap();
    assert_eq!(broker.engine.job(job.id).unwrap().progress.done, 1);

    assert!(broker.get(&host, "q").is_none());
    broker.flush();
    assert!(broker.get(&host, "q").is_some());
}
