"""What a group owes as its members, its mode and its topics change, on the real binary."""

from base64 import b64decode

from brokers import eventually
from wires import BROKER, STOCK, Classic, Grpc, Http, amqp, b64, lines, records, run


def texts(messages):
    return [b64decode(it["content"]["body"]).decode() for it in messages]


def send(broker, bodies, *flags):
    assert run(broker, "send", "t", "--lines", "-", *flags, input=lines(bodies)).returncode == 0


def member(name, expression, sql=False):
    subscription = {"topic": "t", "filter": {"expression": expression, "sql": sql}}
    return {"group": "g", "consumer": name, "subscriptions": [subscription]}


def receive(client, membership):
    """All that there is. On a busy machine, one call may run out of time and give only a part."""
    messages, request = [], {"membership": membership, "max_messages": 1000, "lease": 60_000_000}
    while batch := client.call(BROKER, "Receive", **request).get("messages"):
        messages += batch
    return messages


def states(broker, key):
    return [it["state"] for it in broker.cli("message", "trace", key)[0]["groups"]]


def test_a_member_that_stops_cleanly_finds_its_messages_when_it_is_back(serve):
    client, first, second = Grpc(broker := serve()), member("first", "a"), member("second", "b")
    assert receive(client, first) == receive(client, second) == []
    client.call(BROKER, "Leave", **second)
    send(broker, range(100), "--tag", "b")
    assert receive(client, first) == []
    assert texts(receive(client, second)) == [str(number) for number in range(100)]


def test_a_filter_compares_a_decimal_with_a_whole_number(serve):
    send(broker := serve(), ["m"], "--property", "price=10.5")
    assert texts(receive(Grpc(broker), member("c", "price > 10", sql=True))) == ["m"]


def test_a_reader_misses_nothing_of_a_topic_that_is_made_again(serve):
    client = Grpc(broker := serve("--default-queues", "1"))
    send(broker, ["old"] * 20)
    positions = client.call(BROKER, "Read", subscription={"topic": "t"})["positions"]
    assert run(broker, "topic", "delete", "t", "--yes").returncode == 0
    send(broker, ["new"] * 30)
    read = client.call(BROKER, "Read", subscription={"topic": "t"}, positions=positions)
    assert texts(read["messages"]) == ["new"] * 30


def test_a_waiting_reader_goes_on_at_once_with_a_queue_that_is_made_again(serve):
    broker = serve()
    with amqp(broker) as connection:
        connection.channel().queue_declare("t", durable=True)
    send(broker, ["old"] * 20)
    broker.restart()
    client = Grpc(broker)
    reading = {"subscription": {"topic": "t"}, "positions": [20], "wait": 60_000_000}
    waiting = client.stream(BROKER, "Read", reading, timeout=30)
    with amqp(broker) as connection:
        connection.channel().queue_delete("t")
        assert list(waiting) == [{"positions": ["20"]}]
        connection.channel().queue_declare("t", durable=True)
    send(broker, ["new"] * 30)
    assert texts(client.call(BROKER, "Read", **reading)["messages"]) == ["new"] * 30


def test_a_classic_consumer_gets_nothing_that_its_group_has_acked(serve):
    client = Grpc(broker := serve("--default-queues", "1"))
    send(broker, ["blocked", "behind it"], "--message-group", "key")
    send(broker, ["acked"] * 900)
    blocked, *others = receive(client, member("c", "*"))
    settlement = {
        "acks": [it["handle"] for it in others if texts([it]) == ["acked"]],
        "failures": [{"handle": blocked["handle"], "delay": 3_600_000_000}],
    }
    client.call(BROKER, "Settle", group="g", settlement=settlement)
    client.call(BROKER, "Leave", **member("c", "*"))

    classic, queue = Classic(broker), {"consumerGroup": "g", "topic": "t", "queueId": 0}
    consumer = {
        "groupName": "g",
        "consumeType": "CONSUME_PASSIVELY",
        "messageModel": "CLUSTERING",
        "consumeFromWhere": "CONSUME_FROM_LAST_OFFSET",
        "subscriptionDataSet": [{"topic": "t", "subString": "*"}],
    }
    classic.call(34, {"clientID": "classic", "consumerDataSet": [consumer]})
    offset = classic.call(14, **queue)[0]["extFields"]["offset"]
    header, body = classic.call(11, **queue, queueOffset=offset, maxMsgNums=32, sysFlag=0)
    assert [body for _, _, body in records(body)] == [b"behind it"]
    assert header["extFields"]["nextBeginOffset"] == "902"
    assert broker.cli("group", "show", "g")[0]["topics"][0]["lag"] == 1


def test_a_trace_says_consumed_only_of_what_was(serve):
    client, web = Grpc(broker := serve()), Http(broker)
    broker.cli("send", "t", "m", "--key", "before")
    receive(client, {**member("c", "*"), "start": {"newest": {}}})
    for key in ("acked", "cancelled"):
        broker.cli("send", "t", "m", "--key", key)
    acked, failed = (it["handle"] for it in receive(client, member("c", "*")))
    client.call(BROKER, "Settle", group="g", settlement={"acks": [acked], "failures": [{"handle": failed}]})
    broker.cli("retry", "cancel", "g", "--all", "--yes")
    broker.cli("send", "t", "m", "--key", "reset")
    web.ok("POST", "/groups/g/reset", {"to": "newest"})
    seen = [states(broker, key) for key in ("before", "acked", "cancelled", "reset")]
    assert seen == [["skipped"], ["consumed"], ["cancelled"], ["skipped"]]


def test_a_grpc_pull_consumer_owes_from_its_first_commit(serve):
    client = Grpc(broker := serve("--default-queues", "1"))
    send(broker, ["a", "b"])
    reading = {"group": {"name": "g"}, "message_queue": {"topic": {"name": "t"}}}
    assert sum("message" in it for it in client.stream(STOCK, "PullMessage", reading)) == 2
    assert broker.cli("topic", "show", "t")[0]["groups"] == []
    client.call(STOCK, "UpdateOffset", **reading, offset=1)
    assert broker.cli("group", "show", "g")[0]["topics"][0]["lag"] == 1


def csharp(broker, version):
    client = Grpc(broker)
    client.headers += [("x-mq-language", "DOTNET"), ("x-mq-client-version", version)]
    return client


def test_an_older_csharp_client_is_told_of_no_lite_type(serve):
    broker = serve()
    for version, knows_lite in [("5.1.0", False), ("5.2.0.0", False), ("5.2.1", True), ("5.10.0", True)]:
        route = csharp(broker, version).call(STOCK, "QueryRoute", topic={"name": "t"})
        assert ("LITE" in route["message_queues"][0]["accept_message_types"]) == knows_lite, version


def test_a_csharp_client_gets_the_largest_message_within_its_limit(serve):
    # This client too keeps gRPC's default limit of 4 MiB.
    client = csharp(serve(), "5.1.0")
    message = {
        "topic": {"name": "t"},
        "system_properties": {"message_id": "m"},
        "body": b64(b"x" * (4 << 20)),
    }
    assert client.call(STOCK, "SendMessage", messages=[message])["status"]["code"] == "OK"
    request = {"group": {"name": "g"}, "message_queue": {"topic": {"name": "t"}}, "invisible_duration": "30s"}
    (received,) = (it["message"] for it in client.stream(STOCK, "ReceiveMessage", request) if "message" in it)
    assert received["system_properties"]["body_encoding"] == "GZIP"


def test_a_batch_that_is_lost_with_the_connection_of_a_push_consumer_comes_again(serve):
    broker = serve()
    send(broker, ["lost"])
    poll = {"group": {"name": "g"}, "message_queue": {"topic": {"name": "t"}}, "auto_renew": True}

    def attempts(client, attempt_id):
        request = {**poll, "attempt_id": attempt_id, "long_polling_timeout": "2s"}
        messages = [
            it["message"] for it in client.stream(STOCK, "ReceiveMessage", request) if "message" in it
        ]
        return [message["system_properties"]["delivery_attempt"] for message in messages]

    first, second = Grpc(broker), Grpc(broker)
    assert attempts(first, "before") == [1]
    first.channel.close()
    # The same client polls on, so it never counts as gone.
    assert eventually(lambda: attempts(second, "after"), 100) == [1]
