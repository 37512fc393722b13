use std::sync::Arc;
use std::time::SystemTime;

use reentry_client::admin::{Action, Entries, Failed, GroupSettings, Selection, TopicSettings};
use reentry_client::{Code, Failure, Outcome, ProducerOptions, Resolution};
use tokio::sync::{Semaphore, mpsc};

use crate::*;

/// Lag, in flight and retrying.
async fn counts(client: &Client, group: &str) -> [u64; 3] {
    let progress = &client.admin().group(group).await.unwrap().topics[0];
    [progress.lag, progress.in_flight, progress.retrying]
}

fn reasons(dead: &Delivery) -> Vec<&str> {
    dead.origin.as_ref().unwrap().attempts.iter().map(|attempt| attempt.reason.as_str()).collect()
}

#[tokio::test]
async fn every_mode_delivers_the_message_whole() {
    let embedded = Embedded::start().await;
    let producer = embedded.client.producer();
    let rich = Message::new("t", "sync")
        .tag("paid")
        .key("k 1")
        .key("键")
        .property("region", "😀")
        .message_group("m");
    let receipt = producer.send(rich).await.unwrap();
    let future = producer.send_async(Message::new("t", "future")).await.with("mine");
    let (called_back, mut callback) = mpsc::unbounded_channel();
    producer
        .send_async_with(Message::new("t", "callback"), 7, move |id, sent| {
            _ = called_back.send((id, sent.is_ok()))
        })
        .await;
    producer.send_oneway(Message::new("t", vec![0xFF; 4 << 20])).await;
    producer.flush().await.unwrap();
    assert_eq!(callback.try_recv(), Ok((7, true)));
    assert!(matches!(future.await, ("mine", Ok(_))));

    let all = read_all(&embedded.client, "t").await;
    assert_eq!(
        (texts(&all[..3]), &all[3].body[..]),
        (vec!["sync", "future", "callback"], &vec![0xFF; 4 << 20][..])
    );
    assert_eq!(
        (&all[0].id, all[0].tag.as_deref(), &*all[0].properties["region"]),
        (&receipt.message_id(), Some("paid"), "😀")
    );
    assert_eq!(
        (&all[0].keys[..], all[0].message_group.as_deref()),
        (&["k 1".to_owned(), "键".into()][..], Some("m"))
    );
}

#[tokio::test]
async fn a_refused_send_comes_back_with_its_reason_and_harms_no_other() {
    let embedded = Embedded::with(|settings| settings.engine.auto_create_topics = false).await;
    embedded.client.admin().set_topic("t", TopicSettings::default()).await.unwrap();
    let producer = embedded.client.producer();
    let bad = [
        (Message::new("missing", "m"), Code::NotFound, "reentry topic create 'missing'"),
        (Message::new("no spaces", "m"), Code::Invalid, "illegal topic name"),
        (Message::new("t", vec![0; (4 << 20) + 1]), Code::TooLarge, "4 MiB"),
        (Message::new("t", vec![0; 20 << 20]), Code::TooLarge, "4 MiB"),
        (Message::new("t", ""), Code::Invalid, "empty"),
        (Message::new("t", "m").delay(Duration::MAX), Code::Invalid, "max_delay"),
    ];
    for (message, code, cause) in bad {
        let before = producer.send_async(Message::new("t", "good")).await;
        let refused = producer.send_async(message.clone()).await;
        producer.send_oneway(message.clone()).await;
        producer.send(Message::new("t", "good")).await.and(before.await).unwrap();
        let error = refused.await.unwrap_err();
        assert!(error.reason.code() == Some(code) && error.to_string().contains(cause), "{error}");
        assert!(*error.message == message && !error.may_be_stored);
        let trouble = producer.flush().await.unwrap_err();
        assert_eq!((trouble.lost, trouble.cause.code()), (1, Some(code)));
    }
    assert_eq!(texts(&read_all(&embedded.client, "t").await), ["good"; 12]);
}

#[tokio::test]
async fn a_full_buffer_makes_sends_wait_and_a_dropped_producer_still_delivers() {
    let embedded = Embedded::start().await;
    let producer =
        embedded.client.producer_with(ProducerOptions { buffer_bytes: 1000, ..Default::default() });
    let message = || Message::new("t", vec![b'x'; 600]);
    let first = producer.send_async(message()).await;
    assert!(futures_util::FutureExt::now_or_never(producer.send_oneway(message())).is_none());
    first.await.unwrap();
    producer.send_oneway(message()).await;
    drop(producer);
    eventually(async || read_all(&embedded.client, "t").await.len() == 2).await;
}

#[tokio::test]
async fn a_handler_that_fails_panics_or_hangs_has_its_message_retried_and_dead_lettered() {
    let embedded = Embedded::start().await;
    let limited = GroupSettings { max_reconsume_times: Some(2), ..GroupSettings::default() };
    embedded.client.admin().set_group("g", limited).await.unwrap();
    embedded.send("t", &["bad", "good"]).await;
    let consumer = embedded.client.consumer("g").name("worker").subscribe("t").handler_timeout(MOMENT);
    let consumer = consumer.push(async |message: Delivery| match (message.text(), message.reconsume_times) {
        (Some("good"), _) => Ok(()),
        (_, 0) => Err("an error"),
        (_, 1) => panic!("a bug in {}", "it"),
        _ => std::future::pending().await,
    });
    let consumer = consumer.await.unwrap();
    eventually(async || !dead_letters(&embedded.client, "g").await.is_empty()).await;
    consumer.shutdown().await.unwrap();

    let dead = dead_letters(&embedded.client, "g").await;
    assert_eq!(texts(&dead), ["bad"]);
    assert_eq!(
        reasons(&dead[0]),
        ["an error", "the handler panicked: a bug in it", "the handler ran longer than 50ms"]
    );
    let attempts = &dead[0].origin.as_ref().unwrap().attempts;
    assert!(attempts[0].consumer.starts_with("worker-") && attempts[1].time >= attempts[0].time + MOMENT);
    assert_eq!(counts(&embedded.client, "g").await, [0; 3]);
}

#[tokio::test]
async fn a_shutdown_finishes_what_was_started_and_hands_back_the_rest_uncounted() {
    let embedded = Embedded::start().await;
    embedded.send("t", &["m"; 100]).await;
    let (gate, (started, mut starts)) = (Arc::new(Semaphore::new(50)), mpsc::unbounded_channel());
    let handler = {
        let gate = gate.clone();
        move |_| {
            let (gate, _) = (gate.clone(), started.send(()));
            async move { gate.acquire().await.map(|permit| permit.forget()) }
        }
    };
    let consumer = embedded.client.consumer("g").subscribe("t").concurrency(1).push(handler).await.unwrap();
    for _ in 0..51 {
        soon(starts.recv()).await;
    }
    eventually(async || counts(&embedded.client, "g").await[1] > 1).await;
    let shutdown = tokio::spawn(consumer.shutdown());
    eventually(async || counts(&embedded.client, "g").await == [49, 1, 0]).await;
    assert!(!shutdown.is_finished());
    gate.add_permits(1);
    soon(shutdown).await.unwrap().unwrap();

    let next = embedded.client.consumer("g").subscribe("t").simple().await.unwrap();
    let rest = next.receive(100, PATIENCE, PATIENCE).await.unwrap();
    assert_eq!(rest.iter().map(|message| message.reconsume_times).collect::<Vec<_>>(), [0; 49]);
}

// The test's own thread closes while a worker hands over, which two tasks on one worker never would.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn closing_while_messages_arrive_hands_every_one_back() {
    let embedded = Embedded::start().await;
    embedded.send("t", &["m"; 128]).await;
    for _ in 0..1500 {
        let consumer = embedded.client.consumer("g").subscribe("t").concurrency(128);
        let mut consumer = consumer.stream().await.unwrap();
        drop(consumer.next().await.unwrap());
        soon(consumer.close()).await.unwrap();
    }
    assert_eq!(counts(&embedded.client, "g").await, [128, 0, 0]);
}

#[tokio::test]
async fn a_slow_consumer_leaves_the_backlog_to_its_group() {
    let embedded = Embedded::start().await;
    embedded.send("t", &["m"; 20]).await;
    let mut slow = embedded.client.consumer("g").subscribe("t").concurrency(2).stream().await.unwrap();
    let _held = soon(slow.next()).await.unwrap();
    assert_eq!(counts(&embedded.client, "g").await, [18, 2, 0]);
}

#[tokio::test]
async fn consumers_carry_on_through_a_restart_which_counts_nothing() {
    let embedded = Embedded::start().await;
    embedded.send("t", &["held"]).await;
    let mut stream = embedded.client.consumer("stream").subscribe("t").stream().await.unwrap();
    let simple = embedded.client.consumer("simple").subscribe("t").simple().await.unwrap();
    let (_unsettled, leased) =
        (soon(stream.next()).await, simple.receive(1, 2 * PATIENCE, PATIENCE).await.unwrap());
    let embedded = embedded.restart().await;

    let (again, lease) = soon(stream.next()).await.unwrap();
    assert_eq!((again.text(), again.reconsume_times), (Some("held"), 0));
    lease.settle(Outcome::Success);
    soon(stream.close()).await.unwrap();
    simple.ack(&leased[0]).await.unwrap();
    assert_eq!(
        [counts(&embedded.client, "stream").await, counts(&embedded.client, "simple").await],
        [[0; 3]; 2]
    );
}

#[tokio::test]
async fn a_simple_consumer_acks_nacks_extends_and_loses_a_lease() {
    let embedded = Embedded::start().await;
    let consumer = embedded.client.consumer("g").subscribe("t").simple().await.unwrap();
    let next = async |lease| consumer.receive(1, lease, PATIENCE).await.unwrap().remove(0);
    let (first, ()) = tokio::join!(next(PATIENCE), embedded.send("t", &["m"]));
    consumer.release(&first).await.unwrap();
    let second = next(PATIENCE).await;
    consumer.extend(&second, MOMENT).await.unwrap();
    let third = next(PATIENCE).await;
    assert_eq!(consumer.ack(&second).await.unwrap_err().code(), Some(Code::InvalidHandle));
    consumer.nack(&third, Failure::new("later").retry_after(MOMENT)).await.unwrap();
    let fourth = next(PATIENCE).await;
    consumer.nack(&fourth, Failure::new("never").dead_letter()).await.unwrap();
    assert_eq!([first, second, third, fourth].map(|message| message.reconsume_times), [0, 0, 1, 2]);

    let dead = dead_letters(&embedded.client, "g").await;
    assert_eq!(reasons(&dead[0]), ["the lease ran out before the consumer answered", "later", "never"]);
    assert!(consumer.ack(&dead[0]).await.unwrap_err().to_string().contains("malformed"));
    consumer.close().await.unwrap();
    assert_eq!(embedded.client.admin().group("g").await.unwrap().members, []);
}

#[tokio::test]
async fn a_stream_that_asks_for_an_impossible_delay_gets_the_backoff() {
    let embedded = Embedded::start().await;
    embedded.send("t", &["m"]).await;
    let mut consumer = embedded.client.consumer("g").subscribe("t").stream().await.unwrap();
    soon(consumer.next()).await.unwrap().1.settle(Failure::new("later").retry_after(Duration::MAX));
    assert_eq!(soon(consumer.next()).await.unwrap().0.reconsume_times, 1);
}

#[tokio::test]
async fn a_consumer_that_cannot_work_is_refused_at_its_start() {
    let client = &Embedded::start().await;
    for (builder, cause) in [
        (client.client.consumer("bad group").subscribe("t"), "illegal group name"),
        (client.client.consumer("g"), "no topic"),
        (client.client.consumer("g").subscribe_with("t", Filter::sql("a ==")), "illegal filter"),
        (client.client.consumer("g").subscribe("SCHEDULE_TOPIC_XXXX"), "not by a consumer group"),
    ] {
        let error = builder.stream().await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[tokio::test]
async fn fifo_messages_keep_their_order_through_failures_and_concurrency() {
    let embedded = Embedded::start().await;
    let producer = embedded.client.producer();
    for n in 0..200 {
        producer.send_oneway(Message::new("t", n.to_string()).message_group((n % 4).to_string())).await;
    }
    let (done, mut handled) = mpsc::unbounded_channel();
    let consumer = embedded.client.consumer("g").subscribe("t").push(move |message| {
        let n: u32 = message.text().unwrap().parse().unwrap();
        std::future::ready(if n.is_multiple_of(23) && message.reconsume_times == 0 {
            Err("once")
        } else {
            done.send(n).or(Err("gone"))
        })
    });
    let _consumer = consumer.await.unwrap();
    let mut expected = [0, 1, 2, 3];
    for _ in 0..200 {
        let n = soon(handled.recv()).await.unwrap();
        assert_eq!(std::mem::replace(&mut expected[n as usize % 4], n + 4), n);
    }
}

#[tokio::test]
async fn timers_recall_and_sql_filters() {
    let embedded = Embedded::start().await;
    let producer = embedded.client.producer();
    let priced = |body, price: u32| Message::new("t", body).property("price", price.to_string());
    let recalled = producer.send(priced("recalled", 50).delay(PATIENCE)).await.unwrap();
    producer.recall("t", &recalled.ticket.unwrap()).await.unwrap();
    producer.send(priced("cheap", 5)).await.unwrap();
    let due = SystemTime::now() + 4 * MOMENT;
    let timed = producer.send(priced("timed", 50).deliver_at(due)).await.unwrap();

    let mut consumer =
        embedded.client.consumer("g").subscribe_with("t", Filter::sql("price > 20")).stream().await.unwrap();
    assert_eq!(soon(consumer.next()).await.unwrap().0.text(), Some("timed"));
    assert!(SystemTime::now() >= due && read_all(&embedded.client, "SCHEDULE_TOPIC_XXXX").await.is_empty());
    if let Some(ticket) = timed.ticket {
        assert!(producer.recall("t", &ticket).await.unwrap_err().to_string().contains("too late"));
    }
}

#[tokio::test]
async fn transactions_end_directly_or_by_a_check_after_a_restart() {
    let embedded = Embedded::start().await;
    let producer = embedded.client.producer();
    producer.begin(Message::new("t", "rolled back")).await.unwrap().rollback().await.unwrap();
    producer.begin(Message::new("t", "committed")).await.unwrap().commit().await.unwrap();
    for body in ["checked out", "checked in"] {
        drop(producer.begin(Message::new("t", body)).await.unwrap());
    }
    let check = async |message: Delivery| {
        if message.body == "checked in" { Resolution::Commit } else { Resolution::Rollback }
    };
    let _checker = embedded.client.check_transactions("t", check).await.unwrap();
    let embedded = embedded.restart().await;
    eventually(async || read_all(&embedded.client, "RMQ_SYS_TRANS_HALF_TOPIC").await.is_empty()).await;
    eventually(async || texts(&read_all(&embedded.client, "t").await) == ["committed", "checked in"]).await;
}

#[tokio::test]
async fn a_job_acts_on_what_was_counted_or_named_and_on_nothing_later() {
    let embedded = Embedded::start().await;
    let client = &embedded.client;
    let admin = client.admin();
    let fail = async |letter: Delivery| Outcome::from(Failure::new(letter.text().unwrap()).dead_letter());
    let consumer = client.consumer("g").concurrency(1).subscribe("t").push(fail).await.unwrap();
    let purge = async |selection| {
        let id = admin.start_job("g", Action::Purge, selection, None).await.unwrap().id;
        eventually(async || admin.job(id).await.unwrap().ended_at.is_some()).await;
        admin.job(id).await.unwrap().done
    };
    embedded.send("t", &["timeout", "gateway timeout"]).await;
    eventually(async || dead_letters(client, "g").await.len() == 2).await;
    let timeouts = Selection { exact_reason: Some("timeout".into()), ..Selection::default() };
    let count = admin.count("g", Failed::DeadLetters, timeouts).await.unwrap();

    embedded.send("t", &["timeout"]).await;
    eventually(async || dead_letters(client, "g").await.len() == 3).await;
    assert_eq!((count.total, purge(count.selection).await), (1, 1));
    let left = dead_letters(client, "g").await;
    assert_eq!(texts(&left), ["gateway timeout", "timeout"]);

    let entries = Some(Entries { names: vec![left[1].entry.clone().unwrap()] });
    assert_eq!(purge(Selection { entries, ..Selection::default() }).await, 1);
    assert_eq!(texts(&dead_letters(client, "g").await), ["gateway timeout"]);
    consumer.shutdown().await.unwrap();
}

#[tokio::test]
async fn a_stream_in_order_gets_a_message_group_at_once_and_again_from_the_one_that_failed() {
    let embedded = Embedded::start().await;
    let producer = embedded.client.producer();
    for body in ["a", "b", "c"] {
        producer.send(Message::new("t", body).message_group("one")).await.unwrap();
    }
    let mut consumer = embedded.client.consumer("g").subscribe("t").stream_in_order().await.unwrap();
    let mut next = async |expected: &str, failures| {
        let (delivery, lease) = tokio::time::timeout(PATIENCE, consumer.next()).await.unwrap().unwrap();
        assert_eq!((&*delivery.body, delivery.reconsume_times), (expected.as_bytes(), failures));
        lease
    };
    let [a, b, c] = [next("a", 0).await, next("b", 0).await, next("c", 0).await];
    a.settle(Outcome::Success);
    b.settle(Failure::new("down").retry_after(Duration::from_millis(10)));
    c.settle(Outcome::Success);

    next("b", 1).await.settle(Outcome::Success);
    next("c", 0).await.settle(Outcome::Success);
    consumer.close().await.unwrap();
    assert_eq!(counts(&embedded.client, "g").await, [0; 3]);
}
