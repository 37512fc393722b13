//! Listing and ending timers and open transactions, with no ticket.

use crate::*;

const IN_TRANSACTION: Timing = Timing::Transaction { first_check: None, checker: None };

impl Broker {
    fn withhold(&mut self, topic: &str, body: &str, timing: Timing) -> Receipt {
        let message = Message { keys: vec![format!("key-{body}")], ..text(body) };
        self.try_send(topic, Outgoing { message, timing, sequence: None }).unwrap()
    }

    fn listed(&self, topic: &str, list: MessageList) -> String {
        let page = self.page(topic, list, [0; 2], Budget::default());
        Vec::from_iter(page.messages.iter().map(body)).join(" ")
    }
}

#[test]
fn each_list_has_only_its_own_kind_and_topic() {
    let mut broker = Broker::new();
    let consumer = broker.consumer("g", "t");
    broker.withhold("t", "soon", Timing::After(SECOND));
    broker.withhold("u", "foreign", Timing::After(MINUTE));
    broker.withhold("t", "late", Timing::At(broker.now + HOUR));
    broker.withhold("t", "open", IN_TRANSACTION);
    broker.kill("other", "v", [(text("dead"), "why")]);
    broker.send("t", text("retry"));
    let delivery = broker.receive_one(consumer);
    broker.fail(consumer, &delivery);
    assert_eq!(broker.listed("t", MessageList::Timers), "soon late");
    assert_eq!(broker.listed("t", MessageList::Transactions), "open");

    let job = broker.run_job("t", Action::CancelTimer, Selection::default());
    assert_eq!((job.progress.done, job.total), (2, 2));
    assert_eq!(broker.listed("u", MessageList::Timers), "foreign");
    broker.wait(2 * HOUR);
    assert_eq!(broker.drain(consumer), ["id-retry"]);
}

#[test]
fn a_job_takes_what_was_counted_and_nothing_that_came_later() {
    let mut broker = Broker::new();
    broker.withhold("t", "a", Timing::After(MINUTE));
    broker.withhold("t", "b", Timing::After(HOUR));
    let end = broker.engine.end_of_list("t", MessageList::Timers).to_string();
    broker.withhold("t", "c", Timing::After(SECOND));
    broker.withhold("t", "d", Timing::After(HOUR));
    broker.run_job(
        "t",
        Action::CancelTimer,
        Selection { as_of: Some(end.parse().unwrap()), ..Selection::default() },
    );
    assert_eq!(broker.listed("t", MessageList::Timers), "c d");
}

#[test]
fn timers_of_one_moment_and_offset_have_different_entries() {
    let mut broker = Broker::new();
    let route = broker.engine.route("t", None, broker.now).unwrap();
    for (body, delay) in [("a", MINUTE), ("b", HOUR)] {
        let outgoing = Outgoing { timing: Timing::After(delay), ..Outgoing::new(text(body)) };
        broker.engine.send(route, outgoing, broker.now).unwrap();
    }
    let first = broker.page("t", MessageList::Timers, [0; 2], Budget::default()).entries[0];
    broker.run_job(
        "t",
        Action::CancelTimer,
        Selection { entries: Some(first.into_iter().collect()), ..Selection::default() },
    );
    assert_eq!(broker.listed("t", MessageList::Timers), "b");
}

#[test]
fn a_producer_learns_how_an_operator_has_ended_its_transaction() {
    let mut broker = Broker::new();
    let tickets = ["a", "b", "c"].map(|body| broker.withhold("t", body, IN_TRANSACTION).ticket.unwrap());
    let sql = Filter::parse(FilterSource { sql: true, expression: "KEYS = 'key-b'".into() }).unwrap();
    broker.run_job("t", Action::Commit, Selection { key: "key-a".into(), ..Selection::default() });
    broker.run_job("t", Action::Rollback, Selection { sql: Some(sql), ..Selection::default() });
    broker.restart();

    assert_eq!(Vec::from_iter(broker.read("t").iter().map(body)), ["a"]);
    assert_eq!(broker.listed("t", MessageList::Transactions), "c");
    broker.engine.end_transaction("t", tickets[0], true, broker.now).unwrap();
    assert_eq!(
        refusal(broker.engine.end_transaction("t", tickets[1], true, broker.now)),
        Refusal::InvalidTicket
    );
}

#[test]
fn a_filter_that_cannot_apply_is_refused() {
    let mut broker = Broker::new();
    broker.withhold("t", "a", Timing::After(HOUR));
    let by_reason =
        NewJob::new(Action::CancelTimer, Selection { reason: "x".into(), ..Selection::default() }, 0);
    assert_eq!(refusal(broker.engine.start_job("t", by_reason, broker.now)), Refusal::IllegalFilter);
    let all = NewJob::new(Action::CancelTimer, Selection::default(), 0);
    assert_eq!(refusal(broker.engine.start_job("misspelt", all, broker.now)), Refusal::TopicNotFound);
}
