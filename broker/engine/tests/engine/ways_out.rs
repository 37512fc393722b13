//! Redriving to another topic, dead letters that have outlasted their group or topic, and what a reset would do.

use crate::amqp::name;
use crate::*;

impl Broker {
    fn move_all_to(&mut self, topic: &str) -> Result<JobId> {
        let job = NewJob { to_topic: topic.into(), ..NewJob::new(Action::Move, Selection::default(), 0) };
        let id = self.engine.start_job("g", job, self.now)?.id;
        self.wait(INSTANT);
        Ok(id)
    }

    /// The topic and the standing of each life that a search finds.
    fn lives(&self, id: &str) -> Vec<(String, Vec<Standing>)> {
        let mut search = Search::new(id);
        let mut lives = Vec::new();
        while !search.is_over() {
            if let Some(found) = self.engine.search(&mut search).unwrap() {
                let traces = self.engine.trace(&found).unwrap();
                lives.push((
                    found.topic.to_string(),
                    traces.into_iter().map(|trace| trace.standing).collect(),
                ));
            }
        }
        lives.sort_by(|one, other| one.0.cmp(&other.0));
        lives
    }

    fn effect_of_reset(&self, start: Start) -> (u64, u64) {
        let subscription = self.engine.view_group("g", self.now).unwrap().subscriptions().next().unwrap();
        let ResetEffect { skipped, repeated } = subscription.effect_of_reset(start).unwrap();
        (skipped, repeated)
    }
}

#[test]
fn a_moved_letter_keeps_its_id_and_order_and_its_trace_says_so() {
    let mut broker = Broker::new();
    let in_order = |body| (Message { message_group: "7".into(), ..text(body) }, "why");
    broker.kill("g", "t", ["a", "b", "c"].map(in_order));
    let rescuer = broker.consumer("rescuers", "rescue");
    broker.move_all_to("rescue").unwrap();
    broker.send("rescue", in_order("d").0);

    assert_eq!(
        broker.lives("id-a"),
        [("rescue".into(), vec![Standing::Unread]), ("t".into(), vec![Standing::Moved])]
    );
    assert_eq!(broker.drain(rescuer), ["id-a", "id-b", "id-c", "id-d"]);
    assert_eq!(broker.counts("g"), [0; 3]);
    assert!(broker.dead_letters("g").is_empty());
}

#[test]
fn letters_of_a_deleted_group_and_topic_stay_in_sight_and_have_a_way_out() {
    let mut broker = Broker::new();
    broker.kill("g", "t", [(text("a"), "why")]);
    broker.set_group("h", GroupChange::default());
    broker.kill("f", "u", [(text("b"), "why")]);
    broker.engine.delete_topic("t", broker.now).unwrap();
    broker.engine.delete_group("g", broker.now).unwrap();
    broker.wait(100 * HOUR);
    broker.sweep();
    broker.restart();

    let names_after = |after| {
        let mut names = Vec::new();
        let visit = |name: &Arc<str>| {
            names.push(name.to_string());
            Ok(())
        };
        broker.engine.visit_names(Names::GroupsAndDeleted, after, visit).unwrap();
        names.join(" ")
    };
    assert_eq!([names_after(""), names_after("f"), names_after("g")], ["f g h", "g h", "h"]);
    assert_eq!(broker.lives("id-a"), [("t".into(), vec![Standing::Dead])]);

    let rescuer = broker.consumer("rescuers", "rescue");
    broker.move_all_to("rescue").unwrap();
    broker.sweep();
    assert_eq!(broker.lives("id-a"), [("rescue".into(), vec![Standing::Unread])]);
    assert_eq!(broker.drain(rescuer), ["id-a"]);
    assert_sound(&broker.engine);
}

#[test]
fn letters_go_only_to_a_topic_of_users_that_exists() {
    let mut broker = Broker::new();
    broker.kill("g", "t", [(text("a"), "why")]);
    assert_eq!(refusal(broker.move_all_to("misspelt")), Refusal::TopicNotFound);
    for own in ["%DLQ%g", SCHEDULE_TOPIC, REASONS_TOPIC] {
        assert_eq!(refusal(broker.move_all_to(own)), Refusal::IllegalTopic);
    }
    assert_eq!(broker.dead_letters("g").len(), 1);
}

#[test]
fn a_move_waits_for_a_queue_that_is_full() {
    let mut broker = Broker::new();
    broker.kill("g", "t", ["a", "b", "c"].map(|body| (text(body), "why")));
    let host = broker.engine.open_host("/", broker.now).unwrap();
    broker.declare(&host, "q", &[("x-max-length", 2.into()), ("x-overflow", name("reject-publish"))], false);
    let job = broker.move_all_to("q").unwrap();
    broker.wait(MINUTE);
    assert_eq!(broker.engine.job(job).unwrap().progress.done, 2);
    broker.get(&host, "q").unwrap();
    broker.wait(MINUTE);
    assert_eq!(broker.engine.job(job).unwrap().progress.done, 3);
}

#[test]
fn a_letter_that_could_never_arrive_stays_and_holds_up_no_other() {
    let mut broker = Broker::new();
    broker.kill("g", "t", [(sized("large", 500), "why"), (text("small"), "why")]);
    let host = broker.engine.open_host("/", broker.now).unwrap();
    broker.declare(
        &host,
        "q",
        &[("x-max-length-bytes", 100.into()), ("x-overflow", name("reject-publish"))],
        false,
    );
    let job = broker.move_all_to("q").unwrap();
    let progress = broker.engine.job(job).unwrap().progress;
    assert_eq!((progress.done, progress.left), (1, 1));

    broker.kill("g", "t", [(Message { lite_topic: "chat".into(), ..text("lite") }, "why")]);
    broker.move_all_to("t").unwrap();
    assert_eq!(Vec::from_iter(broker.dead_letters("g").iter().map(body)), ["lite"]);
}

#[test]
fn the_effect_of_a_reset_is_known_beforehand() {
    let mut broker = Broker::new();
    let consumer = broker.consumer("g", "t");
    broker.send_all("t", &["a", "b"]);
    let middle = broker.now;
    broker.send_all("t", &["c", "d", "e"]);
    broker.drain(consumer);
    broker.send_all("t", &["held", "f"]);
    let late = broker.now;
    broker.send_all("t", &["g", "h"]);
    broker.receive_one(consumer.at_most(1));

    assert_eq!(broker.effect_of_reset(Start::Oldest), (0, 5));
    assert_eq!(broker.effect_of_reset(Start::Time(middle)), (0, 3));
    assert_eq!(broker.effect_of_reset(Start::Time(late)), (2, 0));
    assert_eq!(broker.effect_of_reset(Start::Newest), (4, 0));
}
