"""Puts one broker through its share of the comparison, and adds the figures to a file of JSON lines.

`scripts/compare` runs it beside each peer, as `measure.py SIDE FILE`."""

import json
import mmap
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
Row = dict[str, Any]
Rows = Iterator[Row]
SECONDS = 3
MADV_POPULATE_WRITE = 23
OTHER_SIZES = (128, 64 << 10)
CLASSIC, GRPC = ("--classic-server", "127.0.0.1:10911"), ("--server", "127.0.0.1:8081")


def warm_memory() -> None:
    """A hypervisor may take free memory away, and writing to a file then costs ten times the CPU."""
    with mmap.mmap(-1, 4 << 30, flags=mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_HUGEPAGE)
        memory.madvise(MADV_POPULATE_WRITE)


def bench(workloads: str, *flags: object, size: int = 1024, seconds: float = SECONDS) -> list[Row]:
    rows = []
    for workload in workloads.split():
        warm_memory()
        with tempfile.NamedTemporaryFile() as results:
            terms = ["--runs", 1, "--size", size, "--seconds", seconds, "--json", results.name, *flags]
            command = [ROOT / "target/release/reentry-bench", workload, *terms]
            subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
            rows += [{**run, "size": size} for run in json.load(results)["runs"]]
    return rows


def at_other_sizes(workloads: str, *flags: object) -> Rows:
    for size in OTHER_SIZES:
        yield from bench(workloads, *flags, size=size, seconds=1)


def peer_pid() -> int:
    return int(Path(os.environ["PEER_PID_FILE"]).read_text())


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def mebibytes(pid: int, field: str) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def rate(name: str, size: int, count: int, per_second: float, cpu: float) -> Row:
    return {
        "name": name,
        "size": size,
        "per_second": per_second,
        "server_cpu_us_per_message": cpu * 1e6 / count,
    }


def java(module: str, *arguments: object) -> list[str]:
    built = ROOT / "broker/interop/java" / module / "target"
    classpath = f"{built}/classes:{(built / 'classpath').read_text()}"
    return ["java", f"-Duser.home={tempfile.gettempdir()}", "-cp", classpath, *map(str, arguments)]


def java_sync_sends(pid: int) -> Row:
    warm_memory()
    with subprocess.Popen(
        java("peer", "SyncSends", 10, SECONDS), stdout=subprocess.PIPE, text=True
    ) as sender:
        (_, before), (sent, after) = (
            (it[1:], cpu_seconds(pid)) for it in sender.stdout or [] if it[0] == "@"
        )
    assert sender.returncode == 0, "the broker has fewer messages than it acknowledged"
    return rate("java", 1024, int(sent), int(sent) / SECONDS, after - before)


@contextmanager
def serving(data: str) -> Iterator[tuple[int, float]]:
    """Gives the process, and the milliseconds until it was ready. It ends by SIGKILL."""
    began, command = time.perf_counter(), [f"{ROOT}/target/release/reentry", "serve", "--data-dir", data]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as broker:
        try:
            assert broker.stdout and b"ready" in broker.stdout.readline()
            yield broker.pid, (time.perf_counter() - began) * 1000
        finally:
            broker.kill()


def reentry() -> Rows:
    yield from bench("disk pipelined do-nothing unary classic classic-oneway amqp")
    yield from bench("topics groups connections quiet-connections storm classic-storm")
    yield from bench("disk-single do-nothing-single single", seconds=1)
    yield from bench("oneway", size=128)
    yield from at_other_sizes("pipelined classic amqp")
    with tempfile.TemporaryDirectory() as data, serving(data) as (pid, millis):
        yield {"name": "start-empty", "value": millis}
        yield {"name": "memory-idle", "value": mebibytes(pid, "VmRSS")}
        yield java_sync_sends(pid)


def reentry_large() -> Rows:
    yield from bench("redrive")
    with tempfile.TemporaryDirectory() as data:
        with serving(data) as (pid, _):
            before = mebibytes(pid, "RssAnon")
            yield from bench("timers", *GRPC, "--pid", pid, "--messages", 10_000_000)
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
    yield from bench("unary classic", *flags)
    yield from at_other_sizes("classic", *flags)
    bench("classic-storm", *flags, "--messages", 100_000)
    yield from bench("classic-storm classic-oneway", *flags)


def rocketmq_sync() -> Rows:
    bench("classic", *CLASSIC, seconds=15)
    yield java_sync_sends(peer_pid())
    yield from bench("classic", *CLASSIC, "--pid", peer_pid())


def rabbitmq() -> Rows:
    flags = ("--amqp-server", "127.0.0.1:5672", "--pid", peer_pid())
    yield from bench("amqp amqp-quorum", *flags)
    yield from at_other_sizes("amqp", *flags)


def nats() -> Rows:
    flags = ("--nats-server", "127.0.0.1:4222", "--pid", peer_pid())
    yield from bench("nats", *flags)
    yield from at_other_sizes("nats", *flags)


def kafka() -> Rows:
    """Its own producer benchmark, with large batches. The first half warms both JVMs."""
    server, count, tools = "127.0.0.1:9092", 16_000_000, "org.apache.kafka.tools"
    load = ["--topic", "logs", "--num-records", count, "--warmup-records", count // 2, "--throughput", -1]
    settings = [f"bootstrap.servers={server}", "acks=0", "batch.size=262144", "linger.ms=5"]
    warm_memory()
    before = cpu_seconds(peer_pid())
    # Given only a size, it would spend its time on making each body anew.
    with tempfile.NamedTemporaryFile("w", buffering=1) as bodies:
        print("x" * 128, file=bodies)
        said = output(
            java(
                "kafka",
                f"{tools}.ProducerPerformance",
                *load,
                "--payload-file",
                bodies.name,
                "--producer-props",
                *settings,
            )
        )
    cpu = cpu_seconds(peer_pid()) - before
    ends = output(java("kafka", f"{tools}.GetOffsetShell", "--bootstrap-server", server, "--topic", "logs"))
    assert int(ends.rsplit(":", 1)[1]) == count, ends
    yield rate("oneway", 128, count, float(re.findall(r"([\d.]+) records/sec", said)[-1]), cpu)


def output(command: list[str]) -> str:
    ran = subprocess.run(command, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


SIDES: dict[str, Callable[[], Rows]] = {
    it.__name__: it for it in (reentry, reentry_large, rocketmq, rocketmq_sync, rabbitmq, nats, kafka)
}

if __name__ == "__main__":
    side, path = sys.argv[1:]
    with open(path, "a", buffering=1) as figures:
        for row in SIDES[side]():
            print(json.dumps({"side": side.removesuffix("_large"), **row}), file=figures)
