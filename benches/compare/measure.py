"""Puts one broker through its share of the comparison, and adds the figures to a file of JSON lines.

`scripts/compare` runs it beside each peer, as `measure.py SIDE FILE`."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from features import reentry_features
from foreign_load import java_sync_sends, kafka_log_lines, perftest
from running import (
    AMQP,
    BENCH,
    CLASSIC,
    GRPC,
    NATS,
    REENTRY,
    Row,
    Rows,
    bench,
    bench_running,
    cpu_seconds,
    mebibytes,
    peer_pid,
    serving,
)

LONG_SECONDS = int(os.environ.get("COMPARE_SECONDS", "60"))
OTHER_SIZES = (128, 64 << 10)
BOTH_BODIES = ("json", "random")
MOST_STORED, MOST_STORED_OF_LOGS = "1GiB", "512MiB"
# About half of what RocketMQ takes with SYNC_FLUSH.
PACED = ("--rate", 20_000)
LINES_FOR_FOOTPRINT = 1_000_000


def lasting(rows: Iterable[Row]) -> Rows:
    return ({**row, "is_sustained": True} for row in rows)


def sustained(workloads: str, *flags: object, bodies: str = "json") -> Rows:
    return lasting(bench(workloads, "--sustained", *flags, bodies=bodies, seconds=LONG_SECONDS))


def at_other_sizes(workloads: str, *flags: object) -> Rows:
    for size in OTHER_SIZES:
        yield from bench(workloads, *flags, size=size)


@contextmanager
def fresh_reentry(*flags: str) -> Iterator[int]:
    with tempfile.TemporaryDirectory() as data, serving(data, *flags) as (pid, _):
        yield pid


def sustained_on_reentry(workloads: str, bodies: str = "json") -> Rows:
    for workload in workloads.split():
        with fresh_reentry("--max-disk", MOST_STORED) as pid:
            yield from sustained(workload, *GRPC, *CLASSIC, *AMQP, "--pid", pid, bodies=bodies)


def log_lines_at_max_disk() -> Rows:
    with fresh_reentry() as pid:
        (row,) = bench("oneway", "--sustained", *GRPC, "--pid", pid, bodies="log", seconds=LONG_SECONDS / 4)
        yield from lasting([{**row, "name": "oneway-without-limit"}])
    with fresh_reentry("--max-disk", MOST_STORED_OF_LOGS) as pid:
        with bench_running(
            "pipelined-paced", *GRPC, "--rate", 50, "--seconds", LONG_SECONDS, "--sustained"
        ) as runs:
            yield from sustained("oneway", *GRPC, "--pid", pid, bodies="log")
        yield {**runs[0], "name": "bystander"}


def footprint_of_log_lines() -> Row:
    with tempfile.TemporaryDirectory() as data, serving(data) as (pid, _):
        lines = subprocess.run(
            [BENCH, "bodies", "log", str(LINES_FOR_FOOTPRINT)], stdout=subprocess.PIPE
        ).stdout
        subprocess.run([REENTRY, "send", "logs", "--lines", "-"], input=lines, check=True)
        # A clean stop writes all of the index.
        os.kill(pid, signal.SIGTERM)
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        taken = sum(path.stat().st_blocks * 512 for path in Path(data).iterdir() if path.name != "reserve")
    return {"name": "footprint", "value": taken / len(lines)}


def reentry() -> Rows:
    for bodies in BOTH_BODIES:
        yield from sustained_on_reentry("pipelined classic unary amqp", bodies)
    yield from log_lines_at_max_disk()
    with fresh_reentry("--max-disk", MOST_STORED) as pid:
        yield from lasting([perftest(pid, LONG_SECONDS)])


def reentry_slow() -> Rows:
    yield from sustained_on_reentry("pipelined classic amqp")


def reentry_bursts() -> Rows:
    yield from bench("disk pipelined", bodies="random")
    yield from bench("disk pipelined", bodies="random", size=64 << 10)
    yield from bench("pipelined do-nothing unary classic classic-oneway")
    yield from bench("groups connections quiet-connections storm classic-storm")
    yield from bench("topics", seconds=LONG_SECONDS)
    yield {**bench("topics", "--many", 1, seconds=LONG_SECONDS / 4)[0], "name": "one-topic"}
    yield from bench("disk-single do-nothing-single single", seconds=1)
    yield from bench("classic-paced", *PACED, seconds=10)
    yield from at_other_sizes("pipelined classic amqp")
    yield footprint_of_log_lines()
    with tempfile.TemporaryDirectory() as data, serving(data) as (pid, millis):
        yield {"name": "start-empty", "value": millis}
        yield {"name": "memory-idle", "value": mebibytes(pid, "VmRSS")}
        yield java_sync_sends(pid)


def reentry_large() -> Rows:
    yield from bench("redrive")
    with tempfile.TemporaryDirectory() as data:
        with serving(data) as (pid, _):
            before = mebibytes(pid, "RssAnon")
            yield from bench("timers", *GRPC, "--pid", pid, "--messages", 10_000_000, bodies="random")
            yield from bench("retries", *GRPC, "--pid", pid, seconds=10)
            yield {"name": "memory-waiting", "value": mebibytes(pid, "RssAnon") - before}
            # So that it is killed with work since its last checkpoint.
            bench("topics", *GRPC, seconds=0.3)
        with serving(data) as (pid, millis):
            yield {"name": "start-killed", "value": millis}
            time.sleep(2)
            before = cpu_seconds(pid)
            time.sleep(5)
            yield {"name": "cpu-idle", "value": (cpu_seconds(pid) - before) / 5 * 100}


def rocketmq() -> Rows:
    flags = (*CLASSIC, *GRPC, "--pid", peer_pid())
    # On two cores its compiler takes this long.
    bench("classic classic", *flags, seconds=10)
    bench("unary", *flags, seconds=35)
    for bodies in BOTH_BODIES:
        yield from sustained("unary classic", *flags, bodies=bodies)
    yield from bench("classic", *flags)
    yield from at_other_sizes("classic", *flags)
    bench("classic-storm", *flags, "--messages", 100_000)
    yield from bench("classic-storm classic-oneway", *flags)


def rocketmq_sync() -> Rows:
    bench("classic", *CLASSIC, seconds=15)
    yield java_sync_sends(peer_pid())
    yield from bench("classic", *CLASSIC, "--pid", peer_pid())
    yield from bench("classic-paced", *CLASSIC, *PACED, seconds=10)


def rocketmq_slow() -> Rows:
    bench("classic classic", *CLASSIC, seconds=10)
    yield from sustained("classic", *CLASSIC, "--pid", peer_pid())


def rabbitmq() -> Rows:
    flags = (*AMQP, "--pid", peer_pid())
    for bodies in BOTH_BODIES:
        yield from sustained("amqp", *flags, bodies=bodies)
    yield from lasting([perftest(peer_pid(), LONG_SECONDS)])
    yield from at_other_sizes("amqp", *flags)


def rabbitmq_slow() -> Rows:
    yield from sustained("amqp", *AMQP, "--pid", peer_pid())


def nats_with(bodies: str) -> Rows:
    yield from sustained("nats", *NATS, "--nats-max-size", MOST_STORED, "--pid", peer_pid(), bodies=bodies)


def nats() -> Rows:
    for bodies in BOTH_BODIES:
        yield from nats_with(bodies)
    yield from at_other_sizes("nats", *NATS, "--pid", peer_pid())


def nats_sync() -> Rows:
    yield from nats_with("json")


def kafka() -> Rows:
    yield from lasting([kafka_log_lines(peer_pid(), LONG_SECONDS * 1_000_000)])


SIDES: list[Callable[[], Rows]] = [
    *(reentry, reentry_slow, reentry_bursts, reentry_features, reentry_large),
    *(rocketmq, rocketmq_sync, rocketmq_slow),
    *(rabbitmq, rabbitmq_slow, nats, nats_sync, kafka),
]

if __name__ == "__main__":
    side, path = sys.argv[1:]
    measure = next(it for it in SIDES if it.__name__ == side)
    with open(path, "a", buffering=1) as figures:
        for row in measure():
            shown_as = side.removesuffix("_large").removesuffix("_bursts").removesuffix("_features")
            print(json.dumps({"side": shown_as, **row}), file=figures)
