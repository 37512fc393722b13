"""What every gRPC client must be able to do, as far as it has the feature."""

import base64
import random

import pytest
from brokers import eventually, unique
from drivers import Refused, bodies, gaps, in_seconds, on_time, succeeds

every_client = pytest.mark.parametrize("client", ["java", "go", "python", "node", "rust"])
# Rust's client has no push consumer, recall, lease extension or lite topics.
all_but_rust = pytest.mark.parametrize("client", ["java", "go", "python", "node"])


@all_but_rust
@pytest.mark.differs("it retries after 1 s, 5 s, 10 s, and Node's client every 2 or 3 s")
def test_retries_and_dead_letter(broker, start, client):
    topic, group = broker.topic(), broker.group(limit=3)
    driver = start(client).producer(topic).push(group, topic)
    sent = driver.send(topic, "doomed", tag="paid", properties={"failures": "99"})
    deliveries = driver.pushed(4)
    assert [message["attempt"] for message in deliveries] == [1, 2, 3, 4]
    assert {(message["id"], message["topic"]) for message in deliveries} == {(sent["id"], topic)}
    assert on_time(gaps(deliveries), [10, 30, 60]), gaps(deliveries)

    [dead] = start(client).simple(broker.group(), f"%DLQ%{group}").receive(1, within=10)
    assert (dead["id"], dead["body"], dead["tag"], dead["attempt"]) == (sent["id"], "doomed", "paid", 1)
    assert driver.stays_quiet(1)


@every_client
def test_sync_and_async_send_to_a_simple_consumer(broker, start, client):
    topic = broker.topic()
    driver = start(client).producer(topic).simple(broker.group(), topic)
    fields = {"tag": "标签", "keys": ["k1", "键"], "properties": {"region": "😀", "n": "1"}}
    receipts = [
        driver.send(topic, "sync 消息", **fields),
        driver.send(topic, "async", **fields, **{"async": True}),
    ]
    messages = sorted(driver.receive(2), key=lambda message: message["body"], reverse=True)
    assert bodies(messages) == ["sync 消息", "async"]
    for message, receipt in zip(messages, receipts, strict=True):
        assert (message["id"], message["topic"], message["attempt"]) == (receipt["id"], topic, 1)
        assert (message["tag"], sorted(message["keys"])) == (fields["tag"], fields["keys"])
        assert fields["properties"].items() <= message["properties"].items()


@every_client
def test_an_empty_poll_is_no_error(broker, start, client):
    assert start(client).simple(broker.group(), broker.topic()).poll() == []


@all_but_rust
def test_push_consumers_share_within_a_group(broker, start, client):
    topic, shared = broker.topic(), broker.group()
    first, second = start(client).push(shared, topic), start(client).push(shared, topic)
    alone = start(client).producer(topic).push(broker.group(), topic)
    sent = [f"{n:02}" for n in range(60)]
    for body in sent:
        alone.send(topic, body)
    assert sorted(bodies(alone.pushed(60))) == sent
    eventually(lambda: first.deliveries.qsize() + second.deliveries.qsize() >= 60)
    assert sorted(bodies([*first.deliveries.queue, *second.deliveries.queue])) == sent


@every_client
def test_lease_expiry_and_dead_letter(broker, start, client):
    topic, group = broker.topic(), broker.group(limit=1)
    driver = start(client).producer(topic).simple(group, topic)
    driver.send(topic, "never acked")
    deliveries = driver.receive(2, lease=10, ack=False)
    assert [message["attempt"] for message in deliveries] == [1, 2]
    assert on_time(gaps(deliveries), [10]), gaps(deliveries)
    assert driver.poll() + driver.poll() + driver.poll() == []
    assert bodies(start(client).simple(broker.group(), f"%DLQ%{group}").receive(1)) == ["never acked"]


@all_but_rust
def test_lease_extension(broker, start, client):
    topic = broker.topic()
    driver = start(client).producer(topic).simple(broker.group(), topic)
    driver.send(topic, "slow")
    [message] = driver.receive(1, lease=10, ack=False)
    driver.call("extend", id=message["id"], lease=60)
    assert driver.poll() + driver.poll() + driver.poll() == []
    driver.ack(message)


@all_but_rust
@pytest.mark.parametrize("flagged", [True, False], ids=["fifo_group", "plain_group"])
@pytest.mark.differs("it holds back the queue or loses the order, and retries after 1 s")
def test_fifo_with_a_failure(broker, start, client, flagged):
    topic = broker.topic("fifo", queues=1)
    driver = start(client).producer(topic)
    for body in ["a1", "a2", "b1", "a3", "b2"]:
        driver.send(topic, body, group=body[0], properties={"failures": str(int(body == "a2"))})
    deliveries = driver.push(broker.group(fifo=flagged), topic).pushed(6)
    of_group = {name: [message for message in deliveries if message["group"] == name] for name in "ab"}
    assert (bodies(of_group["a"]), bodies(of_group["b"])) == (["a1", "a2", "a2", "a3"], ["b1", "b2"])
    assert bodies(deliveries[-2:]) == ["a2", "a3"], "the failure held back another message group"
    assert on_time(gaps(of_group["a"][1:3]), [10]), gaps(of_group["a"])


@all_but_rust
@pytest.mark.differs("it retries after 1 s and 5 s, or not in order, or not at all")
def test_fifo_dead_letter(broker, start, client):
    topic, group = broker.topic("fifo"), broker.group(fifo=True, limit=2)
    driver = start(client).producer(topic).push(group, topic)
    driver.send(topic, "doomed", group="a", properties={"failures": "99"})
    driver.send(topic, "next", group="a")
    deliveries = driver.pushed(4)
    assert bodies(deliveries) == ["doomed"] * 3 + ["next"]
    assert on_time(gaps(deliveries), [10, 30, 0]), gaps(deliveries)
    assert bodies(start(client).simple(broker.group(), f"%DLQ%{group}").receive(1)) == ["doomed"]


@every_client
def test_fifo_with_a_simple_consumer(broker, start, client):
    topic = broker.topic("fifo")
    driver = start(client).producer(topic).simple(broker.group(fifo=True), topic)
    sent = [str(n) for n in range(10)]
    for body in sent:
        driver.send(topic, body, group="only")
    assert bodies(driver.receive(1, lease=10, ack=False) + driver.receive(10)) == ["0", *sent]


@every_client
def test_timer(broker, start, client):
    topic = broker.topic("delay")
    driver = start(client).producer(topic).simple(broker.group(), topic)
    due = in_seconds(8)
    driver.send(topic, "timed", deliver_at=due)
    [message] = driver.receive(1)
    assert 0 <= message["at"] - due / 1000 < 5


@all_but_rust
def test_recall(broker, start, client):
    topic = broker.topic("delay")
    driver = start(client).producer(topic).simple(broker.group(), topic)
    recalled = driver.send(topic, "recalled", deliver_at=in_seconds(10))
    driver.send(topic, "kept", deliver_at=in_seconds(12))
    driver.call("recall", topic=topic, handle=recalled["recall"])
    assert bodies(driver.receive(1) + driver.poll()) == ["kept"]


@every_client
def test_transactions(broker, start, client):
    topic = broker.topic("transaction")
    driver = start(client).producer(topic).simple(broker.group(), topic)
    driver.send(topic, "rolled back", transaction="rollback")
    driver.send(topic, "roll back when asked", transaction="leave")
    driver.send(topic, "commit when asked", transaction="leave")
    driver.send(topic, "direct", transaction="commit")
    assert sorted(bodies(driver.receive(2) + driver.poll())) == ["commit when asked", "direct"]


@every_client
@pytest.mark.parametrize(
    ("expression", "sql"),
    [("paid || refunded", False), ("price > 20 AND TAGS <> 'new'", True)],
    ids=["tag", "sql"],
)
def test_filters(broker, start, client, expression, sql):
    topic = broker.topic()
    driver = start(client).producer(topic).simple(broker.group(), topic, expression, sql)
    for tag, price in [("new", 30), ("paid", 30), ("Paid", 10), ("refunded", 21)]:
        driver.send(topic, tag, tag=tag, properties={"price": str(price)})
    assert sorted(bodies(driver.receive(2) + driver.poll())) == ["paid", "refunded"]


@every_client
@pytest.mark.differs("it sends more than the client accepts", clients=["node"])
def test_four_mebibyte_body(broker, start, client):
    topic = broker.topic()
    body = base64.b64encode(random.Random(1).randbytes(3 << 20)).decode()
    driver = start(client).producer(topic)
    driver.send(topic, body)
    with pytest.raises(Refused):
        driver.send(topic, body + "!")
    # Rust's client can neither receive this much nor decompress.
    reader = start("python") if client == "rust" else driver
    assert reader.simple(broker.group(), topic).receive(1)[0]["body"] == body


@all_but_rust
@pytest.mark.differs("its proxy fails on lite subscriptions in local mode")
def test_lite_topics(broker, start, client):
    topic = broker.topic("lite")
    driver = start(client).producer(topic)
    driver.call("lite", group=broker.group(lite_of=topic), topic=topic, lite="mine")
    for body, lite in [("1", "mine"), ("other", "theirs"), ("2", "mine"), ("3", "mine")]:
        driver.send(topic, body, lite=lite)
    assert bodies(driver.pushed(3)) == ["1", "2", "3"]
    assert driver.stays_quiet(2)


@pytest.mark.differs("it answers a batch with one entry")
def test_batch(broker, start):
    topic = broker.topic()
    driver = start("rust").producer(topic).simple(broker.group(), topic)
    ids = driver.send(topic, "", batch=["a", "b", "c"])
    assert [(message["id"], message["body"]) for message in driver.receive(3)] == list(
        zip(ids, "abc", strict=True)
    )


@every_client
@pytest.mark.differs("it makes no topic for a gRPC client")
def test_a_topic_is_made_on_first_use_and_takes_every_type(start, client):
    topic = unique("new")
    driver = start(client).producer(topic).simple(unique("new"), topic)
    driver.send(topic, "normal")
    driver.send(topic, "fifo", group="a")
    driver.send(topic, "timed", deliver_at=in_seconds(2))
    driver.send(topic, "transaction", transaction="commit")
    assert sorted(bodies(driver.receive(4))) == ["fifo", "normal", "timed", "transaction"]


@all_but_rust
@pytest.mark.differs("it waits for the heartbeats to stop")
def test_what_a_killed_push_consumer_held_goes_to_another(broker, start, client):
    topic, group = broker.topic("fifo"), broker.group(fifo=True)
    doomed = start(client).producer(topic).push(group, topic)
    doomed.send(topic, "held", group="a", properties={"failures": "1"})
    doomed.pushed(1)
    doomed.kill()
    assert bodies(start(client).push(group, topic).pushed(1, within=20)) == ["held"]


@every_client
@pytest.mark.restart
@pytest.mark.differs("its early retry comes first, or a simple consumer waits over a minute", strict=False)
def test_broker_restart(broker, start, client):
    topic = broker.topic()
    driver = start(client).producer(topic).simple(broker.group(), topic)
    if client != "rust":
        driver.push(broker.group(), topic)
    driver.send(topic, "before", properties={"failures": "1"})
    if client != "rust":
        driver.pushed(1)
    broker.restart()

    eventually(lambda: succeeds(lambda: driver.send(topic, "after")))
    seen = set()
    eventually(lambda: seen.update(bodies(succeeds(driver.poll) or [])) or seen == {"before", "after"})
    if client != "rust":
        assert sorted(bodies(driver.pushed(2))) == ["after", "before"]
