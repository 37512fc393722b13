"""What waits for an operator: timers, open transactions, letters without a group, and a reset."""

import json
from datetime import UTC, datetime, timedelta

import pika
import pytest
from failures import LISTS, fail_all, send_classic
from wires import Classic, Grpc, Http, amqp, drain, lines, run


def bodies(messages):
    return sorted(it["body"] for it in messages)


def test_timers_are_listed_and_cancelled_with_no_ticket(serve, tmp_path):
    broker = serve()
    ids = [
        broker.cli(
            "send", "t", f"m{nth}", "--delay", f"{nth}h", "--key", f"k{nth}", "--property", f"n={nth}"
        )[0]["id"]
        for nth in range(1, 7)
    ]
    broker.cli("send", "other", "m", "--delay", "1h")
    listed = broker.cli("timer", "list", "t")
    assert len(listed) == 6 and {(it["topic"], it["withheld"]) for it in listed} == {("t", "timer")}
    (tmp_path / "chosen").write_text(json.dumps(next(it for it in listed if it["body"] == "m4")))

    for refused in (["--key", ""], [], ["--all", "--key", "k1"], ["--reason", "x"], ["--sql", "n >"]):
        assert run(broker, "timer", "cancel", "t", "--yes", *refused).returncode != 0
    declined = run(broker, "timer", "cancel", "t", "--all", input=b"n\n")
    assert b"Remove 6 timed messages of the topic t" in declined.stderr

    for chosen in (["--id", ids[0]], ["--key", "k2"], ["--sql", "n = 3"], ["--entries", tmp_path / "chosen"]):
        assert broker.cli("timer", "cancel", "t", "--yes", *chosen)[0]["done"] == 1
    broker.restart()
    assert bodies(broker.cli("timer", "list", "t")) == ["m5", "m6"]
    assert len(broker.cli("timer", "list", "other")) == 1
    assert [(it["topic"], it["filter"]) for it in broker.cli("job", "list")[1:]] == [
        ("t", 'key "k2"'),
        ("t", 'sql "n = 3"'),
        ("t", "1 chosen"),
    ]


def test_transactions_are_listed_and_ended_with_or_without_a_ticket(serve):
    broker = serve()
    sent = {key: broker.cli("send", "t", key, "--key", key, "--transaction")[0] for key in "abcd"}
    assert {it["withheld"] for it in broker.cli("transaction", "list", "t")} == {"transaction"}
    assert broker.cli("message", "find", "a")[0]["withheld"] == "transaction"
    assert run(broker, "transaction", "commit", "t").returncode != 0
    assert run(broker, "transaction", "commit", "t", sent["a"]["ticket"], "--key", "b").returncode != 0

    broker.cli("transaction", "commit", "t", sent["a"]["ticket"])
    broker.cli("transaction", "commit", "t", "--key", "b", "--yes")
    assert run(broker, "transaction", "rollback", "t", "--id", sent["c"]["id"], input=b"y\n").returncode == 0
    assert bodies(broker.cli("transaction", "list", "t")) == ["d"]
    assert bodies(Http(broker).ok("GET", "/topics/t/messages")["messages"]) == ["a", "b"]
    assert b"rolled back" in run(broker, "transaction", "commit", "t", sent["c"]["ticket"]).stderr


def test_letters_of_a_deleted_group_and_topic_stay_in_sight_and_can_go_to_another_topic(serve):
    web = Http(broker := serve())
    (sent,) = broker.cli("send", "t", "m", "--key", "k")
    fail_all(broker, LISTS["dead"])
    broker.cli("group", "delete", "g", "--yes")
    broker.cli("topic", "delete", "t", "--yes")

    assert [(it["name"], it["deleted"], it["dead_letters"]) for it in broker.cli("group", "list")] == [
        ("g", True, 1)
    ]
    assert b"DELETED" in run(broker, "group", "show", "g").stdout
    summary = web.ok("GET", "/overview/groups")
    assert (summary["groups"], summary["dead_letters"], summary["concerns"][0]["name"]) == (0, 1, "g")
    assert 'reentry_dead_letters{group="g"} 1' in web.ok("GET", "/metrics")
    assert broker.cli("message", "trace", "k")[0]["groups"][0]["state"] == "dead"

    assert b"--to-topic" in run(broker, "dlq", "redrive", "g", "--all").stderr
    assert b"does not exist" in run(broker, "dlq", "redrive", "g", "--all", "--to-topic", "rescue").stderr
    broker.cli("topic", "set", "rescue")
    assert broker.cli("dlq", "redrive", "g", "--all", "--to-topic", "rescue")[0]["done"] == 1
    (rescued,) = broker.cli("consume", "rescue", "--count", 1)
    assert (rescued["id"], rescued["keys"], broker.cli("group", "list")) == (sent["id"], ["k"], [])


def test_a_queue_with_a_dot_in_its_name_takes_sends_and_letters(serve):
    web = Http(broker := serve())
    broker.cli("send", "t", "dead")
    fail_all(broker, LISTS["dead"])
    with amqp(broker) as connection:
        (channel := connection.channel()).queue_declare("orders.eu", durable=True)
        web.ok("POST", "/topics/orders.eu/messages", b"sent")
        broker.cli("dlq", "redrive", "g", "--all", "--to-topic", "orders.eu")
        assert [channel.basic_get("orders.eu")[2] for _ in range(2)] == [b"sent", b"dead"]


def test_a_reset_says_what_it_will_do_and_refuses_the_future(serve):
    web = Http(broker := serve())
    for nth in range(5):
        broker.cli("send", "t", nth)
    broker.cli("consume", "t", "--group", "g", "--count", 2)
    assert web.ok("GET", "/groups/g/reset?to=newest") == {"skipped": 3, "repeated": 0, "to": "newest"}
    assert b"skip 3 messages" in run(broker, "group", "reset", "g", "--to", "newest", input=b"n\n").stderr
    assert (
        b"in the future" in run(broker, "group", "reset", "g", "--to", "2999-01-01T00:00:00Z", "--yes").stderr
    )
    assert web.request("POST", "/groups/g/reset", {"to": "2999-01-01 00:00:00 UTC"})[0] == 400
    assert b"repeat 2" in run(broker, "group", "reset", "g", "--to", "2020-01-01 01:00:00 +01:00").stderr
    assert len(drain(broker, "t", "g")) == 5


def test_a_reason_comes_over_each_protocol_and_is_not_stored(serve):
    web = Http(broker := serve())
    ids = [broker.cli("send", "t", nth)[0]["id"] for nth in range(3)]
    Grpc(broker).kill("g", "t", lambda _: "unknown")
    broker.cli("send", "REENTRY_REASONS", "ours", "--tag", "g", "--key", ids[0])
    web.ok("POST", f"/topics/REENTRY_REASONS/messages?tag=g&key={ids[1]}", b"http")
    send_classic(broker, "classic", {"TAGS": "g", "KEYS": ids[2]}, topic="REENTRY_REASONS")
    assert sorted(it["reason"] for it in broker.cli("dlq", "reasons", "g")) == ["classic", "http", "ours"]
    assert Classic(broker).call(105, topic="REENTRY_REASONS")[0]["code"] == 0
    assert broker.cli("topic", "list", "--search", "REASONS") == []


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("key=ID", "as its tag"),
        ("tag=g", "as its one key"),
        ("tag=g&key=ID&key=other", "as its one key"),
        ("tag=misspelt&key=ID", "misspelt does not exist"),
        ("tag=g&key=misspelt", "misspelt"),
        ("tag=g&key=ID&delay=1s", "timed"),
        ("tag=g&key=ID&lines", "one by one"),
    ],
)
def test_a_bad_reason_is_refused_by_its_cause(serve, query, cause):
    web = Http(broker := serve())
    (sent,) = broker.cli("send", "t", "m")
    fail_all(broker, LISTS["dead"])
    status, answer = web.request(
        "POST", f"/topics/REENTRY_REASONS/messages?{query.replace('ID', sent['id'])}", b"why"
    )
    assert status in (400, 404) and cause in answer["error"]
    assert broker.cli("dlq", "reasons", "g") == [{"reason": "bad address", "count": 1}]


def test_a_bad_reason_over_amqp_is_nacked_and_leaves_the_channel_open(serve):
    with amqp(broker := serve()) as connection:
        (channel := connection.channel()).queue_declare("q", durable=True)
        channel.confirm_delivery()
        channel.basic_publish("", "q", b"m", pika.BasicProperties(message_id="id-1"))
        tag = channel.basic_get("q")[0].delivery_tag
        for headers in ({}, {"x-delivery-tag": tag + 1}, {"TAGS": "q", "KEYS": "id-2"}):
            with pytest.raises(pika.exceptions.NackError):
                channel.basic_publish("", "REENTRY_REASONS", b"wrong", pika.BasicProperties(headers=headers))
        channel.basic_reject(tag, requeue=False)
        channel.basic_publish(
            "", "REENTRY_REASONS", b"late", pika.BasicProperties(headers={"TAGS": "q", "KEYS": "id-1"})
        )
        with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="reserved"):
            channel.queue_declare("REENTRY_REASONS")
    assert broker.cli("dlq", "reasons", "q") == [{"reason": "late", "count": 1}]


def test_a_send_over_http_is_timed_in_one_way_at_most(serve):
    web = Http(broker := serve())
    in_an_hour = (datetime.now(UTC) + timedelta(hours=1)).strftime("%Y-%m-%dT%H:%M:%SZ")
    for query in ("delay=1h", "delay_level=17", f"at={in_an_hour}"):
        web.ok("POST", f"/topics/t/messages?{query}", b"m")
    for query in (
        "delay=1h&transaction",
        "delay_level=high",
        "at=tomorrow",
        "transaction&lines",
        "property=a",
    ):
        assert web.request("POST", f"/topics/t/messages?{query}", b"m")[0] == 400
    dues = [datetime.fromisoformat(it["due"]) for it in broker.cli("timer", "list", "t")]
    assert len(dues) == broker.cli("topic", "show", "t")[0]["withheld"] == 3
    assert all(abs(due - datetime.fromisoformat(in_an_hour)) < timedelta(minutes=1) for due in dues)


def test_very_many_reasons_can_be_sent_at_once(serve):
    run(broker := serve(), "send", "t", "--lines", "-", input=lines(range(3000)))
    fail_all(broker, LISTS["dead"])
    reasons = [{"tag": "g", "keys": [it["id"]], "body": "declined"} for it in broker.cli("dlq", "list", "g")]
    ran = run(broker, "send", "REENTRY_REASONS", "--json-lines", "-", input=lines(map(json.dumps, reasons)))
    assert ran.returncode == 0
    assert broker.cli("dlq", "reasons", "g") == [{"reason": "declined", "count": 3000}]
