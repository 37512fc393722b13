//! Reasons that come apart from their failures, and how reasons are counted.

use amq_protocol::types::FieldTable;
use reentry_engine::amqp::{Answer, Field, Properties, Publication};

use crate::*;

impl Broker {
    fn give_reason(&mut self, id: &str, reason: &str) -> Result<()> {
        let attempts = self.engine.attempts_at("g", id)?;
        self.engine.give_reason(attempts, reason, self.now)
    }

    fn reasons_of_first(&self, list: MessageList) -> Vec<String> {
        let origin = self.page("g", list, [0; 2], Budget::default()).messages.remove(0).origin.unwrap();
        origin.attempts.into_iter().map(|attempt| attempt.reason).collect()
    }

    fn counted_reasons(&self) -> Vec<(String, u64)> {
        let mut reasons = Reasons::default();
        self.engine
            .count_reasons("g", MessageList::Dead, &Selection::default(), [0; 2], &mut reasons)
            .unwrap();
        reasons.ranked()
    }
}

#[test]
fn a_reason_may_come_before_or_after_its_failure() {
    let mut broker = Broker::new();
    let consumer = broker.consumer("g", "t");
    broker.send("t", text("a"));
    let first = broker.receive_one(consumer);
    broker.give_reason("id-a", "余额不足").unwrap();
    broker.fail(consumer, &first);
    broker.wait(HOUR);
    let second = broker.receive_one(consumer);
    broker.fail(consumer, &second);
    broker.wait(HOUR);
    let third = broker.receive_one(consumer);
    broker.fail_with(consumer, &third, Retry::DeadLetter);
    let entry = broker.page("g", MessageList::Dead, [0; 2], Budget::default()).entries;
    let died_at = broker.now;
    broker.wait(SECOND);
    broker.give_reason("id-a", "declined").unwrap();

    broker.leave(consumer, Departure::Clean);
    broker.restart();
    assert_eq!(broker.reasons_of_first(MessageList::Dead), ["余额不足", "attempt 2", "declined"]);
    assert_eq!(broker.dead_letters("g")[0].origin.as_ref().unwrap().attempts[2].time, died_at);
    assert_eq!(broker.page("g", MessageList::Dead, [0; 2], Budget::default()).entries, entry);
    assert_eq!(examine(&broker.disk).damage, [""; 0]);
}

#[test]
fn a_reason_ends_with_its_lease() {
    let mut broker = Broker::new();
    let consumer = broker.consumer("g", "t");
    broker.send("t", text("a"));
    let first = broker.receive_one(consumer);
    assert_eq!(refusal(broker.give_reason("id-a", " \n")), Refusal::BodyEmpty);
    broker.give_reason("id-a", "stale").unwrap();
    broker.engine.release("g", &[first.handle], Duration::ZERO, broker.now).unwrap();
    let second = broker.receive_one(consumer);
    broker.fail(consumer, &second);
    assert_eq!(broker.reasons_of_first(MessageList::Waiting), ["attempt 1"]);
}

#[test]
fn only_the_end_of_a_huge_reason_is_searched_for_its_last_line() {
    let padding = "\tat é\n".repeat(100_000);
    for (reason, shown) in [
        (format!("first\n{padding}last\n\tat x"), "last"),
        (format!("first\n{padding}too far from the end\n{padding}"), "first"),
    ] {
        let mut broker = Broker::new();
        broker.kill("g", "t", [(text("a"), &*reason.leak())]);
        assert_eq!(broker.counted_reasons(), [(shown.into(), 1)]);
    }
}

#[test]
fn a_long_traceback_keeps_its_last_line() {
    let mut broker = Broker::new();
    let traceback = format!("Traceback:\n{}ValueError: 余额不足\n", "  File \"é.py\", line 7\n".repeat(100));
    broker.kill("g", "t", [(text("a"), &*traceback.leak())]);
    assert_eq!(broker.counted_reasons(), [("ValueError: 余额不足".into(), 1)]);
    let kept = broker.reasons_of_first(MessageList::Dead).remove(0);
    assert!(kept.starts_with("Traceback:") && kept.len() <= 1024);
}

#[test]
fn it_explains_a_lease_that_runs_out() {
    let mut broker = Broker::new();
    let consumer = broker.consumer("g", "t").leasing(10 * SECOND);
    broker.send("t", text("a"));
    broker.receive_one(consumer);
    broker.give_reason("id-a", "no database").unwrap();
    broker.wait(10 * SECOND);
    assert_eq!(broker.reasons_of_first(MessageList::Waiting), ["no database"]);
}

#[test]
fn by_offset_it_is_for_the_delivery_that_may_be_under_way() {
    let mut broker = Broker::with(Config { default_queues: 1, ..config() });
    broker.consumer_with("g", "t", Mode::Offset, Filter::all(), Start::Oldest);
    let address = broker.send("t", text("a")).address;
    broker.engine.send_back("g", "worker", address, &Failure::default(), broker.now).unwrap();
    broker.give_reason("id-a", "first, and late").unwrap();
    broker.wait(HOUR);
    broker.give_reason("id-a", "second, and early").unwrap();
    let retry = broker.read("%RETRY%g")[0].address;
    broker.engine.send_back("g", "worker", retry, &Failure::default(), broker.now).unwrap();
    assert_eq!(broker.reasons_of_first(MessageList::Waiting), ["first, and late", "second, and early"]);
}

#[test]
fn a_reason_for_no_attempt_is_refused_and_logs_nothing() {
    let mut broker = Broker::new();
    let consumer = broker.consumer("g", "t");
    broker.send("t", Message { keys: vec!["key".into()], ..text("done") });
    broker.drain(consumer);
    broker.send("t", text("unread"));
    broker.kill("other", "u", [(text("foreign"), "its own")]);
    let before = broker.describe();
    for id in ["id-done", "id-unread", "id-foreign", "key", "nothing"] {
        assert_eq!(refusal(broker.give_reason(id, "why")), Refusal::MessageNotFound, "{id}");
    }
    assert_eq!(
        broker.engine.attempts_at("nobody", "id-done").err().unwrap().refusal(),
        Some(Refusal::GroupNotFound)
    );
    assert_eq!(broker.describe(), before);
}

#[test]
fn the_topic_of_reasons_cannot_be_made() {
    let mut broker = Broker::new();
    for name in ["REENTRY_REASONS", "shop%REENTRY_REASONS"] {
        assert_eq!(refusal(broker.engine.route(name, None, broker.now)), Refusal::IllegalTopic);
        assert_eq!(refusal(broker.engine.set_topic(name, None, None, broker.now)), Refusal::IllegalTopic);
    }
    broker.send("MY_REENTRY_REASONS", text("a"));
}

#[test]
fn an_amqp_message_that_has_a_reason_shows_it() {
    let mut broker = Broker::new();
    let host = broker.engine.open_host("/", broker.now).unwrap();
    broker.declare(&host, "g", &[], false);
    let mut headers = FieldTable::default();
    headers.insert("x-exception-message".into(), crate::amqp::name("could not bill\ncard declined"));
    let encoded =
        amq_protocol::types::generation::gen_field_table(&headers)(Vec::new().into()).unwrap().write;
    let mut properties = Properties::default();
    properties.set(Field::Headers, Some(&encoded[4..]));
    let publication = Publication::new(String::new(), "g".into(), properties, "order".into()).unwrap();
    broker.engine.publish(&host, publication, broker.now).unwrap();
    broker.wait(INSTANT);
    let delivery = broker.get(&host, "g");
    broker.answer(delivery, Answer::Reject { requeue: false });
    assert_eq!(broker.counted_reasons(), [("card declined".into(), 1)]);
}

#[test]
fn codes_tell_reasons_apart_however_many_other_numbers_they_have() {
    let cases = [
        ("order {n}: HTTP 400", "order #: HTTP 400"),
        ("order {n}: HTTP 503", "order #: HTTP 503"),
        ("HTTP Error 502 after {n} ms", "HTTP Error 502 after # ms"),
        ("HTTP/1.1 429 for {n}", "HTTP/1.1 429 for #"),
        ("status=404, order {n}", "status=404, order #"),
        ("HTTP 500 {n}", "HTTP 500 #"),
        (
            "Failed: {n}\n\tat a.B(B.java:1)\nCaused by: Timeout {n}\n\tat a.C(C.java:2)\n\t... 3 more",
            "Caused by: Timeout #",
        ),
    ];
    let mut broker = Broker::new();
    for (reason, _) in cases {
        let reasons = (10..30).map(|number| &*reason.replace("{n}", &number.to_string()).leak());
        broker.kill("g", "t", reasons.map(|reason| (text("a"), reason)));
    }
    let mut expected = cases.map(|(_, shown)| (shown.to_owned(), 20));
    expected.sort();
    assert_eq!(broker.counted_reasons(), expected);
    let one_kind = Selection { exact_reason: Some("order #: HTTP 503".into()), ..Selection::default() };
    assert_eq!(broker.run_job("g", Action::Purge, one_kind).progress.done, 20);
}
