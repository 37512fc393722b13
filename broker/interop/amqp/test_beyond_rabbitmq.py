"""What Reentry does and RabbitMQ does not. These do not run with --reference."""

import os
import re
import signal
import ssl
import subprocess
import time
from pathlib import Path

import pika
import pytest
from drivers import Driver
from harness import bodies, channel_error, deaths


def test_a_queue_is_a_topic_that_other_protocols_feed_and_read(broker, server):
    queue = broker.queue("q")
    (sent,) = server.cli("send", queue, "from afar", "--tag", "t", "--key", "k", "--property", "a=b")
    m = broker.get(queue, auto_ack=True)
    assert (m.body, m.method.routing_key, m.props.message_id) == (b"from afar", queue, sent["id"])
    assert m.props.headers == {"a": "b", "TAGS": "t", "KEYS": "k"}

    headers = {"text": "x", "number": 7, "table": {}}
    broker.publish("", queue, b"from here", message_id="m-1", correlation_id="c-1", headers=headers)
    _, seen = server.cli("consume", queue, "--group", "audit", "--count", 2)
    assert (seen["id"], seen["keys"], seen["tag"]) == ("m-1", ["c-1"], queue)
    assert seen["properties"] == {"text": "x", "number": "7"}
    # Another group has a copy of its own, and the queue's own group shares with its consumers.
    assert broker.ready(queue) == 1
    assert [m["body"] for m in server.cli("consume", queue, "--group", queue, "--count", 1)] == ["from here"]
    assert broker.ready(queue) == 0


@pytest.mark.patience(60)
@pytest.mark.parametrize("client", ["python", "java5"])
def test_stock_rocketmq_clients_feed_and_read_a_queue(broker, server, tmp_path, client):
    queue, driver = broker.queue("q"), Driver(client, server, tmp_path / "home")
    try:
        broker.publish("", queue, b"from amqp")
        driver.producer(queue).send(queue, "from rocketmq")
        assert bodies(broker.drain(queue, 2)) == [b"from amqp", b"from rocketmq"]
        assert sorted(m["body"] for m in driver.push("readers", queue).pushed(2)) == [
            "from amqp",
            "from rocketmq",
        ]
    finally:
        driver.kill()


def test_a_queue_reads_a_topic_as_a_group(broker, server):
    topic = server.topic()
    for body in "abc":
        server.cli("send", topic, body)
    queues = [broker.queue(name, {"x-reentry-topic": topic}) for name in ("billing", "shipping")]
    assert server.cli("group", "show", queues[0])[0]["lag"] == 3
    for queue in queues:
        assert bodies(broker.drain(queue, 3)) == [b"a", b"b", b"c"]
    with channel_error(403, "ACCESS_REFUSED"):
        broker.conn.channel().queue_bind(queues[0], "amq.fanout")
    broker.ch.queue_delete(queues[0])
    shown = server.cli("topic", "show", topic)[0]
    assert (shown["messages"], shown["groups"]) == (3, queues[1:])


@pytest.mark.patience(150)
def test_by_argument_a_nack_backs_off_by_the_delay_levels(broker):
    queue = broker.queue("q", {"x-reentry-retry": True})
    broker.publish("", queue, b"m")
    seen = broker.consume(queue, handler=lambda m: broker.ch.basic_nack(m.method.delivery_tag))
    while len(seen) < 3:
        broker.pump()
    assert 10 <= seen[1].at - seen[0].at < 12 and 30 <= seen[2].at - seen[1].at < 32
    assert [(m.method.redelivered, (m.props.headers or {}).get("x-delivery-count")) for m in seen] == [
        (False, None),
        (True, 1),
        (True, 2),
    ]


@pytest.mark.parametrize("requeue", [True, False])
def test_by_group_set_a_nack_backs_off_and_ends_among_the_dead_letters(broker, server, requeue):
    queue = broker.queue("queue@work")
    server.cli("group", "set", queue, "--backoff", "200ms 400ms", "--max-reconsume-times", 2)
    broker.publish("", queue, b"m")
    seen = broker.consume(
        queue, handler=lambda m: broker.ch.basic_nack(m.method.delivery_tag, requeue=requeue)
    )
    broker.until(lambda: len(seen) == 3)
    assert seen[1].at - seen[0].at >= 0.2 and seen[2].at - seen[1].at >= 0.4
    broker.until(lambda: server.cli("dlq", "list", queue))
    (letter,) = server.cli("dlq", "list", queue)
    assert (letter["body"], len(letter["attempts"]), len(seen)) == ("m", 3, 3)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({}, "the queue has no dead-letter exchange"),
        ({"x-dead-letter-exchange": "typo"}, "'typo' does not exist"),
    ],
)
def test_a_rejected_message_with_nowhere_to_go_can_be_redriven(broker, server, arguments, reason):
    exchange = broker.exchange("x", "direct")
    queue = broker.queue("queue@work", arguments, (exchange, "k"))
    broker.publish(exchange, "k", b"m", headers={"n": 1}, content_type="text/plain")
    broker.ch.basic_reject(broker.get(queue).method.delivery_tag, requeue=False)
    assert broker.drain(queue, 0) == []
    (letter,) = server.cli("dlq", "list", queue)
    assert letter["body"] == "m" and reason in letter["attempts"][0]["reason"]
    assert server.cli("dlq", "redrive", queue, "--all")[0]["done"] == 1
    (m,) = broker.drain(queue, 1)
    assert (m.method.exchange, m.props.headers, m.props.content_type) == (exchange, {"n": 1}, "text/plain")


def test_a_short_ttl_behind_a_long_one_fires_on_time(broker):
    dead, arguments = broker.dead_letter_queue()
    queue = broker.queue("q", arguments)
    broker.publish("", queue, b"long", expiration="600000")
    start = time.monotonic()
    broker.publish("", queue, b"short", expiration="100")
    broker.publish("", queue, b"endless")
    m = broker.get(dead)
    assert (m.body, deaths(m)) == (b"short", [(queue, "expired", 1)]) and m.at - start >= 0.1
    assert broker.ready(queue) == 2 and bodies(broker.drain(queue, 2)) == [b"long", b"endless"]


@pytest.mark.parametrize("name", ["x-max-priority", "x-consumer-timeout", "x-max-age"])
def test_an_argument_that_is_not_implemented_is_refused_by_name(broker, name):
    with channel_error(406, f"PRECONDITION_FAILED - invalid arg '{name}'"):
        broker.conn.channel().queue_declare("q", durable=True, arguments={name: 5})


def test_tls_on_the_same_port(broker, server):
    context = ssl.create_default_context(cafile=server.data / "self-signed.crt")
    parameters = pika.URLParameters(broker.url)
    parameters.ssl_options = pika.SSLOptions(context, "localhost")
    queue = broker.queue("q")
    with pika.BlockingConnection(parameters) as secure:
        secure.channel().basic_publish("", queue, b"m")
    assert bodies(broker.drain(queue, 1)) == [b"m"]


@pytest.mark.patience(90)
def test_a_full_disk_blocks_publishers_until_consumers_make_room(broker, server, restart):
    server.serve += ["--max-disk", "32MiB"]
    restart()
    queue, news, sent = broker.queue("q"), [], 0
    publisher = broker.connect()
    publisher.add_on_connection_blocked_callback(lambda _c, frame: news.append(frame.method.reason))
    publisher.add_on_connection_unblocked_callback(lambda _c, _frame: news.append("unblocked"))
    ch = publisher.channel()
    while not news:
        ch.basic_publish("", queue, os.urandom(100_000))
        sent += 1
        broker.idle(0.01)
    assert "max_disk" in news[0] and queue in news[0]
    refused = subprocess.run(
        [server.serve[0], "send", queue, "--server", server.grpc], input=bytes(200_000), capture_output=True
    )
    assert refused.returncode == 1 and b"max_disk" in refused.stderr

    seen = broker.consume(queue, handler=lambda m: broker.ch.basic_ack(m.method.delivery_tag))
    broker.until(lambda: len(seen) == sent and news[-1] == "unblocked")


def commit_megabytes(ch, queue, count):
    ch.tx_select()
    for _ in range(count):
        ch.basic_publish("", queue, bytes(1 << 20))
    ch.tx_commit()


# The bodies of the second would fit, but not beside the reserve that grows with them.
@pytest.mark.parametrize("megabytes", [40, 26])
@pytest.mark.patience(60)
def test_a_transaction_that_is_too_large_for_the_disk_is_refused_whole(broker, server, restart, megabytes):
    server.serve += ["--max-disk", "32MiB"]
    restart()
    queue = broker.queue("q")
    with channel_error(406, "PRECONDITION_FAILED - the transaction needs"):
        commit_megabytes(broker.conn.channel(), queue, megabytes)
    assert broker.ready(queue) == 0
    commit_megabytes(broker.conn.channel(), queue, 16)
    assert broker.ready(queue) == 16


@pytest.mark.patience(90)
def test_consumed_messages_make_room_for_a_large_transaction(broker, server, restart):
    server.serve += ["--max-disk", "128MiB"]
    restart()
    queue = broker.queue("q")
    commit_megabytes(broker.conn.channel(), queue, 55)
    broker.ch.queue_purge(queue)
    commit_megabytes(broker.conn.channel(), queue, 55)
    assert broker.ready(queue) == 55


@pytest.mark.patience(90)
def test_a_transaction_waits_whole_on_a_full_disk_until_there_is_room(broker, server, restart):
    server.serve += ["--max-disk", "32MiB"]
    restart()
    filler, queue = broker.queue("filler"), broker.queue("q")
    broker.publish("", filler, *[bytes(1 << 20)] * 20)
    with broker.wire(about={"capabilities": {"connection.blocked": True}}) as wire:
        wire.sock.settimeout(60)
        wire.send(pika.spec.Tx.Select())
        wire.expect(pika.spec.Tx.SelectOk)
        for _ in range(50):
            wire.publish("", queue, os.urandom(100_000))
        wire.send(pika.spec.Tx.Commit())
        wire.expect(pika.spec.Connection.Blocked)
        assert broker.ready(queue) == 0
        broker.ch.queue_purge(filler)
        wire.expect(pika.spec.Tx.CommitOk)
    assert broker.ready(queue) == 50


def test_a_stopping_broker_says_so_and_drops_what_is_not_durable(broker, server, restart):
    exchange, queue = broker.exchange("x", "fanout"), broker.ch.queue_declare("q").method.queue
    with broker.wire() as wire:
        server.process.terminate()
        assert wire.method().reply_code == 320
    assert server.process.wait() == 0
    restart()
    assert not broker.exists(queue) and not broker.exists(exchange=exchange)


def test_celerys_library_can_raise_the_prefetch_of_a_running_consumer(broker):
    parameters, queue = pika.URLParameters(broker.url), broker.queue("q")
    parameters.client_properties = {"product": "py-amqp"}
    broker.connections.append(worker := pika.BlockingConnection(parameters))
    (ch := worker.channel()).basic_qos(prefetch_count=1)
    seen = broker.consume(queue, ch)
    for count in (1, 2):
        broker.publish("", queue, b"m")
        ch.basic_qos(prefetch_count=count)
        broker.until(lambda count=count: len(seen) == count)


def test_a_consumer_that_its_channel_holds_back_spares_no_message_a_length_limit(broker):
    queue, ch = broker.queue("q", {"x-max-length": 5}), broker.conn.channel()
    ch.basic_qos(prefetch_count=1, global_qos=True)
    seen = broker.consume(queue, ch)
    for _ in range(50):
        broker.publish("", queue, b"m")
    broker.until(lambda: len(seen) == 1 and broker.ready(queue) == 5)


def test_answers_that_are_not_read_take_bounded_memory(broker, server):
    queue = broker.queue("q")
    broker.publish("", queue, bytes(1 << 20))
    with broker.wire() as wire:
        pairs = [(pika.spec.Basic.Get(0, queue), pika.spec.Basic.Reject(tag)) for tag in range(1, 401)]
        wire.sock.sendall(b"".join(pika.frame.Method(1, it).marshal() for pair in pairs for it in pair))
        for _ in pairs:
            wire.expect(pika.spec.Basic.GetOk)
            wire.content()
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    assert int(re.search(r"VmHWM:\s*(\d+)", status)[1]) < 250_000


def test_extra_routing_keys_are_limited(broker):
    (ch := broker.conn.channel()).confirm_delivery()
    with channel_error(406, "PRECONDITION_FAILED - the header CC may have"):
        ch.basic_publish("amq.topic", "k", b"", pika.BasicProperties(headers={"CC": ["." * 256]}))


def test_a_queue_that_dead_letters_into_the_topic_that_it_reads_comes_to_rest(broker):
    source = broker.queue("a")
    back = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": source}
    broker.queue("b", {"x-reentry-topic": source, "x-message-ttl": 0, **back})
    broker.publish("", source, b"m")
    broker.idle()
    assert broker.ready(source) == 1


def test_a_consumer_of_another_protocol_counts_as_one(broker, server):
    queue = broker.queue("q")
    command = [server.serve[0], "consume", queue, "--group", queue, "--count", "1", "--server", server.grpc]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL):
        try:
            broker.until(lambda: broker.ch.queue_declare(queue, passive=True).method.consumer_count == 1)
        finally:
            broker.publish("", queue, b"m")


def test_a_backoff_does_not_start_a_ttl_anew(broker, server):
    dead, arguments = broker.dead_letter_queue()
    queue = broker.queue("q", {**arguments, "x-message-ttl": 2000})
    server.cli("group", "set", queue, "--backoff", "1h")
    broker.publish("", queue, b"m")
    broker.ch.basic_nack(broker.get(queue).method.delivery_tag)
    assert deaths(broker.get(dead)) == [(queue, "expired", 1)]


def test_a_count_goes_on_through_a_chain_of_delay_queues(broker):
    work = broker.queue("work")
    short = broker.delay_queue("short", 20, then=work)
    long = broker.delay_queue("long", 20, then=short)
    headers = None
    for count in (1, 2, 3):
        broker.publish("", long, b"job", headers=headers)
        message = broker.get(work, auto_ack=True)
        assert deaths(message) == [(short, "expired", count), (long, "expired", count)]
        headers = message.props.headers


# RabbitMQ tries again only after three minutes.
def test_at_least_once_a_dead_letter_reaches_a_queue_that_is_bound_late(broker, server):
    exchange = broker.exchange("dlx", "fanout")
    strategy = {"x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish"}
    queue = broker.queue("q", {"x-queue-type": "quorum", "x-dead-letter-exchange": exchange, **strategy})
    broker.publish("", queue, b"m")
    broker.ch.basic_reject(broker.get(queue).method.delivery_tag, requeue=False)
    assert broker.drain(queue, 0) == []
    broker.until(lambda: server.cli("dlq", "list", queue))

    (message,) = broker.drain(broker.queue("late", bind=(exchange, "")), 1)
    assert deaths(message) == [(queue, "rejected", 1)]
    assert server.cli("dlq", "list", queue) == []


@pytest.mark.parametrize("overflow", ["reject-publish", "reject-publish-dlx"])
@pytest.mark.parametrize("limit", [2, 1500])
def test_a_transaction_that_would_take_a_queue_over_its_limit_has_no_effect(broker, overflow, limit):
    dead, arguments = broker.dead_letter_queue()
    limited = broker.queue("limited", {"x-max-length": limit, "x-overflow": overflow, **arguments})
    source, other = broker.queue("source"), broker.queue("other")
    broker.publish("", source, b"m")

    def commit(count):
        ch = broker.conn.channel()
        ch.tx_select()
        ch.basic_ack(broker.get(source, ch).method.delivery_tag)
        for queue in [other] + [limited] * count:
            ch.basic_publish("", queue, b"m")
        ch.tx_commit()

    with channel_error(406, "PRECONDITION_FAILED"):
        commit(limit + 1)
    assert [broker.ready(queue) for queue in (source, other, limited, dead)] == [1, 0, 0, 0]
    commit(limit)
    assert [broker.ready(queue) for queue in (source, other, limited, dead)] == [0, 1, limit, 0]


@pytest.mark.patience(60)
def test_a_pause_of_the_broker_drops_no_consumer_that_keeps_sending_heartbeats(broker, server):
    queue = broker.queue("q")
    broker.publish("", queue, b"m")

    def keep_beating(wire, seconds):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            wire.sock.sendall(pika.frame.Heartbeat().marshal())
            time.sleep(0.1)

    with broker.wire(heartbeat=1) as wire:
        wire.receive(queue, no_ack=False)
        server.process.send_signal(signal.SIGSTOP)
        keep_beating(wire, 4.5)
        server.process.send_signal(signal.SIGCONT)
        keep_beating(wire, 1)
        counts = broker.ch.queue_declare(queue, passive=True).method
        assert (counts.consumer_count, counts.message_count) == (1, 0)


def test_the_broker_gives_its_own_version_beside_rabbitmqs(broker, server):
    own = subprocess.check_output([server.serve[0], "--version"], text=True).split()[1]
    with broker.wire() as wire:
        about = wire.start.server_properties
    assert (about["product"], about["reentry_version"]) == ("Reentry", own)
