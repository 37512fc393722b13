"""A job acts on exactly the entries that were shown or chosen, and on none that came later."""

import base64
import json
import subprocess
import urllib.parse

import pytest
from brokers import eventually
from failures import LISTS, bodies_in, fail_all, send_with_id
from wires import ADMIN, BROKER, Grpc, Http, lines, run


@pytest.fixture(params=LISTS)
def kind(request):
    return LISTS[request.param]


def destroy(broker, kind, *flags, input=b""):
    return run(broker, kind.command, kind.destroy, "g", "--yes", "--json", *flags, input=input)


def job_over_http(broker, action, filters):
    web = Http(broker)
    job = web.ok("POST", "/groups/g/jobs", {"action": action, "filters": filters})
    eventually(lambda: web.ok("GET", f"/jobs/{job['id']}")["state"] == "finished")
    return web.ok("GET", f"/jobs/{job['id']}")["done"]


def failed(broker, kind, bodies, reason_of=lambda _: "bad address"):
    assert run(broker, "send", "t", "--lines", "-", input=lines(bodies)).returncode == 0
    fail_all(broker, kind, reason_of)


def test_what_was_exported_is_removed_and_what_failed_since_is_not(serve, kind, tmp_path):
    failed(broker := serve(), kind, ["a", "b"])
    (path := tmp_path / "letters.jsonl").write_bytes(run(broker, kind.command, "list", "g", "--json").stdout)
    failed(broker, kind, ["later"])
    assert json.loads(destroy(broker, kind, "--entries", path).stdout)["done"] == 2
    again = destroy(broker, kind, "--entries", path)
    assert again.returncode == 0 and b"2 of the 2 entries are not in this list" in again.stderr
    assert bodies_in(broker, kind) == ["later"]


def test_an_entry_tells_apart_messages_that_share_an_id(serve, kind):
    broker = serve()
    for body in "abcd":
        send_with_id(broker, "same", body)
    fail_all(broker, kind)
    entry_of = {it["body"]: it["entry"] for it in broker.cli(kind.command, "list", "g")}
    assert [it["body"] for it in broker.cli(kind.command, "list", "g", "--entry", entry_of["b"])] == ["b"]
    assert entry_of["b"].encode() in run(broker, kind.command, "list", "g").stdout
    assert destroy(broker, kind, "--entry", entry_of["a"]).returncode == 0
    assert job_over_http(broker, kind.action, {"entries": [entry_of["b"]]}) == 1
    selection = {"entries": {"names": [entry_of["c"]]}}
    Grpc(broker).call(
        ADMIN, "StartJob", group="g", action=f"ACTION_{kind.action.upper()}", selection=selection
    )
    eventually(lambda: bodies_in(broker, kind) == ["d"])


def test_no_entries_select_nothing_and_a_bad_file_does_nothing(serve, kind):
    failed(broker := serve(), kind, ["a"])
    (listed,) = broker.cli(kind.command, "list", "g")
    assert json.loads(destroy(broker, kind, "--entries", "-").stdout)["done"] == 0
    assert job_over_http(broker, kind.action, {"entries": []}) == 0
    for bad, cause in [
        ({"body": "no entry"}, b'no field "entry"'),
        ({**listed, "group": "h"}, b'from the group "h"'),
        ({"entry": listed["id"]}, b"not an entry"),
    ]:
        ran = destroy(broker, kind, "--entries", "-", input=lines(map(json.dumps, [listed, bad])))
        assert ran.returncode != 0 and cause in ran.stderr and b"line 2" in ran.stderr
    assert bodies_in(broker, kind) == ["a"]


@pytest.mark.parametrize("empty", [{"reason": ""}, {"id": ""}, {"ids": []}, {"tag": ""}])
def test_an_empty_filter_does_not_widen_a_job(serve, empty):
    failed(broker := serve(), LISTS["dead"], ["a"])
    request = {"action": "purge", "filters": {"topic": "t", **empty}}
    status, answer = Http(broker).request("POST", "/groups/g/jobs", request)
    assert status == 400 and "empty" in answer["error"]


def test_a_null_filter_does_not_widen_a_job(serve):
    failed(broker := serve(), LISTS["dead"], ["a"])
    for name in ("entry", "entries", "id", "ids", "key", "reason", "exact_reason", "until", "as_of"):
        request = {"action": "purge", "filters": {"topic": "t", name: None}}
        status, answer = Http(broker).request("POST", "/groups/g/jobs", request)
        assert status == 400 and "null" in answer["error"], name
    assert bodies_in(broker, LISTS["dead"]) == ["a"]


def test_the_filters_of_a_count_select_nothing_later(serve, kind):
    failed(broker := serve(), kind, ["a", "b"])
    counted = Http(broker).ok("GET", f"/groups/g/{kind.path}/count?reason=bad&since=1h")
    assert counted["total"] == 2 and counted["filters"]["since"].endswith("Z")
    failed(broker, kind, ["later"])
    assert job_over_http(broker, kind.action, counted["filters"]) == 2
    assert bodies_in(broker, kind) == ["later"]


def test_a_question_covers_neither_what_fails_nor_what_is_handed_back_while_it_stands(serve):
    kind, wire = LISTS["waiting"], Grpc(broker := serve())
    failed(broker, kind, ["held", "counted"])
    broker.cli("retry", "now", "g", "--body", "held")
    (held,) = wire.receive("g", "t", lease=600, wait=30)
    command = [broker.serve[0], "retry", "cancel", "g", "--all", "--server", broker.grpc]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as asking:
        assert asking.stderr.read(16) == b"Remove 1 retries"
        failed(broker, kind, ["later"])
        wire.call(BROKER, "Settle", group="g", settlement={"releases": [held["handle"]]})
        asking.communicate(b"y\n")
    assert asking.returncode == 0 and bodies_in(broker, kind) == ["held", "later"]


def test_each_counted_reason_selects_just_what_it_counted(serve, kind):
    reasons = ["timeout"] * 2 + ["gateway timeout, charge state unknown"] * 3 + ["timeout\nat line 1", ""]
    reasons += ["HTTP 500", "HTTP 5000", "order #", "order 7", *(f"after {number}ms" for number in range(9))]

    def reason_of(message):
        return reasons[int(base64.b64decode(message["content"]["body"]))]

    failed(broker := serve(), kind, range(len(reasons)), reason_of)
    counts = {it["reason"]: it["count"] for it in broker.cli(kind.command, "reasons", "g")}
    assert counts["timeout"] == 2 and counts["after #"] == 9 and sum(counts.values()) == len(reasons)
    for reason, count in counts.items():
        flags = ["--exact-reason", reason] if reason else ["--no-reason"]
        assert len(broker.cli(kind.command, "list", "g", *flags)) == count, reason
        query = urllib.parse.urlencode({"exact_reason": reason})
        assert len(Http(broker).ok("GET", f"/groups/g/{kind.path}?{query}")["messages"]) == count, reason
    assert json.loads(destroy(broker, kind, "--exact-reason", "timeout").stdout)["done"] == 2
    assert destroy(broker, kind, "--exact-reason", "").returncode != 0


def test_more_entries_than_one_job_takes_are_worked_through(serve):
    failed(broker := serve(), LISTS["dead"], ["a", "b", "kept"])
    entries = [it["entry"] for it in broker.cli("dlq", "list", "g") if it["body"] != "kept"]
    # The jobs take the entries in order, so these put the two real ones into different jobs.
    place, time = entries[0].rsplit("-", 1)
    entries += [f"{place}-{int(time, 16) + nth:x}" for nth in range(1, 45_000)]
    ran = destroy(broker, LISTS["dead"], "--entries", "-", input=lines(entries))
    assert [json.loads(line)["done"] for line in ran.stdout.splitlines()] == [1, 1]
    assert bodies_in(broker, LISTS["dead"]) == ["kept"]
