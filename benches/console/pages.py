"""Times how long the console's lists take to open in Chromium, when each has very many entries.

    scripts/isolated target/interop/venv/bin/python benches/console/pages.py target/release/reentry

It needs the Python environment that scripts/interop makes. The broker's data goes under TMPDIR.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager

from filling import DEAD_GROUP, HTTP, RETRYING_GROUP, TOPIC, fill
from playwright.sync_api import Page, sync_playwright

LISTS = {
    "Messages of a topic": f"topics/{TOPIC}/messages",
    "Dead letters": f"groups/{DEAD_GROUP}/dead-letters",
    "Waiting retries": f"groups/{RETRYING_GROUP}/retries",
    "Timers": f"topics/{TOPIC}/timers",
}
SMALLEST_SIZE = 100

# It goes to `route`, or presses Next if there is none. The clock runs in the page, so that the
# driver's round trips do not count, and stops when the frame with the new rows has been painted.
TIME_UNTIL_ROWS = """(route) => new Promise((resolve, reject) => {
  const firstRow = () => document.querySelector(".rows tbody tr");
  const before = firstRow();
  const next = [...document.querySelectorAll("button")].find((it) => it.textContent === "Next");
  const observer = new MutationObserver(() => {
    if (!firstRow() || firstRow() === before) return;
    observer.disconnect();
    requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - began)));
  });
  observer.observe(document.querySelector("main"), { childList: true, subtree: true });
  setTimeout(() => reject(new Error(`no rows came: ${document.body.innerText}`)), 60_000);
  const began = performance.now();
  if (route) {
    location.hash = `#/${route}`;
  } else {
    next.click();
  }
})"""


@contextmanager
def serving(binary: str) -> Iterator[None]:
    with (
        tempfile.TemporaryDirectory() as data,
        subprocess.Popen([binary, "serve", "--data-dir", data], stdout=subprocess.PIPE) as broker,
    ):
        try:
            assert broker.stdout and b"ready" in broker.stdout.readline()
            yield
        finally:
            broker.kill()


def time_list(page: Page, route: str, runs: int) -> tuple[list[float], list[float]]:
    """The milliseconds of each opening, and of each Next. A Next comes while the list is still counted."""
    openings: list[float] = []
    turns: list[float] = []
    for _ in range(runs):
        page.goto(f"http://{HTTP}/#/jobs")
        page.get_by_role("heading", name="Jobs", level=1).wait_for()
        openings.append(page.evaluate(TIME_UNTIL_ROWS, route))
        turns.append(page.evaluate(TIME_UNTIL_ROWS, None))
    return openings, turns


def cells(millis: list[float]) -> str:
    return f"{statistics.median(millis):.0f} ms | {max(millis):.0f} ms"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary", help="the path of reentry")
    parser.add_argument("size", nargs="?", type=int, default=1_000_000, help="the entries in each list")
    parser.add_argument("--runs", type=int, default=20, help="how often each list is opened")
    options = parser.parse_args()
    if options.size < SMALLEST_SIZE or options.runs < 1:
        parser.error(f"it takes a size of at least {SMALLEST_SIZE}, and at least one run")
    chromium = shutil.which("chromium") or sys.exit("install chromium")

    with serving(options.binary):
        began = time.monotonic()
        fill(options.size)
        print(f"Filled in {time.monotonic() - began:.0f} s.", file=sys.stderr)

        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=chromium)
            page = browser.new_page(viewport={"width": 1280, "height": 1000})
            print(f"| List of {options.size:,} | Open, median | Open, worst | Next, median | Next, worst |")
            print("|---|---|---|---|---|")
            for name, route in LISTS.items():
                openings, turns = time_list(page, route, options.runs)
                print(f"| {name} | {cells(openings)} | {cells(turns)} |", flush=True)


if __name__ == "__main__":
    main()
