"""Consuming from scripts: over HTTP, and with `consume --exec`."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from brokers import eventually
from failures import send_classic
from wires import Http, lines, run


def send_all(broker, messages):
    assert (
        run(broker, "send", "t", "--json-lines", "-", input=lines(map(json.dumps, messages))).returncode == 0
    )


def receive(web, query=""):
    return web.ok("POST", f"/groups/g/receive?topic=t&{query}")


def test_a_script_receives_and_settles_over_http(serve):
    web = Http(broker := serve())
    for body in ("done", "failed", "dead", "released", "slow"):
        web.ok("POST", "/topics/t/messages?tag=paid&key=a&key=b&property=region%3Deu", body.encode())
    batch = receive(web, "max=10&lease=1h")
    assert (batch[0]["tag"], batch[0]["keys"], batch[0]["properties"]) == (
        "paid",
        ["a", "b"],
        {"region": "eu"},
    )
    handles = {it["body"]: it["handle"] for it in batch}
    settlement = {
        "ack": [handles["done"]],
        "fail": [
            {"handle": handles["failed"], "reason": "余额不足", "delay": "1h"},
            {"handle": handles["dead"], "reason": "no such card", "dead_letter": True},
        ],
        "release": [handles["released"]],
        "extend": [{"handle": handles["slow"], "lease": "2h"}],
    }
    web.ok("POST", "/groups/g/settle", settlement)
    broker.restart()
    assert [(it["body"], it["reconsume_times"]) for it in receive(web, "max=10")] == [("released", 0)]
    assert broker.cli("retry", "reasons", "g") == [{"reason": "余额不足", "count": 1}]
    assert broker.cli("dlq", "reasons", "g") == [{"reason": "no such card", "count": 1}]
    web.ok("POST", "/groups/g/settle", {"ack": [handles["slow"]]})


def test_a_receive_waits_for_a_message(serve):
    web = Http(serve())
    assert receive(web) == []
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(receive, web, "wait=50s&consumer=patient")
        eventually(lambda: "patient" in str(web.ok("GET", "/groups/g")["members"]))
        web.ok("POST", "/topics/t/messages", b"m")
        assert [it["body"] for it in waiting.result()] == ["m"]


def test_a_lease_that_has_run_out_is_named_and_the_rest_is_settled(serve):
    web = Http(broker := serve())
    send_all(broker, [{"body": "in time"}, {"body": "late"}])
    (in_time,), (late,) = receive(web, "lease=1h"), receive(web, "lease=1ms")
    eventually(lambda: web.ok("GET", "/groups/g")["retrying"] == 1)
    status, answer = web.request("POST", "/groups/g/settle", {"ack": [in_time["handle"], late["handle"]]})
    assert (status, [it["handle"] for it in answer["refused"]]) == (409, [late["handle"]])
    assert web.ok("GET", "/groups/g")["in_flight"] == 0


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("receive", None, "topic"),
        ("receive?topic=t&max=0", None, "max"),
        ("receive?topic=t&wait=soon", None, "soon"),
        ("receive?topic=t&wait=2m", None, "a minute"),
        ("receive?topic=t&lease=0s", None, "lease"),
        ("receive?topic=t&tag=paid", None, "filter"),
        ("receive?topic=t&sql=a%3D", None, "filter"),
        ("receive?topic=t&amx=3", None, "amx"),
        ("settle", {"ack": ["HANDLE", "nonsense"]}, "nonsense"),
        ("settle", {"acks": ["HANDLE"]}, "acks"),
        ("settle", {"ack": ["HANDLE"], "fail": [{"reason": "why"}]}, "handle"),
        ("settle", {"fail": [{"handle": "HANDLE", "delay": "1s", "dead_letter": True}]}, "not both"),
        ("settle", {"ack": ["HANDLE"], "extend": [{"handle": "HANDLE", "lease": "13h"}]}, "12 hours"),
    ],
)
def test_bad_input_names_its_cause_and_changes_nothing(serve, path, body, cause):
    web = Http(broker := serve())
    send_all(broker, [{"body": "held"}, {"body": "unread"}])
    (held,) = receive(web, "lease=1h")
    body = body and json.loads(json.dumps(body).replace("HANDLE", held["handle"]))
    status, answer = web.request("POST", f"/groups/g/{path}", body)
    assert status in (400, 409) and cause in answer["error"]
    group = web.ok("GET", "/groups/g")
    assert (group["lag"], group["in_flight"], group["retrying"]) == (1, 1, 0)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("limit=7", range(300)),
        ("limit=7&tag=odd", range(1, 300, 2)),
        ("limit=2&body=order+29", [29, *range(290, 300)]),
        ("sql=n+%3E+296", range(297, 300)),
        ("start=newest", []),
    ],
)
def test_the_pages_of_a_topic_have_each_message_once(serve, query, expected):
    web = Http(broker := serve())
    for number in range(300):
        tag = "odd" if number % 2 else "even"
        web.ok("POST", f"/topics/t/messages?tag={tag}&property=n%3D{number}", f"order {number}".encode())
    bodies, cursor = [], ""
    while cursor is not None:
        page = web.ok("GET", f"/topics/t/messages?{query}" + (cursor and f"&from={cursor}"))
        bodies += [it["body"] for it in page["messages"]]
        cursor = page["next"]
    assert bodies == [f"order {number}" for number in expected]
    assert broker.cli("group", "list") == []


def test_a_command_has_the_message_in_its_environment_as_text(serve):
    broker = serve()
    properties = {"order-id": "$(touch ran) `touch ran`", "note": "a\0b\nc", "TAGS": "paid", "KEYS": "k1 k2"}
    send_classic(broker, "m", properties)
    script = 'printf "%s|" "$REENTRY_TOPIC" "$REENTRY_TAG" "$REENTRY_KEYS" "$REENTRY_PROPERTY_order_id"'
    script += ' "$REENTRY_PROPERTY_note" "$REENTRY_PROPERTIES"'
    ran = run(broker, "consume", "t", "--group", "g", "--count", 1, "--exec", script)
    *fields, as_json, _ = ran.stdout.decode().split("|")
    assert fields == ["t", "paid", "k1 k2", properties["order-id"], "ab\nc"]
    assert json.loads(as_json) == {name: properties[name] for name in ("order-id", "note")}


@pytest.mark.parametrize("group", [["--group", "g"], []])
def test_jobs_run_at_once_and_a_message_group_keeps_its_order(serve, tmp_path, group):
    broker = serve()
    send_all(broker, [{"body": str(nth), "message_group": key} for key in "abcd" for nth in range(5)])
    # No command ends before one has begun for each message group, and one of its own would make it fail.
    script = f"""
        cd {tmp_path}; key=$REENTRY_MESSAGE_GROUP
        mkdir busy-$key || exit 1; touch began-$key
        until [ -e began-a -a -e began-b -a -e began-c -a -e began-d ]; do sleep 0.01; done
        cat >> order-$key; rmdir busy-$key
    """
    ran = run(broker, "consume", "t", *group, "--count", 20, "--jobs", 4, "--exec", script)
    assert (ran.returncode, ran.stderr) == (0, b"")
    assert [(tmp_path / f"order-{key}").read_text() for key in "abcd"] == ["01234"] * 4


def test_no_more_commands_run_than_jobs_says_and_all_are_settled_at_the_end(serve, tmp_path):
    broker = serve()
    send_all(broker, [{"body": str(nth)} for nth in range(12)])
    script = f"cd {tmp_path}; echo + >> log; sleep 0.1; echo - >> log; [ $(cat) != 7 ]"
    ran = run(broker, "consume", "t", "--group", "g", "--count", 12, "--jobs", 3, "--exec", script)
    signs = (tmp_path / "log").read_text().split()
    assert ran.returncode == 0 and max(2 * signs[:end].count("+") - end for end in range(24)) <= 3
    (group,) = broker.cli("group", "show", "g")
    assert (group["lag"], group["in_flight"], group["retrying"]) == (0, 0, 1)


def test_a_rate_caps_a_group(serve):
    broker = serve()
    send_all(broker, [{"body": "m"}] * 60)
    assert broker.cli("group", "set", "g", "--rate", 50)[0]["rate"] == 50
    began = time.monotonic()
    assert len(broker.cli("consume", "t", "--group", "g", "--count", 60)) == 60
    assert time.monotonic() - began > 1
