"""The JSON API against its OpenAPI document, metrics, and what keeps other sites out."""

import re
import socket

import jsonschema
import pytest
import yaml
from brokers import ROOT, captured_log, eventually
from prometheus_client.openmetrics.parser import text_string_to_metric_families
from wires import REQUIRED_QUERIES, Grpc, Http, amqp, lines, run

BODIES = {
    "put /topics/{topic}": {"max_age": "1h"},
    "post /topics/{topic}/messages": b"m",
    "post /import": b'{"topic": "t", "body": "m"}',
    "put /groups/{group}": {"backoff": ["1h"]},
    "post /groups/{group}/reset": {"to": "1h"},
    "post /groups/{group}/unsubscribe": {"topic": "t"},
    "post /groups/{group}/jobs": {"action": "retry_now", "all": True},
    "post /topics/{topic}/jobs": {"action": "cancel_timer", "all": True},
}


@pytest.fixture
def broker(serve):
    """The group g has a dead letter, a retry and a lag of one."""
    started = serve("--delay-levels", "1s 5s 1h")
    started.cli("send", "t", "dead", "--key", "k")
    Grpc(started).kill("g", "t", lambda _: "no card")
    started.cli("send", "t", "retrying")
    run(started, "consume", "t", "--group", "g", "--count", 1, "--exec", "false")
    started.cli("send", "t", "unread")
    started.cli("group", "set", "g", "--breaker")
    with amqp(started) as connection:
        connection.channel().queue_declare('a "queue" \\', durable=True)
    return started


def test_every_route_is_in_the_document_and_answers_as_that_says(broker):
    web = Http(broker)
    document = web.ok("GET", "/openapi.json")
    source = "".join(path.read_text() for path in (ROOT / "broker/src/listeners/http").glob("*.rs"))
    routed = re.findall(r'(?:\.route\(\s*|path = )"(/[^"]+)"', source)
    assert routed
    assert all(any(path.endswith(route) for path in document["paths"]) for route in routed)
    job = web.ok("POST", "/groups/g/jobs", {"action": "purge", "filters": {"tag": "none"}})["id"]
    for verb in ("get", "put", "post", "delete"):
        for path, operation in ((path, it[verb]) for path, it in document["paths"].items() if verb in it):
            url = path.format(topic="t", group="g", id=job) + REQUIRED_QUERIES.get(f"{verb} {path}", "")
            answer = web.ok(verb.upper(), url, BODIES.get(f"{verb} {path}"))
            if content := operation["responses"]["200"]["content"].get("application/json"):
                jsonschema.validate(answer, {**content["schema"], "components": document["components"]})


def test_prometheus_reads_the_metrics_and_the_alerts_name_only_those(broker):
    families = text_string_to_metric_families(Http(broker).ok("GET", "/metrics"))
    samples = [sample for family in families for sample in family.samples]

    def value(name, **labels):
        (found,) = (
            it for it in samples if it.name == f"reentry_{name}" and labels.items() <= it.labels.items()
        )
        return found.value

    assert [value(name, group="g") for name in ("dead_letters", "retrying", "lag")] == [1, 1, 1]
    assert (value("waiting", level="3"), value("stored_total"), value("failed_total")) == (1, 3, 2)
    assert 0 < value("lock_hold_seconds_sum") < value("lock_hold_seconds_count")
    assert value("sync_seconds_count") > 0 and value("disk_left_bytes") > 0
    rules = yaml.safe_load((ROOT / "packaging/alerts.yml").read_text())["groups"][0]["rules"]
    named = {name for rule in rules for name in re.findall(r"reentry_\w+", rule["expr"])}
    assert named and named - {"reentry_cluster_term"} <= {sample.name for sample in samples}


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
    ],
)
def test_a_page_of_another_site_is_kept_out(serve, headers):
    web = Http(serve("--http-hosts", "broker.example"))
    assert web.request("POST", "/topics/t/messages", b"m", **headers)[0] == 403
    assert web.request("GET", "/topics/t")[0] == 404
    assert (
        web.request(
            "POST", "/topics/t/messages", b"m", Host="broker.example", Origin="http://broker.example"
        )[0]
        == 200
    )


def test_lines_as_people_save_them(serve):
    web = Http(broker := serve())
    body = b"\xef\xbb\xbfone\r\n\r\n" + bytes(5 << 20) + b"\n\xfftwo"
    assert web.ok("POST", "/topics/t/messages?lines", body) == {
        "sent": 2,
        "empty": 1,
        "failed": 1,
        "too_large": [3],
    }
    assert run(broker, "consume", "t", "--count", 2).stdout == b"one\n\xfftwo\n"
    web.ok("POST", "/topics/u/messages?lines", "a\r\né\r\n".encode("utf-16"))
    assert run(broker, "consume", "u", "--idle-exit", "200ms").stdout.decode() == "a\né\n"
    assert (
        web.request("POST", "/topics/u/messages?lines", b"m", **{"Content-Type": "multipart/form-data"})[0]
        == 415
    )


def test_a_misspelt_filter_is_refused_by_name(broker):
    status, answer = Http(broker).request(
        "POST", "/groups/g/jobs", {"action": "purge", "filters": {"resaon": "x"}}
    )
    assert status == 400 and "resaon" in str(answer) and len(broker.cli("dlq", "list", "g")) == 1


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("DELETE", "/topics/t?dry_run=true", None),
        ("DELETE", "/groups/g", {"topic": "t"}),
        ("POST", "/groups/g/jobs?reason=other", {"action": "purge", "all": True}),
        ("POST", "/groups/g/reset?topic=other", {"to": "newest"}),
        ("POST", "/groups/g/reset", {"to": "newest", "topic": ""}),
        ("POST", "/groups/g/unsubscribe?dry_run=true", {"topic": "t"}),
        ("GET", "/topics?kind=lite", None),
        ("PUT", "/groups/g?paused=true", None),
        ("GET", "/groups?name=g", None),
        ("GET", "/groups/g/dead-letters/reasons?limit=1", None),
    ],
)
def test_what_would_be_ignored_is_refused(broker, method, path, body):
    assert Http(broker).request(method, path, body)[0] == 400
    (group,) = broker.cli("group", "show", "g")
    assert (group["dead_letters"], group["lag"]) == (1, 1)


def test_an_export_keeps_to_its_limit(serve):
    run(broker := serve(), "send", "t", "--lines", "-", input=lines(range(1500)))
    Grpc(broker).kill("g", "t", lambda _: "")
    for query, count in [("", 1500), ("?limit=2", 2), ("?limit=1100", 1100)]:
        assert len(Http(broker).ok("GET", f"/groups/g/dead-letters/export{query}").splitlines()) == count


def test_every_refusal_is_logged_with_its_client(serve, capfd):
    web = Http(broker := serve())
    agent = {"User-Agent": "shipper/7.1"}
    assert web.request("GET", "/topics/missing", **agent)[0] == 404
    assert web.request("PATCH", "/topics", **agent)[0] == 405
    assert web.request("GET", "/topics", Origin="http://other.example", **agent)[0] == 403
    with socket.create_connection(broker.http.split(":"), 20) as connection:
        connection.sendall(b"\x00\x01 not HTTP\r\n\r\n")
        assert b"400" in connection.recv(100)
    eventually(lambda: "did not speak HTTP" in captured_log())
    for cause in ("GET /topics/missing: the topic", "PATCH /topics", "another site"):
        assert re.search(rf"http client at 127\.0\.0\.1:\d+ .*shipper/7\.1.*{cause}", captured_log())
