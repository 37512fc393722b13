"""The console's lists of dead letters, waiting retries, timers and open transactions, and their jobs."""

import json
import re

import pytest
from brokers import eventually
from browsing import (
    bodies_shown,
    button,
    click_again,
    dead,
    decline,
    done_by_jobs,
    downloaded,
    expect_problem,
    failed,
    field,
    go,
    link,
    row,
    send,
)
from failures import LISTS, bodies_in, fail_all, send_with_id
from playwright.sync_api import expect
from wires import Grpc, Http, drain

pytest_plugins = ["browsing"]


@pytest.fixture(params=LISTS)
def kind(request):
    return LISTS[request.param]


VERBS = {"dlq": ("Redrive", "Purge"), "retry": ("Retry", "Cancel")}


def failures_page(open_console, broker, kind, query=""):
    page = open_console(broker, f"groups/g/{kind.path}{query}")
    expect(page.locator(".bars")).to_be_visible()
    return page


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
    page = open_console(broker, "messages?key=same")
    page.locator(".pair").filter(has_text="second").get_by_role("button").click()
    expect(page.locator(".notice.green")).to_contain_text("1 of 1 message")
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
    assert len(downloaded(page, link(page, "Export")).read_text().splitlines()) == 5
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


@pytest.mark.parametrize(("bar", "count"), [("timeout", 10), ("(none given)", 3)])
def test_a_bar_selects_just_what_it_counted(serve, open_console, kind, bar, count):
    failed(broker := serve(), kind, range(10), "timeout")
    failed(broker, kind, range(20), "gateway timeout, charge state unknown")
    failed(broker, kind, range(3), "")
    page = failures_page(open_console, broker, kind)
    page.get_by_role("link", name=bar, exact=True).click()
    expect(page.get_by_role("link", name="Clear")).to_be_visible()
    field(page, "Topic").fill("t")
    page.get_by_role("button", name="Filter").click()
    expect(page.get_by_role("link", name="Export")).to_have_attribute("href", re.compile("topic=t"))
    page.get_by_role("button", name=f"{VERBS[kind.command][0]} these").click()
    assert done_by_jobs(broker) == [count]


def fail_again(broker, *filters):
    """The waiting retries that the filters select are delivered, and become new entries."""
    broker.cli("retry", "now", "g", *filters)
    fail_all(broker, LISTS["waiting"])


def test_a_list_notices_that_its_retries_have_failed_again(serve, open_console):
    failed(broker := serve(), kind := LISTS["waiting"], range(20))
    page = failures_page(open_console, broker, kind)
    expect(page.locator(".freshness")).to_contain_text(re.compile(r"Loaded \d{4}-\d\d-\d\d"))
    fail_again(broker, "--all")
    expect(page.locator(".freshness")).to_contain_text("out of date. 20 of these 20 have been delivered")
    expect(button(page, "Cancel all 0")).to_be_disabled()

    button(page, "Load again").click()
    button(page, "Cancel all 20").click()
    expect(page.locator(".notice.green")).to_contain_text("20 of 20 messages cancelled")
    expect(page.locator(".freshness")).not_to_contain_text("out of date")


@pytest.mark.parametrize(("filters", "done"), [(["--all"], 0), (["--body", "19"], 19)])
def test_a_job_that_does_less_than_its_button_said_is_not_green(serve, open_console, filters, done):
    failed(broker := serve(), kind := LISTS["waiting"], range(20))
    page = failures_page(open_console, broker, kind)

    def fail_just_before(route):
        fail_again(broker, *filters)
        route.continue_()

    page.route("**/groups/g/jobs", fail_just_before)
    button(page, "Cancel all 20").click()
    expect(page.locator(".notice.amber")).to_contain_text(f"button said: {done} of 20 messages cancelled")
    expect(page.locator("main .green")).to_have_count(0)
    expect(button(page, f"Cancel all {20 - done}")).to_be_enabled()


def test_back_keeps_the_page_the_ticks_and_the_rate_and_export_follows_the_ticks(serve, open_console):
    dead(broker := serve(), (f"m{nth}" for nth in range(60)))
    page = failures_page(open_console, broker, LISTS["dead"])
    field(page, "Redrives a second").fill("77")
    page.get_by_role("checkbox").first.check()
    button(page, "Next").press("Enter")
    expect(page.get_by_text("Page 2")).to_be_visible()
    expect(button(page, "Next")).to_be_focused()
    page.get_by_role("checkbox").last.check()
    page.locator("tbody a").last.click()
    expect(page.locator(".timeline")).to_be_visible()

    page.go_back()
    expect(page.get_by_text("Page 2")).to_be_visible()
    expect(page.get_by_role("checkbox").last).to_be_checked()
    expect(page.get_by_role("checkbox").last).to_be_in_viewport()
    expect(field(page, "Redrives a second")).to_have_value("77")

    export = downloaded(page, button(page, "Export 2 chosen")).read_text().splitlines()
    listed = broker.cli("dlq", "list", "g")
    assert [json.loads(line) for line in export] == [listed[0], listed[49]]
    button(page, "Redrive 2 chosen").click()
    assert done_by_jobs(broker) == [2] and broker.cli("job", "list")[0]["rate"] == 77


def test_letters_are_exported_repaired_sent_and_purged(serve, open_console, tmp_path):
    dead(broker := serve(), ["wrong 1", "wrong 2"])
    page = failures_page(open_console, broker, LISTS["dead"])
    repaired = tmp_path / "repaired.jsonl"
    repaired.write_text(downloaded(page, link(page, "Export")).read_text().replace("wrong", "right"))
    dead(broker, ["later"])

    link(page, "Send").click()
    link(page, "A file").click()
    field(page, "File").set_input_files(repaired)
    button(page, "Send").click()
    expect(page.get_by_role("status")).to_have_text("Sent 2 messages.")
    assert sorted(drain(broker, "t", "g")) == ["right 1", "right 2"]

    go(page, "groups/g/dead-letters")
    with page.expect_file_chooser() as chooser:
        button(page, "Choose from an export").click()
    chooser.value.set_files({"name": "notes.txt", "mimeType": "text/plain", "buffer": b"hello"})
    expect(page.locator("#trouble")).to_contain_text("line 1 of the file is not JSON")
    chooser.value.set_files(repaired)
    button(page, "Purge 2 chosen").click()
    assert done_by_jobs(broker) == [2] and bodies_in(broker, LISTS["dead"]) == ["later"]


def test_every_reason_can_be_opened(serve, open_console):
    trace = "java.lang.IllegalStateException: 余额不足\n\tat Billing.pay(Billing.java:7)\n\t... 9 more"
    reasons = [f"HTTP {status}" for status in (400, 401, 403, 404, 408, 429, 500, 502, 503)]
    send(broker := serve(), range(19))
    left = [*reasons, *reasons, trace]
    Grpc(broker).kill("g", "t", lambda _: left.pop())
    page = failures_page(open_console, broker, LISTS["dead"])
    expect(page.locator(".bars a")).to_have_count(8)
    button(page, "Show all 10 reasons").click()
    expect(page.locator(".bars a")).to_have_text([*reasons, "java.lang.IllegalStateException: 余额不足"])
    page.locator(".bars a").last.click()
    expect(page.locator('td[data-heading="Last reason"]')).to_have_text([trace.splitlines()[0]])


def test_a_time_can_be_typed_as_it_is_shown_and_a_bad_value_is_flagged(serve, open_console):
    dead(broker := serve(), ["m"])
    page = open_console(broker, "groups/g/dead-letters", timezone_id="Asia/Kolkata")
    shown = page.locator("td time").inner_text()
    assert shown.endswith(" +05:30")
    for typed, advice in [
        ("yesterday", "how long ago, such as 2h"),
        ("2030-02-30 09:00 UTC", "no such date"),
        ("2030-01-31 09:00", "that is 2030-01-31 09:00:00 +05:30"),
    ]:
        field(page, "Since").fill(typed)
        button(page, "Filter").click()
        expect_problem(page, "Since", advice)

    field(page, "Since").fill(shown)
    field(page, "Since").press("Enter")
    expect(button(page, "Redrive these 1")).to_be_enabled()
    expect(field(page, "Since")).to_be_focused()
    field(page, "Redrives a second").fill("fast")
    button(page, "Redrive these 1").click()
    expect_problem(page, "Redrives a second", "whole number")

    field(page, "Until").fill(shown)
    button(page, "Filter").click()
    expect(page.get_by_text("None matches these filters.")).to_be_visible()
    field(page, "Properties match").fill("region ==")
    button(page, "Filter").click()
    expect_problem(page, "Properties match", "filter")
    assert broker.cli("job", "list") == []


def test_the_letters_of_a_deleted_group_can_go_to_another_topic(serve, open_console):
    dead(broker := serve(), ["one", "two"])
    broker.cli("topic", "create", "repairs")
    page = open_console(broker, "groups/g")
    button(page, "Delete").click()
    expect(row(page, "g").filter(has_text="deleted")).to_be_visible()
    link(page, "Overview").click()
    link(page, "2 dead letters of a deleted group").click()
    expect(page.get_by_text("This group was deleted")).to_be_visible()
    button(page, "Redrive all 2").click()
    expect(page.get_by_text("2 messages stayed here.")).to_be_visible()

    field(page, "To another topic").fill("repares")
    button(page, "Redrive all 2").click()
    expect_problem(page, "To another topic", "no topic called repares")
    field(page, "To another topic").fill("repairs")
    button(page, "Redrive all 2").click()
    expect(page.locator(".notice.green")).to_contain_text("2 of 2 messages redriven")
    expect(row(page, "Redrive, to repairs")).to_be_visible()
    assert sorted(it["body"] for it in broker.cli("consume", "repairs", "--count", 2)) == ["one", "two"]


def test_a_moved_letter_shows_that_in_its_trace(serve, open_console):
    dead(broker := serve(), ["one"])
    broker.cli("topic", "create", "repairs")
    (letter,) = broker.cli("dlq", "list", "g")
    broker.cli("dlq", "redrive", "g", "--all", "--to-topic", "repairs")
    page = open_console(broker, f"messages?key={letter['id']}&topic=t")
    expect(page.locator(".timeline")).to_contain_text("Redriven to another topic")
    expect(page.locator(".timeline")).to_contain_text("Now moved to another topic")


def test_a_letter_whose_topic_was_deleted_can_be_opened(serve, open_console):
    dead(broker := serve(), ["orphan"], "no such customer")
    Http(broker).ok("DELETE", "/topics/t")
    page = failures_page(open_console, broker, LISTS["dead"])
    page.locator("tbody a").click()
    expect(page.locator("pre")).to_have_text(["orphan", "no such customer"])


def test_a_reason_that_a_message_carries_is_shown(serve, open_console):
    (broker := serve()).cli("group", "set", "g")
    broker.cli("send", "%DLQ%g", "m", "--property", "x-exception-message=no stock")
    page = failures_page(open_console, broker, LISTS["dead"])
    expect(page.locator(".bars a")).to_have_text(["no stock"])
    row(page, "no stock").get_by_role("link").click()
    expect(page.locator("dd pre")).to_have_text("no stock")


def test_a_running_job_can_be_stopped_by_keyboard_while_the_page_changes(serve, open_console):
    dead(broker := serve(), range(200))
    slow = broker.cli("dlq", "purge", "g", "--all", "--rate", 1, "--no-wait", "--yes")[0]
    page = open_console(broker, "jobs")
    button(page, "Stop").focus()
    broker.cli("dlq", "redrive", "g", "--reason", "address", "--rate", 1, "--no-wait")
    expect(button(page, "Stop")).to_have_count(2)
    page.keyboard.press("Enter")
    expect(row(page, "Purge")).to_contain_text("stopped")
    expect(row(page, "Purge").get_by_role("cell").first).to_have_text(str(slow["id"]))
    expect(row(page, "Purge")).to_contain_text(re.compile(r"\d+ of 200"))
    expect(row(page, "Redrive")).to_contain_text(re.compile("address.*running"))


def test_timers_are_listed_and_cancelled(serve, open_console):
    send(broker := serve(), ["remind 1", "remind 2"], query="delay=1h")
    Http(broker).ok("POST", "/topics/t/messages?delay=2h&key=k", b"expire")
    page = open_console(broker, "topics/t")
    link(page, "timers").click()
    link(page, "k").click()
    expect(page.get_by_role("heading", name="Timed message")).to_be_visible()
    link(page, "Cancel it…").click()
    assert decline(page, "Cancel these 1") == "Cancel 1 timed message of t? No group will get them."
    link(page, "Clear").click()
    expect(button(page, "Cancel all 3")).to_be_enabled()
    field(page, "Body has").fill("remind")
    button(page, "Filter").click()
    button(page, "Cancel these 2").click()
    expect(page.locator(".notice.green")).to_contain_text("2 of 2 messages cancelled")
    assert [it["body"] for it in Http(broker).ok("GET", "/topics/t/timers")["messages"]] == ["expire"]


def test_an_open_transaction_is_shown_as_one_and_can_be_ended(serve, open_console):
    (broker := serve()).cli("send", "t", "unwanted", "--transaction")
    page = open_console(broker, "send?topic=t")
    field(page, "Body").fill("paid")
    field(page, "Leave it in an open transaction").check()
    button(page, "Send").click()
    page.get_by_role("status").get_by_role("link").first.click()
    expect(page.get_by_role("heading", name="Open transaction")).to_be_visible()
    link(page, "Commit it or roll it back…").click()
    button(page, "Commit these 1").click()
    expect(page.locator(".notice.green")).to_contain_text("1 of 1 message committed")

    link(page, "Clear").click()
    expect(bodies_shown(page)).to_have_text(["unwanted"])
    button(page, "Choose this page").click()
    button(page, "Roll back 1 chosen").click()
    expect(page.get_by_text("t has no open transactions.")).to_be_visible()
    link(page, "Messages").click()
    expect(bodies_shown(page)).to_have_text(["paid"])
