"""What the classic listener makes of requests, frame by frame."""

import base64
import json
import signal
import time

import pytest
from brokers import captured_log, eventually
from drivers import Driver, bodies
from remoting import Remoting, code, consumer, joined, messages, pull_fields, queue
from wires import Http, run


@pytest.fixture
def broker(serve):
    return serve("--default-queues", "2")


@pytest.fixture
def client(broker):
    return Remoting(broker)


def names(broker, kind):
    return {it["name"] for it in broker.cli(kind, "list")}


def lag(broker, group):
    return {it["topic"]: it["lag"] for it in broker.cli("group", "show", group)[0]["topics"]}


def test_values_are_read_as_loosely_as_on_rocketmq(broker, client):
    for word in ["0", "FALSE", "no"]:
        client.ok(code.SEND, b"m", topic="t", queueId=0, batch=word)
    header = b'{"code":"310","language":1,"version":null,"opaque":"7","extFields":{"b":"t","e":0,"i":"%s"}}'
    client.write_frame(header % b"KEYS\\u0001\xd6\xd0\\u0002", b"m")
    response, _ = client.response()
    assert (response["code"], response["opaque"]) == (code.SUCCESS, 7)
    assert client.pull("g", "t")[3].properties["KEYS"] == "\ufffd\ufffd"

    subscriptions = [{"topic": "t", "subString": "*", "subVersion": "17"}]
    numbered = {
        "consumeType": 1,
        "messageModel": 1,
        "consumeFromWhere": 4,
        "subscriptionDataSet": subscriptions,
    }
    client.heartbeat("c", consumer("g", **numbered), consumer("all", "t", messageModel="BroadCasting"))
    told = json.loads(client.ok(code.CONSUMER_CONNECTIONS, consumerGroup="g")[1])
    assert [told["consumeType"], told["messageModel"], told["consumeFromWhere"]] == [
        "CONSUME_PASSIVELY",
        "CLUSTERING",
        "CONSUME_FROM_FIRST_OFFSET",
    ]
    assert len(client.pull("g", "t", sysFlag=0, subVersion=17, maxMsgNums=-1)) == 1
    assert len(client.pull("all", "t")) == 4
    client.ok(code.UPDATE_CONSUMER_OFFSET, **queue("g", "t"), commitOffset=-1)
    assert (names(broker, "group"), lag(broker, "g")) == ({"g"}, {"t": 4})


@pytest.mark.parametrize("group", ["TOOLS_CONSUMER", "__MONITOR_CONSUMER", "CID_RMQ_SYS_TRANS"])
def test_a_tool_makes_no_group_or_topic(broker, client, group):
    client.send("t")
    broker.cli("group", "set", "g")
    topics = names(broker, "topic")
    client.heartbeat("tool", consumer(group, "t"))
    for topic, count in [("t", 1), ("misspelt", 0), ("%RETRY%g", 0)]:
        assert client.ok(code.MAX_OFFSET, **queue(group, topic))[0]["offset"] == str(count)
        client.ok(code.QUERY_CONSUMER_OFFSET, **queue(group, topic))
        assert len(client.pull(group, topic, sysFlag=5, commitOffset=0)) == count
        client.ok(code.UPDATE_CONSUMER_OFFSET, **queue(group, topic), commitOffset=0)
    client.ok(code.TOPIC_STATS, topic="%RETRY%g")
    assert "reserved" in client.refused(
        code.POP, **queue(group, "misspelt"), maxMsgNums=1, invisibleTime=9000
    )
    assert (names(broker, "group"), names(broker, "topic")) == ({"g"}, topics)

    client.send("%RETRY%g", b"again")
    assert [it.body for it in client.pull(group, "%RETRY%g")] == [b"again"]


def test_a_pull_that_overtakes_its_heartbeat_is_no_refusal(broker, client):
    pull = pull_fields("g", "t", sysFlag=0, subVersion=2, expressionType="SQL92")
    assert client.call(code.PULL, **pull)[0]["code"] == code.NO_SUBSCRIPTION
    client.heartbeat("c", consumer("g", "t"))
    assert client.call(code.PULL, **pull)[0]["code"] == code.STALE_SUBSCRIPTION
    metrics = Http(broker).ok("GET", "/metrics").splitlines()
    counts = {line.split()[-1] for line in metrics if line.startswith("reentry_refusals_total")}
    assert counts == {"0"}


def test_a_consumer_whose_heartbeat_was_dropped_gets_every_tag_to_choose_from(broker, client):
    for tag in ["paid", "refunded"]:
        broker.cli("send", "t", tag, "--tag", tag, "--message-group", "one queue")
    paid = [{"topic": "t", "subString": "paid", "subVersion": 1}]
    client.heartbeat("c", consumer("g", subscriptionDataSet=paid))

    def pulled(version):
        pulls = [client.pull("g", "t", sysFlag=0, subVersion=version, queueId=queue) for queue in range(2)]
        return [message.body for messages in pulls for message in messages]

    assert pulled(1) == [b"paid"]
    assert pulled(2) == [b"paid", b"refunded"]
    assert [topic["filters"] for topic in broker.cli("group", "show", "g")[0]["topics"]] == [["paid"]]


def test_a_pull_consumer_owes_from_its_first_commit(broker, client):
    client.send("t")
    client.send("t")
    client.ok(code.SEND_V2, b"m", b="t", e=1)
    client.heartbeat("c", consumer("g", "t", consumeType="CONSUME_ACTIVELY"))
    assert client.ok(code.QUERY_CONSUMER_OFFSET, **queue("g", "t"))[0]["offset"] == "0"
    assert len(client.pull("g", "t")) == 2
    assert names(broker, "group") == set()
    client.ok(code.UPDATE_CONSUMER_OFFSET, **queue("g", "t"), commitOffset=1)
    assert lag(broker, "g") == {"t": 2}


def test_a_delivery_says_how_it_was_timed_and_is_not_timed_again_when_sent_on(serve):
    broker = serve("--default-queues", "1", "--delay-levels", "10ms,20ms,30ms")
    client = Remoting(broker)
    now = int(time.time() * 1000)
    timings = {"DELAY": "1", "TIMER_DELAY_SEC": "1", "TIMER_DELAY_MS": "10", "TIMER_DELIVER_MS": str(now)}
    for offset, (name, value) in enumerate(timings.items()):
        client.send("t", **{name: value})
        [delivered] = client.wait_for("g", "t", offset)
        assert delivered.properties[name] == value
        assert (delivered.properties["MSG_REGION"], delivered.properties["TRACE_ON"]) == (
            "DefaultRegion",
            "true",
        )

    client.send("onward", **{**client.pull("g", "t", 1)[0].properties, "TIMER_DELAY_SEC": 3600})
    assert len(client.pull("g", "onward")) == 1
    broker.cli("send", "t", "from elsewhere", "--delay", "10ms")
    assert int(client.wait_for("g", "t", 4)[0].properties["TIMER_DELIVER_MS"]) > now


def test_a_recall_takes_back_the_one_message_of_its_handle(client):
    due = int(time.time() * 1000) + 3_600_000
    first, second = (client.send("t", body, UNIQ_KEY="id", TIMER_DELIVER_MS=due) for body in (b"1", b"2"))
    words = base64.urlsafe_b64decode(first["recallHandle"]).decode().split()
    assert words[:5] == ["v1", "t", "reentry", str(due), "id"]
    assert "recallHandle" not in client.send("other")

    made_up = base64.urlsafe_b64encode(" ".join(words[:5]).encode()).decode()
    for topic, handle in [("other", first["recallHandle"]), ("t", made_up), ("t", "?")]:
        assert client.call(code.RECALL_MESSAGE, topic=topic, recallHandle=handle)[0]["code"] == 604
    assert client.ok(code.RECALL_MESSAGE, topic="t", recallHandle=first["recallHandle"])[0]["msgId"] == "id"
    assert "no such message" in client.refused(code.VIEW_MESSAGE, offset=int(first["msgId"][16:], 16))
    assert messages(client.ok(code.VIEW_MESSAGE, offset=int(second["msgId"][16:], 16))[1])[0].body == b"2"


def test_light_queues_get_what_is_dispatched_to_them(serve):
    broker = serve("--auto-create-topics", "false")
    broker.cli("topic", "create", "t")
    client = Remoting(broker)
    client.send("t", b"first", INNER_MULTI_DISPATCH="%LMQ%123")
    client.send("t", b"second", INNER_MULTI_DISPATCH="%LMQ%123,%LMQ%456,%LMQ%123")
    for properties, cause in [
        ({"INNER_MULTI_DISPATCH": "%LMQ%123,t"}, "not a light queue"),
        ({"INNER_MULTI_DISPATCH": "%LMQ%123", "DELAY": 1}, "neither timed"),
        ({"TIMER_DEL_UNIQKEY": "id", "TIMER_DELAY_MS": 1}, "not supported"),
        ({"TRAN_MSG": "true", "DELAY": 1}, "cannot be timed"),
    ]:
        assert cause in client.refused(code.SEND_V2, b"m", b="t", e=0, i=joined(properties))

    broker.restart()
    client = Remoting(broker)
    for topic in ["t", "%LMQ%123"]:
        assert [it.body for it in client.pull("g", topic)] == [b"first", b"second"]
    [only] = client.pull("g", "%LMQ%456")
    assert (only.body, only.offset, only.properties["INNER_MULTI_QUEUE_OFFSET"]) == (b"second", 0, "0")


def test_a_message_may_name_its_lite_topic(broker, client):
    client.send("t", __LITE_TOPIC="room")
    assert client.ok(code.MAX_OFFSET, topic="%LMQ%$t$room", queueId=0)[0]["offset"] == "1"


def test_a_group_name_that_is_too_long_is_refused_in_the_heartbeat(client):
    long = "g" * 121
    beat = {"clientID": "c", "consumerDataSet": [consumer(long, "t"), consumer("short", "t")]}
    assert "121 characters" in client.refused(code.HEARTBEAT, beat)
    assert "121 characters" in client.refused(code.CONSUMER_LIST, consumerGroup=long)
    assert json.loads(client.ok(code.CONSUMER_LIST, consumerGroup="short")[1]) == {"consumerIdList": ["c"]}


def test_what_an_admin_request_cannot_do_is_refused(broker, client):
    shape = {"topic": "t", "readQueueNums": 8, "writeQueueNums": 4, "perm": 6}
    assert "must be equal" in client.refused(code.UPDATE_TOPIC, **shape)
    assert "retryQueueNums" in client.refused(code.UPDATE_GROUP, {"groupName": "g", "retryQueueNums": 0})
    assert "+x" in client.refused(code.UPDATE_GROUP, {"groupName": "g", "attributes": {"+x": "1"}})
    assert "PULL or POP" in client.refused(code.SET_REQUEST_MODE, {"consumerGroup": "g", "mode": "PUSH"})
    assert "t" not in names(broker, "topic") and not names(broker, "group")

    client.send("t")
    broker.cli("group", "set", "g")
    assert "no queue 2" in client.refused(code.RESET_OFFSET, group="g", topic="t", timestamp=0, queueId=2)


def test_an_admin_request_pauses_a_group_and_sets_its_backoff(broker, client):
    client.send("t")
    client.heartbeat("c", consumer("g", "t", consumeType="CONSUME_ACTIVELY"))
    for is_enabled, count in [(False, 0), (True, 1)]:
        policy = {"type": "EXPONENTIAL"}
        client.ok(
            code.UPDATE_GROUP, {"groupName": "g", "consumeEnable": is_enabled, "groupRetryPolicy": policy}
        )
        assert json.loads(client.ok(code.GROUP_CONFIG, group="g")[1])["consumeEnable"] == is_enabled
        assert len(client.pull("g", "t")) == count
    assert len(broker.cli("group", "show", "g")[0]["backoff"]) == 12


def test_refusals_are_logged_and_ordinary_answers_are_not(serve, capfd):
    broker = serve()
    client = Remoting(broker, language="CPP", version=63)
    client.send("t")
    client.call(code.PULL, **pull_fields("g", "t", 1))
    client.call(code.QUERY_CONSUMER_OFFSET, **queue("g", "t"), setZeroIfNotFound="false")
    client.call(code.CONSUMER_CONNECTIONS, consumerGroup="g")
    client.call(code.QUERY_MESSAGE, topic="t", key="k", maxNum=1, beginTimestamp=0, endTimestamp=1)
    assert "refused" not in capfd.readouterr().err

    client.write(code.SEND_V2, b"", {"b": "t"}, flag=2)
    client.call(code.QUERY_MESSAGE, topic="t")
    client.write_frame(b"nonsense", b"")
    go = Remoting(broker, language="GO", version=317)
    go.write(code.SEND_BACK, b"", {"group": "g", "offset": 12345})

    eventually(lambda: sum("refused" in line for line in captured_log().splitlines()) >= 4)
    log = captured_log().splitlines()
    for sender, kind in [
        (client, "illegal_message: request 310"),
        (client, "bad_parameter: request 12"),
        (client, "malformed_frame"),
        (go, "system_error: request 36"),
    ]:
        [line] = (line for line in log if kind in line)
        assert f":{sender.socket.getsockname()[1]} " in line
        assert f'language "{sender.sender["language"]}", version "{sender.sender["version"]}"' in line


@pytest.mark.parametrize("stock_client", ["cpp", "java5"])
def test_a_consumer_that_outlives_its_topic_gets_all_of_the_next(broker, client, tmp_path, stock_client):
    def send(texts):
        for text in texts:
            client.send("t", text.encode())
        return sorted(texts)

    old = send([f"old {number}" for number in range(20)])
    driver = Driver(stock_client, broker, tmp_path / "home")
    try:
        assert sorted(bodies(driver.push("g", "t").pushed(20))) == old
        # Stopped, it cannot notice that the topic is gone for a moment.
        driver.process.send_signal(signal.SIGSTOP)
        run(broker, "topic", "delete", "t", "--yes").check_returncode()
        broker.cli("topic", "create", "t")
        new = send([f"new {number}" for number in range(30)])
        driver.process.send_signal(signal.SIGCONT)
        assert sorted(bodies(driver.pushed(30, within=60))) == new
    finally:
        driver.kill()
