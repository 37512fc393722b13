//! `tests/formats/1-killed` is what the engine of format 1 (commit ade9f60) left when it was killed.
//! The same work was done there three times, under three prefixes: once behind the snapshot, where
//! retention has carried its records; once between that and the checkpoint; and once after it.

use reentry_engine::amqp::Host;
use reentry_store::{Opened, Store, Survey, Table};

use super::load;
use crate::damage::contents;
use crate::*;

const FOLDER: &str = "1-killed";
const KILLED_AT_MILLIS: i64 = 1_800_259_200_001;

/// One round of that work, with what its clients were holding.
struct Part {
    prefix: &'static str,
    producer: u64,
    lease: &'static str,
    timer: &'static str,
    transaction: &'static str,
}

const PARTS: [Part; 3] = [
    Part {
        prefix: "snapshot",
        producer: 1,
        lease: "000000140000000000000000000000030000080000000002936EFC6F",
        timer: "000000010000001100000000000000010000000200000017BECA17C7",
        transaction: "000000020000000000000000000000000000000200000017C5612E1B",
    },
    Part {
        prefix: "checkpoint",
        producer: 2,
        lease: "0000003D000000000000000000000003000008000000001A2CCCFFEB",
        timer: "000000010000001100000000000000040000000200000040E5FFE396",
        transaction: "00000002000000000000000000000003000000020000004066B5B920",
    },
    Part {
        prefix: "tail",
        producer: 3,
        lease: "0000006600000000000000000000000300000800000000324DCF7343",
        timer: "000000010000001100000000000000070000000200000069C42B2DA0",
        transaction: "0000000200000000000000000000000600000002000000691B163094",
    },
];

fn killed_at() -> Time {
    Time::from_millis(KILLED_AT_MILLIS)
}

fn open(disk: MemoryDisk) -> Broker {
    // Beside larger segments, retention would find the old ones too small to be worth removing.
    let store = reentry_store::Options { segment_size: 8 << 10, ..config().store };
    Broker::open(disk, Config { store, ..config() }, killed_at())
}

fn survey(disk: MemoryDisk) -> Survey {
    Survey::open(Arc::new(disk)).unwrap()
}

fn bodies_of(messages: &[Found]) -> Vec<&str> {
    messages.iter().map(body).collect()
}

impl Part {
    fn name(&self, name: &str) -> &'static str {
        format!("{}-{name}", self.prefix).leak()
    }

    /// Has a new consumer ack all that the group can get now, and gives those bodies, sorted.
    fn consume(&self, broker: &mut Broker, group: &str, topic: &str) -> Vec<String> {
        let consumer = broker.consumer(self.name(group), self.name(topic));
        let mut bodies: Vec<_> = broker.drain(consumer).iter().map(|id| id.replace("id-", "")).collect();
        broker.leave(consumer, Departure::Clean);
        bodies.sort();
        bodies
    }

    fn host(&self, broker: &mut Broker) -> Host {
        broker.engine.open_host(self.prefix, broker.now).unwrap()
    }

    /// Acks all that an AMQP queue has, and gives the size of each body, which tells them apart.
    fn empty_queue(&self, broker: &mut Broker, queue: &str) -> Vec<usize> {
        let host = self.host(broker);
        let mut sizes = Vec::new();
        while let Some(delivery) = broker.get(&host, queue) {
            sizes.push(delivery.found.message.body.len());
            broker.answer(Some(delivery), reentry_engine::amqp::Answer::Ack);
        }
        sizes
    }

    fn assert_catalog(&self, broker: &Broker) {
        let shaped = broker.engine.topic_report(self.name("shaped")).unwrap();
        assert_eq!((shaped.queues.len(), shaped.accepts), (4, MessageType::Fifo));
        assert_eq!((shaped.max_age, shaped.max_bytes), (5 * HOUR, 1 << 30));
        let rules = broker.engine.group_rules(self.name("billing"));
        assert_eq!((rules.backoff, rules.max_reconsume_times), (vec![HOUR], 5));
        assert!(broker.engine.was_deleted(self.name("deleted")));
        assert_eq!(refusal(broker.engine.find_topic(self.name("deleted"))), Refusal::TopicNotFound);
        assert!(!broker.engine.group_names().contains(&self.name("disbanded").into()));
    }

    fn assert_groups(&self, broker: &mut Broker) {
        let groups = [
            ("billing", Mode::Lease, [2, 1, 1]),
            ("puller", Mode::Offset, [1, 0, 2]),
            ("rewound", Mode::Lease, [3, 0, 0]),
            ("skipped", Mode::Lease, [1, 0, 0]),
            // Both left lease mode while "blocked" held up "behind". Format 1 forgot the ack of "later" then.
            ("switched", Mode::Offset, [2, 0, 1]),
            ("returned", Mode::Lease, [2, 0, 1]),
        ];
        for (group, mode, counts) in groups {
            let group = self.name(group);
            let report = broker.engine.group_report(group, broker.now).unwrap();
            assert_eq!((report.mode, broker.counts(group)), (mode, counts), "{group}");
        }
        let keyed = broker.engine.find_topic(self.name("keyed")).unwrap();
        assert_eq!(broker.engine.progress(self.name("switched"), keyed, 0).unwrap(), Some(2));
        assert_eq!(bodies_of(&broker.read(&format!("{RETRY_PREFIX}{}", self.name("puller")))), ["a"]);
    }

    fn assert_messages(&self, broker: &mut Broker) {
        let orders = broker.read(self.name("orders"));
        assert_eq!(bodies_of(&orders), ["dead", "acked", "retrying", "leased", "released", "unread"]);
        assert_eq!(bodies_of(&broker.read(self.name("held"))), ["fired", "committed"]);

        let [letter] = &broker.dead_letters(self.name("billing"))[..] else { panic!("one dead letter") };
        let message = &letter.message;
        assert_eq!(
            (&*message.id, &*message.tag, &*message.born_host, message.flag),
            ("id-dead", "paid", "host", 2)
        );
        assert_eq!(message.keys, [self.name("key")]);
        assert_eq!(message.properties["name"], "value");
        let origin = letter.origin.as_ref().unwrap();
        assert_eq!((&*origin.topic, &*origin.attempts[0].reason), (self.name("orders"), "attempt 1"));

        let mut search = Search::new(self.name("key"));
        let mut found = Vec::new();
        while !search.is_over() {
            found.extend(broker.engine.search_in(self.name("orders"), &mut search).unwrap());
        }
        assert_eq!(bodies_of(&found), ["dead"]);
    }

    fn assert_job_is_unfinished(&self, broker: &Broker) {
        let job = broker.engine.jobs().into_iter().find(|job| job.owner == self.name("redriven")).unwrap();
        assert_eq!((job.action(), job.progress.done, job.ended_at), (Action::Redrive, 1, None));
        assert_eq!(bodies_of(&broker.dead_letters(self.name("redriven"))), ["spared", "second", "third"]);
    }

    /// What clients can do at once, with the handle, tickets and sequence numbers that they still have.
    fn resume_clients(&self, broker: &mut Broker) {
        let acked = broker.engine.ack(self.name("billing"), &[self.lease.parse().unwrap()], broker.now);
        acked.unwrap().remove(0).unwrap();
        assert_eq!(self.consume(broker, "billing", "orders"), ["released", "unread"]);

        let held = self.name("held");
        let recalled = broker.engine.recall(held, self.timer.parse().unwrap(), broker.now).unwrap();
        assert_eq!(recalled.as_deref(), Some("id-recallable"));
        broker.engine.end_transaction(held, self.transaction.parse().unwrap(), true, broker.now).unwrap();

        // The second was stored before the kill, and the third was not.
        for number in [1, 2] {
            let sequence = Some(Sequence { producer: self.producer, number, ..Sequence::default() });
            let outgoing = Outgoing { sequence, ..Outgoing::new(text(&format!("send {number}"))) };
            assert_eq!(broker.try_send(self.name("once"), outgoing).unwrap().address.offset, number);
        }
        assert_eq!(self.consume(broker, "counter", "once"), ["send 0", "send 1", "send 2"]);
        assert_eq!(self.consume(broker, "waiter", "held"), ["committed", "fired", "open"]);
        assert_eq!(self.consume(broker, "rewound", "feed"), ["b", "c", "d"]);
        assert_eq!(self.consume(broker, "skipped", "feed"), ["d"]);
        assert_eq!(self.consume(broker, "puller", "feed"), ["a", "d"]);
        for group in ["switched", "returned"] {
            assert_eq!(self.consume(broker, group, "keyed"), ["later"], "{group}");
        }
        broker.send(self.name("deleted"), text("anew"));
        assert_eq!(self.consume(broker, "disbanded", "deleted"), ["anew"]);
    }

    /// `amq.topic` is bound to `events`, which routes `order.*` to `work`. Its alternate exchange leads to `unrouted`.
    fn route_through_amqp(&self, broker: &mut Broker) {
        let host = self.host(broker);
        broker.publish(&host, "amq.topic", "order.new", 4);
        broker.publish(&host, "events", "other", 5);
        assert_eq!(self.empty_queue(broker, "work"), [2, 4]);
        assert_eq!(self.empty_queue(broker, "unrouted"), [3, 5]);
    }

    /// What was waiting for its time comes, and nothing else does.
    fn take_what_waited(&self, broker: &mut Broker) {
        assert_eq!(self.consume(broker, "billing", "orders"), ["retrying"]);
        assert_eq!(self.consume(broker, "puller", "feed"), ["b"]);
        assert_eq!(self.consume(broker, "waiter", "held"), ["waiting"]);
        for group in ["switched", "returned"] {
            let consumer = broker.consumer(self.name(group), self.name("keyed"));
            assert_eq!(broker.drain(consumer), ["id-blocked", "id-behind"], "{group}");
            broker.leave(consumer, Departure::Clean);
        }
        // The job takes the reasons that contain "timeout".
        assert_eq!(self.consume(broker, "redriven", "jobs"), ["first", "second", "third"]);
        assert_eq!(bodies_of(&broker.dead_letters(self.name("redriven"))), ["spared"]);
        // It was rejected into a queue whose messages expire back to `work`.
        assert_eq!(self.empty_queue(broker, "work"), [1]);
    }
}

fn assert_is_whole(broker: &mut Broker) {
    for part in &PARTS {
        part.assert_catalog(broker);
        part.assert_groups(broker);
        part.assert_messages(broker);
        part.assert_job_is_unfinished(broker);
    }
    assert_eq!(bodies_of(&broker.read(HALF_TOPIC)), ["open"; 3]);
    assert_eq!(broker.messages_in("expired"), 0);
}

fn assert_is_whole_and_works(mut broker: Broker) {
    assert_is_whole(&mut broker);
    for part in &PARTS {
        part.resume_clients(&mut broker);
        part.route_through_amqp(&mut broker);
    }
    broker.flush();
    broker.crash(0);
    for _ in 0..180 {
        broker.wait(60 * SECOND);
    }
    for part in &PARTS {
        part.take_what_waited(&mut broker);
    }
    broker.restart();

    // Retention carries what is left out of the old segments, and writes a snapshot of its own.
    broker.send("filler", sized("filler", 600_000));
    broker.wait(100 * HOUR);
    broker.sweep();
    broker.restart();
    assert!(broker.disk.open("0000000005.log").is_err());
    for part in &PARTS {
        broker.run_job(part.name("billing"), Action::Redrive, Selection::default());
        assert_eq!(part.consume(&mut broker, "billing", "orders"), ["dead"]);
    }
}

#[test]
fn it_opens_from_its_checkpoint() {
    assert_is_whole_and_works(open(load(FOLDER)));
}

#[test]
fn it_opens_without_its_index_and_checkpoint() {
    let disk = load(FOLDER);
    disk.remove("index").unwrap();
    disk.remove("checkpoint").unwrap();
    assert_is_whole_and_works(open(disk));
}

#[test]
fn it_is_the_same_after_a_restart() {
    let mut broker = open(load(FOLDER));
    broker.restart();
    assert_is_whole_and_works(broker);
}

#[test]
fn a_catalog_that_is_too_large_for_a_checkpoint_moves_to_its_table() {
    let store = reentry_store::Options { segment_size: 8 << 10, most_changed_bytes: 0, ..config().store };
    let mut broker = Broker::open(load(FOLDER), Config { store, ..config() }, killed_at());
    broker.restart();
    assert_is_whole_and_works(broker);
}

#[test]
fn a_check_finds_no_damage_and_a_salvage_has_everything() {
    let checked = examine(&load(FOLDER));
    let target = MemoryDisk::default();
    let salvaged =
        Leader::salvage(survey(load(FOLDER)), Arc::new(target.clone()), config(), killed_at()).unwrap();
    for losses in [checked, salvaged] {
        assert_eq!((losses.damage, losses.lost, losses.orphans), (vec![], vec![], 0));
    }
    assert_is_whole_and_works(open(target));
}

#[test]
fn a_backup_of_it_has_everything() {
    let copy = MemoryDisk::default();
    survey(load(FOLDER)).copy_to(&copy).unwrap();
    assert_is_whole_and_works(open(copy));
}

#[test]
fn the_log_goes_on_in_a_segment_of_the_new_format_and_the_old_ones_stay_as_they_are() {
    let old = load(FOLDER);
    let mut broker = open(load(FOLDER));
    broker.send("new", text("m"));
    broker.restart();
    let written = |disk, name: &str| {
        let mut bytes = contents(disk, name);
        bytes.resize(8 << 10, 0);
        bytes
    };
    for name in old.list().unwrap().iter().filter(|name| name.ends_with(".log")) {
        assert!(written(&broker.disk, name) == written(&old, name), "{name} has changed");
    }
    // A release refuses a directory in which any segment has a later format than its own.
    assert_eq!(contents(&old, "0000000006.log")[8], 1);
    assert_eq!(contents(&broker.disk, "0000000007.log")[8], 2);
}

#[test]
fn a_power_cut_at_any_step_of_the_first_start_loses_nothing() {
    for steps in 0.. {
        let disk = load(FOLDER);
        disk.fail_after(steps);
        let has_started = Leader::open(Arc::new(disk.clone()), config(), killed_at()).is_ok();
        for seed in 0..4 {
            assert_is_whole(&mut open(disk.after_power_cut(seed)));
        }
        if has_started {
            break;
        }
    }
}

#[test]
fn its_index_and_snapshot_take_further_tables() {
    const UNUSED: [Table<2, 1>; 3] = [Table::new(10), Table::new(11), Table::new(15)];
    let open_store = |disk: &MemoryDisk| Store::open(Arc::new(disk.clone()), config().store).unwrap();
    let mut records_replayed = Vec::new();
    for has_index in [true, false] {
        let disk = load(FOLDER);
        if !has_index {
            disk.remove("index").unwrap();
        }
        let Opened { mut store, mut writer, replay, .. } = open_store(&disk);
        records_replayed.push(replay.count());
        for table in UNUSED {
            assert_eq!(store.index().first_from(table, [0, 0]).unwrap(), None);
            store.index().insert(table, [1, 2], [3]).unwrap();
        }
        store.want_snapshot();
        let checkpoint = store.checkpoint(Vec::new()).unwrap();
        writer.write(store.take_batch()).unwrap();
        writer.sync().unwrap();
        store.checkpoint_saved(checkpoint.save(writer.durable_index()).unwrap());

        let from_index = open_store(&disk).store;
        let bare = disk.after_power_cut(0);
        bare.remove("index").unwrap();
        for mut reopened in [from_index, open_store(&bare).store] {
            assert_eq!(UNUSED.map(|table| reopened.index().get(table, [1, 2]).unwrap()), [Some([3]); 3]);
        }
    }
    assert!(records_replayed[0] < records_replayed[1], "the old checkpoint was not used");
}

#[test]
fn a_handle_or_ticket_of_format_1_is_refused_if_it_is_altered() {
    let mut broker = open(load(FOLDER));
    let [part, ..] = &PARTS;
    let with_another_last_digit = |text: &str| format!("{}0", &text[..text.len() - 1]);
    let handle = with_another_last_digit(part.lease).parse().unwrap();
    assert_eq!(refusal(broker.engine.check_handle(part.name("billing"), handle)), Refusal::InvalidHandle);
    let ticket = with_another_last_digit(part.timer).parse().unwrap();
    assert_eq!(refusal(broker.engine.recall(part.name("held"), ticket, broker.now)), Refusal::InvalidTicket);
}
