"""A pytest plugin that opens the console in Chromium, and what its tests have in common.

The tests import it before pytest loads it, so its assertions stay as they are: PYTEST_DONT_REWRITE
"""

import shutil

import pytest
from brokers import eventually
from failures import LISTS, fail_all
from playwright.sync_api import expect, sync_playwright
from wires import Http, lines


@pytest.fixture(scope="module")
def chromium():
    path = shutil.which("chromium")
    assert path, "install chromium"
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def open_console(chromium):
    """A page that fails the test if it has an error, runs a message, or asks another site for anything.

    It says yes to every question unless `page.agrees` is false, and keeps them in `page.questions`.
    """
    pages, troubles = [], []

    def open_console(broker, route="", **options):
        page = chromium.new_page(**options)
        page.home, page.questions, page.agrees = f"http://{broker.http}/", [], True
        pages.append(page)

        def answer(dialog):
            page.questions.append(dialog.message)
            if page.agrees:
                dialog.accept()
            else:
                dialog.dismiss()

        page.on("dialog", answer)
        page.on("pageerror", lambda error: troubles.append(error.stack))
        page.on("request", lambda it: it.url.startswith(page.home) or troubles.append(it.url))
        go(page, route)
        return page

    yield open_console
    have_run = [page.evaluate("window.ran") for page in pages]
    for page in pages:
        page.close()
    assert not any(have_run), "a message has run as a script"
    assert troubles == [], troubles


def go(page, route):
    page.goto(f"{page.home}#/{route}")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


def field(page, label):
    return page.get_by_label(label, exact=True)


def row(page, text):
    return page.get_by_role("row").filter(has_text=text)


def bodies_shown(page):
    return page.locator('td[data-heading="Body"]')


def expect_problem(page, label, text):
    """The field is flagged, and the advice under it has this text."""
    expect(field(page, label)).to_have_attribute("aria-invalid", "true")
    expect(page.locator(".field").filter(has=field(page, label)).locator(".problem")).to_contain_text(text)


def decline(page, name):
    """Presses a button, says no to its question, and gives the question."""
    page.agrees = False
    with page.expect_event("dialog") as asked:
        button(page, name).click()
    # The page runs no script until the question is answered.
    page.evaluate("null")
    page.agrees = True
    return asked.value.message


def downloaded(page, control):
    """The file that a click on `control` saves."""
    with page.expect_download() as download:
        control.click()
    return download.value.path()


def send(broker, bodies, topic="t", query=""):
    Http(broker).ok("POST", f"/topics/{topic}/messages?lines&{query}", lines(bodies))


def failed(broker, kind, bodies, reason="bad address"):
    send(broker, bodies)
    fail_all(broker, kind, lambda _: reason)


def dead(broker, bodies, reason="bad address"):
    failed(broker, LISTS["dead"], bodies, reason)


def done_by_jobs(broker):
    """How many messages each job has acted on, once there is a job and all have ended."""
    eventually(lambda: {job["state"] for job in Http(broker).ok("GET", "/jobs")} == {"finished"})
    return [job["done"] for job in Http(broker).ok("GET", "/jobs")]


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
