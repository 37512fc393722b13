"""Times what scripts and operators do, and what the outage breaker costs while all goes well.

    scripts/isolated python3 benches/compare/operator_work.py

It needs the release builds of reentry and reentry-bench.
"""

import http.client
import json
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

from running import BENCH, REENTRY, serving, warm_memory

MESSAGES = {128: 1_000_000, 16 << 10: 20_000}
# How many are taken where each needs a request or a process of its own.
ONE_BY_ONE = 2000
BATCH = 1000


class Web:
    def __init__(self) -> None:
        self.connection = http.client.HTTPConnection("127.0.0.1:8082")

    def call(self, method: str, path: str, body: object = None) -> Any:
        self.connection.request(method, path, None if body is None else json.dumps(body))
        response = self.connection.getresponse()
        answer = json.load(response)
        assert response.status == 200, answer
        return answer

    def consume(self, group: str, count: int, most: int, fails: bool = False) -> None:
        while count > 0:
            batch = self.call("POST", f"/groups/{group}/receive?topic=t&max={most}")
            handles = [message["handle"] for message in batch]
            failures = [{"handle": handle, "dead_letter": True} for handle in handles]
            self.call("POST", f"/groups/{group}/settle", {"fail": failures} if fails else {"ack": handles})
            count -= len(batch)

    def read_topic(self) -> None:
        page = self.call("GET", f"/topics/t/messages?limit={BATCH}")
        while page["next"]:
            page = self.call("GET", f"/topics/t/messages?limit={BATCH}&from={page['next']}")

    def give_reasons(self, ids: list[str]) -> None:
        for message_id in ids:
            self.call("POST", f"/topics/REENTRY_REASONS/messages?tag=dead&key={message_id}", "declined")


def cli(*arguments: object, lines: bytes = b"") -> None:
    command = [str(REENTRY), *map(str, arguments)]
    subprocess.run(command, input=lines, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)


def per_second(count: int, work: Callable[[], None]) -> float:
    began = time.perf_counter()
    work()
    return count / (time.perf_counter() - began)


def consuming(count: int, web: Web) -> Iterator[tuple[str, float]]:
    def consume(group: str, count: int, *flags: object) -> float:
        return per_second(count, lambda: cli("consume", "t", "--group", group, "--count", count, *flags))

    cli("group", "set", "guarded", "--breaker")
    yield "`consume`", consume("plain", count)
    yield "`consume`, with the breaker", consume("guarded", count)
    yield "`consume --exec true`", consume("one", ONE_BY_ONE, "--exec", "true")
    yield "The same with `--jobs 8`", consume("eight", ONE_BY_ONE, "--exec", "true", "--jobs", 8)
    yield (
        "HTTP receive and ack, one at a time",
        per_second(ONE_BY_ONE, lambda: web.consume("single", ONE_BY_ONE, 1)),
    )
    yield "The same in batches", per_second(count, lambda: web.consume("batches", count, BATCH))
    yield "`GET /topics/T/messages`", per_second(count, web.read_topic)


def operating(count: int, text: bytes, web: Web) -> Iterator[tuple[str, float]]:
    web.consume("dead", count, BATCH, fails=True)
    ids = [message["id"] for message in web.call("GET", "/groups/dead/dead-letters")["messages"]]
    yield "A reason over HTTP, one at a time", per_second(20 * len(ids), lambda: web.give_reasons(20 * ids))
    cli("topic", "create", "rescue")
    yield (
        "`dlq redrive --to-topic`",
        per_second(count, lambda: cli("dlq", "redrive", "dead", "--all", "--to-topic", "rescue")),
    )
    cli("send", "later", "--lines", "-", "--delay", "1h", lines=text)
    yield "`timer list --json`", per_second(count, lambda: cli("timer", "list", "later", "--json"))
    yield "`timer cancel`", per_second(count, lambda: cli("timer", "cancel", "later", "--all", "--yes"))


def main() -> None:
    rates: dict[str, list[float]] = {}
    for size, count in MESSAGES.items():
        text = subprocess.check_output([BENCH, "bodies", "json", str(count), "--size", str(size)])
        warm_memory()
        with tempfile.TemporaryDirectory() as data, serving(data):
            cli("send", "t", "--lines", "-", lines=text)
            web = Web()
            for name, rate in [*consuming(count, web), *operating(count, text, web)]:
                rates.setdefault(name, []).append(rate)
    print("| Work | 128 B | 16 KiB |\n|---|---|---|")
    for name, (small, large) in rates.items():
        print(f"| {name} | {small:,.0f} | {large:,.0f} |")


if __name__ == "__main__":
    main()
