//! RocketMQ's gRPC API, call by call: what no published client sends, or shows to its user.
//! The clients themselves are run by `scripts/interop`.

use reentry_client::admin::GroupSettings;
use reentry_proto::rocketmq::messaging_service_client::MessagingServiceClient;
use reentry_proto::rocketmq::{self as mq, Code, Resource, SystemProperties};
use tonic::Request;
use tonic::transport::Channel;

use crate::*;

struct Stock {
    rpc: MessagingServiceClient<Channel>,
    language: &'static str,
}

fn named(name: &str) -> Option<Resource> {
    Some(Resource { name: name.into(), ..Resource::default() })
}

fn queue(topic: &str) -> Option<mq::MessageQueue> {
    Some(mq::MessageQueue { topic: named(topic), ..Default::default() })
}

fn message(body: impl Into<bytes::Bytes>, amend: impl FnOnce(&mut SystemProperties)) -> mq::Message {
    let mut system = SystemProperties { message_id: "id".into(), ..Default::default() };
    amend(&mut system);
    mq::Message {
        topic: named("t"),
        body: body.into(),
        system_properties: Some(system),
        ..Default::default()
    }
}

fn system(message: &mq::Message) -> &SystemProperties {
    message.system_properties.as_ref().unwrap()
}

fn code(status: &Option<mq::Status>) -> Code {
    status.as_ref().unwrap().code()
}

fn push_poll() -> mq::ReceiveMessageRequest {
    let long_polling_timeout = Some(PATIENCE.try_into().unwrap());
    mq::ReceiveMessageRequest {
        group: named("g"),
        message_queue: queue("t"),
        auto_renew: true,
        long_polling_timeout,
        ..Default::default()
    }
}

macro_rules! call {
    ($stock:expr, $method:ident, $request:expr) => {{
        let request = $stock.request($request);
        soon($stock.rpc.clone().$method(request)).await.unwrap().into_inner()
    }};
}

impl Stock {
    async fn new(embedded: &Embedded, language: &'static str) -> Self {
        Self { rpc: MessagingServiceClient::new(embedded.channel().await), language }
    }

    fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        request.metadata_mut().insert("x-mq-client-id", self.language.parse().unwrap());
        request.metadata_mut().insert("x-mq-language", self.language.parse().unwrap());
        request
    }

    async fn send(&self, messages: Vec<mq::Message>) -> mq::SendMessageResponse {
        call!(self, send_message, mq::SendMessageRequest { messages })
    }

    async fn receive(&self, request: mq::ReceiveMessageRequest) -> Result<Vec<mq::Message>, Code> {
        use mq::receive_message_response::Content;
        let responses: Vec<_> = soon(call!(self, receive_message, request).try_collect()).await.unwrap();
        let contents: Vec<_> = responses.into_iter().flat_map(|response| response.content).collect();
        let unwrap = |content: &Content| {
            if let Content::Message(message) = content { message.clone() } else { panic!() }
        };
        match &contents[..] {
            [Content::Status(status)] => Err(status.code()),
            [Content::Status(_), messages @ .., Content::DeliveryTimestamp(_)] => {
                Ok(messages.iter().map(unwrap).collect())
            }
            other => panic!("{other:?}"),
        }
    }

    async fn ack(&self, handles: &[&str]) -> mq::AckMessageResponse {
        let entries = handles
            .iter()
            .map(|&handle| mq::AckMessageEntry { receipt_handle: handle.into(), ..Default::default() });
        call!(
            self,
            ack_message,
            mq::AckMessageRequest { group: named("g"), topic: named("t"), entries: entries.collect() }
        )
    }

    async fn change(&self, message: &mq::Message, suspend: bool) -> Code {
        let receipt_handle = system(message).receipt_handle().to_owned();
        let request = mq::ChangeInvisibleDurationRequest {
            group: named("g"),
            receipt_handle: receipt_handle.clone(),
            suspend: Some(suspend),
            ..Default::default()
        };
        let response = call!(self, change_invisible_duration, request);
        assert_eq!(response.receipt_handle, receipt_handle);
        code(&response.status)
    }
}

#[tokio::test]
async fn a_batch_gets_an_entry_each_or_is_refused_whole() {
    let embedded = Embedded::start().await;
    let stock = Stock::new(&embedded, "RUST").await;
    let good = || message("good", |_| {});
    let far_ahead = Some(prost_types::Timestamp { seconds: i64::MAX, nanos: 0 });
    for (bad, expected) in [
        (message(vec![0; (4 << 20) + 1], |_| {}), Code::MessageBodyTooLarge),
        (message("", |_| {}), Code::BadRequest),
        (message("m", |system| system.message_id.clear()), Code::IllegalMessageId),
        (message("m", |system| system.delivery_timestamp = far_ahead), Code::IllegalDeliveryTime),
        (message("m", |system| system.priority = Some(1)), Code::NotImplemented),
        (mq::Message { topic: named("other"), ..good() }, Code::MessageCorrupted),
    ] {
        assert_eq!(code(&stock.send(vec![good(), bad]).await.status), expected);
    }
    let entries = stock.send(vec![good(), good()]).await.entries;
    let entries: Vec<_> =
        entries.iter().map(|entry| (code(&entry.status), &*entry.message_id, entry.offset)).collect();
    assert_eq!(entries, [(Code::Ok, "id", 0), (Code::Ok, "id", 1)]);
    assert_eq!(read_all(&embedded.client, "t").await.len(), 2);

    let anonymous =
        stock.rpc.clone().send_message(mq::SendMessageRequest { messages: vec![good()] }).await.unwrap();
    assert_eq!(code(&anonymous.get_ref().status), Code::ClientIdRequired);
}

#[tokio::test]
async fn a_forged_handle_is_refused_and_the_message_is_not_lost() {
    let embedded = Embedded::start().await;
    embedded.send("t", &["m"]).await;
    let stock = Stock::new(&embedded, "JAVA").await;
    let received = stock.receive(push_poll()).await.unwrap();
    let handle = system(&received[0]).receipt_handle();
    let altered = format!("{}{}", &handle[..30], &handle[30..].replacen('0', "1", 1));
    for forged in ["", "nonsense", &altered] {
        let status = stock.ack(&[forged]).await.status.unwrap();
        assert!(
            status.code() == Code::InvalidReceiptHandle && status.message.contains("receipt handle"),
            "{status:?}"
        );
    }
    assert_eq!(embedded.client.admin().group("g").await.unwrap().topics[0].in_flight, 1);
    let mixed = stock.ack(&[&altered, handle]).await;
    let codes: Vec<_> = mixed.entries.iter().map(|entry| code(&entry.status)).collect();
    assert_eq!(
        (code(&mixed.status), codes),
        (Code::MultipleResults, vec![Code::InvalidReceiptHandle, Code::Ok])
    );
}

#[tokio::test]
async fn changing_a_renewed_lease_is_a_failure_unless_it_is_a_suspension() {
    let embedded = Embedded::with(|_| {}).await;
    embedded.send("t", &["m"]).await;
    let stock = Stock::new(&embedded, "HTTP").await;
    let first = stock.receive(push_poll()).await.unwrap().remove(0);
    assert_eq!(stock.change(&first, true).await, Code::Ok);
    let second = stock.receive(push_poll()).await.unwrap().remove(0);
    assert_eq!(system(&second).delivery_attempt, Some(1));
    assert_eq!(
        [stock.change(&second, false).await, stock.change(&second, false).await],
        [Code::Ok, Code::InvalidReceiptHandle]
    );

    let waiting: Vec<_> = embedded.client.admin().retries("g").try_collect().await.unwrap();
    let origin = waiting[0].origin.as_ref().unwrap();
    assert_eq!(
        (origin.due, &*origin.attempts[0].consumer),
        (Some(origin.attempts[0].time + Duration::from_secs(10)), "HTTP")
    );
}

#[tokio::test]
async fn a_fifo_push_consumer_gets_one_message_again_for_the_same_attempt_and_can_give_it_up() {
    let embedded = Embedded::start().await;
    embedded
        .client
        .admin()
        .set_group("g", GroupSettings { fifo: Some(true), ..Default::default() })
        .await
        .unwrap();
    embedded.send("t", &["first", "second"]).await;
    let stock = Stock::new(&embedded, "JAVA").await;
    let poll = mq::ReceiveMessageRequest { attempt_id: Some("one".into()), ..push_poll() };
    let (lost, again) = (stock.receive(poll.clone()).await.unwrap(), stock.receive(poll).await.unwrap());
    assert!(lost.len() == 1 && lost == again);

    for (receipt_handle, expected) in [(system(&lost[0]).receipt_handle(), Code::Ok); 2]
        .into_iter()
        .chain([("00", Code::InvalidReceiptHandle)])
    {
        let forward = mq::ForwardMessageToDeadLetterQueueRequest {
            group: named("g"),
            receipt_handle: receipt_handle.into(),
            delivery_attempt: 17,
            ..Default::default()
        };
        assert_eq!(code(&call!(stock, forward_message_to_dead_letter_queue, forward).status), expected);
    }
    let letters = stock.receive(mq::ReceiveMessageRequest {
        group: named("ops"),
        message_queue: queue("%DLQ%g"),
        ..push_poll()
    });
    let [letter] = &letters.await.unwrap()[..] else { panic!("one dead letter") };
    assert_eq!(
        (system(letter).delivery_attempt, &*system(letter).dead_letter_queue.as_ref().unwrap().topic),
        (Some(1), "t")
    );
    assert_eq!(dead_letters(&embedded.client, "g").await[0].origin.as_ref().unwrap().failures, 17);
}

#[tokio::test]
async fn a_gzip_body_reaches_each_reader_in_a_form_that_it_knows() {
    let embedded = Embedded::start().await;
    let mut zipped = Vec::new();
    std::io::copy(&mut flate2::read::GzEncoder::new(&b"plain"[..], Default::default()), &mut zipped).unwrap();
    let (java, rust) = (Stock::new(&embedded, "JAVA").await, Stock::new(&embedded, "RUST").await);
    java.send(vec![message(zipped.clone(), |system| system.set_body_encoding(mq::Encoding::Gzip))]).await;

    let as_sent = java.receive(push_poll()).await.unwrap().remove(0);
    assert_eq!((&as_sent.body[..], system(&as_sent).body_encoding()), (&zipped[..], mq::Encoding::Gzip));
    let opened = rust
        .receive(mq::ReceiveMessageRequest { group: named("rust"), ..push_poll() })
        .await
        .unwrap()
        .remove(0);
    assert_eq!((&opened.body[..], system(&opened).body_encoding()), (&b"plain"[..], mq::Encoding::Identity));
    assert_eq!(system(&opened).body_digest.as_ref().unwrap().checksum, "AC7938D40CFC2307E2BF325D28E7884E");
    assert_eq!(texts(&read_all(&embedded.client, "t").await), ["plain"]);
}

#[tokio::test]
async fn a_message_too_large_for_its_client_fails_with_that_reason() {
    let embedded = Embedded::with(|settings| settings.engine.max_reconsume_times = 0).await;
    let mut noise = vec![0; 4 << 20];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    embedded.client.producer().send(Message::new("t", noise)).await.unwrap();
    assert_eq!(Stock::new(&embedded, "HTTP").await.receive(push_poll()).await, Err(Code::MessageNotFound));
    let dead = dead_letters(&embedded.client, "g").await;
    assert!(dead[0].origin.as_ref().unwrap().attempts[0].reason.contains("too large for this client"));
}

#[tokio::test]
async fn a_route_names_the_address_that_was_dialled_and_a_poll_ends_before_its_deadline() {
    let embedded = Embedded::start().await;
    let stock = Stock::new(&embedded, "RUST").await;
    let mapped = mq::Address { host: "localhost".into(), port: 31_081 };
    let endpoints =
        Some(mq::Endpoints { scheme: mq::AddressScheme::DomainName.into(), addresses: vec![mapped] });
    let route =
        call!(stock, query_route, mq::QueryRouteRequest { topic: named("t"), endpoints: endpoints.clone() });
    assert!(
        route.message_queues.len() == 8
            && route.message_queues.iter().all(|queue| queue.broker.as_ref().unwrap().endpoints == endpoints)
    );
    let system =
        call!(stock, query_route, mq::QueryRouteRequest { topic: named("SCHEDULE_TOPIC_XXXX"), endpoints });
    assert_eq!(code(&system.status), Code::IllegalTopic);

    let mut poll = stock.request(push_poll());
    poll.set_timeout(Duration::from_secs(2));
    let answer = stock.rpc.clone().receive_message(poll).await.unwrap().into_inner().message().await.unwrap();
    assert!(
        matches!(answer.unwrap().content, Some(mq::receive_message_response::Content::Status(status)) if status.code() == Code::MessageNotFound)
    );

    let too_deep =
        mq::FilterExpression { r#type: mq::FilterType::Sql.into(), expression: "(".repeat(10_000) };
    let poll = mq::ReceiveMessageRequest { filter_expression: Some(too_deep), ..push_poll() };
    assert_eq!(stock.receive(poll).await, Err(Code::IllegalFilterExpression));
}

#[tokio::test]
async fn pulls_and_offsets_keep_a_position() {
    use mq::pull_message_response::Content;
    let embedded = Embedded::with(|settings| settings.engine.default_queues = 1).await;
    embedded.send("t", &["a", "b", "c"]).await;
    let stock = Stock::new(&embedded, "JAVA").await;
    let pull = async |offset| {
        let request = mq::PullMessageRequest {
            group: named("g"),
            message_queue: queue("t"),
            offset,
            batch_size: 2,
            ..Default::default()
        };
        let responses: Vec<_> = call!(stock, pull_message, request).try_collect().await.unwrap();
        let describe = |response: mq::PullMessageResponse| match response.content.unwrap() {
            Content::Status(status) => status.code().as_str_name().to_owned(),
            Content::Message(message) => String::from_utf8(message.body.into()).unwrap(),
            Content::NextOffset(next) => next.to_string(),
        };
        responses.into_iter().map(describe).collect::<Vec<_>>().join(" ")
    };
    assert_eq!([pull(0).await, pull(2).await, pull(4).await], ["OK a b 2", "OK c 3", "ILLEGAL_OFFSET"]);
    let end = mq::QueryOffsetRequest {
        message_queue: queue("t"),
        query_offset_policy: mq::QueryOffsetPolicy::End.into(),
        timestamp: None,
    };
    assert_eq!(call!(stock, query_offset, end).offset, 3);
    call!(
        stock,
        update_offset,
        mq::UpdateOffsetRequest { group: named("g"), message_queue: queue("t"), offset: 2 }
    );
    assert_eq!(Stock::new(&embedded, "GO").await.receive(push_poll()).await, Err(Code::Forbidden));

    let embedded = embedded.restart().await;
    let stock = Stock::new(&embedded, "JAVA").await;
    assert_eq!(
        call!(stock, get_offset, mq::GetOffsetRequest { group: named("g"), message_queue: queue("t") })
            .offset,
        2
    );
    assert_eq!(stock.receive(push_poll()).await.unwrap()[0].body, "c");
}

#[tokio::test]
async fn a_lite_consumer_gets_its_lite_topics_only_and_may_go_back() {
    let embedded = Embedded::start().await;
    let stock = Stock::new(&embedded, "JAVA").await;
    let lite = |body: &'static str| message(body, |system| system.lite_topic = Some(body[..1].into()));
    stock.send(vec![lite("a1"), lite("b1"), lite("a2")]).await;
    let sync = async |action: mq::LiteSubscriptionAction, name: &str, offset_type| {
        let request = mq::SyncLiteSubscriptionRequest {
            action: action.into(),
            topic: named("t"),
            group: named("g"),
            lite_topic_set: vec![name.into()],
            version: None,
            offset_option: Some(mq::OffsetOption { offset_type }),
        };
        code(&call!(stock, sync_lite_subscription, request).status)
    };
    let next = async || {
        let [message] = &stock.receive(push_poll()).await.unwrap()[..] else { panic!("one at a time") };
        stock.ack(&[system(message).receipt_handle()]).await;
        assert_eq!(
            (&message.topic, system(message).lite_topic().as_bytes()),
            (&named("t"), &message.body[..1])
        );
        message.body.clone()
    };
    assert_eq!(sync(mq::LiteSubscriptionAction::PartialAdd, "a$", None).await, Code::IllegalLiteTopic);
    sync(mq::LiteSubscriptionAction::PartialAdd, "a", None).await;
    assert_eq!([next().await, next().await], ["a1", "a2"]);
    assert_eq!(tokio::join!(next(), sync(mq::LiteSubscriptionAction::CompleteAdd, "b", None)).0, "b1");
    sync(mq::LiteSubscriptionAction::PartialAdd, "a", Some(mq::offset_option::OffsetType::TailN(1))).await;
    assert_eq!(next().await, "a2");
}
