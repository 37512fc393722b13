"""The console in Chromium. With SCREENSHOTS set to a folder, a picture of each page goes there."""

import json
import os
import re
import shutil

import pytest
from brokers import eventually
from playwright.sync_api import expect, sync_playwright
from wires import BROKER, Grpc, amqp, lines, run

HOSTILE = "<script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"
TIMEOUT, DECLINED = "payments: connection timed out", "<b>card</b> declined"
DEAD, WAITING = 3000, 400


def order(number):
    body = (
        HOSTILE
        if number == 7
        else json.dumps({"order": number, "total": 10 + number % 90, "currency": "EUR"})
    )
    return json.dumps({"body": body, "keys": [f"order-{number}"], "tag": "paid"})


@pytest.fixture
def broker(serve):
    """A dependency was down all night."""
    wire = Grpc(started := serve())
    run(started, "send", "orders", "--json-lines", "-", input=lines(map(order, range(DEAD))))
    wire.kill(
        "billing", "orders", lambda it: DECLINED if it["content"]["keys"][0].endswith("00") else TIMEOUT
    )
    run(started, "send", "orders", "--json-lines", "-", input=lines(map(order, range(DEAD, DEAD + WAITING))))
    while batch := wire.receive("billing", "orders"):
        failures = [
            {"handle": it["handle"], "reason": TIMEOUT, "delay_level": 14 + nth % 4}
            for nth, it in enumerate(batch)
        ]
        wire.call(BROKER, "Settle", group="billing", settlement={"failures": failures})
    with amqp(started) as connection:
        connection.channel().queue_declare("emails", durable=True)
    return started


@pytest.fixture
def open_console():
    """A page that fails the test if it has an error, runs a message, or asks another site for anything."""
    troubles = []
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        path = shutil.which("chromium")
        assert path, "install chromium"
        browser = playwright.chromium.launch(executable_path=path)

        def open_console(broker, **options):
            page, home = browser.new_page(**options), f"http://{broker.http}/"
            page.on("pageerror", troubles.append)
            page.on("request", lambda it: it.url.startswith(home) or troubles.append(it.url))
            page.goto(home)
            return page

        yield open_console
        assert not any(page.evaluate("window.ran") for context in browser.contexts for page in context.pages)
    assert troubles == []


def test_a_newcomer_finds_what_failed_checks_one_and_sends_them_back(broker, open_console):
    page = open_console(broker)
    page.get_by_role("link", name="3,000 dead letters").click()
    expect(page.get_by_role("link", name=DECLINED)).to_be_visible()
    page.get_by_label("Body has").fill("typed, but not applied")
    expect(page.get_by_role("button", name="Redrive all")).to_be_disabled()
    page.get_by_role("link", name=TIMEOUT).click()
    expect(page.get_by_role("button", name="Redrive these 2,971")).to_be_enabled()

    page.get_by_role("link", name="order-7", exact=True).click()
    expect(page.locator("pre").first).to_have_text(HOSTILE)
    expect(page.locator(".timeline")).to_contain_text(TIMEOUT)
    assert page.locator("main script, main img, main b").count() == 0

    page.go_back()
    page.get_by_label("Messages a second").fill("2000")
    page.get_by_role("button", name="Redrive these 2,971").click()
    expect(page.get_by_text("finished")).to_be_visible()
    expect(page.get_by_text("None matches these filters.")).to_be_visible()
    assert broker.cli("job", "list")[0]["rate"] == 2000 and len(broker.cli("dlq", "list", "billing")) == 29
    assert (
        len({it["id"] for it in broker.cli("consume", "orders", "--group", "billing", "--count", 2971)})
        == 2971
    )


def test_an_empty_broker_says_what_to_do_and_it_can_be_done_by_keyboard(serve, open_console):
    page = open_console(broker := serve())
    page.get_by_role("link", name="send a test message").press("Enter")
    expect(page.get_by_role("heading", name="Send a test message")).to_be_visible()
    for text in ("greetings", "hello"):
        page.keyboard.press("Tab")
        page.keyboard.type(text)
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_contain_text("It is on disk")
    Grpc(broker).receive("g", "other")
    assert broker.cli("consume", "greetings", "--count", 1)[0]["body"] == "hello"

    page.goto(f"http://{broker.http}/#/groups/g")
    page.get_by_role("button", name="Pause").press("Enter")
    eventually(lambda: broker.cli("group", "show", "g")[0]["paused"])
    broker.stop()
    expect(page.get_by_role("alert")).to_contain_text("broker")


ROUTES = ["", "groups", "groups/billing", "groups/billing/dead-letters", "groups/billing/retries", "topics"]
ROUTES += [
    "topics/orders",
    "queues",
    "groups/emails",
    "jobs",
    "messages?key=order-7",
    "send",
    "groups/missing",
]


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (1280, "dark"), (390, "light")])
def test_every_page_fits_the_screen(broker, open_console, width, scheme):
    broker.cli("dlq", "redrive", "billing", "--key", "order-8")
    page = open_console(broker, viewport={"width": width, "height": 800}, color_scheme=scheme)
    for route in ROUTES:
        page.goto("about:blank")
        page.goto(f"http://{broker.http}/#/{route}")
        expect(page.locator("h1")).to_be_visible()
        expect(page.get_by_text("Counting…")).to_have_count(0)
        assert ("cannot be shown" in page.title()) == route.endswith("missing")
        assert page.evaluate("document.documentElement.scrollWidth") <= width, route
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(
                path=f"{folder}/{width}-{scheme}-{re.sub(r'[^a-z]', '-', route) or 'overview'}.png"
            )
