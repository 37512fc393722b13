"""The console in Chromium. With SCREENSHOTS set to a folder, a picture of each page goes there."""

import json
import os
import re
import shutil

import pytest
from brokers import eventually
from failures import LISTS, bodies_in, fail_all, send_with_id
from listings import abandon_a_topic, declare_queues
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
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("link", name="no longer reads old").click()
    expect(page.get_by_text("reentry group unsubscribe g old")).to_be_visible()
    page.get_by_role("row").filter(has_text="abandoned").get_by_role("button", name="Unsubscribe").click()
    expect(page.get_by_role("button", name="Unsubscribe")).to_have_count(1)
    assert [it["topic"] for it in broker.cli("group", "show", "g")[0]["topics"]] == ["new"]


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


@pytest.fixture(params=LISTS)
def kind(request):
    return LISTS[request.param]


VERBS = {"dlq": ("Redrive", "Purge"), "retry": ("Retry", "Cancel")}


def failures_page(open_console, broker, kind, query=""):
    page = open_console(broker)
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(f"http://{broker.http}/#/groups/g/{kind.path}{query}")
    expect(page.locator(".bars")).to_be_visible()
    return page


def failed(broker, kind, bodies, reason="bad address"):
    run(broker, "send", "t", "--lines", "-", input=lines(bodies))
    fail_all(broker, kind, lambda _: reason)


def done_by_jobs(broker):
    """How many messages each job has acted on, once there is a job and all have ended."""
    eventually(lambda: {job["state"] for job in broker.cli("job", "list")} == {"finished"})
    return [job["done"] for job in broker.cli("job", "list")]


def three_with_one_id(broker, kind):
    for body in ("first", "second", "third"):
        send_with_id(broker, "same", body)
    fail_all(broker, kind)


def test_ticking_one_of_three_that_share_an_id_removes_that_one(serve, open_console, kind):
    three_with_one_id(broker := serve(), kind)
    page = failures_page(open_console, broker, kind)
    page.get_by_role("row").filter(has_text="second").get_by_role("checkbox").check()
    page.get_by_role("button", name=f"{VERBS[kind.command][1]} 1 chosen").click()
    assert done_by_jobs(broker) == [1] and bodies_in(broker, kind) == ["first", "third"]


def test_the_button_of_a_message_acts_on_no_other_with_its_id(serve, open_console, kind):
    three_with_one_id(broker := serve(), kind)
    page = open_console(broker)
    page.goto(f"http://{broker.http}/#/messages?key=same")
    page.locator(".pair").filter(has_text="second").get_by_role("button").click()
    assert done_by_jobs(broker) == [1]
    assert [it["body"] for it in broker.cli("consume", "t", "--group", "g", "--count", 1)] == ["second"]


def test_a_duration_ago_stays_the_time_that_it_was_at_the_count(serve, open_console, kind):
    failed(broker := serve(), kind, range(5))

    def count_of_old():
        return len(broker.cli(kind.command, "list", "g", "--until", "1s"))

    eventually(lambda: count_of_old() == 5)
    page = failures_page(open_console, broker, kind, "?until=1s")
    remove = page.get_by_role("button", name=f"{VERBS[kind.command][1]} these 5")
    expect(remove).to_be_enabled()
    failed(broker, kind, range(5, 25))
    eventually(lambda: count_of_old() == 25)
    with page.expect_download() as download:
        page.get_by_role("link", name="Export").click()
    assert len(download.value.path().read_text().splitlines()) == 5
    remove.click()
    assert done_by_jobs(broker) == [5] and len(bodies_in(broker, kind)) == 20


def test_the_end_of_anothers_job_takes_in_nothing_new_and_keeps_the_choice(serve, open_console):
    failed(
        broker := serve(), kind := LISTS["dead"], ["kept", "kept too", *(f"old {nth}" for nth in range(99))]
    )
    job = broker.cli("dlq", "purge", "g", "--body", "old", "--rate", 1, "--no-wait", "--yes")[0]
    page = failures_page(open_console, broker, kind)
    page.get_by_role("row").filter(has_text="kept too").get_by_role("checkbox").check()
    failed(broker, kind, ["later"])
    broker.cli("dlq", "purge", "g", "--body", "old", "--yes")
    broker.cli("job", "cancel", job["id"])
    expect(page.get_by_role("button", name="Redrive all 2", exact=True)).to_be_visible()
    expect(page.get_by_role("button", name="Redrive 1 chosen")).to_be_enabled()


def test_a_choice_that_is_on_another_page_can_be_dropped(serve, open_console):
    failed(broker := serve(), kind := LISTS["dead"], range(30))
    page = failures_page(open_console, broker, kind)
    page.get_by_role("checkbox").first.check()
    page.get_by_role("button", name="Next").click()
    expect(page.get_by_role("checkbox")).to_have_count(5)
    page.get_by_role("button", name="Choose none").click()
    expect(page.get_by_role("button", name="Redrive 0 chosen")).to_be_disabled()
    expect(page.get_by_role("button", name="Redrive all 30")).to_be_enabled()


@pytest.mark.parametrize("clicks_counted", [2, 1], ids=["double click", "two clicks"])
def test_a_second_click_on_the_button_for_the_chosen_does_nothing(serve, open_console, clicks_counted):
    failed(broker := serve(), kind := LISTS["dead"], range(10))
    page = failures_page(open_console, broker, kind)
    page.get_by_role("checkbox").first.check()
    page.get_by_role("button", name="Redrive 1 chosen").click()
    expect(page.get_by_role("button", name="Redrive all 9")).to_be_enabled()
    expect(page.get_by_text("finished")).to_be_visible()
    # Where the page now has the button for the chosen or, if it has none, what has taken its place.
    page.get_by_role("button", name="Redrive").first.hover(force=True)
    click_again(page, clicks_counted)
    assert done_by_jobs(broker) == [1] and len(bodies_in(broker, kind)) == 9


def click_again(page, clicks_counted=2):
    """Presses the mouse where it is, and waits for the answers to any request that this starts."""
    page.evaluate(
        """() => {
          const plain = window.fetch;
          window.requests = [];
          window.fetch = (...given) => window.requests[window.requests.push(plain(...given)) - 1];
        }"""
    )
    page.mouse.down(click_count=clicks_counted)
    page.mouse.up(click_count=clicks_counted)
    page.evaluate("Promise.all(window.requests).then(() => null)")


def test_a_double_click_sends_once_and_leaves_a_group_paused(serve, open_console):
    Grpc(broker := serve()).receive("g", "t")
    page = open_console(broker)
    page.goto(f"http://{broker.http}/#/send?topic=t")
    page.get_by_label("Body").fill("m")
    page.get_by_role("button", name="Send").click()
    expect(page.get_by_role("status")).to_contain_text("It is on disk")
    click_again(page)
    assert broker.cli("topic", "show", "t")[0]["messages"] == 1

    page.goto(f"http://{broker.http}/#/groups/g")
    page.get_by_role("button", name="Pause").click()
    page.get_by_role("button", name="Resume").hover()
    click_again(page)
    assert broker.cli("group", "show", "g")[0]["paused"]


@pytest.mark.parametrize(("bar", "count"), [("timeout", 10), ("(none given)", 3)])
def test_a_bar_selects_just_what_it_counted(serve, open_console, kind, bar, count):
    failed(broker := serve(), kind, range(10), "timeout")
    failed(broker, kind, range(20), "gateway timeout, charge state unknown")
    failed(broker, kind, range(3), "")
    page = failures_page(open_console, broker, kind)
    page.get_by_role("link", name=bar, exact=True).click()
    expect(page.get_by_role("link", name="Clear")).to_be_visible()
    page.get_by_label("Topic").fill("t")
    page.get_by_role("button", name="Filter").click()
    expect(page.get_by_role("link", name="Export")).to_have_attribute("href", re.compile("topic=t"))
    page.get_by_role("button", name=f"{VERBS[kind.command][0]} these").click()
    assert done_by_jobs(broker) == [count]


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
