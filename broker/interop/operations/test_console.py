"""The console in Chromium. With SCREENSHOTS set to a folder, a picture of each page goes there."""

import json
import os
import re
import signal

import pytest
from browsing import bodies_shown, button, click_again, dead, field, go, link
from listings import abandon_a_topic, declare_queues
from playwright.sync_api import expect
from wires import BROKER, Grpc, Http, amqp, lines, run

pytest_plugins = ["browsing"]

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
    field(page, "Redrives a second").fill("2000")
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
    link(page, "A file").focus()
    for text in ("greetings", "hello"):
        page.keyboard.press("Tab")
        page.keyboard.type(text)
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_contain_text("It is on disk")
    Grpc(broker).receive("g", "other")
    assert broker.cli("consume", "greetings", "--count", 1)[0]["body"] == "hello"

    go(page, "groups/g")
    page.get_by_role("button", name="Pause").press("Enter")
    expect(button(page, "Resume")).to_be_focused()
    assert broker.cli("group", "show", "g")[0]["paused"]


def test_a_long_list_comes_one_page_at_a_time_and_can_be_searched(serve, open_console):
    declare_queues(broker := serve(), 150)
    page, asked = open_console(broker), []
    page.on("request", lambda it: asked.append(it.url))
    for heading in ("AMQP queues", "Topics"):
        page.get_by_role("link", name=heading).click()
        expect(page.get_by_role("heading", name=heading)).to_be_visible()
        rows = page.locator("table").first.locator("tbody tr")
        expect(rows).to_have_count(100)
        page.get_by_role("link", name="Next page").click()
        expect(rows).to_have_count(50)
        page.get_by_label("Name has").fill("QUEUE-0001")
        page.get_by_role("button", name="Search").click()
        expect(rows).to_have_count(10)
    lists = [url for url in asked if re.match(r"http://[^/]+/(groups|topics)", url)]
    assert lists and all("limit=101" in url for url in lists)


def test_an_abandoned_topic_is_shown_and_can_be_unsubscribed(serve, open_console):
    abandon_a_topic(broker := serve("--retention", "1s"))
    page = open_console(broker)
    page.get_by_role("link", name="no longer reads old").click()
    expect(page.get_by_text("reentry group unsubscribe g old")).to_be_visible()
    page.get_by_role("row").filter(has_text="abandoned").get_by_role("button", name="Unsubscribe").click()
    expect(page.get_by_role("button", name="Unsubscribe")).to_have_count(1)
    assert [it["topic"] for it in broker.cli("group", "show", "g")[0]["topics"]] == ["new"]


def test_the_page_on_the_cluster_shows_a_node_go(nodes, serve, open_console):
    page = open_console(nodes[1])
    page.get_by_role("link", name="Cluster").click()
    expect(page.locator("tbody .badge")).to_have_text(["leader", "follower", "follower"])
    expect(page.locator("main")).to_contain_text("can lose 1 node")
    nodes[2].kill()
    expect(page.locator("tbody .badge")).to_have_text(["leader", "follower", "unreachable"])
    expect(page.locator("main")).to_contain_text("cannot lose any more")

    page = open_console(serve())
    page.get_by_role("link", name="Cluster").click()
    expect(page.locator("main")).to_contain_text("This broker is alone")


def test_a_double_click_sends_once_and_leaves_a_group_paused(serve, open_console):
    Grpc(broker := serve()).receive("g", "t")
    page = open_console(broker, "send?topic=t")
    page.get_by_label("Body").fill("m")
    page.get_by_role("button", name="Send").click()
    expect(page.get_by_role("status")).to_contain_text("It is on disk")
    button(page, "Send").hover()
    click_again(page)
    assert broker.cli("topic", "show", "t")[0]["messages"] == 1

    go(page, "groups/g")
    page.get_by_role("button", name="Pause").click()
    page.get_by_role("button", name="Resume").hover()
    click_again(page)
    assert broker.cli("group", "show", "g")[0]["paused"]


def test_lists_forms_and_live_pages_warn_of_an_outage_and_recover_by_themselves(serve, open_console):
    dead(broker := serve(), ["m"])
    routes = ["groups/g/dead-letters", "groups/g/rules", "groups"]
    pages = [open_console(broker, "send") for _ in routes]
    for page in pages:
        expect(page.locator("h1")).to_be_visible()
    broker.stop()
    for page, route in zip(pages, routes, strict=True):
        # The page that sends asks for nothing, and must notice all the same.
        expect(page.locator("#outage")).to_contain_text("The broker does not answer.")
        go(page, route)
        expect(page.locator("main")).to_have_text(re.compile("Loading…|Searching…"))

    broker.start()
    for page in pages:
        expect(page.locator("#outage")).to_be_hidden()
        expect(page.locator("h1")).to_be_visible()
        expect(page.locator("main")).not_to_contain_text(re.compile("…|cannot be shown"))
    expect(button(pages[0], "Redrive all 1")).to_be_enabled()


def test_a_broker_that_hangs_is_noticed(serve, open_console):
    page = open_console(broker := serve(), "groups")
    expect(page.locator("#updated")).to_contain_text("Updated")
    broker.process.send_signal(signal.SIGSTOP)
    expect(page.locator("#outage")).to_be_visible()
    broker.process.send_signal(signal.SIGCONT)
    broker.cli("group", "set", "later")
    expect(link(page, "later")).to_be_visible()
    expect(page.locator("#outage")).to_be_hidden()


USERS = """
[users.root]
secret = "the-secret-of-root"
admin = ["*"]
[users.billing]
secret = "the-secret-of-billing"
admin = ["billing", "orders"]
[users.reader]
secret = "the-secret-of-reader"
consume = ["orders"]
groups = ["billing"]
"""


def test_a_limited_user_sees_and_changes_only_what_is_theirs(serve, open_console):
    broker = serve(config=USERS)
    root = (broker, "root", "the-secret-of-root")
    for group, topic in [("billing", "orders"), ("payroll", "wages")]:
        Http(*root).ok("POST", f"/topics/{topic}/messages?lines", b"one\ntwo\n")
        Grpc(*root).kill(group, topic, lambda _: "timeout")

    def sign_in(name):
        return open_console(broker, http_credentials={"username": name, "password": f"the-secret-of-{name}"})

    page = sign_in("reader")
    link(page, "2 dead letters").click()
    button(page, "Purge all 2").click()
    expect(page.locator("#trouble")).to_contain_text("reader")
    expect(button(page, "Purge all 2")).to_be_enabled()
    assert Http(*root).ok("GET", "/jobs") == []
    go(page, "topics/orders/messages")
    expect(bodies_shown(page)).to_have_count(2)
    go(page, "groups/payroll/dead-letters")
    expect(page.locator("body")).to_contain_text("reader")
    expect(bodies_shown(page)).to_have_count(0)

    page = sign_in("billing")
    expect(page.get_by_role("row")).to_have_count(2)
    link(page, "2 dead letters").click()
    button(page, "Redrive all 2").click()
    expect(page.locator(".notice.green")).to_be_visible()
    link(page, "Jobs").click()
    expect(page.get_by_role("heading", name="Jobs", level=1)).to_be_visible()
    expect(page.locator('td[data-heading="User"]')).to_have_text(["billing"])
    expect(page.locator('td[data-heading="Done"]')).to_have_text(["2 of 2"])
    expect(page.locator("#trouble")).to_be_hidden()


ROUTES = """
    groups new-group groups/billing groups/billing/dead-letters groups/billing/retries groups/billing/rules
    topics hidden-topics new-topic topics/orders topics/orders/messages topics/orders/timers
    topics/orders/transactions topics/orders/settings queues groups/emails groups/emails/rules producers jobs
    cluster messages?key=order-7 messages?key=open send send/file groups/missing
"""
CUT_OFF = """() =>
  [...document.querySelectorAll(".scroll, button")]
    .filter((it) => it.scrollWidth > it.clientWidth)
    .map((it) => it.textContent)"""
# A link within a sentence is as high as its line.
TOO_SMALL_FOR_A_FINGER = """() =>
  [...document.querySelectorAll("button, .button, input, select, summary, nav a, td a, .bars a, .tile a")]
    .filter((it) => it.checkVisibility())
    .filter((it) => {
      const { width, height } = (it.type === "checkbox" ? it.closest("label") : it).getBoundingClientRect();
      return Math.min(width, height) < 43.5;
    })
    .map((it) => it.outerHTML)"""


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (1280, "dark"), (390, "light")])
def test_every_page_fits_the_screen(broker, open_console, width, scheme):
    broker.cli("dlq", "redrive", "billing", "--key", "order-8")
    broker.cli("send", "orders", "remind the customer", "--delay", "1h", "--key", "reminder")
    broker.cli("send", "orders", "order 3400", "--transaction", "--key", "open")
    page = open_console(broker, viewport={"width": width, "height": 800}, color_scheme=scheme)
    for route in ["", *ROUTES.split()]:
        if route:
            page.evaluate("document.querySelector('main').replaceChildren()")
            go(page, route)
        expect(page.locator("h1")).to_be_visible()
        expect(page.get_by_text(re.compile("Counting…|Searching…|all …"))).to_have_count(0)
        assert ("cannot be shown" in page.title()) == route.endswith("missing")
        if folder := os.environ.get("SCREENSHOTS"):
            name = re.sub(r"[^a-z]", "-", route) or "overview"
            page.screenshot(path=f"{folder}/{width}-{scheme}-{name}.png", full_page=True)
        assert page.evaluate("document.documentElement.scrollWidth") <= width, route
        assert page.evaluate(CUT_OFF) == [], route
        assert width > 390 or page.evaluate(TOO_SMALL_FOR_A_FINGER) == [], route
