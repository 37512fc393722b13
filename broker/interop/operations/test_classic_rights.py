"""One user cannot reach another's messages, names or place through the classic listener."""

import json
import socket
import threading

import pytest
from drivers import Driver, Refused, bodies
from remoting import Remoting, code, consumer, joined, messages, pull_fields, queue
from wires import Http

SECRET = "the-right-secret"
RIGHTS = {
    "root": {"admin": ["*"]},
    "ann": {"publish": ["hidden", "open"], "consume": ["hidden", "open"], "groups": ["g"]},
    "bob": {"publish": ["open"], "consume": ["open"], "groups": ["g", "repair"]},
    "keeper": {"admin": ["open", "g"]},
    "sender": {"publish": ["*"], "consume": ["open"]},
    "idle": {},
}
USERS = "".join(
    f'[users.{name}]\nsecret = "{SECRET}"\n'
    + "".join(f"{kind} = {json.dumps(it)}\n" for kind, it in rights.items())
    for name, rights in RIGHTS.items()
)


@pytest.fixture
def broker(serve):
    return serve("--default-queues", "1", config=USERS)


@pytest.fixture
def connect(broker):
    return lambda user: Remoting(broker, user, SECRET)


def physical_offset(receipt):
    return int(receipt["msgId"][16:], 16)


def members(broker):
    return [it["name"] for it in Http(broker, "root", SECRET).ok("GET", "/groups/g")["members"]]


@pytest.mark.parametrize("auto_create", ["true", "false"])
def test_a_route_tells_nothing_of_another_users_topic(serve, auto_create):
    broker = serve(config=f"auto_create_topics = {auto_create}\n{USERS}")
    root = Http(broker, "root", SECRET)
    for topic in ("hidden", "open", "deleted"):
        root.ok("PUT", f"/topics/{topic}", {"queues": 3})
    root.ok("DELETE", "/topics/deleted")
    bob = Remoting(broker, "bob", SECRET)

    def queues(topic):
        return json.loads(bob.ok(code.ROUTE, topic=topic)[1])["queueDatas"][0]["writeQueueNums"]

    assert [queues(topic) for topic in ("open", "hidden", "deleted", "unknown")] == [3, 8, 8, 8]
    assert "the user bob may not" in bob.refused(code.SEND_V2, b"m", a="producers", b="hidden", e=7)

    def assigned(topic):
        asked = {"topic": topic, "consumerGroup": "g", "clientId": "bob", "messageModel": "BROADCASTING"}
        answer = bob.ok(code.QUERY_ASSIGNMENT, json.dumps(asked).encode())[1]
        return len(json.loads(answer)["messageQueueAssignments"])

    assert [assigned(topic) for topic in ("open", "hidden", "deleted", "unknown")] == [3, 8, 8, 8]


def test_asking_for_the_next_offset_never_gives_its_message_or_topic(connect):
    ann = connect("ann")
    latest = [physical_offset(ann.send("hidden"))]
    is_sending = threading.Event()
    answers = []

    def keep_asking(client):
        while is_sending.is_set():
            for _ in range(50):
                client.write(code.VIEW_MESSAGE, b"", {"offset": latest[0] + 1})
            answers.extend(client.response() for _ in range(50))

    is_sending.set()
    asker = threading.Thread(target=keep_asking, args=[connect("idle")])
    asker.start()
    try:
        for _ in range(300):
            latest[0] = physical_offset(ann.send("hidden"))
    finally:
        is_sending.clear()
        asker.join()
    answers.append(connect("idle").call(code.VIEW_MESSAGE, offset=latest[0]))
    assert "may not" in answers[-1][0]["remark"]
    assert not [header for header, body in answers if body or "hidden" in header["remark"]]


@pytest.mark.parametrize("request_code", [code.PULL, code.POP])
def test_a_waiting_reader_of_dead_letters_loses_its_right_when_the_group_reads_more(broker, request_code):
    ann, root = Remoting(broker, "ann", SECRET), Remoting(broker, "root", SECRET)
    root.send("%DLQ%g", b"seen already")
    bob = Remoting(broker, "bob", SECRET)
    if request_code == code.PULL:
        bob.write(code.PULL, b"", pull_fields("repair", "%DLQ%g", 1, sysFlag=6, suspendTimeoutMillis=15_000))
    else:
        popping = {**queue("repair", "%DLQ%g"), "maxMsgNums": 1, "invisibleTime": 600_000}
        bob.ok(code.POP, **popping)
        bob.write(code.POP, b"", {**popping, "pollTime": 15_000})
    bob.ok(code.CLUSTER_INFO)

    secret = ann.send("hidden", b"secret")
    if request_code == code.PULL:
        ann.ok(code.SEND_BACK, group="g", offset=physical_offset(secret), delayLevel=-1)
    else:
        ann.ok(code.POP, **{**popping, **queue("g", "hidden")})
        root.send("%DLQ%g", b"secret")
    header, body = bob.response()
    assert (header["code"], body) == (code.NO_PERMISSION, b"")


def test_reports_on_what_is_shared_name_only_what_the_user_may_see(connect):
    ann = connect("ann").heartbeat("c", consumer("g", "hidden", "open"))
    root = connect("root").heartbeat("r", consumer("hidden-group", "open"))
    for client, group, topic in [(ann, "g", "hidden"), (ann, "g", "open"), (root, "hidden-group", "open")]:
        client.pull(group, topic)
    keeper = connect("keeper")
    for request, fields, shown in [
        (code.CONSUME_STATS, {"consumerGroup": "g"}, b'"open"'),
        (code.CONSUME_STATS, {"consumerGroup": "g", "topicList": "hidden;open"}, b'"open"'),
        (code.CONSUMER_CONNECTIONS, {"consumerGroup": "g"}, b'"open"'),
        (code.GROUPS_OF_TOPIC, {"topic": "open"}, b'"g"'),
    ]:
        assert b"hidden" in root.ok(request, **fields)[1]
        answer = keeper.ok(request, **fields)[1]
        assert shown in answer and b"hidden" not in answer, answer
    assert "may not" in keeper.refused(code.CONSUMER_RUNNING_INFO, consumerGroup="g", clientId="c")


def test_a_client_id_does_not_end_the_membership_of_another_user(broker, connect):
    ann = connect("ann").heartbeat("c", consumer("g", "open"))
    ann.pull("g", "open")
    connect("bob").ok(code.UNREGISTER, clientID="c", consumerGroup="g")
    assert members(broker) == ["c"]
    ann.ok(code.UNREGISTER, clientID="c", consumerGroup="g")
    assert members(broker) == []


def test_a_heartbeat_in_the_form_of_a_list_joins_no_group(connect):
    assert "JSON object" in connect("idle").refused(code.HEARTBEAT, ["c", [], [consumer("g", "open")]])


def test_a_client_id_does_not_take_or_free_the_lock_of_another_user(connect):
    def call(user, request, topic):
        queues = [{"topic": topic, "brokerName": "reentry", "queueId": 0}]
        return connect(user).ok(request, {"consumerGroup": "g", "clientId": "c", "mqSet": queues})[1]

    def locks(user, topic):
        return bool(json.loads(call(user, code.LOCK_QUEUES, topic))["lockOKMQSet"])

    assert locks("ann", "open")
    call("bob", code.UNLOCK_QUEUES, "open")
    assert not locks("bob", "open")
    assert not locks("bob", "hidden")
    assert locks("ann", "open") and locks("ann", "hidden")


def test_the_vip_port_does_not_take_a_user_for_another_on_the_same_machine(broker, connect):
    ann = connect("ann").heartbeat("c", consumer("g", "open"))
    ann.send("open")
    host, port = broker.classic.split(":")
    broker.classic = f"{host}:{int(port) - 2}"
    assert len(connect("ann").pull("g", "open", sysFlag=0)) == 1
    assert "no heartbeat" in connect("bob").refused(code.PULL, **pull_fields("g", "open", sysFlag=0))


def test_a_member_that_may_not_read_a_topic_of_its_group_takes_no_queues(broker, connect):
    def ids(client):
        return json.loads(client.ok(code.CONSUMER_LIST, consumerGroup="g")[1])["consumerIdList"]

    def assigned(client, client_id):
        asking = {"topic": "hidden", "consumerGroup": "g", "clientId": client_id}
        return len(json.loads(client.ok(code.QUERY_ASSIGNMENT, asking)[1])["messageQueueAssignments"])

    bob = connect("bob").heartbeat("a", consumer("g", "open", "hidden"))
    assert ids(bob) == ["a"]
    ann = connect("ann").heartbeat("b", consumer("g", "open"))
    assert ids(ann) == ids(bob) == ["a", "b"]
    assert "no_permission" not in Http(broker, "root", SECRET).ok("GET", "/metrics")

    ann.heartbeat("b", consumer("g", "open", "hidden"))
    assert ids(ann) == ids(bob) == ["b"]
    assert (assigned(bob, "a"), assigned(ann, "b")) == (0, 1)
    assert "no_permission" in Http(broker, "root", SECRET).ok("GET", "/metrics")


@pytest.mark.parametrize("is_sent_on", [False, True])
def test_a_reply_goes_to_the_user_that_asked(connect, is_sent_on):
    ann = connect("ann").heartbeat("asker")
    ann.send("open", REPLY_TO_CLIENT="asker", CORRELATION_ID="1")
    responder = connect("root")
    [question] = responder.pull("g", "open")
    if is_sent_on:
        connect("sender").send("next", **question.properties)
        [question] = responder.pull("g", "next")
    address = question.properties["REPLY_TO_CLIENT"]
    rivals = [connect("bob").heartbeat(name) for name in ("asker", address)]

    reply = {"b": "DefaultCluster_REPLY_TOPIC", "i": joined({"REPLY_TO_CLIENT": address})}
    responder.write(code.SEND_REPLY_V2, b"for ann", reply)
    responder.ok(code.CLUSTER_INFO)
    assert not [rival for rival in rivals if rival.requests(code.PUSH_REPLY)]
    header, body = ann.next_request(code.PUSH_REPLY)
    ann.answer(header)
    assert (body, responder.response()[0]["code"]) == (b"for ann", code.SUCCESS)


def half(message_id):
    return {"UNIQ_KEY": message_id, "TRAN_MSG": "true", "PGROUP": "p", "CHECK_IMMUNITY_TIME_IN_SECONDS": 1}


def abandon_transaction(client, topic, body):
    """Sends it and leaves the producer group at once, so that this client is never asked."""
    client.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, True)
    client.write(code.SEND_V2, body, {"b": topic, "i": joined(half("a"))})
    client.write(code.UNREGISTER, b"", {"clientID": "c", "producerGroup": "p"})
    client.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, False)
    receipt = client.response()[0]["extFields"]
    return {"producerGroup": "p", "msgId": "a", "commitLogOffset": physical_offset(receipt)}


def test_a_producer_group_does_not_reach_the_transactions_of_another_user(connect):
    ending = abandon_transaction(connect("ann"), "open", b"ann's")
    bob = connect("bob")
    bob.send("open", b"bob's", **half("b"))
    bob.heartbeat("c", producers=["p"])
    assert messages(bob.next_request(code.CHECK_TRANSACTION)[1])[0].body == b"bob's"

    assert "user" in bob.refused(code.END_TRANSACTION, **ending, commitOrRollback=12)
    ann = connect("ann").heartbeat("c", producers=["p"])
    assert messages(ann.next_request(code.CHECK_TRANSACTION)[1])[0].body == b"ann's"
    ann.ok(code.END_TRANSACTION, **ending, commitOrRollback=8)
    assert [it.body for it in ann.pull("g", "open")] == [b"ann's"]


def test_a_transaction_from_before_there_were_users_is_for_a_producer_of_its_topic(serve):
    broker = serve()
    ending = abandon_transaction(Remoting(broker), "hidden", b"m")
    broker.stop()
    ann = Remoting(serve(config=USERS), "ann", SECRET).heartbeat("c", producers=["p"])
    assert ann.next_request(code.CHECK_TRANSACTION)[0]["extFields"]["msgId"] == "a"
    ann.ok(code.END_TRANSACTION, **ending, commitOrRollback=8)
    assert len(ann.pull("g", "hidden")) == 1


def test_a_tool_passes_on_neither_its_signature_nor_a_message_that_the_consumer_may_not_read(connect):
    bob = connect("bob").heartbeat("c", consumer("g", "open"))
    root = connect("root")
    asking = {"consumerGroup": "g", "clientId": "c"}
    assert "may not" in root.refused(code.CONSUME_DIRECTLY, **asking, msgId=root.send("hidden")["msgId"])
    root.write(code.CONSUME_DIRECTLY, b"", {**asking, "msgId": root.send("open")["msgId"]})
    header, _ = bob.next_request(code.CONSUME_DIRECTLY)
    assert not {"AccessKey", "Signature"} & set(header["extFields"])


def test_a_send_reaches_no_further_than_its_users_rights(connect):
    dispatch = joined({"INNER_MULTI_DISPATCH": "%LMQ%other"})
    assert "may not publish" in connect("bob").refused(code.SEND_V2, b"m", b="open", i=dispatch)

    sender = connect("sender")
    sender.send("open", UNIQ_KEY="id")
    failure = joined({"UNIQ_KEY": "id", "RETRY_TOPIC": "open"})
    assert "in the group" in sender.refused(code.SEND_V2, b"m", b="%RETRY%g", j=99, i=failure)


def test_the_cpp_client_signs_in(broker, tmp_path, monkeypatch):
    Http(broker, "root", SECRET).ok("PUT", "/groups/g", {"backoff": ["10ms"]})
    monkeypatch.setenv("DRIVER_USER", "bob")
    monkeypatch.setenv("DRIVER_SECRET", SECRET)
    driver = Driver("cpp", broker, tmp_path / "home")
    try:
        driver.producer("open").send("open", "m", properties={"failures": "1"})
        with pytest.raises(Refused):
            driver.send("hidden", "m")
        assert bodies(driver.push("g", "open").pushed(2)) == ["m", "m"]
    finally:
        driver.kill()
