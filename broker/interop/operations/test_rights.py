"""Every operation of every listener, by an anonymous caller, with a wrong secret, and without each
right that it takes. A user's name is the letters of its rights, on the topic t and the group g."""

import http.client
import itertools
import json
import re
import tempfile
from pathlib import Path

import grpc
import pika
import pytest
from brokers import ROOT, Reentry
from drivers import Driver, Refused, bodies
from wires import ADMIN, BROKER, CLUSTER, REQUIRED_QUERIES, STOCK, Classic, Grpc, Http, amqp, b64, protos, run

RIGHTS = {
    "P": ("publish", "t"),
    "C": ("consume", "t"),
    "G": ("groups", "g"),
    "T": ("admin", "t"),
    "A": ("admin", "g"),
    "X": ("admin", "*"),
}
SECRET = "the-right-secret"


def user(letters):
    return "u" + "".join(sorted(letters))


def account(letters):
    # Rights to other names must make no difference.
    rights = {kind: ["other*"] for kind, _ in RIGHTS.values()}
    for kind, name in map(RIGHTS.get, letters):
        rights[kind].append(name)
    listed = "".join(f"{kind} = {json.dumps(names)}\n" for kind, names in rights.items())
    return f'[users.{user(letters)}]\nsecret = "{SECRET}"\n{listed}'


USERS = "".join(account(some) for count in range(4) for some in itertools.combinations(RIGHTS, count))
USERS += f'[users.idle]\nsecret = "{SECRET}"\n'


@pytest.fixture
def broker(serve):
    """It has a message that g holds, an open transaction and a job."""
    started = serve("--default-queues", "1", config=USERS)
    root, web = Grpc(started, user("X"), SECRET), Http(started, user("X"), SECRET)
    web.ok("POST", "/topics/t/messages?key=k", b"m")
    started.handle = root.receive("g", "t")[0]["handle"]
    started.job = web.ok("POST", "/groups/g/jobs", {"action": "redrive", "all": True})["id"]
    web.ok("POST", "/topics/t/messages", b"m")
    stock = root.stream(STOCK, "ReceiveMessage", {**READING, "batch_size": 1, "invisible_duration": "30s"})
    (started.receipt,) = (
        it["message"]["system_properties"]["receipt_handle"] for it in stock if "message" in it
    )
    found = Classic(started, user("X"), SECRET).call(
        12, topic="t", key="k", maxNum=1, beginTimestamp=0, endTimestamp=1 << 60
    )[1]
    started.physical_offset = int.from_bytes(found[28:36])
    return started


def check(needs, attempt):
    """`attempt` gives "stranger", "forbidden" or anything else."""
    assert attempt(None, "") == attempt(user("X"), "wrong") == attempt("unknown", SECRET) == "stranger"
    for missing in needs:
        assert attempt(user(set(needs) - {missing}), SECRET) == "forbidden", f"without {missing}"
    assert attempt(user(needs), SECRET) not in ("stranger", "forbidden")


def filled(request, broker):
    text = json.dumps(request)
    for name in ("handle", "receipt", "job", "physical_offset"):
        text = text.replace(f"<{name}>", str(getattr(broker, name)))
    return json.loads(text.replace("<offset_id>", f"{broker.physical_offset:032X}"))


T, G = {"name": "t"}, {"name": "g"}
READING = {"group": G, "message_queue": {"topic": T}}
SETTLING = {"group": G, "topic": {"name": "other"}, "receipt_handle": "<receipt>"}
MEMBER = {"group": "g", "consumer": "c", "subscriptions": [{"topic": "t"}]}
GRPC = {
    (CLUSTER, "GetNodes"): ("X", {}),
    (CLUSTER, "Init"): ("X", {}),
    (CLUSTER, "Transfer"): ("X", {}),
    (CLUSTER, "RemoveNode"): ("X", {"name": "gone:7000"}),
    (CLUSTER, "DrainNode"): ("X", {"address": "gone:7000"}),
    (CLUSTER, "ReplaceNode"): ("X", {"name": "gone:7000"}),
    (CLUSTER, "Check"): ("X", {}),
    (CLUSTER, "Locate"): ("", {}),
    (STOCK, "QueryRoute"): ("C", {"topic": T}),
    (STOCK, "Heartbeat"): ("", {}),
    (STOCK, "NotifyClientTermination"): ("", {}),
    (STOCK, "SendMessage"): ("P", {"messages": [{"topic": T, "body": b64(b"m")}]}),
    (STOCK, "QueryAssignment"): ("CG", {"topic": T, "group": G}),
    (STOCK, "ReceiveMessage"): ("CG", READING),
    (STOCK, "AckMessage"): ("CG", {"group": G, "entries": [{"receipt_handle": "<receipt>"}]}),
    (STOCK, "ForwardMessageToDeadLetterQueue"): ("CG", SETTLING),
    (STOCK, "ChangeInvisibleDuration"): ("CG", SETTLING),
    (STOCK, "PullMessage"): ("CG", READING),
    (STOCK, "UpdateOffset"): ("CG", READING),
    (STOCK, "GetOffset"): ("CG", READING),
    (STOCK, "QueryOffset"): ("C", {"message_queue": {"topic": T}}),
    (STOCK, "EndTransaction"): ("P", {"topic": T}),
    (STOCK, "RecallMessage"): ("P", {"topic": T}),
    (STOCK, "Telemetry"): (
        "CG",
        {"settings": {"subscription": {"group": G, "subscriptions": [{"topic": T}]}}},
    ),
    (STOCK, "SyncLiteSubscription"): ("CG", {"topic": T, "group": G}),
    (BROKER, "Publish"): (
        "P",
        {"producer": 1, "batches": [{"topic": "t", "messages": [{"content": {"body": "bQ=="}}]}]},
    ),
    (BROKER, "Recall"): ("P", {"topic": "t"}),
    (BROKER, "EndTransaction"): ("P", {"transaction": {"topic": "t"}}),
    (BROKER, "CheckTransactions"): ("P", {"topic": "t"}),
    (BROKER, "Consume"): ("CG", {"membership": MEMBER}),
    (BROKER, "Receive"): ("CG", {"membership": MEMBER, "lease": 10**6}),
    (BROKER, "Settle"): ("CG", {"group": "g", "settlement": {"acks": ["<handle>"]}}),
    (BROKER, "Leave"): ("G", MEMBER),
    (BROKER, "Read"): ("C", {"subscription": {"topic": "t"}}),
    (ADMIN, "GetTopic"): ("C", T),
    (ADMIN, "GetGroup"): ("G", G),
    (ADMIN, "StartJob"): ("A", {"group": "g", "action": 1}),
    (ADMIN, "Unsubscribe"): ("A", {"group": "g", "topic": "t"}),
    (ADMIN, "ListProducers"): ("X", {}),
    (ADMIN, "GetJob"): ("G", {"id": "<job>"}),
    (ADMIN, "CancelJob"): ("A", {"id": "<job>"}),
    (ADMIN, "Find"): ("C", {"key": "k", "topic": "t"}),
    **{(ADMIN, name): ("T", T) for name in ("SetTopic", "DeleteTopic")},
    **{(ADMIN, name): ("A", G) for name in ("SetGroup", "ResetGroup", "PreviewReset", "DeleteGroup")},
    **{(ADMIN, f"List{name}"): ("", {}) for name in ("Topics", "Groups", "Jobs")},
    **{
        (ADMIN, verb + what): ("CG", {"group": "g"})
        for verb in ("List", "Count")
        for what in ("Retries", "DeadLetters")
    },
    **{
        (ADMIN, verb + what): ("C", {"group": "t"})
        for verb in ("List", "Count")
        for what in ("Timers", "Transactions")
    },
}


@pytest.mark.parametrize(
    ("service", "method"),
    [
        (name, it.name)
        for name in (STOCK, BROKER, ADMIN, CLUSTER)
        for it in protos().FindServiceByName(name).methods
    ],
)
def test_grpc(broker, service, method):
    needs, request = GRPC[service, method]

    def attempt(*credentials):
        timeout = 1 if method == "CheckTransactions" else 20
        try:
            said = str(
                next(Grpc(broker, *credentials).stream(service, method, filled(request, broker), timeout), "")
            )
        except grpc.RpcError as error:
            # Another's job is answered as one that does not exist.
            said = "FORBIDDEN" if "no job" in error.details() else error.code().name
        if re.search("UNAUTHORIZED|UNAUTHENTICATED", said):
            return "stranger"
        # A pull in a group whose consumers ack is FORBIDDEN too, though not for want of a right.
        if "has live consumers" in said:
            return "in use"
        return "forbidden" if re.search("FORBIDDEN|PERMISSION_DENIED", said) else said

    check(needs, attempt)


QUEUE = {"consumerGroup": "g", "topic": "t", "queueId": 0}
SEND = {"b": "t", "topic": "t", "body": "m"}
CLASSIC = {
    "ROUTE CLUSTER_INFO CHECK_CLIENT_CONFIG SEND_REPLY SEND_REPLY_V2": ("", QUEUE),
    "SEND SEND_V2 SEND_BATCH RECALL_MESSAGE": ("P", SEND),
    "END_TRANSACTION": ("P", {"commitLogOffset": "<physical_offset>"}),
    "SEND_BACK": ("CG", {"group": "g", "offset": "<physical_offset>"}),
    "VIEW_MESSAGE": ("C", {"offset": "<physical_offset>", "topic": "other"}),
    "PULL LITE_PULL POP QUERY_CONSUMER_OFFSET UPDATE_CONSUMER_OFFSET": ("CG", QUEUE),
    "POP_ACK CHANGE_INVISIBLE_TIME": ("CG", {**QUEUE, "topic": "other", "extraInfo": "0 <receipt>"}),
    "UNREGISTER CONSUMER_LIST CONSUMER_CONNECTIONS CONSUME_STATS GROUP_CONFIG": (
        "G",
        {**QUEUE, "group": "g"},
    ),
    "QUERY_ASSIGNMENT LOCK_QUEUES UNLOCK_QUEUES": ("G", {"body": QUEUE}),
    "HEARTBEAT": ("G", {"body": {"clientID": "c", "consumerDataSet": [{"groupName": "g"}]}}),
    "OFFSET_BY_TIME MAX_OFFSET MIN_OFFSET EARLIEST_STORE_TIME TOPIC_CONFIG TOPIC_STATS": ("C", QUEUE),
    "QUERY_MESSAGE": ("C", QUEUE),
    "UPDATE_TOPIC DELETE_TOPIC_IN_BROKER DELETE_TOPIC_IN_NAME_SERVER GROUPS_OF_TOPIC": ("T", QUEUE),
    "UPDATE_GROUP SET_REQUEST_MODE DELETE_GROUP": (
        "A",
        {"groupName": "g", "body": {**QUEUE, "groupName": "g"}},
    ),
    "RESET_OFFSET": ("AC", {**QUEUE, "group": "g"}),
    "CONSUMER_RUNNING_INFO": ("A", QUEUE),
    "CONSUME_DIRECTLY": ("AC", {**QUEUE, "msgId": "<offset_id>"}),
}
REQUEST_CODES = (ROOT / "broker/src/listeners/classic/codes.rs").read_text().split("CONFIGURATION_CHANGES")[0]


@pytest.mark.parametrize(("name", "code"), re.findall(r"const (\w+): i32 = (\w+);", REQUEST_CODES))
def test_classic(broker, name, code):
    needs, request = next((row for names, row in CLASSIC.items() if name in names.split()), ("X", QUEUE))

    def attempt(*credentials):
        fields = filled(request, broker)
        remark = (
            Classic(broker, *credentials)
            .call(int(code), fields.pop("body", b""), **fields)[0]
            .get("remark", "")
        )
        return "stranger" if "secret" in remark else "forbidden" if "may not" in remark else remark

    check(needs, attempt)


HTTP = {
    "get /metrics|get /overview|get /producers|get /cluster/nodes": ("X", None),
    "get /topics|get /groups|get /overview/groups|get /jobs": ("", None),
    "get /topics/{topic}|get /messages": ("C", None),
    "put /topics/{topic}|delete /topics/{topic}": ("T", {}),
    "post /topics/{topic}/messages": ("P", b"m"),
    "post /import": ("P", b'{"topic": "t", "body": "m"}'),
    "get /groups/{group}|get /jobs/{id}": ("G", None),
    "put /groups/{group}|delete /groups/{group}|post /jobs/{id}/cancel": ("A", {}),
    "post /groups/{group}/reset": ("A", {"to": "oldest"}),
    "post /groups/{group}/unsubscribe": ("A", {"topic": "t"}),
    "post /groups/{group}/jobs": ("A", {"action": "purge", "all": True}),
    "get /groups/{group}/reset": ("A", None),
    "post /groups/{group}/settle": ("G", {}),
    "post /topics/{topic}/jobs": ("T", {"action": "rollback", "all": True}),
    "get /topics/{topic}/messages": ("C", None),
    **{
        f"get /topics/{{topic}}/{kind}{view}": ("C", None)
        for kind in ("timers", "transactions")
        for view in ("", "/count", "/export")
    },
}


def documented_paths():
    """The tests below are made from these, so they are needed before any fixture has a broker."""
    with tempfile.TemporaryDirectory() as home:
        started = Reentry(Path(home), [])
        try:
            return Http(started).ok("GET", "/openapi.json")["paths"]
        finally:
            started.stop()


PATHS = documented_paths()
OPERATIONS = [f"{verb} {path}" for path in PATHS for verb in PATHS[path] if verb != "parameters"]


@pytest.mark.parametrize("operation", [it for it in OPERATIONS if not it.endswith("z")])
def test_http(broker, operation):
    needs, body = next((row for names, row in HTTP.items() if operation in names.split("|")), ("CG", None))
    verb, path = operation.format(topic="t", group="g", id=broker.job).split()
    path += REQUIRED_QUERIES.get(operation, "")

    def attempt(*credentials):
        status, answer = Http(broker, *credentials).request(verb.upper(), path, body)
        if status == 404 and "no job" in answer["error"]:
            return "forbidden"
        return {401: "stranger", 403: "forbidden", 200: answer}[status]

    check(needs, attempt)


def test_a_redrive_to_a_topic_takes_the_rights_to_read_the_letters_and_to_send_there(broker):
    Http(broker, user("X"), SECRET).ok("PUT", "/topics/private", {})
    job = {"action": "redrive", "all": True, "to_topic": "t"}

    def attempt(*credentials):
        status, answer = Http(broker, *credentials).request("POST", "/groups/g/jobs", job)
        return {401: "stranger", 403: "forbidden", 200: answer}[status]

    check("ACP", attempt)
    assert attempt(user("ACP"), SECRET)["user"] == user("ACP")
    job["to_topic"] = "private"
    assert attempt(user("ACP"), SECRET) == "forbidden"


def test_a_reason_takes_the_rights_to_consume_in_its_group(broker):
    (held,) = Http(broker, user("X"), SECRET).ok("GET", "/messages?key=k")["messages"]

    def attempt(*credentials):
        path = f"/topics/REENTRY_REASONS/messages?tag=g&key={held['id']}"
        status, answer = Http(broker, *credentials).request("POST", path, b"why")
        return {401: "stranger", 403: "forbidden", 200: answer}[status]

    check("CG", attempt)


def test_a_reason_over_amqp_cannot_reach_a_group_that_is_no_queue(serve):
    broker = serve(config=USERS + f'[users.reader]\nsecret = "{SECRET}"\nconsume = ["*"]\n')
    sent = Http(broker, user("X"), SECRET).ok("POST", "/topics/t/messages", b"m")
    Grpc(broker, user("X"), SECRET).kill("g", "t", lambda _: "its own")
    with amqp(broker, "reader", SECRET) as connection, pytest.raises(pika.exceptions.NackError):
        published(connection.channel(), "", "REENTRY_REASONS", headers={"TAGS": "g", "KEYS": sent["id"]})
    assert (
        Http(broker, user("X"), SECRET).ok("GET", "/groups/g/dead-letters/reasons")[0]["reason"] == "its own"
    )


def test_settling_over_http_takes_the_right_to_the_topic_of_the_handle(broker):
    def attempt(*credentials):
        status, answer = Http(broker, *credentials).request(
            "POST", "/groups/g/settle", {"ack": [broker.receipt]}
        )
        return {401: "stranger", 403: "forbidden", 200: answer}[status]

    check("CG", attempt)


def published(ch, exchange, key, **properties):
    ch.confirm_delivery()
    ch.basic_publish(exchange, key, b"m", pika.BasicProperties(**properties))


AMQP = {
    "publish": ("P", lambda ch: published(ch, "", "t")),
    "publish to an exchange": ("P", lambda ch: published(ch, "t", "")),
    "publish by BCC": ("P", lambda ch: published(ch, "", "other", headers={"BCC": ["t"]})),
    "get": ("C", lambda ch: ch.basic_get("t")),
    "consume": ("C", lambda ch: ch.basic_consume("t", print)),
    "purge": ("C", lambda ch: ch.queue_purge("t")),
    "declare": ("P", lambda ch: ch.queue_declare("t", durable=True)),
    "count": ("C", lambda ch: ch.queue_declare("t", passive=True)),
    "delete": ("T", lambda ch: ch.queue_delete("t")),
    "bind": ("C", lambda ch: ch.queue_bind("other", "t")),
    "unbind": ("C", lambda ch: ch.queue_unbind("other", "t")),
    "bind so as to feed": ("P", lambda ch: ch.queue_bind("t", "other")),
    "declare an exchange": ("P", lambda ch: ch.exchange_declare("t")),
    "bind an exchange": ("P", lambda ch: ch.exchange_bind("t", "other")),
    "unbind an exchange": ("C", lambda ch: ch.exchange_unbind("other", "t")),
    "delete an exchange": ("T", lambda ch: ch.exchange_delete("t")),
    "read a topic": ("C", lambda ch: ch.queue_declare("other2", arguments={"x-reentry-topic": "t"})),
    "dead-letter": ("P", lambda ch: ch.queue_declare("other2", arguments={"x-dead-letter-exchange": "t"})),
}


def amqp_attempt(broker, operation):
    def attempt(name, secret):
        try:
            with amqp(broker, name or "", secret) as connection:
                operation(connection.channel())
        except pika.exceptions.ProbableAuthenticationError:
            return "stranger"
        except pika.exceptions.ChannelClosedByBroker as error:
            assert error.reply_code == 403
            return "forbidden"

    return attempt


@pytest.mark.parametrize("name", AMQP)
def test_amqp(broker, name):
    with amqp(broker, user("X"), SECRET) as connection:
        for each in ("t", "other"):
            connection.channel().queue_declare(each, durable=True)
            connection.channel().exchange_declare(each)
    needs, operation = AMQP[name]
    check(needs, amqp_attempt(broker, operation))


def test_making_a_queue_of_a_topic_takes_the_right_to_what_then_becomes_of_its_messages(broker):
    leaking = {"x-message-ttl": 0, "x-dead-letter-exchange": "other"}
    for letters, flags in [("P", {"durable": True, "arguments": leaking}), ("PC", {"exclusive": True})]:
        attempt = amqp_attempt(broker, lambda ch, flags=flags: ch.queue_declare("t", **flags))
        assert attempt(user(letters), SECRET) == "forbidden"


def test_a_queue_that_the_broker_names_is_its_makers_and_takes_replies_from_others(broker):
    with amqp(broker, user("P"), SECRET) as connection:
        name = (ch := connection.channel()).queue_declare("").method.queue
        for operation in (lambda ch: ch.basic_get(name), lambda ch: ch.queue_delete(name)):
            assert amqp_attempt(broker, operation)(user("C"), SECRET) == "forbidden"
        assert amqp_attempt(broker, lambda ch: ch.queue_declare(""))("idle", SECRET) == "forbidden"
        assert amqp_attempt(broker, lambda ch: published(ch, "", name))(user("C"), SECRET) is None
        assert ch.basic_get(name)[2] == b"m"


def test_lists_and_searches_show_only_what_the_user_may_see(broker):
    for path in ("/topics", "/groups", "/jobs", "/messages?key=k"):
        seen, hidden = (Http(broker, user(letters), SECRET).ok("GET", path) for letters in ("CG", ""))
        assert seen != hidden and hidden in ([], {"messages": [], "more": False})


def test_the_summary_of_groups_counts_only_what_the_user_may_see(broker):
    summaries = [
        Http(broker, user(letters), SECRET).ok("GET", "/overview/groups") for letters in ("CG", "G", "")
    ]
    assert [(it["groups"], it["in_flight"]) for it in summaries] == [(1, 2), (1, 0), (0, 0)]


def test_dead_letters_stay_guarded_once_their_group_is_deleted(broker):
    failure = {"handle": broker.handle, "dead_letter": {}}
    Grpc(broker, user("X"), SECRET).call(BROKER, "Settle", group="g", settlement={"failures": [failure]})
    Http(broker, user("X"), SECRET).ok("DELETE", "/groups/g")
    assert Http(broker, user("G"), SECRET).request("GET", "/groups/g/dead-letters")[0] == 403
    assert len(Http(broker, user("CG"), SECRET).ok("GET", "/groups/g/dead-letters")["messages"]) == 1


def test_a_user_cannot_end_the_membership_of_another(broker):
    Grpc(broker, user(""), SECRET).call(STOCK, "NotifyClientTermination")
    assert Http(broker, user("G"), SECRET).ok("GET", "/groups/g")["members"]


def test_the_command_line_signs_in_and_no_secret_is_shown(serve, monkeypatch, capfd):
    broker = serve(config=USERS)
    for secret, status in [("a-wrong-secret", 1), (SECRET, 0)]:
        monkeypatch.setenv("REENTRY_SECRET", secret)
        ran = run(broker, "send", "t", "m", "--user", user("P"))
        amqp_attempt(broker, print)(user("P"), secret)
        assert ran.returncode == status and secret not in ran.stderr.decode() + capfd.readouterr().err


@pytest.mark.parametrize("client", ["java", "go", "python", "node", "rust", "java4", "java5", "go2"])
def test_stock_clients_sign_in(serve, tmp_path, monkeypatch, client):
    broker, drivers = serve(config=USERS), []

    def start(letters, secret):
        monkeypatch.setenv("DRIVER_USER", user(letters))
        monkeypatch.setenv("DRIVER_SECRET", secret)
        drivers.append(Driver(client, broker, tmp_path / f"home{len(drivers)}"))
        return drivers[-1]

    try:
        start("P", SECRET).producer("t").send("t", "m", properties={"failures": "1"})
        with pytest.raises(Refused):
            start("P", "wrong").producer("t").send("t", "forged")
        Http(broker, user("A"), SECRET).ok("PUT", "/groups/g", {"backoff": ["1s"]})
        if client == "rust":
            assert bodies(start("CG", SECRET).simple("g", "t").receive(1)) == ["m"]
        else:
            assert bodies(start("CG", SECRET).push("g", "t").pushed(2)) == ["m", "m"]
    finally:
        for driver in drivers:
            driver.kill()


@pytest.mark.parametrize(("method", "path"), [("GET", "/jobs/{}"), ("POST", "/jobs/{}/cancel")])
def test_anothers_job_is_answered_as_one_that_does_not_exist(broker, method, path):
    stranger = Http(broker, user("PCT"), SECRET)
    for job in (broker.job, 999_999):
        assert stranger.request(method, path.format(job)) == (404, {"error": f"there is no job {job}"})


def test_a_user_who_only_consumes_sees_a_job_but_cannot_cancel_it(broker):
    consumer = Http(broker, user("G"), SECRET)
    assert consumer.ok("GET", f"/jobs/{broker.job}")["group"] == "g"
    assert consumer.request("POST", f"/jobs/{broker.job}/cancel")[0] == 403


def test_an_import_with_one_line_for_anothers_topic_sends_nothing(broker):
    body = b'{"topic": "other1", "body": "m"}\n{"topic": "t", "body": "m"}'
    assert Http(broker, user(""), SECRET).request("POST", "/import", body)[0] == 403
    assert Http(broker, user("X"), SECRET).request("GET", "/topics/other1")[0] == 404


@pytest.mark.parametrize("view", ["", "/reasons", "/export"])
def test_a_long_look_at_dead_letters_shows_nothing_of_a_topic_that_the_group_takes_up_meanwhile(broker, view):
    root, web = Grpc(broker, user("X"), SECRET), Http(broker, user("X"), SECRET)
    web.ok("POST", "/topics/%25DLQ%25g/messages?lines", b"filler\n" * 50_000)
    web.ok("POST", "/topics/private/messages", b"confidential")
    reader = Http(broker, user("CG"), SECRET)
    assert reader.ok("GET", "/groups/g/dead-letters?limit=1")["messages"]
    connection = http.client.HTTPConnection(broker.http, timeout=60)
    connection.request("GET", f"/groups/g/dead-letters{view}?body=confidential", headers=reader.headers)
    root.kill("g", "private", lambda _: "confidential")
    assert b"confidential" not in connection.getresponse().read()
