use crate::*;

fn ids(messages: &[Found]) -> Vec<&str> {
    messages.iter().map(|found| &*found.message.id).collect()
}

impl Broker {
    pub fn run_job(&mut self, group: &str, action: Action, selection: Selection) -> Job {
        let id = self.engine.start_job(group, NewJob::new(action, selection, 0), self.now).unwrap().id;
        self.wait(INSTANT);
        self.engine.job(id).unwrap()
    }
}

#[test]
fn each_filter_selects_and_reasons_are_counted() {
    let mut broker = Broker::new();
    let first = Message { tag: "red".into(), keys: vec!["k".into()], ..text("apple") };
    broker.kill("g", "t", [(first, "stack\ntimeout\n"), (text("pear"), "refused")]);
    let between = broker.now.0;
    broker.kill("g", "u", [(text("grape"), "timeout")]);
    let none = Selection::default;
    let cases = [
        (Selection { topic: "u".into(), ..none() }, "id-grape"),
        (Selection { tag: "red".into(), ..none() }, "id-apple"),
        (Selection { key: "k".into(), ..none() }, "id-apple"),
        (Selection { ids: vec!["id-pear".into(), "id-grape".into()], ..none() }, "id-pear id-grape"),
        (Selection { since: between, ..none() }, "id-grape"),
        (Selection { until: between, ..none() }, "id-apple id-pear"),
        (Selection { reason: "time".into(), ..none() }, "id-apple id-grape"),
        (Selection { body: "ap".into(), topic: "t".into(), ..none() }, "id-apple"),
    ];
    for (selection, expected) in cases {
        let page = broker
            .engine
            .list_messages("g", MessageList::Dead, &selection, [0; 2], Budget::default())
            .unwrap();
        assert_eq!(ids(&page.messages).join(" "), expected, "{selection:?}");
    }
    let mut reasons = Reasons::default();
    broker.engine.count_reasons("g", MessageList::Dead, &none(), [0; 2], &mut reasons).unwrap();
    assert_eq!(reasons.ranked(), [("timeout".into(), 2), ("refused".into(), 1)]);
}

#[test]
fn a_redriven_message_returns_to_its_own_group_with_a_fresh_count_and_its_past() {
    let mut broker = Broker::new();
    let other = broker.consumer("other", "t");
    broker.kill("g", "t", [(text("m"), "no card")]);
    broker.drain(other);
    assert_eq!(broker.run_job("g", Action::Redrive, Selection::default()).progress.done, 1);
    assert!(broker.receive(other).is_empty() && broker.dead_letters("g").is_empty());
    broker.restart();

    let consumer = broker.consumer("g", "t");
    let delivery = broker.receive_one(consumer);
    assert_eq!((&*delivery.found.message.id, delivery.reconsume_times), ("id-m", 0));
    broker.ack(consumer, &delivery).unwrap();
    let traces = broker.engine.trace(&delivery.found).unwrap();
    let steps: Vec<_> = traces[1].steps.iter().map(|step| &step.1).collect();
    assert!(matches!(
        steps[..],
        [Happening::Failed(_, None), Happening::Worked(Action::Redrive), Happening::Acked]
    ));
    assert_eq!((&traces[0].standing, &traces[1].standing), (&Standing::Done, &Standing::Done));
}

#[test]
fn a_job_keeps_to_its_rate_goes_on_after_a_crash_and_can_be_cancelled() {
    let mut broker = Broker::new();
    broker.kill("g", "t", (0..100).map(|n| (sized(n, 1), "")));
    let id = broker
        .engine
        .start_job("g", NewJob::new(Action::Redrive, Selection::default(), 10), broker.now)
        .unwrap()
        .id;
    (0..30).for_each(|_| broker.wait(SECOND / 10));
    assert_eq!(broker.engine.job(id).unwrap().progress.done, 30);
    broker.crash(1);
    (0..30).for_each(|_| broker.wait(SECOND / 10));
    let job = broker.engine.cancel_job(id, broker.now).unwrap();
    broker.wait(HOUR);
    let consumer = broker.consumer("g", "t");
    assert_eq!(
        (job.progress.done, broker.drain(consumer).len(), broker.dead_letters("g").len()),
        (60, 60, 40)
    );
}

#[test]
fn a_job_leaves_what_dies_after_its_start_and_what_has_no_group_to_return_to() {
    let mut broker = Broker::new();
    broker.kill("g", "gone", [(text("orphan"), "")]);
    broker.engine.delete_topic("gone", broker.now).unwrap();
    broker.kill("g", "t", [(text("a"), ""), (text("b"), "")]);
    let id = broker
        .engine
        .start_job("g", NewJob::new(Action::Redrive, Selection::default(), 1), broker.now)
        .unwrap()
        .id;
    let consumer = broker.consumer("g", "t");
    for _ in 0..9 {
        broker.wait(SECOND);
        broker.receive(consumer).iter().for_each(|it| _ = broker.fail_with(consumer, it, Retry::DeadLetter));
    }
    let job = broker.engine.job(id).unwrap();
    assert_eq!((job.ended_at.is_some(), job.progress.done, job.progress.left), (true, 2, 1));
    broker.run_job("g", Action::Purge, Selection { topic: "t".into(), ..Selection::default() });
    assert_eq!(ids(&broker.dead_letters("g")), ["id-orphan"]);
}

#[test]
fn a_waiting_retry_can_be_hurried_or_cancelled() {
    let mut broker = Broker::new();
    let consumer = broker.consumer("g", "t");
    broker.send_all("t", &["hurried", "cancelled", "left"]);
    broker.receive(consumer).iter().for_each(|delivery| _ = broker.fail(consumer, delivery));
    for (action, body) in [(Action::RetryNow, "hurried"), (Action::CancelRetry, "cancelled")] {
        broker.run_job("g", action, Selection { body: body.into(), ..Selection::default() });
    }
    let hurried = broker.receive_one(consumer);
    assert_eq!((body(&hurried.found), hurried.reconsume_times), ("hurried", 1));
    broker.wait(HOUR);
    assert_eq!(bodies(&broker.receive(consumer)), ["left"]);
}

#[test]
fn a_paused_group_gets_nothing_and_is_woken_when_it_is_resumed() {
    let mut broker = Broker::new();
    let consumer = broker.consumer("g", "t");
    broker.set_group("g", GroupChange { paused: Some(true), ..GroupChange::default() });
    broker.send("t", text("m"));
    assert!(
        broker.receive(consumer).is_empty()
            && broker.engine.allowance(consumer.subscription, 0, Budget::default(), broker.now).is_spent()
    );
    broker.engine.take_woken();
    broker.set_group("g", GroupChange { paused: Some(false), ..GroupChange::default() });
    assert!(broker.was_woken(consumer) && broker.receive(consumer).len() == 1);
}

impl Broker {
    fn entries(&self, list: MessageList) -> Vec<EntryName> {
        self.page("g", list, [0; 2], Budget::default()).entries.into_iter().flatten().collect()
    }
}

fn only(entries: &[EntryName]) -> Selection {
    Selection { entries: Some(entries.iter().copied().collect()), ..Selection::default() }
}

fn as_of(end: ListEnd) -> Selection {
    Selection { as_of: Some(end), ..Selection::default() }
}

#[test]
fn a_job_on_entries_goes_on_after_a_crash_and_leaves_others_with_the_same_id() {
    let mut broker = Broker::new();
    broker.kill("g", "t", ["a", "b", "c", "d"].map(|body| (Message { id: "same".into(), ..text(body) }, "")));
    let entries = broker.entries(MessageList::Dead);
    assert_eq!(entries[0].to_string().parse::<EntryName>().unwrap(), entries[0]);
    broker
        .engine
        .start_job("g", NewJob::new(Action::Purge, only(&[entries[3], entries[0]]), 1), broker.now)
        .unwrap();
    broker.wait(INSTANT);
    broker.crash(1);
    (0..5).for_each(|_| broker.wait(SECOND));
    assert_eq!(broker.dead_letters("g").iter().map(body).collect::<Vec<_>>(), ["b", "c"]);
    broker.restart();
    assert_eq!(broker.entries(MessageList::Dead), entries[1..3]);
}

#[test]
fn what_named_a_dead_letter_names_none_that_dies_again_or_is_in_a_remade_topic() {
    let mut broker = Broker::new();
    broker.kill("g", "t", [(text("m"), "")]);
    let old =
        [only(&broker.entries(MessageList::Dead)), as_of(broker.engine.end_of_list("g", MessageList::Dead))];
    let purge_old =
        |broker: &mut Broker| old.clone().map(|it| broker.run_job("g", Action::Purge, it).progress.done);

    broker.run_job("g", Action::Redrive, old[0].clone());
    let consumer = broker.consumer("g", "t");
    let delivery = broker.receive_one(consumer);
    broker.fail_with(consumer, &delivery, Retry::DeadLetter);
    assert_eq!(purge_old(&mut broker), [0, 0]);

    broker.engine.delete_topic("%DLQ%g", broker.now).unwrap();
    broker.kill("g", "t", [(text("new"), "")]);
    assert_eq!(ids(&broker.dead_letters("g")), ["id-new"]);
    assert_eq!(purge_old(&mut broker), [0, 0]);
}

#[test]
fn a_retry_keeps_its_name_when_it_is_hurried_and_loses_it_when_it_fails_again() {
    let mut broker = Broker::new();
    let consumer = broker.consumer("g", "t");
    broker.send("t", text("m"));
    let delivery = broker.receive_one(consumer);
    broker.fail(consumer, &delivery);
    let entries = broker.entries(MessageList::Waiting);
    let old = [only(&entries), as_of(broker.engine.end_of_list("g", MessageList::Waiting))];
    for selection in old.clone() {
        assert_eq!(broker.run_job("g", Action::RetryNow, selection).progress.done, 1);
        assert_eq!(broker.entries(MessageList::Waiting), entries);
    }
    let delivery = broker.receive_one(consumer);
    broker.fail(consumer, &delivery);
    assert_eq!(old.map(|it| broker.run_job("g", Action::CancelRetry, it).progress.done), [0, 0]);
    assert_eq!(broker.counts("g"), [0, 0, 1]);
}
