"""The console's pages for topics and groups, and its forms."""

import json

from brokers import eventually
from browsing import (
    bodies_shown,
    button,
    decline,
    expect_problem,
    field,
    go,
    link,
    row,
    send,
)
from floods import one_message_each
from playwright.sync_api import expect
from remoting import Remoting, code, consumer
from wires import BROKER, Grpc, Http, amqp, lines, run

pytest_plugins = ["browsing"]


def heading(page, text):
    return page.get_by_role("heading", name=text, exact=True)


def topic_names(broker):
    return [it["name"] for it in Http(broker).ok("GET", "/topics?kind=plain")]


def test_a_topic_is_created_changed_and_deleted(serve, open_console):
    (broker := serve()).cli("topic", "create", "taken", "--queues", 1)
    page = open_console(broker, "topics")
    link(page, "New topic").click()
    field(page, "Name").fill("my orders")
    field(page, "Queues").fill("0")
    field(page, "Drop messages older than").fill("7")
    field(page, "Drop the oldest beyond").fill("big")
    button(page, "Create").click()
    expect_problem(page, "Name", 'cannot have " "')
    expect_problem(page, "Queues", "from 1 to 1,024")
    expect_problem(page, "Drop messages older than", "its unit")
    expect_problem(page, "Drop the oldest beyond", "500 MiB")

    field(page, "Name").fill("taken")
    field(page, "Queues").fill("3")
    field(page, "Type").select_option("fifo")
    field(page, "Drop messages older than").fill("7d")
    field(page, "Drop the oldest beyond").fill("1.5 GiB")
    button(page, "Create").click()
    expect_problem(page, "Name", "already")
    assert len(broker.cli("topic", "show", "taken")[0]["queues"]) == 1
    field(page, "Name").fill("orders")
    button(page, "Create").click()
    expect(heading(page, "Topic orders")).to_be_visible()

    link(page, "Settings").click()
    expect(field(page, "Drop messages older than")).to_have_value("168h")
    field(page, "Queues").fill("2")
    button(page, "Save").click()
    expect_problem(page, "Queues", "from 3")
    field(page, "Queues").fill("4")
    field(page, "Drop messages older than").fill("")
    button(page, "Save").click()
    expect(heading(page, "Topic orders")).to_be_visible()
    topic = broker.cli("topic", "show", "orders")[0]
    assert (topic["type"], len(topic["queues"])) == ("fifo", 4)
    assert (topic["max_age"], topic["max_bytes"]) == (None, 3 << 29)

    button(page, "Delete").click()
    expect(heading(page, "Topics")).to_be_visible()
    assert topic_names(broker) == ["taken"]


def test_the_messages_of_a_topic_are_browsed_and_searched(serve, open_console):
    def order(nth):
        marks = {"tag": "refund" if nth == 28 else "paid", "properties": {"total": str(nth)}}
        return json.dumps({"body": f"order {nth}.", "keys": [f"k{nth}"], **marks})

    broker = serve("--default-queues", "1")
    run(broker, "send", "t", "--json-lines", "-", input=lines(map(order, range(30))))
    page = open_console(broker, "topics/t")
    link(page, "Messages").click()
    expect(bodies_shown(page)).to_have_text([f"order {nth}." for nth in range(25)])
    button(page, "Next").click()
    expect(bodies_shown(page)).to_have_count(5)
    send(broker, ["late"])
    expect(page.locator(".freshness")).to_contain_text("The topic has gained 1 message.")
    button(page, "Load again").click()
    expect(bodies_shown(page)).to_have_count(6)

    for label, typed, found in [
        ("Body has", "der 7.", ["order 7."]),
        ("Tag", "refund", ["order 28."]),
        ("Properties match", "total > 27", ["order 28.", "order 29."]),
        ("Start at", "0s", []),
    ]:
        field(page, label).fill(typed)
        button(page, "Filter").click()
        expect(bodies_shown(page)).to_have_text(found)
        link(page, "Clear").click()
        expect(bodies_shown(page)).to_have_count(25)

    field(page, "Id or key in this topic").fill("k29")
    button(page, "Look up").click()
    expect(page.locator("pre")).to_have_text("order 29.")
    assert broker.cli("group", "list") == []


def test_a_send_asks_before_it_makes_a_topic_and_takes_every_field(serve, open_console):
    (broker := serve()).cli("topic", "create", "orders")
    page = open_console(broker, "send?topic=odrers")
    field(page, "Body").fill(" two\nlines ")
    assert "no topic or queue called odrers" in decline(page, "Send")

    field(page, "Topic or AMQP queue").fill("orders")
    field(page, "Properties").fill("region")
    button(page, "Send").click()
    expect_problem(page, "Properties", "region=eu")
    field(page, "Properties").fill("region=eu\nnote=a=b&c")
    field(page, "Tag").fill("a||b")
    button(page, "Send").click()
    expect_problem(page, "Tag", "vertical bar")
    field(page, "Tag").fill("paid")
    field(page, "Deliver later").fill("900d")
    button(page, "Send").click()
    expect_problem(page, "Deliver later", "too long")

    field(page, "Keys").fill("k1 k2")
    field(page, "Deliver later").fill("")
    field(page, "Message group").fill("7")
    button(page, "Send").click()
    expect(page.get_by_role("status")).to_contain_text("It is on disk")
    assert len(page.questions) == 1 and topic_names(broker) == ["orders"]
    (sent,) = Http(broker).ok("GET", "/topics/orders/messages")["messages"]
    assert (sent["body"], sent["tag"], sent["keys"]) == (" two\nlines ", "paid", ["k1", "k2"])
    assert (sent["properties"], sent["message_group"]) == ({"region": "eu", "note": "a=b&c"}, "7")


def test_a_send_with_a_delay_level_waits_among_the_timers(serve, open_console):
    (broker := serve()).cli("topic", "create", "orders")
    page = open_console(broker, "send?topic=orders")
    field(page, "Body").fill("later")
    field(page, "Or after a delay level").fill("17")
    field(page, "Deliver later").fill("1h")
    button(page, "Send").click()
    expect(page.get_by_role("status")).to_contain_text("Nothing was sent")

    field(page, "Deliver later").fill("")
    button(page, "Send").click()
    link(page, "timers").click()
    expect(bodies_shown(page)).to_have_text(["later"])


def test_an_amqp_queue_with_a_dot_is_sent_to_and_given_retries(serve, open_console):
    with amqp(broker := serve()) as connection:
        connection.channel().queue_declare("mail.out", durable=True)
    page = open_console(broker, "queues")
    link(page, "mail.out").click()
    link(page, "Rules").click()
    field(page, "Back off after a nack").check()
    button(page, "Save").click()
    link(page, "Send a message").click()
    field(page, "Body").fill("hello")
    button(page, "Send").click()
    expect(page.get_by_role("status")).to_contain_text("It is on disk")

    link(page, "A file").click()
    field(page, "File").set_input_files({"name": "a.log", "mimeType": "text/plain", "buffer": b"a\n\nb\n"})
    field(page, "It holds").select_option("lines")
    button(page, "Send").click()
    expect_problem(page, "Topic or AMQP queue", "needed")
    field(page, "Topic or AMQP queue").fill("mail.out")
    button(page, "Send").click()
    expect(page.get_by_role("status")).to_have_text("Sent 2 messages. Skipped 1 empty line.")

    assert page.questions == [] and broker.cli("group", "show", "mail.out")[0]["amqp"]["retries"]
    with amqp(broker) as connection:
        channel = connection.channel()
        assert [channel.basic_get("mail.out")[2] for _ in range(3)] == [b"hello", b"a", b"b"]


def test_a_group_is_created_and_its_rules_are_changed(serve, open_console):
    page = open_console(broker := serve(), "groups")
    link(page, "New group").click()
    field(page, "Name").fill("g")
    field(page, "Retries wait").fill("5s soon")
    field(page, "Jitter in percent").fill("101")
    button(page, "Create").click()
    expect_problem(page, "Retries wait", '"soon" is not a delay')
    expect_problem(page, "Jitter in percent", "from 0 to 100")
    field(page, "Retries wait").fill("5s 900d")
    field(page, "Jitter in percent").fill("10")
    button(page, "Create").click()
    expect_problem(page, "Retries wait", "too long")
    assert broker.cli("group", "list") == []
    field(page, "Retries wait").fill("5s, 1m")
    field(page, "Deliveries a second").fill("50")
    button(page, "Create").click()
    expect(page.locator("dl")).to_contain_text("at most 50 deliveries a second")

    link(page, "Rules").click()
    field(page, "Retry limit").fill("0")
    field(page, "Deliveries a second").fill("")
    field(page, "Outage breaker").check()
    broker.cli("group", "set", "g", "--jitter", 20)
    button(page, "Save").click()
    expect(page.locator("dl")).to_contain_text("on, and closed")
    group = broker.cli("group", "show", "g")[0]
    assert (group["backoff"], group["max_reconsume_times"]) == (["5s", "1m"], 0)
    assert (group["jitter"], group["rate"]) == (20, None)


def test_a_reset_says_what_it_will_do_and_refuses_the_future(serve, open_console):
    send(broker := serve(), range(10))
    broker.cli("consume", "t", "--group", "g", "--count", 4)
    page = open_console(broker, "groups/g")
    field(page, "Begin anew at").fill("2999-01-01 00:00:00 UTC")
    button(page, "Reset").click()
    expect_problem(page, "Begin anew at", "future")
    field(page, "Begin anew at").fill("newest")
    assert decline(page, "Reset").endswith("It will skip 6 messages and repeat 0.")

    field(page, "Begin anew at").fill("1h")
    field(page, "In").select_option("t")
    button(page, "Reset").click()
    expect(page.get_by_role("status")).to_contain_text("in t, to skip 0 messages and repeat 4.")
    assert broker.cli("group", "show", "g")[0]["lag"] == 10


def test_a_classic_group_shows_its_own_limit_and_is_redriven_and_reset(serve, open_console):
    send(broker := serve("--default-queues", "1"), ["one", "two", "three"])
    client = Remoting(broker).heartbeat("classic@1", consumer("g", "t", "%RETRY%g"))
    first, second, _ = client.pull("g", "t")
    client.ok(code.SEND_BACK, group="g", offset=first.physical_offset, delayLevel=-1, maxReconsumeTimes=3)
    client.ok(code.SEND_BACK, group="g", offset=second.physical_offset, delayLevel=18, maxReconsumeTimes=3)
    client.ok(code.UPDATE_CONSUMER_OFFSET, consumerGroup="g", topic="t", queueId=0, commitOffset=3)

    page = open_console(broker, "groups/g")
    expect(page.locator("dl")).to_contain_text(
        "3 retries, set by its consumers. That overrides the group's 16"
    )
    expect(page.locator("dl")).to_contain_text("pull by offset")
    for tab, name in [("Dead letters", "Redrive all 1"), ("Waiting retries", "Retry all 1")]:
        link(page, tab).click()
        button(page, name).click()
        expect(page.locator(".notice.green")).to_contain_text("1 of 1 message")
    eventually(lambda: sorted(it.body for it in client.pull("g", "%RETRY%g")) == [b"one", b"two"])
    client.ok(code.UPDATE_CONSUMER_OFFSET, consumerGroup="g", topic="%RETRY%g", queueId=0, commitOffset=2)

    link(page, "Summary").click()
    field(page, "Begin anew at").fill("oldest")
    field(page, "In").select_option("t")
    expect(page.get_by_text("stop them first")).to_be_visible()
    client.ok(code.UNREGISTER, clientID="classic@1", consumerGroup="g")
    expect(page.get_by_text("stop them first")).to_be_hidden()
    button(page, "Reset").click()
    expect(page.get_by_role("status")).to_contain_text("skip 0 messages and repeat 3.")


def test_an_open_breaker_shows_in_the_overview_the_group_and_the_trace(serve, open_console):
    (broker := serve()).cli("group", "set", "g", "--backoff", "1h")
    web, wire = Http(broker), Grpc(broker)
    web.ok("PUT", "/groups/g", {"breaker": True})
    keyed = (json.dumps({"body": "m", "keys": [f"k{nth}"]}) for nth in range(500))
    run(broker, "send", "t", "--json-lines", "-", input=lines(keyed))
    failed_keys = []

    def fail_some():
        messages = wire.receive("g", "t", 10)
        failures = [{"handle": it["handle"], "reason": "database is down"} for it in messages]
        wire.call(BROKER, "Settle", group="g", settlement={"failures": failures})
        failed_keys.extend(it["content"]["keys"][0] for it in messages)
        return len(messages)

    eventually(lambda: fail_some() and web.ok("GET", "/groups/g")["breaker"]["state"] == "open")
    eventually(fail_some)

    page = open_console(broker)
    page.get_by_role("link", name="slowed by its breaker").click()
    expect(page.locator(".notice")).to_contain_text("The breaker is open.")
    expect(page.locator(".notice")).to_contain_text("database is down")
    link(page, "Waiting retries").click()
    expect(heading(page, "Waiting retries of g")).to_be_visible()
    expect(page.locator(".notice")).to_contain_text("The breaker is open.")
    go(page, f"messages?key={failed_keys[-1]}")
    expect(page.locator(".timeline")).to_contain_text("not counted: the breaker excused it")
    broker.cli("send", "t", "m", "--key", "unread")
    go(page, "messages?key=unread")
    expect(page.locator(".timeline")).to_contain_text("not delivered yet held back by the breaker")

    go(page, "groups/g")
    (probe,) = eventually(lambda: wire.receive("g", "t", 1))
    wire.call(BROKER, "Settle", group="g", settlement={"acks": [probe["handle"]]})
    expect(page.locator(".notice")).to_contain_text("The breaker is recovering.")


def test_producers_and_hidden_topics_are_listed(serve, open_console):
    line = json.dumps({"body": "m", "lite_topic": "room-7"})
    run(broker := serve(), "send", "chat", "--json-lines", "-", input=lines([line]))
    page = open_console(broker, "topics")
    link(page, "Show hidden").click()
    page.get_by_role("link", name="room-7").click()
    link(page, "Messages").click()
    expect(bodies_shown(page)).to_have_text(["m"])
    link(page, "Producers").click()
    expect(row(page, broker.cli("producer", "list")[0]["id"])).to_be_visible()


def test_of_many_producers_only_a_page_is_fetched_and_any_can_be_found(serve, open_console):
    (broker := serve()).cli("topic", "create", "t")
    one_message_each(broker, 1000)
    page = open_console(broker)
    with page.expect_response(lambda it: "/producers" in it.url) as fetched:
        link(page, "Producers").click()
    assert len(fetched.value.json()) == 101
    expect(page.get_by_text("These are the first 100.")).to_be_visible()
    field(page, "Id has").fill("03e7")
    button(page, "Search").click()
    expect(page.locator('td[data-heading="Id"]')).to_have_text(["00000000000003E7"])
