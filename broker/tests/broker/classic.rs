//! The classic protocol, frame by frame: what no published client sends, or shows to its user.
//! The clients themselves are run by `scripts/interop`.

use bytes::{Buf, BytesMut};
use reentry::listeners::classic::codes::*;
use reentry::listeners::classic::wire::{Command, take_sized};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, ToSocketAddrs};

use crate::*;

pub struct Classic {
    socket: TcpStream,
    buffer: BytesMut,
}

#[derive(Debug)]
struct Record {
    physical_offset: u64,
    reconsume_times: u32,
    body: String,
    properties: String,
}

fn records(mut bytes: &[u8]) -> Vec<Record> {
    let next = || {
        let mut record = bytes.split_off(..(&bytes[..]).try_get_u32().ok()? as usize)?;
        let (physical_offset, reconsume_times) = ((&record[28..]).get_u64(), (&record[72..]).get_u32());
        record.advance(84);
        let [body, _, properties] =
            [4, 1, 2].map(|width| String::from_utf8(take_sized(&mut record, width).unwrap().into()).unwrap());
        Some(Record { physical_offset, reconsume_times, body, properties })
    };
    std::iter::from_fn(next).collect()
}

pub fn send(topic: &str, body: &'static str, properties: &str) -> Command {
    let properties = properties.replace('=', "\u{1}").replace(';', "\u{2}");
    Command::new(SEND_V2).with("b", topic).with("e", 0).with("i", properties).with_body(body)
}

pub fn in_queue(code: i32, topic: &str) -> Command {
    Command::new(code).with("consumerGroup", "g").with("topic", topic).with("queueId", 0)
}

/// A pull that may wait, by the filter in the heartbeat.
pub fn pull(topic: &str, offset: i64) -> Command {
    in_queue(PULL, topic)
        .with("queueOffset", offset)
        .with("maxMsgNums", 32)
        .with("sysFlag", 2)
        .with("suspendTimeoutMillis", 20_000)
}

impl Classic {
    async fn connect(embedded: &Embedded) -> Self {
        Self::at(embedded.broker.addresses().classic.unwrap()).await
    }

    pub async fn at(address: impl ToSocketAddrs) -> Self {
        Self { socket: TcpStream::connect(address).await.unwrap(), buffer: BytesMut::new() }
    }

    async fn consumer(embedded: &Embedded, id: &str, tags: &str, model: &str) -> Self {
        let subscriptions =
            json!([{ "topic": "t", "subString": tags }, { "topic": "%RETRY%g", "subString": "*" }]);
        let consumer = json!({
            "groupName": "g", "messageModel": model, "consumeFromWhere": "CONSUME_FROM_LAST_OFFSET", "subscriptionDataSet": subscriptions,
        });
        let heartbeat = json!({ "clientID": id, "consumerDataSet": [consumer] }).to_string();
        let mut client = Self::connect(embedded).await;
        client.ok(Command::new(HEARTBEAT).with_body(heartbeat)).await;
        client
    }

    pub async fn write(&mut self, request: Command) {
        let mut frame = Vec::new();
        request.encode(&mut frame);
        self.socket.write_all(&frame).await.unwrap();
    }

    async fn read(&mut self) -> Command {
        loop {
            match Command::decode(&mut self.buffer).unwrap() {
                Some(command) => return command,
                None => assert!(soon(self.socket.read_buf(&mut self.buffer)).await.unwrap() > 0),
            }
        }
    }

    pub async fn response(&mut self) -> Command {
        loop {
            if let Some(response) = Some(self.read().await).filter(Command::is_response) {
                return response;
            }
        }
    }

    async fn call(&mut self, request: Command) -> Command {
        self.write(request).await;
        self.response().await
    }

    pub async fn ok(&mut self, request: Command) -> Command {
        let response = self.call(request).await;
        assert_eq!(response.code, SUCCESS, "{}", response.remark);
        response
    }

    async fn pulled(&mut self, topic: &str, offset: i64) -> Vec<Record> {
        records(&self.ok(pull(topic, offset)).await.body)
    }
}

#[tokio::test]
async fn a_short_oversized_or_nonsense_frame_costs_that_connection_only() {
    let embedded = Embedded::start().await;
    let mut bystander = Classic::connect(&embedded).await;
    let framed = |rest: &[u8]| [&(rest.len() as u32).to_be_bytes()[..], rest].concat();
    let deep = format!(r#"{{"code":10,"extFields":{{"a":{}"#, "[".repeat(60_000));
    let nonsense = [
        b"GET / HTTP/1.1\r\n\r\n".to_vec(),
        ((16 << 20) + 1_u32).to_be_bytes().to_vec(),
        framed(b""),
        framed(b"\0\0\0\xFF{}"),
        framed(b"\x07\0\0\x02{}"),
        framed(b"\0\0\0\x02{}"),
        framed(b"\x01\0\0\x03abc"),
        framed(&[&(deep.len() as u32).to_be_bytes()[..], deep.as_bytes()].concat()),
    ];
    for bytes in &nonsense {
        let mut client = Classic::connect(&embedded).await;
        client.write(send("t", "before the nonsense", "")).await;
        client.socket.write_all(bytes).await.unwrap();
        assert_eq!(client.response().await.code, SUCCESS);
        assert!(
            !matches!(soon(client.socket.read(&mut [0])).await, Ok(1..)),
            "the connection should be closed"
        );
    }
    let mut cut_short = Classic::connect(&embedded).await;
    cut_short.socket.write_all(&framed(&[0; 100])[..50]).await.unwrap();
    bystander.ok(send("t", "after", "")).await;
    drop(cut_short);
    assert_eq!(read_all(&embedded.client, "t").await.len(), nonsense.len() + 1);
}

#[tokio::test]
async fn a_bad_request_gets_its_code_and_cause_and_the_connection_goes_on() {
    let embedded = Embedded::start().await;
    let mut client = Classic::connect(&embedded).await;
    let read_only = Command::new(UPDATE_TOPIC)
        .with("topic", "t")
        .with("readQueueNums", 8)
        .with("writeQueueNums", 8)
        .with("perm", 4);
    for (request, code, cause) in [
        (Command::new(9999), UNKNOWN_REQUEST, "9999"),
        (Command::new(25).with_body("storePathRootDir=/"), NO_PERMISSION, "configuration"),
        (Command::new(318), NO_PERMISSION, "configuration"),
        (read_only, BAD_PARAMETER, "perm"),
        (send("t", "", ""), ILLEGAL_MESSAGE, "empty"),
        (send("t", "", "").with_body(vec![0; (4 << 20) + 1]), ILLEGAL_MESSAGE, "4 MiB"),
        (send("t", "m", &format!("k={}", "v".repeat(33_000))), ILLEGAL_MESSAGE, "properties"),
        (send("t", "m", "TIMER_DELAY_MS=soon"), ILLEGAL_MESSAGE, "TIMER_DELAY_MS"),
        (send("t", "m", "TIMER_DELAY_SEC=9223372036854775807"), ILLEGAL_MESSAGE, "max_delay"),
        (send("t", "no batch", "").with("m", true), ILLEGAL_MESSAGE, "malformed"),
        (send("t", "m", "").with("e", 8), BAD_PARAMETER, "8 queues"),
        (send("t", "m", "").with("e", "first"), BAD_PARAMETER, "the field e"),
        (send("a b", "m", ""), NO_PERMISSION, "illegal topic name"),
        (send("SCHEDULE_TOPIC_XXXX", "m", ""), NO_PERMISSION, "only the broker"),
        (Command::new(HEARTBEAT).with_body("{"), BAD_PARAMETER, "JSON"),
        (pull("t", 0), NO_SUBSCRIPTION, "heartbeat"),
        (Command::new(SEND_BACK).with("group", "g").with("offset", 12_345), SYSTEM_ERROR, "no message"),
        (
            Command::new(POP_ACK).with("consumerGroup", "g").with("extraInfo", "0 0 0"),
            SYSTEM_ERROR,
            "receipt handle",
        ),
    ] {
        let response = client.call(request).await;
        assert!(
            response.code == code && response.remark.contains(cause),
            "{} {}",
            response.code,
            response.remark
        );
    }
    assert!(read_all(&embedded.client, "t").await.is_empty());
}

#[tokio::test]
async fn oneway_sends_are_stored_in_order_though_their_producer_leaves_at_once() {
    let embedded = Embedded::start().await;
    let (mut client, sent) =
        (Classic::connect(&embedded).await, Vec::from_iter((0..2000).map(|n| n.to_string())));
    for body in &sent {
        client.write(send("t", "", "").with_body(body.clone()).oneway()).await;
    }
    drop(client);
    eventually(async || texts(&read_all(&embedded.client, "t").await) == sent).await;
}

#[tokio::test]
async fn a_route_names_the_address_that_was_reached_or_the_advertised_one() {
    for advertise in [None, Some("mq.example:30911"), Some("192.0.2.7")] {
        let embedded =
            Embedded::with(|settings| settings.advertise = advertise.map(|text| text.parse().unwrap())).await;
        let (mut client, reached) =
            (Classic::connect(&embedded).await, embedded.broker.addresses().classic.unwrap());
        let expected = match advertise {
            None => reached.to_string(),
            Some(host) if !host.contains(':') => format!("{host}:{}", reached.port()),
            Some(both) => both.into(),
        };
        let route: Value =
            serde_json::from_slice(&client.ok(Command::new(ROUTE).with("topic", "new")).await.body).unwrap();
        assert_eq!(
            (&route["brokerDatas"][0]["brokerAddrs"]["0"], &route["queueDatas"][0]["readQueueNums"]),
            (&json!(expected), &json!(8))
        );
        assert!(embedded.client.admin().topic("new").await.is_err(), "asking for a route made the topic");
    }
    for bad in ["", "a b", "host:port", "user@host", "host:99999", "::1"] {
        assert!(bad.parse::<reentry::Advertise>().is_err(), "{bad}");
    }
}

#[tokio::test]
async fn a_send_back_and_its_fallback_are_one_failure_each_however_often_they_are_sent() {
    let embedded = Embedded::start().await;
    let mut client = Classic::consumer(&embedded, "worker", "*", "CLUSTERING").await;
    // Two messages under one id, as programs send them.
    client.ok(send("t", "meant", "UNIQ_KEY=id")).await;
    client.ok(send("t", "other", "UNIQ_KEY=id")).await;
    let send_back = Command::new(SEND_BACK).with("group", "g").with("maxReconsumeTimes", 2);
    let fallback = |times: u32| {
        send("%RETRY%g", "meant", "UNIQ_KEY=id;RETRY_TOPIC=t;DELAY=4").with("j", times).with("l", 2)
    };
    let first = client.pulled("t", 0).await.remove(0);
    for failure in [
        send_back.clone().with("offset", first.physical_offset),
        fallback(1),
        send_back.clone().with("offset", first.physical_offset),
    ] {
        client.ok(failure).await;
    }
    let second = client.pulled("%RETRY%g", 0).await.remove(0);
    assert!(
        second.physical_offset != first.physical_offset
            && second.properties.contains("RETRY_TOPIC\u{1}t\u{2}"),
        "{second:?}"
    );
    // When Java's client sends the same copy again, only its delay level has the count.
    for failure in [fallback(0), fallback(2), send_back.clone().with("offset", second.physical_offset)] {
        client.ok(failure).await;
    }
    let third = client.pulled("%RETRY%g", 1).await.remove(0);
    client.ok(send_back.with("offset", third.physical_offset)).await;
    client.ok(fallback(3)).await;

    assert_eq!(
        [first, second, third].map(|record| (record.body, record.reconsume_times)),
        [0, 1, 2].map(|times| ("meant".to_owned(), times))
    );
    let dead = dead_letters(&embedded.client, "g").await;
    let attempts = &dead[0].origin.as_ref().unwrap().attempts;
    assert_eq!((texts(&dead), attempts.len(), &*attempts[1].consumer), (vec!["meant"], 3, "worker"));
}

#[tokio::test]
async fn a_retry_of_a_message_from_elsewhere_is_kept_and_counted_on() {
    let embedded = Embedded::start().await;
    let mut client = Classic::consumer(&embedded, "worker", "*", "CLUSTERING").await;
    client.ok(send("%RETRY%g", "stranger", "RETRY_TOPIC=t;DELAY=3").with("j", 5)).await;
    let first = client.pulled("%RETRY%g", 0).await.remove(0);
    client.ok(Command::new(SEND_BACK).with("group", "g").with("offset", first.physical_offset)).await;
    let second = client.pulled("%RETRY%g", 1).await.remove(0);
    assert!(
        (first.reconsume_times, second.reconsume_times) == (5, 6)
            && second.properties.contains("RETRY_TOPIC\u{1}t\u{2}")
    );
    client.ok(send("%RETRY%g", "exhausted", "RETRY_TOPIC=t;DELAY=18").with("j", 17)).await;
    assert_eq!(texts(&dead_letters(&embedded.client, "g").await), ["exhausted"]);
}

#[tokio::test]
async fn a_failed_send_back_is_not_answered_to_go_which_would_take_that_for_success() {
    let embedded = Embedded::start().await;
    let (mut client, mut doomed) =
        (Classic::connect(&embedded).await, Command::new(SEND_BACK).with("group", "g").with("offset", 1));
    (doomed.language, doomed.opaque) = ("GO", 1);
    client.write(doomed).await;
    assert_eq!(client.call(Command::new(CLUSTER_INFO)).await.opaque, 0);
}

#[tokio::test]
async fn members_are_told_of_each_other_and_each_pulls_by_its_own_filter() {
    let embedded = Embedded::start().await;
    let mut red = Classic::consumer(&embedded, "red", "red", "CLUSTERING").await;
    let mut blue = Classic::consumer(&embedded, "blue", "blue", "CLUSTERING").await;
    assert_eq!(red.read().await.code, NOTIFY_CONSUMERS_CHANGED);
    blue.write(pull("t", 0)).await;
    red.ok(send("t", "blue", "TAGS=blue")).await;
    assert_eq!(records(&blue.response().await.body)[0].body, "blue");
    let passed_over = red.call(pull("t", 0)).await;
    assert_eq!((passed_over.code, &passed_over.fields["nextBeginOffset"]), (PULL_AGAIN, "1"));
    assert_eq!(embedded.client.admin().group("g").await.unwrap().topics[0].filters.len(), 2);

    drop(blue);
    eventually(async || {
        red.ok(Command::new(CONSUMER_LIST).with("consumerGroup", "g")).await.body
            == r#"{"consumerIdList":["red"]}"#
    })
    .await;
}

#[tokio::test]
async fn a_pull_is_sent_on_to_a_valid_offset_and_a_reset_outranks_a_late_commit() {
    let embedded = Embedded::start().await;
    let mut client = Classic::consumer(&embedded, "worker", "*", "CLUSTERING").await;
    client.ok(send("t", "m", "")).await;
    let moved_to = |response: Command| {
        (response.code == OFFSET_MOVED).then(|| response.fields["nextBeginOffset"].to_owned())
    };
    assert_eq!(
        moved_to(client.call(pull("t", 9).with("sysFlag", 3).with("commitOffset", 9)).await).unwrap(),
        "1"
    );
    assert_eq!(moved_to(client.call(pull("t", -1)).await).unwrap(), "0");
    assert_eq!(client.call(pull("t", 1).with("sysFlag", 1).with("commitOffset", 1)).await.code, NOTHING_NEW);

    client.ok(Command::new(RESET_OFFSET).with("group", "g").with("topic", "t").with("timestamp", 0)).await;
    client.ok(in_queue(UPDATE_CONSUMER_OFFSET, "t").with("commitOffset", 1)).await;
    assert_eq!(moved_to(client.call(pull("t", 1)).await).unwrap(), "0");
    let embedded = embedded.restart().await;
    let position = Classic::connect(&embedded).await.ok(in_queue(QUERY_CONSUMER_OFFSET, "t")).await;
    assert_eq!(&position.fields["offset"], "0");
}

#[tokio::test]
async fn a_broadcast_consumer_makes_no_group_owe_anything() {
    let embedded = Embedded::start().await;
    let mut client = Classic::consumer(&embedded, "worker", "*", "BROADCASTING").await;
    client.ok(send("t", "m", "")).await;
    assert_eq!(client.pulled("t", 0).await.len(), 1);
    assert_eq!(embedded.client.admin().groups().await.unwrap(), []);
}

#[tokio::test]
async fn only_its_own_producer_group_ends_a_transaction_and_only_once() {
    let embedded = Embedded::start().await;
    let mut client = Classic::connect(&embedded).await;
    client
        .write(send("t", "half", "UNIQ_KEY=id;TRAN_MSG=true;PGROUP=p;CHECK_IMMUNITY_TIME_IN_SECONDS=0"))
        .await;
    let question = [client.read().await, client.read().await]
        .into_iter()
        .find(|command| !command.is_response())
        .unwrap();
    assert_eq!((question.code, &*records(&question.body)[0].body), (CHECK_TRANSACTION, "half"));
    let end = |group: &str, id: &str| {
        let end = Command::new(END_TRANSACTION).with("commitLogOffset", &question.fields["commitLogOffset"]);
        end.with("producerGroup", group).with("msgId", id).with("commitOrRollback", 8)
    };
    assert_eq!(
        [client.call(end("other", "id")).await.code, client.call(end("p", "other")).await.code],
        [SYSTEM_ERROR; 2]
    );
    assert!(read_all(&embedded.client, "t").await.is_empty());
    client.ok(end("p", "id")).await;
    client.ok(end("p", "id")).await;
    assert_eq!(texts(&read_all(&embedded.client, "t").await), ["half"]);
}

#[tokio::test]
async fn the_last_failure_that_a_pop_client_would_report_makes_the_dead_letter() {
    let embedded =
        Embedded::with(|settings| settings.engine.delay_levels = vec![Duration::from_millis(1)]).await;
    let mut client = Classic::connect(&embedded).await;
    client.ok(send("t", "m", "")).await;
    for times in 0..16 {
        let pop =
            in_queue(POP, "t").with("maxMsgNums", 1).with("invisibleTime", 60_000).with("pollTime", 20_000);
        let popped = records(&client.ok(pop).await.body).remove(0);
        let receipt = popped
            .properties
            .split('\u{2}')
            .find_map(|property| property.strip_prefix("POP_CK\u{1}"))
            .unwrap();
        assert_eq!((popped.reconsume_times, dead_letters(&embedded.client, "g").await.len()), (times, 0));
        client
            .ok(in_queue(CHANGE_INVISIBLE_TIME, "t").with("extraInfo", receipt).with("invisibleTime", 10_000))
            .await;
    }
    assert_eq!(dead_letters(&embedded.client, "g").await.len(), 1);
}

#[tokio::test]
async fn a_dead_letter_sent_to_the_retry_topic_is_delivered_again() {
    let embedded = Embedded::start().await;
    let mut client = Classic::consumer(&embedded, "worker", "*", "CLUSTERING").await;
    client.ok(send("t", "m", "UNIQ_KEY=id")).await;
    let first = client.pulled("t", 0).await.remove(0);
    client
        .ok(Command::new(SEND_BACK)
            .with("group", "g")
            .with("offset", first.physical_offset)
            .with("delayLevel", -1))
        .await;
    client.ok(send("%RETRY%g", "m", "UNIQ_KEY=id;RETRY_TOPIC=t")).await;
    assert_eq!(client.pulled("%RETRY%g", 0).await[0].reconsume_times, 0);
}

#[tokio::test]
async fn a_consumer_that_outlives_its_topic_reads_the_next_from_its_start() {
    let embedded = Embedded::start().await;
    let mut client = Classic::consumer(&embedded, "worker", "*", "CLUSTERING").await;
    client.ok(send("t", "old", "")).await;
    client.pulled("t", 0).await;
    client.ok(Command::new(DELETE_TOPIC_IN_BROKER).with("topic", "t")).await;
    assert_eq!(client.call(pull("t", 1)).await.code, NO_TOPIC);
    for body in ["new 1", "new 2"] {
        client.ok(send("t", body, "")).await;
    }
    let pulled = client.ok(pull("t", 1).with("sysFlag", 3).with("commitOffset", 1)).await;
    assert_eq!(Vec::from_iter(records(&pulled.body).into_iter().map(|it| it.body)), ["new 1", "new 2"]);
}

#[tokio::test]
async fn a_late_commit_does_not_take_a_popping_group_back_to_offsets() {
    let embedded = Embedded::start().await;
    let mut client = Classic::consumer(&embedded, "worker", "*", "CLUSTERING").await;
    client.ok(send("t", "m", "")).await;
    let pop = in_queue(POP, "t").with("maxMsgNums", 1).with("invisibleTime", 60_000);
    client.ok(pop.clone()).await;
    assert_eq!(
        client.call(in_queue(UPDATE_CONSUMER_OFFSET, "t").with("commitOffset", 0)).await.code,
        NO_PERMISSION
    );
    assert_eq!(client.call(pop).await.code, POLL_TIMEOUT);
}
