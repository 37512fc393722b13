"""The lines that docs/reasons.md gives to paste, with the clients that they are for."""

import json
import re
import shutil
import textwrap
import urllib.request

import pika
import pytest
from brokers import ROOT, eventually
from drivers import INTEROP, Refused, bodies
from playwright.sync_api import expect, sync_playwright

pytestmark = pytest.mark.only_reentry

DECLINED, NO_STOCK = "card declined", "库存不足"
SECRET = "the-right-secret"
# The consumer may publish nowhere.
USERS = f"""
[users.operator]
secret = "{SECRET}"
admin = ["*"]

[users.consumer]
secret = "{SECRET}"
consume = ["orders", "shop%orders", "billing"]
groups = ["billing", "shop%billing"]
"""
# How the lines for each client write an error.
FORMS = {"go": "{}", "go2": "{}", "python": "RuntimeError('{}')", "pika": "RuntimeError('{}')"}
JAVA_FORM = "java.lang.IllegalStateException: {}"


def doomed(body, error, **properties):
    return {"body": body, "properties": {"failures": "99", "error": error, **properties}}


def dead_letters(broker, group, count):
    eventually(lambda: broker.cli("group", "show", group)[0]["dead_letters"] >= count, 120)
    return {letter["body"]: letter for letter in broker.cli("dlq", "list", group)}


def reasons_of(letter):
    return [attempt["reason"] for attempt in letter["attempts"]]


def call(broker, path, body=None):
    data = body and json.dumps(body).encode()
    request = urllib.request.Request(
        f"http://{broker.http}{path}", data, {"Content-Type": "application/json"}
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return json.load(response)


def test_the_code_of_the_manual_is_the_code_of_the_drivers():
    shown = re.findall(r"```\w*\n(.*?)```", (ROOT / "docs/reasons.md").read_text(), re.S)
    marked = r"docs/reasons\.md: begin\n(.*?)\n[ \t]*(?://|#) docs/reasons\.md: end"
    run = []
    for pattern in ["java/*/src/**/*.java", "go/*/*.go", "python/*.py"]:
        for path in INTEROP.glob(pattern):
            run += [textwrap.dedent(lines) for lines in re.findall(marked, path.read_text(), re.S)]
    assert shown and sorted(map(str.strip, shown)) == sorted(map(str.strip, run))


@pytest.mark.config(USERS)
@pytest.mark.parametrize(
    ("client", "namespace"),
    [
        *((client, None) for client in ["java4", "go2", "java", "go", "python", "pika"]),
        *((client, "shop") for client in ["java5", "spring", "go2"]),
    ],
)
def test_a_user_who_may_only_consume_gives_each_attempt_its_reason(
    broker, start, monkeypatch, client, namespace
):
    monkeypatch.setenv("REENTRY_USER", "operator")
    monkeypatch.setenv("REENTRY_SECRET", SECRET)
    monkeypatch.setenv("DRIVER_USER", "consumer")
    monkeypatch.setenv("DRIVER_SECRET", SECRET)
    topic, group = (f"{namespace}%{name}" if namespace else name for name in ("orders", "billing"))
    if client == "pika":
        topic = group
        with pika.BlockingConnection(
            pika.URLParameters(f"amqp://operator:{SECRET}@{broker.amqp}")
        ) as operator:
            operator.channel().queue_declare(group, durable=True)
    else:
        broker.cli("topic", "create", topic, "--queues", 2)
    broker.cli("group", "set", group, "--backoff", "100ms", "--max-reconsume-times", 1)

    driver = start(client)
    # Spring's listener comes with its producer, and pika needs none.
    if client not in ("spring", "pika"):
        driver.producer("REENTRY_REASONS", namespace=namespace)
    driver.push("billing", "orders", reasons=True, namespace=namespace, limit=1)
    broker.send_all(
        topic, [doomed("a", DECLINED), {"body": "good"}, doomed("b", NO_STOCK), doomed("c", DECLINED)]
    )

    declined, no_stock = map(FORMS.get(client, JAVA_FORM).format, [DECLINED, NO_STOCK])
    letters = dead_letters(broker, group, 3)
    expected = {"a": [declined] * 2, "b": [no_stock] * 2, "c": [declined] * 2}
    assert {body: reasons_of(letter) for body, letter in letters.items()} == expected
    counted = [(it["reason"], it["count"]) for it in broker.cli("dlq", "reasons", group)]
    assert counted == [(declined, 2), (no_stock, 1)]
    assert sorted(bodies(driver.pushed(7))) == ["a", "a", "b", "b", "c", "c", "good"]

    # A failure must stay a failure when its reason cannot be sent.
    if client != "pika":
        driver.call("stop_producer")
        broker.send_all(topic, [doomed("unexplained", DECLINED)])
        reasons = reasons_of(dead_letters(broker, group, 4)["unexplained"])
        assert len(reasons) == 2 and declined not in reasons


@pytest.mark.parametrize("client", ["go2", "go"])
def test_a_reason_may_follow_its_failure_and_a_bad_one_is_refused(broker, start, client):
    topic, group = broker.topic(queues=1), broker.group(limit=0)
    driver = start(client).producer(topic).push(group, topic, limit=0)
    failed = driver.send(topic, "late", properties={"failures": "99"})["id"]
    dead_letters(broker, group, 1)

    # The gRPC client has no oneway send, and its driver ignores the field.
    driver.send("REENTRY_REASONS", DECLINED, tag=group, keys=[failed], oneway=True)
    eventually(lambda: reasons_of(dead_letters(broker, group, 1)["late"]) == [DECLINED])
    for fields, cause in [
        ({"keys": [failed]}, "as its tag"),
        ({"tag": group}, "as its one key"),
        ({"tag": "misspelt", "keys": [failed]}, "misspelt"),
        ({"tag": group, "keys": ["no-such-id"]}, "no-such-id"),
    ]:
        with pytest.raises(Refused, match=cause):
            driver.send("REENTRY_REASONS", "wrong", **fields)
    assert reasons_of(dead_letters(broker, group, 1)["late"]) == [DECLINED]


def test_the_console_shows_two_exceptions_of_a_spring_listener_and_one_is_redriven(broker, start):
    broker.cli("topic", "create", "orders")
    broker.cli("group", "set", "billing", "--backoff", "100ms", "--max-reconsume-times", 1)
    driver = start("spring").push("billing", "orders", reasons=True)
    # Each fails until it is dead, and succeeds if it is redriven.
    for number in range(3):
        driver.send("orders", f"card {number}", properties={"failures": "2", "error": DECLINED})
    for number in range(2):
        driver.send(
            "orders", f"stock {number}", properties={"failures": "2", "error": NO_STOCK, "invalid": "yes"}
        )
    dead_letters(broker, "billing", 5)
    driver.pushed(10)

    declined, no_stock = JAVA_FORM.format(DECLINED), f"java.lang.IllegalArgumentException: {NO_STOCK}"
    counted = call(broker, "/groups/billing/dead-letters/count")
    assert [(it["reason"], it["count"]) for it in counted["reasons"]] == [(declined, 3), (no_stock, 2)]
    with sync_playwright() as playwright:
        assert (chromium := shutil.which("chromium")), "install chromium"
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.goto(f"http://{broker.http}/#/groups/billing/dead-letters", timeout=120_000)
        for reason in (declined, no_stock):
            expect(page.locator("body")).to_contain_text(reason, timeout=120_000)

    job = call(broker, "/groups/billing/jobs", {"action": "redrive", "filters": {"exact_reason": no_stock}})
    assert sorted(bodies(driver.pushed(2))) == ["stock 0", "stock 1"]
    eventually(lambda: call(broker, f"/jobs/{job['id']}")["done"] == 2)
    assert sorted(bodies(broker.cli("dlq", "list", "billing"))) == ["card 0", "card 1", "card 2"]
    assert driver.stays_quiet(1)
